from logos.cli.options import COMMON, Common, Session
from logos.cli.screen import Piece, output, styled, table
from logos.cli.text import write_json
from logos.history.diff import Entry, Side
from logos.history.text import arguments, brief, cost, duration
from logos.history.timeline import COLOURS, pictured


async def diff(a: Session, b: Session, /, *, common: Common = COMMON) -> int:
    async with common.runtime() as rt:
        found = await rt.history.diff(a, b)
    if common.json:
        write_json(found)
        return 0
    places = (f"{s.session} at event {s.parts_at}" if s.parts_at else f"{s.session} ends" for s in (found.a, found.b))
    opening = "They say and do the same." if found.same else f"They part after {found.shared:,} in common: "
    output(styled((opening + ("" if found.same else f"{', '.join(places)}."), "bold")))
    output(*(styled(("agent: ", "dim"), change) for change in found.agent), styled())
    width = 56
    rows = [
        [("=", "dim") if pair.same else ("≠", "yellow"), *cells]
        for pair in found.pairs
        for cells in zip(
            *(lines(entry, pair.a or pair.b, pair.b or pair.a, width) for entry in (pair.a, pair.b)), strict=True
        )
    ]
    labels = "status", "steps", "calls", "tokens", "cost", "time", "answer"
    totals = zip(labels, figures(found.a, width), figures(found.b, width), strict=True)
    table(("", a, b), [*rows, *([["", "", ""]] if rows else []), *([(label, "dim"), x, y] for label, x, y in totals)])
    for side, entries in ((a, [pair.a for pair in found.pairs]), (b, [pair.b for pair in found.pairs])):
        for entry in (entry for entry in entries if entry and entry.repeats):
            call = f"{entry.name} at event {entry.seq} of {entry.session or side}"
            output(styled((f"{call} repeats a write that {entry.repeats} had made.", "yellow")))
    if found.graph:
        output(styled(), styled(("Their graphs differ:", "bold")))
        output(*(styled("  ", (item.id, "cyan"), " ", "; ".join(item.changes)) for item in found.graph))
    return 0


def lines(entry: Entry | None, one: Entry | None, other: Entry | None, width: int) -> list[Piece]:
    """An entry as a cell, and a second for its result if either side has a call."""
    cells: list[Piece] = ["", ""]
    if entry and entry.kind == "call":
        outcome = "".join(f"{word} " for word in (entry.unreal, entry.status) if word not in ("", "ok"))
        result = brief(f"← {outcome}{brief(pictured(entry.value)) if entry.value is not None else ''}", width - 5)
        call = brief(
            f"{entry.seq} {'↳' if entry.session else '→'} {entry.name}{arguments(entry.args or {}, 80)}", width
        )
        cells = [call, (f"{' ' * len(str(entry.seq))} {result}", COLOURS.get(entry.status, "dim"))]
    elif entry:
        mark = {"message": "»", "reply": "●", "end": "■"}.get(entry.kind, "◆")
        cells[0] = brief(
            f"{entry.seq} {mark} {entry.name} {entry.status} {'' if entry.value is None else brief(entry.value)}", width
        )
    return cells[: 1 + any(e is not None and e.kind == "call" for e in (one, other))]


def figures(side: Side, width: int) -> list[Piece]:
    counts = (f"{number:,}" for number in (side.steps, side.calls, side.tokens))
    status = side.status, COLOURS.get(side.status, "")
    return [status, *counts, cost(side.usd, side.unpriced), duration(side.seconds), brief(side.answer or "-", width)]
