"""Budgets are folds. A call's cost is reserved before it starts and corrected when it ends."""

from collections.abc import Iterator
from typing import Any, Final

from logos.events.data import Amounts, Data, Opened
from logos.events.spec import Budget, ModelSpec
from logos.kernel import waits
from logos.kernel.agent_index import OWN_STEPS, limits
from logos.kernel.session_log import SessionLog
from logos.kernel.state import CHARS_PER_TOKEN as CHARS_PER_TOKEN
from logos.kernel.state import DAY_SECONDS, MODEL_KINDS, OpenCall, Period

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


def needs(log: SessionLog, call: OpenCall, reserve: Data) -> Amounts:
    """What a call would add to the spend, with what the calls in flight have reserved."""
    if call.kind == "own":  # A child's loan.
        found = {"seconds": 0.0, **log.args(call)}
    elif call.kind in MODEL_KINDS:
        found = {"seconds": 0, "steps": call.attempt == 0, "tokens": reserve["tokens"], "usd": reserve.get("usd", 0.0)}
    else:
        return {"seconds": 0} if call.counted == call.name else {"seconds": 0, f"calls.{call.name}": 1}
    for other in log.state.calls.values():
        if other.tokens:
            found |= {name: found[name] + getattr(other, name) for name in ("tokens", "usd") if name in found}
    return found


def demands(
    log: SessionLog, call: OpenCall, budget: Budget, reserve: Data
) -> Iterator[tuple[str, float, float, float]]:
    """For each limit that binds this call: its name, its size, what is allowed, and what the call would make it."""
    state = log.state
    spent, period = state.spent, state.periods[budget.per]
    if budget is OWN_STEPS:
        if call.kind in MODEL_KINDS:
            steps = spent.steps - spent.delegated - period.base.steps + period.base.delegated + (call.attempt == 0)
            yield "steps", budget.steps or 0, (budget.steps or 0) + period.raised.get("steps", 0), steps
        return
    if budget.per == "day" and log.now // DAY_SECONDS != state.day:
        period = Period(spent)
    needed = needs(log, call, reserve)
    for name, size in limits(budget).items():
        if name in needed:
            total = spent.amount(name) - period.base.amount(name) + needed[name]
            yield name, size, size + period.raised.get(name, 0), total


def is_tight(log: SessionLog, call: OpenCall, model: ModelSpec) -> bool:
    """Whether this call on this model would pass a soft limit."""
    reserve = estimate(log, call, model)
    return any(
        total > allowed * budget.soft
        for budget in log.index.budgets
        for _, _, allowed, total in demands(log, call, budget, reserve)
    )


def shortfall(log: SessionLog, call: OpenCall, reserve: Data) -> tuple[str, Opened] | None:
    """Why the call does not fit a budget, and what approving it would grant."""
    index = log.index
    if reserve and "usd" not in reserve and index.counts_dollars and UNPRICED not in log.state.gate(call.seq).approved:
        why = f"The price of {reserve['model']} is unknown, so it cannot be held to a dollar budget."
        where = "`price=(IN, OUT)` on the session" if call.caller else "`price = [IN, OUT]` in its options"
        way = f"Give it a price ({where}) and resume, or approve this one call."
        return f"{why} {way}", {"covers": [UNPRICED]}
    for budget in index.budgets:
        for name, size, allowed, total in demands(log, call, budget, reserve):
            if total > allowed + 1e-12:
                amount = max(size, total - allowed)
                cause = "calls have taken" if name == "seconds" else "this call would make it"
                why = f"The {budget.per}'s budget for {name} is {allowed:.8g}, and {cause} {total:.8g}."
                data: Opened = {"per": budget.per, "raise": {name: amount}}
                if budget.per == "day":
                    data["until"] = (log.now // DAY_SECONDS + 1) * DAY_SECONDS
                return f"{why} Approving adds {amount:.8g}.", data
    return None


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
    if shortfall(log, call, estimate(log, call, model) if model else {}) is None:
        waits.close(log, log.state.waits[log.state.gate(call.seq).wait], "retry", log.state.spec)
