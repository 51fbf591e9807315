"""How the tables have changed since the first release, whose tables are version 1.

A new log is made at version 1 and takes every migration, so all logs have the same tables. Those that a log lacks run
in one transaction as it is opened. Add one at the end, and never change one that has been released.
"""

from typing import Final, NamedTuple

from logos.events.errors import UsageError


class Migration(NamedTuple):
    """Statements, with semicolons only between them."""

    sqlite: str
    postgres: str


def open_waits(kind: str, wait: str) -> str:
    """The waits that no later event of their session has closed, or left behind in a fork."""
    return f"""
WITH seen AS MATERIALIZED (
    SELECT id >> 32 AS session, id & 4294967295 AS seq, type, time, {kind} AS kind, {wait} AS wait FROM events
    WHERE type IN ('wait.opened', 'wait.closed', 'session.forked')),
fates AS (
    SELECT session, coalesce(wait, seq) AS seq, max(kind) AS kind, min(time) AS time, count(*) AS events
    FROM seen WHERE type != 'session.forked' GROUP BY 1, 2),
forks AS (SELECT session, max(seq) AS seq FROM seen WHERE type = 'session.forked' GROUP BY 1)
INSERT INTO waits SELECT fates.session, fates.seq, kind, time
FROM fates LEFT JOIN forks ON forks.session = fates.session
WHERE events = 1 AND kind IS NOT NULL AND fates.seq > coalesce(forks.seq, 0)"""


def sqlite_field(name: str) -> str:
    """A damaged event must not keep the log from opening, or it could not be verified."""
    return f"CASE WHEN json_valid(CAST(data AS TEXT)) THEN json_extract(CAST(data AS TEXT), '$.{name}') END"


# Only a fold can tell which sessions have intents. Any that may is marked, and its next commit corrects that.
INTENTS: Final = """
ALTER TABLE sessions ADD intents boolean;
UPDATE sessions SET intents = true
WHERE id IN (SELECT id >> 32 FROM events WHERE type IN ('call.lost', 'session.forked'));
CREATE INDEX sessions_with_intents ON sessions (name) WHERE intents IS NOT NULL"""

# A tsvector holds up to 1 MB, so a longer text gets only a mark, which every search asks for.
LEXEMES: Final = """CASE WHEN octet_length(stems) < 1000000
THEN array_to_tsvector(string_to_array(btrim(stems), ' ')) ELSE '_'::tsvector END"""

# Until its first event, a session counts as the one that changed last.
UPDATED: Final = """
ALTER TABLE sessions ADD updated float8 NOT NULL DEFAULT 1e18;
UPDATE sessions SET updated = coalesce((
    SELECT time FROM events WHERE id BETWEEN sessions.id << 32 AND (sessions.id << 32) + 4294967295
    ORDER BY id DESC LIMIT 1), updated);
CREATE INDEX sessions_by_update ON sessions (updated, id)"""

SHARED: Final = """
CREATE TABLE totals (key text PRIMARY KEY, amount float8 NOT NULL);
CREATE TABLE slots (
    key text NOT NULL, session text NOT NULL, call bigint NOT NULL, size bigint NOT NULL,
    team text NOT NULL, ticket bigint, since float8 NOT NULL, holder text NOT NULL, until float8 NOT NULL);
CREATE INDEX slots_in_line ON slots (key, ticket, since);
CREATE INDEX slots_by_team ON slots (key, team, ticket);
CREATE INDEX slots_by_session ON slots (session, key, call);
CREATE INDEX slots_by_holder ON slots (holder, until);
CREATE INDEX slots_by_end ON slots (until)"""

MIGRATIONS: Final = (
    # 2: indexes of open waits, intents and vars, what each key was used for, and search by the words that Logos cuts.
    # A worker of version 1 that is still running would not keep them, so a column that it needs to append is renamed.
    Migration(
        sqlite=f"""
ALTER TABLE sessions RENAME epoch TO claims;
ALTER TABLE keys ADD digest BLOB;
ALTER TABLE keys ADD seq INTEGER;
CREATE TABLE waits (
    session INTEGER NOT NULL, seq INTEGER NOT NULL, kind TEXT NOT NULL, time REAL NOT NULL,
    PRIMARY KEY (session, seq)) WITHOUT ROWID;
CREATE INDEX waits_by_kind ON waits (kind);
{open_waits(sqlite_field("kind"), sqlite_field("wait"))};
CREATE TABLE vars (session INTEGER NOT NULL, digest BLOB NOT NULL, PRIMARY KEY (session, digest)) WITHOUT ROWID;
CREATE INDEX vars_by_digest ON vars (digest);
INSERT INTO vars SELECT id, x'' FROM sessions;
{UPDATED};
{SHARED};
DROP TABLE IF EXISTS words;
UPDATE sessions SET indexed = 0 WHERE indexed > 0;
{INTENTS}""",
        postgres=f"""
ALTER TABLE workers RENAME expires TO alive_until;
ALTER TABLE keys ADD digest bytea, ADD seq bigint;
CREATE TABLE waits (session bigint, seq bigint, kind text NOT NULL, time float8 NOT NULL, PRIMARY KEY (session, seq));
CREATE INDEX ON waits (kind);
{open_waits("convert_from(data, 'UTF8')::json ->> 'kind'", "(convert_from(data, 'UTF8')::json ->> 'wait')::bigint")};
CREATE TABLE vars (session bigint, digest bytea, PRIMARY KEY (session, digest));
CREATE INDEX vars_by_digest ON vars (digest, session);
ALTER TABLE vars ALTER digest SET STATISTICS 0;
INSERT INTO vars SELECT id, '' FROM sessions;
{UPDATED};
{SHARED};
TRUNCATE words;
ALTER TABLE words DROP vector, ADD stems text NOT NULL, ALTER stems SET STATISTICS 0;
CREATE INDEX words_by_stem ON words USING gin (({LEXEMES}));
ALTER INDEX words_by_stem ALTER 1 SET STATISTICS 0;
DROP TEXT SEARCH CONFIGURATION stemmed;
DROP TEXT SEARCH DICTIONARY stems;
UPDATE sessions SET indexed = 0 WHERE indexed > 0;
{INTENTS}""",
    ),
)
VERSION: Final = 1 + len(MIGRATIONS)


def pending(label: str, version: int) -> tuple[Migration, ...]:
    """What a log at this version lacks."""
    if version > VERSION:
        raise UsageError(f"{label} is in format {version}, and this Logos reads up to {VERSION}. Upgrade Logos.")
    return MIGRATIONS[max(0, version - 1) :]
