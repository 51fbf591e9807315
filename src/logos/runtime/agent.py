"""`Agent`: a definition, with blocking shortcuts that each open a `Runtime` for one call."""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack, overload

from logos.config import loading
from logos.config.agent import Common, Options, draw
from logos.events.values import Out
from logos.runtime import inputs
from logos.runtime.handles import Handle
from logos.runtime.inputs import Prompt
from logos.runtime.results import Result
from logos.runtime.runtime import Runtime
from logos.tools.runner import close_when_drained

T = TypeVar("T")

if TYPE_CHECKING:
    Log = str | os.PathLike[str] | None

    class Keyed(TypedDict, total=False):
        key: str | None
        log: Log

    class Signed(Keyed, total=False):
        by: str | None
        override: bool

    class Noted(Signed, total=False):
        note: str | None


def blocking(method: Callable[..., Awaitable[Result | Handle]]) -> Callable[..., Result]:
    """A method of `Runtime` as one of `Agent`: it takes `log=` in place of the agent, and waits for the result."""
    own = inspect.signature(method).parameters
    log = inspect.Parameter("log", inspect.Parameter.KEYWORD_ONLY, default=None)
    signature = inspect.Signature(
        [*(one for one in own.values() if one.name != "agent"), log], return_annotation=Result
    )

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Result:
        given = signature.bind(*args, **kwargs).arguments
        given["agent"], runtime = given.pop("self"), Runtime(given.pop("log", None))

        async def main() -> Result:
            async with runtime:
                outcome = await method(runtime, **given)
                return await outcome.result() if isinstance(outcome, Handle) else outcome

        return block(main)

    vars(call)["__signature__"] = signature
    return call


class Agent(Generic[Out]):
    """A model with instructions, tools and limits. It holds no state: that is in each session's log.

    The options are the keys of `logos.toml`, such as `model`, `instructions`, `tools`, `policy` and `budget`, and
    `output`, the type of the answer. Methods that return a `Result` block until the session is done or has to wait.
    """

    _is_agent = True

    if TYPE_CHECKING:

        @property
        def _answer(self) -> Out: ...

    @overload
    def __init__(self: "Agent[str]", name: str = ..., *, output: None = ..., **options: Unpack[Common]) -> None: ...
    @overload
    def __init__(self: "Agent[T]", name: str = ..., *, output: type[T], **options: Unpack[Common]) -> None: ...
    @overload
    def __init__(self: "Agent[Any]", name: str = ..., *, output: object, **options: Unpack[Common]) -> None: ...
    def __init__(self, name: str = "agent", **options: Unpack[Options]) -> None:
        self._config = draw(inputs.name(name, "An agent's name"), os.getcwd(), **options)

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None, **overrides: Any) -> Self:
        """The agent in a TOML file, by default `logos.toml`, or in `file.py[:NAME]`. Keywords override TOML's keys."""
        agent = cls.__new__(cls)
        agent._config = loading.load(path, **overrides)
        return agent

    @classmethod
    async def of_session(cls, runtime: Runtime, session: str) -> Self:
        """The agent that a session has: from today's version of its file, or else as it was logged."""
        agent = cls.__new__(cls)
        spec = await runtime._do(lambda sessions: sessions.engine.logged(sessions.load(session)))
        agent._config = inputs.rebuild(spec)
        return agent

    @property
    def name(self) -> str:
        return self._config.settings.name

    @property
    def output(self) -> Any:
        return self._config.output

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    if TYPE_CHECKING:  # A ParamSpec cannot add `log=`. tests/test_typing.py holds these to the real signatures.

        def run(
            self, prompt: Prompt, *, session: str | None = ..., vars: Mapping[str, Any] | None = ..., log: Log = ...
        ) -> Result[Out]: ...
        def send(self, session: str, prompt: Prompt, **options: Unpack[Keyed]) -> Result[Out]: ...
        def approve(
            self,
            session: str,
            wait: str | None = ...,
            *,
            args: Mapping[str, Any] | None = ...,
            amount: float | None = ...,
            **options: Unpack[Noted],
        ) -> Result[Out]: ...
        def deny(self, session: str, wait: str | None = ..., **options: Unpack[Noted]) -> Result[Out]: ...
        def answer(
            self, session: str, wait: str | None = ..., text: str | None = ..., **options: Unpack[Signed]
        ) -> Result[Out]: ...
        def settle(
            self,
            session: str,
            wait: str | None = ...,
            *,
            done: Any = ...,
            not_done: bool = ...,
            **options: Unpack[Noted],
        ) -> Result[Out]: ...
        def resume(self, session: str, *, log: Log = ...) -> Result[Out]: ...
        def cancel(self, session: str, *, by: str | None = ..., **options: Unpack[Keyed]) -> Result[Out]: ...
        def undo(
            self, session: str, *, to: int = ..., dry_run: bool = ..., **options: Unpack[Keyed]
        ) -> Result[Out]: ...
    else:
        run = blocking(Runtime.run)
        send = blocking(Runtime.send)
        approve = blocking(Runtime.approve)
        deny = blocking(Runtime.deny)
        answer = blocking(Runtime.answer)
        settle = blocking(Runtime.settle)
        resume = blocking(Runtime.resume)
        cancel = blocking(Runtime.cancel)
        undo = blocking(Runtime.undo)


def block(main: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return in_thread(main)
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    try:
        return runner.run(main())
    finally:
        close_when_drained(runner.get_loop(), runner.close)


def in_thread(main: Callable[[], Any]) -> Result:
    """Run a coroutine beside an event loop that is already running, as in a notebook. Ctrl-C cancels it."""
    loop, future = asyncio.new_event_loop(), Future[Result]()
    task = loop.create_task(main(), context=contextvars.copy_context())

    def run() -> None:
        try:
            future.set_result(loop.run_until_complete(task))
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        return future.result()
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        close_when_drained(loop, loop.close)
