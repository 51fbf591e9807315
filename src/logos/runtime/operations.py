"""What can be done to sessions. These run on the engine's loop; `Runtime` is the way in."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, Final

from logos.config.blueprint import Blueprint
from logos.core import PAGE, Session
from logos.events.errors import UsageError, suggest
from logos.events.event import Event, Type
from logos.kernel import undo
from logos.runtime import inputs
from logos.runtime.engine import Engine, Observer
from logos.runtime.inputs import Prompt
from logos.runtime.results import Result, result
from logos.runtime.supply import Supply
from logos.runtime.worker import load

MOVING: Final = ("running", "waiting")


class Operations:
    def __init__(self, engine: Engine) -> None:
        self.engine, self._store = engine, engine.store

    def session(self, name: str) -> Session:
        session = load(self._store, inputs.name(name))
        if not session.state.seq:
            names = [row.name for row in self._store.sessions(limit=1000)]
            raise UsageError(f"There is no session named {name!r}. {suggest(name, names)}")
        return session

    def describe(self, session: Session) -> Result:
        supply = self.engine.bound.get(session.name) or self.engine.known.get(session.state.agent)
        return result(session, supply.blueprint.output if supply else None)

    async def _attend(self, name: str, agent: Blueprint | None, *, lenient: bool = False) -> Supply:
        """Make ready to drive a session, with the given agent or else its own."""
        session = self.session(name)
        if agent:
            self.engine.bound[name] = supply = await self.engine.supply(agent)
            return supply
        if not session.state.spec:
            raise UsageError(f"The session {name} has no agent yet. Start it with `run`.")
        return await self.engine.supply_for(session, lenient=lenient)

    async def start(
        self,
        agent: Blueprint,
        prompt: Prompt,
        name: str | None,
        vars: Mapping[str, Any] | None,
        key: str | None,
        once: bool,
    ) -> str:
        """Open a session with a prompt. With `once`, doing so again only resumes it; without, it adds a turn."""
        name = os.urandom(5).hex() if name is None else name
        if not isinstance(vars, Mapping | None):
            raise UsageError(f"vars must be a dict, not a {type(vars).__name__}.")
        content, given = inputs.message(prompt), inputs.value(vars or {}, "vars")
        supply = await self.engine.supply(agent)
        content, given = supply.secrets.redact(content), supply.secrets.redact(given)
        created = inputs.creation(name, given)
        said = inputs.delivery(name, Type.MESSAGE_RECEIVED, {}, content, key)
        expected = content if once else None, None if vars is None else given
        session = load(self._store, name)
        self._must_match(session, *expected)
        self.engine.bound[name] = supply
        if not (once and session.talk.first):
            await self.engine.submit(name, [created, said._replace(key="opened") if once else said])
            if not session.state.seq and self._store.read(name, 1, 1)[0].data != created.input.data:
                self._must_match(self.session(name), *expected)  # Someone else created it first.
        elif session.status in MOVING or self._store.inbox(name):
            self.engine.site.forgive()
            await self.engine.submit(name, [])
        return name

    def _must_match(self, session: Session, opening: dict[str, Any] | None, vars: dict[str, Any] | None) -> None:
        if opening and session.talk.first and session.read(session.talk.first).content != opening:
            problem = f"The session {session.name} began with another prompt."
            raise UsageError(f"{problem} Use `send` to add a turn to it, or choose another name.")
        if vars is not None and session.state.seq and vars != session.vars:
            raise UsageError(f"The session {session.name} has other vars, which never change. Choose another name.")

    async def send(self, name: str, prompt: Prompt, key: str | None, agent: Blueprint | None) -> str:
        content = inputs.message(prompt)
        supply = await self._attend(name, agent)
        await self.engine.submit(
            name, [inputs.delivery(name, Type.MESSAGE_RECEIVED, {}, supply.secrets.redact(content), key)]
        )
        return name

    async def close_wait(
        self,
        name: str,
        id: str | None,
        data: dict[str, Any],
        content: dict[str, Any],
        key: str | None,
        agent: Blueprint | None,
    ) -> str:
        content = inputs.value(
            {field: v for field, v in content.items() if v is not None or field == "value"}, "The answer"
        )
        session = self.session(name)
        if key is not None and self._store.has_key(name, f"key:{key}"):
            wait = None
        else:
            wait = inputs.choose(session, id, data["outcome"])
        if wait and "amount" in data:
            limits = session.read(wait.seq).data.get("raise")
            if not limits or not 0 < data["amount"] < 1e18:
                raise UsageError("An amount must be above zero, and only a budget that has run out takes one.")
            data["raise"] = dict.fromkeys(limits, data.pop("amount"))
        supply = await self._attend(name, agent)
        closing = {"wait": wait and wait.seq, **data}
        redacted = supply.secrets.redact(content) or None
        await self.engine.submit(
            name, [inputs.delivery(name, Type.WAIT_CLOSED, closing, redacted, key)] if wait else []
        )
        if wait and self.session(name).state.closed.get(wait.seq, data["outcome"]) != data["outcome"]:
            inputs.choose(self.session(name), f"w{wait.seq}", data["outcome"])  # It says who got there first.
        return name

    async def emit(self, name: str, type: str, content: Any, key: str | None) -> str:
        deliveries = [inputs.creation(name, {}), inputs.outside(name, type, content, key)]
        if self._store.head(name) and self.session(name).state.spec:
            supply = await self._attend(name, None)
            deliveries[1].input.content = supply.secrets.redact(deliveries[1].input.content)
        await self.engine.submit(name, deliveries)
        return name

    async def resume(self, name: str, agent: Blueprint | None) -> str:
        status = self.session(name).status
        if status in (*MOVING, "failed") or self._store.inbox(name):
            await self._attend(name, agent)
            self.engine.site.forgive()
            await self.engine.submit(name, [inputs.delivery(name, Type.TURN_RESUMED, {})] if status == "failed" else [])
        elif agent:
            await self._attend(name, agent)
        return name

    async def cancel(self, name: str, by: str | None, agent: Blueprint | None, key: str | None = None) -> str:
        if self.session(name).status in MOVING:
            await self._attend(name, agent, lenient=True)
            content = inputs.value({"by": by}, "The name") if by else None
            await self.engine.submit(name, [inputs.delivery(name, Type.CANCEL_REQUESTED, {}, content, key)])
        return name

    async def undo(self, name: str, to: int, dry_run: bool, agent: Blueprint | None, key: str | None = None) -> Result:
        session = self.session(name)
        if not 0 <= to <= session.state.seq:
            raise UsageError(f"{name} has events 1 to {session.state.seq}, so it cannot be undone to {to}.")
        supply = await self._attend(name, agent, lenient=True)
        if dry_run:
            found = self.describe(session)
            session.adopt(supply.roster)
            found.undo = undo.report(session, undo.plan(session, to), [])
            open_effects = [
                call for call in session.state.calls.values() if call.unsure or (call.started and call.effect != "read")
            ]
            found.undo["unknown"][:0] = [
                {"seq": c.seq, **session.subject(c.seq)} for c in open_effects if c.kind == "tool" and c.seq > to
            ]
            return found
        self.engine.site.forgive()
        if (begun := session.state.undo) and begun.to != to:  # One at a time: let that one end first.
            await self.engine.submit(name, [])
            if (found := await self.result(name)).status == "waiting":
                return found
        await self.engine.submit(name, [inputs.delivery(name, Type.UNDO_REQUESTED, {"to": to}, None, key)])
        return await self.result(name)

    @contextlib.contextmanager
    def observing(self, name: str, observer: Observer) -> Iterator[Observer]:
        observers = self.engine.observers
        observers[name].append(observer)
        try:
            yield observer
        finally:
            observers[name].remove(observer)
            if not observers[name]:
                del observers[name]

    async def result(self, name: str) -> Result:
        """Wait until the session comes to rest, whoever is driving it."""
        with self.observing(name, Observer()) as observer:
            while True:
                if name not in self.engine.worker.held and not self._store.inbox(name):
                    session = self.session(name)
                    if session.status != "running":
                        return self.describe(session)
                    self.engine.worker.watched.add(name)
                await observer.wait()

    async def next_events(self, name: str, after: int, observer: Observer | None, limit: int = PAGE) -> list[Event]:
        """The next page of events, with any previews in their places. Empty once there will be no more."""
        while True:
            previews = list(observer.previews or ()) if observer else []
            events = self._store.read(name, after + 1, after + limit)
            if observer and observer.previews:
                observer.previews.clear()
            if events or previews:
                return sorted(events + previews, key=lambda event: event.seq)
            if observer is None:
                return []
            idle = (
                name not in self.engine.worker.held and not self._store.inbox(name) and self._store.head(name) == after
            )
            idle = idle and not observer.endless
            if idle and (session := load(self._store, name)).talk.ended and session.status not in MOVING:
                return []
            await observer.wait()
