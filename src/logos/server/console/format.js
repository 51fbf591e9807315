// Numbers and values as people read them.

import { acting, fill, h, icon, iconButton } from "./dom.js";
import { now } from "./store.js";

const TONES = {
  good: ["ok", "done", "allow", "approved", "answered", "healthy"],
  warn: ["waiting", "ask", "revise", "unknown", "not_done", "escalated"],
  bad: ["failed", "error", "deny", "denied", "expired"],
  busy: ["running"],
  unreal: ["rehearsal", "rehearsed", "recorded", "dry run"],
};
// Characters that draw nothing, or that reorder their neighbours.
const UNSEEN =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\u3164\ufeff\u{e0000}-\u{e01ef}]/gu;
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "calm";
export const pill = (word, label = word) => h(`span.pill.${tone(word)}`, label.replaceAll("_", " "));
export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const moment = (time, timeStyle = "medium") =>
  new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle });
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export function duration(seconds) {
  if (seconds < 1) return `${seconds < 0.001 ? "<1" : Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

function tick(element) {
  const seconds = now() - element.dataset.since;
  const text = seconds < 90 ? "now" : duration(seconds) + element.dataset.ago;
  if (element.textContent !== text) element.textContent = text;
  return element;
}
setInterval(() => document.querySelectorAll("time[data-since]").forEach(tick), 10_000);

/** How long ago something was. It keeps itself up to date. */
export const age = (time, isSpelled) =>
  tick(h("time", { title: moment(time), "data-since": time, "data-ago": isSpelled ? " ago" : "" }));

export const visible = (text) => text.replace(UNSEEN, (unseen) => `\\u{${unseen.codePointAt(0).toString(16)}}`);

export const asText = (value, indent) =>
  visible(typeof value === "string" ? value.replaceAll("\r\n", "\n") : (JSON.stringify(value, null, indent) ?? ""));

export const isRecord = (value) =>
  Object.prototype.toString.call(value) === "[object Object]" && !JSON.isRawJSON(value);

/** A call's arguments, on one line. */
export function inline(args) {
  if (!isRecord(args)) return h("span.args", asText(args));
  const pair = ([key, value], place) => [
    place > 0 && "  ",
    h("i", `${visible(key)}:\u00a0`),
    visible(JSON.stringify(value)),
  ];
  return h("span.args", Object.entries(args).map(pair));
}

/** A value on one line, for a glance. */
export const brief = (value) => (isRecord(value) && Object.keys(value).length ? inline(value) : asText(value));

/** A value in full. */
export function whole(value) {
  if (!isRecord(value)) return h("pre", asText(value, 2));
  const pair = ([key, item]) => [h("dt", visible(key)), h("dd", asText(item, 2) || '""')];
  return Object.keys(value).length ? h("dl.facts.code", Object.entries(value).map(pair)) : h("pre", "{}");
}

/** A dry run's text, coloured where it is a diff. */
export function preview(text) {
  const isDiff = /^@@/m.test(text);
  const kind = (line) => (isDiff && { "+": "added", "-": "removed", "@": "hunk" }[line[0]]) || "";
  return h(
    "pre.preview",
    asText(text)
      .split("\n")
      .map((line) => h(`span.${kind(line)}`, line || " ")),
  );
}

const TAGS = /^(p|h[1-6]|[uo]l|li|blockquote|hr|br|em|strong|s|code|a|table|thead|tbody|t[rhd])$/;

/** The clipboard is only offered to secure pages. Elsewhere, the text is selected and copied as by hand. */
async function copy(text, element) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  getSelection().selectAllChildren(element);
  document.execCommand("copy");
}

function code(language, text) {
  const block = h("pre", asText(text));
  const copied = acting(async () => {
    await copy(text, block);
    fill(button, icon("check"));
    setTimeout(() => fill(button, icon("copy")), 1500);
  });
  const button = iconButton("copy", "Copy", copied);
  return h("figure", h("figcaption", h("small", visible(language)), button), block);
}

function node(given) {
  if (typeof given === "string") return asText(given);
  const [tag, { href, start, align, language }, ...children] = given;
  if (tag === "pre") return code(language, children[0]);
  const away = href && { href, title: href, target: "_blank", rel: "noopener noreferrer" };
  const element = h(TAGS.test(tag) ? tag : "span", { start, "data-align": align, ...away }, children.map(node));
  return tag === "table" ? h("div.sheet", element) : element;
}

/** Markdown, as the server has parsed it. */
export const prose = (nodes) => h("div.prose", nodes.map(node));

export const pictures = (images = []) =>
  images.map(({ media_type, data, name }) =>
    PICTURES.includes(media_type) && /^[\w+/=]+$/.test(data)
      ? h("img.picture", { src: `data:${media_type};base64,${data}`, alt: "An attached picture" })
      : h("span.pill.calm", visible(String(name ?? "picture"))),
  );
