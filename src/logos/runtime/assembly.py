"""Putting an agent's plugins together: one owner for each name, and nothing offered without what it requires."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from logos.config.plugins import MCP_BRIDGE
from logos.config.varying import UNCHOSEN
from logos.events.errors import UsageError, suggest
from logos.events.event import is_users
from logos.events.spec import (
    EVERY_TOOL,
    INHERITED,
    CheckSpec,
    FunctionSpec,
    Manifest,
    PluginConfig,
    PluginSpec,
    Settings,
    Spec,
    ToolSpec,
)
from logos.kernel.agent_index import AgentIndex
from logos.kernel.conditions import tool_names
from logos.runtime.spelling import near_miss, unknown_names
from logos.workflows import timers
from logos.workflows.triggers import OBSERVABLE


def fit(recipe: PluginConfig, manifest: Manifest) -> Manifest:
    """A manifest with its recipe's overrides, and with each function naming its plugin."""
    processes = recipe.processes or manifest.processes
    # State in memory needs one process, so plain functions move in with the async ones.
    together = processes == 1 and any(function.shared for function in functions(manifest))
    changes = {
        kind: [replace(f, plugin=recipe.name, shared=f.shared or together) for f in getattr(manifest, kind)]
        for kind in ("tools", "checks", "models", "flows")
    }
    if recipe.untrusted:  # The files tools that write return nothing of what a file holds.
        is_files = recipe.module == "logos.builtin.files"
        changes["tools"] = [replace(one, untrusted=one.effect == "read" or not is_files) for one in changes["tools"]]
    requires = sorted({*manifest.requires, *recipe.requires})
    memory_mb = recipe.memory_mb or manifest.memory_mb
    manifest = replace(manifest, sensor=False) if recipe.muted else manifest
    return replace(manifest, **changes, requires=requires, processes=processes, memory_mb=memory_mb)


def functions(manifest: Manifest) -> Iterator[FunctionSpec]:
    yield from (*manifest.tools, *manifest.checks, *manifest.models, *manifest.flows)


def assemble(settings: Settings, plugins: Iterable[PluginSpec]) -> list[PluginSpec]:
    """The plugins, each after those that it requires. A second claim to a name is refused."""
    owners: dict[tuple[type, str], str] = {(CheckSpec, critic.name): "a critic" for critic in settings.critics}
    owners |= {(ToolSpec, tool.name): "a sub-agent" if tool.original else "Logos itself" for tool in settings.natives}
    pending = []
    for plugin in sorted(plugins, key=lambda plugin: plugin.recipe.module == MCP_BRIDGE):
        name = plugin.recipe.name
        if plugin.recipe.module == MCP_BRIDGE:  # Nobody can rename a third party's tools, so we do.
            tools = [aliased(name, t) if (ToolSpec, t.name) in owners else t for t in plugin.manifest.tools]
            plugin = replace(plugin, manifest=replace(plugin.manifest, tools=tools))
        for function in () if plugin.missing else functions(plugin.manifest):
            if owner := owners.get(claim := (type(function), function.name)):
                if owner == name:
                    way = f'Rename one, as in tool(other.{function.name}, name="other_{function.name}").'
                    raise UsageError(f"Two functions are named {function.name}. {way}")
                problem = f"The name {function.name} belongs to {owner}, so {name} cannot have it too."
                raise UsageError(f"{problem} Rename one, or remove the other.")
            owners[claim] = name
        pending.append(plugin)
    ordered: list[PluginSpec] = []
    offered: set[str] = set()
    while ready := [p for p in pending if not p.missing and offered.issuperset(p.manifest.requires)]:
        ordered += ready
        placed = {plugin.recipe.name for plugin in ready}
        pending = [plugin for plugin in pending if plugin.recipe.name not in placed]
        for plugin in ready:
            offered |= {plugin.recipe.name, *(tool.name for tool in plugin.manifest.tools)}
    for plugin in pending:
        lacking = ", ".join(sorted(set(plugin.manifest.requires) - offered))
        why = f"The plugin {plugin.recipe.name} requires {lacking}. Add it with `logos plugins add`."
        ordered.append(replace(plugin, missing=plugin.missing or why))
    return ordered


def aliased(plugin: str, tool: ToolSpec) -> ToolSpec:
    prefix = "".join(c if c.isascii() and c.isalnum() else "_" for c in plugin)[:20]
    return replace(tool, name=f"{prefix}_{tool.name}"[:64], original=tool.name)


def verify(index: AgentIndex, own: Settings) -> list[str]:
    """Refuse a setting that names no tool, since a typo would switch a guard off in silence. Returns any warnings."""
    verify_flows(index)
    if index.settings.driven:
        refuse_near_misses(index)
        return []
    if any((plugin.missing or plugin.recipe.remote) and not plugin.manifest.tools for plugin in index.spec.plugins):
        return []  # It may be one that we cannot see.
    for name in (name for name in own.untrusted if name in index.tools):
        raise UsageError(f"`untrusted` lists types of event, and {name} is a tool. Mark it with @tool(untrusted=True).")
    known, models = known_tools(index), {*index.models, *models_below(index.spec)}
    for name in (one.model for one in own.throttles if one.model not in ("", "*", *models) and UNCHOSEN not in models):
        raise UsageError(f"A throttle names the model {name!r}, which the agent does not have. {suggest(name, models)}")
    for user, name in uses(index, own):
        if name not in known:
            raise UsageError(f"{user} names the tool {name!r}, which the agent does not have. {suggest(name, known)}")
    return list(unknown_names(index.settings.policy, [*index.tools.values(), *tools_below(index.spec)], known))


def refuse_near_misses(index: AgentIndex) -> None:
    """A driver brings its tools as it goes, so any other name may yet be one."""
    known, way = known_tools(index), "If both are tools, list them in tools=."
    named = [(f"The rule {rule.name!r}", name) for rule in index.settings.policy for name in tool_names(rule.when)]
    offered = [offer.name for offer in index.request.tools]
    for user, name in (*uses(index, index.settings), *named):
        if name not in known and (meant := near_miss(name, set(offered) - {name for _, name in named})):
            raise UsageError(f"{user} names the tool {name!r}, which the session lacks. Did you mean {meant!r}? {way}")


def known_tools(index: AgentIndex) -> set[str]:
    required = (name for plugin in index.spec.plugins for name in plugin.manifest.requires)
    return {*index.tools, *(tool.name for tool in tools_below(index.spec)), *required}


def uses(index: AgentIndex, own: Settings) -> list[tuple[str, str]]:
    """The tools that its settings name, each after what names it."""
    settings = index.settings
    checks = [check for check in index.checks.values() if not check.name.startswith(INHERITED)]
    found = [(f"The check {c.name}", name) for c in checks for name in (*c.before, *c.after) if name != EVERY_TOOL]
    found += [("The budget", name) for budget in own.budgets for name in budget.calls]
    found += [("A throttle", one.tool) for one in own.throttles if one.tool not in ("", EVERY_TOOL)]
    found += [(f"The fallback of {tool.name}", tool.fallback) for tool in index.tools.values() if tool.fallback]
    return found + ([("on_wait", settings.on_wait)] if settings.on_wait else [])


def models_below(spec: Spec) -> Iterator[str]:
    yield from (*spec.settings.route, *(name for member in spec.members for name in models_below(member)))


def tools_below(spec: Spec) -> Iterator[ToolSpec]:
    for member in spec.members:
        yield from (*AgentIndex(member).tools.values(), *tools_below(member))


def verify_flows(index: AgentIndex) -> None:
    _ = index.filters
    for flow in index.flows.values():
        if flow.cron:
            timers.following(flow, 0.0)
        for type in (type for type in flow.on if not (is_users(type) or type in OBSERVABLE)):
            problem = f"The behavior {flow.name} cannot react to {type}."
            raise UsageError(f"{problem} Use a type of your own, or one of: {', '.join(OBSERVABLE)}.")
    if not (
        index.settings.route
        or index.settings.driven
        or index.flows
        or any(plugin.missing for plugin in index.spec.plugins)
    ):
        raise UsageError(f"The agent {index.settings.name} has no model and no behavior. Give it one or the other.")
