from typing import Annotated

from logos.api import Prompt, check_name, new_session_name, pairs
from logos.cli.driver import drive
from logos.cli.options import ACTING, CHOICE, FREE_TEXT, Acting, Choice, Files, Images, Known, Vars
from logos.cli.prompts import message, text_or_stdin
from logos.config.agent import config_of
from logos.events.errors import UsageError


async def run(
    prompt: Annotated[str | None, FREE_TEXT] = None,
    /,
    *,
    session: Known | None = None,
    image: Images = (),
    file: Files = (),
    var: Vars = (),
    choice: Choice = CHOICE,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        prompt: What the agent should do, or a workflow's arguments as JSON. With -, it is read from standard input.
        session: A name for the session. The command is then safe to repeat: it resumes, or prints the answer again.
    """
    name = new_session_name(None) if session is None else check_name(session)
    agent, vars = choice.agent(), pairs(var, "--var") or None
    if config_of(agent).settings.workflow:
        if image or file:
            raise UsageError(f"{agent.name} is a workflow, which takes arguments and no --image or --file.")
        parts: Prompt = text_or_stdin(prompt or "{}")
    elif prompt is None:
        raise UsageError('Say what the agent should do, as in `logos run "Tidy this folder."`.')
    else:
        parts = message(prompt, image, file)
    return await drive(common, name, lambda rt: rt.run(agent, parts, session=name, vars=vars), create=True)
