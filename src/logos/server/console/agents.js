// The served agents, and the health of their plugins.

import { post, watch } from "./api.js";
import { acting, empty, fill, h, keyed } from "./dom.js";
import { asText, count, dotted, pill, visible } from "./format.js";
import { may, me } from "./store.js";

const plugins = (agent) => `/agents/${encodeURIComponent(agent)}/plugins`;

function card(agent, { name, version, tools, checks, models, requires, skipped, problem, processes }) {
  const restart = acting(() => post(`${plugins(agent)}/${encodeURIComponent(name)}/restart`));
  const health = problem ? pill("failed", "down") : processes.length ? pill("healthy") : pill("idle");
  const offers = Object.entries({ tool: tools, check: checks, model: models });
  return h(
    "article.card.plugin.stack",
    { "aria-label": name },
    h(
      "div.toolbar",
      h("h3", name),
      health,
      h(
        "p.quiet",
        dotted(
          processes.length && `${processes.length} running`,
          requires.length && `needs ${requires.join(", ")}`,
          version.slice(0, 7),
        ),
      ),
      may("admin") && h("button", { onclick: restart }, "Restart"),
    ),
    problem && h("div.outcome.bad", asText(problem)),
    offers.map(
      ([kind, names]) =>
        names.length > 0 &&
        h(
          "div.chips",
          h("small", count(names.length, kind)),
          names.map((one) => h("code", one)),
        ),
    ),
    Object.entries(skipped).map(([tool, why]) =>
      h("div.outcome.warn", `${visible(tool)} is set aside. ${asText(why)}`),
    ),
  );
}

export function agentsPage({ root, signal }) {
  const section = (agent) => {
    const list = h("div.stack");
    const show = keyed(list, (plugin) => card(agent, plugin));
    watch(signal, { path: () => plugins(agent), every: () => 2000, draw: show });
    return h("section.stack", h("h2", agent, me.workflows.includes(agent) && [" ", pill("workflow")]), list);
  };
  const body = me.agents.length
    ? me.agents.map(section)
    : empty("agents", "No agents", "This server only shows the log.");
  fill(root, h("header.top", h("h1", "Agents")), h("div.scroll", h("div.column.stack.loose", body)));
}
