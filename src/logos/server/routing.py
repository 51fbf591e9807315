"""What routes share: their parameters, their role, and answers that are described by their return type."""

import base64
import binascii
import functools
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Sized
from typing import Annotated, Any, Final
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Depends, Header, HTTPException, Path, Query, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from logos.api import Handle, Page, Result, Runnable, Runtime, pairs
from logos.events.errors import UsageError, suggest
from logos.events.event import Event
from logos.events.messages import File, Image
from logos.events.values import clip, encode
from logos.server import scopes
from logos.server.person import Person, Role

MAX_SEQ: Final = 2**32 - 1
MAX_ITEMS: Final = 200  # Of a list or an object, where values are clipped.
SCHEMAS: Final[dict[str, Any]] = {}  # Of what routes return, for the OpenAPI document.

Endpoint = Callable[..., Awaitable[Any]]


class Problem(msgspec.Struct):
    """The cause, and the way out."""

    error: str


class Body(BaseModel):
    """A field that is not known is refused, never ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    def given(self, *fields: str) -> dict[str, Any]:
        """Those that were sent. For some, null is a value like any other."""
        return {field: getattr(self, field) for field in fields if field in self.model_fields_set}


async def runtime(request: Request) -> Runtime:
    rt: Runtime = request.app.state.runtime
    if rt.folder is None:
        raise HTTPException(503, "The Runtime is not open. Enter it in your app's lifespan, with `async with`.")
    return rt


async def person(request: Request) -> Person:
    found: Person = request.scope["logos.person"]
    return found


Rt = Annotated[Runtime, Depends(runtime)]
Who = Annotated[Person, Depends(person)]
Name = Annotated[str, Path(), AfterValidator(unquote)]
Seq = Annotated[int, Field(ge=0, le=MAX_SEQ)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Clip = Annotated[int | None, Query(ge=40, description="Shorten texts to about this many characters, and long lists.")]
Rest = Annotated[bool, Query(description="Answer once the session is done or waiting, not at the commit.")]
At = Annotated[int | None, Query(ge=1, le=MAX_SEQ, description="As it was just after this event.")]
Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", min_length=1, max_length=200, description="A repeat with this key adds nothing."),
]


async def existing(rt: Rt, who: Who, session: Name) -> str:
    try:
        return await scopes.find(rt, who, session)
    except UsageError as error:
        raise HTTPException(404, str(error)) from None


async def other(rt: Rt, who: Who, other: Name) -> str:
    return await existing(rt, who, other)


async def addressed(rt: Rt, who: Who, session: Name) -> str:
    """A session that the request may create. It would have no vars, so a scoped person can only name their own."""
    return await existing(rt, who, session) if who.vars else session


async def only(
    rt: Rt,
    who: Who,
    session: Annotated[str | None, Query(description="Only this session, with its children. By default, all.")] = None,
) -> str | None:
    return None if session is None else await scopes.find(rt, who, session)


async def among(rt: Rt, who: Who, session: Annotated[str | None, Depends(only)]) -> str | list[str] | None:
    return await rt.history.having(who.vars) if who.vars and session is None else session


async def parent(
    rt: Rt,
    who: Who,
    parent: Annotated[str | None, Query(description="List this session's descendants, oldest first.")] = None,
) -> str | None:
    return await only(rt, who, parent)


async def served(rt: Rt, agent: Name) -> Runnable:
    """Clients choose agents by name only, among those that the server was started with."""
    if agent not in (agents := rt.agents):
        raise HTTPException(404, f"No agent named {agent!r:.100} is served here. {suggest(agent[:100], agents)}")
    return agents[agent]


async def chosen(
    who: Who,
    name: Annotated[str | None, Query(description="Only sessions with this in their name.")] = None,
    agent: Annotated[str | None, Query(description="Only this agent's sessions.")] = None,
    vars: Annotated[list[str] | None, Query(description="Only sessions with each KEY=TEXT or KEY:=JSON.")] = None,
) -> dict[str, Any]:
    """The filter of every route that lists sessions, waits or hits."""
    return {"name": name, "agent": agent, "vars": scopes.narrowed(who, pairs(vars or [], "vars"))}


Chosen = Annotated[dict[str, Any], Depends(chosen)]
Existing = Annotated[str, Depends(existing)]
Other = Annotated[str, Depends(other)]
Addressed = Annotated[str, Depends(addressed)]
Only = Annotated[str | None, Depends(only)]
Among = Annotated[str | list[str] | None, Depends(among)]
Parent = Annotated[str | None, Depends(parent)]
SCOPED: Final = (Chosen, Existing, Addressed, Among)
Served = Annotated[Runnable, Depends(served)]


def name_for(key: str | None, *scope: str) -> str | None:
    """The name of a new session, which has to be the same when its request is repeated."""
    return None if key is None else hashlib.sha256(encode([key, *scope])).hexdigest()[:16]


def clipped(value: Any, limit: int | None) -> Any:
    if limit is None:
        return value
    if isinstance(value, str):
        return clip(value, limit)
    if isinstance(value, dict):
        kept = {key: clipped(item, limit) for key, item in list(value.items())[:MAX_ITEMS]}
        return kept | {"…": notes[0]} if (notes := left_out(value)) else kept
    if isinstance(value, list):
        return [clipped(item, limit) for item in value[:MAX_ITEMS]] + left_out(value)
    return value


def left_out(items: Sized) -> list[str]:
    return [f"[{len(items) - MAX_ITEMS:,} more left out]"] if len(items) > MAX_ITEMS else []


def described(kind: Any, description: str) -> dict[str, Any]:
    # Ours have a prefix, since AG-UI has types of the same names.
    (schema,), found = msgspec.json.schema_components([kind], ref_template="#/components/schemas/Logos{name}")
    for name, component in found.items():
        assert SCHEMAS.setdefault(f"Logos{name}", component) == component, f"two types are named {name}"
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def route(
    router: APIRouter, line: str, role: Role, media: str = "", takes: str = "", scoped: bool = False
) -> Callable[[Endpoint], Endpoint]:
    """Add `METHOD /path` for this role and those above it.

    With `media`, the function makes its own response. With `takes`, it reads its own body, of that type.
    It is closed to a scoped token, unless a parameter in SCOPED chooses its sessions or it says that it is `scoped`.
    """
    method, path = line.split()

    def register(function: Endpoint) -> Endpoint:
        is_scoped = scoped or any(kind in SCOPED for kind in inspect.get_annotations(function).values())

        async def allowed(who: Who) -> None:
            if not who.may(role):
                raise HTTPException(403, f"This needs the role {role}, and the token of {who.name} has {who.role}.")
            if who.vars and not is_scoped:
                raise HTTPException(403, f"This is about the whole server, and the token of {who.name} is scoped.")

        @functools.wraps(function)
        async def endpoint(**arguments: Any) -> Any:
            answer = await function(**arguments)
            headers = {"X-Total-Count": str(answer.total)} if isinstance(answer, Page) else None
            return answer if media else Response(encode(answer), headers=headers, media_type="application/json")

        returned = inspect.signature(function).return_annotation
        answer = {"description": "OK", "content": {media: {}}} if media else described(returned, "OK")
        router.add_api_route(
            path,
            endpoint,
            methods=[method],
            operation_id=function.__name__,
            description=f"{inspect.getdoc(function)}\n\nRole: {role}.",
            dependencies=[Depends(allowed)],
            openapi_extra={"requestBody": {"content": {takes: {"schema": {"format": "binary", "type": "string"}}}}}
            if takes
            else None,
            include_in_schema="/console/" not in path,  # These may change with the console.
            response_model=None,
            response_class=Response,
            responses={200: answer, "4XX": described(Problem, "Refused, and nothing was changed.")},
        )
        return function

    return register


def decoded(data: str, what: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()).encode("ascii", "replace"), validate=True)
    except binascii.Error:
        raise UsageError(f"{what} is not in base64. Send the file's bytes, encoded.") from None


def picture(data: str) -> Image:
    return Image.load(decoded(data, "An image"))


def file(data: str, name: str | None) -> File:
    return File.load(decoded(data, "A file"), name)


async def outcome(rt: Runtime, handle: Handle, rest: bool) -> Result:
    return await (handle.result() if rest else rt.get(handle.session))


def short(event: Event, clip: int | None) -> Event:
    return msgspec.structs.replace(event, content=clipped(event.content, clip)) if clip else event
