// How an entry looks in the timeline.

import { h, icon } from "./dom.js";
import {
  asText,
  brief,
  count,
  dollars,
  dotted,
  duration,
  inline,
  number,
  pictures,
  pill,
  prose,
  tone,
  visible,
} from "./format.js";
import { link } from "./places.js";

const VERDICTS = { allow: "allows it", deny: "denies it", ask: "asks a person", revise: "sends it back" };
const ASKED = {
  check: "Asked the check",
  critic: "Asked the critic",
  rehearse: "Dry run of",
  probe: "Probe of",
  undo: "Undo of",
};
const LOSSES = { never_ran: "It never ran", in_doubt: "Cut off", unavailable: "Unavailable" };
const OURS =
  /^(session|agent|message|call|gate|wait|cancel|undo|turn|graph|flow|timer|child|board|plugin|context|logos)\./;

const said = (content, ...keys) =>
  keys
    .map((key) => content?.[key] != null && asText(content[key]))
    .filter(Boolean)
    .join(" · ");
const tokens = (chars) => number(Math.round(chars / 4));

// For each type of event: an icon, a word that gives its colour, a headline and a detail.
const TELLERS = {
  "session.created": ({ data }) => ["dot", "", data.parent ? ["Started by ", link(data.parent)] : "Session created"],
  "session.forked": ({ data, seq }) => [
    "fork",
    "running",
    ["Forked from ", link(data.parent, seq - 1)],
    data.live ? "live" : "a rehearsal: writes are dry runs, or ask first",
  ],
  "session.erased": () => ["close", "", "Content was erased"],
  "agent.set": ({ data, content }) => ["dot", "", `Agent ${data.name}`, content.settings?.route?.join(", ")],
  "message.received": ({ content }) => ["person", "", "Message", said(content, "text")],
  "message.added": ({ content }) => ["dot", "", "Told the model", said(content, "text")],
  "call.requested": ({ data, content }) =>
    data.kind === "model"
      ? ["model", "", "Asked the model"]
      : ["tool", "", `${ASKED[data.kind] ?? "Called"} ${data.name}`, content?.args && inline(content.args)],
  "call.started": ({ data }) => ["dot", "", "Sent", data.model],
  "call.finished": ({ data, content }) => [
    data.kind === "model" ? "model" : "tool",
    data.status,
    `${data.kind === "model" ? "The model" : data.name} ${data.status === "ok" ? "answered" : data.status}`,
    brief(content?.value ?? "") ||
      said(content, "text", "error") ||
      content?.calls?.map((call) => `Call ${visible(call.name)}.`).join(" "),
  ],
  "call.lost": ({ data, content }) => [
    "alert",
    "unknown",
    LOSSES[data.outcome] ?? "An attempt failed",
    said(content, "error"),
  ],
  "call.redirected": ({ data }) => ["child", "unknown", `Goes to ${data.name}`],
  "gate.judged": ({ data, content }) => [
    "shield",
    data.action,
    `${data.by.replace(/^\w+:/, "")} ${VERDICTS[data.action]}`,
    said(content, "why"),
  ],
  "gate.reviewed": ({ data, content }) => [
    "shield",
    data.action,
    `The review ${VERDICTS[data.action]}`,
    said(content, "why"),
  ],
  "wait.opened": ({ data, content }) => ["clock", "waiting", `Waiting: ${data.kind}`, said(content, "why")],
  "wait.closed": ({ data, content }) => [
    "person",
    data.outcome,
    `${data.outcome[0].toUpperCase()}${data.outcome.slice(1).replace("_", " ")}${content?.by ? ` by ${visible(content.by)}` : ""}`,
    said(content, "value", "note"),
  ],
  "cancel.requested": ({ content }) => ["stop", "unknown", `Stopped${content?.by ? ` by ${visible(content.by)}` : ""}`],
  "undo.requested": ({ data }) => ["undo", "running", data.to ? `Undo back to event ${data.to}` : "Undo everything"],
  "turn.resumed": () => ["dot", "", "Tried again"],
  "graph.changed": ({ data, content }) => [
    "graph",
    "",
    `${data.removed ? "Removed" : data.new ? "Added" : "Changed"} ${visible(data.id)}`,
    inline(content?.data ?? {}),
  ],
  "graph.promoted": ({ data }) => ["graph", "", [`Took ${count(data.changes, "change")} from `, link(data.fork)]],
  "flow.requested": ({ data, content }) => ["event", "running", `Run ${data.name}`, inline(content.args)],
  "flow.started": ({ data }) => ["dot", "", `${data.name} began`],
  "flow.ended": ({ data, content }) => [
    data.status === "done" ? "check" : "alert",
    data.status,
    `${data.name} ${data.status}`,
    said(content, "value", "error"),
  ],
  "timer.set": ({ data, time }) => [
    "clock",
    "",
    `Timer ${data.name}`,
    data.until ? `in ${duration(data.until - time)}` : "cleared",
  ],
  "timer.fired": ({ data }) => ["clock", "", `Timer ${data.name} fired`],
  "context.paged": ({ data }) => [
    "stats",
    "",
    data.before ? "Paged out" : "Laid the context out anew",
    data.before && `from about ${tokens(data.before)} tokens to ${tokens(data.chars)}`,
  ],
  "context.recalled": ({ data }) => ["search", "", `Paged in ${count(data.passages.length, "passage")}`],
  "context.remembered": ({ data }) => ["search", "", `Remembered ${count(data.memories.length, "fact")}`],
  "child.started": ({ data }) => ["child", "", ["In ", link(data.session)]],
  "child.reported": ({ data }) => ["child", data.status, [link(data.session), ` is ${data.status}`]],
};

function told(event) {
  if (Object.hasOwn(TELLERS, event.type)) return TELLERS[event.type](event);
  const isOurs = OURS.test(event.type);
  return [
    isOurs ? "dot" : "event",
    isOurs ? "" : "running",
    event.type,
    brief(isOurs ? event.data : (event.content ?? "")),
  ];
}

/** An event in one line. */
export function line(event) {
  const [name, word, headline, detail] = told(event);
  return h(`div.line.${tone(word)}`, icon(name), h("span", h("b", headline), " ", detail));
}

/** What else happened to a call. The gate judges again after an approval, and need not be heard twice. */
function asides({ others }) {
  const isWorthTelling = ({ type, data }) => {
    if (type === "wait.opened") return data.kind !== "child" && data.kind !== "approval";
    if (type === "wait.closed") return !others.some((e) => e.seq === data.wait && e.data.kind === "child");
    if (type === "gate.judged") return data.by !== "tool";
    return (
      ["call.lost", "call.redirected", "child.started"].includes(type) ||
      (type === "call.finished" && data.kind === "probe")
    );
  };
  const lines = others.filter(isWorthTelling).map(line);
  return lines.filter((one, place) => lines.findIndex((other) => other.textContent === one.textContent) === place);
}

const resultOf = ({ event, others }) =>
  event.type === "call.finished"
    ? event
    : others.find(({ type, data }) => type === "call.finished" && data.call === event.seq);

function standing(entry, result) {
  if (!result) {
    const isWaiting = entry.spans.some((span) => span.kind === "wait" && span.to === null);
    return pill(isWaiting ? "waiting" : "running");
  }
  const { status, recorded, rehearsed } = result.data;
  return [
    status !== "ok" && pill(status),
    recorded && pill("", "recorded"),
    rehearsed && pill("", "rehearsed"),
    entry.fate === "stands" && pill("unknown", "not undone"),
  ];
}

function modelCall(entry, streamed) {
  const result = resultOf(entry);
  const usage = result?.data.usage;
  const name = entry.others.findLast((event) => event.data.model)?.data.model ?? "model";
  const used = usage && `${usage.estimated ? "~" : ""}${number(usage.input)} in, ${number(usage.output)} out`;
  const text = result ? (result.content.text ?? result.content.partial) : streamed;
  return [
    h("div.head", h("b", name), h("small", dotted(used, usage?.usd && dollars(usage.usd))), standing(entry, result)),
    text && prose(text),
    result?.content.error && !result.content.erased && h("div.outcome", asText(result.content.error)),
    asides(entry),
  ];
}

function toolCall(entry, streamed) {
  const { data, content } = entry.event;
  const result = resultOf(entry);
  const name = data.name === "?" ? "no such tool" : data.name;
  const text = result
    ? brief(result.content.error ?? result.content.value ?? "")
    : streamed && asText(streamed.slice(-400));
  return [
    h(
      "div.head",
      data.kind === "undo" && h("small", "undo of"),
      h("b.code", name),
      inline(content?.args ?? {}),
      standing(entry, result),
    ),
    asides(entry),
    text && h(`div.outcome.${result && result.data.status !== "ok" ? tone(result.data.status) : ""}`, h("span", text)),
    pictures(result?.content.images),
  ];
}

function ending({ event, turn }) {
  const status = event.data.status ?? (event.data.failed.length ? "failed" : "undone");
  const spent = dotted(
    turn.steps && count(turn.steps, "step"),
    turn.usd && dollars(turn.usd),
    turn.began && duration(event.time - turn.began),
  );
  return [
    h("div.head", pill(status), h("small", spent), h("hr")),
    event.content?.error && h("p", asText(event.content.error)),
  ];
}

function drawn(entry, streamed) {
  const { type, data, content } = entry.event;
  if (type === "message.received")
    return ["message", "person", h("div.said", asText(content.text), pictures(content.images))];
  if (type === "turn.ended" || type === "undo.finished") return ["ending", "", ending(entry)];
  // A behavior may run for every event, so its beginning and its end share a line.
  if (type === "flow.started" && entry.others.length) return ["note", "", line(entry.others[0])];
  if (type !== "call.requested" && type !== "call.finished") return ["note", "", [line(entry.event), asides(entry)]];
  if (data.kind === "model") return ["model", "model", modelCall(entry, streamed)];
  return ["tool", data.kind === "undo" ? "undo" : "tool", toolCall(entry, streamed)];
}

/** `streamed` is the text that an open call has produced so far. With `isRaw`, an entry is one event. */
export function row(entry, streamed, isRaw) {
  const { seq, type } = entry.event;
  const [kind, name, body] = isRaw
    ? ["note", "", h("div.head", h("code", type), line(entry.event))]
    : drawn(entry, streamed);
  const bars = entry.spans.map(({ kind }) => h(`i.bar.${kind}`));
  return h(
    `li.row.${kind}.${entry.fate ?? ""}`,
    { "data-seq": seq, title: entry.fate === "undone" && "Undone" },
    h("button.seq", { "aria-label": `Event ${seq}`, tabindex: -1 }, `${seq}`),
    h("span.mark", name && icon(name)),
    h("div.body", body),
    bars.length > 0 && h("div.lane", h("div.track", bars), h("small")),
  );
}

/** Put a row's bars where `place` says that their times lie. */
export function pace(element, { spans }, place, now) {
  const [track, label] = element.lastChild.children;
  const seconds = (kinds) => kinds.reduce((sum, { from, to }) => sum + Math.max(0, (to ?? now) - from), 0);
  spans.forEach(({ kind, from, to }, index) => {
    const bar = track.children[index];
    bar.style.left = `${100 * place(from)}%`;
    bar.style.width = `${100 * (place(to ?? now) - place(from))}%`;
    bar.title = `${kind}: ${duration(seconds([spans[index]]))}`;
  });
  label.textContent = duration(seconds(spans));
}
