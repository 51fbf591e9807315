"""Matching a write with those that came before it: is it another attempt at one, a rewording, or a repeat?

The answer depends on other sessions' logs, so it is logged as `call.matched`, and everything else decides by that.
"""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from logos.events.data import extended
from logos.events.event import KIN, Type, is_erased, root_of
from logos.events.spec import ToolSpec
from logos.events.values import canonical, encode, whole_numbers
from logos.kernel import effects, relatives
from logos.kernel.agent_index import with_defaults
from logos.kernel.relatives import Known
from logos.kernel.session_log import Consulted, SessionLog
from logos.kernel.state import OpenCall

SHOWN: Final = 5  # Earlier calls that a person is shown in full.
SHOWN_CHARS: Final = 8000
TWICE: Final = "If this one asks for the same thing, it may happen twice."
ORDINARY: Final = re.compile(r"(Value|Validation|Key|Index|Lookup|Type|Attribute|Assertion|FileNotFound)Error: ")


def match(log: SessionLog, call: OpenCall, tool: ToolSpec) -> bool:
    """Log what is new about the call's precedents. True if anything is."""
    return bool(log.consult(Type.CALL_MATCHED, call.seq, lambda: find(log, call, tool)))


def find(log: SessionLog, call: OpenCall, tool: ToolSpec) -> Consulted | None:
    state, roots = log.state, relatives.family(log)
    is_new = call.kind == "tool" and not call.attempt
    may_repeat = has_done_nothing(log, call)
    unheard = relatives.unheard(log) if may_repeat else []
    has_own = state.intents and any(intent.is_open for intent in state.intents.values())
    has_past = has_own or call.matched or call.seen or roots[1:] or state.forked or unheard
    if not (has_past or call.kind == "settle" or any(relatives.troubled(log, roots).values())):
        return None
    relatives.lock(log, roots)
    latest = relatives.intents(log, roots)
    related = [known for known in latest.values() if is_new and is_relevant(log, call, known)]
    same = latest.get(call.key) if call.seen or call.kind == "settle" else first_like(related, tool, log.args(call))
    others = [known for known in related if same is None or came_after(known, same)]
    rewordings = [known for known in others if may_be_reworded(log, call, tool, known)]
    rivals = [same] if same and same.intent.status == "running" else rewordings
    is_busy = any(is_moving(known, call) for known in rivals)
    is_answered = same is not None and same.intent.status in ("settled", "done", "closed")
    repeats = repeated(log, call, tool, roots, unheard) if may_repeat and not is_answered else []
    repeats = [effect for effect in repeats if not (same and effect.session in unheard and effect.key == same.key)]
    repeats = [effect for effect in repeats if not (same and tool.transaction and effect.key == same.key)]
    found = Precedents(same, [] if is_busy else rewordings, repeats, is_busy)
    return found.news(log, call, tool, ["busy", *["like"] * is_new, *["repeats"] * may_repeat])


def has_done_nothing(log: SessionLog, call: OpenCall) -> bool:
    """An attempt that never ran counts for nothing, so a relative may have made the same write since."""
    has_run = call.started or call.unsure or call.seen or call.key in log.state.intents
    has_run = has_run or call.seq < log.state.forked  # Then the attempt was its parent's.
    return call.kind == "tool" and not (call.attempt and has_run)


class Precedents(NamedTuple):
    same: Known | None
    rewordings: list[Known]
    repeats: list[effects.Effect]
    is_busy: bool

    def news(self, log: SessionLog, call: OpenCall, tool: ToolSpec, compared: Iterable[str]) -> Consulted | None:
        """The event to log, unless the last one said as much."""
        same, rewordings, repeats, is_busy = self
        like = [[known.holder.name, known.intent.call] for known in rewordings]
        repeated = [[effect.session, effect.seq] for effect in repeats]
        data = extended({"call": call.seq}, {"busy": is_busy, "like": like or False, "repeats": repeated or False})
        before = log.read(call.matched).data if call.matched else {}
        has_moved = same is not None and same.intent.version > call.seen
        if not has_moved and all(data.get(key) == before.get(key) for key in compared):
            return None
        content: dict[str, Any] = {}
        if same:
            data["session"], data["earlier"] = same.holder.name, same.intent.call
            data = extended(data, {"far": same.far})
        if same and has_moved:
            data["same"], content = carried(log, same, tool)
        if why := " ".join([*(about_rewordings(rewordings) if rewordings else ()), *about_repeats(repeats)]):
            content["why"] = why
        return data, content or None


def likeness(tool: ToolSpec, args: Any) -> bytes:
    """Equal for two calls that are the same."""
    args = with_defaults(tool, args) if isinstance(args, dict) else args
    if tool.identity is not None and isinstance(args, dict):
        args = [args.get(name) for name in tool.identity]
    return sha256(canonical(whole_numbers(args))).digest()


def is_relevant(log: SessionLog, call: OpenCall, known: Known) -> bool:
    """Whether a call to this tool could be asking for it again. Once the asker has its result, a repeat is meant."""
    intent, ours = known.intent, log.state.intents.get(known.key)
    is_wanted = intent.is_open or (intent.status == "done" and ours is not None and ours.is_open)
    return is_wanted and not {call.name, call.asked or call.name}.isdisjoint({intent.tool, intent.asked})


def is_alike(known: Known, tool: ToolSpec, args: Any) -> bool | None:
    """None if its arguments were erased. A call that its tool turned down may be corrected, whatever its identity."""
    given = known.holder.read(known.intent.args)
    if known.intent.status == "unknown" and not (tool.probe or is_lost(known)):
        tool = replace(tool, identity=None)
    return None if is_erased(given) else likeness(tool, given.content["args"]) == likeness(tool, args)


def is_lost(known: Known) -> bool:
    """Format 1 gave no reason for an exception, so there its name has to tell."""
    intent, read = known.intent, known.holder.read
    cause = read(read(intent.result).cause or intent.result) if intent.result else None
    if cause and cause.data.get("outcome") == "raised" and "reason" not in cause.data:
        return intent.lost and not ORDINARY.match(cause.content["error"])
    return intent.lost


def first_like(related: list[Known], tool: ToolSpec, args: Any) -> Known | None:
    alike = [known for known in related if known.intent.tool == tool.name and is_alike(known, tool, args)]
    return min(alike, key=lambda known: known.intent.status == "not_done", default=None)


def came_after(known: Known, same: Known) -> bool:
    """Whether it may have been asked for in place of the other, to whose words the asker has now gone back."""
    intent = same.intent
    if known.key == same.key or not intent.result or intent.status not in ("unknown", "not_done"):
        return False
    return known.intent.began > same.holder.read(intent.result).time


def may_be_reworded(log: SessionLog, call: OpenCall, tool: ToolSpec, known: Known) -> bool:
    intent, ours, alike = known.intent, log.state.intents.get(known.key), is_alike(known, tool, log.args(call))
    if intent.status == "not_done":
        return False
    if not intent.is_unsettled and ours and ours.is_unsettled:  # Another session has found out, and this one has not.
        known = known._replace(intent=ours, holder=log)
    elif not intent.is_unsettled and alike is not None and decided_at(log, call) > known.holder.read(intent.event).time:
        return False
    if alike is not False:  # It was erased, or went to a fallback. No key can cover both.
        return True
    was_asked_before = ours is not None and call.seq < ours.first
    return is_lost(known) and tool.identity is None and not was_asked_before


def decided_at(log: SessionLog, call: OpenCall) -> float:
    """When whoever asked for the call last heard anything."""
    asked = log.read(call.seq)
    reply = log.read(asked.cause or asked.data.get("follows", call.seq))
    return log.read(reply.data["call"]).time if reply.type == Type.CALL_FINISHED else call.time


def is_moving(known: Known, asker: OpenCall) -> bool:
    """Whether another call in this tree is finding out about it, and needs no person for that."""
    state = known.holder.state
    if known.far or known.intent.is_copy:
        return False
    others = [call for call in state.calls.values() if call.key == known.key and call is not asker and call.attempt]
    about = {call.seq for call in others}
    about |= {call.seq for call in state.calls.values() if call.of in about}
    return bool(others) and all(wait.brief for wait in state.waits.values() if wait.of in about)


def carried(log: SessionLog, same: Known, tool: ToolSpec) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the call takes over. Of another session's intent it takes a copy, which its own log can be folded from."""
    intent, holder = same.intent, same.holder
    data: dict[str, Any] = {"key": same.key}
    content: dict[str, Any] = {}
    if intent.status == "not_done" and intent.ended and tool.probe and not same.far:
        data["unsure"] = True  # Looking once more costs little, and a request may have been slower than allowed for.
    if intent.status in ("settled", "done"):
        content["value"] = holder.read(intent.result).content["value"]
    if holder is not log:
        data["copy"] = {key: getattr(intent, key) for key in ("attempts", "status", "began", "ended", "lost")}
        data["copy"] |= {"repeats": intent.repeats} if intent.repeats else {}
        content["args"] = holder.read(intent.args).content["args"]
        if intent.saved:
            data["saved"], content["saved"] = True, holder.read(intent.saved).content["saved"]
    return data, content


def repeated(
    log: SessionLog, call: OpenCall, tool: ToolSpec, roots: list[str], unheard: list[str]
) -> list[effects.Effect]:
    """The same write, made in another tree that shares this one's past, or by a child that never said so."""
    root, like = root_of(log.name), likeness(tool, log.args(call))
    names = [name for other in roots if other != root for name in log.others.tree(other)] if log.others else []
    made = [writes(log, name, tool) for name in (*names, *unheard)]
    top = log if log.name == root else log.open(root)
    if top and top.state.forked and roots[0] == root:  # Its parent is in another log, as are the parent's children.
        left = list(effects.left(top, 0, top.state.seq))
        made.append(by_likeness(left, tool))
        absent = {int(name.rpartition(KIN)[2]) for name, calls in top.state.charged.items() if calls.get(tool.name)}
        made.append({None: [e._replace(is_erased=True) for e in left if e.seq in absent and e.group == "unknown"]})
    found = [effect for some in made for effect in (*some.get(like, ()), *some.get(None, ()))]
    return list(effects.resolve(log, found, roots))


def writes(log: SessionLog, name: str, tool: ToolSpec) -> dict[bytes | None, list[effects.Effect]]:
    assert log.others
    stamp, memo = (log.others.head(name), log.state.version), f"writes {name} {tool.name}"
    if log.memo.get(memo, (None,))[0] != stamp:
        other = log.open(name)
        log.memo[memo] = stamp, by_likeness(effects.own(other, 0) if other and other.state.spec else (), tool)
    found: dict[bytes | None, list[effects.Effect]] = log.memo[memo][1]
    return found


def by_likeness(made: Iterable[effects.Effect], tool: ToolSpec) -> dict[bytes | None, list[effects.Effect]]:
    found: dict[bytes | None, list[effects.Effect]] = {}
    for effect in (effect for effect in made if effect.tool in (tool.name, tool.fallback)):
        like = None if effect.is_erased else likeness(tool, effect.args)
        found.setdefault(like, []).append(effect._replace(args=None))
    return found


def quoted(value: Any) -> str:
    """Whole or not at all, since an erasure would miss the part of a match that a cut has left."""
    text = encode(value).decode()
    return text if len(text) <= SHOWN_CHARS else f"[{len(text):,} characters, which `logos show` has]"


def about_rewordings(rewordings: list[Known]) -> Iterable[str]:
    for known in rewordings[-SHOWN:]:
        given = known.holder.read(known.intent.args)
        args = "[erased]" if is_erased(given) else quoted(given.content["args"])
        where = f"c{known.intent.call} of {known.holder.name}"
        fate = "ended with an unknown outcome" if known.intent.is_unsettled else "turned out to have happened"
        yield f"An earlier call {fate}: {known.intent.tool}({args}), {where}."
    if rewordings[SHOWN:]:
        yield f"So did {len(rewordings) - SHOWN} more."
    yield TWICE


def about_repeats(repeats: list[effects.Effect]) -> Iterable[str]:
    for effect in repeats[:SHOWN]:
        if effect.is_erased:
            yield f"This may be a repeat: {effect.session} made a call whose arguments are gone (event {effect.seq})."
        else:
            verb = "may have made" if effect.group == "unknown" else "has made"
            yield f"This is a repeat: {effect.session} {verb} the same call (event {effect.seq})."
