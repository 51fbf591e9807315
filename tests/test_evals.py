"""Feedback, and evaluations: what they report, and that nothing in one ever happens."""

import asyncio
import json
import math
import random
import sys
from pathlib import Path

import pytest
from support import ROOT, events, kill_tree, until

from logos import (
    MCP,
    Agent,
    Board,
    Budget,
    Critic,
    LogosError,
    Paging,
    Reply,
    Rule,
    Runtime,
    ToolCall,
    UsageError,
    Verdict,
    Waits,
    behavior,
    check,
    model,
    tool,
    workflow,
)
from logos.evals import report, statistics
from logos.events.event import Delivery, Input
from logos.testing import Script, TestRuntime, assert_passes

pytestmark = pytest.mark.anyio

done = []  # What really ran.


@pytest.fixture(autouse=True)
def nothing_done():
    done.clear()


@tool(effect="read")
def price(order: str) -> int:
    done.append(f"price {order}")
    return 1200


@tool
def refund(order: str, cents: int, note: str = "") -> str:
    done.append(f"refund {order} {cents}")
    return f"Refund {len(done)}."


@refund.undo
def charge_again(order: str):
    done.append(f"undo {order}")


@refund.probe
def find_refund(order: str):
    done.append("probe")


@tool
def email(to: str) -> str:
    done.append("email")
    return "Sent."


@email.rehearse
def preview(to: str) -> str:
    return f"It would go to {to}."


def tell(wait: dict):
    done.append("notified")


def pay(cents=1200, order="A7", **more):
    return ToolCall("refund", {"order": order, "cents": cents, **more})


def clerk(*replies, **options):
    return Agent("clerk", **{"model": Script(*replies), "tools": [price, refund, email], **options})


LOOK = ToolCall("price", {"order": "A7"})
LARGE = Rule(name="large", when="tool == 'refund' && args.cents > 5000", then="ask")


def only_run(found):
    [case] = found.cases
    return case.runs[-1][0]


async def results(rt, session):
    return [
        (e.data["name"], e.content.get("value"))
        for e in await events(rt, session, "call.finished")
        if e.data["kind"] == "tool"
    ]


async def test_feedback_is_an_event_that_wakes_nothing_and_breaks_no_replay_fork_or_undo(any_log, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-very-secret")
    agent = clerk(pay(), "Done.", pay(9000), "No.", policy=[LARGE], secrets=["SHOP_KEY"], waits=Waits(expire=3600))
    async with Runtime() as rt:
        await rt.run(agent, "Refund A7.", session="s")
        await (await rt.send("s", "And more.")).result()
    async with Runtime() as rt:  # It lacks the agent, and the session is waiting.
        before = await rt.get("s")
        for _ in range(2):
            await rt.feedback("s", 0.25, label="rude", correction="Sorry. sk-very-secret", turn=1, by="ada", key="k")
        after = await rt.get("s")
        assert (after.seq, after.status, after.waits, after.usage) == (
            before.seq + 1,
            "waiting",
            before.waits,
            before.usage,
        )
        assert (await rt.history.replay("s", agent)).identical
        await (await rt.deny("s", by="bob", note="Too much.", agent=agent)).result()
        await rt.feedback("s", 1)
        await (await rt.fork("s", session="f", agent=agent)).result()
        await rt.emit("s", "feedback", {"mine": True})
        assert (await rt.undo("s")).status == "undone" and done == ["refund A7 1200", "undo A7"]
        assert (await rt.history.replay("s", agent)).identical and (await rt.history.verify()).ok

        assert [
            (one.kind, one.turn, one.score, one.correction, one.by, one.args) for one in await rt.history.feedback()
        ] == [
            ("given", 1, 0.25, "Sorry. [secret:SHOP_KEY]", "ada", None),
            ("denied", 2, 0, None, "bob", pay(9000).args),
            ("given", None, 1, None, None, None),
            ("undone", None, 0, None, None, pay().args),
        ]
        await rt.history.erase("s", match="Sorry")
        assert [one.kind for one in await rt.history.feedback("s")] == ["denied", "given", "undone"]
        for wrong in ({"score": 5}, {"score": math.nan}, {"score": "1"}, {}, {"score": 1, "turn": 3}, {"label": ""}):
            with pytest.raises(UsageError):
                await rt.feedback("s", **wrong)


async def test_feedback_during_a_turn_changes_nothing_and_replays_after_a_wait_is_overdue():
    release = asyncio.Event()

    async def slow(messages):
        await release.wait()
        return Reply(calls=[pay(9000)])

    agent = clerk(model=slow, policy=[LARGE], waits=Waits(expire=60))
    async with TestRuntime() as rt:
        handle = await rt.start(agent, "Hello.", session="s")
        await rt.feedback("s", label="slow")
        release.set()
        assert (await handle.result()).usage.steps == 1
        await rt._do(lambda sessions: sessions.engine.worker.watched.clear())  # As if the process had gone.
        rt.now += 61
        await rt.feedback("s", 0)
        assert (await rt.get("s")).status == "waiting" and (await rt.history.replay("s", agent)).identical


async def test_wording_passes_and_a_changed_write_is_reported_with_where_it_parted(any_log):
    async with Runtime() as rt:
        await rt.run(clerk("Which?", LOOK, pay(), "Done."), "A refund.", session="s")
        await (await rt.send("s", "A7.")).result()
        done.clear()

        same = await rt.history.evaluate(
            clerk("Which one?", LOOK, LOOK, pay(1200.0, note=""), "OK!", instructions="Please.")
        )
        assert (same.regressed, same.candidates[1].rate, done) == (False, 1, [])
        assert await results(rt, only_run(same).session) == [("price", 1200), ("price", 1200), ("refund", "Refund 2.")]

        other = [ToolCall("price", {"order": "B1"}), pay(1300), ToolCall("email", {"to": "ada"})]
        changed = await rt.history.evaluate(clerk("Which?", LOOK, *other, "Done."), "s")
        run = only_run(changed)
        assert (changed.regressed, changed.candidates[1].worse, done) == (True, ["s"], ["price B1"])
        assert [call.tool for call in run.added] == ["refund", "email"] and run.dropped[0].args["cents"] == 1200
        assert (run.parted.turn, run.parted.run["args"], run.steps) == (2, {"order": "B1"}, 6)
        assert (await results(rt, run.session))[2:] == [("refund", "Done."), ("email", "It would go to ada.")]
        assert not (await rt.history.diff("s", run.session)).same
        assert (await rt.history.replay(run.session, logged=True)).identical
        assert await rt.history.evaluation(changed.name) == changed
        assert [one.name for one in await rt.history.evaluations()] == [changed.name, same.name]

        await rt.history.import_("".join([page async for page in rt.history.export(run.session)]).encode(), session="c")
        await (await rt.send("c", "For real.", agent=clerk(*"123456", pay(1), "Done."))).result()
        for _ in range(2):
            await (await rt.approve("c")).result()
        assert (await results(rt, "c"))[-1] == ("refund", "Done.") and done == ["price B1"]  # Not even a copy is real.

        for replies in (["Which?", pay(), pay(), "Twice."], ["Which?", "No."], [pay(), "Then it fails."]):
            assert (await rt.history.evaluate(clerk(*replies), "s")).regressed


async def test_whatever_a_candidate_does_nothing_happens_and_nobody_hears_of_it(scripts, tmp_path):
    Path("radio.py").write_text(
        "from logos import tool\n"
        "def plugin(port):\n"
        "    port.declare(sensor=True)\n"
        "    port.publish('real', 'radio.on')\n"
        "    return [tool(lambda: port.publish('real', 'radio.heard') or 'Noise.', name='listen', effect='read')]\n"
    )
    helper = Agent(
        "helper",
        model=Script(pay(9000, "B2"), ToolCall("ask_user", {"question": "Sure?"}), "Helped."),
        tools=[refund, "ask_user"],
    )
    calls = [
        pay(9000),
        ToolCall("helper", {"task": "Refund B2."}),
        ToolCall("remember", {"text": "I live in Bergen."}),
        ToolCall("board_read"),
        ToolCall("board_write", {"key": "goal", "value": "mine"}),
        ToolCall("sleep", {"seconds": 86400}),
        ToolCall("wait_for", {"type": "order.paid"}),
        ToolCall("wait_for", {"type": "order.paid", "timeout": 3600}),
        ToolCall("shell", {"command": "touch by-shell"}),
        ToolCall("write_file", {"path": "by-tool", "text": "x"}),
        ToolCall("listen"),
        ToolCall("create", {"folder": "a", "title": "b"}),
        ToolCall("price", {"order": "C3"}),
    ]
    lookup = tool(lambda order: done.append("written"), name="price")
    options = {"context": Paging(memory=True, embeddings=False), "board": Board(name="shared"), "policy": [LARGE]}
    options |= {"on_wait": tell, "on_failure": "undo", "waits": Waits(assignees=["ada"], expire=3600)}
    tools = [price, refund, "sleep", "wait_for", "shell", "files", "radio.py"]
    tools.append(MCP("raw", command=sys.executable, args=[str(ROOT / "tests/servers/raw_mcp.py")]))
    wild = clerk(*calls, "Unpaid.", tools=tools, agents=[helper], budget=Budget(steps=len(calls) + 3), **options)

    async with Runtime() as rt:
        await rt.patch("shared", {"id": "goal", "type": "fact", "data": {"value": "ours"}})
        await rt.run(clerk("Hello.", tools=[lookup]), "I live in Bergen.", session="s")
        heads, stats, commits = (await rt.history.verify()).heads, await rt.history.stats(), []
        rt.on_commit(lambda agent, events: commits.append(agent))

        found = await rt.history.evaluate(wild)

        run = only_run(found)
        assert done == [] and not [*tmp_path.glob("by-*"), *tmp_path.glob("ledger*")]
        written = ["refund", "refund", "remember", "board_write", "shell", "write_file", "create"]
        assert [call.tool for call in run.added] == written and "budget" in run.error
        said = dict(await results(rt, run.session))
        assert (said["sleep"], said["helper"], said["listen"]) == ("Slept for 86400 seconds.", "Helped.", "Noise.")
        assert "ours" in str(said["board_read"])
        assert ((await rt.history.verify()).heads, await rt.history.stats(), commits) == (heads, stats, [])
        assert [one.session for one in await rt.sessions()] == ["s", "shared"]
        assert not ((await rt.waits()).waits or await rt.unfinished() or await rt.memory.all({}))
        assert not (await rt.history.search("Helped") or (await rt.info("s")).forks)
        assert "logos:eval" not in "".join([page async for page in rt.history.export()])

        for misuse in (rt.send(run.session, "For real."), rt.undo(run.session), rt.fork(run.session, live=True)):
            with pytest.raises(UsageError, match="part of an evaluation"):
                await misuse


async def test_the_records_people_and_checks_answer_for_themselves_and_a_team_is_compared_whole():
    @check(before=[refund])
    def once(order: str) -> Verdict:
        return Verdict.deny("Refunded already.") if f"refund {order} 6000" in done else Verdict.allow()

    def team(question, cents, **more):
        helper = Agent("helper", model=Script(pay(9000), pay(cents), "Paid."), tools=[refund])
        replies = ToolCall("ask_user", {"question": question}), ToolCall("helper", {"task": question}), "Done."
        return clerk(*replies, tools=["ask_user"], agents=[helper], **{"policy": [LARGE], "checks": [once], **more})

    async with TestRuntime() as rt:
        await rt.run(team("Which order?", 6000), "Refund it.", session="s")
        await (await rt.answer("s", "A7")).result()
        await (await rt.deny("s", note="Too much.")).result()
        await (await rt.approve("s")).result()

        run = only_run(await rt.history.evaluate(team("What order, please?", 6000)))
        assert run.passed and (await results(rt, run.session))[0] == ("ask_user", "A7")
        assert [
            call.args["cents"] for call in only_run(await rt.history.evaluate(team("?", 6000, policy=[]))).added
        ] == [9000]
        never = check(before=[refund], name="never")(lambda: Verdict.deny("No."))
        assert len(only_run(await rt.history.evaluate(team("?", 6000, checks=[never]))).dropped) == 1
        assert done == ["refund A7 6000"]


async def test_workflows_and_behaviors_get_the_records_events_and_timers_without_the_waiting():
    def chase(cents, forever=False):
        @workflow
        async def settle(ctx, order: str):
            await ctx.sleep(86400)
            while forever:
                await ctx.sleep(1)
            await ctx.wait_for("order.returned")
            await ctx.call(refund, {"order": order, "cents": cents})
            await ctx.send("Settled.", to="desk")

        return settle

    def nag(to):
        @behavior(on="invoice.sent")
        async def arm(event, ctx):
            await ctx.timer("late", 3600)
            await ctx.timer("never", 10**6)

        @behavior(timer="late")
        async def remind(event, ctx):
            await ctx.call(email, {"to": to})

        return Agent("nag", behaviors=[arm, remind])

    async with TestRuntime([nag("ada")]) as rt:
        await rt.run(clerk("Hello.", "Noted."), "Hello.", session="desk")
        await rt.run(chase(5), "A7", session="flow")
        await (await rt.emit("bills", "invoice.sent", agent=rt.agents["nag"])).result()
        await rt.advance(86401)
        await rt.result("flow")
        await (await rt.emit("flow", "order.returned")).result()
        await rt.result("bills"), await rt.result("desk")
        assert sorted(done) == ["email", "refund A7 5"]
        desk = await rt.get("desk")

        found = await rt.history.evaluate([chase(5), chase(6), chase(5, forever=True)], "flow")
        assert [one.rate for one in found.candidates] == [1, 0, 0] and "far longer" in only_run(found).error
        found = await rt.history.evaluate([nag("ada"), nag("bob")], "bills")
        assert [one.rate for one in found.candidates] == [1, 0]
        assert not (await rt.history.evaluate(clerk("Hi.", "Yes."), "desk")).regressed
        assert len(done) == 2 and await rt.get("desk") == desk


async def test_rules_see_the_records_time_and_an_edited_approval_is_feedback():
    night = Rule(name="night", when="tool == 'refund' && now.getHours('UTC') >= 17", then="deny")
    helper = Agent("helper", model=Script(pay(), "Paid."), tools=[refund])
    agent = clerk(ToolCall("helper", {"task": "Pay."}), "Done.", pay(5), "Closed.", agents=[helper], policy=[night])
    async with TestRuntime(now=9 * 3600) as rt:
        await rt.run(agent, "In the morning.", session="s")
        rt.now = 20 * 3600
        await (await rt.send("s", "At night.")).result()
        for rt.now in (86400 + 9 * 3600, 86400 + 20 * 3600):
            assert not (await rt.history.evaluate(agent)).regressed and done == ["refund A7 1200"]

        [wait] = (await rt.run(clerk(pay(9000), "Done.", policy=[LARGE]), "Refund.", session="e")).waits
        edit = Input("wait.closed", {"wait": int(wait.id[1:]), "outcome": "approved"}, {"args": pay(4000).args})
        await rt._do(lambda sessions: sessions.engine.submit("e", [Delivery("e", edit)]))
        await rt.result("e")
        [said] = await rt.history.feedback("e")
        assert (said.kind, said.args["cents"], said.correction["cents"]) == ("edited", 9000, 4000)
        assert not (await rt.history.evaluate(clerk(pay(9000), "Done.", policy=[LARGE]), "e")).regressed


async def test_each_kind_of_scorer_scores_the_record_and_the_runs():
    from pydantic_evals.evaluators import Contains, EqualsExpected, ToolCorrectness

    @check(before=[refund], answer=True)
    def modest(cents: int = 0, answer: str | None = None) -> Verdict:
        return Verdict.deny("Too much.") if cents > 1250 else Verdict.allow()

    def judge(messages):
        assert "Be sorry." in messages[0].text and "Sorry, done." in messages[1].text.partition("People said")[2]
        is_sorry = "Sorry" in messages[1].text.partition("People said")[0]
        return json.dumps({"action": "allow" if is_sorry else "deny", "why": "So it is.", "confidence": 1})

    async def short(run):
        return 1 / len(run.calls)

    scorers = [
        lambda run: run.vars["tier"] == "gold",
        short,
        modest,
        Critic(name="tone", model=judge, instructions="Be sorry."),
    ]
    scorers += [EqualsExpected(), Contains("Done"), ToolCorrectness(["price", "refund"])]
    async with TestRuntime() as rt:
        await rt.run(clerk(LOOK, pay(), "Done."), "Refund A7.", session="s", vars={"tier": "gold"})
        await rt.feedback("s", correction="Sorry, done.")
        found = await rt.history.evaluate(clerk(pay(1300), pay(1), pay(2), "Sorry, done."), scorers=scorers)
        record, run = ([score.passed for score in runs[0].scores] for runs in found.cases[0].runs)
        assert record == [True, True, True, False, False, True, True]
        assert run == [True, False, False, True, True, False, False]
        assert found.spent["steps"] == 6 and found.cases[0].feedback == "bad"

        asked = []
        counted = clerk(model=lambda messages: asked.append(1) or "Hello.")
        for broken in (lambda run: 1 / 0, lambda run: "good", lambda run: 7):
            with pytest.raises(LogosError, match="The scorer <lambda> failed on s"):
                await rt.history.evaluate(counted, scorers=[broken])
        with pytest.raises(LogosError, match="'Hmm', which is not a verdict"):
            await rt.history.evaluate(counted, scorers=[Critic(model=Script("Hmm"), instructions="Be good.")])
        await rt.history.evaluate(counted, scorers=[lambda run: True])
        assert len(asked) == 1


async def test_cases_are_chosen_by_name_or_filter_and_those_that_cannot_be_say_why():
    async with TestRuntime() as rt:
        for name in ("t-1", "t-2", "t-3", "erased"):
            await rt.run(clerk("Hi."), f"I am {name}.", session=name)
        await rt.run(Agent("other", model=Script("Hi.")), "Hi.", session="other")
        await rt.run(clerk(pay(9000), policy=[LARGE]), "Hi.", session="waiting")
        await (await rt.fork("t-1", session="fork")).result()
        await rt.history.erase("erased")
        await rt.feedback("t-1", 0, label="vip"), await rt.feedback("t-1", 1), await rt.feedback("t-2", 0)
        host = await rt.tool_session(clerk(), "host")
        await host.outcome(await host.ask("price", {"order": "A7"}, None), 10)

        assert await rt.history.cases() == ["t-1", "t-2", "t-3", "other"]
        for selection, names in [
            ({"feedback": "good"}, ["t-1"]),
            ({"feedback": "bad"}, ["t-2"]),
            ({"label": "vip"}, ["t-1"]),
            ({"agent": "other"}, ["other"]),
            ({"sessions": "t-*", "limit": 2}, ["t-2", "t-3"]),
        ]:
            assert await rt.history.cases(**selection) == names
        found = await rt.history.evaluate(clerk("Hello."))
        assert len(found.cases) == 3 and sum(found.skipped.values()) == 4
        for wrong, why in [
            ({"sessions": "host"}, "another program's loop"),
            ({"sessions": "waiting"}, "not finished"),
            ({"sessions": "erased"}, "erased"),
            ({"sessions": "t-9"}, "no session named"),
            ({"since": rt.now + 1}, "No session fits"),
            ({"repeats": 0}, "whole number"),
            ({"repeat": 2}, "no option"),
            ({"confidence": 95}, "such as 0.95"),
            ({"scorers": ["tone"]}, "not a scorer"),
            ({"budget": Budget(usd=1)}, "price of script is unknown"),
        ]:
            with pytest.raises(UsageError, match=why):
                await rt.history.evaluate(clerk("Hello."), **wrong)


async def test_a_session_that_your_own_loop_drove_takes_feedback_and_is_no_case():
    async with TestRuntime() as rt:
        for turn in (1, 2):
            async with rt.session("own", turn=turn) as s:
                await s.step("model", lambda: "Pay.", prompt="Refund A7.")
                await rt.feedback("own", label="midway")
                await s.call(refund, pay(turn).args)
        await rt.feedback("own", 0, turn=2)
        assert [one.turn for one in await rt.history.feedback("own")] == [None, None, 2]
        assert (await events(rt, "own"))[-1].data["of"] == (await events(rt, "own", "turn.started"))[1].seq
        assert (await rt.history.replay("own", logged=True)).identical
        with pytest.raises(UsageError, match="another program's loop"):
            await rt.history.evaluate(clerk("Hi."), "own")
        assert "another program's loop" in (await rt.history.improve(clerk())).notes[-1]


async def test_erasing_or_pruning_a_case_takes_all_that_evaluations_made_of_it(tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.glob(".logos/**/*") if path.is_file())

    def parrot(messages):
        return Reply(messages[0].text[::-1])  # In other words, which no search for the text would find.

    async with Runtime() as rt:
        for name in ("Ada", "Bob", "Cyd", "Dan"):
            await rt.run(clerk("Hi."), f"{name}-1815", session=name.lower())
            await rt.feedback(name.lower(), note=f"{name}-note")
        Path("cases.jsonl").write_text("".join([page async for page in rt.history.export()]))
        judge = Critic(model=Script('{"action": "allow"}'), instructions="Anything.")
        made = [
            await rt.history.evaluate(clerk(model=parrot), scorers=[judge], file=file) for file in (None, "cases.jsonl")
        ]
        assert b"5181-adA" in stored()

        assert "goes too" in " ".join((await rt.history.erase("ada", dry_run=True)).notes) and b"5181-adA" in stored()
        await rt.history.erase("ada")
        await rt.history.erase(match="Bob-1815")
        assert "has it too" in (await rt.history.erase("dan", match="5181-dyC")).remaining[0]
        await rt.history.erase(match="5181-dyC")
        for text in ("Ada-1815", "5181-adA", "Ada-note", "Bob-1815", "5181-boB", "5181-dyC"):
            assert text.encode() not in stored()
        for one in made:
            assert [case.case for case in (await rt.history.evaluation(one.name)).cases] == ["dan"]
        assert (await rt.history.verify()).ok

        async def erasing(run):
            await rt.history.erase("dan")
            return Verdict.deny(run.answer)

        with pytest.raises(LogosError, match="erased or pruned during"):
            await rt.history.evaluate(clerk(model=parrot), "dan", scorers=[erasing])
        assert b"5181-naD" not in stored()
        await rt.history.prune(math.inf)
        assert not await rt.history.evaluations() and b"logos:eval" not in stored()


async def test_a_budget_is_never_passed_and_a_larger_one_goes_on_from_there():
    asked = []

    @model(price=(1000, 1000))
    def priced(messages):
        asked.append(1)
        return Reply("Done.") if messages[-1].role == "tool" else Reply(calls=[pay()])

    async with TestRuntime() as rt:
        await asyncio.gather(*(rt.run(clerk(pay(), "Done."), "Refund A7.") for _ in range(10)))
        candidate = clerk(model=priced)
        first = await rt.history.evaluate(candidate, budget=Budget(steps=7), concurrency=2)
        assert "steps is 7" in first.stopped and len(asked) == 7 and 0 < len(first.cases) < first.chosen
        assert not ((await rt.waits()).waits or await rt.unfinished() or await rt.adopt())
        second = await rt.history.evaluate(candidate, budget=Budget(usd=first.spent["usd"]))
        assert "usd" in second.stopped and len(asked) == 7 and len(second.cases) == len(first.cases)
        last = await rt.history.evaluate(candidate, budget=Budget(steps=20))
        assert (last.name, last.stopped, len(last.cases), len(asked)) == (first.name, None, 10, 20)
        assert (await rt.history.evaluate(candidate)).name != first.name and len(asked) == 40


def test_a_kill_pays_for_no_finished_step_again_and_the_command_line_tells_the_rest(scripts, cli, ledger):
    shop = """
        import os, time
        from logos import Reply, ToolCall, model, tool
        @tool
        def refund(cents: int):
            open("refunds", "a").write("x")
        @model
        def clerk(messages):
            if messages[-1].role == "tool":
                return "Done."
            open("ledger", "a").write(messages[-1].text + "\\n")
            while messages[-1].text == "4" and os.path.exists("hold"):
                time.sleep(0.01)
            extra = (messages[0].text, messages[-1].text) == ("More.", "2")
            return Reply(calls=[ToolCall("refund", {"cents": int(messages[-1].text) + extra})])
    """
    scripts.write("shop.py", shop)
    scripts.write(
        "clerks.py",
        "from logos import Agent\nfrom shop import *\n"
        + "".join(
            f"{name} = Agent(model=clerk, tools=[refund], instructions={text!r})\n"
            for name, text in (("old", "Pay."), ("new", "More."))
        )
        + "def polite(run): return run.answer == 'Done.'",
    )
    for n in range(6):
        assert cli("run", n, "--session", f"t{n}", "-c", "clerks.py:old").returncode == 0
    ledger.path.unlink(), Path("hold").touch()

    command = "eval", "-c", "clerks.py:new", "--concurrency", "1"
    process = scripts.start("-m", "logos", *command)
    until(lambda: "4" in ledger.lines)
    kill_tree(process.pid), Path("hold").unlink()
    assert cli("resume").returncode == 0 and ledger.lines == list("01234")
    shown = scripts.logos(*command)

    assert ledger.lines == list("0123445") and Path("refunds").read_text() == "x" * 6
    assert shown.returncode == 1 and "t2 is worse" in shown.stdout and '+ refund({"cents":3})' in shown.stdout
    assert cli(*next(line for line in shown.stdout.splitlines() if "logos diff" in line).split()[1:]).returncode == 0
    assert cli("feedback", "t2", "--score", 0, "--label", "\x1b[2Jodd").returncode == 2
    assert cli.json("feedback", "t2", "--score", 0, "--label", "odd")[0]["label"] == "odd"
    assert "odd" in cli("feedback").stdout and "label odd" in cli("show", "t2").stdout
    assert cli.json("eval", "--feedback", "none", "--save", "kept/cases.jsonl") == {
        "cases": ["t0", "t1", "t3", "t4", "t5"]
    }
    elsewhere = "--cases", "kept/cases.jsonl", "--log", "other.db"
    assert cli(*command, *elsewhere, "--steps", 1).returncode == 3
    found = cli.json(*command, "-c", "clerks.py:old", *elsewhere, "--scorer", "clerks.py:polite", "--repeats", 2)
    assert [one["rate"] for one in found["candidates"]] == [1, 1] and found["scorers"] == ["polite"]
    assert cli.json("ls", "--log", "other.db") == [] and cli("eval", "t1", "-c", "clerks.py:new").returncode == 0
    assert "Nothing was changed" in cli("improve", "-c", "clerks.py:old").stdout


def test_the_pytest_helper_takes_conversations_written_by_hand():
    def chat(cents):
        calls = [{"id": "1", "function": {"name": "price", "arguments": '{"order": "A7"}'}}]
        calls += [{"id": "2", "function": {"name": "refund", "arguments": json.dumps(pay(cents).args)}}]
        said = [{"role": "user", "content": "Refund A7."}, {"role": "assistant", "tool_calls": calls}]
        said += [{"role": "tool", "tool_call_id": id, "content": "1200"} for id in "12"]
        return json.dumps(
            {"messages": [*said, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Bye."}]}
        )

    Path("cases.jsonl").write_text(f"{chat(1200)}\n{chat(1300)}\n")
    assert assert_passes("cases.jsonl", clerk(pay(), "OK."), rate=0.5).candidates[1].worse == ["cases-2"]
    with pytest.raises(AssertionError, match=r"cases-2 fails with clerk:\n.*\n  \+ refund.*1200.*\n  - refund.*1300"):
        assert_passes("cases.jsonl", clerk(pay(), "OK."))
    assert done == []


def verdicts(chances, repeats, rng, labels):
    """The report for cases that each candidate passes by chance."""

    def runs(chance, label):
        passes = (rng.random() < chance for _ in range(1 if label == "record" else repeats))
        return [report.Scored("", passed, [], None, 1, 1, 0, None, [], []) for passed in passes]

    cases = [report.CaseResult("", "", "none", list(map(runs, row, labels))) for row in chances]
    return report.summarise(
        report.Heading("", 0, labels, [], 0.95, repeats, len(cases), {}, {}, None), cases
    ).candidates[1:]


@pytest.mark.parametrize(
    ("labels", "cases", "repeats", "chance"),
    [("ab", 40, 1, 0.5), ("ab", 12, 5, None), ("abcdef", 30, 1, 0.5), (["record", "a"], 30, 6, 0.95)],
)
def test_equal_noisy_candidates_are_told_apart_in_no_more_than_the_stated_share_of_trials(
    labels, cases, repeats, chance
):
    claims = 0
    for seed in range(200):
        rng = random.Random(seed)
        chances = [[chance or rng.random()] * len(labels) for _ in range(cases)]
        claims += any(one.verdict != "unclear" for one in verdicts(chances, repeats, rng, list(labels)))
    assert claims <= 10


def test_a_real_gain_is_found_and_its_interval_covers_it_and_no_claim_goes_beyond_the_exact_test():
    found = [verdicts([[0.5, 0.8]] * 100, 1, random.Random(seed), ["a", "b"])[0] for seed in range(100)]
    assert sum(one.verdict == "better" for one in found) >= 90
    assert sum(one.difference_interval[0] <= 0.3 <= one.difference_interval[1] for one in found) >= 95
    assert statistics.rate([1] * 8 + [0] * 2, 0.95) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    for changed in range(1, 60):
        wins = next(
            (w for w in range(changed + 1) if statistics.difference([1] * w + [-1] * (changed - w), 0.95)[0] > 0), None
        )
        assert (wins is None) == (changed < 7)
        assert wins is None or 2 * sum(math.comb(changed, k) for k in range(wins, changed + 1)) / 2**changed <= 0.05
