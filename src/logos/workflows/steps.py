"""What a flow's host is told: a step's news, and when it has lost the coroutine, the whole story."""

import itertools
from collections.abc import Container
from typing import Any

from logos.events.data import Data
from logos.events.event import Event, Type, is_erased
from logos.events.index_keys import GAP, index_key
from logos.events.messages import RESULT_WITHHELD, value_of
from logos.events.values import normalise
from logos.kernel.session_log import SessionLog
from logos.workflows.flows import state_of
from logos.workflows.patches import Logged


def order(log: SessionLog, seq: int) -> dict[str, Any]:
    step = log.read(seq)
    data, told = step.data, turn(log, step)
    if "starts" in data:
        return {**told, "starts": [opening(log, name, event, match) for name, event, match, _ in data["starts"]]}
    started = log.read(data["caller"]).data
    return {**told, "flow": data["caller"], "id": identity(log, started), "count": data["count"]}


def identity(log: SessionLog, started: Data) -> str:
    return index_key(log.state.id, started["event"], started["name"], *started.get("match", ()))


def opening(log: SessionLog, name: str, seq: int, match: list[str]) -> dict[str, Any]:
    found = {"id": identity(log, {"event": seq, "name": name, "match": match}), "name": name, "event": log.read(seq)}
    if match:
        found["match"] = [Logged(log, seq).item(id) for id in match]
    return found


def turn(log: SessionLog, step: Event, at: int = 0, skip: Container[int] = ()) -> dict[str, Any]:
    results = [outcome(log, log.read(seq)) for seq in step.data.get("results", ()) if seq not in skip]
    return {"at": at or step.seq, "time": step.time, "results": results, "state": state_of(log, at or step.seq)}


def outcome(log: SessionLog, finished: Event) -> dict[str, Any]:
    data, content = finished.data, finished.content
    found = {"key": log.read(data["call"]).content.get("key", ""), "status": data["status"]}
    if (review := review_of(log, finished)) and review.data["action"] != "allow":
        return found | {
            "status": "withheld",
            "error": f"{RESULT_WITHHELD} {review.content['why']}",
        }
    found |= {"value": value_of(content)} if data["status"] == "ok" else {"error": content["error"]}
    if "event" in data:
        found["event"] = log.read(data["event"])
    return found | ({"child": data["child"]} if "child" in data else {})


def review_of(log: SessionLog, finished: Event, at: int | None = None) -> Event | None:
    return log.latest(index_key("review", finished.seq), at) if "checked" in finished.data else None


def is_denied(log: SessionLog, result: Event) -> bool:
    cause = log.read(result.cause or result.seq)
    is_denial = cause.type == Type.WAIT_CLOSED and cause.data["outcome"] == "denied"
    return is_denial and log.read(cause.data["wait"]).data["kind"] == "approval"


def made_anew(log: SessionLog, steps: list[Event], finished: list[Event], told: set[int]) -> dict[int, Event]:
    """The results that a resumed flow forgets: of the calls that it failed on, and of those that it then gave up.

    Nothing was called on the strength of them. One that a person denied is kept. One that may have happened is asked
    for again like any other, and so is settled before it is sent.
    """
    fatal = {seq for last, step in itertools.pairwise(steps) if not step.data["count"] for seq in last.data["results"]}
    through = max((step.seq for step in steps if not step.data["count"]), default=0)
    last = {log.read(event.data["call"]).content["key"]: event for event in finished}
    kept = {event.seq for event in last.values() if is_denied(log, event)}
    failed = (event for event in finished if event.data["status"] != "ok" and event.seq not in kept)
    return {e.seq: e for e in failed if e.seq in fatal or (e.seq not in told and e.seq < through)}


def story(log: SessionLog, flow: int, before: int) -> dict[str, Any]:
    """How a flow began, what it has called, and what each of its steps before this one was told."""
    started = log.read(flow).data
    seqs = sorted(int(key.rpartition(GAP)[2]) for key in log.keys(index_key("flow", flow, ""), before))
    events = [log.read(seq) for seq in seqs]
    steps = [event for event in events if event.type == Type.CALL_REQUESTED and event.data["kind"] == "step"]
    told = {seq for step in steps for seq in step.data["results"]}
    asked = {e.seq: e for e in events if e.type == Type.CALL_REQUESTED and "key" in (e.content or ())}
    finished = [e for e in events if e.type == Type.CALL_FINISHED and e.data["call"] in asked]
    released = [e for e in finished if "checked" not in e.data or review_of(log, e, before)]
    again = made_anew(log, steps, finished, told)
    for event in again.values():
        del asked[event.data["call"]]
    turns = [turn(log, step, skip=again) for step in steps if step.seq < before]
    first = turn(log, log.read(started["step"] or flow), flow)  # It saw what those before it in its step wrote.
    return dict(
        normalise(
            {
                "opening": opening(log, started["name"], started["event"], started.get("match", [])),
                "turns": [first, *turns],
                "late": [outcome(log, e) for e in released if e.seq not in told and e.seq not in again],
                "calls": {e.content["key"]: [e.seq, e.data["name"], e.content["args"]] for e in asked.values()},
                "patches": [event.data["name"] for event in events if event.type == Type.FLOW_PATCHED],
                "erased": any(map(is_erased, (*events, log.read(started["event"])))),
            }
        )
    )
