"""`why`, `stats`, `search` and `backtest`."""

import itertools
import re
import sys
from collections.abc import Iterator

from logos.cli.options import COMMON, AgentFile, Common, Known, Limit, Session
from logos.cli.screen import Piece, Screen, console, output, styled, table
from logos.cli.story import COLOURS, Story
from logos.cli.text import arguments, as_text, brief, count, dollars, duration, spending, write_json
from logos.events.event import KIN
from logos.history.stats import Context, Team, Use
from logos.runtime.agent import Agent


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
    out = console(sys.stdout)
    for name, events in itertools.groupby(chain, lambda event: event.session):
        story = Story(answers=True)
        if any(event.session != session for event in (chain[0], chain[-1])) or name != session:
            out.print(styled((name, "bold")))
        for event in events:
            told = [line.render(wrap=False) for line in story.tell(event)]
            if not told and (event is chain[0] or event is chain[-1]):
                told = [styled((f"{event.seq:>4} · {event.type} {as_text(event.data)}", "dim"))]
            for line in told:
                out.print(line)
    return 0


async def search(
    *text: str,
    session: Known | None = None,
    limit: Limit = 20,
    common: Common = COMMON,
) -> int:
    """
    Args:
        text: Words that an event must all hold, in any order and any form.
        session: Search only this session, with its children and its board.
        limit: How many to list, best first. By default 20.
    """
    async with common.runtime() if session else common.runtime_if_any() as rt:
        hits = await rt.history.search(" ".join(text), session, limit=limit)
    if common.json:
        write_json(hits)
    elif hits:
        rows: list[list[Piece]] = [[(h.session, "bold"), str(h.seq), (h.name or h.type, "dim"), h.text] for h in hits]
        table(("SESSION", ">EVENT", "FROM", "TEXT"), rows)
    else:
        Screen().print(styled("No event has all of those words."))
    return 0


async def stats(session: Known | None = None, /, *, common: Common = COMMON) -> int:
    """
    Args:
        session: The session's name. Without one, the whole log is counted.
    """
    async with common.runtime() if session else common.runtime_if_any() as rt:
        found = await rt.history.stats(session)
    if common.json:
        write_json(found)
        return 0
    statuses = ", ".join(f"{number:,} {status}" for status, number in found.statuses.items())
    guessed = f" (estimated for {count(found.estimated, 'step')})" if found.estimated else ""
    troubles = count(found.errors, "error"), count(found.lost, "lost attempt"), count(found.repeats, "repeated call")
    output(
        styled(
            (count(found.sessions, "session"), "bold"),
            statuses and f" ({statuses})",
            f" · {count(found.events, 'event')}",
        ),
        styled(spending(found.steps, found.tokens, found.usd), (guessed, "dim")),
        styled(" · ".join([count(found.calls, "call"), *troubles])),
    )
    if latency := found.latency.count and found.latency:
        output(styled(f"From input to action: p50 {short(latency.p50)}, p99 {short(latency.p99)}"))
    if found.context:
        output(styled(paging(found.context)))
    if found.team:
        output(*map(styled, teamwork(found.team)))
    times = ">TIME", ">P50", "P99"
    if found.models:
        output(styled())
        table(("MODEL", ">CALLS", ">ERRORS", ">IN", ">CACHED", ">OUT", ">COST", *times), [
            row(name, use, use.input, use.cached, use.output, dollars(use.usd) if use.usd else "-")
            for name, use in found.models.items()
        ])  # fmt: skip
    if found.tools:
        output(styled())
        slowest = sorted(found.tools.items(), key=lambda item: -item[1].seconds.total)
        rows = [row(name, use, use.denied, use.repeats) for name, use in slowest]
        table(("TOOL", ">CALLS", ">ERRORS", ">DENIED", ">REPEATS", *times), rows)
    return 0


def paging(context: Context) -> str:
    parts = [count(context.evictions, "eviction"), count(context.page_ins, "page-in"), count(context.faults, "fault")]
    if context.utilisation_mean is not None:
        parts.insert(0, f"{context.utilisation_mean:.0%} full on average, {context.utilisation_max:.0%} at most")
    if context.full_text:
        parts.append(f"{context.full_text:,} ranked by full text alone")
    if context.latency.count:
        parts.append(f"paging p50 {short(context.latency.p50)}, p99 {short(context.latency.p99)}")
    return f"Context: {' · '.join(parts)}"


def teamwork(team: Team) -> Iterator[str]:
    reasons = ", ".join(f"{number:,} {reason}" for reason, number in sorted(team.pulses.items()))
    pulses = count(sum(team.pulses.values()), "pulse") + (reasons and f" ({reasons})")
    cost = f"sync cost about {count(team.sync_tokens, 'token')}"
    yield " · ".join([f"Team: {count(team.children, 'member')}", pulses, cost, count(team.conflicts, "conflict")])
    if team.measured:
        drift = f"Drift: mean {team.drift_mean:.2f}, most {team.drift_max:.2f}"
        yield f"{drift} · stability index {team.stability:.2f} over {count(team.measured, 'step')}"


def row(name: str, use: Use, *own: int | str) -> list[Piece]:
    cells = (cell if isinstance(cell, str) else f"{cell:,}" for cell in (use.calls, use.errors, *own))
    seconds = use.seconds
    return [(name, "bold"), *cells, *map(short, (seconds.total if seconds.count else None, seconds.p50, seconds.p99))]


def short(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:.1f} ms" if seconds < 1 else duration(seconds)


async def backtest(
    *sessions: Known,
    config: AgentFile = None,
    common: Common = COMMON,
) -> int:
    """
    Args:
        sessions: The sessions to test against. By default, all of them.
    """
    agent = Agent.load(config)
    async with common.runtime() as rt:
        found = await rt.history.backtest(agent, sessions=sessions or None)
    if common.json:
        write_json(found)
        return 0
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
    return 0
