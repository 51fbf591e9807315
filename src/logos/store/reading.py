"""Reading a log. The SQL here is common to SQLite and PostgreSQL."""

import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, Final

import msgspec

from logos.events import chain
from logos.events.event import KIN, OWN, Event, Input, Type, tombstone
from logos.events.values import decode, encode
from logos.store import blobs
from logos.store.base import Row, StoreError, Summary

LAST_SEQ: Final = 2**32 - 1
AMONG: Final = "IN (SELECT value FROM json_each(?))"


class Reading(ABC):
    label: str
    """How messages name the log. It never holds a password."""

    url = ""
    """The address of its server, if it has one. It may hold a password."""

    folder: str
    """Where this machine keeps what belongs with the log: locks, receipts and caches."""

    private: list[str]
    """Every path that the store uses."""

    def __init__(self) -> None:
        self._is_writing = False
        self._unborn: dict[str, set[str]] = {}  # Made in this transaction and still empty, each with its keys.
        self._lineages: dict[str, list[tuple[int, int]]] = {}

    @abstractmethod
    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a statement, after any rows that are waiting to be written."""

    def _lineage(self, session: str) -> list[tuple[int, int]]:
        """The id of a session and then of each ancestor, with the seq after which its own events begin."""
        if found := self._lineages.get(session):
            return found
        found, rows = [], self._query("SELECT id, parent, forked_at FROM sessions WHERE name = ?", session)
        while rows:
            [(id, parent, forked_at)] = rows
            found.append((id, forked_at or 0))
            rows = self._query("SELECT id, parent, forked_at FROM sessions WHERE id = ?", parent) if parent else []
        if found and self._is_writing:  # Outside a transaction, someone may prune it between two reads.
            self._lineages[session] = found
        return found

    def _spans(self, session: str, first: int, last: int | None) -> list[tuple[int, int, int]]:
        """Whose rows hold these events, from which seq to which, newest first. A fork's early ones are not its own."""
        spans, last = [], LAST_SEQ if last is None else min(last, LAST_SEQ)
        for id, forked_at in self._lineage(session):
            if (start := max(first, forked_at + 1)) <= last:
                spans.append((id, start, last))
            last = min(last, forked_at)
        return spans

    def _rows(self, columns: str, session: str, first: int, last: int | None, *types: str) -> list[Any]:
        where, wanted = (f"AND type {AMONG}", [among(types)]) if types else ("", [])
        sql = f"SELECT id, {columns} FROM events WHERE id BETWEEN ? AND ? {where} ORDER BY id"
        rows = []
        for id, start, end in reversed(self._spans(session, first, last)):
            rows += self._query(sql, id << 32 | start, id << 32 | end, *wanted)
        return rows

    def _blob(self, address: bytes) -> bytes:
        [(body,)] = self._query("SELECT body FROM blobs WHERE address = ?", address)
        return blobs.unpack(body)

    def read(
        self,
        session: str,
        first: int = 1,
        last: int | None = None,
        types: Collection[str] | None = None,
        abridged: bool = False,
    ) -> list[Event]:
        """With `abridged`, a very long result may come as `events.abridging` has it."""
        events = []
        rows = self._rows("type, time, cause, data, salt IS NULL, blobs, content", session, first, last, *(types or ()))
        for id, type, time, cause, data, is_bare, references, content in rows:
            try:
                if abridged and references and (address := blobs.abridged(references)):
                    content = self._blob(address)
                else:
                    content = blobs.join(content, references, self._blob) if references else blobs.unpacked(content)
                content = decode(content) if content else None if is_bare else tombstone()
                events.append(Event(session, id & LAST_SEQ, type, time, cause, decode(data), content))
            except (ValueError, TypeError, struct.error, zlib.error) as error:
                where = f"Event {id & LAST_SEQ} of {session} in {self.label}"
                raise StoreError(f"{where} is damaged. Restore the log from a backup.") from error
        return events

    def _tip(self, session: str) -> tuple[int, bytes]:
        sql = "SELECT id, hash FROM events WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1"
        for id, start, end in self._spans(session, 1, None):
            for last, hash in self._query(sql, id << 32 | start, id << 32 | end):
                return last & LAST_SEQ, hash
        return 0, chain.GENESIS

    def head(self, session: str) -> int:
        """The seq of the last event, or 0."""
        return self._tip(session)[0]

    def exists(self, session: str) -> bool:
        return bool(self._lineage(session))

    def latest(self, session: str, key: str, at: int) -> int:
        sql = "SELECT seq FROM marks WHERE session = ? AND key = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
        for id, _, end in self._spans(session, 1, at):
            for (seq,) in self._query(sql, id, key.encode(), end):
                return int(seq)
        return 0

    def keys(self, session: str, prefix: str, at: int) -> list[str]:
        sql = "SELECT DISTINCT key FROM marks WHERE session = ? AND key >= ? AND key < ? AND seq <= ?"
        low = prefix.encode()
        spans = self._spans(session, 1, at)
        return sorted(
            {key.decode() for id, _, end in spans for (key,) in self._query(sql, id, low, low + b"\xff", end)}
        )

    def snapshot(self, session: str, at: int | None = None) -> bytes | None:
        """The newest fold of a session that goes no further than the event `at`."""
        sql = "SELECT state FROM snapshots WHERE id BETWEEN ? AND ? AND seq <= ? ORDER BY id DESC LIMIT 1"
        for id, _, end in self._spans(session, 1, at):
            for (state,) in self._query(sql, id << 32, id << 32 | end, end):
                return bytes(state)
        return None

    def inbox(self, session: str) -> list[tuple[int, Input]]:
        sql = "SELECT id, input FROM inbox WHERE session = ? ORDER BY id"
        rows = [row for id, _ in self._lineage(session)[:1] for row in self._query(sql, id)]
        return [(id, msgspec.json.decode(input, type=Input)) for id, input in rows]

    def vars(self, session: str) -> dict[str, Any]:
        """A session's vars, as far as erasures have left them, even before a worker has taken it."""
        first = [input for _, input in self.inbox(session)[:1] if input.type == Type.SESSION_CREATED]
        last = None if self.latest(session, "erased", LAST_SEQ) else 1  # Only an erasure logs them again.
        logged = self.read(session, 1, last, {Type.SESSION_CREATED, Type.SESSION_VARS})
        holders: list[Event | Input] = [*first, *logged]
        content = holders[-1].content if holders else None
        vars = content.get("vars") if isinstance(content, dict) else None
        return vars if isinstance(vars, dict) else {}

    def unfinished(self) -> list[Row]:
        """The sessions that run or wait, without children and Logos's own, oldest first."""
        rows = self._query(
            "SELECT name, agent, status FROM sessions WHERE status IN ('running', 'waiting') ORDER BY id"
        )
        return [Row(*row) for row in rows if KIN not in row[0] and not row[0].startswith(OWN)]

    def kin(self, session: str, statuses: Collection[str] = ()) -> list[Row]:
        """A session's children, their children, and its board, oldest first."""
        having, values = (f"AND status || '' {AMONG}", [among(statuses)]) if statuses else ("", [])  # By name first.
        sql = f"SELECT name, agent, status FROM sessions WHERE name > ? AND name < ? {having} ORDER BY id"
        return [Row(*row) for row in self._query(sql, session + KIN, session + chr(ord(KIN) + 1), *values)]

    def original(self, session: str) -> str | None:
        """The oldest session in this log of which an imported one is a copy."""
        first = "JOIN events {0} ON {0}.id = ({1}.id << 32) + coalesce({1}.forked_at, 0) + 1"
        sql = f"""SELECT other.name FROM sessions own {first.format("ours", "own")}
        JOIN sessions other ON other.id < own.id {first.format("theirs", "other")}
        WHERE own.name = ? AND theirs.hash = ours.hash ORDER BY other.id LIMIT 1"""
        return next((str(name) for (name,) in self._query(sql, session)), None)

    @abstractmethod
    def _is_alone(self, root: str) -> bool:
        """Whether a tree is known, more cheaply than by looking, to have no fork, no parent and no intent."""

    def family(self, root: str) -> list[str]:
        """The session that this one's past began in, and then every fork of that, near or remote."""
        return [root] if self._is_alone(root) else self._family(root)

    def _family(self, root: str) -> list[str]:
        if not (lineage := self._lineage(root)):
            return [root]
        if len(lineage) == 1 and not self._query("SELECT 1 FROM sessions WHERE parent = ? LIMIT 1", lineage[0][0]):
            return [root]
        sql = """WITH RECURSIVE family (id, name) AS (
            SELECT id, name FROM sessions WHERE id = ?
            UNION ALL SELECT s.id, s.name FROM sessions s JOIN family ON s.parent = family.id)
        SELECT name FROM family ORDER BY id"""
        return [name for (name,) in self._query(sql, lineage[-1][0])]

    def intents(self, root: str) -> dict[str, bool]:
        """The sessions of a tree that have intents, and whether any of those is open."""
        return {} if self._is_alone(root) else self._intents(root)

    def _intents(self, root: str) -> dict[str, bool]:
        having = "SELECT id, name, intents FROM sessions WHERE intents IS NOT NULL"
        sql = f"{having} AND name = ? UNION ALL {having} AND name > ? AND name < ?"
        rows = self._query(sql, root, root + KIN, root + chr(ord(KIN) + 1))
        return {name: bool(is_open) for _, name, is_open in sorted(rows)}

    def row(self, session: str) -> Row | None:
        rows = self._query("SELECT name, agent, status FROM sessions WHERE name = ?", session)
        return Row(*rows[0]) if rows else None

    def summary(self, session: str) -> Summary:
        """As its last owner left it."""
        sql = "SELECT agent, status, wake_at, stalled_at, intents FROM sessions WHERE name = ?"
        [(agent, status, wake_at, stalled_at, intents)] = self._query(sql, session)
        return Summary(agent, status, wake_at, stalled_at is not None, None if intents is None else bool(intents))

    def unread(self) -> list[Row]:
        """The sessions with inputs in their inbox."""
        sql = "SELECT name, agent, status FROM sessions WHERE id IN (SELECT session FROM inbox)"
        return [Row(*row) for row in self._query(sql)]

    def in_flight(self) -> list[str]:
        """The sessions that may have an attempt open."""
        return [name for (name,) in self._query("SELECT name FROM sessions WHERE wake_at <= 0")]

    def agents_due(self, now: float) -> set[str]:
        return {agent for (agent,) in self._query("SELECT DISTINCT agent FROM sessions WHERE wake_at <= ?", now)}

    def stalled(self, agents: Collection[str]) -> dict[str, int]:
        """These agents' sessions that wait for a capability, each with its last seq."""
        sql = f"SELECT name, stalled_at FROM sessions WHERE stalled_at IS NOT NULL AND agent {AMONG}"
        return dict(self._query(sql, among(agents)))


def among(values: Collection[str]) -> str:
    return encode(list(values)).decode()
