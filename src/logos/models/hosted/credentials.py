"""The credentials in a model's options and in the environment, which must reach only their own server."""

import base64
import os
import re
from collections.abc import Mapping, MutableMapping
from typing import Any
from urllib.parse import unquote

from logos.events.credentials import VARIABLE, WITHHELD, Place, in_url, rewrite
from logos.events.errors import UsageError
from logos.events.unset import only_in_dotenv

OPENAI_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


def fill(model: str, options: dict[str, Any], environ: Mapping[str, str]) -> tuple[dict[str, Any], set[str]]:
    """The options as they are to be sent, and each credential in them."""
    found: set[str] = set()

    def change(place: Place, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            name, given = match[1], environ.get(match[1], "").strip() or match[2]
            if given is None and name.startswith(WITHHELD):
                raise UsageError(
                    f"The model {model} needs the value of `{'.'.join(place)}`, which is never logged. "
                    f"Go on with the agent that has it, or set the environment variable {name}."
                )
            if given is None:
                way = only_in_dotenv(name) or "Set it."
                raise UsageError(f"The model {model} needs the environment variable {name}. {way}")
            if name.startswith(WITHHELD) and WITHHELD not in given:
                return VARIABLE.sub(value, given)
            found.add(given)
            return given

        text = VARIABLE.sub(value, text).strip()
        if "extra_headers" in place and not (text.isascii() and text.isprintable()):
            raise UsageError(f"The header {place[-1]} of {model} holds characters that no header has. Copy it again.")
        found.update(of_url(text) if place == ("base_url",) else [text, text.rpartition(" ")[2]])
        return text

    return rewrite(options, change), found


def of_url(url: str) -> list[str]:
    """An address's credentials, as they are written and as a server gets them."""
    parts = in_url(url)
    if user := re.match(r"\w+://([^/]*)@", url):
        name, _, password = unquote(user[1]).partition(":")
        parts.append(base64.b64encode(f"{name}:{password}".encode(errors="replace")).decode())
    return [*parts, *map(unquote, parts)]


def ambient_headers(wire: str) -> list[tuple[str, str]]:
    """Those that the SDKs take from the environment by themselves, and would send to any server."""
    lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS" if wire == "anthropic" else "OPENAI_CUSTOM_HEADERS", "")
    custom = [(name.strip().lower(), value.strip()) for name, _, value in (n.partition(":") for n in lines.split("\n"))]
    return [*custom, *((name, os.environ.get(variable, "")) for name, variable in OPENAI_HEADERS.items())]


def remove_ambient(sent: MutableMapping[str, str], wire: str, key: str, chosen: Mapping[str, str]) -> None:
    """`chosen` are the model's own `extra_headers`, which stay."""
    own = {"x-api-key": key} if wire == "anthropic" else {"authorization": f"Bearer {key}"}
    own |= {name.lower(): value for name, value in chosen.items()}
    for name, value in ambient_headers(wire):
        if value and value in sent.get(name, ""):
            del sent[name]
            sent.update(own)  # It may have taken the place of one of these.
