"""What Logos must reach and what it aims at, each as a number worked out from medians."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from bench.speed.environments import EXECUTORS
from bench.speed.measures import MEASURES
from bench.speed.results import Results

COMPARISONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}


class Target(NamedTuple):
    """`value` raises KeyError while a figure that it needs has not been measured."""

    measure: str
    label: str
    value: Callable[[Results], float]
    comparison: str
    must: float | None
    aim: float | None = None
    unit: str = "x"

    def reaches(self, value, bound):
        return COMPARISONS[self.comparison](value, bound)


def peers(results, measure, figure):
    """Every peer's median, since the best of only some would flatter Logos."""
    return [results.median(figure, name) for name in MEASURES[measure].contenders if name not in EXECUTORS]


def under_peer(figure, peer):
    return lambda results: results.median(figure, peer) / results.median(figure)


def under_best(measure, figure):
    return lambda results: min(peers(results, measure, figure)) / results.median(figure)


def over_best(measure, figure):
    return lambda results: results.median(figure) / max(peers(results, measure, figure))


def ratio(figure, other):
    return lambda results: results.median(figure) / results.median(other)


def own(figure):
    return lambda results: results.median(figure)


TARGETS = [
    Target("step100", "A step at 100 steps: faster than DBOS", under_peer("step100", "dbos"), "≥", 2, 3),
    Target("step100", "A step at 100 steps: faster than every peer", under_best("step100", "step100"), ">", 1),
    Target("step1000", "A step at 1,000 steps: faster than DBOS", under_peer("step1000", "dbos"), "≥", 2, 3),
    Target("step1000", "A step at 1,000 steps: faster than every peer", under_best("step1000", "step1000"), ">", 1),
    Target("throughput", "Steps a second: over the best peer", over_best("throughput", "throughput"), "≥", 8, 13),
    Target("crowd", "A crowd: faster than plain Pydantic AI", under_peer("crowd", "plain-pydantic-ai"), "≥", 3),
    Target("crowd", "A crowd: its time", own("crowd"), "≤", None, 7, unit=" s"),
    Target("crowd", "A crowd: its memory", own("crowd_memory"), "≤", 250, unit=" MB"),
    Target("crowd5000", "A crowd of 5,000 over one of 500: time", ratio("crowd5000", "crowd"), "≤", 10),
    Target("crowd5000", "A crowd of 5,000 over one of 500: memory", ratio("crowd5000_memory", "crowd_memory"), "≤", 10),
    Target("growth", "Step 10,000 over step 100", ratio("step_at_10000", "step_at_100"), "≤", 1.5, 1.1),
    Target("step1000", "Disk: smaller than every peer", under_best("step1000", "disk"), ">", 1),
    Target(
        "resume", "Resume from imports: faster than every peer", under_best("resume", "resume_imported"), "≥", 1.5, 3
    ),
    Target("resume", "Resume from set-up: faster than every peer", under_best("resume", "resume_ready"), "≥", 1.5, 3),
    Target("fold", "Folding 10,000 steps over 1,000", ratio("fold10000", "fold1000"), "≤", 2, 1.2),
    Target("start", "Start: faster than every peer", under_best("start", "start"), "≥", 1, 1.5),
    Target("bus", "A bus round trip: faster than MCP on stdio", under_peer("round_trip", "mcp"), "≥", 15, 25),
    Target("replace", "Replacing a tool process: faster than spawning it", ratio("spawned", "replaced"), "≥", 10, 30),
    Target("gate", "The gate over a step, no rule matching", ratio("gate_none", "step1000"), "<", 0.1),
    Target("gate", "The gate over a step, the last rule matching", ratio("gate_last", "step1000"), "<", 0.1),
    Target("waiting", "10,000 waiting sessions: processes added", own("waiting_processes"), "≤", 0, unit=""),
    Target("waiting", "10,000 waiting sessions: memory added", own("waiting_rss"), "<", 5, unit=" MB"),
    Target("memory", "The worker's growth over 100,000 steps", own("rss_growth"), "<", 5, unit=" MB"),
    Target("imports", "`logos ls`: model or provider modules", own("ls_model_modules"), "≤", 0, unit=""),
    Target("imports", "`logos --help`: model or provider modules", own("help_model_modules"), "≤", 0, unit=""),
    Target("ls", "`logos ls`: 100,000 sessions over 100", ratio("ls100000", "ls100"), "≤", 2),
]
