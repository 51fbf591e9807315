import os
import shlex
from collections.abc import Awaitable, Callable
from typing import Annotated

from cyclopts import App, Parameter, validators

from logos.api import Agent, PluginInfo, Runtime, pairs
from logos.cli.app import version
from logos.cli.commands.resume import resume_all
from logos.cli.options import ACTING, CHOICE, COMMON, Acting, Choice, Common, File, OfSession
from logos.cli.screen import Rows, Screen, output, styled, table
from logos.cli.text import write_json
from logos.config.plugins import MCP, Plugin
from logos.events.errors import UsageError
from logos.events.unset import only_in_dotenv
from logos.history.text import count

Listed = Annotated[str, Parameter(help="The plugin's name, as `logos plugins` lists it.")]

plugins = App(name="plugins", version=version)


@plugins.default
@plugins.command(sort_key=0)
async def ls(*, session: OfSession = None, choice: Choice = CHOICE, common: Acting = ACTING) -> None:
    """List an agent's plugins, and what each offers."""
    agent = await common.agent(choice, session)
    with Screen().capturing():
        async with common.runtime_if_any() as rt:
            found = await rt.plugins(agent)
    if common.json:
        write_json(found)
        return
    rows: Rows = [
        [(p.name, "bold"), ("missing", "red") if p.problem else ("offered", "green"), offers(p)] for p in found
    ]
    table(("PLUGIN", "STATE", "OFFERS"), rows, cut=False)
    Screen().print(*(styled((f"{p.name}: ", "bold red"), p.problem) for p in found if p.problem))


def offers(plugin: PluginInfo) -> str:
    checks = [f"check {name}" for name in plugin.checks]
    requires = f" (requires {', '.join(plugin.requires)})" if plugin.requires else ""
    return ", ".join([*plugin.tools, *checks, *(["a model"] if plugin.models else [])]) + requires


@plugins.command(sort_key=1)
async def add(
    plugin: File,
    /,
    *command: str,
    mcp: bool = False,
    option: Annotated[tuple[str, ...], Parameter(metavar="KEY=TEXT")] = (),
    env: Annotated[tuple[str, ...], Parameter(metavar="NAME")] = (),
    session: OfSession = None,
    choice: Choice = CHOICE,
    common: Acting = ACTING,
) -> int:
    """Give an agent a plugin, in every process on this log.

    Args:
        plugin: A Python file, a module or a built-in. Before a command, a name for it.
        command: A program in any language, with its arguments. If any begins with a hyphen, put -- first.
        mcp: The command starts an MCP server.
        option: Or KEY:=JSON, as under [plugins.NAME] in logos.toml. It is logged, unless it is a credential.
        env: The name of an environment variable that the plugin needs. Its value is never logged.
    """
    options, words = pairs(option, "--option"), split(command)
    reserved = {"command", "args", "env", "url", "headers"} if words else {"env"}
    for key in options.keys() & reserved:
        raise UsageError(f"--option cannot give {key}. See `logos plugins add --help`.")
    for unset in (name for name in env if name not in os.environ):
        problem = f"The environment variable {unset.partition('=')[0]} is not set. Export it, and give its name."
        raise UsageError(only_in_dotenv(unset) or problem)
    if mcp and not words:
        raise UsageError("--mcp needs a command, as in `logos plugins add git --mcp uvx mcp-server-git`.")
    options["env"] = {name: os.environ[name] for name in env}
    if mcp:
        new: Plugin = MCP(plugin, command=words[0], args=words[1:], **options)
    else:
        new = Plugin(plugin, command=words, **options) if words else Plugin(plugin, **options)
    agent = await common.agent(choice, session)
    return await change(common, agent, plugin, "added", lambda rt: rt.add_plugin(agent, new))


@plugins.command(sort_key=2)
async def remove(
    name: Listed, /, *, session: OfSession = None, choice: Choice = CHOICE, common: Acting = ACTING
) -> int:
    """Withdraw a plugin. Running calls finish, and new ones wait."""
    agent = await common.agent(choice, session)
    return await change(common, agent, name, "removed", lambda rt: rt.remove_plugin(agent, name))


@plugins.command(sort_key=3)
async def restart(
    name: Listed, /, *, session: OfSession = None, choice: Choice = CHOICE, common: Acting = ACTING
) -> int:
    """Load a plugin afresh. Running calls finish in the old processes."""
    agent = await common.agent(choice, session)
    return await change(common, agent, name, "restarted", lambda rt: rt.restart_plugin(agent, name))


async def change(
    common: Acting, agent: Agent, name: str, done: str, action: Callable[[Runtime], Awaitable[str | None]]
) -> int:
    resume = done != "removed" and not common.no_drive
    with Screen().capturing() as screen:
        async with common.runtime(create=True) as rt:
            name = await action(rt) or name
            plugin = next((plugin for plugin in await rt.plugins(agent) if plugin.name == name), None)
            stalled = [s.session for s in await rt.unfinished() if resume and s.stalled and s.agent == agent.name]
    problem = plugin.problem if plugin and done != "removed" else None
    if not common.json:
        offer = f" It offers {offers(plugin) or 'nothing'}." if plugin and not plugin.problem else ""
        output(styled(f"{done.capitalize()} {name} for the agent {agent.name}.{offer}"))
    if problem:
        screen.print(styled(("It is not on offer: ", "bold red"), problem))
    # A runtime of their own, so that each session goes on with its own flags, and not with this command's.
    resumed = await resume_all(common, stalled, quiet=common.json) if stalled and not problem else []
    if common.json:
        write_json({"agent": agent.name, "change": done, "plugin": plugin, "resumed": resumed})
    return 1 if problem else 0


@plugins.command(sort_key=4)
def check(
    program: File,
    /,
    *args: str,
    timeout: Annotated[float, Parameter(metavar="SECONDS", validator=validators.Number(gt=0, lt=1e6))] = 10.0,
    common: Common = COMMON,
) -> int:
    """Test a plugin in any language against the protocol.

    Args:
        program: What starts the plugin.
        args: Its arguments. If any begins with a hyphen, put -- first.
        timeout: How many seconds it has for each answer. By default 10.
    """
    from logos.isolation import conformance

    if not (command := split((program, *args))):
        raise UsageError("The command is empty. Say what starts the plugin.")
    findings = conformance.check(command, timeout)
    passed = all(finding.ok for finding in findings)
    if common.json:
        write_json({"ok": passed, "findings": [finding._asdict() for finding in findings]})
    else:
        rows: Rows = [[("ok", "green") if f.ok else ("FAILED", "bold red"), f.name, f.detail] for f in findings]
        table(("RESULT", "RULE", "DETAIL"), rows, cut=False)
        Screen().print(styled(f"It keeps {count(len(findings), 'rule')}." if passed else "Mend that, and check again."))
    return 0 if passed else 1


def split(command: tuple[str, ...]) -> list[str]:
    """A command as separate words, or quoted as one."""
    try:
        return shlex.split(command[0]) if len(command) == 1 and not os.path.exists(command[0]) else list(command)
    except ValueError as error:
        raise UsageError(f"The command cannot be split into words: {error}.") from None
