"""The middle of a very long entry is not indexed. It is fetched from the log when `recall` reads or searches it."""

import asyncio
import math
import unicodedata
from collections import Counter, defaultdict
from typing import Final

from logos.events.words import PLAIN, cut
from logos.memory import words
from logos.memory.index import Gap, Passage
from logos.memory.ranking import MAX_TERMS, Ranked
from logos.tools import Call, query

PAGE_CHARS: Final = 2**22
MARGIN_CHARS: Final = 200  # Pages overlap, so that no word is lost where one ends.
ALIKE: Final = 6  # Passages that are kept of those with the same words of the question.
STEP: Final = 0.5  # What each passage scores less than the one before, so that these do not crowd out all others.


async def fetch(call: Call, gap: Gap, start: int, end: int) -> Passage:
    text = await query(call, "text", seq=gap.before.seq, start=start, end=end)
    return gap.before._replace(start=start, text=text, terms="", hash="")


async def read(call: Call, gaps: list[Gap], first: int, offset: int, room: int) -> list[Passage]:
    """What a reading of `room` characters may need, if it begins at `offset` in the entry `first`."""
    found = []
    for gap in gaps:
        begins = offset if gap.before.seq == first else 0
        if (start := max(gap.start, begins)) < (end := min(gap.end, begins + room)):
            found.append(await fetch(call, gap, start, end))
    return found


async def search(call: Call, gaps: list[Gap], text: str, indexed: list[Ranked]) -> list[Ranked]:
    """The passages with the rarest words of a question, scored beside the best of those that are indexed."""
    scan = Scan(text)
    for gap in gaps:
        for start in range(gap.start, gap.end, PAGE_CHARS):
            page = await fetch(call, gap, start - MARGIN_CHARS, min(start + PAGE_CHARS, gap.end) + MARGIN_CHARS)
            await asyncio.to_thread(scan.take, page)
    found = [(scan.weight(terms), passage) for terms, passages in scan.found.items() for passage in passages]
    if not found:
        return []
    best = max((scan.weight(scan.terms_in(hit.passage.text)) for hit in indexed), default=0.0)
    level = max((hit.score for hit in indexed), default=0.0) - best
    found.sort(key=lambda pair: -pair[0])
    return [Ranked(passage, level + weight - STEP * rank, True, True) for rank, (weight, passage) in enumerate(found)]


class Scan:
    """Cutting text into terms is slow, so that is done only for passages that hold the letters of one."""

    def __init__(self, question: str) -> None:
        self.found: dict[frozenset[str], list[Passage]] = defaultdict(list)
        self._phrase, self._counts, self._size = question.lower(), Counter[str](), 0
        self._terms = frozenset(list(dict.fromkeys(words.terms(question)))[:MAX_TERMS])
        # A stem may end in a letter that its word lacks, as those of "happy" and "making" do.
        self._letters = {(term[:-1] if len(term) > 3 and term[-1] in "ie" else term, term) for term in self._terms}
        self._letters |= {(word, term) for word in cut(question) for term in self._terms & {*words.terms(word)}}

    def take(self, page: Passage) -> None:
        for start, end in words.spans(page.text):
            text = page.text[start:end]
            plain = text.lower() if text.isascii() else unicodedata.normalize("NFC", text.translate(PLAIN))
            terms = frozenset(term for letters, term in self._letters if letters in plain)
            terms = terms and terms | self._whole(text)
            if terms and len(self.found[terms]) < ALIKE:
                terms = self.terms_in(text)
                if terms and len(self.found[terms]) < ALIKE:
                    self.found[terms].append(page._replace(start=page.start + start, text=text, hash=text))
            self._counts.update(terms)
            self._size += 1

    def _whole(self, text: str) -> set[str]:
        """The question word for word counts as one more term."""
        return {""} if len(self._terms) > 1 and self._phrase in text.lower() else set()

    def terms_in(self, text: str) -> frozenset[str]:
        terms = self._terms.intersection(words.terms(text))
        return terms and terms | self._whole(text)

    def weight(self, terms: frozenset[str]) -> float:
        return sum(math.log(1 + self._size / (1 + self._counts[term])) for term in terms)
