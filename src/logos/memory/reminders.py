"""Which memories a message brings to mind."""

import asyncio
import functools
import math
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Final

import msgspec

from logos.events.paging import Memory, Reminder
from logos.memory import words
from logos.memory.library import Library
from logos.tools import Call, query

if TYPE_CHECKING:
    from logos.memory.embeddings import Embedder, Vectors

EPISODES: Final = 2
ALIKE: Final = 0.4  # The share of a message's words that an episode must have.
PREFERRED: Final = 0.3  # A preference applies whatever is asked.
PATIENCE_SECONDS: Final = 5.0


def line(memory: Memory) -> str:
    day = datetime.fromtimestamp(memory.time, UTC).date()
    said = memory.text if memory.kind == "episode" else f'The user said: "{memory.text}"'
    return f"- {said} ({memory.id}, {day})"


@functools.lru_cache(20_000)
def vector(embedder: "Embedder", text: str) -> "Vectors":
    return embedder(text)


async def remind(library: Library, args: dict[str, Any], call: Call) -> list[Reminder]:
    """Every fact while they all fit, and else those that matter most. Then episodes of a like task."""
    found = await query(call, "memories", about=args["about"])
    memories = [
        memory
        for memory in msgspec.convert(found["memories"], list[Memory])
        if memory.id not in args["known"]
        if memory.session != call.session or memory.seq < args["start"]  # Or else its source is in the window.
    ]
    shares = overlap(found["text"], memories)
    facts = [memory for memory in memories if memory.kind != "episode"]
    episodes = [memory for memory in memories if memory.kind == "episode" and shares[memory.id] >= ALIKE]
    episodes = sorted(episodes, key=lambda memory: (shares[memory.id], memory.time), reverse=True)[:EPISODES]
    ranked = [*facts, *episodes]
    if sum(len(line(memory)) + 4 for memory in ranked) > args["chars"]:
        embedder = await library.model(PATIENCE_SECONDS) if found["embeddings"] else None

        def importance(memory: Memory) -> tuple[float, float]:
            meaning = float(vector(embedder, memory.text) @ vector(embedder, found["text"])) if embedder else 0.0
            return shares[memory.id] + 2 * meaning + PREFERRED * (memory.kind == "preference"), memory.time

        await asyncio.to_thread(ranked.sort, key=importance, reverse=True)
    room, taken = args["chars"], []
    for memory in ranked:
        if (size := len(msgspec.json.encode(text := line(memory)))) <= room:
            taken.append(Reminder(memory.id, text, memory.untrusted))
            room -= size
    return taken


def overlap(text: str, memories: list[Memory]) -> dict[str, float]:
    """For each memory, the share of a text's words that it has, with rare ones counting for more."""
    asked = set(words.terms(text))
    shared = {memory.id: asked.intersection(words.terms(memory.text)) for memory in memories}
    counts = Counter(term for terms in shared.values() for term in terms)
    weights = {term: math.log(2 + len(memories) / max(1, counts[term])) for term in asked}
    whole = math.fsum(weights.values()) or 1.0
    return {id: math.fsum(weights[term] for term in terms) / whole for id, terms in shared.items()}
