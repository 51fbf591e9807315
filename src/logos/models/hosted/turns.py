"""A conversation in a form that every provider accepts.

How a message is sent depends only on those before it, so each request starts with the bytes of the last.
"""

import base64
import itertools
import re
from collections.abc import Sequence

from pydantic_ai import messages as ai
from pydantic_ai.models import Model

from logos.events.messages import Attachment, File, Message, Text, ToolCall, ToolResult
from logos.events.values import as_text
from logos.models.hosted import native
from logos.models.hosted.endpoint import Endpoint

EMPTY = "(empty)"  # Providers refuse a blank text.
GO_ON = "Continue."  # They also want the user's side to speak first, last, and between two replies.


def translate(messages: Sequence[Message], endpoint: Endpoint, model: Model) -> tuple[list[str], list[ai.ModelMessage]]:
    """The instructions and the turns."""
    opening = list(itertools.takewhile(lambda message: message.role == "system", messages))
    translation = Translation(endpoint, model)
    for message in messages[len(opening) :]:
        translation.add(message)
    translation.end_request()
    return [message.text for message in opening if message.text.strip()], translation.turns


class Translation:
    def __init__(self, endpoint: Endpoint, model: Model) -> None:
        self.endpoint, self.system = endpoint, model.system
        self.turns: list[ai.ModelMessage] = []
        self.request: list[ai.ModelRequestPart] = []
        self.ids: dict[str, str] = {}  # From the runtime's id of a call to the one that is sent.
        self.taken: set[str] = set()

    def add(self, message: Message) -> None:
        if message.role == "assistant":
            if response := self._response(message):
                self.end_request()
                self.turns.append(response)
        elif message.role == "tool":
            self.request += [self._result(p, message) for p in message.parts if isinstance(p, ToolResult)]
        elif message.role == "user" or message.text.strip():
            # A late system message is the user's too. Providers refuse it, or move it to the cached start.
            self.request.append(ai.UserPromptPart(self._content(message)))

    def end_request(self) -> None:
        self.turns.append(ai.ModelRequest(self.request or [ai.UserPromptPart(GO_ON)]))
        self.request = []

    def _response(self, message: Message) -> ai.ModelResponse | None:
        origin = self.endpoint.name
        text = message.text if message.text.strip() else ""
        if not (text or message.calls):
            return None
        records = [native.record_of(call, origin) for call in message.calls]
        calls = [self._call(call, record) for call, record in zip(message.calls, records, strict=True)]
        layout = native.layout_of(message, origin)
        if layout is None:
            return ai.ModelResponse([ai.TextPart(text), *calls] if text else calls, provider_name=self.system)
        slotted = {record.slot: call for call, record in zip(calls, records, strict=True) if record}
        linked = self.endpoint.wire == "responses"
        parts = list(native.restore(layout, message.text, slotted, self.system, linked))
        placed = {id(part) for part in parts}
        parts += [call for call in calls if id(call) not in placed]
        return ai.ModelResponse(parts, provider_name=self.system, provider_details=layout.details)

    def _call(self, call: ToolCall, record: native.CallRecord | None) -> ai.ToolCallPart:
        # A model may have signed its own id, or need its shape. But many servers use an id again.
        sent = record.id if record and record.id and record.id not in self.taken else call.id
        while sent in self.taken:
            sent += "_"
        self.taken.add(sent)
        self.ids[call.id] = sent
        return ai.ToolCallPart(
            safe_name(call.name),
            call.args if isinstance(call.args, dict) else as_text(call.args),
            sent,
            provider_name=self.system if record else None,
            provider_details=record.details if record else None,
        )

    def _result(self, result: ToolResult, message: Message) -> ai.ToolReturnPart:
        return ai.ToolReturnPart(
            safe_name(result.name),
            self._content(message),
            self.ids.get(result.id, result.id),
            outcome="failed" if result.error else "success",
        )

    def _content(self, message: Message) -> str | list[str | ai.BinaryContent]:
        items: list[str | ai.BinaryContent] = []
        for part in message.parts:
            if isinstance(part, Attachment):
                items += [f"[The file {part.name}:]"] if isinstance(part, File) else []
                items.append(ai.BinaryContent(base64.b64decode(part.data), media_type=part.media_type))
            elif isinstance(part, Text | ToolResult) and part.text.strip():
                items.append(part.text)
        texts = [item for item in items if isinstance(item, str)]
        return items if len(texts) < len(items) else "\n".join(texts) or EMPTY  # Some servers take no list.


def safe_name(name: str) -> str:
    """A model can call a tool by a name that no provider would accept back."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"
