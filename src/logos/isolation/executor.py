"""The executor for supervised processes: it keeps each plugin's pools, and sends attempts to them."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Collection
from typing import Final

from logos.events.errors import LogosError, UsageError
from logos.events.spec import FunctionSpec, Manifest, PluginSpec
from logos.isolation import control, logs, sockets
from logos.isolation.channel import Channel
from logos.isolation.pools import IsolatedPlugin, Pool
from logos.tools import receipts
from logos.tools.frames import Answer, CallAborted, CallRequest, Cancel, Frame, Result, pack, unpack
from logos.tools.loader import MISUSED, StartFailed

MAX_HOSTS: Final = 128  # Past this no pool grows, and idle ones make room.
PATIENCE_SECONDS: Final = 0.01  # How long calls may queue before their pool grows.
LOAD_SECONDS: Final = 120.0
CLOSE_SECONDS: Final = 6.0


class ProcessExecutor:
    def __init__(
        self,
        folder: str,
        receipts: str,
        report: Callable[[Frame], None],
        amend: Callable[[IsolatedPlugin, Manifest], None],
    ) -> None:
        self._receipts, self._sockets = receipts, os.path.join(folder, "sockets")
        self._report, self._amend = report, amend
        sockets.sweep(self._sockets)
        self.plugins: dict[str, IsolatedPlugin] = {}  # By version.
        self._channel: Channel | None = None
        self._pools: dict[str, Pool] = {}
        self._calls: dict[str, Pool] = {}
        self._loading: dict[Pool, asyncio.Future[Manifest]] = {}
        self._deadlines: dict[Pool, float] = {}
        self._deaths: dict[int, str] = {}
        self._bereaved: dict[int, list[str]] = {}  # Calls whose host has gone, until we hear how.
        self._timer: asyncio.TimerHandle | None = None

    @property
    def channel(self) -> Channel:
        if self._channel is None:
            folder = sockets.SocketFolder(self._sockets)
            self._channel = Channel(folder, self.receive, self._control, self._router_died, self._supervisor_died)
        return self._channel

    @property
    def is_starting(self) -> bool:
        return self._channel is not None and not self._channel.up.is_set()

    async def started(self) -> None:
        """Wait until hosts can be forked, if any will be."""
        if self._channel:
            await self._channel.up.wait()

    # What the worker asks.

    def inspect(self, receipt: str, *, void: bool, doom: bool) -> receipts.ReceiptStatus:
        return receipts.close(self._receipts, receipts.name_of(receipt), void=void, doom=doom)

    def obstacle(self, plugin: PluginSpec, function: FunctionSpec) -> str:
        isolated = self.plugins.get(plugin.version)
        if isolated is None and plugin.recipe.script:
            return f"Its code exists only in {plugin.recipe.script}. Run that again, or give it with -c."
        if isolated is None:
            return f"The plugin {plugin.recipe.name} is not loaded here. Try `logos doctor`."
        pool = isolated.pools[function.shared]
        return pool.fault if pool.is_broken else self.channel.failure

    def warm(self, plugin: PluginSpec) -> bool:
        """Whether a plugin's shared process is up. If it is not, it is started."""
        if (isolated := self.plugins.get(plugin.version)) is None or (pool := isolated.pools[True]).ready:
            return True
        if not (pool.size or pool.failures or self.channel.failure):
            self._pools[pool.key] = pool
            self._spawn(pool)
        return False

    def submit(self, plugin: PluginSpec, function: FunctionSpec, request: CallRequest) -> None:
        pool = self._calls[request.id] = self.plugins[plugin.version].pools[function.shared]
        request.pool = pool.key
        if not pool.calls:
            pool.moved = time.monotonic()
        pool.calls.add(request.id)
        self.channel.router.send(pack(request))
        if not pool.ready:
            self._pools[pool.key] = pool
            self.balance()
        elif len(pool.calls) > len(pool.ready) and not pool.shared:
            self._balance_soon()

    def flush(self) -> None:
        if self._channel:
            self._channel.router.flush()

    def cancel(self, id: str) -> None:
        if id in self._calls:
            self.channel.router.send(pack(Cancel(id)))

    def answer(self, answer: Answer) -> None:
        if self._channel:
            self._channel.router.send(pack(answer))
            self._channel.router.flush()

    def kill(self, group: int, force: bool) -> None:
        if group:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL if force else signal.SIGTERM)

    @property
    def queued(self) -> list[str]:
        """The calls of the pools that are starting, or that have more than they can run at once."""
        full = (
            pool
            for pool in self._pools.values()
            if len(pool.calls) > len(pool.ready) and not (pool.shared and pool.ready)
        )
        return [id for pool in full for id in pool.calls]

    def forget(self, id: str) -> None:
        if pool := self._calls.pop(id, None):
            pool.calls.discard(id)

    # Plugins coming and going.

    async def describe(self, plugin: IsolatedPlugin) -> Manifest:
        """Start a plugin to learn what it offers."""
        pool = self._pools[plugin.pools[True].key] = plugin.pools[True]
        self._loading[pool] = asyncio.get_running_loop().create_future()
        self._spawn(pool)
        try:
            return await self._loading[pool]
        finally:
            del self._loading[pool]

    def wake(self, plugin: IsolatedPlugin) -> None:
        """Keep a sensor running, and let a plugin that was started only to describe itself go."""
        manifest, pool = plugin.manifest, plugin.pools[True]
        if manifest.sensor:
            self._pools[pool.key] = pool
        elif not any(f.shared for f in (*manifest.tools, *manifest.checks, *manifest.models, *manifest.flows)):
            self._dismiss(pool)

    def keep(self, versions: Collection[str]) -> None:
        """Retire every other plugin, once its running calls have finished."""
        leaving = [self.plugins.pop(version) for version in self.plugins.keys() - versions]
        among = {*leaving, *(pool.plugin for pool in self._pools.values() if pool.plugin.retiring)}
        among = {plugin for plugin in among if plugin.manifest.requires}
        for plugin in leaving:
            plugin.retiring = True
            plugin.outlasts = [other for other in plugin.dependents(among) if plugin not in other.dependents(among)]

    def reset_backoff(self) -> None:
        for pool in self._pools.values():
            pool.failures = 0

    def balance(self) -> None:
        now, pools = time.monotonic(), list(self._pools.values())
        room = MAX_HOSTS - sum(pool.size for pool in pools)
        for pool in pools:
            plugin = pool.plugin
            wanted = pool.shortfall(now, PATIENCE_SECONDS)
            if wanted > 0 and wanted > room:
                idle = [p for p in pools if p.size and not (p.calls or p.plugin.stays or p in self._loading)]
                for other in idle[:1]:
                    self._dismiss(other)
            for _ in range(min(wanted, max(room, not pool.size))):
                self._spawn(pool)
                room -= 1
            if pool.starting and now > self._deadlines.get(pool, now):
                self.channel.supervisor.send(pack(control.Retire(pool.key, force=True)))
            if pool.is_broken and not pool.size:
                for id in list(pool.calls):
                    self._report(CallAborted(id, unavailable=pool.fault))
            elif len(pool.calls) > pool.size and (not pool.size or not pool.shared):
                self._balance_soon()
            if plugin.retiring and not pool.calls:
                if not pool.size:
                    self._pools.pop(pool.key, None)
                elif not any(other.is_active for other in plugin.outlasts):
                    self._dismiss(pool)

    def _balance_soon(self) -> None:
        def fire() -> None:
            self._timer = None
            self.balance()

        self._timer = self._timer or asyncio.get_running_loop().call_later(PATIENCE_SECONDS, fire)

    def _spawn(self, pool: Pool) -> None:
        pool.starting += 1
        self._deadlines[pool] = time.monotonic() + LOAD_SECONDS
        self.channel.supervisor.send(pack(control.Spawn(pool.key, pool.shared, pool.plugin.process_spec)))
        self.channel.supervisor.flush()

    def _dismiss(self, pool: Pool) -> None:
        if pool.size and not pool.dismissed:
            pool.dismissed = True
            self.channel.supervisor.send(pack(control.Retire(pool.key)))

    # What the processes say.

    def receive(self, line: bytes) -> None:
        frame = unpack(line)
        if type(frame) is Result and (pool := self._calls.get(frame.id)):
            pool.answered(frame.seconds)
        elif type(frame) is CallAborted and frame.pid:
            # The router may tell of a host's death before the supervisor has told of its start.
            pool = self._calls.get(frame.id)
            if frame.pid not in self._deaths and pool and (frame.pid in pool.ready or pool.starting):
                return self._bereaved.setdefault(frame.pid, []).append(frame.id)
            frame.crash = self._deaths.get(frame.pid, "")
        return self._report(frame)

    def _control(self, frame: Frame) -> None:
        pool = self._pools.get(getattr(frame, "pool", ""))
        if pool is None:
            return
        loading = self._loading.get(pool)
        if isinstance(frame, control.Printed):
            shown, pool.unprinted = pool.plugin.secrets.split(pool.unprinted + frame.text)
            print(shown, end="", file=sys.stderr, flush=True)
        elif isinstance(frame, control.Logged):
            logs.handle(frame.record)
        elif isinstance(frame, control.Reported):
            if frame.pid not in pool.ready:
                pool.starting -= 1
                pool.ready.add(frame.pid)
                self._deaths.pop(frame.pid, None)
                if not pool.starting:
                    self._deadlines.pop(pool, None)
            if (manifest := frame.report.manifest) and loading and not loading.done():
                loading.set_result(manifest)
            elif manifest:
                self._amend(pool.plugin, manifest)
        elif isinstance(frame, control.Exited):
            overdue = not frame.ready and time.monotonic() > self._deadlines.get(pool, float("inf"))
            frame.error = f"It took more than {LOAD_SECONDS:g} seconds." if overdue else frame.error
            story = pool.exited(frame)
            crash = self._deaths[frame.pid] = story if frame.code else ""
            if len(self._deaths) > 4 * MAX_HOSTS:
                del self._deaths[next(iter(self._deaths))]
            if loading and not loading.done():
                if frame.code == -signal.SIGKILL and not overdue and not pool.is_broken:
                    self._spawn(pool)
                else:
                    loading.set_exception((UsageError if frame.code == MISUSED else StartFailed)(story.strip()))
            for id in self._bereaved.pop(frame.pid, ()):
                self._report(CallAborted(id, crash=crash))
            self.balance()

    def _router_died(self) -> None:
        self._bereaved.clear()
        for id in list(self._calls):
            self._report(CallAborted(id))

    def _supervisor_died(self) -> None:
        """Its hosts finish their effects and leave, so we start again from none."""
        for pool in self._pools.values():
            pool.ready, pool.starting, pool.dismissed = set(), 0, False
        for pool, loading in self._loading.items():
            if self.channel.failure and not loading.done():
                loading.set_exception(LogosError(self.channel.failure))
            elif not loading.done():
                self._spawn(pool)
        self._router_died()
        self.balance()

    async def stop(self) -> None:
        """Let plugins tear down, dependents first. A host in the middle of an effect finishes it by itself."""
        deadline = time.monotonic() + CLOSE_SECONDS
        self.keep(())
        for pool in self._pools.values():
            pool.plugin.retiring, pool.calls = True, set()
        while self._channel and any(p.ready for p in self._pools.values()) and time.monotonic() < deadline:
            self.balance()
            await asyncio.sleep(0.002)
        if self._timer:
            self._timer.cancel()
        if self._channel:
            await self._channel.close(max(0.1, deadline - time.monotonic()))
