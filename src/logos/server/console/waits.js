// What sessions wait for: a card for each wait, and the inbox of those that need a person.

import { get, may, of, poll, post } from "./api.js";
import { acting, empty, fill, h, icon, keyed, onEnter } from "./dom.js";
import { asText, dotted, moment, parsed, preview, visible, whole } from "./format.js";
import { link } from "./places.js";

export const FOR_PEOPLE = ["approval", "question", "doubt", "budget", "capability"];

const noted = (text) => ({ note: text || null });
const deny = (label) => [label, "deny", noted];

// For each kind: its icon, its title, what its field is for, and its buttons. The first button is the way forward.
const KINDS = {
  approval: ["shield", "Needs approval", "Note (optional)", [["Approve", "approve", noted], deny("Deny")]],
  question: [
    "question",
    "Has a question",
    "Your answer",
    [["Answer", "answer", (text) => ({ text })], deny("Decline")],
  ],
  doubt: [
    "alert",
    "Did this happen?",
    "If it did, its result",
    [
      ["It happened", "settle", (text) => ({ done: text ? parsed(text) : "Done." })],
      ["It did not", "settle", (text) => ({ not_done: true, ...noted(text) })],
    ],
  ],
  budget: [
    "stats",
    "Out of budget",
    "Amount (by default, as much again)",
    [["Raise", "approve", raised], deny("Stop")],
  ],
  capability: ["agents", "A plugin is missing", "Note (optional)", [["Try again", "resume"], deny("Give up")]],
  timer: ["clock", "Waiting for a time", "Note (optional)", [null, deny("Stop waiting")]],
};
const OTHER = ["clock", "Waiting for an event", "Note (optional)", [null, deny("Stop waiting")]];

function raised(text) {
  if (text && !(Number(text) > 0)) throw new Error("The amount has to be a number above zero.");
  return { amount: text ? Number(text) : null };
}

function controls(session, wait, hint, choices) {
  const text = h("input", { "aria-label": hint, placeholder: hint });
  const button = ([label, verb, body], place) => {
    const path = verb === "resume" ? "/resume" : `/waits/${wait.id}/${verb}`;
    // The second half of a double click may land on the card that has moved up.
    const onclick = acting((event) => event.detail < 2 && post(of(session, path), body?.(text.value.trim())));
    return h(place ? "button" : "button.primary", { type: "button", onclick }, label);
  };
  const buttons = choices.map(
    (choice, place) => choice && (choice[1] !== "resume" || may("admin")) && button(choice, place),
  );
  // Enter in a note must not approve anything.
  if (wait.kind === "question") onEnter(text, () => buttons[0].click());
  return h("footer", text, buttons.toReversed());
}

/** Nothing is shortened here: the end of an argument matters too. */
export function waitCard({ session, wait }, where) {
  const [name, title, hint, choices] = KINDS[wait.kind] ?? OTHER;
  const isCall = wait.tool && wait.kind !== "question";
  const [, child, seq] = wait.id.match(/^(?:(.*)~)?w(\d+)$/);
  const owner = child ? `${session}~${child}` : session;
  const terms = dotted(wait.assignee && `for ${wait.assignee}`, wait.until && `until ${moment(wait.until)}`);
  return h(
    `article.wait.${FOR_PEOPLE.includes(wait.kind) ? "warn" : "calm"}`,
    { "aria-label": title },
    h("header", icon(name), h("h2", title), h("small", terms), (where || child) && link(owner, seq)),
    h(
      "div.stack",
      h("p", asText(wait.why)),
      h(
        "div.subject",
        isCall && h("section", h("h3.label.code", visible(wait.tool)), whole(wait.args)),
        wait.preview && h("section", h("h3.label", "Dry run"), preview(wait.preview)),
        wait.result != null && h("section", h("h3.label", "Result"), whole(wait.result)),
        wait.answer && h("section", h("h3.label", "Answer"), whole(wait.answer)),
      ),
    ),
    may("approver") && controls(session, wait, hint, choices),
  );
}

export function inboxPage({ root, signal }) {
  const [list, more] = [
    h("div.stack"),
    h("p.quiet", { hidden: true }, "More are waiting. They appear as you close these."),
  ];
  const nothing = empty(
    "inbox",
    "Nothing needs you",
    "Approvals, questions and doubts from every session arrive here.",
  );
  const show = keyed(list, (waiting) => waitCard(waiting, true));
  const order = new Map();
  nothing.hidden = true;
  fill(root, h("header.top", h("h1", "Inbox")), h("div.scroll", h("div.column.stack", list, more, nothing)));
  poll(signal, 1500, async () => {
    const { waits, next } = await get("/waits", { kind: FOR_PEOPLE });
    // A new card goes last, so that it cannot slide under a click that was meant for another.
    const key = ({ session, wait }) => `${session} ${wait.id}`;
    for (const waiting of waits) if (!order.has(key(waiting))) order.set(key(waiting), order.size);
    show(waits.sort((one, other) => order.get(key(one)) - order.get(key(other))));
    [nothing.hidden, more.hidden] = [waits.length > 0, next === null];
  });
}
