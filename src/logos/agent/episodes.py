"""An episode: what a turn tried and how it ended, in a line for the memory."""

from typing import Final

from logos.agent import memory
from logos.agent.layout import short
from logos.events.event import Event, Type
from logos.kernel.session_log import SessionLog

LOOK_BACK: Final = 500  # Events.
TRIES: Final = 6


def keep(log: SessionLog, began: int, ended: Event) -> None:
    if (scope := memory.learns(log)) is not None and (text := describe(log, began, ended)):
        mark = {"untrusted": True} if log.state.untrusted else {}  # It may quote a tool's error.
        memory.tell(log, scope, began, ended.seq, text=text, kind="episode", **mark)


def describe(log: SessionLog, began: int, ended: Event) -> str:
    """Nothing if no tool was tried. It quotes no answer or result, since those may only repeat a memory."""
    task, index = log.read(began), log.index
    if not memory.is_persons(task):
        return ""
    tries: dict[str, None] = {}
    for event in log.between(max(began, ended.seq - LOOK_BACK), ended.seq, {Type.CALL_FINISHED}):
        data = event.data
        tool = index.tools.get(data["name"]) if data["kind"] == "tool" and "caller" not in data else None
        if tool and not tool.hidden and tool.original != "remember":
            outcome = "worked" if data["status"] == "ok" else f"{data['status']}: {short(event.content['error'], 80)}"
            tries[f"{tool.name} ({outcome})"] = None
    if not tries:
        return ""
    why = f": {short(ended.content['error'], 120)}" if ended.content else "."
    tried = ", ".join(list(tries)[-TRIES:])
    return f"Asked: {short(task.content['text'], 200)} Tried: {tried}. Ended {ended.data['status']}{why}"
