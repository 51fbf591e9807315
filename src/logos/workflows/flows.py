"""Flows: workflows and behaviors. A flow's code runs in steps, each a call that says what it wants done next.

Behaviors take turns in the order of their events. The next starts once the last has ended or is asleep.
One step can start many, so that a burst of events costs one round trip and one commit.
"""

import itertools
from typing import Any, Final

import msgspec
from msgspec import Struct, field

from logos.events.data import Data, Requested, Status, extended
from logos.events.errors import suggest
from logos.events.event import Event, Type, is_erased
from logos.kernel import gate, signals
from logos.kernel.builtins import GRAPH_PATCH
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall
from logos.workflows import patches, timers
from logos.workflows.items import Change, Conflict
from logos.workflows.queue import Queue
from logos.workflows.timers import Timer
from logos.workflows.triggers import Trigger, triggers

MAX_BATCH: Final = 256
# Waits that let the next behavior start. A doubt or a missing plugin does not, or a fault could change the order.
ASLEEP: Final = ("timer", "event", "child", "approval", "question")


class Flow(Struct, omit_defaults=True):
    """One run. Numbers are seqs, but for `depth`, `steps` and `open`."""

    seq: int
    name: str
    event: int
    depth: int = 0
    is_workflow: bool = False
    steps: int = 1
    open: int = 0
    unseen: list[int] = []  # Results that its code has not been given.
    held: list[int] = []  # Those that checks have yet to pass.
    awake: bool = False  # Its code must run even without any.
    ending: int = 0
    patch: int = 0  # The call that takes its changes through the gate, and then its result.


class Flows(Struct, omit_defaults=True):
    queue: Queue = field(default_factory=Queue)
    running: dict[int, Flow] = {}
    timers: dict[str, Timer] = {}
    step: int = 0  # The step that is open, or whose result has not been acted on.
    result: int = 0
    batch: int = 1  # How many flows the next step may start: twice what the last one did.
    failed: Flow | None = None  # The last that failed, which `resume` takes up again.
    failure: int = 0

    def fold(self, event: Event) -> None:
        type, data, queue = event.type, event.data, self.queue
        if type == Type.CALL_REQUESTED or type == Type.CALL_FINISHED:
            if data["kind"] == "step" or "caller" in data:
                self._fold_call(event)
        elif type.startswith("flow.") and type != Type.FLOW_REQUESTED:
            self._fold_flow(event)
        elif type == Type.GATE_REVIEWED:
            for flow in (flow for flow in (*self.running.values(), self.failed) if flow and data["of"] in flow.held):
                flow.held.remove(data["of"])
                flow.unseen.append(data["of"])
        elif type == Type.AGENT_SET:
            queue.attend(event)
        else:
            if type in (Type.TIMER_SET, Type.TIMER_FIRED):
                timers.fold(self.timers, event)
            if (queue.on or type == Type.FLOW_REQUESTED) and queue.wants(event):
                if not (queue or self.step or self.running or "depth" in data or type == Type.TURN_ENDED):
                    self.failed, self.failure = None, 0
                queue.add(event)
            if type == Type.UNDO_FINISHED:
                self.failed, self.failure = None, 0

    def _fold_call(self, event: Event) -> None:
        data, asked = event.data, event.type == Type.CALL_REQUESTED
        flow = self.running.get(data.get("caller", 0))
        if data["kind"] == "step" and asked:
            self.step, self.result = event.seq, 0
            self.batch = len(data.get("starts", ())) or self.batch
            if flow:
                flow.steps, flow.unseen, flow.awake = flow.steps + 1, [], False
        elif data["kind"] == "step":
            self.result = event.seq
            if data["status"] == "superseded" or (data["status"] != "ok" and self.batch > 1 and not flow):
                self.step, self.result, self.batch = 0, 0, 1  # Singly, to find out whose fault it was.
                if flow:
                    flow.awake = True
        elif flow:
            flow.open += 1 if asked else -1
            if flow.ending and data["name"] == GRAPH_PATCH.name and (flow.patch or "depth" in data):
                flow.patch = event.seq
            elif not asked:
                (flow.held if "checked" in data else flow.unseen).append(event.seq)

    def _fold_flow(self, event: Event) -> None:
        type, data = event.type, event.data
        if type == Type.FLOW_STARTED:
            at, depth = data["event"], data.get("depth", 0)
            self.running[event.seq] = Flow(event.seq, data["name"], at, depth, "workflow" in data)
            self.queue.reach(at + ("more" not in data), depth > 0)
            if "more" in data:
                self.queue.begun.setdefault(at, []).append(" ".join([data["name"], *data.get("match", ())]))
        elif type == Type.FLOW_SKIPPED:
            self.queue.reach(data["through"] + 1, "caused" in data)
        elif type == Type.FLOW_STEPPED:
            self.step, self.result, self.batch = 0, 0, data.get("batch", self.batch)
        elif type == Type.FLOW_ENDING:
            self.running[data["flow"]].ending = event.seq
        elif type == Type.FLOW_ENDED:
            flow = self.running.pop(data["flow"])
            if data["status"] == "failed":
                self.failed, self.failure = flow, event.seq
        elif type == Type.FLOW_RESUMED and (failed := self.failed):
            self.running[failed.seq] = Flow(failed.seq, failed.name, failed.event, failed.depth, failed.is_workflow, 0)
            self.running[failed.seq].held = failed.held
            self.running[failed.seq].awake, self.failed, self.failure = True, None, 0

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self.step or self.queue)

    def advance(self, log: SessionLog) -> None:
        state, stop = log.state, log.state.stop
        if self.result:
            self._take(log, log.read(self.step), log.read(self.result), stop)
        if stop:
            return self._stop(log, stop)
        if self.timers or log.index.schedules:
            timers.advance(log, self.timers)
        for flow in [flow for flow in self.running.values() if flow.ending and not flow.open]:
            if flow.patch or not self.step:  # A step sees one graph from its start to its end.
                self._conclude(log, flow, log.read(flow.ending).content)
        if (
            self.step
            or state.undo
            or any(c.name == GRAPH_PATCH.name and is_ready(log, c) for c in state.calls.values())
        ):
            return None
        for flow in self.running.values():
            if (flow.unseen or flow.awake) and not flow.ending:
                more: Requested = {"caller": flow.seq, "count": flow.steps, "results": flow.unseen[:]}
                log.request("step", flow.name, max(flow.unseen, default=flow.seq), **more)
                return None
        is_held = any(flow.held and not flow.is_workflow for flow in self.running.values())
        if self.queue and not is_held and not any(self._holds_the_turn(log, call) for call in state.calls.values()):
            self._begin(log)
        return None

    def resume(self, log: SessionLog, failed: Flow) -> None:
        """Take up a flow that failed. A behavior that was not let start must still pass its filter."""
        log.log(Type.FLOW_RESUMED, None, {})
        flow, started = self.running[failed.seq], log.read(failed.seq).data
        if started["step"] or flow.is_workflow:
            return
        label = Trigger(flow.name, flow.event, started.get("match", ())).label
        trigger = next((t for t in triggers(log, log.read(flow.event)) if t.label == label), None)
        if trigger is None:
            self._end(log, flow, {}, "cancelled")
        elif problem := obstacle(log, trigger):
            self._end(log, flow, {"error": problem})

    def _holds_the_turn(self, log: SessionLog, call: OpenCall) -> bool:
        flow = self.running.get(call.caller) if isinstance(call.caller, int) else None
        gathered = log.state.gates.get(call.seq)
        asleep = gathered and gathered.wait and log.state.waits[gathered.wait].kind in ASLEEP
        return bool(flow and not flow.is_workflow and not asleep)

    def _skip(self, log: SessionLog, caused: bool, through: int) -> None:
        log.log(Type.FLOW_SKIPPED, through, extended({"through": through}, {"caused": caused}))

    def _begin(self, log: SessionLog) -> None:
        queue, index = self.queue, log.index
        caused = bool(queue.caused)
        found = list(itertools.islice(queue.pending(log, caused), self.batch))
        if not found:
            return self._skip(log, caused, queue.caused[-1] if caused else queue.last)
        first, is_last = found[0]
        if problem := obstacle(log, first):
            return self._end(log, self._start(log, first, is_last, 0), {"error": problem})
        plugin = index.flows[first.name].plugin
        batch = itertools.takewhile(
            lambda t: not obstacle(log, t[0]) and index.flows[t[0].name].plugin == plugin, found
        )
        starts = [[trigger.name, trigger.event, list(trigger.match), last] for trigger, last in batch]
        log.request("step", first.name, first.event, starts=starts)
        return None

    def _start(self, log: SessionLog, trigger: Trigger, is_last: bool, step: int) -> Flow:
        event, spec = log.read(trigger.event), log.index.flows.get(trigger.name)
        data: Data = {"name": trigger.name, "event": event.seq, "step": step}
        optional = {
            "match": list(trigger.match),
            "depth": event.data.get("depth", 0),
            "more": not is_last,
            "workflow": event.type == Type.FLOW_REQUESTED or bool(spec and spec.schema is not None),
        }
        data = extended(data, {key: value or False for key, value in optional.items()})
        return self.running[log.log(Type.FLOW_STARTED, event.seq, data).seq]

    def _take(self, log: SessionLog, step: Event, result: Event, stop: int) -> None:
        """Act on what a step said."""
        ok = result.data["status"] == "ok" and not is_erased(result)
        outcomes = result.content["value"] if ok else [{"end": {"error": result.content["error"], "keep": True}}]
        starts, taken = step.data.get("starts", ()), 0
        if stop:
            pass
        elif not starts:
            self._apply(log, self.running[step.data["caller"]], outcomes[0], step)
        else:
            for (name, seq, match, is_last), outcome in zip(starts, outcomes, strict=False):
                flow = self._start(log, Trigger(name, seq, match), is_last, step.seq)
                taken += 1
                # The later ones were run on this one's writes, and as if nothing came between.
                if not self._apply(log, flow, outcome, step) or (not flow.depth and self._has_caused(log)):
                    break
        batch: Data = {"batch": min(MAX_BATCH, 2 * taken if ok else 1)} if taken else {}
        log.log(Type.FLOW_STEPPED, result.seq, batch)

    def _has_caused(self, log: SessionLog) -> bool:
        if self.queue.caused and next(self.queue.pending(log, True), None) is None:
            self._skip(log, True, self.queue.caused[-1])
        return bool(self.queue.caused)

    def _apply(self, log: SessionLog, flow: Flow, outcome: dict[str, Any], step: Event) -> bool:
        """True if the flow has ended well."""
        end, calls = outcome.get("end"), outcome.get("calls", ())
        for name in outcome.get("patches", ()):
            log.log(Type.FLOW_PATCHED, flow.seq, {"flow": flow.seq, "name": name})
        if end is not None and not (flow.open or calls):
            return self._conclude(log, flow, end)
        if end is not None:
            log.log(Type.FLOW_ENDING, flow.seq, {"flow": flow.seq}, end)
        woken = [log.read(seq) for seq in step.data.get("results") or [flow.event]]
        since = max(event.data.get("due", event.time) for event in woken)
        for call in calls:
            propose(log, flow, call, since)
        return False

    def _conclude(self, log: SessionLog, flow: Flow, end: dict[str, Any]) -> bool:
        changes = end.get("changes")
        if flow.patch and (patched := log.read(flow.patch)).data["status"] != "ok":
            end = {"error": patched.content["error"]}
        elif changes and not flow.patch:
            args = {"changes": patches.typed(log, changes)} if is_guarded(log) else None
            if args and needs_the_gate(log, args):
                if not flow.ending:
                    log.log(Type.FLOW_ENDING, flow.seq, {"flow": flow.seq}, end)
                log.request("tool", GRAPH_PATCH.name, flow.seq, {"args": args}, caller=flow.seq, depth=flow.depth + 1)
                return False
            try:
                planned = patches.plan(log, msgspec.convert(changes, list[Change]))
            except Conflict as conflict:
                end = {"error": str(conflict)}
            else:
                patches.commit(log, planned, flow.seq, depth=flow.depth + 1)
        self._end(log, flow, end)
        return "error" not in end

    def _end(self, log: SessionLog, flow: Flow, end: dict[str, Any], status: Status | None = None) -> None:
        status = status or ("failed" if "error" in end else "done")
        data: Data = {"flow": flow.seq, "name": flow.name, "status": status}
        content: dict[str, Any] = {key: end[key] for key in ("value", "error") if key in end}
        for type, emitted in end.get("emits", ()):
            signals.announce(log, log.log(type, flow.seq, {"depth": flow.depth + 1}, emitted))
        for name, until, carried in end.get("timers", ()):
            if until is not None or name in self.timers:
                timers.set_timer(log, flow.seq, name, until, carried)
        if "state" in end or "forget" in end:
            merged = state_of(log) | end.get("state", {})
            data["state"], content["state"] = True, {k: v for k, v in merged.items() if k not in end.get("forget", ())}
        ended = log.log(Type.FLOW_ENDED, flow.seq, data, content or None)
        if not flow.is_workflow:
            return
        if status != "cancelled":
            data = extended({"status": status}, {"answer": status == "done" and ended.seq})
            ended = log.log(Type.TURN_ENDED, ended.seq, data, None if status == "done" else content)
        if status != "done" and log.index.settings.on_failure == "undo" and not ("keep" in end or log.state.undo):
            log.log(Type.UNDO_REQUESTED, ended.seq, {"to": flow.event - 1})

    def _stop(self, log: SessionLog, stop: int) -> None:
        """A cancel or an undo ends every flow, and drops the events and timers that were waiting for one."""
        if self.step:
            return
        for flow in [flow for flow in self.running.values() if not flow.open]:
            if flow.patch:  # Its changes may be in the graph already.
                self._conclude(log, flow, log.read(flow.ending).content)
            else:
                self._end(log, flow, {}, "cancelled")
        if self.queue.caused:
            self._skip(log, True, self.queue.caused[-1])
        if 0 < self.queue.first < stop:
            self._skip(log, False, stop)
        for name in [name for name, timer in self.timers.items() if not timer.cron]:
            timers.set_timer(log, stop, name, None)
        if any(timer.until <= log.now for timer in self.timers.values()):  # A stop may wait for a person for days.
            timers.advance(log, self.timers)


def is_ready(log: SessionLog, call: OpenCall) -> bool:
    """Whether a patch waits for nothing but its turn."""
    gathered = log.state.gates.get(call.seq)
    return call.kind in ("own", "tool") and not (gathered and (gathered.wait or 0 in gathered.reports.values()))


def obstacle(log: SessionLog, trigger: Trigger) -> str:
    limit = log.index.settings.limits.cascade
    if trigger.name not in log.index.flows:
        return f"The agent has no workflow named {trigger.name}. {suggest(trigger.name, log.index.flows)}"
    if trigger.error:
        way = "If a field may be absent or empty, begin with `has(FIELD) && FIELD != null &&`."
        return f"The filter of {trigger.name} could not be evaluated for event {trigger.event}: {trigger.error}. {way}"
    if log.read(trigger.event).data.get("depth", 0) >= limit:
        return f"Stopped a cascade: {limit} behaviors had set one another off. Mend the loop, or raise `cascade`."
    return ""


def is_guarded(log: SessionLog) -> bool:
    index = log.index
    return bool(index.policies or index.checks or index.settings.budgets)


def needs_the_gate(log: SessionLog, args: dict[str, Any]) -> bool:
    """A patch that the gate would wave through is not worth the events of a call."""
    index, name = log.index, GRAPH_PATCH.name
    verdicts = gate.rulings(log, index.tools[name], args).values()
    counted = any(name in budget.calls for budget in index.budgets)
    return counted or bool(index.checks_before(name)) or any(verdict.action != "allow" for verdict in verdicts)


def propose(log: SessionLog, flow: Flow, asked: dict[str, Any], since: float) -> None:
    name, content = asked["name"], {"args": asked["args"], "key": asked["key"]}
    if asked.get("own"):
        log.request("own", name, flow.seq, content, caller=flow.seq)
    else:
        tool = log.index.tools.get(name)
        log.propose(name, flow.seq, content, caller=flow.seq, since=bool(tool and tool.expires) and since)


def state_of(log: SessionLog, at: int | None = None) -> dict[str, Any]:
    """What flows keep in `ctx.state`."""
    event = log.latest("state", at)
    return dict(event.content.get("state", {})) if event else {}
