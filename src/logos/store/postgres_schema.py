"""Opening a PostgreSQL log: connecting, and making or migrating its tables when many start at once."""

import contextlib
import os
import re
from typing import Any, Final

import psycopg
from psycopg.conninfo import conninfo_to_dict

from logos.events.errors import UsageError
from logos.store.base import StoreError, Transient
from logos.store.migrations import VERSION, pending

# Without these, a partition would block a worker for as long as the kernel keeps trying.
PATIENCE: Final = {"connect_timeout": 5, "tcp_user_timeout": 8000, "keepalives_idle": 4, "keepalives_interval": 1}
TABLES: Final = """
CREATE SCHEMA IF NOT EXISTS logos;
CREATE TABLE log (format integer NOT NULL, id text NOT NULL, scrubs bigint NOT NULL DEFAULT 0);
CREATE TABLE workers (name text PRIMARY KEY, expires timestamptz NOT NULL);
CREATE TABLE sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text COLLATE "C" NOT NULL UNIQUE,
    parent bigint, forked_at bigint, imported bigint NOT NULL DEFAULT 0, indexed bigint NOT NULL DEFAULT 0,
    epoch bigint NOT NULL DEFAULT 0, owner text,
    agent text NOT NULL DEFAULT '', status text NOT NULL DEFAULT 'running', wake_at float8, stalled_at bigint);
CREATE INDEX ON sessions (status, id);
CREATE INDEX ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX ON sessions (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX ON sessions (agent) WHERE stalled_at IS NOT NULL;
CREATE INDEX ON sessions (owner) WHERE owner IS NOT NULL;
CREATE TABLE events (
    id bigint PRIMARY KEY, type text NOT NULL, time float8 NOT NULL, cause bigint, data bytea NOT NULL,
    hash bytea NOT NULL, salt bytea, blobs bytea, content bytea);
CREATE TABLE blobs (address bytea PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE inbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, session bigint NOT NULL, input bytea NOT NULL);
CREATE INDEX ON inbox (session);
CREATE TABLE keys (session bigint, key bytea, PRIMARY KEY (session, key));
CREATE TABLE marks (session bigint, key bytea, seq bigint, PRIMARY KEY (session, key, seq));
CREATE TABLE snapshots (id bigint PRIMARY KEY, seq bigint NOT NULL, state bytea NOT NULL);
CREATE TABLE words (id bigint PRIMARY KEY, vector tsvector NOT NULL);
CREATE INDEX ON words USING gin (vector);
CREATE UNLOGGED TABLE mail (
    address text, about text, body bytea NOT NULL, posted timestamptz NOT NULL, PRIMARY KEY (address, about));
ALTER TABLE blobs ALTER body SET STORAGE EXTERNAL;
-- The planner's statistics would keep samples of content where erasure does not reach.
ALTER TABLE events ALTER content SET STATISTICS 0;
ALTER TABLE blobs ALTER body SET STATISTICS 0;
ALTER TABLE inbox ALTER input SET STATISTICS 0;
ALTER TABLE words ALTER vector SET STATISTICS 0;
ALTER TABLE mail ALTER body SET STATISTICS 0;
-- English stems with no stop words, as on SQLite.
CREATE TEXT SEARCH DICTIONARY stems (TEMPLATE = snowball, LANGUAGE = english);
CREATE TEXT SEARCH CONFIGURATION stemmed (COPY = simple);
ALTER TEXT SEARCH CONFIGURATION stemmed ALTER MAPPING FOR asciiword, word WITH stems;
"""
COLUMNS: Final = {  # Of the rows that are sent in bulk.
    "events": "int8 text float8 int8 bytea bytea bytea bytea bytea",
    "inbox": "int8 bytea",
    "keys": "int8 bytea bytea int8",
    "marks": "int8 bytea int8",
    "snapshots": "int8 int8 bytea",
    "vars": "int8 bytea",
    "waits": "int8 int8 text float8",
    "words": "int8 text",
}
SETTINGS: Final = """
SELECT set_config('search_path', 'logos', false),
    set_config('idle_in_transaction_session_timeout', %s, false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('enable_seqscan', 'off', false), set_config('jit', 'off', false),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END
"""


def parse(url: str) -> dict[str, Any]:
    """A malformed address is never shown, since any part of it may be the password."""
    place = re.sub(r"^\w+://([^/@]*@)?", "", url).partition("?")[0]
    with contextlib.suppress(psycopg.Error, UnicodeError):
        if "@" not in place:
            return conninfo_to_dict(url)
    way = "Use postgresql://USER:PASSWORD@HOST/DATABASE, with %40 for @ and %2F for / in a name or a password."
    raise UsageError(f"The log's address is not a PostgreSQL address. {way}")


def connect(url: str, label: str, lease: float) -> psycopg.Connection[Any]:
    """A worker that freezes in a transaction loses its locks as it loses its lease.

    Every query is meant for an index, and is planned while the tables are small, so scans are switched off.
    """
    options: Any = {"application_name": "logos", "client_encoding": "utf8", **PATIENCE, **parse(url)}
    try:
        db = psycopg.connect(autocommit=True, prepare_threshold=2, **options)
        db.execute(SETTINGS, [str(int(lease * 1000))])
        db.execute("LISTEN logos")
    except psycopg.Error as error:
        raise Transient(
            f"The log {label} cannot be reached: {told(error)}. Check the address and the server."
        ) from None
    return db


def prepare(db: psycopg.Connection[Any], label: str, create: bool) -> str:
    """Returns the log's id."""
    try:
        version, id = _version(db)
        if not (version or create):
            raise UsageError(f"There is no log in {label}. Start a session with `logos run`, or pass --log.")
        return _migrate(db, label) if pending(label, version) else id
    except (psycopg.Error, ValueError) as error:
        way = "Logos needs the schema `logos` to itself, and the right to create it or to use it."
        way += " After an upgrade, open it once as the owner of its tables."
        raise StoreError(f"The log {label} cannot be opened: {told(error)}. {way}") from None


def _version(db: psycopg.Connection[Any]) -> tuple[int, str]:
    """The version of the tables, or 0 if there are none, and the log's id."""
    if not db.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'logos' AND tablename = 'log'").fetchone():
        return 0, ""
    [(version, id)] = db.execute("SELECT format, id FROM log").fetchall()
    return version, id


def _migrate(db: psycopg.Connection[Any], label: str) -> str:
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(hashtext('logos:schema'))")
        db.execute("SET LOCAL enable_seqscan = on")
        version, id = _version(db)  # Another process may have got here first.
        if not version:
            made = db.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'logos'").fetchone()
            db.execute(TABLES.partition(";")[2] if made else TABLES)  # It may not be ours to make.
            db.execute("INSERT INTO log VALUES (1, %s)", [id := os.urandom(8).hex()])
        for migration in pending(label, version):
            db.execute(migration.postgres)
        db.execute("UPDATE log SET format = %s", [VERSION])
    return id


def told(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rpartition("failed: ")[2].rstrip(".")
