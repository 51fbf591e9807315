"""Which passages matter to a question: one linear score over words, meaning, neighbours and information."""

import itertools
import math
import operator
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

from logos.events.values import CHARS_PER_TOKEN
from logos.memory import words
from logos.memory.index import POSTINGS, Index, Passage

if TYPE_CHECKING:
    from logos.memory.embeddings import Vectors

Scores = list[float]
Ranges = Sequence[Sequence[int]]  # Of seqs, first and last.

SCORED: Final = 1000  # Passages that get a full score. A larger index is narrowed to about this many first.
REACH: Final = 3  # Neighbours on each side that come with a passage when it is narrowed.
NEAR: Final = (1, 0.7, 0.5)  # What a word counts for, by how many passages away it is.
AROUND: Final = tuple(0.9**away for away in range(9))
TOPIC: Final = 6  # Passages on each side that tell the topic.
MAX_TERMS: Final = 32
RARE_SHARE: Final = 0.03
CLOSE_COSINE: Final = 0.4
TIMELY: Final = re.compile(
    r"\b(ago|last|next|recently|tomorrow|tonight|since|week|weekend|month|years?|\w+day|\d{4}-\d\d-\d\d)\b", re.I
)
ASKS_WHEN: Final = re.compile(r"\s*(when|how long)\b", re.I)

# Fitted to the first three LoCoMo conversations, as log odds that a passage is evidence; see bench/paging.
WEIGHTS: Final = {
    "meaning": 0.6,  # Its cosine with the question.
    "words": 0.37,  # The question's words that are in it or next to it, by rarity.
    "words_around": 0.34,  # The same, over a longer stretch.
    "answers": 0.28,  # It follows a matching question.
    "same_voice": 0.11,  # The turns before last and after next match.
    "topic": 0.37,  # The stretch around it matches.
    "speaker": 2.43,  # The question names who said it.
    "news": 0.65,  # It has words that were not just said.
    "shift": 0.78,  # It means something other than the one before.
    "asks": -0.51,
    "timely": 0.58,  # It says when something happened.
    "when": 1.6,  # And that is what the question asks.
}
# Set by hand, since that data has no use and no bias to the recent.
USE, RECENCY = 0.7, 0.2


class Ranked(NamedTuple):
    passage: Passage
    score: float
    related: bool  # It, or a neighbour, has something to do with the question.
    strong: bool  # It has a rare word of the question, or nearly its meaning.


class Question:
    def __init__(self, index: Index, text: str, embedder: "Callable[[str], Vectors] | None") -> None:
        self.asks_when, self.size = bool(ASKS_WHEN.match(text)), len(index)
        # A speaker's name says whose words to look at. Left in, it would find those who greet them.
        self.named = []
        for name in index.speakers():
            text, count = re.subn(rf"\b{re.escape(name)}(['\u2019]s)?\b", "", text, flags=re.I)
            self.named += [name] * bool(count)
        self.vector = embedder(text) if embedder else None
        terms = list(dict.fromkeys(words.terms(text)))
        if len(terms) > MAX_TERMS:  # A long message says what it wants first or last.
            terms = terms[: MAX_TERMS // 2] + terms[-MAX_TERMS // 2 :]
        self.postings = {term: ids for term in terms if (ids := index.having(term))}

    def frequency(self, term: str) -> float:
        """How many passages have a term. For a common one, that is judged from the newest."""
        ids = self.postings[term]
        return len(ids) if len(ids) < POSTINGS else POSTINGS * self.size / (self.size + 1 - ids[-1])

    def rarity(self, term: str) -> float:
        count = min(self.frequency(term), self.size)
        return math.log(1 + (self.size - count + 0.5) / (count + 0.5))


def narrow(index: Index, question: Question, most: int) -> list[int]:
    """About `most` passages that are worth a score: the best by words, the best by meaning, and their neighbours."""
    if question.size <= most:
        return list(range(1, question.size + 1))
    each = most // (2 * REACH + 1) // (1 if question.vector is None else 2)
    weights, postings = defaultdict[int, float](float), question.postings
    for term, ids in postings.items():
        rarity = question.rarity(term)
        for id in ids:
            weights[id] += rarity
    seeds = [question.size, *sorted(sorted(weights), key=weights.__getitem__)[-each:]]
    rarest = sorted(postings, key=question.frequency)[:3]
    if len(rarest) > 1 and len(postings[rarest[-1]]) == POSTINGS:  # Common words may be rare together.
        seeds += index.having(*rarest, most=each // 4)
    if question.vector is not None:
        seeds += index.nearest(question.vector, each)
    return sorted({id for seed in seeds for id in range(seed - REACH, seed + REACH + 1) if 0 < id <= question.size})


def standard(values: Scores) -> Scores:
    mean = sum(values) / (len(values) or 1)
    spread = math.dist(values, [mean] * len(values)) / math.sqrt(len(values) or 1)
    return [(value - mean) / spread for value in values] if spread > 1e-9 else [0.0] * len(values)


class Neighbours:
    """Passages in a row, with blanks where others are left out, so that a neighbour is a fixed step away."""

    def __init__(self, ids: list[int]) -> None:
        gaps = (min(after - before, len(AROUND)) for before, after in itertools.pairwise(ids))
        self.places = list(itertools.accumulate(gaps, initial=len(AROUND)))

    def blank(self) -> Scores:
        return [0.0] * (self.places[-1] + len(AROUND))

    def lay(self, values: Scores) -> Scores:
        row = self.blank()
        for place, value in zip(self.places, values, strict=True):
            row[place] = value
        return row

    def spread(self, matches: Iterable[dict[int, float]], shares: Sequence[float]) -> Scores:
        """For each passage, the sum over terms of the best match near it."""
        total, steps = self.blank(), [(step, shares[abs(step)]) for step in range(1 - len(shares), len(shares))]
        for match in matches:
            best = self.blank()
            for number, weight in match.items():
                place = self.places[number]
                for step, share in steps:
                    if weight * share > best[place + step]:
                        best[place + step] = weight * share
            total = list(map(operator.add, total, best))
        return [total[place] for place in self.places]


def signals(index: Index, question: Question, passages: list[Passage]) -> tuple[dict[str, Scores], list[bool]]:
    """Each signal for each passage, and whether each is strongly related to the question."""
    ids, count = [passage.id for passage in passages], len(passages)
    neighbours = Neighbours(ids)
    lengths = [passage.terms.count(" ") + 1 for passage in passages]
    usual, rarities = sum(lengths) / count, {term: question.rarity(term) for term in question.postings}
    rare = {term for term in rarities if question.frequency(term) <= max(3, RARE_SHARE * question.size)}
    matches: dict[str, dict[int, float]] = {term: {} for term in rarities}
    own, strong, asked = [0.0] * count, [False] * count, set(rarities)
    for number, passage in enumerate(passages):
        for term in sorted(asked.intersection(passage.terms.split())):
            # BM25 for words that count once.
            weight = matches[term][number] = rarities[term] / (1.72 + 0.48 * lengths[number] / usual)
            own[number] += weight
            strong[number] |= term in rare
    match, meaning, shift = standard(own), [0.0] * count, [0.0] * count
    if question.vector is not None:
        cosines, alike = index.cosines(ids, question.vector)
        known = {number: cosine for number, cosine in enumerate(cosines) if cosine is not None}
        for number, value in zip(known, standard(list(known.values())), strict=True):
            meaning[number] = value
            shift[number] = 0.3 - alike[number] if ids[number - 1] == ids[number] - 1 else 0
            strong[number] |= known[number] > CLOSE_COSINE and value > 2
        if known:
            match = [(by_words + 2 * by_meaning) / 3 for by_words, by_meaning in zip(match, meaning, strict=True)]
    row = neighbours.lay(match)
    questions = neighbours.lay([value * ("?" in passage.text) for value, passage in zip(match, passages, strict=True)])
    timely: Scores = [passage.role != "tool" and bool(TIMELY.search(passage.text)) for passage in passages]
    near = neighbours.spread(matches.values(), NEAR)
    found: dict[str, Scores] = {
        "meaning": meaning,
        "near": near,
        "words": standard(near),
        "words_around": standard(neighbours.spread(matches.values(), AROUND)),
        "answers": [questions[place - 1] for place in neighbours.places],
        "same_voice": [row[place - 2] + row[place + 2] for place in neighbours.places],
        "topic": [sum(row[place - TOPIC : place + TOPIC + 1]) / (2 * TOPIC + 1) for place in neighbours.places],
        "speaker": [question.named == [passage.speaker] for passage in passages],
        "news": [math.log1p(passage.news) for passage in passages],
        "shift": shift,
        "asks": [passage.text.rstrip().endswith("?") for passage in passages],
        "timely": timely,
        "when": timely if question.asks_when else [0.0] * count,
    }
    return found, strong


def rank(
    index: Index, text: str, embedder: "Callable[[str], Vectors] | None", tokens: int = 0, without: Ranges = ()
) -> list[Ranked]:
    """Passages by importance, most first. There are enough of them to fill `tokens`.

    The entries in `without` are not there at all, so they lend their neighbours nothing.
    """
    question = Question(index, text, embedder)
    passages = index.get(narrow(index, question, max(SCORED, tokens // 10)))
    seqs = sorted({passage.seq for passage in passages})
    left_out = {seq for first, last in without for seq in seqs[bisect_left(seqs, first) : bisect_right(seqs, last)]}
    if not (passages := [passage for passage in passages if passage.seq not in left_out]):
        return []
    found, strong = signals(index, question, passages)
    scores = [USE * math.log1p(passage.uses) + RECENCY * passage.id / question.size for passage in passages]
    for name, weight in WEIGHTS.items():
        scores = [score + weight * value for score, value in zip(scores, found[name], strict=True)]
    clues = zip(found["near"], found["meaning"], strong, strict=True)
    related = [near > 0 or meaning > 1 or is_strong for near, meaning, is_strong in clues]
    hits = map(Ranked, passages, scores, related, strong)
    return sorted((hit for hit in hits if not hit.passage.copy), key=lambda hit: -hit.score)


def pack(hits: Iterable[Ranked], tokens: int, label_tokens: int = 0) -> list[Passage]:
    """What is worth most for its size and fits, in that order. Text that is there twice comes once."""
    priced = [(hit, -(-len(hit.passage.text) // CHARS_PER_TOKEN) + label_tokens) for hit in hits]
    taken: dict[str, Passage] = {}
    for hit, cost in sorted(priced, key=lambda pair: math.log(pair[1]) - pair[0].score):
        if cost <= tokens and hit.passage.hash not in taken:
            taken[hit.passage.hash] = hit.passage
            tokens -= cost
    return list(taken.values())
