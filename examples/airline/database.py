"""The airline's database. Each session has its own copy: a small SQLite file laid over the shared JSON."""

import functools
import json
import sqlite3
from pathlib import Path

from logos import Call, ToolError

NOW = "2024-05-15T15:00:00"  # The policy fixes the time.

# `key` is deliberately not unique. A write that ran twice must show, not be absorbed here.
SCHEMA = """
    create table if not exists rows (kind, id, value, primary key (kind, id));
    create table if not exists writes (key, result, before);
"""


@functools.cache
def original(data, kind):
    """The users, reservations or flights that every session starts from. Never changed."""
    return json.loads(Path(data, "airline", f"{kind}s.json").read_bytes())


class Database:
    """One transaction. Change the rows that `get` returns, then `commit`; without that, nothing happens."""

    def __init__(self, call: Call):
        self.key, self.data = call.key, call.vars["data"]
        self.flights = original(self.data, "flight")
        self.sql = sqlite3.connect(call.vars["database"], timeout=30)
        self.sql.executescript(f"begin immediate; {SCHEMA}")
        self.rows = {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.sql.close()

    def stored(self, kind, id):
        row = self.sql.execute("select value from rows where kind = ? and id = ?", (kind, id)).fetchone()
        return row[0] if row else json.dumps(original(self.data, kind).get(id))

    def store(self, kind, id, value):
        self.sql.execute("replace into rows values (?, ?, ?)", (kind, id, value))

    def find(self, kind, id):
        if (kind, id) not in self.rows:
            self.rows[kind, id] = json.loads(self.stored(kind, id))
        return self.rows[kind, id]

    def get(self, kind, id):
        if (row := self.find(kind, id)) is None:
            raise ToolError(f"{kind} not found")
        return row

    def add(self, kind, id, row):
        self.rows[kind, id] = row

    def commit(self, result):
        """The changed rows and the call's key land together or not at all, so the probe cannot be wrong."""
        before = []
        for (kind, id), row in self.rows.items():
            if (old := self.stored(kind, id)) != (new := json.dumps(row)):
                before.append([kind, id, old])
                self.store(kind, id, new)
        self.sql.execute("insert into writes values (?, ?, ?)", (self.key, json.dumps(result), json.dumps(before)))
        self.sql.commit()
        return result

    def committed(self):
        """The result of this call, if it ever committed."""
        row = self.sql.execute("select result from writes where key = ?", (self.key,)).fetchone()
        return json.loads(row[0]) if row else None

    def revert(self):
        """Put back the rows that this call changed. A repeat finds nothing left to do."""
        for (before,) in self.sql.execute("select before from writes where key = ?", (self.key,)).fetchall():
            for kind, id, value in json.loads(before):
                self.store(kind, id, value)
        self.sql.execute("delete from writes where key = ?", (self.key,))
        self.sql.commit()


def dump(vars):
    """How a session's database differs from the original, and how many writes it holds."""
    if not Path(vars["database"]).exists():
        return {"writes": 0, "rows": {}}
    with Database(Call(vars=vars)) as db:
        rows = {
            f"{kind}/{id}": row
            for kind, id, value in db.sql.execute("select * from rows order by kind, id")
            if (row := json.loads(value)) != original(db.data, kind).get(id)
        }
        return {"writes": db.sql.execute("select count(*) from writes").fetchone()[0], "rows": rows}
