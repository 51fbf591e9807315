"""Pictures and files as a provider takes them. One that it refuses would fail this request and every later one."""

import base64
import contextlib
import io
import threading
import warnings
from collections import OrderedDict
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import PIL.Image
import PIL.ImageOps

from logos.events.messages import PDF, Attachment, File, Image, Message, Part, Text


class Size(NamedTuple):
    side: int  # In pixels.
    chars: int  # Of base64.


# The strictest of the providers' limits. Gemini takes 20 MB in all, and the rest are Anthropic's.
LARGE, MEDIUM, SMALL = Size(8000, 5_000_000), Size(2000, 1_000_000), Size(2000, 180_000)
MOST_LARGE, MOST, ALL_CHARS = 20, 100, 18_000_000
BATCH = 20  # Old pictures go several at a time, since each time costs the provider's cache.
EVERYWHERE = ("image/png", "image/jpeg")
FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP", "TIFF", "ICO")  # Pillow runs programs for some others.
UNREAD = ("image/heic", "image/heif")  # Gemini can read these, and Pillow cannot.
GEMINI_TYPES = (*EVERYWHERE, "image/webp", *UNREAD)
REMEMBERED = 512

warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)  # At twice that size it is an error.


class Reduction(NamedTuple):
    """How far to give way to a provider that refuses a request."""

    small: bool = False
    dropped: int = 0  # The oldest pictures.

    def next(self, count: int) -> "Reduction | None":
        if self.dropped >= count:
            return None
        return Reduction(True, count - (count - self.dropped) // 2) if self.small else Reduction(True, self.dropped)


class Pictures:
    def __init__(self, types: Collection[str] | None, sees: bool, reads: bool) -> None:
        self._types, self._sees, self._reads = types or EVERYWHERE, sees, reads
        self._fitted: OrderedDict[tuple[bytes, Size], Image | Text | None] = OrderedDict()
        self._steps: OrderedDict[bytes, Reduction] = OrderedDict()
        self._lock = threading.Lock()

    def first_step(self, messages: Sequence[Message]) -> Reduction:
        """Where the last request with these pictures ended up, so that it is not refused again."""
        known = (self._steps.get(key) for key in reversed(chain(messages) if self._steps else []))
        return next(filter(None, known), Reduction())

    def remember(self, messages: Sequence[Message], step: Reduction) -> None:
        self._steps[chain(messages)[-1]] = step
        trim(self._steps)

    def fit(self, messages: Sequence[Message], step: Reduction) -> list[Message]:
        images = images_in(messages)
        over = max(0, len(images) - MOST)
        dropped = max(step.dropped, over + -over % BATCH)
        kept = images[dropped:]
        for size in [SMALL] if step.small else [LARGE, MEDIUM, SMALL][len(kept) > MOST_LARGE :]:
            fitted = [self._fit(one, size) if isinstance(one, Image) else self._file(one) for one in kept]
            if (excess := sum(len(part.data) for part in fitted if isinstance(part, Attachment)) - ALL_CHARS) <= 0:
                break
        for at, part in enumerate(fitted):
            if excess > 0 and isinstance(part, File):
                fitted[at], excess = note("the request has no room for it", part), excess - len(part.data)
        parts = iter([*(note("this model cannot take it", one) for one in images[:dropped]), *fitted])
        return [
            Message(m.role, tuple(next(parts) if isinstance(p, Attachment) else p for p in m.parts)) for m in messages
        ]

    def _file(self, file: File) -> Part:
        if not (self._reads and file.media_type == PDF):
            return note(f"this model cannot read {file.media_type}", file)
        with contextlib.suppress(ValueError):
            if b"%%EOF" in base64.b64decode(file.data, validate=True):
                return file
        return note("it is damaged", file)

    def _fit(self, image: Image, size: Size) -> Part:
        if not self._sees:
            return note("this model cannot take it")
        key = digest(image), size
        with self._lock:
            if key not in self._fitted:
                self._fitted[key] = changed(image, size, EVERYWHERE if size == SMALL else self._types)
            self._fitted.move_to_end(key)
            trim(self._fitted)
            return self._fitted[key] or image


def images_in(messages: Sequence[Message]) -> list[Attachment]:
    return [part for message in messages for part in message.parts if isinstance(part, Attachment)]


def digest(image: Attachment) -> bytes:
    return sha256(f"{image.media_type} {image.data}".encode(errors="replace")).digest()


def chain(messages: Sequence[Message]) -> list[bytes]:
    """For each picture, a hash of it and of all before it."""
    hashes = [b""]
    for image in images_in(messages):
        hashes.append(sha256(hashes[-1] + digest(image)).digest())
    return hashes[1:]


def trim(cache: OrderedDict[Any, Any]) -> None:
    while len(cache) > REMEMBERED:
        cache.popitem(last=False)


def note(why: str, one: Attachment | None = None) -> Text:
    what = f"The file {one.name}" if isinstance(one, File) else "A picture"
    return Text(f"[{what} is left out, because {why}.]")


def changed(image: Image, size: Size, types: Collection[str]) -> Image | Text | None:
    """What to send in a picture's place, or None if it can go as it is."""
    try:
        raw = base64.b64decode(image.data.rpartition(",")[2])  # Some tools give a whole data URL.
        if image.media_type in UNREAD and image.media_type in types and len(image.data) <= size.chars:
            return None
        picture = PIL.Image.open(io.BytesIO(raw), formats=FORMATS)
        is_still = not getattr(picture, "is_animated", False)  # OpenAI refuses the others.
        picture.load()
        same = Image(picture.get_format_mimetype() or "", base64.b64encode(raw).decode())
        if is_still and same.media_type in types and max(picture.size) <= size.side and len(same.data) <= size.chars:
            return None if same == image else same
        return shrunk(picture, size)
    except PIL.Image.DecompressionBombError:
        return note("it is too large to read")
    except Exception:  # Pillow's readers fail in many ways.
        return note("it is damaged, or in a format that this model cannot see")


def shrunk(source: PIL.Image.Image, size: Size) -> Image:
    formats = ["JPEG"] if source.format in ("JPEG", "MPO") else ["PNG", "JPEG"]  # PNG keeps small print sharp.
    picture = PIL.ImageOps.exif_transpose(source)
    if picture.mode.startswith("I;16"):
        picture = picture.point(lambda level: level / 256)
    if picture.has_transparency_data:
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture, side = picture.convert("RGB"), min(size.side, max(picture.size))
    while True:
        picture.thumbnail((side, side))
        for format in formats:
            picture.save(saved := io.BytesIO(), format, quality=85, compress_level=3)
            if len(data := base64.b64encode(saved.getvalue())) <= size.chars:
                return Image(f"image/{format.lower()}", data.decode())
        formats, side = ["JPEG"], int(side * min(0.9, (size.chars / len(data)) ** 0.5))
