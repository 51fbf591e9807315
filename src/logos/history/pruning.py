"""Retention: whole sessions go once they are old and nothing needs them."""

from collections import defaultdict

from msgspec import Struct

from logos.events.event import EVALS, OWN, root_of
from logos.history import evaluations, reading
from logos.history.reading import updated
from logos.kernel import effects, relatives
from logos.session import load
from logos.store import Store


class Pruned(Struct):
    """`kept` says why each old session that stays does."""

    removed: list[str] = []
    events: int = 0
    kept: dict[str, str] = {}
    remaining: list[str] = []
    dry_run: bool = False


def prune(store: Store, before: float, dry_run: bool) -> Pruned:
    found = Pruned(dry_run=dry_run)
    families = defaultdict(list)
    for name in reading.everything(store):
        families[root_of(name)].append(name)
    needed: dict[str, str] = {}
    for root, names in reversed(families.items()):  # A fork is newer than what it needs.
        if not root.startswith(OWN) and all(updated(store, name) < before for name in names):
            events = sum(store.head(name) - reading.inherited(store, name) for name in names)
            why = needed.get(root) or next(filter(None, (in_use(store, name) for name in names)), "")
            why = why or writes_needed(store, root, names, before)
            if not (why or dry_run):
                why = remove(store, names, before)
            if not why:
                found.removed.insert(0, root)
                found.events += events
                continue
            found.kept[root] = why
        for name in names:
            needed |= {root_of(parent): f"its fork {root} needs it" for parent in reading.parents(store, name)}
    old = evaluations.older(store, before)
    evaluated = [*evaluations.made_of(store, found.removed), *old]
    found.removed += dict.fromkeys(EVALS + evaluations.name_of(name) for name in old)
    if found.removed and not dry_run:
        with store.transaction():
            evaluations.remove(store, evaluated)
        found.remaining = store.scrub()
    return found


def writes_needed(store: Store, root: str, names: list[str], before: float) -> str:
    """Why a fork must stay, if it must: without its record, a relative could repeat its writes unasked."""
    living = (
        other
        for other in store.family(root)
        if other != root and (updated(store, other) >= before or in_use(store, other))
    )
    sessions = (session for name in names if (session := load(store, name)).state.spec)
    if store.lineage(root) and (other := next(living, "")) and any(next(effects.own(one, 0), None) for one in sessions):
        return f"it has made writes that {other} could repeat"
    return ""


def remove(store: Store, names: list[str], before: float) -> str:
    """Delete a family while nobody can give it an input or fork it, or else say why not."""
    with store.transaction():
        store.shut_out()
        if any(store.inbox(name) or store.forks(name) or updated(store, name) >= before for name in names):
            return "it has just been used"
        for name in reversed(names):
            store.delete(name)
    return ""


def in_use(store: Store, name: str) -> str:
    """Why a session is still in use, if it is."""
    session = load(store, name)
    if store.inbox(name) or session.status in ("running", "waiting"):
        return "it is not finished"
    latest = relatives.intents(session, relatives.family(session)) if session.state.intents else {}
    for known in (known for known in latest.values() if known.holder is session and known.intent.is_unsettled):
        if known.intent.lost or store.lineage(root_of(name)):  # A fork's parent could still ask for it again.
            return f"the outcome of a write is unknown: logos settle {name} c{known.intent.call}"
    if session.wake_at is not None:
        return "it has a timer"
    return "" if session.state.agent or root_of(name) != name else "it has no agent, and may be a shared board or graph"
