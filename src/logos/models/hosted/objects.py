"""What there is to know of a Pydantic AI model that is given as an object."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, Final

from pydantic_ai.models import Model

from logos.events.errors import UsageError
from logos.models.hosted.credentials import of_url
from logos.models.hosted.endpoint import Endpoint, Wire, read_options

WIRES: Final[dict[str, Wire]] = {  # By name, since importing each class would import its SDK.
    "OpenAIChatModel": "chat",
    "OpenAIResponsesModel": "responses",
    "AnthropicModel": "anthropic",
    "GoogleModel": "gemini",
}
HTTP: Final = ("_client", "_api_client._async_httpx_client")
KEYS: Final = (  # Where the SDKs' clients keep them.
    *("api_key", "auth_token", "access_token", "_azure_ad_token", "aws_secret_key", "aws_session_token"),
    *("_api_client.api_key", "_api_client._credentials.token", "_request_signer._auth_token.token"),
    *("_request_signer._credentials.__dict__", "sdk_configuration.security.api_key"),
)


def members(model: Any) -> Iterator[Model]:
    """Those that do the work for a model that wraps another, or falls back."""
    inner = vars(model).get("models") or [*filter(None, [vars(model).get("wrapped")])]
    yield from (one for member in inner for one in members(member)) if inner else [model]


def streams(model: Model) -> bool:
    return all(
        type(one).request_stream is not Model.request_stream and getattr(one, "stream_function", True)
        for one in members(model)
    )


def drop_stale_connections(model: Model) -> None:
    """Each `agent.run` has an event loop of its own, and a connection dies with the loop that opened it."""
    before, vars(model)["_logos_loop"] = vars(model).get("_logos_loop"), asyncio.get_running_loop()
    for one, place in itertools.product(members(model), HTTP) if before and before.is_closed() else ():
        with suppress(AttributeError):
            http = attrgetter(f"client.{place}")(one)
            for transport in filter(None, [http._transport, *http._mounts.values()]):
                transport._pool._connections.clear()


def keys_of(model: Model) -> Iterator[Any]:
    yield from of_url(model.base_url or "")
    for name, value in (model.settings or {}).get("extra_headers", {}).items():
        yield from [value.rpartition(" ")[2]] * any(word in name.lower() for word in ("key", "auth", "token"))
    for place in KEYS:
        with suppress(AttributeError):
            found = attrgetter(f"client.{place}")(model)
            yield from (found.get("secret_key"), found.get("token")) if isinstance(found, dict) else [found]


def endpoint_of(model: Model, given: dict[str, Any]) -> Endpoint:
    first, *others = members(model)
    name = given.pop("name", None) or f"{first.system}:{first.model_name}"
    for key in given.keys() & {"base_url", "api_key_env"}:
        raise UsageError(f"The model {name} has its own provider. Give that its address and key, and remove {key}.")
    options = read_options(name, given)
    options.settings = {**(first.settings or {}), **options.settings} if not others else options.settings
    options.max_output = options.max_output or options.settings.get("max_tokens")
    wire: Wire = next((WIRES[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in WIRES), "other")
    keys = {key for one in (first, *others) for key in keys_of(one) if key and isinstance(key, str)}
    return Endpoint(name, first.system, first.model_name, wire, first.base_url, True, "its key", "", options, keys)
