"""Why something happened, and what the model saw when it did."""

from typing import Any

from msgspec import Struct

from logos.agent import table, transcript
from logos.agent.table import Page
from logos.events.errors import UsageError
from logos.events.event import KIN, Event, Type
from logos.events.index_keys import index_key
from logos.events.messages import Message, Offer
from logos.events.values import CHARS_PER_TOKEN
from logos.history import reading
from logos.session import load
from logos.store import Store
from logos.store.reading import LAST_SEQ


class Seen(Struct):
    """The model request that the event `seq` logged.

    `exact` says that it was rebuilt to the hash of what was sent, which an erasure prevents.
    `pages` says of each message, reply and result whether it was in view, and why.
    """

    session: str
    seq: int
    messages: list[Message]
    tools: list[Offer]
    output: dict[str, Any] | None
    exact: bool
    tokens: int
    window: int | None
    pages: list[Page]


def why(store: Store, name: str, what: int | str) -> list[Event]:
    """The chain of causes, from the input that began it to an event, or to the last change of an item of the graph."""
    last = reading.head(store, name, None if isinstance(what, str) else what)
    seq = store.latest(name, index_key("item", what), last) if isinstance(what, str) and what.isprintable() else what
    if not (isinstance(seq, int) and seq):
        raise UsageError(f"The graph of {name} has never had {what!r:.80}. Give an event's number, or an item's id.")
    chain: dict[tuple[str, int], Event] = {}
    link: tuple[str, int] | None = name, seq
    while link and link not in chain and (found := store.read(*link, link[1])):
        chain[link], link = found[0], report_behind(store, found[0]) or cause_of(found[0])
    causes = (one for event in reversed(chain.values()) for one in (*driven_by(store, event), event))
    told = (one for event in causes for one in (*outside_text(store, event), event))
    return list({(one.session, one.seq): one for one in told}.values())


def driven_by(store: Store, event: Event) -> list[Event]:
    """The steps and calls of a turn, given its driver's result. The driver's code may have made use of any of them."""
    if not (event.type == Type.CALL_FINISHED and event.data["kind"] == "driver"):
        return []
    turn, types = event.data["caller"], {Type.MESSAGE_RECEIVED, Type.CALL_REQUESTED, Type.CALL_FINISHED}
    return [one for one in store.read(event.session, turn, event.seq - 1, types) if one.data.get("caller") == turn]


def outside_text(store: Store, event: Event) -> list[Event]:
    """Where a call's doubtful values were read, and the event that says which they are."""
    is_call = event.type == Type.CALL_REQUESTED and event.data["kind"] == "tool"
    seq = is_call and store.latest(event.session, index_key("traced", event.seq), LAST_SEQ)
    traced = store.read(event.session, seq, seq) if seq else []
    return [
        *(found for one in traced for name, at in one.data["sources"] for found in store.read(name, at, at)),
        *traced,
    ]


def report_behind(store: Store, event: Event) -> tuple[str, int] | None:
    """A result that came from a child leads to the child's report, and that to the end of the child's turn."""
    name, data = event.session, event.data
    if event.type == Type.CHILD_REPORTED:
        reports = store.read(name, 1, event.seq, {Type.CHILD_REPORTED})
        number = sum(report.data["session"] == data["session"] for report in reports)
        rests = store.read(data["session"], 1, None, {Type.CHILD_RESTED})[number - 1 : number]
        return (data["session"], rests[0].seq) if rests else None
    children = data.get("claims", []) if event.type == Type.CALL_FINISHED else []
    last = max((store.latest(name, index_key("report", child), event.seq) for child in children), default=0)
    return (name, last) if last else None


def cause_of(event: Event) -> tuple[str, int] | None:
    """An input that another session sent has its cause there."""
    data, (parent, _, call) = event.data, event.session.rpartition(KIN)
    if event.cause:
        return event.session, event.cause
    if "follows" in data:
        return event.session, data["follows"]
    if event.type == Type.WAIT_CLOSED:
        return event.session, data["wait"]
    if event.type == Type.CALL_REQUESTED and "from" in data:
        return data["from"], data["wait"]
    if event.type == Type.MESSAGE_RECEIVED and "message" in data:
        return parent, data["message"]
    is_task = event.type == Type.MESSAGE_RECEIVED and event.seq <= 3  # After its creation and its agent.
    return (parent, int(call)) if is_task and parent and call.isdecimal() else None


def seen(store: Store, name: str, at: int | None = None) -> Seen:
    head = reading.head(store, name, at)
    if not (seq := last_before(store, name, last := at or head, Type.CALL_REQUESTED, "model")):
        raise UsageError(f"The model had not been asked anything by event {last} of {name}. Choose a later event.")
    [asked] = store.read(name, seq, seq)
    session = load(store, name, asked.seq)
    request, messages = session.context(asked.seq)
    seed, chars = transcript.seed(request)
    digest, more = transcript.extend(seed, messages)
    is_exact, pages = digest == asked.content["hash"], table.pages(session, asked, session.talk.hidden)
    sizes = (chars + more) // CHARS_PER_TOKEN, session.index.window or None
    return Seen(name, asked.seq, messages, request.tools, request.output, is_exact, *sizes, pages)


def last_before(store: Store, name: str, at: int, type: str, kind: str | None = None) -> int | None:
    """The seq of the last event of a type, and of a kind if it has one, up to the event `at`."""
    pages = (reversed(store.read(name, last - 99, last, {type})) for last in range(at, 0, -100))
    return next((event.seq for page in pages for event in page if event.data.get("kind") == kind), None)
