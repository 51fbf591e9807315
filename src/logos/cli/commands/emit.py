import asyncio
import contextlib
import itertools
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Final

from cyclopts import Parameter

from logos.api import Agent, Handle, Runtime, check_name, parse_json
from logos.cli import report, signals
from logos.cli.driver import drive, tell
from logos.cli.options import ACTING, FREE_TEXT, Acting, Common, Config, File, Key, Name, Session
from logos.cli.prompts import text_or_stdin
from logos.cli.rows import Rows, opened
from logos.cli.screen import Screen, styled
from logos.cli.table import AS_FOUND, CsvOptions
from logos.config import loading, toml
from logos.events.errors import NotFound, UsageError
from logos.events.event import Event, Type, users_type
from logos.history.text import count

BATCH: Final = 1000
FRAME_SECONDS: Final = 0.1
FRAMES_A_LINE: Final = 50  # Where there is no terminal to redraw.


async def emit(
    session: Session,
    type: str,
    content: Annotated[str | None, FREE_TEXT] = None,
    /,
    *,
    file: Annotated[File | None, Parameter(allow_leading_hyphen=True, metavar="FILE")] = None,
    key: Key = None,
    create: bool = False,
    encoding: Name | None = None,
    options: CsvOptions = AS_FOUND,
    config: Config = None,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        type: The event's type, such as door.opened.
        content: Its content, as JSON. With -, it is read from standard input.
        file: CSV, JSON Lines or JSON, with an event in each row. A row that came before with this --key is left out.
        create: Create the session even if no behavior reacts to this type.
        encoding: The file's, such as cp1252. By default, it is worked out.
    """
    check_name(session)
    users_type(type)
    if file is not None and content is not None:
        raise UsageError("Give the event's content or --file, not both.")
    choices = {path: Agent.load(path) for path in loading.each_agent(config)} if config else {}

    async def one(value: Any) -> int:
        async def action(rt: Runtime) -> Handle:
            agent = await find_agent(rt, session, type, choices, create)
            return await rt.emit(session, type, value, key=key, agent=agent, create=create)

        return await drive(common, session, action, create=True)

    if file is None:
        if content and content.endswith((".csv", ".tsv", ".json", ".jsonl", ".gz")):
            raise UsageError(f"{content} is not JSON. To feed a file, put --file before its name.")
        if encoding or options != AS_FOUND:
            raise UsageError("Flags such as --encoding describe a file. Add --file, or leave them out.")
        return await one(None if content is None else parse_json(text_or_stdin(content), "The event's content"))
    with contextlib.ExitStack() as stack:
        try:
            with signals.blocking():
                rows = Rows(opened(file, stack), "standard input" if file == "-" else file, encoding, options)
                total = sum(1 for _ in rows)  # So that a file with a mistake in it adds nothing.
        except (OSError, EOFError, zlib.error) as error:
            why = getattr(error, "strerror", None) or error
            raise UsageError(f"{file} cannot be read: {why}. Correct the path, or mend the file.") from None
        Screen().print(*(styled((note, "dim")) for note in rows.notes))
        if key and rows.is_one_value:  # It is one event, so the key is its own.
            return await one(next(iter(rows)))
        events = itertools.islice(rows.keyed(f"{type} {key or ''}"), total)
        return await Feed(session, total, create).run(common, choices, type, events)


async def find_agent(rt: Runtime, session: str, type: str, choices: dict[str, Agent], create: bool) -> Agent | None:
    """Of a file's `choices`, the only one, the session's own or the one that reacts. Or else logos.toml's."""
    try:
        own, is_there = (await rt.info(session)).agent, True
    except NotFound:
        own, is_there = "", create
    if choices:
        keen = [agent for agent in choices.values() if len(choices) == 1 or agent.name == (own or session)]
        keen = keen or [agent for agent in choices.values() if await rt.reacts(agent, type)]
        if len(keen) != 1:
            way = f"Correct the type, or name one: {', '.join(choices)}."
            raise UsageError(f"{len(keen)} agents react to {type}. {way}")
        return keen[0]
    if not own:
        if os.path.exists(toml.DEFAULT_FILE) and await rt.reacts(agent := Agent.load()):
            return agent
        if is_there:
            Screen().print(styled((f"{session} has no agent, so nothing reacts yet. -c FILE gives it one.", "dim")))
    return None


class Feed:
    """A file on its way into a session."""

    def __init__(self, session: str, total: int, create: bool) -> None:
        self._session, self._total, self._create = session, total, create
        self._read = self._added = 0
        self._ended = Counter[str]()

    async def run(self, common: Common, choices: dict[str, Agent], type: str, events: Iterator[tuple[Any, str]]) -> int:
        with Screen().capturing() as screen:
            rt = common.runtime(create=True)
            rt.on_commit(self._count)
            async with rt:
                agent = await find_agent(rt, self._session, type, choices, self._create)
                progress = asyncio.create_task(self._show(screen))
                try:
                    while True:
                        batch = list(itertools.islice(events, BATCH))
                        rows, keys = [row for row, _ in batch], [key for _, key in batch]
                        handle = await rt.emit_all(
                            self._session, type, rows, keys=keys, skip_used=True, agent=agent, create=self._create
                        )
                        self._read, self._added = self._read + len(batch), self._added + handle.added
                        if len(batch) < BATCH:
                            break
                    result = await handle.result()
                finally:
                    progress.cancel()
                    screen.clear()
            screen.print(styled(self._tally()))
            if self._added < self._total:
                screen.print(styled(("If the rest are new events that only look the same, add --key NAME.", "dim")))
            tell(common, screen, result)
        return 1 if self._ended["failed"] else report.exit_status(result)

    def _count(self, _: object, events: Sequence[Event]) -> None:
        self._ended.update(event.data["status"] for event in events if event.type == Type.FLOW_ENDED)

    def _tally(self) -> str:
        known, failed, ended = self._read - self._added, self._ended["failed"], self._ended.total()
        facts = {f"{known:,} there already": known, count(ended, "reaction"): ended, f"{failed:,} failed": failed}
        return " · ".join([f"{self._added:,} of {count(self._total, 'row')} added", *filter(facts.get, facts)])

    async def _show(self, screen: Screen) -> None:
        for frame in itertools.count(1):
            await asyncio.sleep(FRAME_SECONDS)
            if screen.is_live:
                screen.show([styled((self._tally(), "dim"))])
            elif frame % FRAMES_A_LINE == 0:
                screen.print(styled(self._tally()))
