"""What the operations share. It all runs on the engine's thread.

An operation is a function that takes `Sessions` first. `Runtime` and `Agent` make their methods from those.
"""

import asyncio
import contextlib
import os
import time
import weakref
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Final, Protocol, TypeAlias

from logos.config.agent import AgentConfig, config_of
from logos.events.data import Data, extended
from logos.events.errors import Conflict, Contradiction, NotFound, UsageError
from logos.events.event import ERASED, EVALS, KIN, Delivery, Event, Type, has_erased, is_erased, root_of
from logos.events.index_keys import index_key
from logos.events.values import Answers
from logos.runtime import inputs
from logos.runtime.engine import TICK_SECONDS, Engine
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.observers import Observer
from logos.runtime.results import Result, result
from logos.runtime.thread import EngineThread
from logos.runtime.tree import Tree
from logos.runtime.worker import OUTAGE_SECONDS
from logos.session import PAGE, Session, load
from logos.store import Transient
from logos.store.reading import LAST_SEQ
from logos.store.writing import key_digest
from logos.tools.flows import Workflow
from logos.tools.frames import Publish
from logos.workflows.triggers import selects

MOVING: Final = ("running", "waiting")
ADMITTED: Final = 4  # Of one tenant's prompts, so many are stored at a time.
REST: Final = 2  # One that had to queue is followed by a pause, so many times as long as it took.
MOST_REST_SECONDS: Final = 0.25
TURN_EVENTS: Final = (Type.CALL_REQUESTED, Type.TURN_ENDED, Type.TURN_RESUMED, Type.FLOW_RESUMED, Type.UNDO_FINISHED)


class HasConfig(Answers[Any], Protocol):
    @property
    def _config(self) -> AgentConfig: ...


Runnable: TypeAlias = HasConfig | Workflow[..., Any] | AgentConfig  # An `Agent`, or a workflow.


def could_be(given: Any, stored: Any) -> bool:
    """Whether these are a session's vars, as far as an erasure has left them."""
    if isinstance(stored, dict) and isinstance(given, dict):
        kept = {key: value for key, value in stored.items() if ERASED not in key}
        has_all = kept.keys() <= given.keys() if kept != stored else kept.keys() == given.keys()
        return has_all and all(could_be(given[key], value) for key, value in kept.items())
    return bool(given == stored or has_erased(stored))


class Sessions:
    def __init__(self, engine: Engine, thread: "EngineThread[Sessions]") -> None:
        self.engine, self.store, self.thread = engine, engine.store, thread
        self.refused: dict[str, int] = {}  # Sessions that could not be adopted, each with its last seq then.
        self._publishing = asyncio.Lock()
        self._admitting = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def admitting(self, agent: Runnable, vars: Mapping[str, Any] | None) -> AsyncIterator[None]:
        """A throttled tenant's burst is taken in a few at a time, and leaves most of the engine's time to others."""
        names = sorted({throttle.by for throttle in config_of(agent).settings.throttles} - {""})
        if not (names and isinstance(vars, Mapping)):
            yield
            return
        room = self._admitting.setdefault(repr([vars.get(name) for name in names]), asyncio.Semaphore(ADMITTED))
        is_queued = room.locked()
        await room.acquire()
        began = time.monotonic()
        try:
            yield
        finally:
            pause = min(REST * (time.monotonic() - began), MOST_REST_SECONDS) * is_queued
            asyncio.get_running_loop().call_later(pause, room.release) if pause else room.release()

    async def store_is_up(self) -> None:
        """Sit out an outage. An input reads the log before it is submitted, and the worker retries only commits."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(Transient):
                self.store.exists("")
                return
            await asyncio.sleep(TICK_SECONDS)

    def must_exist(self, name: str) -> int:
        """Returns the seq of its last event."""
        head = self.store.head(inputs.name(name))
        # Another worker may log its first input between any two looks.
        if not (head or self.store.inbox(name) or (head := self.store.head(name))):
            raise NotFound(name, [row.name for row in self.store.sessions(limit=1000)])
        return head

    def load(self, name: str, at: int | None = None) -> Session:
        """A session as it is, or as it was just after the event `at`."""
        head = self.must_exist(name)
        if at is not None and not (isinstance(at, int) and 1 <= at <= head):
            raise UsageError(f"{name} has events 1 to {head}, so it has no event {at}.")
        return load(self.store, name, at)

    def describe(self, session: Session) -> Result:
        loaded = self.engine.find(session.name, session.state.agent)
        found = result(Tree(self.store, session), loaded.config if loaded else None)
        if not found.seq and (row := self.store.row(session.name)):
            found.agent, found.vars = row.agent, self.store.vars(session.name)
        return found

    async def bind_agent(self, name: str, agent: Runnable | None, *, lenient: bool = False) -> LoadedAgent:
        """Make ready to drive a session and its tree, with the given agent or else its own."""
        engine, root = self.engine, root_of(inputs.name(name))
        if root.startswith(EVALS):  # A copy of a case has real writes in its past, and no Inbox shows its waits.
            raise UsageError(f"{name} is part of an evaluation, so it can only be read. Go on with its case instead.")
        row = self.store.row(name)
        own = row.agent if row else self.load(name).state.agent
        if agent:
            engine.bound[root] = loaded = await engine.load(config_of(agent))
        elif not own:
            raise UsageError(f"The session {name} has no agent yet. Start it with `run`.")
        elif found := engine.find(name, own):
            await engine.renew(loaded := found.root)
        else:
            loaded = await engine.agent_for(self.load(root), lenient=lenient)
        return engine.find(name, own) or loaded

    async def retry(self, name: str, deliveries: list[Delivery]) -> None:
        self.engine.executors.processes.reset_backoff()
        for row in self.store.kin(name):
            if row.status in MOVING:
                self.engine.worker.want(row.name)
        await self.engine.submit(name, deliveries)

    def must_match(self, session: Session, opening: dict[str, Any] | None, vars: dict[str, Any] | None) -> None:
        first = session.read(session.talk.first) if opening and session.talk.first else None
        if first and first.content != opening:
            began = "a prompt that has been erased" if is_erased(first) else "another prompt"
            way = "Use `resume` to go on with it, `send` to add a turn to it, or choose another name."
            raise Contradiction(f"The session {session.name} began with {began}. {way}")
        if vars is not None and session.state.seq and not could_be(vars, session.vars):
            raise Contradiction(f"The session {session.name} has other vars, which never change. Choose another name.")

    def answered(self, name: str, key: str | None) -> Result | None:
        """How the turn ended that an earlier input with this key was part of, if the session has moved on since."""
        seq = 0 if key is None else self.store.logged_at(name, inputs.stored_key(key))
        return self.turn_of(name, seq) if seq else None

    def turn_of(self, name: str, seq: int) -> Result | None:
        session = self.load(name)
        end = end_of(session, seq)
        if not (end and (session.is_busy or end != session.talk.ended)):
            return None
        past = self.load(name, end)
        past.talk.unread, past.driven.queue = 0, []  # Those are for later turns.
        return self.describe(past)

    async def publish(self, frame: Publish) -> None:
        """Store a plugin's event: in order, and not before the agent of a sensor that starts early is known."""
        async with self._publishing:
            while self.engine.loading:
                await asyncio.sleep(TICK_SECONDS)
            deliveries = await self.outside(frame.session, frame.type, [(frame.content, frame.key)], None, frame.create)
        await self.engine.submit(frame.session, deliveries)  # Outside the lock, so that a burst shares a commit.

    async def outside(
        self, name: str, type: str, events: Iterable[tuple[Any, str | None]], agent: Runnable | None, create: bool
    ) -> list[Delivery]:
        """The inputs for events of a user's own type, each with its key.

        They create the session only with `create`, or if a behavior reacts to them. Else its name may be a slip.
        """
        deliveries = [inputs.outside(name, type, content, key) for content, key in events]
        created = [] if self.store.exists(inputs.name(name)) else [inputs.creation(name, {})]
        bound, loaded = self.engine.bound.get(name), await self._agent_if_any(name, agent, type)
        if created and not (create or (loaded and selects(loaded.index.data.get("on", ()), type))):
            if not bound:
                self.engine.bound.pop(name, None)
            error = NotFound(name, [row.name for row in self.store.sessions(limit=1000)])
            error.add_note(f"No behavior reacts to {type}. If a new session is meant, add create=True or --create.")
            raise error
        if loaded:
            created = [inputs.creation(name, {}, loaded.name) for _ in created]
            for delivery in deliveries:
                delivery.input.content = loaded.secrets.redact(delivery.input.content)
        return created + deliveries

    async def _agent_if_any(self, name: str, agent: Runnable | None, type: str = "") -> LoadedAgent | None:
        row = self.store.row(name)
        if row and row.agent:
            return await self.bind_agent(name, agent)
        if agent:
            loaded: LoadedAgent | None = await self.engine.load(config_of(agent))
        else:
            loaded = self.engine.listener_for(name, type) if type else None
        if loaded and KIN not in name:
            self.engine.bound[name] = loaded
        return loaded

    async def own_call(self, name: str, what: str, args: dict[str, Any], key: str | None, **data: Any) -> Any:
        """Have the core serve a call in a session, which is created if need be. Raises what it is refused with."""
        created = [] if self.store.exists(inputs.name(name)) else [inputs.creation(name, {})]
        if loaded := await self._agent_if_any(name, None):
            args = loaded.secrets.redact(args)
        caller = await self.request(name, created, extended({"kind": "own", "name": what}, data), {"args": args}, key)
        with self.observing(name, Observer(every_commit=True)) as observer:
            while not (finished := self.last_of(name, caller)) or finished.type != Type.CALL_FINISHED:
                await observer.wait()
        if is_erased(finished):
            raise Contradiction("That key has been used before, and the answer to it has been erased. Use another.")
        if finished.data["status"] != "ok":
            raise Conflict(finished.content["error"])
        return finished.content["value"]

    async def request(self, name: str, created: list[Delivery], data: Data, content: Any, key: str | None) -> str:
        """Log a call from outside, unless its key has been. Returns the `caller` by which `last_of` finds it."""
        key = os.urandom(8).hex() if key is None else key
        caller = key_digest(inputs.name(key, "A key")).hex()
        asked = inputs.delivery(name, Type.CALL_REQUESTED, data | {"caller": caller}, content, key)
        await self.engine.submit(name, [*created, asked])
        is_queued = any(input.data.get("caller") == caller for _, input in self.store.inbox(name))
        if not (is_queued or self.last_of(name, caller)):  # In format 1, a key says nothing of what it was for.
            raise Contradiction(f"That key has been used in {name} for another kind of input. Use another.")
        return caller

    def last_of(self, name: str, caller: str) -> Event | None:
        """The result of a call that came from outside, or else its request, once that is logged."""
        seq = self.store.latest(name, index_key("caller", caller), LAST_SEQ)
        return self.store.read(name, seq, seq)[0] if seq else None

    def observing(self, name: str, observer: Observer) -> contextlib.AbstractContextManager[Observer]:
        return self.engine.observers.adding(name, observer)

    def is_over(self, found: Result) -> bool:
        return found.status not in MOVING and self.load(found.session).wake_at is None

    def at_rest(self, name: str) -> Result | None:
        held, linked = self.engine.worker.held, self.engine.executors.cluster

        def is_moving(name: str) -> bool:
            return name in held and bool(held[name].session.fresh or held[name].session.status != "waiting")

        if is_moving(name) or any(is_moving(row.name) for row in self.store.kin(name)) or self.store.inbox(name):
            return None  # Known without folding anything, which matters after each of a team's commits.
        last = self.engine.worker.lingering.get(name)
        found = self.describe(last.session if last and last.lease.seq == self.store.head(name) else self.load(name))
        awaits_us = linked and any(wait.site == linked.id for wait in found.waits)
        return None if found.status == "running" or awaits_us else found


def end_of(session: Session, seq: int) -> int:
    """The event that ended an input's turn for good, or the undo that took it back. It is 0 until then."""
    given, end = session.read(seq), 0
    for last in (last for first, last in session.talk.hidden if first <= seq <= last):
        return session.between(last, session.state.seq, {Type.UNDO_FINISHED})[0].seq
    is_heard = given.type != Type.MESSAGE_RECEIVED  # One that comes during a last step belongs to the next turn.
    for first in range(seq, session.state.seq + 1, PAGE):
        for event in session.between(first, min(first + PAGE - 1, session.state.seq), TURN_EVENTS):
            if event.type in (Type.TURN_RESUMED, Type.FLOW_RESUMED):
                end = 0
            elif end:
                return end
            elif event.type == Type.CALL_REQUESTED:
                is_heard |= event.data["kind"] in ("model", "driver") and event.data.get("caller", seq) == seq
            elif event.data.get("turn", seq) == seq:
                end = event.seq if is_heard or event.data.get("status") != "done" else 0
    return end
