"""Passing a conversation to another agent. The session stays the same, and so do its spend and its counts."""

from logos.events.event import Event, Type
from logos.kernel.agent_index import AgentIndex
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall


def serve(log: SessionLog, call: OpenCall, _: Event | None) -> None:
    """Its owner puts the new agent in place, once the reply's other calls have ended."""
    if log.state.is_handing:
        return log.refuse(call, "error", "The conversation is being passed to another agent already.")
    name, ours = log.index.tools[call.name].handoff, log.index.settings.name
    above = ours.split("/")[:-1]
    to = log.index.members.get(name) or "/".join(
        above[: max(at for at, one in enumerate(above) if at == 0 or one == name) + 1]
    )
    log.log(Type.AGENT_HANDED, call.seq, {"name": to})
    return log.finish(call, "ok", {"value": f"The conversation has been passed to {name}, who goes on from here."})


def agent_at(log: SessionLog, seq: int) -> Event:
    """The event that set the agent which a session had at this one, or else its first."""
    return log.latest("agent", seq) or log.between(1, log.state.seq, {Type.AGENT_SET})[0]


def first_set(log: SessionLog) -> Event:
    """The last event that set the agent which the conversation began with. That one has the whole team."""
    event = log.read(log.state.spec)
    while log.state.handed and "/" in event.data["name"] and (before := log.latest("agent", event.seq - 1)):
        event = before
    return event


def first_agent(log: SessionLog) -> AgentIndex:
    return log.index_of(first_set(log)) if log.state.handed else log.index


def is_ours(log: SessionLog, seq: int) -> bool:
    """Whether the session has, or has been passed back to, the agent that it had at an event."""
    return not log.state.handed or below_root(agent_at(log, seq).data["name"]) == below_root(log.state.handed)


def below_root(name: str) -> str:
    """A fork with other instructions renames the root."""
    return name.partition("/")[2]


def index_at(log: SessionLog, seq: int) -> AgentIndex:
    """The agent whose tools a result is of: today's, unless the conversation has been passed on since."""
    return log.index if is_ours(log, seq) else log.index_of(agent_at(log, seq))


def go_back(log: SessionLog, seq: int, cause: int) -> bool:
    """An undo gives each inverse to the agent that made the call. True if it has to wait for that one."""
    if not is_ours(log, seq):
        log.log(Type.AGENT_HANDED, cause, {"name": agent_at(log, seq).data["name"]})
    return log.state.is_handing
