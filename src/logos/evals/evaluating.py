"""An evaluation: its cases, run with each candidate and scored. Whatever is finished is kept, and never done again."""

import asyncio
import contextlib
import dataclasses
import inspect
import itertools
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, Final, Unpack

import msgspec

from logos.agent import critic
from logos.config.agent import AgentConfig, Critic, ModelChoice, config_of, draw, is_agent, listed
from logos.evals import cases, report, scoring, traces
from logos.evals.cases import Case, Chosen, Script, Selection, Source
from logos.evals.report import RECORD, CaseResult, Evaluation, Heading, Kept, Scored
from logos.evals.running import ENDLESS, OutOfBudget, Player, Purse
from logos.evals.scoring import Run, Scorer
from logos.evals.traces import Trace
from logos.events.errors import LogosError, UsageError, sentence
from logos.events.event import EVALS, KIN, Input, Type
from logos.events.spec import Budget, Settings, ToolSpec
from logos.events.values import clip
from logos.history import evaluations, feedback, files, importing
from logos.history.evaluations import digest
from logos.history.reading import Names
from logos.kernel.cases import IMPORTED
from logos.runtime.changes import VARIED
from logos.runtime.forks import varied
from logos.runtime.history import in_thread, standing
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.loading import read
from logos.runtime.sessions import Runnable, Sessions
from logos.runtime.thread import EngineThread
from logos.runtime.tree import Tree
from logos.session import Session, load
from logos.tools.functions import Function

Candidates = Runnable | Sequence[Runnable] | Mapping[str, Runnable]
Progress = Callable[[int, int], object]  # Is told how many cases are done, and of how many.
CONCURRENCY: Final = 8
TRIES: Final = 2  # For a usable reply from a critic, or from the model that reflects.
ADDRESS: Final = re.compile(r" at 0x\w+")


class Options(Selection, total=False):
    scorers: Iterable[Any]
    repeats: int
    budget: Budget | None
    confidence: float
    concurrency: int
    progress: Progress | None


def code_of(things: Iterable[Any]) -> list[Any]:
    """Tells whether functions have changed, as far as their files and the plain values that they close over can."""
    found, paths = [], set()
    for given in things:
        thing = given.main.fn if isinstance(given, Function) else given
        values = [thing]
        with contextlib.suppress(TypeError, ValueError):
            paths.add(inspect.getsourcefile(thing if inspect.isroutine(thing) else type(thing)) or "")
            code = inspect.unwrap(thing).__code__ if inspect.isfunction(thing) else None
            values += [code.co_code, *code.co_consts, *inspect.getclosurevars(thing).nonlocals.values()] if code else []
        plain = (
            one for one in values if isinstance(one, str | bytes | int | float | tuple) or dataclasses.is_dataclass(one)
        )
        found.append([ADDRESS.sub("", repr(one)) for one in plain])
    return [found, sorted(read(paths).values())]


class Evaluator:
    """What an evaluation, or a search for a better agent, works with. Its methods are called on the caller's loop."""

    name: str
    chosen: Chosen

    def __init__(self, thread: EngineThread[Sessions], default: Callable[..., Any], options: Options) -> None:
        self._do, self._given = thread.do, listed(options.pop("scorers", None)) or [default]
        self.scorers = list(map(scoring.scorer, self._given))
        self.repeats, self.confidence = options.pop("repeats", 1), options.pop("confidence", 0.95)
        self.purse, self._progress = Purse(options.pop("budget", None)), options.pop("progress", None)
        self._concurrency, self.selection = options.pop("concurrency", CONCURRENCY), options
        for name, number in (("repeats", self.repeats), ("concurrency", self._concurrency)):
            if not (type(number) is int and 1 <= number <= 1000):
                raise UsageError(f"{name} is a whole number from 1 to 1,000, and {number!r:.40} is not.")
        if not (isinstance(self.confidence, float) and 0.5 <= self.confidence < 1):
            raise UsageError(f"The confidence is from 0.5 to just under 1, such as 0.95, not {self.confidence!r:.40}.")
        cases.check(options)
        self._room, self._scoring = asyncio.Semaphore(self._concurrency), digest(code_of(self._given))
        self._agents: dict[str, LoadedAgent] = {}
        self._specs: dict[str, dict[str, ToolSpec]] = {}
        self._configs: list[AgentConfig] = []

    async def load(self, key: str, config: AgentConfig, instructions: str | None = None) -> LoadedAgent:
        """Under another name, so that no runtime takes a run for its own agent's."""
        if config.settings.driven:  # Its own code would run, and only calls can be rehearsed.
            raise UsageError(f"{config.settings.name} cannot be a candidate, since it has no model of Logos's own.")
        if key not in self._agents:
            config = varied(config, None, config.settings.instructions if instructions is None else instructions)
            self._configs.append(config := dataclasses.replace(config, is_muted=True))
            loaded = await self._do(lambda sessions: sessions.engine.load(config))
            self._agents.setdefault(key, loaded)
        return self._agents[key]

    @contextlib.asynccontextmanager
    async def opened(self, configs: list[AgentConfig], names: Names, kind: str = "", *more: Any) -> AsyncIterator[None]:
        """Begin, or take up an unfinished one that was asked for in the same way. A config's key is its place."""
        names = [names] if isinstance(names, str) else None if names is None else list(names)
        path = self.selection.get("file")
        raw = await asyncio.to_thread(files.read, os.fspath(path)) if path else b""
        try:
            agents = [await self.load(str(at), config) for at, config in enumerate(configs)]
            whole = [member for config in configs for member in config.team()]
            code = code_of(f for one in whole for source in one.sources for f in source.functions)
            plugins = [p for agent in agents for one in agent.team() for p in one.index.spec.plugins]
            described = [[one.settings for one in whole], [(p.recipe, p.manifest) for p in plugins], code]
            paths = sorted(read({file for plugin in plugins for file in plugin.manifest.files}).values())
            filters = {key: value for key, value in self.selection.items() if key not in ("file", "since", "limit")}
            await self._begin(kind + digest(described, paths, names, filters, raw, more)[:8])
            among = None
            if path:
                now = await self._do(lambda sessions: sessions.engine.clock())
                copies = await asyncio.to_thread(importing.read, raw, os.fspath(path), None, now, standing)
                among = await self.in_thread(lambda store: cases.copied(store, self.name, copies))
            whose = [config.settings.name.removesuffix(VARIED) for config in configs]
            self.chosen = await self.in_thread(lambda store: cases.choose(store, names, self.selection, among, whose))
            yield
        finally:
            await self._do(lambda sessions: list(map(sessions.engine.forget, self._configs)))

    async def _begin(self, stem: str) -> None:
        def begin(sessions: Sessions) -> None:
            store = sessions.store
            if sessions.engine.worker.is_passive:
                raise UsageError("An evaluation runs in its own process, so it needs a runtime that drives sessions.")
            names = ((f"{stem}-{n}", report.kept(store, f"{EVALS}{stem}-{n}", Kept)) for n in itertools.count(1))
            self.name = next(name for name, kept in names if not kept or kept.heading.stopped)
            for name in evaluations.kept(store, f"{EVALS}{self.name}:"):
                if KIN not in name and (session := load(store, name)).state.case:
                    self.purse.count(Tree(store, session))

        await self._do(begin)

    async def in_thread(self, work: Callable[..., Any]) -> Any:
        return await self._do(lambda sessions: in_thread(sessions.store, work))

    def tools(self, session: Session) -> dict[str, ToolSpec]:
        """An imported conversation says nothing of its tools, so the candidates' word is taken."""
        if (version := session.state.version) not in self._specs:
            theirs = {
                k: v for agent in self._agents.values() for one in agent.team() for k, v in one.index.tools.items()
            }
            self._specs[version] = session.index.tools | (theirs if session.state.agent == IMPORTED else {})
        return self._specs[version]

    async def case(self, source: Source) -> Case:
        return await self._do(lambda sessions: cases.read(sessions.store, source, self.tools))

    async def play(self, case: Case, part: str, agent: LoadedAgent, inputs: Script) -> Trace:
        name = evaluations.part(self.name, case.name, part)

        async def work(sessions: Sessions) -> Trace:
            try:
                player = Player(sessions, self.purse, case, name, agent)
                session = await player.play(inputs)
                found = traces.trace(sessions.store, session, self.tools)
                found.error = ENDLESS if player.is_endless or session.status == "cancelled" else found.error
                return found
            finally:
                self._must_stand(sessions, case)

        async with self._room:
            return await self._do(work)

    def _must_stand(self, sessions: Sessions, case: Case) -> None:
        """We hold the case in memory, and must not put back what an erasure has just taken."""
        if case.is_stale(store := sessions.store):
            with store.transaction():
                evaluations.remove(store, evaluations.made_of(store, [case.name]))
            store.scrub()
            raise LogosError(f"{case.name} was erased or pruned during the evaluation. Run it again.")

    async def ask(self, case: Case, model: ModelChoice | None, settings: Settings, prompt: str, about: str = "") -> str:
        """One reply of a model, by default the first candidate's. It is paid for once, and erased with the case."""
        if model is None:
            first = self._agents["0"]
            if not (route := first.index.settings.route):
                raise UsageError(f"The agent has no model, so name one for the {settings.name}.")
            plugins = {first.index.models[name].plugin for name in route}
            config = AgentConfig(settings, [one for one in first.config.sources if one.recipe.name in plugins])
            config.isolation = first.config.isolation
        else:
            config = draw(settings.name, os.getcwd(), model=model)
            route = config.settings.route
        config.settings = msgspec.structs.replace(settings, route=route)
        key = digest(config.settings, [source.recipe for source in config.sources])
        said = [(case.began, Input(Type.MESSAGE_RECEIVED, {}, {"text": prompt}))]
        agent = await self.load(key, config)
        tries = 0
        for attempt in itertools.count():  # What went wrong in an earlier process does not count against this one.
            part = f"ask-{digest(key, self._scoring, prompt, about, attempt)}"
            tries += not await self._do(lambda s: s.store.exists(evaluations.part(self.name, case.name, part)))  # noqa: B023
            found = await self.play(case, part, agent, said)
            if not found.error and (not settings.output or scoring.verdict(found.answer)):
                break
            if tries == TRIES:
                fault = found.error or f"It replied {clip(str(found.answer), 200)!r}, which is not a verdict."
                raise LogosError(f"The model of the {settings.name} failed. {fault}")
        return str(found.answer)

    async def scored(self, case: Case, did: Trace) -> tuple[Run, Scored]:
        record = case.record
        written = {call.tool for call in record.calls if call.write}
        for call in did.calls:
            call.write |= call.tool in written
        if record.answers and not did.answers:
            did.error = did.error or "It gave no answer."
        run = Run(**msgspec.structs.asdict(did), case=case.name, vars=case.vars, record=record, feedback=case.feedback)

        async def ask(judge: Critic, prompt: str) -> str:
            settings = Settings(
                name=judge.name, instructions=scoring.JUDGING + judge.instructions, output=critic.REQUEST.output
            )
            return await self.ask(case, judge.model, settings, prompt, did.session)

        is_broken = bool(did.error and (not record.error or did.error == ENDLESS))
        scores = [] if is_broken else [score for one in self.scorers for score in await self._score(one, run, ask)]
        passed = not is_broken and all(score.passed for score in scores)
        changes = traces.without(did.writes, record.writes), traces.without(record.writes, did.writes)
        added, dropped = (
            [msgspec.structs.replace(call, result=None, asked=None) for call in calls] for calls in changes
        )
        costs = did.steps, did.tokens, did.usd
        return run, Scored(did.session, passed, scores, did.error, *costs, traces.parting(record, did), added, dropped)

    async def _score(self, scorer: Scorer, run: Run, ask: scoring.Ask) -> list[report.Score]:
        try:
            return await scorer.score(run, ask)
        except (OutOfBudget, UsageError):
            raise
        except Exception as error:  # To count it as a failure would make a fault in the scorer look like a result.
            cause = str(error) if isinstance(error, LogosError) else f"{type(error).__name__}: {error}"
            way = "Mend that, and evaluate again."
            raise LogosError(f"The scorer {scorer.name} failed on {run.case}: {sentence(cause)} {way}") from error

    async def attempt(self, case: Case, key: str, repeat: int = 0) -> tuple[Run, Scored]:
        """The run of the candidate with this key, or for `record`, the record itself."""
        if key == RECORD:
            return await self.scored(case, case.record)
        return await self.scored(case, await self.run(case, key, repeat))

    async def run(self, case: Case, key: str, repeat: int = 0) -> Trace:
        return await self.play(case, f"{key}-{len(case.inputs)}-{repeat + 1}", self._agents[key], case.inputs)

    async def _result(self, source: Source, keys: list[str]) -> tuple[str, CaseResult]:
        case = await self.case(source)
        what = digest(keys, self._scoring, self.repeats, case.events, len(case.feedback))
        name = evaluations.part(self.name, case.name, f"result-{what}")
        if found := await self._do(lambda sessions: report.kept(sessions.store, name, CaseResult)):
            return name, found
        order = [(key, n) for n in range(self.repeats) for key in keys if key != RECORD or not n]
        done = await together(self.attempt(case, key, n) for key, n in order)
        runs = [[one for (whose, _), (_, one) in zip(order, done, strict=True) if whose == key] for key in keys]
        result = CaseResult(case.name, case.session, feedback.rating(case.feedback), runs)

        def keep(sessions: Sessions) -> None:
            with sessions.store.transaction():
                report.keep(sessions.store, name, sessions.engine.clock(), result)
            self._must_stand(sessions, case)

        await self._do(keep)
        return name, result

    async def compare(self, sources: list[Source], labels: dict[str, str]) -> Evaluation:
        """Run these cases with the candidates of these keys, and keep the report."""
        results: dict[int, tuple[str, CaseResult]] = {}
        queue, failures = enumerate(sources), list[Exception]()

        async def work() -> None:
            for at, source in itertools.takewhile(lambda _: not failures, queue):
                try:
                    results[at] = await self._result(source, list(labels))
                except OutOfBudget:
                    return
                except Exception as error:
                    failures.append(error)
                self.tell(len(results), len(sources))

        self.tell(0, len(sources))
        await together(work() for _ in range(self._concurrency))
        for error in failures:
            raise error
        done = [results[at] for at in sorted(results)]
        heading = await self.finish(list(labels.values()), len(sources), [name for name, _ in done])
        return report.summarise(heading, [result for _, result in done])

    @property
    def spent(self) -> dict[str, float]:
        return {name: round(total, 9) for name, total in self.purse.total.items()}

    def tell(self, done: int, total: int) -> None:
        if self._progress:
            self._progress(done, total)

    async def finish(self, labels: list[str], chosen: int, results: list[str]) -> Heading:
        def keep(sessions: Sessions) -> Heading:
            now, spent = sessions.engine.clock(), self.spent
            how = [one.name for one in self.scorers], self.confidence, self.repeats
            heading = Heading(self.name, now, labels, *how, chosen, self.chosen.skipped, spent, self.purse.why or None)
            with sessions.store.transaction():
                report.keep(sessions.store, EVALS + self.name, now, Kept(heading, results), not self.purse.why)
            return heading

        return await self._do(keep)


async def together(work: Iterable[Any]) -> list[Any]:
    """All of it ends before any of its errors is raised, so that nothing is left running."""
    done = await asyncio.gather(*work, return_exceptions=True)
    for error in sorted(
        (one for one in done if isinstance(one, BaseException)), key=lambda one: isinstance(one, OutOfBudget)
    ):
        raise error
    return done


def labelled(candidates: Candidates) -> dict[str, AgentConfig]:
    given: Any = [candidates] if is_agent(candidates) else candidates
    if isinstance(given, str) or not isinstance(given, Mapping | Sequence) or not given:
        raise UsageError("Give an Agent as the candidate, or a list or a dict of them. `Agent.load` reads a file.")
    if isinstance(given, Mapping):
        found = {str(label): config_of(agent) for label, agent in given.items()}
    else:
        names = [config_of(agent).settings.name for agent in given]
        labels = [
            f"{name} {at}" if names.count(name) > 1 or name == RECORD else name for at, name in enumerate(names, 1)
        ]
        found = dict(zip(labels, map(config_of, given), strict=True))
    if RECORD in found:
        raise UsageError(f"`{RECORD}` stands for what was logged. Give that candidate another label.")
    return found


async def evaluate(
    thread: EngineThread[Sessions], candidates: Candidates, sessions: Names, **options: Unpack[Options]
) -> Evaluation:
    configs, evaluator = labelled(candidates), Evaluator(thread, scoring.same_writes, options)
    async with evaluator.opened(list(configs.values()), sessions):
        labels = {str(at): label for at, label in enumerate(configs)}
        return await evaluator.compare(
            evaluator.chosen.sources, labels if len(labels) > 1 else {RECORD: RECORD, **labels}
        )
