"""Looking at an agent's plugins, and changing them while it runs."""

import os

from msgspec import Struct

from logos.config.agent import config_of
from logos.config.plugins import Plugin, PluginSource
from logos.events.credentials import OPTION
from logos.events.errors import UsageError
from logos.events.event import Type
from logos.runtime.engine import Engine
from logos.runtime.sessions import Runnable, Sessions
from logos.workflows.triggers import selects


class PluginInfo(Struct):
    """`problem` says why a plugin is not on offer. `processes` are this runtime's."""

    name: str
    version: str
    tools: list[str]
    checks: list[str]
    models: list[str]
    requires: list[str]
    skipped: dict[str, str]
    problem: str | None
    processes: list[int]


async def plugins(sessions: Sessions, agent: Runnable) -> list[PluginInfo]:
    """An agent's plugins, each after those that it requires."""
    engine, found = sessions.engine, []
    for plugin in (await engine.load(config_of(agent))).index.spec.plugins:
        manifest, isolated = plugin.manifest, engine.executors.processes.plugins.get(plugin.version)
        pools = isolated.pools.values() if isolated else ()
        found.append(
            PluginInfo(
                name=plugin.recipe.name,
                version=plugin.version,
                tools=[tool.name for tool in manifest.tools],
                checks=[check.name for check in manifest.checks],
                models=[model.name for model in manifest.models],
                requires=manifest.requires,
                skipped=manifest.skipped,
                problem=plugin.missing or next((pool.fault for pool in pools if pool.is_broken), None),
                processes=sorted(pid for pool in pools for pid in pool.ready),
            )
        )
    return found


async def reacts(sessions: Sessions, agent: Runnable, type: str | None = None) -> bool:
    """Whether an agent has a behavior for events of this type. Without a type, whether it has any flow at all."""
    index = (await sessions.engine.load(config_of(agent))).index
    return bool(index.flows if type is None else selects(index.data.get("on", ()), type))


async def add_plugin(sessions: Sessions, agent: Runnable, plugin: str | os.PathLike[str] | Plugin) -> str:
    """Give an agent a plugin, in every runtime on this log, from the next step. Returns the plugin's name."""
    source = (plugin if isinstance(plugin, Plugin) else Plugin(plugin))._source(os.getcwd())
    for name, value in source.env.items():
        if name.startswith(OPTION) and os.environ.get(name) != value:
            problem = f"An option of {source.recipe.name} has a credential, which is never logged and so would be lost."
            raise UsageError(f"{problem} Set the environment variable {name} to it wherever the agent runs, and here.")
    await change(sessions.engine, agent, Type.PLUGIN_ADDED, source.recipe.name, source)
    return source.recipe.name


async def remove_plugin(sessions: Sessions, agent: Runnable, name: str) -> None:
    """Withdraw a plugin, after those that require it. Running calls finish, and new ones wait."""
    await change(sessions.engine, agent, Type.PLUGIN_REMOVED, name)


async def restart_plugin(sessions: Sessions, agent: Runnable, name: str) -> None:
    """Load a plugin afresh. Running calls finish in the old processes."""
    await change(sessions.engine, agent, Type.PLUGIN_RESTARTED, name)


async def change(engine: Engine, agent: Runnable, type: str, name: str, source: PluginSource | None = None) -> None:
    loaded = await engine.load(config_of(agent))
    await loaded.change(engine.clock(), type, name, source)
    engine.reloaded(loaded)
    engine.notice()
    engine.observers.wake(loaded.changes.session)
