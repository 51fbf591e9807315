"""What `eval` and `improve` share: the options that choose cases, score them and limit cost, and the progress bar."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter
from rich.progress_bar import ProgressBar
from rich.table import Table

from logos.cli.options import FREE_TEXT, File, anchored, instant
from logos.cli.screen import Screen, styled
from logos.config import loading
from logos.config.agent import Critic
from logos.config.plugins import PYTHON_FILE
from logos.events.errors import UsageError, suggest
from logos.events.spec import Budget
from logos.history.text import spending

Number = Parameter(metavar="N")


@Parameter(name="*", group=Group("The cases", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Filters:
    """
    Args:
        agent: Only this agent's sessions. By default those of the agent that is given, if it has any.
        feedback: Only those with such feedback.
        label: Only those with this label.
        since: Only those since a date such as 2026-01-31, or an age such as 7d.
        limit: Only so many, the newest.
    """

    agent: Annotated[str | None, Parameter(metavar="NAME")] = None
    feedback: Literal["good", "bad", "any", "none"] | None = None
    label: Annotated[str | None, FREE_TEXT] = None
    since: Annotated[str | None, Parameter(metavar="AGE_OR_DATE")] = None
    limit: Annotated[int | None, Parameter(name=["--limit", "-n"], metavar="N")] = None

    def options(self) -> dict[str, Any]:
        return vars(self) | {"since": self.since and instant(self.since, "--since")}


@Parameter(name="*", group=Group("Scoring and cost", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Scoring:
    """
    Args:
        scorer: A function, a check, a Critic, a pydantic-evals evaluator, or a list of them. Repeat it for more.
        rubric: Have a model score each run by this text.
        judge: The model for the rubric. By default, the first candidate's.
        repeats: Run each case so many times with each candidate.
        confidence: Of the intervals and verdicts. By default 0.95.
        usd: Stop before it costs more dollars than this. With no limit given, 10.
        tokens: Stop before it takes more tokens than this.
        steps: Stop before it takes more model calls than this.
        concurrency: How many runs go on at once. By default 8.
    """

    scorer: Annotated[tuple[File, ...], Parameter(metavar="FILE.py:NAME")] = ()
    rubric: Annotated[str | None, FREE_TEXT] = None
    judge: Annotated[str | None, Parameter(metavar="MODEL")] = None
    repeats: Annotated[int, Number] = 1
    confidence: Annotated[float, Number] = 0.95
    usd: Annotated[float | None, Number] = None
    tokens: Annotated[int | None, Number] = None
    steps: Annotated[int | None, Number] = None
    concurrency: Annotated[int, Number] = 8

    def options(self) -> dict[str, Any]:
        if self.judge and self.rubric is None:
            raise UsageError("--judge is the model for a --rubric. Give that too.")
        scorers = [one for path in self.scorer for one in scorers_in(path)]
        if self.rubric is not None:
            scorers.append(Critic(name="rubric", instructions=self.rubric, model=self.judge and anchored(self.judge)))
        budget = Budget(usd=self.usd, tokens=self.tokens, steps=self.steps)
        how = {"repeats": self.repeats, "confidence": self.confidence, "concurrency": self.concurrency}
        return {"scorers": scorers, "budget": None if budget == Budget() else budget, **how}


FILTERS, SCORING = Filters(), Scoring()


def scorers_in(path: str) -> list[Any]:
    if not (match := PYTHON_FILE.fullmatch(path)):
        raise UsageError(f"--scorer takes FILE.py:NAME, and {path!r:.80} is not that.")
    defined = loading.imported(os.path.realpath(match[1]))
    if match[2] not in defined:
        names = (name for name in defined if not name.startswith("_"))
        raise UsageError(f"Name a scorer of that file, as in {match[1]}:NAME. {suggest(match[2] or '', names)}")
    found = defined[match[2]]
    return list(found) if isinstance(found, list | tuple) else [found]


@contextlib.contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and elsewhere a line at each tenth."""
    with Screen().capturing() as screen:
        tenths = {0}

        def show(done: int, total: int) -> None:
            if screen.is_live:
                line = Table.grid(padding=(0, 1))
                line.add_row(ProgressBar(total, done, width=40), styled(f"{done:,} of {total:,}"))
                screen.show([line])
            elif total >= 20 and (tenth := 10 * done // total) not in tenths:
                tenths.add(tenth)
                screen.print(styled(f"{done:,} of {total:,}"))

        yield show


def spent(totals: dict[str, float]) -> str:
    return spending(int(totals["steps"]), int(totals["tokens"]), totals["usd"])


def stopped(why: str) -> str:
    return f"It is not finished. {why} Run the same command with a larger limit, and it goes on from here."
