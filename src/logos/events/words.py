"""Text as every index sees it, so that both stores and recall agree on what a word is."""

import re
import threading
import unicodedata
from typing import Final

import Stemmer

from logos.events.values import UNSPACED

WORD_CHARS: Final = 200
LATIN: Final = "0-9a-z\u00df-\u02af"
WORD: Final = re.compile(f"[{LATIN}]+|[{UNSPACED}]|[^ {LATIN}{UNSPACED}]+")
# Marks that writers may leave out: accents, Hebrew and Arabic vowels, and variation selectors.
OPTIONAL: Final = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_stemmers = threading.local()  # A stemmer must not be shared between threads.


class Plain(dict[int, str]):
    """For `str.translate`: each character without its case, width or accent, or a space if it is no part of a word."""

    def __missing__(self, code: int) -> str:
        kind, bare = unicodedata.category(chr(code)), unicodedata.normalize("NFKD", chr(code)).casefold()
        if kind == "Nd":
            plain = str(int(chr(code)))
        elif kind[0] in "LM":
            plain = OPTIONAL.sub("", bare).replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
        elif kind == "Cf" and chr(code) != "\N{ZERO WIDTH SPACE}":  # Unseen, as a soft hyphen is.
            plain = ""
        else:
            plain = f" {bare} " if kind[0] == "N" and bare.isalnum() else " "
        self[code] = plain
        return plain


PLAIN: Final = Plain()


def cut(text: str) -> list[str]:
    """A text's words. One ends where its script does, and each character of an unspaced script counts as one."""
    return [word[:WORD_CHARS] for word in WORD.findall(unicodedata.normalize("NFC", text.translate(PLAIN)))]


def stems(words: list[str]) -> list[str]:
    if not hasattr(_stemmers, "english"):
        _stemmers.english = Stemmer.Stemmer("english")
    found: list[str] = _stemmers.english.stemWords(words)
    return found
