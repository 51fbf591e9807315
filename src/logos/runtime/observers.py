"""Those who wait on a session, and what wakes them."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Final

from logos.events.data import Data
from logos.events.event import Event, ancestors
from logos.kernel.agent_index import OUTPUT_CHECK
from logos.kernel.state import OpenCall
from logos.session import Session

PREVIEWS: Final = 4096  # Kept for an observer that has not read them. Older ones are dropped, and counted.
DELTA: Final = "stream.delta"


def may_preview(session: Session, call: OpenCall) -> bool:
    """What a check has yet to pass is not shown."""
    checks = session.index.answer_checks if call.kind == "model" else session.index.checks_after(call.name)
    return call.kind in ("model", "tool") and all(check.name == OUTPUT_CHECK for check in checks)


class Observer:
    """Someone waiting on one session."""

    def __init__(self, every_commit: bool = False, previews: bool = False) -> None:
        self.every_commit = every_commit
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


class Observers:
    def __init__(self) -> None:
        self._by_session: dict[str, list[Observer]] = defaultdict(list)

    def __contains__(self, session: str) -> bool:
        return session in self._by_session

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._by_session))

    @contextlib.contextmanager
    def adding(self, session: str, observer: Observer) -> Iterator[Observer]:
        self._by_session[session].append(observer)
        try:
            yield observer
        finally:
            self._by_session[session].remove(observer)
            if not self._by_session[session]:
                del self._by_session[session]

    def wake(self, *sessions: str, error: Exception | None = None) -> bool:
        """True if anyone was waiting on these sessions. Each then raises the `error`, if there is one."""
        found = [observer for session in sessions for observer in self._by_session.get(session, ())]
        for observer in found:
            observer.error = error or observer.error
            observer.woken.set()
        return bool(found)

    def committed(self, session: str, is_at_rest: bool) -> None:
        if is_at_rest:
            self.wake(session, *ancestors(session))
        for observer in self._by_session.get(session, ()):
            if observer.every_commit:
                observer.woken.set()

    def preview(self, session: Session, call: OpenCall, text: str, now: float) -> None:
        if not may_preview(session, call):
            return
        seq = session.state.seq - len(session.fresh)
        for observer in self._by_session.get(session.name, ()):
            if observer.previews is not None:
                observer.dropped += len(observer.previews) == PREVIEWS
                data: Data = {"call": call.seq, "kind": call.kind, "dropped": observer.dropped}
                observer.previews.append(Event(session.name, seq, DELTA, now, call.started, data, {"text": text}))
                observer.woken.set()
