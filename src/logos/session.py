"""A session: the kernel, the conversation, flows and the team over one log. Inputs go in and events come out."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Final, Protocol, Self, Unpack, cast

import msgspec

from logos.agent import critic, transcript
from logos.agent.conversation import WHOLE, Conversation
from logos.agent.driven import Driven
from logos.agent.transcript import Lens
from logos.events.data import CallStatus, Data, Finished, Proposed, Status, extended
from logos.events.errors import LogosError
from logos.events.event import OWN, Event, Input, Type, ancestors, is_users
from logos.events.messages import Message, Request, value_of
from logos.events.spec import CheckSpec, FlowSpec, ModelSpec, ToolSpec
from logos.kernel import (
    budget,
    builtins,
    calls,
    cases,
    commands,
    effects,
    forks,
    handoffs,
    provenance,
    signals,
    throttles,
    undo,
    waits,
)
from logos.kernel.agent_index import AgentIndex, with_defaults
from logos.kernel.commands import Ready
from logos.kernel.session_log import Claim, Others, Reader, SessionLog
from logos.kernel.state import MODEL_KINDS, UNRECEIPTED, OpenCall, State
from logos.teams import board, sync, team
from logos.teams.sync import Sync
from logos.teams.team import Team
from logos.workflows import patches, steps
from logos.workflows.flows import Flows

FOLD_VERSION: Final = 5  # Raise it when a fold changes. Snapshots of another version are ignored.
PAGE: Final = 2000
OWN_ID: Final = "own id"  # A key that says so, once an erasure has had a session's own events count as imported.
MAX_ROUNDS: Final = 20_000  # Of deciding, with no news from outside.
SPINNING: Final = (
    "{} kept deciding without getting anywhere, last on {}. That is a fault in Logos, and nothing was kept."
)
CHARGING: Final = frozenset(
    {Type.CALL_STARTED, Type.CALL_LOST, Type.CALL_FINISHED, Type.WAIT_OPENED, Type.WAIT_CLOSED, Type.CHILD_REPORTED}
)
PROPOSED: Final = Proposed.__optional_keys__
SITE_DEAD: Final = "The site that had the call was declared dead."
COPIED: Final = "The session was exported during the call."
INTERRUPTED: Final = "The call was not made, because an urgent message came first."

Handler = Callable[["Session", OpenCall, Event | None], None]


SERVED: Final[dict[str, Handler]] = {  # The calls that have no plugin.
    "ask_user": signals.ask_user,
    "sleep": signals.sleep,
    "wait_for": lambda log, call, answer: signals.wait_for(log, call, answer, log.listens_after(call)),
    "graph_patch": patches.patch,
    "graph_view": patches.view,
    "delegate": team.delegate,
    "collect": lambda log, call, answer: team.collect(log, call, answer, log.team),
    "message": team.message,
    "send": team.send,
    "receive": team.receive,
    "handoff": handoffs.serve,
    "loan": budget.lend,
    "sync": lambda log, call, answer: log.sync.pulse_board(log, call, answer),
    "board_read": lambda log, call, answer: log.sync.read(log, call, answer),
    "board_write": lambda log, call, answer: log.sync.write(log, call, answer),
    "board_overwrite": lambda log, call, answer: log.sync.write(log, call, answer),
    "board.read": board.read,
    "board.write": board.write,
    "board.sync": board.sync,
}


def handler_of(name: str) -> Handler | None:
    if name in SERVED:
        return SERVED[name]
    from logos.agent import memory, toolset  # Only now, so that a session without them pays nothing.

    return {"load_tools": toolset.load, "remember": memory.remember, "memory.write": memory.write}.get(name)


class Session(SessionLog):
    team: Team
    sync: Sync

    def __init__(self, name: str, reader: Reader, others: Others | None = None) -> None:
        super().__init__(name, reader, others)
        self.talk, self.flows, self.team, self.sync = Conversation(), Flows(), Team(), Sync()
        self.driven = Driven()
        self._recording: forks.Recording | None = None
        self._case: cases.CaseRecording | None = None

    @classmethod
    def load(
        cls,
        name: str,
        reader: Reader,
        snapshot: bytes | None = None,
        last: int | None = None,
        others: Others | None = None,
    ) -> Self:
        """Fold a stored session, to its end or to the event `last`. Nothing is decided again."""
        session = cls(name, reader, others)
        if snapshot and snapshot[0] == FOLD_VERSION:
            try:
                parts = msgspec.msgpack.decode(snapshot[1:], type=tuple[State, Conversation, Flows, Team, Sync, Driven])
                if last is None or parts[0].seq <= last:
                    session.state, session.talk, session.flows, session.team, session.sync, session.driven = parts
            except msgspec.DecodeError:
                pass  # A snapshot is only a cache.
        while True:
            first = session.state.seq + 1
            events = reader.read(name, first, first + PAGE - 1 if last is None else min(last, first + PAGE - 1))
            for event in events:
                session.fold(event)
            if len(events) < PAGE:
                return session
            session.committed()

    def snapshot(self) -> bytes:
        parts = self.state, self.talk, self.flows, self.team, self.sync, self.driven
        return bytes([FOLD_VERSION]) + msgspec.msgpack.encode(parts)

    def fold(self, event: Event) -> None:
        super().fold(event)
        self.talk.fold(event)
        if event.type != Type.CALL_STARTED:  # A third of all events, and none of these has a use for it.
            self.flows.fold(event)
            self.team.fold(event)
            self.sync.fold(event)
            self.driven.fold(event)

    def log(self, type: str, cause: int | None, data: Data, content: Any = None) -> Event:
        is_charged = type in CHARGING and self.is_sharing and not budget.is_free(self, cause, data)
        before = budget.contribution(self) if is_charged else None
        event = super().log(type, cause, data, content)
        if before is not None:
            budget.charge(self, event, before)
        return event

    def accept(self, input: Input) -> None:
        """Log an input, unless it has lost its meaning while it was in the inbox."""
        state, talk = self.state, self.talk
        match input.type:
            case Type.WAIT_CLOSED if "wait" not in input.data:
                return throttles.wake(self, input.data["of"])
            case Type.WAIT_CLOSED:
                wait = state.waits.get(input.data["wait"])
                waits.answer(self, input.data, input.content)
                if wait and wait.is_open and wait.seq not in state.waits:
                    error = SITE_DEAD if wait.kind == "site" else "A person settled it while it was still running."
                    calls.deliver(self, state.calls[wait.of], "in_doubt", {"error": error}, reason="interrupted")
                return None
            case Type.CHILD_REPORTED:
                return self.team.take_report(self, input.data, input.content)
            case Type.SESSION_CREATED:
                wanted = state.seq == 0
            case Type.CANCEL_REQUESTED:
                busy = self.is_busy or talk.unreleased
                wanted = bool(busy or self.flows.timers) and not (state.cancel or state.undo)
            case Type.UNDO_REQUESTED:
                return self._undo(input.data)
            case Type.TURN_RESUMED:
                if self.status == "failed" and self.flows.failed:
                    return self.flows.resume(self, self.flows.failed)
                has_failed = self.status == "failed" and self.read(talk.ended).type == Type.TURN_ENDED
                wanted = has_failed or "turn" in input.data
            case Type.CALL_RESUMED | Type.CALL_ABANDONED:
                wanted = bool(state.driver) and input.data["call"] in state.calls
            case Type.AGENT_SET:
                wanted = input.data["version"] != state.version
            case Type.CALL_REQUESTED if input.data["kind"] == "tool":
                asked = cast(Proposed, {key: value for key, value in input.data.items() if key in PROPOSED})
                return self.propose(input.data["name"], None, input.content, **asked)
            case _:
                wanted = True
        if wanted:
            may_be_marked = (
                state.spec
                and "caller" not in input.data
                and (is_users(input.type) or input.type == Type.MESSAGE_RECEIVED)
            )
            is_outside = may_be_marked and input.type in self.index.settings.untrusted
            event = self.log(input.type, None, extended(input.data, {"untrusted": bool(is_outside)}), input.content)
            if event.type == Type.SESSION_FORKED:
                self._recording = None
                forks.inherit(self, event, lambda: self.recording)
            elif event.type == Type.SESSION_IMPORTED:
                for call in self.in_flight:  # Their receipts are the original's.
                    calls.deliver(self, call, "in_doubt", {"error": COPIED}, reason="interrupted")
            elif event.type == Type.SESSION_ERASED:
                calls.drop_erased(self, event)
            elif state.waits and is_users(event.type):
                signals.announce(self, event)
        return None

    def _undo(self, data: Data) -> None:
        state = self.state
        if "since" in data:
            data = data | {"to": effects.before_message(self, data["since"])}
        data = data | {"to": effects.undo_point(self, data["to"])}
        if state.undo and not ("from" in data and data["to"] <= state.undo.to):
            return
        if state.parent and self.team.owes and "from" not in data:
            # Its ancestors wait for its answer, and their models would go on as soon as they heard.
            for name in ancestors(self.name):
                self.post(name, Type.CANCEL_REQUESTED, {"from": self.name})
        self.log(Type.UNDO_REQUESTED, None, data)

    def decide(self) -> Ready:
        """Log everything that follows from the state, until only the outside world can move it on."""
        state, settled, queued, self._rounds = self.state, -1, 0, 0
        while settled != state.seq:
            settled, self._rounds = state.seq, self._rounds + 1 if queued == self.flows.queue.first else 0
            queued = self.flows.queue.first
            if self._rounds > MAX_ROUNDS:
                raise LogosError(SPINNING.format(self.name, self.read(state.seq).type))
            if state.spec:  # Without an agent, a session only keeps a graph for others.
                self._advance()
            for call in list(state.calls.values()):
                if not call.started and call.seq in state.calls and (state.spec or call.kind == "own"):
                    calls.advance(self, call)
        if state.parent and self.team.owes and self.talk.ended and not self.is_busy:
            ended = self.read(self.talk.ended)
            told = {"value": self.output} if "answer" in ended.data else ended.content
            team.report(self, self.status, told, self.team.heard)
        if state.untrusted:
            self.outbox[:] = map(provenance.marked, self.outbox)
        return commands.ready(self)

    def _advance(self) -> None:
        state, talk = self.state, self.talk
        if state.waits:
            waits.elapse(self)
        if self.flows.is_busy or self.flows.timers or self.index.schedules:
            self.flows.advance(self)
        if state.children or state.waits or self.team.unclaimed:
            self.team.advance(self, is_idle=not (talk.turn or talk.unread))
        if state.undo:
            undo.advance(self)
        if self.driven.is_busy:
            self.driven.advance(self)
        talk.advance(self)
        for call in list(state.calls.values()) if talk.urgent else ():
            if call.kind == "tool" and not (call.caller or call.attempt or call.served):
                calls.drop(self, call, "interrupted", INTERRUPTED, talk.urgent)

    # What the rules below ask of the session as a whole.

    def serve(self, call: OpenCall, answer: Event | None) -> None:
        tool = None if call.kind == "own" else self.index.tools.get(call.name)
        before = self.state.seq
        if tool and tool.original == builtins.REMEMBER.name and self.stands_in(call):
            return
        if handler := handler_of((tool and tool.original) or call.name):
            handler(self, call, answer)
        else:
            self.refuse(call, "error", calls.gone(call))
        for change in self.between(before + 1, self.state.seq, {Type.GRAPH_CHANGED}):
            if change.data["type"] == board.FACT:
                board.notify(self, change)

    def finish(
        self, call: OpenCall, status: CallStatus, content: dict[str, Any], cause: int = 0, **data: Unpack[Finished]
    ) -> None:
        if call.kind == "own" and "from" in (asked := self.read(call.seq).data) and status != "superseded":
            self.outbox.append(waits.reply(asked, content, data.get("lent")))
        elif call.name == builtins.BOARD_OVERWRITE.name and call.args and status != "ok":
            sync.concede(self, call)
        elif "recorded" in data:
            (self.case if self.state.case else self.recording).use(data["recorded"])
            self._rounds = 0
        if call.kind == "tool" and call.caller and status == "ok" and call.name != builtins.GRAPH_PATCH.name:
            data["checked"] = bool(self.index.checks_after(call.name))
        if provenance.is_outside(self, call) and (call.attempt or status == "ok"):
            data["untrusted"] = True
        super().finish(call, status, content, cause, **data)

    def confirm(self, of: int) -> bool | None:
        return self.sync.confirm(self, of)

    def may_ask(self) -> bool:
        return not self.state.is_handing and self.sync.may_ask(self)

    def may_answer(self, reply: Event) -> bool:
        return self.team.may_answer(self, reply) and self.sync.may_answer(self, reply)

    def listens_after(self, call: OpenCall) -> int:
        if call.caller:
            return int(self.args(call).get("after", call.seq))
        return max(self.talk.turn, self.talk.heard)

    @property
    def recording(self) -> forks.Recording:
        self._recording = self._recording or forks.Recording(self)
        return self._recording

    @property
    def case(self) -> cases.CaseRecording:
        self._case = self._case or cases.CaseRecording(self)
        return self._case

    def stands_in(self, call: OpenCall) -> bool:
        return bool(self.state.case) and cases.stands_in(self, call, self.case)

    def recorded(self, call: OpenCall, model: str = "") -> Event | None:
        if self.state.case:
            return self.case.find(call) if call.kind in ("tool", "check") else None
        if not self.state.forked or call.kind not in ("tool", "model") or call.asked:
            return None
        return self.recording.find(self.read(call.seq), model)

    # What its owner asks.

    @property
    def is_busy(self) -> bool:
        state, talk = self.state, self.talk
        has_turn = talk.turn or talk.unread or self.driven.is_busy
        return bool(has_turn or state.calls or state.undo or state.children or self.flows.is_busy)

    @property
    def awaits_others(self) -> bool:
        kinds = (wait.kind for wait in self.state.waits.values())
        return bool(self.state.children) or any(kind in (*waits.BETWEEN_SESSIONS, "throttle") for kind in kinds)

    @property
    def successor(self) -> str:
        """The agent that is to take the conversation over now, if one is."""
        state = self.state
        return state.handed if state.is_handing and not (state.calls or state.waits) else ""

    def hand_over(self, index: AgentIndex) -> None:
        self.log(Type.AGENT_SET, None, index.data | {"handed": True}, index.content)

    @property
    def in_flight(self) -> list[OpenCall]:
        return [call for call in self.state.calls.values() if call.started]

    @property
    def is_moving(self) -> bool:
        """Whether any call but the driver will end with no news from outside."""
        state = self.state
        held_up = {wait.of for wait in state.waits.values() if wait.is_open} | {state.driver}
        held_up |= {call.within for call in state.calls.values() if not call.is_idle}
        is_under_way = any(
            call.seq not in held_up and (call.again or call.seq) not in held_up for call in self.in_flight
        )
        return is_under_way or any(wait.brief for wait in state.waits.values())

    @property
    def status(self) -> Status:
        state, talk = self.state, self.talk
        if state.waits or state.children:
            is_driving = state.driver and state.calls[state.driver].started and not self.driven.blocks
            return "running" if is_driving or self.is_moving else "waiting"
        if self.is_busy:
            return "running"
        if self.flows.failure > talk.ended:
            return "failed"
        if not talk.ended:
            return "done"
        ended = self.read(talk.ended).data
        return cast(Status, ended.get("status") or ("failed" if ended["failed"] else "undone"))

    @property
    def output(self) -> Any:
        """The answer that ended the last turn, or what its workflow returned."""
        seq = self.talk.ended and self.read(self.talk.ended).data.get("answer")
        answer = self.read(seq) if seq else None
        return answer and (answer.content or {}).get("text" if answer.data.get("kind") == "model" else "value")

    @property
    def wake_at(self) -> float | None:
        """When an owner is next needed. While a call is in flight, that is always."""
        if self.in_flight or self.successor:
            return 0.0
        return self.next_timer

    @property
    def has_intents(self) -> bool | None:
        """None if it has none, and else whether any is open."""
        return any(intent.is_open for intent in self.state.intents.values()) if self.state.intents else None

    @property
    def next_timer(self) -> float | None:
        if not (self.state.waits or self.flows.timers):
            return None
        times = [wait.until for wait in self.state.waits.values() if wait.until is not None]
        return min([*times, *(timer.until for timer in self.flows.timers.values())], default=None)

    def function(self, call: OpenCall) -> ToolSpec | CheckSpec | ModelSpec | FlowSpec | None:
        """What serves a call, if the agent has it on offer."""
        index = self.index
        if call.kind in UNRECEIPTED and call.caller:
            return self.model_of(call)
        if call.kind in MODEL_KINDS:
            return index.models.get(call.model) or next(map(index.models.get, index.settings.route), None)
        if call.kind == "check":
            return index.checks.get(call.name)
        if call.kind == "step":
            return index.flows.get(call.name)
        return None if call.name in index.missing else index.tools.get(call.name)

    def arguments(self, call: OpenCall) -> tuple[Any, dict[str, Any]]:
        """For a call to a tool or a check: its arguments, and what else it may take."""
        if call.kind in ("tool", "service"):
            return self.args(call), {}
        if call.kind in UNRECEIPTED:
            return None, {}
        if call.kind == "step":
            return steps.order(self, call.seq), {}
        if call.kind == "notify":
            return {"wait": {"session": self.name, **waits.describe(self, call.of)}}, {}
        if call.kind == "probe":  # It is asked about the last attempt, which may have been another call's.
            intent = self.state.intents[self.state.calls[call.of].key]
            saved = {"saved": self.read(intent.saved).content["saved"]} if intent.saved else {}
            return self.read(intent.args).content["args"], {"tool": call.name, **saved}
        extras = self.subject(call.of)
        if "result" in extras:
            extras["result"] = value_of(self.read(call.of).content)
        if call.kind == "check" and (tool := self.index.tools.get(extras.get("tool", ""))):
            extras["args"] = with_defaults(tool, extras["args"])
        return extras.pop("args", {}), extras

    def identify(self, call: OpenCall) -> tuple[str, float, int]:
        """The key, the time and the attempt that a function is given. Those of an intent outlast its calls."""
        state = self.state
        if call.kind not in ("check", "probe", "rehearse", "undo"):
            intent = state.intents.get(call.key)
            return state.key(call), intent.began if intent else call.time, intent.attempts if intent else call.attempt
        if about := state.calls.get(call.of):
            return state.key(about), self.identify(about)[1] if call.kind == "probe" else call.time, call.attempt
        return state.key_of(self.read(call.of)), call.time, call.attempt

    def additions(self, seq: int) -> tuple[str, list[Message]] | None:
        """The hash of the request that the model request `seq` extends, and the messages that it adds."""
        data, lens = self.read(seq).data, WHOLE
        if "base" not in data:
            return None
        if "window" in data:
            from logos.agent import layout

            lens = layout.load(self, data["window"]).lens((), self.index)
        added = self.added.pop(seq, None) or transcript.messages(self, data["base"], seq - 1, lens)
        return self.read(data["base"]).content["hash"], added

    def context(self, seq: int) -> tuple[Request, list[Message]]:
        """Exactly what a model is sent for the request `seq`, given the session as folded to that point or after."""
        asked, index = self.read(seq), self.index
        if self.state.spec > seq:  # The agent has changed since, and a retry must not.
            index = self.index_of(self.between(1, seq, {Type.AGENT_SET})[-1])
        hidden = [span for span in self.talk.hidden if span[1] < seq]
        if asked.data["kind"] == "critic":  # It is shown what is paged out too, but no notes about that.
            lens = Lens(hidden, frozenset(self.talk.window.excluded), evicted=seq)
            return critic.REQUEST, critic.prompt(self, seq, lens, index)
        if "caller" in asked.data:
            return index.request, transcript.of_driver(self, seq - 1, Lens(hidden), asked.data.get("within", 0))
        if asked.data["kind"] == "model" and "window" not in asked.data:
            return index.request, transcript.opening(index) + transcript.messages(self, 1, seq - 1, Lens(hidden))
        from logos.agent import layout, summary

        if asked.data["kind"] == "summary":
            return Request(), summary.prompt(self, asked.data, Lens(hidden))
        laid = layout.load(self, asked.data["window"])
        return laid.request(index), laid.messages(self, seq - 1, hidden, index)


class Log(Reader, Protocol):
    """What a store offers to the sessions in it."""

    def snapshot(self, session: str, at: int | None = None) -> bytes | None: ...
    def head(self, session: str) -> int: ...
    def kin(self, session: str, statuses: Collection[str] = ()) -> Sequence[tuple[str, str, str]]: ...
    def family(self, root: str) -> list[str]: ...
    def imported(self, session: str) -> int: ...
    def has_key(self, session: str, key: str) -> bool: ...
    def original(self, session: str) -> str | None: ...
    def intents(self, root: str) -> dict[str, bool]: ...
    def queue_for(self, session: str) -> None: ...
    def total(self, key: str, /) -> float: ...
    def budget_waits(self, vars: Mapping[str, object], /) -> list[tuple[str, int]]: ...
    def acquire(self, session: str, claims: Sequence[Claim], now: float, /) -> Claim | None: ...


class Stored:
    """The other sessions in a store."""

    def __init__(self, store: Log) -> None:
        self._store, self.head, self.family, self.intents = store, store.head, store.family, store.intents
        self.total, self.budget_waits, self.acquire = store.total, store.budget_waits, store.acquire

    def open(self, session: str) -> Session | None:
        found = load(self._store, session)
        return found if found.state.seq else None

    def tree(self, top: str, statuses: Collection[str] = ()) -> list[str]:
        return [top] * (not statuses) + [name for name, agent, _ in self._store.kin(top, statuses) if agent]

    def lock(self, root: str) -> None:
        self._store.queue_for(f"{OWN}family:{root}")


def has_imported_id(store: Log, session: Session) -> bool:
    """Whether it still has the id from which its original makes keys too."""
    is_imported = session.state.seq > 0 and store.imported(session.name) >= max(session.state.ids, default=(1,))[0]
    return is_imported and not store.has_key(session.name, OWN_ID)


def take_up_import(store: Log, session: Session) -> None:
    if has_imported_id(store, session):
        data = extended({"id": os.urandom(12).hex()}, {"parent": store.original(session.name) or False})
        session.accept(Input(Type.SESSION_IMPORTED, data))


def new(store: Log, name: str) -> Session:
    return Session(name, store, Stored(store))


def load(store: Log, name: str, last: int | None = None) -> Session:
    """A session as it is, or as it was just after the event `last`, from the nearest snapshot."""
    return Session.load(name, store, store.snapshot(name, last), last, Stored(store))
