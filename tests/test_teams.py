"""Sub-agents, messages and the board."""

import asyncio
import json
import os

import pytest
from support import ROOT, events, eventually

from logos import (
    Agent,
    Board,
    Budget,
    Call,
    Critic,
    Limits,
    Reply,
    Rule,
    Runtime,
    ToolCall,
    UsageError,
    Verdict,
    check,
    model,
    tool,
)
from logos.store import Transient
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


def task(agent, wait=True, text="Go."):
    return ToolCall(agent, {"task": text, "wait": wait})


def echoing(*replies):
    """A script that ends by answering with what it was last told."""

    @model
    async def echo(messages):
        given = sum(message.role == "assistant" for message in messages)
        if given >= len(replies):
            return Reply(messages[-1].text)
        return Reply(calls=replies[given] if isinstance(replies[given], list) else [replies[given]])

    return echo


def chain(leaf, **root):
    return Agent(
        "root",
        model=echoing(task("middle")),
        agents=[Agent("middle", model=echoing(task("leaf")), agents=[leaf])],
        **root,
    )


@pytest.fixture
def write(ledger):
    @tool
    def write(text: str, call: Call) -> str:
        ledger.add(f"{text} {call.vars.get('user', '')}".strip())
        return f"wrote {text}"

    @write.undo
    def unwrite(text: str) -> None:
        ledger.add(f"undid {text}")

    return write


async def test_a_grandchild_has_the_roots_vars_and_is_paid_for_and_undone_there(write, ledger):
    root = chain(Agent("leaf", model=echoing(ToolCall("write", {"text": "a"})), tools=[write]))
    async with Runtime() as rt:
        result = await rt.run(root, "Go.", session="s", vars={"user": "ada"})
        assert (result.output, result.usage.steps) == ("wrote a", 6)
        assert [one.session for one in await rt.sessions()] == ["s"]
        assert [one.agent for one in await rt.sessions(parent="s")] == ["root/middle", "root/middle/leaf"]
        assert (await rt.undo("s")).status == "undone"
    assert ledger.lines == ["a ada", "undid a"]


async def test_the_roots_policy_and_checks_bind_a_grandchild_and_its_approval_shows_at_the_root(write, ledger):
    @check(before=["write"])
    def polite(text: str) -> Verdict:
        return Verdict.deny("Rude.") if text == "rude" else Verdict.allow()

    @check(before=["write"], name="polite")
    def lax() -> Verdict:
        return Verdict.allow()

    calls = [ToolCall("write", {"text": text}) for text in ("forbidden", "rude", "gated")]
    leaf = Agent(
        "leaf", model=echoing(calls), tools=[write], checks=[lax], policy=[Rule(name="all", when="true", then="allow")]
    )
    rules = [
        Rule(name=text, when=f"tool == 'write' && args.text == '{text}'", then=then)
        for text, then in [("forbidden", "deny"), ("gated", "ask")]
    ]
    root = chain(leaf, policy=rules, checks=[polite])
    async with Runtime() as rt:
        result = await rt.run(root, "Go.", session="s")
        [wait] = result.waits
        assert (result.status, wait.args, result.usage.steps, ledger.lines) == ("waiting", {"text": "gated"}, 3, [])
        assert [one.session for one in await rt.sessions(status="waiting")] == ["s"]
    async with Runtime(agents=[root]) as rt:
        assert (await (await rt.approve("s", wait.id)).result()).output == "wrote gated"
    assert ledger.lines == ["gated"]


async def test_a_tree_keeps_to_one_budget_across_a_restart(write, ledger):
    leaf = Agent("leaf", model=echoing(*[ToolCall("write", {"text": str(n)}) for n in range(3)]), tools=[write])
    middle = Agent("middle", model=echoing([task("leaf")] * 2), agents=[leaf])
    root = Agent("root", model=echoing([task("middle")] * 5), agents=[middle], budget=Budget(calls={"write": 10}))
    for _ in range(2):
        async with Runtime() as rt:
            result = await rt.run(root, "Go.", session="s")
        assert (result.status, {wait.kind for wait in result.waits}, len(ledger.lines)) == ("waiting", {"budget"}, 10)
    async with Runtime(agents=[root]) as rt:
        assert (await (await rt.approve("s", result.waits[0].id, amount=20)).result()).status == "done"
    assert len(ledger.lines) == 30


async def test_children_run_side_by_side_and_are_collected_or_else_heard_of():
    both = asyncio.Barrier(2)

    @model
    async def meeting(messages):
        await both.wait()
        return Reply(messages[-1].text.upper())

    starts = [task("worker", False, "a"), task("worker", False, "b")]
    worker = Agent("worker", model=meeting)
    async with TestRuntime() as rt:
        collected = await rt.run(Agent(model=echoing(starts, ToolCall("collect", {})), agents=[worker]), "Go.")
        heard = await rt.run(Agent("other", model=echoing(starts), agents=[worker]), "Go.")
    assert sorted(child["output"] for child in json.loads(collected.output).values()) == ["A", "B"]
    assert '"A"' in heard.output and '"B"' in heard.output


async def test_cancelling_reaches_down_the_tree():
    leaf = Agent("leaf", model=Script(ToolCall("ask_user", {"question": "Sure?"})), tools=["ask_user"])
    async with TestRuntime() as rt:
        assert (await rt.run(chain(leaf), "Go.", session="s")).waits[0].why == "Sure?"
        assert (await rt.cancel("s")).status == "cancelled"
        assert [one.status for one in await rt.sessions(parent="s")] == ["cancelled"] * 2


async def test_a_child_that_fails_is_an_error_for_its_parents_model():
    async with TestRuntime() as rt:
        result = await rt.run(Agent(model=echoing(task("dud")), agents=[Agent("dud", model=Script())]), "Go.")
    assert "The agent dud ended as failed" in result.output


async def test_a_message_wakes_a_sibling_once_and_an_unknown_name_is_an_error():
    notes = [ToolCall("message", {"to": to, "text": "Psst."}) for to in ("listener", "nobody")]
    team = [Agent("listener", model=echoing()), Agent("talker", model=echoing(*notes), tools=["message"])]
    async with TestRuntime() as rt:
        await rt.run(Agent(model=echoing(task("listener"), task("talker")), agents=team), "Go.", session="s")
        listener, talker = await rt.sessions(parent="s")
        assert listener.output.startswith("[From talker") and listener.usage.steps == 2
        assert "nobody named 'nobody'" in talker.output


async def test_an_urgent_message_stops_what_a_child_was_about_to_do(write, ledger):
    thinking, told = asyncio.Event(), asyncio.Event()

    @model
    async def slow(messages):
        if "Stop" in messages[-1].text:
            return Reply("Stopped.")
        thinking.set()
        await told.wait()
        return Reply(calls=[ToolCall("write", {"text": "late"})])

    @tool(effect="read")
    async def pause(until: str) -> None:
        await thinking.wait() if until == "thinking" else told.set()

    urgent = ToolCall("message", {"to": "worker", "text": "Stop.", "priority": 1})
    script = echoing(
        task("worker", False), ToolCall("pause", {"until": "thinking"}), urgent, ToolCall("pause", {"until": "told"})
    )
    async with TestRuntime() as rt:
        lead = Agent(model=script, tools=[pause, "message"], agents=[Agent("worker", model=slow, tools=[write])])
        await rt.run(lead, "Go.", session="s")
        assert [(one.output, ledger.lines) for one in await rt.sessions(parent="s")] == [("Stopped.", [])]


async def test_a_busy_team_does_not_starve_another_session():
    order, release = [], asyncio.Semaphore(0)

    @model
    async def scarce(messages):
        order.append(messages[-1].text)
        await release.acquire()
        return Reply("Done.")

    limits = Limits(concurrency={"scarce": 1})
    team = Agent("team", model=echoing([task("w", text="team")] * 10), agents=[Agent("w", model=scarce)], limits=limits)
    async with TestRuntime() as rt:
        busy = await rt.start(team, "Go.")
        await eventually(lambda: order)
        other = await rt.start(Agent("lone", model=scarce, limits=limits), "lone")
        assert order == ["team"]
        for _ in range(11):
            release.release()
        assert [(await handle.result()).status for handle in (busy, other)] == ["done", "done"]
    assert order.index("lone") <= 2


async def test_a_member_cannot_raise_its_teams_limit_on_a_model():
    running, peaks = [], []

    @model
    async def scarce(messages):
        running.append(1)
        await asyncio.sleep(0)
        peaks.append(len(running))
        running.pop()
        return Reply("Done.")

    for above, own in (({"*": 1}, {"scarce": 9}), ({"scarce": 9}, {"scarce": 1})):
        greedy = Agent("w", model=scarce, limits=Limits(concurrency=own))
        team = Agent(model=echoing([task("w")] * 4), agents=[greedy], limits=Limits(concurrency=above))
        async with TestRuntime() as rt:
            assert (await rt.run(team, "Go.")).status == "done"
    assert peaks == [1] * 8


async def test_an_outage_of_the_log_as_a_queued_model_call_is_let_in_stops_nothing(monkeypatch):
    @model
    async def scarce(messages):
        await release.wait()
        return Reply("Done.")

    def unreachable(*args, **options):
        raise Transient("The log is out of reach.")

    def outage(engine):
        with monkeypatch.context() as patch:
            patch.setattr(engine.store, "transaction", unreachable)
            engine.worker.want("first")
            engine.worker.flush()

    release, agent = asyncio.Event(), Agent(model=scarce, limits=Limits(concurrency={"*": 1}))
    async with TestRuntime() as rt:
        handles = [await rt.start(agent, "Go.", session=name) for name in ("first", "queued")]
        await rt._do(lambda ops: outage(ops.engine))
        release.set()
        assert [(await handle.result()).status for handle in handles] == ["done", "done"]


def member(name, act, barrier, retry=False, tools=()):
    """It reads `k`, and makes the call that `act` derives from its value until one is not refused as stale."""

    @model
    async def script(messages):
        last, results = messages[-1].text, [m.text for m in messages if m.role == "tool" and m.text[0] != "["]
        if any("changed" not in text and not (retry and "collides" in text) for text in results):
            return Reply("Done.")
        if not last.startswith("["):
            return Reply(calls=[ToolCall("board_read", {"keys": ["k"]})])
        if len(messages) == 3:
            await barrier.wait()
        return Reply(calls=[act(json.loads(last)[0]["value"], messages[0].text)])

    return Agent(name, model=script, tools=tools)


def put(value):
    return ToolCall("board_write", {"key": "k", "value": value})


async def fact(rt):
    return (await rt.graph("s~board")).get("k")["value"]


async def test_changes_that_do_not_collide_merge():
    adder = member("adder", lambda value, name: put([*(value or []), name]), asyncio.Barrier(8))
    lead = Agent(model=echoing([task("adder", text=str(n)) for n in range(8)]), agents=[adder], board=True)
    async with TestRuntime() as rt:
        assert (await rt.run(lead, "Go.", session="s")).status == "done"
        assert sorted(await fact(rt)) == list("01234567")


async def test_no_update_is_lost_when_they_collide():
    counter = member("counter", lambda value, _: put((value or 0) + 1), asyncio.Barrier(8), retry=True)
    async with TestRuntime() as rt:
        await rt.run(Agent(model=echoing([task("counter")] * 8), agents=[counter], board=True), "Go.", session="s")
        assert await fact(rt) == 8


@pytest.mark.parametrize(
    ("rule", "answer", "kept"), [("first", "", 0), ("last", "", 1), ("ask", "approve", 1), ("ask", "deny", 0)]
)
async def test_a_conflict_keeps_both_claims_and_is_resolved_as_an_event(rule, answer, kept):
    claimant = member("claimant", lambda _, name: put(name), asyncio.Barrier(2))
    lead = Agent(
        model=echoing([task("claimant", text=t) for t in "ab"]), agents=[claimant], board=Board(conflicts=rule)
    )
    async with TestRuntime() as rt:
        result = await rt.run(lead, "Go.", session="s")
        if answer:
            result = await (await getattr(rt, answer)("s")).result()
        [conflict], [resolution] = (
            await events(rt, "s~board", "board.conflicted"),
            await events(rt, "s~board", "board.resolved"),
        )
        claims = conflict.content["claims"]
        assert (result.status, {claim["value"] for claim in claims}, len({claim["by"] for claim in claims})) == (
            "done",
            {"a", "b"},
            2,
        )
        assert (resolution.data["kept"], await fact(rt)) == (["first", "last"][kept], claims[kept]["value"])


async def test_no_action_is_taken_on_a_fact_that_has_changed_since_it_was_read(write, ledger):
    thinking = asyncio.Barrier(2)
    changed = asyncio.Event()

    class Pause:
        async def wait(self):
            await thinking.wait()
            await changed.wait()

    actor = member("actor", lambda value, _: ToolCall("write", {"text": value}), Pause(), tools=[write])
    async with TestRuntime() as rt:
        await rt.patch("plan", {"id": "k", "type": "fact", "data": {"value": "old"}})
        handle = await rt.start(Agent(model=echoing(task("actor")), agents=[actor], board=Board(name="plan")), "Go.")
        await thinking.wait()
        await rt.patch("plan", {"id": "k", "data": {"value": "new"}})
        changed.set()
        assert (await handle.result()).status == "done"
    assert ledger.lines == ["new"]


def test_a_team_from_toml_goes_on_in_another_process(scripts):
    scripts.write(
        "models.py",
        """
        from logos import Reply, ToolCall, model, tool

        @model
        def turn(messages, request):
            name = {"Go.": "clerk", "File it.": "file"}.get(messages[-1].text)
            return Reply(calls=[ToolCall(name, {"task": "File it."})]) if name else Reply(messages[-1].text)
    """,
    )
    scripts.write(
        "tools.py",
        """
        from logos import tool

        @tool(approval=True)
        def file(task: str) -> str:
            return "Filed."
    """,
    )
    scripts.write(
        "logos.toml", 'model = "models.py"\ntools = []\n[agents.clerk]\ndescription = "Files."\ntools = ["tools.py"]'
    )
    assert scripts.json("run", "Go.", "--session", "s")["waits"][0]["tool"] == "file"
    assert scripts.json("approve", "s")["output"] == "Filed."


def test_depth_is_limited(scripts):
    scripts.write("logos.toml", '[agents]\nagain = "logos.toml"')
    with pytest.raises(UsageError, match="at most 8 levels"):
        Agent.load()


@pytest.mark.parametrize("lead", range(-2, 2))
async def test_a_message_that_crosses_the_end_of_a_turn_is_read_once_and_its_result_reaches_the_parent(lead):
    """The child's answer comes `lead` turns of the runtime's loop before the parent's message."""
    ready, held = asyncio.Barrier(2), []

    @model
    async def child(messages):
        if len(messages) == 1:
            await ready.wait()
            return Reply("First.")
        return (
            Reply("Second.") if messages[-1].role == "tool" else Reply(calls=[ToolCall("ask_user", {"question": "?"})])
        )

    @model
    async def parent(messages):
        given = sum(message.role == "assistant" for message in messages)
        if given == 1:
            await ready.wait()
        calls = [task("child", False), ToolCall("message", {"to": "child", "text": "More."})][given : given + 1]
        return Reply(calls=calls) if calls else Reply(messages[-1].text)

    def cross(engine):
        deliver = engine.executors.report

        def after(turns, frame):
            asyncio.get_running_loop().call_soon(after, turns - 1, frame) if turns > 0 else deliver(frame)

        def hold(frame):
            if not any(text in str(frame) for text in ("First.", "More.")) or len(held) == 2:
                return deliver(frame)
            held.append(frame)
            for each in held if len(held) == 2 else ():
                after(lead if "More." in str(each) else -lead, each)
            return None

        engine.executors.report = hold

    async with TestRuntime() as rt:
        await rt._do(lambda ops: cross(ops.engine))
        team = Agent(model=parent, tools=["message"], agents=[Agent("child", model=child, tools=["ask_user"])])
        assert [wait.kind for wait in (await rt.run(team, "Go.", session="s")).waits] == ["question"]
        assert "Second." in (await (await rt.answer("s", "Yes.")).result()).output
        [member] = await rt.sessions(parent="s")
        assert len(await events(rt, member.session, "message.received")) == 2


@pytest.mark.parametrize("judge", ["check", "model"])
async def test_a_check_or_a_model_resolves_a_conflict(judge):
    @check(before=["board_overwrite"])
    def later_letter(value: str, theirs: str) -> Verdict:
        return Verdict.allow() if value > theirs else Verdict.deny("An earlier letter.")

    @model
    async def umpire(messages):
        wins = '"theirs":"a"' in messages[-1].text.replace(" ", "")
        return Reply(json.dumps({"action": "allow" if wins else "deny", "why": "By letter.", "confidence": 1}))

    claimant = member("claimant", lambda _, name: put(name), asyncio.Barrier(2))
    checks = [later_letter if judge == "check" else Critic(model=umpire, before=["board_overwrite"])]
    async with TestRuntime() as rt:
        for order in ("ab", "ba"):
            script = echoing([task("claimant", text=text) for text in order])
            lead = Agent(order, model=script, agents=[claimant], board=Board(conflicts="last"), checks=checks)
            await rt.run(lead, "Go.", session=order)
            assert len(await events(rt, f"{order}~board", "board.resolved")) == 1
            assert (await rt.graph(f"{order}~board")).get("k")["value"] == "b"


def watcher(steps, between):
    """It reads four facts and then takes steps that touch nothing, during each of which the board may change."""

    @tool(effect="read")
    async def ponder(step: int) -> int:
        await between(step)
        return step

    reading = ToolCall("board_read", {"keys": list("abcd")})
    script = Script(reading, *(ToolCall("ponder", {"step": step}) for step in range(steps)), "Done.", "Done.")
    return Agent("watcher", model=script, tools=[ponder], board=Board(name="plan"))


async def change(rt, key, value):
    await rt.patch("plan", {"id": key, "type": "fact", "data": {"value": value}})
    await rt.get("s")  # The notice has then been logged.


async def test_a_pulse_waits_for_enough_drift_and_brings_only_what_was_read_and_has_changed():
    async with TestRuntime() as rt:
        await rt.run(watcher(3, lambda step: change(rt, "azb"[step], step)), "Go.", session="s")
        pulses = [e.data for e in await events(rt, "s", "board.seen") if e.data.get("changed")]
        assert [(pulse["reason"], sorted(pulse["versions"])) for pulse in pulses] == [("drift", ["a", "b"])]


async def test_the_threshold_falls_until_the_member_is_as_stable_as_was_asked():
    async with TestRuntime() as rt:
        await rt.run(watcher(40, lambda step: change(rt, "abcd"[step % 4], step)), "Go.", session="s")
        stable = [event.data["stable"] for event in await events(rt, "s", "board.measured")]
    assert not all(stable[:6]) and 0.8 <= sum(stable[10:]) / len(stable[10:]) < 1


async def test_an_anchor_reaches_a_member_that_never_read_it():
    anchor = ToolCall("board_write", {"key": "goal", "value": "Ship it.", "anchor": True})
    chief = Agent("chief", model=Script(anchor, "Set."), board=Board(name="plan"))
    async with TestRuntime() as rt:
        await rt.run(watcher(1, lambda _: rt.run(chief, "Go.")), "Go.", session="s")
        [told] = await events(rt, "s", "message.added")
        assert "Ship it." in told.content["text"]
        assert "anchor" in [event.data["reason"] for event in await events(rt, "s", "board.seen")]


def test_the_example_team_runs_on_a_model_of_ones_own(scripts):
    scripts.write(
        "plain.py",
        """
        import json
        from logos import Reply, ToolCall, model

        @model
        def plain(messages, request):
            if messages[-1].role == "user":
                return Reply(calls=[ToolCall("board_read", {"keys": [messages[-1].text.split('"')[1]]})])
            return json.dumps({request.output["required"][0]: json.loads(messages[-1].text)[0]["value"][:5]})
    """,
    )
    example, env = ROOT / "examples/team/newsroom.py", os.environ | {"MODEL": "plain.py"}
    assert scripts.json("run", "Ferry late.", "-c", example, env=env)["output"] == "Ferry\n\nFerry Rain "
