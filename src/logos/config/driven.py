"""The definition of an agent whose turns the user's own code drives: a policy, budgets and tools, and no model."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any, Unpack

import msgspec
from msgspec.structs import replace

from logos.config import loading
from logos.config.agent import AgentConfig, Critic, Shared, draw, is_agent, listed
from logos.config.plugins import PluginSource, place_of
from logos.events.errors import UsageError, suggest
from logos.events.spec import DRIVER, PluginConfig, Price
from logos.tools.functions import Check, Tool, as_function
from logos.tools.loader import explain


class DriverOptions(Shared, total=False):
    """`price` is dollars per million tokens in and out, for every model or by its name."""

    price: tuple[float, float] | Mapping[str, tuple[float, float]]


def draw_driven(name: str, **options: Unpack[DriverOptions]) -> AgentConfig:
    for key in options.keys() - DriverOptions.__annotations__.keys():
        raise UsageError(f"A session has no option {key!r}. {suggest(key, DriverOptions.__annotations__)}")
    given: dict[str, Any] = {**options, "checks": listed(options.get("checks"))}
    parts = [
        as_function(part) if callable(part) and not is_agent(part) else part for part in listed(given.get("tools"))
    ]
    for check in (part for part in (*parts, *given["checks"]) if isinstance(part, Critic | Check)):
        if check.answer if isinstance(check, Critic) else check.options.get("answer"):
            raise UsageError(f"The check {check.name} judges the answer, which here is your code's. Check it there.")
        if isinstance(check, Critic) and not check.model:
            raise UsageError(f"The critic {check.name} needs a model=, since the session has none of its own.")
    own = [sourced(part) for part in parts if is_supplied(part)]
    prices = given.pop("price", {})
    others: dict[str, Any] = {"model": [], "tools": [part for part in parts if not is_supplied(part)]}
    config = draw(name, os.getcwd(), **given | others)
    try:
        named = msgspec.convert(
            prices if isinstance(prices, Mapping) else {"*": prices}, dict[str, tuple[float, float]]
        )
    except msgspec.ValidationError:
        raise UsageError("price= is dollars per million tokens, as (IN, OUT) or {MODEL: (IN, OUT)}.") from None
    config.settings = replace(config.settings, driven=True, prices={key: Price(*pair) for key, pair in named.items()})
    config.sources.append(PluginSource(PluginConfig(DRIVER, inline=True), list(own)))
    return config


def is_supplied(part: Any) -> bool:
    """Whether it runs where it is called, and not in a process of its own."""
    return isinstance(part, Tool) and not (part.isolation == "process" or part.processes or part.memory_mb)


def sourced(tool: Any) -> Tool[..., Any]:
    """A tool that says where it can be imported, so that its inverse can run once the driver has gone."""
    copy: Tool[..., Any] = tool._with(lambda part: part)
    copy.options["source"] = source_of(tool) if tool.roles.keys() - {"tool"} else []
    return copy


def source_of(value: Any) -> list[str]:
    """A script has no folder, since importing it would run it."""
    module, folder, attribute = place_of(value.__module__, value) or ("", "", "")
    return [module, "" if value.__module__ == "__main__" else folder, attribute] if module else []


def imported(source: list[str]) -> Any:
    module, folder, attribute = source
    files = {getattr(one, "__dict__", {}).get("__file__"): one for one in list(sys.modules.values())}
    if loaded := [one for file, one in files.items() if isinstance(file, str) and os.path.realpath(file) == module]:
        names = vars(loaded[0])
    elif not folder:
        raise UsageError(f"Its code is in {module}. Run that again, or give it to Logos with `-c`.")
    elif module.endswith(".py"):
        names = loading.imported(module)
    else:
        sys.path += [folder] * (folder not in sys.path)
        try:
            names = vars(importlib.import_module(module))
        except Exception as error:
            raise UsageError(f"{module} could not be imported. {explain(error)}") from None
    if attribute not in names:
        raise UsageError(f"{module} no longer has {attribute}. Put it back, then resume.")
    return names[attribute]
