"""Finding a text that is to be erased, however it has been spelled."""

import contextlib
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Final

import msgspec

from logos.events.credentials import withhold
from logos.events.errors import UsageError
from logos.events.event import ERASED, Event, Type, is_users
from logos.events.spec import PluginConfig
from logos.events.values import clean, encode

MIN_CHARS: Final = 3
MAX_CHARS: Final = 10_000
ESCAPES: Final = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
MOST_LAYERS: Final = 3  # Of JSON kept as text inside JSON.
STAND_IN: Final = {"when": "true", "then": "ask", "why": "A rule was erased, so a person decides."}


class Matcher:
    """Matches in any case, and inside JSON that a tool returned as text."""

    def __init__(self, text: str) -> None:
        if not (isinstance(text, str) and MIN_CHARS <= len(text.strip()) <= MAX_CHARS):
            raise UsageError(f"The text to erase must have {MIN_CHARS} to {MAX_CHARS:,} characters.")
        forms = {clean(text), *(unicodedata.normalize(form, clean(text)) for form in ("NFC", "NFD"))}
        self._pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))), re.IGNORECASE)

    def _matches(self, text: str) -> bool:
        return any(map(self._pattern.search, readings(text)))

    def is_in(self, value: Any, keys: bool = False) -> bool:
        """The outermost keys are Logos's own words, unless `keys` says otherwise."""
        return any(map(self._matches, texts(value, keys)))

    def is_in_content(self, event: Event) -> bool:
        if event.type == Type.AGENT_SET:
            return bool(redacted(event.content, self) != event.content)
        if event.type == Type.CALL_REQUESTED and event.data["kind"] == "model":
            return False  # Only a hash, in which any digits may turn up.
        return self.is_in(event.content, is_users(event.type))

    def redact(self, text: str) -> str:
        redacted = self._pattern.sub(ERASED, text)
        # Where it is spelled with escapes, the whole text goes.
        return ERASED if any(map(self._matches, redacted.split(ERASED))) else redacted

    def redact_all(self, value: Any) -> Any:
        """A value of the user's own, whose keys and numbers may hold the text too."""
        if isinstance(value, dict):
            return {self.redact(key): self.redact_all(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact_all(item) for item in value]
        return self.redact(value) if isinstance(value, str) else ERASED if self.is_in(value) else value

    def files(self, folder: str) -> Iterator[str]:
        """The files under a folder that hold it."""
        for place, _, names in os.walk(folder):
            for path in filter(os.path.isfile, (os.path.join(place, name) for name in names)):
                with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8", errors="replace") as file:
                    if any(map(self._matches, file)):
                        yield path


def readings(text: str) -> Iterator[str]:
    """A text, and what it says once JSON's escapes are undone. Each program has its own idea of what needs one."""
    yield text
    for _ in range(MOST_LAYERS):
        if "\\" in text:
            text = ESCAPES.sub(lambda escapes: str(json.loads(f'"{escapes[0]}"')), text)
            yield text


def texts(value: Any, keys: bool = True) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value if keys else ()
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from texts(item)
    elif value is not None and not isinstance(value, bool):
        yield value if isinstance(value, str) else encode(value).decode()


def censored(spec: dict[str, Any], matcher: Matcher | None) -> dict[str, Any]:
    """An agent's spec without a text, or else without its own and its members' instructions. Credentials always go."""
    spec = without_credentials(spec)
    kept: dict[str, Any] = redacted(spec, matcher) if matcher else dict(spec)
    if matcher is None and spec["settings"].get("instructions"):
        kept["settings"] = spec["settings"] | {"instructions": ERASED}
    if matcher is None and "members" in spec:
        kept["members"] = [censored(member, None) for member in spec["members"]]
    return kept


def without_credentials(spec: dict[str, Any]) -> dict[str, Any]:
    """The first release logged a model's options as they were given."""
    kept: dict[str, Any] = spec | {"plugins": []}
    for plugin in spec["plugins"]:
        recipe, withheld = withhold(msgspec.convert(plugin["recipe"], PluginConfig))
        kept["plugins"].append(plugin | {"recipe": msgspec.to_builtins(recipe)} if withheld else plugin)
    if "members" in spec:
        kept["members"] = [without_credentials(member) for member in spec["members"]]
    if kept != spec and spec.get("origin", {}).get("overrides", {}).keys() & {"models", "agents"}:
        del kept["origin"]
    return kept


def redacted(value: Any, matcher: Matcher) -> Any:
    """A rule that loses its condition asks."""
    if isinstance(value, list | tuple):
        return [redacted(item, matcher) for item in value]
    if not isinstance(value, dict):
        return matcher.redact(value) if isinstance(value, str) else value
    kept = {key: redacted(item, matcher) for key, item in value.items()}
    return kept | STAND_IN if isinstance(kept.get("then"), str) and kept.get("when") != value.get("when") else kept
