"""What a tool returns, with its files, as JSON for the log."""

import dataclasses
from typing import Any, Final

from pydantic_ai import durable_exec, messages

from logos.runtime.adapters import Args, pack, unpack
from logos.tools import shapes
from logos.tools.bodies import Output

JSON: Final = durable_exec.JSON_CODEC


def as_output(result: Any, native: Args) -> Any:
    """The log's readers and a tool's inverse get the plain value, in which a file is only named."""
    if isinstance(result, messages.ToolReturn):
        native["return"] = packed({name: value for name, value in vars(result).items() if name != "return_value"})
        result = result.return_value
    if (plain := described(result)) is not result:
        native["value"] = packed(result)
    return Output(plain, native) if native else plain


def restored(output: Any) -> tuple[Any, Args]:
    value, native = output if isinstance(output, Output) else (output, {})
    value = unpacked(native["value"]) if "value" in native else value
    return messages.ToolReturn(value, **unpacked(native["return"])) if "return" in native else value, native


def described(value: Any) -> Any:
    """The value itself, unless there are files in it."""
    if messages.is_multi_modal_content(value):
        return getattr(value, "url", None) or f"[{value.media_type}]"
    if type(value) in (list, tuple, dict):
        items = list(value.values() if isinstance(value, dict) else value)
        named = list(map(described, items))
        if any(new is not old for new, old in zip(named, items, strict=True)):
            return dict(zip(value, named, strict=True)) if isinstance(value, dict) else named
    return value


def packed(value: Any) -> list[Any]:
    def leaf(value: Any) -> list[Any]:
        kind = type(value)
        if dataclasses.is_dataclass(kind) and any(base.__module__.startswith("pydantic_ai.") for base in kind.__mro__):
            return ["own", shapes.name_of(kind), JSON.dump(kind, value)]
        return ["value", *shapes.dump(value)]

    return pack(value, leaf)


def unpacked(data: list[Any]) -> Any:
    return unpack(data, JSON.load)
