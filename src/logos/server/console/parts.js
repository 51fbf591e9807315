// The parts that pages are made of, which know of the server or the address.

import { watch } from "./api.js";
import { acting, empty, fill, h, icon, iconButton } from "./dom.js";
import { count, number, visible } from "./format.js";
import { address, listen, place, set } from "./store.js";

export const link = (session, at, text = session) => h("a", { href: address(session, "timeline", { at }) }, text);

/** An element that shows what `draw` makes of a watch's answers. It is left alone while they stay the same. */
export function panel(signal, { draw, ...options }) {
  const element = h("div.part", h("p.quiet.loading", "Loading…"));
  let [shown, drawn] = [];
  const show = (key, make) => {
    [shown, element.ariaBusy] = [options.path(), null];
    if (drawn !== (drawn = key)) fill(element, make());
  };
  listen(signal, () => (element.ariaBusy = options.path() === shown ? null : "true"));
  watch(signal, {
    ...options,
    draw: (data) => show(options.path() + JSON.stringify(data), () => draw(data)),
    fail: ({ message }) => show(message, () => empty("alert", "This cannot be shown", message)),
  });
  return element;
}

/** The count of a list, and the way to its other pages. */
export function pager(noun, total, offset, limit, move = (offset) => set({ offset: offset || null })) {
  const step = (name, label, to, isPossible) =>
    Object.assign(
      iconButton(name, label, () => move(to)),
      { disabled: !isPossible },
    );
  const [isPaged, last] = [total > limit || offset > 0, Math.min(total, offset + limit)];
  const range = isPaged && offset < total ? `${number(offset + 1)}–${number(last)} of ` : "";
  const back = Math.max(0, Math.min(offset - limit, Math.floor((total - 1) / limit) * limit));
  return h(
    "div.pager",
    h("small", range + count(total, noun)),
    isPaged && [step("left", "Previous page", back, offset), step("right", "Next page", offset + limit, last < total)],
  );
}

export const narrow = (filter) => set({ ...filter, offset: null });

/** A session's vars. Each is a button that keeps only the sessions that have it. */
export const varChips = (vars) =>
  Object.entries(vars).map(([key, value]) => {
    const pair = typeof value === "string" ? `${key}=${value}` : `${key}:=${JSON.stringify(value)}`;
    const onclick = () => narrow({ vars: [...new Set([...place.filter.vars, pair])] });
    return h("button.chip", { type: "button", title: `Only sessions with ${pair}`, onclick }, h("span", visible(pair)));
  });

/** Those of these filters that are on, each as a button that ends it. */
export function filterChips(signal, keys) {
  const element = h("div.chips.filters");
  const chip = (key, value) => {
    const onclick = () => narrow({ [key]: key === "vars" ? place.filter.vars.filter((one) => one !== value) : null });
    const label = key === "vars" ? value : `${key}: ${value}`;
    return h("button.chip.on", { "aria-label": `End the filter ${label}`, onclick }, h("span", label), icon("close"));
  };
  let drawn;
  listen(signal, () => {
    const chips = () => keys.map((key) => [place.filter[key] || []].flat().map((value) => chip(key, value)));
    if (drawn !== (drawn = JSON.stringify(place.filter))) fill(element, chips());
  });
  return element;
}

/** The filter as waits and hits take it. */
export const chosen = ({ name, agent, vars } = place.filter) => ({ name, agent, vars });

/**
 * A modal form, which belongs to one visit and closes when `signal` ends that. It also closes once `submit` has
 * succeeded. From the moment that it is submitted it cannot be cancelled, and says so.
 */
export function dialog(signal, title, body, button, submit) {
  if (signal.aborted) return;
  const close = h("button", { type: "button", onclick: () => box.close() }, button ? "Cancel" : "Close");
  const note = h("p.quiet", { role: "status" });
  const onsubmit = acting(async () => {
    [close.textContent, note.textContent, button.disabled] = [
      "Hide",
      "It has begun, and goes on if you hide this.",
      true,
    ];
    try {
      const then = await submit();
      const isWatched = box.open;
      box.close();
      then?.(isWatched);
    } finally {
      [close.textContent, note.textContent, button.disabled] = ["Cancel", "", false];
    }
  });
  const form = h("form", { onsubmit }, h("h2", title), h("div.stack", body), h("footer", note, close, button));
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  signal.addEventListener("abort", () => box.close());
  document.body.append(box);
  box.showModal();
}
