"""Models behind an HTTP API, named `provider:model`."""

import asyncio
import functools
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from logos import extras
from logos.events.messages import Message, Reply, Request
from logos.models.hosted.endpoint import Endpoint
from logos.tools import Call, Model, Port

if TYPE_CHECKING:
    from logos.models.hosted.client import Client


def plugin(name: str, port: Port | None = None, **options: Any) -> list[Model[..., Any]]:
    endpoint = Endpoint.parse(name, options, dict(os.environ) | (port.env if port else {}))
    return [offered(endpoint, port)]


def adopted(given: Any, **options: Any) -> Model[..., Any]:
    """A Pydantic AI model. It has live connections, so it stays in the caller's process."""
    extras.require("pydantic-ai", "A Pydantic AI model")
    from logos.models.hosted.objects import endpoint_of

    endpoint = endpoint_of(given, options)
    model = offered(endpoint, None, given)
    model.isolation = model.options["isolation"] = "inline"
    model.keys = endpoint.credentials
    return model


def offered(endpoint: Endpoint, port: Port | None, given: Any = None) -> Model[..., Any]:
    from logos.models.hosted.prices import Tariff  # Only now is their extra known to be installed.
    from logos.models.hosted.windows import ServerWindow

    tariff = Tariff(endpoint)
    loading = threading.Lock()

    def resize(tokens: int) -> None:
        model.options["window"] = tokens
        if port:
            port.offer([model])

    window = ServerWindow(endpoint, tariff.window, resize)

    @functools.cache
    def load() -> "Client":
        from logos.models.hosted.client import Client

        return Client(endpoint, tariff, window, given)

    def connect() -> "Client":
        with loading:
            return load()

    async def ask(messages: Sequence[Message], request: Request, call: Call) -> Reply:
        # A provider's SDK takes seconds to import. Meanwhile the host must still hear a cancel.
        client = load() if load.cache_info().currsize else await asyncio.to_thread(connect)
        return await client.ask(messages, request, call)

    chosen = endpoint.options
    model = Model(
        ask,
        name=endpoint.name,
        window=window.tokens,
        price=tariff.price,
        first_token=chosen.first_token,
        progress=chosen.progress,
        timeout=chosen.timeout,
    )
    if chosen.max_output:
        model.options["max_output"] = chosen.max_output
    return model
