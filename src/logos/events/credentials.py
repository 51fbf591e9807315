"""Where a credential is: in a server's token, or in a plugin's options, which are logged with `${VARIABLE}`."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

from msgspec.structs import replace

from logos.events.errors import UsageError
from logos.events.event import ERASED
from logos.events.spec import PluginConfig

HOSTED: Final = "logos.builtin.hosted"
TOKENS: Final = "LOGOS_TOKENS"
VARIABLE: Final = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
REFERENCE: Final = r"(?i)(?:(?:bearer|basic|token|key|api-?key) +)?\$\{(?:env:)?\w+\}"
WITHHELD: Final = "LOGOS_MODEL_"  # Starts the name of a variable that stands for a value which was written out.
CREDENTIAL: Final = r"(?i)(?:(?<!cache_)key|token|secret|password|authorization|credentials?|connection_string)$"
IN_URL: Final = (
    r"^(?:\w+://)?+(?:[^:/@${]*:)?(.+)@",  # A password, or a token in the user's place.
    r"[?&](?!api-version=)(?:[^=&]*=)?([^&]+)",
    r"(?<!/)/(?=[^/?]*\d)([^/?]{20,})",  # Some gateways take a key as part of the path.
)
OPTION: Final = "LOGOS_PLUGIN_"  # As WITHHELD, for any plugin but a hosted model. Its options are mostly not secret.
PASSWORD: Final = r"(?i)(?:passw(?:or)?d|pwd)$"
LOGIN: Final = r"(?<=://)(?P<user>[^\s:/@]*+)(?::(?!\d+/)(?P<value>[^\s@]++(?:@[^\s@/]++(?=@))*))?@"
ASSIGNED: Final = r"""(?<![\w-])(?P<name>[\w-]++) ?[=:] ?(?!//)(?P<value>'[^']*'|"[^"]*"|\{[^}]*\}|[^\s&;]+)"""
STAND_IN: Final = r"""['"]?(?:\$\{\w.*|:[a-z_]+|\?|%(?:\(\w+\))?s|\\\w[+*])['"),]*"""  # A variable or a placeholder.

Place = tuple[str, ...]


def tokens_in(text: str) -> list[str]:
    return [token for token in re.split(r"[,\n]", text) if token.strip()]


def split_token(token: str) -> tuple[str, str, str, str | None]:
    """The parts of `NAME:ROLE:SECRET?SCOPE`. A name may have a `?` or a `:` of its own."""
    scoped = re.fullmatch(r"(.*?:[^:?]{16,})\?(.*)", token.strip())
    name, role, secret = ["", "", *(scoped[1] if scoped else token.strip()).rsplit(":", 2)][-3:]
    return name, role, secret, scoped[2] if scoped else None


def in_url(url: str) -> list[str]:
    """The parts of an address that may be credentials."""
    return [part for pattern in IN_URL for part in re.findall(pattern, url)]


def rewrite(value: Any, change: Callable[[Place, str], str], place: Place = ()) -> Any:
    """The options, with each value changed that is the address, is a header's, or is named like a credential."""
    if isinstance(value, dict):
        return {key: rewrite(item, change, (*place, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rewrite(item, change, (*place, str(index))) for index, item in enumerate(value)]
    if type(value) in (str, int, float) and any(key.endswith("headers") for key in place):
        return change(place, str(value))
    if isinstance(value, str) and (place == ("base_url",) or re.search(CREDENTIAL, place[-1])):
        return change(place, value)
    return value


def withhold(recipe: PluginConfig) -> tuple[PluginConfig, dict[str, str]]:
    """A recipe that can be logged, and the values of the variables that now stand in it."""
    if not recipe.options:
        return recipe, {}
    names, values = dict.fromkeys(recipe.env), {}

    def variable(name: str, text: str) -> str:
        name = re.sub(r"[^A-Z0-9]+", "_", name.upper())
        while name in names:
            name += "_"
        names[name] = None
        if ERASED not in text:
            values[name] = text
        return f"${{{name}}}"

    def of_model(place: Place, text: str) -> str:
        references = list(VARIABLE.finditer(text))
        names.update({match[1]: None for match in references if match[2] is None})
        parts = in_url(text) + [match[0] for match in references] if place == ("base_url",) else [text]
        if all(re.fullmatch(REFERENCE, part) for part in parts if part):
            return text
        return variable(f"{WITHHELD}{recipe.options.get('name')}_{place[-1]}", text)

    def of_plugin(place: Place, text: str) -> str:
        for start, end in reversed(credentials_in(place, text)):
            text = text[:start] + variable(f"{OPTION}{recipe.name}_{place[0]}", text[start:end]) + text[end:]
        return text

    options = rewrite(recipe.options, of_model) if recipe.module == HOSTED else each_text(recipe.options, of_plugin)
    return replace(recipe, options=options, env=list(names)), values


def credentials_in(place: Place, text: str) -> list[tuple[int, int]]:
    """Where an option holds one: all of it by its name, or a part, as in an address or in `api_key=...`."""
    if any(is_credential(name, text) for name in place):
        return [(0, len(text))]
    logins = [
        match.span("value" if match["value"] else "user")
        for match in re.finditer(LOGIN, text)
        if (is_credential("password", match["value"]) if match["value"] else is_credential("token", match["user"]))
    ]
    named = [
        match.span("value") for match in re.finditer(ASSIGNED, text) if is_credential(match["name"], match["value"])
    ]
    return sorted(logins + [one for one in named if not any(one[0] < end and start < one[1] for start, end in logins)])


def is_credential(name: str, value: str) -> bool:
    """A `token` or a `key` may as well be a word, a column or a file, so its value has to look made up too."""
    if not value or re.fullmatch(STAND_IN, value) or OPTION in value:
        return False
    is_random = len(value) >= 12 and bool(re.search(r"\d|\w{24}", value)) and not re.search(r"^[/~.]|\.\w{3,4}$", value)
    is_named = re.search(CREDENTIAL, name.removesuffix("s")) or name.lower() == "cookie"
    return bool(re.search(PASSWORD, name) or (is_named and is_random))


def filled(recipe: PluginConfig, values: Mapping[str, str]) -> dict[str, Any]:
    """A plugin's options as they were given."""

    def value(option: str, match: re.Match[str]) -> str:
        if not match[1].startswith(OPTION):
            return match[0]
        if match[1] not in values:
            way = f"Go on with the agent that has it, or set the environment variable {match[1]}."
            raise UsageError(f"It needs the credential in its option `{option}`, which is never logged. {way}")
        return values[match[1]]

    return dict(each_text(recipe.options, lambda place, text: VARIABLE.sub(partial(value, place[0]), text)))


def each_text(value: Any, change: Callable[[Place, str], str], place: Place = ()) -> Any:
    """In a list, the flag before a text is part of its place."""
    if isinstance(value, dict):
        return {key: each_text(item, change, (*place, str(key))) for key, item in value.items()}
    if isinstance(value, list):
        flags = [[before] if str(before).startswith("--") else [] for before in ("", *value)]
        return [each_text(item, change, (*place, *flag)) for item, flag in zip(value, flags, strict=False)]
    return change(place, value) if isinstance(value, str) else value
