"""`@entry`: a function that drives a turn, which Logos can call again by itself."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from msgspec.structs import replace

from logos.config.agent import AgentConfig
from logos.config.driven import DriverOptions, draw_driven, source_of
from logos.events.errors import UsageError
from logos.events.spec import FlowSpec
from logos.events.values import Out, normalise
from logos.runtime import inputs
from logos.runtime.agent import Agent
from logos.tools.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Entry(Agent[Out], Generic[P, R, Out]):
    """It goes wherever an `Agent` does. Each message to one of its sessions is a turn, and so a call to it."""

    def __init__(self, fn: Callable[P, R], name: str | None = None, **options: Unpack[DriverOptions]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._main = Signature(fn, first_is_call=True)
        if not self._main.defaults:
            raise UsageError(f"The entry {self._main.name} must take the session first: (s, prompt).")
        self._drawn = draw_driven(inputs.name(name or self._main.name, "An agent's name"), **options)

    @functools.cached_property
    def _config(self) -> AgentConfig:  # type: ignore[override]  # Only later does its module have it by name.
        config, (description, schema) = self._drawn, self._main.describe()
        spec = FlowSpec(name=config.settings.name, schema=normalise(schema))
        described = config.settings.description or description
        config.settings = replace(config.settings, entry=spec, source=source_of(self), description=described)
        config.entry = self._main
        return config

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._main.fn(*args, **kwargs)
        return result


class Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Entry[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Entry[P, R, R]: ...


@overload
def entry(
    fn: Callable[P, Coroutine[Any, Any, T]], /, *, name: str | None = None, **options: Unpack[DriverOptions]
) -> Entry[P, Coroutine[Any, Any, T], T]: ...
@overload
def entry(fn: Callable[P, R], /, *, name: str | None = None, **options: Unpack[DriverOptions]) -> Entry[P, R, R]: ...
@overload
def entry(*, name: str | None = None, **options: Unpack[DriverOptions]) -> Decorator: ...
def entry(fn: Any = None, /, **options: Any) -> Any:
    """Make `function(s, prompt)` an agent. Logos calls it again when a wait closes or its process has died."""
    return Entry(fn, **options) if fn else functools.partial(Entry, **options)
