"""Reading a graph, and drafting changes to it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from logos.events.errors import UsageError
from logos.events.index_keys import GAP, index_key, listings
from logos.events.values import normalise
from logos.workflows.items import Change, Conflict, Item, applied


class Source(Protocol):
    def item(self, id: str) -> Item | None:
        """The last version, even if it is a removal."""

    def listed(self, prefix: str) -> list[Item]:
        """The items that have been listed under an index key with this prefix. Some may have changed since."""


class Held:
    """A source in memory."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self.items = {item.id: item for item in items}
        self._listed: dict[str, dict[str, None]] = {}
        self._unlisted = list(self.items.values())  # Most are never asked for by anything but their id.

    def add(self, item: Item) -> None:
        self.items[item.id] = item
        self._unlisted.append(item)

    def item(self, id: str) -> Item | None:
        return self.items.get(id)

    def listed(self, prefix: str) -> list[Item]:
        while self._unlisted:
            for listing in prefixes(item := self._unlisted.pop()):
                self._listed.setdefault(listing, {})[item.id] = None
        return [self.items[id] for id in self._listed.get(prefix, ())]


def prefixes(item: Item) -> Iterator[str]:
    for key in listings(item.id, item.type, item.source, item.target):
        parts = key.split(GAP)
        yield from (index_key(*parts[:length], "") for length in range(1, len(parts)))


class Graph:
    """Typed, versioned objects and the relations between them. Lists are in the order of their ids."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def get(self, id: str) -> Item | None:
        """The object or relation with this id, if there is one."""
        item = self._source.item(id)
        return None if item is None or item.removed else item

    def _find(self, *parts: str | None) -> list[Item]:
        prefix = index_key(*(part for part in parts if part), "")
        found = {item.id: item for item in self._source.listed(prefix) if not item.removed and prefix in prefixes(item)}
        return [found[id] for id in sorted(found)]

    def objects(self, type: str | None = None, where: Callable[[Item], Any] | None = None, **fields: Any) -> list[Item]:
        """Those of a type, that satisfy `where`, and whose data has these values."""
        found = [item for item in self._find("object", type) if all(item.data.get(k) == v for k, v in fields.items())]
        return [item for item in found if where(item)] if where else found

    def relations(self, type: str | None = None, *, source: str | None = None, target: str | None = None) -> list[Item]:
        """The relations that have the given type and ends."""
        if source:
            return [item for item in self._find("from", source, type) if target in (None, item.target)]
        return self._find("to", target, type) if target else self._find("relation", type)

    def around(self, id: str, depth: int = 1, types: Sequence[str] = ()) -> "Graph":
        """The part within `depth` relations of an object, in either direction, keeping to objects of some types."""
        found = {id: start} if (start := self.get(id)) else {}
        relations, edge = dict[str, Item](), list(found)
        for _ in range(depth):
            touching = [r for at in edge for r in (*self.relations(source=at), *self.relations(target=at))]
            relations |= {relation.id: relation for relation in touching}
            ends = map(self.get, {end for r in touching for end in (r.source, r.target)} - found.keys())
            new = {item.id: item for item in ends if item and (not types or item.type in types)}
            found, edge = found | new, list(new)
        inside = [r for r in relations.values() if r.source in found and r.target in found]
        return Graph(Held([*found.values(), *inside]))

    def paths(self, *shape: str, through: str | None = None) -> list[tuple[Item, ...]]:
        """Every run of objects and relations with these types in turn, or those `through` one item.

        In `paths("claim", "supports", "thesis")` the relation points right. `"<supports"` points left, and
        `"*"` is any type.
        """
        if len(shape) % 2 == 0:
            raise UsageError(
                'A shape has objects\' and relations\' types in turn, as in "claim", "supports", "thesis".'
            )
        if through is None:
            seeds = [(0, item) for item in self.objects(None if shape[0] == "*" else shape[0])]
        else:
            item = self.get(through)
            places = range(bool(item.source), len(shape), 2) if item else ()
            seeds = [(at, item) for at in places if item and shape[at].lstrip("<") in ("*", item.type)]
        walked = (
            (*left[::-1], seed, *right)
            for at, seed in seeds
            for left in self._walk(seed, shape, at, -1)
            for right in self._walk(seed, shape, at, 1)
        )
        found = {tuple(item.id for item in path): path for path in walked}
        return [found[ids] for ids in sorted(found) if len(set(ids)) == len(shape)]

    def _walk(self, item: Item, shape: Sequence[str], at: int, way: int) -> Iterator[tuple[Item, ...]]:
        if not 0 <= at + way < len(shape):
            yield ()
            return
        wanted = None if (name := shape[at + way].lstrip("<")) == "*" else name
        forward = (way > 0) != shape[at if at % 2 else at + way].startswith("<")
        if at % 2:
            end = self.get(item.target if forward else item.source)
            steps = [end] if end and wanted in (None, end.type) else []
        else:
            steps = self.relations(wanted, source=item.id) if forward else self.relations(wanted, target=item.id)
        for step in steps:
            yield from ((step, *rest) for rest in self._walk(step, shape, at + way, way))

    def __iter__(self) -> Iterator[Item]:
        return iter([*self.objects(), *self.relations()])

    def json(self) -> dict[str, list[dict[str, Any]]]:
        """Plain values, as for a prompt."""
        return {"objects": normalise(self.objects()), "relations": normalise(self.relations())}


class Overlay:
    """A source with changes on top. They are worked out only when something is read, since that costs a query."""

    def __init__(self, base: Source) -> None:
        self._base, self._held = base, Held()
        self._pending: list[Change] = []

    def add(self, changes: Iterable[Change]) -> None:
        self._pending += changes

    def hold(self, item: Item) -> None:
        self._held.add(item)

    def _settle(self) -> None:
        pending, self._pending = self._pending, []
        for change in pending:
            for item in consequences(change, self.item(change.key), self):
                self.hold(item)

    def item(self, id: str) -> Item | None:
        if self._pending:
            self._settle()
        return self._held.item(id) or self._base.item(id)

    def listed(self, prefix: str) -> list[Item]:
        self._settle()
        unchanged = [item for item in self._base.listed(prefix) if item.id not in self._held.items]
        return unchanged + self._held.listed(prefix)


def consequences(change: Change, last: Item | None, source: Source) -> list[Item]:
    """The versions that a change makes. An object takes its relations with it. Raises Conflict."""
    item = applied(change, last)
    if item is None:
        return []
    graph = Graph(source)
    if item.removed and not item.source:
        touching = {r.id: r for r in (*graph.relations(source=item.id), *graph.relations(target=item.id))}
        return [*filter(None, (applied(Change(r.id, remove=True), r) for r in touching.values())), item]
    for end in (item.source, item.target) if item.source and not item.removed else ():
        if (found := graph.get(end)) is None or found.source:
            raise Conflict(f"{item.id} needs an object {end}. Add that first.")
    return [item]


class Draft(Graph):
    """A flow's graph. It reads its own changes at once; they commit together when the flow ends, or not at all."""

    def __init__(self, base: Source) -> None:
        self.changes: list[Change] = []
        self._rebase(base)

    def _rebase(self, base: Source) -> None:
        self._source = self._overlay = Overlay(base)
        self._overlay.add(self.changes)

    def _change(self, change: Change, data: Any = None) -> str:
        change.data = normalise(data or {})
        if not (isinstance(change.data, dict) and all(isinstance(n, str) for n in (change.id, change.type))):
            raise UsageError("An item's id and type are strings, and its data is a dict or a pydantic model.")
        self.changes.append(change)
        self._overlay.add([change])
        return change.key

    def put(
        self, id: str, data: Any = None, *, type: str = "", version: int | None = None, replace: bool = False
    ) -> str:
        """Create an object or update its fields. A pydantic model as `data` names the type."""
        named = data.__class__.__name__ if hasattr(data, "model_dump") else ""
        return self._change(Change(id, type or named, version=version, replace=replace), data)

    def relate(self, source: str, type: str, target: str, data: Any = None, *, version: int | None = None) -> str:
        return self._change(Change("", type, version=version, source=source, target=target), data)

    def remove(self, id: str, *, version: int | None = None) -> None:
        self._change(Change(id, version=version, remove=True))
