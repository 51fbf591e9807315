"""What comes back into the window: unasked, or when the model calls `recall`."""

import asyncio
import itertools
import re
from typing import Any, Final

from logos.events.paging import Choice, Outlook
from logos.events.values import CHARS_PER_TOKEN
from logos.memory import gaps, ranking, slices
from logos.memory.index import Index, Passage
from logos.memory.library import Library
from logos.memory.ranking import Ranked
from logos.tools import Call, ToolError

PATIENCE_SECONDS: Final = 5.0  # How long a question waits for embeddings that are behind.
QUERY_SECONDS: Final = 100.0  # And a person's query, which holds up no session.
# Only the very best are brought in unasked, and only if the window lacks them. Each one hastens the next eviction.
FOR_QUESTION, FOR_REMARK = 10, 3
TABLE_LINES: Final = 24
LABEL_TOKENS: Final = 6
FOUND_CHARS: Final = 4000
FOOTER_CHARS: Final = 80
ADDRESS: Final = re.compile(r"\[?@?(\d{1,12})(?:\s*-\s*@?(\d{1,12}))?\]?")


def is_allowed(passage: Passage, outlook: Outlook) -> bool:
    return not any(first <= passage.seq <= last for first, last in outlook.hidden)


def is_out(passage: Passage, start: int, limit: int) -> bool:
    return passage.at < start or passage.whole > limit


async def rank(
    library: Library, index: Index, outlook: Outlook, text: str, start: int, patience: float, tokens: int = 0
) -> tuple[list[Ranked], str]:
    """What is before `start` has to be found by its meaning, so that much is waited for."""
    before = index.rows("SELECT id FROM passages WHERE at < ? ORDER BY id DESC LIMIT 1", start)
    count = before[0][0] if before else 0
    embedder = await library.embed(index, count, patience) if outlook.embeddings else None
    hits = await asyncio.to_thread(ranking.rank, index, text, embedder, tokens, outlook.hidden)
    how = "full text" if not embedder else "hybrid" if index.embedded >= count else "partly hybrid"
    return hits, how


async def choose(library: Library, args: dict[str, Any], call: Call) -> Choice:
    """Choose `tokens` of passages for a `query`, or for the entries that a window is `about`."""
    index, outlook = await library.session(call)
    tokens, need = args["tokens"], args["for"]
    if need == "query":
        hits, how = await rank(library, index, outlook, args["query"], index.through + 1, QUERY_SECONDS, tokens)
        return Choice([passage.span for passage in ranking.pack(hits, tokens)], ranking=how)
    start, limit = args["start"], args["limit"]
    text = "\n".join(gist(index, seq) for seq in args["about"])
    outlook.hidden += [[seq, seq] for seq in args["about"]]  # A question would be its own best answer.
    hits, how = await rank(library, index, outlook, text, start, PATIENCE_SECONDS * (need != "step"), tokens)
    hits = [hit for hit in hits if hit.passage.seq not in args["kept"]]
    if need == "ahead":
        hits = hits[: FOR_QUESTION if "?" in text else FOR_REMARK]
    shown = {hit.passage.hash for hit in hits if not is_out(hit.passage, start, limit)}
    shown |= {hit.passage.hash for hit in hits if hit.passage.span in args["shown"]}
    hits = [hit for hit in hits if (hit.related or hit.passage.uses) and hit.passage.hash not in shown]
    if need == "ahead" and not any(hit.strong for hit in hits):
        return Choice(ranking=how)
    taken = ranking.pack(hits, tokens, LABEL_TOKENS)
    wanted = (hit.passage for hit in hits if hit.passage.at < start)
    table = [] if need == "ahead" else slices.table(index, start, wanted, TABLE_LINES)
    return Choice([passage.span for passage in taken], table, how)


async def recall(library: Library, args: dict[str, Any], call: Call) -> str:
    address, text = args.get("address", "").strip(), args.get("query", "").strip()
    if not (address or text):
        raise ToolError("Give a query, or an address such as @12.")
    index, outlook = await library.session(call)
    room = outlook.limit - FOOTER_CHARS
    place = ADDRESS.fullmatch(address or text * text.startswith("@"))
    unindexed = [gap for gap in index.gaps() if is_allowed(gap.before, outlook)]
    if place and not (address and text):
        first, last, offset = int(place[1]), int(place[2] or place[1]), max(0, args.get("offset", 0))
        among = [gap for gap in unindexed if first <= gap.before.seq <= last]
        return read(index, outlook, first, last, offset, room, await gaps.read(call, among, first, offset, room))
    if not text:
        raise ToolError("An address looks like @12 or @12-40. To search, give a query.")
    hits, how = await rank(library, index, outlook, text, outlook.start, PATIENCE_SECONDS)
    limit = min(outlook.limit, outlook.squeeze)
    hits = [hit for hit in hits if hit.related and is_out(hit.passage, outlook.start, limit)]
    unindexed = [gap for gap in unindexed if is_out(gap.before, outlook.start, limit) and not gap.before.copy]
    hits += await gaps.search(call, unindexed, text, hits)
    if place:  # Both were given, so that part is searched first.
        hits = [hit for hit in hits if int(place[1]) <= hit.passage.seq <= int(place[2] or place[1])] or hits
    taken = ranking.pack(hits, min(room, FOUND_CHARS) // CHARS_PER_TOKEN, 2 * LABEL_TOKENS)
    lines = [label(passage, passage.start) + passage.text for passage in sorted(taken, key=lambda p: (p.id, p.start))]
    lines = lines or ["Nothing that is out of view matches."]
    return "\n".join(lines + ["(Searched by full text alone.)"] * (how == "full text"))


def gist(index: Index, seq: int) -> str:
    """An entry's first and last passages."""
    ends = [index.passages(f"seq = ? ORDER BY id {order} LIMIT 1", seq) for order in ("ASC", "DESC")]
    return "".join(passage.text for passage in dict.fromkeys(itertools.chain(*ends)))


def label(passage: Passage, offset: int) -> str:
    return f"[@{passage.seq} {passage.name or passage.role}{f', from {offset}' if offset else ''}] "


def read(index: Index, outlook: Outlook, first: int, last: int, offset: int, room: int, fetched: list[Passage]) -> str:
    """The entries in a range, as far as there is room. `offset` counts within the first."""
    where = "seq BETWEEN ? AND ? AND (seq > ? OR start + length(CAST(text AS BLOB)) > ?) ORDER BY seq, id LIMIT ?"
    found = index.passages(where, first, last, first, min(offset, 2**40), room) + fetched
    pieces: list[str] = []
    previous = 0
    for passage in sorted(found, key=lambda passage: passage.span):
        skip = max(0, offset - passage.start) * (passage.seq == first)
        if skip >= len(passage.text) or not is_allowed(passage, outlook):
            continue
        opening = "" if passage.seq == previous else "\n" * bool(pieces) + label(passage, passage.start + skip)
        text = passage.text[skip:][: max(1, room - len(opening))]
        pieces += [opening, text]
        previous, room = passage.seq, room - len(opening) - len(text)
        end = passage.start + skip + len(text)
        if room <= FOOTER_CHARS // 2 and (end < passage.whole or passage.seq < last):
            rest = f"@{passage.seq}" + (f"-{last}" if last > passage.seq else "")
            pieces.append(f"\n[Goes on at address {rest}, offset {end}.]")
            break
    if not pieces:
        raise ToolError(f"There is nothing at that address{' and offset' * bool(offset)}. Search with a query.")
    return "".join(pieces)
