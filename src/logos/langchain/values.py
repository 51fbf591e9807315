"""Messages, commands and whatever they hold, as JSON for the log."""

import contextlib
import inspect
from typing import Any, Final

from langchain_core import messages as lc
from langgraph.types import Command, Send

from logos.runtime.adapters import pack, unpack
from logos.tools import shapes

OWN: Final = (lc.BaseMessage, Command, Send)


def packed(value: Any) -> list[Any]:
    def leaf(value: Any) -> list[Any]:
        if isinstance(value, OWN):
            names = vars(value) if isinstance(value, lc.BaseMessage) else inspect.signature(type(value)).parameters
            fields = {name: field for name in names if (field := getattr(value, name)) is not None}
            return ["own", shapes.name_of(type(value)), packed(fields)]
        with contextlib.suppress(ValueError):
            return ["value", *shapes.dump(value)]
        return ["value", repr(value), None]

    return pack(value, leaf)


def unpacked(data: list[Any]) -> Any:
    """A log may name any class, so only LangChain's own are called."""
    return unpack(data, lambda kind, fields: kind(**unpacked(fields)) if issubclass(kind, OWN) else unpacked(fields))
