"""Logos under an agent of LangChain: `create_agent(..., middleware=[Durable(s)])`, or in a graph of one's own."""

import contextlib
import functools
import inspect
import json
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Final

from pydantic import ValidationError

from logos import extras
from logos.events.errors import UsageError
from logos.events.messages import Native, Offer, Reply, ToolCall, Usage
from logos.events.values import as_text
from logos.runtime.adapters import Args, Binding, as_validated, digest, passing_as, unique, warn_of
from logos.runtime.session_api import BlockingSession, Session, StepOptions
from logos.tools import shapes
from logos.tools.bodies import Output
from logos.tools.call import CallError, ToolError, current_call
from logos.tools.functions import Tool

extras.require("langchain", "logos.langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core import messages as lc
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tracers.context import register_configure_hook
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt, Overwrite, Send

__all__ = ["Durable"]

Messages = Sequence[lc.BaseMessage]

MARK: Final = "logos"  # In a reply's metadata: its turn, and its step's key.
THREAD: Final = "thread"
PROVIDERS: Final = {"langchain_openai": "openai:", "langchain_anthropic": "anthropic:"}
MOVED_ON: Final = (
    "This turn cannot begin again, since its thread has been summarised or has had later turns. "
    "To go on from the thread's checkpoint, give the graph None as its input."
)

watcher: ContextVar[BaseCallbackHandler | None] = ContextVar("logos.watcher", default=None)
register_configure_hook(watcher, inheritable=True)


class Durable(AgentMiddleware[Any, Any]):
    """Sends model requests and tool calls through a session, by default the current one.

    `tools` describe some of the agent's tools, with `logos.external`.
    """

    def __init__(
        self, session: Session | BlockingSession | None = None, *, tools: Iterable[Tool[..., Any]] = ()
    ) -> None:
        self._binding = Binding(session, tools)

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A `ToolNode` whose calls go through the session."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def invoke(self, model: Runnable[Any, lc.AIMessage], messages: Sequence[Any]) -> lc.BaseMessage:
        """`model.invoke(messages)` as a step, for a node of one's own."""
        asking = Asking(self._binding.session, model, lc.convert_to_messages(messages))
        return asking.ask(lambda: ModelResponse([model.invoke(messages)])).result[0]

    async def ainvoke(self, model: Runnable[Any, lc.AIMessage], messages: Sequence[Any]) -> lc.BaseMessage:
        async def send() -> ModelResponse[Any]:
            return ModelResponse([await model.ainvoke(messages)])

        return (await Asking(self._binding.session, model, lc.convert_to_messages(messages)).aask(send)).result[0]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> ModelResponse[Any]:
        return self._asking(request).ask(lambda: handler(request))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> ModelResponse[Any]:
        return await self._asking(request).aask(lambda: handler(request))

    def _asking(self, request: ModelRequest[Any]) -> "Asking":
        session = self._binding.session
        for tool in request.tools:
            if isinstance(tool, BaseTool):
                session.declare(offer(tool))
            elif isinstance(tool, dict) and tool.get("type", "function") != "function":
                warn_of(str(tool.get("name") or tool["type"]))
        system = [request.system_message] if request.system_message else []
        return Asking(session, request.model, [*system, *request.state.get("messages", request.messages)])

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        """The gate goes in the tool itself. It then sees what other middleware changes or retries, and all errors."""
        gate = Gate(self._binding.session, request, handler)
        return gate.noted(
            handler(request.override(tool=gate.as_tool())) if request.tool else gate.invoke(request.tool_call)
        )

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        gate = Gate(self._binding.session, request, handler)
        return gate.noted(
            await (handler(request.override(tool=gate.as_tool())) if request.tool else gate.ainvoke(request.tool_call))
        )

    def before_agent(self, state: Any, runtime: Any) -> Args | None:
        """A thread keeps what an earlier run of this turn added. Take that back, so that the turn is replayed."""
        if not has_thread():
            return None
        (session := self._binding.session).skip()
        with passing_as(GraphBubbleUp):
            start = session.blocking.step(THREAD, lambda: start_of(state), key=THREAD, free=True)
        return rewound(session, state, start)

    async def abefore_agent(self, state: Any, runtime: Any) -> Args | None:
        if not has_thread():
            return None
        (session := self._binding.session).skip()
        with passing_as(GraphBubbleUp):
            start = await session.step(THREAD, lambda: start_of(state), key=THREAD, free=True)
        return rewound(session, state, start)


def has_thread() -> bool:
    return ensure_config().get("configurable", {}).get("thread_id") is not None


def start_of(state: Args) -> Args:
    values = {name: value for name, value in state.items() if name != "messages" and shapes.is_json(value)}
    return {"count": len(state["messages"]), "last": digest(state["messages"][-1].text), "values": values}


def rewound(session: Session, state: Args, start: Args) -> Args | None:
    if not (added := state["messages"][start["count"] :]):
        return None
    turns = {mark_of(message).get("turn", session.turn) for message in added}
    if turns != {session.turn} or digest(state["messages"][start["count"] - 1].text) != start["last"]:
        raise UsageError(MOVED_ON)
    values = {name: Overwrite(value) for name, value in start["values"].items() if state.get(name) != value}
    return values | {"messages": [lc.RemoveMessage(id=message.id) for message in added]}


def mark_of(message: lc.BaseMessage | None) -> Args:
    mark: Args = message.response_metadata.get(MARK, {}) if message else {}
    return mark


def last_reply(history: Messages) -> tuple[lc.AIMessage | None, str]:
    """The model's last message, and what the user has said since."""
    said: list[str] = []
    for message in reversed(history):
        if isinstance(message, lc.AIMessage):
            return message, "\n".join(said)
        said[:0] = [message.text] * isinstance(message, lc.HumanMessage)
    return None, "\n".join(said)


def skip_what_is_held(session: Session, history: Messages) -> None:
    """A graph that resumes from its checkpoint does not ask again for what led to its last reply."""
    if has_thread():
        reply, prompt = last_reply(history)
        held = [mark_of(reply).get("step"), *(call["id"] for call in reply.tool_calls)] if reply and not prompt else []
        session.skip(THREAD, *filter(None, held))


@functools.lru_cache(1024)
def schema_of(model: Any) -> Args:
    schema: Args = model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema()
    return schema


def offer(tool: BaseTool) -> Offer:
    schema = tool.tool_call_schema if tool.args_schema else convert_to_openai_function(tool)["parameters"]
    return Offer(tool.name, tool.description, schema if isinstance(schema, dict) else schema_of(schema))


class Watcher(BaseCallbackHandler):
    """Shows a stream in the console."""

    run_inline = True

    def __init__(self) -> None:
        self._call = current_call()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._call.stream(chunk.text if chunk else str(token))


class Replay(BaseChatModel):
    """Gives a recorded reply to whoever listens to the graph, as the model did."""

    reply: lc.AIMessage

    @property
    def _llm_type(self) -> str:
        return "logos-replay"

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply.model_copy(deep=True))])

    def _stream(self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any) -> Iterator[Any]:
        fields = self.reply.model_dump(exclude={"type"})
        yield ChatGenerationChunk(message=lc.AIMessageChunk(**fields, chunk_position="last"))


class Asking:
    """One model request. Its key stands for the reply before it, so it is found again from any checkpoint."""

    def __init__(self, session: Session, model: Any, history: Messages) -> None:
        self._session, self._history, self._is_sent = session, history, False
        reply, prompt = last_reply(history)
        self._key = digest([mark_of(reply).get("step"), mark_of(reply) and reply and reply.id, prompt])
        model = getattr(model, "bound", model)
        name = getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
        self._options: StepOptions = {
            "key": self._key,
            "model": f"{PROVIDERS.get(type(model).__module__.partition('.')[0], '')}{name}",
            "prompt": prompt,
            "instructions": "\n\n".join(one.text for one in history if isinstance(one, lc.SystemMessage)),
        }
        skip_what_is_held(session, history)

    def ask(self, handler: Callable[[], ModelResponse[Any]]) -> ModelResponse[Any]:
        def send() -> Reply:
            watcher.set(Watcher())
            return self._as_reply(handler())

        with passing_as(GraphBubbleUp):
            response = self._as_response(self._session.blocking.step("model", send, **self._options))
        for model in self._replays(response):
            model.invoke([])
        return response

    async def aask(self, handler: Callable[[], Awaitable[ModelResponse[Any]]]) -> ModelResponse[Any]:
        async def send() -> Reply:
            watcher.set(Watcher())
            return self._as_reply(await handler())

        with passing_as(GraphBubbleUp):
            response = self._as_response(await self._session.step("model", send, **self._options))
        for model in self._replays(response):
            await model.ainvoke([])
        return response

    def _replays(self, response: ModelResponse[Any]) -> list[Replay]:
        return [Replay(reply=one) for one in response.result if isinstance(one, lc.AIMessage) and not self._is_sent]

    def _as_reply(self, response: ModelResponse[Any]) -> Reply:
        self._is_sent, reply = True, Reply()
        taken = {one.tool_call_id for one in self._history if isinstance(one, lc.ToolMessage)}
        answered = {one.tool_call_id for one in response.result if isinstance(one, lc.ToolMessage)}  # Typed output.
        for message in response.result:
            message.id = message.id or str(uuid.uuid4())
            if isinstance(message, lc.AIMessage):
                calls = [call for call in message.tool_calls if call["id"] not in answered]
                for call in calls:
                    call["id"] = unique(call["id"], taken)
                outputs = [as_text(call["args"]) for call in message.tool_calls if call["id"] in answered]
                reply.text = "\n".join(filter(None, [message.text, *outputs]))
                reply.calls = [ToolCall(call["name"], call["args"], str(call["id"])) for call in calls]
                if used := message.usage_metadata:
                    cached = used.get("input_token_details", {}).get("cache_read") or 0
                    reply.usage = Usage(used["input_tokens"], used["output_tokens"], cached)
        reply.native = Native("langchain", packed([response.result, response.structured_response]))
        return reply

    def _as_response(self, reply: Reply) -> ModelResponse[Any]:
        if reply.native:
            response = ModelResponse[Any](*unpacked(reply.native.data))
        else:  # A person has written it, for a fork.
            ids = (call.id or f"{self._key}-{number}" for number, call in enumerate(reply.calls))
            calls = [{"name": call.name, "args": call.args, "id": next(ids)} for call in reply.calls]
            response = ModelResponse([lc.AIMessage(reply.text, tool_calls=calls, id=self._key)])
        for message in response.result:
            message.response_metadata[MARK] = {"turn": self._session.turn, "step": self._key}
        return response


class Paused(Exception):
    """A tool's `interrupt()`, in a form that the log can give back."""


class Gate:
    """One tool call. Without a `tool`, the model has made up its name, or later middleware supplies it."""

    def __init__(self, session: Session, request: ToolCallRequest, handler: Any) -> None:
        self._session, self._request, self._handler, self._tool = session, request, handler, request.tool
        self._artifact: Any = None
        if self._tool:
            session.declare(offer(self._tool))
            self._bare = self._tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
        state = request.state
        history = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", state)
        skip_what_is_held(session, history if isinstance(history, list) else ())

    def as_tool(self) -> BaseTool:
        vars(copy := self._bare.model_copy()).update(invoke=self.invoke, ainvoke=self.ainvoke)
        return copy

    def noted(self, result: Any) -> Any:
        """Tell the model if a person has edited the call."""
        call = self._request.tool_call
        if (note := self._session.notes.pop(call["id"] or call["name"], None)) and (message := message_of(result)):
            said = message.content
            message.content = f"{note}\n{said}" if isinstance(said, str) else [{"type": "text", "text": note}, *said]
        return result

    def invoke(self, call: Any, config: Any = None) -> Any:
        def run(args: Args) -> Any:
            with self._running():
                if self._tool:
                    return self._as_output(self._bare.invoke(given(args), config))
                return self._as_output(self._handler(self._request.override(tool_call=given(args))))

        judged, given = self._arguments(call)
        try:
            with passing_as(GraphBubbleUp):
                return self._as_result(
                    call, self._session.blocking.call(call["name"], judged, run, key=call["id"] or None)
                )
        except CallError as error:
            return self._as_failure(call, error)

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        async def run(args: Args) -> Any:
            with self._running():
                if self._tool:
                    return self._as_output(await self._bare.ainvoke(given(args), config))
                return self._as_output(await self._handler(self._request.override(tool_call=given(args))))

        judged, given = self._arguments(call)
        try:
            with passing_as(GraphBubbleUp):
                return self._as_result(
                    call, await self._session.call(call["name"], judged, run, key=call["id"] or None)
                )
        except CallError as error:
            return self._as_failure(call, error)

    def _arguments(self, call: Args) -> tuple[Args, Callable[[Args], Any]]:
        """What the gate judges, and the call to make for what it has passed. Injected arguments are in only that."""
        asked, tool = self._request.tool_call["args"], self._tool
        schema = offer(tool).schema if tool else {}
        shown = schema.get("properties", ())
        hidden = {k: v for k, v in call["args"].items() if k not in shown and not (k in asked and asked[k] is v)}
        sent = {name: value for name, value in call["args"].items() if name not in hidden}
        model = tool and tool.args_schema
        unfilled = getattr(model, "model_fields", {}).keys() - getattr(
            tool and tool.tool_call_schema, "model_fields", {}
        )
        judged = as_validated(model, schema, sent, dict.fromkeys(unfilled - sent.keys(), call["id"]) | hidden)
        return judged, lambda args: call | {"args": (sent if args == judged else args) | hidden}

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Say which errors mean that nothing happened. An MCP server gives one answer for any error, so not its."""
        try:
            yield
        except GraphInterrupt as error:
            interrupts = [[one.value, one.id] for one in error.args[0]]
            raise ToolError("It waits for an answer to its interrupt().") from Paused(packed(interrupts))
        except ToolException as error:
            if "mcp" in type(error).__module__:
                raise
            raise ToolError(str(error)) from error
        except ValidationError as error:
            if not (self._tool and error.title == getattr(self._tool.args_schema, "__name__", "")):
                raise
            problems = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
            raise ToolError(f"Invalid arguments for {self._tool.name}. {problems}") from None

    def _as_output(self, result: Any) -> Any:
        """The log's readers and the tool's inverse get the value that the tool returned, as near as that is known."""
        if isinstance(result, lc.ToolMessage) and result.status == "error" and not self._tool:
            raise (ToolError if "is not a valid tool" in result.text else RuntimeError)(result.text)
        value = content = message.content if (message := message_of(result)) else ""
        with contextlib.suppress(ValueError):
            if (
                isinstance(content, str)
                and content.startswith(("{", "["))
                and as_content(json.loads(content)) == content
            ):
                value = json.loads(content)
        self._artifact = getattr(result, "artifact", None)
        is_plain = (
            isinstance(content, str)
            and self._artifact is None
            and result == self._as_result(self._request.tool_call, value)
        )
        return value if is_plain else Output(value, packed(result))

    def _as_result(self, call: Any, output: Any) -> Any:
        if not isinstance(output, Output):
            return lc.ToolMessage(as_content(output), tool_call_id=call["id"], name=call["name"])
        result = unpacked(output.native)
        if self._artifact is not None:  # It may have no JSON.
            result.artifact = self._artifact
        return result

    def _as_failure(self, call: Args, error: CallError) -> lc.ToolMessage:
        """What a tool raised is handled as without Logos, unless it may have had its effect first."""
        cause, content = error.__cause__, str(error)
        if isinstance(cause, Paused):
            raise GraphInterrupt([Interrupt(value, id) for value, id in unpacked(cause.args[0])])
        if cause and error.status == "error" and not isinstance(cause, ToolError):
            if not (isinstance(cause, ToolException) and self._tool and (handler := self._tool.handle_tool_error)):
                raise cause from cause.__cause__
            content = handler(cause) if callable(handler) else str(cause) if handler is True else handler  # type: ignore[assignment]
        return lc.ToolMessage(content, tool_call_id=call["id"], name=call["name"], status="error")


def message_of(result: Any) -> lc.ToolMessage | None:
    """The last tool message in a result, which is what the model is told."""
    if isinstance(result, Command):
        return message_of(result.update.get("messages") if isinstance(result.update, dict) else result.update)
    if isinstance(result, list):
        return next(filter(None, map(message_of, reversed(result))), None)
    return result if isinstance(result, lc.ToolMessage) else None


def as_content(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def packed(value: Any) -> list[Any]:
    """JSON from which messages, commands and whatever they hold are made again."""
    if type(value) is list:
        return ["list", list(map(packed, value))]
    if type(value) is dict and all(type(key) is str for key in value) and not shapes.is_json(value):
        return ["dict", {key: packed(item) for key, item in value.items()}]
    if isinstance(value, lc.BaseMessage | Command | Send):
        names = vars(value) if isinstance(value, lc.BaseMessage) else inspect.signature(type(value)).parameters
        fields = {name: field for name in names if (field := getattr(value, name)) is not None}
        return ["object", shapes.name_of(type(value)), packed(fields)]
    with contextlib.suppress(ValueError):
        return ["value", *shapes.dump(value)]
    return ["value", repr(value), None]


def unpacked(data: list[Any]) -> Any:
    match data:
        case ["list", items]:
            return list(map(unpacked, items))
        case ["dict", items]:
            return {key: unpacked(item) for key, item in items.items()}
        case ["object", name, fields] if issubclass(kind := shapes.find(name), lc.BaseMessage | Command | Send):
            return kind(**unpacked(fields))
    return shapes.load(data[1], data[2])
