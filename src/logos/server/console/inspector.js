// The panel for one event: what it holds, why it happened, and what the model saw.

import { of, part } from "./api.js";
import { forkDialog, undoDialog } from "./dialogs.js";
import { acting, facts, h, icon, iconButton } from "./dom.js";
import { asText, count, dotted, duration, inline, moment, pictures, preview, visible, whole } from "./format.js";
import { link, panel } from "./parts.js";
import { line, marks } from "./rows.js";
import { address, listen, may, place, set, tell } from "./store.js";

const LABELS = { args: "Arguments", value: "Result", text: "Text", error: "Error", why: "Reason", preview: "Dry run" };
const TABS = { event: "Event", why: "Why", seen: "Model saw" };
const UNREAL = {
  rehearsed: "The call was not made. This result is a dry run's, or was given for this fork.",
  recorded: "The call was not made here. This result is from the recording of the fork's parent.",
};
const MESSAGES = 40; // Shown at first, from the end.

const section = (title, ...body) => h("section", h("h3.label", title), body);

function folded(title, body) {
  const element = h(
    "details",
    { ontoggle: () => element.children.length === 1 && element.append(body()) },
    h("summary", title),
  );
  return element;
}

function step(note, isCurrent) {
  const tab = note.session === place.session ? place.tab : "timeline";
  const href = address(note.session, tab, { at: note.seq });
  return h(
    "li",
    h("a.step", { href, "aria-current": isCurrent && "true" }, h("small", `${note.seq}`), line(note, false)),
  );
}

function contents({ type, content }) {
  if (content?.erased === true && content.text === "[erased]") return h("p.quiet", "Its content has been erased.");
  if (type === "agent.set")
    return content.settings?.instructions && section("Instructions", whole(content.settings.instructions));
  if (!/^(call|message|wait|gate|turn)\./.test(type)) return content != null && section("Content", whole(content));
  const shown = Object.keys(LABELS).filter((key) => key in (content ?? {}) && content[key] !== "");
  return [
    shown.map((key) => section(LABELS[key], key === "preview" ? preview(content[key]) : whole(content[key]))),
    content?.calls?.map((call) => section(["Asks for ", h("code", visible(call.name))], whole(call.args ?? {}))),
    pictures(content?.images),
  ];
}

function details({ event, first, result, row, events }) {
  const { seconds, attempt, effect } = { ...first.data, ...result?.data };
  const parts = new Map([first, event, result].filter(Boolean).map((one) => [one.seq, one]));
  return h(
    "div.stack",
    facts([
      ["Type", h("code", event.type)],
      ["Time", moment(event.time)],
      [
        "Status",
        row?.status && (row.status === "ok" && !row.unreal ? "ok" : h("span.chips", marks({ ...row, fate: "" }))),
      ],
      ["Effect", effect],
      ["Took", seconds != null && duration(seconds)],
      ["Attempts", attempt > 1 && `${attempt}`],
      ["Spent", row?.facts],
    ]),
    row?.unreal && h("p.inset", UNREAL[row.unreal]),
    event.type === "call.finished" && event.data.kind === "rehearse" && h("p.inset", "This event is a dry run."),
    [...parts.values()].map(contents),
    events.length > 0 &&
      section(
        "Its events",
        h(
          "ol.chain",
          events.map((note) => step(note, note.seq === event.seq)),
        ),
      ),
    folded("As it is logged", () => h("pre", asText(event, 2))),
  );
}

function causes({ notes, skipped }) {
  const isAcross = notes.some((note) => note.session !== notes.at(-1).session);
  const steps = notes.map((note, place) => [
    place === 1 &&
      skipped > 0 &&
      h("li.quiet.gap", `${count(skipped, "cause")} in between. logos why prints them all.`),
    isAcross && note.session !== notes[place - 1]?.session && h("li.where", h("h3.label", "In ", link(note.session))),
    step(note, place === notes.length - 1),
  ]);
  const isFirst = notes.every(({ session, seq }) => session === notes[0].session && seq === notes[0].seq);
  const lead = isFirst ? "Nothing in the log caused this. It came from outside." : "What led to it, in order.";
  return h("div.stack", h("p.quiet", lead), h("ol.chain.causes", steps));
}

function message({ role, parts }) {
  const part = (one) => {
    if (one.type === "call") return h("div", h("b.code", visible(one.name)), " ", inline(one.args ?? {}));
    if (one.type === "image" || one.type === "file") return pictures([one]);
    return one.type === "native"
      ? h("small", "The provider's own record")
      : h(role === "tool" ? "div.code" : "div", asText(one.text));
  };
  return h(
    `div.seen.${role}`,
    h("h3.label", dotted(role, parts[0]?.type === "result" && visible(parts[0].name))),
    parts.map(part),
  );
}

function seen({ session, seq, messages, tools, exact }) {
  const [earlier, latest] = [messages.slice(0, -MESSAGES), messages.slice(-MESSAGES)];
  const offer = ({ name, description, schema }) =>
    folded([h("code", name), " ", h("small", asText(description))], () => h("pre", asText(schema, 2)));
  return h(
    "div.stack",
    h(
      "p.quiet",
      "The request at ",
      link(session, seq, `event ${seq}`),
      exact ? ". It matches the hash of what was sent." : ". Some of it has been erased since.",
    ),
    tools.length > 0 && folded(`${count(tools.length, "tool")} on offer`, () => h("div.offers", tools.map(offer))),
    earlier.length > 0 && folded(count(earlier.length, "earlier message"), () => h("div.stack", earlier.map(message))),
    latest.map(message),
  );
}

export function inspector({ session, state, signal }, seq) {
  const tab = () => (Object.hasOwn(TABS, place.fields.show) ? place.fields.show : "event");
  let found;
  // Until its call has ended and the model has been sent it, there is more to come.
  const isOver = () => found?.request && !["running", "waiting"].includes(found.row?.status);
  const version = () => state.erased || 0;
  const unsent = h("p.quiet", "The model had not been sent anything about this.");
  const bodies = {
    event: panel(signal, {
      path: () => part(session, "/event", { seq }),
      version: () => `${version()} ${isOver() || state.seq}`,
      draw: (detail) => ((found = detail), queueMicrotask(tell), details(detail)),
    }),
    why: panel(signal, { path: () => tab() === "why" && part(session, "/why", { seq }), version, draw: causes }),
    seen: panel(signal, {
      path: () => tab() === "seen" && found?.request && of(session, `/context?at=${found.request}`),
      version,
      draw: seen,
    }),
  };
  const buttons = Object.entries(TABS).map(([show, label]) =>
    h("button", { value: show, onclick: () => set({ show }) }, label),
  );
  listen(signal, () => {
    for (const button of buttons) button.ariaCurrent = button.value === tab() ? "true" : null;
    for (const [name, body] of Object.entries(bodies)) body.hidden = name !== tab();
    unsent.hidden = tab() !== "seen" || found?.request !== null;
    bodies.seen.hidden ||= !unsent.hidden;
  });
  const actions = h(
    "footer",
    !session.includes("~") &&
      h("button", { onclick: acting(() => forkDialog(session, seq)) }, icon("fork"), "Fork from here"),
    h("button", { onclick: acting(() => undoDialog(session, 0, seq)) }, icon("undo"), "Undo from here"),
  );
  return h(
    "aside.inspector",
    { "aria-label": `Event ${seq}` },
    h(
      "header",
      h("h2", `Event ${seq}`),
      h("div.tabs", buttons),
      iconButton("close", "Close", () => set({ at: null })),
    ),
    h("div.scroll", { tabindex: 0 }, Object.values(bodies), unsent),
    may("admin") && actions,
  );
}
