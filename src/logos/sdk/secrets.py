"""Secrets are replaced by placeholders in the host, before anything is stored or sent."""

import re
from collections.abc import Callable
from typing import Any


class Secrets:
    def __init__(self, values: dict[str, str]) -> None:
        self._placeholders = {value: f"[secret:{name}]" for name, value in values.items() if value}
        self._hide = substitution(self._placeholders)
        self._show = substitution({placeholder: value for value, placeholder in self._placeholders.items()})

    def redact(self, value: Any) -> Any:
        return strings(value, self._hide) if self._placeholders else value

    def restore(self, value: Any) -> Any:
        return strings(value, self._show) if self._placeholders else value

    def split(self, text: str) -> tuple[str, str]:
        """What of a stream can be shown now, redacted, and the end that may be the start of a secret."""
        if not self._placeholders:
            return text, ""
        text = self._hide(text)
        for at in range(max(0, len(text) - max(map(len, self._placeholders))), len(text)):
            if any(secret.startswith(text[at:]) for secret in self._placeholders):
                return text[:at], text[at:]
        return text, ""


def substitution(table: dict[str, str]) -> Callable[[str], str]:
    if not table:
        return str
    pattern = re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda match: table[match[0]], text)


def strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): strings(item, change) for key, item in value.items()}
    if type(value) is int and (changed := change(str(value))) != str(value):
        return changed
    return value
