"""What an attempt has started: threads, tasks and processes. One that fails is not over while any of them can act.

Python has no hook for these, so the few ways of starting them are wrapped, as tracing libraries wrap them.
Outside an effect's attempt, each wrapper only passes the call on.
"""

import asyncio
import contextlib
import functools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from types import FrameType
from typing import Any, Final

POLL_SECONDS: Final = 0.02
CONDUITS: Final = frozenset(
    {"threading", "asyncio", "subprocess", "contextlib", "uvloop"}
)  # They act for their caller.
OVER: Final = ("call_soon_threadsafe", "task_done")  # What a thread of AnyIO calls once its function has ended.

TAG: Final = "LOGOS_PARENT"

current: "ContextVar[Offspring | None]" = ContextVar("logos.offspring", default=None)


class Offspring:
    """`group` is the process group that only its host's calls use, or 0."""

    def __init__(self, group: int) -> None:
        self._group, self._began, self.is_tagging = group, time.time(), not group
        self.package = ""  # The tool's own, which may be installed like any library.
        self.threads: list[threading.Thread] = []
        self.futures: list[Future[Any]] = []
        self.results: list[tuple[Any, list[Any]]] = []  # Of `multiprocessing`'s pools, each with its workers.
        self.tasks: list[asyncio.Future[Any]] = []
        self.processes: dict[int, bool] = {}  # Whether each counts.
        self._ended, self.is_cancelled, self.is_over = 0.0, False, False

    @contextlib.contextmanager
    def watching(self, function: Callable[..., Any]) -> Iterator[None]:
        wrap()
        wrap_pools()
        self.package = (getattr(function, "__module__", None) or "").partition(".")[0]
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def is_wanted(self) -> bool:
        """Whether the tool's code is starting this. A library's own threads and tasks keep house, and never end."""
        frame: FrameType | None = sys._getframe(2)
        while frame and ((module := frame.f_globals.get("__name__", "")) == __name__ or top(module) in CONDUITS):
            frame = frame.f_back
        if frame is None or top(module) == "logos" or top(module) in sys.stdlib_module_names - {"__main__"}:
            return False
        return top(module) == self.package or not any(
            folder in frame.f_code.co_filename for folder in ("site-packages", "dist-packages")
        )

    def cancel(self) -> None:
        """From now on every process counts, so that the host is killed unless they end."""
        self.is_cancelled = True
        self.processes = dict.fromkeys(self.processes, True) if self._group else self.processes
        for task in self.tasks:
            task.get_loop().call_soon_threadsafe(task.cancel)

    def is_active(self) -> bool:
        self._ended = self._ended or time.time()
        if any(thread.is_alive() for thread in self.threads) or not all(future.done() for future in self.futures):
            return True
        if any(worker.is_alive() for result, workers in self.results if not result.ready() for worker in workers):
            return True
        return not all(task.done() for task in self.tasks) or self._has_lent_thread() or self._has_processes()

    def _has_lent_thread(self) -> bool:
        """The pools of AnyIO and Trio run a function in a copy of their caller's context."""
        for frame in sys._current_frames().values():
            while walked := frame.f_back:
                if top(walked.f_globals.get("__name__", "")) in ("anyio", "trio") and frame.f_code.co_name not in OVER:
                    contexts = (value for value in list(walked.f_locals.values()) if isinstance(value, Context))
                    if any(context.get(current) is self for context in contexts):
                        return True
                frame = walked
        return False

    def _has_processes(self) -> bool:
        import psutil

        for pid in psutil.pids() if self._group else self.processes:
            with contextlib.suppress(OSError, psutil.Error):
                if self.processes.get(pid) or (pid != self._group != 0 and os.getpgid(pid) == self._group):
                    process = psutil.Process(pid)
                    if process.status() != psutil.STATUS_ZOMBIE and self._is_ours(process):
                        return True
        return not self._group and any(map(is_orphan, tagged(tag(), self._began)))

    def _is_ours(self, process: Any) -> bool:
        """A process counts as its oldest ancestor in the host does. One that nobody was seen to start is the call's."""
        for ancestor in process.parents() if self._group else ():
            if process.pid in self.processes or ancestor.pid == self._group or os.getpgid(ancestor.pid) != self._group:
                break
            process = ancestor
        if process.pid in self.processes:
            return self.processes[process.pid]
        is_left, started = process.ppid() != self._group, process.create_time() - drift()
        is_helper = "multiprocessing.resource_tracker" in " ".join(process.cmdline())
        return started >= self._began - 0.02 and (is_left or started <= self._ended + 0.02) and not is_helper


def watcher() -> Offspring | None:
    """A task that outlives its call keeps that call's context, and must not go on filling its lists."""
    return offspring if (offspring := current.get()) and not offspring.is_over else None


def tag() -> str:
    """What every process that this one starts from now on has in its environment, however it is started.

    The caller's process has no group of its own, so this is how its children are found once it has died.
    """
    value = tag_of(os.getpid())
    if value not in (inherited := os.environ.get(TAG, "")):  # A program that a tool runs may use Logos itself.
        os.environ[TAG] = f"{inherited} {value}".strip()
    return value


@functools.cache
def tag_of(pid: int) -> str:
    return os.urandom(8).hex()


def tagged(value: str, since: float) -> Iterator[Any]:
    """The live processes that have a tag, and began after `since`."""
    import psutil

    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    earliest = since - 0.02 + drift()
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            is_new = process.create_time() >= earliest and process.pid not in ours
            if is_new and value in process.environ().get(TAG, ""):
                yield process


def is_orphan(process: Any) -> bool:
    """Whether its parent has ended and left it, as a shell does with `&`."""
    import psutil

    with contextlib.suppress(psutil.Error):
        return all(parent.pid != os.getpid() for parent in process.parents())
    return False


def drift() -> float:
    """On Linux, start times count from a boot time that is rounded down to a second, so they are off by this."""
    import psutil

    return psutil.boot_time() - time.time() + time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else 0


def top(module: str) -> str:
    return module.partition(".")[0]


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """What a resource starts belongs to the resource, and not to the call that was the first to use it."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


def within(offspring: Offspring, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = current.set(offspring)
    try:
        return function(*args, **kwargs)
    finally:
        current.reset(token)


@functools.cache
def wrap() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def starting(thread: threading.Thread) -> None:
        wrap_pools()
        if (offspring := watcher()) and offspring.is_wanted():
            offspring.threads.append(thread)
            vars(thread)["run"] = functools.partial(within, offspring, thread.run)
        start(thread)

    def submitting(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if not (offspring := watcher()):
            return submit(pool, function, *args, **kwargs)
        offspring.futures.append(future := submit(pool, within, offspring, function, *args, **kwargs))
        return future

    def noting(make: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(make)
        def made(process: Any, *args: Any, **kwargs: Any) -> None:
            offspring = watcher()
            if offspring and offspring.is_tagging and kwargs.get("env") is not None:
                kwargs["env"] = {**kwargs["env"], TAG: os.environ.get(TAG) or tag()}
            make(process, *args, **kwargs)
            if offspring:
                offspring.processes[process.pid] = offspring.is_wanted()

        return made

    threading.Thread.start = starting  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign,assignment]
    for kind in (subprocess.Popen, asyncio.subprocess.Process):
        kind.__init__ = noting(kind.__init__)  # type: ignore[method-assign]


def wrap_pools() -> None:
    """`multiprocessing` is slow to import, so this waits until the tool has. A new pool starts threads first."""
    pool = getattr(sys.modules.get("multiprocessing.pool"), "Pool", None)

    def pooling(give: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(give)
        def given(*args: Any, **kwargs: Any) -> Any:
            result = give(*args, **kwargs)
            if offspring := watcher():
                offspring.results.append((result, args[0]._pool))
            return result

        return given

    if pool and not hasattr(pool._map_async, "__wrapped__"):
        pool.apply_async, pool._map_async = pooling(pool.apply_async), pooling(pool._map_async)


def watch_tasks(loop: asyncio.AbstractEventLoop) -> None:
    inner: Any = loop.get_task_factory()
    if getattr(inner, "__module__", None) == __name__:
        return

    def create(loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> "asyncio.Task[Any]":
        task: asyncio.Task[Any] = (
            inner(loop, coroutine, **options) if inner else asyncio.Task(coroutine, loop=loop, **options)
        )
        if (offspring := watcher()) and offspring.is_wanted():
            offspring.tasks.append(task)
        return task

    loop.set_task_factory(create)
