"""What the kernel knows of a session: open items and counters, folded from `data` alone."""

from typing import Final, Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from logos.events.data import Amounts, CallKind, Effect, WaitKind
from logos.events.event import Event

MODEL_KINDS: Final = ("model", "critic", "summary")
UNRECEIPTED: Final = (*MODEL_KINDS, "driver", "value")  # They have no effect, and when in doubt are made again.
EFFECT_KINDS: Final = ("tool", "settle")  # The calls whose results can stand for an effect.
IntentStatus = Literal["running", "unknown", "not_done", "settled", "done", "closed"]
STATUSES: Final = get_args(IntentStatus)
DAY_SECONDS: Final = 86400


class OpenCall(Struct, omit_defaults=True):
    seq: int
    kind: CallKind
    name: str
    time: float
    effect: Effect = "read"
    of: int = 0  # The event that this call is about.
    caller: int | str = 0  # The flow that made it or an outside caller's token, where the model did not.
    within: int = 0  # The call whose function made it.
    again: int = 0  # The first call that it takes the place of, whose own calls it inherits.
    is_idle: bool = False  # The driver that made it is not waiting for it.
    child: str = ""  # The session that asked for it, where another did.
    args: int = 0  # The event that holds its arguments, where a redirection has changed them.
    is_edited: bool = False  # By the person who approved it.
    served: bool = False  # Its wait is its work, and the answer to that is its result.
    attempt: int = 0
    started: int = 0  # The event that began the attempt in flight.
    receipt: str = ""
    lost: int = 0  # The event that ended the last attempt, until that is dealt with.
    saved: int = 0  # The event that holds its before-image.
    unsure: bool = False  # An attempt may have had its effect.
    failures: int = 0
    interruptions: int = 0
    asked: str = ""  # The tool that was asked for, if the call has been redirected.
    key: str = ""  # Where it is, or may come to be, another than the session would give it.
    seen: int = 0  # The version of its intent that it knows.
    matched: int = 0  # The last event that said what came before it, and
    counts: int = 0  # the last that counted its tree's calls.
    traced: int = 0  # The event that says which of its values are not accounted for.
    is_moot: bool = False  # Its answer will not be acted on: it was asked too early, or a write has come between.
    is_rival: bool = False  # Another tree had an attempt under its key in flight, and so has the effect to undo.
    counted: str = ""  # The tool under which it has been counted.
    model: str = ""
    tokens: int = 0  # Reserved, as is `usd`.
    usd: float = 0.0


class Intent(Struct, omit_defaults=True):
    """The attempts under one key, kept from the moment that one of them ends unseen. Numbers are seqs.

    An attempt is `running`, and then `unknown`. The intent may be found `not_done`, or `settled` as having happened.
    It is `done` once an asker has the result, and `closed` once it has been refused by its tool, or undone.
    """

    tool: str
    asked: str
    call: int
    began: float
    attempts: int
    args: int
    status: IntentStatus
    event: int = 0  # The last that changed it.
    first: int = 0  # The first. Calls that were asked for before that are not a reaction to it.
    saved: int = 0
    result: int = 0
    ended: float = 0.0  # When its last attempt did, unless a person has said that it did not happen.
    lost: bool = False  # A reply was lost, as opposed to the tool raising an error of its own.
    is_copy: bool = False  # Of another session's.
    repeats: int = 0  # Attempts of a write that a person let another follow, with their outcome still unknown.

    @property
    def version(self) -> int:
        """It only ever grows, so sessions can tell whose knowledge is the later."""
        return self.attempts * len(STATUSES) + STATUSES.index(self.status)

    @property
    def is_unsettled(self) -> bool:
        return self.status in ("running", "unknown")

    @property
    def is_open(self) -> bool:
        """Whether asking for the same again belongs to it."""
        return self.status not in ("done", "closed")


class OpenWait(Struct, omit_defaults=True):
    seq: int
    kind: WaitKind
    of: int
    until: float | None = None
    brief: bool = False  # So short that the session still counts as running.
    is_open: bool = False  # Its call has an attempt in flight, of which nothing is heard.
    settling: bool = False  # A pause in finding out about a write.


class GateState(Struct, omit_defaults=True):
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
    delegated: int = 0  # The steps that were its children's.
    unpriced: int = 0  # The steps whose cost is not known.

    def amounts(self) -> Amounts:
        calls = {f"calls.{name}": count for name, count in self.calls.items()}
        return {name: getattr(self, name) for name in ("steps", "tokens", "usd", "seconds", "unpriced")} | calls

    def amount(self, limit: str) -> float:
        return self.calls.get(limit[6:], 0) if limit.startswith("calls.") else float(getattr(self, limit))

    def charge(self, amounts: Amounts) -> None:
        """Add what a child has borrowed or spent. What it gives back is negative."""
        for limit, amount in amounts.items():
            if limit.startswith("calls."):
                self.calls[limit[6:]] = self.calls.get(limit[6:], 0) + int(amount)
            else:
                setattr(self, limit, getattr(self, limit) + (amount if limit in ("usd", "seconds") else int(amount)))
        self.delegated += int(amounts.get("steps", 0))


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
    has_probed: bool = False


class State(Struct):
    seq: int = 0
    id: str = ""
    ids: list[tuple[int, str]] = []  # Those that it had before a fork or an import, each with the event that ended it.
    agent: str = ""
    version: str = ""
    spec: int = 0
    handed: str = ""  # The agent that the conversation was last passed to, and
    is_handing: bool = False  # whether that one has yet to take over.
    untrusted: int = 0  # The first event with outside text.
    erased: int = 0  # The last erasure.
    has_begun: bool = False  # The turn has made an attempt.
    vars: int = 1  # The event that holds them: the first, or what an erasure has left of them.
    calls: dict[int, OpenCall] = {}
    waits: dict[int, OpenWait] = {}
    gates: dict[int, GateState] = {}
    closed: dict[int, str] = {}
    intents: dict[str, Intent] = {}  # By key.
    revisions: dict[str, int] = {}
    spent: Spend = field(default_factory=Spend)
    inherited: Spend = field(default_factory=Spend)  # Of that, what a fork has from its parent or its recording.
    periods: dict[str, Period] = field(default_factory=lambda: {p: Period() for p in ("turn", "session", "day")})
    failed_turn: Period | None = None  # What the last turn had, for as long as it can be resumed.
    day: int = 0
    chars: int = 0  # The size of the last model request.
    output_tokens: int = 0
    step_usd: float | None = 0.0  # What a driver's last model call cost, if that is known.
    driver: int = 0  # The open call whose attempts are the runs of the turn's code.
    cancel: int = 0  # The request, until its turn has ended.
    undo: Undo | None = None
    ending: dict[int, int] = {}  # Flows that are over, each with the event before which its calls are given up.
    forked: int = 0
    own_after: int = 0  # Effects before this fork, or this import beside its original, are another session's.
    rehearsal: bool = False
    scoped: list[str] = []  # The vars outside of which it shares nothing.
    case: str = ""  # In an evaluation, the session that this one rehearses, and
    lag: float = 0.0  # how long ago that was where this one has got to. Rules see that time.
    parent: str = ""
    lent: Amounts = {}  # What its parent has been charged for it.
    children: dict[str, bool] = {}  # Those at work, and whether each has been told to stop.
    charged: dict[str, dict[str, int]] = {}  # The calls of each child that `spent` includes.

    @property
    def stop(self) -> int:
        """The request to cancel or to undo that is being carried out, or 0."""
        return self.cancel or (self.undo.requested if self.undo else 0)

    @property
    def own(self) -> Spend:
        """What it has cost. A fork's budgets count its parent's past too, but that was paid for there."""
        spent, had = self.spent, self.inherited
        unpriced = spent.unpriced - had.unpriced
        return Spend(spent.steps - had.steps, spent.tokens - had.tokens, spent.usd - had.usd, unpriced=unpriced)

    def key(self, call: OpenCall) -> str:
        return call.key or f"{self.id}-{call.seq}"

    def key_of(self, result: Event) -> str:
        id = next((id for until, id in self.ids if result.seq < until), self.id)
        return str(result.data.get("key") or f"{id}-{result.data['call']}")

    def gate(self, of: int) -> GateState:
        return self.gates.get(of) or self.gates.setdefault(of, GateState())

    def begin(self, period: str) -> None:
        self.periods[period] = Period(replace(self.spent, calls=dict(self.spent.calls)))

    def date(self, time: float) -> None:
        if (day := int(time // DAY_SECONDS)) != self.day:
            self.day = day
            self.begin("day")

    def count(self, call: OpenCall) -> None:
        if call.counted != call.name:
            call.counted = call.name
            self.spent.calls[call.name] = self.spent.calls.get(call.name, 0) + 1
