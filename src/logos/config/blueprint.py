"""A blueprint: an agent's settings and its plugins, checked but not yet loaded."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

import msgspec

from logos.config.plugins import Plugin, Source, gather
from logos.events.errors import UsageError, suggest
from logos.events.spec import Budget, CheckSpec, Limits, Origin, Rule, Settings, Spec, Waits
from logos.events.values import normalise
from logos.kernel.policy import Policy
from logos.kernel.roster import ASK_USER
from logos.sdk.functions import Function, Model, Tool, names
from logos.sdk.output import output_check

ModelChoice = str | Plugin | Callable[..., Any]


@dataclass(kw_only=True)
class Critic:
    """A check made by a model: the agent's own, unless `model` names another."""

    name: str = "critic"
    model: ModelChoice | None = None
    before: Sequence[str | Function] = ()
    after: Sequence[str | Function] = ()
    answer: bool = False
    instructions: str = ""


Part = str | os.PathLike[str] | Plugin | Critic | Callable[..., Any]


class Options(TypedDict, total=False):
    model: ModelChoice | Sequence[ModelChoice]
    instructions: str
    tools: Iterable[Part]
    checks: Iterable[Part]
    output: Any
    policy: Iterable[Rule]
    budget: Budget | Sequence[Budget] | None
    cheaper: ModelChoice | None
    limits: Limits
    waits: Waits
    on_doubt: Literal["wait", "tell"]
    on_failure: Literal["keep", "undo"]
    on_wait: Part | None
    secrets: Iterable[str]


@dataclass(eq=False)
class Blueprint:
    settings: Settings
    sources: list[Source]
    origin: Origin | None = None
    output: Any = None  # The type of the answer, where this process has it.

    @classmethod
    def from_log(cls, spec: Spec) -> "Blueprint":
        return cls(spec.settings, [Source(plugin.recipe, logged=plugin) for plugin in spec.plugins], spec.origin)


class Draft:
    """Collects the plugins that the options name."""

    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self.sources: dict[str, Source] = {}
        self.functions: list[Function] = []
        self.models: dict[str, Function | None] = {}
        self.critics: list[Critic] = []
        self.ask_user = False

    def claim(self, source: Source) -> None:
        name = source.recipe.name
        if self.sources.setdefault(name, source).recipe != source.recipe:
            raise UsageError(f"Two plugins are named {name}. List it once, or rename one of them.")

    def add(self, part: Part) -> None:
        if isinstance(part, Critic):
            self.critics.append(part)
        elif part == ASK_USER.name:
            self.ask_user = True
        elif isinstance(part, str | os.PathLike | Plugin):
            self.claim((part if isinstance(part, Plugin) else Plugin(part)).source(self.cwd))
        elif callable(part):
            self.functions.append(part if isinstance(part, Function) else Tool(part))
        else:
            raise UsageError(f"{part!r} is not a tool. Pass a function, a file's path, or a plugin's name.")

    def model(self, choice: ModelChoice) -> str:
        if isinstance(choice, str | Plugin):
            plugin = choice if isinstance(choice, Plugin) else Plugin(choice)
            source = plugin.model(self.cwd)
            name = source.recipe.name
            if name not in self.models or "file" in source.recipe.options:  # Two files may have one name.
                self.claim(source)
                self.models[name] = None
            return name
        if not callable(choice):
            raise UsageError(f'{choice!r} is not a model. Pass "local", "provider:name" or a function.')
        function = choice if isinstance(choice, Model) else Model(choice)
        other = self.models.setdefault(function.name, function)
        if other is None or other.main.fn is not function.main.fn:
            raise UsageError(f"Two models are named {function.name}. Give one another name=.")
        return function.name

    def critic(self, critic: Critic, default: str) -> CheckSpec:
        if not (critic.before or critic.after or critic.answer):
            raise UsageError(f"The check {critic.name} judges nothing. Give it before=, after= or answer=True.")
        stages: dict[str, Any] = {
            "before": names(critic.before),
            "after": names(critic.after),
            "answer": critic.answer,
        }
        model = self.model(critic.model) if critic.model else default
        return CheckSpec(name=critic.name, critic=model, instructions=critic.instructions, **stages)


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def draw(name: str, cwd: str, **options: Unpack[Options]) -> Blueprint:
    for key in options.keys() - Options.__annotations__.keys():
        raise UsageError(f"An agent has no option {key!r}. {suggest(key, Options.__annotations__)}")
    draft = Draft(cwd)
    given: dict[str, Any] = dict(options)
    for part in (*listed(given.pop("tools", ())), *listed(given.pop("checks", ()))):
        draft.add(part)
    route = [draft.model(choice) for choice in listed(given.pop("model", "local"))]
    if not route:
        raise UsageError("An agent needs a model, and the list of models is empty.")
    if cheaper := given.get("cheaper"):
        given["cheaper"] = draft.model(cheaper)
    if (notifier := given.get("on_wait")) and not isinstance(notifier, str):
        draft.add(notifier)
        given["on_wait"] = names([notifier])[0]
    output = given.pop("output", None)
    if output not in (None, str):
        given["output"], check = output_check(output)
        draft.functions.append(check)
    given |= {key: listed(given.get(key)) for key in ("policy", "secrets")}
    given |= {
        "budgets": listed(given.pop("budget", None)),
        "critics": [draft.critic(c, route[0]) for c in draft.critics],
    }
    try:
        settings = msgspec.convert(
            normalise({"name": name, "route": route, "ask_user": draft.ask_user, **given}), Settings
        )
    except ValueError as error:
        raise UsageError(f"The agent {name} has a wrong setting: {error}".replace("`$.", "`")) from None
    if settings.policy:
        Policy(settings.policy)
    if settings.cheaper and not settings.budgets:
        raise UsageError("`cheaper` is used when a budget runs low, so give the agent a budget too.")
    models = [function for function in draft.models.values() if function]
    for source in (*gather(draft.functions, cwd, "script"), *gather(models, cwd, "script:model")):
        draft.claim(source)
    return Blueprint(settings, list(draft.sources.values()), output=None if isinstance(output, dict) else output)
