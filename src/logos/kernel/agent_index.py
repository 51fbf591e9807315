"""An agent's spec, indexed for the gate. One index serves every session of that version."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Final

import msgspec
from msgspec.structs import replace

from logos.events.data import Data
from logos.events.event import Type
from logos.events.messages import Offer, Request
from logos.events.spec import DRIVER, EVERY_TOOL, Budget, CheckSpec, FlowSpec, ModelSpec, PluginSpec, Spec, ToolSpec
from logos.events.values import clip, encode, leaves
from logos.kernel.builtins import CHOOSE, GRAPH_PATCH, LOAD_TOOLS, PAGER, RECALL, REMEMBER, REMIND
from logos.kernel.conditions import fields, uses
from logos.kernel.policy import Condition, Policy

if TYPE_CHECKING:
    from jsonschema_rs import Validator

OWN_STEPS: Final = Budget(steps=100, soft=1.0)  # Unless a budget limits steps. Children's do not count.
AMOUNTS: Final = ("steps", "tokens", "usd", "seconds")
OUTPUT_CHECK: Final = "output"
TOOLSETS: Final = 256  # Remembered for one agent.


def limits(budget: Budget) -> dict[str, float]:
    sizes = {name: size for name in AMOUNTS if (size := getattr(budget, name)) is not None}
    return sizes | {f"calls.{name}": size for name, size in budget.calls.items()} if budget.calls else sizes


def with_defaults(tool: ToolSpec, args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the tool will see them, so that leaving one out cannot slip past a rule."""
    properties = tool.schema.get("properties", {})
    return {name: p["default"] for name, p in properties.items() if isinstance(p, dict) and "default" in p} | args


def choices(schema: Any) -> Iterator[Any]:
    for key, value in (
        schema.items() if isinstance(schema, dict) else enumerate(schema) if isinstance(schema, list) else ()
    ):
        if key in ("enum", "const") and not isinstance(value, dict):
            yield from leaves(value)
        elif key not in ("default", "examples"):
            yield from (*(value if key == "properties" and isinstance(value, dict) else ()), *choices(value))


class AgentIndex:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.settings = spec, spec.settings
        self.plugins: dict[str, PluginSpec] = {plugin.recipe.name: plugin for plugin in spec.plugins}
        self.tools: dict[str, ToolSpec] = {tool.name: tool for tool in spec.settings.natives}
        self.flows: dict[str, FlowSpec] = {}
        self.checks: dict[str, CheckSpec] = {check.name: check for check in spec.settings.critics}
        self.models: dict[str, ModelSpec] = {}
        self.missing: dict[str, str] = {}  # Why a tool that the agent knows of is not on offer.
        for plugin in sorted(spec.plugins, key=lambda plugin: not plugin.missing):  # Those on offer win.
            self.checks |= {check.name: check for check in plugin.manifest.checks}
            self.models |= {model.name: model for model in plugin.manifest.models}
            self.flows |= {flow.name: flow for flow in plugin.manifest.flows}
            for tool in plugin.manifest.tools:
                self.tools[tool.name] = tool
                self.missing[tool.name] = plugin.missing
        self.missing = {name: why for name, why in self.missing.items() if why}
        self.members = {member.settings.name.rpartition("/")[2]: member.settings.name for member in spec.members}
        self.schemas = dict(spec.settings.schemas)
        self.schedules: dict[str, list[FlowSpec]] = {}  # By the session that keeps them.
        for flow in self.flows.values():
            self.schemas |= flow.schemas
            if flow.cron:
                self.schedules.setdefault(flow.session or spec.settings.name, []).append(flow)
            self.tools.setdefault(GRAPH_PATCH.name, replace(GRAPH_PATCH, hidden=True))
        self.plugins[PAGER.recipe.name] = PAGER
        self.tools |= {CHOOSE.name: CHOOSE, REMIND.name: REMIND}
        self.recall, self.load_tools = self._add(RECALL), self._add(LOAD_TOOLS)
        if spec.settings.context.memory:
            self._add(REMEMBER)
        self.budgets = [budget for budget in spec.settings.budgets if not budget.by]
        self.shared = [budget for budget in spec.settings.budgets if budget.by]
        self.is_throttled = bool(spec.settings.throttles or spec.settings.limits.concurrency)
        if all(budget.steps is None for budget in self.budgets) and not spec.settings.driven:
            self.budgets.append(OWN_STEPS)
        self.counts_dollars = "usd" in spec.settings.borrows or any(b.usd is not None for b in spec.settings.budgets)
        self.answer_checks = [check for check in self.checks.values() if check.answer]
        self._validators: dict[int, Validator] = {}
        self._vocabularies: dict[str, set[Any]] = {}
        self._declaring: dict[bytes, AgentIndex] = {}

    @cached_property
    def declared(self) -> bytes:
        """The tools that a driver has brought, in a form that is quick to compare."""
        return encode(self.plugins[DRIVER].manifest.tools if DRIVER in self.plugins else [])

    def declaring(self, declared: bytes) -> "AgentIndex":
        """This agent with the tools that a session's driver has brought too. Of two with one name, its own stands."""
        if declared not in self._declaring:
            plugin = self.plugins[DRIVER]
            tools = {tool.name: tool for tool in msgspec.json.decode(declared, type=list[ToolSpec])}
            for own in plugin.manifest.tools:
                brought = tools.get(own.name, own)
                tools[own.name] = replace(own, description=brought.description, schema=brought.schema)
            listed = [
                tools[name] for name in sorted(tools) if name not in self.tools or self.tools[name].plugin == DRIVER
            ]
            plugin = replace(plugin, manifest=replace(plugin.manifest, tools=listed))
            plugins = [plugin if other.recipe.name == DRIVER else other for other in self.spec.plugins]
            self._declaring = self._declaring if len(self._declaring) < TOOLSETS else {}
            self._declaring[declared] = AgentIndex(replace(self.spec, plugins=plugins))
        return self._declaring[declared]

    def _add(self, tool: ToolSpec) -> ToolSpec:
        """One of the pager's tools. It gives way to a tool of the agent's that has its name."""
        name = tool.name
        while name in self.tools:
            name = f"context_{name}"
        self.tools[name] = added = replace(tool, name=name, original=tool.name)
        return added

    @cached_property
    def window(self) -> int:
        """The tokens that a request may hold, or 0 if nothing says. A fallback that takes fewer will say so."""
        model, tokens = self.models.get(next(iter(self.settings.route), "")), self.settings.context.tokens
        if not (model and model.window):
            return tokens or 0
        room = model.window - min(model.max_output or model.window // 8, model.window // 4)
        return min(room, tokens or room)

    @cached_property
    def instructions(self) -> str:
        """The agent's own, then what each plugin says of the tools that it offers."""
        parts = [self.settings.instructions]
        for name, plugin in sorted(self.plugins.items()):
            is_offered = not plugin.missing and any(not tool.hidden for tool in plugin.manifest.tools)
            if is_offered and (text := plugin.manifest.instructions):
                parts.append(f"The plugin {name} says this about its own tools:\n{text}")
        return "\n\n".join(filter(None, parts))

    @cached_property
    def request_chars(self) -> int:
        return len(encode(self.request))

    @cached_property
    def content(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self.spec)
        return content

    @cached_property
    def version(self) -> str:
        return sha256(encode(self.content)).hexdigest()[:16]

    @cached_property
    def data(self) -> Data:
        """What folding needs to know of it: the types of event that it reacts to, and whether it has a model."""
        on = {type for flow in self.flows.values() for type in flow.on}
        on |= {Type.GRAPH_CHANGED for flow in self.flows.values() if flow.shape or flow.relation}
        on |= {Type.TIMER_FIRED for flow in self.flows.values() if flow.timer or flow.cron}
        data: Data = {"name": self.settings.name, "version": self.version}
        data |= {"entry": True} if self.settings.entry else {}
        return data | ({"on": sorted(on)} if on else {}) | ({} if self.settings.route else {"mute": True})

    @cached_property
    def policies(self) -> dict[str, Policy]:
        """Its own and each ancestor's, by what their verdicts are logged under. Each judges by itself."""
        layers = {f"inherited:{level}": rules for level, rules in enumerate(self.settings.inherited)}
        return {by: Policy(rules) for by, rules in {**layers, "rule": self.settings.policy}.items() if rules}

    @cached_property
    def uncounted(self) -> dict[str, int]:
        """No calls yet: of each tool, its sub-agents' too, and of those that an ancestor's rules count."""
        layers = [*self.settings.inherited, *[self.settings.policy] * self.settings.driven]  # A driver may bring them.
        named = (name for rules in layers for rule in rules for name in fields(rule.when, "calls"))
        below = (name for member in self.spec.members for name in AgentIndex(member).uncounted)
        return dict.fromkeys([*named, *below, *self.tools], 0)

    @cached_property
    def marks(self) -> bool:
        """Whether it, or any of its team, takes anything for outside text."""
        is_marked = bool(self.settings.untrusted) or any(tool.untrusted for tool in self.tools.values())
        return is_marked or any(AgentIndex(member).marks for member in self.spec.members)

    @cached_property
    def asks_origins(self) -> bool:
        return any(
            uses(rule.when, "origins") for rules in (*self.settings.inherited, self.settings.policy) for rule in rules
        )

    def vocabulary(self, tool: ToolSpec) -> set[Any]:
        """The names and the choices in a tool's schema."""
        if tool.name not in self._vocabularies:
            self._vocabularies[tool.name] = set(choices(tool.schema))
        return self._vocabularies[tool.name]

    @cached_property
    def filters(self) -> dict[str, Condition]:
        return {name: Condition(flow.where, f"The filter of {name}") for name, flow in self.flows.items() if flow.where}

    @cached_property
    def request(self) -> Request:
        """What the model is offered, in an order that never changes, so that a provider's cache keeps hitting."""
        names = sorted(self.tools.keys() - self.missing.keys() - {self.settings.on_wait})
        offers = [Offer(t.name, t.description, t.schema) for t in map(self.tools.__getitem__, names) if not t.hidden]
        return Request(offers, self.settings.output)

    def checks_before(self, tool: str) -> list[CheckSpec]:
        return [c for c in self.checks.values() if tool in c.before or EVERY_TOOL in c.before]

    def checks_after(self, tool: str) -> list[CheckSpec]:
        return [c for c in self.checks.values() if tool in c.after or EVERY_TOOL in c.after]

    def validator(self, schema: dict[str, Any]) -> "Validator":
        """For one of this agent's schemas. Raises ValueError if it is not valid."""
        if id(schema) not in self._validators:
            import jsonschema_rs

            self._validators[id(schema)] = jsonschema_rs.validator_for(schema, offline=True)
        return self._validators[id(schema)]

    def misfit(self, schema: dict[str, Any], args: Any) -> str:
        """What is wrong with these arguments, if anything."""
        if not isinstance(args, dict):
            return "They must be one JSON object."
        try:
            validator = self.validator(schema)
            if validator.is_valid(args):
                return ""
            errors = [(".".join(map(str, e.instance_path)), e.message) for e in validator.iter_errors(args)]
        except ValueError as error:
            errors = [("", str(error))]
        return "; ".join(clip(f"{where}: {what}" if where else what, 300) for where, what in errors[:5])
