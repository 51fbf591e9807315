"""One attempt, wherever it runs: take its receipt, call the function, and say what came of it."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import os
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Final

import msgspec

from logos.events.errors import LogosError
from logos.events.event import ERASED
from logos.events.messages import Attachment, Reply, Verdict, inlined, without_images
from logos.events.values import MAX_VALUE_BYTES, clean, clip, encode, normalise
from logos.tools import offspring
from logos.tools.call import NOT_DONE, Call, ConnectionLost, ModelError, ToolError, guarded, serving
from logos.tools.failures import belies_refusal, is_lost_reply
from logos.tools.flows import Flow
from logos.tools.frames import Answer, CallAborted, CallRequest, Delta, Query, Result, pack
from logos.tools.functions import Check, Function, Model, Tool
from logos.tools.histories import Histories
from logos.tools.receipts import Receipt
from logos.tools.resources import Entered, Resources, Uses
from logos.tools.secrets import Secrets
from logos.tools.signature import Signature
from logos.tools.stepping import Stepper

if TYPE_CHECKING:
    from logos.tools.transactions import Database, Transaction

ERROR_CHARS: Final = 20_000
MAX_YIELDS: Final = 1_000_000
SERVED_BY: Final[dict[str, type[Function]]] = {
    "model": Model,
    "critic": Model,
    "summary": Model,
    "check": Check,
    "step": Flow,
}
ROLES: Final = {"notify": "tool", "service": "tool"}  # Any other kind of call has a role of its own name.


class ExecutorState:
    """What a plugin's calls share in one process. `group` is its process group, or 0 in the caller's own process."""

    def __init__(self, receipts: str, secrets: Secrets, group: int, send: Callable[[bytes], None]) -> None:
        self.receipts, self.secrets, self.group, self.send = receipts, secrets, group, send
        self.resources, self.histories = Resources(), Histories()
        self.set_up = contextlib.AsyncExitStack()  # What the module's `plugin` function has to tear down.
        self.functions: dict[tuple[type[Function], str], Function] = {}
        self.databases: set[Database] = set()
        self.answers = False  # Whether frames are read while a call runs, so that its queries can be answered.

    def offer(self, functions: Iterable[Function]) -> None:
        kinds = (Tool, Check, Model, Flow)
        self.functions = {(kind, f.name): f for f in functions for kind in kinds if isinstance(f, kind)}
        self.stepper = Stepper({f.name: f for f in self.functions.values() if isinstance(f, Flow)})

    def find(self, request: CallRequest) -> Function | None:
        return self.functions.get((SERVED_BY.get(request.kind, Tool), request.name))

    def is_async(self, request: CallRequest) -> bool:
        return is_async(self.find(request), request.kind)

    async def clear(self) -> None:
        for database in self.databases.copy():
            await database.tidy()
        await self.resources.leave()
        await self.set_up.aclose()


class Invocation:
    def __init__(self, state: ExecutorState, request: CallRequest, size: int) -> None:
        self.state, self.request, self._size = state, request, size
        self.began, self.uses = time.time(), Uses(state.resources)
        self.offspring = offspring.Offspring(state.group)
        self.doomed = False  # Its process is about to be killed, and must take no other call.
        self.is_stopping = self.is_out_of_memory = False
        self._receipt: Receipt | None = None
        self._replying = threading.Lock()
        self._saved: dict[str, Any] = {}
        self._held = ""
        self._transaction: Transaction | None = None
        self._queries: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._cut_off = self._has_lingered = False
        self._args, self._extras = request.args, request.extras

    def refusal(self) -> bytes | None:
        """Take the receipt or find the history. Returns the reply if the attempt cannot run."""
        request, state = self.request, self.state
        if not request.receipt:
            found = state.histories.resolve(request, self._size)
            if found is None:
                return pack(Result(request.id, "miss"))
            self._extras, self._args = {"request": found[0]}, found[1]
            return None
        try:
            self._receipt = Receipt.begin(state.receipts, request.receipt, state.group, self._tag())
        except OSError as error:
            return pack(
                CallAborted(request.id, unavailable=f"Its receipt cannot be written: {error}. Free some space.")
            )
        return None if self._receipt else pack(CallAborted(request.id))

    def _tag(self) -> str:
        return "" if self.state.group or self.request.effect == "read" else offspring.tag()

    @property
    def is_async(self) -> bool:
        """Whether it has to be invoked on the event loop. Any other function may block."""
        return is_async(self._function(), self.request.kind)

    def invoke(self) -> bytes | Coroutine[Any, Any, bytes]:
        """Call the function. Returns the reply, or if there is more to await, the coroutine that makes the reply."""
        try:
            target, arguments = self.bind()
            with self.watching(target):
                value = exhausted(target(**arguments))
        except BaseException as error:
            return self._fail_here(error)
        if inspect.isawaitable(value) or inspect.isasyncgen(value) or isinstance(value, Future):
            return self._await(value, target)
        if spoiled := self.release(None):  # By another call, and this one was the last to use them.
            return self._leave(spoiled, value)
        return self.returned(value)

    async def _leave(self, spoiled: list[Entered], value: Any) -> bytes:
        for entered in spoiled:
            await entered.leave()
        return self.returned(value)

    async def _await(self, value: Any, function: Callable[..., Any]) -> bytes:
        offspring.watch_tasks(asyncio.get_running_loop())
        try:
            with self.watching(function):
                while inspect.isawaitable(value) or isinstance(value, Future):
                    value = await (asyncio.wrap_future(value) if isinstance(value, Future) else value)
                value = exhausted(iter(await gathered(value)) if inspect.isasyncgen(value) else value)
        except BaseException as error:
            return await self._fail(error, self.release(error))
        return await self._leave(self.release(None), value)

    def _fail_here(self, error: BaseException) -> bytes | Coroutine[Any, Any, bytes]:
        """Leave its resources before this thread takes another call, and outlast what it has started."""
        spoiled = self.release(error)
        if self.is_async or not all(entered.is_at_home(self.uses.thread) for entered in spoiled):
            return self._fail(error, spoiled)
        for entered in spoiled:
            entered.leave_here()
        while self.lingers():
            time.sleep(offspring.POLL_SECONDS)
        return self.raised(error)

    async def _fail(self, error: BaseException, spoiled: list[Entered]) -> bytes:
        """The receipt stays locked meanwhile. If the attempt is in a host and is told to stop, that is killed."""
        for entered in spoiled:
            await entered.leave()
        task = asyncio.current_task()  # Unless that was cancelled, the tool has only awaited something that was.
        if is_cancelled := isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling()):
            self.offspring.cancel()
        while self.lingers():
            try:
                await asyncio.sleep(offspring.POLL_SECONDS)
            except asyncio.CancelledError:
                self.offspring.cancel()
        return self.give_up() if is_cancelled else self.raised(error)

    def give_up(self) -> bytes:
        return self.reply("in_doubt", {})

    def _function(self) -> Function | None:
        return self.state.find(self.request)

    def bind(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        request, state = self.request, self.state
        function, role = self._function(), ROLES.get(request.kind, request.kind)
        if function is None or (isinstance(function, Tool) and role not in function.roles):
            raise ToolError(f"The plugin has no {request.kind} named {request.name} any more.")
        if request.kind == "step":
            return state.stepper.step, {"request": self._args, "call": self.call}
        self.refuse_placeholders()
        extras = state.secrets.restore(self._extras) if role in ("probe", "undo") else self._extras
        target, arguments = function.bind(role, self._args, extras, self.call)
        if isinstance(function, Tool) and function.database and target.connection:
            return self._transact(function.database, role, target, arguments), {}
        return target.fn, arguments

    def _transact(self, database: "Database", role: str, target: Signature, given: dict[str, Any]) -> Callable[[], Any]:
        from logos.tools.transactions import Transaction, now

        def content(value: Any) -> Any:
            try:
                return self.state.secrets.redact(self.content(exhausted(value))) | self._saved
            except ValueError as error:
                raise ToolError(f"It was rolled back, since its result cannot be used: {error}.") from None

        request = self.request
        attempt = self._transaction = Transaction(database, role, request.key, request.attempt == 1, self._is_given_up)

        @functools.wraps(target.fn)
        def run() -> Any:
            steps = attempt.run(lambda connection: target.fn(**given, **{target.connection: connection}), content)
            return steps if database.awaits else now(steps)

        return run

    def _is_given_up(self) -> bool:
        return self.is_stopping or self.offspring.is_over

    def refuse_placeholders(self) -> None:
        is_effect = self.request.kind in ("tool", "notify", "service") and self.request.effect != "read"
        if is_effect and self.state.secrets.restore(self._args) != self._args:
            raise ToolError("[secret:...] only stands for a secret, and must not be written in its place. Leave it be.")

    @functools.cached_property
    def call(self) -> Call:
        request = self.request
        services: dict[str, Any] = {"uses": self.uses, "save": self._save, "stream": self._stream}
        services["ask"] = self._ask if self.state.answers else None
        vars = (
            guarded(request.vars) if request.kind == "check" else {k: v for k, v in request.vars.items() if k != ERASED}
        )
        return Call(request.key, request.session, vars, request.time, request.attempt, **services)

    def _ask(self, what: str, args: dict[str, Any]) -> Future[Any]:
        number, future = next(self._numbers), Future[Any]()
        future.set_running_or_notify_cancel()
        self._queries[number] = future
        self.state.send(pack(Query(self.request.id, number, what, self.state.secrets.redact(normalise(args)))))
        if self._cut_off:
            self.cut_off()
        return future

    def answered(self, answer: Answer) -> None:
        if future := self._queries.pop(answer.number, None):
            if answer.error:
                future.set_exception(ToolError(answer.error))
            else:
                future.set_result(answer.value)

    def cut_off(self) -> None:
        """No answer can reach this attempt any more."""
        self._cut_off = True
        for number in list(self._queries):
            if future := self._queries.pop(number, None):
                future.set_exception(ConnectionLost("It lost touch with its runtime."))

    def _save(self, value: Any) -> None:
        try:
            value = self.state.secrets.redact(normalise(value))
        except ValueError as error:
            raise TypeError(f"call.save needs a value that can be stored as JSON, and {error}") from None
        if len(encode(value)) > MAX_VALUE_BYTES:
            raise TypeError(f"call.save takes up to {MAX_VALUE_BYTES >> 20} MB. Put it in a file, and save its path.")
        if self._receipt and not (self._replying.locked() or self._transaction):
            self._receipt.save(value)
        self._saved = {"saved": value}

    def _stream(self, text: str) -> None:
        shown, self._held = self.state.secrets.split(self._held + clean(text))
        self.state.send(pack(Delta(self.request.id, shown)))

    def watching(self, function: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
        serving.set(self.call)  # It has a context of its own, or else a process.
        return contextlib.nullcontext() if self.request.effect == "read" else self.offspring.watching(function)

    def is_refusal(self, error: BaseException | None) -> bool:
        """Whether the tool knows that nothing happened."""
        if not isinstance(error, ToolError) or self.request.effect == "read":
            return isinstance(error, ToolError)
        return not (self._has_lingered or belies_refusal(error))

    def lingers(self) -> bool:
        """Whether an attempt that has failed may yet have its effect, through something that it started."""
        matters = self.request.effect != "read"
        if self.offspring.is_cancelled:  # A host is then killed. Here nothing is, and only a write must not repeat.
            matters = bool(self._receipt) if self.state.group else self.request.effect == "write"
        is_active = matters and self.offspring.is_active()
        self._has_lingered |= is_active
        return is_active

    def release(self, error: BaseException | None) -> list[Entered]:
        """The resources to leave before replying. An effect that broke off may have left a transaction open in one,
        which its probe would take for done and the next call would commit.
        """
        failed, refused = error is not None and self.request.effect != "read", self.is_refusal(error)
        if (unused := self.uses.release(refused=failed and refused, broke=failed and not refused)) and error:
            traceback.clear_frames(error.__traceback__)  # Or its locals would keep a connection open, and its locks.
        return unused

    def returned(self, value: Any) -> bytes:
        kind = self.request.kind
        if value is NOT_DONE and kind == "probe":
            return self.reply("not_done", {})
        if self._transaction:
            return self.reply("ok", value)
        try:
            if kind == "check" and not isinstance(value, Verdict):
                raise ValueError("a check must return a Verdict")
            if kind == "probe" and (value is None or value is False):  # Too easily meant as "no".
                raise ValueError("a probe must return the call's result, or NOT_DONE")
            return self.reply("ok", self.content(value))
        except Exception as error:
            problem = f"{self.request.name} returned a {type(value).__name__} that cannot be used: {error}."
        if self.request.effect != "read":
            return self.reply("ok", {"value": f"The call succeeded, but {problem}"})
        return self.reply("error" if self._receipt else "refused", {"error": problem})

    def content(self, value: Any) -> dict[str, Any]:
        return as_result(value) if self._receipt else {"value": as_reply(value)}

    def raised(self, error: BaseException) -> bytes:
        is_model, text, after = self._receipt is None, str(error), None
        self.is_out_of_memory = isinstance(error, MemoryError)
        if isinstance(error, ModelError) and is_model:
            status, after = "overflow" if error.overflow else "retry" if error.retry else "refused", error.after
        elif self._transaction:
            if not isinstance(error, ToolError):
                text = f"{type(error).__name__}: {error}"
                self._show(error)
            content = {"error": clip(self.state.secrets.redact(clean(text)), ERROR_CHARS)}
            is_undone = self._transaction.is_undone
            return self.reply("error" if is_undone else "raised", content, reason="rolled_back" if is_undone else "")
        elif self.is_refusal(error) and not is_model:
            status = "error"
        elif isinstance(error, ConnectionLost):
            status = "in_doubt"
        elif isinstance(error, ToolError) and not is_model:
            status = "raised"
        else:
            status, text = "refused" if is_model else "raised", f"{type(error).__name__}: {error}"
            self._show(error)
        # A tool that raised before its own work had ended never saw how that went.
        reason = "" if status != "raised" else "connection" if self._has_lingered or is_lost_reply(error) else "error"
        reason = "rejected" if status == "refused" and isinstance(error, ModelError) and error.rejected else reason
        return self.reply(status, {"error": clip(self.state.secrets.redact(clean(text)), ERROR_CHARS)}, after, reason)

    def _show(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
            ("logos.tools", "logos.isolation", "concurrent.")
        ):
            frames = frames.tb_next
        module = frames.tb_frame.f_globals.get("__name__", "") if frames else ""
        if isinstance(error, ConnectionError | LogosError) and module.startswith(("logos.toolkits", "logos.models")):
            return  # The fault is another program's, and the logged error says it all.
        trace = "".join(traceback.format_exception(type(error), error, frames))
        print(self.state.secrets.redact(clean(trace)), end="", file=sys.stderr)

    def reply(self, status: str, content: dict[str, Any], after: float | None = None, reason: str = "") -> bytes:
        if self._held:
            self.state.send(pack(Delta(self.request.id, self.state.secrets.redact(self._held))))
        content = self.state.secrets.redact(content) | ({} if self._transaction else self._saved)
        seconds = round(max(time.time() - self.began, 0), 6)
        wait = None if after is None else min(max(0.0, float(after)), 1e9)
        result = encode(Result(self.request.id, status, content, seconds, wait, reason))
        if len(result) > MAX_VALUE_BYTES and "value" in content and len(encode(content["value"])) > 2**16:
            raise ValueError(f"it takes {len(result) >> 20} MB, and the limit is {MAX_VALUE_BYTES >> 20} MB")
        if self._receipt and self._replying.acquire(blocking=False):  # A thread that was given up may end later.
            self.doomed = not self._receipt.finish(result)
            if self._transaction:
                self.state.databases.add(self._transaction.database)
                self._transaction.end(os.path.join(self.state.receipts, self.request.receipt) * (status == "ok"))
        self.offspring.is_over = True
        vars(self).pop("call", None)  # It refers back to this, and both would wait for the garbage collector.
        return result + b"\n"

    def abandon(self) -> None:
        """Leave the receipt as a crash would."""
        if self._receipt:
            self._receipt.release()


def is_async(function: Function | None, kind: str) -> bool:
    if isinstance(function, Tool):
        return (role := function.roles.get(ROLES.get(kind, kind))) is None or role.is_async
    return function is None or (kind != "step" and function.main.is_async)


def exhausted(value: Any) -> Any:
    """A generator has done nothing until it is run to its end. Its result is what it yields."""
    if not isinstance(value, Iterator):
        return value
    if len(items := list(itertools.islice(value, MAX_YIELDS + 1))) > MAX_YIELDS:
        raise OverflowError(f"It yielded more than {MAX_YIELDS:,} values.")
    return items


async def gathered(generator: AsyncIterator[Any]) -> list[Any]:
    items = []
    async for item in generator:
        items.append(item)
        if len(items) > MAX_YIELDS:
            break
    return items


def as_result(value: Any) -> dict[str, Any]:
    value = inlined(value)
    items = [value] if isinstance(value, Attachment) else value
    if not isinstance(items, list | tuple) or not any(isinstance(item, Attachment) for item in items):
        images: list[Any] = []
        plain = without_images(normalise(value), images)
        return {"value": plain, "images": images, "placed": True} if images else {"value": plain}
    items = list(map(inlined, items))
    images = normalise([item for item in items if isinstance(item, Attachment)])
    rest = [without_images(normalise(item), images) for item in items if not isinstance(item, Attachment)]
    return {"value": "\n".join(rest) if all(isinstance(item, str) for item in rest) else rest, "images": images}


def as_reply(value: Any) -> dict[str, Any]:
    if not isinstance(value, Reply | str):
        raise ValueError("a model must return a Reply")
    reply: dict[str, Any] = normalise(Reply(value) if isinstance(value, str) else value)
    msgspec.convert(reply, Reply)
    return reply
