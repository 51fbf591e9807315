"""The live view of one session, on standard error."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from typing import Final

from rich.console import RenderableType
from rich.padding import Padding
from rich.spinner import Spinner
from rich.text import Text

from logos.api import DELTA, Result, Runtime
from logos.cli.screen import Screen, render, styled
from logos.events.errors import LogosError
from logos.events.event import Event, Type
from logos.history.text import brief, duration, spending
from logos.history.timeline import Timeline

FRAME_SECONDS: Final = 0.08
STREAM_CHARS: Final = 4000  # Of each call's stream, kept for its last lines.
STREAM_LINES: Final = 12
RECALLED: Final = 200  # Earlier events that are read for the names of open calls.
INDENT: Final = 7


class LiveView:
    def __init__(self, rt: Runtime, screen: Screen, session: str, before: Result | None) -> None:
        self._rt, self._screen, self._session, self._before = rt, screen, session, before
        self._timeline = Timeline()
        self._seen = max(0, before.seq - RECALLED) if before else 0
        self._streams: dict[int, str] = {}
        self._spinner = Spinner("dots", style="cyan")
        self.echo = True  # Whether to show the user's messages, which a chat has on the screen already.

    def skip(self, last: int) -> None:
        """Leave out the events that a fork inherits."""
        self._seen = last

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Show what happens while the body runs, to the last event that it caused."""
        if self._before and (earlier := self._before.seq - self._seen) > 0:
            for event in await self._rt.read(self._session, self._seen, earlier, abridged=True):
                self._take(event)
        tasks = [asyncio.create_task(self._follow())]
        if self._screen.is_live:
            tasks.append(asyncio.create_task(self._animate()))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self._streams.clear()
            self._screen.clear()
        async for event in self._rt.events(self._session, self._seen):
            self._take(event)

    async def _follow(self) -> None:
        with contextlib.suppress(LogosError):  # Whoever awaits the result hears of it too.
            while True:  # Following ends with a turn, and the next may not have begun yet.
                async for event in self._rt.events(self._session, self._seen, True, self._screen.is_live):
                    self._take(event)
                await asyncio.sleep(FRAME_SECONDS / 4)

    def _take(self, event: Event) -> None:
        if event.type == DELTA:
            call = event.data["call"]
            self._streams[call] = (self._streams.get(call, "") + event.content["text"])[-STREAM_CHARS:]
            return
        self._seen, lines = event.seq, self._timeline.tell(event)
        if event.type in (Type.CALL_FINISHED, Type.CALL_LOST):
            self._streams.pop(event.data["call"], None)
        if self._before and event.seq <= self._before.seq:
            timeline, usage = self._timeline, self._before.usage
            timeline.steps, timeline.tokens, timeline.usd = usage.steps, usage.tokens, usage.usd
            timeline.unpriced = usage.unpriced
        elif self.echo or event.type != Type.MESSAGE_RECEIVED:
            self._screen.print(*(render(line, self._screen.is_live) for line in lines))

    async def _animate(self) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(FRAME_SECONDS)
            self._screen.show(self._area(time.monotonic() - began))

    def _area(self, seconds: float) -> Iterator[RenderableType]:
        console, timeline = self._screen.console, self._timeline
        if self._streams:
            text = styled("\n".join(self._streams.values()).strip())
            lines = text.wrap(console, max(10, console.width - INDENT))
            room = max(1, min(STREAM_LINES, console.height - 4))
            yield Padding(Text("\n").join(lines[-room:]), (0, 0, 0, INDENT), expand=False)
        doing = brief(", ".join(timeline.calls.values()), 40) or "starting"
        facts = f"  {spending(timeline.steps, timeline.tokens, timeline.usd, timeline.unpriced)} · {duration(seconds)}"
        frame = self._spinner.render(seconds)
        assert isinstance(frame, Text)
        status = Text(" " * (INDENT - 2)) + frame + styled(f" {doing}", (facts, "dim"))
        status.truncate(console.width - 1, overflow="ellipsis")
        yield status
