"""A reply's opaque fields, such as signed reasoning: taken out for the log, and put back for the same model.

The reply's text and arguments are logged once, by the runtime. A `ReplyLayout` only says where they went.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from pydantic_ai import messages as ai

from logos.events.messages import Message, Native, Part, Reply, ToolCall
from logos.events.values import clean, normalise

T = TypeVar("T")

REASONING_FIELDS = ("reasoning", "reasoning_content")  # Never signed, yet DeepSeek and Kimi want them back.
INVENTED_ID = "pyd_ai_"  # How pydantic-ai starts the id of a call that came without one.
STICKY_DETAILS = ("input_transformations",)  # Once Anthropic drops stale reasoning, it must be asked to again.


class Slot(Struct, omit_defaults=True):
    kind: Literal["thinking", "text", "call"]
    id: str | None = None
    details: dict[str, Any] | None = None
    thought: str = ""
    signature: str | None = None
    length: int = 0  # Of a text.
    check: int = 0  # Of a thought, whose signature is void once a secret in it is masked.


class ReplyLayout(Struct, omit_defaults=True):
    slots: list[Slot]
    details: dict[str, Any] | None = None


class CallRecord(Struct, omit_defaults=True):
    origin: str
    slot: int = 0
    id: str | None = None
    details: dict[str, Any] | None = None


def to_reply(response: ai.ModelResponse, origin: str) -> Reply:
    slots: list[Slot] = []
    texts, calls = [], []
    thoughts = [part for part in response.parts if isinstance(part, ai.ThinkingPart)]
    signed = {part.id for part in thoughts if part.signature and part.id}  # One item may be several parts.
    for part in response.parts:
        item = part.id if signed and isinstance(part, ai.TextPart | ai.ToolCallPart) else None
        details = part.provider_details or None
        if isinstance(part, ai.TextPart):
            texts.append(clean(part.content))
            slots.append(Slot("text", item, details, length=len(texts[-1])))
        elif isinstance(part, ai.ToolCallPart):
            id = None if part.tool_call_id.startswith(INVENTED_ID) else part.tool_call_id
            record = CallRecord(origin, len(slots), id, details)
            calls.append(ToolCall(clean(part.tool_name), parse_args(part.args), native=normalise(record)))
            slots.append(Slot("call", item))
        elif isinstance(part, ai.ThinkingPart) and (
            part.signature or details or part.id in (*signed, *REASONING_FIELDS)
        ):
            check = checksum(part.content)
            slots.append(Slot("thinking", part.id, details, part.content, part.signature, check=check))
    sticky = {key: value for key, value in (response.provider_details or {}).items() if key in STICKY_DETAILS}
    opaque = any(sticky.values()) or any(slot.kind == "thinking" or slot.details for slot in slots)
    native = Native(origin, normalise(ReplyLayout(slots, sticky or None))) if opaque else None
    return Reply("".join(texts), calls, native=native)


def parse_args(args: object) -> Any:
    """An object, or else the text as it came, which the kernel sends back to the model."""
    if not isinstance(args, str):
        return normalise(args or {})
    try:
        value = normalise(json.loads(args.strip() or "{}"))
    except (ValueError, RecursionError):
        return clean(args)
    return value if isinstance(value, dict) else clean(args)


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def read(data: Any, kind: type[T]) -> T | None:
    """None for what was erased, or written by another kind of model."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError:
        return None


def record_of(call: ToolCall, origin: str) -> CallRecord | None:
    record = read(call.native, CallRecord)
    return record if record and record.origin == origin else None


def layout_of(message: Message, origin: str) -> ReplyLayout | None:
    own = (part for part in message.parts if isinstance(part, Native) and part.origin == origin)
    return next((read(part.data, ReplyLayout) for part in own), None)


def without(messages: Sequence[Message]) -> list[Message]:
    """The messages as another model would get them."""

    def bare(message: Message) -> Iterator[Part]:
        for part in message.parts:
            if not isinstance(part, Native):
                yield ToolCall(part.name, part.args, part.id) if isinstance(part, ToolCall) else part

    return [Message(message.role, tuple(bare(message))) for message in messages]


def restore(
    layout: ReplyLayout, text: str, calls: dict[int, ai.ToolCallPart], system: str, linked: bool
) -> Iterator[ai.ModelResponsePart]:
    """The parts as the provider sent them, less what undo or masking has since changed.

    `calls` are by slot. With `linked`, reasoning and the items after it are valid only all together.
    """
    slots = layout.slots
    same_text = len(text) == sum(slot.length for slot in slots)
    same_thoughts = all(slot.check == checksum(slot.thought) for slot in slots)
    same_calls = len(calls) == sum(slot.kind == "call" for slot in slots)
    signed = same_thoughts and (not linked or (same_text and same_calls))
    for index, slot in enumerate(slots):
        fields: dict[str, Any] = {"provider_name": system, "provider_details": slot.details}
        fields["id"] = slot.id if signed else None
        if slot.kind == "thinking":
            if signed:
                yield ai.ThinkingPart(slot.thought, signature=slot.signature, **fields)
        elif not same_text and text:
            yield ai.TextPart(text)
            text = ""
        if slot.kind == "text" and same_text:
            piece, text = text[: slot.length], text[slot.length :]
            if piece.strip() or slot.details:
                yield ai.TextPart(piece, **fields)
        elif index in calls:
            calls[index].id = fields["id"]
            yield calls[index]
