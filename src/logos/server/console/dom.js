// Building the page. Text only ever becomes text nodes, and the server's policy forbids any other way in.

const SVG = "http://www.w3.org/2000/svg";

function build(make, name, parts) {
  const [tag, ...classes] = name.split(".");
  const element = make(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key.startsWith("--")) element.style.setProperty(key, value);
    else element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, parts);
}

/** `h("a.quiet", {href}, "text", [children])`. Attributes that begin with `on` listen, and `--x` are styles. */
export const h = (name, ...parts) => build((tag) => document.createElement(tag), name, parts);
export const svg = (name, ...parts) => build((tag) => document.createElementNS(SVG, tag), name, parts);

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Make these the children, and leave in place those that are there, with their focus and what was typed in them. */
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of elements) {
    if (element === next) next = next.nextElementSibling;
    else parent.insertBefore(element, next);
  }
}

/** A function that shows a list of values in `parent`, and draws again only those that have changed. */
export function keyed(parent, draw) {
  let drawn = new Map();
  return (values) => {
    const keys = values.map((value) => JSON.stringify(value));
    drawn = new Map(keys.map((key, place) => [key, drawn.get(key) ?? draw(values[place])]));
    arrange(parent, [...drawn.values()]);
  };
}

const ICONS = {
  agents: "M9 3v4M15 3v4M6 7h12v5a6 6 0 0 1-12 0zM12 18v3",
  alert: "M12 4 2.5 20h19zM12 10v4M12 17v.1",
  attach: "m20 11-8 8a5 5 0 0 1-7-7l8-8a3.3 3.3 0 0 1 5 5l-8 8a1.7 1.7 0 0 1-2.5-2.5L15 7",
  check: "m5 12.5 4.5 4.5L19 7.5",
  child: "M6 4v8a4 4 0 0 0 4 4h9m-4-4 4 4-4 4",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  copy: "M9 9h11v11H9zM15 9V4H4v11h5",
  close: "M6 6l12 12M18 6 6 18",
  dot: "M12 10.5a1.5 1.5 0 1 0 0 3 1.5 1.5 0 0 0 0-3z",
  down: "M12 5v14m-6-6 6 6 6-6",
  event: "M13 3 5 14h6l-1 7 8-11h-6z",
  export: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M4 16v4h16v-4",
  filter: "M4 6h16M7 12h10M10 18h4",
  fork: "M6 3v12a3 3 0 1 0 .01 0M18 9a3 3 0 1 0-.01 0c0 5-4 8-9 9",
  graph: "M6 4a2 2 0 1 0 .01 0M18 8a2 2 0 1 0 .01 0M9 16a2 2 0 1 0 .01 0M8 6.7l8 2.6M16.5 11.4l-6 5.2",
  inbox: "M3 13h5l2 3h4l2-3h5M3 13l3-8h12l3 8v6H3z",
  key: "M8 11a4.5 4.5 0 1 0 .01 0M11.2 12.3 20 3.5M16.5 7l3 3",
  left: "m14.5 6-6 6 6 6",
  menu: "M4 7h16M4 12h16M4 17h16",
  model: "M12 3c.8 5.5 3.5 8.2 9 9-5.5.8-8.2 3.5-9 9-.8-5.5-3.5-8.2-9-9 5.5-.8 8.2-3.5 9-9z",
  person: "M12 4a4 4 0 1 0 .01 0M4.5 20c1-3.5 4-5 7.5-5s6.5 1.5 7.5 5",
  plus: "M12 5v14M5 12h14",
  question: "M12 3a9 9 0 1 0 .01 0M9.5 9.5a2.5 2.5 0 1 1 3.5 2.3c-.7.4-1 .9-1 1.7M12 17v.1",
  retry: "M20 4v5h-5M19.5 9A8 8 0 1 0 20 14",
  right: "m9.5 6 6 6-6 6",
  search: "M11 4a7 7 0 1 0 .01 0M16 16l4.5 4.5",
  send: "M12 19V5m-6 6 6-6 6 6",
  shield: "M12 3 4.5 6v6c0 4.5 3 7.5 7.5 9 4.5-1.5 7.5-4.5 7.5-9V6z",
  stats: "M5 20v-8M12 20V4M19 20V9",
  stop: "M12 3a9 9 0 1 0 .01 0M9.5 9.5h5v5h-5z",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  tool: "m5 7 5 5-5 5M13 17h6",
  undo: "M9 14 4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

export const iconButton = (name, label, onclick) =>
  h("button.plain.square", { type: "button", "aria-label": label, title: label, onclick }, icon(name));

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export const empty = (name, title, text) => h("div.empty", icon(name), h("h2", title), h("p", text));

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter((pair) => pair?.[1]).map(([term, value]) => [h("dt", term), h("dd", value)]),
  );

export const tiles = (pairs) =>
  h(
    "dl.tiles",
    pairs.map(([term, value]) => h("div", h("dt", term), h("dd", value))),
  );

export const table = (heads, rows, kind = "") =>
  h(
    `div.card.wide.${kind}`,
    h(
      "table",
      h(
        "tr",
        heads.map((head) => h("th", head)),
      ),
      rows.map((row) =>
        h(
          "tr",
          row.map((cell) => h("td", cell)),
        ),
      ),
    ),
  );

export function onEnter(input, action) {
  input.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && action());
}

export function toast(text) {
  const note = h("div.toast", { role: "alert", onclick: () => note.remove() }, icon("alert"), text);
  document.querySelector(".toast")?.remove();
  (document.querySelector("dialog[open]") ?? document.body).append(note);
  setTimeout(() => note.remove(), 8000);
}

/** A listener that holds its controls still until the work is over, and says what went wrong. */
export const acting = (work) => async (event) => {
  event.preventDefault();
  const holder = event.currentTarget;
  if (holder.ariaBusy) return;
  holder.ariaBusy = "true";
  try {
    await work(event);
  } catch (error) {
    toast(error.message);
  } finally {
    holder.ariaBusy = null;
  }
};
