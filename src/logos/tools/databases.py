"""The application's own database, however it was named: opening a connection, and one transaction on that.

Each step is a coroutine that awaits only what its driver gives it, so the same code serves plain drivers too.
"""

import contextlib
import functools
import inspect
import os
import re
import sqlite3
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Final

from logos import extras
from logos.events.errors import UsageError

KINDS: Final = "a SQLAlchemy engine or sessionmaker, a psycopg pool, a function that opens a connection, or an address"


async def done(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def enter(stack: contextlib.AsyncExitStack, manager: Any) -> Any:
    is_async = hasattr(manager, "__aenter__")
    return await stack.enter_async_context(manager) if is_async else stack.enter_context(manager)


def library(value: Any) -> str:
    known = ("sqlalchemy", "psycopg", "psycopg_pool", "sqlite3", "aiosqlite")
    return next((name for kind in type(value).__mro__ if (name := kind.__module__.partition(".")[0]) in known), "")


def is_async(value: Any) -> bool:
    return library(value) == "aiosqlite" or any(
        kind.__name__.lower().startswith("async") for kind in type(value).__mro__
    )


def opener(source: Any, owner: str, awaits: bool) -> Callable[[], Any]:
    """What opens a connection for one call. Calls run together, so they cannot share one."""
    kind = library(source)
    if isinstance(source, str) and re.match(r"postgres(ql)?://|\w+=", source):
        extras.require("postgres", f"The transaction of {owner}")
        return functools.partial(open_postgres, source, awaits)
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source).removeprefix("sqlite:///")
        if "://" in path:
            raise UsageError(f"The transaction of {owner} takes a postgresql:// address or a SQLite file's path.")
        if awaits:
            raise UsageError(f"{owner} is async. Give it transaction=lambda: aiosqlite.connect(PATH), or drop `async`.")
        return functools.partial(open_sqlite, os.path.abspath(on_disk(path, owner)))
    if kind and is_async(source) != awaits:
        raise UsageError(f"{owner} and its transaction must both be async, or neither.")
    if kind == "sqlite3":
        cursor = source.cursor()
        cursor.row_factory = None
        file = on_disk(cursor.execute("PRAGMA database_list").fetchall()[0][2], owner)
        return functools.partial(
            open_sqlite, file, source.row_factory, cursor.execute("PRAGMA foreign_keys").fetchone()
        )
    if kind == "psycopg":
        like = {"password": source.info.password or None, "row_factory": source.row_factory}
        return functools.partial(open_postgres, source.info.dsn, awaits, **like)
    found = source.connection if kind == "psycopg_pool" else source
    if kind == "sqlalchemy" and hasattr(source, "dialect"):
        if source.dialect.name not in ("postgresql", "sqlite"):
            raise UsageError(f"The transaction of {owner} needs PostgreSQL or SQLite, not {source.dialect.name}.")
        if source.dialect.name == "sqlite":
            on_disk(source.engine.url.database, owner)
        found = source.connect if hasattr(source, "connect") else source.engine.connect
    if not callable(found):
        raise UsageError(f"The transaction of {owner} is a {type(source).__name__}. Pass {KINDS}.")
    opening: Callable[[], Any] = found
    return opening


def on_disk(path: str | None, owner: str) -> str:
    if not path or path == ":memory:":
        raise UsageError(
            f"The database of {owner} is in memory, where calls cannot have a connection each. Use a file."
        )
    return path


def open_sqlite(path: str, row_factory: Any = None, foreign_keys: tuple[int] = (0,)) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.row_factory = row_factory
    connection.execute(f"PRAGMA foreign_keys = {foreign_keys[0]}")
    return connection


def open_postgres(address: str, awaits: bool, **options: Any) -> Any:
    import psycopg

    return (psycopg.AsyncConnection if awaits else psycopg.Connection).connect(address, **options)


class Link:
    """One transaction. `given` is what a tool gets, and `raw` is the driver's connection beneath it."""

    def __init__(self, given: Any, raw: Any) -> None:
        self.given, self.raw = given, raw
        self.is_sqlite, self._is_alchemy = library(raw) in ("sqlite3", "aiosqlite"), library(given) == "sqlalchemy"
        self._block = contextlib.AsyncExitStack()
        self._lock = threading.Lock()
        self._is_lent = self.is_broken = self.was_meddled_with = False

    async def ask(self, sql: str, **values: Any) -> list[Any]:
        """The first column of each row."""
        if self._is_alchemy:
            text = sys.modules["sqlalchemy"].text  # The caller's own, since no extra installs it.
            cursor = await done(self.given.execute(text(sql), values))
        else:
            cursor = await done(
                self.given.execute(sql if self.is_sqlite else re.sub(r":(\w+)", r"%(\1)s", sql), values)
            )
        rows = await done(cursor.fetchall()) if re.search("^SELECT|RETURNING", sql) else []
        return [next(iter(row.values() if isinstance(row, Mapping) else row)) for row in rows]

    async def begin(self) -> None:
        if self._is_alchemy:  # In such a block it refuses to go on after a rollback.
            if self.given.in_transaction():
                await done(self.given.commit())
            await enter(self._block, self.given.begin())
            if getattr(self.raw, "autocommit", False) is True and not self.is_sqlite:
                raise UsageError("Its engine is in AUTOCOMMIT, which has no transactions. Give it one that is not.")
        elif not self.is_sqlite:  # In this one it refuses `commit` and `rollback`.
            await enter(self._block, self.given.transaction())
        if self.is_sqlite and not self.raw.in_transaction:
            await self.ask("BEGIN IMMEDIATE")

    @contextlib.asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """While a tool has it, SQLite refuses to end the transaction. PostgreSQL's guard is in the table."""

        def authorize(action: int, *_: Any) -> int:
            if action == sqlite3.SQLITE_TRANSACTION and not self.is_broken:
                self.was_meddled_with = True
                return sqlite3.SQLITE_DENY
            return sqlite3.SQLITE_OK

        if self.is_sqlite:
            await done(self.raw.set_authorizer(authorize))
        self._is_lent = True
        try:
            yield
        finally:
            with self._lock:
                self._is_lent = False
            if self.is_sqlite:
                await done(self.raw.set_authorizer(None))

    def break_off(self) -> None:
        """Take SQLite's one lock from a thread that cannot be stopped."""
        with self._lock, contextlib.suppress(sqlite3.Error):
            if self._is_lent and isinstance(self.raw, sqlite3.Connection):
                self.is_broken = True
                self.raw.interrupt()
                self.raw.execute("PRAGMA query_only = ON")
                self.raw.execute("ROLLBACK")

    async def commit(self) -> None:
        await self._block.aclose()
        await done(self.given.commit())
        if self.is_sqlite and getattr(self.raw, "autocommit", False) is True:  # Then `commit` does nothing.
            self.raw.execute("COMMIT")

    async def close(self) -> None:
        with contextlib.suppress(Exception):
            await self._block.__aexit__(InterruptedError, InterruptedError(), None)
        with contextlib.suppress(Exception):
            if self.is_sqlite and self.raw.in_transaction:
                await done(self.raw.execute("ROLLBACK"))
            await done(self.given.invalidate() if self.is_broken and self._is_alchemy else self.given.rollback())


async def connect(stack: contextlib.AsyncExitStack, opening: Callable[[], Any], awaits: bool) -> Link:
    """Begin a transaction, which is rolled back when the stack closes unless it was committed."""
    given = opening()
    if inspect.isawaitable(given) and not awaits:
        raise UsageError("Its connection is async, so it must be async too.")
    given = await done(given)
    if hasattr(given, "execute"):
        stack.push_async_callback(lambda: done(given.close()))
    elif hasattr(given, "__enter__") or hasattr(given, "__aenter__"):
        given = await enter(stack, given)
    if not library(given) or hasattr(given, "add"):
        raise UsageError(
            f"Its transaction gave a {type(given).__name__}, not a SQLAlchemy, psycopg or sqlite3 connection."
        )
    if is_async(given) != awaits:
        raise UsageError("It and its connection must both be async, or neither.")
    raw = given
    if library(given) == "sqlalchemy":
        raw = (await given.get_raw_connection() if awaits else given.connection).driver_connection
    link = Link(given, raw)
    stack.push_async_callback(link.close)
    await link.begin()
    return link
