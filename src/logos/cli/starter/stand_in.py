"""Stands in for a language model, so that the project runs with no key. Name a real one in logos.toml."""

import re
from collections.abc import Sequence

from logos import Message, Reply, ToolCall, model


@model
def stand_in(messages: Sequence[Message]) -> Reply:
    request = next(message for message in reversed(messages) if message.role == "user")
    order, last = re.search(r"\b[A-Z]\d+\b", request.text), messages[-1]
    if not order:
        return Reply("I only stand in for a model. Ask me to refund order A7, B2 or C3.")
    if last is request:
        return Reply(calls=[ToolCall("look_up", {"order": order[0]})])
    if last.text.isdigit():
        return Reply(calls=[ToolCall("refund", {"order": order[0], "cents": int(last.text)})])
    return Reply(last.text)
