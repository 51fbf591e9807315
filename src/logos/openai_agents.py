"""Logos under an agent of the OpenAI Agents SDK: `Runner.run(durable(agent, s), prompt)`."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Final, TypeVar, cast

from logos import extras
from logos.events.errors import UsageError
from logos.events.messages import Native, Offer, Reply, ToolCall, Usage
from logos.runtime.adapters import Args, Binding, as_validated, digest, passing_as, unique, warn_of
from logos.runtime.session_api import BlockingSession, Session
from logos.tools import shapes
from logos.tools.bodies import external
from logos.tools.call import CallError, ToolError, current_call
from logos.tools.functions import Tool

extras.require("openai-agents", "logos.openai_agents")

import agents
from agents import Agent, AgentsException, FunctionTool, ModelResponse, RunConfig, RunContextWrapper
from agents import tool as sdk
from agents.function_schema import function_schema
from agents.models import get_default_model_settings
from agents.tool_context import ToolContext
from openai.types import responses

__all__ = ["durable"]

T = TypeVar("T", bound=Agent[Any] | RunConfig | agents.Session)

EVERYTHING: Final = 2**31 - 1
GATED: Final = "logos_gated"  # An attribute of the tools that pass the gate.
OWN_CONFIG: Final = (
    "The agent in the tool {} has a run_config of its own, which hides its calls from Logos. "
    "Make the tool with durable(agent).as_tool(..., run_config=durable(config))."
)
PLAIN_CONFIG: Final = "This run's RunConfig chooses the model. Pass it as run_config=durable(config)."
UNSEEN_CONFIG: Final = "It is not known which provider serves {}. Pass run_config=durable(RunConfig(...)) to the run."
PLAIN_MEMORY: Final = (
    "The SDK's session still holds what an earlier run of this turn added. "
    "Cancel this turn, and from now on pass that as session=durable(memory)."
)

speaking: ContextVar[Any] = ContextVar("logos.speaking")  # The agent, and its context, that a RunConfig's model serves.
nested: ContextVar["Nested | None"] = ContextVar("logos.nested", default=None)
failures: ContextVar[list[str]] = ContextVar("logos.failures")  # What an MCP server has reported in this call.


def durable(part: T, session: Session | BlockingSession | None = None, *, tools: Iterable[Tool[..., Any]] = ()) -> T:
    """A copy of an agent whose model requests and tool calls go through a session, by default the current one.

    Do the same to a run's `RunConfig`, and to the SDK's `Session`. `tools` describe tools, with `logos.external`.
    """
    adapter = Adapter(session, tools)
    for kind, wrap in ((Agent, adapter.agent), (RunConfig, adapter.config), (agents.Session, adapter.memory)):
        if isinstance(part, kind):
            return cast(T, wrap(part))  # type: ignore[arg-type]
    raise UsageError(f"durable() takes an Agent, a RunConfig or a Session of the SDK, not a {type(part).__name__}.")


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


class Adapter(Binding):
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


def arguments_of(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text or "{}")
    return text


def prompt_of(items: list[Any]) -> str:
    """What the user has said since anyone else did."""
    said: list[str] = []
    for item in reversed(items):
        if item.get("role") not in ("user", "system", "developer"):
            break
        parts = [{"text": content}] if isinstance(content := item["content"], str) else content
        said[:0] = [part["text"] for part in parts if part.get("text") and item["role"] == "user"]
    return "\n".join(said)


def noted(item: Args, notes: dict[str, str]) -> Args:
    """A result with word of its call's edit. Only the model sees that, since a result may be a run's output."""
    if not (item.get("type", "").endswith("call_output") and (note := notes.get(item["call_id"]))):
        return item
    if not isinstance(output := item.get("output") or "", list):
        return item | {"output": f"{note}\n{output}"}
    if item["type"] == "shell_call_output":
        return item | {"output": [output[0] | {"stdout": f"{note}\n{output[0]['stdout']}"}, *output[1:]]}
    return item | {"output": [{"type": "input_text", "text": note}, *output]}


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


def usage_of(data: Args) -> agents.Usage:
    usage: agents.Usage = shapes.adapter(agents.Usage).validate_python({k: v for k, v in data.items() if v is not None})
    return usage


def as_reply(response: ModelResponse, taken: set[str]) -> Reply:
    output: list[Args] = [
        item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False) | {"type": item.type}
        for item in response.output
    ]
    calls = [item for item in output if item["type"] == "function_call"]
    for call in calls:
        call["call_id"] = unique(call.get("call_id"), taken)
    text = "".join(part.get("text", "") for item in output if item["type"] == "message" for part in item["content"])
    used = response.usage
    native = {"output": output, "usage": shapes.adapter(agents.Usage).dump_python(used, mode="json", warnings=False)}
    native |= {
        name: getattr(response, name)
        for name in ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")
    }
    return Reply(
        text,
        [ToolCall(call["name"], arguments_of(call["arguments"]), call["call_id"]) for call in calls],
        Usage(used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens)
        if used.total_tokens
        else None,
        Native("openai-agents", {name: value for name, value in native.items() if value is not None}),
    )


def as_response(reply: Reply, key: str) -> ModelResponse:
    if reply.native:
        data = dict(reply.native.data)
    else:  # A person has written it, for a fork.
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        said = [{"type": "message", "id": f"msg_{key}", "role": "assistant", "status": "completed", "content": content}]
        calls = [
            {
                "type": "function_call",
                "name": call.name,
                "arguments": json.dumps(call.args),
                "call_id": call.id or f"{key}-{number}",
            }
            for number, call in enumerate(reply.calls)
        ]
        data = {"output": said * bool(reply.text) + calls, "usage": {}}
    response = ModelResponse([], usage_of(data.pop("usage")), data.pop("response_id", None))
    vars(response).update(data, output=responses.Response.model_construct(output=data["output"]).output)
    return response


def as_events(response: ModelResponse) -> Iterator[Any]:
    """A recorded reply as a stream."""
    numbers = iter(range(EVERYTHING))

    def event(kind: Any, type: str, **fields: Any) -> Any:
        return kind.model_construct(type=f"response.{type}", sequence_number=next(numbers), **fields)

    whole: Args = {"id": response.response_id or "", "object": "response", "output": []}
    yield event(responses.ResponseCreatedEvent, "created", response=whole)
    for index, item in enumerate(response.output):
        at = {"output_index": index, "item_id": getattr(item, "id", None)}
        yield event(responses.ResponseOutputItemAddedEvent, "output_item.added", output_index=index, item=item)
        for number, part in enumerate(item.content if item.type == "message" else ()):
            if part.type == "output_text":
                yield event(
                    responses.ResponseTextDeltaEvent,
                    "output_text.delta",
                    **at,
                    content_index=number,
                    delta=part.text,
                    logprobs=[],
                )
        if item.type == "function_call":
            yield event(
                responses.ResponseFunctionCallArgumentsDeltaEvent,
                "function_call_arguments.delta",
                **at,
                delta=item.arguments,
            )
        yield event(responses.ResponseOutputItemDoneEvent, "output_item.done", output_index=index, item=item)
    used = shapes.adapter(agents.Usage).dump_python(
        response.usage, exclude={"requests", "request_usage_entries"}, warnings=False
    )
    yield event(responses.ResponseCompletedEvent, "completed", response=whole | {"status": "completed", "usage": used})


class Memory:
    """The SDK's `Session` as a run would find it if no earlier run of the turn had added to it."""

    def __init__(self, adapter: Adapter, memory: agents.Session) -> None:
        self._adapter, self._memory = adapter, memory
        self.session_id, self.session_settings = memory.session_id, getattr(memory, "session_settings", None)
        self._turn: Session | None = None
        self._count = 0  # Of the items that are in view.

    async def _stored(self) -> list[Any]:
        stored, session = await self._memory.get_items(EVERYTHING), self._adapter.session
        if self._turn is not session:
            self._count, self._turn = (
                await session.step("memory", stored.__len__, key=self.session_id, free=True),
                session,
            )
        return stored

    async def get_items(self, limit: int | None = None) -> list[Any]:
        items = (await self._stored())[: self._count]
        limit = getattr(self.session_settings, "limit", None) if limit is None else limit
        return items if limit is None else items[max(len(items) - limit, 0) :]

    async def add_items(self, items: list[Any]) -> None:
        there = max(len(await self._stored()) - self._count, 0)
        if any(item.get("type", "").endswith("call_output") and "function" not in item["type"] for item in items):
            # The SDK makes a result of whatever such a tool raises. If that was Suspended, so does this step.
            await self._adapter.session.step("remember", items.__len__, key=self.session_id, free=True)
        self._count += len(items)
        if items[there:]:
            await self._memory.add_items(items[there:])

    async def pop_item(self) -> Any:
        stored = await self._stored()
        if not self._count:
            return None
        self._count -= 1
        return stored[self._count] if len(stored) > self._count + 1 else await self._memory.pop_item()

    async def clear_session(self) -> None:
        await self._stored()
        await self._adapter.call(
            "clear_memory", {"session": self.session_id}, lambda _: self._memory.clear_session(), None
        )
        self._count = 0
