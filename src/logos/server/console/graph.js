// A session's graph, laid out in columns along its relations.

import { ask, of, post, verbatim } from "./api.js";
import { acting, empty, fill, h, icon, iconButton, svg } from "./dom.js";
import { count, dotted, inline, number, visible, whole } from "./format.js";
import { dialog, pager, panel } from "./parts.js";
import { address, listen, may, place, query, set, tell, numeric } from "./store.js";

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

function arrow({ id, source, target, type }, places) {
  const [[left, top], [x2, bottom]] = [places.get(source), places.get(target)];
  const [x1, y1, y2] = [left + WIDTH, top + HEIGHT / 2, bottom + HEIGHT / 2];
  const dip = x2 > x1 ? 0 : HEIGHT; // One that points back goes round beneath.
  return [
    svg("path", { d: `M${x1} ${y1}C${x1 + 55} ${y1 + dip} ${x2 - 55} ${y2 + dip} ${x2} ${y2}m-6 -4 6 4-6 4` }),
    svg("a", opens(id), svg("text", { x: (x1 + x2) / 2, y: (y1 + y2) / 2 + 0.75 * dip + 4 }, visible(type))),
  ];
}

const opens = (item) => ({
  role: "button",
  tabindex: 0,
  "data-item": item,
  onclick: () => set({ item }),
  onkeydown: ({ key }) => key === "Enter" && set({ item }),
});

async function promoteDialog(session, parent) {
  const { signal } = place;
  const text = await ask(of(session, "/promote"), { dry_run: true }, { read: String });
  const changes = verbatim(text);
  const change = ({ id, type, source, target, data, remove }) =>
    h("li", h("b.code", visible(id ?? `${source} ${type} ${target}`)), " ", remove ? "is removed" : inline(data ?? {}));
  const body = changes.length
    ? h("section.effects.calm", h("ul", changes.map(change)))
    : h("p", "It has every change already.");
  const button = changes.length > 0 && h("button.primary", `Promote ${count(changes.length, "change")}`);
  dialog(
    signal,
    `Promote to ${parent}`,
    body,
    button,
    async () => void (await post(of(session, "/promote"), { expect: changes })),
  );
}

function canvas({ objects, relations, total }) {
  const { around } = place.fields;
  if (!total) {
    const title = around
      ? `Nothing around ${around}`
      : numeric("at")
        ? `No graph at event ${numeric("at")}`
        : "No graph";
    return empty("graph", title, "Objects and relations that behaviors and agents write appear here.");
  }
  const places = layout(objects, relations);
  const types = [...new Set(objects.map(({ type }) => type))].sort();
  const node = ({ id, type, data, version }) =>
    h(
      `a.node.hue${types.indexOf(type) % HUES}`,
      { ...opens(id), "--x": `${places.get(id)[0]}px`, "--y": `${places.get(id)[1]}px` },
      h("small", visible(type), h("span", `v${version}`)),
      h("b", visible(id)),
      inline(data),
    );
  const [width, height] = [WIDTH, HEIGHT].map(
    (size, axis) => size + Math.max(0, ...[...places.values()].map((place) => place[axis])),
  );
  const lines = svg(
    "svg",
    { width, height },
    relations.map((relation) => arrow(relation, places)),
  );
  return [
    h("div.card.canvas", h("div", { "--w": `${WIDTH}px`, "--h": `${HEIGHT}px` }, lines, objects.map(node))),
    h(
      "div.toolbar",
      pager("object", total, numeric("offset") ?? 0, MOST),
      h(
        "p.quiet",
        `${count(relations.length, "relation")} among these. Choose any for its values and why it has them.`,
      ),
    ),
  ];
}

/** An object or a relation, with all of its values. */
function item(session, { id, type, data, version, seq, source, target }) {
  return h(
    "section.card.stack",
    { "aria-label": "Item" },
    h(
      "div.toolbar",
      h("h2", visible(source ? `${source} → ${target}` : id)),
      h("p.quiet", dotted(visible(type), `version ${version}`, `event ${seq}`)),
      h("a", { href: address(session, "graph", { ...place.fields, at: seq, show: "why" }) }, "Why is it so?"),
      !source &&
        h("a", { href: address(session, "graph", { ...place.fields, around: id, offset: null }) }, "Its neighbours"),
      iconButton("close", "Close the item", () => set({ item: null })),
    ),
    whole(data),
  );
}

export function graphView({ session, state, signal }) {
  const say = () =>
    fill(moment, slider.valueAsNumber < state.seq ? `After event ${number(slider.valueAsNumber)}` : "Now");
  const slide = () => ((isSliding = false), set({ at: slider.valueAsNumber < state.seq ? slider.value : null }));
  const slider = h("input", {
    type: "range",
    min: 1,
    "aria-label": "Time",
    oninput: () => ((isSliding = true), say()),
    onchange: slide,
  });
  const around = h("input", { type: "search", "aria-label": "Around", placeholder: "Around an id" });
  around.onchange = () => set({ around: around.value, offset: null });
  const [moment, chosen] = [h("output"), h("div")];
  let [items, shown, isSliding] = [[], null, false];
  const body = panel(signal, {
    path: () =>
      of(
        session,
        `/graph${query({ limit: MOST, depth: 2, around: place.fields.around, at: numeric("at"), offset: numeric("offset") })}`,
      ),
    version: () => (numeric("at") ? state.erased : state.seq),
    draw: (found) => ((items = [...found.objects, ...found.relations]), queueMicrotask(tell), canvas(found)),
  });
  listen(signal, () => {
    if (!isSliding) (Object.assign(slider, { max: state.seq, value: numeric("at") ?? state.seq }), say());
    if (!around.matches(":focus")) around.value = place.fields.around ?? "";
    for (const node of body.querySelectorAll(".node"))
      node.ariaCurrent = node.dataset.item === place.fields.item ? "true" : null;
    const found = items.find(({ id }) => id === place.fields.item);
    if (shown !== (shown = JSON.stringify([found, place.fields]))) fill(chosen, found && item(session, found));
    chosen.hidden = !found;
  });
  const promote =
    state.origin &&
    may("admin") &&
    h("button", { onclick: acting(() => promoteDialog(session, state.origin[0])) }, icon("graph"), "Promote");
  return h("div.padded.stack", h("div.toolbar.when", icon("clock"), slider, moment, around, promote), chosen, body);
}
