"""One end of a connection that carries lines, for asyncio and for a plain selector loop."""

import asyncio
import selectors
import socket
from collections.abc import Callable
from typing import Final, cast

from logos.tools.frames import Lines

READ_BYTES: Final = 96 * 1024  # Any larger, and each read would have the allocator map memory for it.


class Link(asyncio.Protocol):
    """What is sent in one turn of the loop leaves in one write. What is sent before it connects is kept."""

    def __init__(self, on_line: Callable[[bytes], None], on_close: Callable[[], None]) -> None:
        self._on_line, self._on_close = on_line, on_close
        self._lines = Lines()
        self._transport: asyncio.Transport | None = None
        self._out: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush()

    def data_received(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            self._on_line(line)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close()

    def send(self, data: bytes) -> None:
        if not self._out:
            asyncio.get_running_loop().call_soon(self.flush)
        self._out.append(data)

    def flush(self) -> None:
        if self._out and self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(self._out))
            self._out = []

    async def drain(self) -> None:
        """Wait until all that was sent has left this process, or the other end has gone."""
        self.flush()
        while self._transport and not self._transport.is_closing() and self.backlog:
            await asyncio.sleep(0.002)

    @property
    def backlog(self) -> int:
        return self._transport.get_write_buffer_size() if self._transport else 0

    def close(self) -> None:
        self._on_close = lambda: None
        self.flush()
        if self._transport:
            self._transport.close()


class Peer:
    """A socket in a selector loop, which never blocks on a slow reader."""

    def __init__(self, sock: socket.socket, selector: selectors.BaseSelector) -> None:
        self.sock, self._selector = sock, selector
        self.out = bytearray()
        self._lines = Lines()
        self._blocked = False
        sock.setblocking(False)
        selector.register(sock, selectors.EVENT_READ, self)

    def receive(self) -> list[bytes] | None:
        """The lines that have arrived, or None once the other end has gone."""
        try:
            data = self.sock.recv(READ_BYTES)
        except BlockingIOError:
            return []
        except OSError:
            return None
        return self._lines.feed(data) if data else None

    def flush(self) -> None:
        try:
            del self.out[: self.sock.send(self.out)]
        except BlockingIOError:
            pass
        except OSError:
            self.out.clear()  # The next read reports it.
        if self._blocked != bool(self.out):
            self._blocked = bool(self.out)
            self._selector.modify(self.sock, selectors.EVENT_READ | (selectors.EVENT_WRITE * self._blocked), self)

    def close(self) -> None:
        self._selector.unregister(self.sock)
        self.sock.close()
