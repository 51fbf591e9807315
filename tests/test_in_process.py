"""Tools are ordinary Python: a function that is given to an agent runs in its caller's process."""

import asyncio
import contextvars
import functools
import gc
import json
import logging
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from bank import do, obeying, task
from support import PATIENCE, Ledger, events, eventually, until

from logos import NOT_DONE, Agent, Call, Plugin, Runtime, ToolCall, UsageError, Verdict, check, tool
from logos.testing import TestRuntime
from logos.tools.histories import History

pytestmark = pytest.mark.anyio

HERE = str(os.getpid())
SETTINGS = {"mode": "at import"}
user = contextvars.ContextVar("user", default="nobody")
both = pytest.mark.parametrize("isolation", ["inline", "process"])


def agent(*tools, **options):
    return Agent(model=obeying, tools=tools, **options)


def each(*names):
    return do(*map(ToolCall, names))


async def offers(messages, request):
    return json.dumps({one.name: [one.description, *one.schema["properties"]] for one in request.tools})


def offered(*tools):
    return json.loads(Agent(model=offers, tools=tools).run("?").output)


async def finished(rt, session):
    await eventually(lambda: has_status(rt, session, "done"))
    return await rt.get(session)


async def has_status(rt, session, status):
    return (await rt.get(session)).status == status


# Patches, globals and debuggers.


def charge_card():
    return "real"


@tool
def charge() -> str:
    return f"{charge_card()} {SETTINGS['mode']} {user.get()}"


def test_a_tool_sees_its_callers_patches_globals_and_context(monkeypatch):
    monkeypatch.setattr(f"{__name__}.charge_card", lambda: "patched")
    monkeypatch.setitem(SETTINGS, "mode", "at start-up")

    def main():
        user.set("ada")
        return agent(charge).run(each("charge")).output

    assert contextvars.copy_context().run(main) == "patched at start-up ada"


DEBUGGED = """
    import sys, threading
    from logos import Agent, ToolCall
    from logos.testing import Script

    def plain():
        breakpoint()

    async def awaited():
        breakpoint()

    def stop():
        seen.add("stopped in " + sys._getframe(1).f_code.co_name)

    def trace(frame, event, arg):
        if frame.f_code.co_name in ("plain", "awaited"):
            seen.add("traced " + frame.f_code.co_name)

    for ways in ([sys], [sys, threading]):  # As pdb does it, and as coverage does.
        seen = set()
        for way in ways:
            way.settrace(trace)
        Agent(model=Script(ToolCall("plain"), ToolCall("awaited"), "Done."), tools=[plain, awaited]).run("go")
        print(*sorted(seen), sep=", ")
"""


def test_a_tracer_and_a_breakpoint_reach_a_tools_body(scripts):
    done = scripts.run(scripts.write("debugged.py", DEBUGGED), env=os.environ | {"PYTHONBREAKPOINT": "__main__.stop"})
    assert done.stdout == "stopped in awaited, stopped in plain, traced awaited, traced plain\n" * 2, done.stderr


@both
def test_a_tools_log_records_reach_the_applications_handlers(isolation, caplog, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "a-long-canary")
    caplog.set_level(logging.INFO, "shop")

    def noisy():
        logger = logging.getLogger("shop.pay")
        logger.debug("Not wanted.")
        logger.info("Paying %s.", "A7", extra={"cents": 5})
        try:
            raise KeyError(os.environ["BANK_TOKEN"] if isolation == "process" else "key")
        except KeyError as error:
            logger.error("Refused: %s", error, exc_info=True)

    agent(noisy, isolation=isolation, secrets=["BANK_TOKEN"]).run(each("noisy"))

    info, error = [record for record in caplog.records if record.name == "shop.pay"]
    assert (info.getMessage(), info.cents, info.funcName, error.levelname) == ("Paying A7.", 5, "noisy", "ERROR")
    assert (str(info.process) == HERE) == (isolation == "inline")
    assert "Traceback" in caplog.text and "a-long-canary" not in caplog.text
    assert ("KeyError: '[secret:BANK_TOKEN]'" in caplog.text) == (isolation == "process")


# Any callable.


class Till:
    def __init__(self, name):
        self.name, self.engine, self.paid = name, threading.Lock(), []  # A lock cannot be pickled.

    def balance(self) -> str:
        with self.engine:
            return f"{self.name} has {sum(self.paid)}"

    @tool(approval=True)
    def pay(self, cents: int) -> str:
        """Pay."""
        self.paid.append(cents)
        return f"{self.name} paid"

    @pay.probe(settle=0)
    def find(self, cents: int):
        return f"{self.name} found it" if cents in self.paid else NOT_DONE

    @pay.undo
    async def take_back(self, cents: int) -> None:
        self.paid.remove(cents)

    @check(before=["pay"])
    def is_small(self, cents: int) -> Verdict:
        return Verdict.allow() if cents < 100 else Verdict.deny(f"{self.name} refuses")

    @classmethod
    @tool(effect="read")
    def kind(cls) -> str:
        return cls.__name__

    @tool(effect="read")
    @classmethod
    def sort(cls) -> str:
        return cls.__name__

    @staticmethod
    @tool(effect="read")
    def double(number: int) -> int:
        return 2 * number

    async def __call__(self, word: str) -> str:
        """Greet."""
        return f"{word} from {self.name}"


async def test_a_method_is_a_tool_with_its_own_instances_probe_inverse_and_check():
    north, south = Till("north"), Till("south")
    async with TestRuntime() as rt:
        for till in (north, south):
            clerk = agent(till.pay, till.balance, checks=[till.is_small])
            rt.crash(after="pay")
            calls = ToolCall("pay", {"cents": 5}), ToolCall("pay", {"cents": 500}), ToolCall("balance")
            assert (await rt.run(clerk, do(*calls), session=till.name)).status == "waiting"
            found, refused, balance = (await (await rt.approve(till.name, agent=clerk)).result()).output.split("|")
            assert (found, balance) == (f"{till.name} found it", f"{till.name} has 5")
            assert f"{till.name} refuses" in refused
        await rt.undo("south", agent=clerk)
    assert (north.paid, south.paid) == ([5], [])
    assert north.pay(1) == "north paid"


async def test_two_instances_serve_one_agent_under_two_names_and_keep_their_options():
    north, south = Till("north"), Till("south")
    async with TestRuntime() as rt:
        with pytest.raises(UsageError, match="name="):
            await rt.run(agent(north.pay, south.pay), "go")
        clerk = agent(north.pay, tool(south.pay, name="pay_south"))
        assert (await rt.run(clerk, do(ToolCall("pay_south", {"cents": 5})), session="s")).status == "waiting"
        await (await rt.approve("s")).result()
        assert (north.paid, south.paid) == ([], [5])
        await rt.undo("s")
    assert south.paid == []


def test_class_methods_static_methods_and_callable_objects_are_tools():
    class Kiosk(Till): ...

    tools = Kiosk.kind, Kiosk("a").sort, Kiosk.double, Till("north")
    calls = ToolCall("kind"), ToolCall("sort"), ToolCall("double", {"number": 2}), ToolCall("Till", {"word": "hi"})
    assert agent(*tools).run(do(*calls)).output == "Kiosk|Kiosk|4|hi from north"
    assert offered(Till("a").pay, Till("a")) == {"pay": ["Pay.", "cents"], "Till": ["Greet.", "word"]}
    assert offered(tool(lambda cls: cls, name="seats")) == {"seats": ["", "cls"]}
    for unbound in (Till.pay, Till.balance):
        with pytest.raises(UsageError, match="Take it from an instance"):
            agent(unbound)


def test_a_partial_has_its_functions_name_and_hides_what_is_given():
    async def fetch(db, table: str, limit: int = 5) -> str:
        """Fetch rows."""
        return f"{db} {table} {limit}"

    paid = []

    @tool(approval=True)
    def pay(book: list, account: str, cents: int) -> None:
        book.append((account, cents))

    pay.undo(lambda book, account, cents: book.remove((account, cents)))
    tools = functools.partial(fetch, "db", limit=1), functools.partial(pay, paid, account="ours")
    assert offered(*tools) == {"fetch": ["Fetch rows.", "table"], "pay": ["", "cents"]}
    clerk, chosen = agent(*tools), ToolCall("pay", {"cents": 5, "account": "theirs"})
    calls = ToolCall("fetch", {"table": "t"}), chosen, ToolCall("pay", {"cents": 5})

    assert clerk.run(do(*calls), session="s").status == "waiting"
    assert clerk.approve("s").output.startswith("db t 1|") and paid == [("ours", 5)]
    assert clerk.undo("s").status == "undone" and paid == []


@both
def test_what_a_function_leaves_to_be_awaited_or_iterated_is_run(isolation, ledger):
    async def send(what):
        await asyncio.sleep(0)
        ledger.add(what)
        return what

    def deferred():
        return send("coroutine")

    async def twice():
        return send("nested")

    def generator():
        yield 1
        ledger.add("generator")
        yield 2

    async def stream():
        yield await send("stream")

    def failing():
        yield 1
        raise KeyError("halfway")

    async def abandoned():
        (other := asyncio.ensure_future(asyncio.sleep(600))).cancel()
        await other

    tools = deferred, twice, generator, stream, failing, abandoned
    *told, error, cancelled = (
        agent(*tools, isolation=isolation).run(each(*(t.__name__ for t in tools))).output.split("|")
    )
    assert told == ["coroutine", "nested", "[1,2]", '["stream"]'] and "halfway" in error
    assert cancelled.startswith("CancelledError")
    assert ledger.lines == ["coroutine", "nested", "generator", "stream"]


# Contexts, the loop and threads.


async def test_concurrent_sessions_each_have_the_context_of_the_request_that_drives_them():
    names, seen, barrier = ["ada", "bob", "cy", "di"], [], asyncio.Barrier(4)

    def note(call):
        seen.append((call.session.partition("~")[0], user.get()))
        user.set("changed by a tool")

    async def awaited(call: Call):
        await barrier.wait()
        note(call)

    def plain(call: Call):
        note(call)

    @check(before=[plain])
    def guard(call: Call):
        note(call)
        return Verdict.allow()

    async def request(name, work):
        user.set(name)
        return await work()

    async def approve(session):
        return await (await rt.approve(session)).result()

    helper = Agent("helper", model=obeying, tools=[plain])
    lead = agent(awaited, plain, tool(awaited, name="gated", approval=True), checks=[guard], agents=[helper])
    async with Runtime(agents=[lead]) as rt:
        prompt = do(ToolCall("awaited"), ToolCall("plain"), task(ToolCall("plain")), ToolCall("gated"))
        await asyncio.gather(*(request(name, lambda n=name: rt.run(lead, prompt, session=n)) for name in names))
        assert set(seen) == {(name, name) for name in names} and len(seen) >= 4 * 4
        seen.clear()
        await asyncio.gather(*(request(f"boss of {name}", lambda n=name: approve(n)) for name in names))
        assert sorted(seen) == [(name, f"boss of {name}") for name in names]


async def test_work_that_no_request_drives_has_no_requests_context():
    async def who():
        return user.get()

    async def request():
        user.set("ada")
        return await rt.run(clerk, each("who"), session="first")

    clerk = agent(who)
    async with Runtime(agents=[clerk]) as rt:
        assert (await asyncio.create_task(request())).output == "ada"
        async with Runtime(drive=False) as other:
            await other.start(clerk, each("who"), session="second")
        assert (await finished(rt, "second")).output == "nobody"


async def test_an_async_tool_can_use_a_pool_that_is_bound_to_its_callers_loop():
    async def echo(reader, writer):
        writer.write(await reader.readline())
        writer.close()

    async with await asyncio.start_server(echo, "127.0.0.1") as server:
        pool = asyncio.Queue()
        pool.put_nowait(await asyncio.open_connection(*server.sockets[0].getsockname()))

        async def query() -> str:
            reader, writer = await pool.get()
            writer.write(b"rows\n")
            rows = await reader.readline()
            writer.close()
            return rows.decode()

        async with Runtime() as rt:
            assert (await rt.run(agent(query), each("query"))).output == "rows\n"


async def test_200_blocking_tools_run_at_once():
    barrier = threading.Barrier(200, timeout=PATIENCE)
    clerk = agent(tool(lambda: barrier.wait(), name="meet"))
    async with Runtime() as rt:
        results = await asyncio.gather(*(rt.run(clerk, each("meet")) for _ in range(200)))
    assert sorted(int(result.output) for result in results) == list(range(200))


# Writes that cannot be killed.


def slow(style, ledger, release, **options):
    def plain():
        ledger.add("began")
        release.wait(PATIENCE)
        ledger.add("paid")
        return "paid late"

    async def awaited():
        ledger.add("began")
        await eventually(release.is_set)
        ledger.add("paid")
        return "paid late"

    made = tool(plain if style == "plain" else awaited, name="pay", **options)
    made.probe(lambda: "found" if "paid" in ledger.lines else NOT_DONE, settle=0)
    made.undo(lambda: ledger.add("undone"))
    return made


@pytest.mark.parametrize("style", ["plain", "async"])
async def test_a_write_past_its_timeout_is_in_doubt_until_its_late_result_settles_it(ledger, style):
    release = threading.Event()
    async with Runtime() as rt:
        [wait] = (await rt.run(agent(slow(style, ledger, release, timeout=0.1)), each("pay"), session="s")).waits
        assert wait.kind == "doubt" and "timed out after 0.1 seconds, but is still running" in wait.why
        with pytest.raises(UsageError, match="still running"):
            await rt.settle("s", not_done=True)
        release.set()
        assert (await finished(rt, "s")).output == "paid late"
        assert (await rt.history.replay("s")).identical
    assert ledger.lines == ["began", "paid"]


@pytest.mark.parametrize("style", ["plain", "async"])
def test_a_late_result_is_kept_though_the_blocking_call_has_returned(ledger, style, monkeypatch):
    monkeypatch.setattr("logos.tools.in_process.CLOSE_SECONDS", 0.05)
    release = threading.Event()
    clerk = agent(slow(style, ledger, release, timeout=0.1))
    assert clerk.run(each("pay"), session="s").waits[0].kind == "doubt"
    assert "still running" in clerk.resume("s").waits[0].why
    release.set()
    assert until(lambda: clerk.resume("s").output) == "paid late"
    assert ledger.lines == ["began", "paid"]


async def test_a_write_that_a_person_settles_while_it_runs_is_not_made_again(ledger):
    release = threading.Event()
    async with Runtime() as rt:
        await rt.run(agent(slow("plain", ledger, release, timeout=0.1)), each("pay"), session="s")
        assert (await (await rt.settle("s", done="seen")).result()).output == "seen"
        release.set()
        await eventually(lambda: "paid" in ledger.lines)
        assert (await rt.resume("s")).output == "seen"
    assert ledger.lines == ["began", "paid"]


@pytest.mark.parametrize("style", ["plain", "async"])
async def test_a_read_past_its_timeout_is_given_up(ledger, style):
    release = threading.Event()
    async with Runtime() as rt:
        result = await rt.run(agent(slow(style, ledger, release, timeout=0.1, effect="read")), each("pay"))
        release.set()
    assert result.output == "pay timed out after 0.1 seconds."


async def test_cancel_stops_a_read_and_lets_a_write_end_so_that_undo_can_reverse_it(ledger, monkeypatch):
    monkeypatch.setattr("logos.runtime.attempts.GRACE_SECONDS", 0.1)
    release, stopped = threading.Event(), asyncio.Event()

    @tool(effect="read")
    async def look():
        ledger.add("looking")
        try:
            await asyncio.sleep(600)
        finally:
            stopped.set()

    async with Runtime() as rt:
        await rt.start(agent(look), each("look"), session="read")
        await eventually(lambda: ledger.lines)
        assert (await rt.cancel("read")).status == "cancelled" and stopped.is_set()
        for style in ("plain", "async"):
            ledger.path.unlink()
            release.clear()
            clerk = agent(slow(style, ledger, release))
            await rt.start(clerk, each("pay"), session=style)
            await eventually(lambda: ledger.lines)
            [wait] = (await rt.cancel(style)).waits
            assert "was cancelled, but is still running" in wait.why
            release.set()
            await eventually(lambda style=style: has_status(rt, style, "cancelled"))
            assert (await events(rt, style, "call.finished"))[-1].content["value"] == "paid late"
            assert (await rt.undo(style, agent=clerk)).status == "undone"
            assert ledger.lines == ["began", "paid", "undone"]


SHELLING = """
    import asyncio, os, subprocess, time
    from logos import NOT_DONE, Agent, Runtime, ToolCall, tool
    from logos.testing import Script

    def command(way):
        return f"echo {way} >> began; until [ -e release ]; do sleep 0.02; done; echo {way} >> ledger"

    WAYS = {
        "run": lambda line: subprocess.run(line, shell=True),
        "own_env": lambda line: subprocess.run(line, shell=True, env={"PATH": os.defpath}),
        "own_session": lambda line: subprocess.run(line, shell=True, start_new_session=True),
        "spawn": lambda line: os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", line], os.environ), 0),
        "system": os.system,
        "background": lambda line: (os.system(f"({line}) &"), time.sleep(600)),
    }

    @tool
    def pay(way: str):
        WAYS[way](command(way))

    @pay.probe(settle=0)
    def find(way: str):
        return "found" if way in open("ledger").read().split() else NOT_DONE

    async def main():
        async with Runtime() as rt:
            agents = {way: Agent(model=Script(ToolCall("pay", {"way": way}), "Done."), tools=[pay]) for way in WAYS}
            handles = [await rt.start(agent, "go", session=way, key="once") for way, agent in agents.items()]
            print("started", flush=True)
            print(*[(await handle.result()).status for handle in handles])

    asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
def test_a_write_that_shells_out_is_not_paid_twice_after_its_caller_is_killed(scripts, ledger):
    ways = ["run", "own_env", "own_session", "spawn", "system", "background"]
    script, began = scripts.write("shelling.py", SHELLING), Ledger("began")
    ledger.path.touch()
    try:
        first = scripts.start(script)
        until(lambda: len(began.lines) == len(ways))
        first.kill()
        first.wait()
        second = scripts.start(script)
        assert second.stdout.readline() == "started\n"
    finally:
        Path("release").touch()

    assert second.communicate()[0].split() == ["done"] * len(ways)
    assert sorted(began.lines) == sorted(ledger.lines) == sorted(ways)


# Choosing where.


def test_another_process_can_carry_on_an_importable_tool(scripts, ledger):
    scripts.write("shop.py", """
        from logos import Reply, ToolCall, model, tool

        @tool(approval=True)
        def refund() -> str:
            print("refunded", file=open("ledger", "a"), flush=True)

        @model
        def clerk(messages):
            return "Done." if messages[1:] else Reply(calls=[ToolCall("refund")])
    """)  # fmt: skip
    main = "import logos, shop; print(logos.Agent(model=shop.clerk, tools=[shop.refund]).run('go', session='s').status)"

    assert scripts.run("-c", main).stdout == "waiting\n"
    assert scripts.json("approve", "s")["output"] == "Done."
    assert ledger.lines == ["refunded"]


WHERE = """
    import os
    from logos import tool

    @tool
    def named(): return os.getpid()

    @tool(isolation="inline")
    def inside(): return os.getpid()

    @tool(isolation="process")
    def outside(): return os.getpid()
"""


async def test_isolation_is_chosen_by_the_function_then_its_plugin_then_the_nearest_agent(scripts, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    scripts.write("where.py", WHERE)
    scripts.write("logos.toml", 'isolation = "inline"\ntools = ["where.py"]\n')
    scripts.write("one.toml", '[plugins."where.py"]\nisolation = "inline"\n')

    async def are_here(clerk, prompt):
        return [pid == HERE for pid in (await rt.run(clerk, prompt)).output.split("|")]

    def pid():
        return os.getpid()

    def leading(isolation, own):
        return agent(agents=[Agent("helper", model=obeying, tools=[pid], isolation=own)], isolation=isolation)

    async with Runtime() as rt:
        for clerk, is_here in [
            (agent("where.py"), False),
            (agent("where.py", isolation="inline"), True),
            (agent(Plugin("where.py", isolation="inline"), isolation="process"), True),
            (agent(Plugin("where.py", isolation="process"), isolation="inline"), False),
            (agent(Plugin("where.py", env={"MODE": "test"}), isolation="inline"), False),
            (Agent.load(model=obeying), True),
            (Agent.load("one.toml", model=obeying), True),
        ]:
            assert await are_here(clerk, each("named", "inside", "outside")) == [is_here, True, False]
        assert await are_here(agent(pid), each("pid")) == [True]
        assert await are_here(agent(tool(pid, memory_mb=500)), each("pid")) == [False]
        assert await are_here(leading("process", None), do(task(ToolCall("pid")))) == [False]
        assert await are_here(leading("process", "inline"), do(task(ToolCall("pid")))) == [True]


def test_what_only_a_process_can_have_is_refused_inline(scripts):
    scripts.write("where.py", WHERE)
    for make in (
        lambda: tool(charge_card, isolation="inline", memory_mb=100),
        lambda: agent(Plugin("where.py", isolation="inline", memory_mb=100)),
        lambda: agent(Plugin("where.py", isolation="inline", env={"MODE": "test"})),
    ):
        with pytest.raises(UsageError, match="needs a process"):
            make()
    with pytest.raises(UsageError, match="'process' or 'inline'"):
        agent(isolation="thread")


def test_inline_plugins_find_their_folders_beside_their_configuration(scripts):
    scripts.write("note.txt", "the wrong one")
    scripts.write("project/note.txt", "the right one")
    clerk = Agent.load(scripts.write("project/logos.toml", 'isolation = "inline"'), model=obeying)
    assert "the right one" in clerk.run(do(ToolCall("read_file", {"path": "note.txt"}))).output


def test_a_script_that_ends_waits_for_its_overdue_writes_and_resume_finds_what_crashed_beside_one(cli):
    script = """
        import asyncio, atexit, os, sys, threading
        from logos import Agent, ToolCall, tool
        from logos.testing import Script
        from logos.tools import in_process

        in_process.CLOSE_SECONDS, ending = 0.05, threading.Event()
        atexit.register(ending.set)

        @tool(timeout=0.1)
        def plain() -> str:
            ending.wait(), threading.Event().wait(0.2)
            return "paid late"

        @tool(timeout=0.1)
        async def awaited() -> str:
            while not ending.is_set():
                await asyncio.sleep(0.2)
            return "paid late"

        @tool
        def crash() -> None:
            os._exit(9)

        for name in sys.argv[1:]:
            agent = Agent(model=Script(ToolCall(name), "Done."), tools=[plain, awaited, crash])
            print(agent.run("Pay.", session=name).status)
    """
    Path("pay.py").write_text(textwrap.dedent(script))

    def run(*names):
        return subprocess.run([sys.executable, "pay.py", *names], capture_output=True, text=True, timeout=60)

    first = run("plain", "awaited")
    assert first.stdout.split() == ["waiting"] * 2 and "for awaited, plain to end" in first.stderr
    assert run("crash").returncode == 9
    told = cli("resume")
    assert "another process" not in told.stderr and "paid late" in cli("show", "awaited").stdout
    assert "paid late" in cli("show", "plain").stdout


async def test_the_application_keeps_no_conversation_of_a_session_that_is_at_rest():
    def kept():
        return [one for one in gc.get_objects() if type(one) is History and one.messages[0].text == "Forget me."]

    held = []

    async def counting(messages):
        held.append(len(kept()))
        return "Done."

    async with Runtime() as rt:
        await rt.run(Agent(model=counting), "Forget me.")
        assert held == [1] and await eventually(lambda: not kept())
