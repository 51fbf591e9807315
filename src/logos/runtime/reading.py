"""The operations that only read. They start no plugin."""

import asyncio
import itertools
import math
import sys
from collections.abc import Collection, Mapping
from typing import Any, Final, get_args

from msgspec import Struct
from msgspec.structs import replace

from logos.events.data import Status
from logos.events.errors import UsageError, suggest
from logos.events.event import EVALS, KIN, Event, Type, root_of
from logos.events.values import as_text
from logos.kernel.waits import describe
from logos.runtime import inputs
from logos.runtime.handles import until_rest
from logos.runtime.observers import may_preview
from logos.runtime.results import Result, Wait
from logos.runtime.sessions import Sessions
from logos.session import Session, load
from logos.store import Filter, Page

OPENINGS: Final = (Type.MESSAGE_RECEIVED, Type.FLOW_REQUESTED)
WAITS_AT_ONCE: Final = 50  # Sessions that are read before the engine gets on with its own work.


class SessionInfo(Struct):
    """`opening` is its first message. `origin` and `forks` are sessions, each with the last event that they share."""

    agent: str
    opening: str
    origin: tuple[str, int] | None
    forks: list[tuple[str, int]]
    rehearsal: bool
    erased: int  # Its last erasure, or 0.


class AgentInfo(Struct):
    """`window` is how many tokens a request may have. `checked` are the tools whose results must pass a check."""

    window: int | None = None
    checked: list[str] = []


class Unfinished(Struct):
    """`owned` if a live process is running it. `stalled` if it waits for a plugin."""

    session: str
    agent: str
    status: str
    owned: bool
    stalled: bool


class Waiting(Struct):
    """A wait with what a person needs to decide. `request` is the message that began the turn.

    `since` is when it opened, and `sent` when the call's last attempt began. `adds` is what approving adds to a budget.
    """

    session: str
    agent: str
    wait: Wait
    vars: dict[str, Any]
    since: float
    request: str
    sent: float | None
    adds: dict[str, float]


class Inbox(Struct):
    """`total` counts the waits on all pages. `next` is the offset of the next page, if there is one."""

    waits: list[Waiting]
    next: int | None
    total: int


def chosen(
    status: str | None, name: str | None, agent: str | None, vars: Mapping[str, Any] | None, *counts: int | None
) -> Filter:
    """A caller's filter, checked with its limit and its offset."""
    if status not in (None, *(statuses := get_args(Status))):
        raise UsageError(f"No session can be {status!r:.40}. {suggest(str(status), statuses)}")
    if not (isinstance(name, str | None) and isinstance(agent, str | None)):
        raise UsageError("name= and agent= take text: a part of a session's name, and an agent's name.")
    if not all(count is None or (isinstance(count, int) and 0 <= count < 2**62) for count in counts):
        raise UsageError("A limit and an offset are whole numbers, from 0 up.")
    return Filter(status, name, agent, inputs.variables(vars))


async def get(sessions: Sessions, session: str) -> Result:
    """How a session stands now."""
    return sessions.describe(sessions.load(session))


async def vars_of(sessions: Sessions, session: str) -> dict[str, Any]:
    """A session's vars, without reading the rest of it."""
    sessions.must_exist(session)
    return sessions.store.vars(session)


async def result(sessions: Sessions, session: str) -> Result:
    """Wait until a session is done or can go no further by itself, whoever is driving it."""
    sessions.must_exist(session)
    return await until_rest(sessions, session)


async def info(sessions: Sessions, session: str) -> SessionInfo:
    """How a session began, and its forks."""
    found, row = sessions.load(session), sessions.store.row(session)
    at = found.state.forked
    return SessionInfo(
        agent=row.agent if row else "",
        opening=found.read(found.talk.first).content.get("text", "") if found.talk.first else "",
        origin=(found.read(at).data["parent"], at - 1) if at else None,
        forks=sessions.store.forks(session),
        rehearsal=found.state.rehearsal,
        erased=sessions.store.latest(session, "erased", found.state.seq),
    )


async def agent_info(sessions: Sessions, session: str) -> AgentInfo:
    """How a session's agent is set up, by its log."""
    if not (found := sessions.load(session)).state.spec:
        return AgentInfo()
    return AgentInfo(found.index.window or None, [tool for tool in found.index.tools if found.index.checks_after(tool)])


async def read(
    sessions: Sessions,
    session: str,
    after: int = 0,
    limit: int | None = None,
    *,
    types: Collection[str] | None = None,
    abridged: bool = False,
) -> list[Event]:
    """The `limit` events after a seq, or all of them. With `types`, only those among them that are of these types.

    With `abridged`, a result of megabytes has only the ends of its text as its `value`, and counts what is `left_out`.
    """
    sessions.must_exist(session)
    return sessions.store.read(session, after + 1, None if limit is None else after + limit, types, abridged)


async def list_sessions(
    sessions: Sessions,
    *,
    status: str | None = None,
    name: str | None = None,
    agent: str | None = None,
    vars: Mapping[str, Any] | None = None,
    parent: str | None = None,
    recent: bool = False,
    limit: int | None = None,
    offset: int = 0,
) -> Page[Result]:
    """Newest first, without children. With `parent`, all of that session's descendants, oldest first.

    `name` is any part of a name. A session may have more `vars` than those given. With `recent`, the session whose
    status changed last comes first. The list has a `total`, and the offset of the `next` page.
    """
    which = chosen(status, name, agent, vars, limit, offset)._replace(parent=parent)
    if parent is not None:
        sessions.must_exist(parent)
    rows = sessions.store.sessions(which, limit=limit, offset=offset, recent=recent)
    return Page((sessions.describe(load(sessions.store, row.name)) for row in rows), rows.total, offset)


async def unfinished(sessions: Sessions) -> list[Unfinished]:
    """The sessions that run, wait or have an unread input, oldest first. It reads only the log's index."""
    store, moving = sessions.store, sessions.store.unfinished()
    running, waiting = ([row for row in moving if row.status == status] for status in ("running", "waiting"))
    free = {row.name for row in store.due(math.inf, {row.agent for row in running}, sys.maxsize)}
    owned, stalled = {row.name for row in running} - free, store.stalled({row.agent for row in (*running, *waiting)})
    rows = {row.name: row for row in [*running, *waiting, *store.unread()]}
    return [
        Unfinished(*row, name in owned, name in stalled) for name, row in rows.items() if not name.startswith(EVALS)
    ]


def detailed(root: Session, owner: Session, wait: Wait) -> Waiting:
    event = owner.read(int(wait.id.rpartition(KIN)[2][1:]))  # A wait's opening, or an unsettled call.
    call, sent = event.data["of"] if event.type == Type.WAIT_OPENED else event.seq, None
    if wait.key:
        attempts = owner.between(call, owner.state.seq, {Type.CALL_STARTED})
        sent = next((one.time for one in reversed(attempts) if one.data["call"] == call), None)
    turn = root.talk.turn if event.type == Type.WAIT_OPENED else 0
    began = [root.read(turn)] if turn else []
    if not (began and began[0].content):  # It is a workflow's or an ended turn's, or its turn was resumed.
        began = root.between(1, event.seq if owner is root else root.state.seq, OPENINGS)[-1:]
    request = "".join(as_text(one.content.get("text", one.content.get("args", ""))) for one in began)
    return Waiting(root.name, root.state.agent, wait, root.vars, event.time, request, sent, event.data.get("raise", {}))


async def waiting(sessions: Sessions, session: str) -> list[Waiting]:
    """One session's waits and unsettled calls, in the form that `waits` gives."""
    found = sessions.describe(root := sessions.load(session))
    owners = ((f"{session}{KIN}{wait.id}".rpartition(KIN)[0], wait) for wait in (*found.waits, *found.unsettled))
    return [detailed(root, root if name == session else sessions.load(name), wait) for name, wait in owners]


async def streamed(sessions: Sessions, session: str) -> dict[int, str]:
    """What each of a session's open calls has streamed so far, if this runtime is running it."""
    ours = (one for one in sessions.engine.worker.attempts.open.values() if one.session.name == session)
    return {one.call.seq: "".join(one.streamed) for one in ours if one.streamed and may_preview(one.session, one.call)}


async def waits(
    sessions: Sessions,
    kinds: Collection[str] | None = None,
    *,
    name: str | None = None,
    agent: str | None = None,
    vars: Mapping[str, Any] | None = None,
    oldest_first: bool = False,
    limit: int = 50,
    offset: int = 0,
) -> Inbox:
    """What sessions are waiting for, newest session first. A child's wait is listed under its root."""
    store, found = sessions.store, []
    rows = store.waits(kinds, limit, offset, chosen(None, name, agent, vars, limit, offset), oldest_first)
    for number, (name, own) in enumerate(itertools.groupby(rows, lambda row: row[0]), 1):
        session = load(store, name)
        root = load(store, root_of(name)) if KIN in name else session
        for _, seq in own:
            if seq in session.state.waits:  # It may have closed since the index was read.
                id = f"{name}{KIN}w{seq}".removeprefix(root.name + KIN)
                wait = replace(Wait(**describe(session, seq)), id=id)
                found.append(detailed(root, session, wait))
        if number % WAITS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return Inbox(found, rows.next, rows.total)
