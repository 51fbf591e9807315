// The dialogs that fork a session and undo it. Each begins before the row that was chosen.

import { ask, get, of, part, post, typed } from "./api.js";
import { field, h, icon, toast } from "./dom.js";
import { count, inline, number, visible } from "./format.js";
import { dialog } from "./parts.js";
import { address, go, me, place } from "./store.js";

const GROUPS = [
  ["undone", "good", "undo", "Will be reversed, newest first"],
  ["irreversible", "warn", "alert", "Will stand: these cannot be reversed from here"],
  ["unknown", "bad", "question", "May have happened: check these yourself"],
];
const MOST = 200; // Effects that are listed at first, in each group.

/** With no seq, it runs the last turn again. With `isFromEnd`, or with no turn to run, it goes on from the end. */
export async function forkDialog(session, seq, isFromEnd) {
  const { signal } = place;
  const found = isFromEnd ? {} : await get(part(session, "/event", { seq }));
  const { first, row, fork_at, message: said = null } = seq || found.message != null ? found : {};
  const isTool = first?.type === "call.requested" && first.data.kind === "tool";
  const message = h("textarea", { rows: 2 }, said);
  const result = h("textarea.code", {
    rows: 2,
    oninput: () => (message.disabled = said !== null && Boolean(given(result))),
  });
  const instructions = h("textarea", { rows: 2, placeholder: "Leave it empty to keep the agent's own" });
  const agent = h(
    "select",
    h("option", { value: "" }, "The session's own"),
    me.agents.map((name) => h("option", { value: name }, name)),
  );
  const [name, live] = [h("input", { maxlength: 200, placeholder: "Optional" }), h("input", { type: "checkbox" })];
  const given = (control) =>
    control.value.trim() && !control.disabled && control.value !== control.defaultValue?.replaceAll("\r\n", "\n")
      ? control.value
      : undefined;
  // At a turn's end, another agent would have nothing to answer.
  instructions.oninput = agent.onchange = () =>
    (message.required = (!first || row?.kind === "ending") && Boolean(given(instructions) || given(agent)));
  const start =
    said !== null
      ? `The model is asked afresh, from the message at event ${fork_at}. `
      : `The fork has ${first ? `events 1 to ${number(fork_at)}` : "every event"}, and goes on from there. `;
  const fromEnd = ({ target }) => (target.closest("dialog").close(), forkDialog(session, null, true));
  const body = [
    h("p.inset", start, isTool && ["It decides again whether to call ", h("code", visible(row.name)), "."]),
    field(said === null ? "A message to add" : "Another message", message),
    field("Other instructions", instructions),
    isTool &&
      field("Another result", result, "JSON or text. With one, the fork keeps the call, and this is what it returned."),
    me.agents.length > 1 && field("Agent", agent),
    field("Name", name),
    h(
      "label.choice",
      live,
      h("span", h("b", "Live"), h("small", "Writes really happen. Otherwise they are dry runs, or ask first.")),
    ),
    first && !seq && h("button", { type: "button", onclick: fromEnd }, "Go on from the end instead"),
  ];
  dialog(
    signal,
    first ? `Fork from event ${first.seq}` : "Fork from the end",
    body,
    h("button.primary", icon("fork"), "Fork"),
    async () => {
      const fork = await post(of(session, "/forks"), {
        at: given(result) ? first.seq : fork_at,
        session: given(name),
        agent: given(agent),
        live: live.checked,
        message: given(message),
        instructions: given(instructions),
        result: given(result) && (await typed(result.value.trim())),
      });
      return (isWatched) => isWatched && go(address(fork.session, "compare"));
    },
  );
}

/** Undo all after the event `to`, or else the row that has the event `seq` and all after that. */
export async function undoDialog(session, to, seq) {
  const { signal } = place;
  if (seq) to = (await get(part(session, "/event", { seq }))).first.seq - 1;
  const plan = async () => (await ask(of(session, "/undo"), { to, dry_run: true })).undo;
  const undo = await plan();
  const effect = (one) =>
    h(
      "li",
      h("b.code", `${visible(one.tool)} `),
      inline(one.args),
      one.session !== session && h("p.quiet", "In ", h("span.code", visible(one.session))),
      one.note && h("p.quiet", visible(one.note)),
    );
  const group = ([key, tone, name, title]) => {
    const rest = undo[key].slice(MOST);
    const more = h(
      "li",
      h(
        "button",
        { type: "button", onclick: () => more.replaceWith(...rest.map(effect)) },
        `Show ${number(rest.length)} more`,
      ),
    );
    const list = h("ul", undo[key].slice(0, MOST).map(effect), rest.length > 0 && more);
    return undo[key].length > 0 && h(`section.effects.${tone}`, h("h3", icon(name), title), list);
  };
  const body = [
    GROUPS.map(group),
    h("p.quiet", `The conversation goes back to ${to ? `event ${to}` : "its beginning"}. The log keeps everything.`),
  ];
  const button = h(
    "button.danger",
    icon("undo"),
    undo.undone.length ? `Undo ${count(undo.undone.length, "effect")}` : "Rewind",
  );
  dialog(signal, to ? `Undo back to event ${to}` : "Undo this session", body, button, async () => {
    if (JSON.stringify(await plan()) !== JSON.stringify(undo)) {
      throw new Error("The session has done more since this preview. Close it and look again.");
    }
    const { error } = await post(of(session, "/undo"), { to }, null);
    return (isWatched) => (isWatched && go(address(session)), error && toast(error));
  });
}
