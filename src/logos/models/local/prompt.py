"""Lays a conversation out for a small model, as a plain chat or as a worksheet.

Such a model is poor at a chat with tools in it: it repeats calls, or says that it has no tools.
It is good at carrying on a pattern, so work with tools is a worksheet that follows worked examples.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

from logos.events.messages import (
    OUT_OF_VIEW,
    QUOTED,
    REMEMBERED,
    File,
    Image,
    Message,
    Offer,
    Text,
    ToolCall,
    ToolResult,
)
from logos.events.values import clip

# The tools in these examples are made up, and the grammar keeps the model from calling them.
EXAMPLES = resources.files(__package__).joinpath("examples.txt").read_text("utf-8").strip().split("\n\n")
RULES = "Solve each task with the fewest calls. Never guess what a tool can tell you."
HELPFUL = "You are a helpful AI assistant."
NOTED = "Noted."
NO_FILE = "[The file {} was here. This model reads only text and cannot read it.]"
NO_IMAGE = "[An image was here. This model reads only text and cannot see it.]"


class Block(NamedTuple):
    """One ChatML message."""

    role: str
    text: str


class Exchange(NamedTuple):
    note: str  # What the model said as it made the call.
    call: ToolCall
    result: str
    failed: bool


@dataclass
class Turn:
    task: str
    steps: list[Exchange] = field(default_factory=list)
    answer: str = ""


def read(messages: Sequence[Message]) -> tuple[str, list[Turn]]:
    """The instructions, and at least one turn. Messages from the user with no reply between are one task."""
    instructions: list[str] = []
    turns = [Turn("")]
    note, calls = "", dict[str, ToolCall]()
    for message in messages:
        text, turn = words(message), turns[-1]
        match message.role, message.parts:
            case "system", _:
                instructions.append(text)
            case "user", _ if text.startswith((OUT_OF_VIEW, QUOTED, REMEMBERED)):
                # As part of a task, a note sends the model to its tools. As a turn that is over, it is just known.
                if turn.steps or turn.answer:
                    turns.append(Turn(text, answer=NOTED))
                else:
                    turn.task, turn.answer = f"{turn.task}\n\n{text}".strip(), NOTED
            case "user", _ if turn.steps or turn.answer:
                turns.append(Turn(text))
            case "user", _:
                turn.task = f"{turn.task}\n\n{text}".strip()
            case "assistant", _ if message.calls:
                note, calls = text, {call.id: call for call in message.calls}
            case "assistant", _:
                turn.answer = text
            case "tool", (ToolResult() as result, *_):
                call = calls.get(result.id) or ToolCall(result.name)
                turn.steps.append(Exchange(note, call, "Error: " * result.error + text, result.error))
    if turns[-1].answer is NOTED and not turns[-1].steps:
        turns[-1].answer = ""
    return "\n\n".join(filter(None, instructions)), turns


def words(message: Message) -> str:
    parts = (Text(NO_FILE.format(part.name)) if isinstance(part, File) else part for part in message.parts)
    shown = (part for part in parts if isinstance(part, Text | ToolResult | Image))
    return "\n".join(NO_IMAGE if isinstance(part, Image) else part.text for part in shown).strip()


def chat_opening(instructions: str) -> list[Block]:
    return [Block("system", instructions or HELPFUL)]


def chat_turn(turn: Turn, result_chars: int) -> list[Block]:
    blocks = [Block("user", turn.task)]
    for step in turn.steps:
        blocks.append(Block("tool", f"{spell(step.call)} returned {quote(clip(step.result, result_chars))}"))
    return blocks + [Block("assistant", turn.answer)] * bool(turn.answer)


def sheet_opening(instructions: str, tools: Sequence[Offer]) -> list[Block]:
    menu = (flat(f"- {tool.name}({fields(tool.schema, tool.schema)}): {tool.description}") for tool in tools)
    system = "\n".join([instructions, RULES, "Tools:", *menu]).lstrip()
    return [Block("system", system), *(Block("assistant", example) for example in EXAMPLES)]


def sheet_turn(turn: Turn, result_chars: int) -> list[Block]:
    """Only the worksheet's own labels begin a line: text from outside is quoted, flattened or indented."""
    lines = [f"Task: {indented(turn.task)}"]
    for index, step in enumerate(turn.steps):
        label = "Next:" if index else "Source: tools\nPlan:"
        note = flat(step.note).removeprefix("Plan: ").removeprefix("Next: ") or flat(step.call.name)
        result = quote(clip(step.result, result_chars))
        lines += [f"{label} {note}", f"Call: {spell(step.call)}", f"Result: {result}"]
    if turn.answer:
        lines.append("Next: answer." if turn.steps else "Source: common knowledge")
        lines.append(f"Answer: {indented(turn.answer)}")
    return [Block("assistant", "\n".join(lines))]


def spell(call: ToolCall) -> str:
    return f"{flat(call.name)}({quote(call.args)})"


def quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def flat(text: str) -> str:
    return " ".join(text.split())


def indented(text: str) -> str:
    return "\n  ".join(text.splitlines())


def shape(schema: Any, root: dict[str, Any], depth: int = 0) -> str:
    """A JSON Schema in a few tokens. The grammar enforces the rest."""
    match schema:
        case _ if depth > 6:
            return "any"
        case {"$ref": str(reference)}:
            known = root.get("$defs") or root.get("definitions") or {}
            return shape(known.get(reference.rpartition("/")[2]), root, depth + 2)
        case {"const": constant}:
            return quote(constant)
        case {"enum": list(options)}:
            return " | ".join(map(quote, options))
        case {"properties": dict()}:
            return f"{{{fields(schema, root, depth + 1)}}}"
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return " | ".join(shape(option, root, depth + 1) for option in options)
        case {"items": items}:
            return f"[{shape(items, root, depth + 1)}]"
        case {"type": list(kinds)}:
            return " | ".join(map(str, kinds))
        case {"type": str(kind)}:
            return kind
    return "any"


def fields(schema: dict[str, Any], root: dict[str, Any], depth: int = 0) -> str:
    listed = []
    for name, inner in schema.get("properties", {}).items():
        notes = inner if isinstance(inner, dict) else {}
        optional = "" if name in schema.get("required", ()) else "?"
        default = f" = {quote(notes['default'])}" if notes.get("default") is not None else ""
        about = f" ({notes['description']})" if notes.get("description") else ""
        listed.append(f"{name}{optional * (not default)}: {shape(inner, root, depth)}{default}{about}")
    return ", ".join(listed)
