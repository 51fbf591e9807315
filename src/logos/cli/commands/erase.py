from typing import Annotated

from cyclopts import Parameter

from logos.api import pairs
from logos.cli.options import ACTING, FREE_TEXT, Acting, By, DryRun, Known, person
from logos.cli.prompts import text_or_stdin
from logos.cli.screen import listed, output, styled
from logos.cli.text import write_json
from logos.history.text import count


async def erase(
    session: Known | None = None,
    /,
    *,
    match: Annotated[str | None, FREE_TEXT] = None,
    var: Annotated[tuple[str, ...], Parameter(metavar="KEY=TEXT")] = (),
    dry_run: DryRun = False,
    by: By = None,
    common: Acting = ACTING,
) -> None:
    """
    Args:
        session: The session's name. Its children, board and forks go with it. Without one, --match covers the log.
        match: Erase only the events that hold this text, in any case. With -, it is read from standard input.
        var: Cover all the sessions with this var, and their memories, as for one customer.
    """
    text = match and text_or_stdin(match)
    async with common.runtime() as rt:
        found = await rt.history.erase(session, match=text, vars=pairs(var, "--var"), by=person(by), dry_run=dry_run)
    if common.json:
        write_json(found)
        return
    total, verb = count(sum(found.events.values()), "event"), "Would erase" if dry_run else "Erased"
    output(styled((f"{verb} the content of {total}." if found.events else "There was nothing to erase.", "bold")))
    output(*listed([f"  {name}: {number:,}" for name, number in found.events.items()]), *listed(found.notes, "dim"))
    output(*listed([f"Not reached: {place}" for place in found.remaining], "yellow"))
