"""An MCP result as the value that a tool returns."""

import base64
import contextlib
from typing import Any
from urllib.parse import unquote

from mcp import types

from logos.events.errors import UsageError
from logos.events.messages import PDF, Attachment, File, Image, inlined
from logos.events.values import as_text, decode

WRAPPERS = ("result", "content", "text")  # What SDKs put around a value that is not an object.


def value_of(result: types.CallToolResult) -> Any:
    """Its text, its structure or, where each says what the other does not, both."""
    parts = [part_of(block) for block in result.content]
    texts, images = [p for p in parts if isinstance(p, str)], [p for p in parts if isinstance(p, Attachment)]
    structured, text = result.structured_content, "\n".join(texts)
    # Plain text in a wrapper would only cost a model its line breaks.
    if structured is None or (parts and structured in ({}, *({key: text} for key in WRAPPERS))):
        return parts if images else text
    both = {"text": text, "structuredContent": structured}
    return [both, *images] if images else structured if repeats(texts, structured) else both


def repeats(texts: list[str], structured: Any) -> bool:
    """Whether the texts only spell out the structure, as MCP advises for the sake of older clients."""
    values = list(structured.values()) if isinstance(structured, dict) else []
    forms = [[structured], structured, *([values, values[0]] if len(values) == 1 else [])]
    return not any(texts) or texts in forms or [parsed(text) for text in texts] in forms


def parsed(text: str) -> Any:
    try:
        return decode(text)
    except (ValueError, RecursionError):
        return text


def structure_of(value: Any) -> Any:
    """The structured part of what `value_of` made, as it was logged."""
    match value:
        case {"text": _, "structuredContent": structured} | [{"text": _, "structuredContent": structured}]:
            return structured
    return value


def error_of(result: types.CallToolResult) -> str:
    texts = [part for part in map(part_of, result.content) if isinstance(part, str)]
    if (structured := result.structured_content) and not (any(texts) and repeats(texts, structured)):
        texts.append(as_text(structured))
    return "\n".join(texts).strip() or "The tool failed and gave no reason."


def part_of(block: types.ContentBlock) -> str | Attachment:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return image_or_note(block.data, block.mime_type)
        case types.ResourceLink():
            return " ".join(filter(None, [f"[{block.name}]({block.uri})", block.description]))
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"{resource.uri}:\n{resource.text}"
    with contextlib.suppress(ValueError, UsageError):
        file = File.load(base64.b64decode(resource.blob), unquote(str(resource.uri).rpartition("/")[2]))
        if file.media_type == PDF or (file.media_type == "text/plain" and str(resource.mime_type).startswith("text/")):
            part: str | File = inlined(file)
            return part
    return image_or_note(resource.blob, f"{resource.uri}, {resource.mime_type or 'binary'}")


def image_or_note(data: str, kind: str) -> str | Image:
    """The bytes decide, not the label: a provider refuses a whole request over one image it cannot read."""
    try:
        return Image.load(base64.b64decode(data))
    except (ValueError, UsageError):
        return f"[Left out, as a model cannot read it: {kind}, about {len(data) * 3 // 4:,} bytes]"
