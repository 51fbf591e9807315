"""Server-sent events. Each client pulls from the log at its own pace, so nothing is queued for a slow one."""

import contextlib
from collections import Counter
from collections.abc import AsyncGenerator
from typing import Final, Literal

from sse_starlette.sse import AppStatus, EventSourceResponse, SendTimeoutError
from starlette.types import Receive, Scope, Send

from logos.api import DELTA, Runtime
from logos.events.errors import LogosError
from logos.events.event import Event
from logos.events.values import encode
from logos.server.access import refusal

MAX_STREAMS: Final = 500  # For each token, so that one client cannot shut the others out.
PAGE: Final = 256
PAGE_BYTES: Final = 2**18  # A page is what a client that has stopped reading keeps in memory.
SEPARATORS: Final = "\x85\u2028\u2029"  # JSON may hold them as they are, but many clients split lines at them.
STUCK_SECONDS: Final = 120.0  # Before a client that has stopped reading is dropped.


async def pages(
    rt: Runtime, session: str, after: int, deltas: bool, until: Literal["rest", "never"] = "never"
) -> AsyncGenerator[list[Event]]:
    """A session's events, without end. A page is empty once previews are being kept, and whenever `until` holds."""
    async with rt.subscribe(session, until=until, deltas=deltas) as subscription:
        yield []
        size = 1
        while True:
            events = await subscription.read(after, size)
            while len(events) > 1 and len(encode(events)) > 2 * PAGE_BYTES:  # Large ones came after small ones.
                events = events[: len(events) // 2]
            after = max([after, *(event.seq for event in events if event.type != DELTA)])
            size = max(1, min(2 * size, PAGE, PAGE_BYTES * len(events) // len(encode(events))))
            yield events


async def escaped(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    with contextlib.suppress(LogosError):  # The runtime has closed, or the session is held up. Clients come back.
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                for separator in SEPARATORS:
                    chunk = chunk.replace(separator.encode(), b"\\u%04x" % ord(separator))
                yield chunk or b":\n\n"


class Stream(EventSourceResponse):
    def __init__(self, chunks: AsyncGenerator[bytes]) -> None:
        super().__init__(escaped(chunks), sep="\n", send_timeout=STUCK_SECONDS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        streams: Counter[str] = scope["app"].state.streams
        who = scope["logos.person"]
        if streams[who.id] >= MAX_STREAMS:
            why = f"The token of {who.name} has {MAX_STREAMS} streams open, which is the limit. Close some."
            await refusal(429, why, {"retry-after": "5"})(scope, receive, send)
            return
        streams[who.id] += 1
        try:
            await super().__call__(scope, receive, send)
        except* (SendTimeoutError, OSError):  # The client is stuck, or gone.
            pass
        finally:
            streams[who.id] -= 1


def end_all() -> None:
    """They never end by themselves, and a server that is stopping waits for its responses."""
    AppStatus.should_exit = True
