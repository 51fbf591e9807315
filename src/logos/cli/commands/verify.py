from typing import Annotated

from cyclopts import Parameter

from logos.cli.options import COMMON, Common, File, Known
from logos.cli.screen import listed, output, styled
from logos.cli.text import write_json
from logos.events.errors import UsageError
from logos.history import files
from logos.history.text import count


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
        [(_, report)] = files.values(files.read(path), path)
        return dict(report["heads"].items())
    except (files.BadFile, ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} is not a report. Make one with `logos verify --json`.") from None
