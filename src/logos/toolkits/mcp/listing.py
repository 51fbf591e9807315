"""A server's list of tools, with each one that cannot be used set aside alone."""

from typing import Any

import msgspec
from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from logos.events.spec import Effect
from logos.toolkits.foreign import object_schema

MAX_PAGES = 1000
SKIPPED = "logos/skipped"


class Hints(msgspec.Struct, rename="camel", omit_defaults=True):
    read_only_hint: bool | None = None
    idempotent_hint: bool | None = None


class Execution(msgspec.Struct, rename="camel"):
    task_support: str | None = None


class ListedTool(msgspec.Struct, rename="camel", omit_defaults=True):
    """The fields of a tool that Logos reads."""

    name: str
    input_schema: dict[str, Any] = {}
    description: str | None = None
    annotations: Hints | None = None
    execution: Execution | None = None

    @property
    def effect(self) -> Effect:
        hints = self.annotations or Hints()
        return "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.input_schema.get("properties", {}))


class Listing(msgspec.Struct):
    tools: dict[str, ListedTool] = {}
    skipped: dict[str, str] = {}
    instructions: str = ""


async def fetch(client: Client) -> Listing:
    """Every page of the list, from a client that has `sift` as its middleware."""
    listing, cursor = Listing(instructions=(client.instructions or "").strip()), None
    for _ in range(MAX_PAGES):
        # An empty cursor is a cursor. But some servers end their list with one, and then refuse it or start over.
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor != "" or isinstance(error, ConnectionClosedError):
                raise
            return listing
        known = len(listing.tools) + len(listing.skipped)
        listing.skipped |= (page.meta or {}).get(SKIPPED, {})
        for tool in page.tools:
            fields = tool.model_dump(by_alias=True, exclude_unset=True)
            listing.tools.setdefault(tool.name, msgspec.convert(fields, ListedTool))
        has_nothing_new = cursor == "" and known == len(listing.tools) + len(listing.skipped)
        if (cursor := page.next_cursor) is None or (has_nothing_new and (page.tools or not cursor)):
            return listing
    raise ValueError(f"its list of tools has more than {MAX_PAGES:,} pages")


async def sift(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """Take unusable tools off a page before the SDK sees it, since it would refuse the whole page."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    kept, skipped = [], {}
    for entry in result["tools"]:
        try:
            kept.append(msgspec.to_builtins(usable(entry)))
        except ValueError as error:
            name = entry.get("name") if isinstance(entry, dict) else None
            skipped[str(name or "(no name)")] = str(error).replace("`$.", "`")
    return {**result, "tools": kept, "_meta": {SKIPPED: skipped}}


def usable(entry: Any) -> ListedTool:
    tool = msgspec.convert(entry, ListedTool)
    if tool.execution and tool.execution.task_support == "required":
        raise ValueError("it runs only as an MCP task, which Logos does not support")
    return msgspec.structs.replace(tool, input_schema=object_schema(tool.input_schema), execution=None)
