"""Differences, in words."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, pairwise, zip_longest
from typing import Any, Final

from logos.events.messages import Message, Request
from logos.events.values import as_text, encode

AROUND: Final = 8  # Words and spaces that are shown on each side of a change.
MOST_CHANGES: Final = 5
MOST_CHARS: Final = 200
MOST_ALIGNED: Final = 4000  # Aligning takes quadratic time, so a longer stretch counts as one change.
ABSENT: Final = object()


def words(before: str, after: str) -> str:
    """Each change with the words around it, as in `refunds [-under-]{+over+} $100`."""
    old, new = (re.findall(r"\w+|\s+|.", text) for text in (before, after))
    changes = []
    for i, j, k, m in islice(edits(old, new), MOST_CHANGES + 1):
        gone, come = short("".join(old[i:j])), short("".join(new[k:m]))
        start, end = short("".join(old[max(0, i - AROUND) : i])), short("".join(old[j : j + AROUND]))
        changes.append(f"{'…' * (i > AROUND)}{start}{gone and f'[-{gone}-]'}{come and f'{{+{come}+}}'}{end}")
        changes[-1] += "…" * (j + AROUND < len(old))
    return " ".join(changes[:MOST_CHANGES]).replace("\n", "\\n") + " (and more)" * (len(changes) > MOST_CHANGES)


def marked(before: str, after: str) -> tuple[list[str], list[str]]:
    """Each text in pieces: what the other has too, and what it lacks, in turn."""
    old, new = (re.findall(r"\w+|\s+|.", text) for text in (before, after))
    cuts: list[tuple[int, int]] = [(0, 0)]
    for i, j, k, m in edits(old, new):
        if cuts[1:] and old[cuts[-1][0] : i] == [" "]:  # A lone space between two changes would only break them up.
            cuts[-1] = j, m
        else:
            cuts += [(i, k), (j, m)]
    pieces = list(pairwise([*cuts, (len(old), len(new))]))
    return ["".join(old[i:j]) for (i, _), (j, _) in pieces], ["".join(new[k:m]) for (_, k), (_, m) in pieces]


def edits(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[int, int, int, int]]:
    """The stretches of `old`, and of `new`, that are not in the other."""
    shorter = min(len(old), len(new))
    start = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    end = next((at for at in range(shorter - start) if old[-1 - at] != new[-1 - at]), shorter - start)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > MOST_ALIGNED:
        yield start, start + len(old), start, start + len(new)
        return
    for tag, i, j, k, m in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            yield start + i, start + j, start + k, start + m


def short(text: str) -> str:
    return text if len(text) <= MOST_CHARS else f"{text[: MOST_CHARS // 2]}…{text[-MOST_CHARS // 2 :]}"


def differences(path: str, before: Any, after: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each place where two JSON values differ, with what each has there."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(f"{path}.{key}".lstrip("."), before.get(key, ABSENT), after.get(key, ABSENT))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for at, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from differences(f"{path}[{at}]", old, new)
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield path, before, after


def values(path: str, before: Any, after: Any) -> Iterator[str]:
    """One line for each of those."""
    for place, *both in differences(path, before, after):
        if all(isinstance(value, str) for value in both):
            yield f"{place}: {words(*both)}"
        else:
            old, new = ("nothing" if value is ABSENT else short(encode(value).decode()) for value in both)
            yield f"{place}: {old} became {new}"


def requests(before: tuple[Request, list[Message]], after: tuple[Request, list[Message]]) -> Iterator[str]:
    old, new = ({offer.name: offer for offer in request.tools} for request, _ in (before, after))
    for name in old | new:
        if name in old and name in new:
            yield from values(f"the description of {name}", old[name].description, new[name].description)
            yield from values(f"the schema of {name}", old[name].schema, new[name].schema)
        else:
            yield f"the tool {name} is {'no longer' if name in old else 'now'} offered"
    yield from values("the output schema", before[0].output, after[0].output)
    (was, earlier), (now, later) = split(before[1]), split(after[1])
    yield from values("the instructions", was, now)
    for number, (a, b) in enumerate(zip_longest(earlier, later), 1):
        if a != b:
            yield f"message {number} ({(a or b).role}): {words(spelled(a), spelled(b))}"
            return


def split(messages: list[Message]) -> tuple[str, list[Message]]:
    """The instructions, and the rest."""
    return (messages[0].text, messages[1:]) if messages and messages[0].role == "system" else ("", messages)


def spelled(message: Message | None) -> str:
    return as_text(message.parts) if message else ""
