"""The SDK's own store of a conversation, for a turn that may be run again."""

from typing import Any, Final

import agents

from logos.openai_agents.gate import Gate
from logos.runtime.session_api import Session

EVERYTHING: Final = 2**31 - 1


class Memory:
    """The SDK's `Session` as a run would find it if no earlier run of the turn had added to it."""

    def __init__(self, gate: Gate, memory: agents.Session) -> None:
        self._gate, self._memory = gate, memory
        self.session_id, self.session_settings = memory.session_id, getattr(memory, "session_settings", None)
        self._turn: Session | None = None
        self._count = 0  # Of the items that are in view.

    async def _stored(self) -> list[Any]:
        stored, session = await self._memory.get_items(EVERYTHING), self._gate.session
        if self._turn is not session:
            self._count, self._turn = (
                await session.step("memory", stored.__len__, key=self.session_id, free=True),
                session,
            )
        return stored

    async def get_items(self, limit: int | None = None) -> list[Any]:
        items = (await self._stored())[: self._count]
        limit = getattr(self.session_settings, "limit", None) if limit is None else limit
        return items if limit is None else items[max(len(items) - limit, 0) :]

    async def add_items(self, items: list[Any]) -> None:
        there = max(len(await self._stored()) - self._count, 0)
        if any(item.get("type", "").endswith("call_output") and "function" not in item["type"] for item in items):
            # The SDK makes a result of whatever such a tool raises. If that was Suspended, so does this step.
            await self._gate.session.step("remember", items.__len__, key=self.session_id, free=True)
        self._count += len(items)
        if items[there:]:
            await self._memory.add_items(items[there:])

    async def pop_item(self) -> Any:
        stored = await self._stored()
        if not self._count:
            return None
        self._count -= 1
        return stored[self._count] if len(stored) > self._count + 1 else await self._memory.pop_item()

    async def clear_session(self) -> None:
        await self._stored()
        await self._gate.call(
            "clear_memory", {"session": self.session_id}, lambda _: self._memory.clear_session(), None
        )
        self._count = 0
