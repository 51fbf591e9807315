"""A stretch of a session as rows. A call is one row, with its verdicts, waits, attempts and result."""

import re
from typing import Any, Final, Literal

from msgspec import Struct

from logos.events.event import KIN, Event, Type, is_erased
from logos.events.values import as_text
from logos.history import reading
from logos.history.explain import last_before
from logos.history.text import brief, duration, spending
from logos.history.timeline import COLOURS, STAND_INS, Line, Timeline, attached, pictured, unreal, used
from logos.kernel import effects
from logos.kernel.state import Spend
from logos.kernel.waits import BETWEEN_SESSIONS
from logos.session import Session, load
from logos.store import Store

OF_CALLS: Final = frozenset(type for name, type in vars(Type).items() if name.startswith(("CALL", "GATE", "WAIT")))
NEARBY: Final = 50  # Events after a call's result, among which its checks are looked for.
SAID_ELSEWHERE: Final = ("approval", "question")  # Waits that a verdict, or the row's own text, has told of.


class Note(Struct, omit_defaults=True):
    """One event in a line. `link` is the other session that it is about."""

    session: str
    seq: int
    mark: str
    colour: str
    headline: str
    detail: str
    link: str = ""


class Span(Struct):
    kind: str
    begin: float
    end: float | None = None


class Row(Struct, omit_defaults=True):
    """`text` is what a person or a model wrote, and `outcome` a call's result or error.

    An undo leaves a row `undone`, or says that its effect `stands`. Rows of one `turn` share a scale of time.
    """

    seq: int
    kind: Literal["message", "model", "tool", "undo", "ending", "note"]
    turn: int
    events: list[int]
    name: str = ""
    args: Any = None
    status: str = ""
    unreal: str = ""
    fate: Literal["", "undone", "stands"] = ""
    facts: str = ""
    text: Any = ""
    outcome: Any = None
    attached: str = ""
    result: int = 0
    notes: list[Note] = []
    spans: list[Span] = []


def notes(event: Event, lines: list[Line]) -> list[Note]:
    """The command line's own words, without the ids that only its commands need."""
    named = (event.data.get(key) for key in ("session", "parent", "fork"))
    found, link = list[Note](), next((name for name in named if isinstance(name, str) and name != event.session), "")
    for line in lines:
        headline, *rest = (text for text, _ in line.text)
        headline = re.sub(r"^w\d+ (.)", lambda match: match[1].upper(), headline).strip()
        colour, detail = line.colour.removeprefix("bold "), "".join(rest).strip()
        if line.mark:
            found.append(Note(event.session, event.seq, line.mark, colour, headline, detail, link))
        else:  # It goes on from the line before.
            found[-1].detail = f"{found[-1].detail} {brief(f'{headline} {detail}', 400)}".strip()
    return found


def bare(event: Event) -> list[Note]:
    colour = COLOURS.get(str(event.data.get("status")), "dim")
    return [Note(event.session, event.seq, "·", colour, event.type, brief(event.data) if event.data else "")]


def chain(events: list[Event]) -> list[Note]:
    """Events that follow from each other, in any sessions. One with nothing to say is told only if it is an end."""
    timelines = {event.session: Timeline(answers=True) for event in events}
    found = []
    for event in events:
        told = notes(event, timelines[event.session].tell(event))
        found += told or (bare(event) if event is events[0] or event is events[-1] else [])
    return found


def about(event: Event) -> int:
    """The earlier event that this one is part of, or 0. An inverse is about a result too, but stands by itself."""
    data = event.data
    if event.type == Type.CHILD_STARTED:
        return event.cause or 0
    if event.type not in OF_CALLS:
        return 0
    return data.get("call") or (
        0 if "from" in data or data.get("kind") == "undo" else data.get("wait") or data.get("of", 0)
    )


def is_row(request: Event) -> bool:
    kind = request.data["kind"]
    return kind in ("model", "tool", "undo") or (kind == "own" and isinstance(request.data.get("caller"), int))


def first_of(session: Session, event: Event) -> Event:
    """The event that begins the row which this one is in."""
    first = event
    while 0 < about(first) < first.seq:
        first = session.read(about(first))
    return first if first.type == Type.CALL_REQUESTED and is_row(first) else event


class Stretch:
    def __init__(self, store: Store, name: str, after: int) -> None:
        self.rows: list[Row] = []
        self.open: set[int] = set()
        self._session = session = load(store, name, after)
        self._timeline, self._turn = Timeline(answers=True), session.talk.ended
        self._owners: dict[int, Row] = {}
        self._spans: dict[int | str, Span] = {}  # By the event that began each, or by its child.
        self._before = load(store, name, self._turn).state.own if self._turn > session.state.forked else Spend()
        attempts = (call.started for call in session.in_flight)
        for seq in sorted([*session.state.calls, *session.state.waits, *attempts]):  # They may end in the stretch.
            self._take(session.read(seq))

    def add(self, event: Event) -> None:
        session = self._session
        began = session.state.undo.requested if session.state.undo else session.talk.turn
        session.fold(event)
        if event.type not in (Type.TURN_ENDED, Type.UNDO_FINISHED):
            return self._take(event)
        own, before = session.state.own, self._before
        spent = spending(
            own.steps - before.steps, own.tokens - before.tokens, own.usd - before.usd, own.unpriced - before.unpriced
        )
        took = event.time - session.read(began).time if began else 0
        facts = [spent] * (own.steps > before.steps) + [duration(took)] * (took >= 0.1)
        row = self._row(event, "ending", facts=" · ".join(facts), outcome=(event.content or {}).get("error"))
        row.status = event.data.get("status") or ("failed" if event.data["failed"] else "undone")
        self._turn, self._before = event.seq, own
        return None

    def finish(self, event: Event) -> None:
        """Take an event from beyond the stretch, if it is part of one of its rows."""
        if about(event) in self._owners or event.type == Type.CHILD_REPORTED:
            self._take(event, is_beyond=True)

    def _row(self, event: Event, kind: Any, **fields: Any) -> Row:
        self.rows.append(row := Row(event.seq, kind, self._turn, [event.seq], **fields))
        return row

    def _take(self, event: Event, is_beyond: bool = False) -> None:
        data, content, told = event.data, event.content, notes(event, self._timeline.tell(event))
        self._end_spans(event)
        if event.type == Type.SESSION_FORKED:
            self._before = Spend()
        if row := self._owners.get(about(event)):
            self._owners[event.seq] = row
            row.events.append(event.seq)
            self._join(row, event, told)
        elif is_beyond or (event.type == Type.CHILD_REPORTED and data["status"] == "done"):
            pass
        elif event.type == Type.MESSAGE_RECEIVED:
            self._row(event, "message", text=content.get("text", ""), attached=attached(content.get("images", [])))
        elif event.type == Type.CALL_REQUESTED and is_row(event):
            if isinstance(data.get("caller"), str) and not self.open:  # A host's calls have no turns.
                self._turn = event.seq
            kind, name = "tool" if data["kind"] == "own" else data["kind"], STAND_INS.get(data["name"], data["name"])
            self._owners[event.seq] = self._row(
                event, kind, name=name, status="running", args=(content or {}).get("args")
            )
            self._owners[event.seq].notes = told[:-1]  # The behavior that made it, if one did.
            self.open.add(event.seq)
        elif told:
            self._row(event, "note", notes=told)

    def _end_spans(self, event: Event) -> None:
        data = event.data
        ended: dict[str, Any] = {
            Type.WAIT_CLOSED: data.get("wait"),
            Type.CALL_FINISHED: event.cause,
            Type.CALL_LOST: event.cause,
            Type.CHILD_REPORTED: data.get("session"),
        }
        if span := self._spans.pop(ended.get(event.type, 0), None):
            span.end = event.time
        while event.type == Type.SESSION_FORKED and self._spans:  # They went on in the parent.
            span = self._spans.popitem()[1]
            span.end = span.begin

    def _join(self, row: Row, event: Event, told: list[Note]) -> None:
        data, is_own = event.data, event.data.get("call") == row.seq

        def begin(key: int | str, kind: str) -> None:
            row.spans.append(span := Span(kind, event.time))
            self._spans[key] = span

        if event.type == Type.CALL_STARTED:
            begin(event.seq, row.kind if is_own else "check")
            row.name = data.get("model", row.name) if is_own else row.name
            for note in (note for note in row.notes if is_own and (note.mark, note.colour) == ("!", "yellow")):
                note.colour, note.headline = "dim", "Tried again"  # It says nothing of the result that follows.
        elif event.type == Type.CHILD_STARTED:
            begin(data["session"], "child")
            told[0].headline = f"in {data['session']}"
        elif event.type == Type.WAIT_OPENED and data["kind"] not in BETWEEN_SESSIONS:
            begin(event.seq, "wait")
            row.text = event.content["why"] if data["kind"] == "question" else row.text
            told = [] if data["kind"] in SAID_ELSEWHERE else told
        elif event.type == Type.CALL_FINISHED and is_own:
            return self._result(row, event)
        elif event.type == Type.CALL_REDIRECTED:
            if told and "edited" in data:  # The row shows the call as it ran.
                told[0].headline, told[0].detail = "Edited from", as_text(row.args)
            row.name, row.args = data["name"], (event.content or {}).get("args", row.args)
        elif event.type == Type.GATE_JUDGED:  # The gate judges again after an approval, and need not be heard twice.
            heard = {(note.headline, note.detail) for note in row.notes}
            told = [note for note in told if (note.headline, note.detail) not in heard]
        row.notes += told
        if row.seq in self.open:
            row.status = "waiting" if any(s.kind == "wait" and s.end is None for s in row.spans) else "running"
        return None

    def _result(self, row: Row, event: Event) -> None:
        data, content = event.data, event.content
        self.open.discard(row.seq)
        row.status, row.unreal, row.result = data["status"], unreal(event), event.seq
        if row.kind == "model":
            row.name, row.facts = data.get("model", row.name), " · ".join(used(data.get("usage")))
            row.text = content.get("text", content.get("partial", ""))
            row.outcome = None if is_erased(event) else content.get("error")
        else:
            row.outcome = pictured(content.get("error", content.get("value")))


def rows(store: Store, name: str, after: int, limit: int, every: bool = False) -> list[Row]:
    """The rows of the `limit` events after a seq. With `every`, each event is one."""
    events = store.read(name, after + 1, after + limit, abridged=True)
    if every:
        timeline = Timeline(answers=True)
        told = ((event, notes(event, timeline.tell(event))[-1:] or bare(event)) for event in events)
        return [Row(event.seq, "note", 0, [event.seq], event.type, notes=one) for event, one in told]
    stretch, last = Stretch(store, name, after), after + limit
    for event in events:
        stretch.add(event)
    for event in reading.walk(store, name, last + 1, {*OF_CALLS, Type.CHILD_STARTED, Type.CHILD_REPORTED}):
        if not stretch.open and event.seq > last + NEARBY:
            break
        stretch.finish(event)
    session = load(store, name)
    for first, through in session.talk.hidden:
        if taken := [row for row in stretch.rows if first <= row.seq < through]:
            undo(session, through, taken)
    for row in stretch.rows:
        if row.seq == session.talk.unread:
            row.status = "unread"
    return stretch.rows


class Detail(Struct):
    """An event with all of its row: `events` in lines, and the whole of its `first` and its `result`.

    `request` is the model's request to show for it. A fork from here goes on from `fork_at`, and `message` is what
    that event says if it is a message.
    """

    event: Event
    row: Row | None
    first: Event
    result: Event | None
    events: list[Note]
    request: int | None
    fork_at: int
    message: str | None


def detail(store: Store, name: str, seq: int | None) -> Detail:
    """Without a seq, it is about the last message, or else the last event."""
    head, session = reading.head(store, name, seq), load(store, name)
    seq = seq or last_before(store, name, head, Type.MESSAGE_RECEIVED) or head
    first = first_of(session, event := session.read(seq))
    row = next((row for row in rows(store, name, first.seq - 1, 1) if row.seq == first.seq), None)
    # A tool's call follows from the model's reply, so a fork that is to be without it begins before that step.
    start = first_of(session, session.read(first.cause)) if "number" in first.data and first.cause else first
    is_kept = start.type in (Type.MESSAGE_RECEIVED, Type.TURN_ENDED, Type.UNDO_FINISHED, Type.FLOW_REQUESTED)
    at = session.read(start.seq if is_kept else max(1, start.seq - 1))
    if first.type in (Type.MESSAGE_RECEIVED, Type.MESSAGE_ADDED):
        later = reading.walk(store, name, first.seq, {Type.CALL_REQUESTED})
        request = next((one.seq for one in later if one.data["kind"] == "model"), None)
    else:
        request = last_before(store, name, first.seq, Type.CALL_REQUESTED, "model")
    return Detail(
        event=event,
        row=row,
        first=first,
        result=session.read(row.result) if row and row.result else None,
        events=chain([session.read(one) for one in row.events]) if row and row.events[1:] else [],
        request=request,
        fork_at=at.seq,
        message=at.content.get("text", "") if at.type == Type.MESSAGE_RECEIVED else None,
    )


def undo(session: Session, requested: int, taken: list[Row]) -> None:
    """An undo takes rows out of the conversation. It leaves what it cannot reverse, and all that is no part of that."""
    finished = session.between(requested, session.state.seq, {Type.UNDO_FINISHED})[0]
    standing = {behind(session, effect) for effect in effects.recount(session, finished) if effect.group != "undone"}
    for row in taken:
        if row.seq in standing or any(note.mark in "+-~" for note in row.notes):
            row.fate = "stands"
        elif row.kind != "note":
            row.fate = "undone"


def behind(session: Session, effect: effects.Effect) -> int:
    """The session's own call that an effect came of, even if a child or the parent of a fork made it."""
    _, _, below = effect.session.removeprefix(session.name).partition(KIN)
    call = below.partition(KIN)[0]
    return int(call) if call.isdecimal() else effect.seq
