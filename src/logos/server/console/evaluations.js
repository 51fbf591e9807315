// Evaluations: the list of them, and one's report, in which each run opens beside its record.

import { empty, fill, h, table } from "./dom.js";
import { asText, count, dotted, inline, moment, number, pill, visible } from "./format.js";
import { pager, panel } from "./parts.js";
import { address, numeric, place } from "./store.js";

const PAGE = 50;
const TONES = { better: "ok", worse: "failed", regressed: "failed" };
const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (share) => `${share < 0 ? "" : "+"}${percent(share)}`;
const ranged = (spell, value, [low, high]) => [spell(value), " ", h("small", `(${spell(low)} to ${spell(high)})`)];
const dollars = (usd) => (usd ? `$${usd.toLocaleString("en-US", { maximumSignificantDigits: 2 })}` : "–");
const share = (runs) => runs.filter((run) => run.passed).length / runs.length;

function outcome({ candidates, regressed }) {
  const verdict = regressed ? "regressed" : candidates.some((one) => one.verdict === "better") ? "better" : "unclear";
  return pill(TONES[verdict] ?? "", verdict === "unclear" ? "no clear change" : verdict);
}

function list(found) {
  const card = (one) =>
    h(
      "article.card.stack",
      { "aria-label": one.name },
      h(
        "h2",
        h("a", { href: `#/evaluations/${encodeURIComponent(one.name)}` }, one.name),
        one.candidates.length > 0 && [" ", outcome(one)],
        one.stopped && [" ", pill("waiting", "stopped")],
      ),
      h("p", dotted(...one.candidates.map(({ name, rate }) => `${visible(name)} passes ${percent(rate)}`))),
      h("p.quiet", dotted(count(one.chosen, "case"), moment(one.time, "short"))),
    );
  return found.length
    ? h("div.stack", found.map(card))
    : empty("check", "No evaluations yet", "Try a change on your sessions with logos eval -c NEW.toml.");
}

const standing = (one) => [
  h("b", visible(one.name)),
  ranged(percent, one.rate, one.interval),
  one.difference_interval ? ranged(signed, one.difference, one.difference_interval) : "–",
  pill(TONES[one.verdict] ?? "", one.verdict),
  number(one.errors),
  one.steps.toFixed(1),
  number(Math.round(one.tokens)),
  dollars(one.usd),
];

function run(record, label, { session, passed, parted, added, dropped, error, scores }) {
  const write = (word) => (call) =>
    h("p", h("small", `${word} `), h("b.code", `${visible(call.tool)} `), inline(call.args));
  return h(
    "div.inset",
    h(
      "p",
      pill(passed ? "ok" : "failed", passed ? "passed" : "failed"),
      ` ${visible(label)} `,
      parted && h("small", `parts in turn ${parted.turn} · `),
      session !== record && h("a", { href: address(record, "compare", { with: session }) }, "Compare"),
    ),
    added.map(write("New")),
    dropped.map(write("Missing")),
    error && h("p.quiet", asText(error)),
    scores.filter((one) => !one.passed).map((one) => h("p.quiet", asText(`${one.name}: ${one.why ?? "failed"}`))),
  );
}

function report({ labels, candidates, cases, scorers, confidence, regressed, stopped }) {
  const change = ({ runs }) => runs.slice(1).map((own) => share(own) - share(runs[0]));
  const rank = (one) => (change(one).some((by) => by < 0) ? 0 : change(one).some(Boolean) ? 1 : 2);
  const offset = numeric("offset") ?? 0;
  const card = (one) =>
    h(
      "article.card.stack",
      { "aria-label": one.case },
      h(
        "h2",
        `${visible(one.case)} `,
        rank(one) < 2 && pill(rank(one) ? "ok" : "failed", rank(one) ? "better" : "worse"),
        one.feedback !== "none" && [" ", pill("", `${one.feedback} feedback`)],
      ),
      one.runs.map((own, at) =>
        own
          .filter((each) => each.session !== one.record || !each.passed)
          .map((each) => run(one.record, labels[at], each)),
      ),
    );
  const how = dotted(
    `Scored by ${visible(scorers.join(", "))}`,
    `intervals at ${+(100 * confidence).toFixed(3)}% confidence`,
  );
  return h(
    "div.stack",
    regressed && h("p.outcome.bad", "A regression: a candidate fails cases that the first one passes."),
    stopped && h("p.outcome", `It is not finished. ${stopped}`),
    candidates.length > 0 &&
      table(
        ["Candidate", "Passed", "Difference", "Verdict", "Errors", "Steps", "Tokens", "Cost"],
        candidates.map(standing),
      ),
    h("p.quiet", how),
    cases
      .toSorted((one, other) => rank(one) - rank(other))
      .slice(offset, offset + PAGE)
      .map(card),
    pager("case", cases.length, offset, PAGE),
  );
}

export function evaluationsPage({ root, signal }) {
  const name = place.session;
  const path = () =>
    name ? `/evaluations/${encodeURIComponent(name)}?offset=${numeric("offset") ?? 0}` : "/evaluations";
  const heading = h("header.top", h("div.title", h("h1", name ? `Evaluation ${name}` : "Evaluations")));
  fill(root, heading, h("div.scroll", h("div.padded", panel(signal, { path, draw: name ? report : list }))));
}
