"""An agent's tools and sub-agents as an MCP server. The host's model proposes the calls, and the gate judges them."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any, Final
from urllib.parse import quote

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from logos.api import Outcome, Ticket, ToolSession, Wait
from logos.events.errors import LogosError
from logos.events.messages import Attachment, Image, attachment
from logos.events.spec import ToolSpec
from logos.events.values import as_text

KEY: Final = "logos/key"
BEAT_SECONDS: Final = 1.0  # Between reports of progress, and between looks at the list of tools.
AGAIN: Final = "Tell the user. Afterwards, call this tool with the same arguments to get the result: it runs only once."
EARLIER: Final = "This is the outcome of your earlier call with the same arguments. It was not made again."


class Gateway:
    """`patience` is how many seconds a request is kept open for a person. `advise` says how they close a wait."""

    def __init__(self, calls: ToolSession, patience: float, advise: Callable[[Wait], str]) -> None:
        self._calls, self._patience, self._advise = calls, patience, advise
        self._changes = InMemorySubscriptionBus()
        self._older_host: ServerSession | None = None  # It hears of changes without subscribing.

    async def serve(self, version: str) -> None:
        """On standard input and output, until the host hangs up."""
        server: Server[Any] = Server(
            "logos",
            version=version,
            instructions=self._calls.instructions or None,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._changes),
        )
        watching = asyncio.create_task(self._watch(await self._calls.tools()))
        try:
            options = server.create_initialization_options(NotificationOptions(tools_changed=True))
            async with stdio_server() as (incoming, outgoing):
                await server.run(incoming, outgoing, options)
        finally:
            watching.cancel()

    async def _watch(self, tools: list[ToolSpec]) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            with contextlib.suppress(LogosError):  # An edit that does not load leaves the tools as they were.
                before, tools = tools, await self._calls.tools()
                if before != tools:
                    await self._changes.publish(ToolsListChanged())
                    if self._older_host:
                        await self._older_host.send_tool_list_changed()

    async def _list(self, ctx: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._older_host = ctx.session
        return types.ListToolsResult(tools=[offered(tool) for tool in await self._calls.tools()])

    async def _call(self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
        key: Any = (ctx.meta or {}).get(KEY)
        asking = asyncio.ensure_future(self._calls.ask(params.name, params.arguments or {}, key))
        is_answered = False
        try:
            ticket = await asyncio.shield(asking)
            outcome = await self._follow(ctx.session, ticket)
            is_answered = outcome.content is not None
        except LogosError as error:
            return result(Outcome({"error": str(error)}))
        finally:
            if not is_answered and key is None:  # A host cancels what takes too long, and its model tries again.
                asking.add_done_callback(self._abandon)
        if not is_answered:
            told = "\n".join(map(self._advise, outcome.waits))  # Each ends in a command.
            return result(Outcome({"error": f"The call is waiting for a person. {told}\n{AGAIN}"}))
        return result(outcome, EARLIER if ticket.is_earlier else "")

    def _abandon(self, asking: asyncio.Future[Ticket]) -> None:
        if not asking.cancelled() and not asking.exception():
            self._calls.abandon(asking.result())

    async def _follow(self, host: ServerSession, ticket: Ticket) -> Outcome:
        began, beat = time.monotonic(), max(0.05, min(BEAT_SECONDS, self._patience))
        while True:
            outcome = await self._calls.outcome(ticket, beat)
            seconds = time.monotonic() - began
            if outcome.content is not None or (outcome.waits and seconds >= self._patience):
                return outcome
            await host.report_progress(seconds, message="\n".join(map(self._advise, outcome.waits)) or None)


def offered(tool: ToolSpec) -> types.Tool:
    # No idempotentHint: here that effect means safe to repeat with the same key, and a host would take it for more.
    hints = types.ToolAnnotations(read_only_hint=tool.effect == "read")
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema, annotations=hints)


def block(one: Attachment) -> types.ContentBlock:
    if isinstance(one, Image):
        return types.ImageContent(data=one.data, mime_type=one.media_type)
    blob = types.BlobResourceContents(uri=f"attachment:///{quote(one.name)}", mime_type=one.media_type, blob=one.data)
    return types.EmbeddedResource(resource=blob)


def result(outcome: Outcome, note: str = "") -> types.CallToolResult:
    content = outcome.content or {}
    value = content.get("error", content.get("value"))
    texts = [as_text(value), *filter(None, [outcome.warning, note])]
    blocks: list[types.ContentBlock] = [types.TextContent(text=text) for text in texts]
    blocks += [block(attachment(one)) for one in content.get("images", ())]
    return types.CallToolResult(
        content=blocks,
        structured_content=value if isinstance(value, dict) else None,
        is_error="error" in content or bool(outcome.warning),
    )
