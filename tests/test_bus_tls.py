"""A bus address that asks for TLS never sends its credentials without it."""

import asyncio
import contextlib

import pytest
from rigs.servers import Nats, find

from logos import LogosError, Runtime

pytestmark = pytest.mark.anyio


@pytest.fixture
def nats():
    if not find("nats-server"):
        pytest.skip("It needs a real server. Install Debian's `nats-server`.")
    with contextlib.closing(Nats("--auth", "canary")) as running:
        yield running


async def test_a_server_without_tls_is_sent_no_credential(nats):
    sent, relays = bytearray(), []

    async def copy(reader, writer, record):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(4096):
                record.extend(data)
                writer.write(data)

    async def relay(from_client, to_client):
        relays.append(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection(nats.host, nats.port)
        await asyncio.gather(copy(from_client, to_server, sent), copy(from_server, to_client, bytearray()))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as wire:
        host = f"127.0.0.1:{wire.sockets[0].getsockname()[1]}"
        for bus in (f"tls://canary@{host}", f"tls://ada:canary@{host},{host}"):
            with pytest.raises(LogosError, match="does not offer TLS"):
                await Runtime(bus=bus).__aenter__()
        assert relays and sent == b""
        async with Runtime(bus=f"nats://canary@{host}"):
            assert b"canary" in sent  # So the wire would have shown it.
        await asyncio.gather(*relays)
