// The timeline. However long a session is, it shows one stretch of its events, which moves as you scroll.

import { arrange, h, icon } from "./dom.js";
import { count } from "./format.js";
import { draw, pace } from "./rows.js";
import { now, tell } from "./store.js";

const STEP = 300;
const MOST = 3 * STEP;
const NEAR_PX = 600;
const BUTTONS_PX = 40; // From the end to a card's buttons.

export class Timeline {
  /** What to ask the server for. With no `after`, it gives the session's end. `whole` are rows not to shorten. */
  stretch = { after: null, limit: MOST, whole: [] };
  #shown = { rows: [], after: 0, last: 0, seq: 0 };
  #rows = new Map(); // By seq: a row, its element, and what that was drawn from.
  #chosen = null;
  #isSought = false; // The chosen row has yet to be brought into view.
  #isPinned = true; // It keeps the newest event in view.
  #top = 0; // Where it was last scrolled to.
  #footer;
  #footerAt = null; // Where its cards began on the page, had nothing been scrolled. Null if there were none.
  #isHeld = false;
  #list = h("ol.rows", { "aria-label": "Timeline" });
  #scroller;
  #earlier = h("button.plain.beyond", { hidden: true, onclick: () => this.#move(this.#shown.after - STEP) });
  #later = h("button.plain.beyond", { hidden: true, onclick: () => this.#move(this.#shown.after + STEP) });
  #latest = h("button.latest", { hidden: true, onclick: () => this.toEnd() }, icon("down"), "Latest");

  /** `choose` is told the seq of a row that is clicked. `footer` follows the last event. */
  constructor(footer, choose, signal) {
    this.#footer = footer;
    this.#list.onclick = ({ target }) => {
      const seq = target.closest(".row")?.dataset.seq;
      if (seq && !target.closest("a, button:not(.seq)") && getSelection().isCollapsed) choose(Number(seq));
    };
    const column = h("div.column.wider", this.#earlier, this.#list, this.#later, footer);
    this.#scroller = h("div.scroll", { tabindex: 0, onscroll: () => this.#scrolled() }, column);
    this.element = h("div.timeline", this.#scroller, this.#latest);
    const growth = new ResizeObserver(() => (this.#pin(), this.#offerLatest()));
    [column, this.#scroller].forEach((element) => growth.observe(element));
    const clock = setInterval(() => document.hidden || this.#pace(true), 1000);
    signal.addEventListener("abort", () => (clearInterval(clock), growth.disconnect()));
  }

  get #isAtEnd() {
    return this.#shown.last >= this.#shown.seq;
  }

  get #below() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight;
  }

  #move(after) {
    [this.stretch.after, this.#isPinned] = [Math.max(0, after), false];
    tell();
  }

  #showAll = (seq) => {
    if (!this.stretch.whole.includes(seq)) this.stretch.whole.push(seq);
    tell();
  };

  toEnd() {
    [this.stretch.after, this.#isPinned, this.#footerAt] = [null, true, null];
    this.#pin();
    this.#offerLatest();
    tell();
  }

  /** Mark the row that has this event, and bring it into view. */
  reveal(seq) {
    if (this.#chosen === (this.#chosen = seq)) return;
    const { after, last } = this.#shown;
    if (seq) {
      [this.#isSought, this.#isPinned] = [true, false];
      this.stretch.after = seq > after && seq <= last ? after : Math.max(0, seq - STEP);
    }
    this.#mark();
  }

  /** The seq of the row after the chosen one, or before it. */
  beside(step) {
    const rows = [...this.#rows.values()];
    const chosen = rows.findIndex(({ element }) => element.ariaCurrent);
    return (chosen < 0 ? rows.at(-1) : (rows[chosen + step] ?? rows[chosen]))?.row.seq;
  }

  /** Take the server's answer. It leaves the rows out if they are as they were. */
  show({ rows, streamed, after, last, seq }) {
    this.#shown = { rows: rows ?? this.#shown.rows, after, last, seq };
    const drawn = new Map();
    for (const row of this.#shown.rows) {
      const [old, live] = [this.#rows.get(row.seq), row.result ? undefined : streamed[row.seq]];
      if (live?.nodes.length && JSON.stringify(live).length > 10_000) this.#showAll(row.seq); // Or it would shrink as it ends.
      const from = old?.row === row && !live && !old.live ? old.from : JSON.stringify([row, live]);
      drawn.set(row.seq, {
        row,
        live,
        from,
        element: old?.from === from ? old.element : draw(row, live, this.#showAll),
      });
    }
    // Whatever is added or dropped above it, a row that is in view stays where it is.
    const { top } = this.#scroller.getBoundingClientRect();
    const isAnchor = ([seq, { element }]) => drawn.has(seq) && element.getBoundingClientRect().bottom > top;
    const [anchor, old] = (!this.#isPinned && [...this.#rows].find(isAnchor)) || [];
    const before = old?.element.getBoundingClientRect().top;
    const isNew = [...drawn].some(([seq, { element }]) => this.#rows.get(seq)?.element !== element);
    this.#rows = drawn;
    arrange(
      this.#list,
      [...drawn.values()].map(({ element }) => element),
    );
    Object.assign(this.#earlier, { hidden: !after, textContent: count(after, "earlier event") });
    Object.assign(this.#later, { hidden: this.#isAtEnd, textContent: count(seq - last, "later event") });
    this.#footer.hidden = !this.#isAtEnd;
    if (isNew) this.#pace(false);
    const shift = old ? drawn.get(anchor).element.getBoundingClientRect().top - before : 0;
    if (shift) this.#top = this.#scroller.scrollTop += shift;
    if (this.#isPinned && !this.#isAtEnd) this.toEnd();
    this.#mark();
    this.#pin();
    this.#offerLatest();
  }

  #mark() {
    for (const { row, element } of this.#rows.values())
      element.ariaCurrent = row.events.includes(this.#chosen) ? "true" : null;
    const { after, last } = this.#shown;
    if (!this.#isSought || this.#chosen <= after || this.#chosen > last) return;
    const near = [...this.#rows.values()].findLast(({ row }) => row.seq <= this.#chosen);
    (this.#list.querySelector("[aria-current]") ?? near?.element)?.scrollIntoView({ block: "nearest" });
    [this.#isSought, this.#top] = [false, this.#scroller.scrollTop];
  }

  #scrolled() {
    const [{ scrollTop }, { after }] = [this.#scroller, this.#shown];
    const way = Math.sign(Math.round(scrollTop - this.#top));
    this.#top = scrollTop;
    // Growth alone also leaves the end out of view, so only a move upwards lets go.
    if (this.#below < 8 && this.#isAtEnd) this.#isPinned = true;
    else if (way < 0) this.#move(scrollTop < NEAR_PX ? after - STEP : (this.stretch.after ?? after));
    else if (way > 0 && this.#below < NEAR_PX && !this.#isAtEnd) this.#move(after + STEP);
    this.#offerLatest();
  }

  #offerLatest() {
    const below = this.#below;
    this.#latest.hidden = this.#isHeld ? below < BUTTONS_PX : this.#isPinned || (below < NEAR_PX && this.#isAtEnd);
  }

  /** Keep the end in view. But cards that are in view stay where they are, whatever is added above or below them. */
  #pin() {
    const [scroller, footer, before] = [this.#scroller, this.#footer, this.#footerAt];
    this.#footerAt = footer.offsetHeight ? footer.getBoundingClientRect().top + scroller.scrollTop : null;
    const room = scroller.getBoundingClientRect().bottom - (before - this.#top);
    this.#isHeld = before !== null && this.#footerAt !== null && room > 0;
    // A page that is too short to scroll needs room below them.
    const padding = parseFloat(getComputedStyle(footer.parentElement).paddingBottom);
    footer.style.minHeight = this.#isHeld ? `${Math.max(0, Math.min(room, scroller.clientHeight) - padding)}px` : "";
    if (this.#isHeld) {
      if (this.#footerAt !== before) scroller.scrollTop = this.#top += this.#footerAt - before;
    } else if (this.#isPinned) this.#top = scroller.scrollTop = scroller.scrollHeight - scroller.clientHeight;
  }

  #pace(onlyOpen) {
    const timed = [...this.#rows.values()].filter(({ row }) => row.spans?.length);
    for (const rows of Map.groupBy(timed, ({ row }) => row.turn).values()) {
      if (!onlyOpen || rows.some(({ row }) => row.spans.some(({ end }) => end === null))) pace(rows, now());
    }
  }
}
