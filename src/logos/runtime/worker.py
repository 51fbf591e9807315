"""The worker: claim, fold, decide, commit, and only then act.

It has no thread or event loop of its own, so a simulation can drive the same code as a real runtime does.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Final, Protocol

from logos.core import Session
from logos.events.errors import LogosError
from logos.events.event import KIN, Event, Type, root_of
from logos.kernel import calls, waits
from logos.kernel.roster import Roster
from logos.kernel.state import OpenCall
from logos.runtime.attempts import Attempts, Site
from logos.store import Delivery, Fenced, Lease, Store, Summary
from logos.store.writing import SNAPSHOT_EVENTS

MAX_TAKEN: Final = 500  # Sessions that a worker holds before it stops looking for more.
RETRY_SECONDS: Final = 2.0  # Before a session that failed here is taken again.


class Owner(Protocol):
    """Whoever runs the worker."""

    def roster(self, session: str, agent: str) -> Roster | None:
        """The agent with which to drive a session, if this runtime has it."""

    def asked(self, session: str) -> None:
        """A session whose agent this runtime lacks has been asked for something from here."""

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
    return Session.load(name, store, store.snapshot(name, last), last)


class Worker:
    def __init__(self, store: Store, site: Site, owner: Owner, clock: Callable[[], float]) -> None:
        self.store, self._site, self._owner, self._clock = store, site, owner, clock
        self.attempts = Attempts(site, clock, self._ended, owner.preview)
        self.held: dict[str, Held] = {}
        self.watched: set[str] = set()  # Roots driven from here and not yet at rest, whatever their agent.
        self.kept: set[str] = set()  # Held even while they wait, so that only this site's processes make their calls.
        self.stalled: dict[str, int] = {}  # Where each stalled session stood when we last tried it.
        self._submitted: list[tuple[Sequence[Delivery], Callable[[Exception | None], None]]] = []
        self._wanted: dict[str, None] = {}
        self._dirty: dict[str, Held] = {}
        self._resting: dict[str, float] = {}
        self._scheduled = self._draining = False

    def submit(self, name: str, deliveries: Sequence[Delivery], done: Callable[[Exception | None], None]) -> None:
        """Store inputs and drive their session. `done` is called once they are durable."""
        self._submitted.append((deliveries, done))
        self.watched.add(root_of(name))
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
            is_ours = (
                agent in served
                or (not agent and (served or self.watched))
                or root_of(name) in self.watched
                or name in self.held
            )
            if is_ours and name not in self._resting:
                self.want(name)
        for name, held in self.held.items():
            if (until := held.session.next_timer) is not None and until <= now:
                self.want(name)

    def drain(self) -> int:
        """Start nothing more, and let each session go once its calls have ended. Returns how many are open."""
        self._draining = True
        return len(self.attempts.open)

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
        posted: list[Delivery] = []
        try:
            with self.store.transaction():
                for deliveries, _ in submitted:
                    for delivery in deliveries:
                        self.store.deliver(delivery)
                for name in () if self._draining else wanted:
                    self._guard(name, self._take)
                for name in () if self._draining else list(self._dirty):
                    self._guard(name, self._decide)
                for name in list(self._dirty):
                    posted += self._commit(name)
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
        for delivery in posted if failure is None else ():
            self._pass_on(delivery)
        self._site.discard(settled)
        for _, done in submitted:
            done(failure)

    def _pass_on(self, delivery: Delivery) -> None:
        name = delivery.session
        row = None if name in self.held or name in self._wanted else self.store.row(name)
        if not (row and row.agent) or root_of(name) in self.watched or self._owner.roster(name, row.agent):
            self.want(name)
        elif delivery.input.type == Type.CALL_REQUESTED:
            self._owner.asked(name)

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
            if session.state.seq and input.type != Type.SESSION_FORKED:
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
        elif session.state.parent and not session.state.spec:  # Its agent has been taken out of the team since.
            members = load(self.store, session.state.parent, int(session.name.rpartition(KIN)[2])).roster.spec.members
            session.adopt(Roster(next(spec for spec in members if spec.settings.name == session.state.agent)))

    def _can_run(self, session: Session, call: OpenCall) -> bool:
        function = session.function(call)
        plugin = session.roster.plugins.get(function.plugin) if function else None
        return bool(function and plugin and not self._site.obstacle(plugin, function.shared))

    def _decide(self, name: str) -> None:
        session = self.held[name].session
        session.now = self._clock()
        self._adopt(session)
        session.decide()

    def _commit(self, name: str) -> list[Delivery]:
        """Returns what it has sent to other sessions."""
        held = self.held[name]
        session, state = held.session, held.session.state
        wake_at = 0.0 if self._draining else session.wake_at  # What follows is for its next owner to decide.
        release = self._may_go(session)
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
            return []
        return [sent for delivery in session.outbox for sent in self._deliver(delivery)]

    def _may_go(self, session: Session) -> bool:
        return not (session.in_flight or (session.name in self.kept and session.state.waits))

    def _deliver(self, delivery: Delivery) -> list[Delivery]:
        input = delivery.input
        if input.type != Type.SESSION_CREATED and not self.store.exists(delivery.session):
            if input.type != Type.CALL_REQUESTED:
                return []
            delivery = waits.reply(input.data, {"error": f"There is no session named {delivery.session!r}."})
        return [delivery] if self.store.deliver(delivery) else []

    def _announce(self, held: Held) -> list[Event]:
        session, name, events = held.session, held.session.name, held.session.fresh
        session.committed()
        held.taken, held.settled = [], []
        if released := self._may_go(session):
            del self.held[name]
            if session.wake_at is None and not session.awaits_others:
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
        if state.cancel or state.undo or state.ending:
            for call in session.in_flight:
                if calls.is_stopping(session, call):
                    self.attempts.stop(session, call)
