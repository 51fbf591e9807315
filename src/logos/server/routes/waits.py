"""Routes that list waits and close them."""

import contextlib
from typing import Annotated, Any, Final

from fastapi import APIRouter, Query
from msgspec.structs import replace
from pydantic import Field

from logos.api import Inbox, Result, Runtime
from logos.events.errors import NotFound
from logos.events.event import KIN, Event, Type, root_of
from logos.server.routing import Body, Chosen, Existing, Key, Limit, Rest, Rt, Seq, Who, outcome, route

router: Final = APIRouter(prefix="/api")

WAIT_ID: Final = r"^([0-9]{1,10}~){0,20}[wc][0-9]{1,10}$"
WaitId = Annotated[str, Field(pattern=WAIT_ID)]


class Noted(Body):
    note: str | None = None


class Approval(Noted):
    args: dict[str, Any] | None = None
    """Make the call with these arguments, in place of all of its own."""
    amount: float | None = None
    """How much to add to a budget that has run out. By default, as much again."""


class Answer(Body):
    text: str


class Settlement(Noted):
    done: Any = None
    """The call happened, and this was its result."""
    not_done: bool = False


@route(router, "GET /waits", "reader")
async def list_waits(
    rt: Rt,
    which: Chosen,
    kind: Annotated[list[str] | None, Query(description="Only waits of these kinds.")] = None,
    oldest_first: bool = False,
    limit: Limit = 50,
    offset: Seq = 0,
) -> Inbox:
    """What sessions are waiting for, newest session first. Nothing is shortened: the end of an argument matters too."""
    return await rt.waits(kind, oldest_first=oldest_first, limit=limit, offset=offset, **which)


@route(router, "POST /sessions/{session}/waits/{wait}/approve", "approver")
async def approve(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Approval | None = None, key: Key = None, rest: Rest = False
) -> Result:
    """Let a call or an answer through, or raise a budget. The log names the token's owner."""
    body = body or Approval()
    handle = await rt.approve(
        session, wait, args=body.args, amount=body.amount, note=body.note, key=key, **who.signature
    )
    return await outcome(rt, handle, rest)


@route(router, "POST /sessions/{session}/waits/{wait}/deny", "approver")
async def deny(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Noted | None = None, key: Key = None, rest: Rest = False
) -> Result:
    """Refuse what a session is waiting for. The model sees the note."""
    handle = await rt.deny(session, wait, note=body.note if body else None, key=key, **who.signature)
    return await outcome(rt, handle, rest)


@route(router, "POST /sessions/{session}/waits/{wait}/answer", "approver")
async def answer(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Answer, key: Key = None, rest: Rest = False
) -> Result:
    """Answer an agent's question."""
    return await outcome(rt, await rt.answer(session, wait, body.text, key=key, **who.signature), rest)


@route(router, "POST /sessions/{session}/waits/{wait}/settle", "approver")
async def settle(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Settlement, key: Key = None, rest: Rest = False
) -> Result:
    """Say whether a call happened: one in doubt, or one of a session's `unsettled`."""
    handle = await rt.settle(session, wait, **body.given("done", "not_done", "note"), key=key, **who.signature)
    return await outcome(rt, handle, rest)


async def closing(rt: Runtime, session: str, wait: str) -> Event | None:
    """The event that closed a wait of a session or its children, with who was behind it. None while it is open."""
    owner, _, own = f"{session}{KIN}{wait}".rpartition(KIN)
    seq = int(own[1:])
    with contextlib.suppress(NotFound):
        if own[0] == "c":
            return await settling(rt, owner, seq)
        for event in await rt.read(owner, seq, types={Type.WAIT_CLOSED, Type.SESSION_FORKED}):
            if event.data.get("wait", seq) == seq:
                by = await closer(rt, event, seq)
                return replace(event, content=({"by": by} if by else {}) | (event.content or {}))
    return None


async def settling(rt: Runtime, session: str, call: int) -> Event | None:
    """What a person said of an unsettled call, in the form of a closed wait."""
    events = await rt.read(session, call, types={Type.CALL_REQUESTED, Type.CALL_FINISHED})
    results = {event.seq for event in events if event.data.get("call") == call}
    said = (event for event in events if "outcome" in event.data and event.data.get("of") in results)
    return next((replace(event, type=Type.WAIT_CLOSED, content=event.content or {}) for event in said), None)


async def closer(rt: Runtime, closed: Event, wait: int) -> str | None:
    """Who closed a wait without answering it: by stopping its session, or by raising a budget that it shares."""
    causes = []
    if closed.data.get("outcome") == "withdrawn":
        [opened] = await rt.read(closed.session, wait - 1, 1)
        stops = await rt.read(root_of(closed.session), types={Type.CANCEL_REQUESTED})
        causes = [stop for stop in stops if opened.time <= stop.time <= closed.time]
    elif closed.cause:
        causes = await rt.read(closed.session, closed.cause - 1, 1, types={Type.WAIT_CLOSED})
    return next((cause.content.get("by") for cause in causes if cause.content), None)
