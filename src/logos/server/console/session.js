// A session's page: its heading, its tabs, the chat box, and the inspector beside them.

import { get, of, part, post, watch } from "./api.js";
import { compareView } from "./compare.js";
import { composer } from "./composer.js";
import { contextView } from "./context.js";
import { forkDialog, undoDialog } from "./dialogs.js";
import { acting, empty, fill, h, icon, keyed, onEnter, toast } from "./dom.js";
import { feedbackDialog } from "./feedback.js";
import { dotted, pill } from "./format.js";
import { graphView } from "./graph.js";
import { inspector } from "./inspector.js";
import { link, varChips } from "./parts.js";
import { statsView } from "./stats.js";
import { address, listen, may, me, place, set, tell, numeric } from "./store.js";
import { Timeline } from "./timeline.js";
import { Cards } from "./waits.js";

// Each is a function of `{session, state, signal}` that returns an element. `state` is kept up to date.
const VIEWS = { context: contextView, graph: graphView, compare: compareView, stats: statsView };
const TABS = { timeline: "Timeline", context: "Context", graph: "Graph", compare: "Compare", stats: "Stats" };

async function save(session) {
  const href = URL.createObjectURL(
    await get(of(session, "/export"), { read: (text) => new Blob([text]), signal: null }),
  );
  h("a", { href, download: `${session}.jsonl` }).click();
  URL.revokeObjectURL(href);
}

/** Keep `parent` filled with what `draw` makes of `key()`. Each drawing has a signal that ends with it. */
function switched(signal, parent, key, draw) {
  let [shown, over] = [];
  listen(signal, () => {
    if (shown === (shown = key())) return;
    const last = over;
    over = new AbortController();
    const own = AbortSignal.any([signal, over.signal]);
    last?.abort();
    fill(parent, shown && draw(shown, own));
  });
  return parent;
}

function heading({ session, state, signal }) {
  const action = (name, label, work) => h("button", { onclick: acting(work), hidden: true }, icon(name), label);
  const stop = action("stop", "Stop", () => post(of(session, "/cancel"), {}, null));
  // After an undo that failed, it is the undo that is tried again.
  const retry = action("retry", "Try again", () =>
    state.undo_to === null ? post(of(session, "/resume")) : undoDialog(session, state.undo_to),
  );
  const fork = action("fork", "Fork", () => forkDialog(session, numeric("at")));
  const undo = action("undo", "Undo", () => undoDialog(session, 0));
  const feedback = action("check", "Feedback", () => feedbackDialog(session));
  const download = action("export", "Export", () => save(session));
  const [status, summary, chips] = [h("span", { role: "status" }), h("div.summary"), h("div.chips")];
  const parent = session.slice(0, Math.max(0, session.lastIndexOf("~")));
  const showStatus = keyed(status, (word) => pill(word));
  const showVars = keyed(chips, (pair) => varChips(pair)[0]);
  const showSummary = keyed(summary, ([agent, spent, origin]) =>
    h(
      "span",
      dotted(agent, spent),
      origin && [" since the fork from ", link(...origin)],
      parent && [" · part of ", link(parent)],
    ),
  );
  listen(signal, () => {
    if (!state.status) return;
    showStatus([state.status, ...(state.rehearsal ? ["rehearsal"] : [])]);
    showSummary([[state.agent, state.spent, state.origin]]);
    showVars(Object.entries(state.vars).map(([key, value]) => ({ [key]: value })));
    stop.hidden = state.status !== "running" && state.status !== "waiting";
    retry.hidden = state.status !== "failed";
    fork.hidden = Boolean(parent); // A team is forked whole.
    undo.hidden = download.hidden = false;
    feedback.hidden = !may("approver") || session.startsWith("logos:");
  });
  return h(
    "header.top",
    h("div.title", h("div", h("h1", session), status, chips), summary),
    h("div.actions", may("admin") && [stop, retry, fork, undo], feedback, download),
  );
}

/** While a question is open, what is typed here answers it. */
function chat({ session, state, signal }, sent) {
  const questions = () => (state.cards ?? []).filter(({ wait }) => wait.kind === "question");
  const box = composer(`session ${session}`, async (text, files) => {
    const [question, another] = questions();
    if (another) throw new Error("Several questions are open. Answer each on its card.");
    if (question && files.length) throw new Error("An answer takes no files. Remove them, and send them afterwards.");
    await (question
      ? post(of(session, `/waits/${question.wait.id}/answer`), { text })
      : post(of(session, "/messages"), { prompt: text, files }));
    sent();
  });
  const element = h("div.column.wider.dock", box);
  listen(signal, () => {
    box.text.placeholder = questions().length === 1 ? "Answer the question…" : "Send a message…";
    element.hidden = !may("admin") || me.workflows.includes(state.agent);
  });
  return Object.assign(element, { text: box.text });
}

export function sessionPage({ root, signal }) {
  const [{ session }, state, cards] = [place, {}, new Cards()];
  const own = { session, state, signal };
  const choose = (at) => set({ at, offset: place.tab === "context" ? null : numeric("offset") });
  const timeline = new Timeline(h("div.waits", cards.clearer, cards.element), choose, signal);
  const box = chat(own, () => (cards.clear(), timeline.toEnd()));
  const view = () => (Object.hasOwn(VIEWS, place.tab) ? place.tab : null);

  const tabs = Object.entries(TABS).map(([tab, label]) => h("a", { "data-tab": tab }, label));
  const jump = h("input.jump", { type: "number", min: 1, "aria-label": "Go to event", placeholder: "Go to #" });
  onEnter(jump, () => {
    if (jump.value) choose(Math.max(1, Math.min(Math.floor(jump.valueAsNumber), state.seq)));
    jump.value = "";
    jump.blur();
  });
  const every = h("input", { type: "checkbox", onchange: () => set({ every: every.checked && 1 }) });
  const options = h("div.options", h("label", every, "Every event"), jump);
  const live = h("div.live", timeline.element, box);
  const other = switched(
    signal,
    h("div.scroll"),
    () => state.status && view(),
    (tab, signal) => VIEWS[tab]({ ...own, signal }),
  );
  const panel = switched(
    signal,
    h("div.panel"),
    () => numeric("at"),
    (seq, signal) => inspector({ ...own, signal }, seq),
  );
  const body = h(
    "div.split",
    h("div.stage", h("nav.tabs", { "aria-label": "Views" }, tabs, options), live, other),
    panel,
  );
  const refusal = h("div.scroll", { hidden: true });
  fill(root, heading(own), body, refusal);

  listen(signal, () => {
    other.hidden = !view();
    live.hidden = options.hidden = !other.hidden;
    every.checked = Boolean(place.fields.every);
    for (const tab of tabs) {
      tab.ariaCurrent = tab.dataset.tab === (view() ?? "timeline") ? "page" : null;
      tab.href = address(session, tab.dataset.tab, { at: numeric("at"), show: place.fields.show });
    }
    timeline.reveal(view() ? null : numeric("at"));
  });
  watch(signal, {
    path: () => part(session, "", view() ? { limit: 0 } : { ...timeline.stretch, every: every.checked }),
    also: () => `&${new URLSearchParams({ seen: state.version ?? "" })}`,
    every: () => (state.status === "running" ? 200 : 1000),
    async draw(found) {
      if (state.erased !== undefined && state.erased !== found.erased) cards.clear();
      Object.assign(state, found);
      [body.hidden, refusal.hidden] = [false, true];
      if (!view()) timeline.show(found);
      tell();
      await cards.show(found.cards);
    },
    fail({ message }) {
      [body.hidden, refusal.hidden] = [true, false];
      fill(refusal, empty("alert", "This cannot be shown", message));
    },
  });

  const keys = {
    j: () => choose(timeline.beside(1)),
    k: () => choose(timeline.beside(-1)),
    g: () => jump.focus(),
    Escape: () => choose(null),
  };
  const loudly = (work) => () => work().catch((error) => toast(error.message));
  return !may("admin")
    ? keys
    : {
        ...keys,
        c: () => box.text.focus(),
        f: loudly(() => forkDialog(session, numeric("at"))),
        u: loudly(() => undoDialog(session, 0, numeric("at"))),
      };
}
