"""The effects that a tree of sessions has had, and what an undo makes, or would make, of each."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Final, Literal, NamedTuple

from logos.events.event import KIN, Event, Type, is_erased
from logos.events.index_keys import index_key
from logos.kernel import handoffs, relatives
from logos.kernel.builtins import GRAPH_PATCH
from logos.kernel.session_log import SessionLog
from logos.kernel.state import EFFECT_KINDS, OpenCall

GROUPS: Final = ("undone", "failed", "irreversible", "unknown")
Group = Literal["invert", "irreversible", "unknown"]
Plan = dict[Group, list[int]]
Prepare = Callable[[SessionLog], None]


class Effect(NamedTuple):
    """`seq` is its call. `at` is the call that it is behind in the session that was asked about."""

    group: str
    session: str
    seq: int
    tool: str
    args: Any
    at: int
    key: str = ""
    remark: dict[str, str] = {}
    is_erased: bool = False


def child_of(result: Event) -> str:
    """The child that a call set to work, by a task or by a message."""
    return str(result.data.get("child") or ("message" in result.data and result.data["to"]) or "")


def call_of(log: SessionLog, result: Event) -> int:
    """The call whose outcome this is. One that settles another stands for that one."""
    return call_of(log, log.read(result.data["of"])) if result.data["kind"] == "settle" else int(result.data["call"])


def is_after(log: SessionLog, call: int, to: int) -> bool:
    """What was still to be done at a fork was done after it."""
    return max(call, log.state.own_after + 1) > to


def undo_point(log: SessionLog, to: int) -> int:
    """A call that was waiting to begin at the event `to` had its effect after it, so an undo goes back before that."""
    closed = [event.data["wait"] for event in log.between(to + 1, log.state.seq, {Type.WAIT_CLOSED})] if to else []
    opened = [log.read(seq).data for seq in (*closed, *log.state.waits) if log.state.own_after < seq <= to]
    held = [log.read(wait["of"]) for wait in opened if not (wait["kind"] in ("doubt", "site") or "settling" in wait)]
    calls = [event.seq for event in held if event.type == Type.CALL_REQUESTED and event.data["kind"] == "tool"]
    return min([to, *(max(call - 1, log.state.own_after) for call in calls)])


def is_inherited(log: SessionLog, result: Event) -> bool:
    return result.seq < log.state.own_after or result.cause == log.state.forked


def plan(log: SessionLog, to: int) -> Plan:
    """The results of a session's own effects after `to` that still stand, newest first, by what can be done."""
    found: Plan = {"invert": [], "irreversible": [], "unknown": []}
    inverted: dict[int, str] = {}
    woken: dict[
        str, int
    ] = {}  # Children that were given their task before `to`, and the first message to each after it.
    for event in reversed(log.between(max(to, log.state.own_after) + 1, log.state.seq, {Type.CALL_FINISHED})):
        data, child = event.data, child_of(event)
        if data["kind"] == "undo":
            inverted.setdefault(data["of"], data["status"])
        elif is_inherited(log, event) or not is_after(log, call_of(log, event), to):
            pass
        elif "child" in data:  # However it ended, and however often it was undone, something of it may stand.
            found["invert"].append(event.seq)
        elif child and not is_after(log, int(child.rpartition(KIN)[2]), to):
            woken[child] = event.seq
        elif data["kind"] in EFFECT_KINDS and "effect" in data and (group := group_of(log, event, inverted)):
            found[group].append(event.seq)
    found["invert"] = sorted([*found["invert"], *woken.values()], reverse=True)
    return found


def group_of(log: SessionLog, result: Event, inverted: dict[int, str]) -> Group | None:
    tool = handoffs.index_at(log, result.seq).tools.get(result.data["name"])
    status, inverse = result.data["status"], inverted.get(result.seq)
    if status == "unknown":
        return "unknown" if result.data["kind"] == "tool" else None
    if status != "ok" or inverse == "ok":
        return None
    if inverse == "unknown" and tool and tool.undo == "write":  # It is no safer to repeat than any other write.
        return "unknown"
    return "invert" if tool and tool.undo and is_whole(log, result) and not is_rival(log, result) else "irreversible"


def is_rival(log: SessionLog, result: Event) -> bool:
    """Whether it ran beside another attempt with its key, whose session reverses that. So does what settles it."""
    return "rival" in result.data or (result.data["kind"] == "settle" and is_rival(log, log.read(result.data["of"])))


def is_whole(log: SessionLog, result: Event) -> bool:
    """An inverse needs the call's arguments and its result."""
    return not (is_erased(result) or is_erased(log.arguments_of(result)))


def before_message(child: SessionLog, message: int) -> int:
    """The last event of a child before its parent's call `message` reached it."""
    received = child.between(1, child.state.seq, {Type.MESSAGE_RECEIVED})
    return next((event.seq - 1 for event in received if event.data.get("message") == message), child.state.seq)


def of_result(log: SessionLog, group: str, result: Event, **remark: str) -> Effect:
    given, call = log.arguments_of(result), call_of(log, result)
    name, key = result.data["name"], log.state.key_of(result)
    return Effect(group, log.name, call, name, given.content["args"], call, key, remark, is_erased(given))


def of_open(log: SessionLog, call: OpenCall) -> Effect:
    given, key = log.read(call.args or call.seq), log.state.key(call)
    return Effect("unknown", log.name, call.seq, call.name, given.content["args"], call.seq, key, {}, is_erased(given))


def own(log: SessionLog, to: int) -> Iterator[Effect]:
    """What stands, or may stand, of the calls that one session has made itself."""
    for call in reversed(log.state.calls.values()):
        has_begun = call.kind == "tool" and call.effect != "read" and (call.started or (call.unsure and call.attempt))
        if has_begun and is_after(log, call.seq, to):
            yield of_open(log, call)
    for group, seqs in plan(log, to).items():
        results = (result for result in map(log.read, seqs) if not (group == "invert" and child_of(result)))
        yield from (of_result(log, "undone" if group == "invert" else group, result) for result in results)


def foresee(log: SessionLog, to: int, prepare: Prepare) -> Iterator[Effect]:
    """What an undo would find. `prepare` gives each session the agent that would carry it out."""
    prepare(log)
    to = undo_point(log, to)
    yield from own(log, to)
    results = [result for result in map(log.read, plan(log, to)["invert"]) if child_of(result)]
    tasks = [(f"{log.name}{KIN}{seq}", seq) for seq in log.state.calls if is_after(log, seq, to)]
    for name, seq in [task for task in reversed(tasks) if task[0] in log.state.children]:
        if child := log.open(name):
            yield from (effect._replace(at=seq) for effect in foresee(child, 0, prepare))
    for result in results:
        if child := log.open(child_of(result)):
            since = before_message(child, result.data["message"]) if "message" in result.data else 0
            yield from (effect._replace(at=result.data["call"]) for effect in foresee(child, since, prepare))
        else:
            yield absent(log, result)
    yield from left(log, to, log.state.seq)


def recount(log: SessionLog, finished: Event) -> Iterator[Effect]:
    """What an undo found, and what came of each inverse."""
    planned = log.read(finished.data["plan"])
    ends = log.between(planned.seq, finished.seq, {Type.CALL_FINISHED})
    inverses = {end.data["of"]: end for end in ends if end.data["kind"] == "undo"}
    for result in map(log.read, planned.data["invert"]):
        inverse = inverses[result.seq]
        if child_of(result):
            yield from below(log, result, inverse)
        elif inverse.data["status"] != "ok":
            yield of_result(log, "failed", result, error=inverse.content["error"])
        else:  # An inverse's own words may say what it had to leave.
            note = inverse.content.get("value")
            yield of_result(log, "undone", result, **({"note": note} if isinstance(note, str) else {}))
    for group in ("irreversible", "unknown"):
        yield from (of_result(log, group, log.read(seq)) for seq in planned.data[group])
    yield from left(log, finished.data["to"], finished.seq)


def below(log: SessionLog, result: Event, inverse: Event) -> Iterator[Effect]:
    child = log.open(child_of(result))
    undos = child.between(1, child.state.seq, {Type.UNDO_FINISHED}) if child and "child" in inverse.data else []
    if child and undos:
        yield from recount(child, undos[-1])
    elif child:  # Its undo never began.
        for effect in foresee(child, 0, lambda _: None):
            failure = {"error": inverse.content["error"]}
            yield effect._replace(group="failed", remark=failure) if effect.group == "undone" else effect
    else:
        yield absent(log, result)


def absent(log: SessionLog, result: Event) -> Effect:
    return of_result(log, "unknown", result, note=f"The session {child_of(result)} is not in this log.")


def left(log: SessionLog, to: int, last: int) -> Iterator[Effect]:
    """What no undo reverses: changes to the graph, messages to other sessions, and what a fork or a copy inherits."""
    changes = log.between(to + 1, last, {Type.GRAPH_CHANGED})
    for cause, patch in itertools.groupby(reversed(changes), lambda event: event.cause or event.seq):
        args = {"changes": [described(event) for event in patch][::-1]}
        yield Effect("irreversible", log.name, cause, GRAPH_PATCH.name, args, 0)
    results = log.between(to + 1, last, {Type.CALL_FINISHED})
    for result in (e for e in results if (e.data["kind"], e.data["name"], e.data["status"]) == ("own", "send", "ok")):
        if "rehearsed" not in result.data and log.arguments_of(result).content["args"].get("to") not in (
            None,
            log.name,
        ):
            yield of_result(log, "irreversible", result)._replace(at=0)
    if log.state.own_after > to:
        yield from inherited(log, to, [result for result in results if is_inherited(log, result)])


def described(change: Event) -> dict[str, Any]:
    named = {key: change.data[key] for key in ("id", "type")}
    return named | ({"remove": True} if "removed" in change.data else {"data": change.content["data"]})


def inherited(log: SessionLog, to: int, results: list[Event]) -> Iterator[Effect]:
    """The parent says which of these still stand. Without it, the fork's own past does."""
    split = log.read(log.state.own_after)
    name, is_fork = split.data["parent"], split.type == Type.SESSION_FORKED
    calls = {result.data["call"] for result in results if result.data["kind"] == "tool" and result.data["call"] > to}
    if parent := (log.open(name) if name != log.name and (name in relatives.family(log) or not is_fork) else None):
        found = [effect for effect in foresee(parent, to, lambda _: None) if effect.at in calls]
    else:
        gone = {e.data["of"] for e in results if (e.data["kind"], e.data["status"]) == ("undo", "ok")}
        made = (e for e in reversed(results) if e.data["call"] in calls and e.seq not in gone)
        made = (e for e in made if log.read(e.data["call"]).data.get("effect", "read") != "read")
        groups = {"ok": "irreversible", "unknown": "unknown"}
        found = [
            absent(log, e) if child_of(e) else of_result(log, groups[e.data["status"]], e)
            for e in made
            if e.data["status"] in groups or child_of(e)
        ]
    for effect in found:
        remark = {
            "note": f"It was made before the {'fork' if is_fork else 'import'}, so only undoing {name} can reverse it."
        }
        yield effect._replace(
            group="unknown" if effect.group == "unknown" else "irreversible", remark=effect.remark | remark
        )


def resolve(log: SessionLog, effects: list[Effect], roots: list[str]) -> Iterator[Effect]:
    """An outcome that was unknown may have been found out since, here or by a relative. Each key counts once."""
    latest = relatives.intents(log, roots) if any(effect.group == "unknown" for effect in effects) else {}
    named = {effect.key for effect in effects if effect.group != "unknown"}
    repeats = {key: known.intent.repeats for key, known in latest.items()}
    for effect in effects:
        known = latest.get(effect.key) if effect.group == "unknown" else None
        if known is None:
            yield effect
        elif repeats[effect.key]:
            repeats[effect.key] -= 1
            yield effect._replace(remark={"note": "It was sent again unsettled, and this attempt may stand as well."})
        elif effect.key not in named and known.intent.status not in ("not_done", "closed"):
            named.add(effect.key)
            if known.intent.is_unsettled or is_same(known, effect):
                yield effect
            else:
                remark = {"note": f"It turned out to have happened, and {known.holder.name} has its result."}
                yield effect._replace(group="irreversible", remark=remark)


def is_same(known: relatives.Known, effect: Effect) -> bool:
    """Whether the effect is the very one that is known to have happened, so that the doubt is about its inverse."""
    ends = known.holder.between(known.intent.result, known.holder.state.seq, {Type.CALL_FINISHED})
    return known.holder.name == effect.session and any(
        (end.data["kind"], end.data.get("of")) == ("undo", known.intent.result) for end in ends
    )


def report(log: SessionLog, effects: Iterator[Effect]) -> dict[str, list[dict[str, Any]]]:
    """Effects as people read them."""
    found: dict[str, list[dict[str, Any]]] = {group: [] for group in GROUPS}
    for effect in resolve(log, list(effects), relatives.family(log)):
        named = {"session": effect.session, "seq": effect.seq, "tool": effect.tool, "args": effect.args}
        found[effect.group].append(named | effect.remark)
    return found


def agent_of(log: SessionLog, child: str) -> str:
    started = log.latest(index_key("child", child))
    return str(started.data["agent"]) if started else ""
