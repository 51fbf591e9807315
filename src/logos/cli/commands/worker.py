import asyncio
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Final

from rich.text import Text

from logos.api import ASSIGNED, Agent
from logos.cli.options import ACTING, Acting, AgentFiles, Drain
from logos.cli.screen import Screen, styled
from logos.cli.text import write_json
from logos.config import loading, toml
from logos.events.event import KIN, Event, Type
from logos.history.text import count
from logos.history.timeline import COLOURS

LOOK_SECONDS: Final = 0.25


async def worker(*, config: AgentFiles = (), drain: Drain = 25, common: Acting = ACTING) -> None:
    files = config or ([toml.DEFAULT_FILE] if os.path.exists(toml.DEFAULT_FILE) else [])
    agents = [Agent.load(path) for file in files for path in loading.each_agent(file)]
    names = [agent.name for agent in agents]
    with Screen().capturing() as screen:
        runtime = common.runtime(agents, create=True)
        if not common.json:  # A program may not read this pipe, which would fill and stop the work.
            runtime.on_commit(lambda _, events: screen.print(*news(events)))
        async with runtime as rt:
            if common.json:
                write_json({"agents": names, "pid": os.getpid()})
            whom = ", ".join(names if config else [*names, "any session that is due"])
            screen.print(styled(f"Working for {whom}. Ctrl-C stops it."))
            with contextlib.suppress(asyncio.CancelledError):  # A signal is how a worker is meant to end.
                while True:
                    for problem in () if config else await rt.adopt():
                        screen.print(styled((problem, "yellow")))
                    await asyncio.sleep(LOOK_SECONDS)
            if busy := await rt.drain(0):
                screen.print(styled(f"Giving {count(busy, 'open call')} up to {drain:g} s. It is safe not to wait."))
            await rt.drain(drain)
        screen.print(styled("Stopped. Unfinished sessions carry on in any other worker."))


def news(events: Sequence[Event]) -> Iterator[Text]:
    """What someone who watches a worker wants to know: what begins, what needs a person, and what ends."""
    for event in events:
        data, name = event.data, (event.session, "bold")
        if event.type == Type.TIMER_FIRED and "session" in data:
            yield styled((data["session"], "bold"), " has begun")
        elif event.type == Type.WAIT_OPENED and data["kind"] in ASSIGNED:
            yield styled(name, (f" waits: w{event.seq} {data['kind']}", "yellow"))
        elif event.type == Type.TURN_ENDED and KIN not in event.session:
            yield styled(name, " has ended: ", (data["status"], COLOURS.get(data["status"], "")))
