"""Calls from one thread to another's event loop, in batches."""

import asyncio
import contextlib
import contextvars
from collections import deque
from collections.abc import Callable
from typing import Any

PAUSES, PAUSE_SECONDS = 15, 0.002


class Mailbox:
    """Waking a thread for each call makes the two fight over the interpreter's lock, which halves their speed.

    For the same reason, a batch waits a little while `more_is_coming`.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, more_is_coming: Callable[[], bool] = bool) -> None:
        self._loop, self._more_is_coming, self._is_due = loop, more_is_coming, False
        self._calls: deque[tuple[contextvars.Context, Callable[[Any], object], Any]] = deque()

    def __bool__(self) -> bool:
        return bool(self._calls)

    def put(self, context: contextvars.Context, function: Callable[[Any], object], argument: Any) -> None:
        self._calls.append((context, function, argument))

    def wake(self) -> None:
        if self._calls and not self._is_due:
            self._is_due = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._run, context=contextvars.Context())

    def _run(self, pauses: int = PAUSES) -> None:
        if pauses and self._more_is_coming():
            self._loop.call_later(PAUSE_SECONDS, self._run, pauses - 1)
            return
        try:
            for _ in range(len(self._calls)):
                context, function, argument = self._calls.popleft()
                context.run(function, argument)
        finally:
            self._is_due = False
            self.wake()
