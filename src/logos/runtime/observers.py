"""Those who wait on a session."""

import asyncio
from collections import deque
from collections.abc import Iterator
from typing import Final

from logos.events.event import KIN, Event

PREVIEWS: Final = 4096  # Kept for an observer that has not read them. Older ones are dropped, and counted.
DELTA: Final = "stream.delta"


class Observer:
    """Someone waiting on one session."""

    def __init__(self, every_commit: bool = False, previews: bool = False, endless: bool = False) -> None:
        self.every_commit, self.endless = every_commit, endless  # An endless one outlasts the turn.
        self.previews: deque[Event] | None = deque(maxlen=PREVIEWS) if previews else None
        self.dropped = 0
        self.woken = asyncio.Event()
        self.error: Exception | None = None

    async def wait(self) -> None:
        await self.woken.wait()
        self.woken.clear()
        if error := self.error:
            self.error = None
            raise error


def ancestors(session: str) -> Iterator[str]:
    while session := session.rpartition(KIN)[0]:
        yield session
