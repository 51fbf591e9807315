"""What a plugin's function is handed, and what it raises."""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Final, TypeVar

from logos.events.errors import UsageError
from logos.events.event import has_erased
from logos.tools.resources import Resource, Resources, Uses

T = TypeVar("T")


class ToolError(Exception):
    """Raise it in a tool to say that nothing happened. The model is shown the message."""


class ConnectionLost(Exception):
    """A bridge lost touch with whatever was serving the call, which recovers as it would from a crash."""


class ModelError(Exception):
    """A model gave no reply. With `retry`, Logos tries again, no sooner than `after` seconds from now.

    `overflow` says that the request was too large, so that Logos sends a smaller one. `rejected` says that it may
    have been refused for something in it, so that Logos tries without what is new.
    """

    def __init__(
        self,
        message: str,
        *,
        retry: bool = False,
        after: float | None = None,
        overflow: bool = False,
        rejected: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry, self.after, self.overflow, self.rejected = retry, after, overflow, rejected


class CallError(Exception):
    """A call that your own code made through Logos did not succeed. `status` says how: error, denied, unknown, ..."""

    def __init__(self, message: str, status: str = "error") -> None:
        super().__init__(message)
        self.status = status


class Suspended(Exception):
    """The session has to wait, as for an approval. Run the same code again once one of its `waits` is closed."""

    def __init__(self, session: str, waits: Sequence[Any]) -> None:
        super().__init__(session, waits)
        self.session, self.waits = session, waits

    def __str__(self) -> str:
        return " ".join(
            [f"{self.session} is waiting.", *(f"{wait.id} ({wait.kind}): {wait.why}" for wait in self.waits)]
        )


if TYPE_CHECKING:

    class NotDone(Any):  # type: ignore[misc]  # Like NotImplemented, it fits any type that a probe returns.
        NOT_DONE: "NotDone"

else:

    class NotDone(enum.Enum):
        NOT_DONE = "NOT_DONE"


NOT_DONE: Final = NotDone.NOT_DONE
"""What a probe returns when the call did not happen."""


class GuardedVars(Mapping[str, Any]):
    """Vars as a check sees them after an erasure. Reading one that has gone fails, so that the check denies."""

    def __init__(self, vars: dict[str, Any]) -> None:
        self._vars = vars

    def __getitem__(self, name: str) -> Any:
        value = self._vars.get(name, list(self._vars))
        if has_erased(value) and not isinstance(value, dict):
            raise ToolError(f"It needs the var {name!r}, which has been erased.")
        return guarded(self._vars[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._vars)

    def __len__(self) -> int:
        return len(self._vars)


def guarded(value: Any) -> Any:
    return GuardedVars(value) if isinstance(value, dict) and has_erased(value) else value


class Call:
    """The call that a function is serving.

    `key` is the same in every attempt, and for the call's probe and inverse: pass it to a service
    that can drop repeats. `time` is when the call was logged, and `attempt` counts from 1.
    """

    __slots__ = ("_ask", "_save", "_stream", "_uses", "attempt", "key", "session", "time", "vars")

    def __init__(
        self,
        key: str = "",
        session: str = "",
        vars: Mapping[str, Any] | None = None,
        time: float = 0.0,
        attempt: int = 1,
        *,
        uses: Uses | None = None,
        save: Callable[[Any], None] | None = None,
        stream: Callable[[str], None] | None = None,
        ask: "Callable[[str, dict[str, Any]], Future[Any]] | None" = None,
    ) -> None:
        self.key, self.session, self.time, self.attempt = key, session, time, attempt
        self.vars: Mapping[str, Any] = vars or {}
        self._uses, self._save, self._stream, self._ask = uses or Uses(Resources()), save, stream, ask

    def save(self, value: Any) -> None:
        """Keep a before-image for the probe and the inverse, which take it as `saved`. Durable on return."""
        if self._save:
            self._save(value)

    def stream(self, text: str = "") -> None:
        """Show text to whoever is watching. Even an empty text tells a model's deadlines that it is alive."""
        if self._stream:
            self._stream(text)

    def use(self, resource: Resource[T]) -> T:
        """The value of a `@resource`. Await it if the resource is an async generator."""
        value: T = self._uses.use(resource)
        return value


serving: ContextVar[Call] = ContextVar("logos.call")


def current_call() -> Call:
    """The call that this code is serving, for a tool that cannot take `call` as a parameter."""
    try:
        return serving.get()
    except LookupError:
        raise UsageError("current_call() works only inside a tool that Logos is running.") from None


def ask(call: Call, what: str, /, **args: Any) -> "Future[Any]":
    """Ask the worker about the log. `runtime/queries.py` has the questions, and a refusal is a ToolError."""
    if call._ask is None:
        raise ToolError("Only an async function that a runtime has called can read the log.")
    return call._ask(what, args)


async def query(call: Call, what: str, /, **args: Any) -> Any:
    import asyncio

    return await asyncio.wrap_future(ask(call, what, **args))
