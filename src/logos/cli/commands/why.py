import itertools
import re
import sys

from logos.cli.options import COMMON, Common, Session
from logos.cli.screen import console, render, styled
from logos.cli.text import write_json
from logos.events.event import KIN
from logos.history.text import as_text
from logos.history.timeline import Timeline


async def why(session: Session, seq: str, /, *, item: bool = False, common: Common = COMMON) -> int:
    """
    Args:
        seq: The event's number, as `logos show` gives it, a wait's id, or the id of an item in the graph.
        item: Take it for an item's id, whatever it looks like.
    """
    number = None if item else re.fullmatch(r"(?:([0-9~]+)~(?=w))?w?([0-9]{1,20})", seq)
    if number and number[1]:  # A child's wait.
        session = f"{session}{KIN}{number[1]}"
    async with common.runtime() as rt:
        chain = await rt.history.why(session, int(number[2]) if number else seq)
    if common.json:
        write_json(chain)
        return 0
    out, timelines = console(sys.stdout), {event.session: Timeline(answers=True) for event in chain}
    for name, events in itertools.groupby(chain, lambda event: event.session):
        timeline = timelines[name]
        if timelines.keys() != {session}:
            out.print(styled((name, "bold")))
        for event in events:
            told = [render(line, wrap=False) for line in timeline.tell(event)]
            if not told and (event is chain[0] or event is chain[-1]):
                told = [styled((f"{event.seq:>4} · {event.type} {as_text(event.data)}", "dim"))]
            for line in told:
                out.print(line)
    return 0
