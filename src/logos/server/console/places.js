// Addresses within the console. They are in the fragment, which never reaches a server.

import { query } from "./api.js";
import { h } from "./dom.js";

export const address = (session, tab = "timeline", fields = {}) =>
  `#/sessions/${encodeURIComponent(session)}/${tab}${query(fields)}`;

export const link = (session, at, text = session) => h("a", { href: address(session, "timeline", { at }) }, text);

export const go = (href) => location.assign(href);

export function here() {
  const [path, search] = location.hash.slice(2).split("?");
  const [page, session = "", tab = "timeline"] = path.split("/");
  const name = new URLSearchParams(`name=${session}`).get("name"); // Unlike decodeURIComponent, it never throws.
  return { page: page || "new", session: name, tab, fields: Object.fromEntries(new URLSearchParams(search)) };
}
