"""Values are normalised once, on entry, so that a live run and a resumed one see the same thing."""

import base64
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

CHARS_PER_TOKEN = 4  # An estimate, for wherever no model has counted.
MAX_DEPTH = 100
MAX_VALUE_BYTES = 64 * 2**20
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese, Chinese and Korean, where a space does not end each word.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

encode = msgspec.json.Encoder().encode
canonical = msgspec.json.Encoder(order="sorted").encode  # The same bytes for equal values.
decode = msgspec.json.Decoder().decode


if TYPE_CHECKING:
    import typing_extensions

    Out = typing_extensions.TypeVar("Out", covariant=True, default=Any)  # The type of an agent's answer.
else:
    Out = TypeVar("Out", covariant=True)


class Answers(Protocol[Out]):
    """An agent or a workflow, as a type checker sees it."""

    @property
    def _answer(self) -> Out: ...


class Portable(msgspec.Struct, gc=False):
    """What callers get back. `dict(it)` has its fields, and pydantic can write it, so a FastAPI route may return it."""

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(msgspec.structs.asdict(self).items())

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import core_schema

        written = core_schema.plain_serializer_function_ser_schema(normalise)
        read = core_schema.no_info_after_validator_function(
            lambda d: msgspec.convert(d, cls), core_schema.dict_schema()
        )
        return core_schema.json_or_python_schema(read, core_schema.is_instance_schema(cls), serialization=written)


def clean(text: str) -> str:
    """Well-formed text: surrogate pairs are joined and lone halves become U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def normalise(value: Any, depth: int = 0) -> Any:
    """The JSON value that stands for `value`. Raises ValueError where there is none."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else clean(value)
    if value is None or kind is bool:
        return value
    if kind is int:
        return value if value.bit_length() < 4096 else hex(value)  # Python refuses longer decimals.
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if depth > MAX_DEPTH:
        raise ValueError(f"it contains itself, or is {TOO_DEEP}")
    if isinstance(value, (list, tuple)):
        return [normalise(item, depth + 1) for item in value]
    if kind is dict or isinstance(value, Mapping):
        return {
            k if type(k) is str and k.isascii() else as_text(normalise(k, depth + 1)): normalise(v, depth + 1)
            for k, v in value.items()
        }
    if isinstance(value, Set):  # Its own order differs from one process to the next.
        return sorted((normalise(item, depth + 1) for item in value), key=canonical)
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    try:
        if hasattr(value, "model_dump"):
            return normalise(value.model_dump(by_alias=True), depth + 1)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return normalise({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth + 1)
        return normalise(msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_simplify), depth + 1)
    except RecursionError:
        raise ValueError(f"it contains itself, or is {TOO_DEEP}") from None


def _simplify(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    if type(value).__module__.startswith("pydantic"):  # Its URLs, secrets and the like print as they dump.
        return str(value)
    raise ValueError(f"{type(value).__name__} has no JSON form")


def whole_numbers(value: Any) -> Any:
    """To JSON, 12 and 12.0 are one number."""
    if isinstance(value, dict):
        return {key: whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def leaves(value: Any) -> Iterator[Any]:
    """The scalars in a JSON value, with its keys."""
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def as_text(value: Any) -> str:
    """A normalised value as a model reads it."""
    return value if isinstance(value, str) else encode(value).decode()


def clip(text: str, limit: int) -> str:
    """The start and the end of a text, at most about `limit` characters, saying what is left out."""
    if len(text) <= limit:
        return text
    head, tail = limit - limit // 4, limit // 4
    return f"{text[:head]}\n[{len(text) - limit:,} characters left out]\n{text[len(text) - tail :]}"
