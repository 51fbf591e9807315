import asyncio
from typing import Annotated, Final

from cyclopts import Parameter

from logos.api import Result, Runtime
from logos.cli import report, signals
from logos.cli.driver import drive, tell
from logos.cli.options import ACTING, Acting, Common, Config, Known, load
from logos.cli.screen import Screen, styled
from logos.cli.text import write_json
from logos.events.errors import LogosError, UsageError
from logos.history.text import count

AT_ONCE: Final = 16


async def resume(
    session: Annotated[Known | None, Parameter(help="The session's name. By default, every unfinished one.")] = None,
    /,
    *,
    config: Config = None,
    common: Acting = ACTING,
) -> int:
    if session is None:
        if config:
            raise UsageError("--config would give every session that agent. Name the session that is to have it.")
        async with common.runtime_if_any() as rt:
            found = await rt.unfinished()
        names = [one.session for one in found if not one.owned]
        Screen().print(*(styled(f"{one.session} is being run by another process.") for one in found if one.owned))
        if not names:
            Screen().print(styled("There is nothing to resume."))
            return 0
        if len(names) > 1:
            results = await resume_all(common, names)
            statuses = [1 if isinstance(r, dict) else report.exit_status(r, "cancelled", "undone") for r in results]
            return 1 if 1 in statuses else max(statuses)
        session = names[0]
    agent = load(config)
    return await drive(common, session, lambda rt: rt.resume(session, agent=agent), wanted=("cancelled", "undone"))


async def resume_all(common: Common, names: list[str], quiet: bool = False) -> list[Result | dict[str, str]]:
    """Each is reported as it comes to rest. One that cannot be taken up here does not hold back the others."""
    slots = asyncio.Semaphore(AT_ONCE)

    async def one(rt: Runtime, name: str) -> Result | dict[str, str]:
        try:
            async with slots:
                result = await rt.resume(name)
        except LogosError as error:
            failure = {"session": name, "error": str(error)}
            screen.print(styled((f"{name} cannot be resumed here: ", "bold red"), str(error)))
            if common.json and not quiet:
                write_json(failure)
            return failure
        if not quiet:
            tell(common, screen, result)
        return result

    with Screen().capturing() as screen:
        screen.print(styled(f"Resuming {count(len(names), 'session')}."))
        try:
            async with common.runtime() as rt:
                return await asyncio.gather(*(one(rt, name) for name in names))
        except asyncio.CancelledError:
            raise signals.Stopped(f"Stopped. To carry on:\n  {common.command('resume')}") from None
