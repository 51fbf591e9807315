"""What a store is given and gives back."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple, TypeVar

from msgspec import Struct

from logos.events.errors import LogosError, UsageError

T = TypeVar("T")


class StoreError(LogosError):
    """The store could not be read or written. Nothing of the transaction was kept."""


class Transient(StoreError):
    """The store was out of reach, or the transaction collided with another. A commit may or may not have been made."""


class Fenced(LogosError):
    """Another owner has claimed the session since."""


class Summary(NamedTuple):
    """What is indexed about a session, so that finding work folds nothing."""

    agent: str
    status: str
    wake_at: float | None = None
    stalled: bool = False  # It waits for a capability, which another runtime may have.
    intents: bool | None = None  # If it has any, whether one is open. Its relatives must know before they write.


class Row(NamedTuple):
    name: str
    agent: str
    status: str


class Filter(NamedTuple):
    """Which sessions. `name` is any part of one's name, and `parent` any ancestor. One may have more `vars`."""

    status: str | None = None
    name: str | None = None
    agent: str | None = None
    vars: Mapping[str, Any] | None = None
    parent: str | None = None


EVERY: Final = Filter()


class Page(list[T]):
    """Part of a listing. `total` counts all of the listing, and `next` is the offset of the next part, if any."""

    def __init__(self, items: Iterable[T] = (), total: int = 0, offset: int = 0) -> None:
        super().__init__(items)
        self.total = total
        self.next = offset + len(self) if offset + len(self) < total else None


class Lease(Struct):
    """One owner's right to append to a session, and where its chain has got to."""

    session: str
    id: int
    epoch: int
    owner: str
    seq: int
    head: bytes
    summary: Summary | None = None
    checked: int | None = None  # The store's own note of when it last found the lease good.


def without_password(log: str) -> str:
    bare = re.sub(r"^(\w+://[^:/@]*):[^/@]*@", r"\1@", log)  # As libpq reads it.
    return re.sub(r"(?<=[?&])(ssl)?password=[^&]*&?", "", bare).rstrip("?&")


def lease_seconds() -> float:
    """How long a worker or a site may be silent before it is given up."""
    given = os.environ.get("LOGOS_LEASE") or "10"
    if not (re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", given) and float(given) >= 1):
        raise UsageError(f"LOGOS_LEASE must be from 1 to 9999 seconds, and {given!r:.20} is not.")
    return float(given)
