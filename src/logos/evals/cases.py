"""Cases: which sessions an evaluation is about, and what each of them was told from outside."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any, Final, Literal, NamedTuple, TypedDict

from logos.evals import traces
from logos.evals.traces import Tools, Trace
from logos.events.errors import UsageError, suggest
from logos.events.event import KIN, OWN, Event, Input, Type, has_erased, is_erased, is_users, root_of
from logos.history import evaluations, feedback, reading
from logos.history.exports import Copy
from logos.history.feedback import Decision, Feedback
from logos.history.reading import Names
from logos.kernel.waits import ASSIGNED
from logos.runtime.changes import VARIED
from logos.runtime.sessions import MOVING
from logos.session import Session, load
from logos.store import Store
from logos.store.reading import LAST_SEQ

ELAPSE: Final = Input(Type.WAIT_CLOSED)  # Time went by, until a sleep or a wait for an event was over.
Script = list[tuple[float, Input]]  # Each with its time.
RATINGS: Final = ("good", "bad", "any", "none")


class Selection(TypedDict, total=False):
    """Which sessions: those in a `file` or else in the log, and of them, those that fit everything else."""

    file: str | os.PathLike[str] | None
    agent: str | None
    feedback: Literal["good", "bad", "any", "none"] | None
    label: str | None
    since: float | datetime | None
    limit: int | None


class Source(NamedTuple):
    """A case's name, and the session that has its record: itself, or the copy that was made from a file."""

    name: str
    session: str


class Chosen(NamedTuple):
    """`skipped` counts the sessions that fit, but cannot be cases, by the reason."""

    sources: list[Source]
    skipped: dict[str, int]


@dataclass
class Case:
    name: str
    session: str
    vars: dict[str, Any]
    began: float
    inputs: Script
    record: Trace
    decisions: list[Decision]
    feedback: list[Feedback]
    events: int
    erasures: dict[str, int]

    def is_stale(self, store: Store) -> bool:
        """Whether it has been erased or pruned since it was read."""
        return not store.head(self.session) or self.erasures != erasures(store, self.erasures)


def erasures(store: Store, names: Collection[str]) -> dict[str, int]:
    return {name: store.latest(name, "erased", LAST_SEQ) for name in names}


def check(selection: Selection) -> None:
    for key in selection.keys() - Selection.__annotations__.keys():
        raise UsageError(f"There is no option {key!r}. {suggest(key, Selection.__annotations__)}")
    if selection.get("feedback") not in (None, *RATINGS):
        raise UsageError(f"Choose cases by feedback that is {', '.join(RATINGS[:-1])} or none.")
    if (limit := selection.get("limit")) is not None and not (type(limit) is int and limit > 0):
        raise UsageError(f"The limit on cases is a whole number from 1, and {limit!r:.40} is not.")
    if not isinstance(selection.get("since"), int | float | datetime | None):
        raise UsageError("`since` is a datetime, or seconds since the epoch.")


def copied(store: Store, evaluation: str, copies: list[Copy]) -> list[Source]:
    """Keep a file's sessions with the evaluation, out of sight of everything else."""
    found = []
    with store.transaction():
        for copy in (copy for copy in copies if not copy.name.startswith(OWN)):
            root = root_of(copy.name)
            name = evaluations.part(evaluation, root, "record") + copy.name.removeprefix(root)
            if not store.exists(name):
                store.restore(name, copy.events, copy.summary)
            found += [Source(root, name)] * (root == copy.name)
    return list(dict.fromkeys(found))


def logged(store: Store, names: Names, selection: Selection) -> list[str]:
    check(selection)
    if selection.get("file"):
        raise UsageError("Those cases are in a file already.")
    return [one.name for one in choose(store, names, selection).sources]


def choose(
    store: Store,
    names: Names,
    selection: Selection,
    among: list[Source] | None = None,
    agents: Collection[str] = (),
    refuse: Callable[[Store, str], str] | None = None,
) -> Chosen:
    """Oldest first. Unless any are named, the sessions of these `agents` are meant, if there are some."""
    rows = {row.name: row for row in reversed(store.sessions())} if among is None else {}
    known = {name: Source(name, name) for name in rows} if among is None else {one.name: one for one in among}
    given = [names] if isinstance(names, str) else list(names or ())
    for name in (name for name in given if name not in known and "*" not in str(name)):
        if among is None and reading.head(store, name):
            raise UsageError(
                f"{name} cannot be a case, since it is a sub-agent's or Logos's own. Name one that `ls` lists."
            )
        raise UsageError(f"The file has no session named {name!r}. {suggest(name, known)}")
    patterns = [name for name in given if name not in known]
    named = set(given)
    pool = [
        one
        for one in known.values()
        if not given or one.name in named or any(fnmatchcase(one.name, p) for p in patterns)
    ]
    whose = {
        one: row.agent.removesuffix(VARIED) for one in pool if (row := rows.get(one.session) or store.row(one.session))
    }
    wanted = {selection["agent"]} if selection.get("agent") else set() if given else set(agents) & set(whose.values())
    found = Chosen([], {})
    for one in reversed(pool):
        if len(found.sources) == selection.get("limit"):
            break
        if (wanted and whose[one] not in wanted) or not fits(store, one.session, selection):
            continue
        if not (why := (refuse or obstacle)(store, one.session)):
            found.sources.append(one)
        elif one.name in named:
            raise UsageError(f"{one.name} cannot be a case, since {why}.")
        else:
            found.skipped[why] = found.skipped.get(why, 0) + 1
    if not found.sources:
        reasons = "".join(f" {count} left out, since {why}." for why, count in found.skipped.items())
        raise UsageError(
            f"No session fits, so there are no cases.{reasons} Choose more widely, or run the agent first."
        )
    found.sources.reverse()
    return found


def fits(store: Store, name: str, selection: Selection) -> bool:
    since, rating, label = selection.get("since"), selection.get("feedback"), selection.get("label")
    since = since.timestamp() if isinstance(since, datetime) else since
    if since is not None and reading.updated(store, name) < since:
        return False
    said = feedback.feedback(store, name) if (rating or label) and store.head(name) else []
    is_rated = bool(said) if rating == "any" else rating in (None, feedback.rating(said))
    return is_rated and label in (None, *(one.label for one in said))


def unreal(store: Store, name: str) -> str:
    state = load(store, name).state
    return "it has no agent" if not state.spec else "it is a rehearsal" if state.rehearsal else ""


def obstacle(store: Store, name: str) -> str:
    if why := unreal(store, name):
        return why
    session, events = load(store, name), list(reading.walk(store, name))
    if session.index.settings.driven or any(map(is_outside_call, events)):
        return "another program's loop drove it, so there is no model of Logos's own to put a candidate in place of"
    if session.status in MOVING:
        return "it is not finished"
    if has_erased(session.vars) or any(is_erased(event) and is_needed(event) for event in events):
        return "part of it has been erased"
    return "" if script(session, events)[0] else "it has no turn that was carried through"


def is_outside_call(event: Event) -> bool:
    return event.type == Type.CALL_REQUESTED and event.cause is None and event.data["kind"] not in ("own", "settle")


def is_needed(event: Event) -> bool:
    return event.type in feedback.OPENINGS or is_users(event.type) or event.data.get("kind") == "tool"


def script(session: Session, events: list[Event]) -> tuple[Script, int]:
    """What came from outside, and the event at which the case ends: where a person undid it, or cut a turn short."""
    session.keep(events)
    found: list[tuple[int, Input]] = []
    end, rested = LAST_SEQ, 0
    for event in events:
        data, is_input = event.data, event.cause is None
        if event.type == Type.UNDO_REQUESTED and feedback.is_persons(event) and not is_mid_turn(found, rested):
            end = event.seq
        elif (event.type in (Type.CANCEL_REQUESTED, Type.UNDO_REQUESTED) and is_input) or (
            event.type == Type.TURN_ENDED and "unasked" in data and data["status"] == "done"
        ):
            end = next((seq for seq, input in found if seq > rested and input.type in feedback.OPENINGS), event.seq)
        elif event.type == Type.TURN_ENDED:
            rested = event.seq
        elif input := as_input(session, event):
            found.append((event.seq, input))
        if end < LAST_SEQ:
            break
    return [(session.read(seq).time, input) for seq, input in found if seq < end], end


def is_mid_turn(found: list[tuple[int, Input]], rested: int) -> bool:
    return any(seq > rested and input.type in feedback.OPENINGS for seq, input in found)


def as_input(session: Session, event: Event) -> Input | None:
    data, is_input = event.data, event.cause is None
    if event.type == Type.TIMER_FIRED:
        return Input(event.type, {"name": data["name"], "due": data["due"]}, event.content)
    if event.type == Type.WAIT_CLOSED and data["outcome"] == "elapsed":
        return ELAPSE if "serves" in session.read(data["wait"]).data else None
    if event.type == Type.CALL_REQUESTED and is_input and data["name"] == "graph_patch":
        return Input(
            event.type, {"kind": "own", "name": data["name"], "caller": data.get("caller", "case")}, event.content
        )
    if event.type == Type.MESSAGE_RECEIVED and "from" in data and not is_input:
        is_input = session.read(event.cause or 0).data.get("name") == "receive"  # Another session's flow sent it.
    if is_input and (event.type in feedback.OPENINGS or is_users(event.type)) and KIN not in data.get("from", ""):
        return Input(event.type, {"name": data["name"]} if "name" in data else {}, event.content)
    return None


def read(store: Store, source: Source, tools: Tools) -> Case:
    session, events = load(store, source.session), list(reading.walk(store, source.session))
    inputs, end = script(session, events)
    team = list(traces.team(store, session, end))
    decided = sorted(
        (one for member in team for one in feedback.decisions(member, *ASSIGNED)), key=lambda d: d.closed.time
    )
    record, said = traces.trace(store, session, tools, end), feedback.feedback(store, source.session)
    size = sum(member.state.seq for member in team)
    marks = erasures(store, [member.name for member in team])
    return Case(*source, session.vars, events[0].time, inputs, record, decided, said, size, marks)
