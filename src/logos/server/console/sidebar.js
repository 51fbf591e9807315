// The side bar: pages, and the sessions that the filter keeps, with their forks and children beneath them.

import { watch } from "./api.js";
import { fill, h, icon, iconButton, keyed, onEnter } from "./dom.js";
import { age, count, dotted, number, tone, visible } from "./format.js";
import { filterChips, narrow, pager } from "./parts.js";
import { address, connection, listen, mayOpen, me, place, query, signOut, tell } from "./store.js";

const PAGE = 40;
const CHILDREN = 12; // Beneath the open session.
const STATUSES = ["running", "waiting", "done", "failed", "cancelled", "undone"];

const parentOf = ({ session, origin }) => (session.includes("~") ? session.slice(0, session.lastIndexOf("~")) : origin);

/** Each session after its parent, with its depth. A family is where its first member would be. */
function nested(sessions) {
  const byName = new Map(sessions.map((one) => [one.session, one]));
  const below = Map.groupBy(byName.values(), parentOf);
  const top = (one) => (byName.has(parentOf(one)) ? top(byName.get(parentOf(one))) : one);
  const walk = (one, depth) => [
    { ...one, depth },
    ...(below.get(one.session) ?? []).flatMap((next) => walk(next, depth + 1)),
  ];
  return [...new Set([...byName.values()].map(top))].flatMap((one) => walk(one, 0));
}

export function sessionRow({ session, status, agent, opening, origin, updated, depth = 0 }, href = address(session)) {
  const [isChild, member] = [session.includes("~"), agent.split("/").pop()];
  return h(
    "a.session",
    { href, "data-session": session, "--depth": Math.min(depth, 4) },
    h(`span.light.${tone(status)}`, { role: "img", "aria-label": status, title: status }),
    h(
      "b",
      (isChild || origin) && icon(isChild ? "child" : "fork"),
      isChild ? member || session.split("~").pop() : session,
    ),
    updated ? age(updated) : h("span"),
    h("small", dotted(isChild ? session : agent, origin ? `fork of ${origin}` : visible(opening))),
  );
}

/** How many waits need a person, whatever the filter. */
export function badge(signal) {
  const element = h("span.badge");
  listen(signal, () => {
    const text = connection.waits ? number(connection.waits) : "";
    if (element.textContent !== text) element.textContent = text;
  });
  return element;
}

function filters(signal) {
  const bound = (key, control, event = "change") => {
    control.addEventListener(event, () => narrow({ [key]: control.value.trim() }));
    listen(
      signal,
      () =>
        control.value.trim() === (place.filter[key] ?? "") ||
        control.matches("input:focus") ||
        (control.value = place.filter[key] ?? ""),
    );
    return control;
  };
  const name = h("input", { type: "search", "aria-label": "Find by name", placeholder: "Find by name" });
  const agent = h("input", { list: "agents", "aria-label": "Only this agent", placeholder: "Agent" });
  const status = h(
    "select",
    { "aria-label": "Status" },
    h("option", { value: "" }, "Any status"),
    STATUSES.map((word) => h("option", word)),
  );
  const pair = h("input", { "aria-label": "Only with this var", placeholder: "Var, as tenant=acme" });
  onEnter(pair, () => {
    const isPair = /^[^=]+=/.test(pair.value);
    pair.setCustomValidity(isPair ? "" : "Write KEY=TEXT, or KEY:=JSON for a number.");
    if (!pair.reportValidity()) return;
    narrow({ vars: [...new Set([...place.filter.vars, pair.value.trim()])] });
    pair.value = "";
  });
  const agents = h(
    "datalist",
    { id: "agents" },
    me.agents.map((one) => h("option", { value: one })),
  );
  const more = h("div.more", { hidden: true }, bound("status", status), bound("agent", agent), agents, pair);
  const opener = iconButton("filter", "More filters", () => (opener.ariaExpanded = !(more.hidden = !more.hidden)));
  return h(
    "search.finder",
    bound("name", name, "input"),
    opener,
    more,
    filterChips(signal, ["status", "agent", "vars", "parent"]),
  );
}

function sessions(signal) {
  const [list, tally, others] = [h("div"), h("div"), h("button.plain", { hidden: true })];
  const show = keyed(list, (one) => (one.others ? others : sessionRow(one)));
  const paged = keyed(tally, ([total, from]) => pager("session", total, from, PAGE, (to) => ((offset = to), tell())));
  const root = () => (place.filter.parent ? "" : place.session.split("~")[0]);
  let [offset, filter, roots, children] = [0, "", [], { sessions: [] }];

  function mark() {
    for (const a of list.children) a.ariaCurrent = a.dataset.session === place.session ? "page" : null;
  }

  function draw() {
    const isListed = roots.some(({ session }) => session === children.parent && session === root());
    const rows = nested([...roots, ...(isListed ? children.sessions : [])]);
    if (isListed && children.total > CHILDREN) {
      Object.assign(others, { hidden: false, textContent: `All ${count(children.total, "sub-session")}` });
      others.onclick = () => narrow({ parent: root(), name: null, agent: null, status: null });
      rows.splice(rows.findLastIndex(({ session }) => session.startsWith(`${root()}~`)) + 1, 0, { others: true });
    }
    show(rows);
    mark();
  }

  listen(signal, () => {
    if (filter !== (filter = query(place.filter))) offset = 0;
    mark();
  });
  watch(signal, {
    path: () => `/console/sessions${query({ ...place.filter, limit: PAGE, offset })}`,
    every: () => 2000,
    draw: (page) => ((roots = page.sessions), paged([[page.total, offset]]), draw()),
    fail: ({ message }) => ((roots = []), paged([]), draw(), fill(tally, h("p.outcome.bad", message))),
  });
  watch(signal, {
    path: () => root() && `/console/sessions${query({ parent: root(), limit: CHILDREN })}`,
    every: () => 3000,
    draw: (page) => ((children = { ...page, parent: root() }), draw()),
  });
  return [h("div.sessions", list), tally];
}

function flipTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("logos.theme", (dataset.theme = isDark ? "light" : "dark"));
}

export function sidebar(signal, pages, help) {
  const entry = ([page, { icon: name, label }]) => {
    const element = h("a.place", { href: `#/${page}` }, icon(name), label, page === "inbox" && badge(signal));
    listen(signal, () => (element.ariaCurrent = place.page === page ? "page" : null));
    return element;
  };
  return h(
    "nav.side",
    { "aria-label": "Main" },
    h("div.brand", h("img", { src: "console/logo.svg", alt: "", width: 24, height: 24 }), "Logos"),
    Object.entries(pages)
      .filter(([, page]) => page.label && mayOpen(page))
      .map(entry),
    filters(signal),
    sessions(signal),
    h(
      "footer",
      h("div", h("b", me.name), h("small", me.role)),
      iconButton("question", "Keys", help),
      iconButton("theme", "Light or dark", flipTheme),
      iconButton("key", "Sign out", signOut),
    ),
  );
}
