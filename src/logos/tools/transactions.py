"""Exactly once, with no probe to write: a call's key and result are committed together with what the tool wrote.

Whoever holds a key in a transaction knows that no other attempt is open, and so whether the call has happened.
"""

import asyncio
import contextlib
import contextvars
import inspect
import json
import os
import re
import threading
import time
import zlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Final

from logos.events.errors import UsageError
from logos.events.values import MAX_VALUE_BYTES, encode
from logos.tools import databases
from logos.tools.call import NOT_DONE, ToolError
from logos.tools.databases import Link, done
from logos.tools.offspring import unwatched

NAMES: Final = ("db", "conn", "connection", "tx")
TYPES: Final = re.compile(r"\b(Async)?(Connection|Session)\b")
GRACE_SECONDS: Final = 2.0  # For an earlier attempt that is still open at PostgreSQL, before it is ended there.
TIDY_SECONDS: Final = 1.0
RESULT_DAYS, KEY_DAYS = 7, 30
ENDED: Final = "only_logos_commits|Explicit (commit|rollback)|on closed transaction"  # As each library says it.
GONE: Final = {"value": "The call succeeded earlier, and its result is no longer kept."}
MEDDLED: Final = "{} must not commit or roll back, since Logos does. Return to commit, or raise to roll back."
# `unfinished` names no row until the result is in, so PostgreSQL refuses a commit that comes before that.
TABLE: Final = (
    "CREATE TABLE IF NOT EXISTS logos_calls (key TEXT PRIMARY KEY, at BIGINT NOT NULL, result TEXT, unfinished TEXT{})",
    "CREATE INDEX IF NOT EXISTS logos_calls_at ON logos_calls (at)",
    "CREATE INDEX IF NOT EXISTS logos_calls_unfinished ON logos_calls (unfinished)",
)
GUARD: Final = " CONSTRAINT only_logos_commits REFERENCES logos_calls DEFERRABLE INITIALLY DEFERRED"
SCHEMA: Final = """SELECT quote_ident(nspname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = to_regclass('logos_calls')"""
LOCK: Final = "SELECT pg_try_advisory_xact_lock(CAST(:high AS int), CAST(:low AS int))"
EVICT: Final = """SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted
    AND objsubid = 2 AND CAST(classid AS bigint) = :high AND CAST(objid AS bigint) = :low
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def parameter_of(fn: Callable[..., Any]) -> str:
    """The parameter that takes the connection: by its type, or else by its name."""
    given = inspect.signature(fn).parameters.values()
    typed = [one.name for one in given if TYPES.search(str(one.annotation))]
    named = [one.name for one in given if one.name in NAMES and one.annotation in (one.empty, Any, "Any")]
    return next(iter(typed + named), "")


def now(steps: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine that never has to wait for a loop."""
    try:
        steps.send(None)
    except StopIteration as end:
        return end.value
    raise UsageError("A tool with an async connection must be async too.")


class Database:
    def __init__(self, source: Any, owner: str, awaits: bool) -> None:
        is_maker = databases.library(source) == "sqlalchemy" and hasattr(source, "kw")
        self.maker, self.owner, self.awaits = source if is_maker else None, owner, awaits
        self.opening = databases.opener(source.kw.get("bind") if is_maker else source, owner, awaits)
        self.delivered: dict[str, str] = {}  # Each key's receipt, which goes once the log has the result.
        self._due = 0.0

    def __getstate__(self) -> dict[str, Any]:
        if inspect.ismethod(self.opening):
            way = "Define it in a module that can be imported, or give it an address or a function as its transaction."
            raise UsageError(f"The engine or pool of {self.owner} cannot be sent to its process. {way}")
        return vars(self) | {"delivered": {}, "_due": 0.0}

    async def pause(self, seconds: float) -> None:
        await done((asyncio.sleep if self.awaits else time.sleep)(seconds))

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[tuple[Link, str]]:
        """With the table's whole name, which holds even if a tool changes the search path."""
        async with contextlib.AsyncExitStack() as stack:
            link = await databases.connect(stack, self.opening, self.awaits)
            while not (schema := ["main"] if link.is_sqlite else await link.ask(SCHEMA)):
                await link.ask("SELECT pg_advisory_xact_lock(hashtext('logos_calls'))")
                for statement in TABLE:
                    await link.ask(statement.format(GUARD))
                await link.commit()
                await link.begin()
            for statement in TABLE[:2] if link.is_sqlite else ():
                await link.ask(statement.format(""))
            yield link, f"{schema[0]}.logos_calls"

    def tidy_soon(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + TIDY_SECONDS
        if self.awaits:
            loop = asyncio.get_running_loop()
            loop.call_later(TIDY_SECONDS, lambda: loop.create_task(self.tidy(True)), context=contextvars.Context())
        else:
            timer = threading.Timer(TIDY_SECONDS, lambda: now(self.tidy(True)))
            timer.daemon = True
            with unwatched():
                timer.start()

    async def tidy(self, again: bool = False) -> None:
        """Blank the results that the log has, so that none outlasts an erasure there.

        A key that the log is not known to have is never deleted, so no session is too old to resume.
        """
        keys = [key for key, receipt in self.delivered.copy().items() if not os.path.exists(receipt)]
        with contextlib.suppress(Exception):
            if keys:
                async with self.transaction() as (link, table):
                    for key in filter(self.delivered.__contains__, keys):
                        await link.ask(f"UPDATE {table} SET result = NULL WHERE key = :key", key=key)
                    stale, old = (int(time.time()) - days * 86400 for days in (RESULT_DAYS, KEY_DAYS))
                    await link.ask(f"UPDATE {table} SET result = '' WHERE at < :at AND result <> ''", at=stale)
                    await link.ask(f"DELETE FROM {table} WHERE at < :at AND result IS NULL", at=old)
                    await link.commit()
        for key in keys:
            self.delivered.pop(key, None)
        if again and self.delivered:
            self._due = 0.0
            self.tidy_soon()


class Transaction:
    """One attempt at a tool, or at its probe, its dry run or its inverse."""

    def __init__(
        self, database: Database, role: str, key: str, is_first: bool, is_stopping: Callable[[], bool]
    ) -> None:
        self.database, self._role, self._is_stopping = database, role, is_stopping
        self.key = key if role in ("tool", "probe") else f"{key}/{role}"
        self.is_undone = is_first and role != "probe"  # Whether it is known that nothing of the call stands.
        self.link: Link | None = None
        database.delivered.pop(self.key, None)

    async def run(self, function: Callable[[Any], Any], content: Callable[[Any], dict[str, Any]]) -> Any:
        if self._role == "probe":
            return await self._look() or NOT_DONE
        try:
            async with contextlib.AsyncExitStack() as stack:
                link, table, earlier = await self._claim(stack, GRACE_SECONDS)
                if earlier:
                    self.is_undone = False
                    return earlier
                self.is_undone, self.link = True, link
                made = await self._call(link, function, content)
                if self._role == "rehearse":
                    return made
                if len(result := encode(made)) > MAX_VALUE_BYTES - 1024:
                    raise ToolError(f"Its result takes more than {MAX_VALUE_BYTES >> 20} MB, so it was rolled back.")
                finish = f"UPDATE {table} SET result = :result, unfinished = NULL WHERE key = :key RETURNING key"
                if not await link.ask(finish, key=self.key, result=result.decode()):
                    raise ToolError(
                        f"{MEDDLED.format(self.database.owner)} Anything that it committed by itself stands."
                    )
                self.is_undone = False
                await link.commit()
                return made
        except Exception:
            if self.link and not self.is_undone:  # Only the database knows whether the commit was made.
                if found := await self._look():
                    return found
                self.is_undone = True
            raise

    def end(self, receipt: str) -> None:
        """The attempt has replied, and `receipt` holds its result if it has one."""
        if receipt and self._role != "rehearse":
            self.database.delivered[self.key] = receipt
            self.database.tidy_soon()
        elif self.link:
            self.link.break_off()

    async def _call(self, link: Link, function: Callable[[Any], Any], content: Callable[[Any], Any]) -> dict[str, Any]:
        maker, meddled = self.database.maker, ToolError(MEDDLED.format(self.database.owner))
        self._go_on()
        try:
            async with link.lent(), contextlib.AsyncExitStack() as stack:
                given = link.given
                if maker:  # Its own commits are savepoints.
                    given = await databases.enter(stack, maker(bind=given, join_transaction_mode="create_savepoint"))
                value = await function(given) if self.database.awaits else function(given)
                if maker:
                    await done(given.flush())
                made: dict[str, Any] = content(value)
                if maker:
                    await done(given.commit())
        except Exception as error:
            if link.was_meddled_with or re.search(ENDED, str(error)):
                raise meddled from None
            raise
        if link.was_meddled_with:
            raise meddled
        self._go_on()
        return made

    def _go_on(self) -> None:
        """An attempt that was given up must not commit, since its probe may have answered already."""
        if self._is_stopping():
            raise ToolError("It timed out or was cancelled, and was rolled back.")

    async def _look(self) -> dict[str, Any] | None:
        async with contextlib.AsyncExitStack() as stack:
            return (await self._claim(stack, 0))[2]

    async def _claim(self, stack: contextlib.AsyncExitStack, grace: float) -> tuple[Link, str, dict[str, Any] | None]:
        """Take the key, or find what was committed under it."""
        began, stale = time.monotonic(), 0
        while True:
            try:
                link, table = await stack.enter_async_context(self.database.transaction())
                halves = self.key.encode(), self.key.encode()[::-1]
                lock = dict(zip(("high", "low"), (zlib.crc32(half) >> 1 for half in halves), strict=True))
                while not (link.is_sqlite or (await link.ask(LOCK, **lock))[0]):
                    if time.monotonic() - began >= grace:
                        await link.ask(EVICT, **lock)
                    self._go_on()
                    await self.database.pause(0.02)
                claim = f"INSERT INTO {table} VALUES (:key, :at, NULL, '') ON CONFLICT DO NOTHING RETURNING key"
                if await link.ask(claim, key=self.key, at=int(time.time())):
                    return link, table, None
                [result] = await link.ask(f"SELECT result FROM {table} WHERE key = :key", key=self.key)
                return link, table, json.loads(result) if result else GONE
            except Exception as error:
                await stack.aclose()
                # A pool may hold connections that have died, and a snapshot may be older than the earlier attempt.
                stale += not re.search("database is locked|could not serialize", str(error))
                if stale > 3 or isinstance(error, UsageError | ToolError):
                    raise
            self._go_on()
            await self.database.pause(0.02)
