"""The credentials that Logos itself is given. They are secrets without being named, and a shell does not get them."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Final
from urllib.parse import unquote

from logos.config.plugins import PluginSource
from logos.events.credentials import HOSTED, OPTION, TOKENS, VARIABLE, Place, in_url, rewrite, split_token, tokens_in

SHORTEST_SECRET: Final = 6
LONGEST_WORD: Final = 11
PROVIDERS: Final = (
    *("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI", "OLLAMA", "VLLM", "CEREBRAS", "DEEPSEEK", "FIREWORKS", "MOONSHOTAI"),
    *("OPENROUTER", "TOGETHER", "ZAI"),
)
KEYS: Final = (*(f"{name}_API_KEY" for name in PROVIDERS), "ANTHROPIC_AUTH_TOKEN", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
KEY_FILES: Final = re.compile(r"PGPASSFILE|PGSSLKEY|HF_TOKEN_PATH|GOOGLE_APPLICATION_CREDENTIALS|OTEL_\w+_CLIENT_KEY")
TOKENS_AT_START: Final = os.environ.get(TOKENS, "")  # `serve` takes the variable away, and `ps e` still shows it.
ADDRESSES: Final = re.compile(r"LOGOS_(LOG|BUS)|OTEL_\w+_ENDPOINT|HF_ENDPOINT|GOOGLE_GEMINI_BASE_URL")
WORDS: Final = re.compile(r"[A-Z]?[a-z _-]+|[A-Z _-]+|[\d.]+")
CREDENTIAL: Final = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|AUTH|CREDENTIALS?|COOKIE|_PAT|_PASS|^LOGOS_FILE_\d+)$", re.I
)
SCHEME: Final = re.compile(r"^(bearer|basic|token|api-?key)( +|%20)", re.I)
PUBLIC_HEADER: Final = re.compile(r"accept|content-|user-agent|(referer|origin|title|version|beta)$", re.I)

URL: Final = ("base_url",)

Found = Iterator[tuple[str, str]]  # Each text to hide, after the name for its placeholder.


class Keys:
    """Those of one runtime, whose log and bus are at these addresses."""

    def __init__(self, log: str, bus: str) -> None:
        self._addresses = {"LOGOS_LOG": log, "LOGOS_BUS": bus}
        self._variables = dict.fromkeys([*KEYS, *(("PGPASSWORD",) if log else ())])

    def learn(self, sources: Iterable[PluginSource], patterns: Iterable[str] = ()) -> None:
        """Options such as `api_key_env` name more variables, or with vars in them, have patterns for those."""
        for pattern in patterns:
            self._variables |= dict.fromkeys(name for name in sorted(os.environ) if re.fullmatch(pattern, name))
        for source in (source for source in sources if source.recipe.module.startswith("logos.")):
            named = (name for option, name in source.recipe.options.items() if option.endswith("_env"))
            self._variables |= dict.fromkeys(name for name in named if isinstance(name, str) and name.isidentifier())
            self._variables |= dict.fromkeys(
                match[1] for place, text in sent_by(source) if place != URL for match in VARIABLE.finditer(text)
            )

    def beside(self, named: dict[str, str], sources: Iterable[PluginSource]) -> dict[str, str]:
        """All that is hidden from an agent with these secrets and plugins, by the name of its placeholder."""
        # A variable is listed even if it is unset, so that which agents share a plugin never depends on the shell.
        secrets = named | {name: "" for name in self._variables if name not in named}
        for name, value in (*self._used(), *others(), *(pair for source in sources for pair in given_to(source))):
            if value not in secrets.values():
                name = re.sub(r"\W", "_", name.removeprefix("header:"))
                names = (name, *(f"{name}_{number}" for number in range(2, len(secrets) + 3)))
                secrets[next(free for free in names if not secrets.get(free))] = value
        return secrets

    def without(self, environ: dict[str, str]) -> dict[str, str]:
        """An environment with no variable that holds one, under whatever name."""
        values = {value for _, value in self._used()}
        return {
            name: value
            for name, value in environ.items()
            if name not in (*self._variables, TOKENS)
            and not is_headers(name)
            and not any(secret in value for secret in values)
        }

    def files(self) -> list[str]:
        """The files that hold more of them."""
        queries = "&".join(address.partition("?")[2] for address in self._addresses.values())
        named = map(unquote, re.findall(r"(?:^|&)(?:creds|key|sslkey|passfile)=([^&]+)", queries))
        return [*named, *(path for name, path in os.environ.items() if path and KEY_FILES.fullmatch(name))]

    def _used(self) -> Found:
        for name in self._variables:
            yield from in_variable(name, SCHEME.sub("", os.environ.get(name, "")))
        for name, address in self._addresses.items():
            yield from in_address(name, address)
        for _, _, secret, _ in map(split_token, tokens_in(f"{TOKENS_AT_START},{os.environ.get(TOKENS, '')}")):
            yield from in_variable(TOKENS, secret)
        for name, value in sorted(os.environ.items()):
            if ADDRESSES.fullmatch(name) or name.removesuffix("_BASE_URL") in PROVIDERS:
                yield from in_address(name, value)
            for header in value.split(",") if is_headers(name) else ():
                for spelled in (header.partition("=")[2], unquote(header.partition("=")[2])):
                    yield from in_header(name, spelled)


def is_headers(name: str) -> bool:
    return name.startswith("OTEL_") and name.endswith("_HEADERS")


def others() -> Found:
    """Hidden too, though a command may need them."""
    for name, value in sorted(os.environ.items()):
        if name.endswith("_API_KEY"):
            yield from in_variable(name, value)
        elif name.upper().endswith("_PROXY"):
            yield from in_address(name, value)


def env_of(source: PluginSource) -> dict[str, str]:
    return {name: os.environ[name] for name in source.recipe.env if name in os.environ} | source.env


def sent_by(source: PluginSource) -> list[tuple[Place, str]]:
    """A hosted model's address, and those of its headers and other options that may be credentials."""
    found = []

    def note(place: Place, text: str) -> str:
        found.append((place, text))
        return text

    if source.recipe.module == HOSTED:
        rewrite(source.recipe.options, note)
    return [(place, text) for place, text in found if not PUBLIC_HEADER.search(place[-1])]


def given_to(source: PluginSource) -> Found:
    """Of a plugin's `env` and `headers`, which also hold ordinary settings."""
    env = env_of(source)
    for place, text in sent_by(source):
        for _ in range(2):  # A value that was written out may name a variable in turn.
            text = VARIABLE.sub(lambda match: env.get(match[1]) or os.environ.get(match[1]) or match[2] or "", text)
        for part in in_url(text) if place == URL else [text]:
            yield from in_header(place[-1].upper(), part)
    for name, value in env.items():
        if name.startswith("header:"):
            yield from () if PUBLIC_HEADER.search(name) else in_header(name, value)
        elif (name.startswith(OPTION) or CREDENTIAL.search(name)) and not os.path.exists(value):
            yield from in_variable(name, value)
        yield from in_address(name, value)


def is_distinct(value: str) -> bool:
    """A stand-in such as `x`, `ollama` or `not-needed` is also ordinary text, which hiding it would garble."""
    return len(value) > LONGEST_WORD or (len(value) >= SHORTEST_SECRET and not WORDS.fullmatch(value))


def in_variable(name: str, value: str) -> Found:
    if len(value := value.strip()) >= SHORTEST_SECRET:
        yield name, value if is_distinct(value) else f"{name}={value}"


def in_header(name: str, value: str) -> Found:
    """Without a scheme such as `Bearer`, so that the token is found by itself too."""
    if is_distinct(token := SCHEME.sub("", value.strip())):
        yield name, token


def in_address(name: str, address: str) -> Found:
    """Its password, or a token in place of the user. One that is an ordinary word is hidden only in an address."""
    found = [(match[1], match[0]) for match in re.finditer(r"(?<=[?&])(?:ssl)?password=([^&]+)", address)]
    if login := re.match(r"([\w+]+)://([^/]*)@", address):
        user, has_password, password = login[2].partition(":")
        if has_password or not login[1].startswith("postgres"):
            found.append((password if has_password else user, f"//{login[2]}@"))
    for written, in_place in found:
        if is_distinct(unquote(written)):
            yield from ((name, unquote(written)), (name, written))
        elif written:
            yield name, in_place
