"""Finding a text that is to be erased, however it has been spelled."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Final

from logos.events.errors import UsageError
from logos.events.event import ERASED, Event, Type, is_users
from logos.events.values import clean, encode

MIN_CHARS: Final = 3
MAX_CHARS: Final = 10_000
STAND_IN: Final = {"when": "true", "then": "ask", "why": "A rule was erased, so a person decides."}


class Needle:
    """Matches in any case, and inside JSON that a tool returned as text."""

    def __init__(self, text: str) -> None:
        if not (isinstance(text, str) and MIN_CHARS <= len(text.strip()) <= MAX_CHARS):
            raise UsageError(f"The text to erase must have {MIN_CHARS} to {MAX_CHARS:,} characters.")
        forms = {clean(text), *(unicodedata.normalize(form, clean(text)) for form in ("NFC", "NFD"))}
        forms |= {json.dumps(form, ensure_ascii=escape)[1:-1] for form in forms for escape in (True, False)}
        self._pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))), re.IGNORECASE)

    def is_in(self, value: Any, keys: bool = False) -> bool:
        """The outermost keys are Logos's own words, unless `keys` says otherwise."""
        return any(map(self._pattern.search, texts(value, keys)))

    def is_in_content(self, event: Event) -> bool:
        if event.type == Type.AGENT_SET:
            return bool(censored(event.content, self) != event.content)
        if event.type == Type.CALL_REQUESTED and event.data["kind"] == "model":
            return False  # Only a hash, in which any digits may turn up.
        return self.is_in(event.content, is_users(event.type))

    def blot(self, text: str) -> str:
        return self._pattern.sub(ERASED, text)

    def files(self, folder: str) -> Iterator[str]:
        """The files under a folder that hold it."""
        for place, _, names in os.walk(folder):
            for path in (os.path.join(place, name) for name in names):
                try:
                    if os.path.isfile(path):
                        with open(path, encoding="utf-8", errors="replace") as file:
                            yield from [path] if any(map(self._pattern.search, file)) else []
                except FileNotFoundError:
                    continue


def texts(value: Any, keys: bool = True) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value if keys else ()
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from texts(item)
    elif value is not None and not isinstance(value, bool):
        yield value if isinstance(value, str) else encode(value).decode()


def censored(value: Any, needle: Needle | None) -> Any:
    """An agent's spec without a text, or else without its instructions. A rule that loses its condition asks."""
    if isinstance(value, list | tuple):
        return [censored(item, needle) for item in value]
    if not isinstance(value, dict):
        return needle.blot(value) if needle and isinstance(value, str) else value
    kept = {key: censored(item, needle) for key, item in value.items()}
    if needle is None and "settings" in kept and kept["settings"].get("instructions"):
        kept["settings"]["instructions"] = ERASED
    return kept | STAND_IN if "then" in kept and kept.get("when") != value.get("when") else kept
