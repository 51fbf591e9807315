"""What a sub-agent takes from its parent: every restriction, the board, and whom to tell when it waits."""

from typing import TypeVar

from msgspec.structs import replace

from logos.events.spec import INHERITED, CheckSpec, FunctionSpec, Manifest, PluginSpec, Spec, Waits
from logos.kernel import builtins
from logos.kernel.agent_index import limits
from logos.kernel.budget import share

F = TypeVar("F", bound=FunctionSpec)


def inherit(parent: Spec, own: Spec) -> Spec:
    above, settings = parent.settings, own.settings
    critics = [critic for critic in above.critics if critic.before or critic.after]
    notifier = None if settings.on_wait else above.on_wait
    models = {critic.critic for critic in critics}
    board = settings.board or above.board
    lent = [(budget, name) for budget in above.budgets for name in limits(budget)]
    throttles = [one for one in above.throttles if one.tool or one.model]
    if is_handed := settings.name.rpartition("/")[2] in above.handoffs:  # It has the same session, so needs no loans.
        lent, throttles, settings = [], above.throttles, replace(settings, budgets=[*settings.budgets, *above.budgets])
    bounds = replace(
        settings.limits,
        confidence=max(settings.limits.confidence, above.limits.confidence),
        concurrency=strictest(settings.limits.concurrency, above.limits.concurrency),
    )
    settings = replace(
        settings,
        inherited=[*above.inherited, *([above.policy] if above.policy else [])],
        borrows=sorted({*above.borrows, *(name for _, name in lent)}),
        charged=sorted({*above.charged, *(share(budget, name) for budget, name in lent if budget.by)}),
        throttles=[*settings.throttles, *throttles],
        untrusted=sorted({*settings.untrusted, *above.untrusted}) if is_handed else settings.untrusted,
        critics=[*settings.critics, *(inherited_critic(critic) for critic in critics)],
        limits=bounds,
        waits=Waits(
            assignees=settings.waits.assignees or above.waits.assignees,
            expire=settings.waits.expire or above.waits.expire,
        ),
        on_wait=settings.on_wait or (notifier and inherited_name(notifier)),
        board=board,
        natives=settings.natives + (builtins.of_board(board) if board and not settings.board else []),
    )
    guards = [inherited_plugin(plugin, notifier, models) for plugin in parent.plugins]
    return replace(own, settings=settings, plugins=[*own.plugins, *(p for p in guards if p.manifest != Manifest())])


def strictest(own: dict[str, int], above: dict[str, int]) -> dict[str, int]:
    return {
        model: min(filter(None, (caps.get(model) or caps.get("*") for caps in (own, above)))) for model in own | above
    }


def inherited_name(name: str) -> str:
    """Out of the way of the member's own names, which can then replace nothing."""
    return INHERITED + name


def inherited(function: F) -> F:
    names = {"name": inherited_name(function.name), "plugin": inherited_name(function.plugin)}
    return replace(function, **names, original=function.original or function.name)


def inherited_critic(critic: CheckSpec) -> CheckSpec:
    return replace(critic, name=inherited_name(critic.name), critic=inherited_name(critic.critic or ""), answer=False)


def inherited_plugin(plugin: PluginSpec, notifier: str | None, models: set[str | None]) -> PluginSpec:
    offered = plugin.manifest
    manifest = Manifest(
        tools=[inherited(tool) for tool in offered.tools if tool.name == notifier],
        checks=[replace(inherited(check), answer=False) for check in offered.checks if check.before or check.after],
        models=[inherited(model) for model in offered.models if model.name in models],
    )
    recipe = replace(plugin.recipe, name=inherited_name(plugin.recipe.name), inherited=True)
    return replace(plugin, recipe=recipe, manifest=manifest)
