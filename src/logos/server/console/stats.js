// Cost, errors and time: of one session, or of the whole log.

import { fill, h, icon, table, tiles } from "./dom.js";
import { count, duration, moment, number, visible } from "./format.js";
import { panel } from "./parts.js";
import { query, tell } from "./store.js";

const none = () => h("small", "–");
const timed = (seconds) => (seconds == null ? none() : duration(seconds));
const rare = (value) => (value ? number(value) : none());

const rows = (uses, cells) =>
  Object.entries(uses)
    .sort(([, one], [, other]) => other.seconds.total - one.seconds.total)
    .map(([name, use]) => [h("code", visible(name)), number(use.calls), rare(use.errors), ...cells(use, name)]);

function calls(title, uses) {
  const longest = Math.max(...Object.values(uses).map((use) => use.seconds.total), 1e-9);
  const found = rows(uses, ({ denied, repeats, seconds }) => [
    rare(denied),
    rare(repeats),
    timed(seconds.p50),
    timed(seconds.p99),
    h(
      "span.total",
      h("i.meter", { "--share": `${(100 * seconds.total) / longest}%` }),
      timed(seconds.count ? seconds.total : null),
    ),
  ]);
  return (
    found.length > 0 && table([title, "Calls", "Errors", "Denied", "Repeats", "Median", "p99", "Total time"], found)
  );
}

function report(stats) {
  const models = rows(stats.models, (use, name) => [
    number(use.input),
    rare(use.cached),
    number(use.output),
    timed(use.seconds.p50),
    stats.costs[name],
  ]);
  const logged = Object.values(stats.models).reduce((sum, use) => sum + use.input + use.output, 0);
  return [
    tiles([
      ["Cost", stats.cost],
      ["Tokens", number(stats.tokens)],
      ["Model steps", number(stats.steps)],
      ["Tool calls", number(stats.calls)],
      ["Errors", number(stats.errors)],
    ]),
    stats.unpriced > 0 && h("p.quiet", `No price is known for ${count(stats.unpriced, "step")}.`),
    stats.tokens > logged &&
      h("p.quiet", `${count(stats.tokens - logged, "token")} are an estimate, for attempts that were cut off.`),
    models.length > 0 && table(["Model", "Calls", "Errors", "In", "Cached", "Out", "Median", "Cost"], models),
    calls("Tool", stats.tools),
    calls("Internal work", stats.internal),
  ];
}

export function statsView({ session, state, signal }) {
  const version = () => `${state.seq} ${state.spent}`;
  return h("div.padded", panel(signal, { path: () => `/console/stats${query({ session })}`, version, draw: report }));
}

/** It reads the whole log, so it does that only when asked, and says when. */
export function statsPage({ root, signal }) {
  let asked = 0;
  const when = h("div.summary");
  const draw = (stats) => (
    fill(when, `${count(stats.sessions, "session")}, as of ${moment(stats.time)}`),
    report(stats)
  );
  const refresh = h("button", { onclick: () => ((asked += 1), tell()) }, icon("retry"), "Refresh");
  const body = panel(signal, { path: () => `/console/stats?asked=${asked}`, draw });
  fill(root, h("header.top", h("div.title", h("h1", "Stats"), when), refresh), h("div.scroll", h("div.padded", body)));
}
