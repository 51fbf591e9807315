"""Copies of an agent, its model and its tools. Each can lead to the others, through hand-offs and agents as tools."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any, Final, cast

import agents
from agents import Agent, AgentsException, FunctionTool, ModelResponse, RunConfig, RunContextWrapper
from agents import tool as sdk
from agents.function_schema import function_schema
from agents.models import get_default_model_settings
from agents.tool_context import ToolContext

from logos.events.errors import UsageError
from logos.events.messages import Offer, Reply
from logos.openai_agents.gate import Gate, Nested, is_ours_to_ask, needs_approval, nested, resolved
from logos.openai_agents.memory import Memory
from logos.openai_agents.replies import arguments_of, as_events, as_reply, as_response, noted, prompt_of
from logos.openai_agents.servers import Server, ServerError, failures
from logos.runtime.adapters import Args, as_validated, digest, passing_as, warn_of
from logos.runtime.session_api import BlockingSession, Session
from logos.tools.call import CallError, ToolError, current_call
from logos.tools.functions import Tool

GATED: Final = "logos_gated"  # An attribute of the tools that pass the gate.
PLAIN_CONFIG: Final = "This run's RunConfig chooses the model. Pass it as run_config=durable(config)."
UNSEEN_CONFIG: Final = "It is not known which provider serves {}. Pass run_config=durable(RunConfig(...)) to the run."
PLAIN_MEMORY: Final = (
    "The SDK's session still holds what an earlier run of this turn added. "
    "Cancel this turn, and from now on pass that as session=durable(memory)."
)

speaking: ContextVar[Any] = ContextVar("logos.speaking")  # The agent, and its context, that a RunConfig's model serves.


class Adapter(Gate):
    def __init__(self, session: Session | BlockingSession | None, tools: Iterable[Tool[..., Any]]) -> None:
        super().__init__(session, tools)
        self._agents: dict[int, tuple[Agent[Any], Agent[Any]]] = {}  # Each original, by its id, and its copy.
        self._computers: dict[object, agents.ComputerTool[Any]] = {}

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        async def get_all_tools(twin: Agent[Any], context: RunContextWrapper[Any]) -> list[agents.Tool]:
            return list(map(self.tool, await type(agent).get_all_tools(twin, context)))

        if isinstance(agent.model, Recorded):
            return agent
        if id(agent) not in self._agents:
            self._agents[id(agent)] = agent, (twin := copy.copy(agent))
            twin.model = Recorded(self, None, agent)
            members = {"get_all_tools": get_all_tools, "model": RunsModel()}
            twin.__class__ = type(type(agent).__name__, (type(agent),), members)
            twin.mcp_servers = [cast(Any, Server(server)) for server in agent.mcp_servers]
            twin.handoffs = list(map(self._handoff, agent.handoffs))
        return self._agents[id(agent)][1]

    def _handoff(self, handoff: Any) -> Any:
        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.agent(await handoff.on_invoke_handoff(context, arguments))

        return (
            self.agent(handoff)
            if isinstance(handoff, Agent)
            else dataclasses.replace(handoff, on_invoke_handoff=invoke)
        )

    def config(self, config: RunConfig) -> RunConfig:
        """Its model serves every agent of a run, and its filter is where that model learns which one."""

        async def note(data: Any) -> Any:
            speaking.set(data)
            return await resolved(given(data)) if (given := config.call_model_input_filter) else data.model_data

        if isinstance(config.model, Recorded):
            return config
        return dataclasses.replace(config, model=Recorded(self, config), call_model_input_filter=note)

    def memory(self, memory: agents.Session) -> "Memory":
        return Memory(self, memory)

    def tool(self, tool: Any) -> Any:
        if hasattr(tool, GATED):
            return tool
        twin = copy.copy(tool)
        if isinstance(tool, FunctionTool):
            twin.on_invoke_tool, twin.timeout_seconds = Function(self, tool).invoke, None
        elif isinstance(tool, agents.CustomTool):
            twin.on_invoke_tool = functools.partial(self._custom, tool)
        elif isinstance(tool, agents.ShellTool | agents.LocalShellTool) and tool.executor:
            twin.executor = functools.partial(self._shell, tool)
        elif isinstance(tool, agents.ApplyPatchTool):
            patch = functools.partial(self._patch, tool)
            twin.editor = type(
                "Editor", (), dict.fromkeys(("create_file", "update_file", "delete_file"), staticmethod(patch))
            )()
        elif isinstance(tool, agents.ComputerTool):
            twin = self._computers.setdefault(tool, dataclasses.replace(tool, computer=self._computer(tool.computer)))
        else:
            warn_of(tool.name)
            return tool
        if is_ours_to_ask(tool):
            twin.needs_approval = False
        setattr(twin, GATED, True)
        return twin


@functools.lru_cache(1024)
def parameters_of(function: Callable[..., Any]) -> tuple[Any, Args]:
    """A tool's pydantic model, and a schema that has the defaults, which a strict one leaves out."""
    found = function_schema(function, strict_json_schema=False)
    return found.params_pydantic_model, found.params_json_schema


class Function:
    """A function tool, run without the SDK's handling of errors and timeouts until Logos has seen how it ended."""

    def __init__(self, adapter: Adapter, tool: FunctionTool) -> None:
        self._adapter, self._tool, self._model, self._schema = adapter, tool, None, tool.params_json_schema
        with contextlib.suppress(Exception):  # One that was not made from a function has only its schema.
            self._model, self._schema = parameters_of(tool.__wrapped__)
        origin = sdk.get_function_tool_origin(tool)
        self._is_agent = bool(origin and origin.type == agents.ToolOriginType.AGENT_AS_TOOL)
        if self._is_agent:
            adapter.describe(tool.qualified_name, "idempotent")
        self._offer = Offer(tool.qualified_name, tool.description, self._schema)
        adapter.session.declare(self._offer)

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        async def run(args: Args) -> Any:
            return await self._run(context, text if args == judged else json.dumps(args))

        config, id = context.run_config, context.tool_call_id
        if config and config.model and not isinstance(config.model, Recorded):
            with passing_as(AgentsException):
                raise UsageError(PLAIN_CONFIG)
        if not isinstance(sent := arguments_of(text), dict):
            return await self._told(
                context, agents.ModelBehaviorError(f"Invalid JSON input for tool {self._tool.name}")
            )
        self._adapter.session.declare(self._offer)  # Another agent may have a tool of this name.
        judged = as_validated(self._model, self._schema, sent, {})
        asks = await needs_approval(self._tool, context, judged, id)
        try:
            return await self._adapter.call(self._tool.qualified_name, judged, run, id, asks)
        except CallError as error:
            cause = error.__cause__
            if isinstance(cause, UsageError):
                with passing_as(AgentsException):
                    raise cause from None
            if (
                error.status == "error"
                and isinstance(cause, Exception)
                and not isinstance(cause, ToolError | ServerError)
            ):
                return await self._told(context, cause)
            if self._tool.output_json_schema is None:
                return str(error)
            # Only the SDK's default handler may give a result that is not of the tool's own form.
            await self._told(context, error, sdk.set_function_tool_failure_error_function(copy.copy(self._tool)))
            return str(error)

    async def _run(self, context: ToolContext[Any], text: str) -> Any:
        bare = sdk.set_function_tool_failure_error_function(copy.copy(self._tool), None)
        bare.timeout_behavior, outer = "raise_exception", context
        failures.set(failed := list[str]())
        if self._is_agent:
            context, used = copy.copy(context), Nested()
            used.tool, context.usage = self._tool.name, used
            context.run_config = self._adapter.config(context.run_config or RunConfig())
            nested.set(used)
        try:
            result = await sdk.invoke_function_tool(function_tool=bare, context=context, arguments=text)
        except agents.ModelBehaviorError as error:
            if not str(error).startswith(f"Invalid JSON input for tool {context.tool_name}"):
                raise
            raise ToolError(str(error)) from error
        finally:
            if context is not outer and context.usage.requests:
                outer.usage.add(context.usage)
        if failed:
            raise ServerError(failed[-1])
        return result

    async def _told(self, context: ToolContext[Any], error: Exception, tool: FunctionTool | None = None) -> Any:
        """What the SDK tells the model of an error, unless the tool wants it raised."""
        tool = tool or self._tool
        if not isinstance(error, agents.ToolTimeoutError):
            told = await sdk.maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
        elif tool.timeout_behavior == "error_as_result":
            told = await resolved((tool.timeout_error_function or (lambda *_: str(error)))(context, error))
        else:
            told = None
        if told is None:
            raise error
        return told


class RunsModel:
    """An agent's `model`, with the provider of the run that reads it.

    No hook of the SDK shows a RunConfig before the first request, so it is taken from the function that reads this.
    Where that has none, a model that is only named is refused, and never sent to the default provider.
    """

    def __get__(self, twin: Any, _: object = None) -> Any:
        model, config = twin and vars(twin)["model"], sys._getframe(1).f_locals.get("run_config")
        is_plain = isinstance(config, RunConfig) and config.model is None
        return Recorded(model._adapter, config, model.agent) if is_plain and isinstance(model, Recorded) else model

    def __set__(self, twin: Any, model: Any) -> None:
        vars(twin)["model"] = model


class Recorded(agents.Model):
    """The model of one agent, or without an `agent`, of a RunConfig."""

    def __init__(self, adapter: Adapter, config: RunConfig | None, agent: Agent[Any] | None = None) -> None:
        self._adapter, self._config, self.agent = adapter, config, agent
        self._models: dict[str | None, agents.Model] = {}

    def _choose(self) -> tuple[Agent[Any], str | agents.Model | None]:
        agent: Any = self.agent or speaking.get().agent
        agent = agent.model.agent if isinstance(agent.model, Recorded) else agent
        return agent, (self._config.model if self._config else None) or agent.model

    @property
    def _model(self) -> agents.Model:
        if isinstance(choice := self._choose()[1], agents.Model):
            return choice
        if not self._config:
            raise UsageError(UNSEEN_CONFIG.format(choice or "the default model"))
        if choice not in self._models:
            self._models[choice] = self._config.model_provider.get_model(choice)
        return self._models[choice]

    def __getattr__(self, name: str) -> Any:
        """Whatever else the SDK asks of a model, such as whether it takes a key for the provider's cache."""
        if "_models" not in vars(self) or name.startswith("__") or not (self.agent or speaking.get(None)):
            raise AttributeError(name)
        return getattr(self._model if self._config else self._choose()[1], name)

    def get_retry_advice(self, request: Any) -> Any:
        return self._model.get_retry_advice(request)

    async def _ask(self, request: Args, send: Callable[[], Awaitable[ModelResponse]]) -> ModelResponse:
        async def record() -> Reply:
            return as_reply(await send(), set(taken))

        (agent, choice), items = self._choose(), agents.ItemHelpers.input_to_new_input_list(request["input"])
        if not self.agent:
            await self._take_over(speaking.get(), request["tools"])
        if outer := nested.get():
            outer.is_recorded = True
        if not isinstance(choice, agents.Model) and agent.model_settings == defaults_of(agent.model):
            request["model_settings"] = defaults_of(choice).resolve(request["model_settings"])
        taken = [id for item in cast(list[Args], items) if (id := item.get("call_id"))]
        name = str(getattr(choice, "model", choice) or agents.models.get_default_model())
        name = type(choice).__name__ if isinstance(choice, agents.Model) and not hasattr(choice, "model") else name
        prompt = prompt_of(items)
        if notes := self._adapter.session.notes:
            request["input"] = [noted(item, notes) for item in cast(list[Args], items)]
        key = digest([agent.name, prompt or taken[-1:]])
        with passing_as(AgentsException):
            reply = await self._adapter.session.step(
                "model",
                record,
                key=key,
                model=name.replace("/", ":", 1),
                prompt=prompt,
                instructions=request["system_instructions"],
            )
        if any(call.id in taken for call in reply.calls):
            raise UsageError(PLAIN_MEMORY)
        return as_response(reply, key)

    async def _take_over(self, data: Any, tools: list[Any]) -> None:
        """An agent inside a tool cannot be replaced. The run goes on to use the very list that its model is shown."""
        served: dict[str, Any] = {}
        if data.agent.mcp_servers and not isinstance(data.agent.model, Recorded):
            listed = await self._adapter.agent(data.agent).get_mcp_tools(RunContextWrapper(data.context))
            served = {tool.name: tool for tool in listed if all(tool.name != own.name for own in data.agent.tools)}
        tools[:] = [self._adapter.tool(served.get(tool.name, tool)) for tool in tools]

    async def get_response(self, *args: Any, **options: Any) -> ModelResponse:
        request = arguments(args, options)
        return await self._ask(request, lambda: self._model.get_response(**request))

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        """Events are passed on as they come, except the last, which waits until the reply is in the log."""
        request, events, last = arguments(args, options), asyncio.Queue[Any](), list[Any]()

        async def send() -> ModelResponse:
            done = []
            async for event in self._model.stream_response(**request):
                current_call().stream(event.delta if event.type == "response.output_text.delta" else "")
                done += [event.item] if event.type == "response.output_item.done" else []
                last.append(event) if event.type == "response.completed" else events.put_nowait(event)
            if not last:
                raise agents.ModelBehaviorError("The model's stream ended before its reply was complete.")
            whole = last[0].response
            used = {field.name: getattr(whole.usage, field.name, None) for field in dataclasses.fields(agents.Usage)}
            given: Args = {"requests": 1} | {name: one for name, one in used.items() if one is not None}
            return ModelResponse(whole.output or done, agents.Usage(**given), whole.id)

        step = asyncio.ensure_future(self._ask(request, send))
        step.add_done_callback(events.put_nowait)
        try:
            while (event := await events.get()) is not step:
                yield event
            response = step.result()
        finally:
            step.cancel()
        for event in last or as_events(response):
            if event.type == "response.completed":
                event.response.output = response.output
            yield event


def arguments(args: tuple[Any, ...], options: Args) -> Args:
    names = list(inspect.signature(agents.Model.get_response).parameters)[1:]
    return dict(zip(names, args, strict=False)) | options


def defaults_of(model: str | agents.Model | None) -> agents.ModelSettings:
    """The SDK gives a model its default settings only if it is chosen by name."""
    return agents.ModelSettings() if isinstance(model, agents.Model) else get_default_model_settings(model)
