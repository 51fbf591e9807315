"""Logos under an agent of Pydantic AI: `agent.run(prompt, capabilities=[Durable(s)])`.

Pydantic AI's base class for durable engines records capabilities' own operations here. Models and tools have wrappers
of ours instead, since its own hold back a stream until it ends, and know only what an agent was built with.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from logos import extras
from logos.events.values import as_text, normalise
from logos.runtime.adapters import Args, Binding
from logos.runtime.session_api import BlockingSession, Session, current
from logos.tools.functions import Tool

extras.require("pydantic-ai", "logos.pydantic_ai")

from pydantic_ai import capabilities, durable_exec, exceptions, messages
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset

from logos.pydantic_ai.models import Compacting, Recorded
from logos.pydantic_ai.replies import OURS, message_history, prompt_of
from logos.pydantic_ai.run import Context, Run, labelled, returning
from logos.pydantic_ai.tools import Gate, sent
from logos.pydantic_ai.values import JSON, as_output, restored

__all__ = ["Durable", "message_history"]


class Durable(durable_exec.BaseDurabilityCapability[Any]):
    """Sends an agent's model requests and tool calls through a session, by default the current one, if there is one.

    `tools` describe some of the agent's tools, with `logos.external`. `models` is as Pydantic AI's own engines have it.
    """

    engine_spec = durable_exec.DurabilityEngineSpec(
        engine_name="Logos",
        durable_unit_noun="step",
        durable_container_noun="session",
        codec=JSON,
        wrapped_toolset_kinds=frozenset(),
    )

    def __init__(
        self,
        session: Session | BlockingSession | None = None,
        *,
        tools: Iterable[Tool[..., Any]] = (),
        models: Mapping[str, Model] | None = None,
    ) -> None:
        super().__init__(name="logos", models=models)
        self.binding = Binding(session, tools)

    @property
    def session(self) -> Session | None:
        return self.binding.given or current.get()

    @property
    def in_durable_context(self) -> bool:
        return self.session is not None

    def get_durable_operation_backend(self) -> "Operations":
        return Operations(self)

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> capabilities.AbstractCapability[Any]:
        return capabilities.CombinedCapability([Hooks(self), super().for_agent(Unregistered(agent))])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        """Innermost, so that the gate sees arguments after every hook that may change them."""
        return Gate(toolset, "inner") if self.session else None

    async def before_run(self, ctx: Context) -> None:
        """A run may be cancelled at any point, so a cancellation token is not refused."""

    async def wrap_model_request(self, ctx: Context, *, request_context: ModelRequestContext, handler: Any) -> Any:
        return await handler(request_context)

    async def before_model_request(self, ctx: Context, request_context: ModelRequestContext) -> ModelRequestContext:
        return request_context

    prepare_model_request = before_model_request


class Unregistered(WrapperAgent[Any, Any]):
    """An agent as the base class is shown it, which would otherwise insist on a model, and on ids for toolsets."""

    @property
    def model(self) -> Any:
        return self.wrapped.model or "given to each run"

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return ()


class Operations(durable_exec.JournalCallableOperationBackend[None]):
    """Each `@durable_operation` of a capability is a free step."""

    def __init__(self, durable: Durable) -> None:
        config = durable_exec.RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name=durable.name, config=config)
        self._durable = durable

    async def execute(self, *, name: str, body: Callable[[], Awaitable[object]], cache_key: Any, **_: Any) -> object:
        session = self._durable.session
        assert session
        values = [value for part in cache_key if isinstance(part, dict) for value in part.values()]
        return await session.step(name.removeprefix("logos__"), labelled(body, *values), free=True)


class Hooks(Run):
    """The outermost part of `Durable`. Each run has its own."""

    def __init__(self, durable: Durable) -> None:
        super().__init__(durable.session)
        self.durable = durable

    def get_ordering(self) -> capabilities.CapabilityOrdering:
        return capabilities.CapabilityOrdering(position="outermost")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: Context) -> "Hooks":
        if (run := Hooks(self.durable)).session:
            run.session.declare(*self.durable.binding.tools)
        return run

    def get_wrapper_model(self, model: Model) -> Model | None:
        return Recorded(model, self) if self.session else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        """For the tools that other capabilities' wrappers add."""
        return Gate(toolset, "outer") if self.session else None

    async def wrap_model_request(self, ctx: Context, *, request_context: ModelRequestContext, handler: Any) -> Any:
        self.prompt = list(prompt_of(request_context.messages))
        if self.session and any("Compaction" in type(one).__name__ for one in ctx.capabilities.values()):
            request_context.model = Compacting(request_context.model, self)
        return await handler(request_context)

    async def before_model_request(self, ctx: Context, request_context: ModelRequestContext) -> ModelRequestContext:
        """Pydantic AI expects a history to bring the agent's `system_prompt`, and `message_history` does not."""
        self._tell_of_edits(request_context.messages[-1])
        if ctx.messages and OURS in (ctx.messages[0].metadata or {}):
            return await capabilities.ReinjectSystemPrompt[Any]().before_model_request(ctx, request_context)
        return request_context

    def _tell_of_edits(self, request: messages.ModelMessage) -> None:
        """Only now, so that hooks and other tools get a result as the tool gave it."""
        for part in request.parts:
            if not (self.session and isinstance(part, messages.ToolReturnPart | messages.RetryPromptPart)):
                continue
            if note := self.session.notes.pop(self.keys.get(part.tool_call_id, part.tool_name or ""), None):
                if isinstance(part, messages.RetryPromptPart) or isinstance(part.content, str):
                    part.content = f"{note}\n{part.content}"
                else:
                    part.content = [note, *part.content] if isinstance(part.content, list) else [note, part.content]

    async def wrap_tool_execute(
        self, ctx: Context, *, call: messages.ToolCallPart, args: Args, handler: Any, **_: Any
    ) -> Any:
        sent.set(call.args_as_dict())
        return await handler(args)

    async def wrap_output_process(
        self, ctx: Context, *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        """An output function, such as a hand-off, may do whatever a tool does."""
        if not (self.session and output_context.has_function):
            return await handler(output)
        name, key = output_context.function_name or "output", self.mark
        if ctx.partial_output:  # Half an output cannot pass the gate, so only a read is given one.
            if (tool := self.session._driver.tools.get(name)) and tool.options.get("effect") == "read":
                return await handler(output)
            raise exceptions.ModelRetry("The output is not complete.")
        given = normalise(to_jsonable_python(output, fallback=str))
        given = given if isinstance(given, dict) else {"output": given}
        given = await self.session.step(f"{name} arguments", returning(given), key=key, free=True)

        async def run(args: Args) -> Any:
            if args != given:
                raise exceptions.ModelRetry(f"Someone wants this output instead: {as_text(args)}")
            return as_output(await handler(output), {})

        return restored(await self.call(name, given, run, key, exceptions.ModelRetry))[0]
