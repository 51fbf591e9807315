"""The fields that an event's `data` can have, and the words that they can hold. docs/log.md says which event has which.

Only the type checker sees `Data`. At run time it is a plain dict, so that an event is stored, hashed and read back
exactly as it was written, by whichever release.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

CallKind = Literal[
    "model", "critic", "summary", "tool", "check", "probe", "settle", "rehearse", "undo",
    "notify", "service", "step", "own", "driver", "value"
]  # fmt: skip
WaitKind = Literal[
    "approval", "question", "doubt", "budget", "capability", "timer", "event", "site", "child", "reply", "loan",
    "throttle"
]  # fmt: skip
Effect = Literal["read", "idempotent", "write"]
CallStatus = Literal[
    "ok", "error", "unknown", "not_done", "overflow", "denied", "expired", "stale", "cancelled",
    "interrupted", "superseded", "conflict", "repeat"
]  # fmt: skip
Status = Literal["running", "waiting", "done", "failed", "cancelled", "undone"]
Loss = Literal["never_ran", "unavailable", "in_doubt", "raised", "retry", "refused"]  # How an attempt was lost.
Outcome = Literal[
    "approved", "denied", "answered", "done", "not_done", "retry", "dead", "lent",
    "elapsed", "escalated", "expired", "withdrawn"
]  # fmt: skip

Amounts = dict[str, float]  # Spend by the name of its limit: steps, tokens, usd, seconds or calls.TOOL.


# Where a field means one thing in one event and another elsewhere, it is `Any`.
Sent = TypedDict("Sent", {"from": str}, total=False)
Raising = TypedDict("Raising", {"raise": Amounts, "per": str, "shared_by": str, "covers": list[str]}, total=False)


class Created(TypedDict, total=False):
    agent: str
    parent: str
    rehearsal: bool
    case: str
    lag: float
    scoped: list[str]


class Proposed(TypedDict, total=False):
    """What a `call.requested` may say of who asked, and when."""

    caller: Any
    number: int
    since: Any
    early: bool
    rewords: list[int]  # Calls whose outside caller gave up waiting for them.
    follows: int  # What a driver had last been given when it asked.
    within: int  # The call whose function asked.
    again: int  # The first call that this one takes the place of.
    approval: bool  # Its driver wants a person to approve it.
    checkpointed: bool  # Its driver keeps a place of its own, and may go on from there.


class Requested(Proposed, Sent, total=False):
    effect: Effect
    model: str
    said: int  # The message that a driver's model call answers.
    of: int
    key: str
    wait: int
    depth: int
    starts: list[list[Any]]
    count: int
    results: list[int]
    chars: int
    base: int
    window: int
    repeats: Any
    through: int
    need: str
    reason: str
    scope: str
    cites: list[Any]
    promoted: str
    first: int
    start: int
    last: int
    earlier: int
    limit: int
    room: int
    excluded: list[int]


class Ended(TypedDict, total=False):
    """What is known of an attempt, however it ended."""

    attempt: int
    seconds: float
    reason: str
    after: float
    streamed: bool
    saved: bool
    usage: dict[str, Any]


class Finished(Ended, total=False):
    found: bool
    shared: bool
    told: bool
    recorded: int
    rehearsed: bool
    rejected: bool
    checked: bool
    model: str
    untrusted: bool
    due: float
    event: int
    child: str
    claims: list[str]
    message: int
    to: Any
    lent: Amounts
    loaded: list[str]
    member: str
    watch: list[str]


class Opened(Raising, total=False):
    until: float | None
    expires: bool
    assignee: str
    brief: bool
    serves: bool
    settling: bool
    running: bool
    site: str
    session: str
    children: list[str]
    type: str


class SessionData(Created, total=False):
    id: str
    format: int
    live: bool
    renew: bool
    events: list[list[int]]
    name: str
    version: Any
    on: list[str]
    mute: bool
    priority: int
    answer: int
    unasked: bool
    entry: bool
    handed: bool
    turn: Any
    blocks: bool


class CallData(Requested, Finished, total=False):
    call: int
    args: int
    receipt: str
    tokens: int
    usd: float
    attempts: int
    busy: bool
    like: list[list[Any]]
    far: bool
    rival: bool
    same: dict[str, Any]
    dropped: int


class GateData(Opened, total=False):
    by: str
    about: str | None
    action: Literal["allow", "ask", "deny", "revise"]
    calls: dict[str, dict[str, int]]
    confidence: float
    override: bool
    edited: bool
    sources: list[list[Any]]
    soft: bool
    amount: float


class UndoData(TypedDict, total=False):
    invert: list[int]
    irreversible: list[int]
    unknown: list[int]
    failed: Any
    plan: int
    undo: bool


class ContextData(TypedDict, total=False):
    before: int
    previous: int
    evicted: int
    pins: list[int]
    goals: list[int]
    slices: list[dict[str, Any]]
    passages: list[list[int]]
    memories: list[str]
    ranking: str
    recall: bool
    why: str


class FlowData(TypedDict, total=False):
    flow: int
    step: int
    match: list[str]
    more: bool
    workflow: bool
    batch: int
    caused: bool
    state: bool
    new: bool
    removed: bool
    source: str
    target: str
    fork: str
    changes: int


class TeamData(TypedDict, total=False):
    spent: Amounts
    unheard: list[int]  # The loans that a child had stopped waiting for. Only its report has this, and no log.
    versions: dict[str, int]
    changed: int
    drift: float
    threshold: float
    stable: bool
    conflict: int
    kept: str
    anchor: bool


if TYPE_CHECKING:
    import typing_extensions

    class Data(
        SessionData, CallData, GateData, UndoData, ContextData, FlowData, TeamData, typing_extensions.TypedDict,
        total=False, closed=True,
    ):  # fmt: skip
        kind: CallKind | WaitKind
        status: CallStatus | Status
        outcome: Loss | Outcome
else:
    Data = dict[str, Any]


def extended(data: Data, more: Mapping[Any, object]) -> Data:
    """A flag is stored only where it is set."""
    found = dict(data)
    for key, value in more.items():
        if value is not False:
            found[key] = value
    return cast("Data", found)
