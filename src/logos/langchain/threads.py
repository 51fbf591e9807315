"""A graph's thread, whose checkpoint may hold part of a turn that is run again."""

from collections.abc import Sequence
from typing import Final

from langchain_core import messages as lc
from langchain_core.runnables import ensure_config
from langgraph.types import Overwrite

from logos.events.errors import UsageError
from logos.runtime.adapters import Args, digest
from logos.runtime.session_api import Session
from logos.tools import shapes

Messages = Sequence[lc.BaseMessage]
MARK: Final = "logos"  # In a reply's metadata: its turn, and its step's key.
THREAD: Final = "thread"
MOVED_ON: Final = (
    "This turn cannot begin again, since its thread has been summarised or has had later turns. "
    "To go on from the thread's checkpoint, give the graph None as its input."
)


def has_thread() -> bool:
    return ensure_config().get("configurable", {}).get("thread_id") is not None


def start_of(state: Args) -> Args:
    values = {name: value for name, value in state.items() if name != "messages" and shapes.is_json(value)}
    return {"count": len(state["messages"]), "last": digest(state["messages"][-1].text), "values": values}


def rewound(session: Session, state: Args, start: Args) -> Args | None:
    if not (added := state["messages"][start["count"] :]):
        return None
    turns = {mark_of(message).get("turn", session.turn) for message in added}
    if turns != {session.turn} or digest(state["messages"][start["count"] - 1].text) != start["last"]:
        raise UsageError(MOVED_ON)
    values = {name: Overwrite(value) for name, value in start["values"].items() if state.get(name) != value}
    return values | {"messages": [lc.RemoveMessage(id=message.id) for message in added]}


def mark_of(message: lc.BaseMessage | None) -> Args:
    mark: Args = message.response_metadata.get(MARK, {}) if message else {}
    return mark


def last_reply(history: Messages) -> tuple[lc.AIMessage | None, str]:
    """The model's last message, and what the user has said since."""
    said: list[str] = []
    for message in reversed(history):
        if isinstance(message, lc.AIMessage):
            return message, "\n".join(said)
        said[:0] = [message.text] * isinstance(message, lc.HumanMessage)
    return None, "\n".join(said)


def skip_what_is_held(session: Session, history: Messages) -> None:
    """A graph that resumes from its checkpoint does not ask again for what led to its last reply."""
    if has_thread():
        reply, prompt = last_reply(history)
        held = [mark_of(reply).get("step"), *(call["id"] for call in reply.tool_calls)] if reply and not prompt else []
        session.skip(THREAD, *filter(None, held))
