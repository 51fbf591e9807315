"""What the code that drives a turn is handed, on its own side of the engine's thread."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from hashlib import sha256
from typing import Any, Final, TypedDict, TypeVar, Unpack, overload

import msgspec

from logos.agent.transcript import edit_note
from logos.config import driven
from logos.events.data import CallKind
from logos.events.errors import LogosError, UsageError
from logos.events.messages import File, Image, Message, Offer, Reply, attachment, value_of
from logos.events.spec import FlowSpec
from logos.events.values import encode, normalise
from logos.runtime import inputs
from logos.runtime.driver import Answer, Ask, Driver
from logos.runtime.inputs import Prompt
from logos.runtime.results import Result
from logos.runtime.thread import background
from logos.tools import shapes
from logos.tools.bodies import Body, External, Output, original, within
from logos.tools.call import CallError
from logos.tools.failures import causes
from logos.tools.functions import Tool, as_function
from logos.tools.signature import Signature
from logos.tools.threads import Blocked, Thread

R = TypeVar("R")
Args = Mapping[str, Any] | None
Run = Callable[[dict[str, Any]], Any] | None

SCALARS: Final = (str, int, float, bool)
CLOSED: Final = "The session's runtime is closed."

logger = logging.getLogger("logos")
threads = threading.local()
current: "contextvars.ContextVar[Session | None]" = contextvars.ContextVar("logos.session", default=None)
previous: contextvars.ContextVar[tuple[object, int]] = contextvars.ContextVar("logos.previous")


class StepOptions(TypedDict, total=False):
    """`prompt` is what the user has just said, and is compared as `args` are. `instructions` are only logged.

    `model` names it for prices and statistics. A step that is `free` calls no model, and no budget counts it.
    """

    key: str | None
    prompt: Prompt | None
    instructions: str | None
    model: str
    free: bool


class CallOptions(TypedDict, total=False):
    """`key` tells calls apart, as a model's id for one does. With `approval`, a person has to approve this call."""

    key: str | None
    approval: bool


def current_session() -> "Session":
    """The session whose turn this code is part of."""
    if session := current.get():
        return session
    raise UsageError("There is no session here. Use this inside `rt.session(...)` or an @entry function, or pass one.")


class Session:
    """One turn of a session. What goes through `step` and `call` is logged, and is not done again on a rerun.

    `output` becomes the turn's answer, and is by default the text of its last step. `result` is set when it is left.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver, self.name = driver, driver.session.name
        self.turn = driver.turn  # The event that began it.
        self.vars: Mapping[str, Any] = normalise(driver.vars)
        attached = [attachment(one) for one in (driver.opening or {}).get("images", ())]
        self.images = [one for one in attached if isinstance(one, Image)]
        self.files = [one for one in attached if isinstance(one, File)]
        self.output: Any = None
        self.result: Result | None = None
        self.notes: dict[str, str] = {}  # For the model, beside a call's result, by its key or else its tool.
        self._text: str | None = None
        self._owner: object = None
        self._known: dict[str, object] = {}
        self._declared: list[Tool[..., Any] | Offer] = []
        self._raised: list[tuple[BaseException, int]] = []
        self._lock = threading.Lock()

    @property
    def blocking(self) -> "BlockingSession":
        return BlockingSession(self)

    @property
    def aio(self) -> "Session":
        return self

    def declare(self, *tools: Tool[..., Any] | Offer) -> None:
        """Say what some tools are before they are called. An `Offer` has only a description and a schema."""
        with self._lock:
            for one in tools:
                key = f"{isinstance(one, Tool)} {one.name}"
                if self._known.get(key) is not one and (isinstance(one, Tool) or self._known.get(key) != one):
                    self._known[key] = one
                    self._declared.append(driven.sourced(one) if isinstance(one, Tool) else one)

    def describes(self, name: str) -> bool:
        """Whether the session has been told more of a tool than its schema."""
        return f"True {name}" in self._known or name in self._driver.tools

    def skip(self, *keys: str) -> None:
        """Say that the code goes on from a checkpoint of its own, which holds the results with these keys.

        It need not ask again for those, or for what came before them.
        """
        self._soon(self._driver.skip, self._ours(within), keys)

    @overload
    async def step(
        self, name: str, function: Callable[[], Awaitable[R]], args: Args = None, **options: Unpack[StepOptions]
    ) -> R: ...
    @overload
    async def step(
        self, name: str, function: Callable[[], R], args: Args = None, **options: Unpack[StepOptions]
    ) -> R: ...
    async def step(
        self, name: str, function: Callable[[], Any], args: Args = None, **options: Unpack[StepOptions]
    ) -> Any:
        """Call a model, or anything else that has no effect, and record what it returns or raises.

        `args` say what it depends on: a rerun that gives others is refused.
        """
        return await self._await(self._step(name, function, args, options, asyncio.get_running_loop()))

    @overload
    async def call(self, tool: Tool[..., Awaitable[R]], args: Args = None, **options: Unpack[CallOptions]) -> R: ...
    @overload
    async def call(self, tool: Tool[..., R], args: Args = None, **options: Unpack[CallOptions]) -> R: ...
    @overload
    async def call(
        self, tool: Callable[..., Any] | str, args: Args = None, run: Run = None, **options: Unpack[CallOptions]
    ) -> Any: ...
    async def call(self, tool: Any, args: Args = None, run: Run = None, **options: Unpack[CallOptions]) -> Any:
        """Call a tool through the gate, at most once. Raises CallError, or Suspended if it has to wait.

        With a name and `run`, `run(args)` is the tool.
        """
        return await self._await(self._call(tool, args, run, options, asyncio.get_running_loop()))

    async def history(self) -> list[Message]:
        """What was said in the session's earlier turns, without what has been undone."""
        return await asyncio.wrap_future(self._there(self._driver.history))

    def _step(
        self, name: str, function: Any, args: Args, options: StepOptions, loop: asyncio.AbstractEventLoop | None
    ) -> Ask:
        refuse_others("A step", options, StepOptions)
        if not callable(function):
            function.close() if inspect.iscoroutine(function) else None
            raise UsageError("A step takes a function, so that a rerun can skip it. Write `lambda: ...`.")
        kind: CallKind = "value" if options.get("free") else "model"
        ask = self._ask(kind, inputs.name(name, "A step's name"), args, options.get("key"), function, loop)
        ask.message = inputs.message(prompt) if (prompt := options.get("prompt")) and str(prompt).strip() else None
        ask.content["hash"], ask.instructions = "", inputs.value(options.get("instructions") or "", "The instructions")
        if ask.instructions:  # Of steps with one key, it prefers the one that had the same.
            ask.content.setdefault("place", sha256(encode(ask.instructions)).hexdigest()[:12])
        ask.body.model = inputs.name(options["model"], "A model's name") if options.get("model") else ""
        return self._send(ask)

    def _call(
        self, tool: Any, args: Args, run: Run, options: CallOptions, loop: asyncio.AbstractEventLoop | None
    ) -> Ask:
        refuse_others("A call", options, CallOptions, " The tool's arguments go in one dict: call(tool, {...}).")
        if isinstance(tool, str):
            name = inputs.name(tool, "A tool's name")
            self.declare(*[Offer(name, "", {})] * bool(run and f"False {name}" not in self._known))
        elif not (callable(tool) and isinstance(tool := as_function(tool), Tool)):
            raise UsageError(f"{tool!r:.80} is not a tool. Pass a function, or a name.")
        else:
            name = tool.name
            self.declare(*[tool] * driven.is_supplied(tool))
            if isinstance(tool, External) and not run:
                raise UsageError(f"{name} only describes a tool. Pass its function too, as run=.")
        ask = self._ask("tool", name, args, options.get("key"), run or (None if isinstance(tool, str) else tool), loop)
        ask.approval = bool(options.get("approval"))
        return self._send(ask)

    def _ask(
        self,
        kind: CallKind,
        name: str,
        args: Args,
        key: str | None,
        function: Any,
        loop: asyncio.AbstractEventLoop | None,
    ) -> Ask:
        if not isinstance(args, Mapping | None):
            raise UsageError(f"The arguments of {name} must be a dict, not a {type(args).__name__}.")
        content = {"args": inputs.value(args or {}, "The arguments")}
        if key is None:
            place = [self._ours(previous), [] if kind == "tool" else captured(function)]
            content["place"] = sha256(encode(normalise(place))).hexdigest()[:12]
        else:
            content["key"] = inputs.name(key, "A key")
        thread = None if loop else vars(threads).setdefault("blocked", Blocked())
        body = Body(function, contextvars.copy_context(), loop or background(), thread, normalise(content["args"]))
        return Ask(kind, name, content, self._ours(within), self._owner is whoever(), body)

    def _ours(self, variable: contextvars.ContextVar[tuple[object, int]]) -> int:
        driver, seq = variable.get((None, 0))
        return seq if driver is self._driver else 0

    def _send(self, ask: Ask) -> Ask:
        ask.answer.set_running_or_notify_cancel()
        with self._lock:
            ask.declared, self._declared = self._declared, []
            self._soon(self._driver.ask, ask)
        return ask

    def _soon(self, action: Callable[..., object], *args: Any) -> None:
        try:
            self._driver.loop.call_soon_threadsafe(action, *args, context=contextvars.Context())
        except RuntimeError:
            raise UsageError(CLOSED) from None

    def _there(self, action: Callable[[], R]) -> Future[R]:
        async def there() -> R:
            return action()

        if self._driver.loop.is_closed():
            raise UsageError(CLOSED)
        return asyncio.run_coroutine_threadsafe(there(), self._driver.loop)

    async def _await(self, ask: Ask) -> Any:
        try:
            await done(ask.answer)
        except asyncio.CancelledError:
            with contextlib.suppress(UsageError):
                self._soon(self._driver.abandon, ask)
                await done(ask.answer)  # A write that has begun is seen to its end, as a thread would be.
            raise
        return self._take(ask)

    def _block(self, ask: Ask) -> Any:
        assert isinstance(ask.body.thread, Blocked)
        try:
            ask.body.thread.until(ask.answer)
        except BaseException:
            self._soon(self._driver.abandon, ask)
            raise
        return self._take(ask)

    def _take(self, ask: Ask) -> Any:
        if not isinstance(failure := ask.answer.exception(), Exception | None):
            raise failure
        answer: Answer = ask.answer.result()
        previous.set((self._driver, answer.place))
        data, content, function = answer.result.data, normalise(answer.result.content), ask.body.function
        if "edited" in content:
            self.notes[ask.content.get("key", ask.name)] = edit_note(content["edited"])
        if answer.withheld or data["status"] != "ok":
            raise self._error(ask, answer)
        if ask.kind == "model" and not ask.scope:
            self._text = content.get("text")
        if ask.kind == "model" and "value" not in content:
            return msgspec.convert(content | {"usage": data.get("usage")}, Reply)
        value = shapes.load(value_of(content), content.get("shape"))
        if isinstance(function, Tool) and "attempt" not in data:  # Its probe or a person has given it.
            value = function.main.coerce("return", value)
        return Output(value, content["native"]) if "native" in content else value

    def _error(self, ask: Ask, answer: Answer) -> BaseException:
        status = "withheld" if answer.withheld else answer.result.data["status"]
        error = CallError(answer.withheld or answer.result.content["error"], status)
        if answer.raised:
            error.__cause__ = original(ask.body.error) if ask.body.error else shapes.load_error(answer.raised)
        self._raised += [(one, answer.result.seq) for one in (error, error.__cause__) if one]
        return error.__cause__ if error.__cause__ and ask.kind != "tool" else error

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        before, self._owner = current.get(), whoever()
        current.set(self)
        try:
            yield
        finally:
            current.set(before)  # Not `reset`, since a fixture may be left in another context.

    def _leave(self, error: BaseException | None) -> Future[Exception | None]:
        chain = list(causes(error, hidden=True)) if error else []
        fatal = sorted({seq for raised, seq in self._raised if any(raised is one for one in chain)})
        return self._there(functools.partial(self._driver.end, error, self._answer(), fatal))

    def _answer(self) -> Any:
        try:
            return inputs.value(self._text if self.output is None else self.output, "The turn's output")
        except UsageError as problem:  # Its work is done, and stands.
            return str(problem)


class BlockingSession:
    """A `Session` for code that is not async. Plain functions run in the thread that calls."""

    def __init__(self, session: Session) -> None:
        self.aio, self.blocking = session, self
        self.name, self.vars, self.images, self.declare = session.name, session.vars, session.images, session.declare
        self.turn, self.skip, self.notes, self.files = session.turn, session.skip, session.notes, session.files

    @property
    def output(self) -> Any:
        return self.aio.output

    @output.setter
    def output(self, value: Any) -> None:
        self.aio.output = value

    @property
    def result(self) -> Result | None:
        return self.aio.result

    def step(self, name: str, function: Callable[[], R], args: Args = None, **options: Unpack[StepOptions]) -> R:
        """As `Session.step`."""
        value: R = self.aio._block(self.aio._step(name, function, args, options, None))
        return value

    @overload
    def call(self, tool: Tool[..., R], args: Args = None, **options: Unpack[CallOptions]) -> R: ...
    @overload
    def call(
        self, tool: Callable[..., Any] | str, args: Args = None, run: Run = None, **options: Unpack[CallOptions]
    ) -> Any: ...
    def call(self, tool: Any, args: Args = None, run: Run = None, **options: Unpack[CallOptions]) -> Any:
        """As `Session.call`."""
        return self.aio._block(self.aio._call(tool, args, run, options, None))

    def history(self) -> list[Message]:
        """As `Session.history`."""
        return self.aio._there(self.aio._driver.history).result()


def refuse_others(what: str, options: Mapping[str, Any], known: type, hint: str = "") -> None:
    for option in options.keys() - known.__annotations__.keys():
        raise UsageError(f"{what} has no option {option!r}. Choose from: {', '.join(known.__annotations__)}.{hint}")


def whoever() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()


async def done(future: Future[Any]) -> None:
    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):
            woken.get_loop().call_soon_threadsafe(lambda: None if woken.done() else woken.set_result(None))

    woken = asyncio.get_running_loop().create_future()
    future.add_done_callback(wake)
    await woken


def captured(function: Any) -> list[Any]:
    """The plain values that a function closes over. They tell apart steps that run side by side under one name."""
    values: Iterable[Any] = (
        (*getattr(function, "args", ()), *getattr(function, "keywords", {}).values())
        if isinstance(function, functools.partial)
        else ()
    )
    if inspect.isfunction(function):
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                cells.append(cell.cell_contents)
        constants = function.__code__.co_consts
        values = (function.__name__, *function.__code__.co_names, *constants, *(function.__defaults__ or ()), *cells)
    return [value[:1000] if isinstance(value, str) else value for value in values if type(value) in SCALARS]


async def run_entry(driver: Driver, entry: Signature, spec: FlowSpec) -> tuple[BaseException | None, Any]:
    """On the caller's loop. Returns what it raised, and what it returned."""
    session, is_live = Session(driver), bool(driver.attempt)
    error: BaseException | None = None

    def run(given: Session | BlockingSession) -> Any:
        if not isinstance(args := inputs.entry_arguments(spec, driver.opening), dict):
            raise UsageError(f"{spec.name} takes several arguments, so its message has to be a JSON object.")
        return entry.fn(given, **entry.parse(args))

    def run_blocking() -> Any:
        with session._entered():
            return run(session.blocking)

    try:
        if entry.is_async:
            with session._entered():
                session.output = await run(session)
        else:
            running = (thread := Thread()).submit(contextvars.copy_context().run, run_blocking)
            thread.shutdown()
            session.output = await asyncio.wrap_future(running)
    except BaseException as raised:
        error = raised
    with contextlib.suppress(UsageError):
        truth = await asyncio.wrap_future(session._leave(error))
        if is_live and not (truth or isinstance(error, LogosError | CallError | None)):
            logger.error("%s failed in the session %s.", spec.name, session.name, exc_info=error)
        error = truth or error
    return error, session._answer()
