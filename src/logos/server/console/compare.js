// Two sessions side by side.

import { part, watch } from "./api.js";
import { empty, h, icon } from "./dom.js";
import { asText, count, dotted, pill, visible } from "./format.js";
import { link, pager, panel } from "./parts.js";
import { marks } from "./rows.js";
import { sessionRow } from "./sidebar.js";
import { address, listen, place, query, tell, numeric } from "./store.js";

const [PAGE, CHOICES] = [100, 8];
const ICONS = {
  message: "person",
  reply: "model",
  call: "tool",
  event: "event",
  change: "graph",
  item: "graph",
  flow: "check",
  end: "stop",
};

/** Every second piece is what the other side lacks. */
const marked = (pieces) =>
  pieces.map((piece, place) => (place % 2 && piece ? h("mark", asText(piece)) : asText(piece)));

function cell(side, session, entry, isSame) {
  if (!entry) return h("div.cell.absent");
  const { seq, kind, name, args, status, value, repeats, unreal, session: child } = entry;
  return h(
    `div.cell.${isSame ? "same" : side}`,
    icon(child ? "child" : (ICONS[kind] ?? "dot")),
    h(
      "div",
      child && h("p.quiet", "in ", link(child)),
      h(
        "div",
        name && h("b.code", `${visible(name)} `),
        kind === "call" && h("span.args", marked(args), " "),
        marks({ status: status || "ok", unreal }),
      ),
      h(kind === "message" || kind === "reply" ? "p" : "p.code.quiet", marked(value)),
      repeats && h("p", pill("unknown", "repeat"), " This write was already made in ", link(repeats)),
    ),
    link(child || session, seq, `${seq}`),
  );
}

function heading(side, { session, status, rehearsal, steps, calls, tokens, cost }) {
  const spent = dotted(count(steps, "step"), count(calls, "call"), count(tokens, "token"), cost);
  return h(
    `div.cell.heading.${side}`,
    h("div", h("div.head", h("h2", link(session)), pill(status), rehearsal && pill("rehearsal")), h("small", spent)),
  );
}

function sides({ sides: [a, b], shared, pairs, settings, total }) {
  const [across, offset] = [(...text) => h("div.across", text), numeric("offset") ?? 0];
  const isItem = (pair) => pair?.cells.some((one) => one?.kind === "item");
  const common = count(shared, "row");
  return [
    h(
      "div.card.diff",
      heading("a", a),
      heading("b", b),
      Object.entries(settings).map(([name, both]) => [
        across("The agent's ", h("code", visible(name))),
        both.map((pieces, place) => h(`div.cell.${"ab"[place]}`, h("p", marked(pieces)))),
      ]),
      across(
        !total
          ? `Nothing differs in their ${common}.`
          : shared
            ? `${common} in common, and then they part:`
            : "They differ from the start:",
      ),
      pairs.map((pair, place) => [
        isItem(pair) && !isItem(pairs[place - 1]) && across("Their graphs"),
        cell("a", a.session, pair.cells[0], pair.same),
        cell("b", b.session, pair.cells[1], pair.same),
      ]),
    ),
    total > 0 && pager("row", total, offset, PAGE),
    h("p.quiet", "A fork's figures are its own: what it inherited or had from a recording is counted in its parent."),
  ];
}

/** Any session, found by its name. */
function picker(session, signal, title) {
  let offset = 0;
  const name = h("input", {
    type: "search",
    "aria-label": "Find a session",
    placeholder: "Find by name",
    oninput: () => move(0),
  });
  const move = (to) => ((offset = to), tell());
  const element = h("details.picker", { ontoggle: tell }, title);
  const found = panel(signal, {
    path: () => element.open && `/console/sessions${query({ name: name.value.trim(), limit: CHOICES, offset })}`,
    draw: ({ sessions, total }) => [
      sessions.map((one) => sessionRow(one, address(session, "compare", { with: one.session }))),
      pager("session", total, offset, CHOICES, move),
    ],
  });
  element.append(h("div.card.stack", name, found));
  return element;
}

export function compareView({ session, state, signal }) {
  const other = () => place.fields.with ?? state.origin?.[0] ?? state.forks.at(-1);
  const title = h("summary");
  const choice = picker(session, signal, title);
  let theirs = ""; // How far the other side has got.
  const note = ({ spent, status }) => theirs !== (theirs = spent + status) && tell();
  watch(signal, { path: () => other() && part(other()), every: () => 2000, draw: note });
  const body = panel(signal, {
    path() {
      const [a, b] = other() === state.origin?.[0] ? [other(), session] : [session, other()]; // The parent is on the left.
      return other() && part(a, `/diff/${encodeURIComponent(b)}`, { limit: PAGE, offset: numeric("offset") });
    },
    version: () => `${state.spent} ${state.status} ${theirs}`,
    draw: sides,
  });
  const nothing = empty(
    "fork",
    "Nothing to compare yet",
    "Choose a session, or fork this one to see what would have happened otherwise.",
  );
  let shown = null;
  listen(signal, () => {
    if (shown === (shown = other())) return;
    title.textContent = shown ? `Compared with ${shown}` : "Choose a session";
    [choice.open, body.hidden, nothing.hidden] = [!shown, !shown, Boolean(shown)];
  });
  return h("div.padded.stack", choice, body, nothing);
}
