"""The messages that a model sees, derived from the log. A request is logged as a reference to them."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Final

from logos.events.event import Event, Type
from logos.events.messages import Image, Message, Native, Part, Text, ToolCall, ToolResult
from logos.events.values import as_text, clip, encode
from logos.kernel.journal import Journal
from logos.kernel.roster import Roster

TYPES: Final = frozenset(
    {Type.MESSAGE_RECEIVED, Type.MESSAGE_ADDED, Type.CALL_REQUESTED, Type.CALL_FINISHED, Type.GATE_REVIEWED}
)
IMAGE_CHARS: Final = 4000  # Providers charge about a thousand tokens for a picture.

Hidden = Sequence[Sequence[int]]
"""Ranges of seqs, first and last, that an undo took out of the conversation."""


def opening(roster: Roster) -> list[Message]:
    instructions = roster.settings.instructions
    return [Message("system", (Text(instructions),))] if instructions else []


def messages(log: Journal, first: int, last: int, hidden: Hidden, roster: Roster) -> list[Message]:
    """The messages that the events from `first` to `last` add. Model requests are the only safe boundaries."""
    # A window in tokens, taken as characters, lets one result fill about a quarter of it.
    limit = min((model.window for model in roster.models.values() if model.window), default=0)
    found: list[Message] = []
    step = Step(limit)
    for event in log.between(first, last, TYPES):
        data, kind = event.data, event.data.get("kind")
        if "caller" in data:
            continue
        if event.type == Type.CALL_REQUESTED and kind == "model":
            found += step.messages()
            step = Step(limit)
        elif event.type == Type.GATE_REVIEWED:
            step.reviews[data["of"]] = event
        elif event.type == Type.CALL_FINISHED and kind == "tool":
            step.results[data["call"]] = event
        elif hidden and any(low <= seq <= high for low, high in hidden for seq in (event.seq, data.get("call", 0))):
            continue
        elif kind == "model":
            step.reply = event
        elif kind == "tool":
            step.calls.append(event)
        elif kind is None:
            step.said.append(event)
    return found + step.messages()


class Step:
    """What follows one model request: the reply, its calls' results in order, then whatever was said meanwhile."""

    __slots__ = ("calls", "limit", "reply", "results", "reviews", "said")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.reply: Event | None = None
        self.calls: list[Event] = []
        self.results: dict[int, Event] = {}
        self.reviews: dict[int, Event] = {}
        self.said: list[Event] = []

    def messages(self) -> list[Message]:
        found = self._exchange(self.reply) if self.reply else []
        for event in sorted(self.said, key=lambda event: -event.data.get("priority", 0)):
            text = event.content["text"]
            found.append(Message("user", (Text(text), *images(event.content))))
        return found

    def _exchange(self, reply: Event) -> list[Message]:
        content = reply.content
        parts: list[Part] = []
        if text := content.get("text") or ("partial" in content and f"{content['partial']}\n[cut short]"):
            parts.append(Text(text))
        results = []
        for asked, made in zip(self.calls, content.get("calls", ()), strict=False):
            call = ToolCall(made["name"], made.get("args", {}), f"call_{asked.data['number']}", made.get("native"))
            parts.append(call)
            if asked.seq in self.results:  # Only a critic looks at a step before it is over.
                results.append(self._result(call, self.results[asked.seq]))
        if not parts:
            return []
        if native := content.get("native"):
            parts.append(Native(native["origin"], native["data"]))
        review = self.reviews.get(reply.seq)
        if review and review.data["action"] != "allow":
            ask = "Answer again." if review.data["action"] == "revise" else "It was not given to the user."
            results.append(Message("user", (Text(f"Your answer was not accepted. {review.content['why']} {ask}"),)))
        return [Message("assistant", tuple(parts)), *results]

    def _result(self, call: ToolCall, event: Event) -> Message:
        content, failed = event.content, event.data["status"] != "ok"
        text = content["error"] if failed else as_text(content["value"])
        if self.limit:
            text = clip(text, self.limit)
        review = self.reviews.get(event.seq)
        if review and review.data["action"] == "deny":
            text, content, failed = (
                f"The call ran, but its result is withheld. {review.content['why']}",
                {},
                True,
            )
        elif review and review.data["action"] == "revise":
            text, failed = f"{text}\n\nDo not rely on this result. {review.content['why']}", True
        return Message("tool", (ToolResult(call.id, call.name, text, failed), *images(content)))


def images(content: dict[str, Any]) -> list[Image]:
    return [Image(image["media_type"], image["data"]) for image in content.get("images", ())]


def extend(digest: str, added: list[Message]) -> tuple[str, int]:
    """The hash of a request that grew by these messages, and their size in characters."""
    state, chars = bytes.fromhex(digest), 0
    for message in added:
        encoded = encode(message)
        state = sha256(state + encoded).digest()[:16]
        chars += len(encoded)
        for part in message.parts:
            if type(part) is Image:
                chars += IMAGE_CHARS - len(part.data)
            elif type(part) is Native:
                chars -= len(encode(part))
    return state.hex(), chars


def seed(request: Any) -> tuple[str, int]:
    """The hash and size of a request before its first message: its tools and output schema."""
    encoded = encode(request)
    return sha256(encoded).digest()[:16].hex(), len(encoded)
