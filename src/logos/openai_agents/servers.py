"""Telling an MCP server's errors from its results."""

from contextvars import ContextVar
from typing import Any

failures: ContextVar[list[str]] = ContextVar("logos.failures")  # What an MCP server has reported in this call.


class Server:
    """The SDK hands on an MCP server's error as if it were a result. This notes that it was not."""

    def __init__(self, server: Any) -> None:
        self._server = server

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._server)

    async def call_tool(self, *args: Any, **options: Any) -> Any:
        result = await self._server.call_tool(*args, **options)
        if result.model_dump(by_alias=True, exclude={"content"}).get("isError"):
            failures.get([]).append("\n".join(getattr(part, "text", "") for part in result.content))
        return result


class ServerError(Exception):
    """It does not say whether the tool had acted first."""
