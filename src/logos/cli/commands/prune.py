import re
import time
from datetime import datetime
from typing import Annotated, Final

from cyclopts import Parameter

from logos.cli.options import COMMON, Common, DryRun
from logos.cli.screen import listed, output, styled
from logos.cli.text import count, write_json
from logos.events.errors import UsageError

UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


async def prune(
    *, before: Annotated[str, Parameter(metavar="AGE_OR_DATE")], dry_run: DryRun = False, common: Common = COMMON
) -> None:
    """
    Args:
        before: A date or time such as 2026-01-31, or an age such as 30d (s, m, h, d or w).
    """
    cutoff = instant(before)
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


def instant(text: str) -> float:
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip()):
        return time.time() - float(age[1]) * UNITS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"--before takes a date such as 2026-01-31 or an age such as 30d, not {text!r:.40}.") from None
