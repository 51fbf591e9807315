"""For testing your own agents, crashes included."""

import asyncio
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from logos.events.event import KIN
from logos.events.messages import Message, Reply, ToolCall
from logos.runtime.agent import Agent
from logos.runtime.engine import Engine
from logos.runtime.runtime import Runtime
from logos.tools import Model, ModelError, Tool
from logos.tools.flows import Workflow
from logos.tools.frames import Frame, Result
from logos.tools.functions import names

if TYPE_CHECKING:
    from logos.evals.report import Evaluation

__all__ = ["Script", "TestRuntime", "assert_passes", "assert_replays"]


class Script(Model[[Sequence[Message]], Reply]):
    """A model that gives these replies in order: each a `Reply`, a text, a `ToolCall` or a list of them.

    It finds its place by counting the replies in the conversation, so it stays in step after a crash.
    """

    def __init__(self, *replies: Reply | str | ToolCall | list[ToolCall], name: str = "script") -> None:
        async def script(messages: Sequence[Message]) -> Reply:
            given = sum(message.role == "assistant" for message in messages)
            if given >= len(replies):
                raise ModelError(f"The script has {len(replies)} replies, and was asked for another.")
            reply = replies[given]
            if isinstance(reply, ToolCall | list):
                return Reply(calls=reply if isinstance(reply, list) else [reply])
            return Reply(reply) if isinstance(reply, str) else reply

        super().__init__(script, name=name)  # type: ignore[arg-type]


class TestRuntime(Runtime):
    """A `Runtime` whose log is in memory, whose plugins all run in this process, and whose clock can be set."""

    __test__ = False
    _inline = True

    def __init__(self, agents: Iterable[Agent | Workflow[..., Any]] = (), *, now: float | None = None) -> None:
        super().__init__(":memory:", agents)
        self._offset = 0.0 if now is None else now - time.time()
        self._crashes: list[str] = []

    def _now(self) -> float:
        return time.time() + self._offset

    @property
    def now(self) -> float:
        """The runtime's clock, in seconds since the epoch. It runs on from whatever it is set to."""
        return self._now()

    @now.setter
    def now(self, value: float) -> None:
        self._offset = value - time.time()

    async def advance(self, seconds: float) -> None:
        """Move the clock on, and fire the timers that are then due."""

        def fire(engine: Engine) -> None:
            engine.poll(watch=False, is_forced=True)
            engine.worker.flush()

        self._offset += seconds
        await self._do(lambda ops: fire(ops.engine))

    def crash(self, *, after: str | Tool[..., Any]) -> None:
        """Crash at the worst instant: when this tool has next had its effect, and nothing has recorded it.

        The runtime then recovers as a new process would, through the tool's probe or a `doubt` wait.
        """
        self._crashes += names([after])

    async def _serve(self, engine: Engine) -> None:
        deliver = engine.executors.report

        def intercept(frame: Frame) -> None:
            attempt = engine.worker.attempts.open.get(frame.id) if isinstance(frame, Result) else None
            if attempt is None or attempt.call.kind != "tool" or attempt.call.name not in self._crashes:
                return deliver(frame)
            self._crashes.remove(attempt.call.name)
            with open(f"{engine.executors.receipts.folder}/{attempt.call.receipt}", "r+b") as receipt:
                receipt.truncate(receipt.read().index(b"\nresult "))
            for name in list(engine.worker.held):
                engine.worker.drop(name)
                engine.worker.want(name)
            return None

        engine.executors.report = intercept
        await super()._serve(engine)


def assert_replays(export: str | os.PathLike[str], agent: Agent | Workflow[..., Any]) -> None:
    """Fail unless this agent would decide just as the sessions in an export did. No model or tool is called."""
    __tracebackhide__ = True

    async def differences() -> list[str]:
        async with TestRuntime() as rt:
            names = [one.session for one in await rt.history.import_(export)]
            roots = [name for name in names if KIN not in name or name == names[0]]
            replays = [await rt.history.replay(name, agent) for name in roots]
        return [str(replay) for replay in replays if not replay.identical]

    with ThreadPoolExecutor(1) as thread:  # The test may have an event loop running.
        if found := thread.submit(asyncio.run, differences()).result():
            raise AssertionError("\n".join(found))


def assert_passes(
    cases: str | os.PathLike[str], agent: Agent | Workflow[..., Any], *, rate: float = 1.0, **options: Any
) -> "Evaluation":
    """Fail unless the agent passes this share of the cases in a file. It takes the options of `history.evaluate`."""
    __tracebackhide__ = True

    async def evaluate() -> "Evaluation":
        async with TestRuntime() as rt:
            return await rt.history.evaluate([agent], file=cases, **options)

    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(asyncio.run, evaluate()).result()
    if found.stopped or found.candidates[-1].rate < rate:
        raise AssertionError(str(found))
    return found
