"""Resources: connections and the like, which a host opens once and its calls share."""

import contextlib
import inspect
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Executor
from typing import Any, Generic, TypeVar, overload

T = TypeVar("T")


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
    """A resource's value. It is left on the `thread` that entered it, as a connection may insist."""

    def __init__(self, value: Any, manager: Any, thread: Executor | None) -> None:
        self.value, self._manager, self._thread = value, manager, thread
        self.users: set[Uses] = set()

    async def leave(self) -> None:
        import asyncio

        try:
            if isinstance(self._manager, contextlib.AbstractAsyncContextManager):
                await self.value
                await self._manager.__aexit__(None, None, None)
            elif self._thread:
                await asyncio.wrap_future(self._thread.submit(self._manager.__exit__, None, None, None))
            else:
                self._manager.__exit__(None, None, None)
        except Exception:
            traceback.print_exc()


class Resources:
    """What one host has entered, by the resource and by the thread that has it to itself, if one does."""

    def __init__(self) -> None:
        self.entered: dict[tuple[Resource[Any], Executor | None], Entered] = {}
        self.lock = threading.RLock()

    async def leave(self) -> None:
        while self.entered:
            await self.entered.popitem()[1].leave()


class Uses:
    """The resources of one call."""

    thread: Executor | None = None  # Where it runs, if not on its host's main thread.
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
                self._keep(resource, Entered(manager.__enter__(), manager, self.thread))
            return self._used[resource].value

    async def _use_async(self, resource: Resource[Any]) -> Any:
        import asyncio

        if not self._find(resource):
            manager = contextlib.asynccontextmanager(resource.generator)()
            self._keep(resource, Entered(asyncio.ensure_future(manager.__aenter__()), manager, None))
        try:
            return await asyncio.shield(self._used[resource].value)
        except Exception:
            self._forget(resource)  # It did not open, so the next use tries again.
            self._used.pop(resource, None)
            raise

    def _key(self, resource: Resource[Any]) -> tuple[Resource[Any], Executor | None]:
        return resource, self.thread if self.apart else None

    def _find(self, resource: Resource[Any]) -> bool:
        if resource not in self._used and (entered := self._resources.entered.get(self._key(resource))):
            self._keep(resource, entered)
        return resource in self._used

    def _keep(self, resource: Resource[Any], entered: Entered) -> None:
        self._used[resource] = self._resources.entered[self._key(resource)] = entered
        entered.users.add(self)

    def _forget(self, resource: Resource[Any]) -> None:
        if self._resources.entered.get(self._key(resource)) is self._used.get(resource):
            self._resources.entered.pop(self._key(resource), None)

    def release(self, spoiled: bool) -> list[Entered]:
        """The call is over. Returns what is to be left now, having been `spoiled` by it or by another."""
        unused = []
        for resource, entered in reversed(list(self._used.items())):
            if spoiled:
                self._forget(resource)
            entered.users.discard(self)
            if not entered.users and self._resources.entered.get(self._key(resource)) is not entered:
                unused.append(entered)
        self._used = {}
        return unused
