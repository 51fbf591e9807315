// The frame: signing in, choosing the page, saying when it is stale, and the keys that work everywhere.

import { agentsPage } from "./agents.js";
import { get, watch } from "./api.js";
import { newPage } from "./composer.js";
import { acting, empty, facts, field, fill, h, icon, iconButton } from "./dom.js";
import { evaluationsPage } from "./evaluations.js";
import { dialog } from "./parts.js";
import { searchPage } from "./search.js";
import { sessionPage } from "./session.js";
import { badge, sidebar } from "./sidebar.js";
import { statsPage } from "./stats.js";
import { connection, go, kept, listen, may, mayOpen, me, place, tell } from "./store.js";
import { inboxPage } from "./waits.js";

/** A page is a function of `{root, signal}` that may return its `keys`. With a label, it is in the side bar. */
const PAGES = {
  new: { draw: newPage, icon: "plus", label: "New session", role: "admin" },
  inbox: { draw: inboxPage, icon: "inbox", label: "Inbox" },
  search: { draw: searchPage, icon: "search", label: "Search" },
  stats: { draw: statsPage, icon: "stats", label: "Stats" },
  evaluations: { draw: evaluationsPage, icon: "check", label: "Evaluations", isWide: true },
  agents: { draw: agentsPage, icon: "agents", label: "Agents", isWide: true },
  sessions: { draw: sessionPage },
};
const HELP = {
  n: "New session",
  i: "Inbox",
  "/": "Search",
  "j  k": "Next and previous row",
  g: "Go to an event by its number",
  f: "Fork from before the chosen row",
  u: "Undo the chosen row and all after it",
  c: "Write a message",
  Esc: "Leave a field, or close a panel",
};
const KEYS = { n: () => go("#/new"), i: () => go("#/inbox"), "/": () => go("#/search"), "?": help };
const forever = new AbortController().signal;
const main = h("main", { tabindex: -1 });
let page = {};

function help() {
  const rows = Object.entries(HELP).map(([keys, does]) => [keys.split("  ").map((key) => h("kbd", key)), does]);
  dialog(place.signal, "Keys", facts(rows));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.key === "Escape") document.body.classList.remove("browsing");
  const action = page.keys?.[event.key] ?? KEYS[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
}

function show() {
  const kind = Object.hasOwn(PAGES, place.page) && PAGES[place.page];
  if (location.hash.startsWith("#token=")) return; // The page is about to load again.
  if (!kind || !mayOpen(kind)) return go(may("admin") ? "#/new" : "#/inbox", "replaceState");
  document.title = `${connection.waits ? `(${connection.waits}) ` : ""}${place.session || kind.label} · Logos`;
  if (page.visit !== (page.visit = place.signal)) document.body.classList.remove("browsing");
  const [id, root] = [`${place.page}/${place.session}`, h("div.page")];
  if (page.id === id) return;
  const last = page;
  page = { id, visit: place.signal, over: new AbortController() };
  last.over?.abort();
  fill(main, root);
  page.keys = kind.draw({ root, signal: page.over.signal });
}

/** While any part of the page is out of date, all of it says so. */
function banner() {
  const element = h("div.offline", { role: "status" });
  listen(forever, () => {
    const [first] = connection.stale.values();
    const since = first?.since && `This is from ${first.since.toLocaleTimeString()}.`;
    const text = first ? [first.why, since, "Trying again…"].filter(Boolean).join(" ") : "";
    if (element.textContent !== text) fill(element, first && [icon("alert"), text]);
    document.body.classList.toggle("stale", Boolean(first));
  });
  return element;
}

/** Keep a token, or the link that holds one, unless the server refuses it. */
async function signIn(text) {
  const token = text
    .split("token=")
    .pop()
    .replace(/[^!-~]/g, "");
  const refusal = await get("", { token: token || "none", signal: AbortSignal.timeout(3000) }).then(
    () => null,
    (error) => error.status && error,
  );
  if (refusal?.status === 401) throw new Error("This server does not know that token. Check that you have all of it.");
  if (refusal) throw refusal;
  kept.set("token", token);
}

function askForToken(problem) {
  const secret = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const alert = h("p.outcome.bad", { role: "alert", hidden: !problem }, problem);
  const onsubmit = acting(() =>
    signIn(secret.value).then(start, ({ message }) => Object.assign(alert, { hidden: false, textContent: message })),
  );
  const form = h(
    "form.card.signin.stack",
    { onsubmit },
    h("img", { src: "console/logo.svg", alt: "", width: 40, height: 40 }),
    h("h1", "Sign in to Logos"),
    field("Token", secret, "Paste the link that logos serve printed, or one of LOGOS_TOKENS."),
    alert,
    h("button.primary", "Sign in"),
  );
  fill(document.body, form);
  secret.focus();
}

function frame(offline) {
  const browse = () => document.body.classList.toggle("browsing");
  fill(
    document.body,
    h("button.skip", { onclick: () => main.focus() }, "Skip to the page"),
    offline,
    h(
      "div.frame",
      h("div.opener", iconButton("menu", "Menu", browse), badge(forever)),
      sidebar(forever, PAGES, help),
      h("div.shade", { onclick: browse }),
      main,
    ),
  );
  const draw = ({ total }) => connection.waits !== (connection.waits = total) && tell();
  watch(forever, {
    path: () => "/console/inbox?limit=0",
    every: () => (document.hidden ? 15_000 : 2000),
    draw,
    pulse: true,
  });
  addEventListener("keydown", onKey);
  listen(forever, show);
}

function start() {
  const [offline, over] = [banner(), new AbortController()];
  fill(document.body, offline);
  watch(over.signal, {
    path: () => "?",
    every: () => 2000,
    pulse: true,
    fail: ({ message }) => fill(document.body, empty("alert", "This cannot be shown", message)),
    draw: (about) => (over.abort(), Object.assign(me, about), frame(offline)),
  });
}

document.documentElement.dataset.theme = localStorage.getItem("logos.theme") ?? "";
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
if (!JSON.rawJSON) {
  fill(document.body, empty("alert", "Update this browser", "It would show long numbers with wrong digits."));
} else if (location.hash.startsWith("#token=")) {
  const link = location.hash;
  go("#/", "replaceState");
  signIn(link).then(start, ({ message }) => askForToken(message));
} else {
  kept.get("token") ? start() : get("?").then(start, () => askForToken());
}
