"""Python values and exceptions as JSON with the names of their types, so that code which runs again gets the same.

Nothing is pickled: a log can name a type, and pydantic then validates the JSON as that type.
"""

import contextlib
import functools
import importlib
import operator
import sys
import weakref
from typing import Any, Final

import msgspec

from logos.events.values import TOO_DEEP, as_text, canonical, normalise

SCALARS: Final = (str, int, bool, type(None))
COLLECTIONS: Final[dict[str, Any]] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}

seen: Final = weakref.WeakValueDictionary[str, type]()  # A class that a function defines cannot be imported.


def dump(value: Any) -> tuple[Any, Any]:
    """A value's JSON, and its shape, which is None if the JSON says it all. Raises ValueError if it has no JSON."""
    try:
        return typed(value)
    except RecursionError:
        raise ValueError(f"it contains itself, or is {TOO_DEEP}") from None


def is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(is_json, value))
    return type(value) in (*SCALARS, float) and type(normalise(value)) is type(value)


def typed(value: Any) -> tuple[Any, Any]:
    kind = type(value)
    if is_json(value):
        return normalise(value), None
    if kind is dict:
        items = [(typed(key), type(key), typed(item)) for key, item in value.items()]
        shapes = [[None if of is str else name_of(of), item[1]] for _, of, item in items]
        return {as_text(key[0]): item[0] for key, _, item in items}, ["dict", shapes]
    if kind in COLLECTIONS.values():
        pairs = sorted(map(typed, value), key=canonical) if kind in (set, frozenset) else list(map(typed, value))
        return [pair[0] for pair in pairs], [kind.__name__, [pair[1] for pair in pairs]]
    if hasattr(kind, "model_validate"):  # A provider's client sends back only the fields that are set.
        with contextlib.suppress(ValueError):
            given = normalise(value.model_dump(by_alias=True, exclude_unset=True, warnings=False))
            if convert(given, kind) == value:
                return given, name_of(kind)
    return normalise(value), name_of(kind)


def load(value: Any, shape: Any) -> Any:
    """What `dump` was given. A value whose type cannot be rebuilt stays JSON."""
    match shape:
        case ["dict", list(shapes)] if isinstance(value, dict) and len(value) == len(shapes):
            return {load(k, of[0]): load(v, of[1]) for (k, v), of in zip(value.items(), shapes, strict=True)}
        case [str(kind), list(shapes)] if kind in COLLECTIONS and isinstance(value, list):
            return COLLECTIONS[kind](map(load, value, shapes))
        case None:
            return value
    with contextlib.suppress(Exception):
        return convert(value, find(shape))
    return value


def convert(value: Any, kind: Any) -> Any:
    if kind is bytes and isinstance(value, dict):
        return msgspec.convert(value["base64"], bytes)
    if issubclass(kind, msgspec.Struct):
        return msgspec.convert(value, kind)
    try:
        return adapter(kind).validate_python(value)
    except ValueError:  # Providers' clients build their models unchecked, so a reply may lack a required field.
        return kind.model_construct(**value) if hasattr(kind, "model_construct") else value


@functools.lru_cache(256)
def adapter(kind: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind)


def name_of(kind: type) -> Any:
    generic = getattr(kind, "__pydantic_generic_metadata__", {})
    if generic.get("origin") and all(isinstance(argument, type) for argument in generic["args"]):
        return {"origin": name_of(generic["origin"]), "args": list(map(name_of, generic["args"]))}
    kind = generic.get("origin") or kind
    seen[name := f"{kind.__module__}:{kind.__qualname__}"] = kind
    return name


def find(name: Any) -> Any:
    if isinstance(name, dict):
        return find(name["origin"])[tuple(map(find, name["args"]))]
    module, _, qualname = name.partition(":")
    if not module.endswith(".__main__"):  # Importing one of those would run it.
        with contextlib.suppress(ImportError, AttributeError):
            return operator.attrgetter(qualname)(sys.modules.get(module) or importlib.import_module(module))
    return seen.get(name) or defined(module, qualname)


def defined(module: str, qualname: str) -> type:
    """A class that cannot be imported. A script's is `__main__`'s in one process, and the file's in another."""
    kinds: list[type] = [object]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    named = [kind for kind in kinds if kind.__qualname__ == qualname]
    return [kind for kind in named if "__main__" in (module, kind.__module__) or kind.__module__ == module][-1]


def dump_error(error: BaseException) -> dict[str, Any]:
    """Its type, its arguments and those of its attributes that are JSON, such as `status_code`."""
    args = list(error.args) if is_json(list(error.args)) else [str(error)]
    attributes = {name: value for name, value in vars(error).items() if is_json(value)}
    return {"type": name_of(type(error)), "args": normalise(args), "attributes": normalise(attributes)}


def load_error(dumped: dict[str, Any]) -> Exception | None:
    with contextlib.suppress(Exception):
        if issubclass(kind := find(dumped["type"]), Exception):
            error: Exception = kind.__new__(kind, *dumped["args"])
            with contextlib.suppress(Exception):  # Many take other arguments than they keep.
                kind.__init__(error, *dumped["args"])
            error.args = tuple(dumped["args"])
            vars(error).update(dumped["attributes"])
            return error
    return None
