"""The engine: a worker, its store and its executors on one event loop, with the agents that this runtime has."""

import asyncio
import contextlib
import contextvars
import functools
import logging
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Final

from logos.config.agent import AgentConfig
from logos.events.errors import LogosError, UsageError
from logos.events.event import EVALS, Event, Type, ancestors, root_of
from logos.events.spec import Manifest, Spec
from logos.events.values import encode
from logos.isolation.pools import IsolatedPlugin
from logos.kernel import handoffs
from logos.kernel.agent_index import AgentIndex
from logos.kernel.builtins import PAGER
from logos.kernel.state import OpenCall
from logos.runtime import inputs, tracing, variants
from logos.runtime.drivers import Drivers
from logos.runtime.executors import Executors
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.loading import Loader
from logos.runtime.observers import Observers
from logos.runtime.unlogged import UnloggedCalls
from logos.runtime.variants import Chosen, Variant
from logos.runtime.worker import Worker
from logos.session import Session, load
from logos.store import Delivery, Store, StoreError, Transient
from logos.tools.frames import Frame, Publish, Query
from logos.tools.receipts import name_of
from logos.workflows.triggers import selects

TICK_SECONDS: Final = 0.025
WATCH_TICKS: Final = 8  # Between looks at plugins' files.
RELOAD_SECONDS: Final = 10.0
IDLE_MODELS: Final = 100  # Of those that vars have chosen, so many are kept loaded.
NAMESAKES: Final = 100  # So many agents of one name mean that a new one is made for each request.

Listener = Callable[[Session, Sequence[Event]], None]  # Hears of each commit, on the engine's thread.

logger = logging.getLogger("logos")


class Engine:
    """`serve` is given what plugins ask of the log, or publish to it."""

    def __init__(
        self,
        store: Store,
        caller: asyncio.AbstractEventLoop,
        clock: Callable[[], float],
        inline: bool,
        bus: str | None,
        serve: Callable[[Query | Publish], Coroutine[Any, Any, None]],
    ) -> None:
        self.store, self.clock, self._serve = store, clock, serve
        self.executors = Executors(store, bus, caller, self._on_frame, self._on_manifest)
        self._polled, self._arrivals, self._outage = 0.0, 0, False
        self.worker = Worker(store, self.executors, self, clock)
        self.drivers = self.executors.drivers = Drivers(self.worker, self.executors, self.find)
        self.loader = Loader(self.executors, store, bus, inline)
        self._loop = asyncio.get_running_loop()
        self._loaded: dict[AgentConfig, LoadedAgent] = {}
        self._logged: dict[str, AgentConfig] = {}  # Rebuilt from a log, by the version that it had there.
        self._alike: dict[bytes, list[AgentConfig]] = {}  # By their settings.
        self._variants: dict[str, Variant] = {}  # By root, while it is being driven.
        self._choosing: dict[str, list[str]] = {}  # The sessions that wait for their root's.
        self._varies = False
        self.known: dict[str, LoadedAgent] = {}  # Those that it was opened with, by name.
        self.bound: dict[str, LoadedAgent] = {}  # Sessions that were handed one of their own.
        self.served: set[str] = set()
        self._agents: set[str] = set()
        self.observers, self.unlogged = Observers(), UnloggedCalls(self.executors)
        self.listeners: Sequence[Listener] = ()
        self._spans = tracing.configured(store)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._ticks = self.loading = 0
        self._closed, self._news = False, True
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)

    # Agents.

    async def load(self, config: AgentConfig) -> LoadedAgent:
        if (loaded := self._loaded.get(config)) is None:
            loaded = self._loaded[config] = LoadedAgent(config, self.store, self.loader)
            self._varies |= config.varies
            if config.is_agent and sum(other.name == loaded.name for other in self._loaded.values()) == NAMESAKES:
                way = "Make it once, and pass what differs as vars=."
                logger.warning("This runtime keeps %d agents named %s. %s", NAMESAKES, loaded.name, way)
        await self.loader.pager()
        self.loading += 1
        try:
            await self.renew(loaded)
        finally:
            self.loading -= 1
        self._agents.update(member.name for member in loaded.team())
        return loaded

    def alike(self, config: AgentConfig) -> AgentConfig:
        """A block draws up its agent, and a session its models, each time. Those that come out the same are one."""
        same = self._alike.setdefault(encode(config.settings), [])
        found = next((one for one in same if (one.sources, one.members) == (config.sources, config.members)), None)
        same += [] if found else [config]
        return found or config

    def forget(self, config: AgentConfig) -> None:
        """Let the plugins go of an agent that drives no session."""
        self._loaded.pop(config, None)

    async def serve(self, config: AgentConfig) -> None:
        """Take up any work that is due for this agent, its schedules included."""
        if config.settings.name in self.served:
            raise UsageError(
                f"Two agents are named {config.settings.name}. Sessions find theirs by name, so rename one."
            )
        loaded = self.known[config.settings.name] = await self.load(config)
        self.served.update(member.name for member in loaded.team())
        for member in loaded.team():
            for flow in (flow for flow in member.index.flows.values() if flow.cron):
                if flow.name not in loaded.index.flows:
                    logger.warning("%s will not run on its schedule, since %s is a sub-agent.", flow.name, member.name)
        for name in loaded.index.schedules:
            if (row := self.store.row(name)) and row.agent not in ("", loaded.name):
                raise UsageError(f"The session {name} belongs to {row.agent}. Give the schedule another session=.")
            await self.submit(name, [inputs.creation(name, {}, loaded.name)])

    def _everyone(self) -> Iterator[LoadedAgent]:
        return (member for loaded in self._loaded.values() for member in loaded.team())

    async def renew(self, loaded: LoadedAgent) -> None:
        for member in list(loaded.team()) if loaded.is_loaded else [loaded]:
            await self._renew(member)

    async def _renew(self, loaded: LoadedAgent) -> None:
        """Take up edits and changes, but rather go on with the old plugins than wait long for new ones."""
        if not loaded.is_loaded:
            await self.refresh(loaded)
        elif loaded.lock.locked() or self._has_changes(loaded) or loaded.is_stale:
            await asyncio.wait([self._spawn(self.refresh(loaded))], timeout=RELOAD_SECONDS - loaded.reloading_seconds)

    def _has_changes(self, loaded: LoadedAgent) -> bool:
        """A server is asked once a tick, however many sessions start in it."""
        if self.store.is_shared and loaded.looked == self._ticks:
            return False
        loaded.looked = self._ticks
        return loaded.changes.catch_up()

    async def refresh(self, loaded: LoadedAgent) -> None:
        before = loaded.index if loaded.has_index else None
        await loaded.refresh()
        if before not in (None, loaded.index):
            self.reloaded(loaded)

    def reloaded(self, loaded: LoadedAgent) -> None:
        for name in self.worker.stalled:
            self.worker.want(name)
        self.worker.stalled.clear()
        if loaded.name in self.served:
            self.worker.revive(self.served)
        for name, held in self.worker.held.items():
            if held.session.state.waits:
                self.worker.want(name)

    async def agent_for(self, session: Session, *, lenient: bool = False) -> LoadedAgent:
        """The agent for a session that came without one: ours of that name, its file, or what its log says."""
        if loaded := self.find(session.name, session.state.agent):
            await self.renew(loaded.root)
            return loaded.root
        spec, version = self.logged(session), session.state.version
        if not (lenient or self.worker.is_passive or spec.origin) and (cause := self._stranded(spec)):
            way = "Pass it as agent=, or give it to Runtime(agents=[...])."
            raise UsageError(
                f"The session {session.name} needs its own agent {spec.settings.name}, since {cause}. {way}"
            )
        if self.worker.is_passive:  # It starts no plugin, and needs only to know the secrets.
            return LoadedAgent(AgentConfig.from_log(spec), self.store, self.loader)
        try:
            if version not in self._logged:
                self._logged[version] = inputs.rebuild(spec)
            loaded = await self.load(self._logged[version])
        except UsageError:
            if not lenient:
                raise
            loaded = await self.load(AgentConfig.from_log(spec))
        self.bound[session.name] = loaded
        return loaded

    def _stranded(self, spec: Spec) -> str:
        """Why this runtime, which has made an agent of that name for another session, cannot make this one's."""
        made = [one for one in self._loaded if one.settings.name == spec.settings.name]
        if all(any(source.logged for source in one.sources) for one in made):
            return ""
        specs = [spec]
        for one in specs:
            specs += one.members
            for recipe in (plugin.recipe for plugin in one.plugins):
                if recipe.script or recipe.env:
                    return f"the {'code' if recipe.script else 'environment'} of {recipe.name} is not in the log"
        return ""

    def logged(self, session: Session) -> Spec:
        """The agent that a session names, if its code may be run."""
        for _, input in () if session.state.seq else self.store.inbox(session.name):
            session.accept(input)  # A schedule's run has its agent in its inbox. This copy is never committed.
        if not session.state.spec:
            raise UsageError(f"{session.name} has yet to be begun by its agent. Give that, as with `-c logos.toml`.")
        if handoffs.first_set(session).seq <= self.store.imported(session.name):
            problem = f"The session {session.name} was imported, so the code that it names is not run."
            raise UsageError(f"{problem} Say which agent is to go on with it, as with `-c logos.toml`.")
        return handoffs.first_agent(session).spec

    def find(self, session: str, agent: str) -> LoadedAgent | None:
        root = root_of(session)
        loaded = self.bound.get(root) or self.known.get(agent.partition("/")[0])
        member = loaded.member(agent) if loaded and agent else None
        return (member or loaded) if root == session else member  # A root's is a member once it has been handed on.

    def index(self, session: str, agent: str) -> AgentIndex | None:
        loaded, variant = self.find(session, agent), self._variants.get(root_of(session))
        return (variant.of(loaded) if variant and variant.root is loaded.root else loaded.index) if loaded else None

    async def choose(self, loaded: LoadedAgent, vars: Mapping[str, Any]) -> Variant:
        """Work out what the agent and its team make of a session's vars."""
        chosen = []
        for member in (member for member in loaded.team() if member.config.varying):
            instructions, models = await variants.choose(member.config, vars, self.executors.in_process.on_caller)
            having = await self.load(self.alike(models)) if models else None
            chosen.append(Chosen(member.name, member.secrets.redact(instructions), having))
        return Variant(loaded, tuple(chosen))

    async def try_vars(self, session: str, loaded: LoadedAgent, vars: Mapping[str, Any]) -> None:
        """The choice is not kept, since a rival may yet create the session with another tenant's vars."""
        await self.choose(loaded, vars)
        if not self.store.exists(session):  # One of that name may have been pruned.
            self._variants.pop(session, None)

    def is_ready(self, session: str) -> bool:
        async def choose(loaded: LoadedAgent) -> None:
            try:
                variant = await self.choose(loaded, self.store.vars(root))
            except Exception as error:
                self._choosing.pop(root)
                return self.worker.drop(session, error)
            self._variants[root] = variant
            for name in self._choosing.pop(root):
                self.worker.want(name)
            return None

        root = root_of(session)
        if not self._varies or not (row := self.store.row(root)) or not row.agent:
            return True
        if (loaded := self.find(root, row.agent)) is None:  # What its log names may be another tenant's here.
            return False
        if not loaded.root.config.varies or ((variant := self._variants.get(root)) and variant.root is loaded.root):
            return True
        if root not in self._choosing:
            self._spawn(choose(loaded.root), self.executors.in_process.contexts.get(root))
        self._choosing.setdefault(root, []).append(session)
        return False

    def _keep_variants(self, roots: Collection[str]) -> None:
        self._variants = {root: variant for root, variant in self._variants.items() if root in roots}
        used = {one.models for variant in self._variants.values() for one in variant.chosen}
        idle = [config for same in self._alike.values() for config in same if not config.is_agent]
        idle = [config for config in idle if (one := self._loaded.get(config)) and one.is_loaded and one not in used]
        for config in () if self._choosing or self.loading else idle[:-IDLE_MODELS]:
            self._alike[encode(config.settings)].remove(config)
            self.forget(config)

    def listener_for(self, session: str, type: str) -> LoadedAgent | None:
        """The agent for a session that an event creates: the one of its name, or the one that reacts to it."""
        ours = list(self.known.values())
        keen = [loaded for loaded in ours if selects(loaded.index.data.get("on", ()), type)] or ours
        if session in self.known or len(keen) == 1:
            return self.known.get(session) or keen[0]
        if keen is not ours:
            raise UsageError(f"{' and '.join(s.name for s in keen)} all react to {type}. Say which one, with agent=.")
        return None

    # Inputs.

    async def submit(self, session: str, deliveries: Sequence[Delivery]) -> None:
        if asyncio.current_task() not in self._tasks:  # It is a caller's request, and tools are to see its context.
            self.executors.in_process.contexts[root_of(session)] = contextvars.copy_context()
        future: asyncio.Future[Exception | None] = self._loop.create_future()
        self.worker.submit(session, deliveries, lambda error: None if future.done() else future.set_result(error))
        error = await future
        if self.worker.is_passive:
            self.release(session)
        if error:
            raise error

    def release(self, session: str) -> None:
        """Keep nothing for a session that other workers drive, or have finished."""
        self.worker.watched.discard(session)
        if loaded := self.bound.get(session):
            self._unbind(session, loaded.name)

    def _unbind(self, session: str, agent: str) -> None:
        """A session needs no binding to the agent that it would find by name."""
        if session in self.bound and self.bound[session] is self.known.get(agent.partition("/")[0]):
            del self.bound[session]

    def _on_frame(self, frame: Frame) -> None:
        if isinstance(frame, Publish | Query):
            self._spawn(self._serve(frame))
        elif not self.unlogged.receive(frame):
            self.worker.attempts.receive(frame)

    def _on_manifest(self, isolated: IsolatedPlugin, manifest: Manifest) -> None:
        for loaded in self._everyone():
            if loaded.amend(isolated, manifest):
                self.reloaded(loaded)

    # What the worker tells us.

    def soon(self, action: Callable[[], None]) -> None:
        self._loop.call_soon(lambda: None if self._closed else action())

    def can_supply(self, session: Session, call: OpenCall) -> bool:
        return self.drivers.can_supply(session, call)

    def asked(self, session: str) -> None:
        async def bind_agent() -> None:
            await self.agent_for(load(self.store, root_of(session)))
            await self.submit(session, [])

        if not self.served:  # A worker leaves it to one that has its agent. A script cannot count on one.
            self._spawn(bind_agent())

    def committed(self, session: Session, events: list[Event], released: bool) -> None:
        name = session.name
        self._unbind(name, session.state.agent)
        self.drivers.committed(name, events)
        self.observers.committed(name, released or (bool(session.state.waits) and session.status == "waiting"))
        if name.startswith(EVALS):  # It is no part of the metrics or the traces.
            return
        for listener in (*self.listeners, self._spans.committed) if self._spans else self.listeners:
            try:
                listener(session, events)
            except Exception:
                logger.exception("Spans or metrics of the session %s were lost.", name)
        for event in events:
            if event.type == Type.CALL_FINISHED and "expected" in (usage := event.data.get("usage", {})):
                message = "The model counted %d tokens in a request of about %d, so it may have been truncated."
                logger.warning(message + " Check its context window.", usage["input"], usage["expected"])
            elif event.type == Type.FLOW_ENDED and event.data["status"] == "failed" and name not in self.observers:
                logger.warning("%s failed in the session %s: %s", event.data["name"], name, event.content["error"])

    def preview(self, session: Session, call: OpenCall, text: str) -> None:
        self.observers.preview(session, call, text, self.clock())

    def failed(self, session: str, error: Exception) -> None:
        self.drivers.failed(session, error)
        if not self.observers.wake(session, *ancestors(session), error=error):
            complain(error, f"The session {session} is held up: ")

    # Housekeeping.

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._ticks += 1
        if self._ticks == WATCH_TICKS:  # Not at once, when resuming is more urgent.
            self.sweep()
        try:
            self.poll(watch=self._ticks % WATCH_TICKS == 0)
            if self._outage:
                logger.warning("The log is back.")
            self._outage = False
        except Transient as error:
            if not self._outage:
                logger.warning("%s Trying again until it is back.", error)
            self._outage = True
        except LogosError as error:
            self.observers.wake(*self.observers, error=error)

    def poll(self, watch: bool, is_forced: bool = False) -> None:
        self.worker.tick()
        processes, cluster = self.executors.processes, self.executors.cluster
        processes.balance()
        changed = False
        try:
            changed = self.store.changed()
        finally:  # The bus may be there while the log is not.
            if cluster:
                cluster.tick(changed)
        if changed:
            self.observers.wake(*self.observers)
        self._news = changed or self._news
        if changed or is_forced or time.monotonic() - self._polled >= self.store.poll_seconds:
            has_more = self.worker.poll(self.served, self._agents, processes.queued if self.store.is_shared else ())
            self._polled = 0.0 if has_more else time.monotonic()
        if cluster and cluster.remotes and cluster.remotes.arrivals != self._arrivals:
            self._arrivals = cluster.remotes.arrivals
            for loaded in [loaded for loaded in self._loaded.values() if loaded.has_index]:
                self.reloaded(loaded)
        if watch:
            agents = [loaded for loaded in self._everyone() if loaded.has_index]
            for loaded in agents:
                if self._news:
                    loaded.changes.catch_up()
                if loaded.is_loaded and loaded.is_stale and not loaded.lock.locked():
                    self._spawn(self.refresh(loaded))
            if self._news and self.served:
                self.worker.revive(self.served)
            self._news = False
            if not any(loaded.lock.locked() for loaded in self._everyone()):
                offered = {p.version for loaded in agents for p in loaded.index.spec.plugins if not p.missing}
                processes.keep({PAGER.version, *offered})
                known = {plugin.spec.version for loaded in self._everyone() for plugin in loaded.plugins.values()}
                self.executors.in_process.keep({PAGER.version, *known})
            roots = {root_of(name) for name in (*self.worker.watched, *self.worker.held, *self.worker.wanted)}
            self.executors.in_process.keep_sessions(roots)
            if self._varies:
                self._keep_variants(roots)

    def notice(self) -> None:
        """Have the next look at the plugins read their log, as it does after another process has written."""
        self._news = True

    def _spawn(self, work: Any, context: contextvars.Context | None = None) -> asyncio.Task[Any]:
        def done(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                complain(error)

        task = self._loop.create_task(work, context=(context or self.executors.in_process.context).copy())
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def sweep(self) -> None:
        with contextlib.suppress(StoreError):  # Receipts stay while the log cannot say which are needed.
            if not self._closed:
                self.worker.discard_receipts()
            self.executors.receipts.sweep(self._open_receipts)

    def _open_receipts(self) -> set[str]:
        sessions = map(functools.partial(load, self.store), self.store.in_flight())
        return {name_of(call.receipt) for session in sessions for call in session.in_flight}

    async def close(self) -> None:
        """Stop driving. What is in flight is left for the next owner, exactly as after a crash."""
        self._timer.cancel()
        self._closed = True
        for task in self._tasks:
            task.cancel()
        self.observers.wake(*self.observers, error=LogosError("The runtime was closed."))
        try:
            self.worker.discard_receipts()
            await self.executors.stop()
            self.sweep()
        finally:
            self.store.close()
            if self._spans:
                self._spans.close()


def complain(error: BaseException, opening: str = "") -> None:
    """Only what we did not foresee gets a traceback."""
    said = " ".join([str(error), *getattr(error, "__notes__", ())])
    logger.error("%s%s", opening, said, exc_info=not isinstance(error, LogosError) and error)
