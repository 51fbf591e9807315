"""Running a flow's code one step at a time: hand it results, let it run until it awaits, and collect its calls.

Each flow has a loop of its own, with no clock and no I/O, so the same results always lead to the same calls.
The coroutine is kept while its calls are quick. Once it is dropped, it is run again on the recorded results.
"""

import asyncio
import contextlib
import contextvars
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any, Final

import msgspec

from logos.events.errors import LogosError, UsageError
from logos.events.event import Event
from logos.events.values import clip, encode, normalise
from logos.tools.call import Call, CallError, ConnectionLost, ToolError, ask
from logos.tools.context import Context, Outcome
from logos.tools.failures import causes
from logos.tools.flows import Flow
from logos.workflows.items import Item
from logos.workflows.view import Draft, Overlay, Source

MAX_LIVE: Final = 1000
MAX_CALLS: Final = 1000  # Open at once, in one flow.
BATCH_SECONDS: Final = 0.5
FOREIGN: Final = (
    "A flow may await only its context. Use ctx.sleep to wait, and put I/O in a tool. "
    "To run another framework's agent, or any other async code, use @logos.entry in place of @workflow."
)
TIMED: Final = ("seconds", "timeout")  # Arguments that a new version of the code may change.


class Loop(asyncio.AbstractEventLoop):
    def __init__(self) -> None:
        self._ready: deque[asyncio.Handle] = deque()

    def call_soon(  # type: ignore[override]
        self, callback: Any, *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        return asyncio.Task(coro, loop=self, **options)

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """A task that nobody awaits is given up with its flow."""

    def _refuse(self, *args: Any, **options: Any) -> Any:
        raise UsageError(FOREIGN)

    time = call_later = call_at = run_in_executor = create_connection = getaddrinfo = subprocess_exec = _refuse  # type: ignore[assignment]

    def settle(self) -> None:
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            while self._ready:
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(outer)


class Remote:
    """The session's graph as of one event, a query away."""

    def __init__(self, call: Call, at: int) -> None:
        self._call, self._at = call, at
        self._items: dict[str, Item | None] = {}
        self._listed: dict[str, list[Item]] = {}
        self.lost: ConnectionLost | None = None  # Remembered, in case the flow's own code swallows it.

    def _ask(self, what: str, kind: Any, **args: Any) -> Any:
        try:
            return msgspec.convert(ask(self._call, what, at=self._at, **args).result(), kind)
        except ConnectionLost as error:
            self.lost = error
            raise

    def item(self, id: str) -> Item | None:
        if id not in self._items:
            self._items[id] = self._ask("item", Item | None, id=id)
        return self._items[id]

    def listed(self, prefix: str) -> list[Item]:
        if prefix not in self._listed:
            self._listed[prefix] = self._ask("listed", list[Item], prefix=prefix)
            self._items |= {item.id: item for item in self._listed[prefix]}
        return self._listed[prefix]


class Run:
    """One flow's coroutine."""

    def __init__(self, flow: Flow[..., Any], opening: dict[str, Any], call: Call, graph: Source) -> None:
        self.name, self.loop, self.steps = flow.name, Loop(), 0  # type: ignore[abstract]
        self.logged: dict[str, list[Any]] = {}  # Calls in the log that the code has yet to make again.
        self.mismatch = ""
        self.patches: dict[str, bool] = {}
        self.recorded_patches: list[str] | None = None  # In a replay, those that this step took.
        self._new_patches: list[str] = []
        self._open: dict[str, tuple[dict[str, Any], asyncio.Future[Outcome]]] = {}
        self._keys: set[str] = set()
        self._results: dict[str, Outcome] = {}
        self._new: list[str] = []
        self._base: dict[str, Any] = {}
        event, match = msgspec.convert(opening["event"], Event), msgspec.convert(opening.get("match", []), list[Item])
        self.context = context = Context(
            opening["id"], event, match, call.vars, Draft(graph), self._make, self._patched
        )

        async def main() -> Any:
            return await flow.begin(context)

        self._task = self.loop.create_task(main())

    def _make(self, asked: dict[str, Any]) -> asyncio.Future[Outcome]:
        key, future = asked["key"], self.loop.create_future()
        if key in self._keys:
            raise UsageError(f"Two calls have the key {key!r}. Give each its own.")
        if len(self._open) >= MAX_CALLS:
            raise UsageError(f"A flow may have {MAX_CALLS} calls open at once. Make them in batches.")
        self._keys.add(key)
        if logged := self.logged.pop(key, None):
            if (logged[1] not in (asked["name"], "?")) or essence(asked, logged[2]) != essence(asked, asked["args"]):
                self.mismatch = (
                    self.mismatch or f"{recounted(key, logged)}, and now it is {spelled(asked['name'], asked['args'])}"
                )
                return future
        else:
            self._new.append(key)
        if key in self._results:
            future.set_result(self._results.pop(key))
        else:
            self._open[key] = asked, future
        return future

    def _patched(self, name: str) -> bool:
        if name not in self.patches:
            recorded = self.recorded_patches
            self.patches[name] = not self.logged if recorded is None else name in recorded
            self._new_patches += [name] * self.patches[name]
        return self.patches[name]

    def _changes_to_state(self) -> tuple[dict[str, Any], list[str]]:
        state = normalise(self.context.state)
        changed = {key: value for key, value in state.items() if key not in self._base or self._base[key] != value}
        return changed, [key for key in self._base if key not in state]

    def turn(self, told: dict[str, Any], graph: Source, results: list[Outcome]) -> None:
        context, self.recorded_patches = self.context, told.get("patches")
        if told["state"] != self._base:  # Another flow has changed it while this one was asleep.
            changed, gone = self._changes_to_state()
            for key in (self._base.keys() | told["state"].keys()) - {*changed, *gone}:
                context.state.pop(key, None)
                context.state.update({key: normalise(told["state"][key])} if key in told["state"] else {})
            self._base = told["state"]
        context.now = told["time"]
        context.graph._rebase(graph)
        self.loop.settle()
        for outcome in results:  # One at a time, so that how they were batched makes no difference.
            if outcome["key"] not in self._open:
                self._results[outcome["key"]] = outcome
            elif not (future := self._open.pop(outcome["key"])[1]).done():
                future.set_result(outcome)
                self.loop.settle()

    def take_patches(self) -> dict[str, Any]:
        new, self._new_patches = self._new_patches, []
        return {"patches": new} if new else {}

    def outcome(self) -> dict[str, Any]:
        calls = [self._open[key][0] for key in self._new if key in self._open and not self._open[key][1].done()]
        self._new, done = [], self._task.done()
        failure = done and (asyncio.CancelledError() if self._task.cancelled() else self._task.exception())
        if self.logged and not self.mismatch:
            self.mismatch = f"{recounted(*next(iter(self.logged.items())))}, and now it is not made"
        if self.mismatch:
            problem = f"The code of {self.name} no longer matches its log: {self.mismatch}."
            return {"end": {"error": f"{problem} Put the old code back and resume, or undo the session.", "keep": True}}
        if failure:
            return {"end": {"error": explain(failure)}}
        if not done and all(future.done() for _, future in self._open.values()):
            return {"end": {"error": f"{self.name} awaits something that can never happen. {FOREIGN}"}}
        try:
            return {"calls": calls, "end": self._ending()} if done else {"calls": calls}
        except ValueError as error:
            return {"end": {"error": f"What {self.name} returned or keeps in its state cannot be stored: {error}."}}

    def _ending(self) -> dict[str, Any]:
        context, (changed, gone) = self.context, self._changes_to_state()
        parts = {
            "changes": msgspec.to_builtins(context.graph.changes),
            "emits": context._emits,
            "timers": context._timers,
        }
        end = {key: part for key, part in {**parts, "state": changed, "forget": gone}.items() if part}
        value = normalise(self._task.result())
        return end if value is None else end | {"value": value}

    @property
    def is_asleep(self) -> bool:
        return all(asked.get("own") for asked, _ in self._open.values())

    def drop(self) -> None:
        """Unwind it here, and not whenever it is collected. Whatever it calls on the way out is never made."""
        for _ in range(100):
            waiting = [future for _, future in self._open.values()]
            self._open, self._keys = {}, set()
            if not (any([future.cancel() for future in waiting]) | self._task.cancel()):  # noqa: C419
                return
            self.loop.settle()


class Stepper:
    def __init__(self, flows: dict[str, Flow[..., Any]]) -> None:
        self._flows = flows
        self._live: dict[str, Run] = {}

    def step(self, request: dict[str, Any], call: Call) -> list[dict[str, Any]]:
        remotes: list[Remote] = []

        def graph(at: int) -> Remote:
            remotes.append(Remote(call, at))
            return remotes[-1]

        outcomes = self._start(request, call, graph) if "starts" in request else [self._resume(request, call, graph)]
        for remote in remotes:
            if remote.lost:
                raise remote.lost
        return outcomes

    def _flow(self, name: str) -> Flow[..., Any]:
        if name not in self._flows:
            raise ToolError(f"The plugin has no flow named {name} any more.")
        return self._flows[name]

    def _start(self, request: dict[str, Any], call: Call, graph: Callable[[int], Remote]) -> list[dict[str, Any]]:
        """Run flows in turn, each on what those before it wrote, until one does more than end well."""
        source, outcomes, deadline = Overlay(graph(request["at"])), [], time.monotonic() + BATCH_SECONDS
        for opening in request["starts"]:
            run = Run(self._flow(opening["name"]), opening, call, source)
            run.turn(request, source, [])
            outcomes.append(outcome := self._leave(request.get("lane", "") + opening["id"], run, 1))
            end = outcome.get("end")
            if end is None or outcome.get("calls") or "error" in end or time.monotonic() > deadline:
                break
            source.add(run.context.graph.changes)
            if "state" in end or "forget" in end:
                state = request["state"] | end.get("state", {})
                request = request | {"state": {key: v for key, v in state.items() if key not in end.get("forget", ())}}
        return outcomes

    def _resume(self, request: dict[str, Any], call: Call, graph: Callable[[int], Remote]) -> dict[str, Any]:
        id = request.get("lane", "") + request["id"]  # A replay has a lane of its own.
        run, late = self._live.pop(id, None), []
        if run is None or run.steps != request["count"]:
            if run:
                run.drop()
            story = ask(call, "story", flow=request["flow"], before=request["at"]).result()
            if story["erased"]:
                return {"end": {"error": "Part of what it was told has been erased, so it cannot go on.", "keep": True}}
            run = Run(self._flow(story["opening"]["name"]), story["opening"], call, graph(request["at"]))
            run.logged, late, run.patches = story["calls"], story["late"], dict.fromkeys(story["patches"], True)
            for turn in story["turns"]:
                run.turn(turn, graph(turn["at"]), turn["results"])
        run.turn(request, graph(request["at"]), late + request["results"])
        return self._leave(id, run, request["count"] + 1)

    def _leave(self, id: str, run: Run, steps: int) -> dict[str, Any]:
        outcome, run.steps = run.take_patches() | run.outcome(), steps
        dropped = [self._live.pop(id, None)]
        if "end" in outcome or run.is_asleep:
            dropped.append(run)
        else:
            self._live[id] = run
            with contextlib.suppress(RuntimeError):  # Another thread has just changed it.
                dropped += [self._live.pop(next(iter(self._live)), None)] if len(self._live) > MAX_LIVE else []
        for other in filter(None, dropped):
            other.drop()
        return outcome


def essence(asked: dict[str, Any], args: Any) -> Any:
    return {key: value for key, value in args.items() if key not in TIMED} if asked.get("own") else args


def spelled(name: str, args: Any) -> str:
    return f"{name}({clip(encode(args).decode(), 300)})"


def recounted(key: str, logged: list[Any]) -> str:
    return f"the call {key!r} (event {logged[0]}) was {spelled(logged[1], logged[2])}"


def is_foreign(error: BaseException) -> bool:
    """Whether it comes of asking a flow's loop for something that only a real one has."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and isinstance(frames[-1].f_locals.get("self"), Loop)


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if any(map(is_foreign, causes(error, hidden=True))):
        return FOREIGN
    if isinstance(error, CallError | ToolError | LogosError | ConnectionLost):
        return str(error)
    frames = error.__traceback__
    print("".join(traceback.format_exception(type(error), error, frames and frames.tb_next)), end="", file=sys.stderr)
    return f"{type(error).__name__}: {error}"
