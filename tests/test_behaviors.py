"""Behaviors, and the graph that they fold from the log."""

import os

import pytest
from pydantic import BaseModel
from support import events, eventually

from logos import Agent, Budget, Conflict, Limits, Rule, Runtime, ToolCall, UsageError, behavior, tool
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


async def emit(rt, type, content=None, session="s", **options):
    return await (await rt.emit(session, type, content, **options)).result()


async def ids(rt, session="s", at=None):
    return [item.id for item in await rt.graph(session, at)]


@behavior(on="seen")
async def record(event, ctx):
    ctx.graph.put(event.content["id"], event.content.get("data"), type=event.content.get("type", "thing"))


async def test_a_rule_calls_a_tool_for_the_events_that_its_filter_selects_once_for_each_key(ledger):
    @tool
    def light_on(room: str) -> None:
        ledger.add(room)

    @behavior(on="door.*", where="event.content.dark")
    async def porch(event, ctx):
        await ctx.call(light_on, {"room": event.content["room"]})

    async with Runtime(agents=[Agent("home", behaviors=[porch])]) as rt:
        for key, room, dark in [("1", "a", True), ("1", "a", True), ("2", "b", False), ("3", "c", True)]:
            assert (await emit(rt, "door.opened", {"room": room, "dark": dark}, key=key)).status == "done"
    assert ledger.lines == ["a", "c"]


async def test_events_in_bulk_are_handled_in_order_on_one_state():
    @behavior(on="tick")
    async def count(event, ctx):
        assert ctx.state.get("last", -1) == event.content - 1
        ctx.state["last"] = event.content
        ctx.graph.put(
            "total", {"sum": (total["sum"] if (total := ctx.graph.get("total")) else 0) + event.content}, type="n"
        )

    async with Runtime(agents=[Agent(behaviors=[count])]) as rt:
        result = await (await rt.emit_all("s", "tick", range(2500), keys=map(str, range(2500)))).result()
        await (await rt.emit_all("s", "tick", range(2600), keys=map(str, range(2600)))).result()
        total = (await rt.graph("s")).get("total")
    assert (result.status, total["sum"], total.version) == ("done", sum(range(2600)), 2600)


async def test_an_event_wakes_the_model_only_if_a_behavior_does():
    @behavior(on="alarm")
    async def tell(event, ctx):
        await ctx.send(f"Alarm in {event.content}.")

    async with TestRuntime([Agent(model=Script("On it."), behaviors=[tell])]) as rt:
        assert (await emit(rt, "reading", 3, create=True)).usage.steps == 0
        assert (await emit(rt, "alarm", "the hall")).output == "On it."


async def test_a_message_to_an_unknown_session_is_an_error():
    @behavior(on="alarm")
    async def tell(event, ctx):
        await ctx.send("Hello.", to=event.content)

    desk = Agent("desk", model=Script("Ready.", "Heard."))
    async with TestRuntime([Agent(behaviors=[tell]), desk]) as rt:
        await rt.run(desk, "Stand by.", session="desk")
        assert "no session named 'dsek'" in (await emit(rt, "alarm", "dsek")).error
        assert (await emit(rt, "alarm", "desk")).status == "done"
        assert (await rt.resume("desk")).output == "Heard."


async def test_a_named_timer_is_replaced_and_fires_once(ledger):
    @behavior(on="motion")
    async def extend(event, ctx):
        ctx.timer("off", 300, event.content)

    @behavior(timer="off")
    async def switch_off(event, ctx):
        ctx.emit("light.off", event.content)

    async with TestRuntime([Agent(behaviors=[extend, switch_off])]) as rt:
        for number in (1, 2):
            await emit(rt, "motion", number)
            await rt.advance(200)
        assert await events(rt, "s", "light.off") == []
        await rt.advance(200)
        assert [event.content for event in await eventually(lambda: events(rt, "s", "light.off"))] == [2]


async def test_a_shape_fires_when_it_appears_and_a_relation_when_an_end_changes():
    @behavior(shape=["claim", "contradicts", "claim"], where="match[0].data.sure")
    async def dispute(event, ctx):
        ctx.emit("dispute", [item.id for item in ctx.match])

    @behavior(relation="contradicts")
    async def review(event, ctx):
        ctx.emit("review", event.data["id"])

    async with TestRuntime([agent := Agent(behaviors=[dispute, review])]) as rt:
        await emit(rt, "begin", agent=agent, create=True)
        claims = [{"id": id, "type": "claim", "data": {"sure": False}} for id in "ab"]
        await rt.patch("s", *claims, {"type": "contradicts", "source": "a", "target": "b"})
        for data in ({"sure": True}, {"note": "again"}):
            await rt.patch("s", {"id": "a", "data": data})
            await rt.resume("s")
        assert [event.content for event in await events(rt, "s", "dispute")] == [["a", "a -contradicts-> b", "b"]]
        assert [event.content for event in await events(rt, "s", "review")] == ["a", "a"]


async def test_the_graph_is_versioned_queried_and_read_as_of_any_event():
    async with TestRuntime() as rt:
        people = [{"id": id, "type": "person", "data": {"age": age}} for id, age in [("a", 1), ("b", 2), ("c", 2)]]
        knows = [{"type": "knows", "source": source, "target": target} for source, target in ["ab", "bc"]]
        await rt.patch("s", *people, *knows)
        before, graph = (await rt.get("s")).seq, await rt.graph("s")
        assert [item.id for item in graph.objects("person", age=2)] == ["b", "c"]
        assert [item.id for item in graph.around("a").objects()] == ["a", "b"]
        assert [(p[0].id, p[-1].id) for p in graph.paths("person", "knows", "*", "knows", "person")] == [("a", "c")]
        with pytest.raises(Conflict, match="b is at version 1, and the patch expected version 5"):
            await rt.patch("s", {"id": "a", "remove": True}, {"id": "b", "data": {"age": 3}, "version": 5})
        await rt.patch("s", {"id": "b", "remove": True, "version": 1})
        assert await ids(rt) == ["a", "c"]
        assert len(await ids(rt, at=before)) == 5


async def test_a_schema_refuses_what_does_not_fit():
    class Room(BaseModel):
        seats: int

    async with TestRuntime([Agent(behaviors=[record], schemas=[Room])]) as rt:
        assert (await emit(rt, "seen", {"id": "a", "type": "Room", "data": {"seats": 3}})).status == "done"
        assert "seats" in (await emit(rt, "seen", {"id": "b", "type": "Room", "data": {"seats": "few"}})).error
        assert await ids(rt) == ["a"]


async def test_a_behavior_that_writes_and_then_raises_leaves_nothing_and_stops_no_other():
    @behavior(on="seen")
    async def broken(event, ctx):
        ctx.graph.put("half", type="thing")
        ctx.emit("half")
        raise ValueError("halfway")

    async with TestRuntime([Agent(behaviors=[broken, record])]) as rt:
        result = await emit(rt, "seen", {"id": "whole"})
        assert (result.status, result.error) == ("failed", "ValueError: halfway")
        assert (await ids(rt), await events(rt, "s", "half")) == (["whole"], [])


async def test_policy_forbids_and_gates_what_a_behavior_writes():
    policy = [
        Rule(
            name="no secrets", when="tool == 'graph_patch' && args.changes.exists(c, c.type == 'secret')", then="deny"
        ),
        Rule(name="memos", when="tool == 'graph_patch' && args.changes.exists(c, c.type == 'memo')", then="ask"),
    ]
    async with TestRuntime([Agent(behaviors=[record], policy=policy)]) as rt:
        assert "no secrets" in (await emit(rt, "seen", {"id": "x", "type": "secret"})).error
        assert (await emit(rt, "seen", {"id": "m", "type": "memo"})).waits[0].kind == "approval"
        await emit(rt, "seen", {"id": "t"})
        assert await ids(rt) == ["t"]
        assert (await (await rt.approve("s")).result()).status == "done"
        assert await ids(rt) == ["m", "t"]


async def test_what_was_spent_is_still_spent_after_a_restart():
    agent = Agent(behaviors=[record], budget=Budget(calls={"graph_patch": 2}, per="session"))
    statuses = []
    for id in "abc":
        async with Runtime(agents=[agent]) as rt:
            statuses.append((await emit(rt, "seen", {"id": id})).status)
    assert statuses == ["done", "done", "waiting"]


@pytest.mark.parametrize(("mended", "ran"), [("!= null && event.content.n > 1", []), ("== null", ["a"])])
async def test_resuming_does_not_get_round_a_filter_that_could_not_be_evaluated(mended, ran):
    def agent(test):
        @behavior(on="seen", where=f"event.content.n {test}")
        async def note(event, ctx):
            ctx.graph.put("a", type="thing")

        return Agent("noter", behaviors=[note])

    async with Runtime(agents=[agent("> 1")]) as rt:
        assert (await emit(rt, "seen", {"n": None})).status == "failed"
        assert "could not be evaluated" in (await rt.resume("s")).error
        assert await ids(rt) == []
    async with Runtime(agents=[agent(mended)]) as rt:
        assert (await rt.resume("s")).status == "done"
        assert await ids(rt) == ran
        assert (await rt.history.replay("s")).identical


async def test_a_cascade_is_stopped():
    @behavior(on="ping")
    async def echo(event, ctx):
        ctx.emit("ping")

    async with TestRuntime([Agent(behaviors=[echo], limits=Limits(cascade=4))]) as rt:
        assert "Stopped a cascade" in (await emit(rt, "ping")).error
        assert len(await events(rt, "s", "ping")) == 5


async def test_promoting_merges_three_ways_or_not_at_all():
    async def fork(name, *changes):
        await (await rt.fork("s", base, session=name)).result()
        await rt.patch(name, *changes)

    async with TestRuntime() as rt:
        await rt.patch("s", {"id": "a", "type": "t", "data": {"x": 1, "y": 1}})
        base = (await rt.get("s")).seq
        await rt.patch("s", {"id": "a", "data": {"x": 2}})
        await fork("clash", {"id": "new", "type": "t"}, {"id": "a", "data": {"x": 3}})
        await fork(
            "fine", {"id": "a", "data": {"y": 3}}, {"id": "b", "type": "t"}, {"type": "r", "source": "a", "target": "b"}
        )
        with pytest.raises(Conflict, match=r"Nothing was promoted.*a: Both sides"):
            await rt.promote("clash")
        assert len(await rt.promote("fine", dry_run=True)) == 3
        assert await ids(rt) == ["a"]
        await rt.promote("fine")
        assert (await ids(rt), (await rt.graph("s")).get("a").data) == (["a", "b", "a -r-> b"], {"x": 2, "y": 3})
        assert await rt.promote("fine") == []


@pytest.mark.parametrize(
    ("options", "cause"), [({"on": "call.started"}, "cannot react"), ({"on": "a", "where": "1 +"}, "filter of wrong")]
)
async def test_a_wrong_selector_is_refused_at_the_start(options, cause):
    @behavior(**options)
    async def wrong(event, ctx): ...

    with pytest.raises(UsageError, match=cause):
        async with TestRuntime([Agent(behaviors=[wrong])]):
            pass


def test_a_death_inside_the_first_of_two_behaviors_loses_neither_and_repeats_nothing(scripts, ledger):
    scripts.write(
        "both.py",
        """
        import os, signal
        from logos import Agent, behavior, tool

        @tool
        def note(text: str) -> None:
            with open("ledger", "a") as file:
                file.write(f"{text}\\n")

        @behavior(on="go", isolation="inline")
        async def first(event, ctx):
            ctx.graph.put("before", type="t")
            await ctx.call(note, {"text": "first"})
            if "DIE" in os.environ:
                os.kill(os.getpid(), signal.SIGKILL)
            ctx.graph.put("after", type="t")

        @behavior(on="go")
        async def second(event, ctx):
            await ctx.call(note, {"text": "second"})

        agent = Agent(behaviors=[first, second])
    """,
    )
    assert scripts.logos("emit", "s", "go", "-c", "both.py", env=os.environ | {"DIE": "1"}).returncode == -9
    assert scripts.json("graph", "s")["objects"] == []
    assert scripts.json("resume", "s")["status"] == "done"
    assert [item["id"] for item in scripts.json("graph", "s")["objects"]] == ["after", "before"]
    assert ledger.lines == ["first", "second"]


async def test_an_event_that_kills_its_behaviors_process_fails_alone():
    @behavior(on="n", isolation="process")
    async def fragile(event, ctx):
        if event.content == 5:
            os._exit(1)
        ctx.graph.put(str(event.content), type="n")

    async with Runtime(agents=[Agent(behaviors=[fragile])]) as rt:
        result = await (await rt.emit_all("s", "n", range(9))).result()
        assert (result.status, "".join(await ids(rt))) == ("failed", "01234678")


async def test_a_model_sees_the_part_of_the_graph_that_it_asks_for_and_patches_it_at_a_version():
    stale = ToolCall("graph_patch", {"changes": [{"id": "a", "data": {"x": 1}, "version": 7}]})
    fresh = ToolCall("graph_patch", {"changes": [{"id": "a", "data": {"x": 2}, "version": 1}]})
    agent = Agent(model=Script(ToolCall("graph_view", {"around": "a"}), stale, fresh, "Done."), tools=["graph"])
    async with TestRuntime() as rt:
        await rt.patch("s", *({"id": id, "type": "t"} for id in "abc"), {"type": "r", "source": "b", "target": "a"})
        await rt.run(agent, "Go.", session="s")
        seen, refused, _ = [e for e in await events(rt, "s", "call.finished") if e.data["kind"] == "tool"]
        assert [item["id"] for item in seen.content["value"]["items"]] == ["a", "b", "b -r-> a"]
        assert (refused.data["status"], (await rt.graph("s")).get("a").data) == ("conflict", {"x": 2})


async def test_a_sessions_first_agent_reacts_to_the_events_that_came_before_it():
    async with TestRuntime() as rt:
        await emit(rt, "seen", {"id": "early"}, create=True)
        await emit(rt, "seen", {"id": "late"}, agent=Agent(behaviors=[record]))
        await emit(rt, "other", agent=Agent("next", behaviors=[record]))
        assert (await ids(rt), len(await events(rt, "s", "flow.ended"))) == (["early", "late"], 2)


async def test_later_events_wait_behind_a_call_in_doubt(ledger):
    @tool
    def switch_on() -> None:
        ledger.add("on")

    @behavior(on="motion")
    async def lights(event, ctx):
        if not ctx.state.get("on"):
            await ctx.call(switch_on)
            ctx.state["on"] = True

    async with TestRuntime([Agent(behaviors=[lights])]) as rt:
        rt.crash(after=switch_on)
        assert [wait.kind for wait in (await (await rt.emit_all("s", "motion", range(3))).result()).waits] == ["doubt"]
        assert (await (await rt.settle("s", done=None)).result()).status == "done"
    assert ledger.lines == ["on"]


async def test_a_patch_repeated_with_its_key_is_made_once_and_says_when_its_answer_is_erased():
    async with Runtime() as rt:
        for _ in range(2):
            assert await rt.patch("s", {"id": "a", "type": "t", "version": 0}, key="k") == {"a": 1}
        await rt.history.erase("s")
        with pytest.raises(UsageError, match="has been erased"):
            await rt.patch("s", {"id": "a", "type": "t", "version": 0}, key="k")
