import asyncio
import dataclasses
import os
import re
import sys
from typing import Annotated, Final

from cyclopts import Parameter, validators

from logos import extras
from logos.api import Wait, pairs
from logos.cli import signals
from logos.cli.app import version
from logos.cli.options import ACTING, Acting, AgentFile, Known, Tools, Vars
from logos.config import loading
from logos.config.agent import AgentConfig
from logos.events.errors import UsageError, sentence

LAUNCHERS: Final = re.compile(r"-.*|uvx?|npx|bunx?|deno|node|python[\d.]*|pipx|docker|run|exec")
VERBS: Final = {"question": "answer", "doubt": "settle", "capability": "resume"}


async def mcp(
    *command: Annotated[str, Parameter(allow_leading_hyphen=True)],
    config: AgentFile = None,
    tools: Tools = (),
    session: Known | None = None,
    var: Vars = (),
    wait: Annotated[float, Parameter(metavar="SECONDS", validator=validators.Number(gte=0))] = 45,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        command: After --, the command of an MCP server to stand in front of, in place of the file's servers.
        session: Where the calls are logged. By default, in a new session each time the host starts this.
        wait: Seconds to keep a request open for an approval, before its model is told to come back. By default 45.
    """
    extras.require("mcp", "`logos mcp`")
    from logos.server.mcp import Gateway

    if common.no_drive:
        raise UsageError("`mcp` makes its calls itself, so it cannot take --no-drive or LOGOS_NO_DRIVE.")
    agent, vars = chosen(command, config, tools), pairs(var, "--var")
    name = f"{agent.settings.name[:100]}-{os.urandom(4).hex()}" if session is None else session
    anywhere = dataclasses.replace(
        common, log=os.path.abspath(common.where.path) if common.where.is_file else common.log
    )

    def advise(wait: Wait) -> str:
        verb = VERBS.get(wait.kind, "approve")
        command = anywhere.command(verb, name, *([] if verb == "resume" else [wait.id]))
        return f"{sentence(wait.why)} They can run: {command}"

    async with common.runtime(create=True) as rt:
        calls = await rt.tool_session(agent, name, vars=vars)
        print(f"Serving MCP on standard input and output. To look: {anywhere.command('show', name)}", file=sys.stderr)
        serving = asyncio.create_task(Gateway(calls, wait, advise).serve(version()))
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:  # Only the host's next line would end the thread that reads it.
            await rt.__aexit__()
            os._exit(128 + signals.received[0])
    return 0


def chosen(command: tuple[str, ...], config: str | None, tools: tuple[str, ...]) -> AgentConfig:
    if not command:
        return loading.load(config, tools=[*tools])
    if command[0].startswith("-"):
        raise UsageError(f"Unknown option: {command[0]}. See `logos mcp --help`.")
    name = server_name(command)
    # The host's `env` was meant for that server, and cannot be told from the rest. Only the names are logged.
    env = {key: f"${{{key}}}" for key in os.environ if re.fullmatch(r"\w+", key, re.ASCII)}
    server = {"command": command[0], "args": [*command[1:]], "cwd": os.getcwd(), "env": env}
    agent = loading.load(config, tools=[*tools], mcp={name: server}, name=None if config else name)
    return dataclasses.replace(agent, origin=None)  # Another shell has neither this command nor these variables.


def server_name(command: tuple[str, ...]) -> str:
    """`uvx mcp-server-git` is mcp-server-git."""
    word = next((word for word in map(os.path.basename, command) if not LAUNCHERS.fullmatch(word)), "")
    return re.sub(r"[^A-Za-z0-9_-].*", "", word)[:40] or "server"
