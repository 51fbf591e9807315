"""Backtest: put each recorded call before the gate's own code, with other rules and budgets."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct, field
from msgspec.structs import replace

from logos.events.errors import UsageError
from logos.events.event import KIN, OWN, Event, Type, is_erased
from logos.events.spec import Budget, Rule
from logos.history import reading
from logos.kernel import budget, gate, provenance
from logos.kernel.agent_index import AgentIndex
from logos.kernel.state import DAY_SECONDS, MODEL_KINDS, OpenCall
from logos.session import Session, Stored
from logos.store import Store

REFUSALS: Final = ("denied", "expired", "cancelled", "interrupted", "stale")


class Saved(Struct):
    """Steps are model calls, and calls are tools'."""

    steps: int = 0
    calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0


class Stop(Struct):
    """The call that the event `seq` asked for. `by` is `rule:NAME`, `provenance` or `budget`. `action` is deny or ask.

    `ran` is false where something else stopped it at the time.
    """

    session: str
    seq: int
    tool: str | None
    args: Any
    by: str
    action: str
    why: str
    ran: bool = True


class Backtest(Struct):
    """`unjudged` calls had their arguments erased. `unpriced` steps count as free under a dollar budget."""

    sessions: int = 0
    calls: int = 0
    steps: int = 0
    stops: list[Stop] = []
    saved: Saved = field(default_factory=Saved)
    unjudged: int = 0
    unpriced: int = 0


class Under(Session):
    """A session whose logged tools are under other rules."""

    trial: "Trial"

    def index_of(self, event: Event) -> AgentIndex:
        key = event.data["version"], bool(self.state.parent)
        if key not in self.trial.indexes:
            spec = super().index_of(event).spec
            # As an ancestor's, since those may count the calls of tools that this agent never had.
            settings = replace(spec.settings, policy=[], inherited=[self.trial.policy])
            index = self.trial.indexes[key] = AgentIndex(replace(spec, settings=settings))
            budgets = [] if self.state.parent else self.trial.budgets  # A child's loans meet its root's.
            index.budgets, index.shared = [b for b in budgets if not b.by], [b for b in budgets if b.by]
            index.counts_dollars = False
        return self.trial.indexes[key]


class Trial:
    def __init__(self, store: Store, policy: list[Rule], budgets: list[Budget]) -> None:
        self._store, self.policy, self.budgets = store, policy, budgets
        self.indexes: dict[tuple[str, bool], AgentIndex] = {}
        self.found, self._totals = Backtest(), dict[str, float]()

    def run(self, name: str) -> None:
        self._session = session = Under(name, self._store, Stored(self._store) if KIN in name else None)
        session.trial, inherited = self, reading.inherited(self._store, name)
        self._stopped: set[int] = set()  # Calls that would not have been made.
        self._held = ""  # The period for the rest of which a budget would have held the session.
        judged: set[int] = set()
        self.found.sessions += KIN not in name and not name.startswith(OWN)
        for event in reading.walk(self._store, name):
            session.now = event.time
            call = subject(session, event) if event.seq > inherited else None
            if self._held == "day" and event.time // DAY_SECONDS != session.state.day:
                self._held = ""
            if call and call.seq not in judged and event.type != Type.CALL_LOST:
                judged.add(call.seq)
                self._judge(call, event)
            stopped = call is not None and call.seq in self._stopped
            spent = replace(session.state.spent, calls=dict(session.state.spent.calls)) if stopped else None
            before = budget.contribution(session) if session.is_sharing and event.seq > inherited else None
            session.fold(event)
            if spent:  # What would not have happened counts against no later limit.
                self._save(session.state.spent, spent)
                session.state.spent = spent
            if event.type == Type.WAIT_CLOSED:  # What a person added was added to another budget.
                for period in session.state.periods.values():
                    period.raised = {}
            elif event.type == Type.TURN_ENDED and self._held == "turn":
                self._held = ""
            if before is not None and not stopped and event.type not in (Type.WAIT_CLOSED, Type.SESSION_FORKED):
                budget.charge(session, event, before)
            session.committed()
            session.charges = self._totals  # Sessions are taken one after another, oldest first.

    def _save(self, after: Any, before: Any) -> None:
        saved = self.found.saved
        saved.steps += after.steps - before.steps
        saved.calls += sum(after.calls.values()) - sum(before.calls.values())
        saved.tokens += after.tokens - before.tokens
        saved.usd = round(saved.usd + after.usd - before.usd, 9)
        saved.seconds = round(saved.seconds + after.seconds - before.seconds, 6)

    def _judge(self, call: OpenCall, event: Event) -> None:
        session = self._session
        ran = event.data.get("status") not in REFUSALS
        is_step, is_loan = call.kind in MODEL_KINDS and event.type == Type.CALL_STARTED, "lent" in event.data
        if not (call.kind == "tool" or is_step or is_loan):
            return None
        self.found.calls += call.kind == "tool"
        self.found.steps += is_step
        if self._held:
            return self._stopped.add(call.seq)
        if not is_step and is_erased(session.read(call.args or call.seq)):
            self.found.unjudged += call.kind == "tool"
            return None
        tool, args = (call.name, session.args(call)) if call.kind == "tool" else (None, None)
        if tool and not self._passes(call, args, ran):
            return None
        self.found.unpriced += is_step and "usd" not in event.data and any(b.usd is not None for b in self.budgets)
        budgets = [*session.index.budgets, *session.index.shared]
        if ran and (short := budget.overrun(session, call, event.data if is_step else {}, budgets)):
            why = short[0].partition(" Approving")[0]
            self.found.stops.append(Stop(session.name, call.seq, tool, args, "budget", "ask", why))
            self._stopped.add(call.seq)
            self._held = short[1]["per"]
        return None

    def _passes(self, call: OpenCall, args: Any, ran: bool) -> bool:
        """Whether a call would have got as far as the budget. Where a person is asked, they are taken to approve."""
        session = self._session
        tool = session.index.tools.get(call.name)
        if tool is None or session.index.misfit(tool.schema, args):
            return False
        is_traced = call.traced or not (session.index.asks_origins or provenance.is_guarded(session, call, tool))
        found = None if is_traced else provenance.doubtful(session, tool, args)
        for by, verdict in gate.rulings(session, tool, args, replace(call, counts=0), found).items():
            if verdict.action != "allow":
                rule = by if by == "provenance" else f"rule:{by.split(':', 2)[2]}"
                self.found.stops.append(
                    Stop(session.name, call.seq, tool.name, args, rule, verdict.action, verdict.why, ran)
                )
            if verdict.action == "deny":
                self._stopped.add(call.seq)
        return call.seq not in self._stopped


def subject(session: Session, event: Event) -> OpenCall | None:
    """The call that an event begins, loses or ends. One that the core serves may begin with a wait."""
    if event.type in (Type.CALL_STARTED, Type.CALL_LOST, Type.CALL_FINISHED):
        return session.state.calls[event.data["call"]]
    return session.state.calls.get(event.data["of"]) if "serves" in event.data else None


def backtest(
    store: Store, policy: Sequence[Rule], budgets: Sequence[Budget], sessions: reading.Names = None
) -> Backtest:
    if not policy and not budgets:
        raise UsageError("There is nothing to test. Give a policy or a budget.")
    trial = Trial(store, list(policy), list(budgets))
    for name in reading.chosen(store, sessions):
        trial.run(name)
    return trial.found
