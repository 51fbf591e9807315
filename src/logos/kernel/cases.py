"""A rehearsal of a whole logged session, its case, for an evaluation. Unlike a fork's, it can never be made real."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Final

from msgspec.structs import replace

from logos.events.event import KIN, Event, Type, is_erased
from logos.events.values import canonical, whole_numbers
from logos.kernel.agent_index import with_defaults
from logos.kernel.builtins import PAGER
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall

STAND_IN: Final = "Done."
IMPORTED: Final = "imported"  # The agent of a conversation from elsewhere, which knows nothing of its tools.
CALLS: Final = (Type.CALL_REQUESTED, Type.CALL_REDIRECTED, Type.CALL_FINISHED, Type.CHILD_STARTED)


def child_of(started: Event, open: Callable[[str], SessionLog | None]) -> SessionLog | None:
    """A copy's children go by its own name, and those that a fork inherits by its parent's."""
    name = started.data["session"]
    return open(f"{started.session}{KIN}{name.rpartition(KIN)[2]}") or open(name)


class CaseRecording:
    """What the tools and checks of the case's whole team gave. Each is asked for by a number that no other has."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._results: dict[tuple[str, str], list[tuple[Any, Event]]] = defaultdict(list)
        self._used = {e.data.get("recorded") for e in log.between(1, log.state.seq, {Type.CALL_FINISHED})}
        self._team = list(filter(None, [log.open(log.state.case)]))
        for number, member in enumerate(self._team):
            events = member.between(1, member.state.seq, CALLS)
            member.keep(events)
            edits = {e.data["call"]: e.content for e in events if e.type == Type.CALL_REDIRECTED and e.content}
            for event in events:
                data = event.data
                if event.type == Type.CHILD_STARTED and data["session"].endswith(f"{KIN}{event.cause}"):
                    self._team += filter(None, [child_of(event, log.open)])
                elif event.type == Type.CALL_FINISHED and data["kind"] in ("tool", "check") and has_result(event):
                    about = member.subject(data.get("of", data["call"]))
                    about |= {"args": edits[data["call"]]["args"]} if data["call"] in edits else {}
                    numbered = replace(event, seq=number << 32 | event.seq)
                    self._results[data["kind"], data["name"]].append((about, numbered))

    def find(self, call: OpenCall) -> Event | None:
        """The same thing asked twice gets its results in order. After those, a read gets the last again."""
        about = self._likeness(self._log.subject(call.of or call.seq))
        alike = [result for other, result in self._results[call.kind, call.name] if self._likeness(other) == about]
        again = alike[-1] if alike and call.effect == "read" else None
        return next((result for result in alike if result.seq not in self._used), again)

    def _likeness(self, about: dict[str, Any]) -> bytes:
        tool, args = self._log.index.tools.get(about.get("tool", "")), about.get("args")
        args = with_defaults(tool, args) if tool and isinstance(args, dict) else args
        return canonical(whole_numbers([tool and tool.name, args, about.get("result"), about.get("answer")]))

    def use(self, seq: int) -> None:
        self._used.add(seq)

    def wrote_with(self, name: str) -> bool:
        tools = (member.index.tools.get(name) for member in self._team if member.state.spec)
        return any(tool and tool.effect != "read" and tool.plugin != IMPORTED for tool in tools)


def has_result(finished: Event) -> bool:
    return not is_erased(finished) and (finished.data["status"] in ("ok", "unknown") or "attempt" in finished.data)


def stands_in(log: SessionLog, call: OpenCall, recording: CaseRecording) -> bool:
    """Answer a call in place of its plugin. False only for one that is known to change nothing."""
    tool = log.index.tools.get(call.name) if call.kind == "tool" else None
    if call.kind in ("step", "service", "rehearse") or (tool and tool.plugin == PAGER.recipe.name):
        return False
    if recorded := log.recorded(call):
        log.finish_like(call, recorded, recorded=recorded.seq)
    elif call.kind == "check" or (tool and tool.effect == "read" and not recording.wrote_with(tool.name)):
        return False
    elif not (tool and tool.rehearse):
        log.finish(call, "ok", {"value": STAND_IN}, rehearsed=True)
    elif dry := log.report("rehearse", tool.name, call.seq):
        log.finish_like(call, dry, dry.seq, rehearsed=True)
    return True
