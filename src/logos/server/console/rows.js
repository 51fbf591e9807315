// How the server's rows and notes look, and the waterfall beside them.

import { h, icon } from "./dom.js";
import { asText, brief, count, duration, inline, pill, prose, tone, visible } from "./format.js";
import { link } from "./parts.js";

// The command line's marks and colours.
const ICONS = {
  ...{ "»": "person", "→": "tool", "←": "tool", "●": "model", "◇": "shield", "?": "clock", "◷": "clock", "!": "alert" },
  ...{ "«": "undo", "◆": "event", "▸": "event", "↳": "child", Y: "fork", "■": "stop" },
  ...{ "+": "graph", "-": "graph", "~": "graph" },
};
const TONES = { green: "good", yellow: "warn", red: "bad", blue: "busy", cyan: "busy", magenta: "busy" };
const IDLE_SHARE = 0.2; // Of a turn's working time: the most that one pause takes up in the waterfall.

/** An event in one line. The session that it names is a link, unless the whole line is one. */
export function line({ mark, colour, headline, detail, link: other }, isLinked = true) {
  const [before, after] = other && isLinked ? headline.split(other) : [];
  const words = after === undefined ? visible(headline) : [visible(before), link(other), visible(after)];
  const isPlain = !detail && headline.length > 60;
  return h(
    `div.line.${TONES[colour] ?? "calm"}`,
    icon(ICONS[mark] ?? "dot"),
    h("span", isPlain ? words : h("b", words), " ", asText(detail)),
  );
}

export const marks = ({ status = "ok", unreal, fate }) => [
  status !== "ok" && pill(status, status === "unread" ? "not read yet" : status),
  unreal && pill(unreal),
  fate === "stands" && pill("unknown", "not undone"),
];

function written({ seq, text }, showAll) {
  if (!text) return null;
  const more = h("button.all", { onclick: () => showAll(seq) }, `Show all: ${count(text.more, "more character")}`);
  return [prose(text.nodes), text.more > 0 && more];
}

const KINDS = {
  message: (row, _, showAll) => [
    h("div.said", written(row, showAll), row.attached && pill("", row.attached)),
    row.status && h("div", marks(row)),
  ],
  model: (row, streamed, showAll) => [
    h("div.head", h("b", visible(row.name)), h("small", row.facts), marks(row)),
    row.notes?.map((note) => line(note)),
    streamed ? prose(streamed.nodes) : written(row, showAll),
    row.outcome && h(`div.outcome.${tone(row.status)}`, asText(row.outcome)),
  ],
  tool: (row, streamed, showAll) => {
    const outcome = streamed ? asText(streamed.end) : row.outcome != null && brief(row.outcome);
    return [
      h(
        "div.head",
        row.kind === "undo" && h("small", "undo of"),
        h("b.code", visible(row.name)),
        !row.text && inline(row.args ?? {}),
        marks(row),
      ),
      written(row, showAll),
      row.notes?.map((note) => line(note)),
      outcome && h(`div.outcome.${streamed || row.status === "ok" ? "" : tone(row.status)}`, h("span", outcome)),
    ];
  },
  ending: (row) => [
    h("div.head", pill(row.status), h("small", row.facts), h("hr")),
    row.outcome && h("p", asText(row.outcome)),
  ],
  note: (row) =>
    row.name
      ? h("div.head", h("code", row.name), line(row.notes[0]))
      : [row.notes.map((note) => line(note)), row.fate && h("div", marks(row))],
};
const MARKS = { message: "person", model: "model", tool: "tool", undo: "undo" };

/** `streamed` is what an open call has produced so far. `showAll` asks for the rest of a long text. */
export function draw(row, streamed, showAll) {
  const kind = row.kind === "undo" ? "tool" : row.kind;
  return h(
    `li.row.${kind}.${row.fate ?? ""}`,
    { "data-seq": row.seq, title: row.fate === "undone" && "Undone" },
    h("button.seq", { "aria-label": `Event ${row.seq}`, tabindex: -1 }, `${row.seq}`),
    h("span.mark", MARKS[row.kind] && icon(MARKS[row.kind])),
    h("div.body", KINDS[kind](row, streamed, showAll)),
    row.spans?.length > 0 &&
      h(
        "div.lane",
        h(
          "div.track",
          row.spans.map(({ kind }) => h(`i.bar.${kind}`)),
        ),
        h("small"),
      ),
  );
}

/** Where each moment of a turn lies, from 0 to 1. Pauses are squeezed, or an approval overnight would hide all else. */
function scale(spans, now) {
  const edges = spans
    .flatMap(({ kind, begin, end }) => {
      const works = Number(kind !== "wait");
      return [
        [begin, works],
        [Math.max(begin, end ?? now), -works],
      ];
    })
    .sort((one, other) => one[0] - other[0]);
  let working = 0;
  const stretches = edges.map(([time, change], place) => {
    const stretch = { time, seconds: place && time - edges[place - 1][0], isIdle: !working };
    working += change;
    return stretch;
  });
  const longest = IDLE_SHARE * stretches.reduce((sum, { seconds, isIdle }) => sum + (isIdle ? 0 : seconds), 0.001);
  let total = 0;
  const places = new Map(
    stretches.map(({ time, seconds, isIdle }) => [time, (total += isIdle ? Math.min(seconds, longest) : seconds)]),
  );
  return (time) => (places.get(time) ?? total) / (total || 1);
}

/** Lay out the bars of one turn's rows, each of which has its `element`. */
export function pace(rows, now) {
  const place = scale(
    rows.flatMap(({ row }) => row.spans),
    now,
  );
  for (const { row, element } of rows) {
    const [track, label] = element.lastChild.children;
    const seconds = row.spans.map(({ begin, end }) => Math.max(0, (end ?? now) - begin));
    row.spans.forEach(({ kind, begin, end }, index) => {
      const bar = track.children[index];
      bar.style.left = `${100 * place(begin)}%`;
      bar.style.width = `${100 * (place(end ?? now) - place(begin))}%`;
      bar.title = `${kind}: ${duration(seconds[index])}`;
    });
    label.textContent = duration(seconds.reduce((sum, one) => sum + one));
  }
}
