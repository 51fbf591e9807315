"""The store on one SQLite file. An owner is alive while it holds a file lock, so its death is noticed at once."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from typing import Any

from logos.events.errors import UsageError
from logos.events.wal import sole_writer
from logos.store import locks, schema
from logos.store.base import Lease, Row, StoreError
from logos.store.finding import Sought
from logos.store.keeping import Store
from logos.store.reading import AMONG, among

ADVICE = {
    sqlite3.SQLITE_ERROR: "Its tables are not as this version of Logos makes them. Restore it from a backup.",
    **dict.fromkeys((sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB), "Restore it from a backup."),
    **dict.fromkeys((sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR), "Mend that (is the disk full?), then resume."),
}


class SqliteStore(Store):
    def __init__(self, path: str, *, create: bool = True) -> None:
        super().__init__()
        self.label = self.path = path if path == ":memory:" else os.path.realpath(os.path.expanduser(path))
        if not create and not os.path.exists(self.path):
            raise UsageError(f"There is no log at {path}. Start a session with `logos run`, or pass --log.")
        self._db = schema.connect(self.path)
        self.folder = tempfile.mkdtemp(prefix="logos-") if path == ":memory:" else f"{self.path}-site"
        self.private = [self.folder, *(self.path + suffix for suffix in ("", "-wal", "-shm"))]
        self._owner = os.urandom(8).hex()
        self._presence: int | None = None
        self._version = -1
        self._era: int | None = None
        self._claims = 0
        self._alone_roots: dict[str, int] = {}  # Those with no fork and no intent, and the era in which that was so.

    def reopen(self) -> Store | None:
        return None if self.path == ":memory:" else SqliteStore(self.path, create=False)

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        self._check(sql)
        try:
            return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _insert(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            self._change(f"INSERT INTO {table} VALUES ({'?,' * (len(rows[0]) - 1)}?)", rows)

    def _change(self, sql: str, rows: list[tuple[Any, ...]]) -> None:
        self._check(sql)
        self._db.executemany(sql, rows)

    def _check(self, sql: str) -> None:
        if self._alone_roots and " sessions" in sql and not sql.startswith("SELECT"):
            self._alone_roots.clear()
        if self._is_writing and not self._db.in_transaction:  # SQLite ends one by itself when the disk fails.
            raise self._failure(OSError("the transaction was rolled back"))

    def _failure(self, error: Exception) -> StoreError:
        advice = ADVICE.get(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_IOERR) & 0xFF, "Mend that, then resume.")
        return StoreError(f"The log {self.path} failed: {error}. Nothing more was started. {advice}")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._alone():
            try:
                self._db.execute("BEGIN IMMEDIATE")
                self._is_writing = True
                yield
                self._db.execute("COMMIT")
            finally:
                self._is_writing, self._era = False, None
                self._lineages.clear()
                self._unborn.clear()
                if self._db.in_transaction:
                    self._alone_roots.clear()
                    self._db.execute("ROLLBACK")

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            with sole_writer(self.path, schema.BUSY_SECONDS):
                yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _lock(self, owner: str) -> str:
        return os.path.join(self.folder, "owners", owner)

    def _is_free(self, owner: str | None) -> bool:
        return owner is None or owner == self._owner or not locks.is_held(self._lock(owner))

    def _take(self, id: int) -> tuple[int, str] | None:
        if self._presence is None:
            self._presence = locks.hold(self._lock(self._owner))
            for owner in os.listdir(self._lock("")):
                if owner != self._owner and not owner.startswith(".") and self._is_free(owner):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(self._lock(owner))
        [(epoch, owner)] = self._query("SELECT claims, owner FROM sessions WHERE id = ?", id)
        if not self._is_free(owner):
            return None
        self._query("UPDATE sessions SET claims = ?, owner = ? WHERE id = ?", epoch + 1, self._owner, id)
        self._era, self._claims = None, self._claims + 1
        return epoch + 1, self._owner

    @property
    def era(self) -> int:
        """Within a transaction. It moves only with a claim or another's write, so most things need no second look."""
        if self._era is None:
            self._era = self._query("PRAGMA data_version")[0][0] << 64 | self._claims
        return self._era

    def _is_alone(self, root: str) -> bool:
        """Every write asks this, and it seldom changes."""
        if self._is_writing and self._alone_roots.get(root) != self.era:
            if self._family(root) != [root] or self._intents(root):
                return False
            self._alone_roots[root] = self.era
        return self._is_writing

    def _holds(self, lease: Lease) -> bool:
        if lease.checked != self.era:
            if self._query("SELECT claims FROM sessions WHERE id = ?", lease.id) != [(lease.epoch,)]:
                return False
            lease.checked = self.era
        return True

    def due(self, now: float, agents: Collection[str], limit: int = 1000) -> list[Row]:
        sql = f"SELECT name, agent, status, owner FROM sessions WHERE wake_at <= ? AND +agent {AMONG}"
        rows = self._query(sql, now, among(agents))
        free = {owner for owner in {row[3] for row in rows} if self._is_free(owner)}
        return [Row(*row[:3]) for row in rows if row[3] in free][:limit]

    def changed(self) -> bool:
        before, [(self._version,)] = self._version, self._query("PRAGMA data_version")
        return bool(before != self._version)

    def _index(self, rows: list[tuple[int, str]]) -> None:
        self._query(schema.WORDS)
        self._insert("words (rowid, text)", list(rows))

    def _matching(self, sought: list[Sought], where: str, *values: Any) -> list[int]:
        if not self._query("SELECT 1 FROM sqlite_schema WHERE name = 'words'"):
            return []
        whole = " AND ".join(f'"{one.whole}"' for one in sought)
        either = " AND ".join(f'("{one.whole}" OR "{one.begun}"*)' for one in sought)
        sql = f"SELECT rowid AS id FROM words WHERE words MATCH ? AND {where} ORDER BY rank"
        return list(dict.fromkeys(id for match in (whole, either) for (id,) in self._query(sql, match, *values)))

    def _forget_words(self) -> None:
        self._query("DROP TABLE IF EXISTS words")

    def _compact(self) -> list[str]:
        with self._alone():
            self._query("VACUUM")
            [(busy, _, _)] = self._query("PRAGMA wal_checkpoint(TRUNCATE)")
        return [f"{self.path}-wal, which another process is reading. Erase again once it has finished."] if busy else []

    def close(self) -> None:
        self._db.close()
        if self._presence is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._lock(self._owner))
            os.close(self._presence)
            self._presence = None
        if self.path == ":memory:":
            shutil.rmtree(self.folder, ignore_errors=True)
