"""The life of a call: through the gate, out as an attempt, and back from whatever befell that attempt."""

from typing import Any, Final, Unpack, assert_never, cast

from logos.events.data import CallStatus, Ended, Loss, extended
from logos.events.errors import sentence
from logos.events.event import Event, Type, is_erased
from logos.events.spec import DRIVER, ModelSpec, ToolSpec
from logos.events.values import encode
from logos.kernel import budget, gate, intents, matching, order, recovery, throttles, waits
from logos.kernel.session_log import UNKNOWN, SessionLog
from logos.kernel.state import MODEL_KINDS, UNRECEIPTED, GateState, OpenCall

BACKOFF_SECONDS: Final = 0.5
UNSTOPPED: Final = ("board.read", "board.write", "board.sync", "graph_patch", "receive")  # Others' business.
STALE: Final = "The call was not made, because facts that you had read have changed. Look at the changes first."


def is_stopping(log: SessionLog, call: OpenCall) -> bool:
    """A cancel or an undo stops every call, except those that find out what happened or reverse it."""
    state = log.state
    if state.cancel or state.undo:
        return call.kind not in ("probe", "settle", "undo") and (call.kind != "own" or call.name not in UNSTOPPED)
    return isinstance(call.caller, int) and call.seq < state.ending.get(call.caller, 0)


def advance(log: SessionLog, call: OpenCall) -> None:
    """Move a call that has no attempt in flight as far as it can go."""
    stopping = is_stopping(log, call)
    if gathered := log.state.gates.get(call.seq):
        if gathered.wait and stopping and log.state.waits[gathered.wait].kind not in ("child", "reply"):
            waits.close(log, log.state.waits[gathered.wait], "withdrawn")
        elif 0 < gathered.wait < log.state.spec and log.state.waits[gathered.wait].kind == "budget":
            # The agent has changed since, and may have a larger budget or a price.
            budget.reconsider(log, call, route(log, call, quietly=True)[0] if call.kind in MODEL_KINDS else None)
        elif gathered.wait and log.state.waits[gathered.wait].kind in ("approval", "doubt"):
            intents.reconsider(log, call, spec_of(log, call))
        if gathered.wait or 0 in gathered.reports.values():
            return None
    if call.kind == "settle" and not (gathered and gathered.closed):
        return intents.settle(log, call)
    if call.seen and not intents.follow(log, call, spec_of(log, call), stopping):
        return None
    if gathered and gathered.closed:
        return conclude(log, call, gathered.closed)
    if call.is_idle and not (stopping or (gathered and gathered.escalations)) and needs_driver(log, call):
        return None
    if (call.lost or stopping) and not recover(log, call, stopping):
        return None
    return dispatch(log, call)


def needs_driver(log: SessionLog, call: OpenCall) -> bool:
    """Whether its function is one that the driver supplies when it asks."""
    return call.kind in UNRECEIPTED or spec_of(log, call).plugin == DRIVER


def dispatch(log: SessionLog, call: OpenCall) -> None:
    match call.kind:
        case "driver" | "value":
            if throttles.admit(log, call):
                log.log(Type.CALL_STARTED, call.lost or call.seq, {"call": call.seq})
        case "model" | "critic" | "summary":
            start_model(log, call)
        case "own":
            log.serve(call, None)
        case "step":
            start(log, call) if call.name in log.index.flows else log.refuse(call, "error", gone(call))
        case "check" if call.name not in log.index.checks:
            log.refuse(call, "cancelled", "The agent no longer has this check.")
        case "check":
            start(log, call)
        case "tool" | "probe" | "settle" | "rehearse" | "undo" | "notify" | "service":
            tool = log.index.tools.get(call.name)
            if tool is None or call.name in log.index.missing:
                handle_unavailable(log, call, log.index.missing.get(call.name, gone(call)))
            elif call.kind == "tool":
                advance_tool(log, call, tool)
            else:
                start(log, call) if tool.plugin else log.serve(call, None)
        case _:
            assert_never(call.kind)


def spec_of(log: SessionLog, call: OpenCall) -> ToolSpec:
    return log.index.tools.get(call.name) or ToolSpec(name=call.name)


def drop(log: SessionLog, call: OpenCall, status: CallStatus, why: str, cause: int) -> None:
    """Give up a call that has not begun, once its checks are in."""
    gathered = log.state.gate(call.seq)
    if 0 not in gathered.reports.values():
        if gathered.wait:
            waits.close(log, log.state.waits[gathered.wait], "withdrawn", cause)
        log.refuse(call, status, why, cause)


def drop_erased(log: SessionLog, erasure: Event) -> None:
    """Give up the calls whose arguments have gone, so that approving one never runs it without them."""
    for call in reversed(list(log.state.calls.values())):
        wait = log.state.waits.get(log.state.gates.get(call.seq, GateState()).wait)
        needs = [call.args or call.seq, *filter(None, [call.of, call.of and log.read(call.of).data.get("call")])]
        needs += [*filter(None, [call.matched]), *([log.state.intents[call.key].args] if call.seen else [])]
        if not (wait and wait.kind == "child") and any(is_erased(log.read(seq)) for seq in needs):
            status: CallStatus = "superseded" if call.kind == "model" else "cancelled"  # The model is asked afresh.
            drop(log, call, status, "The call was dropped, because it was erased.", erasure.seq)


def gone(call: OpenCall) -> str:
    return f"The agent no longer has {call.name}."


def advance_tool(log: SessionLog, call: OpenCall, tool: ToolSpec) -> None:
    rehearsal = log.state.rehearsal and not log.state.case  # An evaluation's calls pass the gate first: see `start`.
    if rehearsal and not tool.handoff and (recorded := log.recorded(call)):
        verdicts = gate.rulings(log, tool, log.args(call)).values()
        if all(verdict.action != "deny" for verdict in verdicts):
            return log.finish_like(call, recorded, recorded=recorded.seq)
    if tool.expires and log.now - log.read(call.seq).data.get("since", call.time) > tool.expires:
        return log.refuse(call, "expired", f"The call was dropped: it had not begun within {tool.expires:g} seconds.")
    if tool.effect != call.effect and not call.unsure:  # The tool was replaced while the call waited.
        log.log(Type.CALL_REDIRECTED, call.seq, {"call": call.seq, "name": tool.name, "effect": tool.effect})
    if not gate.fits(log, call, tool):
        return None
    is_real = bool(tool.plugin) and tool.effect != "read" and not (log.state.case or (rehearsal and tool.rehearse))
    if (first := order.ahead(log, call, tool)) and not log.overtook(call, first):
        return look_ahead(log, call, tool, first, is_real)
    if is_real and not (call.seen or intents.follow(log, call, tool)):
        return None
    if call.unsure and call.effect == "write" and not intents.probe(log, call, tool):
        return None
    if not (gate.admit(log, call, tool) and budget.affords(log, call, {})):
        return None
    if not tool.plugin:
        return log.serve(call, None) if throttles.admit(log, call) else None
    if call.is_idle and tool.plugin == DRIVER:
        return None
    if tool.effect != "read":
        if not (call.caller or (holds := log.confirm(call.seq))):
            return None if holds is None else log.refuse(call, "stale", STALE)
        if rehearsal and tool.rehearse:
            dry = log.report("rehearse", tool.name, call.seq)
            return log.finish_like(call, dry, dry.seq, rehearsed=True) if dry else None
    return start(log, call)


def look_ahead(log: SessionLog, call: OpenCall, tool: ToolSpec, first: OpenCall, is_real: bool) -> None:
    """While a person is asked about one call of a reply, ask about the later ones too. Nothing else is final yet."""
    wait = log.state.waits.get(log.state.gates.get(first.seq, GateState()).wait)
    if wait and wait.kind == "approval":
        if is_real:
            matching.match(log, call, tool)
        if not (call.unsure and tool.probe) and not (call.matched and "busy" in log.read(call.matched).data):
            gate.examine(log, call, tool)


def start(log: SessionLog, call: OpenCall) -> None:
    """Whoever commits this assigns the receipt."""
    if not log.stands_in(call) and (call.kind not in ("tool", "step") or throttles.admit(log, call)):
        log.log(Type.CALL_STARTED, call.lost or call.seq, {"call": call.seq, "receipt": ""})


def conclude(log: SessionLog, call: OpenCall, seq: int) -> None:
    """End a call as the person who closed its wait said."""
    closed = log.read(seq)
    outcome = closed.data["outcome"]
    if call.served and outcome not in ("denied", "expired"):
        log.serve(call, closed)
    elif outcome == "done":
        log.finish(call, "ok", {"value": closed.content["value"]}, seq, found=bool(call.matched))
    else:
        why = waits.refusal(closed)
        if call.kind in (*MODEL_KINDS, "own") and "refusal" not in (closed.content or ()):
            why = f"{log.read(closed.data['wait']).content['why'].split('. ')[0].rstrip('.')}. {why}"
        log.refuse(call, "expired" if outcome == "expired" else "denied", why, seq)


def recover(log: SessionLog, call: OpenCall, stopping: bool) -> bool:
    """Deal with an attempt that ended without a result, or with a stop. True if another may start."""
    lost = log.read(call.lost) if call.lost else None
    content = lost.content if lost else {}
    error = "The call was cancelled." if stopping else content["error"]
    if lost and lost.data["outcome"] == "unavailable" and not stopping:
        handle_unavailable(log, call, error)
        return False
    plan = recovery.plan(log, call, lost, stopping)
    if plan.probes and call.unsure and call.attempt:
        tool = log.index.tools.get(call.name)
        if not intents.probe(log, call, tool, stopping):
            return False
        on_doubt = (tool and tool.on_doubt) or log.index.settings.on_doubt
        if call.unsure and plan.asks and on_doubt == "wait" and call.kind != "notify":
            what = f"the inverse of {call.name}" if call.kind == "undo" else "it"
            waits.open_wait(log, "doubt", call.seq, f"{error} Find out whether {what} happened.")
            return False
    if plan.retries and not (plan.probes and call.unsure and call.attempt):
        return True
    if content.get("partial"):
        log.finish(call, "cancelled" if stopping else "error", {"error": error, "partial": content["partial"]})
    else:
        log.refuse(call, "cancelled" if stopping else "error", error)
    return False


def handle_unavailable(log: SessionLog, call: OpenCall, why: str) -> None:
    """A call whose plugin is missing takes its fallback, or waits where everyone can see it."""
    tool = log.index.tools.get(call.name)
    other = log.index.tools.get(tool.fallback or "") if tool and call.kind == "tool" else None
    if other and not (call.asked or call.unsure):
        log.log(Type.CALL_REDIRECTED, call.seq, {"call": call.seq, "name": other.name, "effect": other.effect})
    elif call.kind in ("notify", "service", "summary") or log.state.cancel:
        log.refuse(call, "error", why)
    else:
        waits.open_wait(log, "capability", call.seq, why)


def route(log: SessionLog, call: OpenCall, quietly: bool = False) -> list[ModelSpec]:
    """The models that may serve a call, from the one that it has reached."""
    index = log.index
    if call.caller:
        return [log.model_of(call)]
    names, cheaper = index.settings.route, index.settings.cheaper
    if (check := index.checks.get(call.name)) and check.critic and call.kind == "critic":
        names = [check.critic]
    elif call.kind == "summary" and isinstance(summariser := index.settings.context.summary, str):
        names = [summariser]
    elif cheaper and budget.is_tight(log, call, index.models[names[0]], sharing=not quietly):
        names = [cheaper]
    return [index.models[name] for name in (names[names.index(call.model) :] if call.model in names else names)]


def start_model(log: SessionLog, call: OpenCall) -> None:
    models, limits = route(log, call), log.index.settings.limits
    if call.is_idle:
        return None
    if log.state.rehearsal and (recorded := log.recorded(call, models[0].name)):
        return log.finish(call, "ok", recorded.content, recorded=recorded.seq, model=models[0].name)
    lost = log.read(call.lost) if call.lost else None
    if lost and not call.caller and lost.data.get("reason") != "interrupted" and call.model == models[0].name:
        after, error = lost.data.get("after"), lost.content["error"]
        delay = min(BACKOFF_SECONDS * 2 ** min(call.failures - 1, 16), limits.patience) if after is None else after
        spent = lost.data["outcome"] == "refused" or call.failures > limits.retries
        if len(models) > 1 and (spent or delay > limits.patience):
            models = models[1:]
        elif spent:
            return log.finish(call, "error", {"error": error}, rejected=lost.data.get("reason") == "rejected")
        else:
            why = f"{error} Trying again in {delay:g} s."
            waits.open_wait(log, "timer", call.seq, why, None, until=log.now + delay, brief=delay <= limits.patience)
            return None
    reserve = budget.estimate(log, call, models[0])
    if budget.affords(log, call, reserve) and throttles.admit(log, call, models[0].name):
        log.log(Type.CALL_STARTED, call.lost or call.seq, extended({"call": call.seq}, reserve))
    return None


def lose_touch(log: SessionLog, call: OpenCall, site: str) -> bool:
    """The attempt stays open, since only its site can say what became of it. True if that is news."""
    if is_news := not log.state.gate(call.seq).wait:
        why = f"The site {site}, which has this call, does not answer. If it is gone for good: logos sites dead {site}"
        waits.open_wait(log, "site", call.seq, why, site=site)
    return is_news


def doubt_while_running(log: SessionLog, call: OpenCall, why: str) -> bool:
    """The attempt stays open, and its result will settle the doubt. True if that is news."""
    if is_news := not log.state.gate(call.seq).wait:
        why = f"{why} It cannot be stopped, since it is in the application's own process. Its result will settle this."
        waits.open_wait(log, "doubt", call.seq, why, running=True, until=None)
    return is_news


def reach(log: SessionLog, call: OpenCall) -> bool:
    gathered = log.state.gates.get(call.seq)
    if gathered and gathered.wait:
        waits.close(log, log.state.waits[gathered.wait], "withdrawn")
        return True
    return False


def deliver(
    log: SessionLog, call: OpenCall, status: CallStatus | Loss, content: dict[str, Any], **data: Unpack[Ended]
) -> None:
    """Log how the attempt in flight ended: with a result, or lost in one of the ways that `recover` knows."""
    data["attempt"] = call.attempt
    reach(log, call)
    if "error" in content and (call.unsure or status not in ("ok", "error", "not_done")):  # Our words will follow it.
        content = {**content, "error": sentence(content["error"])}
    if status not in ("ok", "error", "not_done", "overflow"):
        lost = extended({"call": call.seq, "outcome": cast(Loss, status)}, {**data, "saved": "saved" in content})
        log.log(Type.CALL_LOST, call.started, lost, content)
        return
    if status == "error" and call.unsure and data.get("reason") != "rolled_back":  # An earlier attempt may stand.
        status, content = "unknown", {**content, "error": f"{content['error']} There was an earlier attempt. {UNKNOWN}"}
    elif status == "ok" and call.kind in MODEL_KINDS:
        content = {"text": "", **content["value"]}
        reported = content.pop("usage", None)
        data["usage"] = budget.measure(log, call, reported, len(encode(content)))
    log.finish(call, status, content, call.started, **data)
