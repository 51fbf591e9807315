"""What sessions cost, where their time went, and what went wrong."""

import math
from collections import Counter, defaultdict
from hashlib import sha256

from msgspec import Struct, field

from logos.events.data import Data
from logos.events.event import KIN, OWN, Event, Type, is_erased
from logos.events.values import CHARS_PER_TOKEN, canonical
from logos.history import reading
from logos.kernel.agent_index import AgentIndex
from logos.kernel.folds import FOLDS
from logos.kernel.state import MODEL_KINDS, Spend
from logos.session import Session, load
from logos.store import Store


class Spread(Struct):
    """Of `count` durations, in seconds."""

    count: int = 0
    total: float = 0.0
    p50: float | None = None
    p99: float | None = None


class Use(Struct):
    """Of one tool or model. `errors` counts attempts that failed, and `lost` those that ended with no result.

    A repeat got the same result for the same arguments as an earlier call in its session.
    """

    calls: int = 0
    errors: int = 0
    denied: int = 0
    lost: int = 0
    repeats: int = 0
    input: int = 0
    output: int = 0
    cached: int = 0
    usd: float = 0.0
    seconds: Spread = field(default_factory=Spread)
    tokens: int = 0  # With the estimates for attempts that were cut off.
    unpriced: int = 0


class Team(Struct):
    """`stability` is the share of `measured` steps at which a member's drift was under its board's limit.

    `pulses` counts them by reason. They cost `sync_tokens` of the members' context, at four characters a token.
    """

    children: int = 0
    measured: int = 0
    drift_mean: float | None = None
    drift_max: float | None = None
    stability: float | None = None
    pulses: dict[str, int] = {}
    sync_tokens: int = 0
    conflicts: int = 0


class Context(Struct):
    """Utilisation is a request's share of the window, where the agent has one. A fault is a call to `recall`.

    `latency` is how long requests waited for the pager or the summariser.
    """

    utilisation_mean: float | None = None
    utilisation_max: float | None = None
    evictions: int = 0
    page_ins: int = 0
    faults: int = 0
    full_text: int = 0  # Choices that were made without embeddings.
    latency: Spread = field(default_factory=Spread)


class Stats(Struct):
    """`latency` is the runtime's own share of each step: see docs/history.md. `estimated` and `unpriced` count steps.

    `calls` are those of `tools`. Checks, dry runs, probes, inverses and the steps of flows are `internal`.
    """

    sessions: int
    statuses: dict[str, int]
    events: int
    steps: int
    calls: int
    tokens: int
    estimated: int
    usd: float
    errors: int
    lost: int
    repeats: int
    models: dict[str, Use]
    tools: dict[str, Use]
    latency: Spread
    team: Team | None
    context: Context | None
    internal: dict[str, Use]
    unpriced: int
    seconds: float


class Call(Struct):
    name: str
    group: str
    args: bytes
    paging_since: float | None
    started: float = 0.0
    decided_in: float | None = None
    has_failed: bool = False


class Tally:
    def __init__(self) -> None:
        self.uses: dict[tuple[str, str], Use] = defaultdict(Use)
        self.seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.latencies: list[float] = []
        self.events = self.estimated = 0
        self.working = 0.0  # Seconds inside models and tools. A sub-agent's are those of its own calls.
        self.context, self.shares, self.waits = Context(), list[float](), list[float]()
        self._rosters: dict[str, AgentIndex] = {}
        self.team, self.measures = Team(), list[Data]()

    def add(self, store: Store, name: str) -> None:
        """A fork's past is its parent's, and is counted there."""
        inherited = reading.inherited(store, name)
        log = load(store, name, inherited)
        state = log.state
        agent = store.latest(name, "agent", inherited)
        index = self._index(log, log.read(agent)) if agent else None
        calls = {seq: self._requested(log.read(seq)) for seq, call in state.calls.items() if call.kind == "tool"}
        seen: set[bytes] = set()
        children: dict[str, tuple[tuple[str, str], float]] = {}  # Those at work: whose time it is, and since when.
        prompted: float | None = None  # When the input came that nothing has yet been done about.
        for event in reading.walk(store, name, inherited + 1):
            self.events += 1
            index = self._index(log, event) if event.type == Type.AGENT_SET else index
            if index:
                self._paging(event, index)
            data, call = event.data, calls.get(event.data.get("call", 0))
            before = state.own if call and call.group == "models" else None
            if fold := FOLDS.get(event.type):
                fold(state, event)
            if call and before:  # By the kernel's own count, so that this agrees with a session's usage.
                self._charge(self.uses["models", data.get("model", call.name)], before, state.own)
            if event.type == Type.CHILD_STARTED:
                use = ("internal", f"{data['agent']} (undo)") if "undo" in data else ("tools", data["agent"])
                children[data["session"]] = use, event.time
            elif event.type == Type.CHILD_REPORTED and (child := children.pop(data["session"], None)):
                self.seconds[child[0]].append(event.time - child[1])
            if event.type.startswith(("board.", "child.")):
                self._teamwork(event)
            if reading.is_input(event) or event.type == Type.WAIT_CLOSED:
                prompted = event.time
            if event.type == Type.CALL_REQUESTED and data["kind"] != "own":
                calls[event.seq] = self._requested(event)
            elif call is None:
                continue
            elif event.type == Type.CALL_STARTED:
                call.name, call.started = data.get("model", call.name), event.time
                call.decided_in, prompted = None if prompted is None else event.time - prompted, None
            elif event.type == Type.CALL_REDIRECTED:
                self.uses[call.group, call.name].calls -= 1
                call.name = data["name"]
                self.uses[call.group, call.name].calls += 1
            elif event.type == Type.CALL_LOST and data.get("reason") != "suspended":  # That one only waits.
                call.has_failed = data["outcome"] != "never_ran" and data.get("reason") not in (
                    "interrupted",
                    "cancelled",
                )
                self.uses[call.group, call.name].lost += 1
                self.uses[call.group, call.name].errors += call.has_failed
            elif event.type == Type.CALL_FINISHED and (data["status"] == "superseded" or "recorded" in data):
                self.uses[call.group, call.name].calls -= calls.pop(data["call"]).group != "models"
            elif event.type == Type.CALL_FINISHED:
                self._finished(calls.pop(data["call"]), event, seen)

    def _requested(self, event: Event) -> Call:
        """A call counts from here, but a model's step only once it is sent."""
        data, kind = event.data, event.data["kind"]
        group = "models" if kind in MODEL_KINDS else "tools" if kind == "tool" else "internal"
        name = f"{data['name']} ({kind})" if group == "internal" else data["name"]
        self.uses[group, name].calls += group != "models"
        args = canonical(event.content["args"]) if kind == "tool" else b""
        return Call(name, group, args, event.time if "need" in data else None)

    def _charge(self, use: Use, before: Spend, after: Spend) -> None:
        use.calls += after.steps - before.steps
        use.tokens += after.tokens - before.tokens
        use.usd += after.usd - before.usd

    def _index(self, log: Session, event: Event) -> AgentIndex:
        version = event.data["version"]
        return self._rosters.get(version) or self._rosters.setdefault(version, log.index_of(event))

    def _paging(self, event: Event, index: AgentIndex) -> None:
        context, data = self.context, event.data
        context.evictions += event.type == Type.CONTEXT_PAGED and "before" in data
        context.full_text += event.type.startswith("context.") and data.get("ranking") == "full text"
        context.page_ins += event.type == Type.CONTEXT_RECALLED
        if event.type == Type.CALL_REQUESTED:
            context.faults += data["name"] == index.recall.name
            if data["kind"] == "model" and index.window:
                self.shares.append(data["chars"] / CHARS_PER_TOKEN / index.window)

    def paging(self) -> Context | None:
        context, shares = self.context, self.shares
        if shares:
            context.utilisation_mean = round(sum(shares) / len(shares), 4)
            context.utilisation_max = round(max(shares), 4)
        context.latency = spread(self.waits)
        return None if context == Context() else context

    def _teamwork(self, event: Event) -> None:
        team, data = self.team, event.data
        team.children += event.type == Type.CHILD_STARTED and data["session"] == f"{event.session}{KIN}{event.cause}"
        team.conflicts += event.type == Type.BOARD_CONFLICTED
        if event.type == Type.BOARD_MEASURED:
            self.measures.append(data)
        elif event.type == Type.BOARD_SEEN and "chars" in data:
            team.pulses[data["reason"]] = team.pulses.get(data["reason"], 0) + 1
            team.sync_tokens += math.ceil(data["chars"] / CHARS_PER_TOKEN)

    def teamwork(self) -> Team | None:
        team, drifts = self.team, [measure["drift"] for measure in self.measures]
        if drifts:
            team.measured, team.drift_max = len(drifts), round(max(drifts), 4)
            team.drift_mean = round(sum(drifts) / len(drifts), 4)
            team.stability = round(sum(measure["stable"] for measure in self.measures) / len(drifts), 4)
        return None if team == Team() else team

    def _finished(self, call: Call, event: Event, seen: set[bytes]) -> None:
        data, use = event.data, self.uses[call.group, call.name]
        if call.paging_since is not None:
            self.waits.append(event.time - call.paging_since)
        use.errors += data["status"] in ("error", "unknown") and ("attempt" in data or not call.has_failed)
        use.denied += data["status"] in ("denied", "expired")
        if usage := data.get("usage"):
            use.input, use.output = use.input + usage["input"], use.output + usage["output"]
            use.cached, use.unpriced = use.cached + usage.get("cached", 0), use.unpriced + (usage.get("usd") is None)
            self.estimated += "estimated" in usage
        if call.args and call.started and not is_erased(event):
            key = sha256(canonical([call.name, call.args, event.content.get("value", event.content)])).digest()
            use.repeats += key in seen
            seen.add(key)
        if "seconds" in data:
            self.working += data["seconds"]
            self.seconds[call.group, call.name].append(data["seconds"])
            if call.decided_in is not None:
                self.latencies.append(max(0.0, call.decided_in + event.time - call.started - data["seconds"]))


def spread(seconds: list[float]) -> Spread:
    if not seconds:
        return Spread()
    ordered = sorted(seconds)
    p50, p99 = (round(ordered[math.ceil(share * len(ordered)) - 1], 6) for share in (0.5, 0.99))
    return Spread(len(ordered), round(sum(ordered), 6), p50, p99)


def stats(store: Store, sessions: reading.Names = None) -> Stats:
    names, tally = reading.chosen(store, sessions), Tally()
    for name in names:
        tally.add(store, name)
    groups: dict[str, dict[str, Use]] = {"models": {}, "tools": {}, "internal": {}}
    for (group, name), use in sorted(pair for pair in tally.uses.items() if pair[1] != Use()):
        use.seconds, use.usd, groups[group][name] = spread(tally.seconds[group, name]), round(use.usd, 9), use
    models, uses = groups["models"].values(), tally.uses.values()
    roots = [name for name in names if name == sessions or not (KIN in name or name.startswith(OWN))]
    return Stats(
        sessions=len(roots),
        statuses=dict(Counter(row.status for row in map(store.row, roots) if row)),
        events=tally.events,
        steps=sum(use.calls for use in models),
        calls=sum(use.calls for use in groups["tools"].values()),
        tokens=sum(use.tokens for use in models),
        estimated=tally.estimated,
        usd=round(sum(use.usd for use in models), 9),
        errors=sum(use.errors for use in uses),
        lost=sum(use.lost for use in uses),
        repeats=sum(use.repeats for use in uses),
        models=groups["models"],
        tools=groups["tools"],
        latency=spread(tally.latencies),
        team=tally.teamwork(),
        context=tally.paging(),
        internal=groups["internal"],
        unpriced=sum(use.unpriced for use in models),
        seconds=round(tally.working, 3),
    )
