"""What a session and its team did, as scorers see it, and how two of those differ."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, Final

from msgspec import Struct

from logos.events.event import KIN, Event, Type
from logos.events.spec import ToolSpec
from logos.events.values import canonical, whole_numbers
from logos.history import reading
from logos.history.feedback import OPENINGS
from logos.kernel.agent_index import with_defaults
from logos.kernel.cases import child_of
from logos.session import Session, Stored
from logos.store import Store
from logos.store.reading import LAST_SEQ

Tools = Callable[[Session], dict[str, ToolSpec]]
MADE: Final = ("ok", "unknown")


class Called(Struct):
    """A call to a tool. `source` is where its result came from: the `tool`, the `record`, a `rehearsal`, or nowhere."""

    session: str
    seq: int
    turn: int
    tool: str
    args: Any
    write: bool
    status: str = "open"
    result: Any = None
    source: str = ""
    asked: Any = None  # Its arguments before any edit.

    @property
    def likeness(self) -> bytes:
        return likeness(self.tool, self.args)


class Trace(Struct):
    """`messages` began its turns, and `answers` ended them. `error` is why a turn failed, if one did."""

    session: str
    messages: list[Any] = []
    answers: list[Any] = []
    calls: list[Called] = []
    error: str | None = None
    steps: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0

    @property
    def answer(self) -> Any:
        return self.answers[-1] if self.answers else None

    @property
    def writes(self) -> list[Called]:
        """Those that happened or may have, and in an evaluation, those that would have been sent."""
        return [call for call in self.calls if call.write and (call.status in MADE or call.source == "rehearsal")]


class Parting(Struct):
    """The first calls that differ, or where none does, the first answers. A side that has no more is None."""

    turn: int
    record: Any
    run: Any


def likeness(tool: str, args: Any) -> bytes:
    return canonical(whole_numbers([tool, args]))


def team(store: Store, session: Session, end: int = LAST_SEQ) -> Iterator[Session]:
    """A session, and the children that it started before the event `end`, with theirs."""
    yield session
    for event in store.read(session.name, 1, end - 1, {Type.CHILD_STARTED}):
        if child := started(store, event):
            yield from team(store, child)


def started(store: Store, event: Event) -> Session | None:
    is_new = event.type == Type.CHILD_STARTED and event.data["session"].endswith(f"{KIN}{event.cause}")
    child = child_of(event, Stored(store).open) if is_new else None
    return child if isinstance(child, Session) and child.state.spec else None


def trace(store: Store, session: Session, tools: Tools, end: int = LAST_SEQ) -> Trace:
    found = Trace(session.name)
    follow(store, session, tools, end, found)
    found.usd = round(found.usd, 9)
    return found


def follow(store: Store, session: Session, tools: Tools, end: int, found: Trace) -> None:
    """A child's calls come where it was started, so that their order does not depend on who was faster."""
    specs, is_root = tools(session), session.name == found.session
    calls: dict[int, Called] = {}
    errors: list[str] = []
    for event in reading.walk(store, session.name):
        data, content = event.data, event.content or {}
        if event.seq >= end:
            break
        if event.type == Type.CALL_REQUESTED and (data["kind"] == "tool" or is_sent_away(event)):
            call = calls[event.seq] = Called(session.name, event.seq, len(found.messages), "", None, False)
            describe(call, event, specs)
            call.asked = call.args
            found.calls.append(call)
        elif event.type == Type.CALL_REDIRECTED and data["call"] in calls:
            describe(calls[data["call"]], event, specs)
        elif event.type == Type.CALL_FINISHED:
            finish(found, calls.get(data["call"]), event)
        elif child := started(store, event):
            follow(store, child, tools, LAST_SEQ, found)
        elif is_root and event.type in OPENINGS and event.cause is None:
            found.messages.append(content.get("text", content.get("args")))
        elif is_root and event.type == Type.TURN_ENDED and "answer" in data:
            said = session.read(data["answer"])
            found.answers += [None] * (len(found.messages) - len(found.answers) - 1)
            found.answers.append((said.content or {}).get("text" if said.type == Type.CALL_FINISHED else "value"))
        elif event.type in (Type.TURN_ENDED, Type.FLOW_ENDED) and data["status"] == "failed":
            errors.append(content["error"])
        elif event.type in (Type.TURN_RESUMED, Type.FLOW_RESUMED):
            errors = []
    if is_root:
        found.error = next(iter(errors), None)


def is_sent_away(asked: Event) -> bool:
    """A flow's message to another session is a write too."""
    return (asked.data["kind"], asked.data["name"]) == ("own", "send") and bool(asked.content["args"].get("to"))


def describe(call: Called, event: Event, specs: dict[str, ToolSpec]) -> None:
    tool, args = specs.get(event.data["name"]), (event.content or {}).get("args", call.args)
    call.tool, call.args = event.data["name"], with_defaults(tool, args) if tool and isinstance(args, dict) else args
    if tool:  # One that the core serves and can rehearse stays within the team.
        call.write = tool.effect != "read" and bool(tool.plugin or not tool.rehearse)
    else:
        call.write = event.data.get("effect", "read") != "read" or event.data.get("kind") == "own"


def finish(found: Trace, call: Called | None, event: Event) -> None:
    data = event.data
    found.seconds += data.get("seconds", 0.0)
    if usage := data.get("usage"):
        found.steps, found.tokens = found.steps + 1, found.tokens + usage["input"] + usage["output"]
        found.usd += usage.get("usd") or 0
    if call:
        call.status, call.result = data["status"], event.content.get("value", event.content.get("error"))
        call.source = (
            "record" if "recorded" in data else "rehearsal" if "rehearsed" in data else "tool" * ("attempt" in data)
        )


def without(calls: list[Called], others: list[Called]) -> list[Called]:
    """Each of the others cancels one that is the same."""
    left, kept = Counter(call.likeness for call in others), []
    for call in calls:
        left[call.likeness] -= 1
        kept += [call] * (left[call.likeness] < 0)
    return kept


def parting(record: Trace, run: Trace) -> Parting | None:
    for pair in zip_longest(record.calls, run.calls):
        if None in pair or len({(likeness(call.tool, call.asked), call.status) for call in pair}) > 1:
            shown = (call and {"tool": call.tool, "args": call.args, "status": call.status} for call in pair)
            return Parting(min(call.turn for call in pair if call), *shown)
    answers = enumerate(zip_longest(record.answers, run.answers), 1)
    return next((Parting(turn, then, now) for turn, (then, now) in answers if then != now), None)
