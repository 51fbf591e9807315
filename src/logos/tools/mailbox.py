"""Calls from one thread to another's event loop, in batches."""

import asyncio
import contextlib
import contextvars
from collections import deque
from collections.abc import Callable
from typing import Any


class Mailbox:
    """Waking a thread for each call makes the two fight over the interpreter's lock, which halves their speed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._is_due = loop, False
        self._calls: deque[tuple[contextvars.Context, Callable[[Any], object], Any]] = deque()

    def put(self, context: contextvars.Context, function: Callable[[Any], object], argument: Any) -> None:
        self._calls.append((context, function, argument))

    def wake(self) -> None:
        if self._calls and not self._is_due:
            self._is_due = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._run, context=contextvars.Context())

    def _run(self) -> None:
        try:
            for _ in range(len(self._calls)):
                context, function, argument = self._calls.popleft()
                context.run(function, argument)
        finally:
            self._is_due = False
            self.wake()
