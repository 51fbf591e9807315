"""Checks on a plugin's options, which arrive as whatever JSON the user wrote."""

import math
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from logos.events.errors import UsageError, suggest
from logos.events.values import normalise

S = TypeVar("S", bound=msgspec.Struct)


def checked(given: Any, kind: type[S], owner: str, noun: str = "option") -> S:
    """`owner` begins the sentence that names a mistake."""
    known = kind.__struct_fields__
    for key in given.keys() - known if isinstance(given, dict) else ():
        raise UsageError(f"{owner} has the unknown {noun} {key!r}. {suggest(str(key), known)}")
    try:
        return msgspec.convert(normalise(given), kind)
    except ValueError as error:
        raise UsageError(f"{owner} has a wrong {noun}: {error}.".replace("`$.", "`")) from None


def flag(**options: Any) -> None:
    for name, value in options.items():
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be true or false, not {value!r}.")


def positive(**options: Any) -> None:
    for name, value in options.items():
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise UsageError(f"{name} must be a number above 0, not {value!r}.")


def texts(name: str, value: Any) -> list[str]:
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple) or not all(isinstance(item, str) for item in listed):
        raise UsageError(f"{name} must be a list of strings.")
    return list(listed)


def is_url(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
