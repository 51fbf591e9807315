"""A model host remembers each session's last request, so that the next need carry only what is new."""

from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import Any, Final, NamedTuple

from logos.events.event import root_of
from logos.events.messages import Message, Request
from logos.tools.frames import CallRequest

MAX_BYTES: Final = 256 * 2**20


class View(Sequence[Message]):
    """The messages of one request. Later requests extend the same list, so no step copies it."""

    def __init__(self, messages: list[Message]) -> None:
        self._messages, self._length = messages, len(messages)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        return self._messages[chosen] if isinstance(chosen, int) else [self._messages[i] for i in chosen]

    def __iter__(self) -> Iterator[Message]:
        return islice(self._messages, self._length)

    def __repr__(self) -> str:
        return repr(list(self))


class History(NamedTuple):
    hash: str
    request: Request
    messages: list[Message]
    size: int


class Histories:
    def __init__(self) -> None:
        self._held: dict[str, History] = {}
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._held)

    def keep(self, roots: Container[str]) -> None:
        for session in [session for session in self._held if root_of(session) not in roots]:
            self._size -= self._held.pop(session).size

    def resolve(self, request: CallRequest, size: int) -> tuple[Request, View] | None:
        """The whole request, or None if it extends one that is not here."""
        history = self._held.pop(request.session, None) if request.hash else None
        self._size -= history.size if history else 0
        if request.request is not None:
            history = History(request.hash, request.request, list(request.messages), size)
        elif history and history.hash == request.base:
            history.messages.extend(request.messages)
            history = History(request.hash, history.request, history.messages, history.size + size)
        elif not history or history.hash != request.hash:
            return None
        if request.hash:
            while self._held and self._size + history.size > MAX_BYTES:
                self._size -= self._held.pop(next(iter(self._held))).size
            self._held[request.session] = history
            self._size += history.size
        return history.request, View(history.messages)
