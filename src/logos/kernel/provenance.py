"""Where a call's arguments came from. Once a session has read outside text, a write has to account for each of them.

No model is trusted for this. A value is accounted for only if it stands, whole, in a text that came from a person, the
application or a trusted tool.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from logos.events.data import Data
from logos.events.event import Delivery, Event, Input, Type, ancestors, is_erased, is_users
from logos.events.messages import Verdict
from logos.events.spec import ToolSpec
from logos.events.values import leaves
from logos.kernel.builtins import ASK_USER, PAGER, REMIND
from logos.kernel.matching import quoted
from logos.kernel.session_log import Consulted, SessionLog
from logos.kernel.state import OpenCall

if TYPE_CHECKING:
    from logos.kernel.sources import Sources, Trust

SHOWN: Final = 5
PAGE: Final = 500
CARRIERS: Final = ("board.write", "message", "receive")  # Of the calls between sessions, those that carry text.
HISTORY: Final = "logos.builtin.history"  # It reads any session's log, whatever that has read.


class Doubtful(NamedTuple):
    """A value that no trusted text has. It was read at the event `seq` of `session`, or else nowhere."""

    argument: str
    value: Any
    session: str = ""
    seq: int = 0
    path: str = ""  # The field that has it, such as `payments.card`.


def is_outside(log: SessionLog, call: OpenCall) -> bool:
    """Whether a call's result is outside text."""
    if not (call.kind in ("tool", "settle") and (index := log.index).marks and (tool := index.tools.get(call.name))):
        return False
    return tool.untrusted or (tool.plugin in index.plugins and index.plugins[tool.plugin].recipe.module == HISTORY)


def marked(delivery: Delivery) -> Delivery:
    """What a session says to another, once it has read outside text."""
    input = delivery.input
    is_text = input.type in (Type.MESSAGE_RECEIVED, Type.CHILD_REPORTED, Type.WAIT_CLOSED) and input.content
    if not (is_text or (input.type == Type.CALL_REQUESTED and input.data["name"] in CARRIERS)):
        return delivery
    return delivery._replace(input=Input(input.type, input.data | {"untrusted": True}, input.content))


def is_exposed(log: SessionLog, call: OpenCall) -> bool:
    """Whether outside text had been read when the call was asked for."""
    return 0 < log.state.untrusted < call.seq


def is_guarded(log: SessionLog, call: OpenCall, tool: ToolSpec) -> bool:
    """The core's own tools only pass text on, and its mark goes with it."""
    return is_exposed(log, call) and tool.effect != "read" and bool(tool.plugin)


def trace(log: SessionLog, call: OpenCall, tool: ToolSpec) -> None:
    """Log the values that matter and are not accounted for, if there are any. An ancestor's sources count too."""

    def find() -> Consulted | None:
        found = doubtful(log, tool, log.args(call), None if log.index.asks_origins else tool.guarded)
        data: Data = {"call": call.seq, "sources": [[one.session, one.seq] for one in found if one.seq]}
        return (data, {"values": [list(one) for one in found]}) if found else None

    if not call.traced and (log.index.asks_origins or is_guarded(log, call, tool)):
        log.consult(Type.GATE_TRACED, call.seq, find)


def traced(log: SessionLog, call: OpenCall) -> list[Doubtful]:
    event = log.read(call.traced) if call.traced else None
    if event and is_erased(event):
        return [Doubtful(name, value) for name, value in log.args(call).items()]
    return [Doubtful(*one) for one in event.content["values"]] if event else []


def origins(args: dict[str, Any], found: list[Doubtful]) -> dict[str, str]:
    """As rules see them. An argument is as doubtful as any part of it."""
    worst = {
        one.argument: "untrusted" if one.seq else "unknown" for one in sorted(found, key=lambda one: bool(one.seq))
    }
    return dict.fromkeys(args, "trusted") | worst


def in_question(tool: ToolSpec, found: list[Doubtful]) -> list[Doubtful]:
    return [one for one in found if is_among(one.path or one.argument, tool.guarded)]


def is_among(path: str, guarded: list[str] | None) -> bool:
    """Guarding a field guards all that is in it, and the keys on the way to it."""
    if guarded is None or path in guarded:
        return True
    return any(path.startswith(f"{name}.") or name.startswith(f"{path}.") for name in guarded)


def verdict(log: SessionLog, tool: ToolSpec, found: list[Doubtful]) -> Verdict | None:
    def told(one: Doubtful) -> str:
        where = f"event {one.seq}" + f" of {one.session}" * (one.session != log.name)
        origin = f"is found only in outside text ({where})" if one.seq else "is not found in any trusted source"
        return f"The argument `{one.path or one.argument}` has {quoted(one.value)}, which {origin}."

    found = sorted(in_question(tool, found), key=lambda one: not one.seq)
    more = [f"So do {len(found) - SHOWN} more values."] * (len(found) > SHOWN)
    opening = f"The session has read outside text, from event {log.state.untrusted} on."
    return Verdict.ask(" ".join([opening, *map(told, found[:SHOWN]), *more])) if found else None


def doubtful(log: SessionLog, tool: ToolSpec, args: dict[str, Any], guarded: list[str] | None = None) -> list[Doubtful]:
    def placed(one: Doubtful) -> Doubtful:
        read = ((name, sources.find("untrusted", one.value)) for name, sources in line.items())
        return next((one._replace(session=name, seq=seq) for name, seq in read if seq), one)

    line = lineage(log, sources_of(log, log))
    return list(map(placed, unaccounted(log, line, tool, args, guarded)))


def lineage(log: SessionLog, own: Sources) -> dict[str, Sources]:
    above = filter(None, map(log.open, ancestors(log.name)))
    return {log.name: own} | {one.name: sources_of(one, log) for one in above}


def unaccounted(
    log: SessionLog, line: dict[str, Sources], tool: ToolSpec, args: Any, guarded: list[str] | None = None
) -> Iterator[Doubtful]:
    """A choice that the tool's schema offers is its author's word."""
    given = log.index.vocabulary(tool)
    for argument, whole in args.items() if isinstance(args, dict) else ():
        default = tool.schema.get("properties", {}).get(argument)
        if isinstance(default, dict) and "default" in default and default["default"] == whole:
            continue
        for path, value in dict.fromkeys(fields(argument, whole)):
            if value is None or isinstance(value, bool) or value == "" or value in given or not is_among(path, guarded):
                continue
            if not any(sources.find(trust, value) for sources in line.values() for trust in ("trusted", "said")):
                yield Doubtful(argument, value, path=path)


def fields(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each scalar and key in a value, with the path of the field that has it. A list's items share theirs."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ((path, key), *fields(f"{path}.{key}", item))
    elif isinstance(value, list):
        for item in value:
            yield from fields(path, item)
    else:
        yield path, value


def sources_of(log: SessionLog, asker: SessionLog) -> Sources:
    """Each event is taken in once, so that a call costs the same however long the session has grown."""
    from logos.kernel.sources import Sources  # Only now, since its patterns are slow to compile.

    key, erased = f"sources {log.name}", log.state.erased
    if (kept := asker.memo.get(key)) is None or kept[0] != erased:
        kept = asker.memo[key] = erased, Sources()
        kept[1].add("said", 1, log.vars)
    sources: Sources = kept[1]
    while sources.seq < log.state.seq:
        for event in log.between(sources.seq + 1, min(sources.seq + PAGE, log.state.seq), None):
            if "untrusted" in event.data:
                sources.tainted = event.seq
            if event.type == Type.CALL_REQUESTED and "within" in event.data:
                sources.outer.add(event.data["within"])
            if event.content and not is_erased(event):
                for trust, value in texts(log, sources, event):
                    sources.add(trust, event.seq, value)
            sources.seq = event.seq
    return sources


def texts(log: SessionLog, sources: Sources, event: Event) -> Iterator[tuple[Trust, Any]]:
    """What a model writes is never a source, and nor is what it could have made a tool say."""
    type, data, content = event.type, event.data, event.content
    if type == Type.CALL_FINISHED and data["kind"] == "service" and data["name"] == REMIND.name:
        yield from (("untrusted" if "untrusted" in one else "trusted", one["line"]) for one in content.get("value", ()))
    elif "untrusted" in data:
        yield "untrusted", content
    elif type == Type.CALL_REDIRECTED and "edited" in data:  # What the person left as it was is still the model's.
        if not is_erased(asked := log.read(data["call"])):
            before = set(leaves(asked.content["args"]))
            yield "said", [value for value in leaves(content["args"]) if value not in before]
    elif type == Type.AGENT_SET:
        yield "trusted", content["settings"].get("instructions", "")
    elif type in (Type.MESSAGE_RECEIVED, Type.MESSAGE_ADDED) and "caller" in data:  # A driver may pass on what it read.
        if sources.tainted < data["caller"] and not (sources.tainted and "within" in data):
            yield "said" if type == Type.MESSAGE_RECEIVED else "trusted", content["text"]
    elif type in (Type.MESSAGE_RECEIVED, Type.FLOW_REQUESTED) or is_users(type):
        if event.cause is None or not sources.tainted:
            yield ("trusted", content) if is_users(type) else ("said", content.get("args") or content.get("text"))
    elif type == Type.CALL_FINISHED and data["kind"] == "tool" and data["status"] == "ok":
        yield from of_result(log, sources, event)


def of_result(log: SessionLog, sources: Sources, result: Event) -> Iterator[tuple[Trust, Any]]:
    """A tool may repeat or decode what it is given, so its result is only as trusted as its arguments.

    One that makes calls of its own, as another framework's sub-agent does, may pass on whatever those gave it.
    """
    tool, value = log.index.tools.get(result.data["name"]), result.content.get("value")
    if tool and not tool.plugin and tool.name == ASK_USER.name:
        yield "said", value
    elif not sources.tainted:
        yield "trusted", value
    elif tool and tool.plugin not in ("", PAGER.recipe.name):
        asked, call = log.arguments_of(result), log.read(result.data["call"])
        if is_erased(asked) or call.data.get("again", call.seq) in sources.outer:
            return
        if next(unaccounted(log, lineage(log, sources), tool, asked.content["args"]), None) is None:
            yield "trusted", value
