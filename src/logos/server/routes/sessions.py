"""Routes that drive sessions and read their events."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Final, Literal

from fastapi import APIRouter, Header, HTTPException, Query
from msgspec import Struct, structs

from logos.api import DELTA, Result, Runtime
from logos.config.agent import config_of
from logos.events.errors import NotFound, UsageError
from logos.events.event import Event
from logos.events.messages import Attachment
from logos.events.values import encode
from logos.server import scopes
from logos.server.routing import (
    MAX_SEQ,
    Addressed,
    Body,
    Chosen,
    Clip,
    Existing,
    Key,
    Limit,
    Parent,
    Rest,
    Rt,
    Seq,
    Who,
    clipped,
    file,
    name_for,
    outcome,
    picture,
    route,
    served,
    short,
)
from logos.server.streams import Stream, pages

router: Final = APIRouter(prefix="/api")
OPENING_CHARS: Final = 200


class Attached(Body):
    name: str
    data: str
    """Its bytes, in base64."""


class Said(Body):
    prompt: str
    images: list[str] = []
    """PNG, JPEG, GIF or WebP files, in base64."""
    files: list[Attached] = []
    """PDFs, text files and others."""

    def parts(self) -> list[str | Attachment]:
        return [self.prompt, *map(picture, self.images), *(file(one.data, one.name) for one in self.files)]


class Start(Said):
    prompt: str = ""
    args: dict[str, Any] | None = None
    """A workflow's arguments, in place of a prompt."""
    agent: str | None = None
    """The name of an agent that is served here. By default, the first."""
    session: str | None = None
    """If this session exists, the prompt adds a turn to it."""
    new: bool = False
    """Refuse a session that exists, with 409."""
    vars: dict[str, Any] | None = None


class Emitted(Body):
    type: str
    content: Any = None
    agent: str | None = None
    """For a new session. By default, the served agent that reacts to this type."""
    create: bool = False
    """Create the session even if no behavior reacts to this type."""


class Undoing(Body):
    to: Seq = 0
    """Keep the events up to this one."""
    dry_run: bool = False
    """Only say what would be reversed, and what could not be."""


class Listed(Result):
    """`opening` is how the session's first message begins. `forked_from` names the session that a fork was made of."""

    opening: str = ""
    forked_from: str | None = None


class Sessions(Struct):
    """`total` counts the sessions on all pages. `next` is the offset of the next page, if there is one."""

    sessions: list[Listed]
    next: int | None
    total: int


class Events(Struct):
    """`next` is the `after` of the next page, if there is one."""

    events: list[Event]
    next: int | None


async def listed(rt: Runtime, result: Result, clip: int | None) -> Listed:
    info, fields = await rt.info(result.session), structs.asdict(result) | {"output": clipped(result.output, clip)}
    return Listed(**fields, opening=info.opening[:OPENING_CHARS], forked_from=info.origin[0] if info.origin else None)


@route(router, "GET /sessions", "reader")
async def list_sessions(
    rt: Rt,
    which: Chosen,
    parent: Parent,
    status: Literal["running", "waiting", "done", "failed", "cancelled", "undone"] | None = None,
    recent: Annotated[bool, Query(description="Begin with the session whose status changed last.")] = False,
    limit: Limit = 50,
    offset: Seq = 0,
    clip: Clip = None,
) -> Sessions:
    """Sessions, newest first, without their children."""
    found = await rt.sessions(status=status, parent=parent, recent=recent, limit=limit, offset=offset, **which)
    return Sessions([await listed(rt, one, clip) for one in found], found.next, found.total)


@route(router, "POST /sessions", "admin", scoped=True)
async def start(rt: Rt, who: Who, body: Start, key: Key = None, rest: Rest = False) -> Result:
    """Create a session, or add a turn to it."""
    name = next(iter(rt.agents), "") if body.agent is None else body.agent
    agent = await served(rt, name)
    session = name_for(key, who.id) if body.session is None else body.session
    is_workflow = bool(config_of(agent).settings.workflow)
    if (body.prompt or body.images or body.files) if is_workflow else body.args is not None:
        raise UsageError(f"{name} takes {'`args`, as a workflow does' if is_workflow else 'a `prompt`'}.")
    given = body.args or {} if is_workflow else body.parts()
    handle = await rt.start(agent, given, key=key, new=body.new, **await scopes.starting(rt, who, session, body.vars))
    return await outcome(rt, handle, rest)


@route(router, "GET /sessions/{session}", "reader")
async def get_session(rt: Rt, session: Existing, rest: Rest = False) -> Result:
    """How a session stands."""
    return await (rt.result(session) if rest else rt.get(session))


@route(router, "POST /sessions/{session}/messages", "admin")
async def send(rt: Rt, session: Existing, body: Said, key: Key = None, rest: Rest = False) -> Result:
    """Add a turn. If one is in progress, the model sees the message at its next step."""
    return await outcome(rt, await rt.send(session, body.parts(), key=key), rest)


@route(router, "POST /sessions/{session}/resume", "admin")
async def resume(rt: Rt, session: Existing, rest: Rest = False) -> Result:
    """Try a missing plugin again, retry a turn that failed, or take up a session whose agent is not served here."""
    return await outcome(rt, await rt.wake(session), rest)


@route(router, "POST /sessions/{session}/cancel", "admin")
async def cancel(rt: Rt, who: Who, session: Existing, key: Key = None) -> Result:
    """End the turn in progress, and the processes of its calls."""
    return await rt.cancel(session, by=who.name, key=key)


@route(router, "POST /sessions/{session}/undo", "admin")
async def undo(rt: Rt, session: Existing, body: Undoing | None = None, key: Key = None) -> Result:
    """Reverse a session's effects, newest first."""
    body = body or Undoing()
    return await rt.undo(session, to=body.to, dry_run=body.dry_run, key=key)


@route(router, "POST /sessions/{session}/events", "admin")
async def emit(rt: Rt, session: Addressed, body: Emitted, key: Key = None, rest: Rest = False) -> Result:
    """Append an event of your own type. It creates its session only if a behavior reacts, or with `create`."""
    agent = None if body.agent is None else await served(rt, body.agent)
    try:
        handle = await rt.emit(session, body.type, body.content, key=key, agent=agent, create=body.create)
    except NotFound as error:
        raise HTTPException(404, f'{error} If a new session is meant, add "create": true.') from None
    return await outcome(rt, handle, rest)


@route(router, "GET /sessions/{session}/events", "reader")
async def list_events(rt: Rt, session: Existing, after: Seq = 0, limit: Limit = 200, clip: Clip = None) -> Events:
    """The events after a seq, in order."""
    found = await rt.read(session, after, limit + 1)
    return Events([short(event, clip) for event in found[:limit]], after + limit if len(found) > limit else None)


@route(router, "GET /sessions/{session}/stream", "reader", "text/event-stream")
async def stream_events(
    rt: Rt,
    session: Existing,
    after: Seq = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_SEQ, description="It overrides `after`.")] = None,
    deltas: Annotated[bool, Query(description="Add previews of text. They have no id, and are not stored.")] = False,
    follow: Annotated[bool, Query(description="Without it, the stream ends at the log's present end.")] = True,
    clip: Clip = None,
) -> Stream:
    """The events after a seq, and then each as it is committed. An event's id is its seq."""
    first = after if last_event_id is None else last_event_id

    def frame(event: Event) -> bytes:
        if event.type == DELTA:
            return b"data: %b\n\n" % encode(event)
        return b"id: %d\ndata: %b\n\n" % (event.seq, encode(short(event, clip)))

    async def chunks() -> AsyncGenerator[bytes]:
        reached, end = first, MAX_SEQ + 1 if follow else (await rt.get(session)).seq
        async with contextlib.aclosing(pages(rt, session, first, deltas and follow)) as found:
            async for events in found:
                yield b"".join(map(frame, events))
                if (reached := events[-1].seq if events else reached) >= end:
                    return

    return Stream(chunks())
