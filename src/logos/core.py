"""A session: the kernel and the conversation over one log. Inputs go in and events come out; nothing else moves."""

from collections.abc import Callable
from typing import Any, Final, Self

import msgspec

from logos.agent import critic, transcript
from logos.agent.conversation import Conversation
from logos.events.event import Event, Input, Type
from logos.events.messages import Message, Request
from logos.events.spec import CheckSpec, ModelSpec, Spec, ToolSpec
from logos.kernel import calls, gate, undo, waits
from logos.kernel.journal import Journal, Reader
from logos.kernel.roster import Roster
from logos.kernel.state import MODEL_KINDS, OpenCall, State

FOLD_VERSION: Final = 1  # Raise it when a fold changes. Snapshots of another version are ignored.
PAGE: Final = 2000


class Session(Journal):
    def __init__(self, name: str, reader: Reader) -> None:
        super().__init__(name, reader)
        self.talk = Conversation()

    @classmethod
    def load(cls, name: str, reader: Reader, snapshot: bytes | None = None, last: int | None = None) -> Self:
        """Fold a stored session, to its end or to the event `last`. Nothing is decided again."""
        session = cls(name, reader)
        if snapshot and snapshot[0] == FOLD_VERSION:
            try:
                state, talk = msgspec.msgpack.decode(snapshot[1:], type=tuple[State, Conversation])
                if last is None or state.seq <= last:
                    session.state, session.talk = state, talk
            except msgspec.DecodeError:
                pass  # A snapshot is only a cache.
        while True:
            first = session.state.seq + 1
            events = reader(first, first + PAGE - 1 if last is None else min(last, first + PAGE - 1), None)
            for event in events:
                session.fold(event)
            if len(events) < PAGE:
                return session
            session.committed()

    def snapshot(self) -> bytes:
        return bytes([FOLD_VERSION]) + msgspec.msgpack.encode((self.state, self.talk))

    def fold(self, event: Event) -> None:
        super().fold(event)
        self.talk.fold(event)

    def accept(self, input: Input) -> None:
        """Log an input, unless it has lost its meaning while it was in the inbox."""
        state, talk = self.state, self.talk
        match input.type:
            case Type.WAIT_CLOSED:
                return waits.answer(self, input.data, input.content)
            case Type.SESSION_CREATED:
                wanted = state.seq == 0
            case Type.CANCEL_REQUESTED:
                wanted = bool(talk.turn or talk.unread) and not (state.cancel or state.undo)
            case Type.UNDO_REQUESTED:
                wanted = state.undo is None
            case Type.TURN_RESUMED:
                wanted = self.status == "failed" and self.read(talk.ended).type == Type.TURN_ENDED
            case _:
                wanted = True
        if wanted:
            self.log(input.type, None, input.data, input.content)
        return None

    def resupply(self, can_run: Callable[[OpenCall], bool]) -> None:
        """Close the capability waits of the calls that this owner is able to make."""
        for wait in list(self.state.waits.values()):
            if wait.kind == "capability" and can_run(self.state.calls[wait.of]):
                waits.answer(self, {"wait": wait.seq, "outcome": "retry"}, None)

    def decide(self) -> None:
        """Log everything that follows from the state, until only the outside world can move it on."""
        state, settled = self.state, -1
        while state.spec and settled != state.seq:
            settled = state.seq
            if state.waits:
                waits.elapse(self)
            if state.undo:
                undo.advance(self)
            self.talk.advance(self)
            for call in list(state.calls.values()):
                if not call.started:
                    calls.advance(self, call)

    @property
    def in_flight(self) -> list[OpenCall]:
        return [call for call in self.state.calls.values() if call.started]

    @property
    def status(self) -> str:
        state, talk = self.state, self.talk
        if state.waits:
            moving = self.in_flight or any(wait.brief for wait in state.waits.values())
            return "running" if moving else "waiting"
        if state.calls or state.undo or talk.turn or talk.unread:
            return "running"
        if not talk.ended:
            return "done"
        ended = self.read(talk.ended).data
        return str(ended.get("status") or ("failed" if ended["failed"] else "undone"))

    @property
    def wake_at(self) -> float | None:
        """When an owner is next needed. While a call is in flight, that is always."""
        if self.in_flight:
            return 0.0
        return min((wait.until for wait in self.state.waits.values() if wait.until is not None), default=None)

    def function(self, call: OpenCall) -> ToolSpec | CheckSpec | ModelSpec | None:
        """What serves a call, if the agent has it on offer."""
        roster = self.roster
        if call.kind in MODEL_KINDS:
            return roster.models.get(call.model) or roster.models[roster.settings.route[0]]
        if call.kind == "check":
            return roster.checks.get(call.name)
        return None if call.name in roster.missing else roster.tools.get(call.name)

    def arguments(self, call: OpenCall) -> tuple[int, Any, dict[str, Any]]:
        """For a call to a tool or a check: the call that it is about, its arguments, and what else it may take."""
        if call.kind == "tool":
            return call.seq, self.read(call.seq).content["args"], {}
        if call.kind == "notify":
            return call.seq, {"wait": {"session": self.name, **waits.describe(self, call.of)}}, {}
        extras = self.subject(call.of)
        if call.kind == "check" and (tool := self.roster.tools.get(extras.get("tool", ""))):
            extras["args"] = gate.with_defaults(tool, extras["args"])
        if call.kind == "probe" and (saved := self.state.calls[call.of].saved):
            extras["saved"] = self.read(saved).content["saved"]
        return self.read(call.of).data.get("call", call.of), extras.pop("args", {}), extras

    def additions(self, seq: int) -> tuple[str, list[Message]] | None:
        """The hash of the request that the model request `seq` extends, and the messages that it adds."""
        base = self.read(seq).data.get("base")
        if base is None:
            return None
        return self.read(base).content["hash"], transcript.messages(self, base + 1, seq - 1, (), self.roster)

    def context(self, seq: int) -> tuple[Request, list[Message]]:
        """Exactly what a model is sent for the request `seq`, given the session as folded to that point or after."""
        asked, roster = self.read(seq), self.roster
        if self.state.spec > seq:  # The agent has changed since, and a retry must not.
            roster = Roster(msgspec.convert(self.between(1, seq, {Type.AGENT_SET})[-1].content, Spec))
        hidden = [span for span in self.talk.hidden if span[1] < seq]
        if asked.data["kind"] == "model":
            history = transcript.messages(self, 1, seq - 1, hidden, roster)
            return roster.request, transcript.opening(roster) + history
        return critic.REQUEST, critic.prompt(self, seq, hidden, roster)
