"""`rt.history`: analysing and maintaining the log."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from logos.config.agent import config_of, draw
from logos.events.errors import UsageError
from logos.events.event import Event
from logos.events.spec import Budget, Rule
from logos.history import backtest, diff, erasing, explain, exports, files, importing, pruning, reading, search, stats
from logos.history import feedback as opinions
from logos.history import verify as verifying
from logos.history.backtest import Backtest
from logos.history.diff import Diff
from logos.history.erasing import Erased
from logos.history.explain import Seen
from logos.history.feedback import Feedback
from logos.history.importing import Imported
from logos.history.matcher import Matcher
from logos.history.pruning import Pruned
from logos.history.reading import Names
from logos.history.replay import Replay
from logos.history.rows import Detail, Row, detail, rows
from logos.history.search import Hit
from logos.history.stats import Stats
from logos.history.verify import Verified
from logos.runtime import inputs, replay
from logos.runtime.reading import chosen
from logos.runtime.results import Result, result
from logos.runtime.sessions import Runnable, Sessions
from logos.runtime.thread import EngineThread
from logos.runtime.tree import Tree
from logos.session import load
from logos.store import Page, Store

if TYPE_CHECKING:
    from logos.evals.cases import Selection
    from logos.evals.evaluating import Candidates, Options
    from logos.evals.improving import Improving
    from logos.evals.report import Evaluation, Improvement, Outcome

T = TypeVar("T")


async def in_thread(store: Store, work: Callable[[Store], T]) -> T:
    """Do long work on a thread and a connection of its own, so that sessions go on meanwhile."""

    def apart() -> list[T]:
        if (own := store.reopen()) is None:
            return []
        with contextlib.closing(own):
            return [work(own)]

    done = await asyncio.to_thread(apart)
    return done[0] if done else work(store)


def standing(store: Store, name: str) -> Result:
    return result(Tree(store, load(store, name)))


class History:
    """Questions about the log, and its upkeep: `rt.history`.

    Where a method takes sessions, it covers their children and boards too, and with none, the whole log.
    """

    def __init__(self, thread: EngineThread[Sessions], now: Callable[[], float]) -> None:
        self._thread, self._do, self._now = thread, thread.do, now

    async def _in_thread(self, work: Callable[[Store], T]) -> T:
        return await self._do(lambda sessions: in_thread(sessions.store, work))

    async def why(self, session: str, what: int | str, /) -> list[Event]:
        """The chain of causes, from an input to the event with this seq, or to the graph's item with this id."""
        return await self._in_thread(lambda store: explain.why(store, session, what))

    async def context(self, session: str, at: int | None = None) -> Seen:
        """Exactly what the model was sent, in its last request at or before the event `at`."""
        return await self._in_thread(lambda store: explain.seen(store, session, at))

    async def rows(self, session: str, after: int = 0, limit: int = 300, *, every: bool = False) -> list[Row]:
        """The timeline of the `limit` events after a seq, as the console draws it. With `every`, each is a row."""
        return await self._in_thread(lambda store: rows(store, session, after, limit, every))

    async def detail(self, session: str, seq: int | None = None) -> Detail:
        """An event with the rest of its row, and where to fork to be before it. By default, the last message."""
        return await self._in_thread(lambda store: detail(store, session, seq))

    async def diff(self, a: str, b: str) -> Diff:
        """Where two sessions part, then their calls, answers, graphs and cost side by side."""
        return await self._in_thread(lambda store: diff.diff(store, a, b))

    async def stats(self, sessions: Names = None) -> Stats:
        """Cost, tokens, errors, repeated work, time per tool, and the runtime's own latency."""
        return await self._in_thread(lambda store: stats.stats(store, sessions))

    async def search(
        self,
        text: str,
        session: str | None = None,
        *,
        name: str | None = None,
        agent: str | None = None,
        vars: Mapping[str, Any] | None = None,
        limit: int = 20,
        offset: int = 0,
    ) -> Page[Hit]:
        """The events that hold every word or a longer one that begins so, best first. Filters are as for `sessions`."""
        which = chosen(None, name, agent, vars, offset)
        return await self._in_thread(lambda store: search.search(store, text, session, limit, offset, which))

    async def replay(self, session: str, agent: Runnable | None = None, *, logged: bool = False) -> Replay:
        """Derive every decision again, calling no model or tool, and name the first that differs.

        It uses `agent`, or else the session's own as it is today, or with `logged`, as it was.
        """
        if agent and logged:
            raise UsageError("Replay with the logged agent or with another, not both.")
        config = config_of(agent) if agent else None
        return await self._do(lambda sessions: replay.replay(sessions, session, config, logged))

    async def backtest(
        self,
        agent: Runnable | None = None,
        *,
        policy: Iterable[Rule] = (),
        budget: Budget | Sequence[Budget] | None = None,
        sessions: Names = None,
    ) -> Backtest:
        """What a policy and a budget, or else an agent's, would have stopped."""
        given = draw("backtest", os.getcwd(), policy=policy, budget=budget).settings
        own = config_of(agent).settings if agent else given
        rules, budgets = given.policy or own.policy, given.budgets or own.budgets
        return await self._in_thread(lambda store: backtest.backtest(store, rules, budgets, sessions))

    async def feedback(self, sessions: Names = None) -> list[Feedback]:
        """What people said of these sessions, and what they denied, edited or undid, oldest first."""
        return await self._in_thread(lambda store: opinions.feedback(store, sessions))

    async def cases(self, sessions: Names = None, **selection: "Unpack[Selection]") -> list[str]:
        """The sessions in the log that an evaluation would take as its cases. `export` makes a file of them."""
        from logos.evals.cases import logged

        return await self._in_thread(lambda store: logged(store, sessions, selection))

    async def evaluate(
        self, candidates: "Candidates", sessions: Names = None, **options: "Unpack[Options]"
    ) -> "Evaluation":
        """Run sessions again with other agents, and score them. No write runs, and nobody is asked anything.

        One candidate is compared with the record, and several with the first of them.
        """
        from logos.evals.evaluating import evaluate

        return await evaluate(self._thread, candidates, sessions, **options)

    async def evaluations(self) -> "list[Outcome]":
        """Those that the log has, newest first."""
        from logos.evals.report import outcomes

        return await self._in_thread(outcomes)

    async def evaluation(self, name: str) -> "Evaluation":
        """The report of an earlier evaluation, without the cases that have been erased or pruned since."""
        from logos.evals.report import read

        return await self._in_thread(lambda store: read(store, name))

    async def improve(
        self, agent: Runnable, /, sessions: Names = None, **options: "Unpack[Improving]"
    ) -> "Improvement":
        """Propose rules and instructions from failures and feedback, each tested on other cases. None is applied."""
        from logos.evals.improving import improve

        return await improve(self._thread, agent, sessions, **options)

    async def verify(self, session: str | None = None, *, head: str | Mapping[str, str] | None = None) -> Verified:
        """Find events that were altered, dropped or reordered. `head` is an earlier report's `head` or `heads`."""
        return await self._in_thread(lambda store: verifying.verify(store, session, head))

    async def erase(
        self,
        session: str | None = None,
        *,
        match: str | None = None,
        vars: Mapping[str, Any] | None = None,
        by: str | None = None,
        dry_run: bool = False,
    ) -> Erased:
        """Erase a session's content for good, or that of the events with the text `match`, forks included.

        With `vars`, it covers all the sessions that have those, with their memories, and no others.
        """
        now, by, scope = self._now(), inputs.value(by, "The name"), inputs.variables(vars)

        async def work(sessions: Sessions) -> Erased:
            engine = sessions.engine
            found = await in_thread(
                engine.store, lambda store: erasing.erase(store, session, match, scope, by, now, dry_run)
            )
            if not dry_run:
                engine.sweep()
                is_wide = match and not scope
                left = await asyncio.to_thread(list, Matcher(match or "").files(engine.store.folder)) if is_wide else []
                found.remaining += [f"{path} belongs to a call in flight. Erase again once it ends." for path in left]
            return found

        return await self._do(work)

    async def prune(self, before: float | datetime, *, dry_run: bool = False) -> Pruned:
        """Remove the finished sessions whose last event is older than `before`, but for those that forks need."""
        if not isinstance(before, int | float | datetime):
            raise UsageError("`before` is a datetime, or seconds since the epoch.")
        cutoff = before.timestamp() if isinstance(before, datetime) else before
        return await self._in_thread(lambda store: pruning.prune(store, cutoff, dry_run))

    async def having(self, vars: Mapping[str, Any]) -> list[str]:
        """The names of the sessions with these vars, and of their children, boards and memories."""
        if not (scope := inputs.variables(vars)):
            raise UsageError('Give at least one var, as in {"tenant": "acme"}.')
        return await self._in_thread(lambda store: reading.having(store, scope))

    async def export(self, sessions: Names = None, *, vars: Mapping[str, Any] | None = None) -> AsyncIterator[str]:
        """JSON Lines, some whole lines at a time. With `vars`, only of the sessions that have those."""
        only = set(await self.having(vars)) if vars else None

        def find(store: Store) -> dict[str, int]:
            return {name: store.head(name) for name in reading.chosen(store, sessions) if only is None or name in only}

        heads = await self._in_thread(find)
        for name, last in heads.items():
            for first in range(1, last + 1, verifying.PAGE):
                yield await self._do(lambda sessions: exports.page(sessions.store, name, first, last))  # noqa: B023

    async def import_(self, source: str | os.PathLike[str] | bytes, *, session: str | None = None) -> list[Imported]:
        """Import a file, or its bytes, all or nothing: an export, or OpenAI's or Anthropic's messages."""
        name, now = None if session is None else inputs.new_name(session), self._now()
        label = "input" if isinstance(source, bytes) else os.fspath(source)

        def work(store: Store) -> list[Imported]:
            raw = source if isinstance(source, bytes) else files.read(label)
            return importing.keep(store, label, importing.read(raw, label, name, now, standing))

        return await self._in_thread(work)
