from logos.api import Agent
from logos.cli.options import COMMON, AgentFile, Common, Known
from logos.cli.screen import Piece, output, styled, table
from logos.cli.text import write_json
from logos.history.text import arguments, brief, count, spending
from logos.history.timeline import COLOURS


async def backtest(*sessions: Known, config: AgentFile = None, common: Common = COMMON) -> None:
    """
    Args:
        sessions: The sessions to test against. By default, all of them.
    """
    agent = Agent.load(config)
    async with common.runtime() as rt:
        found = await rt.history.backtest(agent, sessions=sessions or None)
    if common.json:
        write_json(found)
        return
    rows: list[list[Piece]] = [
        [
            (stop.session, "bold"),
            str(stop.seq),
            (stop.action, COLOURS.get(stop.action, "")),
            stop.by.removeprefix("rule:") + ("" if stop.ran else " (stopped then too)"),
            brief(stop.why if stop.by == "budget" else f"{stop.tool}{arguments(stop.args, 80)}"),
        ]
        for stop in found.stops
    ]
    if rows:
        table(("SESSION", ">EVENT", "ACTION", "BY", "WHAT"), rows)
    saved, among = found.saved, f"{count(found.calls, 'call')} and {count(found.steps, 'step')}"
    output(styled((count(len(rows), "stop"), "bold"), f" among {among} in {count(found.sessions, 'session')}."))
    if saved.steps or saved.calls:
        output(styled(f"Saved: {count(saved.calls, 'call')} · {spending(saved.steps, saved.tokens, saved.usd)}"))
    if found.unjudged:
        output(styled((f"{count(found.unjudged, 'call')} could not be judged, since content was erased.", "yellow")))
    if found.unpriced:
        output(styled((f"{count(found.unpriced, 'step')} had no price, and counted as free.", "yellow")))
