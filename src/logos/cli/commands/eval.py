import os
from typing import Annotated, Any

from cyclopts import Parameter

from logos.api import Agent, Runtime
from logos.cli.evaluating import FILTERS, SCORING, Filters, Scoring, progress, spent, stopped
from logos.cli.options import COMMON, CONFIG, Common, File, Known
from logos.cli.report import WAITING
from logos.cli.screen import MOST_LISTED, Piece, output, styled, table
from logos.cli.text import write_json
from logos.evals.report import Candidate, Evaluation, story
from logos.events.errors import UsageError
from logos.history.text import count, dollars

VERDICTS = {"better": "green", "worse": "red"}


async def eval(
    *sessions: Known,
    config: Annotated[tuple[File, ...], CONFIG] = (),
    cases: Annotated[File | None, Parameter(metavar="FILE")] = None,
    save: Annotated[File | None, Parameter(metavar="FILE")] = None,
    filters: Filters = FILTERS,
    scoring: Scoring = SCORING,
    common: Common = COMMON,
) -> int:
    """
    Args:
        sessions: The cases, by name or by a pattern such as 'ticket-*'. By default, all.
        config: A candidate, by default logos.toml. One is compared with the record, and several with the first.
        cases: Take the cases from this file, and not from the log.
        save: Only save the cases to this file, as JSON Lines.
    """
    selection: dict[str, Any] = filters.options() | {"file": cases}
    if save:
        if config or scoring != SCORING:
            raise UsageError("--save only saves the cases. Evaluate them with another command, and --cases.")
        async with common.runtime() as rt:
            return await saved(rt, await rt.history.cases(sessions or None, **selection), save, common)
    labels = [
        f"{path} ({config[:at].count(path) + 1})" if path in config[:at] else path for at, path in enumerate(config)
    ]
    candidates: dict[str, Agent] | Agent = dict(zip(labels, map(Agent.load, config), strict=True)) or Agent.load()
    options = selection | scoring.options()
    with progress() as show:
        async with common.runtime(create=bool(cases)) as rt:
            found = await rt.history.evaluate(candidates, sessions or None, progress=show, **options)
    write_json(found) if common.json else tell(found, common)
    return WAITING if found.stopped else int(found.regressed)


async def saved(rt: Runtime, names: list[str], path: str, common: Common) -> int:
    pages = [page async for page in rt.history.export(names)]  # First, so that a failure leaves an older file whole.
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w", encoding="ascii", newline="\n") as file:
        file.writelines(pages)
    write_json({"cases": names}) if common.json else output(styled(f"Saved {count(len(names), 'case')} to {path}."))
    return 0


def row(one: Candidate) -> list[Piece]:
    change = (
        "{:+.0%} ({:+.0%} to {:+.0%})".format(one.difference or 0, *one.difference_interval)
        if one.difference_interval
        else ""
    )
    passed = "{:.0%} ({:.0%} to {:.0%})".format(one.rate, *one.interval)
    costs = f"{one.steps:.1f}", f"{one.tokens:,.0f}", dollars(one.usd) if one.usd else "-"
    return [
        (one.name, "bold"),
        passed,
        change,
        str(len(one.better)) * bool(change),
        str(len(one.worse)) * bool(change),
        *costs,
    ]


def tell(found: Evaluation, common: Common) -> None:
    for at, one in enumerate(found.candidates):
        for word, names in (("worse", one.worse), ("better", one.better)):
            for case in [case for case in found.cases if case.case in names][:MOST_LISTED]:
                run = next(run for run in case.runs[at] if run.passed == (word == "better"))
                said = "" if case.feedback == "none" else f" · its feedback was {case.feedback}"
                output(styled((case.case, "bold"), (f" is {word}", VERDICTS[word]), f" with {one.name}", (said, "dim")))
                output(*(styled(f"  {line}") for line in story(run)))
                output(styled((f"  {common.command('diff', case.record, run.session)}", "dim")))
            if more := len(names[MOST_LISTED:]):
                output(styled((f"And {more:,} more are {word}. --json lists them all.", "dim")))
    if found.candidates:
        output(*[styled()] * any(one.worse or one.better for one in found.candidates))
        titles = "CANDIDATE", "PASSED", "DIFFERENCE", ">BETTER", ">WORSE", ">STEPS", ">TOKENS", ">COST"
        table(titles, list(map(row, found.candidates)), cut=False)
    for one in (one for one in found.candidates if one.errors or found.claim(one)):
        failed = f" A turn failed in {count(one.errors, 'run')}." * bool(one.errors)
        output(
            styled(
                (f"{one.name}:", "bold"),
                (f" {found.claim(one)}".rstrip(), VERDICTS.get(one.verdict, "")),
                (failed, "yellow"),
            )
        )
    confidence = f"at {found.confidence * 100:g}% confidence"
    scored = f"{count(len(found.cases), 'case')} scored by {', '.join(found.scorers)}"
    output(styled((f"Evaluation {found.name}: {scored}, {confidence} · {spent(found.spent)}", "dim")))
    output(*(styled((f"Left out {count(n, 'session')}, since {why}.", "dim")) for why, n in found.skipped.items()))
    if found.stopped:
        output(styled((stopped(found.stopped), "yellow")))
