// What sessions wait for: a card for each wait, and the inbox of those that need a person.

import { get, of, part, post, typed, verbatim, watch } from "./api.js";
import { acting, empty, fill, h, icon, keyed, onEnter } from "./dom.js";
import { age, asText, dotted, moment, preview, prose, visible, whole } from "./format.js";
import { chosen, filterChips, link, pager, varChips } from "./parts.js";
import { line } from "./rows.js";
import { drafts, may, numeric, query } from "./store.js";

const PAGE = 50;
const NOTE = "Note (optional)";

const noted = (text) => ({ note: text || null });
const deny = (label) => [label, "deny", noted];
const SETTLING = [
  ["It happened", "settle", async (text) => ({ done: text ? await typed(text, true) : "Done." })],
  ["It did not", "settle", (text) => ({ not_done: true, ...noted(text) })],
];

/** An amount as people write it: `$5`, `20,000` or `3 steps`. */
function amount(text, { unit }) {
  const [before, after] = unit === "dollars" ? ["\\$?\\s*", "\\$|usd|dollars?"] : ["", `${unit.split(" ")[0]}?`];
  const [, digits] =
    text.match(new RegExp(`^${before}((?:[1-9]\\d{0,2}(?:,\\d{3})+|\\d*)(?:\\.\\d+)?)\\s*(?:${after})?$`, "i")) ?? [];
  const value = Number(digits?.replaceAll(",", ""));
  if (value > 0) return value;
  throw new Error(`Give a number of ${unit} above zero, such as ${unit === "dollars" ? "$2.50" : "1,000"}.`);
}

/** A call's arguments as JSON to change. They count only while it is open. */
function editorOf({ args }) {
  const value = JSON.stringify(args, null, 2);
  const rows = Math.min(12, value.split("\n").length);
  const field = h("textarea.code", { "aria-label": "Arguments", spellcheck: "false", rows }, value);
  const element = h("details.editor", h("summary", "Edit the call"), field);
  const read = () => {
    try {
      return element.open && field.value !== value ? verbatim(field.value) : undefined;
    } catch (cause) {
      throw new Error(`The arguments are not JSON. ${cause.message}`, { cause });
    }
  };
  return { element, read };
}

// For each kind: what its field is for, and its buttons, each with its route and its body. The first is the way forward.
const KINDS = {
  approval: ({ wait }) => ({
    icon: "shield",
    title: "Needs approval",
    editor: wait.tool && wait.result == null && !wait.answer && editorOf(wait),
    choices: [["Approve", "approve", (text, args) => ({ ...noted(text), args })], deny("Deny")],
  }),
  question: () => ({
    icon: "question",
    title: "Has a question",
    hint: "Your answer",
    choices: [["Answer", "answer", (text) => ({ text })], deny("Decline")],
  }),
  doubt: () => ({
    icon: "alert",
    title: "Did this happen?",
    hint: "If it did, its result",
    warning: "“It did not” sends the call again.",
    choices: SETTLING,
  }),
  unsettled: () => ({
    icon: "alert",
    title: "Outcome unknown",
    hint: "If it happened, its result",
    warning: "“It did not” lets the call be sent again, if the agent asks for it.",
    choices: SETTLING,
  }),
  budget: ({ adds }) =>
    adds
      ? {
          icon: "stats",
          title: "Out of budget",
          hint: `How many ${adds.unit}? By default, ${adds.default}`,
          choices: [
            ["Raise", "approve", (text) => ({ amount: text ? amount(text, adds) : null })],
            ["Stop", "deny"],
          ],
        }
      : {
          icon: "stats",
          title: "A model has no price",
          choices: [["Allow this call", "approve", noted], deny("Stop")],
        },
  capability: () => ({
    icon: "agents",
    title: "A plugin is missing",
    choices: [may("admin") && ["Try again"], deny("Give up")],
  }),
};
const TITLES = { timer: "Waiting for a time", event: "Waiting for an event", throttle: "Waiting for its turn" };
const other = ({ wait }) => ({
  icon: "clock",
  title: TITLES[wait.kind] ?? "Waiting",
  isCalm: true,
  choices: [null, deny(wait.kind === "throttle" ? "Give up" : "Stop waiting")],
});

const source = ({ session, seq }) => link(session, seq, `${session}, event ${seq}`);
const nameOf = ({ session, wait, since }) => `wait ${session} ${wait.id} ${since}`;

function controls(waiting, { hint = NOTE, choices, editor }) {
  const { session, wait } = waiting;
  const text = drafts.bind(h("input", { "aria-label": hint, placeholder: hint }), nameOf(waiting));
  const button = ([label, verb, body], place) => {
    const path = verb ? `/waits/${wait.id}/${verb}` : "/resume";
    const edit = () => (!place && editor ? editor.read() : undefined);
    const onclick = acting(async () => post(of(session, path), await body?.(text.value.trim(), edit())));
    return h(place ? "button" : "button.primary", { type: "button", onclick }, label);
  };
  const buttons = choices.map((choice, place) => choice && button(choice, place));
  if (wait.kind === "question") onEnter(text, () => buttons[0].click()); // Enter in a note must not approve anything.
  return h("footer", text, buttons.toReversed());
}

/** Nothing that is to be decided is shortened here: the end of an argument matters too. */
function waitCard(waiting, isAway) {
  const { session, agent, vars, request, since, sent, question, wait } = waiting;
  const kind = (Object.hasOwn(KINDS, wait.kind) ? KINDS[wait.kind] : other)(waiting);
  const child = wait.id.includes("~") && `${session}~${wait.id.slice(0, wait.id.lastIndexOf("~"))}`;
  const terms = dotted(wait.assignee && `for ${wait.assignee}`, wait.until && `until ${moment(wait.until)}`);
  const section = (title, body) => h("section", h("h3.label", title), body);
  return h(
    `article.wait.${kind.isCalm ? "calm" : "warn"}`,
    { "aria-label": kind.title },
    h("header", icon(kind.icon), h("h2", kind.title), h("small", terms), age(since, true)),
    h(
      "div.stack",
      h(
        "div.chips.whose",
        isAway && link(session),
        h("small", agent),
        child && h("small", "in ", link(child)),
        varChips(vars),
      ),
      request && h("blockquote", { title: "The request" }, asText(request)),
      question ? prose(question) : h("p", asText(wait.why)),
      wait.sources?.length > 0 && h("div.chips", h("small", "Read in"), wait.sources.map(source)),
      h(
        "div.subject",
        wait.tool && !question && h("section", h("h3.label.code", visible(wait.tool)), whole(wait.args)),
        wait.key && section("To look it up", whole({ key: wait.key, ...(sent && { sent: moment(sent, "long") }) })),
        wait.preview && section("Dry run", preview(wait.preview)),
        wait.result != null && section("Result", whole(wait.result)),
        wait.answer && section("Answer", whole(wait.answer)),
      ),
      may("approver") && kind.editor?.element,
      kind.warning && h("p.quiet", kind.warning),
    ),
    may("approver") ? controls(waiting, kind) : h("footer", h("p.quiet", "An approver can close this.")),
  );
}

/** Say how a card's wait ended, in exactly the room that it had. */
function closeCard(card, how) {
  const [header, footer] = [card.firstChild, card.lastChild];
  for (const part of [header, footer]) {
    if (part.offsetHeight) part.style.height = `${part.getBoundingClientRect().height}px`;
  }
  header.querySelector("h2").textContent = card.ariaLabel = "Closed";
  card.className = "wait calm closed";
  fill(footer, h("div", { role: "status", title: how.textContent }, how));
}

/**
 * Cards that never move, so that none can slide under a click that was meant for another. A new one goes last, and one
 * that closes stays until the person clears it.
 */
export class Cards {
  #open = new Map(); // By name: the card, and what it was drawn from.
  #isAway;
  element = h("div.stack");
  clearer = h("button.plain.clearer", { disabled: true, onclick: () => this.clear() }, "Clear closed");

  /** Away from its session's page, a card links there, and there is room for only a page of them. */
  constructor(isAway = false) {
    this.#isAway = isAway;
  }

  /** Take the open waits. They may be one page of many, so a missing one is asked about. */
  async show(waits) {
    const listed = new Map(waits.map((waiting) => [nameOf(waiting), waiting]));
    await Promise.all([...this.#open.keys()].filter((name) => !listed.has(name)).map((name) => this.#look(name)));
    for (const [name, waiting] of listed) {
      const old = this.#open.get(name);
      if (old ? JSON.stringify(old.waiting) === JSON.stringify(waiting) : this.#isAway && this.#open.size >= PAGE)
        continue;
      const card = waitCard(waiting, this.#isAway);
      if (old) old.card.replaceWith(card);
      else this.element.append(card);
      this.#open.set(name, { card, waiting });
    }
  }

  async #look(name) {
    const { card, waiting } = this.#open.get(name);
    const path = part(waiting.session, `/waits/${waiting.wait.id}/closing`);
    const how = await get(path, { signal: AbortSignal.timeout(5000) }).then(
      // An unsettled call is missing only if it has been settled, or is being made again. Then it may come back.
      (note) => (note ? line(note) : waiting.wait.kind === "unsettled" && h("b", "No longer unsettled")),
      (error) => (error.status === 404 ? h("b", "Its session was removed") : Promise.reject(error)),
    );
    if (!how || !this.#open.delete(name)) return;
    drafts.set(name, "");
    closeCard(card, how);
    this.clearer.disabled = false;
  }

  clear() {
    for (const card of this.element.querySelectorAll(".closed")) card.remove();
    this.clearer.disabled = true;
  }

  /** Begin again, for another page of waits. */
  reset() {
    this.#open.clear();
    fill(this.element);
    this.clearer.disabled = true;
  }
}

export function inboxPage({ root, signal }) {
  const [cards, tally, nothing] = [new Cards(true), h("footer.tally"), h("div", h("p.quiet.loading", "Loading…"))];
  const offset = () => numeric("offset") ?? 0;
  const path = () => `/console/inbox${query({ ...chosen(), limit: PAGE, offset: offset() })}`;
  const showTally = keyed(tally, ([total, from]) => pager("wait", total, from, PAGE));
  const showNothing = keyed(nothing, (words) => empty(...words));
  const list = h(
    "div.scroll",
    h("div.column.stack", filterChips(signal, ["name", "agent", "vars"]), cards.element, nothing),
  );
  fill(root, h("header.top", h("div.title", h("h1", "Inbox")), cards.clearer), list, tally);
  let shown;
  watch(signal, {
    path,
    every: () => 1500,
    async draw({ cards: found, total }) {
      if (shown !== (shown = path())) (cards.reset(), (list.scrollTop = 0));
      await cards.show(found);
      showTally([[total, offset()]]);
      const none = query(chosen())
        ? ["filter", "No wait matches", "End the filter to see the others."]
        : ["inbox", "Nothing needs you", "Approvals, questions and doubts from every session arrive here."];
      showNothing(total ? [] : [none]);
    },
    fail: ({ message }) => (cards.reset(), showTally([]), showNothing([["alert", "This cannot be shown", message]])),
  });
}
