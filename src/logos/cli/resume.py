"""`resume`, for one session or for all."""

import asyncio
import math
from typing import Annotated, Final

from cyclopts import Parameter

from logos.cli import report, signals
from logos.cli.driver import drive, tell
from logos.cli.options import COMMON, Common, Config
from logos.cli.screen import Screen, styled
from logos.cli.text import count, write_json
from logos.events.errors import LogosError, UsageError
from logos.runtime.runtime import Runtime
from logos.store import Store

AT_ONCE: Final = 16


def unfinished(store: Store) -> tuple[list[str], list[str]]:
    """The sessions that have not ended, oldest first: those that are free to take, and those with a live owner."""
    running = store.sessions(status="running")
    free = {row.name for row in store.due(math.inf, {row.agent for row in running})}
    owned = [row.name for row in reversed(running) if row.name not in free]
    names = (row.name for row in [*reversed(running), *reversed(store.sessions(status="waiting")), *store.unread()])
    return [name for name in dict.fromkeys(names) if name not in owned], owned


async def resume(
    session: Annotated[str | None, Parameter(help="The session's name. By default, every unfinished one.")] = None,
    /,
    *,
    config: Config = None,
    common: Common = COMMON,
) -> int:
    if session is None:
        if config:
            raise UsageError("--config would give every session that agent. Name the session that is to have it.")
        async with common.runtime() as rt:
            names, owned = await rt._do(lambda ops: unfinished(ops.engine.store))
        Screen().print(*(styled(f"{name} is being run by another process.") for name in owned))
        if not names:
            Screen().print(styled("There is nothing to resume."))
            return 0
        if len(names) > 1:
            return await resume_all(common, names)
        session = names[0]
    return await drive(common, session, lambda rt: rt.resume(session), config)


async def resume_all(common: Common, names: list[str]) -> int:
    """Each is reported as it comes to rest. One that cannot be taken up here does not hold back the others."""
    slots = asyncio.Semaphore(AT_ONCE)

    async def one(rt: Runtime, name: str) -> int:
        async with slots:
            try:
                result = await rt.resume(name)
            except LogosError as error:
                screen.print(styled((f"{name} cannot be resumed here: ", "bold red"), str(error)))
                if common.json:
                    write_json({"session": name, "error": str(error)})
                return 1
        tell(common, screen, result)
        return report.exit_status(result, wanted=result.status)

    with Screen().capturing() as screen:
        screen.print(styled(f"Resuming {count(len(names), 'session')}."))
        try:
            async with common.runtime() as rt:
                statuses = await asyncio.gather(*(one(rt, name) for name in names))
        except asyncio.CancelledError:
            raise signals.Stopped(f"Stopped. To carry on:\n  {common.command('resume')}") from None
    return 1 if 1 in statuses else max(statuses)
