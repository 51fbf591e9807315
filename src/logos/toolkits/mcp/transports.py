"""The two ways to reach an MCP server. Neither ever sends a request twice."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

import anyio
import httpx2
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from logos.events.errors import UsageError
from logos.events.values import MAX_VALUE_BYTES
from logos.toolkits.foreign import Broken, excerpt, parse, spawn
from logos.toolkits.sandbox import Sandbox
from logos.tools.options import is_url

CONNECT_SECONDS = 30.0

Streams = tuple[Any, Any]
OnDeath = Callable[[str], None]


@contextlib.asynccontextmanager
async def stdio(
    title: str, command: Sequence[str], env: Mapping[str, str], cwd: str | None, box: Sandbox, on_death: OnDeath
) -> AsyncIterator[Streams]:
    """The SDK's own transport starts the server in a new session, where killing the host would miss it."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with to_client, contextlib.suppress(anyio.BrokenResourceError):
            try:
                while line := await child.receive():
                    try:
                        message = jsonrpc_message_adapter.validate_python(parse(line), by_name=False)
                    except ValueError:  # Many servers print a banner.
                        print(f"{title} wrote {excerpt(line)}, which is not MCP.", file=sys.stderr)
                    else:
                        await to_client.send(SessionMessage(message))
            except Broken as error:
                on_death(str(error))  # Before the stream closes, so that open calls recover as after a crash.

    async def write() -> None:
        with from_client:
            async for item in from_client:
                child.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async with spawn(command, get_default_environment() | dict(env), cwd, box) as child:
        pumps = [asyncio.create_task(read()), asyncio.create_task(write())]
        try:
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()


class TurnedAway(httpx2.RequestError):
    """The server's HTTP layer refused a request, so no tool saw it."""

    def __init__(self, status: int, advice: str, body: str = "") -> None:
        super().__init__(f"answered HTTP {status}. {advice}")
        self.status, self.body = status, body


class NoReply(httpx2.RequestError):
    """A proxy gave up waiting for the server, which may still be at work."""


async def _screen(response: httpx2.Response) -> None:
    """The SDK reports these as it does an error inside a tool, whose outcome is unknown."""
    status, request = response.status_code, response.request
    if request.method != "POST":
        return
    if status in (401, 403):
        raise TurnedAway(status, "Check the credentials in its `headers`")
    if status == 429:
        raise TurnedAway(status, "Try again later")
    if status in (400, 404) and MCP_SESSION_ID in request.headers:  # Servers differ on which.
        await response.aread()
        raise TurnedAway(status, "It has lost its session, and the next call opens a new one", response.text[:2000])
    if status == 408 or status >= 502:
        raise NoReply(f"did not answer: HTTP {status}")


@contextlib.asynccontextmanager
async def http(title: str, url: str, headers: Mapping[str, str | None], on_death: OnDeath) -> AsyncIterator[Streams]:
    """A remote server never counts as dead, since a later call may reach it."""
    if not is_url(url):
        raise UsageError(f"{title} needs a `url` that starts with http:// or https:// and names a host.")
    values = {name: (value or "").strip() for name, value in headers.items()}
    for name, value in values.items():
        if not (value and value.isascii() and value.isprintable()):
            raise UsageError(f"{title} needs one line of ASCII as the value of its header {name!r}.")
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)  # Each call has its own limit.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)
    async with (
        httpx2.AsyncClient(
            headers=values, timeout=timeout, limits=limits, event_hooks={"response": [_screen]}
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_VALUE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams
