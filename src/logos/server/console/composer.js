// The chat box, and the page that starts a session with it.

import { post, verbatim } from "./api.js";
import { acting, empty, fill, h, icon, iconButton } from "./dom.js";
import { count, isRecord, visible } from "./format.js";
import { address, connection, drafts, go, listen, me } from "./store.js";

const MAX_BYTES = 12 * 2 ** 20;

async function encoded(file) {
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    reader.onload = resolve;
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach it again.`));
    reader.readAsDataURL(file);
  });
  return { name: file.name, data: reader.result.split("base64,")[1] ?? "" };
}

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
  let files = [];
  const chips = h("div.attached");
  const hold = (held) => {
    files = held;
    const without = (file) => () => hold(files.filter((other) => other !== file));
    const chip = (file) => h("span", visible(file.name), iconButton("close", `Remove ${file.name}`, without(file)));
    fill(chips, files.map(chip));
  };
  const onchange = () => {
    hold([...files, ...picker.files]);
    picker.value = "";
    text.focus();
  };
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const onsubmit = acting(async () => {
    const [said, sent] = [text.value, files];
    text.focus();
    if (sent.reduce((sum, file) => sum + file.size, 0) > MAX_BYTES)
      throw new Error("A message takes up to 12 MB of files. Remove some.");
    const then = await send(said, sent.length ? await Promise.all(sent.map(encoded)) : []);
    hold(files.filter((file) => !sent.includes(file)));
    if (text.value.startsWith(said)) text.value = text.value.slice(said.length);
    drafts.set(name, then ? "" : text.value);
    then?.(text.value);
  });
  const button = h("button.primary.square", { "aria-label": "Send" }, icon("send"));
  const attach = iconButton("attach", "Attach files", () => picker.click());
  const form = h("form.composer", { onsubmit }, chips, text, extras, attach, picker, button);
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

  async function start(text, files) {
    const given = isWorkflow() ? { args: argumentsOf(text) } : { prompt: text };
    const { session } = await post("/sessions", {
      ...given,
      files,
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
