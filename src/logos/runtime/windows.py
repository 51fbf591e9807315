"""The part of `Runtime` that is about what a model sees."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from logos.events.event import Type
from logos.events.messages import Message
from logos.runtime.queries import paging

if TYPE_CHECKING:
    from logos.runtime.memories import Memories


class Windows:
    _do: Callable[..., Any]

    @property
    def memory(self) -> "Memories":
        """List, add, correct and forget what is remembered across sessions."""
        from logos.runtime.memories import Memories

        return Memories(self._do)

    async def context(self, session: str, query: str, tokens: int | None = None) -> list[Message]:
        """What the pager would bring in for a query, within `tokens`, in the order that it was said."""
        found: list[Message] = await self._do(lambda ops: paging().context(ops, session, query, tokens))
        return found

    async def pin(self, session: str, seq: int) -> None:
        """Keep a message, a reply or a result in every request, word for word."""
        await self._do(lambda ops: paging().move(ops, session, Type.CONTEXT_PINNED, seq))

    async def exclude(self, session: str, seq: int) -> None:
        """Take one out of the model's view. It stays in the log."""
        await self._do(lambda ops: paging().move(ops, session, Type.CONTEXT_EXCLUDED, seq))

    async def restore(self, session: str, seq: int) -> None:
        """End a pin or an exclusion, or bring back what is paged out."""
        await self._do(lambda ops: paging().move(ops, session, Type.CONTEXT_RESTORED, seq))
