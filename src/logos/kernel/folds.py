"""How each event changes the kernel's state."""

from collections.abc import Callable
from typing import Final, cast

from logos.events.data import CallKind, WaitKind
from logos.events.event import Event, Type
from logos.events.values import CHARS_PER_TOKEN
from logos.kernel.state import (
    EFFECT_KINDS,
    MODEL_KINDS,
    GateState,
    Intent,
    IntentStatus,
    OpenCall,
    OpenWait,
    Spend,
    State,
    Undo,
)

REMEMBERED: Final = 64  # Closed waits.
GATHERED: Final = ("check", "critic", "rehearse")  # What the gate asks about the world as it is.


def session_created(state: State, event: Event) -> None:
    data = event.data
    state.id, state.agent, state.parent = data["id"], data.get("agent", ""), data.get("parent", "")
    state.rehearsal, state.case, state.lag = "rehearsal" in data, data.get("case", ""), data.get("lag", 0.0)
    state.scoped = data.get("scoped", [])


def session_forked(state: State, event: Event) -> None:
    """A fork has its parent's past, and none of its attempts, approvals, children or duties."""
    session_imported(state, event)
    state.inherited = Spend(state.spent.steps, state.spent.tokens, state.spent.usd, unpriced=state.spent.unpriced)
    state.forked, state.rehearsal = event.seq, not event.data["live"] or bool(state.case)
    state.waits, state.gates, state.closed, state.children = {}, {}, {}, {}
    state.cancel, state.undo, state.parent = 0, None, ""
    state.version = "" if "renew" in event.data else state.version  # Its agent was erased, and is logged again.
    for call in state.calls.values():
        call.started, call.receipt, call.lost, call.tokens, call.usd = 0, "", 0, 0, 0.0
        call.served &= call.effect != "read"


def session_imported(state: State, event: Event) -> None:
    """It gets keys of its own. With no `parent` in this log, it takes the original's place for what is asked for."""
    state.own_after = event.seq if "parent" in event.data else state.own_after
    for call in state.calls.values():
        if call.attempt or "parent" not in event.data:
            call.key = state.key(call)
        else:
            call.key, call.seen, call.matched, call.saved, call.unsure = "", 0, 0, 0, False
    state.ids.append((event.seq, state.id))
    state.id = event.data["id"]


def agent_set(state: State, event: Event) -> None:
    state.agent, state.version, state.spec = event.data["name"], event.data["version"], event.seq
    state.is_handing &= "handed" not in event.data
    for call in state.calls.values():  # Other arguments may matter now.
        call.traced = 0


def agent_handed(state: State, event: Event) -> None:
    state.handed, state.is_handing = event.data["name"], True


def call_requested(state: State, event: Event) -> None:
    data = event.data
    kind = cast(CallKind, data["kind"])
    call = OpenCall(event.seq, kind, data["name"], event.time, data.get("effect", "read"), data.get("of", 0))
    call.caller, call.child = data.get("caller", 0), data.get("from", "")
    state.calls[event.seq] = call
    state.chars = data.get("chars", state.chars)
    call.is_moot, call.within, call.again = "early" in data, data.get("within", 0), data.get("again", 0)
    state.driver = event.seq if kind == "driver" else state.driver
    if call.kind == "settle":
        call.key = data["key"]
        if state.undo and event.cause == state.undo.requested:
            state.undo.has_probed = True
    elif call.of and call.kind not in ("undo", "notify"):
        state.gate(call.of).reports[f"{call.kind}:{call.name}"] = 0


def call_redirected(state: State, event: Event) -> None:
    call = state.calls[event.data["call"]]
    call.traced = 0
    if "edited" in event.data:  # It is another call now, for which the same questions have been answered.
        call.args, call.is_edited = event.seq, True
        call.key, call.seen, call.matched, call.saved, call.unsure = "", 0, 0, 0, False
        state.gates[call.seq] = GateState(approved=event.data["covers"] * 2)
        return
    if event.data["name"] != call.name and not call.attempt:
        call.key, call.seen, call.matched = "", 0, 0
    call.asked = call.asked or call.name
    call.name, call.effect, call.lost = event.data["name"], event.data["effect"], 0
    call.args, call.served = event.seq if "args" in event.data else call.args, False
    state.gates.pop(call.seq, None)


def call_matched(state: State, event: Event) -> None:
    call = state.calls[event.data["call"]]
    call.matched = event.seq
    if not (same := event.data.get("same")):
        return
    call.key, ours = same["key"], state.intents.get(same["key"])
    if "copy" in same:
        copy = Intent(call.name, call.asked or call.name, call.seq, args=event.seq, is_copy=True, **same["copy"])
        copy.event, copy.saved = event.seq, event.seq * ("saved" in same)
        copy.first, copy.result = (ours.first, ours.result) if ours else (0, 0)
        state.intents[call.key] = copy
    intent = state.intents[call.key]
    call.is_rival = (call.is_rival and call.attempt > 0) or intent.status == "running"
    call.seen, call.saved, call.unsure = intent.version, intent.saved, intent.is_unsettled or "unsure" in same
    if gathered := state.gates.get(call.seq):
        gathered.forget("probe")


def learn(state: State, call: OpenCall, event: Event, status: IntentStatus) -> Intent | None:
    """Move a call's intent on, unless it has none, or what the call has found is out of date."""
    intent = state.intents.get(call.key)
    if intent is None and (status == "unknown" or event.type == Type.WAIT_OPENED):
        call.key, names = state.key(call), (call.name, call.asked or call.name)
        intent = Intent(*names, call.seq, call.time, call.attempt, call.args or call.seq, status, first=event.seq)
        state.intents[call.key] = intent
    elif intent is None or intent.version != call.seen:
        return None
    intent.status, intent.event = status, event.seq
    intent.first = intent.first or event.seq * (status == "unknown")
    intent.repeats *= status != "not_done"
    call.seen = intent.version
    return intent


def call_started(state: State, event: Event) -> None:
    data = event.data
    call = state.calls[data["call"]]
    state.date(event.time)
    state.has_begun = True
    if call.kind in MODEL_KINDS:
        state.spent.steps += call.attempt == 0
        if call.model != data["model"]:
            call.model, call.failures = data["model"], 0
        call.tokens, call.usd = data["tokens"], data.get("usd", 0.0)
    elif call.kind == "tool":
        state.count(call)
        if intent := learn(state, call, event, "running"):
            intent.first *= call.unsure
            intent.repeats += call.unsure and call.effect == "write"
            intent.tool, intent.call, intent.args, intent.is_copy = call.name, call.seq, call.args or call.seq, False
            intent.attempts, intent.lost = intent.attempts + 1, intent.lost and call.unsure
            call.seen = intent.version
    call.attempt += 1
    call.started, call.receipt, call.lost = event.seq, data.get("receipt", ""), 0
    if gathered := state.gates.get(call.seq):
        gathered.reports, gathered.verdicts = {}, {}  # Another attempt passes the gate again.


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
    if call.kind == "tool" and (intent := learn(state, call, event, "unknown" if call.unsure else "not_done")) and ran:
        intent.ended, intent.saved = event.time, call.saved
        intent.lost |= data.get("reason") != "error"
    if call.kind == "driver":
        leave_idle(state, call)
    elif data.get("reason") == "suspended":
        call.is_idle = True
    if data.get("reason") == "interrupted":
        call.interruptions += ran
    elif outcome not in ("never_ran", "unavailable") and data.get("reason") != "suspended":
        call.failures += 1


def leave_idle(state: State, driver: OpenCall) -> None:
    for call in state.calls.values():
        call.is_idle |= call.caller == driver.caller and call is not driver


def call_abandoned(state: State, event: Event) -> None:
    state.calls[event.data["call"]].is_idle = True


def call_resumed(state: State, event: Event) -> None:
    state.calls[event.data["call"]].is_idle = state.calls[state.driver].is_idle = False
    if gathered := state.gates.get(event.data["call"]):
        gathered.forget(*GATHERED)


def turn_suspended(state: State, event: Event) -> None:
    leave_idle(state, driver := state.calls[state.driver])
    driver.is_idle = True


def wake_driver(state: State) -> None:
    if state.driver:
        state.calls[state.driver].is_idle = False


def call_finished(state: State, event: Event) -> None:
    data = event.data
    call = state.calls.pop(data["call"])
    status = data["status"]
    state.gates.pop(call.seq, None)
    state.spent.seconds += data.get("seconds", 0.0)
    if usage := data.get("usage"):
        state.spent.tokens += usage["input"] + usage["output"]
        state.spent.usd += usage.get("usd", 0.0)
        state.spent.unpriced += usage.get("usd") is None
        state.output_tokens = usage["output"]
        if call.caller:
            state.chars, state.step_usd = CHARS_PER_TOKEN * usage["input"], usage.get("usd")
    if call.kind == "driver":
        leave_idle(state, call)
        state.driver = 0
        state.ending |= {} if status == "superseded" else {int(call.caller): event.seq}
    elif state.driver:
        state.calls[state.driver].interruptions = 0  # Only runs that get nowhere count.
    if "lent" in data:
        state.date(event.time)
        state.spent.charge(data["lent"])
        charge_child(state, call.child, data["lent"])
    if call.kind in MODEL_KINDS:
        steps = ("recorded" in data) - (status == "superseded" and call.attempt > 0 and event.cause == state.forked)
        state.spent.steps += steps
        state.inherited.steps += steps * ("recorded" in data or event.cause == state.forked)
    if call.kind in EFFECT_KINDS:
        if status == "ok" and call.kind == "tool" and "shared" not in data and (call.attempt or "found" not in data):
            state.count(call)
        if call.effect != "read":
            effect_finished(state, call, event)
    elif call.kind == "undo":
        for intent in state.intents.values() if status == "ok" else ():
            if intent.result == call.of:
                intent.status, intent.event = "closed", event.seq
        if state.undo and state.undo.started:
            state.undo.todo.pop()
            if status != "ok":
                state.undo.failed.append(event.seq)
    elif (gathered := state.gates.get(call.of)) and call.is_moot and call.kind != "probe":
        gathered.reports.pop(f"{call.kind}:{call.name}", None)
    elif gathered:
        gathered.reports[f"{call.kind}:{call.name}"] = event.seq
        if status == "not_done" and not call.is_moot:
            state.calls[call.of].unsure = False
            learn(state, state.calls[call.of], event, "not_done")


def effect_finished(state: State, call: OpenCall, event: Event) -> None:
    data, status = event.data, event.data["status"]
    is_inherited, is_new = event.cause == state.forked, call.key not in state.intents
    if "rehearsed" in data or ("recorded" in data and not is_inherited):
        return
    intent = None
    if status == "ok":
        intent = learn(state, call, event, "done" if call.kind == "tool" else "settled")
    elif status == "unknown" and call.kind == "tool":
        known = state.intents.get(call.key)
        if not (known and known.is_copy and known.status == "running"):  # A relative's later attempt has yet to end.
            intent = learn(state, call, event, "unknown")
    elif status == "error" and "attempt" in data:
        learn(state, call, event, "closed")
    elif status == "not_done" and (found := learn(state, call, event, "not_done")):
        found.ended = 0.0
    if intent:
        intent.result = intent.result if "shared" in data and call.kind == "tool" and not intent.is_copy else event.seq
        if is_new:
            intent.ended, intent.lost = event.time, True
        if is_inherited:
            intent.event = call.seq
    if call.attempt and not call.caller:
        outdate(state)


def outdate(state: State) -> None:
    """A write has ended, so what the gate gathered ahead about the reply's later calls may no longer hold."""
    for call in state.calls.values():
        if call.kind == "tool" and not (call.caller or call.attempt) and (gathered := state.gates.get(call.seq)):
            gathered.forget(*GATHERED)
        elif call.kind in GATHERED and (about := state.calls.get(call.of)) and not about.caller:
            call.is_moot = True


def charge_child(state: State, child: str, amounts: dict[str, float]) -> None:
    for limit in (limit for limit in amounts if limit.startswith("calls.")):
        charged = state.charged.setdefault(child, {})
        charged[limit[6:]] = charged.get(limit[6:], 0) + int(amounts[limit])


def gate_counted(state: State, event: Event) -> None:
    state.calls[event.data["call"]].counts = event.seq


def gate_traced(state: State, event: Event) -> None:
    state.calls[event.data["call"]].traced = event.seq


def session_erased(state: State, event: Event) -> None:
    state.erased = event.seq


def gate_judged(state: State, event: Event) -> None:
    by, action = event.data["by"], event.data["action"]
    state.gate(event.data["of"]).verdicts[by] = event.seq
    streak = f"{by} {event.data.get('about')}"
    if action == "revise":
        state.revisions[streak] = state.revisions.get(streak, 0) + 1
    elif action == "allow":
        state.revisions.pop(streak, None)


def gate_reviewed(state: State, event: Event) -> None:
    state.gates.pop(event.data["of"], None)


def wait_opened(state: State, event: Event) -> None:
    data = event.data
    wait = state.waits[event.seq] = OpenWait(event.seq, cast(WaitKind, data["kind"]), data["of"], data.get("until"))
    wait.brief, wait.settling, wait.is_open = "brief" in data, "settling" in data, "site" in data or "running" in data
    unheard = state.calls[wait.of] if wait.is_open else None
    is_effect = unheard and unheard.kind == "tool" and unheard.effect != "read"
    if unheard and is_effect and (intent := learn(state, unheard, event, "running")):
        intent.lost = True
    state.gate(data["of"]).wait = event.seq
    state.date(event.time)
    if "serves" in data and (call := state.calls.get(data["of"])):
        call.served = True
        if call.kind == "tool":
            state.count(call)


def wait_closed(state: State, event: Event) -> None:
    data = event.data
    wait = state.waits.pop(data["wait"])
    outcome = data["outcome"]
    state.closed[wait.seq] = outcome
    if len(state.closed) > REMEMBERED:
        del state.closed[next(iter(state.closed))]
    gathered, call = state.gate(wait.of), state.calls.get(wait.of)
    gathered.wait = 0
    if outcome != "escalated":
        wake_driver(state)
    gathered.forget(*GATHERED, "own", *["probe"] * wait.settling)
    if call and call.kind in ("check", "critic") and call.of in state.gates:
        state.gates[call.of].forget("check")  # The other checks have waited as long as this one.
    for limit, amount in data.get("lent", {}).items():
        state.lent[limit] = state.lent.get(limit, 0.0) + amount
    if outcome == "escalated":
        gathered.escalations += 1
    elif not call and wait.kind == "child":
        state.gates.pop(wait.of)
    elif outcome in ("denied", "expired", "answered", "done") or (call and call.served and outcome != "withdrawn"):
        gathered.closed = event.seq
    elif outcome != "withdrawn":
        gathered.escalations = 0
        gathered.approved += data.get("covers", ())
        if wait.kind == "approval":
            gathered.shown = wait.seq
        for limit, amount in () if "shared_by" in data else data.get("raise", {}).items():
            raised = state.periods[data["per"]].raised
            raised[limit] = raised.get(limit, 0.0) + amount
        if call and wait.kind in ("doubt", "timer", "capability") and not wait.settling:
            call.lost = 0
            if outcome == "not_done":
                call.unsure, call.failures, call.interruptions = False, 0, 0
                if intent := learn(state, call, event, "not_done"):
                    intent.ended = 0.0


def cancel_requested(state: State, event: Event) -> None:
    state.cancel = event.seq


def turn_ended(state: State, event: Event) -> None:
    state.cancel, state.revisions, state.has_begun = 0, {}, False
    state.ending.pop(event.data.get("turn", 0), None)
    is_open = {*state.calls, *(call.of for call in state.calls.values()), *(wait.of for wait in state.waits.values())}
    state.gates = {of: gathered for of, gathered in state.gates.items() if of in is_open}
    state.failed_turn = state.periods["turn"] if event.data.get("status") == "failed" else None
    state.begin("turn")


def turn_begun(state: State, event: Event) -> None:
    state.failed_turn, state.lag = None, event.data.get("lag", state.lag)


def turn_resumed(state: State, event: Event) -> None:
    """It is the same turn, with what it has spent and what people have added."""
    state.periods["turn"], state.failed_turn = state.failed_turn or state.periods["turn"], None
    wake_driver(state)


def session_vars(state: State, event: Event) -> None:
    state.vars = event.seq


def child_rested(state: State, event: Event) -> None:
    state.lent = {limit: float(amount) for limit, amount in state.spent.amounts().items()}


def flow_ending(state: State, event: Event) -> None:
    state.ending[event.data["flow"]] = event.seq


def flow_ended(state: State, event: Event) -> None:
    state.ending.pop(event.data["flow"], None)


def child_started(state: State, event: Event) -> None:
    state.children[event.data["session"]] = "undo" in event.data


def child_stopping(state: State, event: Event) -> None:
    state.children[event.data["session"]] = True


def child_reported(state: State, event: Event) -> None:
    state.children.pop(event.data["session"], None)
    state.date(event.time)
    state.spent.charge(event.data["spent"])
    charge_child(state, event.data["session"], event.data["spent"])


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
    Type.SESSION_FORKED: session_forked,
    Type.SESSION_IMPORTED: session_imported,
    Type.AGENT_SET: agent_set,
    Type.AGENT_HANDED: agent_handed,
    Type.CALL_REQUESTED: call_requested,
    Type.CALL_REDIRECTED: call_redirected,
    Type.CALL_MATCHED: call_matched,
    Type.CALL_STARTED: call_started,
    Type.CALL_ABANDONED: call_abandoned,
    Type.CALL_RESUMED: call_resumed,
    Type.CALL_LOST: call_lost,
    Type.CALL_FINISHED: call_finished,
    Type.GATE_COUNTED: gate_counted,
    Type.GATE_TRACED: gate_traced,
    Type.SESSION_ERASED: session_erased,
    Type.GATE_JUDGED: gate_judged,
    Type.GATE_REVIEWED: gate_reviewed,
    Type.WAIT_OPENED: wait_opened,
    Type.WAIT_CLOSED: wait_closed,
    Type.CANCEL_REQUESTED: cancel_requested,
    Type.TURN_ENDED: turn_ended,
    Type.MESSAGE_RECEIVED: turn_begun,
    Type.FLOW_REQUESTED: turn_begun,
    Type.TURN_STARTED: turn_begun,
    Type.TURN_SUSPENDED: turn_suspended,
    Type.TURN_RESUMED: turn_resumed,
    Type.FLOW_RESUMED: turn_resumed,
    Type.SESSION_VARS: session_vars,
    Type.UNDO_REQUESTED: undo_requested,
    Type.UNDO_STARTED: undo_started,
    Type.UNDO_FINISHED: undo_finished,
    Type.FLOW_ENDING: flow_ending,
    Type.FLOW_ENDED: flow_ended,
    Type.CHILD_STARTED: child_started,
    Type.CHILD_RESTED: child_rested,
    Type.CHILD_STOPPING: child_stopping,
    Type.CHILD_REPORTED: child_reported,
}
