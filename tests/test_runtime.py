"""What docs/runtime.md promises to those who build on `Runtime`."""

import asyncio
import contextvars
import threading

import pytest

from logos import Agent, Conflict, NotFound, Runtime, ToolCall, UsageError, tool
from logos.runtime.engine import Engine
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


def asker():
    return Agent("asker", model=Script(ToolCall("ask_user", {"question": "Which?"}), "Thanks."), tools=["ask_user"])


async def test_an_operation_runs_on_the_engines_thread_in_its_callers_context(monkeypatch):
    user, seen, submit = contextvars.ContextVar("user"), set(), Engine.submit

    async def spy(engine, session, deliveries):
        seen.add((session, user.get(), threading.current_thread().name))
        await submit(engine, session, deliveries)

    async def request(name):
        user.set(name)
        await rt.run(agent, "Go.", session=name)
        await rt.answer(name, "That.")
        await rt.emit_all(name, "noted", [1], create=True)

    monkeypatch.setattr(Engine, "submit", spy)
    agent = asker()
    async with TestRuntime() as rt:
        await asyncio.gather(request("ada"), request("bo"))
    user.set("cy")
    Agent(model=Script("Hi.")).run("Go.", session="cy", log=":memory:")
    assert seen == {(name, name, "logos") for name in ("ada", "bo", "cy")}


async def test_a_runtime_is_used_only_while_open_and_its_handles_outlast_a_reopening(tmp_path):
    rt = Runtime(tmp_path / "log.db")
    with pytest.raises(UsageError):
        await Runtime(tmp_path / "log.db", create=False).__aenter__()
    async with rt:
        with pytest.raises(UsageError, match="open already"):
            await rt.__aenter__()
        handle = await rt.emit("s", "noted", create=True)
        assert rt.folder
    with pytest.raises(UsageError, match="not open"):
        await handle.result()
    async with rt:
        assert (await handle.result()).session == "s"


async def test_a_subscription_ends_where_it_was_told_to():
    async with TestRuntime() as rt:
        waiting = await rt.run(asker(), "Go.", session="s")
        async with rt.subscribe("s", until="rest") as rest, rt.subscribe("s", until="turn") as turn:
            assert await rest.read(0, 2) == await rt.read("s", limit=2) and await rest.read(waiting.seq) == []
            reading = asyncio.create_task(turn.read(waiting.seq))
            done = await (await rt.answer("s", "That.")).result()
            assert (await reading)[0].type == "wait.closed" and await turn.read(done.seq) == []
        async with rt.subscribe("s") as endless:
            reading = asyncio.create_task(endless.read(done.seq))
            await rt.emit("s", "noted", create=True)
            assert (await reading)[0].type == "noted"
        with pytest.raises(UsageError, match="until="):
            rt.subscribe("s", until="done")
        for method in (rt.result, rt.read, rt.info, rt.agent_info, rt.wake):
            with pytest.raises(NotFound):
                await method("misspelt")


async def test_sessions_are_described_without_reading_their_events():
    heard = []
    async with TestRuntime() as rt:
        rt.on_commit(lambda agent, events: heard.extend((agent, event.session, event.seq) for event in events))
        waiting = await rt.run(agent := asker(), "Go.", session="s")
        assert heard == [("asker", "s", seq + 1) for seq in range(waiting.seq)]
        await (await rt.fork("s", 3, session="f")).result()
        await rt.cancel("f")
        assert [(one.session, one.status, one.owned) for one in await rt.unfinished()] == [("s", "waiting", False)]
        source, fork = await rt.info("s"), await rt.info("f")
        assert (source.opening, source.origin, source.forks, fork.origin) == ("Go.", None, [("f", 3)], ("s", 3))
        with pytest.raises(Conflict):
            await rt.start(agent, "Again.", session="s", new=True)


async def test_many_events_are_counted_and_read_on_the_callers_thread():
    def contents():
        for number in range(1002):
            assert threading.current_thread() is threading.main_thread()
            yield number

    async with TestRuntime() as rt:
        assert (await rt.emit_all("s", "n", [0, 1, 1], keys=["0", "1", "1"], create=True)).added == 2
        assert (await rt.emit_all("s", "n", contents(), keys=map(str, range(1002)))).added == 1000
        with pytest.raises(Conflict):
            await rt.emit_all("s", "n", ["other"], keys=["0"])
        assert (await rt.emit_all("s", "n", ["other", "new"], keys=["0", None], skip_used=True)).added == 1
        await rt.result("s")
        assert len(await rt.read("s", types=["n"])) == 1003


async def test_draining_waits_for_open_calls_and_starts_no_more():
    began, release = asyncio.Event(), asyncio.Event()

    @tool(isolation="inline")
    async def slow() -> str:
        began.set()
        await release.wait()
        return "Done."

    async with TestRuntime() as rt:
        await rt.start(Agent(model=Script(ToolCall("slow"), "Over."), tools=[slow]), "Go.", session="s")
        await began.wait()
        assert await rt.drain(0) == 1
        release.set()
        assert await rt.drain(30) == 0
        finished = await rt.read("s", types=["call.finished"])
        assert finished[-1].content["value"] == "Done." and (await rt.get("s")).status == "running"
