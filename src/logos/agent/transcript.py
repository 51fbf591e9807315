"""The messages that a model sees, derived from the log. A request is logged as a reference to them."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any, Final, NamedTuple

from logos.events.abridging import HEAD, KEPT, left_out
from logos.events.event import Event, Type, is_erased
from logos.events.index_keys import index_key
from logos.events.messages import (
    QUOTED,
    REMEMBERED,
    RESULT_DOUBTED,
    RESULT_WITHHELD,
    File,
    Image,
    Message,
    Native,
    Part,
    Text,
    ToolCall,
    ToolResult,
    attachment,
)
from logos.events.values import as_text, clip, encode
from logos.kernel.agent_index import AgentIndex
from logos.kernel.session_log import SessionLog

SAID: Final = (Type.MESSAGE_RECEIVED, Type.MESSAGE_ADDED)
NOTES: Final = (Type.CONTEXT_RECALLED, Type.CONTEXT_REMEMBERED)
TYPES: Final = frozenset({*SAID, *NOTES, Type.CALL_REQUESTED, Type.CALL_FINISHED, Type.GATE_REVIEWED})
IMAGE_CHARS: Final = 4000  # Providers charge about a thousand tokens for a picture.
CALL_CHARS: Final = 48  # Their formats wrap a call in more than ours does.
NOT_AGAIN: Final = "\n[The same call had been made already, and this is its result. It was not made again.]"
EXCLUDED: Final = "[This was taken out of the conversation.]"

Hidden = Sequence[Sequence[int]]
"""Ranges of seqs, first and last, that an undo took out of the conversation."""


class Lens(NamedTuple):
    """How entries are shown. The default shows all of them, whole."""

    hidden: Hidden = ()
    excluded: frozenset[int] = frozenset()
    limit: int = 0  # A result with more characters becomes a preview.
    evicted: int = 0  # The last eviction. It took the notes before it,
    squeeze: int = 0  # and cut every text before it to this many characters, if it had to.
    recall: str = ""  # The tool that reads the rest of a preview.

    def hides(self, seq: int) -> bool:
        return any(low <= seq <= high for low, high in self.hidden)

    def room(self, seq: int, limit: int = 0) -> int:
        """How many characters of an entry are shown, or 0 for all."""
        return min(self.squeeze, limit or self.squeeze) if self.squeeze and seq <= self.evicted else limit

    def preview(self, text: str, seq: int, room: int, missing: int = 0) -> str:
        """`missing` counts what the text lacks already, if it is abridged."""
        if not room or len(text) <= room:
            return text
        head, tail = room - room // 4, room // 4
        handle = f"{self.recall or 'see'} address @{seq}, offset {head}"
        return (
            f"{text[:head]}\n[{len(text) + missing - room:,} characters left out: {handle}]\n{text[len(text) - tail :]}"
        )


class Group(NamedTuple):
    """What stays or goes together: a message, or a reply with its calls' results. `at` is its place in the log."""

    at: int
    entries: list[Event]
    messages: list[Message]


def opening(index: AgentIndex) -> list[Message]:
    instructions = index.instructions
    return [Message("system", (Text(instructions),))] if instructions else []


def user(text: str) -> Message:
    return Message("user", (Text(text),))


def messages(log: SessionLog, first: int, last: int, lens: Lens) -> list[Message]:
    """The messages that the events from `first`, the place of a group, to `last` add."""
    found: list[Message] = []
    for step in steps(log, first, last, lens):
        found += step.exchange(lens)
        if step.notes:  # They come before the message that they are for, so that it has the last word.
            found += [user(text) for event in step.notes if (text := note(log, event, lens))]
        if step.said:
            found += [spoken(e, lens) for e in sorted(step.said, key=lambda e: -e.data.get("priority", 0))]
    return found


def of_driver(log: SessionLog, last: int, lens: Lens, within: int = 0) -> list[Message]:
    """What a driver has told and asked, as a conversation. What its model was really sent is the driver's affair."""
    found: list[Message] = []
    for event in log.between(1, last, TYPES):
        data, content = event.data, event.content
        if data.get("within", 0) != within or lens.hides(event.seq) or event.seq in lens.excluded:
            continue
        if event.type == Type.MESSAGE_ADDED and "caller" in data:
            found = [Message("system", (Text(content["text"]),)), *(m for m in found if m.role != "system")]
        elif event.type in SAID:
            found.append(spoken(event, lens))
        elif event.type == Type.CALL_FINISHED and data["kind"] == "model" and data["status"] == "ok":
            calls = [ToolCall(one["name"], one.get("args", {}), one.get("id", "")) for one in content.get("calls", ())]
            found.append(Message("assistant", (*([Text(content["text"])] if content["text"] else ()), *calls)))
        elif event.type == Type.CALL_FINISHED and data["kind"] == "tool":
            review = log.latest(index_key("review", event.seq)) if "checked" in data else None
            text, failed, shown = outcome(event, review)
            result = ToolResult(log.read(data["call"]).content.get("key", ""), data["name"], text, failed)
            found.append(Message("tool", (result, *images(shown))))
    return found


def groups(log: SessionLog, first: int, last: int, lens: Lens) -> list[Group]:
    """The same without notes, in the order of their places."""
    found = []
    for step in steps(log, first, last, lens):
        if step.reply and (exchange := step.exchange(lens)):
            results = [step.results[call.seq] for call in step.calls if call.seq in step.results]
            found.append(Group(step.reply.data["call"], [step.reply, *results], exchange))
        found += [Group(event.seq, [event], [spoken(event, lens)]) for event in step.said]
    return found


def steps(log: SessionLog, first: int, last: int, lens: Lens) -> list["Step"]:
    found = [step := Step()]
    for event in log.between(first, last, TYPES, abridged=0 < lens.limit < KEPT):
        data, kind = event.data, event.data.get("kind")
        if "caller" in data:
            continue
        if event.type == Type.CALL_REQUESTED and kind == "model":
            if event.seq != first:
                found.append(step := Step())
        elif event.type == Type.GATE_REVIEWED:
            step.reviews[data["of"]] = event
        elif event.type == Type.CALL_FINISHED and kind == "tool":
            step.results[data["call"]] = event
        elif lens.hidden and (lens.hides(event.seq) or lens.hides(data.get("call", 0))):
            continue
        elif kind == "model":
            step.reply = event if data["call"] >= first else None  # A message may have come while it was written.
        elif kind == "tool":
            step.calls.append(event)
        elif event.type in SAID:
            step.said.append(event)
        elif kind is None and event.seq > lens.evicted:
            step.notes.append(event)
    return found


class Step:
    """What follows one model request: the reply, its calls' results in order, then whatever was said meanwhile."""

    __slots__ = ("calls", "notes", "reply", "results", "reviews", "said")

    def __init__(self) -> None:
        self.reply: Event | None = None
        self.calls: list[Event] = []
        self.results: dict[int, Event] = {}
        self.reviews: dict[int, Event] = {}
        self.notes: list[Event] = []
        self.said: list[Event] = []

    def exchange(self, lens: Lens) -> list[Message]:
        if (reply := self.reply) is None:
            return []
        content = reduced(reply, lens) if lens.excluded or lens.squeeze else reply.content
        parts: list[Part] = []
        if text := words(content):
            parts.append(Text(text))
        results = []
        for asked, made in zip(self.calls, content.get("calls", ()), strict=False):
            call = ToolCall(made["name"], made.get("args", {}), f"call_{asked.data['number']}", made.get("native"))
            parts.append(call)
            if asked.seq in self.results:  # Only a critic looks at a step before it is over.
                results.append(self._result(call, self.results[asked.seq], lens))
        if not parts:
            return []
        if native := content.get("native"):
            parts.append(Native(native["origin"], native["data"]))
        review = self.reviews.get(reply.seq)
        if review and review.data["action"] != "allow":
            ask = "Answer again." if review.data["action"] == "revise" else "It was not given to the user."
            results.append(user(f"Your answer was not accepted. {review.content['why']} {ask}"))
        return [Message("assistant", tuple(parts)), *results]

    def _result(self, call: ToolCall, event: Event, lens: Lens) -> Message:
        if event.seq in lens.excluded:
            return Message("tool", (ToolResult(call.id, call.name, EXCLUDED, event.data["status"] != "ok"),))
        text, failed, content = outcome(event, self.reviews.get(event.seq))
        if lens.limit or lens.squeeze:
            text = lens.preview(text, event.seq, lens.room(event.seq, lens.limit), left_out(content))
        pictures = images(content, lens.room(event.seq)) if "images" in content else ()
        return Message("tool", (ToolResult(call.id, call.name, text, failed), *pictures))


def words(reply: dict[str, Any]) -> str:
    return reply.get("text") or (f"{reply['partial']}\n[cut short]" if "partial" in reply else "")


def reduced(reply: Event, lens: Lens) -> dict[str, Any]:
    """A reply's content, excluded or cut short. It keeps its calls, since their results need them."""
    content: dict[str, Any] = reply.content
    calls = content.get("calls", ())
    if reply.seq in lens.excluded:
        return {"text": EXCLUDED, "calls": [{"name": call["name"]} for call in calls]}
    if not (room := lens.room(reply.seq)):
        return content

    def short(value: Any) -> Any:
        return clip(text, room) if len(text := as_text(value)) > room else value

    def short_args(args: Any) -> Any:
        return {key: short(value) for key, value in args.items()} if isinstance(args, dict) else short(args)

    text = lens.preview(words(content), reply.seq, room)
    return content | {"text": text, "calls": [call | {"args": short_args(call.get("args", {}))} for call in calls]}


def outcome(result: Event, review: Event | None) -> tuple[str, bool, dict[str, Any]]:
    """A result as the checks let the model have it: its text, whether it failed, and what holds its images."""
    content, failed = result.content, result.data["status"] != "ok"
    text = content["error"] if failed else as_text(content["value"]) + NOT_AGAIN * ("told" in result.data)
    if "edited" in content:
        text = f"{edit_note(content['edited'])}\n{text}"
    if review and review.data["action"] == "deny":
        return f"{RESULT_WITHHELD} {review.content['why']}", True, {}
    if review and review.data["action"] == "revise":
        return f"{text}\n\n{RESULT_DOUBTED} {review.content['why']}", True, content
    return text, failed, content


def edit_note(args: Any) -> str:
    return f"[The person who approved this call changed its arguments to {as_text(args)}.]"


def spoken(event: Event, lens: Lens, room: int | None = None) -> Message:
    if event.seq in lens.excluded:
        return user(EXCLUDED)
    room = lens.room(event.seq) if room is None else room
    return Message("user", (Text(lens.preview(event.content["text"], event.seq, room)), *images(event.content, room)))


def images(content: dict[str, Any], room: int = 0) -> list[Part]:
    """The pictures and files that fit."""
    found: list[Part] = []
    taken = 0
    for one in map(attachment, content.get("images", ())):
        if not room or taken + weight(one) <= room:
            found.append(one)
            taken += weight(one)
        elif isinstance(one, File):
            found.append(Text(f"[The file {one.name} is left out, because there is no room for it.]"))
    return found


def weight(one: Image | File) -> int:
    """A page is sent as its text and as a picture."""
    return IMAGE_CHARS * (max(2 * one.pages, 1) if isinstance(one, File) else 1)


# One entry at a time: a message, a reply or a result, whose address is its seq.


def role_of(event: Event) -> str:
    """Nothing for an event that is no entry."""
    if event.type == Type.CALL_FINISHED and "caller" not in event.data:
        return {"model": "assistant", "tool": "tool"}.get(event.data["kind"], "")
    return "user" * (event.type in SAID)


def text_of(log: SessionLog, entry: Event) -> str:
    """The text that an address reads. What a check has withheld stays withheld."""
    text, missing = ends(log, entry)
    return ends(log, log.read(entry.seq))[0] if missing else text


def ends(log: SessionLog, entry: Event) -> tuple[str, int]:
    """The same, as far as an entry that may be abridged has it, and how many characters it lacks after `HEAD`."""
    role, content = role_of(entry), entry.content
    if role == "tool":
        text, _, content = outcome(entry, log.latest(index_key("review", entry.seq)))
        return text, left_out(content)
    calls = [f"{call['name']}({as_text(call.get('args', {}))})" for call in content.get("calls", ())] if role else []
    return "\n".join(filter(None, [words(content), *calls])) if role else "", 0


def length(log: SessionLog, entry: Event) -> int:
    text, missing = ends(log, entry)
    return len(text) + missing


def label(entry: Event) -> str:
    role = role_of(entry)
    return f"[@{entry.seq} {entry.data['name'] if role == 'tool' else role}]"


def piece(log: SessionLog, span: Sequence[int], lens: Lens) -> str:
    """Part of an entry, unless it must not come back."""
    seq, start, end = span
    if seq in lens.excluded or lens.hides(seq) or is_erased(entry := log.skim(seq)):
        return ""
    text, missing = ends(log, entry)
    if not missing or end <= HEAD:
        return text[start:end]
    if start >= HEAD + missing:
        return text[start - missing : end - missing]
    return text_of(log, entry)[start:end]


def joined(spans: Iterable[Sequence[int]]) -> list[list[int]]:
    """In the log's order, with those that touch made one."""
    found: list[list[int]] = []
    for seq, start, end in sorted(map(tuple, spans)):
        if found and found[-1][0] == seq and start <= found[-1][2]:
            found[-1][2] = max(end, found[-1][2])
        else:
            found.append([seq, start, end])
    return found


def excerpts(log: SessionLog, spans: Iterable[Sequence[int]], lens: Lens) -> str:
    lines = [
        f"{label(log.skim(span[0]))} {'...' * bool(span[1])}{text}"
        for span in joined(spans)
        if (text := piece(log, span, lens))
    ]
    return "\n".join([QUOTED, *lines]) if lines else ""


def note(log: SessionLog, event: Event, lens: Lens) -> str:
    """What was brought in for a message. The event names it and holds no copy, which erasing would miss."""
    if event.type == Type.CONTEXT_RECALLED:
        return excerpts(log, event.data["passages"], lens)
    if is_erased(offered := log.read(event.data["of"])):
        return ""
    lines = {memory["id"]: memory["line"] for memory in offered.content["value"]}
    return "\n".join([REMEMBERED, *(lines[id] for id in event.data["memories"])])


def extend(digest: str, added: Iterable[Message]) -> tuple[str, int]:
    """The hash of a request that grew by these messages, and their size in characters."""
    state, chars = bytes.fromhex(digest), 0
    for message in added:
        encoded = encode(message)
        state = sha256(state + encoded).digest()[:16]
        chars += len(encoded)
        for part in message.parts:
            if isinstance(part, Image | File):
                chars += weight(part) - len(part.data)
            elif type(part) is ToolCall:
                chars += CALL_CHARS
            elif type(part) is Native:
                chars -= len(encode(part))
    return state.hex(), chars


def size(some: Iterable[Message]) -> int:
    return extend("", some)[1]


def seed(request: Any) -> tuple[str, int]:
    """The hash and size of a request before its first message: its tools and output schema."""
    encoded = encode(request)
    return sha256(encoded).digest()[:16].hex(), len(encoded)
