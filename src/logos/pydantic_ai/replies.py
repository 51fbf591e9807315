"""Pydantic AI's messages as Logos logs them, and back."""

import contextlib
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Final

from pydantic_ai import messages
from pydantic_ai.models import ModelRequestParameters

from logos.events.messages import (
    IMAGE_TYPES,
    MAX_FILE_BYTES,
    PDF,
    Attachment,
    File,
    Image,
    Native,
    Reply,
    ToolCall,
    ToolResult,
    Usage,
)
from logos.pydantic_ai.values import described
from logos.runtime.adapters import digest
from logos.runtime.session_api import Session

ORIGIN: Final = "pydantic-ai"
OURS: Final = "logos"  # The name of whatever we add to a tool, an error or a message.


async def message_history(session: Session) -> list[messages.ModelMessage]:
    """The session's earlier turns, for `agent.run(message_history=...)`. What has been undone is left out."""
    said, found = await session.history(), list[messages.ModelMessage]()
    asked = {call.id for message in said for call in message.calls}
    answered = asked & {part.id for message in said for part in message.parts if isinstance(part, ToolResult)}
    for message in said:
        first, text = next(iter(message.parts), None), message.text
        if message.role == "user":
            images = [part for part in message.parts if isinstance(part, Attachment)]
            files = [messages.BinaryContent(b64decode(one.data), media_type=one.media_type) for one in images]
            found.append(messages.ModelRequest([messages.UserPromptPart([text, *files] if files else text)]))
        elif message.role == "assistant":
            calls = [messages.ToolCallPart(one.name, one.args, one.id) for one in message.calls if one.id in answered]
            found += [messages.ModelResponse([*[messages.TextPart(text)] * bool(text), *calls])] * bool(text or calls)
        elif isinstance(first, ToolResult) and first.id in answered:
            part = messages.ToolReturnPart(first.name, text, first.id, outcome="failed" if first.error else "success")
            found.append(messages.ModelRequest([part]))
    if found:
        found[0].metadata = {OURS: True}
    return found


def keys_of(response: messages.ModelResponse, mark: str) -> dict[str, str]:
    return {call.tool_call_id: f"{mark}-{number}" for number, call in enumerate(response.tool_calls)}


def prompt_of(history: Sequence[messages.ModelMessage]) -> Iterator[str | Attachment]:
    """What the user has said since the model last spoke. Documents that the log has no room for are only named."""
    start, room = len(history), MAX_FILE_BYTES
    while start and isinstance(history[start - 1], messages.ModelRequest):
        start -= 1
    parts = [part for message in history[start:] for part in message.parts]
    for content in (part.content for part in parts if isinstance(part, messages.UserPromptPart)):
        for item in [content] if isinstance(content, str) else content:
            if isinstance(item, messages.BinaryContent) and item.media_type in IMAGE_TYPES.values():
                room -= len(item.data)
                yield Image(item.media_type, item.base64)
            elif isinstance(item, messages.BinaryContent) and is_document(item) and 0 < len(item.data) <= room:
                room -= len(item.data)
                yield File.load(item.data)
            elif isinstance(text := described(getattr(item, "content", item)), str) and text.strip():
                yield text


def is_document(file: messages.BinaryContent) -> bool:
    """Other files, such as videos, are only named in the log."""
    return file.media_type == PDF or file.media_type.startswith("text/")


def instructions_of(history: Sequence[messages.ModelMessage]) -> str:
    asked = (one.instructions for one in reversed(history) if isinstance(one, messages.ModelRequest))
    system = [part.content for part in history[0].parts if isinstance(part, messages.SystemPromptPart)]
    return "\n\n".join(filter(None, [*system, next(asked, None)]))


def as_reply(response: messages.ModelResponse, parameters: ModelRequestParameters) -> Reply:
    """A call of an output tool is the model's answer, so it is logged as text."""
    [data] = messages.ModelMessagesTypeAdapter.dump_python([response], mode="json")
    data = {name: value for name, value in data.items() if value is not None}
    mark, outputs, used = digest(data), {tool.name for tool in parameters.output_tools}, response.usage
    keys, calls, texts = keys_of(response, mark), [], [response.text]
    for call in response.tool_calls:
        if call.tool_name in outputs:
            texts.append(call.args_as_json_str())
        else:
            calls.append(ToolCall(call.tool_name, call.args_as_dict(), keys[call.tool_call_id]))
    usage = Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens)
    if response.model_name and response.provider_name:
        with contextlib.suppress(LookupError, ValueError):
            usage.usd = float(response.cost().total_price)
    native = Native(ORIGIN, {"response": data, "mark": mark, "mode": parameters.output_mode})
    return Reply("\n".join(filter(None, texts)), calls, usage if used.total_tokens else None, native)
