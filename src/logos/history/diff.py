"""Two sessions side by side: what was said, called and answered, whatever the ids and times."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from logos.events.event import KIN, Event, Type, is_users
from logos.events.values import canonical
from logos.history import reading, wording
from logos.history.stats import stats
from logos.history.timeline import unreal
from logos.session import load
from logos.store import Store
from logos.workflows.items import Item
from logos.workflows.patches import Logged


class Entry(Struct, omit_defaults=True):
    """A `message`, a `reply` of the model, a `call` with its result, an `event` of the user's, a `change`
    to the graph, how a `flow` ended, or a turn's `end`.

    A sub-agent's calls follow the call that started it, each with its `session`. `unreal` marks a result that was
    `rehearsed` or `recorded`.
    """

    seq: int
    kind: str
    name: str = ""
    args: Any = None
    status: str = ""
    value: Any = None
    repeats: str = ""  # The session that had made the same write, so that this is a second.
    unreal: str = ""
    session: str = ""


class Side(Struct):
    """`parts_at` is the seq of its first entry that the other side lacks. The figures are those of `stats`."""

    session: str
    status: str
    parts_at: int | None
    answer: Any
    steps: int
    calls: int
    tokens: int
    usd: float
    seconds: float
    unpriced: int
    rehearsal: bool


class Pair(Struct):
    a: Entry | None
    b: Entry | None
    same: bool


class Unlike(Struct):
    """An object or a relation that only one graph has, or that has other data in each."""

    id: str
    a: Item | None
    b: Item | None
    changes: list[str]


class Setting(Struct):
    name: str
    a: Any
    b: Any


class Diff(Struct):
    """`shared` entries come before the two part, and `pairs` after.

    `agent` says in words how their latest agents differ, and `settings` has those values.
    """

    same: bool
    shared: int
    a: Side
    b: Side
    pairs: list[Pair]
    agent: list[str]
    graph: list[Unlike]
    settings: list[Setting]


def diff(store: Store, a: str, b: str) -> Diff:
    left, right = (entries(store, name) for name in (a, b))
    keys = [[canonical(msgspec.structs.astuple(entry)[1:-2]) for entry in side] for side in (left, right)]
    edits = list(wording.edits(*keys))
    shared = edits[0][0] if edits else len(left)
    pairs: list[Pair] = []
    for (i, j, k, m), following in zip_longest(edits, edits[1:]):
        pairs += [Pair(x, y, False) for x, y in zip_longest(left[i:j], right[k:m])]
        pairs += [Pair(x, y, True) for x, y in zip(left[j : following and following[0]], right[m:], strict=False)]
    (one, before), (other, after) = side(store, a, left, shared), side(store, b, right, shared)
    unlike = list(graphs(store, a, b))
    settings = [
        Setting(name, *(None if value is wording.ABSENT else value for value in both))
        for name, *both in wording.differences("", before, after)
    ]
    told = list(wording.values("", before, after))
    return Diff(not (edits or unlike), shared, one, other, pairs, told, unlike, settings)


def graphs(store: Store, a: str, b: str) -> Iterator[Unlike]:
    ours, theirs = ({item.id: item for item in Logged(load(store, name)).whole()} for name in (a, b))
    for id in sorted(ours | theirs):
        x, y = ours.get(id), theirs.get(id)
        if not (x and y):
            yield Unlike(id, x, y, [f"only in {a if x else b}"])
        elif changes := [*wording.values("type", x.type, y.type), *wording.values("", x.data, y.data)]:
            yield Unlike(id, x, y, changes)


def entries(store: Store, name: str) -> list[Entry]:
    reading.head(store, name)
    below: dict[int, str] = {}
    found = []
    for entry in list(_entries(store, name, below)):
        found.append(entry)
        if store.head(child := below.get(entry.seq, "")):
            calls = (call for call in entries(store, child) if call.kind == "call")
            found += [
                replace(call, session=call.session or child, unreal=entry.unreal or call.unreal) for call in calls
            ]
    return found


def child_of(store: Store, result: Event) -> str:
    """The child whose work a recorded result stands for."""
    while "recorded" in result.data and (forks := store.read(result.session, 1, result.seq, {Type.SESSION_FORKED})):
        if not (found := store.read(forks[-1].data["parent"], result.data["recorded"], result.data["recorded"])):
            break
        [result] = found
    return result.data.get("child", "")


def _entries(store: Store, name: str, below: dict[int, str]) -> Iterator[Entry]:
    """It fills `below` with the child of each call that has one."""
    open_calls: dict[int, Entry] = {}
    for event in reading.walk(store, name):
        data, content, kind = event.data, event.content, event.data.get("kind")
        if is_users(event.type):
            yield Entry(event.seq, "event", event.type, value=content)
        elif event.type == Type.MESSAGE_RECEIVED:
            yield Entry(event.seq, "message", value=content.get("text"), args=content.get("images"))
        elif event.type == Type.CALL_REQUESTED and kind in ("tool", "undo"):
            label = data["name"] if kind == "tool" else f"undo of {data['name']}"
            open_calls[event.seq] = Entry(event.seq, "call", label, content and content.get("args"), "open")
            yield open_calls[event.seq]  # In the order made, since parallel calls end in any order.
        elif event.type == Type.CALL_MATCHED and data["call"] in open_calls:
            open_calls[data["call"]].repeats = data["repeats"][0][0] if "repeats" in data else ""
        elif event.type == Type.CALL_FINISHED and (call := open_calls.pop(data["call"], None)):
            call.status, call.value = data["status"], content.get("value" if data["status"] == "ok" else "error")
            call.unreal = unreal(event)
            if "recorded" in data:
                below[call.seq] = child_of(store, event)
        elif event.type == Type.CHILD_STARTED and data["session"].endswith(f"{KIN}{event.cause}"):
            below[event.cause or 0] = data["session"]
        elif event.type == Type.CALL_FINISHED and kind == "model" and content.get("text"):
            yield Entry(event.seq, "reply", value=content["text"], unreal=unreal(event))
        elif event.type == Type.FLOW_REQUESTED:
            yield Entry(event.seq, "message", data["name"], value=content.get("args"))
        elif event.type == Type.GRAPH_CHANGED:
            yield Entry(event.seq, "change", data["id"], value=content["data"] if content else "removed")
        elif event.type == Type.FLOW_ENDED and (data["status"] != "done" or "value" in (content or ())):
            told = content and content.get("value" if data["status"] == "done" else "error")
            yield Entry(event.seq, "flow", data["name"], status=data["status"], value=told)
        elif event.type == Type.TURN_ENDED and data["status"] != "done":
            yield Entry(event.seq, "end", status=data["status"], value=content and content.get("error"))


def side(store: Store, name: str, found: list[Entry], shared: int) -> tuple[Side, dict[str, Any]]:
    """A session's totals, and its agent."""
    session = load(store, name)
    spent, agent = stats(store, name), {}
    if session.state.spec:
        index = session.index
        agent = msgspec.to_builtins(index.settings) | {"instructions": index.settings.instructions}
        agent["tools"] = {offer.name: offer.description for offer in index.request.tools}
        agent["model"] = ", ".join(agent.pop("route", ()))
    answer = session.output
    if answer is None and session.status == "done":  # As an imported conversation that ends with the user.
        answer = next((entry.value for entry in reversed(found) if entry.kind == "reply"), None)
    parts_at = next((e.seq for e in found[shared::-1] if not e.session), None) if shared < len(found) else None
    totals = spent.steps, spent.calls, spent.tokens, spent.usd, spent.seconds, spent.unpriced
    return Side(name, session.status, parts_at, answer, *totals, session.state.rehearsal), agent
