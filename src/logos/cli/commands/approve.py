from typing import Annotated

from cyclopts import Parameter

from logos.api import parse_json
from logos.cli.driver import drive
from logos.cli.options import ACTING, Acting, By, Config, Note, Session, WaitId, load, person
from logos.events.errors import UsageError


async def approve(
    session: Session,
    wait: WaitId = None,
    /,
    *,
    args: Annotated[str | None, Parameter(metavar="JSON")] = None,
    amount: Annotated[float | None, Parameter(metavar="N")] = None,
    by: By = None,
    note: Note = None,
    config: Config = None,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        args: Make the call with these arguments, in place of all of its own.
        amount: How much to add to a budget that has run out. By default, as much again.
    """
    by = person(by)
    agent, edit = load(config), None if args is None else parse_json(args, "--args")
    if args is not None and not isinstance(edit, dict):
        raise UsageError("""--args takes a JSON object, as in '{"cents": 500}'.""")
    return await drive(
        common, session, lambda rt: rt.approve(session, wait, args=edit, amount=amount, by=by, note=note, agent=agent)
    )
