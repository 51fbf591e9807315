// A session's graph, laid out in columns along its relations.

import { get, may, of, post } from "./api.js";
import { acting, dialog, empty, h, icon, svg } from "./dom.js";
import { asText, count, dotted, inline, number, visible } from "./format.js";
import { address } from "./places.js";

const MOST = 150;
const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [190, 66, 110, 22];
const LONE_COLUMNS = 3;
const HUES = 5;

/** Each object's column and row. A relation points right, unless it closes a cycle. */
function layout(objects, relations) {
  const sources = Map.groupBy(relations, (relation) => relation.target);
  const columns = new Map();
  const columnOf = (id, path = []) => {
    const earlier = (sources.get(id) ?? []).filter(({ source }) => source !== id && !path.includes(source));
    if (!columns.has(id))
      columns.set(id, Math.max(-1, ...earlier.map(({ source }) => columnOf(source, [...path, id]))) + 1);
    return columns.get(id);
  };
  const related = new Set(relations.flatMap(({ source, target }) => [source, target]));
  const layers = Map.groupBy(
    objects.filter(({ id }) => related.has(id)),
    ({ id }) => columnOf(id),
  );
  const [places, tallest] = [new Map(), Math.max(0, ...[...layers.values()].map((layer) => layer.length))];
  for (const [column, layer] of [...layers].sort((one, other) => one[0] - other[0])) {
    // Near the middle of what points to it, so that few lines cross.
    const pull = ({ id }) =>
      (sources.get(id) ?? []).reduce((sum, { source }, _, all) => sum + (places.get(source)?.[1] ?? 0) / all.length, 0);
    layer.sort((one, other) => pull(one) - pull(other));
    layer.forEach(({ id }, row) => places.set(id, [column, row + (tallest - layer.length) / 2]));
  }
  const lone = objects.filter(({ id }) => !related.has(id));
  lone.forEach(({ id }, place) => places.set(id, [place % LONE_COLUMNS, tallest + Math.floor(place / LONE_COLUMNS)]));
  return new Map([...places].map(([id, [column, row]]) => [id, [column * (WIDTH + GAP_X), row * (HEIGHT + GAP_Y)]]));
}

function arrow({ source, target, type }, places) {
  const [[left, top], [x2, bottom]] = [places.get(source), places.get(target)];
  const [x1, y1, y2] = [left + WIDTH, top + HEIGHT / 2, bottom + HEIGHT / 2];
  const dip = x2 > x1 ? 0 : HEIGHT; // One that points back goes round beneath.
  return [
    svg("path", { d: `M${x1} ${y1}C${x1 + 55} ${y1 + dip} ${x2 - 55} ${y2 + dip} ${x2} ${y2}m-6 -4 6 4-6 4` }),
    svg("text", { x: (x1 + x2) / 2, y: (y1 + y2) / 2 + 0.75 * dip + 4 }, visible(type)),
  ];
}

const link = (text, label, href) => h("a", { href, "aria-label": label }, text);

async function promoteDialog(session, origin) {
  const changes = await post(of(session, "/promote"), { dry_run: true });
  const change = ({ id, type, source, target, data, remove }) =>
    h("li", h("b.code", visible(id ?? `${source} ${type} ${target}`)), " ", remove ? "is removed" : inline(data ?? {}));
  const body = changes.length
    ? h("section.effects.calm", h("ul", changes.map(change)))
    : h("p", "It has every change already.");
  const button = changes.length > 0 && h("button.primary", `Promote ${count(changes.length, "change")}`);
  dialog(`Promote to ${origin.session}`, body, button, () => post(of(session, "/promote")));
}

export async function graphView({ session, fields, origin }) {
  const { at, around } = fields;
  const { objects, relations, total } = await get(of(session, "/graph"), { limit: MOST, at, around, depth: 2 });
  if (!total)
    return empty(
      "graph",
      at ? `No graph at event ${at}` : "No graph",
      "Objects and relations that behaviors and agents write appear here.",
    );
  const places = layout(objects, relations);
  const types = [...new Set(objects.map(({ type }) => type))].sort();
  const node = ({ id, type, data, version, seq }) =>
    h(
      `div.node.hue${types.indexOf(type) % HUES}`,
      { "--x": `${places.get(id)[0]}px`, "--y": `${places.get(id)[1]}px`, title: asText(data, 2) },
      h(
        "small",
        visible(type),
        link(`v${version}`, `v${version}: the change that made it`, address(session, "timeline", { at: seq })),
      ),
      link(h("b", visible(id)), null, address(session, "graph", { at, around: id })),
      inline(data),
    );
  const [width, height] = [WIDTH, HEIGHT].map(
    (size, axis) => size + Math.max(...[...places.values()].map((place) => place[axis])),
  );
  const shown =
    total > objects.length
      ? `The ${number(objects.length)} latest of ${count(total, "object")}`
      : count(total, "object");
  return h(
    "div.padded.stack",
    h(
      "div.toolbar",
      h(
        "p.quiet",
        dotted(
          shown,
          count(relations.length, "relation"),
          around && `around ${visible(around)}`,
          at && `at event ${at}`,
        ),
      ),
      (around || at) && h("a", { href: address(session, "graph") }, "Show all"),
      origin &&
        may("admin") &&
        h("button", { onclick: acting(() => promoteDialog(session, origin)) }, icon("graph"), "Promote"),
    ),
    h(
      "div.card.canvas",
      h(
        "div",
        { "--w": `${WIDTH}px`, "--h": `${HEIGHT}px` },
        svg(
          "svg",
          { width, height },
          relations.map((relation) => arrow(relation, places)),
        ),
        objects.map(node),
      ),
    ),
  );
}
