"""Where evaluations keep their work, so that erasing and pruning can find it by name.

`logos:eval:NAME` has an evaluation's report, and `logos:eval:NAME:CASE:PART` all that it made of one case.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from hashlib import sha256
from typing import Final

from logos.events.event import EVALS, Event, root_of
from logos.events.values import encode
from logos.history import reading
from logos.store import Filter, Store

SEARCH: Final = "improve-"  # Begins the name of one whose candidates were made from its cases.


def digest(*parts: object) -> str:
    return sha256(encode(parts)).hexdigest()[:16]


def part(evaluation: str, case: str, what: str) -> str:
    return f"{EVALS}{evaluation}:{digest(case)}:{what}"


def name_of(session: str) -> str:
    return session.split(":")[2]


def kept(store: Store, prefix: str = EVALS) -> list[str]:
    """Newest first."""
    return [row.name for row in store.sessions(Filter(name=prefix), inner=True) if row.name.startswith(prefix)]


def made_of(store: Store, sources: Collection[str], holds: Callable[[Event], bool] | None = None) -> list[str]:
    """All that was made of these sessions, and of any case with an event that `holds` something."""
    names, cases = kept(store), {digest(root_of(source)) for source in sources}
    gone: set[tuple[str, ...]] = set()
    for name in names:
        evaluation, *case = name.split(":")[2:4]
        is_made = name in sources or not cases.isdisjoint(case) or (store.lineage(name) or [""])[0] in sources
        if is_made or (holds and any(map(holds, reading.walk(store, name)))):
            gone.add((evaluation,) if evaluation.startswith(SEARCH) else (evaluation, *case))
    return [name for name in names if (name_of(name),) in gone or tuple(name.split(":")[2:4]) in gone]


def older(store: Store, before: float) -> list[str]:
    """The sessions of the evaluations that have done nothing since."""
    members = defaultdict(list)
    for name in kept(store):
        members[name_of(name)].append(name)
    # A copy of a case has its original's times, so one that has nothing else has only just begun.
    own = {key: [name for name in names if not store.imported(name)] for key, names in members.items()}
    old = (key for key, names in own.items() if names and all(reading.updated(store, n) < before for n in names))
    return [name for key in old for name in members[key]]


def remove(store: Store, names: Iterable[str]) -> None:
    """Call it in a transaction."""
    for name in names:
        store.delete(name)
