// How full the model's context was at each step, and what was in it.

import { part } from "./api.js";
import { empty, h, table, tiles } from "./dom.js";
import { asText, count, dotted, number, pill, visible } from "./format.js";
import { link, pager, panel } from "./parts.js";
import { address, tell, numeric } from "./store.js";

const LINES = 4;
const PAGE = 50;
const PLACES = { in: ["ok", "in view"], part: ["unknown", "in part"], out: ["", "out"] };

/** A round number at or above `most` that divides into even lines. */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most / LINES, 1)));
  return LINES * unit * [1, 1.5, 2, 2.5, 5, 10].find((factor) => LINES * unit * factor >= most);
}

function chart(session, { steps, size, peak, pagings, count: all }) {
  if (!steps.length)
    return empty("model", "No model requests", "Once a model has answered, this shows how full its context was.");
  const top = ceiling(size && size < 4 * peak ? Math.max(size, peak) : peak); // A far limit would flatten every bar.
  const share = (tokens, whole = top) => `${(100 * tokens) / (whole || 1)}%`;

  function bar({ seq, number: step, input, cached, pagings }) {
    const label = dotted(
      `Step ${number(step)}`,
      count(input, "token"),
      cached && `${number(cached)} cached`,
      pagings && "after paging out",
    );
    return h(
      `a${pagings ? ".paged" : ""}`,
      { href: address(session, "context", { at: seq, show: "seen" }), title: label, "aria-label": label },
      h("i", { "--size": share(input), "--cached": share(cached, input) }),
    );
  }

  const rules = Array.from({ length: LINES + 1 }, (_, line) =>
    h("span.rule", { "--size": share(line, LINES) }, h("small", number((top * line) / LINES))),
  );
  const legend = [
    ["sent", "Sent", true],
    ["cached", "From the provider's cache", steps.some((step) => step.cached)],
    ["paged", "Paged out before this step", pagings],
  ];
  return [
    tiles([
      ["Steps", number(all)],
      ["Largest request", number(peak)],
      ["Window", size ? number(size) : "Unknown"],
      ["Times paged out", number(pagings)],
    ]),
    h(
      "div.card.stack",
      h(
        "div.toolbar",
        h("h2", "Tokens in each request"),
        h("p"),
        legend.map(([kind, label, isUsed]) => isUsed && h(`small.key.${kind}`, label)),
      ),
      h(
        "div.chart",
        rules,
        size && size <= top && h("span.rule.limit", { "--size": share(size) }, h("small", "window")),
        steps.map(bar),
      ),
      h("p.quiet", dotted(all > steps.length && "Each bar is one step of several", "Choose a bar to see that request")),
    ),
  ];
}

function pageTable(session, { seq, pages, total }) {
  const row = ({ seq, role, tokens, place, why, gist }) => [
    link(session, seq, `${seq}`),
    pill(...PLACES[place]),
    h("span.gist", h("b", visible(role)), " ", asText(gist)),
    why,
    number(tokens),
  ];
  return [
    h(
      "div.toolbar",
      h("h2", "Page table"),
      h("p.quiet", "of the request at ", link(session, seq, `event ${seq}`)),
      pager("page", total, numeric("offset") ?? 0, PAGE),
    ),
    table(["Event", "Place", "What", "Why", "Tokens"], pages.map(row), "pages"),
  ];
}

export function contextView({ session, state, signal }) {
  let steps = 0;
  const version = () => state.seq;
  const pages = panel(signal, {
    path: () => steps && part(session, "/pages", { at: numeric("at"), limit: PAGE, offset: numeric("offset") }),
    version: () => (numeric("at") ? state.erased : `${steps} ${state.erased}`),
    draw: (found) => pageTable(session, found),
  });
  const draw = (found) => ((pages.hidden = !(steps = found.count)), queueMicrotask(tell), chart(session, found));
  pages.hidden = true;
  return h("div.padded.stack", panel(signal, { path: () => part(session, "/window"), version, draw }), pages);
}
