"""The page table of one request: each entry of the conversation, whether the model saw it, and why."""

import bisect
from typing import Final

from msgspec import Struct

from logos.agent import layout as layouts
from logos.agent import transcript
from logos.agent.transcript import Hidden, Lens
from logos.events.event import Event, Type, is_erased
from logos.events.values import CHARS_PER_TOKEN
from logos.kernel.session_log import SessionLog

GIST_CHARS: Final = 80


class Page(Struct):
    """A message, a reply or a result. `place` is in, part or out, and `tokens` is its whole size."""

    seq: int
    role: str
    tokens: int
    place: str
    why: str
    gist: str


def pages(log: SessionLog, asked: Event, hidden: Hidden) -> list[Page]:
    """For the model request `asked`, in a session that is folded up to it."""
    layout = layouts.load(log, asked.data.get("window", 0))
    lens = layout.lens(hidden, log.index)
    notes = log.between(max(layout.start, layout.evicted) + 1, asked.seq, {Type.CONTEXT_RECALLED})
    brought = {span[0]: "relevant" for span in layout.passages}
    brought |= {span[0]: "recalled" for note in notes if not lens.hides(note.seq) for span in note.data["passages"]}
    spans = transcript.joined([*layout.passages, *(span for note in notes for span in note.data["passages"])])
    wholes = {seq: end for seq, start, end in spans if not start}
    effects = layout.effects[len(layout.effects) - layout.effects_shown :]
    moves = [e for e in log.between(1, asked.seq, {Type.CONTEXT_PAGED}) if not lens.hides(e.seq)]
    starts = [move.data.get("start", 1) for move in moves]

    def stand(entry: Event, at: int, size: int) -> tuple[str, str]:
        seq = entry.seq
        if lens.hides(seq) or seq in lens.excluded or is_erased(entry):
            return "out", "undone" if lens.hides(seq) else "erased" if is_erased(entry) else "excluded"
        if seq in layout.pins:
            return "in", "pinned"
        if at >= layout.start:
            return ("part", "too large") if layouts.is_previewed(log, entry, lens) else ("in", "recent")
        if seq in layout.goals:
            return "part" if 0 < layout.goal_limit < size else "in", "goal"
        if seq in brought:
            return "in" if wholes.get(seq, 0) >= size else "part", brought[seq]
        if seq in effects:
            return "part", "effect"
        move = moves[min(bisect.bisect_right(starts, at), len(moves) - 1)]
        return "out", f"evicted at {move.seq} ({move.data['why']})"

    found = []
    for group in transcript.groups(log, 1, asked.seq - 1, Lens()):
        for entry in group.entries:
            role, text = transcript.role_of(entry), transcript.text_of(log, entry)
            name, tokens = entry.data["name"] if role == "tool" else role, -(-len(text) // CHARS_PER_TOKEN)
            gist = layouts.short(text, GIST_CHARS)
            found.append(Page(entry.seq, name, tokens, *stand(entry, group.at, len(text)), gist))
    return found
