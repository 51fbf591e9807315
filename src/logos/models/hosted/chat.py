"""Many servers speak OpenAI's chat format, each a little differently. This makes their streams regular."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Container
from dataclasses import dataclass, field
from typing import Any

from openai.types.chat.chat_completion_chunk import (
    ChatCompletionChunk,
    ChoiceDelta,
    ChoiceDeltaToolCall,
    ChoiceDeltaToolCallFunction,
)
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.openai import OpenAIStreamedResponse

from logos.models.hosted.endings import Ending
from logos.models.hosted.failures import cut_short
from logos.tools import Call


@dataclass
class PartialCall:
    index: int | None
    id: str | None
    name: str = ""
    args: str = ""
    extra: dict[str, Any] = field(default_factory=dict)  # Such as Gemini's signature.

    def whole(self) -> bool:
        if not self.args.endswith("}"):
            return False
        try:
            json.loads(self.args)
        except (ValueError, RecursionError):
            return False
        return True


class Calls:
    """Joins pieces into calls. Indexes and ids may be missing, shared by calls, or new in every piece."""

    def __init__(self, tools: Container[str]) -> None:
        self.tools = tools
        self.calls: list[PartialCall] = []

    def add(self, piece: ChoiceDeltaToolCall) -> None:
        function = piece.function or ChoiceDeltaToolCallFunction()
        name, given = function.name or "", function.arguments or ""
        args = given if isinstance(given, str) else json.dumps(given)
        call = self._latest(piece)
        if call is None or self._is_another(call, piece, name, args):
            call = self._start(piece, name)
        elif args.lstrip().startswith("{") and call.whole():
            if call.args == "{}" and not name:
                call.args = ""  # That was a placeholder.
            elif call.args == args and (piece.id or piece.index is not None):
                args = ""  # A closing piece that repeats the call. It must not run twice.
            else:
                call = self._start(piece, call.name)
        elif name != call.name:
            call.name += name
        call.id = call.id or piece.id
        call.args += args
        call.extra |= piece.model_extra or {}

    def _latest(self, piece: ChoiceDeltaToolCall) -> PartialCall | None:
        """The call that the piece would continue."""
        peers = [c for c in self.calls if piece.index is None or c.index == piece.index]
        peers = [c for c in peers if piece.id and c.id == piece.id] or peers
        return peers[-1] if peers else None

    def _is_another(self, call: PartialCall, piece: ChoiceDeltaToolCall, name: str, args: str) -> bool:
        if not (name and call.name):
            return False
        if name != call.name:
            return bool(call.args or piece.id or call.name in self.tools)  # Else the name comes in pieces.
        renumbered = bool(piece.id and call.id and piece.id != call.id)
        return renumbered and (piece.index is None or call.whole() or not (call.args or args))

    def _start(self, piece: ChoiceDeltaToolCall, name: str) -> PartialCall:
        self.calls.append(PartialCall(piece.index, piece.id, name))
        return self.calls[-1]

    def joined(self) -> list[ChoiceDeltaToolCall]:
        return [
            ChoiceDeltaToolCall.model_construct(
                index=index,
                id=call.id,
                type="function",
                function={"name": call.name or "unnamed", "arguments": call.args},
                **call.extra,
            )
            for index, call in enumerate(self.calls)
            if call.name or call.args
        ]


def mend(stream: StreamedResponse, ending: Ending, call: Call) -> None:
    """Stand between a stream and its chunks, through the hook that pydantic-ai has for it."""
    if isinstance(stream, OpenAIStreamedResponse):
        calls = Calls(stream.model_request_parameters.tool_defs)
        chunks = regular(stream.validate_chunks(), calls, ending, call)
        stream.validate_chunks = lambda: chunks  # type: ignore[method-assign]


async def regular(
    chunks: AsyncIterable[ChatCompletionChunk], calls: Calls, ending: Ending, call: Call
) -> AsyncIterator[ChatCompletionChunk]:
    """Text passes at once. Calls and usage are held back for one closing chunk."""
    closing = usage = None
    async for chunk in chunks:
        usage, chunk.usage = chunk.usage or usage, None  # Where it is repeated, it is a running total.
        ending.fingerprint = chunk.system_fingerprint or ending.fingerprint
        for choice in (chunk.choices or [])[:1]:
            ending.see_choice(choice)
            if choice.finish_reason:
                closing = chunk
            if choice.delta and choice.delta.tool_calls:
                for piece in choice.delta.tool_calls:
                    calls.add(piece)
                choice.delta.tool_calls = None
                call.stream()
        yield chunk
    if closing is None:
        raise cut_short(ending.endpoint)  # pydantic-ai would call this a normal stop.
    choice = closing.choices[0]
    choice.delta = type(choice.delta or ChoiceDelta()).model_construct()
    choice.delta.tool_calls, closing.usage = calls.joined(), usage
    yield closing
