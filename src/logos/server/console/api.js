// The server: reads that keep themselves up to date, and writes that are never made twice.

import { connection, kept, listen, query, tell } from "./store.js";

const LATE_MS = 2500; // Before an answer that has not come makes the page look stale.
const RETRY_MS = 1000;
const PATIENCE_MS = 5000;
const MOST_PATIENCE_MS = 120_000;
const SENDS = 3;

export const of = (session, rest = "") => `/sessions/${encodeURIComponent(session)}${rest}`;
export const part = (session, rest = "", fields = {}) => `/console${of(session, rest)}${query(fields)}`;

// JavaScript would round a large id, and an approver has to see the one that will be sent.
const exact = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;
const parse = (text) => (/\d{16}/.test(text) ? JSON.parse(text, exact) : JSON.parse(text));

/** JSON that is only to be sent on, with each number as it was written. */
export const verbatim = (text) =>
  JSON.parse(text, (_, value, context) => (typeof value === "number" ? JSON.rawJSON(context.source) : value));

/** An error has a `status` only if Logos itself refused. Any other may pass, and a write may have arrived. */
async function request(path, { token = kept.get("token"), headers, read = parse, ...options } = {}) {
  const bearer = token && { Authorization: `Bearer ${token}` }; // Else the application's own login may know us.
  let [response, text] = [];
  try {
    response = await fetch(`api${path}`, { ...options, headers: { ...bearer, ...headers } });
    text = await response.text();
    if (response.ok) return read(text);
  } catch (cause) {
    const isSlow = cause.name === "TimeoutError";
    throw new Error(isSlow ? "The server does not answer." : "The server cannot be reached.", { cause });
  }
  if (response.status === 401 && token && token === kept.get("token")) (kept.set("token", ""), location.reload());
  const error = response.headers.get("content-type") === "application/json" && parse(text).error;
  const status = error && response.status < 500 ? response.status : undefined;
  throw Object.assign(new Error(error || `The server cannot be reached (${response.status}).`), { status });
}

export const get = (path, options) => request(path, { signal: AbortSignal.timeout(MOST_PATIENCE_MS), ...options });

/** A POST that changes nothing, such as a dry run. */
export const ask = (path, fields, { headers, ...options } = {}) =>
  get(path, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...headers },
    body: JSON.stringify(fields),
    ...options,
  });

/** What a result that was typed stands for. The server has the rule, which the command line shares. */
export const typed = async (text, settles = false) => verbatim(await ask("/console/typed", { text, settles }));

// By session, the last write if it got no answer. It keeps its key only if the very next write is the same.
const unconfirmed = new Map();

export async function post(path, fields = {}, patience = 6 * PATIENCE_MS) {
  const [session, what] = [path.split("/")[2], path + JSON.stringify(fields)];
  const last = unconfirmed.get(session);
  const key = last?.what === what ? last.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  unconfirmed.set(session, { what, key });
  for (let sent = 1; ; sent++) {
    try {
      const signal = patience ? AbortSignal.timeout(patience) : null;
      const answer = await ask(path, fields, { headers: { "Idempotency-Key": key }, signal });
      unconfirmed.delete(session);
      return answer;
    } catch (error) {
      if (error.status) throw error;
      if (sent === SENDS || error.cause?.name === "TimeoutError")
        throw new Error(`${error.message} This may have arrived. If you send it again now, it counts once.`);
      await new Promise((resolve) => setTimeout(resolve, (sent * RETRY_MS) / 4));
    } finally {
      connection.writes += 1;
      tell();
    }
  }
}

/** Resolves after so long, or at any change. */
function rest(signal, ms) {
  const over = new AbortController();
  return new Promise((resolve) => {
    const timer = ms < Infinity && setTimeout(resolve, ms);
    let isFirst = true;
    listen(over.signal, () => (isFirst ? (isFirst = false) : resolve()));
    signal.addEventListener("abort", resolve, over);
    over.signal.onabort = () => clearTimeout(timer);
  }).finally(() => over.abort());
}

/**
 * The one way in which a page reads. It gets `path()` and has the answer drawn, and does so again when the path or
 * `version()` changes. With `every()`, it also does after so many milliseconds, and after each write.
 *
 * While an answer is late or the server is out of reach, it is in `connection.stale`, and keeps trying. `fail` is told
 * of a refusal. The `pulse` goes on in a hidden tab, and never waits long, so it is the first to notice a recovery.
 */
export async function watch(signal, { path, draw, fail, every, version = () => 0, also = () => "", pulse }) {
  const id = {};
  const mark = (why) => {
    const was = connection.stale.get(id)?.why;
    why && !signal.aborted ? connection.stale.set(id, { why, since }) : connection.stale.delete(id);
    if (why !== was) tell();
  };
  let [shown, seen, since, soonest, due, patience, hasFailed] = [null, null, null, 0, 0, PATIENCE_MS, false];
  signal.addEventListener("abort", () => mark());
  while (!signal.aborted) {
    const wanted = () => path() && `${path()} ${hasFailed && connection.revivals}`;
    const [url, asked, news] = [path(), wanted(), `${version()} ${every && connection.writes}`];
    const wait = (asked !== shown ? 0 : news !== seen ? soonest : due) - performance.now();
    const isIdle = !url || (document.hidden && !pulse);
    if (isIdle || wait > 0) {
      await rest(signal, isIdle ? Infinity : wait);
      continue;
    }
    const [began, over, { revivals }] = [performance.now(), new AbortController(), connection];
    const late = every && setTimeout(() => mark("The server does not answer."), LATE_MS);
    listen(over.signal, () => (path() !== url || connection.revivals !== revivals) && over.abort());
    const limit = AbortSignal.timeout(every ? patience : MOST_PATIENCE_MS);
    const [data, error] = await get(url + also(), { signal: AbortSignal.any([signal, over.signal, limit]) }).then(
      (data) => [data],
      (error) => [null, error],
    );
    clearTimeout(late);
    if (signal.aborted || over.signal.aborted) continue;
    over.abort();
    const [ended, isLost] = [performance.now(), error && !error.status];
    if (hasFailed && !isLost) connection.revivals += 1;
    [hasFailed, since] = [isLost, isLost ? since : new Date()];
    patience = limit.aborted && !pulse ? Math.min(2 * patience, MOST_PATIENCE_MS) : PATIENCE_MS;
    if (data?.now) connection.skew = data.now - Date.now() / 1000;
    [shown, seen] = [url === path() && wanted(), news];
    try {
      if (!isLost) error ? fail?.(error) : await draw(data);
      mark(isLost ? error.message : undefined);
    } catch (error) {
      mark(error.message);
      if (!error.cause && !("status" in error)) reportError(error);
    }
    // A server that is slow to answer is asked less, but never so little that a pause outlasts its cause.
    soonest = ended + Math.min(2 * (ended - began), RETRY_MS);
    due = isLost ? ended + RETRY_MS : Math.max(soonest, ended + (every?.() ?? Infinity));
  }
}
