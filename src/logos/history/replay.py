"""Replay: give a fresh session the recorded inputs, and compare all that it decides with the record."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, Final, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from logos.events.data import Data, extended
from logos.events.event import Event, Input, Type, is_erased, is_users
from logos.events.spec import DRIVER, Spec
from logos.events.values import decode, encode
from logos.history import reading, wording
from logos.kernel import waits
from logos.kernel.agent_index import AgentIndex
from logos.kernel.session_log import UNKNOWN_TOOL, Consulted
from logos.kernel.state import OpenCall
from logos.session import Session, load
from logos.store import Store
from logos.tools.frames import Result
from logos.workflows import steps

TIMED: Final = ("elapsed", "escalated", "expired")
MOST_CHANGES: Final = 20


class Difference(Struct):
    """The first event that came out otherwise. Either side is None where it has no such decision."""

    session: str
    seq: int
    recorded: Event | None
    replayed: Event | None
    changes: list[str]


class Replay(Struct):
    """`events` came out as recorded, in the session and its team. Those before an erasure are `skipped`.

    `agent` is `logged` or `today`. Of the flows' steps and an entry's turns,
    `rerun` ran today's code and `trusted` had none to run.
    """

    session: str
    identical: bool = True
    events: int = 0
    skipped: int = 0
    rerun: int = 0
    trusted: int = 0
    difference: Difference | None = None
    agent: str = "logged"
    note: str = ""

    def __str__(self) -> str:
        if not (difference := self.difference):
            return f"{self.session} replays identically: {self.events:,} events."
        event = difference.recorded or difference.replayed
        opening = f"{difference.session} differs at event {difference.seq} ({event.type if event else ''}):"
        return "\n  ".join([opening, *difference.changes])


class CurrentAgent(Protocol):
    index: AgentIndex

    async def step(self, session: Session, name: str, order: dict[str, Any]) -> Result | None: ...


class Parted(Exception):
    """A decision is not the next thing in the record."""

    def __init__(self, decided: Event | None, changes: list[str] | None = None) -> None:
        self.decided, self.changes = decided, changes


class Record:
    """One session's stored events, whatever name they are asked for under, with today's agent for its last."""

    def __init__(self, store: Store, name: str, today: AgentIndex | None) -> None:
        self._store, self._name, self._today = store, name, today
        last = load(store, name).index if today else None
        self._last = essence(last.spec, DRIVER) if last else None
        self._is_changed = bool(last and essence(self._today_for(last).spec) != essence(last.spec))
        self._is_current: dict[str, bool] = {}

    def _today_for(self, logged: AgentIndex) -> AgentIndex:
        assert self._today
        return self._today.declaring(logged.declared) if self._today.settings.driven else self._today

    def is_current(self, event: Event) -> bool:
        """Whether this is the agent that today's has taken the place of. Earlier ones were changed knowingly."""
        if (version := event.data["version"]) not in self._is_current:
            is_known = self._today is not None and not is_erased(event)
            self._is_current[version] = is_known and essence(msgspec.convert(event.content, Spec), DRIVER) == self._last
        return self._is_current[version]

    def revised(self, event: Event) -> Event:
        if self._is_changed and event.type == Type.AGENT_SET and self.is_current(event):
            today = self._today_for(AgentIndex(msgspec.convert(event.content, Spec)))
            self._is_current[today.version] = True
            return replace(
                event,
                data=extended(today.data, {"name": event.data["name"], "handed": "handed" in event.data}),
                content=today.content,
            )
        return event

    def read(
        self,
        session: str,
        first: int = 1,
        last: int | None = None,
        types: Collection[str] | None = None,
        abridged: bool = False,
    ) -> list[Event]:
        return list(map(self.revised, self._store.read(self._name, first, last, types, abridged)))

    def latest(self, session: str, key: str, at: int) -> int:
        return self._store.latest(self._name, key, at)

    def keys(self, session: str, prefix: str, at: int) -> list[str]:
        return self._store.keys(self._name, prefix, at)


def essence(spec: Spec, without: str = "") -> object:
    """What decisions depend on. Where the code is, and its version, are not part of that."""
    plugins = {
        p.recipe.name: (replace(p.manifest, files=[]), p.missing) for p in spec.plugins if p.recipe.name != without
    }
    return decode(encode((spec.settings, plugins, [member.settings.name for member in spec.members])))


class Rerun(Session):
    """A session that may log only what the record has next."""

    def __init__(self, store: Store, name: str, record: Record) -> None:
        # It decided under its parent's name until it was forked.
        forks = reading.walk(store, name, types={Type.SESSION_FORKED})
        self._names = [*(holder(store, fork) for fork in forks), name]
        super().__init__(self._names.pop(0), record)
        self._events = map(record.revised, reading.walk(store, name))
        self.next = next(self._events, None)

    def log(self, type: str, cause: int | None, data: Data, content: Any = None) -> Event:
        if "receipt" in data and self.next:
            data["receipt"] = self.next.data.get("receipt", "")
        decided, recorded = Event(self.name, self.state.seq + 1, type, self.now, cause, data, content), self.next
        if recorded is None or (stored(decided) != stored(recorded) and changes(recorded, decided)):
            raise Parted(decided)
        return self.take()

    def consult(
        self, type: str, cause: int, find: Callable[[], Consulted | None], fits: Callable[[Data], bool] = bool
    ) -> Event | None:
        event = self.next
        is_it = event and (event.type, event.cause, event.time) == (type, cause, self.now)
        return self.take() if event and is_it and (fits is bool or fits(event.data)) else None

    def take(self) -> Event:
        """Fold the next event as it was recorded."""
        assert self.next
        event, self.next = self.next, next(self._events, None)
        self.fold(event)
        if event.type == Type.SESSION_FORKED:
            self.name = self._names.pop(0)
        return event

    def take_with_effects(self) -> None:
        """An input whose effects depended on more than this log."""
        seq = self.take().seq
        while self.next and self.next.cause == seq and self.next.type in (Type.CALL_FINISHED, Type.WAIT_CLOSED):
            self.take()

    def recorded(self, call: OpenCall, model: str = "") -> Event | None:
        """The parent's recording is an input: it may have grown since, or be in another log."""
        event = self.next
        if event and event.type == Type.CALL_FINISHED and event.data["call"] == call.seq and "recorded" in event.data:
            return replace(event, seq=event.data["recorded"])
        return None

    def overtook(self, call: OpenCall, first: OpenCall) -> bool:
        """In format 1, a reply's calls all ran at once."""
        event, gathered = self.next, self.state.gates.get(first.seq)
        if not event or self.format > 1:
            return False
        if event.type in (Type.CALL_STARTED, Type.CALL_FINISHED):
            return event.data["call"] == call.seq
        # While the first waits for a person, the gate looks at the later ones in any format.
        return event.data.get("of") == call.seq and not (gathered and gathered.wait)

    def advance(self, event: Event) -> None:
        if event.type == Type.FEEDBACK:  # Nothing is decided on it, not even that time has passed.
            self.take()
            return
        self.now, data = event.time, event.data
        if event.type.startswith("wait.") and event.cause and self._is_about_a_site(event):
            pass
        elif not reading.is_input(event):
            if event.type == Type.WAIT_CLOSED and data["outcome"] in TIMED:
                waits.elapse(self)  # An answer that came too late makes this happen with nothing else decided.
            if self.next is event:
                self.decide()
            if self.next is event:
                raise Parted(None)
        elif event.type == Type.SESSION_FORKED or (event.type == Type.CALL_REQUESTED and data["name"] == UNKNOWN_TOOL):
            self.take_with_effects()
        elif event.type == Type.FLOW_RESUMED and self.flows.failed:
            self.flows.resume(self, self.flows.failed)
        elif event.type in (Type.WAIT_CLOSED, Type.CALL_REQUESTED) or is_users(event.type):
            self.accept(Input(event.type, data, event.content))  # These bring decisions with them.
        if self.next is event:
            self.take()

    def _is_about_a_site(self, event: Event) -> bool:
        """That an attempt is not heard from, or is heard from again, is news from outside."""
        opened = self.read(event.data["wait"]) if event.type == Type.WAIT_CLOSED else event
        return "site" in opened.data or "running" in opened.data


def holder(store: Store, fork: Event) -> str:
    """The name under which the events just before a fork were logged."""
    name = str(fork.data["parent"])
    while (lineage := store.lineage(name)) and lineage[1] >= fork.seq - 1:
        name = lineage[0]
    return name


def stored(event: Event) -> bytes:
    return encode((event.type, event.cause, event.data, event.content))


def changes(recorded: Event, decided: Event) -> list[str]:
    if recorded.type != decided.type:
        return [f"the record has {brief(recorded)}", f"the replay has {brief(decided)}"]
    before, after = (
        decode(encode({"cause": event.cause, "data": event.data, "content": event.content}))
        for event in (recorded, decided)
    )
    return list(wording.values("", before, after))


def brief(event: Event) -> str:
    fields = [encode(part).decode() for part in (event.data, event.content) if part]
    return " ".join([event.type, *map(wording.short, fields)])


async def replay(store: Store, name: str, today: CurrentAgent | None, found: Replay) -> None:
    """Add one session to what has been `found`. It yields often, so it can share a loop with running sessions."""
    record = Record(store, name, today.index if today else None)
    session = Rerun(store, name, record)
    # Decisions read content, so those made before an erasure cannot be made again.
    erased = store.latest(name, "erased", store.head(name))
    try:
        while event := session.next:
            if event.seq <= erased:
                session.take_with_effects() if event.seq == erased else session.take()
            else:
                if is_step(event):
                    is_current = record.is_current(session.read(session.state.spec))
                    await run_again(session, event, today if is_current else None, found)
                advance(session, event)
            session.committed()
            await asyncio.sleep(0)
        if session.state.seq and session.read(session.state.seq).cause != erased != session.state.seq:
            session.decide()  # A result and what follows from it are one commit, so nothing may be left to decide.
    except Parted as parted:
        found.identical, found.difference = False, difference(store, name, session, parted)
    found.events += (found.difference.seq - 1 if found.difference else session.state.seq) - erased
    found.skipped += erased


def advance(session: Rerun, event: Event) -> None:
    try:
        session.advance(event)
    except Parted:
        if not (session.next and session.next.type == Type.SESSION_FORKED):  # It may begin between two decisions.
            raise


def is_step(event: Event) -> bool:
    return event.type == Type.CALL_FINISHED and event.data["kind"] == "step" and event.data["status"] == "ok"


async def run_again(session: Rerun, event: Event, today: CurrentAgent | None, found: Replay) -> None:
    """Put a step before today's code, and compare what that asks for, writes and returns."""
    order, recorded = steps.order(session, event.data["call"]), event.content["value"]
    names = [start["name"] for start in order.get("starts", ())] or [event.data["name"]]
    order["patches"] = [name for outcome in recorded for name in outcome.get("patches", ())]
    if "starts" in order:  # How many of a batch were run was a matter of time.
        order["starts"] = order["starts"][: len(recorded)]
    result = await today.step(session, names[0], order) if today else None
    found.rerun, found.trusted = found.rerun + bool(result), found.trusted + (not result)
    if result is None:
        return
    outcomes = result.content["value"] if result.status == "ok" else [{"end": result.content}]
    for name, before, after in zip(names, recorded, outcomes, strict=False):
        if changed := list(wording.values("", flattened(before), flattened(after))):
            raise Parted(replace(event, content=result.content), [f"{name}: {change}" for change in changed])


def flattened(outcome: dict[str, Any]) -> dict[str, Any]:
    return {"calls": outcome.get("calls", []), "ends": "end" in outcome, **outcome.get("end", {})}


def difference(store: Store, name: str, session: Rerun, parted: Parted) -> Difference:
    recorded, decided, seq = session.next, parted.decided, session.state.seq + 1
    if recorded is None or decided is None:
        then, now = (brief(event) if event else "nothing more" for event in (recorded, decided))
        return Difference(name, seq, recorded, decided, [f"the record has {then}", f"the replay has {now}"])
    told = parted.changes or changes(recorded, decided)
    if all(event.type == Type.CALL_REQUESTED and event.data["kind"] == "model" for event in (recorded, decided)):
        session.fold(decided)
        before = load(store, name, seq).context(seq)
        told = list(wording.requests(before, session.context(seq))) or told
    return Difference(name, seq, recorded, decided, told[:MOST_CHANGES])
