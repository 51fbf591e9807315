"""Conversations as OpenAI and Anthropic write them, read into one form."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from logos.events.values import as_text, normalise
from logos.history import items
from logos.history.files import BadFile

LISTS: Final = ("messages", "traj", "history")  # Where an object keeps its messages.
ALIASES: Final = {"developer": "system", "function": "tool"}
ROLES: Final = {role: role for role in ("system", "user", "assistant", "tool")} | ALIASES
UNSHOWN: Final = ("thinking", "redacted_thinking", "reasoning")
DATA_URL: Final = re.compile(r"data:(image/[\w.+-]+);base64,(.*)", re.DOTALL)
TOOL_NAME: Final = re.compile(r"\S{1,128}")


class Asked(Struct):
    id: Any
    name: str
    args: dict[str, Any]


class Said(Struct):
    """A message. One with the role `tool` is the result of the call `id`."""

    line: int
    number: int
    role: str
    text: str = ""
    images: list[dict[str, str]] = []
    calls: list[Asked] = []
    id: Any = None
    error: bool = False


class Chat(Struct):
    source: str  # Where it is, for a message.
    line: int
    said: list[Said]
    model: str = ""


def chats(source: str, group: list[tuple[int, Any]]) -> Iterator[Chat]:
    """The conversations in a list of messages, or in a list of whole conversations."""
    if not is_conversation(group[0][1]):
        yield Chat(source, group[0][0], in_order(messages(source, group)))
        return
    for number, (line, value) in enumerate(group, 1):
        where = f"{source}, conversation {number}" if group[1:] else source
        if not is_conversation(value):
            raise BadFile(where, line, f"Expected a conversation: a list of messages, or an object with `{LISTS[0]}`.")
        outer = unwrapped(value) if isinstance(value, dict) else {LISTS[0]: value}
        listed = next(outer[key] for key in LISTS if isinstance(outer.get(key), list))
        if not listed:
            raise BadFile(where, line, "This conversation has no messages.")
        system = [{"role": "system", "content": outer["system"]}] if outer.get("system") else []
        said = messages(where, [(line, message) for message in system + listed], 1 - len(system))
        yield Chat(where, line, in_order(said), outer["model"] if isinstance(outer.get("model"), str) else "")


def unwrapped(outer: dict[str, Any]) -> dict[str, Any]:
    """A request to the Responses API, its response, or both in one, under the names that the other formats use."""
    given, made = outer.get("input"), outer.get("output")
    if outer.keys() & {"type", *LISTS} or not (isinstance(given, list) or isinstance(made, list)):
        return outer
    given = given if isinstance(given, list) else [{"role": "user", "content": given}] if given else []
    return {"system": outer.get("instructions"), "messages": given + (made if isinstance(made, list) else [])} | outer


def is_conversation(value: Any) -> bool:
    if isinstance(value, dict):
        return "role" not in value and any(isinstance(unwrapped(value).get(key), list) for key in LISTS)
    return isinstance(value, list)


def messages(source: str, listed: list[tuple[int, Any]], first: int = 1) -> Iterator[Said]:
    for number, (line, message) in enumerate(listed, first):
        try:
            yield from read(Said(line, number, ""), message)
        except ValueError as error:
            which = f"Message {number}" if number else "The `system` prompt"
            raise BadFile(source, line, f"{which} {error}.") from None


def read(said: Said, message: Any) -> Iterator[Said]:
    if not isinstance(message, dict):
        raise ValueError("is not an object. Logos reads its own exports, and OpenAI and Anthropic messages")
    if message.get("type") in (*UNSHOWN, *items.UNSAID):
        return
    if "role" not in message:
        yield from item(said, message)
        return
    if not isinstance(role := message["role"], str) or role.strip().lower() not in ROLES:
        raise ValueError(f"has the role {role!r:.40}, which is none of {', '.join(ROLES)}")
    if not message.keys() & {"content", "tool_calls", "function_call", "refusal", "audio"}:
        raise ValueError("has no `content`")
    said.role, said.id = ROLES[role.strip().lower()], message.get("tool_call_id")
    spoken = message["audio"].get("transcript") if isinstance(message.get("audio"), dict) else None
    yield from fill(said, message.get("content") or message.get("refusal") or spoken or message.get("content"))
    calls = message.get("tool_calls") or (
        [{"function": message["function_call"]}] if message.get("function_call") else []
    )
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ValueError("has `tool_calls` that are not a list of objects")
    for call in calls:
        function = call.get("function") or call.get("custom") or call
        if not isinstance(function, dict):
            raise ValueError("has a tool call whose `function` is not an object")
        said.calls.append(asked(call.get("id"), function.get("name"), function.get("arguments", function.get("input"))))
    if said.calls and said.role != "assistant":
        raise ValueError("has tool calls, which only the assistant makes")
    name = message.get("name")
    if name and said.role in ("user", "assistant") and said.text and not said.text.startswith(f"{name}:"):
        said.text = f"{name}: {said.text}"
    if said.text or said.images or said.calls or said.role == "tool":
        yield said


def item(said: Said, message: dict[str, Any]) -> Iterator[Said]:
    """OpenAI's Responses API lists calls and their results beside the messages."""
    if not (parts := items.parts(message)):
        lack = f"has the unknown type {message['type']!r:.40}" if "type" in message else "has no `role`"
        raise ValueError(f"{lack}. Logos reads its own exports, and OpenAI and Anthropic messages")
    for part in parts:
        if isinstance(part, items.CallItem):
            yield Said(said.line, said.number, "call", calls=[asked(*part)])
        else:
            yield from result(said, *part)


def result(within: Said, id: Any, content: Any, error: bool) -> Iterator[Said]:
    said = Said(within.line, within.number, "tool", id=id, error=error)
    yield from fill(said, content)
    yield said


def in_order(script: Iterable[Said]) -> list[Said]:
    """Each result before the next reply. A tool that the provider ran lets the model go on while others are open."""
    replies: list[list[Said]] = [[]]
    asked_in: dict[str, list[Said]] = {}
    for said in script:
        if said.role == "call" and replies[-1] and replies[-1][-1].role == "assistant":
            replies[-1][-1].calls += said.calls  # A call that is listed by itself belongs to the reply before it.
        elif said.role in ("call", "assistant"):
            replies.append([replace(said, role="assistant")])
        elif said.role == "tool":
            asked_in.get(repr(said.id), replies[-1]).append(said)
        else:
            replies[-1].append(said)
        asked_in |= {repr(call.id): replies[-1] for call in said.calls if call.id is not None}
    return [said for reply in replies for said in reply]


def fill(said: Said, content: Any) -> Iterator[Said]:
    """Put content in a message. Yields the results that Anthropic keeps inside the user's."""
    typed = isinstance(content, list) and all(isinstance(b, dict) and "type" in b for b in content)
    if said.role == "tool" and not (typed and content):  # Some frameworks keep a result as it was returned.
        content = "" if content is None else as_text(content)
    if not isinstance(content, str | list | None):
        raise ValueError("has content that is neither text nor a list of parts")
    texts = []
    for block in content if isinstance(content, list) else [content or ""]:
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
            raise ValueError("has a part without a `type`")
        if kind in ("text", "input_text", "output_text", "refusal"):
            if not isinstance(text := block.get("text", block.get("refusal")), str):
                raise ValueError("has a text part without its `text`")
            texts.append(text)
        elif kind.endswith("tool_use"):
            said.calls.append(asked(block.get("id"), block.get("name"), block.get("input")))
        elif kind.endswith("tool_result"):
            if said.role == "assistant" and said.calls:  # Anthropic ran the tool, and the same message goes on.
                yield replace(said, text="\n".join(texts))
                texts, said.calls = [], []
            value = block.get("content")
            failed = isinstance(value, dict) and str(value.get("type")).endswith("_error")
            yield from result(said, block.get("tool_use_id"), value, failed or bool(block.get("is_error")))
        elif picture := image(block):
            said.images.append(picture)
        elif kind not in UNSHOWN:  # Kept as text, so that it can at least be found.
            texts.append(as_text({key: value for key, value in block.items() if key != "encrypted_content"}))
    said.text = "\n".join(texts)


def image(block: dict[str, Any]) -> dict[str, str] | None:
    source, url = block.get("source"), block.get("image_url", block.get("url"))
    url = url.get("url") if isinstance(url, dict) else url
    if isinstance(url, str) and (match := DATA_URL.fullmatch(url)):
        return {"type": "image", "media_type": match[1], "data": match[2]}
    if block["type"] == "image" and isinstance(source, dict) and source.get("type") == "base64":
        return {"type": "image", "media_type": str(source.get("media_type")), "data": str(source.get("data"))}
    return None


def asked(id: Any, name: Any, args: Any) -> Asked:
    if not (isinstance(name, str) and TOOL_NAME.fullmatch(name) and name.isprintable()):
        raise ValueError(f"has a tool call whose name is {name!r:.60}")
    if isinstance(args, str) and args.strip():
        with contextlib.suppress(ValueError, RecursionError):  # Models do send broken arguments. They are kept.
            args = normalise(json.loads(args))
    return Asked(id, name, args if isinstance(args, dict) else {"input": args} if args else {})
