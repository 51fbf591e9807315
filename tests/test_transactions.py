"""`@tool(transaction=...)`: one row for each call, and never a doubt."""

import asyncio
import contextlib
import json
import os
import sqlite3
import threading
import time

import aiosqlite
import psycopg
import psycopg_pool
import pytest
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from support import events, eventually

from logos import Agent, Call, Runtime, ToolCall, ToolError, UsageError, tool
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio
PAY = ToolCall("pay", {"cents": 5})


class Shop:
    def __init__(self, address):
        self.address, self.is_sqlite = address, "://" not in address
        self.query("CREATE TABLE paid (cents INTEGER)")

    def connect(self):
        return sqlite3.connect(self.address) if self.is_sqlite else psycopg.connect(self.address)

    def url(self, is_async=False):
        sqlite = f"sqlite{'+aiosqlite' * is_async}:///{self.address}"
        return sqlite if self.is_sqlite else self.address.replace("postgresql", "postgresql+psycopg")

    def query(self, sql):
        with contextlib.closing(self.connect()) as db:
            cursor = db.execute(sql)
            rows = [row[0] for row in cursor.fetchall()] if cursor.description else []
            db.commit()
        return rows

    @property
    def paid(self):
        return self.query("SELECT cents FROM paid ORDER BY cents")


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, tmp_path):
    return Shop(request.getfixturevalue("database") if request.param == "postgres" else str(tmp_path / "shop.db"))


def insert(db, cents):
    sql = f"INSERT INTO paid VALUES ({cents})"
    return db.execute(sqlalchemy.text(sql) if "sqlalchemy" in type(db).__module__ else sql)


def payer(pay, *replies):
    return Agent("payer", model=Script(*replies or [PAY], "Done."), tools=[pay])


async def ends(rt, result):
    """How each call ended, in a session that needed nobody."""
    assert (result.status, result.unsettled) == ("done", [])
    assert all(wait.data["kind"] == "timer" for wait in await events(rt, result.session, "wait.opened"))
    finished = [one for one in await events(rt, result.session, "call.finished") if one.data["kind"] == "tool"]
    return [(one.data["status"], one.content.get("value", one.content.get("error"))) for one in finished]


async def test_every_way_to_name_a_database_gives_one_row_after_a_crash_and_none_after_an_error(shop):
    engine, async_engine = sqlalchemy.create_engine(shop.url()), create_async_engine(shop.url(True))
    plain = [shop.address, shop.connect, engine, orm.sessionmaker(engine), kept := shop.connect()]
    awaited = [async_engine, async_sessionmaker(async_engine)]
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(async_engine.dispose)
        stack.callback(engine.dispose)
        stack.callback(kept.close)
        if shop.is_sqlite:
            awaited.append(lambda: aiosqlite.connect(shop.address))
        else:
            plain.append(stack.enter_context(psycopg_pool.ConnectionPool(shop.address, min_size=1, open=False)))
            pool = psycopg_pool.AsyncConnectionPool(shop.address, min_size=1, open=False)
            awaited += [shop.address, await stack.enter_async_context(pool)]
        runs = []

        def pay(cents: int, db):
            runs.append(insert(db, cents))
            return f"{10 // cents} paid"

        async def pay_async(cents: int, db):
            runs.append(await insert(db, cents))
            return f"{10 // cents} paid"

        rt = await stack.enter_async_context(TestRuntime())
        for number, (fn, source) in enumerate([*((pay, s) for s in plain), *((pay_async, s) for s in awaited)], 1):
            made = tool(fn, name="pay", transaction=source)
            assert list(made.spec().schema["properties"]) == ["cents"]
            rt.crash(after="pay")
            found = await ends(rt, await rt.run(payer(made, PAY, ToolCall("pay", {"cents": 0})), "Go."))
            assert found[0] == ("ok", "2 paid") and found[1][0] == "error" and "partly" not in found[1][1], source
            assert (shop.paid, len(runs)) == ([5] * number, 2 * number), source


async def test_a_tool_that_ends_its_own_transaction_writes_nothing_and_is_told_so(shop):
    def raw(sql):
        return lambda db: db.execute(sqlalchemy.text(sql) if "sqlalchemy" in type(db).__module__ else sql)

    engine = sqlalchemy.create_engine(shop.url())
    async with TestRuntime() as rt:
        for source in (shop.address, engine):
            for end in (lambda db: db.commit(), lambda db: db.rollback(), raw("COMMIT"), raw("ROLLBACK")):

                @tool(transaction=source)
                def pay(cents: int, db):
                    insert(db, cents)
                    end(db)  # noqa: B023
                    insert(db, cents)

                [(status, error)] = await ends(rt, await rt.run(payer(pay), "Go."))
                assert (status, shop.paid) == ("error", []) and "must not commit or roll back" in error
    engine.dispose()


async def test_an_orm_session_may_commit_since_that_is_only_a_savepoint(shop):
    @tool(transaction=orm.sessionmaker(sqlalchemy.create_engine(shop.url(), poolclass=sqlalchemy.NullPool)))
    def pay(cents: int, session: orm.Session):
        insert(session, cents)
        session.commit()
        if cents > 5:
            raise ToolError("Too much.")

    async with TestRuntime() as rt:
        found = await ends(rt, await rt.run(payer(pay, ToolCall("pay", {"cents": 9}), PAY), "Go."))
    assert (found, shop.paid) == ([("error", "Too much."), ("ok", None)], [5])


async def test_a_call_that_times_out_or_is_cancelled_never_commits_and_holds_up_no_other(shop):
    release, inside = threading.Event(), []

    def pay(cents: int, db):
        insert(db, cents)
        if cents > 5:
            inside.append(threading.current_thread())
            release.wait(30)
            insert(db, cents)

    async with Runtime() as rt:
        slow = ToolCall("pay", {"cents": 9})
        agent = payer(tool(pay, transaction=shop.address, timeout=1.5), slow, PAY)
        found = await ends(rt, await rt.run(agent, "Go."))
        assert found == [("error", "pay timed out after 1.5 seconds."), ("ok", None)]
        inside.clear()
        await rt.start(payer(tool(pay, transaction=shop.address), slow), "Go.", session="c")
        await eventually(lambda: inside)
        cancelled = await rt.cancel("c")
        assert (cancelled.status, cancelled.unsettled) == ("cancelled", [])
        release.set()
    shop.query("DELETE FROM paid WHERE cents = 0")
    assert shop.paid == [5]


async def test_a_lost_reply_to_a_commit_is_looked_up_even_if_the_database_stays_away(shop):
    outage = []

    class Lossy(sqlite3.Connection if shop.is_sqlite else psycopg.Connection):
        def commit(self):
            super().commit()
            if not outage and shop.paid:
                outage.extend([True] * 9)
                raise ConnectionResetError

    def connect():
        if outage[1:] and outage.pop():
            raise ConnectionRefusedError
        return sqlite3.connect(shop.address, factory=Lossy) if shop.is_sqlite else Lossy.connect(shop.address)

    @tool(transaction=connect)
    def pay(cents: int, db):
        insert(db, cents)
        return "Paid."

    async with Runtime() as rt:
        assert await ends(rt, result := await rt.run(payer(pay), "Go.")) == [("ok", "Paid.")]
        assert await events(rt, result.session, "wait.opened") and (await rt.history.replay(result.session)).identical
    assert shop.paid == [5]


async def test_a_fork_takes_over_from_an_attempt_that_is_still_open_at_the_database(database):
    shop, release, runs = Shop(database), threading.Event(), []

    @tool(transaction=database)
    def pay(cents: int, db: psycopg.Connection):
        runs.append(insert(db, cents))
        release.wait(30 * (len(runs) == 1))
        return "Paid."

    async with Runtime() as rt:
        parent = await rt.start(agent := payer(pay), "Go.", session="parent")
        await eventually(lambda: runs)
        at = (await events(rt, "parent", "call.started"))[-1].seq
        fork = await (await rt.fork("parent", at=at, live=True, agent=agent)).result()
        assert await ends(rt, fork) == [("ok", "Paid.")]
        release.set()
        assert (await parent.result()).unsettled == []
        assert (await rt.history.replay(fork.session)).identical
    assert shop.paid == [5]


async def test_the_inverse_and_the_dry_run_have_transactions_and_the_table_keeps_no_content(shop, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")

    @tool(transaction=shop.address, approval=True)
    def pay(cents: int, db, call: Call):
        call.save("before")
        insert(db, cents)
        return f"Paid with {os.environ['TOKEN']}."

    @pay.rehearse
    def look(cents: int, db):
        insert(db, cents)
        return "It would work."

    @pay.undo
    def take_back(cents: int, saved, db):
        insert(db, -cents * (saved == "before"))

    agent = Agent("payer", model=Script(PAY, "Done."), tools=[pay], secrets=["TOKEN"])
    async with TestRuntime() as rt:
        assert (await rt.run(agent, "Go.", session="s")).waits[0].preview == "It would work."
        assert shop.paid == []
        rt.crash(after=pay)
        assert (await (await rt.approve("s")).result()).status == "done"
        assert "hunter2" not in (stored := str(shop.query("SELECT result FROM logos_calls"))) and "Paid" in stored
        shop.query("INSERT INTO logos_calls VALUES ('old', 0, NULL, NULL), ('unheard', 0, '{}', NULL)")
        assert (await rt.undo("s")).status == "undone"
    assert shop.paid == [-5, 5]
    assert shop.query("SELECT key FROM logos_calls WHERE at = 0") == ["unheard"]
    assert not any(shop.query("SELECT result FROM logos_calls"))


def test_a_supervised_tool_that_dies_before_or_after_its_commit_writes_once(shop, scripts):
    scripts.write(
        "main.py",
        f"""
        import os, sqlite3, psycopg
        from logos import Agent, Call, ToolCall, tool
        from logos.testing import Script

        def connect():
            class Dying({"sqlite3" if shop.is_sqlite else "psycopg"}.Connection):
                def commit(self):
                    super().commit()
                    if getattr(self, "dies", False):
                        os._exit(1)
            return Dying{"" if shop.is_sqlite else ".connect"}({shop.address!r})

        @tool(transaction=connect, isolation="process")
        def pay(cents: int, db, call: Call):
            db.execute(f"INSERT INTO paid VALUES ({{cents}})")
            db.dies = call.attempt > 1 or os._exit(1)
            return "Paid."

        print(Agent(model=Script(ToolCall("pay", {{"cents": 5}}), "Done."), tools=[pay]).run("Go.").status)
        """,
    )
    done = scripts.run("main.py")
    assert (done.stdout, shop.paid) == ("done\n", [5]), done.stderr
    assert shop.query("SELECT result FROM logos_calls") == [None]


async def test_calls_of_driven_sessions_run_together_with_the_log_in_the_same_database(shop):
    log = "log.db" if shop.is_sqlite else shop.address
    async with Runtime(log) as rt:
        await rt.sessions()
        shop = Shop(os.path.abspath(log)) if shop.is_sqlite else shop

        @tool(transaction=shop.address)
        def pay(cents: int, db) -> tuple[int, str]:
            insert(db, cents)
            time.sleep(0.01)
            return cents, "paid"

        async def one(cents):
            async with rt.session(f"s{cents}") as s:
                return await s.call(pay, {"cents": cents})

        assert await asyncio.gather(*map(one, range(6))) == [(cents, "paid") for cents in range(6)]
    assert shop.paid == list(range(6))


async def test_a_database_that_cannot_be_reached_is_a_plain_error():
    def pay(cents: int, db): ...

    async with TestRuntime() as rt:
        [(status, error)] = await ends(rt, await rt.run(payer(tool(pay, transaction="no/such/folder.db")), "Go."))
    assert status == "error" and "unable to open" in error


def test_what_cannot_work_is_refused_where_it_is_declared():
    def pay(db): ...
    async def pay_async(db): ...

    for fn, options, words in [
        (pay, {"transaction": ":memory:"}, "in memory"),
        (pay, {"transaction": sqlalchemy.create_engine("sqlite://")}, "in memory"),
        (pay, {"transaction": None}, "Pass a SQLAlchemy engine"),
        (pay, {"transaction": "mysql://host/shop"}, "postgresql://"),
        (pay, {"transaction": "shop.db", "effect": "read"}, "only reads"),
        (lambda cents: None, {"transaction": "shop.db", "name": "pay"}, "Name it db"),
        (pay_async, {"transaction": "shop.db"}, "aiosqlite"),
        (pay_async, {"transaction": sqlalchemy.create_engine("sqlite:///shop.db")}, "both be async"),
    ]:
        with pytest.raises(UsageError, match=words):
            tool(fn, **options)
    with pytest.raises(UsageError, match="needs no probe"):
        tool(pay, transaction="shop.db").probe(pay)


def test_real_kills_leave_one_row_for_each_call_and_no_doubt(scripts, database):
    done = scripts.rig("transactions", "--kills", 3, "sqlite", database)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [json.loads(line)["kills"] for line in done.stdout.splitlines()] == [3, 3]
