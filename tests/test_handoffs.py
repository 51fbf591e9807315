"""What changes a session's course while it runs: a hand-off, an approver's edit, and a deploy."""

import pytest
from support import events

import logos
from logos import Agent, Budget, Reply, Rule, Runtime, ToolCall, UsageError, Verdict, model, tool
from logos.testing import TestRuntime

pytestmark = pytest.mark.anyio

POLICY = [
    Rule(name="never", when="tool == 'pay' && args.cents > 1000", then="deny", why="Too much."),
    Rule(name="abroad", when="tool == 'pay' && args.to == 'abroad'", then="ask", why="It goes abroad."),
    Rule(name="large", when="tool == 'pay' && args.cents > 100", then="ask", why="It is large."),
]


def paying(paid, by=""):
    @tool
    def pay(to: str, cents: int) -> str:
        paid.append((by, to, cents))
        return "paid"

    @pay.undo
    def back(to: str, cents: int) -> None:
        paid.remove((by, to, cents))

    @pay.rehearse
    def preview(cents: int) -> str:
        return f"Would pay {cents}."

    return pay


def pay(cents, to="ada"):
    return ToolCall("pay", {"to": to, "cents": cents})


@model
def obedient(messages, request):
    """It makes the calls that the user's message lists, one a step, and then says who it is and what it heard last."""
    said = max(at for at, message in enumerate(messages) if message.role == "user")
    steps, made = messages[said].text.split(), sum(message.role == "assistant" for message in messages[said:])
    if made >= len(steps):
        return f"{messages[0].text} {messages[-1].text}"
    return Reply(
        calls=[pay(int(one)) if one.isdigit() else ToolCall(f"transfer_to_{one}") for one in steps[made].split("+")]
    )


async def replays(rt):
    for found in await rt.sessions():
        assert (replay := await rt.history.replay(found.session)).identical, str(replay)


def team(paid, **options):
    billing = Agent(
        "billing", model=obedient, instructions="Billing.", tools=[paying(paid, "billing")], handoffs=["desk"]
    )
    return Agent(
        "desk", model=obedient, instructions="Desk.", tools=[paying(paid, "desk")], handoffs=[billing], **options
    )


async def test_a_hand_off_passes_the_conversation_on_under_the_same_policy_and_budget():
    paid = []
    desk = team(paid, policy=POLICY, budget=Budget(calls={"pay": 3}, per="session"))
    async with TestRuntime() as rt:
        result = await rt.run(desk, "billing+1 2 5000", session="s")
        assert (result.output, result.agent) == ("Billing. The call was denied. Too much.", "desk/billing")
        assert paid == [("desk", "ada", 1), ("billing", "ada", 2)]
        assert (await rt.run(desk, "billing+1 2 5000", session="s")).output == result.output
        waiting = await (await rt.send("s", "3 4 desk 5")).result()
        assert [wait.kind for wait in waiting.waits] == ["budget"]
        assert (await (await rt.approve("s")).result()).output == "Desk. paid"
        assert [by for by, _, _ in paid] == ["desk", "billing", "billing", "billing", "desk"]
        forked = await (await rt.fork("s", 3)).result()
        assert (forked.output, len(paid)) == (result.output, 5)
        await replays(rt)


async def test_an_undo_gives_each_inverse_to_the_agent_that_made_the_call():
    paid = []
    async with TestRuntime() as rt:
        first = await rt.run(team(paid), "1 billing 2", session="s")
        await (await rt.send("s", "3 desk 4")).result()
        assert len((await rt.undo("s", dry_run=True)).undo["undone"]) == 4
        assert ((await rt.undo("s", to=first.seq)).agent, len(paid)) == ("desk/billing", 2)
        assert ((await rt.undo("s")).agent, paid) == ("desk", [])
        await replays(rt)


TEAM = """
name = "desk"
model = "models.py:desk"
tools = []
checks = ["tools.py"]
handoffs = ["billing"]

[agents.billing]
model = "models.py:billing"
tools = ["bank.py"]
"""


def test_another_shell_goes_on_with_the_agent_that_has_the_conversation(scripts, cli):
    scripts.write("logos.toml", TEAM)
    scripts.write("tools.py", "from logos import *\n@check(before=['pay'])\ndef ask(): return Verdict.ask('Sure?')")
    scripts.write("bank.py", "from logos import *\n@tool\ndef pay(): return 'paid'")
    scripts.write(
        "models.py",
        """
        from logos import Reply, ToolCall, model
        @model
        def desk(messages): return Reply(calls=[ToolCall("transfer_to_billing")])
        @model
        def billing(messages): return "Paid." if messages[-1].text == "paid" else Reply(calls=[ToolCall("pay")])
        """,
    )
    found = cli.json("run", "--session", "s", "Pay.")
    assert [wait["why"] for wait in found.get("waits", ())] == ["Sure?"], found
    assert cli.json("approve", "s")["output"] == "Paid."
    assert cli("replay", "s").returncode == 0


def test_a_hand_off_that_leads_nowhere_is_refused():
    billing = Agent("billing", model=obedient, handoffs=["dsek"])
    with pytest.raises(UsageError, match="Did you mean 'desk'"):
        Agent("desk", model=obedient, handoffs=[billing]).run("Go.")
    with pytest.raises(UsageError, match="both a sub-agent and a hand-off"):
        Agent("desk", model=obedient, handoffs=[billing], agents=[billing])


async def test_an_edited_call_is_logged_in_both_versions_told_to_the_model_and_undone_as_it_ran():
    paid = []
    agent = Agent(model=obedient, instructions="Heard:", tools=[paying(paid)], policy=POLICY)
    async with TestRuntime() as rt:
        await rt.run(agent, "900", session="s")
        with pytest.raises(UsageError, match=r"not arguments of pay.*\"to\" is a required"):
            await rt.approve("s", args={"cents": 500})
        for _ in range(2):
            result = await (await rt.approve("s", args={"to": "ada", "cents": 500}, by="max")).result()
        assert 'changed its arguments to {"to":"ada","cents":500}.]\npaid' in result.output
        with pytest.raises(logos.Conflict, match="with the arguments"):
            await rt.approve("s")
        assert paid == [("", "ada", 500)]
        logged = [
            e.content["args"]["cents"]
            for e in await events(rt, "s")
            if e.type.startswith("call.re") and "args" in (e.content or ())
        ]
        assert logged == [900, 500]
        assert [one["args"]["cents"] for one in (await rt.undo("s")).undo["undone"]] == [500]
        assert paid == []
        await replays(rt)


async def test_an_edit_passes_the_whole_gate_again():
    paid = []

    @logos.check(before=["pay"])
    def known(to: str):
        return Verdict.deny("Who is that?") if to == "eve" else Verdict.allow()

    agent = Agent(model=obedient, tools=[paying(paid), "ask_user"], checks=[known], policy=POLICY)
    async with TestRuntime() as rt:

        async def edited(**args):
            waiting = await rt.run(agent, "900")
            return await (await rt.approve(waiting.session, args={"to": "ada", "cents": 900} | args)).result()

        assert "Too much." in (await edited(cents=5000)).output
        assert "Who is that?" in (await edited(to="eve")).output
        [wait] = (waiting := await edited(to="abroad")).waits
        assert (wait.why, wait.args["to"], paid) == ("It goes abroad.", "abroad", [])
        await (await rt.approve(waiting.session)).result()
        assert "changed" not in (await edited()).output
        assert paid == [("", "abroad", 900), ("", "ada", 900)]
        await replays(rt)


async def test_a_driver_runs_the_edited_call_and_has_a_note_for_its_model():
    paid = []

    async def turn():
        async with rt.session("s", policy=POLICY) as s:
            await s.call("pay", {"to": "ada", "cents": 900}, paid.append, key="c1")
        return s.notes

    async with Runtime() as rt:
        with pytest.raises(logos.Suspended):
            await turn()
        await rt.approve("s", args={"to": "ada", "cents": 500})
        assert '"cents":500' in (await turn())["c1"]
        assert await turn() == await turn()
    assert paid == [{"to": "ada", "cents": 500}]


async def test_a_patched_workflow_gains_a_step_without_failing_those_that_wait():
    done = []

    @tool
    def do(what: str) -> None:
        done.append(what)

    async def old(ctx):
        await ctx.wait_for("first")
        await ctx.call(do, {"what": f"{ctx.session} charge"})
        await ctx.wait_for("second")
        await ctx.wait_for("third")

    async def new(ctx):
        await ctx.wait_for("first")
        if ctx.patched("screening"):
            await ctx.call(do, {"what": f"{ctx.session} screen"})
        await ctx.call(do, {"what": f"{ctx.session} charge"})
        await ctx.wait_for("second")
        await ctx.wait_for("third")
        return ctx.patched("screening")

    old, new = (logos.workflow(code, name="order") for code in (old, new))
    async with Runtime() as rt:
        for name in ("past", "before"):
            await rt.run(old, session=name)
        await (await rt.emit("past", "first")).result()
    async with Runtime(agents=[new]) as rt:
        await rt.run(new, session="fresh")
        for name, type in [
            (name, type) for type in ("first", "second", "third") for name in ("past", "before", "fresh")
        ][1:]:
            await (await rt.emit(name, type)).result()
        assert [(await rt.get(name)).output for name in ("past", "before", "fresh")] == [False, True, True]
        await replays(rt)
    assert done == ["past charge", "before screen", "before charge", "fresh screen", "fresh charge"]
