"""An agent's spec, indexed for the gate. One roster serves every session of that version."""

from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Final

import msgspec

from logos.events.messages import Offer, Request
from logos.events.spec import EVERY_TOOL, Budget, CheckSpec, ModelSpec, Spec, Supplied, ToolSpec
from logos.events.values import clip, encode
from logos.kernel.policy import Policy

if TYPE_CHECKING:
    from jsonschema_rs import Validator

DEFAULT_STEPS: Final = 100  # In a turn, unless a budget limits steps.
OUTPUT_CHECK: Final = "output"
ASK_USER: Final = ToolSpec(
    name="ask_user",
    description="Ask the user a question and wait for the answer.",
    schema={"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
    effect="read",
)


class Roster:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.settings = spec, spec.settings
        self.plugins: dict[str, Supplied] = {plugin.recipe.name: plugin for plugin in spec.plugins}
        self.tools: dict[str, ToolSpec] = {ASK_USER.name: ASK_USER} if spec.settings.ask_user else {}
        self.checks: dict[str, CheckSpec] = {check.name: check for check in spec.settings.critics}
        self.models: dict[str, ModelSpec] = {}
        self.missing: dict[str, str] = {}  # Why a tool that the agent knows of is not on offer.
        for plugin in sorted(spec.plugins, key=lambda plugin: not plugin.missing):  # Those on offer win.
            self.checks |= {check.name: check for check in plugin.manifest.checks}
            self.models |= {model.name: model for model in plugin.manifest.models}
            for tool in plugin.manifest.tools:
                self.tools[tool.name] = tool
                self.missing[tool.name] = plugin.missing
        self.missing = {name: why for name, why in self.missing.items() if why}
        self.budgets = list(spec.settings.budgets)
        if all(budget.steps is None for budget in self.budgets):
            self.budgets.append(Budget(steps=DEFAULT_STEPS, soft=1.0))
        self.answer_checks = [check for check in self.checks.values() if check.answer]
        self._validators: dict[str, Validator] = {}

    @cached_property
    def content(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self.spec)
        return content

    @cached_property
    def version(self) -> str:
        return sha256(encode(self.content)).hexdigest()[:16]

    @cached_property
    def policy(self) -> Policy | None:
        return Policy(self.settings.policy) if self.settings.policy else None

    @cached_property
    def request(self) -> Request:
        """What the model is offered, in an order that never changes, so that a provider's cache keeps hitting."""
        names = sorted(self.tools.keys() - self.missing.keys() - {self.settings.on_wait})
        offers = [Offer(name, self.tools[name].description, self.tools[name].schema) for name in names]
        return Request(offers, self.settings.output)

    def checks_before(self, tool: str) -> list[CheckSpec]:
        return [c for c in self.checks.values() if tool in c.before or EVERY_TOOL in c.before]

    def checks_after(self, tool: str) -> list[CheckSpec]:
        return [c for c in self.checks.values() if tool in c.after or EVERY_TOOL in c.after]

    def validator(self, tool: ToolSpec) -> "Validator":
        """Raises ValueError for a schema that is not valid."""
        if tool.name not in self._validators:
            import jsonschema_rs

            self._validators[tool.name] = jsonschema_rs.validator_for(tool.schema, offline=True)
        return self._validators[tool.name]

    def misfit(self, tool: ToolSpec, args: Any) -> str:
        """What is wrong with these arguments, if anything."""
        if not isinstance(args, dict):
            return "They must be one JSON object."
        try:
            validator = self.validator(tool)
            if validator.is_valid(args):
                return ""
            errors = [(".".join(map(str, e.instance_path)), e.message) for e in validator.iter_errors(args)]
        except ValueError as error:
            errors = [("", str(error))]
        return "; ".join(clip(f"{where}: {what}" if where else what, 300) for where, what in errors[:5])
