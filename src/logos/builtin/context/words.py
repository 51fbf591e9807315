"""Text as the index sees it: passages, their terms and their speaker."""

import re
import threading
import unicodedata
from collections.abc import Iterator
from typing import Final

import Stemmer

PASSAGE_CHARS: Final = 700  # The embedder reads about this much, and a short message stays whole.
TERM_CHARS: Final = 64
BREAKS: Final = ("\n\n", "\n", "\\n", ". ", "},", ",", " ")
UNSPACED: Final = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Japanese, Chinese and Korean.
WORD: Final = re.compile(rf"([{UNSPACED}]+)|[^\W_{UNSPACED}]+")
ACCENT: Final = re.compile("[\u0300-\u036f]")
LABEL: Final = re.compile(r"(?:[\[(][^\])\n]{1,60}[\])] )?(\w[\w.'-]{0,30}(?: [A-Z][\w.'-]{0,30})?): ")
COMMON: Final = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be been but by can could did do does for from had has have he her him his how i if in
        into is it its me my no not of on or our s she so such t that the their them then there these they this to
        was we were what when where which who whom why will with would you your""",
    )
)
_stemmers = threading.local()  # A stemmer must not be shared between threads.


def terms(text: str) -> list[str]:
    """The stems of a text's words. Scripts that have no spaces give pairs of characters."""
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    found = []
    for match in WORD.finditer(text):
        if run := match[1]:
            found += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
        elif match[0] not in COMMON:
            found.append(match[0][:TERM_CHARS])
    if not hasattr(_stemmers, "english"):
        _stemmers.english = Stemmer.Stemmer("english")
    stems: list[str] = _stemmers.english.stemWords(found)
    return stems


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Cut a text into passages at the strongest break that is near, losing nothing."""
    start = 0
    while len(text) - start > PASSAGE_CHARS:
        end = start + PASSAGE_CHARS
        for mark in BREAKS:
            if (at := text.rfind(mark, start + PASSAGE_CHARS // 2, end)) >= 0:
                end = at + len(mark)
                break
        yield start, end
        start = end
    if start < len(text):
        yield start, len(text)


def speaker(text: str) -> tuple[str, str]:
    """The name in "Name: words", if there is one, and the words."""
    match = LABEL.match(text)
    return (match[1], text[match.end() :]) if match else ("", text)
