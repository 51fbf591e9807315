"""Connections to one MCP server, and what each way of failing says about a call."""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client import Transport
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from logos.events.errors import LogosError
from logos.events.values import as_text
from logos.toolkits.foreign import OutcomeUnknown, failure
from logos.toolkits.mcp.listing import Listing, fetch, sift
from logos.toolkits.mcp.transports import NoReply, OnDeath, TurnedAway
from logos.toolkits.sandbox import Sandbox
from logos.tools import Call, ToolError
from logos.tools.call import ConnectionLost
from logos.tools.secrets import Secrets

CLOSE_SECONDS = 4.0
RELIST_SECONDS = 10.0
PING_SECONDS = 10.0


class HungUp(LogosError):
    """The server left before its handshake was over."""


class Server:
    """An MCP server, over as many connections as it takes."""

    def __init__(
        self,
        title: str,
        transport: Callable[[OnDeath], Transport],
        start_seconds: float,
        on_change: Callable[[Listing], None],
        die: Callable[[str], None],
        secrets: Secrets,
        box: Sandbox | None,
    ) -> None:
        self.title, self.transport, self.start_seconds, self.die = title, transport, start_seconds, die
        self._on_change, self._secrets = on_change, secrets
        self._calling = box.calling if box else contextlib.nullcontext
        self._listing: Listing | None = None
        self._connections: list[Connection] = []
        self._connecting = asyncio.Lock()
        self._mode = "auto"

    async def start(self) -> Listing:
        await self._connect()
        assert self._listing is not None
        return self._listing

    def listed(self, listing: Listing) -> None:
        before, self._listing = self._listing, listing
        if before not in (None, listing):
            self._on_change(listing)

    async def call(self, name: str, args: dict[str, Any], call: Call) -> types.CallToolResult:
        try:
            connection = await self._connect()
        except LogosError as error:
            raise ToolError(str(error)) from None
        try:
            async with self._calling():
                return await connection.call(name, args, call)
        except ConnectionClosedError as error:
            cause = error.__cause__
            if not (isinstance(cause, TurnedAway) and cause.status == 429):
                connection.retire()
            # A failure to connect proves nothing if it came while resuming the stream of an answer.
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and "SSE" not in str(error)
            if unsent or isinstance(cause, TurnedAway):
                raise ToolError(self._secrets.redact(f"{self.title} {explain(error)}.")) from None
            how = cause if isinstance(cause, NoReply) else "dropped the connection before it answered"
            raise ConnectionLost(f"{self.title} {how}.") from None
        except MCPError as error:
            # No code proves a refusal. The official SDK answers "invalid params" for a handler that has acted
            # and then fails to validate anything, and a handler may pass on the error of a call that it made.
            text = self._secrets.redact(f"{self.title} {explain(error)}.")
            raise ConnectionError(text) if error.code == types.REQUEST_TIMEOUT else failure(text) from None

    async def _connect(self) -> "Connection":
        async with self._connecting:
            self._connections = [each for each in self._connections if not each.task.done()]
            if not self._connections or self._connections[-1].retired:
                try:
                    await self._open(self._mode)
                except HungUp:
                    if self._mode == "legacy":
                        raise
                    await self._open("legacy")  # Some servers leave if anything but `initialize` comes first.
            return self._connections[-1]

    async def _open(self, mode: str) -> None:
        self._connections.append(Connection(self, mode))
        try:
            await self._connections[-1].open()
        except LogosError as error:  # It may quote the command or the address.
            error.args = (self._secrets.redact(str(error)),)
            raise
        self._mode = mode

    async def aclose(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))


class Connection:
    """One MCP session. It has a task of its own, because the SDK must be left in the task that entered it."""

    def __init__(self, server: Server, mode: str) -> None:
        self.retired = False
        self._server = server
        self._calls = 0
        self._death = ""
        self._stale = False
        self._ready: asyncio.Future[None] = asyncio.Future()
        self._over = asyncio.Event()
        self._listing = asyncio.Lock()
        self._client = Client(
            server.transport(self._died),
            mode=mode,
            message_handler=self._notified,
            middleware=[sift],
            validate_tool_results=False,  # A write that happened must be reported, whatever its shape.
        )
        self.task = asyncio.create_task(self._run())

    async def open(self) -> None:
        title, seconds = self._server.title, self._server.start_seconds
        try:
            await asyncio.wait([self._ready, self.task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not self._ready.done():
                self.retired = True
                self.task.cancel()
        if not self.retired:
            return
        if self._death:
            raise HungUp(f"{title} {self._death} while starting. Run its command by hand to see why.")
        if not self.task.done():
            raise LogosError(
                f"{title} did not finish its handshake within {seconds:g} s. "
                "Check that it is an MCP server, or raise its `start_timeout`."
            )
        error = self.task.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        kind = HungUp if isinstance(error, ConnectionClosedError) else LogosError
        raise error if isinstance(error, LogosError) else kind(f"{title} {explain(error)}.")

    async def call(self, name: str, args: dict[str, Any], call: Call) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            call.stream(f"{count} {message}\n" if message else f"{count}\n")

        meta: Any = {"logos/key": call.key}
        self._calls += 1
        try:
            # Through the session, since `Client.call_tool` may send a call again.
            result = await self._client.session.call_tool(
                name, args, progress_callback=report, meta=meta, allow_input_required=True
            )
            if isinstance(result, types.InputRequiredResult):
                raise OutcomeUnknown(f"{self._server.title} stopped to ask for input, which Logos cannot give.")
            async with self._listing:  # A tool that this call added is offered before the model's next step.
                return result
        except ConnectionClosedError as error:
            cause = error.__cause__
            if isinstance(cause, TurnedAway) and cause.status in (400, 404) and not await self._is_forgotten():
                raise failure(f"{self._server.title} answered HTTP {cause.status}. {cause.body}".strip()) from None
            raise
        finally:
            self._calls -= 1
            if self.retired:
                self.retire()

    async def _is_forgotten(self) -> bool:
        """Whether the server turns away whatever comes with this session. If not, it was the tool that failed."""
        try:
            await asyncio.wait_for(self._client.session.send_ping(), PING_SECONDS)
        except (MCPError, TimeoutError) as error:
            return isinstance(error.__cause__, TurnedAway) and error.__cause__.status in (400, 404)
        return False

    def retire(self) -> None:
        """Take no more calls, and end once the open ones have."""
        self.retired = True
        if not self._calls:
            self._over.set()

    async def close(self) -> None:
        self.retired = True
        self._over.set()
        with contextlib.suppress(Exception):
            await asyncio.wait_for(asyncio.gather(self.task, return_exceptions=True), CLOSE_SECONDS)

    async def _run(self) -> None:
        async with self._client, asyncio.TaskGroup() as group:
            async with self._listing:
                self._server.listed(await fetch(self._client))
            self._ready.set_result(None)
            watching = group.create_task(self._watch())
            await self._over.wait()
            watching.cancel()

    def _died(self, how: str) -> None:
        self._death = how
        if self._ready.done() and not self._over.is_set():
            with contextlib.suppress(LogosError):  # The caller's process lives on, and its next call connects again.
                self._server.die(f"{self._server.title} {how}.")
            self.retire()

    async def _watch(self) -> None:
        """Older servers announce changes unasked. Newer ones do so only while a subscription is open."""
        await self._relist()
        tools = self._client.server_capabilities.tools
        if not (tools and tools.list_changed and self._client.session.discover_result):
            return
        pause = 0.5
        while True:
            with contextlib.suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._stale = True  # Whatever changed while nobody listened was not announced.
                    await self._relist()
                    async for _ in changes:  # Each also reaches `_notified`.
                        pause = 0.5
            await asyncio.sleep(pause := min(pause * 2, 60))

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale = True
            if self._ready.done():
                await self._relist()

    async def _relist(self) -> None:
        async with self._listing:
            if not self._stale or self.retired:
                return
            self._stale = False
            try:
                self._server.listed(await asyncio.wait_for(fetch(self._client), RELIST_SECONDS))
            except Exception as error:
                print(f"{self._server.title} {explain(error)}. Its tools stay as they were.", file=sys.stderr)


def explain(error: BaseException | None) -> str:
    """The rest of a sentence about the server. It never quotes the URL or a header, which may be secret."""
    cause = error and error.__cause__
    if isinstance(cause, TurnedAway | NoReply):
        return str(cause)
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return f"cannot be reached ({str(cause) or 'timed out'}). Check its `url`, and that it is running"
    if isinstance(error, MCPError):
        return f"failed: {error.message.rstrip('.')}" + (f" ({as_text(error.data)})" if error.data else "")
    return f"failed: {str(error).partition(chr(10))[0].rstrip('.') or type(error).__name__}"
