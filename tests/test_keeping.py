"""`verify`, `erase` and `prune`."""

import asyncio
import contextlib
import random
import shutil
import sqlite3
from pathlib import Path

import pytest
from msgspec.structs import replace
from studied import LOOK, PAY, clerk, done, exported, keeper, parrot, team
from support import events, eventually

from logos import (
    Agent,
    Board,
    Budget,
    LogosError,
    Paging,
    Reply,
    Rule,
    Runtime,
    ToolCall,
    UsageError,
    model,
    tool,
    workflow,
)
from logos.history.erasing import Erasure
from logos.history.verify import verify
from logos.store import open_store
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio

CANARY = "quokka7341canary"
COLUMNS = ("type", "time", "cause", "data", "hash", "salt", "blobs", "content")


def holders(text=CANARY):
    """Ask only while no log is open here: closing a file drops SQLite's locks on it."""
    return [path for path in Path(".logos").rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def tampered(*statements):
    """What `verify` finds in a copy of the log that has been changed behind its back."""
    shutil.copy(".logos/log.db", "copy.db")
    with contextlib.closing(sqlite3.connect("copy.db", isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        for sql, *parameters in statements:
            assert db.execute(sql, parameters).rowcount
    with contextlib.closing(open_store("copy.db")) as store:
        return verify(store).faults


def mutated(value, chance):
    if isinstance(value, bytes) and value:
        at = chance.randrange(len(value))
        flipped = value[:at] + bytes([value[at] ^ 1 << chance.randrange(8)]) + value[at + 1 :]
        return chance.choice([flipped, flipped, value[:at] + value[at + 1 :], value + b" "])
    if isinstance(value, str):
        return value[:-1]
    return (
        chance.choice([0, b"", b"{}"]) if not value else value + chance.choice([-1, 1 if type(value) is int else 1e-6])
    )


async def test_every_single_change_to_a_stored_event_or_blob_is_caught_and_named(ledger):
    async with Runtime() as rt:
        await rt.run(clerk(ledger, model=parrot), "x" * 5000, session="s")
        await done(rt.send("s", CANARY))
        await rt.history.erase("s", match=CANARY)
    with contextlib.closing(sqlite3.connect(".logos/log.db")) as db:
        rows = db.execute(f"SELECT id, {', '.join(COLUMNS)} FROM events").fetchall()
        blobs = db.execute("SELECT address, body FROM blobs").fetchall()
    chance = random.Random(7)
    assert not tampered() and blobs
    for id, *values in rows:
        for column, value in zip(COLUMNS, values, strict=True):
            nullable = value is not None and column in ("cause", "salt", "blobs", "content") and chance.random() < 0.3
            new = None if nullable else mutated(value, chance)
            faults = tampered((f"UPDATE events SET {column} = ? WHERE id = ?", new, id))
            assert [fault.seq for fault in faults] == [id & 0xFFFF], (column, value, new)
        assert "dropped" in str(tampered(("DELETE FROM events WHERE id = ?", id))[0])
    for address, body in blobs * 10:
        assert tampered(("UPDATE blobs SET body = ? WHERE address = ?", mutated(body, chance), address))
    move, five = "UPDATE events SET id = ? WHERE id = ?", rows[4][0]
    [fault] = tampered((move, 0, five), (move, five, five + 1), (move, five + 1, 0))
    assert str(fault) == "Event 5 of s was moved out of order."


async def test_content_that_goes_without_a_record_of_its_erasure_is_caught(ledger):
    async with Runtime() as rt:
        await rt.run(clerk(ledger), "Refund A7.", session="s")
    with contextlib.closing(open_store()) as store, store.transaction():
        store.erase("s", [3])
    assert str(tampered()[0]) == "Event 3 of s lost its content, and no erasure records that."


async def test_a_kept_head_survives_growth_and_catches_a_cut_tail_or_a_removed_session(ledger):
    async with Runtime() as rt:
        await rt.run(clerk(ledger, "One.", "Two."), "Hello.", session="s")
        await rt.run(clerk(ledger, "One."), "Hello.", session="gone")
        early = await rt.history.verify("s")
        await done(rt.send("s", "Again."))
        assert (await rt.history.verify("s", head=early.head)).ok
        late, whole = await rt.history.verify("s"), await rt.history.verify()
        assert (await rt.history.verify(head=whole.head)).ok
    with contextlib.closing(sqlite3.connect(".logos/log.db")) as db, db:
        db.execute("DELETE FROM events WHERE id > ?", [1 << 32 | early.events])
        db.execute("DELETE FROM snapshots")
        db.execute("DELETE FROM sessions WHERE name = 'gone'")
    async with Runtime() as rt:
        assert (await rt.history.verify()).ok
        assert "cut after event 7" in str((await rt.history.verify("s", head=late.head)).faults[0])
        assert not (await rt.history.verify(head=whole.head)).ok
        assert [fault.session for fault in (await rt.history.verify(head=whole.heads)).faults] == ["gone", "s"]
        assert str((await rt.history.verify("gone", head=whole.heads["gone"])).faults[0]) == "gone was removed."
        with pytest.raises(UsageError, match="64 hex"):
            await rt.history.verify("s", head="abc")


@pytest.mark.parametrize("match", [None, CANARY.upper()])
async def test_an_erased_canary_is_in_no_byte_and_the_session_and_its_forks_go_on(ledger, scripts, match):
    agent = clerk(ledger, model=parrot, instructions=f"Serve {CANARY}.")
    async with Runtime() as rt:
        await rt.run(agent, "Hello.", session="s", vars={"user": CANARY})
        await done(rt.send("s", f"My code is {CANARY} " + "and so on " * 600))
        await done(rt.fork("s", session="f", message="More."))
        await done(rt.fork("f", 20, session="ff"))
        await rt.run(clerk(ledger, "Kept."), "Unrelated.", session="other")
        assert await rt.history.search(CANARY)
        before = await exported(rt)
        planned = await rt.history.erase("s", match=match, dry_run=True)
        assert await exported(rt) == before

        report = await rt.history.erase("s", match=match, by="dpo")
        assert (report.events, list(report.events), report.remaining) == (planned.events, ["s", "f", "ff"], [])
        assert scripts.run("-c", GREP).stdout == "[]\n"  # While the log is open, so with its WAL.
        assert CANARY.encode() not in await exported(rt) and not await rt.history.search(CANARY)
        assert [event.content for event in await events(rt, "s", "session.erased")] == [{"by": "dpo"}]
        assert (await rt.get("other")).output == "Kept." and (await rt.history.erase("s", match=CANARY)).events == {}
    async with Runtime(agents=[clerk(ledger, model=parrot)]) as rt:
        await done(rt.fork("s", 12, session="later"))
        for name in ("s", "f", "ff", "later"):
            result = await done(rt.send(name, "Next."))
            assert result.status == "done" and ("Hello." in result.output) == bool(match)
            assert (replay := await rt.history.replay(name)).identical and replay.skipped, replay
        assert (await rt.history.verify()).ok and (await rt.history.stats()).steps
        assert not (await rt.history.context("s", 5)).exact and (await rt.history.context("s")).exact
    assert not holders()


GREP = f"""
from pathlib import Path
print([p for p in Path(".logos").rglob("*") if p.is_file() and b"{CANARY}" in p.read_bytes()])
"""


@pytest.mark.parametrize("match", [None, CANARY])
async def test_erasure_reaches_children_and_boards(match):
    write = ToolCall("board_write", {"key": "code", "value": CANARY})
    async with Runtime() as rt:
        await rt.patch("facts", {"id": "other", "type": "fact", "data": {"value": "kept"}})
        await rt.run(team(CANARY), "Go.", session="s")
        await rt.run(Agent(model=Script(write, "Done."), board=Board(name="facts")), "Go.", session="t")
        assert list((await rt.history.erase("s", match=match)).events)[:2] == ["s", "s~7"]
        await rt.history.erase("t", match=match)
        assert (await rt.graph("facts")).get("other")["value"] == "kept"
        assert (await rt.history.verify()).ok
    assert not holders()


@pytest.mark.parametrize("match", [None, "Hello there"])
async def test_erasure_reaches_summaries_memories_and_the_sessions_that_recalled_them(match):
    @model
    async def echo(messages):
        return Reply("Noted. " * 40 if len(messages) > 3 else " ".join(message.text for message in messages)[-200:])

    @model
    async def summariser(messages):
        return Reply(f"They live in {CANARY}." if CANARY in str(messages) else "Nothing.")

    paging = Paging(tokens=600, memory=True, embeddings=False)
    agent = Agent(model=Script("Noted."), context=paging)
    async with Runtime() as rt:
        await rt.run(agent, "I live in Oslo.", session="before")
        await rt.run(Agent(model=echo, context=replace(paging, summary=summariser)), "Hi.", session="long")
        await done(rt.send("long", "Hi again."))
        await done(rt.send("long", f"Hello there. I live in {CANARY}."))
        while not await events(rt, "long", "context.paged"):
            await done(rt.send("long", "Go on. " * 40))
        await rt.run(agent, "Where do I live?", session="after")
        assert CANARY in str((await rt.history.context("after")).messages)
        assert (replay := await rt.history.replay("long")).identical, replay
        assert (await rt.history.stats("long")).context.evictions == 1

        assert not (await rt.history.erase("long", match=match)).remaining
        assert await rt.history.search("Oslo") and (await rt.history.verify()).ok
        assert (await done(rt.send("long", "And now?"))).status == "done"
    assert not holders()


async def test_the_report_says_where_a_copy_could_not_be_reached(ledger):
    async with TestRuntime([keeper()]) as rt:
        await rt.run(clerk(ledger, "Hi."), CANARY, session="s")
        await rt.run(clerk(ledger, "Hi."), CANARY, session="twin")
        await rt.patch("s", {"id": CANARY, "type": "user"})
        remaining = (await rt.history.erase("s", match=CANARY)).remaining
        assert "The session twin has it too. Erase it there, or everywhere." in remaining
        assert any("has it in an id" in place for place in remaining)
        assert list((await rt.history.erase(match=CANARY)).events) == ["twin"]
        for wrong in ({}, {"match": " "}, {"session": "nobody"}):
            with pytest.raises(UsageError):
                await rt.history.erase(**wrong)


@pytest.mark.parametrize(
    ("said", "match"),
    [
        (r'{"name": "Ren\u00e9e O\"Neil"}', 'renée o"neil'),
        (r'{"name": "\u00C9mile Zo\u00EB"}', "émile ZOË"),
        (r'{"firm": "Ash \u0026 Sons", "home": "a\/b"}', "Ash & Sons"),
        (r'{"body": "{\"home\": \"\\/home\\/zo\\u00eb\"}"}', "/home/zoë"),
    ],
)
async def test_a_text_is_found_inside_json_however_that_was_escaped(ledger, said, match):
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, "Hi.", instructions=f"Know {said}"), said, session="s")
        assert (await rt.history.erase("s", match=match)).events == {"s": 3}
        assert (await events(rt, "s", "agent.set"))[-1].content["settings"]["instructions"] == "[erased]"


async def test_an_agent_is_erased_whatever_its_tools_take_and_what_stays_in_a_schema_is_reported(ledger):
    @tool
    def tune(card: int = 4111222233334444, how: dict = {"settings": "plain"}) -> None: ...  # noqa: B006

    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, "Hi.", tools=[tune]), "Hello.", session="s")
        [place] = (await rt.history.erase(match="4111222233334444")).remaining
        assert place.startswith("The agent of s has it in a number")
        assert (await rt.history.erase("s")).events and b"Refund orders" not in await exported(rt)


async def test_a_copy_that_an_import_made_is_reported(ledger):
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, "Hi."), CANARY, session="s")
        await rt.run(clerk(ledger, "Hi."), "Unrelated.", session="other")
        await rt.history.import_(await exported(rt, "s"), session="copy")
        [place] = (await rt.history.erase("s")).remaining
        assert place.startswith("The session copy has a copy")


async def test_a_waiting_call_whose_arguments_are_erased_can_no_longer_be_approved(ledger):
    agent = clerk(ledger, ToolCall("pay", {"order": CANARY, "cents": 1}), "Gave up.", approval=True)
    async with TestRuntime() as rt:
        await rt.run(agent, "Go.", session="s")
        await rt.history.erase("s", match=CANARY)
        with pytest.raises(UsageError, match="closed already"):
            await rt.approve("s")
        assert (await rt.resume("s")).output == "Gave up."
        assert (await rt.history.replay("s")).identical
    assert not ledger.lines


async def test_whatever_a_session_waits_for_it_can_go_on_after_an_erasure(ledger):
    @workflow
    async def patient(ctx) -> None:
        await ctx.wait_for("go")

    asks = clerk(ledger, ToolCall("ask_user", {"question": "Well?"}), "Ok.", tools=["ask_user"])
    gated = clerk(ledger, PAY, "Ok.", approval=True)
    lead = Agent("lead", model=Script(ToolCall("clerk", {"task": "Pay."}), "Ok."), agents=[gated])
    async with TestRuntime() as rt:
        for name, agent in {"asks": asks, "poor": clerk(ledger, budget=Budget(steps=1)), "lead": lead}.items():
            assert (await rt.run(agent, "Go.", session=name)).status == "waiting"
        await rt.run(patient, session="flow")
        outcomes = {}
        for name in ("asks", "poor", "lead", "flow"):
            await rt.history.erase(name)
            result = await rt.resume(name)
            outcomes[name] = result.status, [wait.kind for wait in result.waits]
            assert (replay := await rt.history.replay(name)).identical, replay
        assert "erased" in result.error and (await rt.history.verify()).ok
    assert outcomes == {
        "asks": ("done", []),
        "poor": ("waiting", ["budget"]),
        "lead": ("done", []),
        "flow": ("failed", []),
    }
    assert ledger.lines == ["look A7"]


async def test_a_rule_that_held_the_text_asks_a_person_from_then_on(ledger):
    policy = [Rule(name="blocked", when=f"args.order == '{CANARY}'", then="deny")]
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, LOOK, "Done.", policy=policy), "Go.", session="s")
        await rt.history.erase("s", match=CANARY)
        [rule] = (await events(rt, "s", "agent.set"))[-1].content["settings"]["policy"]
    assert (rule["when"], rule["then"]) == ("true", "ask")


async def test_a_session_at_work_is_not_erased(ledger):
    @tool
    async def slow() -> None:
        ledger.add("began")
        await eventually(lambda: "end" in ledger.lines)

    async with TestRuntime() as rt:
        handle = await rt.start(Agent(model=Script(ToolCall("slow"), "Done."), tools=[slow]), CANARY, session="s")
        await eventually(lambda: ledger.lines)
        with pytest.raises(LogosError, match="s is at work"):
            await rt.history.erase("s")
        ledger.add("end")
        assert (await handle.result()).output == "Done." and await rt.history.search(CANARY)


async def test_either_store_forks_searches_erases_exports_and_prunes(ledger, any_log):
    async with Runtime() as rt:
        await rt.run(clerk(ledger, model=parrot), f"{CANARY} " + "and so on " * 600, session="s")
        await done(rt.fork("s", 6, session="f"))
        assert {hit.session for hit in await rt.history.search(CANARY)} == {"s", "f"}
        assert list((await rt.history.erase("s", match=CANARY)).events) == ["s", "f"]
        assert not await rt.history.search(CANARY) and (await done(rt.send("f", "Next."))).status == "done"
        copy, report = await exported(rt), await rt.history.verify()
        assert report.ok and CANARY.encode() not in copy
        assert (await rt.history.prune(2**40)).removed == ["s", "f"]
        await rt.history.import_(copy)
        assert (await exported(rt), await rt.history.verify()) == (copy, report)


async def test_prune_removes_what_is_old_and_keeps_what_forks_and_waits_need(ledger):
    async with TestRuntime(now=1000) as rt:
        for name in ("old", "parent", "line"):
            await rt.run(clerk(ledger), f"Refund {name}.", session=name)
        await done(rt.fork("line", session="old fork"))
        await rt.run(team(), "Go.", session="crew")
        await rt.run(clerk(ledger, approval=True), "Refund.", session="waiting")
        await rt.advance(1000)
        await done(rt.fork("parent", 3, session="fork"))
        planned = await rt.history.prune(1500, dry_run=True)
        report = await rt.history.prune(1500)
        assert report.removed == planned.removed == ["old", "line", "old fork", "crew"]
        assert report.kept == {"waiting": "it is not finished", "parent": "its fork fork needs it"}
        found = await rt.history.verify()
        assert (found.ok, list(found.heads)) == (True, ["parent", "waiting", "fork"])
        assert (await rt.history.replay("fork")).identical and not await rt.history.search("old")


async def test_a_damaged_session_that_was_at_work_does_not_lock_everyone_out(ledger):
    async with Runtime("log.db") as rt:
        await rt.run(clerk(ledger), "Refund.", session="s")
    with contextlib.closing(sqlite3.connect("log.db")) as db:
        db.executescript("UPDATE sessions SET wake_at = 0; DELETE FROM snapshots; UPDATE events SET data = x'00'")
    receipt = Path("log.db-site/receipts/00000000-000000000000/1")
    receipt.parent.mkdir(parents=True)
    receipt.touch()
    async with Runtime("log.db") as rt:
        assert (await rt.run(clerk(ledger), "Refund.", session="other")).status == "done"
    assert receipt.exists()


async def test_verify_of_one_session_misses_no_removed_child():
    async with Runtime("log.db") as rt:
        await rt.run(team(), "Go.", session="s")
        heads = (await rt.history.verify("s")).heads
    child = next(name for name in heads if name != "s")
    with contextlib.closing(sqlite3.connect("log.db")) as db, db:
        db.execute("DELETE FROM sessions WHERE name = ?", [child])
    async with Runtime("log.db") as rt:
        assert [str(f) for f in (await rt.history.verify("s", head=heads)).faults] == [f"{child} was removed."]


async def test_an_erasure_is_refused_if_another_worker_has_added_a_turn_since_it_looked(ledger, database, monkeypatch):
    loop, commit = asyncio.get_running_loop(), Erasure.commit

    def commit_after_a_turn(*args):
        asyncio.run_coroutine_threadsafe(done(rt.send("s", CANARY)), loop).result()
        commit(*args)

    async with Runtime(database) as rt:
        await rt.run(clerk(ledger, model=parrot), CANARY, session="s")
        monkeypatch.setattr(Erasure, "commit", commit_after_a_turn)
        with pytest.raises(LogosError, match="Nothing was erased"):
            await rt.history.erase("s", match=CANARY)
