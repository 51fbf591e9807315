"""Routes that list waits and close them."""

from typing import Annotated, Any, Final

from fastapi import APIRouter, Query
from msgspec import Struct
from pydantic import Field

from logos.runtime.results import Result, Wait
from logos.runtime.runtime import MISSING
from logos.server.routing import Body, Existing, Key, Limit, Rt, Seq, Who, route
from logos.server.sessions import Rest, outcome

router: Final = APIRouter(prefix="/api")
SCAN: Final = 50  # Sessions that are read before the runtime gets on with its own work.

WaitId = Annotated[str, Field(pattern=r"^([0-9]{1,10}~){0,20}w[0-9]{1,10}$")]


class Noted(Body):
    note: str | None = None


class Approval(Noted):
    amount: float | None = None
    """How much to add to a budget that has run out. By default, as much again."""


class Answer(Body):
    text: str


class Settlement(Noted):
    done: Any = None
    """The call happened, and this was its result."""
    not_done: bool = False


class Waiting(Struct):
    session: str
    agent: str
    wait: Wait


class Inbox(Struct):
    """`next` is the offset of the next page, if there is one."""

    waits: list[Waiting]
    next: int | None


@route(router, "GET /waits", "reader")
async def list_waits(
    rt: Rt,
    kind: Annotated[list[str] | None, Query(description="Only waits of these kinds.")] = None,
    limit: Limit = 50,
    offset: Seq = 0,
) -> Inbox:
    """What sessions are waiting for. Nothing is shortened: the end of an argument matters too."""
    found: dict[tuple[str, str], Waiting] = {}
    for status in ("running", "waiting"):  # One call may wait while another runs.
        scanned = 0
        while len(found) <= offset + limit and (page := await rt.sessions(status=status, limit=SCAN, offset=scanned)):
            scanned += SCAN
            for result in page:
                for wait in result.waits:
                    if not kind or wait.kind in kind:
                        found[result.session, wait.id] = Waiting(result.session, result.agent, wait)
    return Inbox(list(found.values())[offset : offset + limit], offset + limit if len(found) > offset + limit else None)


@route(router, "POST /sessions/{session}/waits/{wait}/approve", "approver")
async def approve(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Approval | None = None, key: Key = None, rest: Rest = False
) -> Result:
    """Let a call or an answer through, or raise a budget. The log names the token's owner."""
    body = body or Approval()
    handle = await rt.approve(session, wait, amount=body.amount, by=who.name, note=body.note, key=key)
    return await outcome(rt, handle, rest)


@route(router, "POST /sessions/{session}/waits/{wait}/deny", "approver")
async def deny(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Noted | None = None, key: Key = None, rest: Rest = False
) -> Result:
    """Refuse what a session is waiting for. The model sees the note."""
    return await outcome(rt, await rt.deny(session, wait, by=who.name, note=body.note if body else None, key=key), rest)


@route(router, "POST /sessions/{session}/waits/{wait}/answer", "approver")
async def answer(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Answer, key: Key = None, rest: Rest = False
) -> Result:
    """Answer an agent's question."""
    return await outcome(rt, await rt.answer(session, wait, body.text, by=who.name, key=key), rest)


@route(router, "POST /sessions/{session}/waits/{wait}/settle", "approver")
async def settle(
    rt: Rt, who: Who, session: Existing, wait: WaitId, body: Settlement, key: Key = None, rest: Rest = False
) -> Result:
    """Say whether a call in doubt happened."""
    done = body.done if "done" in body.model_fields_set else MISSING
    handle = await rt.settle(session, wait, done=done, not_done=body.not_done, by=who.name, note=body.note, key=key)
    return await outcome(rt, handle, rest)
