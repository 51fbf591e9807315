"""Waits: the one way in which a session pauses, and the one event that lets it go on."""

from typing import Any, Final

from logos.events.event import Event, Type
from logos.kernel.journal import Journal
from logos.kernel.state import OpenWait

OUTCOMES: Final = {  # What may close each kind of wait from outside.
    "approval": ("approved", "denied"),
    "question": ("answered", "denied"),
    "doubt": ("done", "not_done"),
    "budget": ("approved", "denied"),
    "capability": ("retry", "denied"),
    "timer": ("retry", "denied"),
}
ASSIGNED: Final = ("approval", "question", "doubt", "budget")


def open_wait(log: Journal, kind: str, of: int, why: str, content: dict[str, Any] | None = None, **data: Any) -> None:
    settings = log.roster.settings
    if kind in ASSIGNED:
        assignees, expire = settings.waits.assignees, settings.waits.expire
        if assignees:
            data["assignee"] = assignees[min(log.state.case(of).escalations, len(assignees) - 1)]
        if expire and "until" not in data:
            data |= {"until": log.now + expire, "expires": True}
    event = log.log(Type.WAIT_OPENED, of, {"kind": kind, "of": of, **data}, {"why": why, **(content or {})})
    if kind != "timer" and (notifier := log.roster.tools.get(settings.on_wait or "")):
        log.request("notify", notifier.name, event.seq, effect=notifier.effect, of=event.seq)


def close(log: Journal, wait: OpenWait, outcome: str, cause: int | None = None) -> None:
    log.log(Type.WAIT_CLOSED, cause or wait.seq, {"wait": wait.seq, "outcome": outcome})


def answer(log: Journal, data: dict[str, Any], content: Any) -> None:
    """Log a person's answer, unless the wait is closed already: the first answer wins."""
    elapse(log)
    wait = log.state.waits.get(data["wait"])
    if wait is None or data["outcome"] not in OUTCOMES[wait.kind]:
        return
    if data["outcome"] == "approved":  # Repeat what was approved, so that folding needs no other event.
        asked = log.read(wait.seq).data
        data = {key: asked[key] for key in ("covers", "per", "raise") if key in asked} | data
    closed = log.log(Type.WAIT_CLOSED, None, data, content)
    if "raise" in data:  # One raise answers every call that waits for this limit. Those that still do not fit ask anew.
        for other in list(log.state.waits.values()):
            asked = log.read(other.seq).data
            if asked.get("per") == data["per"] and asked["raise"].keys() == data["raise"].keys():
                close(log, other, "approved", closed.seq)


def elapse(log: Journal) -> None:
    """Close the waits whose time has come."""
    for wait in [w for w in log.state.waits.values() if w.until is not None and w.until <= log.now]:
        if "expires" not in log.read(wait.seq).data:
            close(log, wait, "elapsed")
        elif log.state.case(wait.of).escalations + 1 < len(log.roster.settings.waits.assignees):
            close(log, wait, "escalated")
        else:
            close(log, wait, "expired")


def refusal(closed: Event) -> str:
    """Why a wait ended without consent, as the model is told."""
    if closed.data["outcome"] == "expired":
        return "Nobody answered in time, so the request expired."
    note = (closed.content or {}).get("note")
    return f"A person denied it: {note}" if note else "A person denied it."


def describe(log: Journal, seq: int) -> dict[str, Any]:
    """A wait as people and notifiers see it."""
    event = log.read(seq)
    subject = log.subject(event.data["of"])
    subject.pop("saved", None)
    details = {key: event.data[key] for key in ("until", "assignee") if key in event.data}
    return {"id": f"w{seq}", "kind": event.data["kind"], **subject, **event.content, **details}
