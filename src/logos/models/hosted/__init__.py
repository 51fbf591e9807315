"""Models behind an HTTP API, named `provider:model`."""

import asyncio
import functools
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from logos.events.messages import Message, Reply, Request
from logos.models.hosted.endpoint import Endpoint
from logos.tools import Call, Model, Port

if TYPE_CHECKING:
    from logos.models.hosted.client import Client


def plugin(name: str, port: Port | None = None, **options: Any) -> list[Model[..., Any]]:
    endpoint = Endpoint.parse(name, options, dict(os.environ) | (port.env if port else {}))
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

        return Client(endpoint, tariff, window)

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
        name=name,
        window=window.tokens,
        price=tariff.price,
        first_token=chosen.first_token,
        progress=chosen.progress,
        timeout=chosen.timeout,
    )
    if chosen.max_output:
        model.options["max_output"] = chosen.max_output
    return [model]
