from collections.abc import Iterator

from logos.cli.options import COMMON, Common, Known
from logos.cli.screen import Piece, output, styled, table
from logos.cli.text import write_json
from logos.history.stats import Context, Team, Use
from logos.history.text import cost, count, duration, spending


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
    guessed += f" (no price for {count(found.unpriced, 'step')})" if found.unpriced else ""
    troubles = count(found.errors, "error"), count(found.lost, "lost attempt"), count(found.repeats, "repeated call")
    output(
        styled(
            (count(found.sessions, "session"), "bold"),
            statuses and f" ({statuses})",
            f" · {count(found.events, 'event')}",
        ),
        styled(spending(found.steps, found.tokens, found.usd, found.unpriced), (guessed, "dim")),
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
            row(name, use, use.input, use.cached, use.output, cost(use.usd, use.unpriced))
            for name, use in found.models.items()
        ])  # fmt: skip
    for title, uses in (("TOOL", found.tools), ("INTERNAL", found.internal)):
        if uses:
            output(styled())
            slowest = sorted(uses.items(), key=lambda item: -item[1].seconds.total)
            rows = [row(name, use, use.denied, use.repeats) for name, use in slowest]
            table((title, ">CALLS", ">ERRORS", ">DENIED", ">REPEATS", *times), rows)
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
