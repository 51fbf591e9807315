"""Text as people save it: any encoding, with or without a byte order mark, and any line ends."""

import contextlib
import re
from dataclasses import dataclass
from typing import Self

from logos.events.decoding import BOM, encoding_of, plain

LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"


@dataclass(frozen=True)
class TextFile:
    """A file's characters exactly as stored, and the encoding that turns them back into its bytes."""

    stored: str = ""
    encoding: str = "utf-8"

    @classmethod
    def decode(cls, raw: bytes) -> Self | None:
        """None if the bytes are not text."""
        if encoding := encoding_of(raw):
            with contextlib.suppress(UnicodeError):
                stored = raw.decode(encoding)
                if stored.encode(encoding) == raw:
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
