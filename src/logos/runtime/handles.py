"""Waiting on a session: for its result, or for its events."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Generic, Literal, Self

from logos.events.event import Event, root_of
from logos.events.values import Out
from logos.runtime import inputs
from logos.runtime.observers import DELTA, Observer
from logos.runtime.results import Result
from logos.runtime.sessions import MOVING, Sessions
from logos.runtime.thread import EngineThread
from logos.session import PAGE, load
from logos.store import Transient

Until = Literal["now", "rest", "turn", "never"]


async def until_rest(sessions: Sessions, session: str) -> Result:
    engine, worker = sessions.engine, sessions.engine.worker
    with sessions.observing(session, Observer()) as observer:
        while True:
            with contextlib.suppress(Transient):
                if found := sessions.at_rest(session):
                    if session in worker.watched and (worker.is_passive or sessions.is_over(found)):
                        engine.release(session)
                    return found
            worker.watched.add(root_of(session))
            await observer.wait()


class Subscription:
    """A session's events, a page at a time. Previews are kept for it from the moment that it is entered."""

    def __init__(self, thread: EngineThread[Sessions], session: str, until: Until, deltas: bool) -> None:
        self._thread, self._session, self._until = thread, session, until
        self._observer, self._stack = Observer(every_commit=True, previews=deltas), contextlib.ExitStack()

    async def __aenter__(self) -> Self:
        def begin(sessions: Sessions) -> None:
            if self._until == "now":
                sessions.must_exist(self._session)
            else:
                self._stack.enter_context(sessions.observing(self._session, self._observer))

        try:
            await self._thread.do(begin)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._thread.soon(self._stack.close)

    async def read(self, after: int, limit: int = PAGE) -> list[Event]:
        """Wait for the events after a seq, with any previews in their places. Empty once `until` is reached."""
        return await self._thread.do(lambda sessions: self._read(sessions, after, limit))

    async def _read(self, sessions: Sessions, after: int, limit: int) -> list[Event]:
        while True:
            events = sessions.store.read(self._session, after + 1, after + limit)
            if previews := self._observer.previews:
                events = sorted([*events, *previews], key=lambda event: event.seq)
                previews.clear()
            if events or self._is_reached(sessions, after):
                return events
            await self._observer.wait()

    def _is_reached(self, sessions: Sessions, after: int) -> bool:
        name, store = self._session, sessions.store
        if self._until == "rest":
            return bool(sessions.at_rest(name)) and store.head(name) == after
        if self._until != "turn":
            return self._until == "now"
        if name in sessions.engine.worker.held or store.inbox(name) or store.head(name) != after:
            return False
        return bool((session := load(store, name)).talk.ended) and session.status not in MOVING


async def each_event(subscription: Subscription, after: int) -> AsyncGenerator[Event, None]:
    async with subscription:
        while events := await subscription.read(after):
            for event in events:
                after = after if event.type == DELTA else event.seq
                yield event


class Handle(Generic[Out]):
    """An input that has been stored. Await `result()` for what comes of it, or follow its `events()`."""

    def __init__(self, sessions: Sessions, session: str, after: int, key: str | None = None) -> None:
        self._thread, self.session, self._after, self._key = sessions.thread, session, after, key

    def events(self, deltas: bool = False) -> AsyncGenerator[Event, None]:
        """The session's events from this input on, until `result` would return."""
        return each_event(Subscription(self._thread, self.session, "rest", deltas), self._after)

    async def result(self) -> Result[Out]:
        """Wait until the session is done, or can go no further by itself. An input with a key gets its own turn's."""

        async def own(sessions: Sessions) -> Result:
            if found := sessions.answered(self.session, self._key):
                return found
            found = await until_rest(sessions, self.session)
            return sessions.answered(self.session, self._key) or found

        return await self._thread.do(own)


async def begin(sessions: Sessions, session: str, key: str | None = None) -> Handle:
    """The handle for an input that is about to be submitted."""
    await sessions.store_is_up()
    return Handle(sessions, session, sessions.store.head(inputs.name(session)), key)
