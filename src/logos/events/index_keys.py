"""Index keys: those under which an event can be found again, so that state need not remember it.

They derive from `data` alone. A store keeps them as an index, which answers as of any event.
"""

from collections.abc import Callable, Sequence
from typing import Final

from logos.events.data import Data
from logos.events.event import Event, Type

GAP: Final = "\x1f"  # No name may hold a control character.


def index_key(*parts: object) -> str:
    return GAP.join(map(str, parts))


def listings(id: str, type: str, source: str, target: str) -> list[str]:
    """Where an object or a relation of the graph is listed. Each key ends with its id."""
    if source:
        return [index_key("relation", type, id), index_key("from", source, type, id), index_key("to", target, type, id)]
    return [index_key("object", type, id)]


def _item(seq: int, data: Data) -> Sequence[str]:
    id = data["id"]
    listed = listings(id, data["type"], data.get("source", ""), data.get("target", "")) if "new" in data else []
    return [index_key("item", id), *listed]


def _requested(seq: int, data: Data) -> Sequence[str]:
    caller = data.get("caller")
    if caller is None or "follows" in data:
        return ()
    return [index_key("caller", caller) if isinstance(caller, str) else index_key("flow", caller, seq)]


def _finished(seq: int, data: Data) -> Sequence[str]:
    if "watch" in data:
        return [index_key("watch", key, data["member"]) for key in ("", *data["watch"])]
    return _requested(seq, data)


_KEYS: Final[dict[str, Callable[[int, Data], Sequence[str]]]] = {
    Type.AGENT_SET: lambda seq, data: ["agent"],
    Type.SESSION_ERASED: lambda seq, data: ["erased"],
    Type.TURN_STARTED: lambda seq, data: [index_key("turn", data["turn"])],
    Type.CALL_REQUESTED: _requested,
    Type.CALL_FINISHED: _finished,
    Type.GATE_TRACED: lambda seq, data: [index_key("traced", data["call"])],
    Type.GATE_REVIEWED: lambda seq, data: [index_key("review", data["of"])],
    Type.GRAPH_CHANGED: _item,
    Type.FLOW_PATCHED: lambda seq, data: [index_key("flow", data["flow"], seq)],
    Type.FLOW_ENDED: lambda seq, data: ["state"] if "state" in data else (),
    Type.CHILD_STARTED: lambda seq, data: [index_key("child", data["session"]), index_key("child", data["agent"])],
    Type.CHILD_REPORTED: lambda seq, data: [index_key("report", data["session"])],
}


def index_keys(event: Event) -> Sequence[str]:
    find = _KEYS.get(event.type)
    return find(event.seq, event.data) if find else ()
