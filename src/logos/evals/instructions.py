"""Better instructions, by reflection on failed cases. The search is GEPA's, and every run of it is an evaluation's."""

import asyncio
import concurrent.futures
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, Final, TypeVar

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from logos.config.agent import AgentConfig, ModelChoice
from logos.evals import report, scoring
from logos.evals.cases import Case
from logos.evals.evaluating import Evaluator, together
from logos.evals.report import Scored
from logos.evals.scoring import Run
from logos.events.spec import Settings
from logos.events.values import clip
from logos.history.evaluations import digest

T = TypeVar("T")
PART: Final = "instructions"
CASE_CHARS: Final = 12_000  # Of one conversation, to the model that reflects.


class Search:
    """GEPA's adapter, its model, its stop condition and its logger. GEPA blocks, so it calls them from a thread."""

    propose_new_texts = None

    def __init__(self, evaluator: Evaluator, config: AgentConfig, model: ModelChoice | None, rounds: int) -> None:
        self._evaluator, self._config, self._model, self._rounds = evaluator, config, model, rounds
        self._loop = asyncio.get_running_loop()
        self._tried: dict[tuple[str, str], tuple[Run, Scored]] = {}
        self._pending: concurrent.futures.Future[Any] | None = None
        self._error: BaseException | None = None

    async def key(self, text: str) -> str:
        if text == self._config.settings.instructions:
            return "0"
        await self._evaluator.load(digest(text), self._config, text)
        return digest(text)

    async def attempts(self, cases: list[Case], text: str) -> list[tuple[Run, Scored]]:
        key = await self.key(text)

        async def attempt(case: Case) -> tuple[Run, Scored]:
            if (key, case.name) not in self._tried:
                self._tried[key, case.name] = await self._evaluator.attempt(case, key)
            return self._tried[key, case.name]

        once = {case.name: case for case in cases}  # A batch may be padded with repeats.
        await together(map(attempt, once.values()))
        return [self._tried[key, case.name] for case in cases]

    async def best(self, cases: list[Case]) -> tuple[str, int]:
        """The best instructions that were found, and how many of the cases failed before."""
        own, self._first = self._config.settings.instructions, cases[0]
        failed = [case for case, (_, one) in zip(cases, await self.attempts(cases, own), strict=True) if not one.passed]
        if not failed:
            return own, 0
        ours: dict[str, Any] = {
            "adapter": self,
            "reflection_lm": self.reflect,
            "stop_callbacks": self.is_over,
            "logger": self,
        }
        try:
            found: Any = await asyncio.to_thread(lambda: optimize({PART: own}, failed, cases, **ours))
        except BaseException as error:
            self._error = self._error or error
            if self._pending:
                self._pending.cancel()
        if self._error:  # GEPA swallows some.
            raise self._error
        return found.candidates[found.best_idx][PART], len(failed)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self._error:
            work.close()
            raise RuntimeError("The search is over.")
        self._pending = pending = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return pending.result()
        except Exception as error:
            self._error = self._error or error
            raise

    def evaluate(
        self, batch: list[Case], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Any, Any]:
        done = self._wait(self.attempts(batch, candidate[PART]))
        return EvaluationBatch([one.session for _, one in done], [float(one.passed) for _, one in done], done)

    def make_reflective_dataset(
        self, candidate: dict[str, str], batch: EvaluationBatch[Any, Any], parts: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        def told(run: Run, one: Scored) -> dict[str, str]:
            notes = [said.note for said in run.feedback if said.note and said.kind == "given"]
            faults = "It passed." if one.passed else "\n".join([*report.faults(one), *notes])
            return {"Conversation": clip("\n".join(scoring.transcript(run)), CASE_CHARS), "Feedback": faults}

        return {PART: [told(*one) for one in {one[0].case: one for one in batch.trajectories or ()}.values()]}

    def reflect(self, prompt: str) -> str:
        return self._wait(self._evaluator.ask(self._first, self._model, Settings(name="reflection"), prompt))

    def is_over(self, state: Any) -> bool:
        self._loop.call_soon_threadsafe(self._evaluator.tell, min(state.i + 1, self._rounds), self._rounds)
        return bool(self._error or state.i + 1 >= self._rounds)

    def log(self, message: str) -> None:
        """What it would print is for whoever develops GEPA, and quotes the cases."""
