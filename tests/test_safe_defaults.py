"""The gate stays shut, and each request gets its own answer, with nothing configured."""

import asyncio
import dataclasses
import logging
import os
from functools import partial

import httpx2
import pytest
from bank import do, obeying, pay, task
from support import events

from logos import (
    Agent,
    Budget,
    Call,
    Conflict,
    Image,
    ModelError,
    Reply,
    Rule,
    Runtime,
    ToolCall,
    UsageError,
    Verdict,
    Waits,
    check,
    http_app,
    tool,
    workflow,
)  # fmt: skip
from logos.runtime.engine import TICK_SECONDS, WATCH_TICKS
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


async def then(handle):
    return await (await handle).result()


def denying(when):
    return [Rule(name="guard", when=when, then="deny")]


VARS = {"guest": True, "user": {"email": "ada@example.com", "role": "clerk"}, "tags": ["ada@example.com", "vip"]}


@pytest.mark.parametrize(
    ("when", "after_match", "after_all"),
    [
        ("has(vars.guest)", "applies", "erased"),
        ("has(vars.banned) || 'banned' in vars", "paid", "erased"),
        ("vars.user.role != 'clerk' || !has(vars.user.email)", "paid", "erased"),
        ("vars.user.email.endsWith('@example.com')", "erased", "erased"),
        ("has(vars.user.email) && vars['user'][\"email\"] == 'x'", "erased", "erased"),
        ("'banned' in vars.tags", "erased", "erased"),
        ("vars.exists(name, vars[name] == 'x')", "erased", "erased"),
        ("tool != 'pay' && vars.user.email == 'vars.guest'", "paid", "paid"),
    ],
)
async def test_an_erasure_takes_only_the_var_that_matches_and_a_rule_that_needs_it_denies(
    bank, when, after_match, after_all
):
    helper = Agent("helper", model=obeying, tools=[bank.tool()])
    agent = Agent(
        model=obeying,
        tools=[tool(lambda call: call.vars, name="look", effect="read")],
        agents=[helper],
        policy=denying(f"tool == 'pay' && ({when})"),
    )
    async with TestRuntime() as rt:
        await rt.run(agent, do(ToolCall("none")), session="s", vars=VARS)
        await rt.history.erase(match="ada@example.com")
        assert after_match in (await then(rt.send("s", do(task(pay()))))).output
        await then(rt.fork("s", 2, session="f", live=True))
        seen = (await then(rt.send("f", do(ToolCall("look"))))).output
        assert seen == '{"guest":true,"user":{"email":"[erased]","role":"clerk"},"tags":["[erased]","vip"]}'
        await rt.history.erase("s")
        assert after_all in (await then(rt.send("s", do(task(pay("B2")))))).output
        assert (await rt.history.verify()).ok


async def test_a_check_that_reads_an_erased_var_denies(bank):
    @check(before=["pay"])
    def members(call: Call) -> Verdict:
        return Verdict.deny("A guest.") if call.vars.get("guest") else Verdict.allow()

    async with TestRuntime() as rt:
        await rt.run(Agent(model=obeying, tools=[bank.tool()], checks=[members]), do(pay()), session="s", vars=VARS)
        await rt.history.erase("s")
        assert "has been erased" in (await then(rt.send("s", do(pay())))).output
    assert bank.paid == []


async def test_a_resumed_turn_keeps_what_it_has_spent_and_what_people_have_added(bank):
    failures = [ModelError("401")]

    async def model(messages):
        if len(bank.paid) == 2 and failures:
            raise failures.pop()
        return await Script(pay("A"), pay("B"), pay("C"), pay("D"), "Done.")(messages)

    async with TestRuntime() as rt:
        await rt.run(Agent(model=model, tools=[bank.tool()], budget=Budget(calls={"pay": 1})), "go", session="s")
        assert (await then(rt.approve("s", amount=2))).status == "failed"
        assert [wait.args for wait in (await rt.resume("s")).waits] == [{"order": "D"}]
    assert bank.orders == ["A", "B", "C"]


async def test_a_resumed_workflow_keeps_its_spend_and_a_persons_denial(bank):
    paying, asking = bank.tool(), tool(lambda: "sent", name="mail", approval=True)
    flaky = tool(lambda call: 1 / len(bank.reversed), name="flaky", effect="read")

    @workflow(budget=Budget(calls={"pay": 1}))
    async def twice(ctx):
        await ctx.call(paying, {"order": "A"})
        await ctx.call(flaky)
        await ctx.call(paying, {"order": "B"})

    @workflow
    async def mailing(ctx):
        await ctx.call(asking)

    async with TestRuntime() as rt:
        assert "ZeroDivisionError" in (await rt.run(twice, session="s")).error
        bank.reversed.append("mended")
        assert [wait.kind for wait in (await rt.resume("s")).waits] == ["budget"]
        await rt.run(mailing, session="m")
        await then(rt.deny("m", note="Never."))
        result = await rt.resume("m")
    assert (result.status, bank.orders) == (
        "failed",
        ["A"],
    ) and "A person denied" in result.error


@pytest.mark.parametrize("owner", ["root", "middle"])
async def test_an_inherited_rule_counts_over_its_owners_tree(bank, any_log, owner):
    policy = {owner: denying("tool == 'pay' && calls.pay >= 1")}
    helper = Agent("helper", model=obeying, tools=[bank.tool()])
    middle = Agent("middle", model=obeying, tools=[bank.tool()], agents=[helper], policy=policy.get("middle", []))
    root = Agent(model=obeying, agents=[middle], policy=policy.get("root", []))
    work = [task(*(task(pay(f"{team}{n}")) for n in range(4)), pay(team), agent="middle") for team in "AB"]
    async with Runtime() as rt:
        await rt.run(root, do(*work), session="s")
        assert len(bank.paid) == (1 if owner == "root" else 2)
        await then(rt.send("s", do(task(task(pay("C")), agent="middle"))))
        assert len(bank.paid) == (1 if owner == "root" else 3)
        assert (await rt.history.replay("s")).identical


@pytest.mark.parametrize(
    "when",
    [
        "tool == 'pays'",
        "'Pay' != tool",
        "tool in ['mail', \"pya\"]",
        "calls.pey > 1",
        "has(args.cent) && args.cent > 5",
    ],
)
async def test_a_near_miss_in_a_rule_is_refused_with_the_right_name(bank, when):
    async with TestRuntime() as rt:
        with pytest.raises(UsageError, match=r"Did you mean '(pay|cents)'"):
            await rt.run(Agent(model=obeying, tools=[bank.tool()], policy=denying(when)), do(pay()))
    assert bank.paid == []


def test_any_other_unknown_name_in_a_rule_is_reported(scripts, cli, caplog):
    rule = "tool in ['shell', 'write_file'] || tool.startsWith('git_') || args.path == \\\"tool == 'x'\\\""
    scripts.write("model.py", "from logos import model\n\n@model\ndef say(messages):\n    return 'Hello.'\n")
    scripts.write("logos.toml", f'model = "model.py"\n[[policy]]\nname = "guard"\nwhen = "{rule}"\nthen = "deny"\n')
    found = [finding["detail"] for finding in cli.json("doctor")["findings"] if finding["area"] == "policy"]
    assert len(found) == 2 and "'shell'" in found[0] and "git_" in found[1]
    with caplog.at_level(logging.WARNING, "logos"):
        assert Agent.load().run("hi").output == "Hello."
    assert caplog.messages[-2:] == found


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_an_agent_that_was_handed_to_one_session_serves_no_other(ledger, isolation):
    def support(tenant):
        @tool(approval=True, isolation=isolation)
        def refund() -> str:
            ledger.add(tenant)
            return tenant

        return Agent("support", model=Script(ToolCall("refund"), "Done."), instructions=tenant, tools=[refund])

    async with Runtime() as rt:
        await rt.run(support("acme"), "go", session="acme")
    async with Runtime() as rt:
        await rt.run(support("globex"), "go", session="globex")
        for work in (rt.approve("acme"), rt.send("acme", "more"), rt.resume("acme")):
            with pytest.raises(UsageError, match="Pass it as agent="):
                await work
        await then(rt.approve("acme", agent=support("acme")))
        await then(rt.approve("globex"))
    assert ledger.lines == ["acme", "globex"]


async def test_an_importable_agent_goes_on_as_it_was_logged(scripts):
    scripts.write("tools.py", "from logos import tool\n\n@tool(approval=True)\ndef refund():\n    return 'ok'\n")
    scripts.write(
        "model.py",
        """
        from logos import Reply, ToolCall, model

        @model
        def say(messages):
            return messages[0].text if messages[-1].role == "tool" else Reply(calls=[ToolCall("refund")])
        """,
    )
    for tenant in ("acme", "globex"):
        async with Runtime() as rt:
            await rt.run(
                Agent("support", model="model.py", instructions=tenant, tools=["tools.py"]), "go", session=tenant
            )
            if tenant == "globex":
                assert (await then(rt.approve("acme"))).output == "acme"


async def echo(messages):
    return f"paid {messages[-1].text}"


async def test_a_key_that_is_used_for_anything_else_is_refused(bank, any_log):
    agent, gated = Agent(model=echo), Agent("gated", model=obeying, tools=[bank.tool(approval=True)])
    change = {"id": "a", "type": "order"}
    async with Runtime() as rt:
        await rt.run(gated, do(pay()), session="w")
        await rt.run(agent, "first", session="s")
        on_s = {name: partial(getattr(rt, name), "s") for name in ("send", "emit", "patch", "cancel", "undo")}
        send, emit, patch, cancel, undo = on_s.values()
        start, fork = partial(rt.start, agent, session="s"), partial(rt.fork, "s", 3, session="f")
        uses = {
            "start": [partial(start, "ada"), partial(start, "bob")],
            "send": [partial(send, "ada"), partial(send, "bob"), cancel],
            "emit": [partial(emit, "paid", 1), partial(emit, "paid", 2), partial(emit, "sent", 1)],
            "patch": [partial(patch, change), partial(patch, change | {"id": "b"})],
            "cancel": [cancel, undo],
            "undo": [partial(undo, to=4), partial(undo, to=3)],
            "fork": [fork, partial(fork, live=True), partial(fork, message="hi")],
            "deny": [partial(rt.deny, "w"), partial(rt.approve, "w"), partial(rt.send, "w", "hi")],
        }
        for key, (first, *others) in uses.items():
            for _ in range(2):
                await handle.result() if hasattr(handle := await first(key=key), "result") else None
            before = [(await rt.get(name)).seq for name in ("s", "w")]
            for other in others:
                with pytest.raises(Conflict, match=f"The key '{key}' has been used"):
                    await other(key=key)
            assert [(await rt.get(name)).seq for name in ("s", "w")] == before
        with pytest.raises(Conflict):
            await rt.emit_all("s", "paid", [1, 2, 3], keys=["new", "twice", "twice"])
        racing = await asyncio.gather(*(rt.emit("s", "won", n, key="race") for n in range(3)), return_exceptions=True)
        assert sum(isinstance(one, Conflict) for one in racing) == 2
        assert len(await events(rt, "s", "paid")) == len(await events(rt, "s", "won")) == 1


async def test_a_retried_turn_gets_its_own_answer_until_it_is_erased(any_log):
    agent = Agent(model=echo)
    agent.run("one", session="s")
    for word in ("two", "three"):
        agent.send("s", word, key=word)

    assert agent.send("s", "two", key="two").output == "paid two"
    assert agent.run("one", session="s").output == "paid one"

    async with Runtime() as rt:
        await rt.history.erase("s", match="two")
        assert agent.send("s", "three", key="three").output == "paid three"
        with pytest.raises(Conflict, match="erased"):
            agent.send("s", "bob", key="two")
        await rt.history.erase("s")
        with pytest.raises(UsageError, match="erased"):
            await rt.run(agent, "a new prompt", session="s")


async def test_a_second_answer_that_differs_is_refused_with_the_first():
    agent = Agent(model=obeying, tools=["ask_user"], waits=Waits(assignees=["ada"]))
    async with Runtime() as rt:
        [wait] = (await rt.run(agent, do(ToolCall("ask_user", {"question": "Which?"})), session="s")).waits
        with pytest.raises(UsageError, match="assigned to ada"):
            await rt.answer("s", wait.id, "C3", by="max", override=False)
        answers = (rt.answer("s", wait.id, text, by=by) for by, text in (("max", "A7"), ("ada", "B2")))
        first, second = await asyncio.gather(*answers, return_exceptions=True)

        assert (await first.result()).output == "A7"
        assert isinstance(second, Conflict) and 'answered by max: "A7"' in str(second)
        assert (await events(rt, "s", "wait.closed"))[0].data["override"]
        await rt.answer("s", "A7", by="ada")
        with pytest.raises(Conflict, match="A7"):
            await rt.answer("s", "B2")


@dataclasses.dataclass
class Shot:
    title: str
    pages: list


async def test_an_image_anywhere_in_a_result_is_an_image():
    image = Image.load(b"\x89PNG\r\n\x1a\n" + bytes(20))
    shoot = tool(lambda: {"image": image, "more": Shot("home", [image])}, name="shoot")
    undone = []
    shoot.undo(lambda result: undone.append(result["image"]["data"]))

    async def model(messages):
        last = messages[-1]
        return (
            f"{last.text} {last.parts[1:] == (image, image)}"
            if last.role == "tool"
            else await Script(ToolCall("shoot"))(messages)
        )

    async with TestRuntime() as rt:
        result = await rt.run(Agent(model=model, tools=[shoot]), "go", session="s")
        await rt.undo("s")
    assert result.output == '{"image":"[image 1]","more":{"title":"home","pages":["[image 2]"]}} True'
    assert undone == [image.data]


def test_a_set_in_vars_is_the_same_in_every_process(scripts, monkeypatch):
    script = scripts.write(
        "agent.py",
        """
        import pydantic
        from logos import Agent, model

        class User(pydantic.BaseModel):
            roles: set[str]

        vars = {"tags": set("abcdefgh"), "user": User(roles=set("abcdefgh"))}
        print(Agent(model=model(lambda messages: "hi", isolation="inline")).run("go", session="s", vars=vars).output)
        """,
    )
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert scripts.run(script).stdout == "hi\n"


async def test_a_session_that_decides_without_end_is_stopped(monkeypatch):
    from logos import LogosError
    from logos.agent.conversation import Conversation

    monkeypatch.setattr(Conversation, "advance", lambda self, log: log.log("spin", 1, {}))
    async with TestRuntime() as rt:
        with pytest.raises(LogosError, match="without getting anywhere"):
            await rt.run(Agent(model=echo), "go")


async def test_what_a_provider_refuses_is_left_out_and_blocks_no_later_turn():
    async def prudish(messages):
        if any("rude" in message.text for message in messages) or os.path.exists("misconfigured"):
            raise ModelError("The request was filtered.", rejected=True)
        return Reply(calls=[ToolCall("look")]) if messages[-1].text == "look" else "|".join(m.text for m in messages)

    agent = Agent(model=prudish, tools=[tool(lambda: "rude", name="look", effect="read")])
    async with TestRuntime() as rt:
        assert (await rt.run(agent, "look", session="s")).error == "The request was filtered."
        assert (await rt.resume("s")).output == "look||[This was taken out of the conversation.]"
        assert (await then(rt.send("s", "rude"))).error == "The request was filtered."
        assert (await then(rt.send("s", "sorry"))).output.endswith("conversation.]|sorry")
        open("misconfigured", "w").close()
        for text in ("one", "two"):
            assert (await then(rt.send("s", text))).status == "failed"
        os.remove("misconfigured")
        assert (await rt.resume("s")).output.endswith("|one|two")
        assert (await rt.history.replay("s")).identical


async def test_a_wait_is_its_assignees_to_close_or_else_an_admins(bank):
    agent = Agent(model=obeying, tools=[bank.tool(approval=True)], waits=Waits(assignees=["ada"]))
    roles = {"ada": "approver", "max": "approver", "eve": "admin"}
    async with Runtime(agents=[agent]) as rt:
        app = http_app(rt, tokens=[f"{name}:{role}:{name * 8}" for name, role in roles.items()])
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:

            async def close(session, verb, name, **headers):
                headers["Authorization"] = f"Bearer {name * 8}"
                return await http.post(f"/api/sessions/{session}/waits/{wait.id}/{verb}", headers=headers)

            for name in ("ada", "eve"):
                [wait] = (await rt.run(agent, do(pay(name)), session=name)).waits
                for verb in ("approve", "deny"):
                    refused = await close(name, verb, "max")
                    assert refused.status_code == 403 and "assigned to ada" in refused.text
                assert (await close(name, "approve", name, **{"Idempotency-Key": "k"})).status_code == 200
                assert (await close(name, "deny", name, **{"Idempotency-Key": "k"})).status_code == 409
                assert (await close(name, "deny", "eve")).status_code == 409
                [closed] = await events(rt, name, "wait.closed")
                assert ("override" in closed.data, closed.content["by"]) == (name == "eve", name)
                await rt.resume(name)
    assert bank.orders == ["ada", "eve"]


def test_the_placeholder_of_a_key_that_nobody_named_is_never_written(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    write = ToolCall("write_file", {"path": "a.txt", "text": "KEY=[secret:OPENAI_API_KEY]"})
    assert "only stands for a secret" in Agent(model=obeying, tools=["files"]).run(do(write)).output
    assert not os.path.exists("a.txt")


async def test_an_agent_that_is_refused_is_not_reported_again_as_others_run(bank, caplog):
    async with TestRuntime() as rt:
        with pytest.raises(UsageError, match="pays"):
            await rt.run(Agent(model=obeying, tools=[bank.tool()], policy=denying("tool == 'pays'")), do(pay()))
        await rt.run(Agent("other", model=obeying, tools=[bank.tool()]), do(pay()))
        await asyncio.sleep(2 * TICK_SECONDS * WATCH_TICKS)  # For something not to happen.
    assert "pays" not in caplog.text


def test_the_doctor_and_a_run_name_an_unused_key_and_a_secret_that_is_only_in_dotenv(scripts, cli, caplog):
    scripts.write("model.py", "from logos import model\n\n@model\ndef say(messages):\n    return 'Hello.'\n")
    scripts.write(".env", "SHOP_KEY=abcdefgh\n")
    scripts.write("logos.toml", 'model = "model.py"\nsecrets = ["SHOP_KEY"]\n')
    assert cli("run", "Hi.").stdout == "Hello.\n" and "SHOP_KEY is only in .env" in caplog.text

    scripts.write("mcp.json", '{"mcpServers": {"shop": {"command": "no-such-program", "gallery": true}}}')
    scripts.write("logos.toml", 'model = "model.py"\nsecrets = ["SHOP_KEY"]\nmcp = "mcp.json"\n')
    warnings = [finding["detail"] for finding in cli.json("doctor")["findings"] if finding["status"] == "warning"]
    assert [sum(word in warning for warning in warnings) for word in ("'gallery'", "SHOP_KEY")] == [1, 1]
