// Cost, errors and time: of one session, or of the whole log.

import { get } from "./api.js";
import { empty, fill, h, table, tiles } from "./dom.js";
import { dollars, duration, number, visible } from "./format.js";

const timed = (seconds) => (seconds == null ? "–" : duration(seconds));
const rare = (value) => (value ? number(value) : h("small", "–"));

function report(stats) {
  const longest = Math.max(...Object.values(stats.tools).map((use) => use.seconds.total), 1e-9);
  const rows = (uses, cells) =>
    Object.entries(uses)
      .sort(([, one], [, other]) => other.seconds.total - one.seconds.total)
      .map(([name, use]) => [h("code", visible(name)), number(use.calls), rare(use.errors), ...cells(use)]);
  const models = rows(stats.models, (use) => [
    number(use.input),
    rare(use.cached),
    number(use.output),
    timed(use.seconds.p50),
    dollars(use.usd),
  ]);
  const tools = rows(stats.tools, ({ denied, repeats, seconds }) => [
    rare(denied),
    rare(repeats),
    timed(seconds.p50),
    timed(seconds.p99),
    h("span.total", h("i.meter", { "--share": `${(100 * seconds.total) / longest}%` }), timed(seconds.total)),
  ]);
  return h(
    "div.padded.stack",
    tiles([
      ["Cost", dollars(stats.usd)],
      ["Tokens", number(stats.tokens)],
      ["Model steps", number(stats.steps)],
      ["Tool calls", number(stats.calls)],
      ["Errors", number(stats.errors)],
    ]),
    models.length > 0 && table(["Model", "Calls", "Errors", "In", "Cached", "Out", "Median", "Cost"], models),
    tools.length > 0 && table(["Tool", "Calls", "Errors", "Denied", "Repeats", "Median", "p99", "Total time"], tools),
  );
}

export const statsView = async ({ session }) => report(await get("/stats", { session }));

export async function statsPage({ root }) {
  const body = h("div.scroll", empty("stats", "Reading the log…", ""));
  fill(root, h("header.top", h("h1", "Stats")), body);
  fill(body, report(await get("/stats")));
}
