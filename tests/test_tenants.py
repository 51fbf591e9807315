"""One agent, many customers: what their vars choose, the budgets that they share, and their turns."""

import asyncio
import json
from collections import Counter

import pytest
from providers import Provider, Say
from support import events, eventually, kill_tree, until

import logos
from logos import Agent, Budget, Limits, Plugin, Reply, Runtime, Throttle, ToolCall, UsageError, model, tool
from logos.events.event import Input
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}


@model
def recite(messages):
    return messages[0].text


async def replays(rt):
    for found in await rt.sessions():
        assert (replay := await rt.history.replay(found.session)).identical, str(replay)


async def test_instructions_come_from_vars_for_a_whole_team_and_are_logged():
    async def for_helper(vars):
        return f"Help {vars['tenant']}."

    @model
    def lead(messages):
        return (
            f"{messages[0].text} {messages[-1].text}"
            if messages[2:]
            else Reply(calls=[ToolCall("helper", {"task": "Go."})])
        )

    helper = Agent("helper", model=recite, instructions=for_helper)
    agent = Agent(model=lead, agents=[helper], instructions=lambda vars: f"Serve {vars['tenant']}.")
    async with Runtime(agents=[agent]) as rt:
        results = await asyncio.gather(
            *(rt.run(agent, "Hi.", session=one["tenant"], vars=one) for one in (ACME, GLOBEX))
        )
        assert [result.output for result in results] == ["Serve acme. Help acme.", "Serve globex. Help globex."]
        seen = await rt.history.context("globex")
        assert (seen.messages[0].text, seen.exact) == ("Serve globex.", True)
        assert (await (await rt.fork("acme", 3, live=True)).result()).output == "Serve acme. Help acme."
        assert (await (await rt.fork("acme", 3, instructions="Other.")).result()).output.startswith("Other.")
        with pytest.raises(UsageError, match=r"instructions of agent could not be chosen.*KeyError: 'tenant'"):
            await rt.run(agent, "Hi.", session="nobody")
        assert "nobody" not in [found.session for found in await rt.sessions()]
        for name in ("acme", "globex"):
            assert (replay := await rt.history.replay(name)).identical, str(replay)


async def test_a_worker_chooses_for_a_session_that_it_takes_up_by_itself():
    def choose(vars):
        return Script(ToolCall("ask_user", {"question": "Sure?"}), f"Done for {vars['tenant']}.")

    agent = Agent(model=choose, tools=["ask_user"])
    async with Runtime() as rt:
        for one in (ACME, GLOBEX):
            assert (await rt.run(agent, "Go.", session=one["tenant"], vars=one)).status == "waiting"
    async with Runtime(drive=False) as console:
        for name in ("acme", "globex"):
            await console.answer(name, "Yes.")
    async with Runtime(agents=[agent]) as rt:
        assert [(await rt.result(name)).output for name in ("acme", "globex")] == ["Done for acme.", "Done for globex."]


TOML = """
instructions = "You serve ${vars.tenant}."
model = "openai-chat:${vars.plan}"
tools = []

[models."openai-chat:${vars.plan}"]
base_url = "URL"
api_key_env = "KEY_${vars.tenant}"
"""


async def test_each_tenant_has_its_own_model_and_key_and_no_key_is_logged(scripts, monkeypatch):
    keys = {"acme": "sk-acme-0123456789", "globex": "sk-globex-0123456789"}
    for tenant, key in keys.items():
        monkeypatch.setenv(f"KEY_{tenant}", key)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-platforms-own-key")
    with Provider() as mock:
        url = mock.url + "/v1"

        def choose(vars):
            return Plugin(f"openai-chat:{vars['plan']}", base_url=url, api_key=keys[vars["tenant"]])

        in_file = Agent.load(scripts.write("logos.toml", TOML.replace("URL", url)))
        async with Runtime() as rt:
            for agent in (Agent("in code", model=choose), in_file):
                for tenant, plan in (("acme", "large"), ("globex", "small"), ("globex", "large")):
                    mock.script(Say("Hello."))
                    result = await rt.run(agent, "Hi.", vars={"tenant": tenant, "plan": plan})
                    assert result.status == "done", result.error
                    assert (mock.requests[0].model, mock.requests[0].headers["authorization"]) == (
                        plan,
                        f"Bearer {keys[tenant]}",
                    )
                    assert "sk-" not in repr(await events(rt, result.session))
            with pytest.raises(UsageError, match="needs the var 'plan'"):
                await rt.run(in_file, "Hi.", vars=ACME)


@tool
def pay(to: str) -> str:
    return "paid"


PAYS = Script(ToolCall("pay", {"to": "ada"}), "Paid.")


async def test_one_budget_covers_a_tenants_sessions_and_their_teams_and_one_raise_frees_them():
    budget = Budget(calls={"pay": 3}, per="day", by="tenant")
    payer = Agent("payer", model=PAYS, tools=[pay], budget=budget)
    team = Agent("team", model=Script(ToolCall("payer", {"task": "Pay."}), "Done."), agents=[payer], budget=budget)

    async def statuses(vars):
        return Counter([found.status for found in await rt.sessions(vars=vars)])

    async with TestRuntime(now=86400 * 30000) as rt:
        runs = [rt.run(agent, "Go.", vars=vars) for vars in (ACME, GLOBEX) for agent in (payer, team) * 4]
        waiting = next(result for result in await asyncio.gather(*runs) if result.waits)
        assert await statuses(ACME) == await statuses(GLOBEX) == {"done": 3, "waiting": 5}
        assert waiting.waits[0].why.startswith(
            "This tenant's daily budget for calls.pay is 3, and this call would make it 4"
        )
        await rt.approve(waiting.session, amount=2)
        await eventually(lambda: settled(statuses(ACME), {"done": 5, "waiting": 3}))
        assert await statuses(GLOBEX) == {"done": 3, "waiting": 5}
        await rt.advance(86400)
        await eventually(lambda: settled(statuses(ACME), {"done": 8}))
        await eventually(lambda: settled(statuses(GLOBEX), {"done": 6, "waiting": 2}))
        with pytest.raises(UsageError, match="by the var 'tenant', which the session lacks"):
            await rt.run(payer, "Go.")
        await replays(rt)
        stops = (await rt.history.backtest(budget=Budget(calls={"pay": 4}, by="tenant"))).stops
        assert len(stops) == (8 - 4) + (6 - 4)


async def test_a_fork_is_charged_for_what_it_really_does_and_for_nothing_else():
    agent = Agent(model=PAYS, tools=[pay], budget=Budget(steps=5, calls={"pay": 3}, by="tenant"))
    async with TestRuntime() as rt:
        await rt.run(agent, "Go.", session="s", vars=ACME)
        first, *_, last = [event.seq for event in await events(rt, "s") if event.type == "call.started"]
        for at, live in ((first, False), (first, False), (last, True)):  # Only the last asks a model, once.
            assert (await (await rt.fork("s", at, live=live)).result()).status == "done"
        assert (await rt.run(agent, "Go.", vars=ACME)).status == "done"
        assert "steps is 5, and this call would make it 6" in (await rt.run(agent, "Go.", vars=ACME)).waits[0].why


async def test_a_loan_that_crosses_a_cancel_goes_back_to_the_tenant():
    child = Agent("child", model=Script("Done."))
    script = Script(ToolCall("child", {"task": "Go."}), "Done.")
    agent = Agent(model=script, agents=[child], budget=Budget(steps=4, by="tenant"))

    def cancel_on_asking(session, logged):
        if session.state.parent == "s" and any(event.data.get("kind") == "loan" for event in logged):
            engine.worker.apply(session.name, lambda child: child.accept(Input("cancel.requested", {})))

    async with TestRuntime() as rt:
        engine = await rt._do(lambda ops: ops.engine)
        engine.listeners = [cancel_on_asking]
        await rt.run(agent, "Go.", session="s", vars=ACME)
        assert any("lent" in event.data for event in await events(rt, "s"))
        assert (await rt.get("s")).usage.steps == 2
        assert [
            (await rt.run(Agent(model=recite, budget=Budget(steps=4, by="tenant")), "Go.", vars=ACME)).status
            for _ in range(3)
        ] == ["done", "done", "waiting"]
        await replays(rt)


async def test_a_child_gives_back_what_it_borrowed_for_a_call_that_it_never_made():
    verdicts = iter([logos.Verdict.allow(), logos.Verdict.deny("Not now.")])

    @logos.check(before=["pay"])
    def fickle():  # It is asked again once the loan has come.
        return next(verdicts)

    budget, child = Budget(calls={"pay": 1}, by="tenant"), Agent("child", model=PAYS, tools=[pay], checks=[fickle])
    team = Agent(model=Script(ToolCall("child", {"task": "Pay."}), "Done."), agents=[child], budget=budget)
    async with TestRuntime() as rt:
        await rt.run(team, "Go.", vars=ACME)
        assert not list(verdicts)
        assert (await rt.run(Agent("payer", model=PAYS, tools=[pay], budget=budget), "Go.", vars=ACME)).status == "done"


async def test_erasing_a_request_that_a_model_has_been_sent_gives_no_step_back():
    @model
    def busy(messages):
        raise logos.ModelError("Come back later.", retry=True, after=3600)

    async with TestRuntime() as rt:
        await rt.run(Agent(model=busy, budget=Budget(steps=1, by="tenant")), "I am Ada.", session="s", vars=ACME)
        await rt.history.erase("s", match="Ada")
        assert [wait.kind for wait in (await rt.resume("s")).waits] == ["budget"]


async def settled(counts, expected):
    return await counts == expected


async def test_dollars_are_reserved_across_sessions_and_corrected():
    release = asyncio.Event()

    @model(price=(0, 10_000))  # A first reply is expected to cost a dollar.
    async def dear(messages):
        await release.wait()
        return Reply("Done.", usage=logos.Usage(1, 10))

    agent = Agent(model=dear, budget=Budget(usd=2.5, by="tenant"))
    async with TestRuntime() as rt:
        handles = [await rt.start(agent, "Go.", vars=ACME) for _ in range(3)]
        assert (await handles[2].result()).status == "waiting"
        release.set()
        assert [(await handle.result()).usage.usd for handle in handles[:2]] == [0.1, 0.1]
        assert (await rt.run(agent, "Go.", vars=ACME)).status == "done"


WORKER = """
from logos import Agent, Budget, Call, Reply, Throttle, ToolCall, model, tool
import os, time

def note(*words):
    with open("ledger", "a") as file:
        print(*words, file=file)

@model
async def clerk(messages, call: Call):
    note("step", call.vars["tenant"], os.getpid())
    return "Done." if messages[1:] else Reply(calls=[ToolCall("pay", {})])

@tool
def pay(call: Call) -> str:
    note("+", call.vars["tenant"])
    time.sleep(0.002)
    note("-", call.vars["tenant"])
    return "paid"

budgets = [Budget(steps=110, by="tenant"), Budget(calls={"pay": 25}, per="day", by="tenant")]
agent = Agent(model=clerk, tools=[pay], budget=budgets, throttles=[Throttle(tool="pay", concurrency=2, by="tenant")])
"""


async def test_two_workers_on_postgres_never_pass_a_tenants_budget_or_throttle(scripts, database, ledger, monkeypatch):
    monkeypatch.setenv("LOGOS_LOG", database)
    file = scripts.write("tenants_app.py", WORKER)
    workers = [scripts.start("-m", "logos", "worker", "-c", file, "--json") for _ in range(2)]
    assert all(json.loads(worker.stdout.readline()) for worker in workers)
    async with Runtime(drive=False) as rt:
        agent = Agent.load(file)
        await asyncio.gather(*(rt.start(agent, "Go.", vars=vars) for vars in (ACME, GLOBEX) * 100))

        async def is_at_rest():
            return not await rt.sessions(status="running", limit=1)

        await eventually(is_at_rest)
    lines, running, peak = [line.split() for line in ledger.lines], Counter(), 0
    for sign, tenant, *_ in (line for line in lines if line[0] != "step"):
        running[tenant] += 1 if sign == "+" else -1
        peak = max(peak, running[tenant])
    counts = Counter((line[0], line[1]) for line in lines)
    assert [counts[what, tenant] for what in ("step", "+") for tenant in ("acme", "globex")] == [110, 110, 25, 25]
    assert peak <= 2
    assert len({line[2] for line in lines if line[0] == "step"}) == 2, "one worker did it all"


class Gate:
    """A tool that notes who has entered it, and lets them out one by one."""

    def __init__(self):
        self.entered, self.out = [], asyncio.Semaphore(0)

    @tool
    async def pay(self, to: str, call: logos.Call) -> str:
        self.entered.append(call.vars.get("tenant"))
        await self.out.acquire()
        return "paid"

    async def drain(self, handles):
        for _ in handles:
            self.out.release()
        assert {(await handle.result()).status for handle in handles} == {"done"}


async def test_a_busy_tenant_is_held_back_says_why_and_others_take_turns_with_it(any_log):
    gate = Gate()
    throttles = [Throttle(tool="pay", concurrency=2, by="tenant"), Throttle(tool="pay", concurrency=3)]
    agent = Agent(model=PAYS, tools=[gate.pay], throttles=throttles)
    async with Runtime() as rt:
        busy = [await rt.start(agent, "Go.", vars=ACME) for _ in range(6)]
        await eventually(lambda: settled(held(rt), 4))
        found = await rt.get(busy[-1].session)
        assert (found.status, found.waits[0].why) == (
            "running",
            "Held back by the limit of 2 calls to the tool pay at once for each tenant.",
        )
        assert await rt._do(lambda ops: len(ops.engine.worker.held)) == 2
        quiet = [await rt.start(agent, "Go.", vars={"tenant": name}) for name in ("b", "c")]
        await eventually(lambda: settled(held(rt), 5))
        assert gate.entered == ["acme", "acme", "b"]
        assert (await rt.cancel(busy.pop().session)).status == "cancelled"
        await gate.drain(busy + quiet)
        assert gate.entered[3] == "c"
        await replays(rt)


async def test_one_tenants_burst_of_prompts_is_not_all_taken_before_anothers_prompt():
    agent, taken = Agent(model=Script("Hi."), throttles=[Throttle(concurrency=1, by="tenant")]), []

    async def start(vars):
        await rt.start(agent, "Go.", vars=vars)
        taken.append(vars)

    async with TestRuntime() as rt:
        await rt.run(agent, "Go.", vars=GLOBEX)
        await asyncio.gather(*map(start, [ACME] * 30 + [GLOBEX]))
    assert taken.index(GLOBEX) < 30


async def held(rt):
    return len((await rt.waits(["throttle"])).waits)


async def test_a_rate_lets_so_many_begin_in_any_period_and_tenants_take_turns():
    gate = Gate()
    agent = Agent(model=PAYS, tools=[gate.pay], throttles=[Throttle(tool="pay", rate=2, per=60, fair="tenant")])
    async with TestRuntime() as rt:
        handles = [await rt.start(agent, "Go.", vars=vars) for vars in [ACME] * 5 + [GLOBEX]]
        for waiting, entered in ((4, ["acme"] * 2), (2, ["acme"] * 3 + ["globex"])):
            await eventually(lambda: settled(held(rt), waiting))  # noqa: B023
            await eventually(lambda: sorted(gate.entered) == entered)  # noqa: B023
            await rt.advance(50)
            assert await held(rt) == waiting
            await rt.advance(11)
        await gate.drain(handles)


async def test_an_agents_throttle_counts_turns_and_one_that_waits_for_a_person_makes_room():
    gate, limit = Gate(), Throttle(concurrency=1, by="tenant")
    script = Script(ToolCall("pay", {"to": "ada"}), ToolCall("ask_user", {"question": "More?"}), "Done.")
    agent = Agent(model=script, tools=[gate.pay, "ask_user"], throttles=[limit])

    async def block():
        async with rt.session("block", agent="agent", vars=ACME, throttles=[limit]) as s:
            return await s.step("model", lambda: list(gate.entered))

    async with TestRuntime() as rt:
        first, second = [await rt.start(agent, "Go.", vars=ACME) for _ in range(2)]
        third = asyncio.create_task(block())
        await eventually(lambda: settled(held(rt), 2))
        assert (await rt.get(second.session)).usage.steps == 0
        gate.out.release(), gate.out.release()
        assert [(await handle.result()).status for handle in (first, second)] == ["waiting", "waiting"]
        assert await third == ["acme", "acme"]


async def test_a_worker_that_is_late_in_renewing_a_slot_does_not_give_it_to_a_second_call():
    gate = Gate()
    agent = Agent(model=PAYS, tools=[gate.pay], throttles=[Throttle(tool="pay", concurrency=1)])
    async with TestRuntime() as rt:
        first = await rt.start(agent, "Go.", vars=ACME)
        await eventually(lambda: gate.entered)
        await rt._do(lambda ops: setattr(ops.store, "slots_due", lambda now: (False, False)))
        await rt.advance(11)
        second = await rt.start(agent, "Go.", vars=GLOBEX)
        await eventually(lambda: settled(held(rt), 1))
        await gate.drain([first, second])


HANGS = """
import time
from logos import Agent, Throttle, ToolCall, tool
from logos.testing import Script

@tool
def pay(to: str) -> str:
    open("ledger", "w").close()
    time.sleep(60)

throttles = [Throttle(tool="pay", concurrency=1)]
Agent(model=Script(ToolCall("pay", {"to": "ada"})), tools=[pay], throttles=throttles).run("Go.")
"""


def test_the_slot_of_a_process_that_has_died_comes_free(scripts, ledger, monkeypatch):
    monkeypatch.setenv("LOGOS_LEASE", "1")
    process = scripts.start(scripts.write("hangs.py", HANGS))
    until(ledger.path.exists)
    kill_tree(process.pid)
    agent = Agent("other", model=PAYS, tools=[pay], throttles=[Throttle(tool="pay", concurrency=1)])
    assert agent.run("Go.").output == "Paid."


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"throttles": [{"tool": "pay"}]}, "needs a concurrency or a rate"),
        ({"throttles": [Throttle(tool="pays", rate=1)]}, "Did you mean 'pay'"),
        ({"throttles": [Throttle(model="scripts", rate=1)], "limits": Limits()}, "Did you mean 'script'"),
        ({"instructions": lambda vars: None}, "must be text"),
        ({"model": lambda vars: None}, "gave none"),
    ],
)
def test_a_mistake_is_named(options, told):
    with pytest.raises(UsageError, match=told):
        Agent(**{"model": PAYS, "tools": [pay], **options}).run("Go.")


async def test_a_rival_that_starts_the_same_session_does_not_choose_for_it():
    has_begun = asyncio.Event()

    async def instructions(vars):
        if vars["tenant"] == "globex":
            await has_begun.wait()
        return f"You answer for {vars['tenant']}."

    @tool
    async def outlast() -> None:
        has_begun.set()
        await asyncio.wait([rival])

    @model
    def clerk(messages):
        return messages[0].text if messages[-1].role == "tool" else Reply(calls=[ToolCall("outlast")])

    agent = Agent(model=clerk, tools=[outlast], instructions=instructions)
    async with Runtime(agents=[agent]) as rt:
        rival = asyncio.ensure_future(rt.run(agent, "Hi.", session="t", vars={"tenant": "globex"}))
        assert "for acme" in (await rt.run(agent, "Hi.", session="t", vars={"tenant": "acme"})).output
        assert "other vars" in str(rival.exception())


async def test_no_fixed_text_is_proposed_for_instructions_that_come_from_vars():
    agent = Agent(model=recite, instructions=lambda vars: vars["tenant"])
    async with TestRuntime() as rt:
        await rt.run(agent, "Hi.", vars=ACME)
        with pytest.raises(UsageError, match="chosen from vars"):
            await rt.history.improve(agent, only="instructions")


async def test_no_tenants_key_reaches_a_shell_or_the_log(monkeypatch):
    for tenant in ("acme", "globex"):
        monkeypatch.setenv(f"KEY_{tenant}", f"sk-{tenant}-0123456789")
    with Provider() as mock:
        chosen = Plugin("openai-chat:large", base_url=mock.url + "/v1", api_key_env="KEY_${vars.tenant}")
        leak = tool(lambda: "sk-globex-0123456789", name="leak")
        agent = Agent(model=chosen, tools=[leak, Plugin("shell", approval=False)], isolation="inline")
        mock.script(Say(calls=[("shell", {"command": "env | grep -c ^KEY_"}), ("leak", {})]), Say("Done."))
        async with Runtime() as rt:
            assert (await rt.run(agent, "Hi.", session="t", vars=ACME)).status == "done"
            logged = repr(await events(rt, "t"))
        assert "0123456789" not in logged and logged.count("globex") == logged.count("[secret:KEY_globex]")
        assert mock.requests[-1].all("result")[0][1].startswith("0\n")
