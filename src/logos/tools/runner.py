"""Many calls at once on one event loop: in a shared host, or in the caller's process."""

from __future__ import annotations  # Or the inner functions' would be worked out for each call.

import asyncio
import atexit
import contextlib
import contextvars
import functools
import logging
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Final, cast

from logos.tools.frames import Answer, CallRequest, Cancel, unpack
from logos.tools.invocation import ExecutorState, Invocation
from logos.tools.threads import Pool, Thread, tracer

SHARED_KINDS: Final = ("model", "critic", "summary", "step")  # These never have a process to themselves.
DRAINING: Final = "logos-drain"
EXIT_SECONDS: Final = 30.0  # For which a program's end is put off by writes that are overdue.

overdue: set[Invocation] = set()  # Writes in the caller's process that have outlasted a timeout or a cancel.


class Runner:
    """Made on its loop. With `processes=1`, its plain functions share one thread. Otherwise each call has one."""

    def __init__(
        self, state: ExecutorState, reply: Callable[[bytes], None], processes: int | None, cancels_writes: bool
    ) -> None:
        self.state, self._reply, self.cancels_writes = state, reply, cancels_writes
        self._loop = asyncio.get_running_loop()
        state.answers = True
        self.invocations: dict[str, Invocation] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._only = Thread() if processes == 1 else None
        self.pool = Pool()

    def receive(self, line: bytes, make: Callable[[ExecutorState, CallRequest, int], Invocation] = Invocation) -> None:
        """An async function's call must come on the loop where it is to run. A plain one's may come on any thread."""
        frame = unpack(line)
        if isinstance(frame, Cancel):
            self.cancel(frame.id)
        elif isinstance(frame, Answer) and frame.id in self.invocations:
            self.invocations[frame.id].answered(frame)
        elif isinstance(frame, CallRequest):
            invocation = make(self.state, frame, len(line))
            if refusal := invocation.refusal():
                return self._reply(refusal)
            self.invocations[frame.id] = invocation
            (self._go_on if invocation.is_async else self._in_thread)(invocation)
        return None

    def _in_thread(self, invocation: Invocation) -> None:
        def work(thread: Executor) -> Callable[[], None]:
            if not (is_callers or threading.gettrace()):  # pdb traces only the thread that it was started on.
                sys.settrace(trace)
            uses.thread = thread
            return functools.partial(context.run, end, context.run(invocation.invoke))

        def end(outcome: Any) -> None:
            if isinstance(outcome, bytes):
                self._end(invocation, outcome)
            elif loop.is_closed():
                outcome.close()
                self._end(invocation, invocation.give_up())
            else:
                loop.call_soon_threadsafe(self._go_on, invocation, outcome)

        uses, context = invocation.uses, contextvars.copy_context()
        is_callers, trace, loop = uses.thread is not None, sys.gettrace() or tracer.get(), uses.loop or self._loop
        # In the caller's process a thread stands for each of a pool's processes, and has resources of its own.
        uses.apart = not (self.state.group or self._only) and invocation.request.kind not in SHARED_KINDS
        if fixed := uses.thread or self._only:
            fixed.submit(lambda: work(fixed)())
        else:
            self.pool.put(work)

    def _go_on(self, invocation: Invocation, outcome: Any = None) -> None:
        async def finish() -> None:
            rest = outcome or invocation.invoke()
            self._end(invocation, rest if isinstance(rest, bytes) else await rest)

        self._tasks[invocation.request.id] = asyncio.create_task(finish())

    def _end(self, invocation: Invocation, reply: bytes) -> None:
        invocation.cut_off()
        overdue.discard(invocation)
        self._tasks.pop(invocation.request.id, None)
        if self.invocations.pop(invocation.request.id, None):
            self._reply(reply)

    def cancel(self, id: str) -> None:
        # By then its task has begun, so it always gets to release its receipt.
        (task.get_loop() if (task := self._tasks.get(id)) else asyncio.get_running_loop()).call_soon_threadsafe(
            self._interrupt, id
        )

    def _interrupt(self, id: str) -> None:
        if (invocation := self.invocations.get(id)) is None:
            return
        invocation.is_stopping, effect = True, invocation.request.effect
        if (task := self._tasks.get(id)) and (effect != "write" or self.cancels_writes):
            task.cancel()
        elif not task and (effect == "read" or (effect == "idempotent" and not self.state.group)):
            self._end(invocation, invocation.give_up())  # A thread cannot be stopped, but a repeat is harmless.
        elif not self.cancels_writes:
            overdue.add(invocation)
            if id not in self.invocations:  # Its thread ended it meanwhile.
                overdue.discard(invocation)

    async def drain(self) -> None:
        """Drop the calls that can simply be made again, finish the others, then tear down in reverse order.

        A thread that has outlasted its timeout is not waited for. It stores its own result, if it gets there.
        """
        cast(asyncio.Task[None], asyncio.current_task()).set_name(DRAINING)
        while busy := [id for id, one in self.invocations.copy().items() if id in self._tasks or not one.is_stopping]:
            for id, invocation in self.invocations.copy().items():
                invocation.cut_off()
                if invocation.request.effect == "read":
                    self.cancel(id)
            await asyncio.sleep(0.002 * min(len(busy), 10))
        await self.state.clear()
        for thread in filter(None, (self._only, *self.pool.idle)):
            thread.shutdown()


def close_when_drained(loop: asyncio.AbstractEventLoop, close: Callable[[], None]) -> None:
    """Closing a loop would break off a write that has outlasted its runtime, so a thread runs the loop until then."""

    def finish() -> None:
        loop.run_until_complete(asyncio.wait(draining))
        close()

    if draining := [task for task in asyncio.all_tasks(loop) if task.get_name() == DRAINING]:
        threading.Thread(target=finish, name=DRAINING, daemon=True).start()
    else:
        close()


@atexit.register
def await_overdue() -> None:
    """A script ends as soon as `run` returns with the doubt, which would break the write off and lose its result."""
    deadline = time.monotonic() + EXIT_SECONDS
    if names := ", ".join(sorted({one.request.name for one in overdue.copy()})):
        logging.getLogger("logos").warning(
            "Waiting up to %g seconds for %s to end. Ctrl-C leaves.", EXIT_SECONDS, names
        )
    with contextlib.suppress(KeyboardInterrupt):
        while overdue and time.monotonic() < deadline:
            time.sleep(0.02)
