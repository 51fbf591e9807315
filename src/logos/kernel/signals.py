"""Calls whose whole work is a wait: for a person's answer, for a time, or for an outside event."""

from typing import Any, Final

from logos.events.data import Opened
from logos.events.errors import UsageError
from logos.events.event import Event, users_type
from logos.kernel import waits
from logos.kernel.policy import Condition
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall

BRIEF_SECONDS: Final = 5.0  # Whoever waits for the session's result sits through a sleep this short.


def ask_user(log: SessionLog, call: OpenCall, answer: Event | None) -> None:
    if answer:
        log.finish(call, "ok", {"value": answer.content["value"]}, answer.seq)
    else:
        waits.open_wait(log, "question", call.seq, log.args(call)["question"], serves=True)


def sleep(log: SessionLog, call: OpenCall, answer: Event | None) -> None:
    seconds = log.args(call)["seconds"]
    if answer:
        due = log.read(answer.data["wait"]).data["until"] or log.now
        slept = seconds if log.state.case else log.now - call.time
        log.finish(call, "ok", {"value": f"Slept for {slept:.0f} seconds."}, answer.seq, due=due)
    else:
        data: Opened = {"serves": True, **deadline(call, seconds)}
        waits.open_wait(log, "timer", call.seq, f"Sleeping for {seconds:g} s.", **data)


def deadline(call: OpenCall, seconds: float | None) -> Opened:
    return {} if seconds is None else {"until": call.time + seconds, "brief": seconds <= BRIEF_SECONDS}


def wait_for(log: SessionLog, call: OpenCall, answer: Event | None, after: int) -> None:
    """An event that came after the event `after` counts, so that one which is early is not missed."""
    args = log.args(call)
    try:
        early = () if answer else log.between(after + 1, log.state.seq, {users_type(args["type"])})
        event = next((event for event in early if suits(log, call, event)), None)
    except UsageError as error:
        return log.refuse(call, "error", str(error))
    if answer and answer.data["outcome"] == "answered":
        event = log.read(answer.cause or 0)
    if event:
        log.finish(call, "ok", {"value": event.content}, answer.seq if answer else event.seq, event=event.seq)
    elif answer:
        log.finish(call, "ok", {"value": "No such event came in time."}, answer.seq)
    else:
        data: Opened = {"serves": True, "type": args["type"], **deadline(call, args.get("timeout"))}
        waits.open_wait(log, "event", call.seq, f"Waiting for {args['type']}.", **data)
    return None


def suits(log: SessionLog, call: OpenCall, event: Event) -> bool:
    if not (where := call.caller and log.args(call).get("where")):
        return True
    condition = Condition(where, "The filter")
    return condition.test(condition.bind(facts(log, event), event.time)) is True


def facts(log: SessionLog, event: Event) -> dict[str, Any]:
    """What a filter sees."""
    fields = {"type": event.type, "seq": event.seq, "data": event.data, "content": event.content}
    return {"event": fields, "vars": log.vars, "match": []}


def announce(log: SessionLog, event: Event) -> None:
    """End the waits for a user's event that has just been logged."""
    for wait in [wait for wait in log.state.waits.values() if wait.kind == "event"]:
        if log.read(wait.seq).data["type"] == event.type and suits(log, log.state.calls[wait.of], event):
            waits.close(log, wait, "answered", event.seq)
