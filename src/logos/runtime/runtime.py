"""`Runtime`: it opens a log, and makes a method of each operation."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Final, ParamSpec, Self, TypeVar, Unpack, get_args

from logos import system
from logos.config.agent import config_of
from logos.config.driven import DriverOptions, draw_driven
from logos.events.errors import UsageError
from logos.events.event import Event
from logos.runtime import answers, diagnosis, direct, feedback, forks, inputs, queries, reading, serving, thread, turns
from logos.runtime import context as context_operations
from logos.runtime import plugins as plugin_operations
from logos.runtime.changes import Changes
from logos.runtime.engine import Engine, Listener
from logos.runtime.handles import Subscription, Until, each_event
from logos.runtime.sessions import Runnable, Sessions
from logos.runtime.thread import EngineThread
from logos.session import Session
from logos.store import open_store
from logos.tools.frames import Publish, Query
from logos.tools.loader import LOADING

if TYPE_CHECKING:
    from logos.config.agent import AgentConfig
    from logos.events.values import Answers, Out
    from logos.runtime.blocks import Block
    from logos.runtime.handles import Handle
    from logos.runtime.history import History
    from logos.runtime.inputs import Prompt
    from logos.runtime.memories import Memories
    from logos.runtime.results import Result

P = ParamSpec("P")
T = TypeVar("T")
BATCH: Final = 1000


def operation(
    function: Callable[Concatenate[Sessions, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Runtime", P], Coroutine[Any, Any, T]]:
    """A method with this function's signature and docstring, which runs it on the engine's thread."""

    @functools.wraps(function)
    async def method(self: "Runtime", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._do(lambda sessions: function(sessions, *args, **kwargs))

    signature = inspect.signature(function)
    first, *rest = signature.parameters.values()
    vars(method)["__signature__"] = signature.replace(parameters=[inspect.Parameter("self", first.kind), *rest])
    return method


class Runtime:
    """Drives sessions in the log at `log`. It also takes up any work that is due for the `agents` it is given.

    `bus` reaches plugins at other sites. Without `drive` it only stores inputs, and other workers act on them.
    Without `create`, a log that does not exist is an error.

    Where a method takes `agent=`, that is the session's own, for a runtime that neither has it nor can import it.
    """

    _inline = False

    def __init__(
        self,
        log: str | os.PathLike[str] | None = None,
        agents: Iterable[Runnable] = (),
        *,
        bus: str | None = None,
        drive: bool = True,
        create: bool = True,
    ) -> None:
        self._bus, self._drive = bus or os.environ.get("LOGOS_BUS"), drive
        self._log, self._create, self._agents = log, create, list(agents)
        self._listeners: list[Listener] = []
        self._thread, self._stack = EngineThread[Sessions](), contextlib.AsyncExitStack()
        self._do = self._thread.do

    async def __aenter__(self) -> Self:
        if LOADING in os.environ:
            raise UsageError('It runs an agent when it is imported. Put that under `if __name__ == "__main__":`.')
        await self._stack.enter_async_context(self._thread.running(self._open(asyncio.get_running_loop())))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def __enter__(self) -> Self:
        """For `with rt.session(...)` in code that is not async. The other methods are still awaited, on any loop."""
        return thread.wait(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        thread.wait(self.__aexit__())

    def _now(self) -> float:
        return time.time()

    @contextlib.asynccontextmanager
    async def _open(self, caller: asyncio.AbstractEventLoop) -> AsyncIterator[Sessions]:
        async def serve(frame: Query | Publish) -> None:
            await (sessions.publish(frame) if isinstance(frame, Publish) else queries.answer(sessions, frame))

        system.allow_open_files()
        store = open_store(self._log, create=self._create)
        try:
            engine = Engine(store, caller, self._now, self._inline, None if self._inline else self._bus, serve)
        except BaseException:
            store.close()
            raise
        try:
            sessions = Sessions(engine, self._thread)
            engine.worker.is_passive, engine.listeners = not self._drive, self._listeners
            if engine.executors.cluster:
                await engine.executors.cluster.open()
            await self._serve(engine)
            yield sessions
        finally:
            await engine.close()

    async def _serve(self, engine: Engine) -> None:
        teams = (member for agent in self._agents for member in config_of(agent).team())
        engine.loader.keys.learn(source for member in teams for source in member.sources)  # Before any shell starts.
        for agent in self._agents:
            await engine.serve(config_of(agent))
        if engine.executors.processes.is_starting and any(loaded.index.tools for loaded in engine.known.values()):
            import jsonschema_rs  # noqa: F401  The gate will need it, and there is nothing to do until the site is up.
        await engine.executors.processes.started()

    if TYPE_CHECKING:  # A ParamSpec cannot carry the agent's type. tests/test_typing.py holds these to the real ones.

        async def run(
            self,
            agent: Answers[Out] | AgentConfig,
            prompt: Prompt | Mapping[str, Any] = ...,
            *,
            session: str | None = ...,
            vars: Mapping[str, Any] | None = ...,
        ) -> Result[Out]: ...
        async def start(
            self,
            agent: Answers[Out] | AgentConfig,
            prompt: Prompt | Mapping[str, Any] = ...,
            *,
            session: str | None = ...,
            vars: Mapping[str, Any] | None = ...,
            key: str | None = ...,
            new: bool = ...,
            scope: Sequence[str] = ...,
        ) -> Handle[Out]: ...
    else:
        run = operation(turns.run)
        start = operation(turns.start)
    send = operation(turns.send)
    emit = operation(turns.emit)
    resume = operation(turns.resume)
    wake = operation(turns.wake)
    cancel = operation(turns.cancel)
    undo = operation(turns.undo)
    feedback = operation(feedback.give)

    approve = operation(answers.approve)
    deny = operation(answers.deny)
    answer = operation(answers.answer)
    settle = operation(answers.settle)
    declare_dead = operation(answers.declare_dead)

    get = operation(reading.get)
    vars = operation(reading.vars_of)
    result = operation(reading.result)
    info = operation(reading.info)
    agent_info = operation(reading.agent_info)
    read = operation(reading.read)
    sessions = operation(reading.list_sessions)
    unfinished = operation(reading.unfinished)
    waits = operation(reading.waits)
    waiting = operation(reading.waiting)
    streamed = operation(reading.streamed)

    fork = operation(forks.fork)
    graph = operation(forks.graph)
    patch = operation(forks.patch)
    promote = operation(forks.promote)

    context = operation(context_operations.context)
    pin = operation(context_operations.pin)
    exclude = operation(context_operations.exclude)
    restore = operation(context_operations.restore)

    plugins = operation(plugin_operations.plugins)
    reacts = operation(plugin_operations.reacts)
    add_plugin = operation(plugin_operations.add_plugin)
    remove_plugin = operation(plugin_operations.remove_plugin)
    restart_plugin = operation(plugin_operations.restart_plugin)

    tool_session = operation(direct.tool_session)
    adopt = operation(serving.adopt)
    offer = operation(serving.offer)
    drain = operation(serving.drain)

    # What follows has work to do on the caller's side.

    def session(
        self,
        name: str,
        *,
        turn: str | int | None = None,
        vars: Mapping[str, Any] | None = None,
        wait: bool = False,
        agent: str = "external",
        **options: Unpack[DriverOptions],
    ) -> "Block":
        """Drive a turn from a `with` or `async with` block. Run again, it gets its recorded results and goes on.

        Name a new `turn` to add one to a session. With `wait`, a wait blocks and does not raise `Suspended`.
        `agent` is the name under which it is listed.
        """
        from logos.runtime.blocks import Block, Turn

        config = draw_driven(inputs.name(agent, "An agent's name"), **options)
        key = "" if turn is None else inputs.name(str(turn), "A turn's name")
        return Block(self._thread, config, Turn(name, key, vars, wait))

    async def emit_all(
        self,
        session: str,
        type: str,
        contents: Iterable[Any],
        *,
        keys: Iterable[str | None] | None = None,
        skip_used: bool = False,
        agent: Runnable | None = None,
        create: bool = False,
    ) -> turns.Emitted:
        """Append many events in order, a thousand to a commit.

        With `skip_used`, one whose key has been used is left out, whatever that key was used for.
        """
        given = iter(keys or ())
        events = ((content, next(given, None)) for content in contents)

        async def emit(batch: list[Any]) -> turns.Emitted:
            return await self._do(lambda ops: turns.emit_batch(ops, session, type, batch, skip_used, agent, create))

        handle = await emit(list(itertools.islice(events, BATCH)))
        while batch := list(itertools.islice(events, BATCH)):
            handle.added += (await emit(batch)).added
        return handle

    def events(
        self, session: str, after: int = 0, follow: bool = False, deltas: bool = False
    ) -> AsyncGenerator[Event, None]:
        """A session's events. `follow` waits for more until its turn is over.

        `deltas` adds `stream.delta` previews of text as this runtime receives it. They are not
        stored, and carry the seq of the event before them.
        """
        return each_event(self.subscribe(session, until="turn" if follow else "now", deltas=deltas), after)

    def subscribe(self, session: str, *, until: Until = "never", deltas: bool = False) -> Subscription:
        """Read events in pages, at your own pace: up to `now`, the session's next `rest`, or its `turn`'s end."""
        if until not in get_args(Until):
            raise UsageError(f"until= is one of {', '.join(get_args(Until))}, and not {until!r:.40}.")
        return Subscription(self._thread, session, until, deltas)

    def on_commit(self, listener: Callable[[str, Sequence[Event]], object]) -> None:
        """Have `listener(agent_name, events)` called after each commit. It runs on the engine's thread, so be quick."""

        def tell(session: Session, events: Sequence[Event]) -> None:
            listener(session.state.agent, events)

        self._listeners.append(tell)

    async def diagnose(self, agent: Runnable) -> list[diagnosis.Finding]:
        """Start each of an agent's plugins apart from this log, and say what is wrong with them, its keys or policy."""
        config = config_of(agent)
        changes = await self._do(lambda sessions: Changes(sessions.store, config.settings.name))
        await self._do(lambda _: changes.catch_up())
        async with Runtime(":memory:") as scratch:
            return await scratch._do(lambda sessions: diagnosis.examine(sessions, config, changes))

    @property
    def agents(self) -> dict[str, Runnable]:
        """Those that it was given, by name."""
        return {config_of(agent).settings.name: agent for agent in self._agents}

    @property
    def folder(self) -> str | None:
        """Where this machine keeps the files that go with the log. None unless the runtime is open."""
        return sessions.store.folder if (sessions := self._thread.state) else None

    @property
    def history(self) -> "History":
        """Replay, explain, compare, search, verify, erase, export and import."""
        from logos.runtime.history import History

        return History(self._thread, self._now)

    @property
    def memory(self) -> "Memories":
        """List, add, correct and forget what is remembered across sessions."""
        from logos.runtime.memories import Memories

        return Memories(self._thread)


def open_session(
    name: str,
    *,
    log: str | os.PathLike[str] | None = None,
    turn: str | int | None = None,
    vars: Mapping[str, Any] | None = None,
    wait: bool = False,
    agent: str = "external",
    **options: Unpack[DriverOptions],
) -> "Block":
    """`Runtime(log).session(...)` in one step, for a script. An application keeps one `Runtime` open."""
    runtime = Runtime(log)
    block = runtime.session(name, turn=turn, vars=vars, wait=wait, agent=agent, **options)
    block.runtime = runtime
    return block
