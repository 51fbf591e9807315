"""The executor for the caller's own process: async functions on the caller's loop, and plain ones in threads."""

import asyncio
import contextvars
import functools
import os
import sys
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any, Final, NoReturn, TypeVar

from logos.events.errors import LogosError, UsageError
from logos.events.event import root_of
from logos.events.spec import DRIVER, FunctionSpec, Isolation, Manifest, PluginSpec
from logos.events.values import normalise
from logos.tools import loader
from logos.tools.bodies import Body, Supplied
from logos.tools.frames import Answer, CallRequest, Cancel, Frame, Publish, pack, unpack
from logos.tools.functions import Function, describe
from logos.tools.inventory import Inventory
from logos.tools.invocation import ExecutorState
from logos.tools.loader import ProcessSpec, StartFailed
from logos.tools.mailbox import Mailbox
from logos.tools.runner import Runner
from logos.tools.secrets import Secrets

CLOSE_SECONDS: Final = 6.0

T = TypeVar("T")


class InProcessPlugin:
    """A plugin, or those of its functions that run here. It is also the plugin's `Port`."""

    runner: Runner

    def __init__(self, spec: ProcessSpec, functions: list[Function], send: Callable[[bytes], None]) -> None:
        self.spec, self.functions, self._send = spec, functions, send
        self.env, self.private, self.cache, self.environ = spec.env, spec.private, spec.cache, spec.environ
        self.folder = spec.recipe.cwd
        self.inventory, self.secrets = Inventory(spec.inventory), Secrets(spec.secrets)
        self._state = ExecutorState(spec.receipts, self.secrets, 0, send)
        self.manifest = Manifest()
        self.takes: set[Isolation | None] = set()  # Functions that ask for anything else run in a process.
        self._declared: dict[str, Any] = {}

    async def load(self) -> None:
        """On the caller's loop."""
        config = self.spec.recipe
        sys.path += [folder for folder in config.path if folder not in sys.path and not self.functions]
        try:
            made = self.functions if self.functions or config.name == DRIVER else loader.load(self.spec, self)
            self.offer(await loader.enter(made, self._state.set_up))
        except Exception as error:
            kind = UsageError if isinstance(error, UsageError) else StartFailed
            raise kind(f"The plugin {config.name} failed to load. {loader.explain(error)}") from None
        # A bridge only waits for another program, so its writes can be cancelled as they are in a process.
        is_bridge = config.module.startswith(loader.BUILTIN)
        self.runner = Runner(self._state, self._send, config.processes or self.manifest.processes, is_bridge)

    def declare(self, **fields: Any) -> None:
        self.inventory.add(("own", os.path.realpath(file)) for file in fields.get("files", ()))
        self._declared |= {key: value for key, value in fields.items() if key != "files"}

    def offer(self, functions: Iterable[Function]) -> None:
        functions = list(functions)
        self._state.offer(functions)
        self.manifest = describe(functions, **self._declared)

    def publish(
        self, session: str, type: str, content: Any = None, key: str | None = None, *, create: bool = False
    ) -> None:
        if not self.spec.recipe.muted:
            self._send(pack(Publish(session, type, normalise(content), key, create)))

    def die(self, reason: str) -> NoReturn:
        raise LogosError(reason)


class InProcessExecutor:
    """Made and driven from the worker's thread. Frames cross as bytes, so a tool can change nothing in the log."""

    def __init__(self, folder: str, caller: asyncio.AbstractEventLoop, report: Callable[[Frame], None]) -> None:
        self._folder, self.caller, self._report = folder, caller, report
        self.context = contextvars.copy_context()  # That in which the runtime was opened.
        self.contexts: dict[str, contextvars.Context] = {}  # Of the request that drives each tree of sessions.
        self.plugins: dict[str, InProcessPlugin] = {}  # By version.
        self._calls: dict[str, InProcessPlugin] = {}
        self._leaving: set[InProcessPlugin] = set()
        self._plain: list[tuple[contextvars.Context, Runner, bytes]] = []
        self._requests, self._replies = Mailbox(caller), Mailbox(asyncio.get_running_loop(), self._has_backlog)

    async def load(self, spec: ProcessSpec, functions: list[Function], takes: set[Isolation | None]) -> InProcessPlugin:
        """Agents that have the very same functions share one plugin, and so its resources."""
        for plugin in self.plugins.values() if functions or spec.recipe.name == DRIVER else ():
            if (plugin.functions, plugin.takes, plugin.spec) == (functions, takes, spec):
                return plugin
        plugin = InProcessPlugin(spec, functions, self._send)
        plugin.takes = takes
        await self.on_caller(plugin.load())
        return plugin

    def on_caller(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        self.flush()
        return asyncio.wrap_future(self.context.copy().run(asyncio.run_coroutine_threadsafe, work, self.caller))

    def keep(self, versions: Collection[str]) -> None:
        """Tear every other plugin down, once its running calls have finished."""
        leaving = {self.plugins.pop(version) for version in self.plugins.keys() - versions}
        self._leaving = (self._leaving | leaving) - set(self.plugins.values())
        for plugin in self._leaving - set(self._calls.values()):
            self._leaving.remove(plugin)
            self.on_caller(plugin.runner.drain())

    def keep_sessions(self, roots: Collection[str]) -> None:
        """This is the application's memory, so it keeps nothing for a session that is not being driven."""
        if self.contexts:
            self.contexts = {root: self.contexts[root] for root in roots if root in self.contexts}
        for histories in filter(None, (plugin.runner.state.histories for plugin in self.plugins.values())):
            self._requests.put(self.context.copy(), histories.keep, roots)
        self._requests.wake()

    def has(self, plugin: PluginSpec, function: FunctionSpec) -> bool:
        found = self.plugins.get(plugin.version)
        return found is not None and function.isolation in found.takes

    def can_cancel(self, id: str) -> bool:
        """Whether a write stops when it is asked to. One that is not ours does."""
        return id not in self._calls or self._calls[id].runner.cancels_writes

    def obstacle(self, plugin: PluginSpec, function: FunctionSpec) -> str:
        return ""

    def submit(self, plugin: PluginSpec, function: FunctionSpec, request: CallRequest) -> None:
        found = self._calls[request.id] = self.plugins[plugin.version]
        context = self.contexts.get(root_of(request.session), self.context).copy()
        if request.receipt and not found.runner.state.is_async(request):  # A thread has no need of the caller's loop.
            self._plain.append((context, found.runner, pack(request)))
        else:
            self._requests.put(context, found.runner.receive, pack(request))

    def flush(self) -> None:
        """Hand over what has been submitted, now that the worker has done and will not compete with it."""
        plain, self._plain = self._plain, []
        for context, runner, line in plain:
            context.run(runner.receive, line)
        self._requests.wake()

    def submit_body(self, plugin: PluginSpec, request: CallRequest, body: Body) -> None:
        """Raises RuntimeError if its loop has closed."""
        found = self._calls[request.id] = self.plugins[plugin.version]
        make = functools.partial(Supplied, body)
        (body.loop or self.caller).call_soon_threadsafe(found.runner.receive, pack(request), make, context=body.context)

    def cancel(self, id: str) -> None:
        self._tell(id, Cancel(id))

    def answer(self, answer: Answer) -> None:
        self._tell(answer.id, answer)

    def forget(self, id: str) -> None:
        self._calls.pop(id, None)

    def _tell(self, id: str, frame: Frame) -> None:
        if plugin := self._calls.get(id):
            self._requests.put(self.context.copy(), plugin.runner.receive, pack(frame))
            self.flush()

    def _has_backlog(self) -> bool:
        plugins = self.plugins.values() if len(self._calls) > 1 else ()
        return bool(self._requests) or any(plugin.runner.pool.has_backlog for plugin in plugins)

    def _send(self, line: bytes) -> None:
        self._replies.put(contextvars.Context(), self._report, unpack(line))
        self._replies.wake()

    async def stop(self) -> None:
        if ends := [self.on_caller(plugin.runner.drain()) for plugin in {*self.plugins.values(), *self._leaving}]:
            await asyncio.wait(ends, timeout=CLOSE_SECONDS)
