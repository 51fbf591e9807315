// Full-text search over every session.

import { empty, fill, h } from "./dom.js";
import { asText, dotted, moment, pill } from "./format.js";
import { chosen, filterChips, pager, panel } from "./parts.js";
import { address, listen, place, query, set, numeric } from "./store.js";

const PAUSE_MS = 200;
const PAGE = 50;

const words = () => place.fields.text?.match(/[\p{L}\p{N}]+/gu);

function hit({ session, seq, type, time, name, text, unreal }) {
  const parts = asText(text).split(new RegExp(`(${words().join("|")})`, "giu"));
  const isName = type === "session.created" || type === "session.forked";
  return h(
    "a.hit",
    { href: address(session, "timeline", { at: isName ? null : seq }) },
    h(
      "div.head",
      h("b", session),
      unreal && pill(unreal),
      h("small", dotted(...(isName ? ["session"] : [`event ${seq}`, name || type]), moment(time))),
    ),
    h(
      "p",
      parts.map((part, place) => (place % 2 ? h("mark", part) : part)),
    ),
  );
}

export function searchPage({ root, signal }) {
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => ((timer = null), signal.aborted || set({ text: input.value, offset: null })), PAUSE_MS);
  };
  const input = h("input.query", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Search every session",
    oninput,
  });
  const intro = empty(
    "search",
    "Search the log",
    "Names, messages, arguments, results and answers are all in the index.",
  );
  const results = panel(signal, {
    path: () =>
      words() &&
      `/console/search${query({ text: place.fields.text, ...chosen(), limit: PAGE, offset: numeric("offset") })}`,
    draw({ hits, total }) {
      const pages = () => pager("hit", total, numeric("offset") ?? 0, PAGE);
      list.scrollTop = 0;
      return total
        ? [pages(), h("div", hits.map(hit)), total > PAGE && pages()]
        : empty("search", "Nothing found", "No event holds all of those words.");
    },
  });
  const list = h(
    "div.scroll",
    h("div.column.stack", input, filterChips(signal, ["name", "agent", "vars"]), results, intro),
  );
  listen(signal, () => {
    if (!timer && input.value !== (place.fields.text ?? "")) input.value = place.fields.text ?? "";
    intro.hidden = !(results.hidden = !words());
  });
  fill(root, h("header.top", h("h1", "Search")), list);
  input.focus();
}
