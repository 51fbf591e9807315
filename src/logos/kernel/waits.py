"""Waits: the one way in which a session pauses, and the one event that lets it go on."""

from typing import Any, Final, Unpack

from logos.events.data import Data, Opened, Outcome, Requested, WaitKind, extended
from logos.events.event import Delivery, Event, Input, Type
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall, OpenWait

BETWEEN_SESSIONS: Final = ("child", "reply", "loan")  # Another session closes these, and people never see them.
RAISING: Final = ("per", "raise", "shared_by")
ASSIGNED: Final = ("approval", "question", "doubt", "budget")


def outcomes(kind: WaitKind) -> tuple[Outcome, ...]:
    """What may close each kind of wait from outside."""
    match kind:
        case "approval" | "budget":
            return "approved", "denied"
        case "question":
            return "answered", "denied"
        case "doubt":
            return "done", "not_done"
        case "capability" | "timer" | "throttle":
            return "retry", "denied"
        case "event":
            return ("denied",)
        case "site":
            return ("dead",)
        case "reply":
            return ("answered",)
        case "loan":
            return "lent", "denied"
        case "child":
            return ()


def open_wait(
    log: SessionLog, kind: WaitKind, of: int, why: str, content: dict[str, Any] | None = None, **data: Unpack[Opened]
) -> Event:
    settings = log.index.settings
    if kind in ASSIGNED:
        assignees, expire = settings.waits.assignees, settings.waits.expire
        if assignees:
            data["assignee"] = assignees[min(log.state.gate(of).escalations, len(assignees) - 1)]
        if expire and "until" not in data:
            data |= {"until": log.now + expire, "expires": True}
    event = log.log(Type.WAIT_OPENED, of, extended({"kind": kind, "of": of}, data), {"why": why, **(content or {})})
    notifier = None if log.state.rehearsal else log.index.tools.get(settings.on_wait or "")
    if notifier and kind in (*ASSIGNED, "capability", "site"):
        log.request("notify", notifier.name, event.seq, effect=notifier.effect, of=event.seq)
    return event


def close(log: SessionLog, wait: OpenWait, outcome: Outcome, cause: int | None = None) -> None:
    log.log(Type.WAIT_CLOSED, cause or wait.seq, {"wait": wait.seq, "outcome": outcome})


def ask(log: SessionLog, call: OpenCall, session: str, name: str, args: Any, **more: Unpack[Requested]) -> None:
    """Have another session make one of its own calls, and wait for the result."""
    serves = name != "loan"
    data: Opened = {"session": session, "serves": serves, "brief": serves}
    wait = open_wait(log, "reply" if serves else "loan", call.seq, "Another session has been asked.", None, **data)
    asked: Data = {"kind": "own", "name": name, "from": log.name, "wait": wait.seq}
    log.post(session, Type.CALL_REQUESTED, extended(asked, more), {"args": args})


def reply(asked: Data, content: dict[str, Any], lent: Any = None) -> Delivery:
    """The answer to a call that another session asked for."""
    data: Data = {"wait": asked["wait"], "outcome": "answered"}
    if asked["name"] == "loan":
        data.update({"outcome": "denied"} if lent is None else {"outcome": "lent", "lent": lent})
        content = {"refusal": content["error"]} if lent is None else {}
    return Delivery(asked["from"], Input(Type.WAIT_CLOSED, data, content or None))


def answer(log: SessionLog, data: Data, content: Any) -> None:
    """Log a person's answer, unless the wait is closed already: the first answer wins."""
    elapse(log)
    wait = log.state.waits.get(data["wait"])
    if wait is None or (wait.is_open and data["outcome"] == "not_done"):
        return
    is_raised = data["outcome"] == "retry" and "shared_by" in log.read(wait.seq).data  # For another session.
    is_skipped = log.state.case and data["outcome"] == "elapsed"  # An evaluation does not sit through its waits.
    if not (data["outcome"] in outcomes(wait.kind) or is_raised or is_skipped):
        return
    if data["outcome"] == "approved":  # Repeat what was approved, so that folding needs no other event.
        asked = log.read(wait.seq).data
        data = extended({}, {key: value for key, value in asked.items() if key in ("covers", *RAISING)}) | data
    closed = log.log(Type.WAIT_CLOSED, None, data, content)
    if content and "args" in content:
        edit(log, log.state.calls[wait.of], closed)
    if "shared_by" in data:
        by = data["shared_by"]
        for name, seq in log.others.budget_waits({by: log.vars.get(by)}) if log.others else ():
            log.post(name, Type.WAIT_CLOSED, {"wait": seq, "outcome": "retry"})
    elif (
        "raise" in data
    ):  # One raise answers every call that waits for this limit. Those that still do not fit ask anew.
        for other in list(log.state.waits.values()):
            asked = log.read(other.seq).data
            is_alike = asked.get("per") == data["per"] and "shared_by" not in asked
            if is_alike and asked["raise"].keys() == data["raise"].keys():
                close(log, other, "approved", closed.seq)


def edit(log: SessionLog, call: OpenCall, closed: Event) -> None:
    """A person has approved the call with other arguments, which pass the whole gate again."""
    data: Data = {"call": call.seq, "name": call.name, "effect": call.effect, "covers": closed.data["covers"]}
    log.log(Type.CALL_REDIRECTED, closed.seq, data | {"edited": True}, {"args": closed.content["args"]})


def elapse(log: SessionLog) -> None:
    """Close the waits whose time has come."""
    for wait in [w for w in log.state.waits.values() if w.until is not None and w.until <= log.now]:
        if "expires" not in log.read(wait.seq).data:
            close(log, wait, "elapsed")
        elif log.state.gate(wait.of).escalations + 1 < len(log.index.settings.waits.assignees):
            close(log, wait, "escalated")
        else:
            close(log, wait, "expired")


def refusal(closed: Event) -> str:
    """Why a wait ended without consent, as the model is told."""
    if closed.data["outcome"] == "expired":
        return "Nobody answered in time, so the request expired."
    content = closed.content or {}
    if "refusal" in content:  # An ancestor's.
        return str(content["refusal"])
    note = content.get("note")
    return f"A person denied it: {note}" if note else "A person denied it."


def describe(log: SessionLog, seq: int) -> dict[str, Any]:
    """A wait as people and notifiers see it."""
    event = log.read(seq)
    subject = log.subject(event.data["of"])
    subject.pop("saved", None)
    details: dict[str, Any] = {key: event.data[key] for key in ("until", "assignee", "site") if key in event.data}
    if (call := log.state.calls.get(event.data["of"])) and (call.unsure or call.started):
        details["key"] = log.state.key_of(log.read(call.of)) if call.kind == "undo" else log.state.key(call)
    if call and call.traced and (sources := log.read(call.traced).data["sources"]):
        details["sources"] = [{"session": session, "seq": seq} for session, seq in dict.fromkeys(map(tuple, sources))]
    told = {key: event.content[key] for key in ("why", "preview") if key in event.content}
    return {"id": f"w{seq}", "kind": event.data["kind"], **subject, **told, **details}
