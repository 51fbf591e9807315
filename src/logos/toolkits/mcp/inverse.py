"""One tool of a server as the inverse of another."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from logos.events.errors import suggest
from logos.toolkits.mcp.listing import ListedTool
from logos.toolkits.mcp.results import parsed, structure_of
from logos.tools import ToolError

REFERENCE = re.compile(r"\{((?:args|result)(?:\.[^.{}]+)*)\}")


class Inverse(msgspec.Struct, forbid_unknown_fields=True):
    """Without `args`, the inverse is given those of the call's arguments that it also takes."""

    tool: str
    args: dict[str, Any] | None = None

    def mistakes(self, forward: ListedTool, backward: ListedTool) -> Iterator[str]:
        """What would fail on the day that the inverse is needed."""
        given = forward.parameters if self.args is None else self.args
        for name, value in (self.args or {}).items():
            if backward.parameters and name not in backward.parameters:
                yield f"{self.tool} takes no {name!r}. {suggest(name, backward.parameters)}"
            match path_of(value):
                case ["args", source, *_] if forward.parameters and source not in forward.parameters:
                    yield f"{forward.name} takes no {source!r}. {suggest(source, forward.parameters)}"
        for name in backward.input_schema.get("required", ()):
            if name not in given:
                yield f"{self.tool} needs {name!r}. Give it in the `args` of `undo`."

    def arguments(self, backward: ListedTool, args: dict[str, Any], result: Any) -> dict[str, Any]:
        if self.args is None:
            return {name: value for name, value in args.items() if name in backward.parameters}
        known = {"args": args, "result": structure_of(result)}
        return {name: fill(value, known) for name, value in self.args.items()}


def path_of(value: Any) -> list[str] | None:
    match = REFERENCE.fullmatch(value) if isinstance(value, str) else None
    return match[1].split(".") if match else None


def fill(template: Any, known: dict[str, Any]) -> Any:
    """The template, with each string such as "{result.id}" replaced by the value that it names."""
    if isinstance(template, dict):
        return {key: fill(value, known) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(item, known) for item in template]
    if not (path := path_of(template)):
        return template
    value: Any = known
    for step in path:
        if isinstance(value, str):  # Older servers answer with JSON as text.
            value = parsed(value)
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            raise ToolError(f"The inverse needs {template}, and the call has no such value.") from None
    return value
