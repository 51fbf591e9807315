"""Logos under an agent of Pydantic AI: `agent.run(prompt, capabilities=[Durable(s)])`.

Pydantic AI's base class for durable engines records capabilities' own operations here. Models and tools have wrappers
of ours instead, since its own hold back a stream until it ends, and know only what an agent was built with.
"""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import inspect
from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Final

import jsonschema_rs
import msgspec
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from logos import extras
from logos.events.errors import UsageError
from logos.events.messages import (
    IMAGE_TYPES,
    MAX_FILE_BYTES,
    PDF,
    Attachment,
    File,
    Image,
    Native,
    Offer,
    Reply,
    ToolCall,
    ToolResult,
    Usage,
)
from logos.events.values import as_text, encode, normalise
from logos.runtime.adapters import Args, digest, warn_of
from logos.runtime.session_api import BlockingSession, Session, StepOptions, current
from logos.tools import shapes
from logos.tools.bodies import Output
from logos.tools.call import CallError, ToolError, current_call
from logos.tools.failures import is_lost_reply
from logos.tools.functions import Tool

extras.require("pydantic-ai", "logos.pydantic_ai")

from pydantic_ai import RunContext, capabilities, durable_exec, exceptions, messages
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_ai.usage import RunUsage

__all__ = ["Durable", "message_history"]

Context = RunContext[Any]

JSON: Final = durable_exec.JSON_CODEC
ORIGIN: Final = "pydantic-ai"
OURS: Final = "logos"  # The name of whatever we add to a tool, an error or a message.
FRAMEWORKS_OWN: Final = ("tool-search", "capability-load")  # Kinds of tool that only change what is on offer.
SHOW_SECONDS: Final = 0.05
NOTHING_HAPPENED: Final = (
    exceptions.ModelRetry,
    exceptions.ToolFailed,
    exceptions.ApprovalRequired,
    exceptions.CallDeferred,
)

sent: ContextVar[Args] = ContextVar("logos.sent")  # A call's arguments before they were validated.
requests: ContextVar[list[Any]] = ContextVar("logos.requests")  # What the running tool has asked of its context.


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
        if not isinstance(session, Session | BlockingSession | None):
            raise UsageError(f"Durable takes the `s` of `with rt.session(...) as s`, not a {type(session).__name__}.")
        super().__init__(name="logos", models=models)
        self._given, self.tools = session and session.aio, list(tools)

    @property
    def session(self) -> Session | None:
        return self._given or current.get()

    @property
    def in_durable_context(self) -> bool:
        return self.session is not None

    def get_durable_operation_backend(self) -> "Operations":
        return Operations(self)

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> capabilities.AbstractCapability[Any]:
        return capabilities.CombinedCapability([Run(self), super().for_agent(Unregistered(agent))])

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


async def message_history(session: Session) -> list[messages.ModelMessage]:
    """The session's earlier turns, for `agent.run(message_history=...)`. What has been undone is left out."""
    said, found = await session.history(), list[messages.ModelMessage]()
    asked = {call.id for message in said for call in message.calls}
    answered = asked & {part.id for message in said for part in message.parts if isinstance(part, ToolResult)}
    for message in said:
        first, text = next(iter(message.parts), None), message.text
        if message.role == "user":
            images = [part for part in message.parts if isinstance(part, Attachment)]
            files = [messages.BinaryContent(b64decode(one.data), media_type=one.media_type) for one in images]
            found.append(messages.ModelRequest([messages.UserPromptPart([text, *files] if files else text)]))
        elif message.role == "assistant":
            calls = [messages.ToolCallPart(one.name, one.args, one.id) for one in message.calls if one.id in answered]
            found += [messages.ModelResponse([*[messages.TextPart(text)] * bool(text), *calls])] * bool(text or calls)
        elif isinstance(first, ToolResult) and first.id in answered:
            part = messages.ToolReturnPart(first.name, text, first.id, outcome="failed" if first.error else "success")
            found.append(messages.ModelRequest([part]))
    if found:
        found[0].metadata = {OURS: True}
    return found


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
        return await session.step(name.removeprefix("logos__"), telling(body, *values), free=True)


def telling(function: Callable[[], Awaitable[Any]], *values: object) -> Callable[[], Awaitable[Any]]:
    """Steps that are otherwise alike are told apart by what their functions hold. Unlike `args`, that may change."""

    async def holding(*_: object) -> Any:
        return await function()

    return functools.partial(holding, *values)


class Run(capabilities.AbstractCapability[Any]):
    """The outermost part of `Durable`, with what it knows of one run.

    `mark` stands for the last reply. What follows a reply has that in its key, so runs side by side are never mixed up.
    """

    def __init__(self, durable: Durable) -> None:
        self.durable, self.session = durable, durable.session
        self.mark: str | None = None
        self.keys: dict[str, str] = {}  # By the ids of the last reply's calls, which are not always unique or lasting.
        self.prompt: list[str | Attachment] = []

    def get_ordering(self) -> capabilities.CapabilityOrdering:
        return capabilities.CapabilityOrdering(position="outermost")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: Context) -> "Run":
        if (run := Run(self.durable)).session:
            run.session.declare(*self.durable.tools)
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

    async def call(self, name: str, args: Args, run: Any, key: str | None, refusal: type[Exception]) -> Any:
        """Raises what the tool raised. If Logos has something to tell the model instead, it raises a `refusal`."""

        async def attempt(args: Args) -> Any:
            try:
                return await run(args)
            except NOTHING_HAPPENED as error:
                raise ToolError(str(error) or type(error).__name__) from error

        assert self.session
        try:
            return await self.session.call(name, args, attempt, key=key)
        except CallError as error:
            raised = error.__cause__
            if not raised or isinstance(raised, ToolError) or (error.status == "unknown" and may_be_done(raised)):
                raise refusal(str(error)) from error
        raise raised

    async def ask(self, model: Model, history: Sequence[messages.ModelMessage], send: Any) -> Reply:
        assert self.session
        instructions = instructions_of(history)
        options: StepOptions = {"model": model.model_id, "prompt": self.prompt, "instructions": instructions}
        options["key"] = self.mark
        texts = () if self.mark else [getattr(part, "content", "") for one in history for part in one.parts]
        began = digest([instructions, *(text for text in texts if isinstance(text, str))])
        reply: Reply = await self.session.step("model", telling(send, began), **options)
        return reply

    def response(self, reply: Reply) -> messages.ModelResponse:
        if reply.native:
            [response] = messages.ModelMessagesTypeAdapter.validate_python([reply.native.data["response"]])
            assert isinstance(response, messages.ModelResponse)
            self.mark = reply.native.data["mark"]
        else:  # A person has written it, for a fork.
            calls = [messages.ToolCallPart(call.name, call.args) for call in reply.calls]
            response = messages.ModelResponse([*[messages.TextPart(reply.text)] * bool(reply.text), *calls])
            self.mark = digest([self.mark, reply])
        self.keys = keys_of(response, str(self.mark))
        return response


def may_be_done(error: BaseException) -> bool:
    return isinstance(error, NOTHING_HAPPENED) or is_lost_reply(error)


def returning(value: Any) -> Callable[[], Awaitable[Any]]:
    async def give() -> Any:
        return value

    return give


def keys_of(response: messages.ModelResponse, mark: str) -> dict[str, str]:
    return {call.tool_call_id: f"{mark}-{number}" for number, call in enumerate(response.tool_calls)}


def prompt_of(history: Sequence[messages.ModelMessage]) -> Iterator[str | Attachment]:
    """What the user has said since the model last spoke. Documents that the log has no room for are only named."""
    start, room = len(history), MAX_FILE_BYTES
    while start and isinstance(history[start - 1], messages.ModelRequest):
        start -= 1
    parts = [part for message in history[start:] for part in message.parts]
    for content in (part.content for part in parts if isinstance(part, messages.UserPromptPart)):
        for item in [content] if isinstance(content, str) else content:
            if isinstance(item, messages.BinaryContent) and item.media_type in IMAGE_TYPES.values():
                room -= len(item.data)
                yield Image(item.media_type, item.base64)
            elif isinstance(item, messages.BinaryContent) and is_document(item) and 0 < len(item.data) <= room:
                room -= len(item.data)
                yield File.load(item.data)
            elif isinstance(text := described(getattr(item, "content", item)), str) and text.strip():
                yield text


def is_document(file: messages.BinaryContent) -> bool:
    """Other files, such as videos, are only named in the log."""
    return file.media_type == PDF or file.media_type.startswith("text/")


def instructions_of(history: Sequence[messages.ModelMessage]) -> str:
    asked = (one.instructions for one in reversed(history) if isinstance(one, messages.ModelRequest))
    system = [part.content for part in history[0].parts if isinstance(part, messages.SystemPromptPart)]
    return "\n\n".join(filter(None, [*system, next(asked, None)]))


def as_reply(response: messages.ModelResponse, parameters: ModelRequestParameters) -> Reply:
    """A call of an output tool is the model's answer, so it is logged as text."""
    [data] = messages.ModelMessagesTypeAdapter.dump_python([response], mode="json")
    data = {name: value for name, value in data.items() if value is not None}
    mark, outputs, used = digest(data), {tool.name for tool in parameters.output_tools}, response.usage
    keys, calls, texts = keys_of(response, mark), [], [response.text]
    for call in response.tool_calls:
        if call.tool_name in outputs:
            texts.append(call.args_as_json_str())
        else:
            calls.append(ToolCall(call.tool_name, call.args_as_dict(), keys[call.tool_call_id]))
    usage = Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens)
    if response.model_name and response.provider_name:
        with contextlib.suppress(LookupError, ValueError):
            usage.usd = float(response.cost().total_price)
    native = Native(ORIGIN, {"response": data, "mark": mark, "mode": parameters.output_mode})
    return Reply("\n".join(filter(None, texts)), calls, usage if used.total_tokens else None, native)


class Recorded(WrapperModel):
    def __init__(self, wrapped: Model, run: Run) -> None:
        super().__init__(wrapped)
        self._run = run

    async def request(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        parameters = model_request_parameters

        async def send() -> Reply:
            return as_reply(await self.wrapped.request(messages, model_settings, parameters), parameters)

        return self._run.response(await self._ask(messages, parameters, send))

    async def _ask(self, messages: Any, parameters: ModelRequestParameters, send: Any) -> Reply:
        for tool in parameters.native_tools:
            warn_of(tool.kind)
        return await self._run.ask(self.wrapped, messages, send)

    @contextlib.asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Context | None = None
    ) -> AsyncIterator[Any]:
        """Its reader has the provider's own stream, while the step stays open and waits to be told how that ended."""
        may_begin: asyncio.Future[Any] = asyncio.Future()
        ended: asyncio.Future[Reply] = asyncio.Future()
        stream: Any = None
        parameters = model_request_parameters

        async def send() -> Reply:
            may_begin.set_result(call := current_call())
            shown = 0
            while not (await asyncio.wait([ended], timeout=SHOW_SECONDS))[0]:
                if stream and len(text := stream.get().text or "") > shown:
                    call.stream(text[shown:])
                    shown = len(text)
            return ended.result()

        step: asyncio.Future[Any] = asyncio.ensure_future(self._ask(messages, parameters, send))
        try:
            await asyncio.wait([may_begin, step], return_when=asyncio.FIRST_COMPLETED)
            if not may_begin.done():
                yield self._replay(await whole_or_half(step), model_settings, parameters)
                return
            try:
                async with self.wrapped.request_stream(messages, model_settings, parameters, run_context) as stream:
                    yield stream
            except Exception as error:
                ended.set_exception(error)
                await step
                raise
            finally:
                if stream and not ended.done():
                    reply = as_reply(response := stream.get(), stream.model_request_parameters)
                    is_whole = response.state in ("complete", "suspended")
                    ended.set_result(reply) if is_whole else ended.set_exception(Left.after(reply))
                    self._run.response(await whole_or_half(asyncio.shield(step)))
        finally:
            if not ended.done():
                step.cancel()

    def _replay(self, reply: Reply, settings: Any, parameters: ModelRequestParameters) -> CompletedStreamedResponse:
        if reply.native and (mode := reply.native.data["mode"]) in ("tool", "native", "prompted"):
            parameters = parameters.with_default_output_mode(mode)
        parameters = self.wrapped.prepare_request(settings, parameters)[1]
        return CompletedStreamedResponse(
            self._run.response(reply), model_request_parameters=parameters, replay_events=True
        )


class Left(Exception):
    """Half a reply is a failure. So it is asked for again, unless the code was content with it and went on."""

    reply: Any

    @classmethod
    def after(cls, reply: Reply) -> "Left":
        error = cls("Its reader left the stream before the end.")
        error.reply = normalise(reply)
        return error


async def whole_or_half(step: Awaitable[Reply]) -> Reply:
    try:
        return await step
    except Left as left:
        return msgspec.convert(left.reply, Reply)


class Compacting(WrapperModel):
    """A provider's compaction is asked for before the model that serves the request has been wrapped."""

    def __init__(self, wrapped: Model, run: Run) -> None:
        super().__init__(wrapped)
        self._run = run

    async def compact_messages(self, request_context: ModelRequestContext, **options: Any) -> messages.ModelResponse:
        async def send() -> Reply:
            return as_reply(await self.wrapped.compact_messages(request_context, **options), ModelRequestParameters())

        assert self._run.session
        return self._run.response(
            await self._run.session.step("compact", send, key=self._run.mark, model=self.model_id)
        )


@dataclasses.dataclass
class Gate(WrapperToolset[Any]):
    """Sends through the session each of its tools that no gate within it does."""

    place: str

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        tools = dict(await super().get_tools(ctx))
        for name, tool in tools.items():
            metadata = tool.tool_def.metadata or {}
            if OURS not in metadata and tool.tool_def.tool_kind not in FRAMEWORKS_OWN:
                marked = dataclasses.replace(tool.tool_def, metadata=metadata | {OURS: self.place})
                tools[name] = dataclasses.replace(tool, tool_def=marked)
                declare(ctx, name, tool)
        return tools

    async def call_tool(self, name: str, tool_args: Args, ctx: Context, tool: ToolsetTool[Any]) -> Any:
        if (tool.tool_def.metadata or {}).get(OURS) != self.place:
            return await super().call_tool(name, tool_args, ctx, tool)
        run, has_run = declare(ctx, name, tool), False
        assert run.session
        key, schema = run.keys.get(ctx.tool_call_id or "", run.mark), tool.tool_def.parameters_json_schema
        judged = given = as_json(tool_args, schema)
        if given != with_defaults(schema, sent.get({})):  # Validation may have read the clock, or made up an id.
            judged = await run.session.step(f"{name} arguments", returning(given), key=key, free=True)

        async def call(args: Args) -> Any:
            nonlocal has_run
            has_run, watched = True, copy.copy(ctx)
            before = copy.copy(ctx.usage)
            watched.__class__, watched.usage = Watched, copy.copy(before)
            requests.set(asked := list[Any]())
            try:
                valid = tool_args if args == given else await validated(args, ctx, tool)
                result = await self.wrapped.call_tool(name, valid, watched, tool)
            except Exception as error:
                vars(error)[OURS] = traces(asked, watched.usage - before)  # An error is logged with its attributes.
                raise
            return as_output(result, traces(asked, watched.usage - before))

        try:
            result, left = restored(await run.call(name, judged, call, key, exceptions.ToolFailed))
        except Exception as error:
            await retrace(ctx, vars(error).get(OURS, {}), has_run)
            raise
        await retrace(ctx, left, has_run)
        return result


def declare(ctx: Context, name: str, tool: ToolsetTool[Any]) -> Run:
    [run] = (one for one in ctx.capabilities.values() if isinstance(one, Run))
    assert run.session
    run.session.declare(Offer(name, tool.tool_def.description or "", tool.tool_def.parameters_json_schema))
    return run


def with_defaults(schema: Args, args: Args) -> Args:
    properties = schema.get("properties", {}).items()
    return {name: one["default"] for name, one in properties if isinstance(one, dict) and "default" in one} | args


def as_json(validated: Args, schema: Args) -> Args:
    """The arguments that the tool gets, in the form of its schema. Where they have none, those that the model sent."""
    as_sent = with_defaults(schema, sent.get({}))
    with contextlib.suppress(ValueError):
        if (dumped := normalise(to_jsonable_python(validated, round_trip=True))) == as_sent:
            forms = [dumped]
        else:  # A tool whose one parameter is a model has that model's schema.
            inner = [value for value in dumped.values() if len(dumped) == 1 and isinstance(value, dict)]
            forms = [dumped, *inner] if dumped.keys() <= schema.get("properties", {}).keys() else [*inner, dumped]
            forms = [form for form in forms if jsonschema_rs.is_valid(schema, form)]
        as_sent = next(iter(forms), as_sent)
    return as_sent


async def validated(args: Args, ctx: Context, tool: ToolsetTool[Any]) -> Args:
    try:
        valid: Args = tool.args_validator.validate_json(encode(args), context=ctx.validation_context)
    except ValidationError as error:
        raise ToolError(f"The arguments, as they were approved, are not valid: {error}") from None
    if tool.args_validator_func and inspect.isawaitable(checking := tool.args_validator_func(ctx, **valid)):
        await checking
    return valid


def noted(name: str) -> Any:
    def method(ctx: Context, *args: Any, **options: Any) -> Any:
        result = getattr(RunContext, name)(ctx, *args, **options)
        requests.get([]).append([name, packed(list(args)), packed(options)])
        return result

    return method


class Watched(RunContext[Any]):
    """A tool's context. What the tool asks of it is asked again when only the tool's result is replayed."""

    emit, enqueue, cancel = noted("emit"), noted("enqueue"), noted("cancel")
    load_capability, request_compaction = noted("load_capability"), noted("request_compaction")
    submit_output = noted("submit_output")


def traces(asked: list[Any], used: RunUsage) -> Args:
    """What a tool has done to its run. It adds to the usage when it runs another agent."""
    return ({"asked": asked} if asked else {}) | ({"used": JSON.dump(RunUsage, used)} if used.has_values() else {})


async def retrace(ctx: Context, left: Args, has_run: bool) -> None:
    if "used" in left:
        ctx.usage.incr(JSON.load(RunUsage, left["used"]))
    for name, args, options in () if has_run else left.get("asked", ()):
        if inspect.isawaitable(asking := getattr(ctx, name)(*unpacked(args), **unpacked(options))):
            await asking


def as_output(result: Any, native: Args) -> Any:
    """The log's readers and a tool's inverse get the plain value, in which a file is only named."""
    if isinstance(result, messages.ToolReturn):
        native["return"] = packed({name: value for name, value in vars(result).items() if name != "return_value"})
        result = result.return_value
    if (plain := described(result)) is not result:
        native["value"] = packed(result)
    return Output(plain, native) if native else plain


def restored(output: Any) -> tuple[Any, Args]:
    value, native = output if isinstance(output, Output) else (output, {})
    value = unpacked(native["value"]) if "value" in native else value
    return messages.ToolReturn(value, **unpacked(native["return"])) if "return" in native else value, native


def described(value: Any) -> Any:
    """The value itself, unless there are files in it."""
    if messages.is_multi_modal_content(value):
        return getattr(value, "url", None) or f"[{value.media_type}]"
    if type(value) in (list, tuple, dict):
        items = list(value.values() if isinstance(value, dict) else value)
        named = list(map(described, items))
        if any(new is not old for new, old in zip(named, items, strict=True)):
            return dict(zip(value, named, strict=True)) if isinstance(value, dict) else named
    return value


def packed(value: Any) -> list[Any]:
    """Pydantic AI's own types have JSON forms of their own."""
    if type(value) in (list, tuple):
        return ["list", list(map(packed, value))]
    if type(value) is dict and all(type(key) is str for key in value):
        return ["dict", {key: packed(item) for key, item in value.items()}]
    if dataclasses.is_dataclass(value) and any(of.__module__.startswith("pydantic_ai.") for of in type(value).__mro__):
        return ["own", shapes.name_of(type(value)), JSON.dump(type(value), value)]
    return ["value", *shapes.dump(value)]


def unpacked(data: list[Any]) -> Any:
    match data:
        case ["list", items]:
            return list(map(unpacked, items))
        case ["dict", items]:
            return {key: unpacked(item) for key, item in items.items()}
        case ["own", kind, value]:
            return JSON.load(shapes.find(kind), value)
    return shapes.load(data[1], data[2])
