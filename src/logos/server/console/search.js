// Full-text search over every session.

import { get, query } from "./api.js";
import { empty, fill, h } from "./dom.js";
import { asText, dotted, moment } from "./format.js";
import { address } from "./places.js";

const PAUSE_MS = 200;

function hit({ session, seq, type, time, name, text }, words) {
  const parts = asText(text).split(new RegExp(`(${words.join("|")})`, "giu"));
  return h(
    "a.hit",
    { href: address(session, "timeline", { at: seq }) },
    h("div.head", h("b", session), h("small", dotted(`event ${seq}`, name || type, moment(time)))),
    h(
      "p",
      parts.map((part, place) => (place % 2 ? h("mark", part) : part)),
    ),
  );
}

export function searchPage({ root, place }) {
  const results = h("div");
  const oninput = () => (clearTimeout(timer), (timer = setTimeout(search, PAUSE_MS)));
  const input = h("input.query", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Search every session",
    value: place.fields.text,
    oninput,
  });
  let timer;

  async function search() {
    const text = input.value;
    const words = text.match(/[\p{L}\p{N}]+/gu);
    if (!input.isConnected) return;
    history.replaceState(null, "", `#/search${query({ text: text || null })}`);
    if (!words)
      return void fill(
        results,
        empty("search", "Search the log", "Messages, arguments, results and answers are all in the index."),
      );
    const shown = await get("/search", { text, limit: 50 }).then(
      (hits) =>
        hits.length
          ? hits.map((one) => hit(one, words))
          : empty("search", "Nothing found", "No event holds all of those words."),
      (error) => empty("alert", "The search failed", error.message),
    );
    if (text === input.value) fill(results, shown);
  }

  fill(root, h("header.top", h("h1", "Search")), h("div.scroll", h("div.column.stack", input, results)));
  input.focus();
  search();
}
