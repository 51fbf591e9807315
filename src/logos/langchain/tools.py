"""A tool's call as a call of the session."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core import messages as lc
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt
from pydantic import ValidationError

from logos.events.messages import Offer
from logos.langchain.threads import skip_what_is_held
from logos.langchain.values import packed, unpacked
from logos.runtime.adapters import Args, as_validated, passing_as
from logos.runtime.session_api import Session
from logos.tools.bodies import Output
from logos.tools.call import CallError, ToolError


@functools.lru_cache(1024)
def schema_of(model: Any) -> Args:
    schema: Args = model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema()
    return schema


def offer(tool: BaseTool) -> Offer:
    schema = tool.tool_call_schema if tool.args_schema else convert_to_openai_function(tool)["parameters"]
    return Offer(tool.name, tool.description, schema if isinstance(schema, dict) else schema_of(schema))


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
