"""The worker: claim, fold, decide, commit, and only then act.

It has no thread or event loop of its own, so a simulation can drive the same code as a real runtime does.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Final, Protocol

from logos.core import Session
from logos.events.errors import LogosError
from logos.events.event import Event, Type
from logos.kernel import calls
from logos.kernel.roster import Roster
from logos.kernel.state import OpenCall
from logos.runtime.attempts import Attempts, Site
from logos.store import Delivery, Fenced, Lease, Store, Summary

SNAPSHOT_EVENTS: Final = 256
MAX_TAKEN: Final = 500  # Sessions that a worker holds before it stops looking for more.
RETRY_SECONDS: Final = 2.0  # Before a session that failed here is taken again.


class Owner(Protocol):
    """Whoever runs the worker."""

    def roster(self, session: str, agent: str) -> Roster | None:
        """The agent with which to drive a session, if this runtime has it."""

    def soon(self, action: Callable[[], None]) -> None: ...

    def committed(self, session: Session, events: list[Event], released: bool) -> None: ...

    def preview(self, session: Session, call: OpenCall, text: str) -> None: ...

    def failed(self, session: str, error: Exception) -> None: ...


class Held:
    """A session while this worker owns it."""

    def __init__(self, session: Session, lease: Lease) -> None:
        self.session, self.lease = session, lease
        self.snapshot_at = session.state.seq // SNAPSHOT_EVENTS
        self.taken: list[int] = []  # Inputs logged since the last commit.
        self.settled: list[str] = []  # Receipts to delete after the next.


def load(store: Store, name: str, last: int | None = None) -> Session:
    return Session.load(name, functools.partial(store.read, name), store.snapshot(name), last)


class Worker:
    def __init__(self, store: Store, site: Site, owner: Owner, clock: Callable[[], float]) -> None:
        self.store, self._site, self._owner, self._clock = store, site, owner, clock
        self.attempts = Attempts(site, clock, self._ended, owner.preview)
        self.held: dict[str, Held] = {}
        self.watched: set[str] = set()  # Driven from here and not yet at rest, whatever their agent.
        self.stalled: dict[str, int] = {}  # Where each stalled session stood when we last tried it.
        self._submitted: list[tuple[Sequence[Delivery], Callable[[Exception | None], None]]] = []
        self._wanted: dict[str, None] = {}
        self._dirty: dict[str, Held] = {}
        self._resting: dict[str, float] = {}
        self._scheduled = False

    def submit(self, name: str, deliveries: Sequence[Delivery], done: Callable[[Exception | None], None]) -> None:
        """Store inputs and drive their session. `done` is called once they are durable."""
        self._submitted.append((deliveries, done))
        self.watched.add(name)
        self.want(name)

    def want(self, name: str) -> None:
        self._wanted[name] = None
        self._schedule()

    def poll(self, served: Collection[str], known: Collection[str]) -> None:
        """Look for work: timers, inputs from elsewhere, and the sessions of dead owners."""
        now, store = self._clock(), self.store
        self.attempts.tick()
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        due = [row for row in store.due(now, known) if row.name not in self.held] if known else []
        for name, agent, _ in due[: max(0, MAX_TAKEN - len(self.held))] + store.unread():
            if (agent in served or name in self.watched or name in self.held) and name not in self._resting:
                self.want(name)
        for name, held in self.held.items():
            if any(wait.until is not None and wait.until <= now for wait in held.session.state.waits.values()):
                self.want(name)

    def revive(self, agents: Collection[str]) -> None:
        """Try the sessions that wait for a capability, in case it is here."""
        stalled = self.store.stalled(agents)
        for name, seq in stalled.items():
            if self.stalled.get(name) != seq:
                self.want(name)
        self.stalled = stalled

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._owner.soon(self.flush)

    def _ended(self, session: Session, receipt: str) -> None:
        held = self._dirty[session.name] = self.held[session.name]
        if receipt:
            held.settled.append(receipt)
        self._schedule()

    def flush(self) -> None:
        """One transaction for everything that has happened since the last, whichever sessions it concerns."""
        submitted, self._submitted, wanted, self._wanted = self._submitted, [], self._wanted, {}
        failure: Exception | None = None
        try:
            with self.store.transaction():
                for deliveries, _ in submitted:
                    for delivery in deliveries:
                        self.store.deliver(delivery)
                for name in wanted:
                    self._guard(name, self._take)
                for name in list(self._dirty):
                    self._guard(name, self._decide)
                for name in list(self._dirty):
                    self._commit(name)
        except Exception as error:
            failure = error
            for name in {*wanted, *self._dirty}:
                self.drop(name, error)
        committed, self._dirty, self._scheduled = self._dirty, {}, False
        settled = [receipt for held in committed.values() for receipt in held.settled]
        # Sending can end other sessions' attempts, so every session is brought up to date first.
        for name, events in [(name, self._announce(held)) for name, held in committed.items()]:
            if name in self.held:
                self._guard(name, functools.partial(self._act, events=events))
        self._site.flush()
        self._site.discard(settled)
        for _, done in submitted:
            done(failure)

    def _guard(self, name: str, step: Callable[[str], None]) -> None:
        """One session's trouble must not stop the others."""
        try:
            step(name)
        except OSError as error:
            why = f"A receipt could not be written: {error}. Nothing more was started. Free some space, then resume."
            self.drop(name, LogosError(why))
        except Exception as error:
            self.drop(name, error)

    def drop(self, name: str, error: Exception | None = None) -> None:
        """Forget a session whose memory may be ahead of its log. Taking it again folds what was committed."""
        self._dirty.pop(name, None)
        if held := self.held.pop(name, None):
            self.attempts.drop(held.session)
        if error:
            self._resting[name] = self._clock() + RETRY_SECONDS
            self._owner.failed(name, error)

    def _take(self, name: str) -> None:
        held = self.held.get(name)
        if held is None:
            if (lease := self.store.claim(name)) is None:
                return
            held = self.held[name] = Held(load(self.store, name), lease)
            orphans = held.session.in_flight
        else:
            orphans = []
        self._dirty[name] = held
        session = held.session
        session.now, session.issue = self._clock(), self._site.issue
        inbox = self.store.inbox(name)
        held.taken = [id for id, _ in inbox]
        for _, input in inbox:
            if session.state.seq:
                self._adopt(session)
            session.accept(input)
        self._adopt(session)
        for call in orphans:
            self.attempts.adopt(session, call)
        if session.state.waits:
            session.resupply(functools.partial(self._can_run, session))

    def _adopt(self, session: Session) -> None:
        if roster := self._owner.roster(session.name, session.state.agent):
            session.adopt(roster)

    def _can_run(self, session: Session, call: OpenCall) -> bool:
        function = session.function(call)
        plugin = session.roster.plugins.get(function.plugin) if function else None
        return bool(function and plugin and not self._site.obstacle(plugin, function.shared))

    def _decide(self, name: str) -> None:
        session = self.held[name].session
        session.now = self._clock()
        self._adopt(session)
        session.decide()

    def _commit(self, name: str) -> None:
        held = self.held[name]
        session, state = held.session, held.session.state
        wake_at = session.wake_at
        release = not session.in_flight
        snapshot = None
        if session.fresh and (release or state.seq // SNAPSHOT_EVENTS != held.snapshot_at):
            snapshot, held.snapshot_at = session.snapshot(), state.seq // SNAPSHOT_EVENTS
        stalled = bool(state.waits) and any(wait.kind == "capability" for wait in state.waits.values())
        summary = Summary(state.agent, session.status, wake_at, stalled)
        try:
            self.store.commit(held.lease, session.fresh, summary, taken=held.taken, snapshot=snapshot, release=release)
        except Fenced:
            self.drop(name)
            self._owner.committed(session, [], True)  # Its new owner may have finished it already.

    def _announce(self, held: Held) -> list[Event]:
        session, name, events = held.session, held.session.name, held.session.fresh
        session.committed()
        held.taken, held.settled = [], []
        if released := not session.in_flight:
            del self.held[name]
            if session.wake_at is None:
                self.watched.discard(name)
            if held.lease.summary and held.lease.summary.stalled:
                self.stalled[name] = session.state.seq
        self._owner.committed(session, events, released)
        return events

    def _act(self, name: str, events: list[Event]) -> None:
        session = self.held[name].session
        state = session.state
        for event in events:
            if event.type == Type.CALL_STARTED:
                self.attempts.send(session, state.calls[event.data["call"]])
        if state.cancel or state.undo:
            for call in session.in_flight:
                if calls.is_stopping(session, call):
                    self.attempts.stop(session, call)
