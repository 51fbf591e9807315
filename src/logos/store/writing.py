"""Writing a log. Every write happens inside `transaction`, so many sessions share one sync to disk."""

import functools
import itertools
import os
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import Any, Final

from msgspec.structs import replace

from logos.events import chain
from logos.events.errors import Contradiction
from logos.events.event import Delivery, Event, Type, has_erased, is_users
from logos.events.index_keys import index_keys
from logos.events.values import canonical, encode, whole_numbers
from logos.store import blobs
from logos.store.base import Fenced, Lease, Row, Summary
from logos.store.reading import Reading

NEW_KEY: Final = "INSERT INTO keys (session, key, digest) VALUES (?, ?, ?)"
SNAPSHOT_EVENTS: Final = 256  # One snapshot is kept for each stretch this long, so any event is a short fold away.


class Writing(Reading):
    is_shared = False
    """Whether workers at several sites may use it."""

    poll_seconds = 0.06
    """How often to look for due work while nothing is known to have changed."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing, and durable once it ends."""

    @abstractmethod
    def _insert(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        """Add rows, at the latest before the next query or the commit."""

    @abstractmethod
    def _take(self, id: int) -> tuple[int, str] | None:
        """Own a session unless a live owner has it. Returns its new epoch and our name."""

    @abstractmethod
    def _holds(self, lease: Lease) -> bool: ...

    @abstractmethod
    def due(self, now: float, agents: Collection[str], limit: int = 1000) -> list[Row]:
        """These agents' sessions that need an owner, and have no live one."""

    @abstractmethod
    def changed(self) -> bool:
        """Whether anyone else may have written since this was last asked. Ask often."""

    @abstractmethod
    def _change(self, sql: str, rows: list[tuple[Any, ...]]) -> None:
        """Run a statement for each row, at the latest before the next query or the commit."""

    def queue_for(self, session: str) -> None:
        """Wait for other transactions that have done the same. SQLite's run one at a time anyway."""

    def shut_out(self) -> None:
        """Wait for all other transactions, and hold new ones off. Call it first in a short one."""

    def post(self, address: str, about: str, body: bytes) -> None:
        """In a shared store, leave a message, in place of an unread one about the same thing."""
        raise NotImplementedError

    def collect(self, addresses: Collection[str]) -> list[bytes]:
        raise NotImplementedError

    def _id(self, session: str, agent: str = "") -> int:
        if not self._lineage(session):
            sql = "INSERT INTO sessions (name, agent) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING id"
            for (id,) in self._query(sql, session, agent):
                self._lineages[session], self._unborn[session] = [(id, 0)], set()
        return self._lineage(session)[0][0]

    def deliver(self, delivery: Delivery) -> bool:
        """Put an input in an inbox, creating the session if need be. False if its key was seen before."""
        input = delivery.input
        id = self._id(delivery.session, input.data.get("agent", "") if input.type == Type.SESSION_CREATED else "")
        if delivery.key is not None:
            key, fresh = key_digest(delivery.key), None if delivery.digest else self._unborn.get(delivery.session)
            if fresh is not None:
                if delivery.key in fresh:
                    return False
                fresh.add(delivery.key)
                self._insert("keys", [(id, key, None, None)])
            elif not self._query(f"{NEW_KEY} ON CONFLICT DO NOTHING RETURNING 1", id, key, delivery.digest):
                self.repeats([delivery])
                return False
            input = replace(input, key=key) if delivery.digest else input
        is_creation = input.type == Type.SESSION_CREATED and input.content
        if is_creation and (delivery.session in self._unborn or not self.head(delivery.session)):
            self._insert("vars", var_rows(id, input.content.get("vars", {})))
        self._insert("inbox (session, input)", [(id, encode(input))])
        return True

    def repeats(self, deliveries: Sequence[Delivery]) -> int:
        """How many of one session's inputs it has had. Raises if the key of any was used for something else."""
        keyed = [(key_digest(one.key), one) for one in deliveries if one.key and one.digest]
        known: dict[bytes, bytes | None] = {}
        for id, _ in self._lineage(deliveries[0].session)[:1] if keyed else ():
            for first in range(0, len(keyed), 500):
                keys = [key for key, _ in keyed[first : first + 500]]
                sql = f"SELECT key, digest FROM keys WHERE session = ? AND key IN ({', '.join('?' * len(keys))})"
                known |= dict(self._query(sql, id, *keys))
        count = sum(key in known for key, _ in keyed)
        old = [one for key, one in keyed if key in known and known[key] is None]  # Format 1 kept no digest.
        said = self._said(old[0].session, {one.input.type for one in old}) if old else set()
        for key, one in keyed:
            digest = known.setdefault(key, one.digest)
            is_plain = one.input.type in (Type.MESSAGE_RECEIVED, Type.FLOW_REQUESTED) or is_users(one.input.type)
            if digest not in (None, one.digest) or (
                digest is None and is_plain and canonical(one.input.content) not in said
            ):
                what = "something that has been erased since" if digest == b"" else "something else"
                problem = f"The key {str(one.key).partition(':')[2]!r} has been used in {one.session} for {what}."
                raise Contradiction(f"{problem} Nothing was added. Use a new key for a new request.")
        return count

    def _said(self, session: str, types: set[str]) -> set[bytes]:
        queued = (input.content for _, input in self.inbox(session))
        return set(map(canonical, (*queued, *(event.content for event in self.read(session, 1, None, types)))))

    def logged_at(self, session: str, key: str) -> int:
        """The event that the input with this key became, or 0."""
        sql = "SELECT seq FROM keys JOIN sessions ON session = id WHERE name = ? AND key = ?"
        return next((seq or 0 for (seq,) in self._query(sql, session, key_digest(key))), 0)

    def remember(self, session: str, key: str) -> None:
        """Keep a new key with this transaction, so that `has_key` can tell later whether it was committed."""
        self._insert("keys", [(self._id(session), key_digest(key), None, None)])

    def has_key(self, session: str, key: str) -> bool:
        sql = "SELECT 1 FROM keys JOIN sessions ON session = id WHERE name = ? AND key = ?"
        return bool(self._query(sql, session, key_digest(key)))

    def claim(self, session: str) -> Lease | None:
        """Become the owner, unless a live one exists. Earlier leases stop working."""
        taken = self._take(id := self._id(session))
        seq, head = self._tip(session) if self._unborn.pop(session, None) is None else (0, chain.GENESIS)
        return taken and Lease(session, id, *taken, seq, head)

    def commit(
        self,
        lease: Lease,
        events: Sequence[Event],
        summary: Summary,
        *,
        taken: Sequence[int] = (),
        keyed: Sequence[tuple[bytes, int]] = (),
        snapshot: bytes | None = None,
        release: bool = False,
    ) -> None:
        """Append events, drop the inputs that were `taken`, and note which event each key became. Raises Fenced."""
        if not self._holds(lease):
            raise Fenced(f"Another runtime has taken over the session {lease.session}.")
        self._insert("events", [self._seal(lease, event) for event in events])
        self._derive(lease.id, events)
        if taken:
            self._change("DELETE FROM inbox WHERE id = ?", [(id,) for id in taken])
        if keyed:
            sql = "UPDATE keys SET seq = ? WHERE session = ? AND key = ?"
            self._change(sql, [(seq, lease.id, key) for key, seq in keyed])
        if snapshot:
            sql = "INSERT INTO snapshots VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET seq = ?, state = ?"
            id = lease.id << 32 | slot(lease.seq, len(events))
            self._change(sql, [(id, lease.seq, snapshot, lease.seq, snapshot)])
        if release or summary != lease.summary:  # Most steps change none of this, and write one page.
            lease.summary = summary
            columns = "agent = ?, status = ?, wake_at = ?, stalled_at = ?, intents = ?, owner = ?"
            columns += ", updated = coalesce(?, updated)"
            stalled_at, owner = lease.seq if summary.stalled else None, None if release else lease.owner
            row = *summary[:3], stalled_at, summary.intents, owner, float(events[-1].time) if events else None, lease.id
            self._change(f"UPDATE sessions SET {columns} WHERE id = ?", [row])

    def _derive(self, id: int, events: Sequence[Event]) -> None:
        """Keep the indexes in step with a session's new events."""
        if rows := [(id, key.encode(), event.seq) for event in events for key in dict.fromkeys(index_keys(event))]:
            self._insert("marks", rows)
        for event in events:
            if event.type == Type.WAIT_OPENED:
                self._insert("waits", [(id, event.seq, str(event.data["kind"]), float(event.time))])
            elif event.type == Type.WAIT_CLOSED:  # Not with `_change`, which may overtake the insert.
                self._query("DELETE FROM waits WHERE session = ? AND seq = ?", id, event.data["wait"])
            elif event.type == Type.SESSION_FORKED:
                self._query("DELETE FROM waits WHERE session = ?", id)
            elif event.type == Type.SESSION_VARS and event.content:
                self._index_vars(id, event.content["vars"])

    def _index_vars(self, id: int, vars: Mapping[str, Any]) -> None:
        self._query("DELETE FROM vars WHERE session = ?", id)
        self._insert("vars", var_rows(id, vars))

    @functools.cached_property
    def _salts(self) -> Iterator[bytes]:
        """Drawn many at a time, since each call to the system lets another thread in."""
        size, draws = chain.SALT_BYTES, map(os.urandom, itertools.repeat(4096))
        return (drawn[at : at + size] for drawn in draws for at in range(0, len(drawn), size))

    def _seal(self, lease: Lease, event: Event) -> tuple[Any, ...]:
        assert event.seq == lease.seq + 1, f"{lease.session} would have a gap before event {event.seq}"
        data, salt, references, content, digest = encode(event.data), None, None, None, b""
        if event.content is not None:
            content, salt = encode(event.content), next(self._salts)
            digest = chain.digest(salt, content)
            content, references = self._stow(event.content, content)
        lease.seq, lease.head = event.seq, chain.link(lease.head, event, data, digest)
        id = lease.id << 32 | event.seq
        return id, event.type, event.time, event.cause, data, lease.head, salt, references, content

    def _stow(self, content: Any, encoded: bytes) -> tuple[bytes, bytes | None]:
        """Content as it is stored, and its references to blobs."""
        if len(encoded) < blobs.LARGE_BYTES:
            return blobs.packed(encoded), None
        remains, references, bodies = blobs.split(content, encoded)
        last, short = blobs.abridgement(content, encoded)
        if address := last and blobs.abridged(last):
            references, bodies[address] = references + last, short
        self._keep_blobs()
        for address, body in bodies.items():
            if not self._query("SELECT 1 FROM blobs WHERE address = ?", address):
                self._query("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", address, blobs.pack(body))
        return remains, references

    def _keep_blobs(self) -> None:
        """Stop a sweep from deleting a blob that this transaction is about to refer to."""


def slot(seq: int, added: int = 0) -> int:
    """A stretch keeps its first snapshot and its latest, so that a session which goes on leaves no gap behind."""
    offset = seq % SNAPSHOT_EVENTS
    return seq - offset + (offset > 0 and offset >= added)


def var_digest(key: str, value: Any) -> bytes:
    """A var may be of any size and type, and its digest is not. It could confirm a guess, so erasure removes it."""
    return sha256(canonical(whole_numbers([key, value]))).digest()[:16]


def var_rows(id: int, vars: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    return [(id, var_digest(*pair)) for pair in vars.items() if not has_erased(list(pair))]


def key_digest(key: str) -> bytes:
    """A caller's key may be personal, and outlives any erasure."""
    return sha256(key.encode()).digest()[:16]
