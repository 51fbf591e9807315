"""`verify`, `erase`, `prune`, `export` and `import`."""

import re
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Final

from cyclopts import Parameter
from rich.text import Text

from logos.cli.options import ACTING, COMMON, FREE_TEXT, Acting, By, Common, DryRun, File, Known, Name, person
from logos.cli.prompts import text_or_stdin
from logos.cli.screen import output, styled
from logos.cli.text import count, write_json
from logos.events.errors import UsageError
from logos.history import files
from logos.history.files import Document

UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
MOST_LISTED: Final = 20


def listed(lines: list[str], style: str = "") -> Iterator[Text]:
    yield from (styled((line, style)) for line in lines[:MOST_LISTED])
    if more := len(lines[MOST_LISTED:]):
        yield styled((f"And {more:,} more. --json lists them all.", "dim"))


async def verify(
    session: Known | None = None,
    /,
    *,
    head: Annotated[str | None, Parameter(metavar="HASH")] = None,
    heads: Annotated[File | None, Parameter(metavar="FILE")] = None,
    common: Common = COMMON,
) -> int:
    """
    Args:
        session: The session's name. Without one, the whole log is checked.
        head: A hash that this command printed earlier. It catches a cut tail, and a chain that was rewritten.
        heads: A file with what `verify --json` printed earlier. Every session in it must still be there, uncut.
    """
    if head is not None and heads is not None:
        raise UsageError("Give --head or --heads, not both.")
    kept = head if heads is None else kept_heads(heads)
    async with common.runtime() as rt:
        found = await rt.history.verify(session, head=kept)
    if common.json:
        write_json(found)
    elif found.ok:
        erased = f" ({found.erased:,} erased)" if found.erased else ""
        sound = f"{count(found.events, 'event')}{erased} in {count(len(found.heads), 'session')} verified."
        output(styled((sound, "green")), styled(f"head {found.head or '-'}"))
    else:
        output(*listed([str(fault) for fault in found.faults], "red"))
    return int(not found.ok)


def kept_heads(path: str) -> dict[str, str]:
    try:
        [[(_, report)]] = Document(files.read(path), path).groups()
        return dict(report["heads"].items())
    except (files.Broken, ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} is not a report. Make one with `logos verify --json`.") from None


async def erase(
    session: Known | None = None,
    /,
    *,
    match: Annotated[str | None, FREE_TEXT] = None,
    dry_run: DryRun = False,
    by: By = None,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        session: The session's name. Its children, board and forks go with it. Without one, --match covers the log.
        match: Erase only the events that hold this text, in any case. With -, it is read from standard input.
    """
    text = match and text_or_stdin(match)
    async with common.runtime() as rt:
        found = await rt.history.erase(session, match=text, by=person(by), dry_run=dry_run)
    if common.json:
        write_json(found)
        return 0
    total, verb = count(sum(found.events.values()), "event"), "Would erase" if dry_run else "Erased"
    output(styled((f"{verb} the content of {total}." if found.events else "There was nothing to erase.", "bold")))
    output(*listed([f"  {name}: {number:,}" for name, number in found.events.items()]), *listed(found.notes, "dim"))
    output(*listed([f"Not reached: {place}" for place in found.remaining], "yellow"))
    return 0


async def prune(
    *, before: Annotated[str, Parameter(metavar="AGE_OR_DATE")], dry_run: DryRun = False, common: Common = COMMON
) -> int:
    """
    Args:
        before: A date or time such as 2026-01-31, or an age such as 30d (s, m, h, d or w).
    """
    cutoff = instant(before)
    async with common.runtime() as rt:
        found = await rt.history.prune(cutoff, dry_run=dry_run)
    if common.json:
        write_json(found)
        return 0
    verb = "Would remove" if dry_run else "Removed"
    output(styled((f"{verb} {count(len(found.removed), 'session')}, with {count(found.events, 'event')}.", "bold")))
    output(*listed([f"  {name}" for name in found.removed]))
    output(*listed([f"Kept {name}: {why}." for name, why in found.kept.items()], "dim"))
    output(*listed([f"Not reached: {place}" for place in found.remaining], "yellow"))
    return 0


def instant(text: str) -> float:
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip()):
        return time.time() - float(age[1]) * UNITS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"--before takes a date such as 2026-01-31 or an age such as 30d, not {text!r:.40}.") from None


async def export(*sessions: Known, common: Common = COMMON) -> int:
    """
    Args:
        sessions: The sessions to print, each with its children and its board. By default, all of them.
    """
    async with common.runtime() as rt:
        async for lines in rt.history.export(sessions or None):
            sys.stdout.write(lines)
    sys.stdout.flush()
    return 0


async def import_(file: Annotated[File, FREE_TEXT], /, *, session: Name | None = None, common: Common = COMMON) -> int:
    """
    Args:
        file: An export, or OpenAI or Anthropic messages, as JSON or JSON Lines. With -, standard input.
        session: A name for the session. Several conversations are numbered after it. By default, the file's name.
    """
    source = sys.stdin.buffer.read(files.MAX_BYTES + 1) if file == "-" else file
    async with common.runtime(create=True) as rt:
        found = await rt.history.import_(source, session=session)
    if common.json:
        write_json(found)
        return 0
    new = [one for one in found if one.new]
    events = count(sum(one.events for one in new), "event")
    output(styled((f"Imported {count(len(new), 'session')}, with {events}.", "bold")))
    output(*listed([f"  {one.session}{'' if one.new else ' was here already'}" for one in found]))
    return 0
