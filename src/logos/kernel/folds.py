"""How each event changes the kernel's state."""

from collections.abc import Callable
from typing import Final

from logos.events.event import Event, Type
from logos.kernel.state import MODEL_KINDS, OpenCall, OpenWait, State, Undo

REMEMBERED: Final = 64  # Closed waits and unknown outcomes.


def session_created(state: State, event: Event) -> None:
    data = event.data
    state.id, state.agent, state.parent = data["id"], data.get("agent", ""), data.get("parent", "")
    state.rehearsal = "rehearsal" in data


def session_forked(state: State, event: Event) -> None:
    """A fork has its parent's past, and none of its attempts, approvals, children or duties."""
    state.id, state.forked, state.rehearsal = event.data["id"], event.seq, not event.data["live"]
    state.waits, state.cases, state.closed, state.children = {}, {}, {}, {}
    state.cancel, state.undo, state.parent = 0, None, ""
    state.version = "" if "renew" in event.data else state.version  # Its agent was erased, and is logged again.
    for call in state.calls.values():
        call.started, call.receipt, call.lost, call.tokens, call.usd = 0, "", 0, 0, 0.0
        call.served &= call.effect != "read"


def agent_set(state: State, event: Event) -> None:
    state.agent, state.version, state.spec = event.data["name"], event.data["version"], event.seq


def call_requested(state: State, event: Event) -> None:
    data = event.data
    call = OpenCall(event.seq, data["kind"], data["name"], event.time, data.get("effect", "read"), data.get("of", 0))
    call.caller = data.get("caller", 0)
    state.calls[event.seq] = call
    state.chars = data.get("chars", state.chars)
    if call.of and call.kind not in ("undo", "notify"):
        state.case(call.of).reports[f"{call.kind}:{call.name}"] = 0


def call_redirected(state: State, event: Event) -> None:
    call = state.calls[event.data["call"]]
    call.name, call.effect, call.redirected, call.lost = event.data["name"], event.data["effect"], True, 0
    call.args, call.served = event.seq if "args" in event.data else call.args, False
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
    if "lent" in data:
        state.date(event.time)
        state.spent.charge(data["lent"])
    if call.kind in MODEL_KINDS:
        state.spent.steps += ("recorded" in data) - (status == "superseded" and call.attempt > 0)
    if call.kind == "tool":
        if status == "ok":
            state.count(call)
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
    case, call = state.case(wait.of), state.calls.get(wait.of)
    case.wait = 0
    case.forget("check", "critic", "rehearse", "own")
    if call and call.kind in ("check", "critic") and call.of in state.cases:
        state.cases[call.of].forget("check")  # The other checks have waited as long as this one.
    for limit, amount in data.get("lent", {}).items():
        state.lent[limit] = state.lent.get(limit, 0) + amount
    if outcome == "escalated":
        case.escalations += 1
    elif not call and wait.kind == "child":
        state.cases.pop(wait.of)
    elif outcome in ("denied", "expired", "answered", "done") or (call and call.served and outcome != "withdrawn"):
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
    is_open = {*state.calls, *(call.of for call in state.calls.values()), *(wait.of for wait in state.waits.values())}
    state.cases = {of: case for of, case in state.cases.items() if of in is_open}
    state.begin("turn")


def child_rested(state: State, event: Event) -> None:
    state.lent = state.spent.amounts()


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
    Type.FLOW_ENDING: flow_ending,
    Type.FLOW_ENDED: flow_ended,
    Type.CHILD_STARTED: child_started,
    Type.CHILD_RESTED: child_rested,
    Type.CHILD_STOPPING: child_stopping,
    Type.CHILD_REPORTED: child_reported,
}
