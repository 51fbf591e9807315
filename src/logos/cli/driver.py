"""Driving one session from a command: watch it, ask at its waits, report it, and say how to resume if stopped."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Final

from logos.api import Handle, Result, Runtime, Wait
from logos.cli import report, signals
from logos.cli.live import LiveView
from logos.cli.options import Common
from logos.cli.prompts import WaitPrompt
from logos.cli.screen import Screen, output, styled
from logos.cli.terminal import is_attended
from logos.cli.text import printable, write_json
from logos.events.errors import LogosError, UsageError
from logos.history.text import as_text

LOOK_SECONDS: Final = 0.25
NOTICE_SECONDS: Final = 0.5  # A stop that takes longer says why.

Action = Callable[[Runtime], Awaitable[Result | Handle]]


class Driver:
    def __init__(self, common: Common, rt: Runtime, screen: Screen, session: str, before: Result | None) -> None:
        self.common, self.rt, self.screen, self.session, self.before = common, rt, screen, session, before
        self.live = LiveView(rt, screen, session, before)
        self.again = common.command("resume", session)

    async def perform(self, action: Action) -> Result:
        """Act, go on until the session is done or waits for something that nobody here can give, and report."""
        result = await self._watch(action)
        while result.status == "waiting" and not self.common.json and is_attended():
            wait = next((wait for wait in result.waits if wait.kind in report.WAYS_OUT), None)
            if wait is None:
                break
            try:
                await self._ask(wait)
            except EOFError:
                break
            result = await self._watch(lambda rt: rt.result(self.session))
        tell(self.common, self.screen, result)
        return result

    async def _watch(self, action: Action) -> Result:
        async with self.live.watching():
            outcome = await action(self.rt)
            return await outcome.result() if isinstance(outcome, Handle) else outcome

    async def _ask(self, wait: Wait) -> None:
        """Until the wait is closed: here, from another process, or by its time running out."""

        async def closed() -> None:
            """A child's wait closes with no event in this session, so there is none to follow."""
            while any(other.id == wait.id for other in (await self.rt.get(self.session)).waits):
                await asyncio.sleep(LOOK_SECONDS)

        asking = asyncio.create_task(WaitPrompt(self.rt, self.screen, self.session, wait).ask())
        tasks = asking, asyncio.create_task(closed())
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except UsageError as error:  # Someone else was quicker.
            self.screen.print(styled((str(error), "yellow")))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def tell(common: Common, screen: Screen, result: Result) -> None:
    """The result on standard output, and the rest on standard error."""
    if common.json:
        write_json(result)
    elif result.undo is not None:
        output(*report.undone(result))
    elif result.output is not None:
        gap = [styled()] if screen.is_live and sys.stdout.isatty() else []
        screen.print(*gap)
        print(printable(as_text(result.output)), flush=True)
        screen.print(*gap)
    screen.print(report.summary(result), *report.outlook(common, result))


@contextlib.asynccontextmanager
async def driving(common: Common, session: str, *, create: bool = False) -> AsyncIterator[Driver]:
    """`create` allows a log and a session that do not exist yet."""
    driver = None
    try:
        with Screen().capturing() as screen:
            async with common.runtime(create=create) as rt:
                before = await find(rt, session) if create else await rt.get(session)
                driver = Driver(common, rt, screen, session, before)
                try:
                    yield driver
                except asyncio.CancelledError:
                    note = f"Giving open calls a few seconds. It is safe not to wait: `{driver.again}` carries on."
                    asyncio.get_running_loop().call_later(NOTICE_SECONDS, screen.print, styled((note, "dim")))
                    raise
    except (asyncio.CancelledError, signals.Stopped):
        if not (driver and has_moved(common, session, driver.before.seq if driver.before else 0)):
            raise
        raise signals.Stopped(f"Stopped. To carry on:\n  {driver.again}") from None


async def drive(
    common: Common, session: str, action: Action, *, create: bool = False, wanted: Sequence[str] = ()
) -> int:
    async with driving(common, session, create=create) as driver:
        result = await driver.perform(action)
    return report.exit_status(result, *wanted)


async def find(rt: Runtime, session: str) -> Result | None:
    try:
        return await rt.get(session)
    except UsageError:
        return None


def has_moved(common: Common, session: str, seq: int) -> bool:
    """Whether a stopped command's input was stored. Only the log knows: the signal may have come during the commit."""
    with contextlib.suppress(LogosError):
        return common.where.has_input(session, seq)
    return False
