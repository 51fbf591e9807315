"""The store on PostgreSQL. A worker owns its sessions while its row in `workers` lasts, by the server's clock.

Each transaction that appends first renews that row, and so locks it. To take the sessions over, the row must be
deleted, so one statement fences all of a worker's sessions at once.
"""

import contextlib
import functools
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, Final

import psycopg

from logos.events.event import KIN
from logos.store import locks
from logos.store import postgres_schema as schema
from logos.store.base import Lease, Row, StoreError, Transient, lease_seconds, without_password
from logos.store.finding import Sought
from logos.store.keeping import Store
from logos.store.migrations import LEXEMES
from logos.store.reading import AMONG, among

RECONNECT_SECONDS: Final = 0.25
MAX_ROWS_DUE: Final = 2000  # Rows wait for the commit, so that all sessions share a round trip.
MAX_REWRITTEN_BYTES: Final = 2**30  # Rewriting a table stops everyone who uses it.
WITH_CONTENT: Final = ("events", "blobs", "inbox", "words", "vars", "mail")
PASSING: Final = ("08", "40", "57P", "53300", "25P03", "25006", "23505")  # SQLSTATEs worth another try.


@functools.lru_cache(maxsize=512)
def translate(sql: str) -> str:
    sql = sql.replace(AMONG, "= ANY(ARRAY(SELECT json_array_elements_text(?::json)))")
    return sql.replace("instr(", "strpos(").replace("?", "%s")


ALONE: Final = """SELECT 1 FROM sessions own WHERE name = ? AND parent IS NULL AND intents IS NULL
    AND NOT EXISTS (SELECT 1 FROM sessions WHERE parent = own.id)
    AND NOT EXISTS (SELECT 1 FROM sessions WHERE intents IS NOT NULL AND name > ? AND name < ?)"""


class PostgresStore(Store):
    _alone = ""  # The root that the last statement found to be so.
    is_shared = True
    poll_seconds = 0.25

    def __init__(self, url: str, *, create: bool = True) -> None:
        super().__init__()
        self.url, self.label, self._lease = url, without_password(url), lease_seconds()
        self._db: psycopg.Connection[Any] | None = None
        self._tried = self._connected = self._renewed = self._tidied = 0.0
        self._outage = ""
        self._rows_due: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._changes_due: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._broken: StoreError | None = None
        self._owner, self._presence = "", -1
        self._is_present = self._has_news = self._has_written = False
        try:
            id = schema.prepare(self._connection(), self.label, create)
        except BaseException:
            self._disconnect()
            raise
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self.folder = os.path.join(os.path.abspath(os.environ.get("LOGOS_SITE") or os.path.join(state, "logos")), id)
        self.private = [self.folder]
        self._tidy()

    def reopen(self) -> Store:
        return PostgresStore(self.url, create=False)

    # The connection.

    def _connection(self) -> psycopg.Connection[Any]:
        if self._db is None:
            if time.monotonic() - self._tried < RECONNECT_SECONDS:
                raise Transient(self._outage)
            try:
                self._db = schema.connect(self.url, self.label, self._lease)
            except Transient as error:
                self._tried, self._outage = time.monotonic(), str(error)
                raise
            self._db.add_notify_handler(self._notified)
            self._cursor = self._db.cursor(binary=True)
            self._connected, self._has_news = time.monotonic(), True
        return self._db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _notified(self, notice: psycopg.Notify) -> None:
        self._has_news |= not self._db or notice.pid != self._db.info.backend_pid

    def _failure(self, error: psycopg.Error) -> StoreError:
        if lost := not self._db or self._db.broken or self._db.closed or error.sqlstate == "25006":
            self._disconnect()  # 25006: it has become a standby, and the address may now lead to the primary.
        problem = f"The log {self.label} failed: {schema.told(error)}."
        passing = lost or (error.sqlstate or "").startswith(PASSING)
        failure = (
            Transient(problem)
            if passing
            else StoreError(f"{problem} Nothing more was started. Mend that, then resume.")
        )
        self._broken = failure if self._is_writing else None  # One failed statement ends its whole transaction.
        return failure

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        if self._broken:
            raise self._broken
        self._alone = ""
        if self._changes_due:
            self._apply()
        for table in [table for table in self._rows_due if table.partition(" ")[0] in sql]:
            self._write(table)
        for is_last in (self._is_writing, True):  # An idle connection may have been lost long ago.
            self._connection()
            try:
                cursor = self._cursor.execute(translate(sql), parameters or None, prepare=None if parameters else False)
                return cursor.fetchall() if cursor.rownumber is not None else []
            except psycopg.Error as error:
                failure = self._failure(error)
                if is_last or self._db:
                    break
        raise failure

    def _insert(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            self._rows_due[table] += rows
            if len(self._rows_due[table]) > MAX_ROWS_DUE:
                self._write(table)

    def _change(self, sql: str, rows: list[tuple[Any, ...]]) -> None:
        self._changes_due[sql] += rows
        self._alone = ""

    def _apply(self) -> None:
        changes, self._changes_due = self._changes_due, defaultdict(list)
        try:
            for sql, rows in changes.items():
                self._cursor.executemany(translate(sql), rows)
        except psycopg.Error as error:
            raise self._failure(error) from error

    def _write(self, table: str) -> None:
        rows = self._rows_due.pop(table)
        if len(rows) <= 4:
            values = ",".join([f"({'?,' * (len(rows[0]) - 1)}?)"] * len(rows))
            self._query(f"INSERT INTO {table} VALUES {values}", *(value for row in rows for value in row))
            return
        try:
            with self._cursor.copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(schema.COLUMNS[table.partition(" ")[0]].split())
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise self._failure(error) from error

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self._query("BEGIN")
        self._is_writing = True
        try:
            yield
            if self._broken:
                raise self._broken
            for table in list(self._rows_due):
                self._write(table)
            self._has_written = True
            self._query("COMMIT")
        except BaseException:
            if self._db:
                try:
                    self._db.execute("ROLLBACK")
                except psycopg.Error:
                    self._disconnect()
            raise
        finally:
            self._is_writing = self._is_present = self._has_shared_lock = False
            self._broken = None
            self._rows_due.clear()
            self._changes_due.clear()
            self._lineages.clear()
            self._unborn.clear()

    def _is_alone(self, root: str) -> bool:
        """Every write asks for its family and their intents. Mostly there are none, and one round trip says so."""
        if self._is_writing and self._alone != root:
            self._alone = root if self._query(ALONE, root, root + KIN, root + chr(ord(KIN) + 1)) else ""
        return self._is_writing and self._alone == root

    def queue_for(self, session: str) -> None:
        self._query("SELECT 1 FROM pg_advisory_xact_lock(hashtext(?))", session)

    def shut_out(self) -> None:
        self._query("LOCK TABLE sessions")

    def _keep_blobs(self) -> None:
        self._query("SELECT 1 FROM pg_advisory_xact_lock_shared(hashtext('logos:blobs'))")

    # Ownership.

    def _renew(self) -> bool:
        sql = "UPDATE workers SET alive_until = clock_timestamp() + make_interval(secs => ?) WHERE name = ? RETURNING 1"
        self._renewed = time.monotonic()
        return bool(self._query(sql, self._lease, self._owner))

    def _be_present(self) -> None:
        if not self._is_present and not (self._owner and self._renew()):
            self._leave()  # Its sessions were taken, so it goes on under a name that owns none.
            self._owner = os.urandom(8).hex()
            self._presence = locks.hold(os.path.join(self.folder, "owners", self._owner))
            self._query("INSERT INTO workers VALUES (?, now())", self._owner)
            self._renew()
        self._is_present = True

    def _leave(self) -> None:
        if self._owner:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(self.folder, "owners", self._owner))
            os.close(self._presence)
        self._owner = ""

    def _take(self, id: int) -> tuple[int, str] | None:
        self._be_present()
        free = "SELECT id FROM sessions WHERE id = ? AND coalesce(owner, ?) = ? FOR NO KEY UPDATE SKIP LOCKED"
        sql = f"UPDATE sessions SET epoch = epoch + 1, owner = ? WHERE id = ({free}) RETURNING epoch"
        rows = self._query(sql, self._owner, id, self._owner, self._owner)
        return (rows[0][0], self._owner) if rows else None

    def _holds(self, lease: Lease) -> bool:
        self._be_present()
        return lease.owner == self._owner

    def _dismiss(self, names: Collection[str], expired: bool) -> None:
        which = f"SELECT name FROM workers WHERE name {AMONG} OR (? AND alive_until < clock_timestamp())"
        gone = f"DELETE FROM workers WHERE name IN ({which} FOR UPDATE SKIP LOCKED) RETURNING name"
        if self._query(which, among(names), expired):
            with self.transaction():
                dismissed = [name for (name,) in self._query(gone, among(names), expired)]
                self._query(f"UPDATE sessions SET owner = NULL WHERE owner {AMONG}", among(dismissed))
            self._has_news = True

    def _tidy(self) -> None:
        """Free the sessions of dead workers. One on this machine is known to be dead as soon as its lock is free."""
        self._tidied, owners = time.monotonic(), os.path.join(self.folder, "owners")
        names = os.listdir(owners) if os.path.isdir(owners) else []
        dead = [name for name in names if name[0] != "." and not locks.is_held(os.path.join(owners, name))]
        # After an outage everyone's lease has run out, so the others get a while to come back.
        self._dismiss(dead, self._tidied - self._connected > self._lease / 2)
        for name in dead:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(owners, name))
        [(scrubs,)] = self._query("SELECT scrubs FROM log")
        if scrubs and not os.path.exists(seen := os.path.join(self.folder, f"scrubbed-{scrubs}")):
            self._drop_caches()
            locks.make_private(seen)

    def due(self, now: float, agents: Collection[str], limit: int = 1000) -> list[Row]:
        where = f"wake_at <= ? AND agent {AMONG} AND (owner IS NULL OR owner = ?)"
        sql = f"SELECT name, agent, status FROM sessions WHERE {where} ORDER BY owner NULLS FIRST, wake_at, id LIMIT ?"
        return [Row(*row) for row in self._query(sql, float(now), among(agents), self._owner, limit)]

    def unread(self) -> list[Row]:
        where = "id IN (SELECT session FROM inbox) AND (owner IS NULL OR owner = ?)"
        sql = f"SELECT name, agent, status FROM sessions WHERE {where} ORDER BY id"
        return [Row(*row) for row in self._query(sql, self._owner)]

    def changed(self) -> bool:
        db, now = self._connection(), time.monotonic()
        if self._owner and now - self._renewed > self._lease / 4:
            self._renew()
        if now - self._tidied > min(1.0, self._lease / 4):
            self._tidy()
            self._has_news = True  # A notice may have been lost with the process that owed it.
        if self._has_written:  # Not in the commit itself, where it would make all workers' commits queue.
            self._has_written = False
            self._query("NOTIFY logos")
        try:
            db.pgconn.consume_input()
            while notice := db.pgconn.notifies():
                self._has_news |= notice.be_pid != db.info.backend_pid
        except psycopg.Error as error:
            raise self._failure(error) from error
        news, self._has_news = self._has_news, False
        return news

    # Mail between sites.

    def post(self, address: str, about: str, body: bytes) -> None:
        replace = "ON CONFLICT (address, about) DO UPDATE SET body = excluded.body, posted = now()"
        self._query(f"INSERT INTO mail VALUES (?, ?, ?, now()) {replace}", address, about, body)
        self._has_written = True

    def collect(self, addresses: Collection[str]) -> list[bytes]:
        stale = "posted < now() - interval '1 minute'"
        which = f"SELECT address, about FROM mail WHERE address {AMONG} OR {stale} FOR UPDATE SKIP LOCKED"
        rows = self._query(
            f"DELETE FROM mail WHERE (address, about) IN ({which}) RETURNING address, body", among(addresses)
        )
        return [body for address, body in rows if address in addresses]

    # Search and erasure.

    def _index(self, rows: list[tuple[int, str]]) -> None:
        # Not only a tsvector, which loses the places of words in a long text, and so cannot find a phrase there.
        self._insert("words", [(id, f" {stems} ") for id, stems in rows])

    def _matching(self, sought: list[Sought], where: str, *values: Any) -> list[int]:
        whole = [f" {one.whole} " for one in sought]
        runs = [(" & ".join(one.whole.split()), " & ".join(one.begun.split())) for one in sought]
        lexemes = " & ".join(f"({stems} | {begun}:*)" for stems, begun in runs) + " | _"
        in_order = " AND ".join(["(strpos(stems, ?) > 0 OR strpos(stems, ?) > 0)"] * len(sought))
        places = [place for one in sought for place in (f" {one.whole} ", f" {one.begun}")]
        often = "SELECT sum(ln(cardinality(string_to_array(stems, phrase)))) FROM unnest(?::text[]) AS phrase"
        best = f"stems LIKE ALL (?::text[]) DESC, ({often}) / ln(octet_length(stems)) DESC, id"
        sql = f"SELECT id FROM words WHERE {LEXEMES} @@ ?::tsquery AND {in_order} AND {where} ORDER BY {best}"
        return [id for (id,) in self._query(sql, lexemes, *places, *values, [f"%{one}%" for one in whole], whole)]

    def _forget_words(self) -> None:
        self._query("TRUNCATE words")
        self._query("UPDATE log SET scrubs = scrubs + 1")

    def _compact(self) -> list[str]:
        size = sum(self._query("SELECT pg_total_relation_size(?::text)", table)[0][0] for table in WITH_CONTENT)
        tables, is_small = ", ".join(f"logos.{table}" for table in WITH_CONTENT), size <= MAX_REWRITTEN_BYTES
        self._query(f"VACUUM {'FULL ' * is_small}{tables}")
        pages = [] if is_small else [f"Free space in the server's files, until you run: VACUUM FULL {tables}"]
        return [*pages, "The server's write-ahead log, replicas and backups, until they are recycled."]

    def close(self) -> None:
        if self._db:
            with contextlib.suppress(StoreError):
                if self._owner:
                    self._dismiss([self._owner], False)
                    self._leave()
                if self._has_written:
                    self._query("NOTIFY logos")
        if self._owner:  # Its lock file tells the next runtime here that it is gone.
            os.close(self._presence)
        self._owner = ""
        self._disconnect()
