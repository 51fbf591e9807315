"""`rt.memory`: what is remembered across sessions, for people to look at and correct."""

from collections.abc import Mapping
from typing import Any, Final, Literal

from logos.agent import memory
from logos.events.errors import UsageError
from logos.events.paging import SCOPES, Memory
from logos.history import erasing
from logos.kernel.builtins import MEMORY_CHARS
from logos.runtime import inputs
from logos.runtime.history import in_thread
from logos.runtime.sessions import Sessions
from logos.runtime.thread import EngineThread
from logos.session import load
from logos.workflows.items import Conflict

KINDS: Final = ("fact", "preference")
Vars = Mapping[str, Any] | None


class Memories:
    """What is remembered across sessions: `rt.memory`. `vars` say whose memories, as in `{"user": "ann"}`."""

    def __init__(self, thread: EngineThread[Sessions]) -> None:
        self._do = thread.do

    async def scopes(self) -> list[dict[str, Any]]:
        """Each set of vars that has memories."""

        def find(sessions: Sessions) -> list[dict[str, Any]]:
            store = sessions.store
            held = (load(store, row.name) for row in store.sessions(inner=True) if row.name.startswith(SCOPES))
            return [s.vars for s in held if s.name == memory.name_of(s.vars) and memory.listed(s)][::-1]

        return await self._do(find)

    async def all(self, vars: Vars = None, *, history: bool = False) -> list[Memory]:
        """Oldest first. `history` adds those that have been replaced."""
        name = memory.name_of(inputs.variables(vars))
        known = await self._do(lambda sessions: memory.listed(load(sessions.store, name), None))
        return [one for one in known if history or not one.replaced_by]

    async def add(self, text: str, vars: Vars = None, *, kind: Literal["fact", "preference"] | None = None) -> Memory:
        """It replaces an older one about the same thing, as a user's own words would."""
        if kind not in (None, *KINDS):
            raise UsageError(f"A memory that you add is a {' or a '.join(KINDS)}, not {kind!r:.40}.")
        return await self._write(text, vars, kind=kind)

    async def correct(self, id: str, text: str, vars: Vars = None) -> Memory:
        """Replace a memory. The old one stays in the history."""
        return await self._write(text, vars, replaces=(await self._find(id, vars)).id)

    async def forget(self, id: str, vars: Vars = None, *, by: str | None = None) -> Memory:
        """Erase a memory for good, and its copies in the sessions that were reminded of it."""
        found, name = await self._find(id, vars), memory.name_of(inputs.variables(vars))

        async def erase(sessions: Sessions) -> None:
            now, who = sessions.engine.clock(), inputs.value(by, "The name")
            await in_thread(sessions.store, lambda store: erasing.forget(store, name, found, who, now))
            sessions.engine.sweep()

        await self._do(erase)
        return found

    async def _find(self, id: str, vars: Vars) -> Memory:
        for one in await self.all(vars, history=True):
            if one.id == id:
                return one
        raise UsageError(f"There is no memory {id!r:.40} for these vars. `logos memory` lists every scope's.")

    async def _write(self, text: str, vars: Vars, **args: Any) -> Memory:
        if not isinstance(text, str) or not 0 < len(text := " ".join(text.split())) <= MEMORY_CHARS:
            raise UsageError(f"A memory is a text of 1 to {MEMORY_CHARS:,} characters. Split a longer one.")
        name, args = memory.name_of(inputs.variables(vars)), inputs.value({"text": text, **args}, "The memory")
        created = memory.creation(inputs.variables(vars))

        async def write(sessions: Sessions) -> Any:
            await sessions.engine.submit(name, [created])
            return await sessions.own_call(name, memory.WRITE, args, None)

        try:
            return await self._find(await self._do(write), vars)
        except Conflict as error:
            raise UsageError(str(error)) from None
