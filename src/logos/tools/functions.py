"""The decorators: `tool`, `check` and `model`. Each leaves the function callable as it was."""

import copy
import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

import msgspec

from logos.events.errors import UsageError, suggest
from logos.events.spec import (
    SETTLE_SECONDS,
    CheckSpec,
    Effect,
    FlowSpec,
    FunctionSpec,
    Isolation,
    Manifest,
    ModelSpec,
    ToolSpec,
)
from logos.events.values import normalise
from logos.tools.call import Call
from logos.tools.signature import EMPTY, Signature, unwrapped

if TYPE_CHECKING:
    from logos.tools.transactions import Database

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=FunctionSpec)

TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What every provider accepts.


class Hosting(TypedDict, total=False):
    """Where a function runs. All but `isolation` apply to its whole plugin."""

    isolation: Isolation
    processes: int
    memory_mb: int
    requires: Iterable[str]


class ToolOptions(Hosting, total=False):
    name: str
    description: str
    schema: dict[str, Any]
    effect: Effect
    timeout: float
    approval: bool
    on_doubt: Literal["wait", "tell"]
    fallback: "str | Tool[..., Any]"
    expires: float
    hidden: bool
    identity: Iterable[str]
    parallel: bool
    transaction: Any
    untrusted: bool
    guarded: Iterable[str]


class CheckOptions(Hosting, total=False):
    name: str
    before: "Iterable[str | Tool[..., Any]]"
    after: "Iterable[str | Tool[..., Any]]"
    answer: bool
    timeout: float


class ModelOptions(Hosting, total=False):
    name: str
    window: int
    max_output: int
    price: tuple[float, float] | None
    first_token: float | None
    progress: float | None
    timeout: float


class Function:
    """A Python function that a plugin offers."""

    def __init__(self, fn: Callable[..., Any], options: dict[str, Any], known: Iterable[str]) -> None:
        fn = fn.__func__ if isinstance(fn, classmethod | staticmethod) else fn
        functools.update_wrapper(self, unwrapped(fn), updated=())  # type: ignore[arg-type]
        self.main = Signature(fn)
        self.roles: dict[str, Signature] = {}
        self.name: str = options.get("name", self.main.name)
        for key in options.keys() - set(known):
            raise UsageError(f"{self.name} has the unknown option {key!r}. {suggest(key, known)}")
        self.isolation = isolation_of(self.name, options)
        self.requires = names(options.pop("requires", ()))
        self.processes: int | None = options.pop("processes", None)
        self.memory_mb: int | None = options.pop("memory_mb", None)
        self.options = {**options, "name": self.name, "isolation": self.isolation}

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.name}>"

    def __get__(self, instance: object, owner: type) -> Self:
        """As a method, it is bound together with its probe, its dry run and its inverse."""
        if not self.main.is_unbound or (instance is None and "cls" not in self.main.defaults):
            return self
        return self._with(lambda part: part.bound_to(instance, owner))

    def _with(self, change: Callable[[Signature], Signature]) -> Self:
        changed = copy.copy(self)
        changed.main, changed.options = change(self.main), dict(self.options)
        changed.roles = {role: changed.main if part is self.main else change(part) for role, part in self.roles.items()}
        return changed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._identity() == other._identity()

    def _identity(self) -> tuple[Any, ...]:
        return self.main.fn, self.options, {role: part.fn for role, part in self.roles.items()}

    def __hash__(self) -> int:
        return hash(getattr(self, "name", ""))  # It has none yet while it is being unpickled.

    def spec(self) -> FunctionSpec:
        raise NotImplementedError

    def _checked(self, kind: type[S], **fields: Any) -> S:
        try:
            return msgspec.convert(normalise({**fields, **self.options}), kind)
        except ValueError as error:
            raise UsageError(f"{self.name} has a wrong option: {error}".replace("`$.", "`")) from None

    def bind(self, role: str, args: Any, extras: dict[str, Any], call: Call) -> tuple[Signature, dict[str, Any]]:
        """The Python function that serves `role`, and its keyword arguments."""
        raise NotImplementedError


class Tool(Function, Generic[P, R]):
    """What `@tool` returns. With a `schema`, the function takes its arguments as one dict named `args`."""

    database: "Database | None" = None

    def __init__(self, fn: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        roles: dict[str, Signature] = {}
        kept: dict[str, Any] = {}
        if isinstance(inner := resolved(fn), Tool):  # Under another name it must still ask, probe and undo.
            given = {key: getattr(inner, key) for key in Hosting.__annotations__} | inner.options | options
            kept = {key: given.pop(key) for key in ("settle", "undo") if key in inner.options}
            self.database = inner.database
            fn, roles, options = inner.main.fn, inner.roles, cast(ToolOptions, given)
        if "fallback" in options:
            options["fallback"] = names([options["fallback"]])[0]
        for key in ("identity", "guarded"):
            if key in options:
                options[key] = names(options[key])
        super().__init__(fn, dict(options), ToolOptions.__annotations__)
        if not TOOL_NAME.fullmatch(self.name):
            raise UsageError(f"{self.name!r:.80} cannot name a tool. Pass name= with up to 64 letters, digits, _ or -.")
        self.roles = roles | {"tool": self.main}
        self.options |= kept
        if "transaction" in options:
            self._transact(options["transaction"])
        self._checked(ToolSpec)
        schema = options.get("schema")
        known = self.main.defaults.keys() - {self.main.call_name} if schema is None else schema.get("properties")
        for key, name in ((one, name) for one in ("identity", "guarded") for name in self.options.get(one, ())):
            if known is not None and name not in known:
                has = paths(self.spec().schema, name.count(".")) if key == "guarded" and "." in name else known
                if name not in has:
                    raise UsageError(f"The {key} of {self.name} names {name!r}, which it lacks. {suggest(name, has)}")

    def _transact(self, source: Any) -> None:
        from logos.tools.transactions import Database, parameter_of

        if self.options.get("effect") == "read":
            raise UsageError(f'{self.name} only reads, so it needs no transaction. Remove that, or effect="read".')
        if not (name := parameter_of(self.main.fn)):
            raise UsageError(f"{self.name} needs a parameter for its connection. Name it db, or give it that type.")
        if not (source is True and self.database):  # Else it is the same tool under another name.
            self.database = Database(source, self.name, self.main.is_async)
        self.main = self.roles["tool"] = self.roles["probe"] = Signature(self.main.fn, connection=name)
        self.options |= {"transaction": True, "effect": "idempotent", "settle": 0.0}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.main.fn(*args, **kwargs)
        return result

    @overload
    def probe(self, fn: F, /, *, settle: float = ...) -> F: ...
    @overload
    def probe(self, /, *, settle: float) -> Callable[[F], F]: ...
    def probe(self, fn: Any = None, /, *, settle: float = SETTLE_SECONDS) -> Any:
        """Declare how to find out whether a call happened: return its result, or `NOT_DONE`.

        A request may still be on its way, so `NOT_DONE` is believed only `settle` seconds after the call was cut off.
        """
        if self.database:
            raise UsageError(f"{self.name} needs no probe, since its transaction says whether it happened. Remove it.")
        if fn is None:
            return functools.partial(self.probe, settle=settle)
        self.options["settle"] = settle
        self._checked(ToolSpec)
        return self._add("probe", fn, "saved")

    def rehearse(self, fn: F) -> F:
        """Declare a dry run. An approver sees what it returns."""
        return self._add("rehearse", fn)

    @overload
    def undo(self, fn: F, /) -> F: ...
    @overload
    def undo(self, /, *, effect: Literal["idempotent", "write"]) -> Callable[[F], F]: ...
    def undo(self, fn: Any = None, /, *, effect: str = "write") -> Any:
        """Declare the inverse. An `idempotent` one is run again after a crash, with no person needed."""
        if fn is None:
            return functools.partial(self.undo, effect=effect)
        self._add("undo", fn, "result", "saved")
        self.options["undo"] = "idempotent" if self.roles["undo"].connection else effect
        return fn

    def _add(self, role: str, fn: F, *extras: str) -> F:
        signature = Signature(fn)
        if self.database:
            from logos.tools.transactions import parameter_of

            signature = Signature(fn, connection=parameter_of(fn))
            if signature.connection and signature.is_async != self.main.is_async:
                raise UsageError(f"{signature.name} and {self.name} must both be async, or neither.")
        self._must_be_given(role, signature, extras)
        self.roles[role] = signature
        return fn

    def _must_be_given(self, role: str, signature: Signature, extras: tuple[str, ...]) -> None:
        known = {*self.main.defaults, "call", "args", *extras, *(("self", "cls") if self.main.is_unbound else ())}
        for name, default in signature.defaults.items():
            if name not in known and default is EMPTY and name != signature.call_name:
                problem = f"{signature.name} takes {name!r}, which the {role} of {self.name} is not given."
                raise UsageError(f"{problem} {suggest(name, known)}")

    def spec(self) -> ToolSpec:
        if "schema" in self.options:
            described: dict[str, Any] = {"description": self.__doc__ or ""}
        else:
            described = dict(zip(("description", "schema"), self.main.describe(), strict=True))
        roles = {role: role in self.roles for role in ("probe", "rehearse")}
        return self._checked(ToolSpec, shared=self.main.is_async, **described, **roles)

    def bind(self, role: str, args: Any, extras: dict[str, Any], call: Call) -> tuple[Signature, dict[str, Any]]:
        target = self.roles[role]
        values = {name: target.coerce(name, extras.get(name)) for name in ("result", "saved")}
        values["args"] = args
        if "schema" not in self.options:
            values |= self.main.parse(args)
        return target, target.pick(call, values)


def paths(schema: dict[str, Any], depth: int) -> set[str]:
    """The fields of a tool's arguments, as `payments.card`, down to this depth. A list has those of its items."""

    def below(node: Any, depth: int, seen: tuple[str, ...] = ()) -> set[str]:
        if depth < 0 or not isinstance(node, dict) or (ref := node.get("$ref", "")) in seen:
            return set()
        own = node.get("properties", {})
        found = {*own, *(f"{name}.{path}" for name in own for path in below(own[name], depth - 1))}
        forms = [one for key in ("anyOf", "oneOf", "allOf") for one in node.get(key, ())]
        forms += [node.get("items"), schema.get("$defs", {}).get(ref.rpartition("/")[2])]
        return found.union(*(below(form, depth, (*seen, ref) if ref else seen) for form in forms))

    return below(schema, depth)


class Check(Function, Generic[P, R]):
    def __init__(self, fn: Callable[P, R], **options: Unpack[CheckOptions]) -> None:
        options["before"], options["after"] = names(options.get("before", ())), names(options.get("after", ()))
        super().__init__(fn, dict(options), CheckOptions.__annotations__)
        if not (options["before"] or options["after"] or options.get("answer")):
            raise UsageError(f"The check {self.name} judges nothing. Give it before=, after= or answer=True.")
        self.spec()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.main.fn(*args, **kwargs)
        return result

    def spec(self) -> CheckSpec:
        return self._checked(CheckSpec, shared=self.main.is_async)

    def bind(self, role: str, args: Any, extras: dict[str, Any], call: Call) -> tuple[Signature, dict[str, Any]]:
        # The runtime's own values win, so that a model cannot pass an argument named `tool` to fool a check.
        picked = self.main.pick(call, {**args, "args": args, **extras})
        for name, default in self.main.defaults.items():
            if name in picked and name != self.main.call_name:
                picked[name] = self.main.coerce(name, picked[name])
            elif default is EMPTY and name in ("tool", "result", "answer"):
                picked[name] = None
        return self.main, picked


class Model(Function, Generic[P, R]):
    """The function takes the messages first, and then `request` and `call` if it wants them."""

    keys: Iterable[str] = ()  # What it signs in with, to be kept out of the log.

    def __init__(self, fn: Callable[P, R], **options: Unpack[ModelOptions]) -> None:
        super().__init__(fn, dict(options), ModelOptions.__annotations__)
        if not self.main.defaults:
            raise UsageError(f"The model {self.name} needs a parameter for the messages.")
        if price := options.get("price"):
            self.options["price"] = dict(zip(("input", "output"), price, strict=False))
        self.spec()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.main.fn(*args, **kwargs)
        return result

    def spec(self) -> ModelSpec:
        return self._checked(ModelSpec, shared=True)

    def bind(self, role: str, args: Any, extras: dict[str, Any], call: Call) -> tuple[Signature, dict[str, Any]]:
        return self.main, self.main.pick(call, {**extras, next(iter(self.main.defaults)): args})


class ModelObject(Protocol):
    """A Pydantic AI model."""

    @property
    def model_name(self) -> str: ...
    @property
    def system(self) -> str: ...


def is_model_object(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pydantic_ai.models"), "Model", ()))


def resolved(fn: Any) -> object:
    """The decorated function within a wrapper. A partial of a tool is that tool, with fewer parameters."""
    if isinstance(method := getattr(fn, "__func__", None), Function):  # As `@classmethod` above `@tool` leaves it.
        return method.__get__(fn.__self__, fn.__self__)
    if isinstance(fn, functools.partial) and isinstance(inner := cast(object, fn.func), Function):
        given = dict(zip(inner.main.defaults, fn.args, strict=False)) | fn.keywords

        def narrowed(part: Signature) -> Signature:
            chosen = {name: value for name, value in given.items() if name in part.defaults}
            return Signature(functools.partial(part.fn, **chosen), connection=part.connection)

        return inner._with(narrowed)
    return fn


def as_function(fn: Callable[..., Any]) -> Function:
    """A callable as an agent can offer it."""
    function = inner if isinstance(inner := resolved(fn), Function) else Tool(fn)
    if function.main.is_unbound:
        raise UsageError(f"{function.name} is a method. Take it from an instance, as in tools=[bank.{function.name}].")
    return function


def isolation_of(owner: str, options: dict[str, Any]) -> Isolation | None:
    isolation: Isolation | None = options.pop("isolation", None)
    if isolation not in ("process", "inline", None):
        raise UsageError(f"The isolation of {owner} must be 'process' or 'inline', not {isolation!r}.")
    if isolation == "inline" and options.get("memory_mb"):
        raise UsageError(f'{owner} has memory_mb, which needs a process. Remove that, or isolation="inline".')
    return isolation


def names(items: Any) -> list[str]:
    """The names of one or several tools, given as themselves or by name."""
    listed = [items] if isinstance(items, str) or callable(items) else items
    return [item if isinstance(item, str) else getattr(item, "name", None) or item.__name__ for item in listed]


def describe(functions: Iterable[Function], **declared: Any) -> Manifest:
    """The manifest of a plugin that offers these functions."""
    listed = list(functions)
    specs = [function.spec() for function in listed]
    manifest = Manifest(
        tools=[spec for spec in specs if isinstance(spec, ToolSpec)],
        checks=[spec for spec in specs if isinstance(spec, CheckSpec)],
        models=[spec for spec in specs if isinstance(spec, ModelSpec)],
        flows=[spec for spec in specs if isinstance(spec, FlowSpec)],
        requires=sorted({name for f in listed for name in f.requires}.union(declared.pop("requires", ()))),
        processes=min((f.processes for f in listed if f.processes is not None), default=None),
        memory_mb=min((f.memory_mb for f in listed if f.memory_mb is not None), default=None),
        **declared,
    )
    try:
        return msgspec.convert(msgspec.to_builtins(manifest), Manifest)
    except msgspec.ValidationError as error:
        raise UsageError(f"A plugin has a wrong option: {error}".replace("`$.", "`")) from None


@overload
def tool(fn: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(fn: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Offer a function to a model. It counts as a `write` unless `effect` says otherwise."""
    return Tool(fn, **options) if fn else functools.partial(Tool, **options)


def check(_: None = None, /, **options: Unpack[CheckOptions]) -> Callable[[Callable[P, R]], Check[P, R]]:
    """Judge calls `before` they run, their results `after`, or the `answer`, by returning a `Verdict`.

    The function takes any of the tool's parameters by name, and `tool`, `args`, `result`, `answer` or `call`.
    `"*"` stands for every tool.
    """
    if _ is not None:
        raise UsageError("@check needs to be told what it judges, as in @check(before=[refund]).")
    return lambda fn: Check(fn, **options)


@overload
def model(fn: "ModelObject", /, **options: Any) -> Model[..., Any]: ...
@overload
def model(fn: Callable[P, R], /, **options: Unpack[ModelOptions]) -> Model[P, R]: ...
@overload
def model(**options: Unpack[ModelOptions]) -> Callable[[Callable[P, R]], Model[P, R]]: ...
def model(fn: Any = None, /, **options: Unpack[ModelOptions]) -> Any:  # type: ignore[misc]
    """Use a function from messages to a `Reply` as a model. `price` is dollars per million tokens in and out.

    A Pydantic AI model takes the options of a hosted one.
    """
    if is_model_object(fn):
        return importlib.import_module("logos.models.hosted").adopted(fn, **options)
    return Model(fn, **options) if fn else functools.partial(Model, **options)
