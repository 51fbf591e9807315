"""A Python function's parameters: their JSON Schema, and calling it with values picked by name."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from types import MethodType
from typing import TYPE_CHECKING, Annotated, Any, NotRequired

import msgspec

from logos.events.errors import UsageError
from logos.tools import plain
from logos.tools.call import Call, ToolError

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

PLAIN = (str, int, float, bool, dict, list, Any)
EMPTY = inspect.Parameter.empty


class Signature:
    def __init__(self, fn: Callable[..., Any], *, first_is_call: bool = False, connection: str = "") -> None:
        self.fn, self._first_is_call, self.connection = fn, first_is_call, connection
        inner, given = unwrapped(fn), set(getattr(fn, "keywords", ()) if isinstance(fn, functools.partial) else ())
        self.name: str = getattr(fn, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
        self._body = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
        self.is_async = any(map(inspect.iscoroutinefunction, (fn, self._body, inspect.unwrap(self._body))))
        self.defaults = {}
        for name, parameter in inspect.signature(fn).parameters.items():
            if name in given or name == connection:  # The caller has chosen it, so a model may not.
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"{self.name} has the parameter {parameter}. Give each parameter a name.")
            self.defaults[name] = parameter.default

    def __getstate__(self) -> dict[str, Any]:
        # Names used only in annotations do not travel with a pickled function, so resolve them first.
        state = {**vars(self), "hints": self.hints}
        return {key: value for key, value in state.items() if key not in ("_adapter", "_adapters")}

    @property
    def is_unbound(self) -> bool:
        """Whether it is a method that has yet to be taken from an instance."""
        scope = getattr(self.fn, "__qualname__", "").rpartition(".")[0]
        is_in_class = bool(scope) and not scope.endswith("<locals>") and not inspect.ismethod(self.fn)
        return is_in_class and next(iter(self.defaults), "") in ("self", "cls")

    def bound_to(self, instance: object, owner: type) -> "Signature":
        if not self.is_unbound:
            return self
        bound = MethodType(self.fn, owner if "cls" in self.defaults else instance)
        return Signature(bound, first_is_call=self._first_is_call, connection=self.connection)

    @cached_property
    def hints(self) -> dict[str, Any]:
        try:
            return typing.get_type_hints(self._body, include_extras=True)
        except NameError as error:
            raise UsageError(f"A type hint of {self.name} fails: {error}. Define it at module level.") from None

    @cached_property
    def call_name(self) -> str | None:
        """The parameter that takes the `Call`, or a workflow's context."""
        if self._first_is_call:
            return next(iter(self.defaults))
        for name in self.defaults:
            if self.hints.get(name, Call if name == "call" else None) in (Call, Call | None):
                return name
        return None

    @cached_property
    def _plain(self) -> dict[str, dict[str, Any]] | None:
        """Each parameter's schema, if all are plain."""
        found = {}
        for name, default in self.defaults.items():
            if name != self.call_name:
                schema = plain.schema_of(self.hints.get(name))
                if schema is None or not (default is EMPTY or type(default) in plain.SCALARS):
                    return None
                found[name] = dict(sorted((schema if default is EMPTY else schema | {"default": default}).items()))
        return found

    @property
    def is_plain(self) -> bool:
        return self._plain is not None

    def _schema(self) -> dict[str, Any]:
        if self._plain is None:
            return dict(without_titles(self._adapter.json_schema()))
        required = [name for name in self._plain if self.defaults[name] is EMPTY]
        properties = {name: dict(schema) for name, schema in self._plain.items()}
        return {
            "additionalProperties": False,
            "properties": properties,
            **({"required": required} if required else {}),
            "type": "object",
        }

    @cached_property
    def _adapter(self) -> "TypeAdapter[dict[str, Any]]":
        import pydantic
        from pydantic.fields import FieldInfo
        from typing_extensions import TypedDict

        fields: dict[str, Any] = {}
        for name, default in self.defaults.items():
            hint = self.hints.get(name, Any)
            if default is EMPTY:
                fields[name] = hint
            elif isinstance(default, FieldInfo):
                fields[name] = Annotated[hint, default]
            else:
                fields[name] = NotRequired[Annotated[hint, pydantic.Field(default=default)]]
        fields.pop(self.call_name or "", None)
        arguments = pydantic.with_config(extra="forbid")(TypedDict(self.name, fields))  # type: ignore[operator]
        try:
            return pydantic.TypeAdapter(arguments)
        except pydantic.PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise UsageError(f"A model cannot fill in the parameters of {self.name}. {cause}.") from None

    def describe(self) -> tuple[str, dict[str, Any]]:
        """The description and the JSON Schema, from the docstring and the type hints."""
        schema = self._schema()
        own = self.fn if "__doc__" in getattr(self.fn, "__dict__", ()) else unwrapped(self.fn)
        text = inspect.getdoc(own) or inspect.cleandoc(self._body.__doc__ or "")
        if "\n" not in text:
            return text, schema
        import docstring_parser

        doc = docstring_parser.parse(text)
        for parameter in doc.params:
            if parameter.arg_name in schema["properties"] and parameter.description:
                schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
        return (doc.description or "").strip() if doc.params else text, schema

    def parse(self, args: dict[str, Any]) -> dict[str, Any]:
        """JSON arguments as the Python values that the hints ask for, with defaults filled in."""
        if self._plain is not None and args.keys() <= self._plain.keys():
            with contextlib.suppress(msgspec.ValidationError):  # Then pydantic has the last word.
                given = {name: msgspec.convert(value, self.hints[name]) for name, value in args.items()}
                values = {name: given.get(name, self.defaults[name]) for name in self._plain}
                if EMPTY not in values.values():
                    return values
        from pydantic import ValidationError

        try:
            return self._adapter.validate_python(args)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {explain(error)}") from None

    @cached_property
    def _adapters(self) -> "dict[str, TypeAdapter[Any]]":
        return {}

    def coerce(self, name: str, value: Any) -> Any:
        """A stored JSON value as the type that this function's parameter asks for, where it fits."""
        hint = self.hints.get(name, Any)
        if value is None or hint in PLAIN:
            return value
        import pydantic

        try:
            if name not in self._adapters:
                self._adapters[name] = pydantic.TypeAdapter(hint)
            return self._adapters[name].validate_python(value)
        except (pydantic.ValidationError, pydantic.PydanticUserError):
            return value

    def pick(self, call: Call, values: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments that this function takes from `values`."""
        picked = {name: values[name] for name in self.defaults if name in values}
        if self.call_name:
            picked[self.call_name] = call
        return picked


def unwrapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    return unwrapped(fn.func) if isinstance(fn, functools.partial) else fn


def explain(error: "ValidationError") -> str:
    problems = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()[:5]]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems)


def without_titles(schema: Any) -> Any:
    """Pydantic titles every field with its own name, which costs tokens and tells a model nothing."""
    if isinstance(schema, list):
        return [without_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    trimmed = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            trimmed[key] = {name: without_titles(item) for name, item in value.items()}
        elif key != "title":
            trimmed[key] = value if key in ("default", "const", "enum", "examples") else without_titles(value)
    return trimmed
