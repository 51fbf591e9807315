import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Final

from cyclopts import Parameter

from logos.api import Result, Runtime
from logos.cli.listing import ALL, Which
from logos.cli.options import COMMON, Common, Limit
from logos.cli.screen import Piece, Screen, styled, table
from logos.cli.text import write_json
from logos.events.event import KIN
from logos.history.text import brief, cost, duration
from logos.history.timeline import COLOURS

COLUMNS: Final = "SESSION", "STATUS", "AGENT", ">STEPS", ">TOKENS", ">COST", ">UPDATED", "LAST"
KIN_SHOWN: Final = 12  # Of each session, unless all are asked for.


async def ls(
    *,
    status: Annotated[str | None, Parameter(metavar="STATUS")] = None,
    recent: bool = False,
    limit: Limit = 50,
    which: Which = ALL,
    common: Common = COMMON,
) -> int:
    """
    Args:
        status: Only those that are running, waiting, done, failed, cancelled or undone.
        recent: Begin with the session whose status changed last, and not with the newest.
        limit: How many to list. By default 50, and 0 lists all.
    """
    async with common.runtime_if_any() as rt:
        found = await rt.sessions(status=status, recent=recent, limit=limit or None, **which.options)
        rows = [] if common.json else [line for result in found for line in await family(rt, result, limit > 0)]
    if common.json:
        write_json(list(found))
    elif found:
        table(COLUMNS, rows)
    elif not found.total:
        none = f"There are no {status} sessions." if status else "There are no sessions yet."
        Screen().print(styled("No session matches." if which.name or which.agent or which.var else none))
    which.tell_rest(found, " For all of them, add --limit 0.")
    return 0


async def family(rt: Runtime, root: Result, is_brief: bool) -> list[list[Piece]]:
    """A session's row, and below it those of its children and its board, drawn as a tree."""
    kin = await rt.sessions(parent=root.session, limit=KIN_SHOWN + 1 if is_brief else None)
    children: dict[str, list[Result]] = defaultdict(list)
    for result in kin[:KIN_SHOWN] if is_brief else kin:
        children[result.session.rpartition(KIN)[0]].append(result)

    def below(parent: str, stem: str) -> Iterator[list[Piece]]:
        for child in children[parent]:
            is_last = child is children[parent][-1]
            yield row(child, stem + ("└ " if is_last else "├ "))
            yield from below(child.session, stem + ("  " if is_last else "│ "))

    more: list[Piece] = ["…", *[""] * (len(COLUMNS) - 2), ("For the rest, add --limit 0.", "dim")]
    return [row(root), *below(root.session, ""), *([more] if is_brief and kin[KIN_SHOWN:] else [])]


def row(result: Result, stem: str = "") -> list[Piece]:
    usage, age = result.usage, time.time() - result.updated
    waits = ", ".join(f"{wait.id} {wait.kind} {wait.tool or ''}".strip() for wait in result.waits)
    return [
        (stem + result.session, "" if stem else "bold"),
        (result.status, COLOURS.get(result.status, "")),
        result.agent.rpartition("/")[2],
        f"{usage.steps:,}",
        f"{usage.tokens:,}",
        cost(usage.usd, usage.unpriced) if usage.usd else "-",
        "just now" if age < 10 else f"{duration(age)} ago",
        (brief(waits or result.error or result.output or "", 60), "dim"),
    ]
