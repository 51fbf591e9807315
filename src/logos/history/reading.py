"""Choosing sessions, and reading them in bounded memory."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Final

from logos.events.errors import NotFound, UsageError
from logos.events.event import EVALS, KIN, Event, Type
from logos.events.scopes import mark
from logos.session import PAGE
from logos.store import Filter, Store

Names = str | Iterable[str] | None
PLUGINS: Final = "logos:plugins:"  # These logs tell a runtime what code to start, so they never travel.


class Nothing:
    """The reader of a session that is held in memory from its first event."""

    def read(
        self,
        session: str,
        first: int = 1,
        last: int | None = None,
        types: Collection[str] | None = None,
        abridged: bool = False,
    ) -> list[Event]:
        return []

    def latest(self, session: str, key: str, at: int) -> int:
        return 0

    def keys(self, session: str, prefix: str, at: int) -> list[str]:
        return []


def head(store: Store, name: str, at: int | None = None) -> int:
    """The seq of the last event of a session that has to exist, and to have the event `at`."""
    if not isinstance(name, str) or not name.isprintable():
        raise UsageError(f"A session's name is printable text, and {name!r:.60} is not.")
    if not (last := store.head(name)):
        raise NotFound(name, [row.name for row in store.sessions(limit=1000)])
    if at is not None and not (type(at) is int and 1 <= at <= last):
        raise UsageError(f"{name} has events 1 to {last}, so it has no event {at!r}.")
    return last


def everything(store: Store) -> list[str]:
    """Oldest first, so a fork follows its parent. What evaluations keep is no part of it."""
    return [row.name for row in reversed(store.sessions(inner=True)) if not row.name.startswith(EVALS)]


def family(store: Store, name: str) -> list[str]:
    return [name, *(row.name for row in store.kin(name) if store.head(row.name))]


def having(store: Store, vars: Mapping[str, Any]) -> list[str]:
    """The sessions with these vars, their boards and their memories, oldest first."""
    found = (row.name for row in reversed(store.sessions(Filter(vars=vars), inner=True)))
    roots = [name for name in found if KIN not in name and not name.startswith(EVALS) and store.head(name)]
    marks = {mark(vars), *(mark_of(store, name, vars) for name in roots)}
    boards = (name for name in everything(store) if name[name.rfind("@") :] in marks and not store.vars(name))
    return [member for name in (*roots, *boards) for member in family(store, name)]


def mark_of(store: Store, name: str, vars: Mapping[str, Any]) -> str:
    """That of the session's own scope, if that is narrower than these vars, as one user's is than a tenant's."""
    scoped = store.read(name, 1, 1)[0].data.get("scoped", [])
    own = store.vars(name) if vars.keys() < set(scoped) else {}
    return mark({key: own[key] for key in scoped if key in own})


def chosen(store: Store, names: Names) -> list[str]:
    """These sessions with their children and boards, or else all."""
    if names is None:
        return [name for name in everything(store) if store.head(name) and not name.startswith(PLUGINS)]
    given = [names] if isinstance(names, str) else names
    return list(dict.fromkeys(member for name in given if head(store, name) for member in family(store, name)))


def updated(store: Store, name: str) -> float:
    last = store.head(name)
    return store.read(name, last, last)[0].time if last else 0.0


def inherited(store: Store, name: str) -> int:
    """How many of a session's events are another's."""
    return (store.lineage(name) or ("", 0))[1]


def parents(store: Store, name: str) -> set[str]:
    """The session that holds a fork's past, and the one whose recording answers it."""
    if not (lineage := store.lineage(name)):
        return set()
    own = store.read(name, lineage[1] + 1, lineage[1] + 1, {Type.SESSION_FORKED})
    return {lineage[0], *(event.data["parent"] for event in own)}


def walk(store: Store, name: str, first: int = 1, types: Collection[str] | None = None) -> Iterator[Event]:
    """The events that a session has now, however many it gains meanwhile."""
    last, page = store.head(name), PAGE // 10  # Any event may hold a picture.
    for start in range(first, last + 1, page):
        yield from store.read(name, start, min(start + page - 1, last), types)


def is_input(event: Event) -> bool:
    """Whether an event came from outside. Every other one was decided."""
    return event.cause is None or (event.type in (Type.CALL_FINISHED, Type.CALL_LOST) and "attempt" in event.data)
