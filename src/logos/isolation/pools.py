"""Pools of hosts: started on first use, grown while calls queue, and backed off when they keep dying."""

import itertools
import signal
import time
from collections.abc import Collection
from typing import Final

from logos.events.errors import sentence
from logos.events.spec import Manifest
from logos.events.values import clip
from logos.isolation.control import Exited
from logos.tools.loader import MISUSED, ProcessSpec
from logos.tools.secrets import Secrets

POOL_SIZE: Final = 32
MAX_FAILURES: Final = 5
BACKOFF_SECONDS: Final = 0.05
QUARANTINE_SECONDS: Final = 30.0  # After that, a plugin that kept crashing gets another chance.
QUICK_SECONDS: Final = 0.002  # Calls this short are over before another process could start.
_numbers = itertools.count(1)


class IsolatedPlugin:
    """One version of a plugin: a pool for its plain functions, and one process for the others."""

    def __init__(self, process_spec: ProcessSpec) -> None:
        self.process_spec, self.name = process_spec, process_spec.recipe.name
        self.secrets = Secrets(process_spec.secrets)
        self.manifest = Manifest()
        self.pools = {shared: Pool(self, shared) for shared in (False, True)}
        self.retiring = False
        self.outlasts: list[IsolatedPlugin] = []  # Those that must have left before it is torn down.

    @property
    def stays(self) -> bool:
        """Whether it has state in memory or work of its own, and so must not be stopped for being idle."""
        return self.manifest.processes == 1 or self.manifest.sensor

    @property
    def is_active(self) -> bool:
        return any(pool.size or pool.calls for pool in self.pools.values())

    def dependents(self, among: Collection["IsolatedPlugin"]) -> list["IsolatedPlugin"]:
        """Those that require it, directly or through one another."""
        found = [self]
        for base in found:
            found += [other for other in among if other.depends_on(base) and other not in found]
        return found[1:]

    def depends_on(self, other: "IsolatedPlugin") -> bool:
        return not {other.name, *(tool.name for tool in other.manifest.tools)}.isdisjoint(self.manifest.requires)


class Pool:
    def __init__(self, plugin: IsolatedPlugin, shared: bool) -> None:
        self.plugin, self.shared = plugin, shared
        self.key = f"{plugin.name}#{next(_numbers)}"
        self.calls: set[str] = set()
        self.ready: set[int] = set()
        self.starting = 0
        self.dismissed = False
        self.moved = 0.0  # When a host last started, or a quick call last ended.
        self.failures = 0
        self.failed = 0.0
        self.fault = ""
        self.unprinted = ""

    @property
    def size(self) -> int:
        return len(self.ready) + self.starting

    @property
    def is_broken(self) -> bool:
        return self.failures >= MAX_FAILURES and time.monotonic() - self.failed < QUARANTINE_SECONDS

    def shortfall(self, now: float, patience: float) -> int:
        """How many hosts to start now."""
        wanted = len(self.calls) or (self.shared and self.plugin.manifest.sensor and not self.plugin.retiring)
        if self.starting or self.is_broken or self.dismissed:
            return 0
        if self.failures and now < self.failed + BACKOFF_SECONDS * 2**self.failures:
            return 0
        limit = 1 if self.shared else self.plugin.manifest.processes or POOL_SIZE
        room = min(wanted, limit) - self.size
        if not self.size:
            return min(room, 1)
        return min(room, self.size) if now - self.moved >= patience else 0

    def answered(self, seconds: float) -> None:
        self.failures = 0
        if seconds < QUICK_SECONDS:
            self.moved = time.monotonic()

    def exited(self, exit: Exited) -> str:
        """Take note of a host's end, and say what happened to it."""
        self.ready.discard(exit.pid)
        self.starting -= not exit.ready
        self.dismissed = self.dismissed and self.size > 0
        how = (
            f"was killed by {signal.Signals(-exit.code).name}"
            if -32 < exit.code < 0
            else f"exited with status {exit.code}"
        )
        if exit.error:
            story = f"The plugin {self.plugin.name} {'stopped' if exit.ready else 'failed to load'}. {exit.error}"
        else:
            story = f"The process of the plugin {self.plugin.name} {how}."
        if (output := self.plugin.secrets.redact(exit.output).strip()) and exit.code != MISUSED:
            story += f" Its last output:\n{clip(output[-2000:], 2000)}\n"
        # A pool's host that dies in a call is that call's fault, and must not count against the others.
        if exit.code and (self.shared or not exit.ready):
            misused = exit.code == MISUSED and not exit.ready
            self.failures = MAX_FAILURES if misused else min(self.failures + 1, MAX_FAILURES)
            self.failed = time.monotonic()
            self.fault = sentence(story if misused else f"The plugin {self.plugin.name} keeps crashing. {story}")
        return story
