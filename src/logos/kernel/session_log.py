"""A session's log as the rules see it: read the past, append to the future."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, Final, NamedTuple, Protocol, Unpack, cast

import msgspec

from logos.events.abridging import left_out
from logos.events.data import Amounts, CallKind, CallStatus, Data, Finished, Proposed, Requested, extended
from logos.events.errors import suggest
from logos.events.event import ERASED, Delivery, Event, Input, Type, is_erased
from logos.events.index_keys import index_keys
from logos.events.messages import Message
from logos.events.spec import DRIVER, ModelSpec, Spec
from logos.events.values import clip
from logos.kernel.agent_index import AgentIndex
from logos.kernel.folds import FOLDS
from logos.kernel.state import OpenCall, State

RECENT: Final = 48
UNKNOWN: Final = "Its outcome is unknown: it may have happened, in whole or in part."
UNKNOWN_TOOL: Final = "?"  # What it was called is content.


class Reader(Protocol):
    """What has been committed. A store is one."""

    def read(
        self,
        session: str,
        first: int = 1,
        last: int | None = None,
        types: Collection[str] | None = None,
        abridged: bool = False,
    ) -> list[Event]: ...

    def latest(self, session: str, key: str, at: int) -> int:
        """The seq of the last event up to `at` that has this index key, or 0."""

    def keys(self, session: str, prefix: str, at: int) -> list[str]:
        """The index keys up to `at` that begin with `prefix`."""


class Claim(NamedTuple):
    """A call's want of one of a throttle's `size` slots. With `seconds`, the slot stays taken for that long."""

    key: str
    call: int
    size: int
    seconds: float
    team: str
    why: str


class Others(Protocol):
    """The other sessions in the log, as they have been committed."""

    def open(self, session: str) -> "SessionLog | None": ...

    def head(self, session: str) -> int: ...

    def tree(self, top: str, statuses: Collection[str] = ()) -> list[str]:
        """A session and its descendants, or those of its descendants that have one of these statuses."""

    def family(self, root: str) -> list[str]: ...

    def intents(self, root: str) -> dict[str, bool]:
        """The sessions of a tree that have intents, and whether any of those is open."""

    def lock(self, root: str) -> None: ...

    def total(self, key: str, /) -> float:
        """Of a shared budget."""

    def budget_waits(self, vars: Mapping[str, object], /) -> list[tuple[str, int]]: ...

    def acquire(self, session: str, claims: Sequence[Claim], now: float, /) -> Claim | None:
        """The first of these slots that is not to be had."""


Consulted = tuple[Data, Any]  # An event's data and content.


class SessionLog:
    def __init__(self, name: str, reader: Reader, others: Others | None = None) -> None:
        self.name, self.others, self.state = name, others, State()
        self.now = 0.0
        self.fresh: list[Event] = []  # Logged, and not yet committed.
        self.outbox: list[Delivery] = []  # Inputs for other sessions, which commit with those events.
        self.charges: Amounts = {}  # What they add to the totals of shared budgets.
        self.added: dict[int, list[Message]] = {}  # What the newest request added, so that sending it derives nothing.
        self.reader = reader
        self.memo: dict[str, Any] = {}  # What is slow to derive from the log, and may be dropped at any time.
        self._marks: dict[str, list[int]] = {}  # The fresh events by their index keys, as far as `_marked`.
        self._marked = 0
        self._cache: dict[int, Event] = {}
        self._abridged: dict[int, Event] = {}
        self._vars: tuple[int, dict[str, Any]] | None = None

    def fold(self, event: Event) -> None:
        assert event.seq == self.state.seq + 1, f"{self.name} has a gap before event {event.seq}"
        self.state.seq = event.seq
        self._cache[event.seq] = event
        if "untrusted" in event.data:
            self.state.untrusted = self.state.untrusted or event.seq
        if fold := FOLDS.get(event.type):
            fold(self.state, event)
        if self.state.spec == event.seq:
            vars(self).pop("index", None)

    def log(self, type: str, cause: int | None, data: Data, content: Any = None) -> Event:
        event = Event(self.name, self.state.seq + 1, type, self.now, cause, data, content)
        self.fresh.append(event)
        self.fold(event)
        return event

    def consult(
        self, type: str, cause: int, find: Callable[[], Consulted | None], fits: Callable[[Data], bool] = bool
    ) -> Event | None:
        """Log what `find` makes of other sessions. They move on, so a replay takes the next event, if that `fits`."""
        found = find()
        return self.log(type, cause, *found) if found else None

    @property
    def format(self) -> int:
        """That in which it was begun."""
        return self.read(1).data.get("format", 1)

    @property
    def scope(self) -> dict[str, Any]:
        return {name: self.vars.get(name, ERASED) for name in self.state.scoped}

    @property
    def is_sharing(self) -> bool:
        """Whether it draws on a budget with other sessions. An evaluation has its own."""
        return bool(self.state.spec and self.index.shared and not self.state.case)

    def total(self, key: str) -> float:
        return (self.others.total(key) if self.others else 0) + self.charges.get(key, 0)

    def open(self, session: str) -> "SessionLog | None":
        return self if session == self.name else self.others.open(session) if self.others else None

    def post(self, session: str, type: str, data: Data, content: Any = None) -> None:
        self.outbox.append(Delivery(session, Input(type, data, content)))

    def assign(self, call: OpenCall, receipt: str) -> None:
        """Name the receipt of an attempt that is about to be committed."""
        call.receipt = self.read(call.started).data["receipt"] = receipt

    def committed(self) -> None:
        self.fresh, self.outbox, self.charges, self._marks, self._marked = [], [], {}, {}, 0
        if len(self._cache) > 2 * RECENT:
            oldest = self.state.seq - RECENT
            self._cache = {seq: event for seq, event in self._cache.items() if seq > oldest}
            self._abridged = {}

    def read(self, seq: int) -> Event:
        event = self._cache.get(seq)
        if event is None:
            event = self._cache[seq] = self.reader.read(self.name, seq, seq)[0]
        return event

    def skim(self, seq: int) -> Event:
        """An event, which may be abridged if it is a very long result."""
        event = self._cache.get(seq) or self._abridged.get(seq)
        if event is None:
            event = self.reader.read(self.name, seq, seq, abridged=True)[0]
            (self._abridged if left_out(event.content) else self._cache)[seq] = event
        return event

    def keep(self, events: list[Event]) -> None:
        """These will soon be read one by one."""
        self._cache.update({event.seq: event for event in events})

    def between(self, first: int, last: int, types: Collection[str] | None, abridged: bool = False) -> list[Event]:
        recent, cache = [], self._cache
        while last >= first and (event := cache.get(last)):
            if types is None or event.type in types:
                recent.append(event)
            last -= 1
        recent.reverse()
        return self.reader.read(self.name, first, last, types, abridged) + recent if last >= first else recent

    @property
    def _indexed(self) -> dict[str, list[int]]:
        for event in self.fresh[self._marked :]:
            for key in index_keys(event):
                self._marks.setdefault(key, []).append(event.seq)
        self._marked = len(self.fresh)
        return self._marks

    def latest(self, key: str, at: int | None = None) -> Event | None:
        """The last event with this index key, as of now or of the event `at`."""
        at = self.state.seq if at is None else at
        seq = next((seq for seq in reversed(self._indexed.get(key, ())) if seq <= at), 0)
        seq = seq or self.reader.latest(self.name, key, min(at, self.state.seq - len(self.fresh)))
        return self.read(seq) if seq else None

    def keys(self, prefix: str, at: int | None = None) -> list[str]:
        at = self.state.seq if at is None else at
        fresh = (key for key, seqs in self._indexed.items() if seqs[0] <= at and key.startswith(prefix))
        return sorted({*fresh, *self.reader.keys(self.name, prefix, min(at, self.state.seq - len(self.fresh)))})

    @cached_property
    def index(self) -> AgentIndex:
        return self.index_of(self.read(self.state.spec))

    def index_of(self, event: Event) -> AgentIndex:
        """The agent that an event set. An erasure logs a successor, which stands in for it."""
        if is_erased(event):
            event = self.read(self.reader.latest(self.name, "agent", 2**31))
        return AgentIndex(msgspec.convert(event.content, Spec))

    def adopt(self, index: AgentIndex, declared: bytes = b"") -> bool:
        """Go on with this agent, logging it if it is not the one that the session has. A driver's tools stay."""
        if index.settings.driven:
            index = index.declaring(declared or (self.index.declared if self.state.spec else b"[]"))
        if changed := index.version != self.state.version:
            self.log(Type.AGENT_SET, None, index.data, index.content)
        self.index = index
        return changed

    @property
    def vars(self) -> dict[str, Any]:
        """An erasure leaves `[erased]` in place of a value or a key. One such key stands for all that were there."""
        if self._vars is None or self._vars[0] != self.state.vars:
            holder = self.read(self.state.vars)
            self._vars = holder.seq, {ERASED: ERASED} if is_erased(holder) else (holder.content or {}).get("vars", {})
        return self._vars[1]

    def request(
        self, kind: CallKind, name: str, cause: int | None, content: Any = None, **data: Unpack[Requested]
    ) -> OpenCall:
        event = self.log(Type.CALL_REQUESTED, cause, extended({"kind": kind, "name": name}, data), content)
        return self.state.calls[event.seq]

    def propose(self, name: str, cause: int | None, content: dict[str, Any], **data: Unpack[Proposed]) -> None:
        """Ask for a call to a tool. Only a flow may call one that is hidden."""
        index = self.index
        tool = index.tools.get(name) if name != index.settings.on_wait else None
        caller = data.get("caller")
        if tool and (
            not tool.hidden or isinstance(caller, int) or (not caller and tool in (index.recall, index.load_tools))
        ):
            self.request("tool", name, cause, content, effect=tool.effect, **data)
        else:
            call = self.request("tool", UNKNOWN_TOOL, cause, content, **data)
            offered = [offer.name for offer in index.request.tools]
            self.refuse(call, "error", f"There is no tool named {clip(name, 100)!r}. {suggest(name[:100], offered)}")

    def args(self, call: OpenCall) -> Any:
        return self.read(call.args or call.seq).content["args"]

    def model_of(self, call: OpenCall) -> ModelSpec:
        """What stands for a driver, or for one of its steps. Its own client has the timeouts and the retries."""
        name, prices = self.read(call.seq).data.get("model", call.name), self.index.settings.prices
        return ModelSpec(name=name, plugin=DRIVER, timeout=math.inf, price=prices.get(name) or prices.get("*"))

    def serve(self, call: OpenCall, answer: Event | None) -> None:
        """Do the work of a call that has no plugin. If that took a wait, `answer` is the event that closed it."""
        raise NotImplementedError

    def confirm(self, of: int) -> bool | None:
        """Whether what the model knew when it proposed this still holds, or None while that is being found out."""
        raise NotImplementedError

    def may_ask(self) -> bool:
        """Whether the model may take its next step, or something must be told to it first."""
        raise NotImplementedError

    def may_answer(self, reply: Event) -> bool:
        """Whether a reply without calls may end the turn. If not, it waits or has been sent back."""
        raise NotImplementedError

    def recorded(self, call: OpenCall, model: str = "") -> Event | None:
        """In a fork, the parent's result of the same call."""
        raise NotImplementedError

    def overtook(self, call: OpenCall, first: OpenCall) -> bool:
        """In a replay, whether the record has a call go on before one that is ahead of it."""
        return False

    def stands_in(self, call: OpenCall) -> bool:
        """Whether this is an evaluation, and it has answered the call in place of its plugin."""
        raise NotImplementedError

    def report(self, kind: CallKind, name: str, of: int, **data: Unpack[Proposed]) -> Event | None:
        """The result of a check, probe or rehearsal of the event `of`. Asks for it the first time."""
        seq = self.state.gate(of).reports.get(f"{kind}:{name}")
        if seq is None:
            self.request(kind, name, of, of=of, **data)
        return self.read(seq) if seq else None

    def finish(
        self, call: OpenCall, status: CallStatus, content: dict[str, Any], cause: int = 0, **more: Unpack[Finished]
    ) -> None:
        data = extended({"call": call.seq, "kind": call.kind, "name": call.name, "status": status}, more)
        if call.caller:
            data["caller"] = call.caller
        if call.is_edited:
            data["args"], content = data.get("args", call.args), {**content, "edited": self.args(call)}
        if call.within:
            data["within"] = call.within
        if call.key and call.key != f"{self.state.id}-{call.seq}":
            data["key"] = call.key
        if "found" in data and (given := self.state.intents[call.key].args) != call.seq:
            data["args"] = given  # What happened is what the last attempt asked for.
        if call.effect != "read" and not ("recorded" in data or "rehearsed" in data or "shared" in data):
            data["effect"] = call.effect
            if call.saved and (call.effect != "write" or "saved" not in content):
                content = {**content, "saved": self.read(call.saved).content["saved"]}
        if call.is_rival and call.attempt:
            data["rival"] = True
        if call.of:
            data["of"] = call.of
        self.log(Type.CALL_FINISHED, cause or call.lost or call.seq, data, content)

    def finish_like(self, call: OpenCall, result: Event, cause: int = 0, **more: Unpack[Finished]) -> None:
        more |= {"untrusted": True} if "untrusted" in result.data else {}
        self.finish(call, cast(CallStatus, result.data["status"]), result.content, cause, **more)

    def refuse(self, call: OpenCall, status: CallStatus, why: str, cause: int = 0) -> None:
        """End a call without a result, never hiding that an earlier attempt may have had its effect."""
        if call.unsure and call.attempt:
            status, why = "unknown", f"{why} {UNKNOWN}"
        elif call.unsure:
            why = f"{why} The outcome of the same call, made earlier, is still unknown."
        self.finish(call, status, {"error": why}, cause)

    def arguments_of(self, result: Event) -> Event:
        """The event that holds the arguments which a result is for."""
        if result.data["kind"] == "settle" and "args" not in result.data:
            return self.arguments_of(self.read(result.data["of"]))
        return self.read(result.data.get("args", result.data["call"]))

    def subject(self, of: int, abridged: bool = False) -> dict[str, Any]:
        """What a call, a result or an answer is about: `tool` and `args`, `result` and `saved`, or `answer`."""
        event = self.skim(of) if abridged else self.read(of)
        if event.data["kind"] in ("driver", "value"):
            return {}
        if event.data["kind"] in ("model", "step"):
            return {"answer": event.content["text"]} if event.type == Type.CALL_FINISHED else {}
        if event.type == Type.CALL_FINISHED:
            found = {"result": event.content.get("value"), "saved": event.content.get("saved")}
            about = self.subject(event.data["call"])
            about |= {"args": self.arguments_of(event).content["args"]} if "args" in event.data else {}
            return {**about, "tool": event.data["name"], **found}
        if "of" in event.data:
            return self.subject(event.data["of"])
        if call := self.state.calls.get(of):
            return {"tool": call.name, "args": self.args(call)}
        return {"tool": event.data["name"], "args": event.content["args"]}
