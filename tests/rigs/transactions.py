"""Kill an agent whose tool has `transaction=`, with SIGKILL at random instants, and count the rows that it wrote.

python -m bench.transactions --kills 300 sqlite postgres
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter

import psycopg

from logos import Agent, Call, Runtime, ToolCall, tool
from logos.testing import Script
from rigs.servers import Postgres

CALLS, TOGETHER = 4, 2
VIOLATIONS = ("repeated", "lost", "wrong results", "doubts", "unfinished")


class SlowReply:
    """The commit's reply takes a while, so that kills land between it and Logos's record of it."""

    def commit(self):
        super().commit()
        time.sleep(random.uniform(0, 0.01))


class SlowSqlite(SlowReply, sqlite3.Connection):
    pass


class SlowPostgres(SlowReply, psycopg.Connection):
    pass


def connect(shop):
    return SlowPostgres.connect(shop) if "://" in shop else sqlite3.connect(shop, factory=SlowSqlite)


def life(shop, log, first, last, tell):
    """Go through the sessions from `first`, and tell of each call and of each session's end."""

    @tool(transaction=lambda: connect(shop))
    def refund(number: int, db, call: Call) -> str:
        token = os.urandom(8).hex()
        db.execute(f"INSERT INTO refunds VALUES ('{call.session}/{number}', '{token}')")
        os.write(tell, b"called\n")
        time.sleep(random.uniform(0, 0.005))
        return token

    script = Script(*(ToolCall("refund", {"number": number}) for number in range(CALLS)), "Done.")
    agent = Agent("clerk", model=script, tools=[refund])

    async def one(rt, name):
        known = {found.session for found in await rt.sessions(limit=2 * TOGETHER)}
        result = await (rt.resume(name, agent=agent) if name in known else rt.run(agent, "Go.", session=name))
        events = [event async for event in rt.events(name)]
        ends = [event for event in events if event.type == "call.finished" and event.data["kind"] == "tool"]
        report = {
            "session": name,
            "status": result.status,
            "results": [event.content.get("value") or event.content["error"] for event in ends],
            "doubts": sum(event.type == "wait.opened" and not event.data.get("brief") for event in events)
            + sum(event.data["status"] == "unknown" for event in ends),
            "cut off": sum(event.type == "call.lost" and event.data["outcome"] == "in_doubt" for event in events),
        }
        os.write(tell, json.dumps(report).encode() + b"\n")

    async def main():
        async with Runtime(log) as rt:
            for batch in range(first, last):
                await asyncio.gather(*(one(rt, f"s{batch}-{n}") for n in range(TOGETHER)))
                os.write(tell, b"batch\n")

    asyncio.run(main())


def live(shop, log, first, is_last):
    """Fork one life, and kill it soon after one of its first calls. Returns the lines that it told."""
    heard, tell = os.pipe()
    if not (pid := os.fork()):
        try:
            random.seed()
            life(shop, log, first, first + (1 if is_last else 1000), tell)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(tell)
    with open(heard) as pipe:
        lines = []
        if not is_last:  # By progress as well as by time, or on a busy machine no call would ever get through.
            lines = list(itertools.islice(pipe, random.randint(1, 4)))
            time.sleep(random.uniform(0, 0.03))
            os.kill(pid, signal.SIGKILL)
        lines = [line.strip() for line in (*lines, *pipe)]
    return lines, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


def prepare(shop):
    with contextlib.closing(connect(shop)) as db:
        db.execute("CREATE TABLE refunds (call TEXT, token TEXT)")
        db.commit()


def trial(shop, log, kills):
    tally, reports, batch = Counter(dict.fromkeys(VIOLATIONS, 0)), {}, 0
    prepare(shop)
    for number in range(kills + 1):
        lines, was_killed = live(shop, log, batch, number == kills)
        tally["kills"] += was_killed
        batch += lines.count("batch")
        reports |= {report["session"]: report for report in map(json.loads, (n for n in lines if n[0] == "{"))}
        tally["runs of the tool"] += lines.count("called")
    with contextlib.closing(connect(shop)) as db:
        rows = db.execute("SELECT call, token FROM refunds").fetchall()
    made, tokens = Counter(call for call, _ in rows), dict(rows)
    tally["rows"], tally["unfinished"] = len(rows), batch * TOGETHER - len(reports)
    for name, report in reports.items():
        calls = [f"{name}/{number}" for number in range(CALLS)]
        tally["calls"] += CALLS
        tally["repeated"] += sum(made[call] > 1 for call in calls)
        tally["lost"] += sum(made[call] == 0 for call in calls)
        tally["wrong results"] += report["results"] != [tokens.get(call) for call in calls]
        for result in set(report["results"]) - set(tokens.values()):
            print(f"{name}: {result}", file=sys.stderr)
        tally["unfinished"] += report["status"] != "done"
        tally["doubts"] += report["doubts"]
        tally["attempts cut off"] += report["cut off"]
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("databases", nargs="+", help="sqlite, postgres, or an empty database's address")
    parser.add_argument("--kills", type=int, default=300)
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "wb") as nowhere:  # So that all is imported.
        prepare(shop := f"{folder}/shop.db")
        life(shop, f"{folder}/log.db", 0, 1, nowhere.fileno())
    for kind in options.databases:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            shop = f"{folder}/shop.db" if kind == "sqlite" else kind
            if kind == "postgres":
                shop = stack.enter_context(contextlib.closing(Postgres())).database()
            tally = trial(shop, f"{folder}/log.db", options.kills)
        print(json.dumps({"database": kind.partition(":")[0], **tally}), flush=True)
        failed |= any(tally[name] for name in VIOLATIONS) or tally["kills"] != options.kills
        failed |= not 0 < tally["rows"] == tally["calls"]
    return failed


if __name__ == "__main__":
    sys.exit(main())
