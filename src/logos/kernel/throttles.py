"""Limits on how many calls run at once and how often they begin. A call that is held back waits, and holds nothing."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Final

from logos.events.event import Type, root_of
from logos.events.spec import INHERITED, Throttle
from logos.events.values import canonical, whole_numbers
from logos.kernel import waits
from logos.kernel.session_log import Claim, Consulted, SessionLog
from logos.kernel.state import MODEL_KINDS, OpenCall

SESSION: Final = 0  # In place of a call, for the slot that a session has for as long as it is at work.


def admit(log: SessionLog, call: OpenCall, model: str = "") -> bool:
    """Whether an attempt may begin now. If not, it waits for its turn."""

    def find() -> Consulted | None:
        first = log.others.acquire(log.name, wanted, log.now) if log.others else None
        return ({"kind": "throttle", "of": call.seq, "brief": True}, {"why": first.why}) if first else None

    wanted = claims(log, call, model.rpartition(INHERITED)[2]) if log.index.is_throttled else []
    return not (wanted and log.consult(Type.WAIT_OPENED, call.seq, find, lambda data: data["kind"] == "throttle"))


def claims(log: SessionLog, call: OpenCall, model: str) -> list[Claim]:
    """Always in one order, so that none waits for another in a circle: a tenant's own slots before common ones."""
    found = sorted(each_claim(log, call, model), key=lambda pair: (pair[0], pair[1].key, -pair[1].size))
    return list({claim.key: claim for _, claim in found}.values())


def each_claim(log: SessionLog, call: OpenCall, model: str) -> Iterator[tuple[tuple[bool, ...], Claim]]:
    settings = log.index.settings
    throttles, caps = settings.throttles, settings.limits.concurrency
    if cap := caps.get(model) or caps.get("*"):
        throttles = [*throttles, Throttle(model=model or "*", concurrency=cap)]
    tenants = sorted(({one.by for one in throttles} | {one.by for one in settings.budgets}) - {""})
    for one in throttles:
        if one.tool:
            subject = call.kind == "tool" and one.tool in ("*", call.name) and f"calls to the tool {call.name}"
        elif one.model:
            subject = call.kind in MODEL_KINDS and one.model in ("*", model) and f"calls to the model {model}"
        else:
            subject = f"turns of the agent {settings.name if log.state.parent else settings.name.partition('/')[0]}"
        is_turn, whose = not (one.tool or one.model), f" for each {one.by}" if one.by else ""
        sharer = [subject, one.by, log.vars.get(one.by)]
        named = [one.fair] if one.fair else tenants
        team = digest([log.vars.get(name) for name in named] if named else log.vars or root_of(log.name))
        if subject and one.concurrency:
            why = f"Held back by the limit of {counted(one.concurrency, subject)} at once{whose}."
            claim = Claim(digest(sharer), SESSION if is_turn else call.seq, one.concurrency, 0, team, why)
            yield (not is_turn, not one.by, False), claim
        if subject and one.rate and not (is_turn and log.state.has_begun):
            why = f"Held back by the limit of {counted(one.rate, subject)} in {one.per:g} seconds{whose}."
            claim = Claim(digest([*sharer, one.per]), call.seq, one.rate, one.per, team, why)
            yield (not is_turn, not one.by, True), claim


def digest(value: object) -> str:
    return sha256(canonical(whole_numbers(value))).hexdigest()[:32]


def holders(log: SessionLog, is_running: bool) -> set[int]:
    """The calls that keep their slots or their places in line. One that waits for anything else gives them up."""
    state = log.state
    paused = {wait.of for wait in state.waits.values() if wait.kind != "throttle" and not wait.is_open}
    kept = {
        call.seq
        for call in state.calls.values()
        if call.started or call.served or not (call.seq in paused or call.is_idle)
    }
    return kept | ({SESSION} if is_running or state.children else set())


def wake(log: SessionLog, call: int) -> None:
    for wait in [wait for wait in log.state.waits.values() if wait.kind == "throttle" and call in (SESSION, wait.of)]:
        waits.answer(log, {"wait": wait.seq, "outcome": "retry"}, None)


def counted(number: int, subject: str) -> str:
    return f"{number} {subject.replace('s ', ' ', number == 1)}"
