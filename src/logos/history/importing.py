"""Importing a file, all or nothing: an export, or conversations from elsewhere."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from logos.events import chain
from logos.events.errors import UsageError
from logos.events.event import KIN, Event, Type
from logos.events.values import decode, encode
from logos.history import chats, diff, erasing, explain, exports, stats
from logos.history.exports import Copy
from logos.history.files import BadFile, values
from logos.history.matcher import Matcher
from logos.history.playing import Player
from logos.session import load
from logos.store import Sealed, Store, StoreError, Summary, open_store
from logos.store.writing import SNAPSHOT_EVENTS
from logos.workflows.patches import Logged


class Imported(Struct):
    """`new` is false for a session that the log had already, with these very events."""

    session: str
    events: int
    new: bool = True


Look = Callable[[Store, str], object]


def read(raw: bytes, source: str, session: str | None, now: float, look: Look) -> list[Copy]:
    """The sessions in a file. Conversations are named after `session` or the file, and numbered if there are many.

    `look` reads a session as the caller will.
    """
    groups = list(grouped(values(raw, source)))
    if not groups:
        raise BadFile(source, 1, "There is nothing in it.")
    if exports.is_export(groups[0][0][1]):
        copies = list(exports.copies(source, [value for group in groups for value in group]))
        try_out(source, copies, look)
        return renamed(copies, source, session)
    found = [chat for group in groups for chat in chats.chats(source, group)]
    stem = "".join(c if c.isprintable() and c not in f"{KIN}:" else "-" for c in os.path.basename(source))
    name = session or os.path.splitext(stem)[0][:100] or "imported"
    return [played(f"{name}-{n}" if found[1:] else name, chat, now) for n, chat in enumerate(found, 1)]


def grouped(found: Iterable[tuple[int, Any]]) -> Iterator[list[tuple[int, Any]]]:
    """The items of each outermost array, and each run of other values."""
    for is_array, run in itertools.groupby(found, lambda pair: isinstance(pair[1], list)):
        if is_array:
            yield from ([(line, item) for item in array] for line, array in run if array)
        else:
            yield list(run)


def try_out(source: str, copies: list[Copy], look: Look) -> None:
    """Read each session in a log of its own first.

    Anyone can make hashes fit, and one misshapen session would put `ls`, `stats` and `erase` out of use for all.
    """
    with contextlib.closing(open_store(":memory:")) as store:
        for step in (lambda copy: keep(store, source, [copy]), lambda copy: read_through(store, copy.name, look)):
            for copy in copies:
                try:
                    step(copy)
                except (*exports.MISSHAPEN, StoreError):
                    raise exports.misshapen(source, copy.line, copy.name) from None


def read_through(store: Store, name: str, look: Look) -> None:
    look(store, name)
    stats.Tally().add(store, name)
    diff.side(store, name, diff.entries(store, name), 0)
    Logged(load(store, name)).whole()
    erasing.Erasure(store, Matcher("any text")).look_through(name, is_shared=True)
    with contextlib.suppress(UsageError):  # Its model may not have been asked anything.
        explain.seen(store, name)


def renamed(copies: list[Copy], source: str, session: str | None) -> list[Copy]:
    if session not in (None, copies[0].name):
        if len(copies) > 1:
            problem = f"{source} holds {len(copies)} sessions, which may name one another, so they keep their names."
            raise UsageError(f"{problem} Import it without a name, into another log if need be.")
        copies[0].name = str(session)
    return copies


def played(name: str, chat: chats.Chat, now: float) -> Copy:
    session, head, sealed = Player(chat.source, name, now).play(chat), chain.GENESIS, []
    for event in session.fresh:
        sealed.append(seal(head, event))
        head = sealed[-1].hash
    return Copy(name, chat.line, sealed, Summary(session.state.agent, session.status))


def seal(previous: bytes, event: Event) -> Sealed:
    data, salt, content, digest = encode(event.data), None, None, b""
    if event.content is not None:
        salt, content = os.urandom(chain.SALT_BYTES), encode(event.content)
        digest = chain.digest(salt, content)
    hash = chain.link(previous, event, data, digest)
    return Sealed(event.seq, event.type, event.time, event.cause, data, hash, salt, content)


def keep(store: Store, source: str, copies: list[Copy]) -> list[Imported]:
    found = []
    with store.transaction():
        for copy in copies:
            last, is_new = copy.events[-1], not store.exists(copy.name)
            if is_new:
                lineage = shared(store, copy)
                store.restore(copy.name, copy.events[lineage[1] if lineage else 0 :], copy.summary, lineage=lineage)
                if last.seq > SNAPSHOT_EVENTS and (lease := store.claim(copy.name)):
                    # Or every look at a long session would fold all of it.
                    snapshot = load(store, copy.name).snapshot()
                    store.commit(lease, [], copy.summary, snapshot=snapshot, release=True)
            elif [event.hash for event in store.sealed(copy.name, last.seq, last.seq)] != [last.hash]:
                problem = f"The log has another session named {copy.name!r}."
                raise BadFile(source, copy.line, f"{problem} Give this one another name, or use another log.")
            found.append(Imported(copy.name, last.seq, is_new))
    return found


def shared(store: Store, copy: Copy) -> tuple[str, int] | None:
    """A fork points to its parent again, if that is here with the very same past."""
    for event in reversed(copy.events):
        parent: Any = decode(event.data).get("parent") if event.type == Type.SESSION_FORKED else None
        if isinstance(parent, str) and store.sealed(parent, 1, event.seq - 1) == copy.events[: event.seq - 1] != []:
            return parent, event.seq - 1
    return None
