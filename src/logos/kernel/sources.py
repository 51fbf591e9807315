"""The texts that a session has been given, indexed by word, each under how far it can be trusted."""

import re
from decimal import Decimal
from typing import Any, Final, Literal

from logos.events.values import UNSPACED, leaves

Trust = Literal["said", "trusted", "untrusted"]  # What a person or the application has `said` is trusted too.

MAX_CHARS: Final = 1_000_000  # Of one event. What lies beyond accounts for nothing.
CANDIDATES: Final = 20  # Of the texts that have a phrase's rarest word, the newest so many are read.
SHORT: Final = 2  # Characters. So short a value turns up by chance in any result.
BREAKS: Final = rf'\s"`()\[\]{{}}<>|;“”«»、。，{UNSPACED}'  # noqa: RUF001
BEFORE, AFTER = "'*$€£¥#:=", "'*.:!?%="  # Marks that cling to a word and are no part of it.
CHUNK: Final = re.compile(rf"(?:[^{BREAKS},]+|(?<=\d),(?=\d{{3}}))+|[{UNSPACED}]+")
OPENS: Final = re.compile(rf"(?:^|[{BREAKS}]|(?<!\d),)[{BEFORE}]*\Z")
CLOSES: Final = re.compile(rf"[{AFTER}]*(?:\Z|[{BREAKS}]|,(?!\d))")
NUMBER: Final = re.compile(r"-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,30})(?:\.\d{1,30})?")
LOWER: Final = {code: code + 32 for code in range(65, 91)}  # Only ASCII, since other letters fold onto look-alikes.


def lowered(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(LOWER)


def number(text: str) -> str:
    return text if text.isdigit() else f"{Decimal(text.replace(',', '')).normalize():f}"


def words(text: str) -> set[str]:
    """An address, a path or an id is one word, so that no part of it is found by itself."""
    found = {chunk.lstrip(BEFORE).rstrip(AFTER) for chunk in set(CHUNK.findall(text))} - {""}
    return found | {number(word) for word in found if word[0] in "-0123456789" and NUMBER.fullmatch(word)}


def text_of(value: Any) -> str:
    text = value if isinstance(value, str) else "\n".join(map(str, leaves(value)))
    return lowered(text[:MAX_CHARS])


def stands_in(phrase: str, text: str) -> bool:
    at = text.find(phrase)
    while at >= 0 and not (OPENS.search(text, max(0, at - 8), at) and CLOSES.match(text, at + len(phrase))):
        at = text.find(phrase, at + 1)
    return at >= 0


class Sources:
    """`seq` is the last event that has been taken in, and `tainted` the last of those that had outside text."""

    def __init__(self) -> None:
        self.seq = self.tainted = 0
        self.outer: set[int] = set()  # The calls that have made calls of their own.
        self._texts: list[tuple[int, str]] = []
        self._places: dict[Trust, dict[str, list[int]]] = {"said": {}, "trusted": {}, "untrusted": {}}
        self._unread: list[tuple[int, str]] = []  # Outside text is searched only to explain a doubt, which is rare.

    def add(self, trust: Trust, seq: int, value: Any) -> None:
        if trust == "untrusted":
            self._unread.append((seq, text_of(value)))
        else:
            self._index(trust, seq, text_of(value))

    def _index(self, trust: Trust, seq: int, text: str) -> None:
        places, place = self._places[trust], len(self._texts)
        self._texts.append((seq, text))
        for word in words(text):
            places.setdefault(word, []).append(place)

    def find(self, trust: Trust, value: str | float) -> int:
        """The last event of this trust in which a value stands whole, or 0."""
        if trust == "untrusted":
            for seq, text in self._unread:
                self._index(trust, seq, text)
            self._unread = []
        phrase, places = lowered(value.strip()) if isinstance(value, str) else number(str(value)), self._places[trust]
        if trust == "trusted" and len(phrase) <= SHORT:
            return 0
        if phrase in places:
            return self._texts[places[phrase][-1]][0]
        rarest = min((places.get(word, []) for word in words(phrase)), key=len, default=[])
        texts = map(self._texts.__getitem__, reversed(rarest[-CANDIDATES:]))
        return next((seq for seq, text in texts if stands_in(phrase, text)), 0)
