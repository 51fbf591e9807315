"""Which provider a name means, where it is and how to sign in. Nothing here imports a provider's SDK."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from logos import extras
from logos.events.errors import UsageError, suggest
from logos.events.spec import Positive
from logos.events.unset import only_in_dotenv
from logos.models.hosted.credentials import ambient_headers, fill, of_url
from logos.tools.options import checked, is_url, texts

Wire = Literal["chat", "responses", "anthropic", "gemini", "other"]
Tokens = Annotated[int, Meta(gt=0)]
Dollars = Annotated[float, Meta(ge=0)]


class Provider(NamedTuple):
    wire: Wire
    keys: tuple[str, ...]  # Variables that may hold the key.
    url: str  # The variable that may hold another address.
    host: str = ""  # Its own, where its key belongs.
    default_url: str | None = None  # For a server that people run themselves.


PROVIDERS = {
    "openai": Provider("responses", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "api.openai.com"),
    "openai-chat": Provider("chat", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "api.openai.com"),
    "anthropic": Provider("anthropic", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "api.anthropic.com"),
    "google": Provider(
        "gemini", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "GOOGLE_GEMINI_BASE_URL", "generativelanguage.googleapis.com"
    ),
    "ollama": Provider("chat", ("OLLAMA_API_KEY",), "OLLAMA_BASE_URL", "ollama.com", "http://localhost:11434/v1"),
    "vllm": Provider("chat", ("VLLM_API_KEY",), "VLLM_BASE_URL", "", "http://localhost:8000/v1"),
    "cerebras": Provider("chat", ("CEREBRAS_API_KEY",), "CEREBRAS_BASE_URL", "api.cerebras.ai"),
    "deepseek": Provider("chat", ("DEEPSEEK_API_KEY",), "DEEPSEEK_BASE_URL", "api.deepseek.com"),
    "fireworks": Provider("chat", ("FIREWORKS_API_KEY",), "FIREWORKS_BASE_URL", "api.fireworks.ai"),
    "moonshotai": Provider("chat", ("MOONSHOTAI_API_KEY",), "MOONSHOTAI_BASE_URL", "api.moonshot.ai"),
    "openrouter": Provider("chat", ("OPENROUTER_API_KEY",), "OPENROUTER_BASE_URL", "openrouter.ai"),
    "together": Provider("chat", ("TOGETHER_API_KEY",), "TOGETHER_BASE_URL", "api.together.xyz"),
    "zai": Provider("chat", ("ZAI_API_KEY",), "ZAI_BASE_URL", "api.z.ai"),
}
EXTRAS: dict[Wire, extras.Extra] = {
    "chat": "openai",
    "responses": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
}
ALIASES = {"gemini": "google", "openai-responses": "openai"}

# The rest of pydantic-ai's settings would take retries or deadlines from the kernel.
SETTINGS = (
    *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "logit_bias"),
    *("stop_sequences", "parallel_tool_calls", "thinking", "thinking_summary", "cache", "service_tier"),
    *("extra_headers", "extra_body", "tool_choice"),
)
SETTING_PREFIXES = tuple(f"{name}_" for name in PROVIDERS)


class ModelOptions(Struct):
    base_url: str | None = None
    api_key: str | None = None
    api_key_env: str | None = None
    window: Tokens | None = None
    max_output: Tokens | None = None
    price: tuple[Dollars, Dollars] | None = None
    first_token: Positive = 300.0  # A reasoning model can think for minutes and show nothing.
    progress: Positive = 300.0
    timeout: Positive = 1800.0
    settings: dict[str, Any] = {}


@dataclass(frozen=True)
class Endpoint:
    name: str
    provider: str
    model: str
    wire: Wire
    url: str | None = field(repr=False)  # None is the provider's own.
    is_trusted: bool  # With what the environment holds for this provider.
    key_variable: str
    key: str = field(repr=False)
    options: ModelOptions = field(repr=False)
    credentials: set[str] = field(repr=False)  # The key, and all else that an error must not repeat.

    @classmethod
    def parse(cls, name: str, given: dict[str, Any], environ: Mapping[str, str]) -> Self:
        prefix, _, model = name.partition(":")
        prefix = ALIASES.get(prefix, prefix)
        if not model.strip():
            raise UsageError(f"Unknown model {name!r}. Write 'local' or 'provider:name', as in 'openai:NAME'.")
        if prefix not in PROVIDERS:
            raise UsageError(
                f"Unknown provider {prefix!r} in the model {name!r}. {suggest(prefix, PROVIDERS)} "
                "For any OpenAI-compatible server, use 'openai-chat:NAME' and set OPENAI_BASE_URL."
            )
        given, credentials = fill(name, given, environ)
        provider, options = PROVIDERS[prefix], read_options(name, given)
        extras.require(EXTRAS[provider.wire], f"The model {name}")
        url = find_url(name, provider, options, environ)
        is_trusted = is_providers(provider, options.base_url, environ)
        is_given = is_trusted or options.api_key_env is not None
        variable, key = find_key(name, provider, options, environ if is_given else {}, needed=url is None)
        credentials |= {key, *of_url(url or ""), *(value for _, value in ambient_headers(provider.wire))}
        return cls(name, prefix, model, provider.wire, url, is_trusted, variable, key, options, credentials)


def read_options(name: str, given: dict[str, Any]) -> ModelOptions:
    options = checked(given, ModelOptions, f"The model {name}")
    for key in options.settings:
        if key not in SETTINGS and not key.startswith(SETTING_PREFIXES):
            hint = "Use the option max_output." if key == "max_tokens" else suggest(key, SETTINGS)
            raise UsageError(f"The model {name} has the unknown setting {key!r}. {hint}")
    texts(f"The tool_choice of {name}", options.settings.get("tool_choice", "auto"))
    if not isinstance(options.settings.get("extra_headers", {}), dict):
        raise UsageError(f'The model {name} needs a table as `extra_headers`, as in {{x-key = "${{VARIABLE}}"}}.')
    return options


def find_url(name: str, provider: Provider, options: ModelOptions, environ: Mapping[str, str]) -> str | None:
    url = options.base_url or environ.get(provider.url) or provider.default_url
    if url is not None and not is_url(url):
        source = "base_url" if options.base_url else provider.url
        raise UsageError(f"The model {name} needs {source} to be an address like http://HOST:PORT/v1.")
    return url


def is_providers(provider: Provider, url: str | None, environ: Mapping[str, str]) -> bool:
    """Whether an address is the provider's own, or the one that was set beside its key."""
    if not url or url.rstrip("/") == (environ.get(provider.url) or provider.default_url or "").rstrip("/"):
        return True
    return urlsplit(url)[:2] == ("https", provider.host)


def find_key(
    name: str, provider: Provider, options: ModelOptions, environ: Mapping[str, str], needed: bool
) -> tuple[str, str]:
    """The variable and the key in it. A server at an address of the user's choosing may need none."""
    if options.api_key is not None:
        if not (options.api_key and options.api_key.isascii() and options.api_key.isprintable()):
            raise UsageError(f"The api_key of {name} is empty, or holds characters that no key has. Copy it again.")
        return "its api_key", options.api_key
    variables = provider.keys if options.api_key_env is None else (options.api_key_env,)
    if options.api_key_env and not options.api_key_env.isidentifier():
        raise UsageError(f"The api_key_env of {name} must be the name of a variable, not the key itself.")
    for variable in variables:
        if key := environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{variable} holds characters that no key has. Copy the key again.")
            return variable, key
    variable = variables[0] or provider.keys[0]
    if needed and options.api_key_env == "":
        raise UsageError(f"The model {name} needs a key. Remove the empty api_key_env, or give a base_url.")
    if needed or options.api_key_env:
        hints = filter(None, map(only_in_dotenv, variables))
        raise UsageError(f"The model {name} needs a key. {next(hints, f'Set the environment variable {variable}.')}")
    return variable, ""
