"""The store on one SQLite file."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Final

import msgspec

from logos.events import chain
from logos.events.errors import UsageError
from logos.events.event import Event, Input
from logos.events.values import decode, encode
from logos.store import blobs, locks, schema
from logos.store.base import Delivery, Fenced, Lease, Row, StoreError, Summary

LAST_SEQ: Final = 2**32 - 1
AMONG: Final = "IN (SELECT value FROM json_each(?))"
UNSEEN: Final = "name NOT GLOB 'logos:*'"  # Logos's own sessions.


class SqliteStore:
    def __init__(self, path: str, *, create: bool = True) -> None:
        self.path = path if path == ":memory:" else os.path.realpath(os.path.expanduser(path))
        if not create and not os.path.exists(self.path):
            raise UsageError(f"There is no log at {path}. Start a session with `logos run`, or pass --log.")
        self._db = schema.connect(self.path)
        self.folder = tempfile.mkdtemp(prefix="logos-") if path == ":memory:" else f"{self.path}-site"
        self.private = [self.folder, *(self.path + suffix for suffix in ("", "-wal", "-shm"))]
        self._owner = os.urandom(8).hex()
        self._presence: int | None = None
        self._version = -1

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
        advice = "Restore it from a backup." if damaged else "Mend that (is the disk full?), then resume."
        return StoreError(f"The log {self.path} failed: {error}. Nothing more was started. {advice}")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def _id(self, session: str) -> int:
        found = self._query("SELECT id FROM sessions WHERE name = ?", session)
        return int(
            found[0][0]
            if found
            else self._db.execute("INSERT INTO sessions (name) VALUES (?)", (session,)).lastrowid or 0
        )

    def deliver(self, delivery: Delivery) -> bool:
        id, key = self._id(delivery.session), delivery.key
        if key is not None and not self._db.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", (id, key)).rowcount:
            return False
        self._db.execute("INSERT INTO inbox (session, input) VALUES (?, ?)", (id, encode(delivery.input)))
        return True

    def has_key(self, session: str, key: str) -> bool:
        return bool(
            self._query("SELECT 1 FROM keys JOIN sessions ON session = id WHERE name = ? AND key = ?", session, key)
        )

    def _lock(self, owner: str) -> str:
        return os.path.join(self.folder, "owners", owner)

    def _is_free(self, owner: str | None) -> bool:
        return owner is None or owner == self._owner or not locks.is_held(self._lock(owner))

    def claim(self, session: str) -> Lease | None:
        if self._presence is None:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            self._presence = locks.hold(self._lock(self._owner))
            for owner in os.listdir(self._lock("")):
                if owner != self._owner and not owner.startswith(".") and self._is_free(owner):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(self._lock(owner))
        id = self._id(session)
        [(epoch, owner)] = self._query("SELECT epoch, owner FROM sessions WHERE id = ?", id)
        if not self._is_free(owner):
            return None
        self._db.execute("UPDATE sessions SET epoch = ?, owner = ? WHERE id = ?", (epoch + 1, self._owner, id))
        return Lease(session, id, epoch + 1, *self._tip(session))

    def inbox(self, session: str) -> list[tuple[int, Input]]:
        sql = "SELECT id, input FROM inbox WHERE session = (SELECT id FROM sessions WHERE name = ?) ORDER BY id"
        return [(id, msgspec.json.decode(input, type=Input)) for id, input in self._query(sql, session)]

    def commit(
        self,
        lease: Lease,
        events: Sequence[Event],
        summary: Summary,
        *,
        taken: Sequence[int] = (),
        snapshot: bytes | None = None,
        release: bool = False,
    ) -> None:
        db = self._db
        if not db.in_transaction:  # SQLite ends a transaction by itself when the disk fails.
            raise self._failure(OSError("the transaction was rolled back"))
        if db.execute("SELECT epoch FROM sessions WHERE id = ?", (lease.id,)).fetchone() != (lease.epoch,):
            raise Fenced(f"Another runtime has taken over the session {lease.session}.")
        rows = [self._seal(lease, event) for event in events]
        db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        if taken:
            db.executemany("DELETE FROM inbox WHERE id = ?", [(id,) for id in taken])
        if snapshot:
            db.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?)", (lease.id, snapshot))
        if release or summary != lease.summary:  # Most steps change none of this, and write one page.
            lease.summary = summary
            db.execute(
                "UPDATE sessions SET agent = ?, status = ?, wake_at = ?, stalled_at = ?, owner = ? WHERE id = ?",
                (
                    *summary[:3],
                    lease.seq if summary.stalled else None,
                    None if release else self._owner,
                    lease.id,
                ),
            )

    def _seal(self, lease: Lease, event: Event) -> tuple[Any, ...]:
        assert event.seq == lease.seq + 1, f"{lease.session} would have a gap before event {event.seq}"
        data, salt, references, content, digest = encode(event.data), None, None, None, b""
        if event.content is not None:
            content, salt = encode(event.content), os.urandom(chain.SALT_BYTES)
            digest = chain.digest(salt, content)
            if len(content) >= blobs.LARGE_BYTES:
                content, references, bodies = blobs.split(event.content, content)
                for address, body in bodies.items():
                    if not self._query("SELECT 1 FROM blobs WHERE address = ?", address):
                        self._db.execute("INSERT INTO blobs VALUES (?, ?)", (address, zlib.compress(body, 1)))
        lease.seq, lease.head = event.seq, chain.link(lease.head, event, data, digest)
        id = lease.id << 32 | event.seq
        return id, event.type, event.time, event.cause, data, lease.head, salt, references, content

    def _spans(self, session: str, first: int, last: int) -> list[tuple[int, int]]:
        """The ranges of row ids that hold these events. A fork's early events are its ancestors'."""
        spans = []
        found = self._query("SELECT id, parent, forked_at FROM sessions WHERE name = ?", session)
        while found and first <= last:
            [(id, parent, forked_at)] = found
            spans.append((id << 32 | max(first, (forked_at or 0) + 1), id << 32 | last))
            last = min(last, forked_at or 0)
            found = self._query("SELECT id, parent, forked_at FROM sessions WHERE id = ?", parent) if parent else []
        return spans[::-1]

    def _blob(self, address: bytes) -> bytes:
        [(body,)] = self._query("SELECT body FROM blobs WHERE address = ?", address)
        return zlib.decompress(body)

    def read(
        self, session: str, first: int = 1, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Event]:
        sql = "SELECT id, type, time, cause, data, blobs, content FROM events WHERE id BETWEEN ? AND ?"
        sql, wanted = (f"{sql} AND type {AMONG}", [among(types)]) if types else (sql, [])
        events = []
        for span in self._spans(session, max(first, 1), LAST_SEQ if last is None else min(last, LAST_SEQ)):
            for id, type, time, cause, data, references, content in self._query(sql, *span, *wanted):
                try:
                    content = blobs.join(content, references, self._blob) if references else content
                    content = content and decode(content)
                    events.append(Event(session, id & LAST_SEQ, type, time, cause, decode(data), content))
                except (ValueError, TypeError, zlib.error) as error:
                    where = f"Event {id & LAST_SEQ} of {session} in {self.path}"
                    raise StoreError(f"{where} is damaged. Restore the log from a backup.") from error
        return events

    def _tip(self, session: str) -> tuple[int, bytes]:
        for span in reversed(self._spans(session, 1, LAST_SEQ)):
            for id, hash in self._query(
                "SELECT id, hash FROM events WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1", *span
            ):
                return id & LAST_SEQ, hash
        return 0, chain.GENESIS

    def head(self, session: str) -> int:
        return self._tip(session)[0]

    def snapshot(self, session: str) -> bytes | None:
        found = self._query("SELECT state FROM snapshots JOIN sessions ON session = id WHERE name = ?", session)
        return found[0][0] if found else None

    def sessions(self, *, status: str | None = None, limit: int | None = None, offset: int = 0) -> list[Row]:
        where, values = ("AND status = ?", [status]) if status else ("", [])
        sql = f"SELECT name, agent, status FROM sessions WHERE {UNSEEN} {where} ORDER BY id DESC LIMIT ? OFFSET ?"
        return [Row(*row) for row in self._query(sql, *values, -1 if limit is None else limit, offset)]

    def due(self, now: float, agents: Collection[str]) -> list[Row]:
        sql = f"SELECT name, agent, status, owner FROM sessions WHERE wake_at <= ? AND +agent {AMONG}"
        rows = self._query(sql, now, among(agents))
        free = {owner for owner in {row[3] for row in rows} if self._is_free(owner)}
        return [Row(*row[:3]) for row in rows if row[3] in free]

    def unread(self) -> list[Row]:
        sql = "SELECT name, agent, status FROM sessions WHERE id IN (SELECT session FROM inbox)"
        return [Row(*row) for row in self._query(sql)]

    def stalled(self, agents: Collection[str]) -> dict[str, int]:
        sql = f"SELECT name, stalled_at FROM sessions WHERE stalled_at IS NOT NULL AND agent {AMONG}"
        return dict(self._query(sql, among(agents)))

    def changed(self) -> bool:
        before, [(self._version,)] = self._version, self._query("PRAGMA data_version")
        return bool(before != self._version)

    def close(self) -> None:
        self._db.close()
        if self._presence is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._lock(self._owner))
            os.close(self._presence)
            self._presence = None
        if self.path == ":memory:":
            shutil.rmtree(self.folder, ignore_errors=True)


def among(values: Collection[str]) -> str:
    return encode(list(values)).decode()
