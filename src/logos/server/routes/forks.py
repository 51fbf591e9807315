"""Routes that make forks and list them."""

from typing import Any, Final

from fastapi import APIRouter
from msgspec import Struct

from logos.api import Result
from logos.server import scopes
from logos.server.routing import Body, Existing, Key, Rest, Rt, Seq, Who, name_for, outcome, route, served

router: Final = APIRouter(prefix="/api")


class Forking(Body):
    """There is no `model`, since that can name code. Serve an agent that has the model, and name the agent."""

    at: Seq | None = None
    """By default, the last event."""
    session: str | None = None
    live: bool = False
    """Make writes for real. Otherwise the fork is a rehearsal."""
    agent: str | None = None
    instructions: str | None = None
    message: str | None = None
    """It replaces the message at that event, or else follows it."""
    result: Any = None
    """It replaces the result of the tool call at that event."""


class Fork(Struct):
    session: str
    at: int


class Family(Struct):
    """For a fork, `origin` is the session and the event that it was made at."""

    origin: Fork | None
    forks: list[Fork]


@route(router, "POST /sessions/{session}/forks", "admin")
async def fork(rt: Rt, who: Who, session: Existing, body: Forking, key: Key = None, rest: Rest = False) -> Result:
    """Go on from an event in a new session."""
    name = name_for(key, who.id, session) if body.session is None else body.session
    name = name and await scopes.name(rt, who, name)
    agent = None if body.agent is None else await served(rt, body.agent)
    changes = body.given("instructions", "message", "result")
    handle = await rt.fork(session, body.at, session=name, live=body.live, agent=agent, key=key, **changes)
    return await outcome(rt, handle, rest)


@route(router, "GET /sessions/{session}/forks", "reader")
async def list_forks(rt: Rt, session: Existing) -> Family:
    """Where a session was forked from, and its own forks."""
    info = await rt.info(session)
    return Family(Fork(*info.origin) if info.origin else None, [Fork(*fork) for fork in info.forks])
