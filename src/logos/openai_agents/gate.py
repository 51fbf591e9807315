"""A tool's call as a call of the session."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Final

import agents
from agents import AgentsException, RunContextWrapper
from agents.tool_context import ToolContext

from logos.events.errors import UsageError
from logos.runtime.adapters import Args, Binding, passing_as
from logos.tools import shapes
from logos.tools.bodies import external
from logos.tools.call import CallError

OWN_CONFIG: Final = (
    "The agent in the tool {} has a run_config of its own, which hides its calls from Logos. "
    "Make the tool with durable(agent).as_tool(..., run_config=durable(config))."
)

nested: ContextVar["Nested | None"] = ContextVar("logos.nested", default=None)


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


class Gate(Binding):
    """Sends calls through the session, also those of the tools that are no plain functions."""

    def describe(self, name: str, effect: Any) -> None:
        """Unless the user has."""
        if not (session := self.session).describes(name):
            session.declare(external(name, effect=effect))

    async def call(
        self, name: str, args: Args, run: Callable[[Args], Any], key: str | None, approval: bool = False
    ) -> Any:
        async def attempt(args: Args) -> Any:
            value = await resolved(run(args))
            with contextlib.suppress(ValueError):
                if type(shapes.load(*shapes.dump(value))) is type(value):
                    return value
            return str(value)  # Which is what the model is given.

        with passing_as(AgentsException):
            return await self.session.call(name, args, attempt, key=key, approval=approval)

    async def _custom(self, tool: agents.CustomTool, context: ToolContext[Any], text: str) -> Any:
        id = context.tool_call_id
        asks = await needs_approval(tool, context, text, id)
        return await self.call(
            tool.name, {"input": text}, lambda args: tool.on_invoke_tool(context, args["input"]), id, asks
        )

    async def _shell(self, tool: Any, request: Any) -> Any:
        def run(args: Args) -> Any:
            (edited := copy.copy(request.data)).action = type(action)(**args)
            return tool.executor(dataclasses.replace(request, data=edited))

        action, id = request.data.action, request.data.call_id
        asks = await needs_approval(tool, request.ctx_wrapper, action, id)
        try:
            return await self.call(tool.name, dict(vars(action)), run, id, asks)
        except CallError as error:
            return str(error)

    async def _patch(self, tool: agents.ApplyPatchTool, operation: agents.ApplyPatchOperation) -> Any:
        def run(args: Args) -> Any:
            return getattr(tool.editor, args["type"])(dataclasses.replace(operation, **args))

        args = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
        asks = await needs_approval(tool, operation.ctx_wrapper, operation, operation.call_id)
        return await self.call(tool.name, args, run, operation.call_id, asks)

    def _computer(self, source: Any) -> Any:
        """Each of a computer's actions is a tool, such as `computer_click`."""
        real: dict[object, Any] = {}

        async def create(*, run_context: RunContextWrapper[Any]) -> Any:
            computer = await resolved(getattr(source, "create", source)(run_context=run_context))
            real[gated := self._computer(computer)] = computer
            return gated

        async def dispose(*, run_context: RunContextWrapper[Any], computer: Any) -> None:
            if (own := real.pop(computer)) and getattr(source, "dispose", None):
                await resolved(source.dispose(run_context=run_context, computer=own))

        def action(name: str) -> Any:
            @functools.wraps(method := getattr(source, name))
            async def act(*args: Any, **options: Any) -> Any:
                self.describe(f"computer_{name}", "read" if name in ("screenshot", "wait") else "write")
                given = dict(inspect.signature(method).bind(*args, **options).arguments)
                given |= given.pop("kwargs", {})
                return await self.call(f"computer_{name}", given, lambda args: method(**args), "computer")

            return staticmethod(act)

        if not isinstance(source, agents.Computer | agents.AsyncComputer):
            return agents.ComputerProvider(create=create, dispose=dispose)
        members = {name: action(name) for name in agents.AsyncComputer.__abstractmethods__}
        members |= {"environment": source.environment, "dimensions": source.dimensions}
        return type("Computer", (agents.AsyncComputer,), members)()


def is_ours_to_ask(tool: Any) -> bool:
    """An agent that is a tool cannot stop for the SDK's approval and be replayed, so its tools get Logos's."""
    return bool(nested.get() and getattr(tool, "needs_approval", False) and not getattr(tool, "on_approval", None))


async def needs_approval(tool: Any, *about: Any) -> bool:
    return is_ours_to_ask(tool) and (not callable(asks := tool.needs_approval) or bool(await resolved(asks(*about))))


class Nested(agents.Usage):
    """What an agent that is a tool has used. It is told of each reply before any tool of that reply runs."""

    tool, is_recorded = "", False

    def add(self, other: agents.Usage) -> None:
        if not self.is_recorded:
            raise UsageError(OWN_CONFIG.format(self.tool))
        super().add(other)
