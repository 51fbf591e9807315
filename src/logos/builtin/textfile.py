"""Text as people save it: any encoding, with or without a byte order mark, and any line ends."""

import contextlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Self

from logos.events.decoding import BOM, encoding_of, is_damaged_utf8, plain
from logos.events.values import clean

LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
STRAYS = "surrogateescape"  # A few wrong bytes in UTF-8 are carried along, since a code page would garble the rest.


@dataclass(frozen=True)
class TextFile:
    """A file's characters exactly as stored, and the encoding that turns them back into its bytes."""

    stored: str = ""
    encoding: str = "utf-8"

    @classmethod
    def decode(cls, raw: bytes) -> Self | None:
        """None if the bytes are not text."""
        encoding = encoding_of(raw)
        if encoding != "utf-8" and b"\0" not in raw and is_damaged_utf8(raw):
            return cls(raw.decode(errors=STRAYS))
        if encoding:
            with contextlib.suppress(UnicodeError):
                stored = raw.decode(encoding)
                if stored.encode(encoding) == raw:
                    return cls(stored, encoding)
        return None

    @property
    def text(self) -> str:
        """What the same file would hold if it had been saved plainly."""
        return plain(clean(self.stored).removeprefix(BOM))

    @property
    def is_doubtful(self) -> bool:
        """The rarer code pages are easily taken for one another."""
        return not self.encoding.startswith("utf") and self.encoding != "cp1252"

    @property
    def newline(self) -> str:
        pairs = self.stored.count("\r\n")
        counts = {"\n": self.stored.count("\n") - pairs, "\r\n": pairs, "\r": self.stored.count("\r") - pairs}
        return max(counts, key=counts.__getitem__)

    def find(self, text: str) -> list[tuple[int, int]]:
        """The spans of `stored` that read as `text`. A lone one comes with another that overlaps it, if any does."""
        pattern = re.compile(spellings(text))
        spans = [match.span() for match in pattern.finditer(self.stored)]
        if len(spans) == 1 and (other := pattern.search(self.stored, spans[0][0] + 1)):
            spans.append(other.span())
        return spans

    def splice(self, span: tuple[int, int], text: str) -> bytes:
        """The file with `text` in place of a span. Every other byte stays as it is."""
        if self.newline != "\n":
            text = plain(text).replace("\n", self.newline)
        return (self.stored[: span[0]] + text + self.stored[span[1] :]).encode(self.encoding, STRAYS)

    def rewrite(self, text: str) -> bytes:
        """`text`, saved the way that this file was."""
        return self.splice((int(self.stored.startswith(BOM)), len(self.stored)), text)


def spellings(text: str) -> str:
    """A pattern for what reads as `text`: with any line ends, and with accents joined to their letters or apart."""
    forms = dict.fromkeys([text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))])
    return "|".join(LINE_END.join(map(re.escape, plain(form).split("\n"))) for form in forms)
