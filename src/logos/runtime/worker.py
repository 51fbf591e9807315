"""The worker: claim, fold, decide, commit, and only then act.

It has no thread or event loop of its own, so a simulation can drive the same code as a real runtime does.
"""

import contextlib
import functools
import os
import random
from collections.abc import Callable, Collection, Sequence
from typing import Final, NamedTuple, Protocol

from logos.events.errors import Contradiction, LogosError
from logos.events.event import KIN, Event, Input, Type, root_of
from logos.events.spec import DRIVER
from logos.kernel import commands, throttles, waits
from logos.kernel.agent_index import AgentIndex
from logos.kernel.commands import Ready, Start, Stop
from logos.kernel.state import UNRECEIPTED, OpenCall
from logos.runtime.attempts import Attempts
from logos.runtime.executors import Executors
from logos.session import Session, load, new, take_up_import
from logos.store import Delivery, Fenced, Lease, Store, Summary, Transient
from logos.store.writing import SNAPSHOT_EVENTS

MAX_TAKEN: Final = 500  # Sessions that a worker holds before it stops looking for more.
RETRY_SECONDS: Final = 2.0  # Before a session that failed here is taken again.
OUTAGE_SECONDS: Final = 30.0  # How long an input waits for the store to come back.
BUSY_SECONDS: Final = 1.0  # Between sessions taken for an agent whose calls queue.
SHARE: Final = 4  # Sessions taken from a shared store at one look, so that other workers get theirs.


class Owner(Protocol):
    """Whoever runs the worker."""

    def index(self, session: str, agent: str) -> AgentIndex | None:
        """The agent with which to drive a session, if this runtime has it."""

    def asked(self, session: str) -> None:
        """A session whose agent this runtime lacks has been asked for something from here."""

    def is_ready(self, session: str) -> bool:
        """If it is not, as while its agent is being chosen from its vars, the owner wants it again once it is."""

    def can_supply(self, session: Session, call: OpenCall) -> bool:
        """Whether the code that drives a session, or this function of that code, is here."""

    def soon(self, action: Callable[[], None]) -> None: ...

    def committed(self, session: Session, events: list[Event], released: bool) -> None: ...

    def preview(self, session: Session, call: OpenCall, text: str) -> None: ...

    def failed(self, session: str, error: Exception) -> None: ...


class Submission(NamedTuple):
    session: str
    deliveries: Sequence[Delivery]
    done: Callable[[Exception | None], None]
    since: float
    key: str  # Stored with them, where a commit's outcome can be unknown.
    is_retry: bool = False


class Held:
    """A session while this worker owns it."""

    def __init__(self, session: Session, lease: Lease) -> None:
        self.session, self.lease = session, lease
        self.snapshot_at = session.state.seq // SNAPSHOT_EVENTS
        self.taken: list[int] = []  # Inputs logged since the last commit, and
        self.keyed: list[tuple[bytes, int]] = []  # the keys of those that had one, each with its event.
        self.settled: list[str] = []  # Receipts to delete after the next.
        self.ready = Ready([], [], [])
        self.may_have_slots = bool(session.state.waits or session.state.children)  # Its agent may have changed since.
        self.is_leaving = False  # Its last commit let it go.
        self._ticks = 0

    def outlast_tick(self) -> bool:
        self._ticks += 1
        return self._ticks < 2


class Worker:
    def __init__(self, store: Store, executors: Executors, owner: Owner, clock: Callable[[], float]) -> None:
        self.store, self._executors, self._owner, self._clock = store, executors, owner, clock
        self.attempts = Attempts(executors, clock, self._ended, owner.preview, self._guard)
        self.held: dict[str, Held] = {}
        self.watched: set[str] = set()  # Roots driven from here and not yet at rest, whatever their agent.
        self.kept: set[str] = set()  # Held even while they wait, so that only this site's processes make their calls.
        self.stalled: dict[str, int] = {}  # Where each stalled session stood when we last tried it.
        self.lingering: dict[str, Held] = {}  # Let go in the last two ticks. Their next input often follows at once.
        self._submitted: list[Submission] = []
        self.wanted: dict[str, None] = {}
        self._actions: dict[str, list[Callable[[Session], None]]] = {}
        self._dirty: dict[str, Held] = {}
        self._settled: list[str] = []  # Receipts whose outcomes are in the log.
        self._stretched = self._tended = 0.0
        self._resting: dict[str, float] = {}
        self._scheduled = self._draining = self._has_slots = False
        self.is_passive = False  # It only stores inputs, for other workers to act on.

    def submit(self, name: str, deliveries: Sequence[Delivery], done: Callable[[Exception | None], None]) -> None:
        """Store inputs and drive their session. `done` is called once they are durable."""
        key = os.urandom(8).hex() if self.store.is_shared and deliveries else ""
        self._submitted.append(Submission(name, deliveries, done, self._clock(), key))
        self.watched.add(root_of(name))
        self.want(name)

    def apply(self, name: str, action: Callable[[Session], None]) -> None:
        """Give a session inputs that mean something only while this worker owns it. If another does, they are lost."""
        self._actions.setdefault(name, []).append(action)
        self.want(name)

    def want(self, name: str) -> None:
        self.wanted[name] = None
        self._schedule()

    def tick(self) -> None:
        """Everything that time alone brings about, in the sessions that are held."""
        now = self._clock()
        self.lingering = {name: held for name, held in self.lingering.items() if held.outlast_tick()}
        self.attempts.tick()
        self.discard_receipts()
        for name, held in self.held.items():
            if (until := held.session.next_timer) is not None and until <= now:
                self.want(name)
        for submission in self._submitted:
            self.want(submission.session)

    def poll(self, served: Collection[str], known: Collection[str], queued: Collection[str] = ()) -> bool:
        """Look for work: timers, inputs from elsewhere, and the sessions of dead owners. True if there is more.

        `queued` has the attempts that wait for a host.
        """
        now, store = self._clock(), self.store
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        self._tend_slots(now)
        unread = store.unread()
        for row in (row for row in unread if row.name in self.held):
            self.want(row.name)
        new = {
            name: agent
            for name, agent, _ in [*unread, *(store.due(now, known) if known else ())]
            if name not in self.held and name not in self._resting
            if agent in served or (not agent and (served or self.watched)) or root_of(name) in self.watched
        }
        if not new:
            return False
        at_work = sum(not held.lease.summary or held.lease.summary.status != "waiting" for held in self.held.values())
        names, room = list(new), max(0, MAX_TAKEN - at_work)
        if store.is_shared:
            names, room = self._share(new, queued), min(room, SHARE)
        for name in names[:room]:
            self.want(name)
        return len(names) > room > 0

    def _tend_slots(self, now: float) -> None:
        """Until this worker has met a throttle it looks only now and then, for what a dead one has left in line."""
        if self.is_passive or not (self._has_slots or now - self._tended > RETRY_SECONDS):
            return
        self._tended = now
        if any(due := self.store.slots_due(now)):
            with self.store.transaction():
                self.store.renew_slots(now) if due[0] else None
                told = [sent for delivery in self.store.expire_slots(now) for sent in self._deliver(delivery)]
            for delivery in told:
                self._pass_on(delivery)

    def _share(self, new: dict[str, str], queued: Collection[str]) -> list[str]:
        """Leave an agent's sessions to other workers while its calls queue here, but never for long."""
        busy = {attempt.session.state.agent for id in queued if (attempt := self.attempts.open.get(id))}
        names = [name for name, agent in new.items() if agent not in busy][: 16 * SHARE]
        random.shuffle(names)  # Workers that look at the same moment should not reach for the same.
        if busy and self._clock() - self._stretched > BUSY_SECONDS:
            self._stretched = self._clock()
            return [name for name, agent in new.items() if agent in busy][:1] + names
        return names

    def drain(self) -> int:
        """Start nothing more, and let each session go once its calls have ended. Returns how many are open."""
        self._draining = True
        return sum(attempt.call.kind != "driver" for attempt in self.attempts.open.values())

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
        submitted, self._submitted, wanted, self.wanted = self._submitted, [], self.wanted, {}
        failure: Exception | None = None
        posted: list[Delivery] = []
        try:
            with self.store.transaction():
                submitted = [submission for submission in submitted if self._store(submission)]
                for name in () if self._draining or self.is_passive else wanted:
                    self._guard(name, self._take)
                for name in list(self._dirty):  # One by one, so that each sees what its relatives have decided.
                    self._guard(name, self._decide)
                    posted += self._commit(name) if name in self._dirty else ()
        except Exception as error:
            failure = error
            for name in {*wanted, *self._dirty}:
                self.drop(name, error)
        committed, self._dirty, self._scheduled = self._dirty, {}, False
        # Sending can end other sessions' attempts, so every session is brought up to date first.
        for name, ready in [(name, self._announce(held)) for name, held in committed.items()]:
            if name in self.held:
                self._guard(name, functools.partial(self._act, ready=ready))
        self._executors.flush()
        for delivery in posted if failure is None else ():
            with contextlib.suppress(Transient):  # It is in an inbox, where the next look finds it.
                self._pass_on(delivery)
        if not committed.keys() <= self.held.keys():
            self.discard_receipts()
        for submission in submitted:
            if isinstance(failure, Transient) and self._clock() - submission.since < OUTAGE_SECONDS:
                self._submitted.append(submission._replace(is_retry=True))
            else:
                submission.done(failure)

    def discard_receipts(self) -> None:
        """Delete those whose outcomes are logged. It waits for a tick or a session's end, to keep out of a step."""
        settled, self._settled = self._settled, []
        if settled:
            self._executors.discard(settled)

    def _store(self, submission: Submission) -> bool:
        """False if it has been refused, which is nobody else's trouble."""
        if not (submission.is_retry and self.store.has_key(submission.session, submission.key)):
            try:
                self.store.repeats(submission.deliveries)
                for delivery in submission.deliveries:
                    self.store.deliver(delivery)
            except Contradiction as error:
                submission.done(error)
                return False
            if submission.key:
                self.store.remember(submission.session, submission.key)
        return True

    def _pass_on(self, delivery: Delivery) -> None:
        name = delivery.session
        row = None if name in self.held or name in self.wanted else self.store.row(name)
        if not (row and row.agent) or root_of(name) in self.watched or self._owner.index(name, row.agent):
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
        held = self.held.pop(name, None)
        if error and not isinstance(error, Transient):
            self._resting[name] = self._clock() + RETRY_SECONDS
            self._owner.failed(name, error)
        if held:
            self.attempts.drop(held.session)

    def _take(self, name: str) -> None:
        held, actions = self.held.get(name), self._actions.pop(name, ())
        if is_new := held is None:
            if not self._owner.is_ready(name) or (lease := self.store.claim(name)) is None:
                return
            last = self.lingering.pop(name, None)
            session = last.session if last and last.lease.head == lease.head else None
            session = session or (load(self.store, name) if lease.seq else new(self.store, name))
            held = self.held[name] = Held(session, lease)
        assert held
        self._dirty[name] = held
        session = held.session
        session.now = self._clock()
        inbox = self.store.inbox(name)
        if is_new and not any(input.type == Type.SESSION_FORKED for _, input in inbox[:1]):
            take_up_import(self.store, session)
        held.taken = [id for id, _ in inbox]
        for _, input in inbox:
            if session.state.seq and input.type != Type.SESSION_FORKED:
                self._adopt(session)
            before = len(session.fresh)
            session.accept(input)
            if input.key:
                held.keyed.append((input.key, next((e.seq for e in session.fresh[before:] if not e.cause), 0)))
        self._adopt(session)
        if any(input.data.get("outcome") in ("dead", "done") for _, input in inbox):
            self.attempts.review(session)
        for call in session.in_flight if is_new else ():
            self.attempts.adopt(session, call)
        for action in actions:
            action(session)
        if session.state.waits:
            stalled = [wait for wait in session.state.waits.values() if wait.kind == "capability"]
            for wait in (wait for wait in stalled if self._can_run(session, session.state.calls[wait.of])):
                session.accept(Input(Type.WAIT_CLOSED, {"wait": wait.seq, "outcome": "retry"}))

    def _adopt(self, session: Session) -> None:
        if index := self._owner.index(session.name, session.state.agent):
            session.adopt(index)
        elif session.state.parent and not session.state.spec:  # Its agent has been taken out of the team since.
            members = load(self.store, session.state.parent, int(session.name.rpartition(KIN)[2])).index.spec.members
            session.adopt(AgentIndex(next(spec for spec in members if spec.settings.name == session.state.agent)))

    def _can_run(self, session: Session, call: OpenCall) -> bool:
        function = session.function(call)
        plugin = session.index.plugins.get(function.plugin) if function else None
        if function and function.plugin == DRIVER:
            return self._owner.can_supply(session, call)
        return bool(function and plugin and not self._executors.obstacle(plugin, function))

    def _decide(self, name: str) -> None:
        held = self.held[name]
        session = held.session
        if self._draining:
            held.ready = commands.ready(session)
            return
        session.now = self._clock()
        self._adopt(session)
        held.ready = session.decide()
        while session.successor and (index := self._owner.index(name, session.successor)):
            session.hand_over(index)
            held.ready = session.decide()
        for command in held.ready.commands:
            if isinstance(command, Start) and command.call.kind not in UNRECEIPTED:
                function = session.function(command.call)
                plugin = session.index.plugins.get(function.plugin) if function else None
                session.assign(command.call, self._executors.issue(plugin))

    def _commit(self, name: str) -> list[Delivery]:
        """Returns what it has sent to other sessions."""
        held = self.held[name]
        session, state = held.session, held.session.state
        release = held.is_leaving = not (session.in_flight or (name in self.kept and state.waits))
        wake_at = 0.0 if self._draining else session.wake_at  # What follows is for its next owner to decide.
        snapshot = None
        if held.ready.events and (release or state.seq // SNAPSHOT_EVENTS != held.snapshot_at):
            snapshot, held.snapshot_at = session.snapshot(), state.seq // SNAPSHOT_EVENTS
        stalled = bool(state.waits) and any(wait.kind == "capability" for wait in state.waits.values())
        summary = Summary(state.agent, session.status, wake_at, stalled, session.has_intents)
        try:
            self.store.commit(
                held.lease,
                held.ready.events,
                summary,
                taken=held.taken,
                keyed=held.keyed,
                snapshot=snapshot,
                release=release,
            )
        except Fenced:
            self.drop(name)
            self._owner.committed(session, [], True)  # Its new owner may have finished it already.
            return []
        deliveries = held.ready.deliveries
        if held.ready.charges:
            self.store.charge(held.ready.charges)
        if (is_throttled := bool(state.spec and session.index.is_throttled)) or held.may_have_slots:
            self._has_slots, held.may_have_slots = self._has_slots or is_throttled, is_throttled
            keep = throttles.holders(session, summary.status == "running")
            deliveries = deliveries + self.store.release(name, keep, self._clock())
        return [sent for delivery in deliveries for sent in self._deliver(delivery)]

    def _deliver(self, delivery: Delivery) -> list[Delivery]:
        input = delivery.input
        if input.type != Type.SESSION_CREATED and not self.store.exists(delivery.session):
            if input.type != Type.CALL_REQUESTED:
                return []
            delivery = waits.reply(input.data, {"error": f"There is no session named {delivery.session!r}."})
        return [delivery] if self.store.deliver(delivery) else []

    def _announce(self, held: Held) -> Ready:
        session, name, ready = held.session, held.session.name, held.ready
        session.committed()
        self._settled += held.settled
        held.taken, held.keyed, held.settled, held.ready = [], [], [], Ready([], [], [])
        if held.is_leaving:
            self.lingering[name] = self.held.pop(name)
            if session.wake_at is None and not session.awaits_others:
                self.watched.discard(name)
            if held.lease.summary and held.lease.summary.stalled:
                self.stalled[name] = session.state.seq
        self._owner.committed(session, ready.events, held.is_leaving)
        return ready

    def _act(self, name: str, ready: Ready) -> None:
        session = self.held[name].session
        for command in ready.commands:
            match command:
                case Start(call):
                    self.attempts.send(session, call)
                case Stop(call):
                    self.attempts.stop(session, call)
