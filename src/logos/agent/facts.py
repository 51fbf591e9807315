"""What a person's message says that is worth keeping, by rules for plain English statements. No model is needed."""

import itertools
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from logos.events.paging import Kind

READ_CHARS: Final = 20_000
SENTENCE_CHARS: Final = 300
MOST: Final = 20  # From one message.
QUOTED: Final = re.compile(r'```.*?(?:```|\Z)|^\s*>[^\n]*|^"[^"]*"\s*$', re.DOTALL | re.MULTILINE)
BREAK: Final = re.compile(r"(?<=[.!?;])\s+|\n|,? (?:and|but) (?=(?:I|my|we|our)\b)|, (?=(?:I|my)\b)")
PREAMBLE: Final = re.compile(
    r"(?:(?:hi|hello|hey|oh|ok|okay|also|actually|and|but|so|well|now|btw|by the way|fyi|update|correction|please"
    r"|for the record|just so you know|last \w+|yesterday|recently)\b[,:!]? )*",
    re.IGNORECASE,
)
ASKED: Final = re.compile(r"(?:remember|note|keep in mind|don't forget)(?: that|:|,| (?=I|my|our|we|the)) ?", re.I)
PASSING: Final = re.compile(
    r"(?:I|we)(?:'d| would| will|'ll| want| need| wonder| think| guess| mean| see| get| got| tried| just want| can"
    r"| could| said| asked| meant| forg[oe]t| (?:don't|do not) (?:know|think|understand|remember|see)"
    r"| have (?:a question|to)"
    r"|(?:'m| am|'re| are) (?:trying|looking|getting|asking|wondering|going|sorry|not sure|done|back|here))\b",
    re.IGNORECASE,
)
WHO: Final = r"(?P<who>I|we|(?:my|our) [\w'-]+(?: [\w'-]+)??)"
LATELY: Final = r"(?:'m|'ve|'re|'s| am| is| are| have| has| now| just| recently| currently| still| no longer| don't)*"

# The first that matches says what a statement is about. Of two about the same thing, the newer holds.
TOPICS: Final[list[tuple[str, Kind, str]]] = [
    (
        rf"{WHO}{LATELY} (?:(?:lives?|living|based|resides?|settled) in|(?:moved|relocated)(?: \w+){{0,3}} to) ",
        "fact",
        "home",
    ),
    (rf"{WHO}{LATELY} (?:works?|working|started(?: working)?) (?:at|for) ", "fact", "employer"),
    (rf"{WHO}{LATELY} (?:works?|working) as ", "fact", "job"),
    (rf"{WHO}{LATELY} (?:turned \d+|\d+ years old)\b", "fact", "age"),
    (r"(?:call me|I(?:'m| am) called|I go by|my name(?:'s| is)) ", "fact", "name"),
    (
        rf"{WHO}{LATELY}(?: do not| really)? (?:likes?|loves?|enjoys?|hates?|dislikes?) "
        r"(?P<what>.+?)(?: any ?more| now)?\W*$",
        "preference",
        "taste",
    ),
    (r"(?:my|our) (?:new )?(?:favou?rite|preferred) (?P<what>[\w -]+?) (?:is|are) ", "preference", "favourite"),
    (r"(?:I|we)(?: now| always| usually)? prefer |always |never |from now on\b", "preference", ""),
]
RULES: Final = [(re.compile(pattern, re.IGNORECASE), kind, topic) for pattern, kind, topic in TOPICS]
VALUE: Final = re.compile(
    r"(?i:(?P<owner>my|our|the) (?:new |current )?(?P<what>[\w' -]{1,50}?) (?:is|are|has changed to|changed to)"
    r"(?: now| on| at| in)* )(?:(?P<number>\S*\d)|[A-Z\"'`]|\S+@)"
)
PERSONAL: Final = re.compile(r"(?:I|I'm|I've|my|we|we're|our) \S+", re.IGNORECASE)


class Statement(NamedTuple):
    kind: Kind
    text: str
    about: str = ""


def statements(message: str) -> Iterator[Statement]:
    return itertools.islice(dict.fromkeys(candidates(message)), MOST)


def candidates(message: str) -> Iterator[Statement]:
    """Questions, requests, quotations and code say nothing about the speaker, and are passed over."""
    for sentence in BREAK.split(QUOTED.sub("\n", message[:READ_CHARS].replace("\u2019", "'"))):
        text = " ".join(sentence.split())
        if len(text) > SENTENCE_CHARS or text.endswith(("?", ":")):
            continue
        whole, text = text, PREAMBLE.sub("", text, 1)
        if asked := ASKED.match(text):
            whole = text = text[asked.end() :]
        found = classify(text)
        if found.about or found.kind == "preference" or (asked and text) or is_personal(text):
            yield found._replace(text=whole if re.match("(?i)last|yesterday", whole) else text)


def is_personal(text: str) -> bool:
    return bool(PERSONAL.match(text)) and not PASSING.match(text)


def classify(text: str) -> Statement:
    for pattern, kind, topic in RULES:
        if match := pattern.match(text):
            parts = match.groupdict()
            who = parts.get("who", "I").lower().replace("our ", "my ")
            about = f"{'i' if who == 'we' else who}: {topic} {parts.get('what', '').lower()}".strip()
            return Statement(kind, text, about if topic else "")
    if match := VALUE.match(text):  # "My dog is Rex" and "My dog is 5" are both true, hence the shape.
        owner = "the" if match["owner"].lower() == "the" else "my"
        return Statement("fact", text, f"{owner} {match['what'].lower()}: {'number' if match['number'] else 'name'}")
    return Statement("fact", text)


def read(text: str) -> Statement:
    """What a single statement is about, whoever wrote it down."""
    return classify(PREAMBLE.sub("", text.replace("\u2019", "'"), 1))
