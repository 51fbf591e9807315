"""A server's tools as Logos offers them: their names, their effects, and what the user overrode."""

import hashlib
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from logos.events.errors import UsageError, suggest
from logos.events.spec import Effect, Positive
from logos.toolkits.foreign import OutcomeUnknown, failure
from logos.toolkits.mcp.connection import Server
from logos.toolkits.mcp.inverse import Inverse
from logos.toolkits.mcp.listing import ListedTool, Listing
from logos.toolkits.mcp.results import error_of, value_of
from logos.tools import Call, Tool, ToolError
from logos.tools.functions import TOOL_NAME
from logos.tools.options import checked

OnError = Literal["refused", "unknown"]


class Override(msgspec.Struct):
    effect: Effect | None = None
    approval: bool = False
    timeout: Positive | None = None
    on_doubt: Literal["wait", "tell"] | None = None
    on_error: OnError | None = None
    undo: str | Inverse | None = None
    hide: bool = False
    identity: list[str] | None = None
    parallel: bool = False
    untrusted: bool = False
    guarded: list[str] | None = None

    @property
    def inverse(self) -> Inverse | None:
        return Inverse(self.undo) if isinstance(self.undo, str) else self.undo


class Selection(NamedTuple):
    """Which tools are offered, by name or pattern."""

    only: list[str]
    hide: list[str]

    def takes(self, name: str) -> bool:
        return matches(name, self.only) and not matches(name, self.hide)


def matches(name: str, patterns: list[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


class Catalog:
    def __init__(
        self,
        server: Server,
        overrides: Mapping[str, Any],
        selection: Selection,
        prefix: str,
        timeout: float,
        on_error: str,
    ) -> None:
        self._server, self._prefix, self._timeout, self._on_error = server, prefix, timeout, on_error
        self._selection = selection
        if on_error not in get_args(OnError):
            raise UsageError(f'{server.title} needs "unknown" or "refused" as its `on_error`.')
        self._overrides = {
            name: checked(fields, Override, f"{server.title}, at `tools.{name}`,", "setting")
            for name, fields in overrides.items()
        }
        if prefix and not TOOL_NAME.fullmatch(prefix):
            raise UsageError(f"{server.title} has the prefix {prefix!r}. Use letters, digits, _ or -.")

    def _wrong(self, name: str, problem: str) -> UsageError:
        return UsageError(f"{self._server.title} has a mistake in `tools.{name}`: {problem}")

    def verify(self, listing: Listing) -> None:
        """Refuse overrides that do not fit the server: a misspelt name would silently drop an approval."""
        tools = listing.tools
        for name, override in self._overrides.items():
            if name in listing.skipped:
                continue
            inverse = override.inverse
            for needed in (name, inverse.tool if inverse else name):
                if needed not in tools:
                    raise self._wrong(name, f"it offers no tool {needed!r}. {suggest(needed, tools)}")
            for mistake in inverse.mistakes(tools[name], tools[inverse.tool]) if inverse else ():
                raise self._wrong(name, mistake)
            known = tools[name].input_schema.get("properties")
            for argument in (*(override.identity or ()), *(override.guarded or ())):
                if known is not None and argument not in known:
                    raise self._wrong(name, f"{name} takes no {argument!r}. {suggest(argument, known)}")

    def skipped(self, listing: Listing) -> dict[str, str]:
        """Other hosts keep the names of tools that are gone, so one that matches nothing is only reported."""
        names = [*listing.tools, *listing.skipped]
        stale = [p for p in (*self._selection.only, *self._selection.hide) if not any(matches(n, [p]) for n in names)]
        unusable = {name: why for name, why in listing.skipped.items() if self._selection.takes(name)}
        return unusable | {name: f"the server has no such tool. {suggest(name, names)}" for name in stale if names}

    def tools(self, listing: Listing) -> list[Tool[..., Any]]:
        """In order of name, so that a server which shuffles its list does not change the prompt."""
        shown = [tool for name, tool in sorted(listing.tools.items()) if not self._override(name).hide]
        return [self._tool(listed, listing) for listed in shown if self._selection.takes(listed.name)]

    def _override(self, name: str) -> Override:
        return self._overrides.get(name) or Override()

    def _effect(self, listed: ListedTool) -> Effect:
        return self._override(listed.name).effect or listed.effect

    def _tool(self, listed: ListedTool, listing: Listing) -> Tool[..., Any]:
        async def run(args: Any, call: Call) -> Any:
            try:
                return await self._call(listed.name, args, call)
            except (OutcomeUnknown, ConnectionError) as error:
                if self._effect(listed) == "read":
                    raise ToolError(str(error)) from None
                raise

        override = self._override(listed.name)
        optional: dict[str, Any] = {"on_doubt": override.on_doubt} if override.on_doubt else {}
        # If the server has since renamed one of them, fewer are left, and more calls count as the same.
        known = listed.input_schema.get("properties")
        if override.identity is not None:
            optional["identity"] = [name for name in override.identity if known is None or name in known]
        if override.guarded is not None and (known is None or known.keys() >= {*override.guarded}):  # Or else all are.
            optional["guarded"] = override.guarded
        optional["untrusted"] = override.untrusted
        tool = Tool(
            run,
            name=exposed(self._prefix + listed.name),
            description=listed.description or "",
            schema=listed.input_schema,
            effect=self._effect(listed),
            approval=override.approval,
            timeout=override.timeout or self._timeout,
            parallel=override.parallel,
            **optional,
        )
        if (inverse := override.inverse) and (backward := listing.tools.get(inverse.tool)):

            @tool.undo(effect="write" if self._effect(backward) == "write" else "idempotent")
            async def undo(args: Any, result: Any, call: Call) -> Any:
                call.key += ":undo"  # Or a server that drops repeats would take this for one.
                return await self._call(backward.name, inverse.arguments(backward, args, result), call)

        return tool

    async def _call(self, name: str, args: dict[str, Any], call: Call) -> Any:
        result = await self._server.call(name, args, call)
        if not result.is_error:
            return value_of(result)
        # SDKs answer so for any exception, whether before the tool acted or after. Only the user can vouch for it.
        is_refusal = (self._override(name).on_error or self._on_error) == "refused"
        raise (ToolError if is_refusal else failure)(error_of(result))


def exposed(name: str) -> str:
    """A name that every provider accepts. It depends on no other tool, so it never moves to one."""
    if TOOL_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]+|^(?=[0-9-])", "_", name)
    return f"{plain[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
