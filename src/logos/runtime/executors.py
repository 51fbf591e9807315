"""A runtime's three executors behind one door. Where a function was loaded decides which of them runs it."""

import asyncio
import math
import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from logos.events.spec import DRIVER, FunctionSpec, Manifest, PluginSpec
from logos.isolation.executor import ProcessExecutor
from logos.isolation.pools import IsolatedPlugin
from logos.store import Store
from logos.tools.executor import Executor
from logos.tools.frames import Answer, CallAborted, CallRequest, Frame
from logos.tools.in_process import InProcessExecutor
from logos.tools.receipt_store import ReceiptStore
from logos.tools.receipts import ReceiptStatus, name_of, site_of

if TYPE_CHECKING:
    from logos.cluster.executor import ClusterExecutor


class Executors:
    def __init__(
        self,
        store: Store,
        bus: str | None,
        caller: asyncio.AbstractEventLoop,
        report: Callable[[Frame], None],
        amend: Callable[[IsolatedPlugin, Manifest], None],
    ) -> None:
        self.receipts, self.report = ReceiptStore(os.path.join(store.folder, "receipts")), report
        self.in_process = InProcessExecutor(self.receipts.folder, caller, self._hear)
        self.processes = ProcessExecutor(store.folder, self.receipts.folder, self._hear, amend)
        self.cluster: ClusterExecutor | None = None
        self.drivers: Executor | None = None  # It finds a driver's functions, and has `in_process` run them.
        if store.is_shared or bus:
            from logos.cluster import executor

            self.cluster = executor.ClusterExecutor(store, bus, self.receipts, self.processes, self._hear)
        self._suffix = f"@{self.receipts.site}" if store.is_shared else ""  # Other machines read its name in the log.
        self._running: dict[str, Executor] = {}
        self._is_stopped = False

    def _hear(self, frame: Frame) -> None:
        if not (self._is_stopped or (self.cluster and self.cluster.pass_on(frame))):
            self.report(frame)

    def _executor(self, plugin: PluginSpec, function: FunctionSpec) -> Executor:
        if self.drivers and function.plugin == DRIVER:
            return self.drivers
        if self.in_process.has(plugin, function):
            return self.in_process
        return self.cluster if self.cluster and self.cluster.has(plugin) else self.processes

    def _is_ours(self, receipt: str) -> bool:
        return site_of(receipt) in ("", self.cluster and self.cluster.id)

    def has(self, version: str) -> bool:
        return version in self.in_process.plugins or version in self.processes.plugins

    def issue(self, plugin: PluginSpec | None) -> str:
        """The name of a blank receipt, at the machine that will run the attempt."""
        return (self.cluster and plugin and self.cluster.issue(plugin)) or self.receipts.issue() + self._suffix

    def obstacle(self, plugin: PluginSpec, function: FunctionSpec) -> str:
        return self._executor(plugin, function).obstacle(plugin, function)

    def submit(self, plugin: PluginSpec, function: FunctionSpec, request: CallRequest) -> None:
        executor = self._executor(plugin, function)
        if why := executor.obstacle(plugin, function):
            return self._hear(CallAborted(request.id, unavailable=why))
        if executor is not self.cluster:
            request.receipt = name_of(request.receipt)
        self._running[request.id] = executor
        return executor.submit(plugin, function, request)

    def flush(self) -> None:
        self.processes.flush()
        self.in_process.flush()

    def is_warm(self, plugin: PluginSpec, function: FunctionSpec) -> bool:
        """Whether a model's host is up. If it is not, it starts while the request is being put together."""
        return self._executor(plugin, function) is not self.processes or self.processes.warm(plugin)

    def can_cancel(self, id: str) -> bool:
        return self.in_process.can_cancel(id)

    def cancel(self, id: str) -> None:
        if executor := self._running.get(id):
            executor.cancel(id)

    def answer(self, answer: Answer) -> None:
        self._running.get(answer.id, self.processes).answer(answer)

    def inspect(self, receipt: str, *, void: bool, doom: bool) -> ReceiptStatus:
        if self._is_ours(receipt):
            return self.processes.inspect(receipt, void=void, doom=doom)
        if self.cluster is None:  # It was reached over a bus, and this runtime has none.
            return ReceiptStatus("unknown", silence=math.inf)
        return self.cluster.inspect(receipt, void=void, doom=doom)

    def kill(self, receipt: str, group: int, force: bool) -> None:
        if self._is_ours(receipt):
            self.processes.kill(group, force)
        elif self.cluster:
            self.cluster.kill(receipt, force)

    def forget(self, id: str, receipt: str = "") -> None:
        if executor := self._running.pop(id, None):
            executor.forget(id)
        if self.cluster:
            self.cluster.remote_receipts.forget(receipt)

    def discard(self, names: Collection[str]) -> None:
        self.receipts.discard([name_of(name) for name in names if self._is_ours(name)])
        if self.cluster:
            self.cluster.remote_receipts.discard([name for name in names if not self._is_ours(name)])

    async def stop(self) -> None:
        self._is_stopped = True
        if self.cluster:
            self.cluster.leave()
        executors: list[Executor | None] = [self.drivers, self.in_process, self.processes, self.cluster]
        for executor in filter(None, executors):
            await executor.stop()
        self.receipts.close()
