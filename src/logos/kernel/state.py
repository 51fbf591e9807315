"""What the kernel knows of a session: open items and counters, folded from `data` alone."""

from collections.abc import Callable
from typing import Final

from msgspec import Struct, field

from logos.events.event import Event, Type

MODEL_KINDS: Final = ("model", "critic")
REMEMBERED: Final = 64  # Closed waits and unknown outcomes.
DAY_SECONDS: Final = 86400


class OpenCall(Struct, omit_defaults=True):
    seq: int
    kind: str  # model, tool, check, critic, probe, rehearse, undo or notify
    name: str
    time: float
    effect: str = "read"
    of: int = 0  # The event that this call is about.
    attempt: int = 0
    started: int = 0  # The event that began the attempt in flight.
    receipt: str = ""
    lost: int = 0  # The event that ended the last attempt, until that is dealt with.
    saved: int = 0  # The event that holds its before-image.
    unsure: bool = False  # An attempt may have had its effect.
    failures: int = 0
    interruptions: int = 0
    redirected: bool = False
    counted: str = ""  # The tool under which it has been counted.
    model: str = ""
    tokens: int = 0  # Reserved, as is `usd`.
    usd: float = 0.0


class OpenWait(Struct, omit_defaults=True):
    seq: int
    kind: str
    of: int
    until: float | None = None
    brief: bool = False  # So short that the session still counts as running.


class Case(Struct, omit_defaults=True):
    """What has been gathered about one call, result or answer. Numbers are seqs, and 0 is none yet."""

    reports: dict[str, int] = {}
    verdicts: dict[str, int] = {}
    approved: list[str] = []
    shown: int = 0  # The last request for approval that was granted.
    wait: int = 0
    closed: int = 0  # The event that closed its wait for good.
    escalations: int = 0

    def forget(self, *kinds: str) -> None:
        """Time has passed, so what these kinds of call reported may no longer hold."""
        self.reports = {key: seq for key, seq in self.reports.items() if not (seq and key.startswith(kinds))}
        kept = {key.replace("critic:", "check:") for key in self.reports}
        self.verdicts = {by: seq for by, seq in self.verdicts.items() if by in kept}


class Spend(Struct, omit_defaults=True):
    steps: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0
    calls: dict[str, int] = {}


class Period(Struct, omit_defaults=True):
    """A budget's period: the spend when it began, and what people have added to each limit since."""

    base: Spend = field(default_factory=Spend)
    raised: dict[str, float] = {}


class Undo(Struct, omit_defaults=True):
    to: int
    requested: int
    started: int = 0
    todo: list[int] = []  # Results to invert. The last comes first.
    failed: list[int] = []


class State(Struct):
    seq: int = 0
    id: str = ""
    agent: str = ""
    version: str = ""
    spec: int = 0
    calls: dict[int, OpenCall] = {}
    waits: dict[int, OpenWait] = {}
    cases: dict[int, Case] = {}
    closed: dict[int, str] = {}
    unknown: list[int] = []
    revisions: dict[str, int] = {}
    spent: Spend = field(default_factory=Spend)
    periods: dict[str, Period] = field(default_factory=lambda: {p: Period() for p in ("turn", "session", "day")})
    day: int = 0
    chars: int = 0  # The size of the last model request.
    output_tokens: int = 0
    cancel: int = 0  # The request, until its turn has ended.
    undo: Undo | None = None

    def case(self, of: int) -> Case:
        return self.cases.get(of) or self.cases.setdefault(of, Case())

    def begin(self, period: str) -> None:
        spent = self.spent
        self.periods[period] = Period(Spend(spent.steps, spent.tokens, spent.usd, spent.seconds, dict(spent.calls)))

    def date(self, time: float) -> None:
        if (day := int(time // DAY_SECONDS)) != self.day:
            self.day = day
            self.begin("day")

    def count(self, call: OpenCall) -> None:
        if call.counted != call.name:
            call.counted = call.name
            self.spent.calls[call.name] = self.spent.calls.get(call.name, 0) + 1


def session_created(state: State, event: Event) -> None:
    state.id = event.data["id"]


def agent_set(state: State, event: Event) -> None:
    state.agent, state.version, state.spec = event.data["name"], event.data["version"], event.seq


def call_requested(state: State, event: Event) -> None:
    data = event.data
    call = OpenCall(event.seq, data["kind"], data["name"], event.time, data.get("effect", "read"), data.get("of", 0))
    state.calls[event.seq] = call
    state.chars = data.get("chars", state.chars)
    if call.of and call.kind not in ("undo", "notify"):
        state.case(call.of).reports[f"{call.kind}:{call.name}"] = 0


def call_redirected(state: State, event: Event) -> None:
    call = state.calls[event.data["call"]]
    call.name, call.effect, call.redirected, call.lost = event.data["name"], event.data["effect"], True, 0
    state.cases.pop(call.seq, None)


def call_started(state: State, event: Event) -> None:
    data = event.data
    call = state.calls[data["call"]]
    state.date(event.time)
    if call.kind in MODEL_KINDS:
        state.spent.steps += call.attempt == 0
        if call.model != data["model"]:
            call.model, call.failures = data["model"], 0
        call.tokens, call.usd = data["tokens"], data.get("usd", 0.0)
    elif call.kind == "tool":
        state.count(call)
    call.attempt += 1
    call.started, call.receipt, call.lost = event.seq, data.get("receipt", ""), 0
    if case := state.cases.get(call.seq):
        case.reports, case.verdicts = {}, {}  # Another attempt passes the gate again.


def call_lost(state: State, event: Event) -> None:
    data = event.data
    call = state.calls[data["call"]]
    outcome = data["outcome"]
    ran = outcome in ("in_doubt", "raised")
    state.spent.seconds += data.get("seconds", 0.0)
    if ran or data.get("streamed"):  # Nobody will say what it cost, so the estimate stands.
        state.spent.tokens += call.tokens
        state.spent.usd += call.usd
    call.started, call.receipt, call.tokens, call.usd = 0, "", 0, 0.0
    call.lost = 0 if outcome == "never_ran" else event.seq
    call.unsure |= ran and call.effect != "read"
    if data.get("saved") and (call.effect == "write" or not call.saved):
        call.saved = event.seq  # A repeat of an idempotent call would save what the first attempt left.
    if data.get("reason") == "interrupted":
        call.interruptions += ran
    elif outcome not in ("never_ran", "unavailable"):
        call.failures += 1


def call_finished(state: State, event: Event) -> None:
    data = event.data
    call = state.calls.pop(data["call"])
    status = data["status"]
    state.cases.pop(call.seq, None)
    state.spent.seconds += data.get("seconds", 0.0)
    if usage := data.get("usage"):
        state.spent.tokens += usage["input"] + usage["output"]
        state.spent.usd += usage.get("usd", 0.0)
        state.output_tokens = usage["output"]
    if call.kind == "tool":
        if status == "unknown" and call.effect == "write":
            state.unknown = [*state.unknown[1 - REMEMBERED :], event.seq]
    elif call.kind == "undo" and state.undo:
        state.undo.todo.pop()
        if status != "ok":
            state.undo.failed.append(event.seq)
    elif case := state.cases.get(call.of):
        case.reports[f"{call.kind}:{call.name}"] = event.seq
        if status == "not_done":
            state.calls[call.of].unsure = False


def gate_judged(state: State, event: Event) -> None:
    by, action = event.data["by"], event.data["action"]
    state.case(event.data["of"]).verdicts[by] = event.seq
    streak = f"{by} {event.data.get('about')}"
    if action == "revise":
        state.revisions[streak] = state.revisions.get(streak, 0) + 1
    elif action == "allow":
        state.revisions.pop(streak, None)


def gate_reviewed(state: State, event: Event) -> None:
    state.cases.pop(event.data["of"], None)


def wait_opened(state: State, event: Event) -> None:
    data = event.data
    state.waits[event.seq] = OpenWait(event.seq, data["kind"], data["of"], data.get("until"), "brief" in data)
    state.case(data["of"]).wait = event.seq
    state.date(event.time)
    if data["kind"] == "question":  # Asking is all that this call does.
        state.count(state.calls[data["of"]])


def wait_closed(state: State, event: Event) -> None:
    data = event.data
    wait = state.waits.pop(data["wait"])
    outcome = data["outcome"]
    state.closed[wait.seq] = outcome
    if len(state.closed) > REMEMBERED:
        del state.closed[next(iter(state.closed))]
    case, call = state.case(wait.of), state.calls.get(wait.of)
    case.wait = 0
    case.forget("check", "critic", "rehearse")
    if call and call.kind in ("check", "critic") and call.of in state.cases:
        state.cases[call.of].forget("check")  # The other checks have waited as long as this one.
    if outcome == "escalated":
        case.escalations += 1
    elif outcome in ("denied", "expired", "answered", "done"):
        case.closed = event.seq
    elif outcome != "withdrawn":
        case.escalations = 0
        case.approved += data.get("covers", ())
        if wait.kind == "approval":
            case.shown = wait.seq
        for limit, amount in data.get("raise", {}).items():
            raised = state.periods[data["per"]].raised
            raised[limit] = raised.get(limit, 0) + amount
        if call and wait.kind in ("doubt", "timer", "capability"):
            call.lost = 0
            if outcome == "not_done":
                call.unsure, call.failures, call.interruptions = False, 0, 0


def cancel_requested(state: State, event: Event) -> None:
    state.cancel = event.seq


def turn_ended(state: State, event: Event) -> None:
    state.cancel, state.revisions = 0, {}
    state.cases = {of: case for of, case in state.cases.items() if of in state.calls}
    state.begin("turn")


def undo_requested(state: State, event: Event) -> None:
    state.undo = Undo(event.data["to"], event.seq)


def undo_started(state: State, event: Event) -> None:
    assert state.undo
    state.undo.started, state.undo.todo = event.seq, event.data["invert"][::-1]


def undo_finished(state: State, event: Event) -> None:
    state.undo = None
    turn_ended(state, event)


FOLDS: Final[dict[str, Callable[[State, Event], None]]] = {
    Type.SESSION_CREATED: session_created,
    Type.AGENT_SET: agent_set,
    Type.CALL_REQUESTED: call_requested,
    Type.CALL_REDIRECTED: call_redirected,
    Type.CALL_STARTED: call_started,
    Type.CALL_LOST: call_lost,
    Type.CALL_FINISHED: call_finished,
    Type.GATE_JUDGED: gate_judged,
    Type.GATE_REVIEWED: gate_reviewed,
    Type.WAIT_OPENED: wait_opened,
    Type.WAIT_CLOSED: wait_closed,
    Type.CANCEL_REQUESTED: cancel_requested,
    Type.TURN_ENDED: turn_ended,
    Type.UNDO_REQUESTED: undo_requested,
    Type.UNDO_STARTED: undo_started,
    Type.UNDO_FINISHED: undo_finished,
}
