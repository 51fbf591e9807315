"""Functions in place of models, so that the example needs no key."""

import base64
import re

from logos import File, Message, Reply, ToolCall, model


@model
def desk(messages: list[Message]) -> Reply | str:
    if "refund" in messages[-1].text.lower():
        return Reply(calls=[ToolCall("transfer_to_billing")])
    return f"{messages[0].text.partition('.')[0].replace('You', 'I', 1)}. How can I help?"


@model
def billing(messages: list[Message]) -> Reply | str:
    if any(call.name == "refund" for call in messages[-2].calls):
        return messages[-1].text.splitlines()[-1]
    files = [part for message in messages for part in message.parts if isinstance(part, File)]
    pdf = base64.b64decode(files[-1].data) if files and files[-1].media_type == "application/pdf" else b""
    if not (found := re.search(rb"Invoice (\w+).*Total: \$(\d+)\.(\d\d)", pdf, re.DOTALL)):
        return "Please attach the invoice."
    return Reply(calls=[ToolCall("refund", {"invoice": found[1].decode(), "cents": int(found[2] + found[3])})])
