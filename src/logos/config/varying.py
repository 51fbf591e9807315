"""Instructions and models that are chosen from a session's vars: by a function of them, or as `${vars.NAME}`."""

import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from logos.config.plugins import Plugin
from logos.events.errors import UsageError
from logos.events.event import has_erased
from logos.events.values import as_text
from logos.tools.functions import Function

REFERENCE: Final = re.compile(r"\$\{vars\.([^}]+)\}")
UNCHOSEN: Final = "chosen from vars"  # In place of a model's name, until it is.

Choose = Callable[[Mapping[str, Any]], Any]


@dataclasses.dataclass(frozen=True)
class Varying:
    instructions: Choose | None = None
    model: Choose | None = None
    cwd: str = ""
    variables: tuple[str, ...] = ()  # Patterns for the names of those that may hold some tenant's key.

    def __bool__(self) -> bool:
        return bool(self.instructions or self.model)


def take_varying(given: dict[str, Any], cwd: str) -> Varying:
    """Take what depends on vars out of an agent's options."""
    instructions, model = given.get("instructions"), given.get("model")
    is_chooser = (
        callable(model) and not isinstance(model, Function) and [*inspect.signature(model).parameters] == ["vars"]
    )
    found = {"instructions": instructions if callable(instructions) else template(instructions)}
    found["model"] = model if is_chooser else template(model)
    given |= {key: empty for key, empty in (("instructions", ""), ("model", [])) if found[key]}
    return Varying(found["instructions"], found["model"], cwd, tuple(variables(model)))


def variables(model: Any) -> Iterator[str]:
    """From options such as `api_key_env`. A name that is nothing but a var could be any variable's."""
    for one in model if isinstance(model, list | tuple) else [model]:
        for option, name in one.options.items() if isinstance(one, Plugin) else ():
            fixed = REFERENCE.split(name)[::2] if option.endswith("_env") and isinstance(name, str) else []
            yield from [".+".join(map(re.escape, fixed))] * any(fixed)


def template(value: Any) -> Choose | None:
    names: list[str] = []
    fill(value, lambda match: names.append(match[1]) or "")  # type: ignore[func-returns-value]

    def choose(vars: Mapping[str, Any]) -> Any:
        for name in (name for name in names if name not in vars or has_erased(vars[name])):
            raise UsageError(f"It needs the var {name!r}. Give that to the session, as in vars={{{name!r}: ...}}.")
        return fill(value, lambda match: as_text(vars[match[1]]))

    return choose if names else None


def fill(value: Any, text_of: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, Plugin):
        filled = copy.copy(value)
        filled.name, filled.options = fill(value.name, text_of), fill(value.options, text_of)
        return filled
    if isinstance(value, dict):
        return {key: fill(item, text_of) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fill(item, text_of) for item in value]
    return REFERENCE.sub(text_of, value) if isinstance(value, str) else value
