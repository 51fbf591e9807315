"""The threads on which plain functions run."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any

tracer: ContextVar[Any] = ContextVar("logos.tracer", default=None)  # The debugger on the caller's thread, if any.


class Queued(Executor):
    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def work() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        future = Future[Any]()
        future.set_running_or_notify_cancel()
        self._put(work)
        return future

    def _put(self, work: Callable[[], None]) -> None:
        self._work.put(work)


class Thread(Queued):
    """One daemon thread. Python would wait at exit for a `ThreadPoolExecutor`'s, however long a call has hung."""

    def __init__(self) -> None:
        super().__init__()
        threading.Thread(target=self._serve, name="logos-call", daemon=True).start()

    def _serve(self) -> None:
        while work := self._work.get():
            work()
            del work

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._work.put(None)


class Blocked(Queued):
    """The thread of a caller who blocks. It runs its own functions meanwhile, so what is tied to a thread works."""

    def __init__(self) -> None:
        super().__init__()
        self._depth = 0

    def until(self, future: Future[Any]) -> None:
        future.add_done_callback(lambda _: self._work.put(None))
        self._depth += 1
        try:
            while not future.done():
                if work := self._work.get():
                    work()
        finally:
            self._depth -= 1

    def _put(self, work: Callable[[], None]) -> None:
        self._work.put(work) if self._depth else threading.Thread(target=work, daemon=True).start()


class Pool:
    """As many threads as there are calls that block.

    Each thread that takes a call wakes only the next. Quick calls then need few threads, where a thread for each would
    have them all fight over the interpreter's lock.
    """

    def __init__(self) -> None:
        self.idle: list[Thread] = []
        self._calls: deque[Callable[[Thread], Callable[[], None]]] = deque()
        self._waking = threading.Lock()

    @property
    def has_backlog(self) -> bool:
        return bool(self._calls)

    def put(self, call: Callable[[Thread], Callable[[], None]]) -> None:
        """It returns its last step, for which its thread is free again, so that the next call finds that one."""
        self._calls.append(call)
        self._wake()

    def _wake(self) -> None:
        if self._calls and self._waking.acquire(blocking=False):
            try:
                thread = self.idle.pop() if self.idle else Thread()
            except RuntimeError:  # The system allows no more, so the call waits for one to come free.
                return self._waking.release()
            thread._put(lambda: self._serve(thread))
        return None

    def _serve(self, thread: Thread) -> None:
        call = self._calls.popleft() if self._calls else None
        self._waking.release()
        self._wake()
        last = call(thread) if call else None
        self.idle.append(thread)
        self._wake()
        if last:
            last()
