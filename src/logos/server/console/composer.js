// The chat box, and the page that starts a session with it.

import { post, verbatim } from "./api.js";
import { acting, empty, fill, h, icon } from "./dom.js";
import { count, isRecord } from "./format.js";
import { address, connection, drafts, go, listen, me } from "./store.js";

/**
 * Enter sends, and Shift+Enter adds a line. What was typed stays, as the draft `name`, until `send` has succeeded.
 * If that gives a function, it is called with whatever has been typed since.
 */
export function composer(name, send, ...extras) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const text = drafts.bind(h("textarea", { rows: 1, "aria-label": "Message", onkeydown }), name);
  const onsubmit = acting(async () => {
    const said = text.value;
    text.focus();
    const then = await send(said);
    if (text.value.startsWith(said)) text.value = text.value.slice(said.length);
    drafts.set(name, then ? "" : text.value);
    then?.(text.value);
  });
  const button = h("button.primary.square", { "aria-label": "Send" }, icon("send"));
  const form = h("form.composer", { onsubmit }, text, extras, button);
  return Object.assign(form, { text });
}

function argumentsOf(text) {
  try {
    const args = verbatim(text.trim() || "{}");
    if (isRecord(args)) return args;
  } catch {
    // It is refused below.
  }
  throw new Error('A workflow takes a JSON object, such as {"topic": "tides"}.');
}

export function newPage({ root, signal }) {
  if (!me.agents.length)
    return void fill(root, empty("model", "Choose a session", "This server has no agents to start one with."));
  const isWorkflow = () => me.workflows.includes(agent.value);
  const hint = () =>
    (box.text.placeholder = isWorkflow() ? "Its arguments, as JSON" : `Ask ${agent.value} to do something…`);
  const agent = h(
    "select",
    { "aria-label": "Agent", onchange: hint },
    me.agents.map((name) => h("option", { value: name }, name)),
  );
  if (!drafts.bind(agent, "new agent").value) agent.selectedIndex = 0;
  const name = h("input", { "aria-label": "Session name", placeholder: "Name (optional)", maxlength: 200 });

  async function start(text) {
    const given = isWorkflow() ? { args: argumentsOf(text) } : { prompt: text };
    const { session } = await post("/sessions", {
      ...given,
      agent: agent.value,
      session: name.value.trim() || null,
      new: true,
    });
    drafts.set("new name", "");
    return (more) => {
      drafts.set(`session ${session}`, more);
      if (signal.aborted) return;
      go(address(session));
      document.querySelector(".composer textarea").focus(); // Or the next keys would be taken for shortcuts.
    };
  }

  const box = composer("new", start, agent, drafts.bind(name, "new name"));
  const pitch = h("p", "Every step is logged before it acts, so you can inspect it, fork it and undo it.");
  const [waiting, said] = [h("a.notice", { href: "#/inbox" }), h("span")];
  listen(signal, () => {
    waiting.style.visibility = connection.waits ? "" : "hidden";
    const text = `${count(connection.waits, "wait")} for a person`;
    if (said.textContent !== text) said.textContent = text;
  });
  fill(
    root,
    h("div.welcome", h("h1", "Start a session"), pitch, box, fill(waiting, icon("inbox"), said, icon("right"))),
  );
  hint();
  box.text.focus();
}
