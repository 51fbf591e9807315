"""Undo, a saga: settle what is open, then run the inverses newest first, each a logged call."""

from typing import Any

from logos.events.event import Event, Type, is_erased
from logos.kernel import waits
from logos.kernel.journal import Journal


def plan(log: Journal, to: int) -> dict[str, list[int]]:
    """The results of the effects after `to` that still stand, newest first, by what can be done about them."""
    found: dict[str, list[int]] = {"invert": [], "irreversible": [], "unknown": []}
    inverted: dict[int, str] = {}
    to = max(to, log.state.forked)  # What a fork inherited is its parent's to undo.
    for event in reversed(log.between(to + 1, log.state.seq, {Type.CALL_FINISHED})):
        data = event.data
        if data["kind"] == "undo":
            inverted.setdefault(data["of"], data["status"])
        if data["kind"] != "tool" or "effect" not in data or data["call"] <= to or inverted.get(event.seq) == "ok":
            continue
        tool = log.roster.tools.get(data["name"])
        # An inverse that may have run is no safer to repeat than any other write.
        if "child" in data:  # However it ended, it may have done things on the way.
            found["invert"].append(event.seq)
        elif data["status"] == "unknown" or (inverted.get(event.seq) == "unknown" and tool and tool.undo == "write"):
            found["unknown"].append(event.seq)
        elif data["status"] == "ok":
            found["invert" if tool and tool.undo and is_whole(log, event) else "irreversible"].append(event.seq)
    return found


def is_whole(log: Journal, result: Event) -> bool:
    """An inverse needs the call's arguments and its result."""
    return not (is_erased(result) or is_erased(log.read(result.data["call"])))


def advance(log: Journal) -> None:
    state, undo = log.state, log.state.undo
    if undo is None or state.calls or state.children:
        return
    if not undo.started:
        for wait in list(state.waits.values()):
            waits.close(log, wait, "withdrawn", undo.requested)
        log.log(Type.UNDO_STARTED, undo.requested, plan(log, undo.to))
    elif undo.todo:
        name = log.read(undo.todo[-1]).data["name"]
        tool = log.roster.tools.get(name)
        log.request("undo", name, undo.started, effect=(tool and tool.undo) or "write", of=undo.todo[-1])
    else:
        data = {"to": undo.to, "through": undo.requested, "plan": undo.started, "failed": undo.failed}
        log.log(Type.UNDO_FINISHED, undo.started, data)


def report(log: Journal, found: dict[str, list[int]], failures: list[int]) -> dict[str, list[dict[str, Any]]]:
    """A plan and its failed inverses, as people read them."""

    def effect(seq: int) -> dict[str, Any]:
        subject = log.subject(seq)
        return {"seq": log.read(seq).data["call"], "tool": subject["tool"], "args": subject["args"]}

    errors = {event.data["of"]: event.content["error"] for event in map(log.read, failures)}
    ends = log.between(min(found["invert"]), log.state.seq, {Type.CALL_FINISHED}) if found["invert"] else []
    inverses = (end for end in ends if end.data["kind"] == "undo" and end.data["status"] == "ok")
    # An inverse's own words may say what it had to leave.
    notes = {end.data["of"]: {"note": note} for end in inverses if isinstance(note := end.content.get("value"), str)}
    return {
        "undone": [effect(seq) | notes.get(seq, {}) for seq in found["invert"] if seq not in errors],
        "failed": [effect(seq) | {"error": error} for seq, error in errors.items()],
        "irreversible": [effect(seq) for seq in found["irreversible"]],
        "unknown": [effect(seq) for seq in found["unknown"]],
    }
