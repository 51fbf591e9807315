import asyncio
import sys
from typing import Annotated

from cyclopts import Parameter

from logos.cli import report, signals
from logos.cli.commands.ls import COLUMNS, family
from logos.cli.options import COMMON, Common, Session
from logos.cli.screen import console, render, table
from logos.cli.text import write_json
from logos.history.timeline import Timeline


async def show(
    session: Session,
    /,
    *,
    follow: Annotated[bool, Parameter(name=["--follow", "-f"])] = False,
    full: bool = False,
    common: Common = COMMON,
) -> int:
    """
    Args:
        follow: Keep showing events, whichever process logs them, until the turn is over.
        full: Show every event, and shorten nothing.
    """
    timeline, out = Timeline(answers=True, full=full), console(sys.stdout)
    async with common.runtime() as rt:
        await rt.get(session)  # Following would wait for a misspelt session to be created.
        try:
            async for event in rt.events(session, follow=follow):
                if common.json:
                    write_json(event)
                else:
                    for line in timeline.tell(event):
                        out.print(render(line, wrap=sys.stdout.isatty()), soft_wrap=not sys.stdout.isatty())
        except asyncio.CancelledError:
            raise signals.Stopped("Stopped watching. The session is not affected.") from None
        result = await rt.get(session)
        tree = [] if common.json else await family(rt, result, False)
    if tree[1:]:
        table(COLUMNS, tree)
    if not common.json:
        out.print(report.summary(result), *report.outlook(common, result), sep="\n")
    return 0
