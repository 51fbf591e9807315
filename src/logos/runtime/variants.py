"""An agent as one session has it, with the instructions and the model that its vars choose."""

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from logos.config.agent import AgentConfig, draw
from logos.config.varying import Choose, Varying
from logos.events.credentials import HOSTED
from logos.events.errors import UsageError
from logos.events.spec import Spec
from logos.events.values import clean, normalise
from logos.kernel.agent_index import AgentIndex
from logos.runtime.loaded_agent import LoadedAgent
from logos.tools.call import guarded
from logos.tools.failures import explain

OnCaller = Callable[[Any], Awaitable[Any]]


class Chosen(NamedTuple):
    """For one agent of a team. `models` is an agent that has nothing else."""

    agent: str
    instructions: str | None
    models: LoadedAgent | None


class Variant(NamedTuple):
    root: LoadedAgent
    chosen: tuple[Chosen, ...]

    def of(self, loaded: LoadedAgent) -> AgentIndex:
        return varied(loaded.index, tuple((*one[:2], one.models and one.models.index) for one in self.chosen))


@functools.lru_cache(1024)
def varied(index: AgentIndex, chosen: tuple[tuple[str, str | None, AgentIndex | None], ...]) -> AgentIndex:
    def vary(spec: Spec) -> Spec:
        settings, plugins = spec.settings, spec.plugins
        for _, instructions, models in (one for one in chosen if one[0] == settings.name):
            settings = settings if instructions is None else replace(settings, instructions=instructions)
            if models:
                settings = replace(settings, route=models.settings.route)
                plugins = list({plugin.recipe.name: plugin for plugin in (*plugins, *models.spec.plugins)}.values())
        return replace(spec, settings=settings, plugins=plugins, members=list(map(vary, spec.members)))

    return AgentIndex(vary(index.spec))


async def choose(
    config: AgentConfig, vars: Mapping[str, Any], on_caller: OnCaller
) -> tuple[str | None, AgentConfig | None]:
    """One agent's instructions and models, where those vary."""

    async def call(what: str, function: Choose) -> Any:
        try:
            value = await asyncio.to_thread(function, guarded(normalise(vars)))
            return await on_caller(value) if inspect.iscoroutine(value) else value
        except Exception as error:
            raise UsageError(
                f"The {what} of {name} could not be chosen from the session's vars. {explain(error)}"
            ) from error

    name, varying, instructions, models = config.settings.name, config.varying, None, None
    if varying.instructions:
        if not isinstance(instructions := await call("instructions", varying.instructions), str):
            raise UsageError(f"The instructions of {name} must be text, and their function gave {instructions!r:.60}.")
        instructions = clean(instructions)
    if varying.model:
        models = draw("models", varying.cwd, model=await call("model", varying.model))
        if not models.settings.route or models.varying:
            raise UsageError(f"The function that chooses the model of {name} gave none. Return one for these vars.")
        models.is_agent, models.files = False, []
        for source in (source for source in models.sources if source.functions):  # Apart from the agent's own.
            source.recipe = replace(source.recipe, name=f"{source.recipe.name}:chosen")
        for source in (source for source in models.sources if source.recipe.module == HOSTED):
            source.isolation = source.isolation or "inline"  # A process for each tenant's key would be too many.
    return instructions, models


async def fixed(config: AgentConfig, vars: Mapping[str, Any], on_caller: OnCaller) -> AgentConfig:
    """The agent that these vars make of one, with nothing left to choose."""
    instructions, models = await choose(config, vars, on_caller)
    settings, sources = config.settings, config.sources
    settings = settings if instructions is None else replace(settings, instructions=instructions)
    if models:
        settings, sources = replace(settings, route=models.settings.route), [*sources, *models.sources]
    members = [await fixed(member, vars, on_caller) for member in config.members]
    return dataclasses.replace(config, settings=settings, sources=sources, members=members, varying=Varying())
