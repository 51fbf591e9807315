"""Teams: child sessions, and messages between them. Every message goes through a parent, which so knows who works."""

from hashlib import sha256
from typing import Any, Final

from msgspec import Struct

from logos.events.data import Created, Data, Finished, Status, extended
from logos.events.errors import suggest
from logos.events.event import KIN, Event, Type, creating
from logos.events.index_keys import GAP, index_key
from logos.events.values import as_text
from logos.kernel import calls, effects, waits
from logos.kernel.effects import agent_of
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall

MAX_CHILDREN: Final = 1000  # At work at once, of one session.


class Team(Struct, omit_defaults=True):
    owes: bool = False  # A report to its parent, which thinks that it is at work.
    unclaimed: dict[str, int] = {}  # Reports that the model has not been given, by child.
    quiet: list[str] = []  # Children that a flow or an undo waits for, whose reports are not the model's.
    sent: dict[str, int] = {}  # The last message to each child that no report of its has covered.
    heard: int = 0  # The last such message from its parent.

    def fold(self, event: Event) -> None:
        data = event.data
        if "message" in data:
            self._fold_message(event)
        if event.type in (Type.MESSAGE_RECEIVED, Type.TURN_RESUMED, Type.CHILD_RESTED):
            self.owes = event.type != Type.CHILD_RESTED
        elif event.type == Type.UNDO_REQUESTED and "from" in data:  # A report that nobody waits for wakes a model.
            self.owes = True
        if event.type == Type.CHILD_STARTED and ("undo" in data or "caller" in data):
            self.quiet.append(data["session"])
        elif event.type == Type.CHILD_REPORTED:
            if data["session"] in self.quiet:
                self.quiet = [child for child in self.quiet if child != data["session"]]
            else:
                self.unclaimed[data["session"]] = event.seq
        elif event.type in (Type.TURN_ENDED, Type.UNDO_FINISHED, Type.SESSION_FORKED):
            self.unclaimed = {}
        elif self.unclaimed:
            for child in data.get("claims", ()):
                self.unclaimed.pop(child, None)

    def _fold_message(self, event: Event) -> None:
        data = event.data
        if event.type == Type.MESSAGE_RECEIVED:
            self.heard = data["message"]
        elif event.type == Type.CALL_FINISHED:
            self.sent[data["to"]] = data["message"]
        elif self.sent.get(data["session"]) == data["message"]:
            del self.sent[data["session"]]

    def take_report(self, log: SessionLog, data: Data, content: Any) -> None:
        """A report that crossed a message on its way is not the last, so the child is still at work."""
        child, quiet = data["session"], {"caller": data["session"] in self.quiet}
        reported = log.log(Type.CHILD_REPORTED, None, with_refunds(log, data), content)
        if child in self.sent:
            log.log(
                Type.CHILD_STARTED, reported.seq, extended({"session": child, "agent": agent_of(log, child)}, quiet)
            )

    def advance(self, log: SessionLog, is_idle: bool) -> None:
        state = log.state
        for wait in [wait for wait in state.waits.values() if wait.kind == "child"]:
            if state.children.keys().isdisjoint(log.read(wait.seq).data["children"]):
                waits.close(log, wait, "answered")
        for call in [call for call in state.calls.values() if call.name == "loan" and call.kind == "own"]:
            report = log.latest(index_key("report", log.read(call.seq).data["from"]))
            if report and report.seq > call.seq:
                calls.drop(log, call, "cancelled", "The child has ended.", call.seq)
        if stop := state.stop:
            stop_children(log, list(state.children), stop)
        elif is_idle and self.unclaimed:
            self.tell(log)
        for call in state.calls.values() if state.ending else ():
            if isinstance(call.caller, int) and call.seq < state.ending.get(call.caller, 0):
                stop_children(log, [child_of(log, call)], state.ending[call.caller])

    def tell(self, log: SessionLog) -> None:
        """A result that nobody collected reaches the model as a message."""
        lines = [f"{child} has ended. {as_text(told(log, child))}" for child in self.unclaimed]
        cause = max(self.unclaimed.values())
        log.log(Type.MESSAGE_RECEIVED, cause, {"claims": list(self.unclaimed)}, {"text": "\n".join(lines)})

    def may_answer(self, log: SessionLog, reply: Event) -> bool:
        """A turn outlasts the children that it started, and hears of them."""
        working = [child for child in log.state.children if child not in self.quiet]
        if reply.data["status"] != "ok":
            stop_children(log, working, reply.seq)
        if working and not log.state.gate(reply.seq).wait:
            waits.open_wait(log, "child", reply.seq, "Its children are at work.", children=working)
        if self.unclaimed and not working and reply.data["status"] == "ok":
            send_back(log, reply, "Agents that you started have ended since. Their results follow.")
            self.tell(log)
            return False
        return not working


def with_refunds(log: SessionLog, report: Data) -> Data:
    """A child cannot give back a loan that was granted just as it stopped waiting for it, so its parent does."""
    data, child = report.copy(), report["session"]
    if unheard := data.pop("unheard", None):
        last, spent = log.latest(index_key("report", child)), dict(data["spent"])
        since = last.seq if last else int(child.rpartition(KIN)[2])
        for loan in (end for end in log.between(since, log.state.seq, {Type.CALL_FINISHED}) if "lent" in end.data):
            if (asked := log.read(loan.data["call"]).data)["from"] == child and asked["wait"] in unheard:
                spent |= {name: spent.get(name, 0) - amount for name, amount in loan.data["lent"].items()}
        data["spent"] = spent
    return data


def send_back(log: SessionLog, reply: Event, why: str) -> None:
    log.log(Type.GATE_REVIEWED, reply.seq, {"of": reply.seq, "action": "revise"}, {"why": why})


def stop_children(log: SessionLog, children: list[str], cause: int) -> None:
    for child in children:
        if log.state.children.get(child) is False:
            log.log(Type.CHILD_STOPPING, cause, {"session": child})
            log.post(child, Type.CANCEL_REQUESTED, {"from": log.name})


def child_of(log: SessionLog, call: OpenCall) -> str:
    return f"{log.name}{KIN}{call.seq}"


def told(log: SessionLog, child: str) -> dict[str, Any]:
    report = log.latest(index_key("report", child))
    assert report, "only a child that has ended is asked about"
    content = report.content or {}
    detail = {"output": content["value"]} if report.data["status"] == "done" else {"error": content.get("error")}
    return {"status": report.data["status"], **detail}


def delegate(log: SessionLog, call: OpenCall, answer: Event | None) -> None:
    if call.kind == "undo":
        return reverse(log, call, answer)
    child, args, state = child_of(log, call), log.args(call), log.state
    if answer:
        result = told(log, child)
        if result["status"] == "done":
            report = log.latest(index_key("report", child))
            more: Finished = {
                "child": child,
                "claims": [child],
                "untrusted": bool(report and "untrusted" in report.data),
            }
            return log.finish(call, "ok", {"value": result["output"]}, answer.seq, **more)
        error = f"The agent {call.name} ended as {result['status']}. {result['error'] or ''}".strip()
        return log.finish(call, "error", {"error": error}, answer.seq, child=child, claims=[child])
    if len(state.children) >= MAX_CHILDREN:
        return log.refuse(call, "error", f"{MAX_CHILDREN} agents are at work already. Collect some first.")
    started = extended({"session": child, "agent": call.name}, {"caller": call.caller or False})
    log.log(Type.CHILD_STARTED, call.seq, started)
    id = sha256(f"{state.id}-{call.seq}".encode()).hexdigest()[:24]
    about: Created = {"agent": log.index.members[call.name], "parent": log.name, "rehearsal": state.rehearsal}
    about |= {"case": state.case, "lag": state.lag} if state.case else {}
    about |= {"scoped": state.scoped} if state.scoped else {}
    log.outbox.append(creating(child, id, {"vars": log.vars} if log.vars else None, **about))
    log.post(child, Type.MESSAGE_RECEIVED, {}, {"text": args["task"]})
    if args.get("wait", True) or call.caller:
        waits.open_wait(log, "child", call.seq, f"{call.name} is at work.", serves=True, children=[child])
    else:
        log.finish(call, "ok", {"value": {"session": child, "status": "running"}}, child=child)
    return None


def reverse(log: SessionLog, call: OpenCall, answer: Event | None) -> None:
    """The inverse of delegating is to undo the child."""
    result = log.read(call.of)
    child = effects.child_of(result)
    if answer is None:
        log.log(Type.CHILD_STARTED, call.seq, {"session": child, "agent": call.name, "undo": True})
        since = {"since": result.data.get("message", False)}
        log.post(child, Type.UNDO_REQUESTED, extended({"to": 0, "from": log.name}, since))
        waits.open_wait(log, "child", call.seq, f"{call.name} is being undone.", serves=True, children=[child])
    elif told(log, child)["status"] == "undone":
        log.finish(call, "ok", {"value": f"{child} was undone."}, answer.seq, child=child)
    else:
        log.finish(call, "error", {"error": f"{child} was not wholly undone."}, answer.seq, child=child)


def collect(log: SessionLog, call: OpenCall, answer: Event | None, team: Team) -> None:
    if answer:
        wanted = log.read(answer.data["wait"]).data["children"]
    else:
        named = log.args(call).get("sessions") or [*team.unclaimed, *log.state.children]
        wanted = [find(log, name) or "" for name in dict.fromkeys(named) if name not in team.quiet]
    if "" in wanted:
        log.refuse(call, "error", f"You have not started all of those. {suggest('', known(log))}")
    elif answer is None and not log.state.children.keys().isdisjoint(wanted):
        waits.open_wait(log, "child", call.seq, "Its children are at work.", serves=True, children=wanted)
    else:
        ended = {child: told(log, child) for child in wanted if log.latest(index_key("report", child))}
        log.finish(call, "ok", {"value": ended}, claims=list(ended))


def find(log: SessionLog, name: str) -> str | None:
    """A child by its session, or the newest of an agent. A fork's parent keeps its own."""
    started = log.latest(index_key("child", name))
    return started.data["session"] if started and started.seq > log.state.forked else None


def known(log: SessionLog) -> list[str]:
    return [key.partition(GAP)[2] for key in log.keys(index_key("child", ""))]


def message(log: SessionLog, call: OpenCall, answer: Event | None) -> None:
    """Serve `message`, for the model or for a child that does not know the receiver."""
    if answer:
        return relay(log, call, answer)
    args, parent = {"from": log.name, "sender": log.state.agent} | log.args(call), log.state.parent
    if call.kind == "tool":  # A model does not get to say who it is.
        args |= {"from": log.name, "sender": log.state.agent}
    to = args["to"]
    if call.kind == "own" and to in (log.name, log.state.agent.rpartition("/")[2], "parent"):
        return receive(log, call, None)
    if to != "parent" and (child := find(log, to)):
        if child not in log.state.children:
            log.log(Type.CHILD_STARTED, call.seq, {"session": child, "agent": agent_of(log, child)})
        data, content = worded(args)
        log.post(child, Type.MESSAGE_RECEIVED, data | {"message": call.seq}, content)
        return log.finish(call, "ok", {"value": f"Sent to {child}."}, to=child, message=call.seq)
    if parent:
        return waits.ask(log, call, parent, "message", args)
    return log.refuse(call, "error", f"The team has nobody named {to!r}. {suggest(to, known(log))}")


def worded(args: dict[str, Any]) -> tuple[Data, dict[str, Any]]:
    priority = {"priority": int(args["priority"]) if args.get("priority") else False}
    sender = f"[From {args['sender'].rpartition('/')[2]}, {args['from']}] " if "sender" in args else ""
    return extended({"from": args["from"]}, priority), {"text": f"{sender}{args['text']}"}


def receive(log: SessionLog, call: OpenCall, _: Event | None) -> None:
    log.log(Type.MESSAGE_RECEIVED, call.seq, *worded(log.args(call)))
    log.finish(call, "ok", {"value": f"Sent to {log.name}."})


def send(log: SessionLog, call: OpenCall, answer: Event | None) -> None:
    """Serve a flow's `ctx.send`, to its own session or to any other."""
    args = log.args(call) | {"from": log.name}
    if answer:
        relay(log, call, answer)
    elif args["to"] in (None, log.name):
        log.log(Type.MESSAGE_RECEIVED, call.seq, *worded(args))
        log.finish(call, "ok", {"value": None})
    elif log.state.rehearsal:
        log.finish(call, "ok", {"value": None}, rehearsed=True)
    else:
        waits.ask(log, call, args["to"], "receive", args)


def relay(log: SessionLog, call: OpenCall, answer: Event) -> None:
    log.finish(call, "ok" if "value" in answer.content else "error", answer.content, answer.seq)


def report(log: SessionLog, status: Status, content: dict[str, Any] | None, heard: int) -> None:
    """Tell the parent that this session has come to rest, and give back what it did not spend."""
    state = log.state
    names = state.spent.amounts() | state.lent  # It may have borrowed for a tool that it never called.
    spent = {name: round(state.spent.amount(name) - state.lent.get(name, 0), 12) for name in names}
    data: Data = {"session": log.name, "status": status, "spent": {name: sum for name, sum in spent.items() if sum}}
    withdrawn = (wait for wait, outcome in state.closed.items() if outcome == "withdrawn")
    unheard = [wait for wait in withdrawn if log.read(wait).data["kind"] == "loan"]
    log.log(Type.CHILD_RESTED, state.seq, {"status": status})
    data = extended(data, {"message": heard or False, "unheard": unheard or False})
    log.post(state.parent, Type.CHILD_REPORTED, data, content)
