"""Why something happened, and what the model saw when it did."""

from typing import Any

from msgspec import Struct

from logos.agent import table, transcript
from logos.agent.table import Page
from logos.events.errors import UsageError
from logos.events.event import KIN, Event, Type
from logos.events.index_keys import index_key
from logos.events.messages import Message, Offer
from logos.history import reading
from logos.kernel.budget import CHARS_PER_TOKEN
from logos.session import load
from logos.store import Store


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
        chain[link], link = found[0], cause_of(found[0])
    return list(reversed(chain.values()))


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
    is_task = event.type == Type.MESSAGE_RECEIVED and event.seq <= 3  # After its creation and its agent.
    return (parent, int(call)) if is_task and parent and call.isdecimal() else None


def seen(store: Store, name: str, at: int | None = None) -> Seen:
    last = reading.head(store, name, at)
    asked = last_request(store, name, at or last)
    session = load(store, name, asked.seq)
    request, messages = session.context(asked.seq)
    seed, chars = transcript.seed(request)
    digest, more = transcript.extend(seed, messages)
    is_exact, pages = digest == asked.content["hash"], table.pages(session, asked, session.talk.hidden)
    sizes = (chars + more) // CHARS_PER_TOKEN, session.index.window or None
    return Seen(name, asked.seq, messages, request.tools, request.output, is_exact, *sizes, pages)


def last_request(store: Store, name: str, at: int) -> Event:
    for last in range(at, 0, -100):
        for event in reversed(store.read(name, last - 99, last, {Type.CALL_REQUESTED})):
            if event.data["kind"] == "model":
                return event
    raise UsageError(f"The model had not been asked anything by event {at} of {name}. Choose a later event.")
