"""Keeping a log: forks, copies and erasure. With reading, writing and finding, this is all that a store does."""

import os
import shutil
from abc import abstractmethod
from collections.abc import Collection, Iterable
from typing import Final

from logos.events import chain
from logos.events.chain import Sealed
from logos.events.errors import UsageError
from logos.events.event import CREATED, Event
from logos.events.values import decode
from logos.store import blobs
from logos.store.base import Summary
from logos.store.reading import LAST_SEQ
from logos.store.sharing import Sharing
from logos.store.writing import NEW_KEY, key_digest, slot

CACHES: Final = ("caches", "manifests")  # In the store's folder.


class Store(Sharing):
    @abstractmethod
    def reopen(self) -> "Store | None":
        """Another connection to the same log, for another thread. A log in memory has only one."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _forget_words(self) -> None: ...

    @abstractmethod
    def _compact(self) -> list[str]:
        """Overwrite what has been deleted. Returns what could not be reached."""

    def _create(self, session: str, parent: str | None, at: int, agent: str) -> int:
        # It points to whichever ancestor holds that event, so a fork needs only what it reads.
        holder = self._spans(parent, at, at)[0][0] if parent and at else None
        sql = "INSERT INTO sessions (name, parent, forked_at, agent) VALUES (?, ?, ?, ?)"
        made = self._query(f"{sql} ON CONFLICT DO NOTHING RETURNING id", session, holder, at or None, agent)
        if not made:
            raise UsageError(f"There is a session named {session!r} already. Choose another name.")
        self._query(NEW_KEY, made[0][0], key_digest(CREATED), None)
        return int(made[0][0])

    def fork(self, parent: str, at: int, session: str, agent: str, snapshot: bytes | None = None) -> None:
        """Make a session whose events up to `at` are its parent's. A `snapshot` of those saves folding them again."""
        id = self._create(session, parent, at, agent)
        self._index_vars(id, self.vars(parent))
        if snapshot:
            self._query("INSERT INTO snapshots VALUES (?, ?, ?)", id << 32 | slot(at), at, snapshot)

    def lineage(self, session: str) -> tuple[str, int] | None:
        """For a fork, the session that holds the event that it was forked at, and that event's seq."""
        sql = "SELECT p.name, s.forked_at FROM sessions s JOIN sessions p ON p.id = s.parent WHERE s.name = ?"
        return next(((name, at) for name, at in self._query(sql, session)), None)

    def forks(self, session: str) -> list[tuple[str, int]]:
        sql = "SELECT s.name, s.forked_at FROM sessions s JOIN sessions p ON p.id = s.parent WHERE p.name = ?"
        return [(name, at) for name, at in self._query(f"{sql} ORDER BY s.id", session)]

    def imported(self, session: str) -> int:
        """The last event that came from a file, or 0. What such an event names as code must not be run."""
        spans = self._spans(session, 1, None)
        found = ((self._query("SELECT imported FROM sessions WHERE id = ?", id)[0][0], end) for id, _, end in spans)
        return max((min(last, end) for last, end in found), default=0)

    def distrust(self, session: str) -> None:
        """Count all that a session has logged so far as having come from a file."""
        self._query("UPDATE sessions SET imported = ? WHERE name = ?", self.head(session), session)

    def sealed(self, session: str, first: int = 1, last: int | None = None) -> list[Sealed]:
        found = []
        for id, *header, references, content in self._rows(
            "type, time, cause, data, hash, salt, blobs, content", session, first, last
        ):
            try:
                whole, damage = self._rejoin(content, references), ""
            except Exception:
                whole, damage = None, "its content, or a blob that it refers to, is missing or altered"
            found.append(Sealed(id & LAST_SEQ, *header, whole, damage))  # type: ignore[call-arg]
        return found

    def _rejoin(self, remains: bytes | None, references: bytes | None) -> bytes | None:
        """Content with its blobs, which must be stored exactly as they would be today."""
        if references is None:
            return remains and blobs.unpacked(remains)
        assert remains is not None and references
        whole = blobs.join(remains, references, self._blob)
        content = decode(whole)
        if address := blobs.abridged(references):
            references, last = references[: -blobs.REFERENCE.size], references[-blobs.REFERENCE.size :]
            if blobs.abridgement(content, whole) != (last, self._blob(address)):
                raise ValueError("it is abridged to something else")
        if blobs.split(content, whole)[:2] != (remains, references):
            raise ValueError("it is cut in other places")
        return whole

    def restore(
        self,
        session: str,
        events: Iterable[Sealed],
        summary: Summary,
        *,
        lineage: tuple[str, int] | None = None,
        imported: bool = True,
    ) -> None:
        """Make a session from events exactly as another log stored them. With `lineage`, those after the fork."""
        parent, at = lineage or (None, 0)
        id, last, time = self._create(session, parent, at, summary.agent), 0, 0.0
        for last, type, time, cause, data, hash, salt, content, _ in events:
            references = None
            if content and len(content) >= blobs.PACKED_BYTES:
                content, references = self._stow(decode(content), content)
            self._insert("events", [(id << 32 | last, type, time, cause, data, hash, salt, references, content)])
            self._derive(id, [Event(session, last, type, time, cause, decode(data))])
        columns = "status = ?, wake_at = ?, stalled_at = ?, intents = ?, imported = ?, updated = ?"
        row = summary.status, summary.wake_at, last if summary.stalled else None, summary.intents, last * imported, time
        self._query(f"UPDATE sessions SET {columns} WHERE id = ?", *row, id)
        self._index_vars(id, self.vars(session))

    def erase(self, session: str, seqs: Collection[int]) -> None:
        """Drop these events' content, wherever it is held, and keep its digest. `scrub` then clears the traces."""
        for id, forked_at in self._lineage(session)[:1]:  # What a key was used for could confirm a guess.
            gone = {0, *seqs, *([forked_at + 1] if forked_at else ())}  # A dropped input has no event.
            keys = self._query("SELECT key, seq FROM keys WHERE session = ? AND digest IS NOT NULL", id)
            for key in (key for key, seq in keys if seq in gone):
                self._query("UPDATE keys SET digest = ? WHERE session = ? AND key = ?", b"", id, key)
        for seq in seqs:
            for event in self.sealed(session, seq, seq):
                if event.content is not None and event.salt:
                    sql = "UPDATE events SET salt = ?, blobs = NULL, content = NULL WHERE id = ?"
                    self._query(
                        sql, chain.digest(event.salt, event.content), self._spans(session, seq, seq)[0][0] << 32 | seq
                    )
        self.queue_for("logos:vars")
        for id, _ in self._lineage(session)[:1]:
            self._index_vars(id, self.vars(session))

    def delete(self, session: str) -> None:
        """Remove a session that has no forks."""
        if forks := self.forks(session):
            raise UsageError(f"{session} cannot be removed while its fork {forks[0][0]} needs it.")
        for id, _ in self._lineage(session)[:1]:
            for table in ("events", "snapshots"):
                self._query(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", id << 32, id << 32 | LAST_SEQ)
            self._query("UPDATE slots SET holder = '' WHERE session = ?", session)
            for table in ("marks", "waits", "vars", "keys", "inbox"):
                self._query(f"DELETE FROM {table} WHERE session = ?", id)
            self._query("DELETE FROM sessions WHERE id = ?", id)
        self._lineages.clear()
        self._unborn.clear()

    def scrub(self) -> list[str]:
        """Clear every trace of what was erased or deleted. Call it outside a transaction.

        Returns the places that could not be reached.
        """
        with self.transaction():
            self.queue_for("logos:blobs")
            rows = self._query("SELECT blobs FROM events WHERE blobs IS NOT NULL")
            needed = {address for (references,) in rows for _, address in blobs.REFERENCE.iter_unpack(references)}
            for (address,) in self._query("SELECT address FROM blobs"):
                if address not in needed:
                    self._query("DELETE FROM blobs WHERE address = ?", address)
            self.queue_for("logos:words")
            self._forget_words()
            self._query("UPDATE sessions SET indexed = 0 WHERE indexed > 0")
        self._drop_caches()
        return self._compact()

    def _drop_caches(self) -> None:
        for cache in CACHES:
            shutil.rmtree(os.path.join(self.folder, cache), ignore_errors=True)
