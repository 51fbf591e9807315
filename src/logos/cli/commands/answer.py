import re
from typing import Annotated

from logos.cli.driver import drive
from logos.cli.options import ACTING, FREE_TEXT, Acting, By, Config, Session, WaitId, load, person
from logos.cli.prompts import text_or_stdin
from logos.events.errors import UsageError


async def answer(
    session: Session,
    wait: Annotated[WaitId, FREE_TEXT] = None,
    text: Annotated[str | None, FREE_TEXT] = None,
    /,
    *,
    by: By = None,
    config: Config = None,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        text: The answer. With -, it is read from standard input.
    """
    if text is None and not re.fullmatch(r"([0-9]+~)*w[0-9]+", wait or ""):
        wait, text = None, wait
    if text is None:
        raise UsageError("The answer is missing. Use `logos answer SESSION [WAIT] TEXT`.")
    said = text_or_stdin(text)
    agent = load(config)
    return await drive(common, session, lambda rt: rt.answer(session, wait, said, by=person(by), agent=agent))
