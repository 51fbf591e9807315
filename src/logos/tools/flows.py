"""The decorators `workflow` and `behavior`: async code whose calls go through the log."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from msgspec.structs import replace

from logos.events.errors import UsageError
from logos.events.spec import FlowSpec, Isolation
from logos.events.values import normalise
from logos.tools.closures import reached
from logos.tools.functions import Function, Tool, names
from logos.tools.signature import EMPTY, Signature, without_titles

P = ParamSpec("P")
R = TypeVar("R")
Code = Callable[P, Coroutine[Any, Any, R]]


class FlowOptions(TypedDict, total=False):
    name: str
    isolation: Isolation
    timeout: float
    schemas: Iterable[type] | Mapping[str, type]
    cron: str
    zone: str
    session: str


class BehaviorOptions(FlowOptions, total=False):
    on: str | Iterable[str]
    where: str
    shape: Sequence[str]
    relation: str
    timer: str


class WorkflowOptions(FlowOptions, total=False):
    """All but a flow's own are those of the agent that it counts as."""

    tools: Iterable[Any]
    checks: Iterable[Any]
    agents: Iterable[Any]
    behaviors: Iterable[Any]
    policy: Iterable[Any]
    budget: Any
    throttles: Any
    limits: Any
    waits: Any
    board: Any
    on_doubt: Literal["wait", "tell"]
    on_failure: Literal["keep", "undo"]
    on_wait: Any
    secrets: Iterable[str]
    untrusted: Iterable[str]


def schemas_of(types: Iterable[type] | Mapping[str, type]) -> dict[str, dict[str, Any]]:
    """JSON Schemas by the type of item that they hold, which is the class's name unless another is given."""
    import pydantic

    named = types if isinstance(types, Mapping) else {kind.__name__: kind for kind in types}
    try:
        return {name: without_titles(pydantic.TypeAdapter(kind).json_schema()) for name, kind in named.items()}
    except pydantic.PydanticUserError as error:
        raise UsageError(f"A schema must be a pydantic model or the like. {error.message.split('. ')[0]}.") from None


class Flow(Function, Generic[P, R]):
    def __init__(self, fn: Code[P, R], options: dict[str, Any], known: Iterable[str]) -> None:
        super().__init__(fn, options, known)
        if not self.main.is_async:
            raise UsageError(f"{self.name} must be an `async def`, so that it can await its calls.")
        if "schemas" in self.options:
            self.options["schemas"] = schemas_of(self.options["schemas"])
        if not self.options.get("cron") and self.options.keys() & {"zone", "session"}:
            raise UsageError(f"{self.name} has zone= or session=, which only go with cron=.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        coroutine: Coroutine[Any, Any, R] = self.main.fn(*args, **kwargs)
        return coroutine

    def uses(self) -> list[Any]:
        """The tools and agents that its code names."""
        found = reached(self.main.fn, set()) if inspect.isfunction(self.main.fn) else ()
        return [item for item in found if isinstance(item, Tool) or hasattr(type(item), "_is_agent")]

    def spec(self) -> FlowSpec:
        return self._checked(FlowSpec, shared=True, uses=sorted(set(names(self.uses()))))

    def begin(self, context: Any) -> Coroutine[Any, Any, Any]:
        raise NotImplementedError


class Behavior(Flow[P, R]):
    def __init__(self, fn: Code[P, R], **options: Unpack[BehaviorOptions]) -> None:
        super().__init__(fn, {**options, "on": names(options.get("on", ()))}, BehaviorOptions.__annotations__)
        given = [key for key in ("on", "shape", "relation", "timer", "cron") if self.options.get(key)]
        if not given or (len(given) > 1 and given not in (["on", "timer"], ["on", "cron"])):
            raise UsageError(f"The behavior {self.name} needs one of on=, shape=, relation=, timer= or cron=.")
        if len(self.main.defaults) != 2:
            raise UsageError(f"The behavior {self.name} must take the event and then the context: (event, ctx).")
        if (shape := self.spec().shape) and len(shape) % 2 == 0:
            raise UsageError(f"The shape of {self.name} must begin and end with an object's type.")

    def begin(self, context: Any) -> Coroutine[Any, Any, Any]:
        coroutine: Coroutine[Any, Any, Any] = self.main.fn(context.event, context)
        return coroutine


class Workflow(Flow[P, R]):
    if TYPE_CHECKING:

        @property
        def _answer(self) -> R: ...

    def __init__(self, fn: Code[P, R], **options: Unpack[WorkflowOptions]) -> None:
        super().__init__(fn, dict(options), WorkflowOptions.__annotations__)
        own = FlowOptions.__annotations__
        self.agent_options = {key: self.options.pop(key) for key in list(self.options) if key not in own}
        if not self.main.defaults:
            raise UsageError(f"The workflow {self.name} must take the context first: (ctx, ...).")
        self.main = Signature(fn, first_is_call=True)
        if "cron" in self.options and EMPTY in list(self.main.defaults.values())[1:]:
            raise UsageError(f"A schedule gives {self.name} no arguments, so each of its parameters needs a default.")

    def __getstate__(self) -> dict[str, Any]:
        """Its host needs only the code."""
        return {key: value for key, value in vars(self).items() if key not in ("agent_options", "config")}

    def spec(self) -> FlowSpec:
        return replace(super().spec(), schema=normalise(self.main.describe()[1]))

    def begin(self, context: Any) -> Coroutine[Any, Any, Any]:
        given = (context.event.content or {}).get("args", {})
        coroutine: Coroutine[Any, Any, Any] = self.main.fn(context, **self.main.parse(given))
        return coroutine


def behavior(_: None = None, /, **options: Unpack[BehaviorOptions]) -> Callable[[Code[P, R]], Behavior[P, R]]:
    """React to events `on` a type, to a `shape` that appears in the graph, to a change at an end of a
    `relation`, to a named `timer` or to a `cron` schedule. `where` narrows that, in CEL.
    """
    if _ is not None:
        raise UsageError('@behavior needs to be told what it reacts to, as in @behavior(on="door.opened").')
    return lambda fn: Behavior(fn, **options)


@overload
def workflow(fn: Code[P, R], /, **options: Unpack[WorkflowOptions]) -> Workflow[P, R]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> Callable[[Code[P, R]], Workflow[P, R]]: ...
def workflow(fn: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
    """Make async code survive crashes and deploys. It has the tools and agents that it refers to."""
    return Workflow(fn, **options) if fn else functools.partial(Workflow, **options)
