"""A session that the user's own code drives: a `with` block, or an entry function."""

import asyncio
import contextvars
import dataclasses
import datetime
import decimal
import random
import signal
import sqlite3
import threading

import anyio
import pydantic
import pytest
from support import Crash, events, eventually, kill_tree, until

import logos
from logos import (
    NOT_DONE,
    Agent,
    Budget,
    Call,
    CallError,
    Mismatch,
    Rule,
    Runtime,
    Suspended,
    ToolError,
    UsageError,
    tool,
)
from logos.testing import Script

pytestmark = pytest.mark.anyio

ASK = [Rule(name="big", when="tool == 'pay' && args.cents > 100", then="ask")]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(to: str, cents: int, call: Call) -> str:
        paid.append((to, cents))
        return f"paid {to}"

    @pay.undo
    def back(to: str, cents: int) -> None:
        paid.remove((to, cents))

    return pay


def never():
    raise AssertionError("It ran again.")


async def test_a_finished_turn_is_replayed_and_a_named_one_is_added(rt, pay, paid):
    async def turn(ask, to, **options):
        async with rt.session("t", vars={"tenant": "acme"}, **options) as s:
            said = await s.step("model", ask, prompt=f"Pay {to}.")
            assert await s.call(pay, {"to": to, "cents": 5}) == f"paid {to}"
            history = await s.history()
        assert (s.result.status, s.result.output, s.vars) == ("done", said, {"tenant": "acme"})
        return said, [message.text for message in history]

    assert await turn(lambda: "one", "ada") == await turn(never, "ada") == ("one", [])
    with pytest.raises(Mismatch, match=r"Pay ada.*Pay bob.*turn='2'"):
        await turn(never, "bob")
    assert await turn(lambda: "two", "bob", turn=2) == ("two", ["Pay ada.", "one", "paid ada"])
    assert (await turn(never, "ada"))[0] == "one"
    assert paid == [("ada", 5), ("bob", 5)]
    assert [event.data["status"] for event in await events(rt, "t", "turn.ended")] == ["done", "done"]

    assert (await rt.undo("t")).status == "undone"
    assert paid == []
    with pytest.raises(logos.Conflict, match="undone"):
        await turn(never, "ada")


async def test_a_wait_suspends_and_the_call_runs_only_when_the_code_asks_again(rt, pay, paid):
    async def turn(cents=500):
        async with rt.session("t", policy=ASK) as s:
            await s.call(pay, {"to": "ada", "cents": 1})
            return await asyncio.gather(*(s.call(pay, {"to": to, "cents": cents}) for to in ("bob", "cy")))

    for _ in range(2):
        with pytest.raises(Suspended) as caught:
            await turn()
    first, second = caught.value.waits
    assert (first.kind, first.tool, first.args["to"], second.args["to"]) == ("approval", "pay", "bob", "cy")
    result = await (await rt.approve("t", first.id)).result()
    assert [wait.kind for wait in result.waits] == ["approval", "capability"]
    await rt.deny("t", second.id, note="No.")
    assert paid == [("ada", 1)]
    with pytest.raises(CallError, match="denied it: No") as caught:
        await turn()
    assert (caught.value.status, (await rt.get("t")).status) == ("denied", "failed")
    with pytest.raises(CallError, match="denied it: No"):  # What a person has decided stands.
        await turn()
    assert paid == [("ada", 1), ("bob", 500)]


async def test_code_that_asks_for_something_else_is_shown_both_and_nothing_is_lost(rt, pay, paid, monkeypatch):
    monkeypatch.setattr("logos.runtime.driver.REPLAY_SECONDS", 0.05)

    async def turn(*calls):
        async with rt.session("t", policy=ASK) as s:
            for to, cents in calls:
                await s.call(pay, {"to": to, "cents": cents})

    with pytest.raises(Suspended):
        await turn(("ada", 1), ("bob", 500))
    await rt.approve("t")
    for calls, told in [
        ([("eve", 1)], r'was pay\({"to":"ada".*asks for pay\({"to":"eve"'),
        ([("ada", 1), ("bob", 900)], r'"cents":500.*"cents":900'),
        ([("ada", 1)], r'"bob".*ends without that'),
    ]:
        with pytest.raises(Mismatch, match=told):
            await turn(*calls)
    with pytest.raises(logos.Conflict, match="unfinished turn"):
        async with rt.session("t", turn="next"):
            pass
    await turn(("ada", 1), ("bob", 500))
    assert paid == [("ada", 1), ("bob", 500)]


async def test_code_with_a_checkpoint_skips_only_what_that_holds(rt, pay, paid, monkeypatch):
    monkeypatch.setattr("logos.runtime.driver.REPLAY_SECONDS", 0.05)

    async def turn(held, names, crashes=True):
        async with rt.session("t") as s:
            s.skip(*held)
            for name in names:
                await s.call(pay, {"to": name, "cents": 1}, key=name)
            if crashes:
                raise Crash

    for held, names in [("", "abc"), ("b", "cd"), ("d", "e")]:
        with pytest.raises(Crash):
            await turn(held, names)
    with pytest.raises(Mismatch, match=r'"to":"e".*"to":"f"'):
        await turn("d", "f")
    await turn("", "", crashes=False)
    assert ([to for to, _ in paid], (await rt.get("t")).status) == (list("abcde"), "done")


async def test_a_rerun_logs_instructions_only_if_they_have_changed(rt):
    for count, instructions in enumerate(["Monday", "Monday", "Tuesday"], 1):
        with pytest.raises(Crash):
            async with rt.session("t") as s:
                for _ in range(count):
                    await s.step("model", str, instructions=instructions)
                raise Crash
    assert [event.content["text"] for event in await events(rt, "t", "message.added")] == ["Monday", "Tuesday"]


async def test_one_call_can_ask_for_approval(rt, pay, paid):
    async def turn():
        async with rt.session("t") as s:
            for to in ("ada", "bob"):
                await s.call(pay, {"to": to, "cents": 1}, approval=to == "bob")

    with pytest.raises(Suspended, match="This call of pay needs approval"):
        await turn()
    assert paid == [("ada", 1)]
    await rt.approve("t")
    await turn()
    assert paid == [("ada", 1), ("bob", 1)]


async def test_steps_with_one_key_are_told_apart_by_their_instructions(rt):
    for roles in (["for", "against"], ["against", "for"]):
        async with rt.session("t") as s:
            steps = [s.step("model", lambda role=role: role, key="1", instructions=role) for role in roles]
            assert await asyncio.gather(*steps) == roles


async def test_parallel_loops_get_their_own_results_in_any_order(rt):
    made = []

    async def branch(s, topic, shuffle):
        found = []
        for number in range(3):
            for _ in range(shuffle.randrange(200)):
                await asyncio.sleep(0)
            found.append(await s.step("model", lambda: made.append(topic) or f"{topic}{made.count(topic)}"))
            if shuffle.crash == (topic, number):
                raise Crash
        return found

    for seed in range(6):
        shuffle, topics = random.Random(seed), list("abcd")
        shuffle.crash = ("abcd"[seed % 4], seed % 3) if seed < 4 else None
        shuffle.shuffle(topics)
        try:
            async with rt.session("t") as s, asyncio.TaskGroup() as group:
                tasks = {topic: group.create_task(branch(s, topic, shuffle)) for topic in topics}
        except* Crash:
            pass
    recorded = [event.content["value"] for event in await events(rt, "t", "call.finished") if "usage" in event.data]
    assert sorted(recorded) == sorted(value for task in tasks.values() for value in task.result())
    assert all(value[0] == topic for topic, task in tasks.items() for value in task.result())


class Part(pydantic.BaseModel):
    text: str
    status: str | None = None


class Response(pydantic.BaseModel):
    model: str
    output: list[Part]
    usage: dict


@dataclasses.dataclass
class Row:
    when: datetime.date
    total: decimal.Decimal


class Refused(Exception):
    def __init__(self, message, *, status_code):
        super().__init__(message)
        self.status_code = status_code


async def test_a_rerun_gets_the_same_types_and_the_same_exceptions(rt):
    response = Response(model="gpt-4o", output=[Part(text="Hi.")], usage={"input_tokens": 1000, "output_tokens": 100})
    values = [response, Row(datetime.date(2030, 1, 2), decimal.Decimal("1.10")), {1: (b"\xff", {2, 3})}, [b"a"], None]

    def refuse():
        raise Refused("Slow down.", status_code=429)

    for is_first in (True, False):
        async with rt.session("t") as s:
            found = [await s.step("get", (lambda v=value: v) if is_first else never) for value in values]
            with pytest.raises(Refused, match="Slow down") as caught:
                await s.step("model", refuse if is_first else never)
        assert (found, caught.value.status_code) == (values, 429)
        assert found[0].model_dump(exclude_unset=True)["output"] == [{"text": "Hi."}]
    first = (await events(rt, "t", "call.finished"))[0]
    assert first.content["text"] == "Hi."
    assert first.data["usage"] == {"input": 1000, "output": 100, "cached": 0, "usd": pytest.approx(0.0035)}


async def test_a_failed_turn_tries_again_only_what_it_failed_on(rt, pay, paid):
    keys = ["expired", "expired", "good"]

    def ask():
        if keys.pop(0) != "good":
            raise PermissionError("401")
        return "Done."

    async def inner(s):
        await s.call(pay, {"to": "ada", "cents": 1})
        return await s.step("model", ask)

    async def declared():
        async with rt.session("t", tools=[logos.external("helper", effect="read")]) as s:

            async def run(_):
                return await inner(s)

            return await s.call("helper", {}, run)

    for _ in range(2):
        with pytest.raises(CallError, match="401") as caught:
            await declared()
        assert isinstance(caught.value.__cause__, PermissionError)
        assert "401" in (await rt.get("t")).error
    assert (await declared(), paid) == ("Done.", [("ada", 1)])


async def test_a_failure_that_the_code_has_made_up_for_is_not_tried_again(rt, pay, paid):
    async def turn(book):
        async with rt.session("t") as s:
            await s.call(pay, {"to": "hotel", "cents": 9})
            try:
                await s.step("book", book)
            except ZeroDivisionError:
                await s.call(pay, {"to": "hotel", "cents": -9})
                raise

    for book in (lambda: 1 / 0, never):
        with pytest.raises(ZeroDivisionError):
            await turn(book)
    assert paid == [("hotel", 9), ("hotel", -9)]


async def test_code_that_swallows_a_suspension_gets_no_further(rt, pay, paid):
    async def helper(_):
        try:
            return await s.call(pay, {"to": "ada", "cents": 500})
        except Exception as error:
            return f"Error: {error}"

    for is_approved in (False, True):
        try:
            async with rt.session("t", policy=ASK, tools=[logos.external("helper", effect="idempotent")]) as s:
                try:
                    told = await s.call("helper", {}, helper)
                except Exception as error:
                    told = str(error)
                try:
                    await s.step("model", lambda: told)  # noqa: B023
                except Suspended as error:
                    raise RuntimeError("The framework has wrapped it.") from error
        except Suspended as suspended:
            assert (is_approved, [wait.tool for wait in suspended.waits]) == (False, ["pay"])
            await rt.approve("t")
    assert (s.result.output, paid) == ("paid ada", [("ada", 500)])


async def test_a_write_that_was_left_halfway_is_in_doubt(rt, pay, paid):
    async def both(_):
        paid.append("its own effect")
        return await s.call(pay, {"to": "ada", "cents": 500})

    for kind in ("approval", "doubt"):
        with pytest.raises(Suspended) as caught:
            async with rt.session("t", policy=ASK) as s:
                await s.call("both", {}, both)
        assert caught.value.waits[-1].kind == kind
        await rt.approve("t") if kind == "approval" else None
    assert 'effect="idempotent"' in caught.value.waits[-1].why
    assert paid == ["its own effect"]


async def test_with_wait_it_blocks_and_has_one_driver_at_a_time(rt, pay, paid):
    async def turn(runtime):
        async with runtime.session("t", policy=ASK, wait=True) as s:
            return await s.call(pay, {"to": "ada", "cents": 500})

    running = asyncio.create_task(turn(rt))
    await eventually(lambda: rt.sessions(status="waiting"))
    async with Runtime() as other:
        for runtime in (rt, other):
            with pytest.raises(logos.Conflict, match="one at a time"):
                await turn(runtime)
        assert (await (await other.approve("t")).result()).status == "done"
    assert (await running, paid) == ("paid ada", [("ada", 500)])


async def test_a_cancel_reaches_the_block(rt):
    begun = asyncio.Event()

    async def think():
        begun.set()
        await asyncio.Event().wait()

    async def turn():
        async with rt.session("t") as s:
            await s.step("model", think)

    running = asyncio.create_task(turn())
    await begun.wait()
    assert (await rt.cancel("t")).status == "cancelled"
    for attempt in (running, turn()):
        with pytest.raises(logos.Conflict, match="cancelled"):
            await attempt


async def test_a_caller_that_times_out_and_asks_again_pays_once(rt, paid):
    begun, release = asyncio.Event(), asyncio.Event()

    async def slow(args):
        begun.set()
        await release.wait()
        paid.append(args)
        return "paid"

    async with rt.session("t") as s:
        for name, first in [("step", s.step("model", lambda: slow("a step"))), ("pay", s.call("pay", {"n": 1}, slow))]:
            task = asyncio.create_task(first)
            await begun.wait()
            begun.clear()
            task.cancel()
            release.set() if name == "pay" else None
            with pytest.raises(asyncio.CancelledError):
                await task
        assert await s.step("model", lambda: "again") == "again"
        assert await s.call("pay", {"n": 1}, slow) == "paid"
    assert paid == [{"n": 1}]


async def test_a_lost_reply_goes_to_the_probe_of_a_tool_that_lives_elsewhere(rt):
    bank = {}
    described = logos.external("wire")

    @described.probe(settle=0)
    def find(cents: int, call: Call):
        return bank.get(call.key, NOT_DONE)

    @described.undo
    def reverse(result, call: Call):
        assert bank.pop(call.key) == result

    def wire(args):
        bank[logos.current_call().key] = f"wired {args['cents']}"
        raise TimeoutError

    async with rt.session("t", tools=[described]) as s:
        assert await s.call("wire", {"cents": 5}, wire) == "wired 5"
    assert ((await rt.undo("t")).status, bank) == ("undone", {})


async def test_budgets_count_steps_and_dollars(rt):
    def ask():
        return {"model": "nobody-knows", "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 0}}

    async def turn(name, **options):
        async with rt.session(name, **options) as s:
            for _ in range(3):
                await s.step("clock", lambda: 1, free=True)
                await s.step("model", ask)
        return s.result.usage

    with pytest.raises(Suspended, match="budget for steps is 2"):
        await turn("steps", budget=Budget(steps=2))
    await rt.approve("steps")
    assert (await turn("steps", budget=Budget(steps=2))).steps == 3
    with pytest.raises(Suspended, match=r"price of model is unknown.*price=\(IN, OUT\)"):
        await turn("usd", budget=Budget(usd=5))
    with pytest.raises(Suspended, match="budget for usd is 5"):
        await turn("usd2", budget=Budget(usd=5), price=(2, 2))
    assert (await turn("usd", budget=Budget(usd=5), price=(1, 1))).usd == 2


async def test_checks_sub_agents_and_built_in_tools_serve_a_driver(rt, pay, paid):
    @logos.check(after=["look"])
    def private(result: str):
        return logos.Verdict.deny("It is private.")

    helper = Agent("helper", model=Script(logos.ToolCall("pay", {"to": "ada", "cents": 500}), "Paid."), tools=[pay])

    async def turn():
        async with rt.session("t", policy=ASK, checks=[private], agents=[helper], tools=["ask_user"]) as s:
            with pytest.raises(CallError, match="withheld") as caught:
                await s.call("look", {}, lambda _: "a secret")
            assert caught.value.status == "withheld"
            return await s.call("helper", {"task": await s.call("ask_user", {"question": "Whom?"})})

    for close in (lambda: rt.answer("t", "ada"), lambda: rt.approve("t")):
        with pytest.raises(Suspended):
            await turn()
        await (await close()).result()
    assert (await turn(), paid) == ("Paid.", [("ada", 500)])


async def test_mistakes_are_named(rt, pay):
    with pytest.raises(UsageError, match="no option 'polcy'"):
        rt.session("t", polcy=[])
    async with rt.session("typo", policy=[Rule(name="no", when="tool == 'pays'", then="deny")]) as s:
        for _ in range(2):
            with pytest.raises(UsageError, match="Did you mean 'pay'"):
                await s.call(pay, {"to": "ada", "cents": 1})
    async with rt.session("t") as s:
        with pytest.raises(UsageError, match="lambda"):
            await s.step("model", asyncio.sleep(0))
        with pytest.raises(UsageError, match="no tool named 'nothing'"):
            await s.call("nothing")
        with pytest.raises(UsageError, match="only describes"):
            await s.call(logos.external("wire"))
    with pytest.raises(UsageError, match="has been left"):
        await s.step("late", never)
    with pytest.raises(UsageError, match="@entry"):
        await rt.send("t", "Hello?")
    with pytest.raises(UsageError, match="other vars"):
        async with rt.session("t", vars={"a": 1}):
            pass
    await rt.run(Agent(model=Script("Hi.")), "Hi.", session="chat")
    with pytest.raises(UsageError, match="belongs to the agent"):
        async with rt.session("chat"):
            pass

    @logos.workflow
    async def hosted(ctx):
        await asyncio.get_running_loop().sock_recv(None, 1)

    assert "@logos.entry" in (await rt.run(hosted)).error


async def test_secrets_stay_out_of_the_log_and_an_erasure_stops_a_replay(rt, monkeypatch):
    monkeypatch.setenv("BANK_KEY", "s3cr3t-value")
    given = []

    async def turn():
        async with rt.session("t", secrets=["BANK_KEY"], tools=[logos.external("login", effect="read")]) as s:
            await s.step("model", lambda: "Write to ada@example.com with s3cr3t-value.", prompt="s3cr3t-value")
            await s.call("login", {"key": "s3cr3t-value"}, given.append)

    await turn()
    assert given == [{"key": "s3cr3t-value"}]
    assert "s3cr3t" not in repr(await events(rt, "t"))
    await rt.history.erase("t", match="ada@example.com")
    assert "ada@" not in repr(await events(rt, "t"))
    with pytest.raises(logos.Conflict, match="erased"):
        await turn()


def test_the_blocking_form_runs_functions_in_its_own_thread_and_context(pay, paid):
    database, tenant = sqlite3.connect(":memory:"), contextvars.ContextVar("tenant")

    def refuse(args):
        raise ToolError("No.")

    def turn():
        with logos.open_session("t", policy=ASK) as s:
            tenant.set("acme")
            seen = s.step(
                "look", lambda: [database.execute("SELECT 7").fetchone(), tenant.get(), threading.get_ident()]
            )
            assert logos.current_session() is s.aio
            assert asyncio.run(s.aio.step("model", lambda: asyncio.sleep(0, "On my loop."))) == "On my loop."
            with pytest.raises(CallError, match="No"):
                s.call("refuse", {}, refuse)
            return seen, s.call(pay, {"to": "ada", "cents": 500})

    with pytest.raises(Suspended):
        turn()
    with Runtime() as rt:
        asyncio.run(rt.approve("t"))
    assert turn() == ([(7,), "acme", threading.get_ident()], "paid ada")
    assert paid == [("ada", 500)]
    database.close()


@pytest.mark.parametrize("form", ["async", "plain"])
async def test_an_entry_is_run_again_when_its_wait_closes(pay, paid, form):
    runs = []

    async def awaiting(s, prompt: str):
        runs.append(prompt)
        return f"{await s.call(pay, {'to': await s.step('model', lambda: prompt, prompt=prompt), 'cents': 500})}."

    def blocking(s, prompt: str):
        runs.append(prompt)
        return f"{s.call(pay, {'to': s.step('model', lambda: prompt, prompt=prompt), 'cents': 500})}."

    support = logos.entry(awaiting if form == "async" else blocking, policy=ASK, name="support")
    async with Runtime(agents=[support]) as rt, Runtime(drive=False) as console:
        assert [wait.kind for wait in (await rt.run(support, "ada", session="t")).waits] == ["approval"]
        second = await rt.send("t", "bob", key="2")
        await console.approve("t")
        await eventually(lambda: "bob" in runs)
        await eventually(lambda: rt.sessions(status="waiting"))
        await rt.approve("t")
        assert (await second.result()).output == "paid bob."
        assert (await rt.run(support, "ada", session="t")).output == "paid ada."
        assert (paid, runs) == ([("ada", 500), ("bob", 500)], ["ada", "ada", "bob", "bob"])
        assert len(await events(rt, "t", "message.received")) == 2
        replay = await rt.history.replay("t")
        assert (replay.identical, replay.rerun, len(paid)) == (True, 2, 2), str(replay)


async def test_why_a_turn_ended_leads_to_its_own_steps_and_calls(rt, pay):
    for payees in "x", "ab":
        async with rt.session("t", turn=payees) as s:
            await s.step("think", lambda: logos.Reply("Pay."), model="m")
            for to in payees:
                await s.call(pay, {"to": to, "cents": 1})

    why = await rt.history.why("t", (await rt.get("t")).seq)

    asked = [event for event in why if event.type == "call.requested" and event.data["kind"] != "driver"]
    assert [event.data["name"] for event in asked] == ["think", "pay", "pay"]
    assert [event.content["args"]["to"] for event in asked[1:]] == ["a", "b"]
    assert (why[0].type, why[-1].type) == ("turn.started", "turn.ended")


async def test_an_error_does_not_run_into_the_sentence_after_it(rt):
    @tool(on_doubt="tell")
    def wire() -> str:
        raise TimeoutError("bank timed out")

    async with rt.session("t") as s:
        with pytest.raises(CallError, match=r"bank timed out\. Its outcome is unknown"):
            await s.call(wire)


async def test_an_entry_forks_and_replays(rt, pay, paid, monkeypatch):
    monkeypatch.setattr("logos.runtime.driver.REPLAY_SECONDS", 0.05)
    rate = 2

    @logos.entry
    async def refund(s, order: str, cents: int):
        price = await s.call(logos.tool(lambda: cents, name="price", effect="read"))
        return await s.call(pay, {"to": order, "cents": price * rate})

    assert (await rt.run(refund, {"order": "A7", "cents": 5}, session="t")).output == "paid A7"
    with pytest.raises(UsageError, match="wrong arguments"):
        await rt.run(refund, {"order": "A7"})
    looked = (await events(rt, "t", "call.finished"))[0]
    assert (await (await rt.fork("t", looked.seq)).result()).output == "paid A7"  # From the record.
    changed = await (await rt.fork("t", looked.seq, result=7)).result()
    assert [wait.args for wait in changed.waits] == [{"to": "A7", "cents": 14}]
    assert (await (await rt.fork("t", looked.seq, result=8, live=True)).result()).status == "done"
    assert paid == [("A7", 10), ("A7", 16)]
    why = await rt.history.why("t", (await events(rt, "t", "call.finished"))[1].seq)
    assert (why[0].type, looked.seq in [event.seq for event in why]) == ("message.received", True)
    [stop] = (
        await rt.history.backtest(policy=[Rule(name="no", when="tool == 'pay'", then="deny")], sessions="t")
    ).stops
    assert stop.args == {"to": "A7", "cents": 10}

    rate = 3
    assert '"cents":15' in str(await rt.history.replay("t"))


APP = """
import os, sys
import logos
from logos import NOT_DONE, Call, Rule, tool

def lines():
    return open("ledger").read().splitlines() if os.path.exists("ledger") else []

def note(line):
    with open("ledger", "a") as file:
        print(line, file=file)

@tool
def pay(to: str, call: Call) -> str:
    note(f"pay {to}")
    if to == "ada" and os.environ.get("DIE"):
        os.kill(os.getpid(), 9)
    return "paid"

@pay.probe(settle=0)
def find(to: str):
    return "paid" if f"pay {to}" in lines() else NOT_DONE

@pay.undo
def back(to: str):
    note(f"back {to}")

POLICY = [Rule(name="bob", when="args.to == 'bob'", then="ask")]

@logos.entry(policy=POLICY)
def support(s, prompt: str):
    s.step("model", lambda: note("model"))
    return [s.call(pay, {"to": to}) for to in prompt.split()]
"""
BLOCK = """
import logos
from app import POLICY, support
with logos.open_session("t", policy=POLICY) as s:
    print(support(s, "ada cy"))
"""


def test_a_block_survives_a_kill_and_is_undone_from_another_shell(scripts, ledger, any_log, monkeypatch):
    scripts.write("app.py", APP)
    scripts.write("block.py", BLOCK)
    with monkeypatch.context() as patch:
        patch.setenv("DIE", "1")
        assert scripts.run("block.py").returncode == -signal.SIGKILL
    assert scripts.run("block.py").stdout == "['paid', 'paid']\n"
    assert scripts.json("undo", "t")["status"] == "undone"
    assert ledger.lines == ["model", "pay ada", "pay cy", "back cy", "back ada"]


def test_a_worker_runs_an_entry_again_after_a_kill_and_another_shell_can_approve(scripts, ledger, monkeypatch, cli):
    scripts.write("app.py", APP)
    with monkeypatch.context() as patch:
        patch.setenv("DIE", "1")
        assert scripts.logos("run", "-c", "app.py", "--session", "t", "ada bob").returncode == -signal.SIGKILL
    worker = scripts.start("-m", "logos", "worker", "-c", "app.py")
    until(lambda: "approval" in cli("ls", "--json").stdout)
    kill_tree(worker.pid)
    assert scripts.json("approve", "t")["output"] == ["paid", "paid"]
    assert ledger.lines == ["model", "pay ada", "pay bob"]
    assert "driver" not in cli("show", "t").stdout


async def test_a_refusal_from_a_lent_thread_is_believed_though_the_thread_is_slow_to_go_idle(rt, monkeypatch):
    loop, answered = asyncio.get_running_loop(), threading.Event()
    real = loop.call_soon_threadsafe

    def call_soon_threadsafe(*args, **options):
        real(*args, **options)
        if "AnyIO" in threading.current_thread().name:
            answered.wait(2)

    def refuse():
        raise ToolError("No.")

    monkeypatch.setattr(loop, "call_soon_threadsafe", call_soon_threadsafe)
    async with rt.session("t") as s:
        with pytest.raises(CallError) as caught:
            await s.call("pay", {}, lambda args: anyio.to_thread.run_sync(refuse))
    answered.set()
    assert (caught.value.status, str(caught.value)) == ("error", "No.")


async def test_a_step_that_failed_as_the_run_was_cut_off_is_made_again(rt):
    with pytest.raises(Crash):
        async with rt.session("t") as s:
            with pytest.raises(ZeroDivisionError):
                await s.step("model", lambda: 1 / 0)
            raise Crash
    for ask in (lambda: "one", never):
        async with rt.session("t") as s:
            assert await s.step("model", ask) == "one"


async def test_a_block_goes_on_with_a_turn_that_has_been_killed_too_often(scripts, monkeypatch):
    monkeypatch.setattr("logos.kernel.recovery.MAX_INTERRUPTIONS", 1)
    code = "import logos, os\nwith logos.open_session('t') as s:\n    s.step('model', lambda: 'one')\n    os._exit(9)"
    assert scripts.run(scripts.write("dies.py", code)).returncode == 9
    async with Runtime() as rt:
        async with rt.session("t") as s:
            assert await s.step("model", never) == "one"
        assert [event.data["status"] for event in await events(rt, "t", "turn.ended")] == ["failed", "done"]
