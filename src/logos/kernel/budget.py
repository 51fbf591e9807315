"""Budgets are folds. A call's cost is reserved before it starts and corrected when it ends."""

from collections.abc import Iterator
from typing import Any, Final, cast

from logos.events.data import Amounts, Data, Opened, extended
from logos.events.event import Event, Type
from logos.events.spec import Budget, ModelSpec
from logos.events.values import CHARS_PER_TOKEN
from logos.kernel import waits
from logos.kernel.agent_index import OWN_STEPS, limits
from logos.kernel.session_log import Consulted, SessionLog
from logos.kernel.state import DAY_SECONDS, MODEL_KINDS, OpenCall, Period
from logos.kernel.throttles import digest

FIRST_OUTPUT_TOKENS: Final = 100
CRITIC_CHARS: Final = 60_000  # The most of a conversation that a critic is shown.
UNPRICED: Final = "budget:unpriced"
EVALUATION: Final = "budget:evaluation"  # Its runs share one budget, so each step of theirs waits for its share.


def price(model: ModelSpec, input: int, output: int) -> float:
    return (input * model.price.input + output * model.price.output) / 1e6 if model.price else 0.0


def estimate(log: SessionLog, call: OpenCall, model: ModelSpec) -> Data:
    """What to reserve for a model call: its request, and a reply as long as the last one."""
    input, output = input_tokens(log, call), log.state.output_tokens or FIRST_OUTPUT_TOKENS
    reserve: Data = {"model": model.name, "tokens": input + output}
    if (
        call.caller and not model.price
    ):  # A driver's request is out of sight, and is taken to cost what its last one did.
        return reserve if log.state.step_usd is None else reserve | {"usd": log.state.step_usd}
    return reserve | {"usd": price(model, input, output)} if model.price else reserve


def input_tokens(log: SessionLog, call: OpenCall) -> int:
    chars = min(log.state.chars, CRITIC_CHARS) if call.kind == "critic" else log.state.chars
    return chars // CHARS_PER_TOKEN + 1


def measure(log: SessionLog, call: OpenCall, reported: dict[str, Any] | None, reply_chars: int) -> dict[str, Any]:
    """The usage to log for a reply: the provider's figures where they are credible, else estimates."""
    expected = input_tokens(log, call)
    usage: dict[str, Any] = {"input": 0, "output": 0, **(reported or {})}
    usage |= {key: 0 for key in ("input", "output", "usd") if (usage.get(key) or 0) < 0}  # Nothing earns budget.
    if not usage["input"] and not usage["output"]:
        usage |= {"input": expected, "output": reply_chars // CHARS_PER_TOKEN + 1, "estimated": True}
    elif call.kind == "model" and not call.caller and expected > 2000 and usage["input"] < expected // 3:
        usage["expected"] = expected  # The provider has probably cut the request short.
    model = log.model_of(call) if call.caller else log.index.models.get(call.model)
    if model and model.price and (call.caller or usage.get("usd") is None):
        usage["usd"] = price(model, usage["input"], usage["output"])
    return usage


def wants(log: SessionLog, call: OpenCall, reserve: Data) -> Amounts:
    """What a call would add to the spend."""
    if call.kind == "own":  # A child's loan.
        return {"seconds": 0.0, **log.args(call)}
    if call.kind in MODEL_KINDS:
        return {"seconds": 0, "steps": call.attempt == 0, "tokens": reserve["tokens"], "usd": reserve.get("usd", 0.0)}
    return {"seconds": 0} if call.counted == call.name else {"seconds": 0, f"calls.{call.name}": 1}


def reserved(log: SessionLog, name: str) -> float:
    return sum(getattr(call, name) for call in log.state.calls.values()) if name in ("tokens", "usd") else 0


def needs(log: SessionLog, call: OpenCall, reserve: Data) -> Amounts:
    """The same, with what the calls in flight have reserved."""
    return {name: amount + reserved(log, name) for name, amount in wants(log, call, reserve).items()}


def share(budget: Budget, name: str) -> str:
    """Budgets that agree in this add to one total, whichever agents have them."""
    return f"{budget.by} {'day' if budget.per == 'day' else 'ever'} {name}"


def total_key(log: SessionLog, budget: Budget, name: str) -> str:
    day = log.now // DAY_SECONDS * (budget.per == "day")
    return digest([share(budget, name), log.vars.get(budget.by), day])


def contribution(log: SessionLog) -> Amounts:
    """What the session has spent and reserved, under the key of each shared total that it adds to."""
    index = log.index
    return {
        total_key(log, budget, name): log.state.spent.amount(name) + reserved(log, name)
        for budget in index.shared
        for name in limits(budget)
        if share(budget, name) not in index.settings.charged
    }


def is_free(log: SessionLog, cause: int | None, data: Data) -> bool:
    """What a fork inherits, is answered from a recording, or only rehearses, neither costs nor refunds its tenant."""
    return "recorded" in data or "rehearsed" in data or cause == log.state.forked


def charge(log: SessionLog, event: Event, before: Amounts) -> None:
    """Note what an event has added to the shared totals. What a person adds to a limit is a total of its own."""
    added = {key: amount - before.get(key, 0) for key, amount in contribution(log).items()}
    if event.type == Type.WAIT_CLOSED and "shared_by" in event.data:
        budget = Budget(by=event.data["shared_by"], per="day" if event.data["per"] == "day" else "session")
        added |= {total_key(log, budget, f"+{name}"): amount for name, amount in event.data["raise"].items()}
    for key, amount in added.items():
        log.charges[key] = log.charges.get(key, 0) + amount


def demands(
    log: SessionLog, call: OpenCall, budget: Budget, reserve: Data
) -> Iterator[tuple[str, float, float, float]]:
    """For each limit that binds this call: its name, its size, what is allowed, and what the call would make it."""
    state = log.state
    if budget.by:
        wanted = wants(log, call, reserve)
        for name, size in ((name, size) for name, size in limits(budget).items() if name in wanted):
            adds = wanted[name]
            if share(budget, name) in log.index.settings.charged:  # The total has its loans already.
                adds += state.spent.amount(name) + reserved(log, name) - state.lent.get(name, 0)
                if adds <= 1e-9:
                    continue
            used, raised = (log.total(total_key(log, budget, sign + name)) for sign in ("", "+"))
            yield name, size, size + raised, used + adds
        return
    spent, period = state.spent, state.periods[budget.per]
    if budget is OWN_STEPS:
        if call.kind in MODEL_KINDS:
            steps = spent.steps - spent.delegated - period.base.steps + period.base.delegated + (call.attempt == 0)
            yield "steps", budget.steps or 0, (budget.steps or 0) + period.raised.get("steps", 0), steps
        return
    if budget.per == "day" and log.now // DAY_SECONDS != state.day:
        period = Period(spent)
    wanted = wants(log, call, reserve)
    for name, size in limits(budget).items():
        if name in wanted:
            total = spent.amount(name) - period.base.amount(name) + (wanted[name] + reserved(log, name))
            yield name, size, size + period.raised.get(name, 0), total


def is_tight(log: SessionLog, call: OpenCall, model: ModelSpec, sharing: bool) -> bool:
    """Whether this call on this model would pass a soft limit."""
    reserve = estimate(log, call, model)

    def passes(budgets: list[Budget]) -> bool:
        found = ((budget, demand) for budget in budgets for demand in demands(log, call, budget, reserve))
        return any(total > allowed * budget.soft for budget, (_, _, allowed, total) in found)

    def find() -> Consulted | None:
        return ({"call": call.seq, "soft": True}, None) if passes(log.index.shared) else None

    return passes(log.index.budgets) or bool(
        sharing and log.is_sharing and log.consult(Type.GATE_EXCEEDED, call.seq, find, lambda data: "soft" in data)
    )


def shortfall(log: SessionLog, call: OpenCall, reserve: Data, sharing: bool = True) -> tuple[str, Opened] | None:
    """Why the call does not fit a budget, and what approving it would grant."""
    index = log.index
    if reserve and "usd" not in reserve and index.counts_dollars and UNPRICED not in log.state.gate(call.seq).approved:
        why = f"The price of {reserve['model']} is unknown, so it cannot be held to a dollar budget."
        where = "`price=(IN, OUT)` on the session" if call.caller else "`price = [IN, OUT]` in its options"
        way = f"Give it a price ({where}) and resume, or approve this one call."
        return f"{why} {way}", {"covers": [UNPRICED]}
    return overrun(log, call, reserve, index.budgets) or (
        shared_overrun(log, call, reserve) if sharing and log.is_sharing else None
    )


def overrun(log: SessionLog, call: OpenCall, reserve: Data, budgets: list[Budget]) -> tuple[str, Opened] | None:
    for budget in budgets:
        for name, size, allowed, total in demands(log, call, budget, reserve):
            if total > allowed + 1e-9:
                amount = max(size, total - allowed)
                cause = "calls have taken" if name == "seconds" else "this call would make it"
                whose = f"This {budget.by}'s{' daily' * (budget.per == 'day')}" if budget.by else f"The {budget.per}'s"
                why = f"{whose} budget for {name} is {allowed:.8g}, and {cause} {total:.8g}."
                data: Opened = {"per": budget.per, "raise": {name: amount}}
                if budget.by:
                    data["shared_by"] = budget.by
                if budget.per == "day":
                    data["until"] = (log.now // DAY_SECONDS + 1) * DAY_SECONDS
                return f"{why} Approving adds {amount:.8g}.", data
    return None


def shared_overrun(log: SessionLog, call: OpenCall, reserve: Data) -> tuple[str, Opened] | None:
    def find() -> Consulted | None:
        found = overrun(log, call, reserve, log.index.shared)
        return found and (extended({"call": call.seq}, found[1]), {"why": found[0]})

    event = log.consult(Type.GATE_EXCEEDED, call.seq, find, lambda data: "soft" not in data)
    if event is None:
        return None
    return event.content["why"], cast(Opened, {key: value for key, value in event.data.items() if key != "call"})


def affords(log: SessionLog, call: OpenCall, reserve: Data) -> bool:
    """Whether the call fits every budget. If not, the session waits for a person to raise the limit."""
    short = shortfall(log, call, reserve)
    if reserve and log.state.case and not short and EVALUATION not in log.state.gate(call.seq).approved:
        short = "The evaluation has yet to allow this step.", {"covers": [EVALUATION], "until": None}
    if short:
        waits.open_wait(log, "budget", call.seq, short[0], **short[1])
    return short is None and (not log.state.parent or borrow(log, call, reserve))


def borrow(log: SessionLog, call: OpenCall, reserve: Data) -> bool:
    """Whether its parent has lent enough for this call. If not, it is asked, so a whole tree keeps to one ledger."""
    state, needed = log.state, needs(log, call, reserve)
    wanted = {
        name: round(state.spent.amount(name) + needed[name] - state.lent.get(name, 0), 12)
        for name in log.index.settings.borrows
        if name in needed
    }
    if all(amount <= 1e-9 for amount in wanted.values()):
        return True
    if all(wait.kind != "loan" for wait in state.waits.values()):
        waits.ask(log, call, state.parent, "loan", wanted)
    return False


def lend(log: SessionLog, call: OpenCall, _: object) -> None:
    """Serve a child's request for a loan, which passes this session's budgets like a call of its own."""
    if affords(log, call, {}):
        log.finish(call, "ok", {}, lent=log.args(call))


def reconsider(log: SessionLog, call: OpenCall, model: ModelSpec | None) -> None:
    """End a call's wait for its budget, if it fits now."""
    is_shared = "shared_by" in log.read(log.state.gate(call.seq).wait).data  # Looking again would log an event.
    if is_shared or shortfall(log, call, estimate(log, call, model) if model else {}, sharing=False) is None:
        waits.close(log, log.state.waits[log.state.gate(call.seq).wait], "retry", log.state.spec)
