// The side bar: pages, and sessions with their forks and children beneath them.

import { get, may, me, poll, token } from "./api.js";
import { h, icon, iconButton, keyed } from "./dom.js";
import { ago, tone, visible } from "./format.js";
import { address, here } from "./places.js";
import { FOR_PEOPLE } from "./waits.js";

const PAGE = 40;
const MOST = 1000;
const PAGES = [
  ["inbox", "Inbox"],
  ["search", "Search"],
  ["stats", "Stats"],
  ["agents", "Agents"],
];

function parentOf({ session, forked_from }) {
  return session.includes("~") ? session.slice(0, session.lastIndexOf("~")) : forked_from;
}

/** Each session after its parent, with its depth. */
function nested(sessions) {
  const names = new Set(sessions.map((one) => one.session));
  const below = Map.groupBy(sessions, (one) => (names.has(parentOf(one)) ? parentOf(one) : null));
  const walk = (parent, depth) =>
    (below.get(parent) ?? []).flatMap((one) => [{ ...one, depth }, ...walk(one.session, depth + 1)]);
  return walk(null, 0);
}

function row({ session, status, agent, opening, forked_from, depth, age }) {
  const isChild = session.includes("~");
  const name = isChild ? agent.split("/").pop() || session.split("~").pop() : session;
  return h(
    "a.session",
    { href: address(session), "data-session": session, "--depth": Math.min(depth, 4) },
    h(`span.light.${tone(status)}`, { role: "img", "aria-label": status, title: status }),
    h("b", (isChild || forked_from) && icon(isChild ? "child" : "fork"), name),
    h("time", age),
    h("small", forked_from ? `Fork of ${forked_from}` : visible(opening) || agent),
  );
}

function flipTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("logos.theme", (dataset.theme = isDark ? "light" : "dark"));
}

function signOut() {
  token.set("");
  location.reload();
}

export function sidebar(help) {
  const [list, badge] = [h("div"), h("span.badge", { hidden: true })];
  const show = keyed(list, row);
  const statuses = ["running", "waiting", "done", "failed", "cancelled", "undone"].map((word) => h("option", word));
  const filter = h(
    "select",
    { "aria-label": "Status", onchange: () => refresh() },
    h("option", { value: "" }, "all"),
    statuses,
  );
  const more = h(
    "button.plain",
    { hidden: true, onclick: () => refresh((limit = Math.min(2 * limit, MOST))) },
    "Show more",
  );
  let limit = PAGE;

  function mark() {
    const { page, session } = here();
    for (const a of nav.querySelectorAll("a")) {
      a.ariaCurrent = (session ? a.dataset.session === session : a.hash === `#/${page}`) ? "page" : null;
    }
  }

  async function refresh() {
    const parent = here().session.split("~")[0];
    const [roots, children, inbox] = await Promise.all([
      get("/sessions", { limit, clip: 40, status: filter.value || null }),
      parent ? get("/sessions", { parent, limit, clip: 40 }).catch(() => null) : null,
      get("/waits", { kind: FOR_PEOPLE, limit: 99 }),
    ]);
    const sessions = nested([...roots.sessions, ...(children?.sessions ?? [])]);
    show(sessions.map(({ updated, seq, usage, waits, ...rest }) => ({ ...rest, age: ago(updated) })));
    more.hidden = (roots.next ?? children?.next) == null || limit === MOST;
    badge.textContent = `${inbox.waits.length}${inbox.next ? "+" : ""}`;
    badge.hidden = !inbox.waits.length;
    mark();
  }

  const nav = h(
    "nav.side",
    { "aria-label": "Main" },
    h("div.brand", h("img", { src: "console/logo.svg", alt: "", width: 24, height: 24 }), "Logos"),
    may("admin") && h("a.place", { href: "#/new" }, icon("plus"), "New session"),
    PAGES.map(([page, label]) => h("a.place", { href: `#/${page}` }, icon(page), label, page === "inbox" && badge)),
    h("header", h("h2", "Sessions"), filter),
    h("div.sessions", list, more),
    h(
      "footer",
      h("div", h("b", me.name), h("small", me.role)),
      iconButton("question", "Keys", help),
      iconButton("theme", "Light or dark", flipTheme),
      iconButton("key", "Sign out", signOut),
    ),
  );
  addEventListener("hashchange", mark);
  poll(new AbortController().signal, 1500, refresh);
  return nav;
}
