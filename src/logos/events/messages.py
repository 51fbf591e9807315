"""What a model is sent and what it answers."""

import base64
import contextlib
import itertools
import os
import re
import zlib
from collections.abc import Sequence
from typing import Any, Literal, Self

from msgspec import Struct

from logos.events.decoding import text_of
from logos.events.errors import UsageError

IMAGE_TYPES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}

PDF = "application/pdf"
MAX_FILE_BYTES = 12 * 2**20  # In base64, that still fits the smallest request that a provider allows.

# What the pager's notes begin with. They are sent as the user's, though they ask for nothing.
OUT_OF_VIEW = "[Out of view: the conversation before"
QUOTED = "Quoted from earlier in this conversation, as a record only:"
REMEMBERED = "You remember this from earlier conversations with the user:"

RESULT_WITHHELD = "The call ran, but its result is withheld."
RESULT_DOUBTED = "Do not rely on this result."


class Text(Struct, tag="text", frozen=True, gc=False):
    """The text in a `Message`."""

    text: str


class Image(Struct, tag="image", frozen=True, gc=False):
    """A picture in a prompt or a tool's result. `data` is base64."""

    media_type: str
    data: str

    @classmethod
    def load(cls, source: bytes | str | os.PathLike[str]) -> Self:
        """A PNG, JPEG, GIF or WebP image, from its bytes or its path."""
        if isinstance(source, bytes):
            raw, name = source, "This"
        else:
            with open(source, "rb") as file:
                raw, name = file.read(), os.fspath(source)
        for magic, media_type in IMAGE_TYPES.items():
            if raw.startswith(magic) and (magic != b"RIFF" or raw[8:12] == b"WEBP"):
                return cls(media_type, base64.b64encode(raw).decode())
        raise UsageError(f"{name} is not a PNG, JPEG, GIF or WebP image. Convert it to one of those.")


class File(Struct, tag="file", frozen=True, gc=False):
    """A file in a prompt or a tool's result. `data` is base64, or for `text/plain` the text itself."""

    media_type: str
    data: str
    name: str = "file"
    pages: int = 0  # Of a PDF, by which its tokens are estimated.

    @classmethod
    def load(cls, source: bytes | str | os.PathLike[str], name: str | None = None) -> Self:
        """A PDF, a text file, a picture or any other file, from its bytes or its path."""
        if isinstance(source, bytes):
            raw = source
        else:
            with open(source, "rb") as file:
                raw, name = file.read(MAX_FILE_BYTES + 1), name or os.path.basename(source)
        name = "".join(filter(str.isprintable, name or ""))[:200] or "file"
        if not 0 < len(raw) <= MAX_FILE_BYTES:
            problem = f"is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it" if raw else "is empty. Leave it out"
            raise UsageError(f"{name} {problem}.")
        is_named = name.lower().endswith(".pdf")
        if raw.startswith(b"%PDF-") or (is_named and b"%PDF-" in raw[:1024]):
            return cls(PDF, base64.b64encode(raw).decode(), name, pages_of(raw))
        if is_named:
            raise UsageError(f"{name} is not a PDF. Save it as one, or correct its name.")
        with contextlib.suppress(UsageError):
            image = Image.load(raw)
            return cls(image.media_type, image.data, name)
        with contextlib.suppress(UsageError):
            if "\0" not in (text := text_of(raw, name)):
                return cls("text/plain", text, name)
        import mimetypes

        guess, packing = mimetypes.guess_type(name)
        is_known = guess and not (packing or guess.startswith("text/"))
        return cls(str(guess) if is_known else "application/octet-stream", base64.b64encode(raw).decode(), name)


def pages_of(pdf: bytes) -> int:
    """An estimate. Pages are objects, which may be packed in streams."""
    count = len(re.findall(page := rb"/Type\s*/Page\b", pdf))
    for packed in itertools.islice(re.finditer(rb"/ObjStm\b.{0,300}?stream\r?\n", pdf, re.DOTALL), 500):
        with contextlib.suppress(zlib.error):
            count += len(
                re.findall(page, zlib.decompressobj().decompress(pdf[packed.end() : packed.end() + 2**18], 2**20))
            )
    return max(count, 1)


Attachment = Image | File  # A log keeps both under `images`.
ATTACHED = {"image": {"type", "media_type", "data"}, "file": {"type", "media_type", "data", "name", "pages"}}


def inlined(part: Any) -> Any:
    """A text file is text like any other, so that it is masked, paged, searched and erased as that is."""
    is_text = isinstance(part, File) and part.media_type == "text/plain"
    return f"[The file {part.name}:]\n{part.data}\n[End of {part.name}]" if is_text else part


def attachment(stored: dict[str, Any]) -> Attachment:
    kind, pages = str(stored["media_type"]), stored.get("pages")
    if stored.get("type") != "file" or kind.startswith("image/"):
        return Image(stored["media_type"], stored["data"])
    return File(kind, str(stored["data"]), str(stored.get("name")), max(pages, 0) if isinstance(pages, int) else 0)


def without_images(value: Any, images: list[Any]) -> Any:
    """A normalised value with `[image N]` or `[file N]` in place of each attachment, which goes to `images`."""
    is_attached = isinstance(value, dict) and value.keys() == ATTACHED.get(str(value.get("type")))
    if is_attached and value["media_type"] != "text/plain":
        images.append(value)
        return f"[{value['type']} {len(images)}]"
    if isinstance(value, dict):
        return {key: without_images(item, images) for key, item in value.items()}
    return [without_images(item, images) for item in value] if isinstance(value, list) else value


def value_of(result: dict[str, Any]) -> Any:
    """What a call returned, for code: with its images back in their places."""
    places = {f"[{image.get('type', 'image')} {n}]": image for n, image in enumerate(result.get("images", ()), 1)}

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restore(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restore(item) for item in value]
        return places.get(value, value) if isinstance(value, str) else value

    return restore(result["value"]) if "placed" in result else result.get("value")


class ToolCall(Struct, tag="call", omit_defaults=True, gc=False):
    """A model's request to run a tool. `args` is a string when the model sent something that is not JSON.

    In a history, `id` is made by Logos and unique in the session, whatever the provider sent.
    `native` is the provider's own record of the call, such as its id and signature.
    """

    name: str
    args: Any = {}
    id: str = ""
    native: Any = None


class ToolResult(Struct, tag="result", omit_defaults=True, frozen=True, gc=False):
    """What the `ToolCall` with this `id` returned, as a model is shown it."""

    id: str
    name: str
    text: str
    error: bool = False


class Native(Struct, tag="native", gc=False):
    """Opaque fields of a reply, such as signed reasoning. They go back only to the model named by `origin`."""

    origin: str
    data: Any


Part = Text | Image | File | ToolCall | ToolResult | Native


class Message(Struct, frozen=True, gc=False):
    """One message of a conversation. A `tool` message holds one `ToolResult`, then its images and files."""

    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class Usage(Struct, omit_defaults=True):
    """What one reply cost. `cached` counts the input tokens that came from the provider's cache."""

    input: int = 0
    output: int = 0
    cached: int = 0
    usd: float | None = None


class Reply(Struct, omit_defaults=True):
    """A model's answer: text, tool calls, or both. Without `usage`, Logos estimates it and says so."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    usage: Usage | None = None
    native: Native | None = None


class Offer(Struct, frozen=True):
    """A tool as a model sees it."""

    name: str
    description: str
    schema: dict[str, Any]


class Request(Struct, omit_defaults=True):
    """What a model is given beside the messages. `output` is the JSON Schema of the final answer, if it has one."""

    tools: list[Offer] = []
    output: dict[str, Any] | None = None


Action = Literal["allow", "deny", "ask", "revise"]


class Verdict(Struct, omit_defaults=True, frozen=True, forbid_unknown_fields=True):
    """A check's judgement. The model, or the person who is asked, sees `why`."""

    action: Action
    why: str = ""
    confidence: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.confidence <= 1:
            raise ValueError(f"confidence must be from 0 to 1, not {self.confidence}")

    @classmethod
    def allow(cls, why: str = "", *, confidence: float = 1.0) -> Self:
        return cls("allow", why, confidence)

    @classmethod
    def deny(cls, why: str, *, confidence: float = 1.0) -> Self:
        return cls("deny", why, confidence)

    @classmethod
    def ask(cls, why: str, *, confidence: float = 1.0) -> Self:
        """Let a person decide."""
        return cls("ask", why, confidence)

    @classmethod
    def revise(cls, why: str, *, confidence: float = 1.0) -> Self:
        """Send it back to the model to do again."""
        return cls("revise", why, confidence)
