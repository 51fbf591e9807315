"""Proposals from an agent's own record. Each is tested on cases that it was not made from, and none is applied."""

import difflib
from typing import Any, Final, Literal, Unpack

from logos import extras
from logos.config.agent import AgentConfig, ModelChoice, config_of
from logos.evals import cases, rules, scoring
from logos.evals.cases import Case, Selection
from logos.evals.evaluating import Evaluator, Options, code_of, together
from logos.evals.report import Improvement, Proposal
from logos.evals.running import OutOfBudget
from logos.events.errors import UsageError
from logos.history import feedback
from logos.history.evaluations import SEARCH, digest
from logos.history.reading import Names
from logos.history.text import count
from logos.runtime.sessions import Runnable, Sessions
from logos.runtime.thread import EngineThread

ROUNDS: Final = 6
FEWEST_CASES: Final = 14  # Seven must be held out for any gain to be more than chance.


class Improving(Options, total=False):
    only: Literal["policy", "instructions"] | None
    model: ModelChoice | None
    rounds: int


async def improve(
    thread: EngineThread[Sessions], agent: Runnable, sessions: Names, /, **options: Unpack[Improving]
) -> Improvement:
    only, model, rounds = options.pop("only", None), options.pop("model", None), options.pop("rounds", ROUNDS)
    config, names = config_of(agent), sessions if isinstance(sessions, str | None) else list(sessions)
    if only not in (None, "policy", "instructions"):
        raise UsageError(f"What can be improved is the policy or the instructions, and {only!r:.40} is neither.")
    if not (type(rounds) is int and rounds > 0):
        raise UsageError(f"rounds is a whole number from 1, and {rounds!r:.40} is not.")
    if options.get("file"):
        raise UsageError("Proposals are made from the log. Import the file first.")
    is_scored = bool(options.get("scorers"))
    evaluator, found = Evaluator(thread, scoring.heeds_feedback, options), Improvement([], [])
    selection: Selection = evaluator.selection
    whose = [config.settings.name]
    chosen = await evaluator.in_thread(lambda store: cases.choose(store, names, selection, None, whose, cases.unreal))
    if only != "instructions":
        logged = [one.session for one in chosen.sources]
        found.proposals += await evaluator.in_thread(lambda store: rules.propose(store, config.settings.policy, logged))
        if not found.proposals:
            found.notes.append("No rule accounts for what people decided, beyond what chance would.")
    if only == "policy":
        return found
    try:
        extras.require("evals", "Proposing instructions")
        if config.varying:
            problem = "The agent's instructions or model are chosen from vars, so no one text can be proposed for it."
            raise UsageError(f"{problem} Improve a copy that has one tenant's, on that tenant's sessions.")
        if not config.settings.route:
            raise UsageError("The agent has no model, and so no instructions to improve.")
        await evaluator.in_thread(lambda store: cases.choose(store, names, selection | {"limit": 1}, None, whose))
    except UsageError as error:
        if only:
            raise
        found.notes.append(str(error))
        return found
    async with evaluator.opened([config], names, SEARCH, code_of([model])):
        usable = [await evaluator.case(source) for source in evaluator.chosen.sources]
        if vague := [] if is_scored else [case.name for case in usable if is_vague(case)]:
            found.notes.append(
                f"Without a scorer, {count(len(vague), 'session')} with a low score and no correction cannot be used."
            )
        usable = [case for case in usable if case.name not in vague]
        if not (is_scored or any(case.record.error or feedback.rating(case.feedback) == "bad" for case in usable)):
            found.notes.append("No session failed or was corrected, so the instructions have nothing to learn from.")
        elif len(usable) < FEWEST_CASES:
            found.notes.append(f"New instructions need {FEWEST_CASES} cases to be tested, and there are {len(usable)}.")
        else:
            await reword(evaluator, config, usable, model, rounds, found)
    return found


def is_vague(case: Case) -> bool:
    """People faulted it and did not say for what, so that doing anything else would pass, or nothing would."""
    return feedback.rating(case.feedback) == "bad" and not any(one.tool or one.correction for one in case.feedback)


async def reword(
    evaluator: Evaluator, config: AgentConfig, usable: list[Case], model: Any, rounds: int, found: Improvement
) -> None:
    from logos.evals.instructions import Search

    # Cases that say the same stay on one side, or the held-out ones would not be new.
    sides = sorted({said(case): feedback.rating(case.feedback) for case in usable}.items(), key=lambda one: one[::-1])
    is_held = {text: at % 2 for at, (text, _) in enumerate(sides)}
    fitted, held = ([case for case in usable if is_held[said(case)] == side] for side in (0, 1))
    own, search = config.settings.instructions, Search(evaluator, config, model, rounds)
    try:
        text, failed = await search.best(fitted) if held else (own, 0)
        for key in ["0", await search.key(text)] * (text != own):  # In turn, so that a prompt stays in the cache.
            await together(evaluator.run(case, key) for case in held)
    except OutOfBudget:
        text, failed = own, 0
    if text == own:
        await evaluator.finish(["current"], 0, [])
    else:
        sources = [cases.Source(case.name, case.session) for case in held]
        found.evaluation = await evaluator.compare(sources, {"0": "current", await search.key(text): "proposed"})
    found.spent, found.stopped = evaluator.spent, evaluator.purse.why or None
    if found.stopped:
        return
    if not (tested := found.evaluation):
        tried = f"{rounds} rounds found no instructions that do better on" if failed else "The instructions pass all of"
        found.notes.append(f"{tried} the {len(fitted)} cases to learn from." if held else "The cases all say the same.")
        return
    before, after = tested.candidates
    low, high = after.difference_interval or (0, 0)
    scores = f"On {len(held)} held-out cases they pass {after.rate:.0%}, against {before.rate:.0%}"
    evidence = (
        f"{scores}: {after.difference:+.0%}, from {low:+.0%} to {high:+.0%} at {tested.confidence:.0%} confidence."
    )
    if after.verdict != "better":
        found.notes.append(f"New instructions were tried, and are not shown to be better. {evidence}")
        return
    lines = difflib.unified_diff(
        own.splitlines(), text.splitlines(), "instructions", "instructions, as proposed", lineterm=""
    )
    source = f"They were made from {len(fitted)} cases, of which {failed} failed."
    found.proposals.append(Proposal("instructions", "\n".join(lines), [source, evidence], instructions=text))


def said(case: Case) -> str:
    return digest(case.record.messages or case.name)
