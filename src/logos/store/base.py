"""What a store does. Every write happens inside `transaction`, so many sessions share one sync to disk."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from msgspec import Struct

from logos.events.errors import LogosError
from logos.events.event import Event, Input


class StoreError(LogosError):
    """The store could not be read or written. Nothing of the transaction was kept."""


class Fenced(LogosError):
    """Another owner has claimed the session since."""


class Delivery(NamedTuple):
    """An input for a session's inbox. One whose key the session has seen is dropped."""

    session: str
    input: Input
    key: str | None = None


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
    seq: int
    head: bytes
    summary: Summary | None = None


class Store(Protocol):
    folder: str
    """Where this machine keeps what belongs with the log: locks, receipts and cached manifests."""

    private: list[str]
    """Every path that the store uses."""

    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing, and durable once it ends."""

    def deliver(self, delivery: Delivery) -> bool:
        """Put an input in an inbox, creating the session if need be. False if its key was seen before."""

    def has_key(self, session: str, key: str) -> bool: ...

    def claim(self, session: str) -> Lease | None:
        """Become the owner, unless a live one exists. Earlier leases stop working."""

    def inbox(self, session: str) -> list[tuple[int, Input]]: ...

    def commit(
        self,
        lease: Lease,
        events: Sequence[Event],
        summary: Summary,
        *,
        taken: Sequence[int] = (),
        snapshot: bytes | None = None,
        release: bool = False,
    ) -> None:
        """Append events, and drop from the inbox the inputs that were `taken`. Raises Fenced."""

    def read(
        self, session: str, first: int = 1, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Event]: ...

    def head(self, session: str) -> int:
        """The seq of the last event, or 0."""

    def snapshot(self, session: str) -> bytes | None: ...

    def sessions(self, *, status: str | None = None, limit: int | None = None, offset: int = 0) -> list[Row]:
        """Newest first."""

    def due(self, now: float, agents: Collection[str]) -> list[Row]:
        """These agents' sessions that need an owner, and have no live one."""

    def unread(self) -> list[Row]:
        """The sessions with inputs in their inbox."""

    def stalled(self, agents: Collection[str]) -> dict[str, int]:
        """These agents' sessions that wait for a capability, each with its last seq."""

    def changed(self) -> bool:
        """Whether anyone else has written since this was last asked."""

    def close(self) -> None: ...
