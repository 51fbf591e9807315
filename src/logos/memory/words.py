"""Text as the index sees it: passages, their terms and their speaker."""

import itertools
import re
from collections.abc import Iterator
from typing import Final

from logos.events.values import UNSPACED
from logos.events.words import cut, stems

PASSAGE_CHARS: Final = 700  # The embedder reads about this much, and a short message stays whole.
TERM_CHARS: Final = 64
BREAKS: Final = ("\n\n", "\n", "\\n", ". ", "。", "},", ",", "、", " ")
CHARACTER: Final = re.compile(f"[{UNSPACED}]")
IDEOGRAPH: Final = re.compile("[\u3400-\u9fff\U00020000-\U0003ffff]")
LAST_WORD: Final = re.compile(rf"[^\W_{UNSPACED}]{{0,{TERM_CHARS}}}\Z")
LABEL: Final = re.compile(r"(?:[\[(][^\])\n]{1,60}[\])] )?(\w[\w.'-]{0,30}(?: [A-Z][\w.'-]{0,30})?): ")
COMMON: Final = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be been but by can could did do does for from had has have he her him his how i if in
        into is it its me my no not of on or our s she so such t that the their them then there these they this to
        was we were what when where which who whom why will with would you your""",
    )
)


def terms(text: str) -> list[str]:
    """The stems of a text's words. Scripts that have no spaces give pairs of characters, and each ideograph too."""
    found = []
    for piece in [text] if text.isascii() else text.split():
        for is_unspaced, group in itertools.groupby(cut(piece), lambda word: bool(CHARACTER.match(word))):
            if is_unspaced and len(run := "".join(group)) > 1:
                found += [*(run[at : at + 2] for at in range(len(run) - 1)), *IDEOGRAPH.findall(run)]
            elif is_unspaced:
                found.append(run)
            else:
                found += [word[:TERM_CHARS] for word in group if word not in COMMON]
    return stems(found)


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Cut a text into passages at the strongest break that is near, losing nothing."""
    start = 0
    while len(text) - start > PASSAGE_CHARS:
        end = start + PASSAGE_CHARS
        for mark in BREAKS:
            if (at := text.rfind(mark, start + PASSAGE_CHARS // 2, end)) >= 0:
                end = at + len(mark)
                break
        else:  # At least not inside a word or a number.
            end -= len(LAST_WORD.findall(text, end - TERM_CHARS, end)[0])
        yield start, end
        start = end
    if start < len(text):
        yield start, len(text)


def speaker(text: str) -> tuple[str, str]:
    """The name in "Name: words", if there is one, and the words."""
    match = LABEL.match(text)
    return (match[1], text[match.end() :]) if match else ("", text)
