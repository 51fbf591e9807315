from typing import Annotated, Literal

from cyclopts import Parameter

from logos.api import Agent
from logos.cli.evaluating import FILTERS, SCORING, Filters, Scoring, progress, spent, stopped
from logos.cli.options import COMMON, AgentFile, Common, Known, anchored
from logos.cli.report import DIFF, WAITING
from logos.cli.screen import listed, output, styled
from logos.cli.text import write_json
from logos.history.text import count


async def improve(
    *sessions: Known,
    config: AgentFile = None,
    only: Literal["policy", "instructions"] | None = None,
    model: Annotated[str | None, Parameter(metavar="MODEL")] = None,
    rounds: Annotated[int, Parameter(metavar="N")] = 6,
    filters: Filters = FILTERS,
    scoring: Scoring = SCORING,
    common: Common = COMMON,
) -> int:
    """
    Args:
        sessions: The sessions to learn from, by name or by a pattern such as 'ticket-*'. By default, all.
        only: Propose only this. Rules for the policy take no model calls.
        model: The model that reflects on failures and writes instructions. By default, the agent's.
        rounds: How many times it may do so. By default 6.
    """
    agent, options = Agent.load(config), filters.options() | scoring.options()
    options |= {"only": only, "model": model and anchored(model), "rounds": rounds}
    with progress() as show:
        async with common.runtime() as rt:
            found = await rt.history.improve(agent, sessions or None, progress=show, **options)
    if common.json:
        write_json(found)
        return WAITING if found.stopped else 0
    for proposal in found.proposals:
        output(*(styled((line, DIFF.get(line[:1], ""))) for line in proposal.diff.split("\n")))
        output(
            *map(styled, proposal.evidence),
            *listed([f"  It would have held {name}." for name in proposal.held], "yellow"),
            styled(),
        )
    output(*(styled((note, "dim")) for note in found.notes))
    cost = f" · {spent(found.spent)}" if found.spent else ""
    output(styled((f"{count(len(found.proposals), 'proposal')}. Nothing was changed.", "bold"), (cost, "dim")))
    if found.stopped:
        output(styled((stopped(found.stopped), "yellow")))
    return WAITING if found.stopped else 0
