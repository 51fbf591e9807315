"""Text as people save it: any encoding, with or without a byte order mark, and any line ends."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

BOM = "\ufeff"
UNICODE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"


@dataclass(frozen=True)
class TextFile:
    """A file's characters exactly as stored, and the encoding that turns them back into its bytes."""

    stored: str = ""
    encoding: str = "utf-8"

    @classmethod
    def decode(cls, raw: bytes) -> Self | None:
        """None if the bytes are not text."""
        for encoding in encodings(raw):
            try:
                stored = raw.decode(encoding)
            except UnicodeError:
                continue
            # Valid UTF-8 is text even with a stray NUL. Any bytes at all are valid in some code page.
            strays = len(stored) // 50 if encoding == "utf-8" else 0
            if stored.count("\0") <= strays and stored.encode(encoding) == raw:
                return cls(stored, encoding)
        return None

    @property
    def text(self) -> str:
        """What the same file would hold if it had been saved plainly."""
        return plain(self.stored.removeprefix(BOM))

    @property
    def newline(self) -> str:
        pairs = self.stored.count("\r\n")
        counts = {"\n": self.stored.count("\n") - pairs, "\r\n": pairs, "\r": self.stored.count("\r") - pairs}
        return max(counts, key=counts.__getitem__)

    def find(self, text: str) -> list[tuple[int, int]]:
        """The spans of `stored` that read as `text`."""
        pattern = LINE_END.join(map(re.escape, plain(text).split("\n")))
        return [match.span() for match in re.finditer(pattern, self.stored)]

    def splice(self, span: tuple[int, int], text: str) -> bytes:
        """The file with `text` in place of a span. Every other byte stays as it is."""
        if self.newline != "\n":
            text = plain(text).replace("\n", self.newline)
        return (self.stored[: span[0]] + text + self.stored[span[1] :]).encode(self.encoding)

    def rewrite(self, text: str) -> bytes:
        """`text`, saved the way that this file was."""
        return self.splice((int(self.stored.startswith(BOM)), len(self.stored)), text)


def plain(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encodings(raw: bytes) -> Iterator[str]:
    """The encodings to try, likeliest first. Each keeps a byte order mark as a character."""
    yield "utf-8"
    yield from (name for name in UNICODE if raw.startswith(BOM.encode(name)))
    from charset_normalizer import from_bytes

    # A few accents fit a dozen code pages equally well, and Western Windows is by far the commonest.
    if len(raw) < 16 or from_bytes(raw, cp_isolation=["cp1252"]):
        yield "cp1252"
    yield from (match.encoding for match in from_bytes(raw))
