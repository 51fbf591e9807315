"""Full-text search, with the words around each match."""

import re
from collections import deque
from typing import Final

from msgspec import Struct

from logos.events.errors import UsageError
from logos.events.event import Event
from logos.events.values import UNSPACED, clean
from logos.events.words import cut, stems
from logos.history import reading
from logos.history.timeline import unreal
from logos.store import Filter, Page, Store
from logos.store.base import EVERY
from logos.store.finding import Sought, said, sought

MAX_WORDS: Final = 100
MAX_HITS: Final = 10_000
AROUND_CHARS: Final = 70
PIECE: Final = re.compile(rf"[{UNSPACED}]|[^\s!-/:-@[-`{{-~{UNSPACED}]+")  # No word lies across two of these.


class Hit(Struct):
    """`name` is the tool's or the model's, where the event is part of a call.

    `unreal` is `rehearsed`, `recorded` or `dry run` for a result that the call did not really give here.
    """

    session: str
    seq: int
    type: str
    time: float
    name: str
    text: str
    unreal: str


def search(
    store: Store, text: str, session: str | None = None, limit: int = 20, offset: int = 0, which: Filter = EVERY
) -> Page[Hit]:
    found = matching(store, text, session, limit, offset, which)
    return Page((hit(event, text) for event in found), found.total, offset)


def matching(
    store: Store, text: str, session: str | None, limit: int, offset: int = 0, which: Filter = EVERY
) -> Page[Event]:
    """A session's own events come before its children's."""
    if not (isinstance(text, str) and re.search(r"\w", text) and len(text.split()) <= MAX_WORDS):
        raise UsageError(f"Search for 1 to {MAX_WORDS} words. Punctuation is not indexed.")
    if not (type(limit) is int and 0 < limit <= MAX_HITS):
        raise UsageError(f"The limit must be from 1 to {MAX_HITS:,}.")
    found, total = list[Event](), 0
    for name in [None] if session is None else reading.chosen(store, session):
        page = store.search(clean(text), name, limit - len(found), max(0, offset - total), which)
        found, total = found + page, total + page.total
    return Page(found, total, offset)


def hit(event: Event, text: str) -> Hit:
    name, around = event.data.get("name", ""), excerpt(said(event), text)
    return Hit(event.session, event.seq, event.type, event.time, name, around, unreal(event))


def excerpt(whole: str, text: str) -> str:
    whole = " ".join(whole.split())
    wanted = max(sought(text), key=lambda one: len(one.whole.split()), default=None)
    at = place(whole, wanted) if wanted else 0
    start, end = max(0, at - AROUND_CHARS), at + 2 * AROUND_CHARS
    return f"{'…' * (start > 0)}{whole[start:end]}{'…' * (end < len(whole))}"


def place(text: str, wanted: Sought) -> int:
    """Where a run of stems first begins, or else the first run that it is a prefix of."""
    phrase, prefix, begun = wanted.whole.split(), wanted.begun.split()[-1], None
    last: deque[tuple[str, int]] = deque(maxlen=len(phrase))
    for piece in PIECE.finditer(text):
        for word, stem in zip(found := cut(piece[0]), stems(found), strict=True):
            last.append((stem, piece.start()))
            if (stem == phrase[-1] or word.startswith(prefix)) and [seen for seen, _ in last][:-1] == phrase[:-1]:
                if stem == phrase[-1]:
                    return last[0][1]
                begun = last[0][1] if begun is None else begun
    return begun or 0
