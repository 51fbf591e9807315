"""What people made of a session: what they said of it, and what they denied, edited or undid."""

from collections.abc import Iterator
from typing import Any, Final, Literal, NamedTuple

from msgspec import Struct

from logos.events.event import KIN, Event, Type, is_erased
from logos.history import reading
from logos.kernel import effects
from logos.kernel.session_log import SessionLog
from logos.session import load
from logos.store import Store

GOOD: Final = 0.5  # The lowest score that counts as good.
SAID: Final = ("score", "label", "correction", "note", "by")
OPENINGS: Final = (Type.MESSAGE_RECEIVED, Type.FLOW_REQUESTED)


class Feedback(Struct, omit_defaults=True):
    """Without a `turn` it is on the whole session. Any but the `given` kind is about a call, and scores 0.

    The `correction` of an edited call is the arguments that it was approved with.
    """

    session: str
    seq: int
    time: float
    kind: Literal["given", "denied", "edited", "undone"]
    turn: int | None = None
    score: float | None = None
    label: str | None = None
    correction: Any = None
    note: str | None = None
    by: str | None = None
    tool: str | None = None
    args: Any = None


class Decision(NamedTuple):
    """How a wait was closed. `about` has its `tool` and `args`, with any `result`, or else its `answer`."""

    opened: Event
    closed: Event
    about: dict[str, Any]

    @property
    def is_edit(self) -> bool:
        said, asked = self.closed.content or {}, self.about.get("args")
        return self.closed.data["outcome"] == "approved" and said.get("args", asked) != asked


def decisions(session: SessionLog, *kinds: str) -> Iterator[Decision]:
    """The waits of these kinds that people closed, or let expire."""
    events = {e.seq: e for e in session.between(1, session.state.seq, {Type.WAIT_OPENED, Type.WAIT_CLOSED})}
    for closed in (e for e in events.values() if e.type == Type.WAIT_CLOSED and not is_erased(e)):
        opened = events[closed.data["wait"]]
        if opened.data["kind"] in kinds and (closed.cause is None or closed.data["outcome"] == "expired"):
            asked, about = session.read(opened.data["of"]), session.subject(opened.data["of"])
            if asked.type == Type.CALL_REQUESTED and asked.data["kind"] == "tool":  # As it was before any edit.
                about["args"] = asked.content["args"]
            if not is_erased(asked):
                yield Decision(opened, closed, about)


def openings(store: Store, name: str) -> list[int]:
    """The inputs that began a session's turns."""
    inputs = store.read(name, 1, None, {*OPENINGS, Type.TURN_STARTED})
    return [event.seq for event in inputs if event.cause is None and "caller" not in event.data]


def is_persons(undo: Event) -> bool:
    return undo.cause is None and "from" not in undo.data


def of(store: Store, name: str) -> Iterator[Feedback]:
    """One session's own. What a fork has inherited is its parent's."""
    inherited = reading.inherited(store, name)
    events = store.read(name, inherited + 1, None, {Type.FEEDBACK, Type.WAIT_CLOSED, Type.UNDO_FINISHED})
    if not events:
        return
    session, turns = load(store, name), [] if KIN in name else openings(store, name)

    def turn(seq: int) -> int | None:
        return sum(opening <= seq for opening in turns) or None

    for event in events:
        where = name, event.seq, event.time
        if event.type == Type.FEEDBACK and not is_erased(event):
            said = {key: event.content.get(key) for key in SAID}
            yield Feedback(*where, "given", turn(event.data.get("of", 0)), **said)
        elif event.type == Type.UNDO_FINISHED and is_persons(session.read(event.data["through"])):
            groups = effects.report(session, effects.recount(session, event)).values()
            for effect in [effect for group in groups for effect in group] or [{}]:
                yield Feedback(*where, "undone", None, 0.0, tool=effect.get("tool"), args=effect.get("args"))
    for one in () if session.state.rehearsal else decisions(session, "approval"):
        said, closed = one.closed.content or {}, one.closed
        if closed.seq > inherited and (one.is_edit or closed.data["outcome"] == "denied"):
            kind: Literal["denied", "edited"] = "edited" if one.is_edit else "denied"
            told = said.get("args"), said.get("note"), said.get("by"), one.about.get("tool"), one.about.get("args")
            yield Feedback(name, closed.seq, closed.time, kind, turn(closed.seq), 0.0, None, *told)


def feedback(store: Store, sessions: reading.Names = None) -> list[Feedback]:
    found = (one for name in reading.chosen(store, sessions) for one in of(store, name))
    return sorted(found, key=lambda one: one.time)


def rating(found: list[Feedback]) -> Literal["good", "bad", "none"]:
    """A person's later score for the same thing replaces their earlier one."""
    scores = {
        (one.session, one.turn, one.by): one.score for one in found if one.kind == "given" and one.score is not None
    }
    is_faulted = any(one.kind != "given" or one.correction is not None for one in found)
    return "bad" if is_faulted or any(score < GOOD for score in scores.values()) else "good" if scores else "none"
