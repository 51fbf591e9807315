"""The event, and the names of the types that Logos itself writes. docs/log.md lists their fields."""

from typing import Any, Final

from msgspec import Struct

FORMAT: Final = 1


class Event(Struct, gc=False):
    """One entry in a session's log.

    `data` is structure, and enough to fold the session. `content` is what a person, model or tool wrote.
    """

    session: str
    seq: int
    type: str
    time: float
    cause: int | None
    data: dict[str, Any]
    content: Any = None


class Input(Struct, omit_defaults=True):
    """An event that waits in a session's inbox for the session's owner to log it."""

    type: str
    data: dict[str, Any] = {}
    content: Any = None


class Type:
    SESSION_CREATED: Final = "session.created"
    AGENT_SET: Final = "agent.set"
    MESSAGE_RECEIVED: Final = "message.received"
    MESSAGE_ADDED: Final = "message.added"
    CALL_REQUESTED: Final = "call.requested"
    CALL_STARTED: Final = "call.started"
    CALL_REDIRECTED: Final = "call.redirected"
    CALL_LOST: Final = "call.lost"
    CALL_FINISHED: Final = "call.finished"
    GATE_JUDGED: Final = "gate.judged"
    GATE_REVIEWED: Final = "gate.reviewed"
    WAIT_OPENED: Final = "wait.opened"
    WAIT_CLOSED: Final = "wait.closed"
    CANCEL_REQUESTED: Final = "cancel.requested"
    UNDO_REQUESTED: Final = "undo.requested"
    UNDO_STARTED: Final = "undo.started"
    UNDO_FINISHED: Final = "undo.finished"
    TURN_RESUMED: Final = "turn.resumed"
    TURN_ENDED: Final = "turn.ended"
    PLUGIN_ADDED: Final = "plugin.added"
    PLUGIN_REMOVED: Final = "plugin.removed"
    PLUGIN_RESTARTED: Final = "plugin.restarted"
    PLUGIN_OFFERED: Final = "plugin.offered"
    PLUGIN_WITHDRAWN: Final = "plugin.withdrawn"


# Users' own event types stay out of these namespaces.
RESERVED: Final = frozenset(name.split(".")[0] for key, name in vars(Type).items() if key.isupper())
