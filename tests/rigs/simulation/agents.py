"""The agents, and what a seed adds to them: calls that people edit, hand-offs, a tenant's budget, and throttles."""

from msgspec.structs import replace

from logos.events.spec import Budget, Limits, PluginConfig, PluginSpec, Rule, Settings, Spec, Throttle
from logos.kernel import builtins
from logos.kernel.agent_index import AgentIndex
from logos.runtime.assembly import fit
from logos.runtime.inheritance import inherit
from logos.tools.functions import describe
from rigs.simulation.bank import LARGE

MOST = {"pay": 3, "probed": 4}  # By a rule over a whole session, and by a budget for each turn.
EXTRAS = ("edits", "handoffs", "budget", "throttles")
LIMITS = Limits(retries=1000, patience=1, repeats=0)


def extras(seed, rng):
    """The first 500 seeds of each thousand have none, and so spend all their faults on effects."""
    return rng.sample(EXTRAS, rng.randint(1, len(EXTRAS))) if seed % 1000 >= 500 else []


def root_settings(world):
    rng, tool, helper = world.rng, world.clerk.tools[0], builtins.of_member("helper", "")
    settings = Settings(name="agent", route=["model"], limits=LIMITS, natives=[helper])
    settings.policy = [Rule(name="most", when=f"tool == 'pay' && calls.pay >= {MOST['pay']}", then="deny")]
    settings.budgets = [Budget(calls={"probed": MOST["probed"]})]
    if "edits" in world.extras:
        settings.policy.append(Rule(name="large", when=f"has(args.cents) && args.cents > {LARGE}", then="ask"))
    if "handoffs" in world.extras:
        settings.handoffs, settings.natives = ["billing"], [helper, builtins.of_handoff("billing", "")]
    if "budget" in world.extras:
        steps, calls = rng.choice([6, 15, 40]), {tool: rng.choice([1, 3, 8])}
        settings.budgets.append(Budget(steps=steps, calls=calls, tokens=10**9, by="tenant"))
    if "throttles" in world.extras:
        kinds = [{"by": "tenant"}, {"tool": tool}, {"model": "model", "by": "tenant"}]
        settings.throttles = [Throttle(concurrency=1, **kind) for kind in rng.sample(kinds, rng.randint(1, 3))]
        settings.throttles += [Throttle(tool="*", rate=2, per=1)] * rng.randint(0, 1)
    return settings


def indexes(world, functions):
    """An agent with a rule and a budget, and those that inherit them. Each side of a hand-off lacks one tool."""

    def plugins(lacking=""):
        recipe = PluginConfig("bank")
        return [PluginSpec(recipe, fit(recipe, describe([one for one in functions if one.name != lacking])), "1")]

    def team(spec, *others):
        helper = Settings(name=f"{spec.settings.name}/helper", route=["model"], limits=LIMITS)
        members = [inherit(spec, Spec(helper, plugins())), *(team(inherit(spec, other)) for other in others)]
        return replace(spec, members=members)

    def everyone(spec):
        return [spec, *(one for member in spec.members for one in everyone(member))]

    settings = root_settings(world)
    natives = [builtins.of_member("helper", ""), builtins.of_handoff("agent", "")]
    billing = Spec(Settings(name="agent/billing", route=["model"], limits=LIMITS, natives=natives), plugins("local"))
    root = team(Spec(settings, plugins("keyed")), billing) if settings.handoffs else team(Spec(settings, plugins()))
    return {spec.settings.name: AgentIndex(spec) for spec in everyone(root)}
