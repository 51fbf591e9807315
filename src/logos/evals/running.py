"""Running a case: a rehearsal that is told what the record was told, with the record in place of every person."""

import asyncio
import contextlib
import os
from collections import Counter
from typing import Any, Final

from logos.evals.cases import ELAPSE, Case, Script
from logos.events.data import Data
from logos.events.errors import LogosError, UsageError
from logos.events.event import KIN, Delivery, Input, Type, creating
from logos.events.spec import Budget
from logos.events.values import canonical
from logos.history import feedback, forking
from logos.history.feedback import OPENINGS
from logos.kernel import budget, calls
from logos.kernel.agent_index import limits
from logos.kernel.state import OpenCall, OpenWait
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.observers import Observer
from logos.runtime.sessions import MOVING, Sessions
from logos.runtime.tree import Tree
from logos.session import Session, load

DEFAULT_BUDGET: Final = Budget(usd=10)
LOOK_SECONDS: Final = 1.0
SPARE_EVENTS: Final = 3000  # A run counts as endless with this many more than ten times the record's.
SPARE_PAUSES: Final = 30  # Or with this many more sleeps than the record has events.
ENDLESS: Final = "It went on far longer than the record, and was stopped."
NOBODY: Final = {
    "question": "Nobody is there to answer.",
    "event": "No such event came.",
    "budget": "The budget ran out.",
}


class OutOfBudget(Exception):
    """The evaluation's budget has run out. Its runs stay where they are."""


class Purse:
    """One budget for many sessions. A step's cost is reserved before it starts, as it is within one."""

    def __init__(self, given: Budget | None) -> None:
        if not isinstance(given, Budget | None):
            raise UsageError("An evaluation's budget is one Budget, such as Budget(usd=5).")
        if given and not all(isinstance(size, int | float) and size >= 0 for size in limits(given).values()):
            raise UsageError("The limits of a budget are numbers from 0.")
        self._limits, self._is_given = limits(given or DEFAULT_BUDGET), given is not None
        if self._limits.keys() - {"steps", "tokens", "usd"}:
            raise UsageError("An evaluation's budget limits steps, tokens or usd. Give a candidate any other limit.")
        self._by_run: dict[str, dict[str, float]] = {}
        self.total: dict[str, float] = dict.fromkeys(("steps", "tokens", "usd"), 0.0)
        self.why = ""

    def count(self, tree: Tree) -> None:
        spent = tree.spent
        for session in tree.sessions:
            for call in session.state.calls.values():
                spent.charge({"tokens": call.tokens, "usd": call.usd})
                gate = session.state.gates.get(call.seq)
                if gate and budget.EVALUATION in gate.approved and not call.attempt:  # It waits for its parent's loan.
                    spent.charge(cost(estimate(session, call)))
        self._set(tree.root.name, {name: spent.amount(name) for name in self.total})

    def _set(self, run: str, amounts: dict[str, float]) -> None:
        before, self._by_run[run] = self._by_run.get(run, {}), amounts
        self.total = {name: total + amounts[name] - before.get(name, 0) for name, total in self.total.items()}

    def reserve(self, run: str, step: Data) -> bool:
        if "usd" not in step and "usd" in self._limits and self._is_given:
            way = "Give it a price (`price = [IN, OUT]` in its options), or limit tokens or steps."
            raise UsageError(f"The price of {step['model']} is unknown, so it cannot be held to a dollar budget. {way}")
        needed = cost(step)
        for name in (name for name, size in self._limits.items() if self.total[name] + needed[name] > size + 1e-12):
            self.why = self.why or f"Its budget for {name} is {self._limits[name]:.8g}, which the next step would pass."
        if not self.why:
            self._set(run, {name: amount + needed[name] for name, amount in self._by_run[run].items()})
        return not self.why


class Player:
    """Drives one run to its end, from wherever an earlier process left it. It lives on the engine's thread."""

    def __init__(self, sessions: Sessions, purse: Purse, case: Case, name: str, agent: LoadedAgent) -> None:
        self._sessions, self._engine, self._store = sessions, sessions.engine, sessions.store
        self._purse, self._case, self._name, self._agent = purse, case, name, agent
        self._pauses, self.is_endless = 0, False

    async def play(self, inputs: Script) -> Session:
        engine, name, store = self._engine, self._name, self._store
        given = [at for at in range(len(inputs)) if store.has_key(name, f"input:{at}")] if store.exists(name) else []
        self._left = list(enumerate(inputs))[max(given, default=-1) + 1 :]
        engine.bound[name] = self._agent
        try:
            with self._sessions.observing(name, Observer()) as observer:
                await self._begin()
                while not (ended := await self._advance(observer)):
                    pass
                return ended
        finally:
            engine.bound.pop(name, None)
            engine.worker.watched.discard(name)

    async def _begin(self) -> None:
        store, case, name = self._store, self._case, self._name
        shared = next((b.name for one in self._agent.team() if (b := one.index.settings.board) and b.name), None)
        if shared and not store.exists(f"{name}{KIN}board"):
            with store.transaction():
                forking.branch_board(store, shared, case.began, name)
        for row in store.kin(name):
            if row.status in MOVING or store.inbox(row.name):
                self._engine.worker.want(row.name)
        content = {"vars": case.vars} if case.vars else None
        about: dict[str, Any] = {"agent": self._agent.name, "rehearsal": True, "case": case.session}
        about["lag"] = self._engine.clock() - case.began
        await self._engine.submit(name, [creating(name, os.urandom(12).hex(), content, **about)])

    def _tree(self) -> Tree:
        store, name = self._store, self._name
        last, head = self._engine.worker.lingering.get(name), store.head(name)
        if not (head or store.inbox(name)):
            raise LogosError(f"{self._case.name} was erased or pruned during the evaluation. Run it again.")
        return Tree(store, last.session if last and last.lease.seq == head else load(store, name))

    async def _advance(self, observer: Observer) -> Session | None:
        """Do the next thing, or wait for one. Returns the session once there is nothing more."""
        tree = self._tree()
        self._purse.count(tree)
        root, waits = tree.root, [(session, wait) for _, session, wait in tree.waits()]
        events, then = sum(one.state.seq for one in tree.sessions), self._case.events
        self.is_endless |= events > 10 * then + SPARE_EVENTS or self._pauses > then + SPARE_PAUSES
        if self.is_endless:
            if not root.is_busy:
                return root
            if not root.state.cancel:
                return await self._send(root, [Delivery(root.name, Input(Type.CANCEL_REQUESTED))])
        elif closings := [Delivery(one.name, said) for one, wait in waits if (said := self._closing(one, wait))]:
            return await self._send(root, closings)
        if any(map(self._is_moving, tree.sessions)):
            self._engine.worker.watched.add(root.name)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await observer.wait()
            return None
        if any(wait.kind == "budget" for _, wait in waits):
            raise OutOfBudget
        return await self._send(root, self._next(root, waits))

    def _is_moving(self, session: Session) -> bool:
        waits = session.state.waits.values()
        is_paused = any(
            w.kind == "reply" or (w.kind == "timer" and "serves" not in session.read(w.seq).data) for w in waits
        )
        return bool(session.in_flight or is_paused or self._store.inbox(session.name))

    async def _send(self, root: Session, deliveries: list[Delivery]) -> Session | None:
        await asyncio.gather(*(self._engine.submit(one.session, [one]) for one in deliveries))
        return None if deliveries else root

    def _next(self, root: Session, waits: list[tuple[Session, OpenWait]]) -> list[Delivery]:
        """At rest: the record's next input, unless time has to pass first."""
        timed = sorted(((s, w) for s, w in waits if w.until is not None), key=lambda pair: pair[1].until or 0)
        while self._left and not (waits and self._left[0][1][1].type in OPENINGS) and all(s is root for s, _ in waits):
            at, (then, input) = self._left.pop(0)
            if input is ELAPSE and timed:
                input = closed(timed[0][1], "elapsed")
            elif input.type in OPENINGS:
                data = input.data | {"lag": self._engine.clock() - then}
                if input.type == Type.FLOW_REQUESTED and (workflow := self._agent.index.settings.workflow):
                    data["name"] = workflow
                input = Input(input.type, data, input.content)
            elif input is ELAPSE or (input.type == Type.TIMER_FIRED and not is_set(root, input.data["name"])):
                continue
            return [Delivery(root.name, input, f"input:{at}")]
        for session, wait in timed[:1] or waits[:1]:
            self._pauses += 1
            said = closed(wait, "elapsed") if timed else closed(wait, "denied", {"refusal": NOBODY["event"]})
            return [Delivery(session.name, said)]
        return [Delivery(root.name, Input(Type.TIMER_SET, {"name": name, "until": None})) for name in root.flows.timers]

    def _closing(self, session: Session, wait: OpenWait) -> Input | None:
        """What the record's people said to the same. Where they were not asked, an approval is taken as given."""
        opened = session.read(wait.seq)
        if wait.kind in ("timer", "event"):
            return None
        if wait.kind not in ("approval", "question", "budget"):
            raise LogosError(f"{self._agent.name} could not go on with {self._case.name}. {opened.content['why']}")
        if budget.EVALUATION in opened.data.get("covers", ()):
            step = estimate(session, session.state.calls[wait.of])
            return closed(wait, "approved") if self._purse.reserve(self._name, step) else None
        recorded = [one for one in self._case.decisions if one.opened.data["kind"] == wait.kind]
        earlier, about = [one.about for one in feedback.decisions(session, wait.kind)], key(session.subject(wait.of))
        if same := [one for one in recorded if wait.kind != "budget" and key(one.about) == about]:
            found = same[min(Counter(map(key, earlier))[about], len(same) - 1)].closed
        elif wait.kind == "approval":
            return closed(wait, "approved")
        elif len(earlier) < len(recorded):  # A question in other words gets the answer that came in its place.
            found = recorded[len(earlier)].closed
        else:
            return closed(wait, "denied", {"refusal": NOBODY[wait.kind]})
        if found.data["outcome"] == "expired":
            return closed(wait, "denied", {"refusal": "Nobody answered in time, so the request expired."})
        input = closed(wait, found.data["outcome"], found.content)
        if found.data.get("raise", {}).keys() == opened.data.get("raise", {"": 0}).keys():
            input.data["raise"] = found.data["raise"]
        return input


def estimate(session: Session, call: OpenCall) -> Data:
    return budget.estimate(session, call, calls.route(session, call)[0])


def cost(step: Data) -> dict[str, float]:
    return {"steps": 1, "tokens": step["tokens"], "usd": step.get("usd", 0.0)}


def is_set(session: Session, timer: str) -> bool:
    return timer in session.flows.timers or timer.startswith("cron:")


def key(about: dict[str, Any]) -> bytes:
    return canonical([about.get(field) for field in ("tool", "args", "result", "answer")])


def closed(wait: OpenWait, outcome: Any, content: Any = None) -> Input:
    return Input(Type.WAIT_CLOSED, {"wait": wait.seq, "outcome": outcome}, content)
