from typing import Annotated, Any

from cyclopts import Parameter

from logos.api import new_session_name, result_value
from logos.cli import report
from logos.cli.driver import driving
from logos.cli.options import ACTING, FREE_TEXT, Acting, Config, Name, Seq, Session, anchored, load
from logos.cli.prompts import text_or_stdin


async def fork(
    source: Session,
    /,
    *,
    at: Seq | None = None,
    session: Name | None = None,
    live: bool = False,
    model: Annotated[str | None, Parameter(metavar="MODEL")] = None,
    instructions: Annotated[str | None, FREE_TEXT] = None,
    message: Annotated[str | None, FREE_TEXT] = None,
    result: Annotated[str | None, FREE_TEXT] = None,
    config: Config = None,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        at: The last event to keep. By default, all of them.
        session: A name for the fork.
        live: Really run its writes. Without this, it is a rehearsal.
        model: Go on with this model.
        instructions: Go on with these instructions.
        message: Replaces the message at that event, or else follows it.
        result: Replaces the result of the tool call at that event. Give it as text or JSON.
    """
    name = new_session_name(session)
    changes: dict[str, Any] = {"model": model and anchored(model), "instructions": instructions, "agent": load(config)}
    changes |= {} if message is None else {"message": text_or_stdin(message)}
    changes |= {} if result is None else {"result": result_value(result)}
    async with common.runtime() as rt:
        last = (await rt.get(source)).seq
    async with driving(common, name, create=True) as driver:
        driver.live.skip(last if at is None else max(at - 1, 0))
        outcome = await driver.perform(lambda rt: rt.fork(source, at, session=name, live=live, **changes))
    return report.exit_status(outcome)
