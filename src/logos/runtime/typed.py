"""Results and vars as a person types them, at the command line or in the console."""

from collections.abc import Sequence
from typing import Any

import msgspec

from logos.events.errors import UsageError
from logos.events.values import TOO_DEEP, as_text, normalise


def pairs(items: Sequence[str], flag: str) -> dict[str, Any]:
    found = {}
    for item in items:
        key, equals, value = item.partition("=")
        name = key.removesuffix(":")
        if not (name and equals):
            raise UsageError(f"{flag} takes KEY=TEXT or KEY:=JSON, and {item!r} is neither.")
        if name in found:
            raise UsageError(f"{flag} gives {name} twice. Keep one.")
        found[name] = value if name == key else parse_json(value, f"{flag} {name}")
    return found


def parse_json(text: str, what: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise UsageError(f"{what} is {TOO_DEEP}.") from None
    except ValueError as error:
        hint = "Put text in double quotes, and in a shell, quote all of it."
        raise UsageError(f"{what} is not JSON ({str(error).removeprefix('JSON is malformed: ')}). {hint}") from None


def result_value(text: str) -> Any:
    """JSON, unless that would change it, as from 12.50 to 12.5. Then it is text."""
    numbers: list[str] = []

    def number(typed: str) -> float:
        numbers.append(typed)
        return float(typed)

    try:
        value = normalise(msgspec.json.Decoder(float_hook=number).decode(text))
    except (ValueError, RecursionError):
        return text
    if not isinstance(value, dict | list):
        return value if text.lstrip().startswith('"') or msgspec.json.encode(value).decode() == text else text
    for typed in numbers:  # Its reader expects JSON, and whether it expects a number or text here is not known.
        if (stored := as_text(normalise(float(typed)))) != typed:
            problem = f"In this JSON, {typed:.40} would be stored as {stored}."
            raise UsageError(f'{problem} Write that if it is a number, or "{typed:.40}" to keep it as typed.')
    return value


def settled_value(text: str) -> Any:
    """The result of a call that happened. False would say that it did not, so that stays text."""
    return text if (value := result_value(text)) is False else value
