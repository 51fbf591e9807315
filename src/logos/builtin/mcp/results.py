"""An MCP result as the value that a tool returns."""

import base64
from typing import Any

from mcp import types

from logos.events.errors import UsageError
from logos.events.messages import Image


def value_of(result: types.CallToolResult) -> Any:
    parts = [part_of(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and all(isinstance(block, types.TextContent) for block in result.content):
        # Servers wrap plain text as {"result": text}, which would only cost a model its line breaks.
        wrapper = isinstance(structured, dict) and len(parts) == 1 and list(structured.values()) == parts
        return parts[0] if wrapper else structured
    return parts if any(isinstance(part, Image) for part in parts) else text_of(result)


def text_of(result: types.CallToolResult) -> str:
    return "\n".join(part for part in map(part_of, result.content) if isinstance(part, str))


def part_of(block: types.ContentBlock) -> str | Image:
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
    return image_or_note(resource.blob, f"{resource.uri}, {resource.mime_type or 'binary'}")


def image_or_note(data: str, kind: str) -> str | Image:
    """The bytes decide, not the label: a provider refuses a whole request over one image it cannot read."""
    try:
        return Image.load(base64.b64decode(data))
    except (ValueError, UsageError):
        return f"[Left out, as a model cannot read it: {kind}, about {len(data) * 3 // 4:,} bytes]"
