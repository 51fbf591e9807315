import contextlib
import functools
import sys
from collections.abc import Iterator

from logos.api import Handle, Runtime, check_name, new_session_name, pairs
from logos.cli import report, signals
from logos.cli.driver import Driver, driving
from logos.cli.options import ACTING, CHOICE, Acting, Choice, Known, Vars
from logos.cli.screen import styled
from logos.events.decoding import text_of

GOODBYES = ("/exit", "/quit")


async def chat(
    *, session: Known | None = None, var: Vars = (), choice: Choice = CHOICE, common: Acting = ACTING
) -> int:
    """
    Args:
        session: A name for the session, or the one to go on with.
    """
    name, vars = new_session_name(None) if session is None else check_name(session), pairs(var, "--var") or None
    agent = choice.agent() if session is None or choice.names_an_agent else None

    lines = piped_lines()

    async def say(rt: Runtime, text: str) -> Handle:
        return await (rt.start(agent, text, session=name, vars=vars) if agent else rt.send(name, text))

    async with driving(common, name, create=True) as driver:
        driver.again = common.command("chat", options=[f"--session={name}"])
        driver.live.echo, result = not sys.stdin.isatty(), driver.before
        if not (agent or (result and result.agent and vars is None)):
            agent = choice.agent()
        if agent:
            await driver.rt.plugins(agent)  # A missing key is better found before anything has been typed.
        driver.screen.print(
            styled((f"Session {name}. End a line with \\ to add another, and leave with Ctrl-D.", "dim"))
        )
        if result and result.status in ("running", "waiting"):
            result = await driver.perform(lambda rt: rt.resume(name, agent=agent))
        while not (result and result.status == "waiting") and (text := listen(driver, lines)):
            result = await driver.perform(functools.partial(say, text=text))
        if result and result.status != "waiting":
            driver.screen.print(styled(("To carry on:\n  ", "dim"), driver.again))
    return report.exit_status(result) if result and result is not driver.before else 0


def listen(driver: Driver, lines: Iterator[str]) -> str | None:
    """The next message, or None at the end."""
    text = ""
    try:
        with signals.blocking():
            while not text.strip() or text.endswith("\\"):
                start, prompt = (text[:-1] + "\n", "… ") if text.endswith("\\") else ("", "» ")
                text = start + read_line(driver, lines, prompt)
    except EOFError:
        if sys.stdin.isatty():
            driver.screen.print(styled())  # Ctrl-D leaves the cursor after the prompt.
    return None if text.strip() in ("", *GOODBYES) else text


def read_line(driver: Driver, lines: Iterator[str], prompt: str) -> str:
    if sys.stdin.isatty() and sys.stdout.isatty():
        # Line editing works only while standard error is the real one.
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401
        with contextlib.redirect_stderr(sys.__stderr__):
            return input(prompt)
    if sys.stdin.isatty():
        driver.screen.console.print(prompt, end="")
    for line in lines:
        return line
    raise EOFError


def piped_lines() -> Iterator[str]:
    """A file is decoded whole. A program at the other end of a pipe may wait for each answer."""
    stdin = sys.stdin.buffer
    for raw in [stdin.read()] if stdin.seekable() else stdin:
        yield from text_of(raw, "Standard input").removesuffix("\n").split("\n")
