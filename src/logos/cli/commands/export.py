import sys
from typing import Annotated

from cyclopts import Parameter

from logos.api import pairs
from logos.cli.options import COMMON, Common, Known


async def export(
    *sessions: Known, var: Annotated[tuple[str, ...], Parameter(metavar="KEY=TEXT")] = (), common: Common = COMMON
) -> None:
    """
    Args:
        sessions: The sessions to print, each with its children and its board. By default, all of them.
        var: Only the sessions with this var, and their memories.
    """
    async with common.runtime() as rt:
        async for lines in rt.history.export(sessions or None, vars=pairs(var, "--var")):
            sys.stdout.write(lines)
    sys.stdout.flush()
