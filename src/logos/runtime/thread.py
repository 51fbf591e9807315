"""The engine has a thread and an event loop of its own, so that a commit never blocks the caller's loop."""

import asyncio
import contextlib
import functools
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Generic, TypeVar, overload

from logos import system
from logos.events.errors import UsageError
from logos.tools.threads import tracer

S = TypeVar("S")
T = TypeVar("T")

_starting = threading.Lock()


def background() -> asyncio.AbstractEventLoop:
    """The event loop of callers who block, and so have none."""
    with _starting:
        return _background(os.getpid())


@functools.cache
def _background(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="logos-caller", daemon=True).start()
    return loop


def wait(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, background())
    try:
        return future.result()
    finally:
        future.cancel()


class EngineThread(Generic[S]):
    """`state` is what only this thread may touch. There is one while the thread is open."""

    def __init__(self) -> None:
        self.state: S | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextlib.asynccontextmanager
    async def running(self, opening: contextlib.AbstractAsyncContextManager[S]) -> AsyncIterator[None]:
        """Start the thread, and enter `opening` there."""
        if self._loop:
            raise UsageError("This Runtime is open already. Use it, or make another.")
        self._loop = loop = system.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="logos", daemon=True)
        thread.start()
        stack, entering = contextlib.AsyncExitStack(), asyncio.Lock()

        async def open() -> None:
            async with entering:
                self.state = await stack.enter_async_context(opening)

        async def close() -> None:
            async with entering:  # An opening that was cancelled may still be tidying up.
                self.state = None
                await stack.aclose()
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

        try:
            await self._send(open())
            yield
        finally:
            try:
                await self._send(close())
            finally:
                self._loop = self.state = None
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
                loop.close()

    def _send(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        assert self._loop
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    @overload
    async def do(self, work: Callable[[S], Coroutine[Any, Any, T]]) -> T: ...
    @overload
    async def do(self, work: Callable[[S], T]) -> T: ...
    async def do(self, work: Callable[[S], Any]) -> Any:
        """Do something there, in a copy of the caller's context variables."""
        if (state := self.state) is None:
            raise UsageError("The Runtime is not open. Use it inside `async with Runtime(...) as rt`.")

        async def there(trace: object) -> Any:
            tracer.set(trace)
            outcome = work(state)
            return await outcome if asyncio.iscoroutine(outcome) else outcome

        return await self._send(there(sys.gettrace()))

    def soon(self, action: Callable[[], object]) -> None:
        """Tidy up there without waiting, as a cancelled task must."""
        if self._loop:
            self._loop.call_soon_threadsafe(action)
