"""Making a fork in the store: a pointer to its parent's past, and to its team's board as that stood."""

import bisect
import os
from typing import Any, Final

from logos.events.data import Data
from logos.events.event import KIN, Delivery, Event, Input, Type, is_erased, is_users
from logos.history import reading
from logos.kernel.session_log import UNKNOWN_TOOL
from logos.session import Session, load
from logos.store import Store

# When the core logs one of these, it is not done yet.
UNFINISHED: Final = (
    Type.GRAPH_CHANGED, Type.GRAPH_PROMOTED, Type.TIMER_SET, Type.CHILD_STARTED, Type.MESSAGE_RECEIVED, Type.BOARD_SEEN
)  # fmt: skip


def branch(
    store: Store,
    past: Session,
    name: str,
    agent: str,
    data: Data,
    content: Any,
    key: str | None = None,
    digest: bytes | None = None,
) -> list[str]:
    """Fork a session as it is folded, inside a transaction. Returns the fork and its board, if it has one."""
    complete(store, past, data.get("call", 0))
    source, at = past.name, past.state.seq
    data = {"id": os.urandom(12).hex(), "parent": source, **data}
    if past.state.spec and is_erased(past.read(past.state.spec)):
        data["renew"] = True
    store.fork(source, at, name, agent, past.snapshot())
    store.deliver(Delivery(name, Input(Type.SESSION_FORKED, data, content), key, digest))
    if lost := erased_later(store, source, at):
        if is_erased(past.read(past.state.vars)):
            store.deliver(Delivery(name, Input(Type.SESSION_VARS, {}, {"vars": load(store, source).vars})))
        store.deliver(Delivery(name, Input(Type.SESSION_ERASED, {"events": lost})))
    return [name, *branch_board(store, f"{source}{KIN}board", past.read(at).time, name)]


def branch_board(store: Store, board: str, time: float, owner: str) -> list[str]:
    """Give a session a fork of a board as that stood at a time, if it existed then."""
    seq = bisect.bisect(range(1, store.head(board) + 1), time, key=lambda n: store.read(board, n, n)[0].time)
    return branch(store, load(store, board, seq), f"{owner}{KIN}board", "", {"live": True}, None) if seq else []


def complete(store: Store, past: Session, replaced: int) -> None:
    """Fold on to the end of a patch, a flow's step or a reply's calls. Half of one would be lost, or done twice."""
    while (following := store.read(past.name, past.state.seq + 1, past.state.seq + 1)) and continues(past, *following):
        if replaced and following[0].data.get("call") == replaced:
            break
        past.fold(following[0])


def continues(past: Session, event: Event) -> bool:
    last = past.read(past.state.seq)
    if reading.is_input(event) or reading.is_input(last):
        return False
    if past.flows.result and (last.type.startswith(("flow.", "call.")) or last.type == Type.TURN_ENDED):
        return True
    if last.type == Type.FLOW_ENDED:
        return event.type == Type.TURN_ENDED and event.cause == last.seq
    if last.type.startswith("call.") and "number" in (asked := past.read(last.data.get("call", last.seq))).data:
        is_refusal = asked is last and event.data.get("name") == UNKNOWN_TOOL
        return is_refusal or ("number" in event.data and event.cause == asked.cause)
    return last.type in UNFINISHED or is_users(last.type)


def erased_later(store: Store, name: str, at: int) -> list[list[int]]:
    """What a fork from here has to own up to, because its parent logged the erasure after the event `at`."""
    seq, found = store.head(name), []
    while (seq := store.latest(name, "erased", seq)) > at:
        found += store.read(name, seq, seq)[0].data["events"]
        seq -= 1
    return sorted([first, min(last, at)] for first, last in found if first <= at)
