"""Listing sessions, listing waits and searching, each under one `Filter` and a page at a time."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Collection, Iterator
from typing import Any, Final, NamedTuple

from logos.events.event import EVALS, KIN, OWN, Event, Type
from logos.events.values import clean, encode
from logos.kernel.waits import BETWEEN_SESSIONS
from logos.store.base import EVERY, Filter, Page, Row, StoreError
from logos.store.reading import AMONG, LAST_SEQ, among
from logos.store.writing import Writing, var_digest

PAGE: Final = 2000
INDEXING_SECONDS: Final = 0.25  # In one transaction, however long the texts are.
NO_LIMIT: Final = 2**62
UNSEARCHED: Final = frozenset({"hash", "native", "images", "saved", "calls", "key"})  # Opaque, or said elsewhere.
MAX_INDEXED_CHARS: Final = 500_000  # Of one event.

NOT_OURS: Final = f"substr(s.name, 1, {len(OWN)}) != '{OWN}'"
OUTER: Final = f"instr(s.name, '{KIN}') = 0 AND {NOT_OURS}"
VISIBLE: Final = f"w.kind NOT IN ({', '.join(map(repr, sorted(BETWEEN_SESSIONS)))})"
BELOW: Final = f"k.name > s.name || '{KIN}' AND k.name < s.name || '{chr(ord(KIN) + 1)}'"
# A session that waits for its children counts as running while they are, which its own row does not say.
HELD_UP: Final = f"""(
    (EXISTS (SELECT 1 FROM waits w WHERE w.session = s.id AND {VISIBLE})
    OR EXISTS (SELECT 1 FROM sessions k CROSS JOIN waits w WHERE {BELOW} AND w.session = k.id AND {VISIBLE}))
    AND NOT EXISTS (SELECT 1 FROM sessions k WHERE {BELOW} AND k.agent != '' AND k.status || '' = 'running'))"""
STATUSES: Final = {
    "waiting": f"s.status = 'waiting' AND {HELD_UP}",
    "running": f"s.status IN ('running', 'waiting') AND (s.status = 'running' OR NOT {HELD_UP})",
}


class Sought(NamedTuple):
    """A word that is searched for, as a run of stems. In `begun`, the last is as it was typed, and may be a prefix."""

    whole: str
    begun: str


class Finding(Writing):
    @abstractmethod
    def _index(self, rows: list[tuple[int, str]]) -> None:
        """Add the ids of events, each with its stems."""

    @abstractmethod
    def _matching(self, sought: list[Sought], where: str, *values: Any) -> list[int]:
        """The `id` of each event that meets a condition and holds all that is sought. Best first, and prefixes last."""

    def _where(self, which: Filter, *always: str) -> tuple[str, list[Any]]:
        """A condition on the session `s`, and its parameters."""
        found: list[tuple[Any, ...]] = [(condition,) for condition in always]
        if which.status:
            found.append((STATUSES[which.status],) if which.status in STATUSES else ("s.status = ?", sql(which.status)))
        if which.name:  # Both stores fold the case of ASCII only.
            found.append(("instr(lower(s.name), ?) > 0", sql(which.name).encode().lower().decode()))
        if which.agent:  # The members of its team are named below it.
            found.append(("instr(s.agent || '/', ?) = 1", f"{sql(which.agent)}/"))
        if which.parent:
            found.append(("s.name > ? AND s.name < ?", which.parent + KIN, which.parent + chr(ord(KIN) + 1)))
        if which.vars:
            self._index_old_vars()
            having = "s.id IN (SELECT session FROM vars WHERE digest = ?)"
            found += [(having, var_digest(key, value)) for key, value in which.vars.items()]
        return " AND ".join(one[0] for one in found) or "1 = 1", [value for one in found for value in one[1:]]

    def _index_old_vars(self) -> None:
        """A migration cannot read content, so it leaves an empty digest for each session."""
        behind = f"SELECT id, name FROM vars JOIN sessions ON id = session WHERE digest = ? LIMIT {PAGE}"
        while self._query(behind, b""):
            with self.transaction():
                self.queue_for("logos:vars")
                for id, name in self._query(behind, b""):
                    vars = {}
                    with contextlib.suppress(StoreError):  # One damaged session must not hide the others.
                        vars = self.vars(name)
                    self._index_vars(id, vars)

    def _page(self, columns: str, source: str, values: list[Any], order: str, limit: int | None, offset: int) -> Any:
        most = NO_LIMIT if limit is None else limit
        rows = self._query(f"SELECT {columns} FROM {source} ORDER BY {order} LIMIT ? OFFSET ?", *values, most, offset)
        is_last = len(rows) < most and (rows or not offset)
        total = offset + len(rows) if is_last else self._query(f"SELECT count(*) FROM {source}", *values)[0][0]
        return Page(rows, total, offset)

    def sessions(
        self,
        which: Filter = EVERY,
        *,
        limit: int | None = None,
        offset: int = 0,
        inner: bool = False,
        recent: bool = False,
    ) -> Page[Row]:
        """Newest first, or with `recent`, by when their status last changed. A parent's are oldest first.

        `inner` adds children, boards and Logos's own.
        """
        where, values = self._where(which, *(() if inner or which.parent else [OUTER]))
        order = "s.updated DESC, s.id DESC" if recent else "s.id" if which.parent else "s.id DESC"
        page = self._page("name, agent, status", f"sessions s WHERE {where}", values, order, limit, offset)
        return Page((Row(*row) for row in page), page.total, offset)

    def waits(
        self,
        kinds: Collection[str] | None,
        limit: int | None,
        offset: int = 0,
        which: Filter = EVERY,
        oldest_first: bool = False,
    ) -> Page[tuple[str, int]]:
        """The session and the seq of each open wait that people can see. By default, newest session first."""
        where, values = self._where(which, VISIBLE, NOT_OURS)
        if kinds:
            where, values = f"{where} AND w.kind {AMONG}", [*values, among([*map(sql, kinds)])]
        source = f"waits w CROSS JOIN sessions s WHERE s.id = w.session AND {where}"
        order = "w.time, s.id, w.seq" if oldest_first else "s.id DESC, w.seq"
        page: Page[tuple[str, int]] = self._page("s.name, w.seq", source, values, order, limit, offset)
        return page

    def search(
        self, text: str, session: str | None = None, limit: int = 20, offset: int = 0, which: Filter = EVERY
    ) -> Page[Event]:
        """The events that hold every word, best first. The index catches up here, so steps never pay for it."""
        if not (wanted := sought(text)):
            return Page()
        self._catch_up(session)
        where, values = self._where(which)
        if session is None:
            chosen = f"id >> 32 IN (SELECT s.id FROM sessions s WHERE {where})" if any(which) else where
            ids = self._matching(wanted, chosen, *values)
        else:
            is_chosen = self._query(f"SELECT 1 FROM sessions s WHERE s.name = ? AND {where}", session, *values)
            spans = self._spans(session, 1, None) if is_chosen else []
            ranges = [(id << 32 | start, id << 32 | end) for id, start, end in spans]
            ids = [id for one in ranges for id in self._matching(wanted, "id BETWEEN ? AND ?", *one)]
        found: list[Event] = []
        for id in ids[offset : offset + limit]:
            for (name,) in [[session]] if session else self._query("SELECT name FROM sessions WHERE id = ?", id >> 32):
                found += self.read(name, id & LAST_SEQ, id & LAST_SEQ)
        return Page(found, len(ids), offset)

    def _catch_up(self, session: str | None) -> None:
        newer = f"SELECT 1 FROM events e WHERE e.id > (s.id << 32) + indexed AND e.id <= (s.id << 32) + {LAST_SEQ}"
        ids = ",".join(str(id) for id, _ in self._lineage(session)) if session else "s.id"
        behind = self._query(f"SELECT id, name FROM sessions s WHERE id IN ({ids or 0}) AND EXISTS ({newer})")
        behind = [row for row in behind if not row[1].startswith(EVALS)]
        while behind:
            with self.transaction():  # Short ones, so that running sessions are not held up.
                self.queue_for("logos:words")
                deadline = time.monotonic() + INDEXING_SECONDS
                while behind and time.monotonic() < deadline:
                    if self._index_page(*behind[-1]):
                        behind.pop()

    def _index_page(self, id: int, name: str) -> bool:
        """True once the session has no more to index."""
        for indexed, forked_at in self._query("SELECT indexed, forked_at FROM sessions WHERE id = ?", id):
            start, began = max(indexed, forked_at or 0), time.monotonic()
            if not (events := self.read(name, start + 1, start + PAGE)):
                break
            rows, reading = [], time.monotonic() - began
            deadline = time.monotonic() + max(INDEXING_SECONDS, reading)  # Or reading again would be most of the work.
            for event in events:
                if event.type != Type.AGENT_SET and (found := terms(said(event))):
                    rows.append((id << 32 | event.seq, found))
                if time.monotonic() > deadline:
                    break
            self._index(rows)
            self._query("UPDATE sessions SET indexed = ? WHERE id = ?", event.seq, id)
            return event is events[-1] and len(events) < PAGE
        return True


def sql(text: str) -> str:
    """Text that both stores take. No name has a control character, so one in place of a NUL matches nothing."""
    return clean(text).replace("\0", "\1")


def sought(text: str) -> list[Sought]:
    from logos.events.words import cut, stems  # Most runs never search.

    runs = [(stems(run), run[-1]) for word in text.split() if (run := cut(word))]
    return [Sought(" ".join(run), " ".join([*run[:-1], last])) for run, last in runs]


def terms(text: str) -> str:
    """A text's stems, and then each word that has lost its ending, since a prefix may be longer than the stem."""
    from logos.events.words import cut, stems

    found = stems(whole := cut(text[:MAX_INDEXED_CHARS]))
    return " ".join([*found, *sorted(set(whole).difference(found))])


def said(event: Event) -> str:
    """What an event is found by. The one that begins a session is found by the session's name too."""
    is_named = event.type in (Type.SESSION_CREATED, Type.SESSION_FORKED) and KIN not in event.session
    return " ".join([*[event.session] * (is_named and not event.session.startswith(OWN)), *words(event.content)])


def words(value: Any, depth: int = 0) -> Iterator[str]:
    """The text in an event's content."""
    if isinstance(value, dict):
        for key, item in () if depth == 0 and value.get("erased") is True else value.items():
            if depth or key not in UNSEARCHED:
                yield from words(item, depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from words(item, depth + 1)
    elif value is not None:
        yield value if isinstance(value, str) else encode(value).decode()
