"""What a store is given and gives back."""

from typing import NamedTuple

from msgspec import Struct

from logos.events.errors import LogosError


class StoreError(LogosError):
    """The store could not be read or written. Nothing of the transaction was kept."""


class Fenced(LogosError):
    """Another owner has claimed the session since."""


class Summary(NamedTuple):
    """What is indexed about a session, so that finding work folds nothing."""

    agent: str
    status: str
    wake_at: float | None = None
    stalled: bool = False  # It waits for a capability, which another runtime may have.


class Row(NamedTuple):
    name: str
    agent: str
    status: str


class Lease(Struct):
    """One owner's right to append to a session, and where its chain has got to."""

    session: str
    id: int
    epoch: int
    owner: str
    seq: int
    head: bytes
    summary: Summary | None = None


class Sealed(NamedTuple):
    """An event as it is stored, with its blobs put back. Once it is erased, `salt` holds its content's digest.

    `damage` says why its content could not be put together as it was stored.
    """

    seq: int
    type: str
    time: float
    cause: int | None
    data: bytes
    hash: bytes
    salt: bytes | None
    content: bytes | None
    damage: str = ""
