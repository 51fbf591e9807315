import sys

from logos.cli.options import COMMON, Common, Known


async def export(*sessions: Known, common: Common = COMMON) -> None:
    """
    Args:
        sessions: The sessions to print, each with its children and its board. By default, all of them.
    """
    async with common.runtime() as rt:
        async for lines in rt.history.export(sessions or None):
            sys.stdout.write(lines)
    sys.stdout.flush()
