"""Calls whose function comes with the call, from the code that drives a session."""

import inspect
import sys
from asyncio import AbstractEventLoop
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Unpack

from logos.events.errors import UsageError
from logos.events.messages import Reply, without_images
from logos.tools import responses, shapes
from logos.tools.call import ToolError
from logos.tools.frames import CallRequest
from logos.tools.functions import Function, Tool, ToolOptions
from logos.tools.invocation import ExecutorState, Invocation, as_reply
from logos.tools.signature import Signature

NO_LIMIT: Final = 1e9  # Seconds. A framework times its own tools.
ANY_ARGUMENTS: Final = {"type": "object", "additionalProperties": True}
LEFT: Final = "The code that asked for it stopped waiting."
NESTED: Final = (
    "{} was left halfway, when a call of its own had to wait. "
    'If all that it does goes through the session, declare it with effect="idempotent" and it is simply run again.'
)


within: ContextVar[tuple[object, int]] = ContextVar("logos.within")  # The driver, and the call whose function this is.


class External(Tool[..., Any]):
    """What Logos knows of a tool that lives elsewhere, such as in another framework."""

    def __init__(self, name: str, /, **options: Unpack[ToolOptions]) -> None:
        def elsewhere(args: dict[str, Any]) -> None:
            raise UsageError(f"{name} only describes a tool. Its framework has the function.")

        defaults: ToolOptions = {"description": "", "schema": ANY_ARGUMENTS, "timeout": NO_LIMIT}
        super().__init__(elsewhere, **defaults | options | {"name": "external"})
        if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
            raise UsageError(f"A tool's name is 1 to 200 printable characters, and {name!r:.60} is not.")
        self.name = self.options["name"] = name

    def _identity(self) -> tuple[Any, ...]:
        return super()._identity()[1:]

    def _must_be_given(self, role: str, signature: Signature, extras: tuple[str, ...]) -> None:
        """It may take any argument by name, since only the framework knows them."""

    def bind(self, role: str, args: Any, extras: dict[str, Any], call: Any) -> tuple[Signature, dict[str, Any]]:
        target = self.roles[role]
        values = {
            **args,
            "args": args,
            **{name: extras.get(name) for name in ("result", "saved") if role != "rehearse"},
        }
        return target, target.pick(call, {name: target.coerce(name, value) for name, value in values.items()})


def external(name: str, /, **options: Unpack[ToolOptions]) -> External:
    """Describe a tool that stays in its framework: give it an `effect` or `approval`, and then a probe or an inverse.

    List it in the session's `tools`. Inside the tool, `current_call().key` is its idempotency key.
    """
    described = External(name, **options)
    described.__module__ = sys._getframe(1).f_globals.get("__name__", "")
    return described


class Output(NamedTuple):
    """A tool's result, with what its framework needs to rebuild its own form of it. An inverse gets only `value`."""

    value: Any
    native: Any


@dataclass
class Body:
    """A function, and where its caller is. A plain one that is not a `Tool` takes a tool's arguments as one dict."""

    function: Callable[..., Any] | None
    context: Context
    loop: AbstractEventLoop | None = None
    thread: Executor | None = None
    args: Any = None  # As they were given, with any secrets in them.
    model: str = ""
    error: BaseException | None = None
    is_suspended: bool = False  # A call of its own has to wait, so whatever it returns is not its result.


class Supplied(Invocation):
    """Its caller is there to be given what it raises, so nothing is printed."""

    def __init__(self, body: Body, state: ExecutorState, request: CallRequest, size: int) -> None:
        super().__init__(state, request, size)
        self._body, self.uses.thread, self.uses.loop = body, body.thread, body.loop
        self._args = self._args if body.args is None else body.args
        self._is_asked = request.kind in ("tool", "model", "value")  # Else it is a probe, a dry run or an inverse.

    def refusal(self) -> bytes | None:
        return super().refusal() if self.request.receipt else None

    def _function(self) -> Function | None:
        return self._body.function if isinstance(self._body.function, Tool) else None

    @property
    def is_async(self) -> bool:
        function = self._body.function
        return super().is_async if isinstance(function, Tool) else inspect.iscoroutinefunction(function)

    def bind(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        function = self._body.function
        if function is None or isinstance(function, Tool):
            return super().bind()
        self.refuse_placeholders()
        return (lambda: function(self._args)) if self.request.kind == "tool" else function, {}

    def content(self, value: Any) -> dict[str, Any]:
        if not self._is_asked:
            return super().content(value)
        if self.request.kind != "model":
            return recorded(value)
        if not isinstance(value, Reply):
            content = recorded(value)
            return {"value": content | responses.summary(content["value"], self._body.model)}
        reply = as_reply(value)
        if (usage := reply.get("usage")) and "usd" not in usage:
            usage |= responses.cost(self._body.model, usage)
        return {"value": reply}

    def raised(self, error: BaseException) -> bytes:
        self._body.error = error
        return super().raised(error) if isinstance(error, Exception) else self.give_up()

    def give_up(self) -> bytes:
        return self.reply("in_doubt", {"error": LEFT}, reason="suspended")

    def _show(self, error: BaseException) -> None:
        return None if self._is_asked else super()._show(error)

    def reply(self, status: str, content: dict[str, Any], after: float | None = None, reason: str = "") -> bytes:
        if self._body.is_suspended:
            return super().reply("in_doubt", {"error": NESTED.format(self.request.name)}, reason="suspended")
        if self._is_asked and status != "in_doubt" and (error := self._body.error):
            content = content | {"raised": shapes.dump_error(original(error))}
        if not self.request.receipt and status not in ("ok", "in_doubt"):  # Its own client has done the retrying.
            return super().reply("error", content)
        return super().reply(status, content, after, reason)


def original(error: BaseException) -> BaseException:
    """A `ToolError` says that nothing happened. What it was raised from is what its caller knows how to handle."""
    return error.__cause__ or error if isinstance(error, ToolError) else error


def recorded(value: Any) -> dict[str, Any]:
    content: dict[str, Any] = {"native": shapes.dump(value.native)[0]} if isinstance(value, Output) else {}
    plain, shape = shapes.dump(value.value if isinstance(value, Output) else value)
    images: list[Any] = []
    content["value"] = without_images(plain, images)
    return content | ({"shape": shape} if shape else {}) | ({"images": images, "placed": True} if images else {})
