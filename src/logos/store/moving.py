"""Copying a whole log to another store, all or nothing."""

from collections.abc import Callable, Iterator

import msgspec

from logos.events import chain
from logos.events.chain import Sealed
from logos.events.errors import LogosError, UsageError
from logos.store.base import Summary
from logos.store.finding import PAGE
from logos.store.keeping import Store


def move(source: Store, target: Store, progress: Callable[[int, int], None]) -> tuple[int, int]:
    """Returns how many sessions and events were copied. Nobody can write to the source meanwhile."""
    with source.transaction(), target.transaction():
        if target.sessions(limit=1, inner=True):
            raise UsageError(f"{target.label} has sessions already. Migrate to a database that has none.")
        if busy := source.in_flight():
            problem = f"The session {busy[0]} has a call open, whose receipt is beside {source.label}."
            raise UsageError(f"{problem} Stop its worker, let `logos resume` finish it, and migrate then.")
        target.charge(dict(source._query("SELECT key, amount FROM totals")))
        for row in source._query("SELECT * FROM slots"):
            target._query(f"INSERT INTO slots VALUES ({', '.join('?' * len(row))})", *row)
        names, events = [row.name for row in reversed(source.sessions(inner=True))], 0
        for done, name in enumerate(names, 1):
            copy(source, target, name)
            events += compare(source, target, name)
            progress(done, len(names))
    return len(names), events


def pages(store: Store, name: str, after: int) -> Iterator[Sealed]:
    while page := store.sealed(name, after + 1, after + PAGE):
        yield from page
        after += PAGE


def copy(source: Store, target: Store, name: str) -> None:
    sql = "SELECT id, imported, agent, status, wake_at, stalled_at IS NOT NULL, intents FROM sessions WHERE name = ?"
    [(old, imported, *summary)] = source._query(sql, name)
    lineage = source.lineage(name)
    summary[-1] = None if summary[-1] is None else bool(summary[-1])
    target.restore(name, pages(source, name, lineage[1] if lineage else 0), Summary(*summary), lineage=lineage)
    new = target._id(name)
    target._query("UPDATE sessions SET imported = ? WHERE id = ?", imported, new)
    target._query("DELETE FROM keys WHERE session = ?", new)
    keys = source._query("SELECT key, digest, seq FROM keys WHERE session = ?", old)
    target._insert("keys", [(new, *key) for key in keys])
    target._insert("inbox (session, input)", [(new, msgspec.json.encode(input)) for _, input in source.inbox(name)])
    target._index_vars(new, source.vars(name))  # They may be in its inbox still.
    folds = source._query(
        "SELECT id, seq, state FROM snapshots WHERE id BETWEEN ? AND ?", old << 32, (old + 1 << 32) - 1
    )
    target._insert("snapshots", [(id + (new - old << 32), seq, state) for id, seq, state in folds])


def compare(source: Store, target: Store, name: str) -> int:
    """Read the copy back, and check it against the original and against its own chain."""
    lineage, count = source.lineage(name), 0
    after = lineage[1] if lineage else 0
    head, copies = target.sealed(name, after, after)[0].hash if after else chain.GENESIS, pages(target, name, after)
    for count, event in enumerate(pages(source, name, after), 1):
        if event != next(copies, None) or event.seq != after + count or not chain.follows(head, event):
            raise LogosError(
                f"Event {after + count} of {name} does not verify, so nothing was copied. See `logos verify`."
            )
        head = event.hash
    return count
