from logos.cli.listing import ALL, Which
from logos.cli.options import COMMON, Common, Known, Limit
from logos.cli.screen import Piece, Screen, styled, table
from logos.cli.text import write_json


async def search(
    *text: str,
    session: Known | None = None,
    limit: Limit = 20,
    which: Which = ALL,
    common: Common = COMMON,
) -> int:
    """
    Args:
        text: Words that an event must all hold, in any order and any form, or their beginnings.
        session: Search only this session, with its children and its board.
        limit: How many to list, best first. By default 20.
    """
    async with common.runtime() if session else common.runtime_if_any() as rt:
        hits = await rt.history.search(" ".join(text), session, limit=limit, **which.options)
    if common.json:
        write_json(list(hits))
    elif hits:
        rows: list[list[Piece]] = [
            [(h.session, "bold"), str(h.seq), (f"{h.name or h.type}{h.unreal and f' ({h.unreal})'}", "dim"), h.text]
            for h in hits
        ]
        table(("SESSION", ">EVENT", "FROM", "TEXT"), rows)
    elif not hits.total:
        Screen().print(styled("No event has all of those words."))
    which.tell_rest(hits)
    return 0
