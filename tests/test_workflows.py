"""Workflows: plain async code that survives crashes and deploys."""

import asyncio
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel
from support import events, eventually

from logos import (
    Agent,
    Budget,
    CallError,
    Rule,
    Runtime,
    ToolCall,
    ToolError,
    UsageError,
    Verdict,
    check,
    tool,
    workflow,
)
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


@pytest.fixture
def send(ledger):
    @tool
    def send(to: str) -> str:
        if to == "nobody":
            raise ToolError("No such address.")
        ledger.add(f"sent {to}")
        return f"sent {to}"

    @send.undo
    def recall(to: str) -> None:
        ledger.add(f"recalled {to}")

    return send


async def test_it_fans_out_in_processes_and_running_it_again_returns_the_result(send, ledger):
    @workflow
    async def mail(ctx, names: list[str]) -> list[str]:
        return await asyncio.gather(*(ctx.call(send, {"to": name}) for name in names))

    async with Runtime() as rt:
        for _ in range(2):
            result = await rt.run(mail, {"names": ["a", "b", "c"]}, session="s")
            assert (result.status, result.output) == ("done", ["sent a", "sent b", "sent c"])
        with pytest.raises(UsageError, match="another prompt"):
            await rt.run(mail, {"names": []}, session="s")
        with pytest.raises(UsageError, match=r"wrong arguments.*names"):
            await rt.run(mail, {"name": "a"})
    assert sorted(ledger.lines) == ["sent a", "sent b", "sent c"]


async def test_it_runs_an_agent_with_typed_output():
    class Score(BaseModel):
        points: int

    judge = Agent("judge", model=Script('{"points": 7}'), output=Score)

    @workflow
    async def rate(ctx, topic: str) -> int:
        return (await ctx.run(judge, f"Rate {topic}.")).output.points

    async with Runtime() as rt:
        result = await rt.run(rate, {"topic": "tides"})
    assert (result.status, result.output, result.usage.steps) == ("done", 7, 1)


async def test_a_sleep_holds_nothing_and_an_early_event_is_not_missed(send, ledger):
    @workflow
    async def remind(ctx) -> str:
        await ctx.sleep(86400)
        paid = await ctx.wait_for("invoice.paid", where="event.content.cents > 5")
        late = await ctx.wait_for("invoice.paid", where="event.content.cents > 5", timeout=3600)
        return await ctx.call(send, {"to": f"{paid.content['cents']} {late}"})

    async with TestRuntime([remind]) as rt:
        assert [wait.kind for wait in (await rt.run(remind, session="s")).waits] == ["timer"]
        await rt.emit("s", "invoice.paid", {"cents": 1})
        handle = await rt.emit("s", "invoice.paid", {"cents": 9})
        await rt.advance(86400)
        assert [wait.kind for wait in (await handle.result()).waits] == ["event"]
        await rt.advance(3600)
        assert (await handle.result()).output == "sent 9 None"
    assert ledger.lines == ["sent 9 None"]


async def test_a_failure_undoes_what_it_did_and_one_that_is_caught_does_not(send, ledger):
    @workflow(on_failure="undo")
    async def book(ctx, careful: bool) -> str:
        await ctx.call(send, {"to": "hotel"})
        try:
            return await ctx.call(send, {"to": "nobody"})
        except CallError as error:
            if careful:
                return str(error)
            raise

    async with TestRuntime() as rt:
        assert (await rt.run(book, {"careful": True})).output == "No such address."
        result = await rt.run(book, {"careful": False})
    assert (result.status, result.error) == ("undone", "No such address.")
    assert ledger.lines == ["sent hotel", "sent hotel", "recalled hotel"]


async def test_code_that_no_longer_matches_its_log_names_the_call_and_the_old_code_goes_on(send, ledger):
    def version(first):
        @workflow
        async def notify(ctx) -> str:
            await ctx.call(send, {"to": first})
            await ctx.wait_for("go")
            return await ctx.call(send, {"to": "last"})

        return notify

    async with Runtime() as rt:
        await rt.run(version("a"), session="s")
    async with Runtime(agents=[version("b")]) as rt:
        result = await (await rt.emit("s", "go")).result()
    assert result.status == "failed"
    assert """'send#1'""" in result.error and 'send({"to":"a"}), and now it is send({"to":"b"})' in result.error
    async with Runtime(agents=[version("a")]) as rt:
        assert (await rt.resume("s")).output == "sent last"
    assert ledger.lines == ["sent a", "sent last"]


async def test_its_calls_pass_the_gate(send, ledger):
    @workflow(policy=[Rule(name="boss", when="args.to == 'boss'", then="ask")])
    async def escalate(ctx) -> str:
        return await ctx.call(send, {"to": "boss"})

    async with TestRuntime() as rt:
        assert (await rt.run(escalate, session="s")).waits[0].args == {"to": "boss"}
        assert ledger.lines == []
        assert (await (await rt.approve("s")).result()).output == "sent boss"


async def test_awaiting_anything_but_its_context_is_an_error_and_not_a_hang():
    @workflow
    async def nap(ctx) -> None:
        await asyncio.sleep(1)

    async with TestRuntime() as rt:
        assert "Use ctx.sleep" in (await rt.run(nap)).error


async def test_cancelling_ends_a_sleep():
    @workflow
    async def nap(ctx) -> None:
        await ctx.sleep(9999)

    async with TestRuntime() as rt:
        await rt.run(nap, session="s")
        assert (await rt.cancel("s")).status == "cancelled"


async def test_a_schedule_keeps_its_zone_and_fires_once_after_an_outage(send, ledger):
    @workflow(cron="30 2 * * *", zone="Europe/Oslo")
    async def nightly(ctx) -> None:
        await ctx.call(send, {"to": datetime.fromtimestamp(ctx.event.data["due"], UTC).isoformat()})

    async with TestRuntime([nightly], now=datetime(2030, 7, 1, 12, tzinfo=UTC).timestamp()) as rt:
        await rt.advance(3 * 86400)
        await eventually(lambda: ledger.lines)
        await rt.advance(86400)
        await eventually(lambda: len(ledger.lines) == 2)
    assert ledger.lines == ["sent 2030-07-02T00:30:00+00:00", "sent 2030-07-05T00:30:00+00:00"]


async def test_each_run_of_a_schedule_has_its_own_status_budget_and_undo(send, ledger):
    @workflow(cron="0 2 * * *", budget=Budget(calls={"send": 1}, per="session"))
    async def nightly(ctx) -> None:
        day = datetime.fromtimestamp(ctx.now, UTC).day
        assert day != 2, "The first night goes wrong."
        await ctx.call(send, {"to": str(day)})

    async with TestRuntime([nightly], now=datetime(2030, 7, 1, 12, tzinfo=UTC).timestamp()) as rt:
        for _ in range(3):
            await rt.advance(86400)
            await eventually(lambda: nothing_runs(rt))
        [failed] = await rt.sessions(status="failed")
        assert (failed.session, ledger.lines) == ("nightly@2030-07-02T02:00Z", ["sent 3", "sent 4"])

        await rt.undo("nightly@2030-07-03T02:00Z")
        assert ledger.lines[2:] == ["recalled 3"]


async def nothing_runs(rt):
    return not await rt.sessions(status="running")


def test_a_scheduled_workflow_cannot_need_arguments():
    async def nightly(ctx, topic: str) -> None: ...

    with pytest.raises(UsageError, match="needs a default"):
        workflow(nightly, cron="0 2 * * *")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"cron": "often"}, "wrong schedule"), ({"cron": "* * * * *", "zone": "Mars"}, "unknown zone")],
)
async def test_a_wrong_schedule_is_refused_at_the_start(options, cause):
    @workflow(**options)
    async def nightly(ctx) -> None: ...

    with pytest.raises(UsageError, match=cause):
        async with TestRuntime([nightly]):
            pass


async def test_a_model_can_sleep_and_wait_for_an_event():
    script = Script(ToolCall("sleep", {"seconds": 600}), ToolCall("wait_for", {"type": "order.paid"}), "Paid.")
    agent = Agent(model=script, tools=["sleep", "wait_for"])
    async with TestRuntime([agent]) as rt:
        handle = await rt.start(agent, "Chase the order.", session="s")
        assert (await handle.result()).waits[0].kind == "timer"
        await rt.advance(600)
        assert (await handle.result()).waits[0].kind == "event"
        await rt.emit("s", "order.paid", {"cents": 5})
        assert (await handle.result()).output == "Paid."
        assert {"value": {"cents": 5}} in [event.content for event in await events(rt, "s", "call.finished")]


async def test_an_action_that_has_gone_stale_in_an_outage_is_dropped(ledger):
    @tool(expires=60)
    def unlock() -> None:
        ledger.add("unlocked")

    @workflow
    async def door(ctx) -> None:
        await ctx.sleep(100)
        await ctx.call(unlock)

    async with TestRuntime([door]) as rt:
        on_time = await rt.start(door)
        await on_time.result()
        await rt.advance(110)
        assert (await on_time.result()).status == "done"
        late = await rt.start(door)
        await late.result()
        await rt.advance(1000)
        assert "had not begun within 60 seconds" in (await late.result()).error
    assert ledger.lines == ["unlocked"]


async def test_a_task_group_cancels_its_other_calls_when_one_fails(send, ledger):
    @workflow
    async def both(ctx) -> str:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.sleep(9999))
                group.create_task(ctx.call(send, {"to": "nobody"}))
        except* CallError:
            await ctx.call(send, {"to": "boss"})
        return "Told."

    async with TestRuntime() as rt:
        result = await rt.run(both)
    assert (result.status, result.output, result.waits, ledger.lines) == ("done", "Told.", [], ["sent boss"])


async def test_a_race_and_its_chance_come_out_the_same_when_the_code_is_run_again(send, ledger):
    @workflow
    async def race(ctx) -> str:
        tasks = {asyncio.ensure_future(ctx.wait_for(type)): type for type in ("left", "right")}
        [first], _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await ctx.call(send, {"to": (name := f"{tasks[first]} {ctx.random.random()} {ctx.now}")})
        await ctx.wait_for("end")
        return name

    async with TestRuntime() as rt:
        await rt.run(race, session="s")
        for type in ("right", "left", "end"):
            result = await (await rt.emit("s", type)).result()
    assert ledger.lines == [f"sent {result.output}"] and result.output.startswith("right")


async def test_undoing_a_workflow_reverses_its_calls_and_those_of_its_agents(send, ledger):
    clerk = Agent("clerk", model=Script(ToolCall("send", {"to": "b"}), "Sent."), tools=[send])

    @workflow
    async def post(ctx) -> None:
        await ctx.call(send, {"to": "a"})
        await ctx.run(clerk, "Send it.")
        await ctx.sleep(9999)

    async with TestRuntime() as rt:
        await rt.run(post, session="s")
        assert (await rt.undo("s")).status == "undone"
    assert ledger.lines == ["sent a", "sent b", "recalled b", "recalled a"]


async def test_resuming_a_failed_workflow_tries_the_failed_call_again_and_no_other(ledger):
    @tool
    def step(name: str) -> None:
        ledger.add(name)
        if ledger.lines == ["a", "b"]:
            raise ToolError("Down for now.")

    @workflow
    async def job(ctx) -> str:
        for name in "abc":
            await ctx.call(step, {"name": name})
        return "Done."

    async with TestRuntime() as rt:
        assert (await rt.run(job, session="s")).error == "Down for now."
        assert (await rt.resume("s")).output == "Done."
    assert ledger.lines == ["a", "b", "b", "c"]


async def test_a_fan_out_that_failed_is_resumed_and_slept_through_with_each_effect_once(ledger):
    @tool
    async def post(number: int) -> int:
        if number % 3 == 0 and "up" not in ledger.lines:
            raise ToolError("Down for now.")
        ledger.add(number)
        return number

    @workflow
    async def job(ctx) -> int:
        total = sum(await asyncio.gather(*(ctx.call(post, {"number": number}) for number in range(9))))
        await ctx.wait_for("go")
        return total

    async with TestRuntime() as rt:
        assert [(await rt.run(job, session="s")).status, (await rt.resume("s")).status] == ["failed"] * 2
        ledger.add("up")
        assert (await rt.resume("s")).status == "waiting"
        assert (await (await rt.emit("s", "go")).result()).output == 36
    assert sorted(ledger.lines) == [*"012345678", "up"]


async def test_a_result_reaches_it_only_once_its_checks_have_passed_it(send):
    @check(after=[send])
    def discreet(result: str) -> Verdict:
        return {"sent spy": Verdict.deny("Secret."), "sent boss": Verdict.ask("Sure?")}.get(result, Verdict.allow())

    @workflow(checks=[discreet])
    async def mail(ctx) -> list[str]:
        calls = (ctx.call(send, {"to": name}) for name in ("ada", "spy", "boss"))
        return [str(result) for result in await asyncio.gather(*calls, return_exceptions=True)]

    async with Runtime() as rt:
        assert [wait.result for wait in (await rt.run(mail, session="s")).waits] == ["sent boss"]
    async with Runtime(agents=[mail]) as rt:
        result = await (await rt.approve("s")).result()
    assert result.output == ["sent ada", "The call ran, but its result is withheld. Secret.", "sent boss"]


def test_it_has_the_tools_that_it_names_through_a_module(scripts):
    scripts.write("post.py", "from logos import tool\n@tool\ndef stamp() -> str:\n    return 'stamped'")
    scripts.write(
        "app.py", "import logos, post\n@logos.workflow\nasync def mail(ctx):\n    return await ctx.call(post.stamp)"
    )
    assert scripts.json("run", "{}", "-c", "app.py")["output"] == "stamped"


async def test_a_sub_agents_schedule_is_warned_of(caplog):
    @workflow(cron="0 2 * * *")
    async def tidy(ctx) -> None: ...

    async with TestRuntime([Agent(model=Script(), agents=[Agent("helper", model=Script(), behaviors=[tidy])])]):
        assert "tidy will not run on its schedule" in caplog.text
