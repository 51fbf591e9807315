// All that outlives a page: the address, the token, drafts, and whether what is shown is up to date.

const changes = new EventTarget();

/** Say that something has changed. Whoever listens works out whether it concerns them. */
export const tell = () => changes.dispatchEvent(new Event("change"));

/** Do something now and at each change, until the signal. */
export function listen(signal, work) {
  changes.addEventListener("change", work, { signal });
  if (!signal.aborted) work();
}

// The address. It is in the fragment, which never reaches a server.

const FILTERS = ["name", "agent", "status", "vars", "parent"]; // They stay as you go from page to page.
let visit = new AbortController();

/** `page`, `session`, `tab` and `fields`. `filter` chooses sessions, and `signal` aborts when you go elsewhere. */
export const place = {};

export function query(fields) {
  const pairs = Object.entries(fields).flatMap(([key, value]) => [value ?? []].flat().map((one) => [key, one]));
  const given = pairs.filter(([, value]) => value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

function read(isNewVisit) {
  if (isNewVisit) (visit.abort(), (visit = new AbortController()));
  const [path, search] = location.hash.slice(2).split(/\?(.*)/);
  const [page, name = "", tab = "timeline"] = path.split("/");
  const session = new URLSearchParams(`name=${name}`).get("name"); // Unlike decodeURIComponent, it never throws.
  const given = new URLSearchParams(search);
  const filter = { ...Object.fromEntries(FILTERS.map((key) => [key, given.get(key)])), vars: given.getAll("vars") };
  FILTERS.forEach((key) => given.delete(key));
  Object.assign(place, { path, page, session, tab, filter, fields: Object.fromEntries(given), signal: visit.signal });
  tell();
}

export const address = (session, tab = "timeline", fields = {}) =>
  `#/sessions/${encodeURIComponent(session)}/${tab}${query(fields)}`;

export function go(href, how = "pushState") {
  const kept = query(place.filter);
  history[how](null, "", href + (href.includes("?") ? kept.replace("?", "&") : kept));
  read(true);
}

/** Change some fields of the address, or of its filter, and stay on the page. */
export function set(fields) {
  history.replaceState(null, "", `#/${place.path}${query({ ...place.fields, ...place.filter, ...fields })}`);
  read(false);
}

/** A field of the address that should be a whole number. */
export const numeric = (name) => (/^\d{1,9}$/.test(place.fields[name]) ? Number(place.fields[name]) : null);

addEventListener("hashchange", () => read(true));
addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (!href?.startsWith("#/") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(href);
});
read(true);

// What this browser keeps, for all its tabs. Several consoles may be mounted under one origin.

const PREFIX = `logos ${location.pathname} `;

export const kept = {
  get: (name) => localStorage.getItem(PREFIX + name) ?? "",
  set(name, value) {
    try {
      value ? localStorage.setItem(PREFIX + name, value) : localStorage.removeItem(PREFIX + name);
    } catch {
      // A draft that is too long to keep is still in its field.
    }
  },
};

/** What `/api` said of the token and the agents. */
export const me = {};
const ROLES = ["reader", "approver", "admin"];
export const may = (role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);
/** A page that `isWide` is about the whole server, which a scoped token cannot see. */
export const mayOpen = ({ role = "reader", isWide }) => may(role) && !(isWide && Object.keys(me.vars).length);

export function signOut() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
  location.reload();
}
addEventListener("storage", ({ key }) => key === `${PREFIX}token` && location.reload());

export const drafts = {
  get: (name) => kept.get(`draft ${me.name} ${name}`),
  set: (name, text) => kept.set(`draft ${me.name} ${name}`, text),
  /** Have a field begin with its draft, and keep whatever is typed in it. */
  bind(control, name) {
    control.value = drafts.get(name);
    control.addEventListener("input", () => drafts.set(name, control.value));
    return control;
  },
};

/**
 * `stale` has each part of the page that is out of date, with `why` and `since` when. `writes` counts our own writes,
 * and `revivals` the times that the server has come back. `waits` need a person. `skew` is the server's clock less ours.
 */
export const connection = { stale: new Map(), writes: 0, revivals: 0, waits: 0, skew: 0 };
export const now = () => Date.now() / 1000 + connection.skew;
document.addEventListener("visibilitychange", tell);
