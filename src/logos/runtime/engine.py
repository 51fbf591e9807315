"""The engine: a worker, its store and its site on one event loop, with the agents that this runtime has."""

import asyncio
import functools
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, Final

from logos.bus.frames import Frame, Publish
from logos.config.blueprint import Blueprint
from logos.core import Session
from logos.events.errors import LogosError, UsageError
from logos.events.event import Event, Type
from logos.events.spec import Manifest
from logos.kernel.roster import OUTPUT_CHECK, Roster
from logos.kernel.state import OpenCall
from logos.runtime import inputs
from logos.runtime.loading import Loader
from logos.runtime.supply import Supply
from logos.runtime.worker import Worker, load
from logos.site.pools import Hosted
from logos.site.site import Site
from logos.store import Delivery, Store

TICK_SECONDS: Final = 0.025
WATCH_TICKS: Final = 8  # Between looks at plugins' files.
RELOAD_SECONDS: Final = 10.0
PREVIEWS: Final = 4096  # Kept for an observer that has not read them. Older ones are dropped, and counted.
DELTA: Final = "stream.delta"

Listener = Callable[[Session, Sequence[Event]], None]  # Hears of each commit, on the engine's thread.

logger = logging.getLogger("logos")


class Observer:
    """Someone waiting on one session."""

    def __init__(self, every_commit: bool = False, previews: bool = False, endless: bool = False) -> None:
        self.every_commit, self.endless = every_commit, endless  # An endless one outlasts the turn.
        self.previews: deque[Event] | None = deque(maxlen=PREVIEWS) if previews else None
        self.dropped = 0
        self.woken = asyncio.Event()
        self.error: Exception | None = None

    async def wait(self) -> None:
        await self.woken.wait()
        self.woken.clear()
        if error := self.error:
            self.error = None
            raise error


class Engine:
    def __init__(
        self, store: Store, caller: asyncio.AbstractEventLoop, clock: Callable[[], float], inline: bool
    ) -> None:
        self.store, self.clock, self.site = store, clock, Site(store.folder)
        self.worker = Worker(store, self.site, self, clock)
        self.site.on_frame, self.site.on_manifest = self._on_frame, self._on_manifest
        self._loader = Loader(self.site, store.folder, store.private, caller, inline)
        self._loop = asyncio.get_running_loop()
        self._supplies: dict[Blueprint, Supply] = {}
        self._logged: dict[str, Blueprint] = {}  # Rebuilt from a log, by the version that it had there.
        self.known: dict[str, Supply] = {}  # The first agent of each name that we were given.
        self.bound: dict[str, Supply] = {}  # Sessions that were given another.
        self.served: set[str] = set()
        self._agents: set[str] = set()
        self.observers: dict[str, list[Observer]] = defaultdict(list)
        self.listeners: Sequence[Listener] = ()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._ticks = 0
        self._closed, self._news = False, True
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self.site.book.sweep(self._open_receipts)

    # Agents.

    async def supply(self, blueprint: Blueprint, *, known: bool = True) -> Supply:
        supply = self._supplies.get(blueprint) or Supply(blueprint, self.store, self._loader)
        self._supplies[blueprint] = supply
        await self._renew(supply)
        self._agents.add(supply.name)
        if known:
            self.known.setdefault(supply.name, supply)
        return supply

    async def _renew(self, supply: Supply) -> None:
        """Take up edits and changes, but rather go on with the old plugins than wait long for new ones."""
        if not supply.is_loaded:
            await self.refresh(supply)
        elif supply.lock.locked() or supply.changes.catch_up() or supply.is_stale:
            await asyncio.wait([self._spawn(self.refresh(supply))], timeout=RELOAD_SECONDS - supply.reloading_seconds)

    async def refresh(self, supply: Supply) -> None:
        before = getattr(supply, "roster", None)
        await supply.refresh()
        if before not in (None, supply.roster):
            self.resupplied(supply)

    def resupplied(self, supply: Supply) -> None:
        for name in self.worker.stalled:
            self.worker.want(name)
        self.worker.stalled.clear()
        if supply.name in self.served:
            self.worker.revive(self.served)
        for name, held in self.worker.held.items():
            if held.session.state.waits:
                self.worker.want(name)

    async def supply_for(self, session: Session, *, lenient: bool = False) -> Supply:
        """The agent for a session that came without one: ours of that name, its file, or what its log says."""
        supply = self.bound.get(session.name) or self.known.get(session.state.agent)
        if supply:
            await self._renew(supply)
            return supply
        spec, version = session.roster.spec, session.state.version
        try:
            if version not in self._logged:
                self._logged[version] = inputs.rebuild(spec)
            supply = await self.supply(self._logged[version], known=False)
        except UsageError:
            if not lenient:
                raise
            supply = await self.supply(Blueprint.from_log(spec), known=False)
        self.bound[session.name] = supply
        return supply

    def roster(self, session: str, agent: str) -> Roster | None:
        supply = self.bound.get(session) or self.known.get(agent)
        return supply.roster if supply else None

    # Inputs.

    async def submit(self, session: str, deliveries: Sequence[Delivery]) -> None:
        future: asyncio.Future[Exception | None] = self._loop.create_future()
        self.worker.submit(session, deliveries, lambda error: None if future.done() else future.set_result(error))
        if error := await future:
            raise error

    def _on_frame(self, frame: Frame) -> None:
        if isinstance(frame, Publish):
            self._spawn(self._publish(frame))
        else:
            self.worker.attempts.receive(frame)

    async def _publish(self, frame: Publish) -> None:
        event = inputs.outside(frame.session, frame.type, frame.content, frame.key)
        await self.submit(frame.session, [inputs.creation(frame.session, {}), event])

    def _on_manifest(self, hosted: Hosted, manifest: Manifest) -> None:
        for supply in self._supplies.values():
            if supply.amend(hosted, manifest):
                self.resupplied(supply)

    # What the worker tells us.

    def soon(self, action: Callable[[], None]) -> None:
        self._loop.call_soon(lambda: None if self._closed else action())

    def committed(self, session: Session, events: list[Event], released: bool) -> None:
        name = session.name
        if name in self.bound and self.bound[name] is self.known.get(session.state.agent):
            del self.bound[name]
        for observer in self.observers.get(name, ()):
            if released or observer.every_commit:
                observer.woken.set()
        for listener in self.listeners:
            try:
                listener(session, events)
            except Exception:
                logger.exception("Spans or metrics of the session %s were lost.", name)
        for event in events:
            if event.type == Type.CALL_FINISHED and "expected" in (usage := event.data.get("usage", ())):
                message = "The model counted %d tokens in a request of about %d, so it may have been truncated."
                logger.warning(message + " Check its context window.", usage["input"], usage["expected"])

    def preview(self, session: Session, call: OpenCall, text: str) -> None:
        # What a check has yet to pass is not shown.
        checks = session.roster.answer_checks if call.kind == "model" else session.roster.checks_after(call.name)
        if call.kind not in ("model", "tool") or any(check.name != OUTPUT_CHECK for check in checks):
            return
        for observer in self.observers.get(session.name, ()):
            if observer.previews is not None:
                observer.dropped += len(observer.previews) == PREVIEWS
                seq = session.state.seq - len(session.fresh)
                data = {"call": call.seq, "kind": call.kind, "dropped": observer.dropped}
                observer.previews.append(
                    Event(session.name, seq, DELTA, self.clock(), call.started, data, {"text": text})
                )
                observer.woken.set()

    def failed(self, session: str, error: Exception) -> None:
        if not self.observers.get(session):
            logger.error(
                "The session %s is held up: %s",
                session,
                error,
                exc_info=not isinstance(error, LogosError) and error,
            )
        for observer in self.observers.get(session, ()):
            observer.error = error
            observer.woken.set()

    # Housekeeping.

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._ticks += 1
        try:
            self.poll(watch=self._ticks % WATCH_TICKS == 0)
        except LogosError as error:
            for session in list(self.observers):
                self.failed(session, error)

    def poll(self, watch: bool) -> None:
        if changed := self.store.changed():
            for observers in self.observers.values():
                for observer in observers:
                    observer.woken.set()
        self._news = changed or self._news
        self.worker.poll(self.served, self._agents)
        if watch:
            supplies = [supply for supply in self._supplies.values() if hasattr(supply, "roster")]
            for supply in supplies:
                if self._news:
                    supply.changes.catch_up()
                if supply.is_stale and not supply.lock.locked():
                    self._spawn(self.refresh(supply))
            if self._news and self.served:
                self.worker.revive(self.served)
            self._news = False
            if not any(supply.lock.locked() for supply in self._supplies.values()):
                self.site.keep({p.version for supply in supplies for p in supply.roster.spec.plugins if not p.missing})
        self.site.balance()

    def notice(self) -> None:
        """Have the next look at the plugins read their log, as it does after another process has written."""
        self._news = True

    def _spawn(self, work: Any) -> asyncio.Task[Any]:
        def done(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                logger.error("%s", error, exc_info=not isinstance(error, LogosError) and error)

        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def _open_receipts(self) -> set[str]:
        sessions = map(functools.partial(load, self.store), (row.name for row in self.store.sessions(status="running")))
        return {call.receipt for session in sessions for call in session.in_flight}

    async def close(self) -> None:
        """Stop driving. What is in flight is left for the next owner, exactly as after a crash."""
        self._timer.cancel()
        self._closed = True
        for task in self._tasks:
            task.cancel()
        for session in list(self.observers):
            self.failed(session, LogosError("The runtime was closed."))
        try:
            await self.site.stop()
            self.site.book.sweep(self._open_receipts)
        finally:
            self.store.close()
