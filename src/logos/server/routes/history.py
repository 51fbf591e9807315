"""Routes that analyse the log and maintain it."""

from typing import Annotated, Any, Final

from fastapi import APIRouter, Query, Request
from msgspec import Struct
from pydantic import Field
from starlette.responses import StreamingResponse

from logos.api import pairs
from logos.events.errors import Forbidden
from logos.events.event import Event
from logos.history.backtest import Backtest
from logos.history.diff import Diff
from logos.history.erasing import Erased
from logos.history.importing import Imported
from logos.history.pruning import Pruned
from logos.history.replay import Replay
from logos.history.search import Hit
from logos.history.stats import Stats
from logos.history.verify import Verified
from logos.server import scopes
from logos.server.routing import (
    Among,
    Body,
    Chosen,
    Clip,
    Existing,
    Limit,
    Only,
    Other,
    Rt,
    Seq,
    Served,
    Who,
    clipped,
    only,
    route,
    short,
)

router: Final = APIRouter(prefix="/api")
LINES: Final = "application/jsonl"


class Erasing(Body):
    session: str | None = None
    match: str | None = None
    """Erase only the events that hold this text."""
    vars: dict[str, Any] | None = None
    """Cover all the sessions that have these vars, and their memories."""
    dry_run: bool = False


class Pruning(Body):
    before: Annotated[float, Field(allow_inf_nan=False)]
    """Seconds since the epoch."""
    dry_run: bool = False


class Causes(Struct):
    """The chain's first event, then after `skipped` others, its last ones."""

    events: list[Event]
    skipped: int


@route(router, "GET /sessions/{session}/why", "reader")
async def why(rt: Rt, session: Existing, seq: Annotated[Seq, Query()], limit: Limit = 200, clip: Clip = None) -> Causes:
    """The chain of causes from an input to an event."""
    chain = await rt.history.why(session, seq)
    skipped = max(0, len(chain) - limit)
    return Causes([short(event, clip) for event in chain[:1] + chain[1 + skipped :]], skipped)


@route(router, "GET /sessions/{session}/diff/{other}", "reader")
async def diff(rt: Rt, session: Existing, other: Other, limit: Limit | None = None, clip: Clip = None) -> Diff:
    """Where two sessions part, then their calls, answers, graphs and cost side by side. `limit` is of the pairs."""
    found = await rt.history.diff(session, other)
    found.pairs, found.graph = found.pairs[:limit], found.graph[:limit]
    for entry in filter(None, (entry for pair in found.pairs for entry in (pair.a, pair.b))):
        entry.args, entry.value = clipped(entry.args, clip), clipped(entry.value, clip)
    return found


@route(router, "POST /sessions/{session}/replay", "admin")
async def replay(rt: Rt, session: Existing, logged: bool = False) -> Replay:
    """Derive every decision again with today's agent, or with the `logged` one. No model or tool is called."""
    return await rt.history.replay(session, logged=logged)


@route(router, "GET /agents/{agent}/backtest", "reader")
async def backtest(rt: Rt, agent: Served, session: Among) -> Backtest:
    """What an agent's policy and budget would have stopped."""
    return await rt.history.backtest(agent, sessions=session)


@route(router, "GET /stats", "reader")
async def stats(rt: Rt, session: Among) -> Stats:
    """Cost, tokens, errors, repeated work and time."""
    return await rt.history.stats(session)


@route(router, "GET /search", "reader")
async def search(rt: Rt, which: Chosen, text: str, session: Only, limit: Limit = 20, offset: Seq = 0) -> list[Hit]:
    """The events that hold every word, best first. The header X-Total-Count says how many there are."""
    return await rt.history.search(text, session, limit=limit, offset=offset, **which)


@route(router, "GET /verify", "reader", scoped=True)
async def verify(rt: Rt, who: Who, session: Only, head: str | None = None) -> Verified:
    """Find events that were altered, dropped or reordered. `head` is an earlier answer's."""
    if who.vars and session is None:
        raise Forbidden(f"The token of {who.name} is scoped, so name a `session`.")
    return await rt.history.verify(session, head=head)


@route(router, "GET /sessions/{session}/export", "reader", LINES)
async def export(rt: Rt, session: Existing) -> StreamingResponse:
    """A session and its children, one event a line."""
    return StreamingResponse(rt.history.export(session), media_type=LINES)


@route(router, "GET /export", "reader", LINES, scoped=True)
async def export_all(rt: Rt, who: Who, vars: Annotated[list[str] | None, Query()] = None) -> StreamingResponse:
    """All sessions, or those with each var KEY=TEXT or KEY:=JSON and their memories, one event a line."""
    lines = rt.history.export(vars=scopes.narrowed(who, pairs(vars or [], "vars")))
    return StreamingResponse(lines, media_type=LINES)


@route(router, "POST /import", "admin", takes="application/octet-stream")
async def import_sessions(rt: Rt, request: Request, session: str | None = None) -> list[Imported]:
    """Import an export, or OpenAI's or Anthropic's messages. Code that an export names is never run."""
    return await rt.history.import_(await request.body(), session=session)


@route(router, "POST /erase", "admin", scoped=True)
async def erase(rt: Rt, who: Who, body: Erasing) -> Erased:
    """Erase a session's content for good, or that of the events that hold a text. The log names the token's owner."""
    is_said = body.session is not None or body.match is not None or body.vars  # An empty body is not all of a tenant.
    session, vars = await only(rt, who, body.session), scopes.narrowed(who, body.vars) if is_said else None
    return await rt.history.erase(session, match=body.match, vars=vars, by=who.name, dry_run=body.dry_run)


@route(router, "POST /prune", "admin")
async def prune(rt: Rt, body: Pruning) -> Pruned:
    """Remove the finished sessions whose last event is older than a time."""
    return await rt.history.prune(body.before, dry_run=body.dry_run)
