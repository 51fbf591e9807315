from typing import Annotated

from cyclopts import Parameter

from logos.cli.options import COMMON, Common, DryRun, instant
from logos.cli.screen import listed, output, styled
from logos.cli.text import write_json
from logos.history.text import count


async def prune(
    *, before: Annotated[str, Parameter(metavar="AGE_OR_DATE")], dry_run: DryRun = False, common: Common = COMMON
) -> None:
    """
    Args:
        before: A date or time such as 2026-01-31, or an age such as 30d (s, m, h, d or w).
    """
    cutoff = instant(before, "--before")
    async with common.runtime() as rt:
        found = await rt.history.prune(cutoff, dry_run=dry_run)
    if common.json:
        write_json(found)
        return
    verb = "Would remove" if dry_run else "Removed"
    output(styled((f"{verb} {count(len(found.removed), 'session')}, with {count(found.events, 'event')}.", "bold")))
    output(*listed([f"  {name}" for name in found.removed]))
    output(*listed([f"Kept {name}: {why}." for name, why in found.kept.items()], "dim"))
    output(*listed([f"Not reached: {place}" for place in found.remaining], "yellow"))
