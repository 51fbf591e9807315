"""Resources: connections and the like, which a host opens once and its calls share."""

import contextlib
import gc
import inspect
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from logos.tools.offspring import unwatched

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")


class BrokenOff(Exception):
    """Raised in a resource's generator when a call may have left it in the middle of something."""


class Resource(Generic[T]):
    """A generator that each host process enters once, on first use, and leaves when it exits."""

    def __init__(self, generator: Callable[[], Any]) -> None:
        self.generator = generator


@overload
def resource(generator: Callable[[], AsyncIterator[T]]) -> Resource[Awaitable[T]]: ...
@overload
def resource(generator: Callable[[], Iterator[T]]) -> Resource[T]: ...
def resource(generator: Callable[[], Any]) -> Resource[Any]:
    """Mark a generator that yields a connection or the like. Get its value with `call.use`."""
    if not (inspect.isgeneratorfunction(generator) or inspect.isasyncgenfunction(generator)):
        raise TypeError(f"@resource needs a generator: make {generator.__name__} yield its value.")
    return Resource(generator)


class Entered:
    """A resource's value, or for an async generator its future."""

    def __init__(self, value: Any, manager: Any, thread: Executor | None) -> None:
        self.value, self._manager, self._thread = value, manager, thread
        self._is_async = isinstance(manager, contextlib.AbstractAsyncContextManager)
        self.users: set[Uses] = set()
        self.is_spoiled = False

    @property
    def has_failed(self) -> bool:
        return self._is_async and self.value.done() and bool(self.value.cancelled() or self.value.exception())

    @property
    def has_transactions(self) -> bool:
        if not self._is_async:
            return hasattr(self.value, "rollback")
        return self.value.done() and not self.has_failed and hasattr(self.value.result(), "rollback")

    def _reason(self) -> tuple[Any, Any, None]:
        """An exception at its `yield` makes a `with` block roll back, where a clean exit would commit."""
        self.value = None
        return (BrokenOff, BrokenOff("A call that used it broke off."), None) if self.is_spoiled else (None, None, None)

    def is_at_home(self, thread: Executor | None) -> bool:
        """Whether a call on this thread can leave it without awaiting."""
        return not self._is_async and self._thread is thread

    def leave_here(self) -> None:
        try:
            self._manager.__exit__(*self._reason())
        except Exception:
            traceback.print_exc()
        if self.is_spoiled:
            gc.collect()  # Without a `finally` it was not closed, and until it is collected it keeps its locks.

    async def leave(self) -> None:
        """On the thread that entered it, as a connection may insist."""
        import asyncio

        if self._thread:
            await asyncio.wrap_future(self._thread.submit(self.leave_here))
        elif not self._is_async:
            self.leave_here()
        elif not (self.value.cancel() or self.has_failed):  # Else it never opened.
            try:
                await self._manager.__aexit__(*self._reason())
            except Exception:
                traceback.print_exc()


class Resources:
    """What one host has entered, by the resource and by the thread that has it to itself, if one does."""

    def __init__(self) -> None:
        self.entered: dict[tuple[Resource[Any], Executor | None], Entered] = {}
        self.lock = threading.RLock()

    async def leave(self) -> None:
        """Not those that a call is still using, since its thread could not be stopped."""
        while self.entered:
            if not (entered := self.entered.popitem()[1]).users:
                await entered.leave()


class Uses:
    """The resources of one call."""

    thread: Executor | None = None  # Where it runs, if not on its host's main thread.
    loop: "AbstractEventLoop | None" = None  # Where it is awaited, if not on its plugin's loop.
    apart = False  # Whether that thread has resources of its own.

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._used: dict[Resource[Any], Entered] = {}

    def use(self, resource: Resource[Any]) -> Any:
        if inspect.isasyncgenfunction(resource.generator):
            return self._use_async(resource)
        with self._resources.lock:
            if not self._find(resource):
                manager = contextlib.contextmanager(resource.generator)()
                with unwatched():
                    self._keep(resource, Entered(manager.__enter__(), manager, self.thread))
            return self._used[resource].value

    async def _use_async(self, resource: Resource[Any]) -> Any:
        import asyncio

        if not self._find(resource):
            manager = contextlib.asynccontextmanager(resource.generator)()
            with unwatched():
                self._keep(resource, Entered(asyncio.ensure_future(manager.__aenter__()), manager, None))
        opening = self._used[resource].value
        if not opening.done():  # Not `shield`, which from Python 3.14 reports a failure that nobody waits for.
            await asyncio.wait([opening])
        return opening.result()

    def _key(self, resource: Resource[Any]) -> tuple[Resource[Any], Executor | None]:
        return resource, self.thread if self.apart else None

    def _find(self, resource: Resource[Any]) -> bool:
        """One that failed to open is tried again."""
        for entered in (self._used.get(resource), self._resources.entered.get(self._key(resource))):
            if entered and not entered.has_failed:
                self._used[resource] = entered
                entered.users.add(self)
                return True
        return False

    def _keep(self, resource: Resource[Any], entered: Entered) -> None:
        self._used[resource] = self._resources.entered[self._key(resource)] = entered
        entered.users.add(self)

    def release(self, refused: bool, broke: bool) -> list[Entered]:
        """The call is over. Returns what it or another has spoiled, and nobody uses any more.

        A refusal is an everyday thing, so it costs only what can hold a transaction: a browser keeps its page.
        """
        used, self._used = list(reversed(self._used.items())), {}
        for resource, entered in used:
            entered.users.discard(self)
            if (broke or (refused and entered.has_transactions)) and not entered.is_spoiled:
                entered.is_spoiled = True
                if self._resources.entered.get(self._key(resource)) is entered:
                    del self._resources.entered[self._key(resource)]
        return [entered for _, entered in used if entered.is_spoiled and not entered.users]
