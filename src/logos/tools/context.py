"""What a workflow or a behavior is handed."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar, overload

import msgspec

from logos.events.errors import UsageError
from logos.events.event import Event, users_type
from logos.events.values import Answers, Out, normalise
from logos.tools.call import CallError
from logos.tools.functions import Tool, names
from logos.tools.output import parse
from logos.workflows.items import Item
from logos.workflows.view import Draft

R = TypeVar("R")
When = float | timedelta | datetime
Outcome = dict[str, Any]


class Ran(NamedTuple, Generic[Out]):
    """An agent's answer, and the child session that gave it."""

    output: Out
    session: str
    status: str = "done"


class Noted:
    """What needs no awaiting, and takes no harm from it."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class Context:
    """What a workflow or a behavior acts through.

    Calls go through the log, so the code around them must do the same when it is run again on their results.
    Take the time from `now` and chance from `random`. Changes to `graph` and `state`, and events and timers,
    commit together when the function returns, and not at all if it raises.
    """

    now: float

    def __init__(
        self,
        id: str,
        event: Event,
        match: Sequence[Item],
        vars: Mapping[str, Any],
        graph: Draft,
        make: Callable[[dict[str, Any]], "asyncio.Future[Outcome]"],
        patched: Callable[[str], bool],
    ) -> None:
        self.session, self.event, self.match, self.vars, self.graph = event.session, event, match, vars, graph
        self.state: dict[str, Any] = {}
        self._id, self._make, self._patched = id, make, patched
        self._counts: Counter[str] = Counter()
        self._heard: dict[tuple[str, str], int] = {}
        self._emits: list[tuple[str, Any]] = []
        self._timers: list[tuple[str, float | None, Any]] = []

    @cached_property
    def random(self) -> random.Random:
        return random.Random(f"{self.event.time} {self._id.partition(chr(31))[2]}")

    async def _call(self, name: str, args: Any, key: str | None, **how: Any) -> Outcome:
        if key is None:
            self._counts[name] += 1
        key = f"{name}#{self._counts[name]}" if key is None else str(key)
        outcome = await self._make({"key": key, "name": name, "args": normalise(args), **how})
        if outcome["status"] != "ok":
            raise CallError(outcome["error"], outcome["status"])
        return outcome

    @overload
    async def call(
        self, tool: Tool[..., Coroutine[Any, Any, R]], args: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> R: ...
    @overload
    async def call(self, tool: Tool[..., R], args: Mapping[str, Any] | None = None, *, key: str | None = None) -> R: ...
    @overload
    async def call(self, tool: str, args: Mapping[str, Any] | None = None, *, key: str | None = None) -> Any: ...
    async def call(self, tool: Any, args: Mapping[str, Any] | None = None, *, key: str | None = None) -> Any:
        """Call a tool, given as itself or by name, through the gate. Raises CallError.

        `key` names the call in the log. By default, that is the tool's name and how often it has been called.
        """
        value = (await self._call(names([tool])[0], args or {}, key))["value"]
        return tool.main.coerce("return", value) if hasattr(tool, "main") else value

    async def run(self, agent: Answers[Out] | str, prompt: str, *, key: str | None = None) -> Ran[Out]:
        """Run an agent, given as itself or by name, in a child session. Raises CallError unless it ends as done."""
        outcome = await self._call(names([agent])[0], {"task": prompt}, key)
        output = getattr(agent, "output", None)
        return Ran(outcome["value"] if output is None else parse(outcome["value"], output), outcome.get("child", ""))

    def patched(self, name: str) -> bool:
        """Whether to take the new path of a change to this code. False only in a run that was already past here."""
        if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
            raise UsageError("A patch's name is 1 to 200 printable characters.")
        return self._patched(name)

    def _seconds(self, when: When) -> float:
        if isinstance(when, datetime) and when.tzinfo is None:
            raise UsageError("A time needs its zone, as in datetime(2030, 1, 1, tzinfo=UTC).")
        if isinstance(when, datetime):
            return max(0.0, when.timestamp() - self.now)
        seconds = when.total_seconds() if isinstance(when, timedelta) else float(when)
        if not seconds < 1e10:
            raise UsageError(f"{when} seconds is too long to wait. The limit is 10,000,000,000.")
        return max(0.0, seconds)

    async def sleep(self, when: When, *, key: str | None = None) -> None:
        """Sleep for some seconds, or until a time. Meanwhile the session holds no process."""
        await self._call("sleep", {"seconds": self._seconds(when)}, key, own=True)

    async def wait_for(
        self, type: str, *, where: str = "", timeout: When | None = None, key: str | None = None
    ) -> Event | None:
        """The next event of a type since this flow began, or None after `timeout`. `where` is CEL over `event`."""
        args = {"type": users_type(type), "where": where, "after": self._heard.get((type, where), self.event.seq)}
        limit = {} if timeout is None else {"timeout": self._seconds(timeout)}
        found = (await self._call("wait_for", args | limit, key, own=True)).get("event")
        event = msgspec.convert(found, Event) if found else None
        if event:
            self._heard[type, where] = event.seq
        return event

    def send(self, text: str, *, to: str | None = None, priority: int = 0) -> Coroutine[Any, Any, Any]:
        """Give a message to this session's model, or to the session `to`. Await it."""
        if not (isinstance(text, str) and text.strip() and isinstance(to, str | None)):
            raise UsageError("send takes a message's text, and may take a session's name as to=.")
        return self._call("send", {"text": text, "to": to, "priority": int(priority)}, None, own=True)

    def emit(self, type: str, content: Any = None) -> Awaitable[None]:
        """Append an event to this session."""
        self._emits.append((users_type(type), normalise(content)))
        return Noted()

    def timer(self, name: str, when: When | None, content: Any = None) -> Awaitable[None]:
        """Set the timer with this name, in place of any other, or with None clear it."""
        if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()) or name.startswith("cron:"):
            raise UsageError("A timer's name is 1 to 200 printable characters, and does not begin with `cron:`.")
        self._timers.append((name, None if when is None else self.now + self._seconds(when), normalise(content)))
        return Noted()
