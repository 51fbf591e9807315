"""What becomes of a call whose process, or whose runtime, dies. The ledger is the tool's own."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest
from support import events, eventually, family, is_alive, kill_tree, until

from logos import NOT_DONE, Agent, Call, Reply, Runtime, ToolCall, ToolError, UsageError, tool
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


def reporting(*calls):
    """A model that makes each call in turn, and answers with the last thing that it was told."""

    async def report(messages):
        step = sum(message.role == "assistant" for message in messages)
        return Reply(calls=[calls[step]]) if step < len(calls) else messages[-1].text

    return report


def dying(ledger, when, **options):
    """A write whose process is killed in its first attempt, before or after its effect."""

    @tool(isolation="process", **options)
    def pay(call: Call) -> str:
        if when == "after" or call.attempt > 1:
            ledger.add(call.key)
        if call.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return "paid"

    return pay


@pytest.mark.parametrize(("when", "told"), [("before", "paid"), ("after", "found")])
def test_a_probe_settles_a_write_in_doubt(ledger, when, told):
    pay = dying(ledger, when)
    pay.probe(lambda call: "found" if call.key in ledger.lines else NOT_DONE, settle=0)

    assert Agent(model=reporting(ToolCall("pay")), tools=[pay]).run("go").output == told
    assert len(ledger.lines) == 1


@pytest.mark.parametrize(("when", "answer"), [("before", {"not_done": True}), ("after", {"done": "paid"})])
async def test_without_a_probe_a_person_settles_it(ledger, when, answer):
    agent = Agent(model=reporting(ToolCall("pay")), tools=[dying(ledger, when)])
    async with Runtime() as rt:
        [wait] = (await rt.run(agent, "go", session="s")).waits
        assert (wait.kind, wait.tool) == ("doubt", "pay")
        assert "SIGKILL" in wait.why
        assert (await rt.run(agent, "go", session="s")).waits == [wait]
        with pytest.raises(UsageError, match="`settle`"):
            await rt.approve("s")
        for _ in range(2):
            assert (await (await rt.settle("s", **answer)).result()).output == "paid"
    assert len(ledger.lines) == 1


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: None, lambda: False, lambda: os._exit(3)])
def test_a_probe_that_cannot_tell_leaves_the_doubt(ledger, answer):
    pay = dying(ledger, "after")
    pay.probe(answer)

    assert Agent(model=reporting(ToolCall("pay")), tools=[pay]).run("go").waits[0].kind == "doubt"
    assert len(ledger.lines) == 1


def test_on_doubt_can_tell_the_model_and_then_an_identical_repeat_needs_a_person(ledger):
    agent = Agent(model=reporting(ToolCall("pay"), ToolCall("pay")), tools=[dying(ledger, "after")], on_doubt="tell")

    [wait] = agent.run("go", session="s").waits

    assert wait.kind == "approval" and "unknown outcome" in wait.why
    assert len(ledger.lines) == 1


@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_what_is_safe_to_repeat_runs_again_under_the_same_key(ledger, effect):
    agent = Agent(model=reporting(ToolCall("pay")), tools=[dying(ledger, "after", effect=effect)])

    assert agent.run("go").output == "paid"
    assert len(ledger.lines) == 2 and len(set(ledger.lines)) == 1


def test_a_read_that_always_crashes_is_given_up_with_its_last_output(ledger):
    @tool(effect="read", isolation="process")
    def look() -> str:
        ledger.add("tried")
        print("last words")
        os._exit(7)

    told = Agent(model=reporting(ToolCall("look")), tools=[look]).run("go").output

    assert "status 7" in told and "last words" in told
    assert len(ledger.lines) == 5


@pytest.mark.parametrize(
    ("error", "probe", "told"),
    [
        (ToolError("No such order."), None, "No such order."),
        (ConnectionError("reset"), None, "ConnectionError: reset. Its outcome is unknown: it may have happened"),
        (ConnectionError("reset"), "it went through", "it went through"),
        (ConnectionError("reset"), NOT_DONE, "ConnectionError: reset"),
    ],
)
async def test_what_an_exception_means(ledger, error, probe, told):
    @tool
    def pay() -> str:
        ledger.add("tried")
        raise error

    if probe:
        pay.probe(lambda: probe, settle=0)
    async with TestRuntime() as rt:
        output = (await rt.run(Agent(model=reporting(ToolCall("pay")), tools=[pay]), "go")).output

    assert output.startswith(told) and ("unknown" in output) == ("unknown" in told)
    assert ledger.lines == ["tried"]


STUBBORN = (
    "import os, signal, sys, time; signal.signal(15, signal.SIG_IGN); print(os.getpid(), flush=True); time.sleep(600)"
)


def hanging(ledger, style, **options):
    """A tool that hangs, with a grandchild that ignores SIGTERM."""

    def begin():
        child = subprocess.Popen(["sh", "-c", '"$0" -c "$1"; true', sys.executable, STUBBORN], stdout=subprocess.PIPE)
        ledger.add(int(child.stdout.readline()))

    def plain() -> str:
        begin()
        time.sleep(600)

    async def shared() -> str:
        import asyncio

        begin()
        await asyncio.sleep(600)

    return tool(plain if style == "plain" else shared, name="hang", isolation="process", **options)


@pytest.mark.parametrize("style", ["plain", "async"])
async def test_cancel_ends_the_whole_process_group_and_a_restart_does_not_undo_it(ledger, style):
    agent = Agent(model=Script(ToolCall("hang"), "next turn"), tools=[hanging(ledger, style)])
    async with Runtime() as rt:
        await rt.start(agent, "go", session="s")
        [grandchild] = await eventually(lambda: ledger.lines)
        assert (await rt.cancel("s")).status == "cancelled"
        assert not is_alive(grandchild)
        assert (await events(rt, "s", "call.finished"))[-1].data["status"] == "unknown"
    async with Runtime(agents=[agent]) as rt:
        assert (await rt.resume("s")).status == "cancelled"
        assert (await (await rt.send("s", "again")).result()).output == "next turn"
    assert ledger.lines == [grandchild]


async def test_a_write_that_times_out_is_in_doubt_only_once_all_its_processes_are_gone(ledger):
    hang = hanging(ledger, "plain", timeout=1.5)
    hang.probe(lambda: "alive" if any(map(is_alive, ledger.lines)) else NOT_DONE, settle=0)
    async with Runtime() as rt:
        result = await rt.run(Agent(model=reporting(ToolCall("hang")), tools=[hang]), "go")

    assert result.output == "hang timed out after 1.5 seconds."
    assert len(ledger.lines) <= 1


async def test_cancel_keeps_partial_text_and_finished_results():
    async def talker(messages, call: Call):
        if len(messages) == 1:
            return Reply(calls=[ToolCall("ping")])
        if messages[-1].role == "user":
            return "|".join(message.text for message in messages)
        await eventually(lambda: os.path.exists(listening))
        for number in range(20):
            call.stream(f"{number} ")
        await eventually(lambda: False)
        return None

    listening = os.path.abspath("listening")
    agent = Agent(model=talker, tools=[tool(lambda: "pong", name="ping")])
    async with Runtime() as rt:
        await rt.start(agent, "go", session="s")
        async for event in rt.events("s", follow=True, deltas=True):
            open(listening, "w").close()
            if event.type == "stream.delta" and event.content["text"] == "19 ":
                await rt.cancel("s")

    partial = "".join(f"{number} " for number in range(20))
    assert agent.send("s", "and?").output == f"go||pong|{partial}\n[cut short]|and?"


SLOW = """
    import os, sys, time
    from logos import Agent, Reply, ToolCall, tool

    def hold(name):
        open(name, "w").close()
        while not os.path.exists("release"):
            time.sleep(0.005)

    @tool(processes=1)
    def pay(name: str) -> str:
        with open("ledger", "a") as ledger:
            ledger.write(name + "\\n")
        if name == "slow":
            hold("in-tool")
        return name

    def model(messages):
        if len(messages) == 1:
            return Reply(calls=[ToolCall("pay", {"name": name}) for name in sys.argv[1].split(",")])
        hold("in-model")
        return ",".join(message.text for message in messages if message.role == "tool")

    result = Agent(model=model, tools=[pay], on_doubt="tell").run("go", session="s")
    print(result.status, result.output)
"""


def receipts(folder):
    return list((folder / ".logos/log.db-site/receipts").rglob("*"))


def test_a_script_killed_in_a_model_call_is_finished_by_running_it_again(scripts, ledger, tmp_path):
    script = scripts.write("agent.py", SLOW)
    first = scripts.start(script, "quick")
    until((tmp_path / "in-model").exists)
    left = family(first.pid)
    first.kill()
    until(lambda: not any(is_alive(process.pid) for process in left))
    (tmp_path / "release").touch()

    assert scripts.run(script, "quick").stdout == "done quick\n"
    assert ledger.lines == ["quick"]
    assert receipts(tmp_path) == []


async def test_a_tool_outlives_its_killed_runtime_and_the_next_waits_for_its_result(scripts, ledger, tmp_path):
    script = scripts.write("agent.py", SLOW)
    first = scripts.start(script, "slow")
    until((tmp_path / "in-tool").exists)
    left = family(first.pid)
    first.kill()
    second = scripts.start(script, "slow")
    until(lambda: family(second.pid, "logos-router"))
    (tmp_path / "release").touch()

    assert second.communicate()[0] == "done slow\n"
    assert ledger.lines == ["slow"]
    until(lambda: not any(is_alive(process.pid) for process in left))


async def test_of_three_parallel_calls_each_gets_the_result_that_is_true(scripts, ledger, tmp_path):
    script = scripts.write("agent.py", SLOW)
    first = scripts.start(script, "quick,slow,queued")
    until((tmp_path / "in-tool").exists)
    kill_tree(first.pid)
    (tmp_path / "release").touch()

    quick, *slow, queued = scripts.run(script, "quick,slow,queued").stdout.split(",")

    assert (quick, queued) == ("done quick", "queued\n")
    assert "outcome is unknown" in slow[0]
    assert ledger.lines == ["quick", "slow", "queued"]


def test_two_processes_that_resume_one_session_share_one_owner(scripts, ledger, tmp_path):
    script = scripts.write("agent.py", SLOW)
    both = [scripts.start(script, "slow") for _ in range(2)]
    until(lambda: (tmp_path / "in-tool").exists() and all(family(process.pid, "logos-router") for process in both))
    (tmp_path / "release").touch()

    assert [process.communicate()[0] for process in both] == ["done slow\n"] * 2
    assert ledger.lines == ["slow"]


async def test_a_frozen_owner_that_was_replaced_can_neither_append_nor_dispatch(scripts, ledger, tmp_path):
    script = scripts.write("agent.py", SLOW)
    frozen = scripts.start(script, "slow,queued")
    until((tmp_path / "in-tool").exists)

    with contextlib.closing(sqlite3.connect(tmp_path / ".logos/log.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")  # Frozen inside a commit, it would hold the file against everyone.
        frozen.send_signal(signal.SIGSTOP)
        until(
            lambda: all(
                psutil.Process(thread.id).status() == "stopped" for thread in psutil.Process(frozen.pid).threads()
            )
        )
    for lock in (tmp_path / ".logos/log.db-site/owners").iterdir():
        lock.unlink()  # To everyone else, it is now dead.
    (tmp_path / "release").touch()
    assert scripts.run(script, "slow,queued").stdout == "done slow,queued\n"
    async with Runtime() as rt:
        before = await events(rt, "s")
        frozen.send_signal(signal.SIGCONT)

        assert frozen.communicate()[0] == "done slow,queued\n"
        assert await events(rt, "s") == before
    assert ledger.lines == ["slow", "queued"]


FULL_DISK = """
    import os, resource, signal, sys
    from logos import Agent, LogosError, Reply, ToolCall, tool

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    @tool
    def pay() -> str:
        with open("ledger", "a") as ledger:
            ledger.write("paid\\n")

    def model(messages):
        if len(messages) > 1:
            return "paid"
        if "full" in sys.argv:  # From here on, a write to the log is torn partway.
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(".logos/log.db-wal") + 1000, -1))
        return Reply(calls=[ToolCall("pay")])

    try:
        print(Agent(model=model, tools=[pay]).run("go", session="s").output)
    except LogosError as error:
        print(error)
"""


def test_a_full_disk_stops_the_effect_before_it_starts(scripts, ledger):
    script = scripts.write("agent.py", FULL_DISK)

    failed = scripts.run(script, "full")

    assert "Nothing more was started" in failed.stdout and failed.stderr == ""
    assert ledger.lines == []
    assert scripts.run(script).stdout == "paid\n"
    assert ledger.lines == ["paid"]


async def test_users_can_test_a_crash_without_any_process():
    bank = []

    @tool
    def pay(call: Call) -> str:
        bank.append(call.key)
        return "paid"

    agent = Agent(model=reporting(ToolCall("pay")), tools=[pay])
    async with TestRuntime(now=1_000_000) as rt:
        rt.crash(after=pay)
        unprobed = await rt.run(agent, "go")
        assert unprobed.waits[0].kind == "doubt"
        assert 1_000_000 <= unprobed.updated < 1_001_000

        pay.probe(lambda call: "found" if call.key in bank else NOT_DONE)
        rt.crash(after=pay)
        assert (await rt.run(Agent("probed", model=reporting(ToolCall("pay")), tools=[pay]), "go")).output == "found"
        assert family(title="logos-site") == []
    assert len(bank) == 2
    assert not os.path.exists(".logos")
