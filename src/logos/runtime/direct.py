"""Calls to an agent's tools that no model of its own proposed. They pass the same gate, into the same log."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

from logos.config.agent import config_of
from logos.events.data import Data, extended
from logos.events.event import Event, Type
from logos.events.messages import RESULT_DOUBTED, RESULT_WITHHELD
from logos.events.spec import ToolSpec
from logos.kernel.matching import likeness
from logos.runtime import inputs
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.observers import Observer
from logos.runtime.results import Wait
from logos.runtime.sessions import Runnable, Sessions
from logos.runtime.tree import Tree

LOOK_SECONDS: Final = 0.25  # A child that another process drives commits without a word to us.


class Ticket(NamedTuple):
    """One call. `is_earlier` if it was made for a request that went away without its result."""

    caller: str
    fingerprint: bytes
    is_earlier: bool = False


class Outcome(NamedTuple):
    """`content` is as a `call.finished` has it. Until then, `waits` are what a person has to close."""

    content: dict[str, Any] | None = None
    waits: list[Wait] = []
    warning: str = ""


def fingerprint(tool: str, spec: ToolSpec | None, args: Any) -> bytes:
    return tool.encode() + likeness(spec or ToolSpec(name=tool), args)


async def tool_session(
    sessions: Sessions, agent: Runnable, session: str | None = None, *, vars: Mapping[str, Any] | None = None
) -> "ToolSession":
    """Open a session in which you call an agent's tools yourself. It takes up what an earlier process left open."""
    engine, name, given = sessions.engine, inputs.new_name(session), inputs.variables(vars)
    loaded = engine.bound[name] = await engine.load(config_of(agent))
    engine.worker.kept.add(name)
    opened = ToolSession(sessions, loaded, name, given)
    if sessions.store.head(name):
        past = sessions.load(name)
        sessions.must_match(past, None, given)
        for call in past.state.calls.values():
            if isinstance(call.caller, str) and call.kind == "tool":
                opened.abandon(
                    Ticket(call.caller, fingerprint(call.name, loaded.index.tools.get(call.name), past.args(call)))
                )
        await engine.submit(name, [])
    return opened


class ToolSession:
    """A caller that gave up waiting will ask again in the same words, so such a repeat joins the earlier call."""

    def __init__(self, sessions: Sessions, loaded: LoadedAgent, session: str, vars: dict[str, Any]) -> None:
        self._sessions, self._agent, self._session, self._vars = sessions, loaded.config, session, vars
        self._do, self.instructions = sessions.thread.do, loaded.index.instructions
        self._unclaimed: dict[str, bytes] = {}  # Each call's tool and arguments, by its caller.

    async def tools(self) -> list[ToolSpec]:
        index = (await self._do(lambda sessions: sessions.engine.load(self._agent))).index
        return [index.tools[offer.name] for offer in index.request.tools]

    async def ask(self, tool: str, args: Any, key: str | None) -> Ticket:
        """Log a call. With the `key` of an earlier one, it is that call."""
        return await self._do(lambda _: self._ask(tool, args, key))

    async def _ask(self, tool: str, args: Any, key: str | None) -> Ticket:
        loaded, name = await self._sessions.engine.load(self._agent), self._session
        content = loaded.secrets.redact(inputs.value({"name": tool, "args": args}, "The arguments"))
        tool = content.pop("name")
        spec = loaded.index.tools.get(tool)
        like = fingerprint(tool, spec, content["args"])
        for caller in [caller for caller, other in self._unclaimed.items() if other == like and key is None]:
            del self._unclaimed[caller]
            last = self._sessions.last_of(name, caller)
            is_stale = last and last.type == Type.CALL_FINISHED and spec and spec.effect == "read"
            if not is_stale or self._was_held_up(last):
                return Ticket(caller, like, True)
        created = [inputs.creation(name, loaded.secrets.redact(self._vars))]
        data: Data = {"kind": "tool", "name": tool}
        if spec and spec.effect != "read" and spec.identity is None and key is None:
            data = extended(data, {"rewords": list(self._unheard(tool)) or False})
        return Ticket(await self._sessions.request(name, created, data, content, key), like)

    def _unheard(self, tool: str) -> Iterator[int]:
        """Writes that may have happened with their caller gone, and that no person has been shown since."""
        for last in filter(None, (self._sessions.last_of(self._session, caller) for caller in self._unclaimed)):
            seq = last.data.get("call", last.seq)
            closed = self._sessions.store.read(self._session, seq, None, {Type.WAIT_CLOSED})
            is_shown = any(by.startswith(f"abandoned:{seq}@") for e in closed for by in e.data.get("covers", ()))
            if last.data["name"] == tool and last.data.get("status", "ok") == "ok" and not is_shown:
                yield seq

    def _was_held_up(self, finished: Event | None) -> bool:
        """A read that nobody collected is made afresh, unless that would ask a person again."""
        assert finished
        return bool(self._sessions.store.read(self._session, finished.data["call"], finished.seq, {Type.WAIT_CLOSED}))

    def abandon(self, ticket: Ticket) -> None:
        """Say that nobody got this call's result, so that a repeat joins it."""
        self._sessions.thread.soon(lambda: self._unclaimed.update({ticket.caller: ticket.fingerprint}))

    async def outcome(self, ticket: Ticket, seconds: float) -> Outcome:
        """How a call has ended, or else how it stands after so long."""
        return await self._do(lambda _: self._outcome(ticket, seconds))

    async def _outcome(self, ticket: Ticket, seconds: float) -> Outcome:
        deadline = asyncio.get_running_loop().time() + seconds
        with self._sessions.observing(self._session, Observer(every_commit=True)) as observer:
            while True:
                last = self._sessions.last_of(self._session, ticket.caller)
                if last and last.type == Type.CALL_FINISHED and (found := self._released(last)):
                    return found
                if (left := deadline - asyncio.get_running_loop().time()) <= 0:
                    return Outcome(waits=self._waits(last.seq) if last else [])
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(observer.wait(), min(left, LOOK_SECONDS))

    def _released(self, finished: Event) -> Outcome | None:
        if "checked" not in finished.data:
            return Outcome(finished.content)
        ends = {Type.GATE_REVIEWED, Type.TURN_ENDED, Type.UNDO_FINISHED}
        for event in self._sessions.store.read(self._session, finished.seq, None, ends):
            if event.data.get("of", finished.seq) == finished.seq:
                action, why = event.data.get("action", "deny"), (event.content or {}).get("why", "")
                if action == "deny":
                    return Outcome({"error": f"{RESULT_WITHHELD} {why}".strip()})
                return Outcome(finished.content, warning=f"{RESULT_DOUBTED} {why}" * (action == "revise"))
        return None

    def _waits(self, of: int) -> list[Wait]:
        session = self._sessions.load(self._session)
        ids = Tree(self._sessions.store, session).holding_up(of)
        return [wait for wait in self._sessions.describe(session).waits if wait.id in ids]
