"""The answers to the `history` plugin's queries."""

from collections.abc import Callable
from typing import Any, Final

from logos.events.errors import NotFound, UsageError
from logos.events.event import KIN, Type, root_of
from logos.events.scopes import covers
from logos.history import stats, views
from logos.runtime import forks, turns
from logos.runtime.handles import until_rest
from logos.runtime.history import in_thread
from logos.runtime.sessions import Sessions
from logos.session import Session


async def simulate(sessions: Sessions, session: Session, plan: str, call: int) -> dict[str, Any]:
    """Fork from just before the step that asked. The fork is named after the call, so a retry finds it again."""
    if session.state.rehearsal or KIN in session.name:
        raise UsageError("A plan cannot be rehearsed from within a rehearsal, or by a member of a team.")
    asked, store = session.read(call), sessions.store
    if "caller" in asked.data:
        raise UsageError("Only a model can rehearse a plan.")
    name = f"{session.name[:150]}.simulation-{session.state.id[:6]}-{call}"
    request = session.read(asked.cause or 0).data["call"]
    if not store.exists(name):
        message = f"This is a rehearsal, so nothing is really changed. Carry out this plan, and say how it went: {plan}"
        await forks.fork(sessions, session.name, request, session=name, message=message)
    else:
        await turns.wake(sessions, name)
    result = await until_rest(sessions, name)
    if result.status == "waiting":  # Nobody should be asked about a rehearsal, or able to make it real.
        await turns.cancel(sessions, name)
    fork = sessions.load(name)
    events = fork.between(fork.state.forked, fork.state.seq, {Type.CALL_REQUESTED, Type.CALL_FINISHED})
    entries = (views.entry(fork, event) for event in events if event.data["kind"] == "tool")
    steps = [one | {"text": one["text"][: views.ENTRY_CHARS // 4]} for one in entries if one]
    stops = [{"kind": wait.kind, "tool": wait.tool, "why": wait.why} for wait in result.waits]
    outcome = {"session": name, "status": "stopped" if stops else result.status, "stopped_at": stops}
    return outcome | {"answer": fork.output if result.status == "done" else result.error, "calls": steps[:40]}


async def read(sessions: Sessions, session: Session, name: str, after: int) -> Any:
    if not covers(session.scope, sessions.store.vars(root_of(name))):
        raise NotFound(name)
    return await in_thread(sessions.store, lambda store: views.read(store, name, after))


ANSWERS: Final[dict[str, Callable[..., Any]]] = {
    "read": read,
    "search": lambda sessions, session, text, patterns: in_thread(
        sessions.store, lambda store: views.find(store, session, text, patterns, "log_search")
    ),
    "stats": lambda sessions, session: in_thread(sessions.store, lambda store: stats.stats(store, session.name)),
    "simulate": simulate,
}
