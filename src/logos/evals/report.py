"""An evaluation's report. It is worked out from the results of its cases, so what is erased leaves it too."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, Final, Literal, TypeVar

import msgspec
from msgspec import Struct

from logos.evals import statistics
from logos.evals.statistics import Interval
from logos.evals.traces import Called, Parting
from logos.events.errors import UsageError, suggest
from logos.events.event import EVALS, Event, Type
from logos.events.spec import Rule
from logos.events.values import clip, encode, normalise
from logos.history import evaluations
from logos.history.backtest import Stop
from logos.store import Store, Summary

RECORD: Final = "record"
T = TypeVar("T")


class Score(Struct, omit_defaults=True):
    name: str
    passed: bool
    why: str = ""
    value: float | None = None


class Scored(Struct):
    """One run. `added` are the writes that the record lacks, and `dropped` those that only the record has."""

    session: str
    passed: bool
    scores: list[Score]
    error: str | None
    steps: int
    tokens: int
    usd: float
    parted: Parting | None
    added: list[Called]
    dropped: list[Called]


class CaseResult(Struct):
    """`runs` has each candidate's repeats. `record` is the session to compare them with."""

    case: str
    record: str
    feedback: Literal["good", "bad", "none"]
    runs: list[list[Scored]]

    def share(self, candidate: int) -> float:
        return fmean(run.passed for run in self.runs[candidate])


class Candidate(Struct):
    """`steps`, `tokens` and `usd` are the means of a run, and `errors` counts the runs in which a turn failed.

    All but the first have their `difference` from the first, and the cases that got `better` and `worse`.
    """

    name: str
    rate: float
    interval: Interval
    steps: float
    tokens: float
    usd: float
    errors: int
    difference: float | None = None
    difference_interval: Interval | None = None
    verdict: Literal["baseline", "better", "worse", "unclear"] = "baseline"
    better: list[str] = []
    worse: list[str] = []


class Heading(Struct):
    """`chosen` counts its cases. `stopped` says why they did not all run, if they did not."""

    name: str
    time: float
    labels: list[str]
    scorers: list[str]
    confidence: float
    repeats: int
    chosen: int
    skipped: dict[str, int]
    spent: dict[str, float]
    stopped: str | None


class Outcome(Heading):
    """The chance that any `verdict` names a difference where there is none is at most 1 - `confidence`."""

    candidates: list[Candidate]
    regressed: bool


class Evaluation(Outcome):
    """An outcome with the runs of each case."""

    cases: list[CaseResult]

    def __str__(self) -> str:
        total = len(self.cases)
        lines = [f"{one.name}: {one.rate:.0%} of {total} passed. {self.claim(one)}".strip() for one in self.candidates]
        for at, one in enumerate(self.candidates):
            for case in (case for case in self.cases if at and case.share(at) < 1):
                run = next(run for run in case.runs[at] if not run.passed)
                lines += [f"{case.case} fails with {one.name}:", *(f"  {line}" for line in story(run))]
        return "\n".join(filter(None, [*lines, self.stopped]))

    def claim(self, one: Candidate) -> str:
        first = "the record" if self.labels[0] == RECORD else self.labels[0]
        if one.verdict == "unclear" and self.labels[0] == RECORD and one.worse and not one.better:
            return f"It fails {len(one.worse)} of the cases that the record passes, and gains none."
        if one.verdict == "unclear":
            return (
                f"Its difference from {first} could be chance." if one.difference else f"It passes as many as {first}."
            )
        return "" if one.verdict == "baseline" else f"It is {one.verdict} than {first}."


def spelled(side: Any) -> str:
    if isinstance(side, Called):
        side = {"tool": side.tool, "args": side.args, "status": "ok"}
    if isinstance(side, dict) and side.keys() == {"tool", "args", "status"}:
        status = "" if side["status"] == "ok" else f" ({side['status']})"
        return f"{side['tool']}({clip(encode(side['args']).decode(), 300)}){status}"
    return "nothing" if side is None else clip(encode(side).decode(), 200)


def story(run: Scored) -> Iterator[str]:
    """How a run differs from its record, and why it failed."""
    if parted := run.parted:
        yield f"parted in turn {parted.turn}: {spelled(parted.run)} in place of {spelled(parted.record)}"
    yield from (f"+ {spelled(call)}" for call in run.added)
    yield from (f"- {spelled(call)}" for call in run.dropped)
    yield from faults(run)


def faults(run: Scored) -> Iterator[str]:
    yield from [f"error: {run.error}"] * bool(run.error)
    yield from (f"{score.name}: {score.why or 'failed'}" for score in run.scores if not score.passed)


def standing(heading: Heading, cases: list[CaseResult], at: int) -> Candidate:
    shares, runs = [case.share(at) for case in cases], [run for case in cases for run in case.runs[at]]
    costs = (round(fmean(getattr(run, name) for run in runs), 9) for name in ("steps", "tokens", "usd"))
    steps, tokens, usd = costs
    interval, errors = statistics.rate(shares, heading.confidence), sum(bool(run.error) for run in runs)
    found = Candidate(heading.labels[at], fmean(shares), interval, steps, tokens, usd, errors)
    if at:
        pairs = [case.share(at) - case.share(0) for case in cases]
        each = 1 - (1 - heading.confidence) / (len(heading.labels) - 1)  # Bonferroni's share for one comparison.
        low, high = found.difference_interval = statistics.difference(pairs, each)
        found.difference, found.verdict = fmean(pairs), "better" if low > 0 else "worse" if high < 0 else "unclear"
        found.better = [case.case for case, change in zip(cases, pairs, strict=True) if change > 0]
        found.worse = [case.case for case, change in zip(cases, pairs, strict=True) if change < 0]
    return found


def summarise(heading: Heading, cases: list[CaseResult]) -> Evaluation:
    candidates = [standing(heading, cases, at) for at in range(len(heading.labels))] if cases else []
    # The record is a fact and no sample, so to lose some of it and gain nothing needs no test.
    has_lost = heading.labels[0] == RECORD and any(one.worse and not one.better for one in candidates)
    regressed = has_lost or any(one.verdict == "worse" for one in candidates)
    return Evaluation(**msgspec.structs.asdict(heading), candidates=candidates, cases=cases, regressed=regressed)


class Proposal(Struct, omit_defaults=True):
    """For a `rule`, `stops` is its backtest, and `held` the sessions among those that nobody had faulted."""

    kind: Literal["policy", "instructions"]
    diff: str
    evidence: list[str]
    rule: Rule | None = None
    stops: list[Stop] = []
    held: list[str] = []
    instructions: str | None = None


class Improvement(Struct):
    """`notes` say what was not proposed, and why. `evaluation` is of new instructions, on the held-out cases."""

    proposals: list[Proposal]
    notes: list[str]
    evaluation: Evaluation | None = None
    spent: dict[str, float] = {}
    stopped: str | None = None


class Kept(Struct):
    """`results` are the sessions that have the results of its cases."""

    heading: Heading
    results: list[str]


def keep(store: Store, name: str, now: float, value: Struct, is_done: bool = True) -> None:
    """Call it in a transaction."""
    if lease := store.claim(name):
        content = normalise(msgspec.to_builtins(value), depth=-10)
        event = Event(
            name, lease.seq + 1, Type.EVALUATED, now, None, {"status": "done" if is_done else "waiting"}, content
        )
        store.commit(lease, [event], Summary("", "done"), release=True)


def kept(store: Store, name: str, kind: type[T]) -> T | None:
    last = store.head(name)
    return msgspec.convert(store.read(name, last, last)[0].content, kind) if last else None


def names(store: Store) -> list[str]:
    return [name for session in evaluations.kept(store) if session == EVALS + (name := evaluations.name_of(session))]


def outcomes(store: Store) -> list[Outcome]:
    """Newest first."""
    found = (report_of(store, one) for name in names(store) if (one := kept(store, EVALS + name, Kept)))
    return sorted((msgspec.convert(one, Outcome, from_attributes=True) for one in found), key=lambda one: -one.time)


def read(store: Store, name: str) -> Evaluation:
    if not (name.isprintable() and ":" not in name and (found := kept(store, EVALS + name, Kept))):
        raise UsageError(f"There is no evaluation named {name!r:.60}. {suggest(name, names(store))}")
    return report_of(store, found)


def report_of(store: Store, found: Kept) -> Evaluation:
    return summarise(found.heading, [case for result in found.results if (case := kept(store, result, CaseResult))])
