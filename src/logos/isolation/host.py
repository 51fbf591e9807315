"""The host: a process that loads one plugin and serves its calls, one at a time or many at once.

It has a lifeline to the supervisor. When that ends, it finishes the effects that it has begun and leaves.
"""

import asyncio
import contextlib
import inspect
import os
import resource
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any, Final, NoReturn

from logos import system
from logos.events.errors import UsageError
from logos.events.values import clean, normalise
from logos.isolation.link import READ_BYTES, Link
from logos.isolation.logs import forward_logs
from logos.tools import loader
from logos.tools.frames import CallRequest, Hello, Lines, Publish, pack, unpack
from logos.tools.functions import Function, Tool, describe
from logos.tools.inventory import Inventory
from logos.tools.invocation import ExecutorState, Invocation
from logos.tools.loader import LOADING, MISUSED, Report
from logos.tools.runner import Runner
from logos.tools.secrets import Secrets

PARTING_SECONDS: Final = 5.0  # For tearing down.
BACKLOG_BYTES: Final = 8 * 2**20


class Host:
    """What both kinds of host do. It is also the plugin's `Port`."""

    shared = _is_set_up = False

    def __init__(self, spec: loader.ProcessSpec, pool: str, address: str, lifeline: socket.socket, output: int) -> None:
        self.spec, self.address, self.lifeline, self._output = spec, address, lifeline, output
        self.env, self.private, self.cache = spec.env, spec.private, spec.cache
        self.environ, self.inventory = spec.environ, Inventory(spec.inventory)
        self.secrets, self.folder = Secrets(spec.secrets), spec.recipe.cwd
        self.hello = pack(Hello(pool, self.shared, os.getpid()))
        self.state = ExecutorState(spec.receipts, self.secrets, os.getpid(), self.send)
        self.leaving, self._supervisor = False, os.getppid()
        self.active = time.monotonic()
        self._declared: dict[str, Any] = {}
        self._reporting = threading.RLock()
        self._processes: int | None = None

    def main(self) -> None:
        spec = self.spec
        try:
            inherited = dict(os.environ)  # Mostly the same, and setting a variable is slow.
            for name in inherited.keys() - spec.environ.keys():
                del os.environ[name]
            os.environ.update(spec.environ.items() - inherited.items())
            os.environ[LOADING] = "1"
            sys.path[:] = dict.fromkeys([*spec.recipe.path, *spec.path])
            sys.argv[:] = spec.argv
            os.chdir(spec.recipe.cwd or ".")
            forward_logs(spec.levels, self.state.secrets, self._report)
            if spec.sources:
                loader.pin(spec.sources)
            threading.Thread(target=self._watch, daemon=True).start()
            self.serve()
        except BaseException as error:
            self.die(loader.explain(error), MISUSED if isinstance(error, UsageError) else 1)

    def _watch(self) -> None:
        while not select.select([self.lifeline], [], [], self.spec.idle_seconds / 4)[0]:
            stays = self._processes == 1 or self._declared.get("sensor") or LOADING in os.environ
            if not (stays or self.invocations()) and time.monotonic() - self.active > self.spec.idle_seconds:
                break
        self.leaving = True
        if LOADING in os.environ:
            self.exit(0)
        self.leave()
        dismissed = b""
        with contextlib.suppress(OSError):
            dismissed = self.lifeline.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK)
        parting = time.monotonic()
        while time.monotonic() - parting < PARTING_SECONDS:
            if any(invocation.request.effect != "read" for invocation in self.invocations()):
                parting = time.monotonic()
            # With no supervisor to read what is printed, a full pipe would stop a call halfway.
            if select.select([] if dismissed else [self._output], [], [], 0.1)[0]:
                dismissed = b"" if os.read(self._output, READ_BYTES) else b"ended"
        self.exit(0)

    def ready(self, functions: Iterable[Function]) -> None:
        functions, recipe = list(functions), self.spec.recipe
        self._processes = recipe.processes or min((f.processes for f in functions if f.processes), default=None)
        if megabytes := recipe.memory_mb or min((f.memory_mb for f in functions if f.memory_mb), default=None):
            resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))
        os.environ.pop(LOADING, None)
        self.active = time.monotonic()
        self.offer(functions)

    def exit(self, code: int) -> NoReturn:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getppid() != self._supervisor:  # Nobody else is left to end our children.
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(code)

    def declare(self, **fields: Any) -> None:
        files = sorted({*self._declared.get("files", ()), *map(os.path.realpath, fields.pop("files", ()))})
        self._declared |= {**fields, "files": files}

    def offer(self, functions: Iterable[Function]) -> None:
        functions = list(functions)
        self.state.offer(functions)
        wanted = self.shared and not self.spec.pickled  # Nobody else can know what it offers.
        manifest = describe(functions, **self._declared) if wanted else None
        for offered in (*manifest.tools, *manifest.checks) if manifest and self._is_set_up else ():
            offered.shared = True  # What they rely on was set up here, so plain functions run here too, in threads.
        parses = any(isinstance(f, Tool) and "schema" not in f.options and not f.main.is_plain for f in functions)
        self._report(Report(manifest, uses_pydantic=parses or "pydantic" in sys.modules))

    def publish(
        self, session: str, type: str, content: Any = None, key: str | None = None, *, create: bool = False
    ) -> None:
        if not self.spec.recipe.muted:
            self.send(pack(Publish(session, type, self.state.secrets.redact(normalise(content)), key, create)))

    def die(self, reason: str, code: int = 1) -> NoReturn:
        self._report(Report(error=self.state.secrets.redact(clean(reason))))
        self.exit(code)

    def _report(self, report: Report) -> None:
        with self._reporting, contextlib.suppress(OSError):
            self.lifeline.sendall(pack(report))

    def serve(self) -> None:
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        raise NotImplementedError

    def invocations(self) -> list[Invocation]:
        raise NotImplementedError

    def leave(self) -> None:
        """Called from another thread."""
        raise NotImplementedError


class SoloHost(Host):
    """One call at a time, on the main thread, so that killing it costs that call alone."""

    _invocation: Invocation | None = None
    _sock: socket.socket | None = None
    _loop: asyncio.Runner | None = None
    _lock = threading.Lock()

    def serve(self) -> None:
        self.ready(loader.load(self.spec, self))  # type: ignore[arg-type]
        while not self.leaving:
            with socket.socket(socket.AF_UNIX) as self._sock, contextlib.suppress(OSError):
                self._connect(self._sock)
        self._await(self.state.clear())
        self.exit(0)

    def _connect(self, sock: socket.socket) -> None:
        try:
            sock.connect(self.address)
        except OSError:
            return time.sleep(0.02)
        sock.sendall(self.hello)
        lines = Lines()
        while not self.leaving and (data := sock.recv(READ_BYTES)):
            for line in lines.feed(data):
                if isinstance(request := unpack(line), CallRequest):
                    self._invocation = invocation = Invocation(self.state, request, len(line))
                    if self.leaving:
                        return None  # type: ignore[unreachable]  # A signal sets it.
                    reply = invocation.refusal() or self._run(invocation)
                    self._invocation, self.active = None, time.monotonic()
                    if invocation.doomed:
                        self.exit(0)
                    self.send(reply)
        return None

    def _run(self, invocation: Invocation) -> bytes:
        outcome = invocation.invoke()
        reply: bytes = outcome if isinstance(outcome, bytes) else self._await(outcome)
        self.leaving |= invocation.is_out_of_memory
        return reply

    def _await(self, coroutine: Any) -> Any:
        self._loop = self._loop or asyncio.Runner()
        return self._loop.run(coroutine)

    def send(self, data: bytes) -> None:
        with self._lock, contextlib.suppress(OSError):  # The receipt has the result.
            if self._sock:
                self._sock.sendall(data)

    def invocations(self) -> list[Invocation]:
        return [invocation] if (invocation := self._invocation) else []

    def leave(self) -> None:
        if any(invocation.request.effect == "read" for invocation in self.invocations()):
            self.exit(0)
        with contextlib.suppress(OSError):
            if self._sock:
                self._sock.shutdown(socket.SHUT_RD)


class SharedHost(Host):
    """Any number of calls on one event loop: async functions, models and bridges."""

    shared = True
    _runner: Runner | None = None
    _thread: int | None = None

    def serve(self) -> None:
        self._loop, self._wake = system.new_event_loop(), asyncio.Event()
        self._loop.call_soon(self._begin)  # What is published while loading waits in the loop, behind this.
        made = loader.load(self.spec, self)  # Outside the loop, in case the module runs one of its own.
        asyncio.Runner(loop_factory=lambda: self._loop).run(self._serve(made))

    def _begin(self) -> None:
        self._thread, self._link = threading.get_ident(), Link(self._receive, self._wake.set)
        self._link.send(self.hello)

    async def _serve(self, made: Any) -> None:
        self._is_set_up = inspect.isasyncgen(made)
        self.ready(await loader.enter(made, self.state.set_up))
        runner = self._runner = Runner(self.state, self.send, self._processes, cancels_writes=True)
        while await self._stay_connected():
            self._begin()
            for id, invocation in runner.invocations.copy().items():
                invocation.cut_off()
                if not invocation.request.receipt:  # The worker has given up on it.
                    runner.cancel(id)
        await runner.drain()
        await asyncio.sleep(0)  # A thread's reply may be on its way to this one.
        await self._link.drain()
        self.exit(0)

    async def _stay_connected(self) -> bool:
        """True once the router has gone, and False once it is time to leave."""
        while True:  # A host that is leaving already connects too, to hand over what it has published.
            self._wake.clear()
            with contextlib.suppress(OSError):
                await self._loop.create_unix_connection(lambda: self._link, self.address)
                if not self.leaving:
                    await self._wake.wait()
                return not self.leaving
            if self.leaving:
                return False
            await asyncio.sleep(0.02)

    def _receive(self, line: bytes) -> None:
        if self._runner and not self.leaving:
            self._runner.receive(line)

    def _link_send(self, data: bytes) -> None:
        self.active = time.monotonic()
        self._link.send(data)

    def send(self, data: bytes) -> None:
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.send, data)
        elif self._link.backlog < BACKLOG_BYTES or not data.startswith(b'{"op":"delta"'):
            self._link_send(data)

    def invocations(self) -> list[Invocation]:
        return list(self._runner.invocations.values()) if self._runner else []

    def leave(self) -> None:
        self._loop.call_soon_threadsafe(self._wake.set)
