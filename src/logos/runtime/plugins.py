"""Looking at an agent's plugins, and changing them while it runs."""

from msgspec import Struct

from logos.config.blueprint import Blueprint
from logos.config.plugins import Source
from logos.runtime.engine import Engine
from logos.site.pools import Hosted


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


async def list_plugins(engine: Engine, agent: Blueprint) -> list[PluginInfo]:
    found = []
    for plugin in (await engine.supply(agent)).roster.spec.plugins:
        manifest, hosted = plugin.manifest, engine.site.plugins.get(plugin.version)
        pools = hosted.pools.values() if isinstance(hosted, Hosted) else ()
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


async def change_plugins(engine: Engine, agent: Blueprint, type: str, name: str, source: Source | None = None) -> None:
    supply = await engine.supply(agent)
    await supply.change(engine.clock(), type, name, source)
    engine.resupplied(supply)
    engine.notice()
    engine.observers.wake(supply.changes.session)
