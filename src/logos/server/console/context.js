// How full the model's context was at each step.

import { get, of } from "./api.js";
import { empty, h, tiles } from "./dom.js";
import { count, dotted, number } from "./format.js";
import { address } from "./places.js";

const BARS = 160;
const LINES = 4;

/** A round number at or above `most` that divides into even lines. */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most / LINES, 1)));
  return LINES * unit * [1, 1.5, 2, 2.5, 5, 10].find((factor) => LINES * unit * factor >= most);
}

export async function contextView({ session }) {
  const window = await get(`/console${of(session, "/window")}`, { limit: BARS });
  const { steps, size } = window;
  if (!steps.length)
    return empty("model", "No model requests", "Once a model has been asked, this shows how full its context was.");
  const sum = (key) => steps.reduce((total, step) => total + step[key], 0);
  const peak = Math.max(...steps.map((step) => step.input));
  const top = ceiling(size && size < 4 * peak ? Math.max(size, peak) : peak); // A far limit would flatten every bar.
  const share = (tokens, whole = top) => `${(100 * tokens) / (whole || 1)}%`;

  function bar({ seq, number: step, input, cached, pagings }) {
    const label = dotted(
      `Step ${number(step)}`,
      count(input, "token"),
      cached && `${number(cached)} cached`,
      pagings && "after paging out",
    );
    const href = address(session, "context", { at: seq });
    return h(
      `a${pagings ? ".paged" : ""}`,
      { href, title: label, "aria-label": label },
      h("i", { "--size": share(input), "--cached": share(cached, input) }),
    );
  }

  const rules = Array.from({ length: LINES + 1 }, (_, line) =>
    h("span.rule", { "--size": share(line, LINES) }, h("small", number((top * line) / LINES))),
  );
  const legend = [
    ["sent", "Sent", true],
    ["cached", "From the provider's cache", sum("cached")],
    ["paged", "Paged out before this step", sum("pagings")],
  ];
  return h(
    "div.padded.stack",
    tiles([
      ["Steps", number(window.count)],
      ["Largest request", number(peak)],
      ["Window", size ? number(size) : "Unknown"],
      ["Times paged out", number(sum("pagings"))],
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
      h(
        "p.quiet",
        dotted(
          window.count > steps.length && "Each bar is the largest of several steps",
          "Choose a bar to inspect that request",
        ),
      ),
    ),
  );
}
