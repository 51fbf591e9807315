"""The event, and the names of the types that Logos itself writes. docs/log.md lists their fields."""

import re
from typing import Any, Final, NamedTuple, Unpack

from msgspec import Struct

from logos.events.data import Created, Data, extended
from logos.events.errors import UsageError
from logos.events.values import Portable

FORMAT: Final = 2
ERASED: Final = "[erased]"
KIN: Final = "~"  # Joins a session's name to those of its children and its board.
OWN: Final = "logos:"  # Begins the names of the sessions that Logos keeps for itself.
EVALS: Final = "logos:eval:"  # Begins the names of all that evaluations keep.
CREATED: Final = "created"  # The key of the input that creates a session, so that only the first counts.
OPENED: Final = "opened"  # The same for its opening prompt.


class Event(Portable):
    """One entry in a session's log.

    `data` is structure, and enough to fold the session. `content` is what a person, model or tool wrote.
    """

    session: str
    seq: int
    type: str
    time: float
    cause: int | None
    data: Data
    content: Any = None


class Input(Struct, omit_defaults=True):
    """An event that waits in a session's inbox for the session's owner to log it."""

    type: str
    data: Data = {}
    content: Any = None
    key: bytes = b""  # As the store has it, so that the owner can say which event it became.


class Delivery(NamedTuple):
    """An input for a session's inbox. One whose key the session has seen is dropped, if its `digest` is the same."""

    session: str
    input: Input
    key: str | None = None
    digest: bytes | None = None


def creating(session: str, id: str, content: Any = None, **data: Unpack[Created]) -> Delivery:
    return Delivery(
        session, Input(Type.SESSION_CREATED, extended({"id": id, "format": FORMAT}, data), content), CREATED
    )


def tombstone() -> dict[str, Any]:
    """What erased content reads as. It has every field that a reader relies on, so that the session can go on."""
    texts = dict.fromkeys(("text", "value", "error", "why"), ERASED)
    return {"erased": True, **texts, "args": {}, "data": {}, "saved": None, "hash": ""}


def is_erased(event: Event) -> bool:
    return isinstance(event.content, dict) and "erased" in event.content and event.content == tombstone()


def has_erased(value: Any) -> bool:
    """Whether an erasure has taken any part of a value, such as a session's vars."""
    if isinstance(value, dict):
        return any(map(has_erased, (*value, *value.values())))
    return any(map(has_erased, value)) if isinstance(value, list) else isinstance(value, str) and ERASED in value


def root_of(session: str) -> str:
    return session.partition(KIN)[0]


def ancestors(session: str) -> list[str]:
    """Its parent first."""
    parent = session.rpartition(KIN)[0]
    return [parent, *ancestors(parent)] if parent else []


class Type:
    SESSION_CREATED: Final = "session.created"
    SESSION_FORKED: Final = "session.forked"
    SESSION_IMPORTED: Final = "session.imported"
    SESSION_VARS: Final = "session.vars"
    SESSION_ERASED: Final = "session.erased"
    AGENT_SET: Final = "agent.set"
    AGENT_HANDED: Final = "agent.handed"
    MESSAGE_RECEIVED: Final = "message.received"
    MESSAGE_ADDED: Final = "message.added"
    CALL_REQUESTED: Final = "call.requested"
    CALL_MATCHED: Final = "call.matched"
    CALL_STARTED: Final = "call.started"
    CALL_REDIRECTED: Final = "call.redirected"
    CALL_ABANDONED: Final = "call.abandoned"
    CALL_RESUMED: Final = "call.resumed"
    CALL_LOST: Final = "call.lost"
    CALL_FINISHED: Final = "call.finished"
    GATE_COUNTED: Final = "gate.counted"
    GATE_EXCEEDED: Final = "gate.exceeded"
    GATE_TRACED: Final = "gate.traced"
    GATE_JUDGED: Final = "gate.judged"
    GATE_REVIEWED: Final = "gate.reviewed"
    WAIT_OPENED: Final = "wait.opened"
    WAIT_CLOSED: Final = "wait.closed"
    CANCEL_REQUESTED: Final = "cancel.requested"
    UNDO_REQUESTED: Final = "undo.requested"
    UNDO_STARTED: Final = "undo.started"
    UNDO_FINISHED: Final = "undo.finished"
    TURN_STARTED: Final = "turn.started"
    TURN_SUSPENDED: Final = "turn.suspended"
    TURN_RESUMED: Final = "turn.resumed"
    TURN_ENDED: Final = "turn.ended"
    CONTEXT_PAGED: Final = "context.paged"
    CONTEXT_RECALLED: Final = "context.recalled"
    CONTEXT_REMEMBERED: Final = "context.remembered"
    CONTEXT_PINNED: Final = "context.pinned"
    CONTEXT_EXCLUDED: Final = "context.excluded"
    CONTEXT_RESTORED: Final = "context.restored"
    GRAPH_CHANGED: Final = "graph.changed"
    GRAPH_PROMOTED: Final = "graph.promoted"
    FLOW_REQUESTED: Final = "flow.requested"
    FLOW_STARTED: Final = "flow.started"
    FLOW_STEPPED: Final = "flow.stepped"
    FLOW_PATCHED: Final = "flow.patched"
    FLOW_SKIPPED: Final = "flow.skipped"
    FLOW_ENDING: Final = "flow.ending"
    FLOW_ENDED: Final = "flow.ended"
    FLOW_RESUMED: Final = "flow.resumed"
    TIMER_SET: Final = "timer.set"
    TIMER_FIRED: Final = "timer.fired"
    CHILD_STARTED: Final = "child.started"
    CHILD_REPORTED: Final = "child.reported"
    CHILD_RESTED: Final = "child.rested"
    CHILD_STOPPING: Final = "child.stopping"
    BOARD_SEEN: Final = "board.seen"
    BOARD_NOTICED: Final = "board.noticed"
    BOARD_MEASURED: Final = "board.measured"
    BOARD_CONFLICTED: Final = "board.conflicted"
    BOARD_RESOLVED: Final = "board.resolved"
    PLUGIN_ADDED: Final = "plugin.added"
    PLUGIN_REMOVED: Final = "plugin.removed"
    PLUGIN_RESTARTED: Final = "plugin.restarted"
    PLUGIN_OFFERED: Final = "plugin.offered"
    PLUGIN_WITHDRAWN: Final = "plugin.withdrawn"
    FEEDBACK: Final = "logos.feedback"
    EVALUATED: Final = "logos.evaluated"


# Users' own event types stay out of these namespaces, and a later release's new types stay within them.
RESERVED: Final = frozenset(
    {"agent", "board", "call", "cancel", "child", "context", "flow", "gate", "graph", "logos", "message", "plugin"}
    | {"session", "stream", "timer", "turn", "undo", "wait"}
)
_TYPE: Final = re.compile(r"[A-Za-z][\w.:-]{0,99}", re.ASCII)


def is_users(type: str) -> bool:
    return type.partition(".")[0] not in RESERVED


def users_type(type: str) -> str:
    """The type of a user's own event, checked."""
    if not (isinstance(type, str) and _TYPE.fullmatch(type) and is_users(type)):
        taken = ", ".join(sorted(RESERVED))
        hint = f"Use a name like `door.opened`, of up to 100 characters, outside: {taken}."
        raise UsageError(f"{type!r:.110} cannot be an event's type. {hint}")
    return type
