"""An agent of Pydantic AI, unedited, in a session."""

import asyncio
import datetime
import json
import uuid
from pathlib import Path

import pydantic
import pydantic_ai as ai
import pytest
from providers import Fail, Provider, Say, picture
from pydantic_ai.capabilities import Capability, Hooks
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers.openai import OpenAIProvider
from support import ROOT, Crash, events, eventually

import logos
from logos import Budget, Rule, Runtime, Suspended
from logos.pydantic_ai import Durable, message_history
from logos.runtime.adapters import warn_of

pytestmark = pytest.mark.anyio

ASK = [Rule(name="big", when="tool == 'pay' && args.cents > 100", then="ask")]


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        yield provider


@pytest.fixture
def hosted(server):
    client = OpenAIProvider(base_url=f"{server.url}/v1", api_key="none")
    client.client.max_retries = 0
    return OpenAIResponsesModel("gpt-5.6-terra", provider=client)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(to: str, cents: int = 500) -> str:
        paid.append((to, cents))
        return f"paid {to}"

    return pay


def calling(*rounds, id="same"):
    """Makes each round of calls, and answers with all that it was told. `asked` counts its requests."""

    async def respond(messages, info):
        model.asked += 1
        if (step := sum(message.kind == "response" for message in messages)) < len(rounds):
            calls = rounds[step] if isinstance(rounds[step], list) else [rounds[step]]
            ids = {"tool_call_id": id} if len(calls) == 1 else {}
            return ModelResponse([ToolCallPart(*call, **ids) for call in calls])
        told = [part for message in messages[1:] if message.kind == "request" for part in message.parts]
        return ModelResponse([TextPart("|".join(str(part.content) for part in told) or "Nothing.")])

    model = FunctionModel(respond)
    model.asked = 0
    return model


async def run(rt, agent, name="t", prompt="Go.", described=(), deps=None, **options):
    async with rt.session(name, **options) as s:
        return await agent.run(prompt, deps=deps, capabilities=[Durable(s, tools=described)])


async def twice(rt, agent, **options):
    """The second run is a replay, in which the agent sees the same."""

    def seen(result):
        parts = [part for message in result.all_messages() for part in message.parts]
        return result.output, result.usage, [(type(part), getattr(part, "content", None)) for part in parts]

    first, second = await run(rt, agent, **options), await run(rt, agent, **options)
    assert seen(first) == seen(second)
    return second


async def logged(rt, kind, name="t"):
    return [event for event in await events(rt, name, "call.requested") if event.data["kind"] == kind]


async def test_an_approval_a_restart_and_an_undo(server, hosted, pay, paid):
    agent, described = ai.Agent(hosted, instructions="Be brief.", tools=[pay]), logos.external("pay")
    described.undo(lambda to, cents, result: paid.remove((to, cents)))
    calls = [("pay", {"to": "ada", "cents": 5}), ("pay", {"to": "bob"}), ("pay", {"to": "cy", "cents": "900"})]
    server.script(Say(calls=calls), Say("Paid."))
    async with Runtime() as rt:
        with pytest.raises(Suspended) as caught:
            await run(rt, agent, policy=ASK, described=[described])
        waits = {wait.args["to"]: wait for wait in caught.value.waits}
        assert {to: wait.args["cents"] for to, wait in waits.items()} == {"bob": 500, "cy": 900}
        await rt.approve("t", waits["bob"].id)
        await rt.deny("t", waits["cy"].id, note="Too much.")
    async with Runtime() as rt:
        assert (await twice(rt, agent, policy=ASK, described=[described])).output == "Paid."
        assert paid == [("ada", 5), ("bob", 500)] and len(server.requests) == 2
        assert "Too much." in server.requests[1].all("result")[2][1]
        result = await rt.get("t")
        assert (result.output, result.usage.tokens) == ("Paid.", 2100) and result.usage.usd > 0
        async with rt.session("t", turn=2, tools=[described]) as s:
            history = await s.history()
        assert [message.text for message in history[:2]] == ["Be brief.", "Go."]
        assert {call.id for call in history[2].calls} == {message.parts[0].id for message in history[3:6]}
        assert (await rt.undo("t")).status == "undone" and paid == []


@pytest.mark.parametrize("on_doubt", ["wait", "tell"])
async def test_a_payment_that_is_cut_off_is_in_doubt(rt, server, hosted, paid, on_doubt):
    def pay(to: str):
        paid.append(to)
        raise Crash

    agent = ai.Agent(hosted, tools=[pay], retries=0)
    server.script(Say(calls=[("pay", {"to": "ada"})]), lambda seen: Say(seen.all("result")[0][1]))
    with pytest.raises(Crash):
        await run(rt, agent, on_doubt=on_doubt)
    if on_doubt == "wait":
        with pytest.raises(Suspended, match="doubt"):
            await run(rt, agent, on_doubt=on_doubt)
        await rt.settle("t", done="It went through.")
    told = (await twice(rt, agent, on_doubt=on_doubt)).output
    assert ("It went through." if on_doubt == "wait" else "unknown") in told and paid == ["ada"]


async def test_a_budget_stops_the_agent_until_it_is_raised(rt, server, hosted, pay, paid):
    agent = ai.Agent(hosted, tools=[pay])
    server.script(Say(calls=[("pay", {"to": "ada"})]), Say("Paid."))
    with pytest.raises(Suspended, match="budget"):
        await run(rt, agent, budget=Budget(tokens=1500))
    assert len(server.requests) == 1
    await rt.approve("t")
    assert (await run(rt, agent, budget=Budget(tokens=1500))).output == "Paid." and len(paid) == 1


async def test_a_provider_that_fails_is_asked_again_by_the_next_run(rt, server, hosted, pay, paid):
    agent = ai.Agent(hosted, tools=[pay])
    server.script(Say(calls=[("pay", {"to": "ada"})]), Fail(500), Say("Paid."))
    with pytest.raises(ai.ModelHTTPError):
        await run(rt, agent)
    assert (await run(rt, agent)).output == "Paid." and len(paid) == 1


async def test_a_stream_is_live_at_first_and_is_replayed_as_one(rt, server, hosted, pay, paid):
    async def stream(name, read):
        async with rt.session(name) as s, agent.run_stream("Go.", capabilities=[Durable(s)]) as result:
            return [await read(text) async for text in result.stream_text(delta=True, debounce_by=None)]

    async def release(text):
        last.release.set()  # The provider sends no more until the first piece has arrived.
        return text

    async def fail(text):
        raise KeyError

    async def crash(text):
        raise Crash

    agent = ai.Agent(hosted, tools=[pay])
    server.script(Say(calls=[("pay", {"to": "ada"})], thought="Pay."), last := Say("abcd", stall=3))
    assert await stream("t", release) == ["ab", "cd"]
    assert await stream("t", release) == ["abcd"] and len(paid) == 1
    assert (await rt.get("t")).usage.tokens == 2100

    server.script(*[Say("abcd", stall=3)] * 2, Say("wxyz", cut=400, drop=True), Say("efgh"))
    with pytest.raises(KeyError):
        await stream("cut", fail)
    with pytest.raises(Crash):
        await stream("cut", crash)
    with pytest.raises(ai.exceptions.ModelAPIError):
        await stream("cut", release)
    assert await stream("cut", release) == ["ef", "gh"]  # Half a reply is never taken for a whole one.


async def test_a_stream_that_its_reader_leaves_is_replayed_as_far_as_it_got(rt, server, hosted):
    async def first_piece():
        async with rt.session("t") as s, ai.Agent(hosted).run_stream("Go.", capabilities=[Durable(s)]) as result:
            return await anext(result.stream_text(debounce_by=None))

    server.script(Say("abcd", stall=3))
    assert await first_piece() == await first_piece() == "ab"


class Order(pydantic.BaseModel):
    cents: int
    day: datetime.date
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


async def test_the_gate_judges_the_arguments_that_the_tool_gets(rt, paid):
    def pay(ctx: ai.RunContext[str], order: Order) -> Order:
        paid.append((ctx.deps, order))
        return order

    def double(ctx, *, call, tool_def, args):
        return {"order": args["order"].model_copy(update={"cents": args["order"].cents * 2})}

    model = calling(("pay", {"cents": "60", "day": "2030-01-02"}))
    agent = ai.Agent(model, tools=[pay], deps_type=str, capabilities=[Hooks(before_tool_execute=double)])
    with pytest.raises(Suspended) as caught:
        await run(rt, agent, policy=ASK, deps="acme")
    await rt.approve("t")
    result = await twice(rt, agent, policy=ASK, deps="acme")
    assert paid == [("acme", order := Order(**caught.value.waits[0].args))] and order.cents == 120
    assert result.all_messages()[2].parts[0].content == order


async def test_a_misspelled_rule_is_caught_before_the_model_is_asked(rt, pay):
    agent = ai.Agent(model := calling(), tools=[pay])
    with pytest.raises(logos.UsageError, match="pay"):
        await run(rt, agent, policy=[Rule(name="typo", when="tool == 'payy'", then="deny")])
    assert model.asked == 0


async def test_errors_are_as_before_and_a_denial_uses_no_retry(rt, pay, paid):
    def flaky(ctx: ai.RunContext):
        paid.append(ctx.retry)
        if not ctx.retry:
            ctx.enqueue("Mind that.")
            raise ai.ModelRetry("Try again.")
        return "fine"

    def broken():
        raise KeyError("oops")

    model = calling(*[("pay", {"to": "eve"})] * 3, ("flaky", {}), ("flaky", {}))
    agent = ai.Agent(model, tools=[pay, flaky, broken], retries=1)
    result = await twice(rt, agent, policy=[Rule(name="never", when="tool == 'pay'", then="deny")])
    assert result.output.count("never") == 3 and "Try again.|Mind that.|fine" in result.output and paid == [0, 1]
    with pytest.raises(KeyError, match="oops"), agent.override(model=calling(("broken", {}))):
        await run(rt, agent, "broken")


async def test_rich_results_and_typed_output_come_back_as_they_were(rt):
    image = ai.BinaryContent(picture(), media_type="image/png")
    undone = []

    def look():
        return {"photo": image}

    def chart():
        return ai.ToolReturn("drawn", content=["Here:", image], metadata={"day": datetime.date(2030, 1, 2)})

    described = logos.external("chart")
    described.undo(lambda result: undone.append(result))
    model = calling([("look", {}), ("chart", {})], ("final_result", {"cents": 1, "day": "2030-01-02", "id": "0" * 32}))
    agent = ai.Agent(model, tools=[look, chart], output_type=Order)
    result = await twice(
        rt, agent, prompt=["See.", image], described=[described, logos.external("look", effect="read")]
    )
    looked, drawn, *_ = result.all_messages()[2].parts
    assert (looked.content["photo"].data, drawn.metadata) == (image.data, {"day": datetime.date(2030, 1, 2)})
    assert result.output == Order.model_validate_json((await rt.get("t")).output) and model.asked == 2
    await rt.undo("t")
    assert undone == ["drawn"]


async def test_an_entry_function_goes_on_when_approved_and_can_be_replayed_and_forked(pay, paid):
    helper = ai.Agent(calling(("pay", {"to": "ada"})), tools=[pay], capabilities=[Durable()])

    async def delegate(ctx: ai.RunContext, task: str):
        return (await helper.run(task, usage=ctx.usage)).output

    tools = [logos.external("delegate", effect="idempotent")]
    agent = ai.Agent(calling(("delegate", {"task": "Pay."})), tools=[delegate], capabilities=[Durable(tools=tools)])

    @logos.entry(policy=ASK)
    async def clerk(s, prompt: str):
        result = await agent.run(prompt)
        return [result.output, result.usage.requests]

    async with Runtime(agents=[clerk]) as rt:
        assert (await rt.run(clerk, "Go.", session="t")).status == "waiting"
        assert (await (await rt.approve("t")).result()).output == ["paid ada", 4]
        assert (replay := await rt.history.replay("t")).identical, str(replay)
        [*_, last] = (e for e in await events(rt, "t", "call.finished") if e.data["name"] == "delegate")
        assert (await (await rt.fork("t", last.seq, result="no")).result()).output[0] == "no"
    assert len(paid) == 1
    assert (await agent.run("Go.")).output == "paid ada" and len(paid) == 2  # Outside a session it does nothing.


async def test_a_later_turn_is_given_the_earlier_ones(rt, server, hosted, pay):
    agent = ai.Agent(hosted, system_prompt="Be brief.", tools=[pay], capabilities=[Durable()])
    server.script(Say(calls=[("pay", {"to": "ada"}), ("pay", {})]), Say("Paid."), Say("Bye."))
    for prompt in ("Go.", "Thanks."):
        async with rt.session("t", turn=prompt) as s:
            await agent.run(prompt, message_history=await message_history(s))
    last = server.requests[2]
    assert [kind for kind, _ in last.items] == ["system", "user", "call", "result", "assistant", "user"]
    assert (last.all("user"), last.all("result")[0][1]) == (["Go.", "Thanks."], "paid ada")


async def test_a_tool_that_times_out_is_not_taken_for_one_that_did_nothing(rt, paid):
    async def slow():
        paid.append(None)
        await asyncio.Event().wait()

    agent = ai.Agent(calling(("slow", {}), ("slow", {})), tools=[ai.Tool(slow, timeout=0.01)])
    with pytest.raises(Suspended, match="unknown outcome"):
        await run(rt, agent)
    assert len(paid) == 1


async def test_a_providers_compaction_is_recorded(rt):
    class Compacts(ai.models.wrapper.WrapperModel):
        async def compact_messages(self, request_context, **options):
            return await self.request([], None, ai.models.ModelRequestParameters())

    class OwnCompaction(ai.capabilities.AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            await request_context.model.compact_messages(request_context)
            return request_context

    await twice(rt, ai.Agent(Compacts(model := calling()), capabilities=[OwnCompaction()]))
    assert [event.data["name"] for event in await logged(rt, "model")] == ["compact", "model"] and model.asked == 2


async def test_an_output_function_is_a_tool(rt, pay, paid):
    agent = ai.Agent(calling(("final_result", {"to": "ada", "cents": 900})), output_type=pay)
    with pytest.raises(Suspended):
        await run(rt, agent, policy=ASK)
    await rt.approve("t")
    assert (await twice(rt, agent, policy=ASK)).output == "paid ada" and paid == [("ada", 900)]


@pytest.mark.parametrize("effect", ["write", "read"])
async def test_only_an_output_function_that_reads_is_given_half_an_output(rt, paid, effect):
    def send(text: str):
        paid.append(text)
        return text

    agent = ai.Agent(TestModel(custom_output_text="one two"), output_type=ai.TextOutput(send))
    durable = Durable(tools=[logos.external("send", effect=effect)])
    async with rt.session("t"), agent.run_stream("Go.", capabilities=[durable]) as result:
        assert [one async for one in result.stream_output(debounce_by=None)][-1] == await result.get_output()
    assert paid == ["one two"] if effect == "write" else paid[0] == "one "


async def test_a_second_durable_is_refused(rt):
    with pytest.raises(ai.UserError, match="durable execution engine"):
        await run(rt, ai.Agent(calling(), capabilities=[Durable()]))


async def test_a_stream_is_shown_to_whoever_watches(rt, server, hosted):
    server.script(say := Say("abcd", stall=3))

    async def talk():
        async with rt.session("t") as s, ai.Agent(hosted).run_stream("Go.", capabilities=[Durable(s)]) as result:
            return await result.get_output()

    async def is_shown():
        return server.requests and list((await rt.streamed("t")).values()) == ["ab"]

    talking = asyncio.create_task(talk())
    await eventually(is_shown)
    say.release.set()
    assert await talking == "abcd"


async def test_runs_side_by_side_get_their_own_results_in_any_order(rt):
    def balance(ctx: ai.RunContext[str]):
        return ctx.deps

    agent = ai.Agent(model := calling(("balance", {})), tools=[balance], deps_type=str, capabilities=[Durable()])
    agent.instructions(lambda ctx: f"Serve {ctx.deps}.")
    for names in (["ada", "bob"], ["bob", "ada"]):
        async with rt.session("t"):
            results = await asyncio.gather(*(agent.run("Go.", deps=name) for name in names))
        assert [result.output for result in results] == names and model.asked == 4


async def test_its_own_approval_comes_first_and_then_the_gate(rt, pay, paid):
    tools = ai.FunctionToolset([pay]).approval_required()
    agent = ai.Agent(calling(("pay", {"to": "ada"})), toolsets=[tools], output_type=[str, ai.DeferredToolRequests])
    for _ in range(2):
        async with rt.session("t") as s:
            first = await agent.run("Go.", capabilities=[Durable(s)])
            answers = first.output.build_results(approve_all=True)
            more = {"message_history": first.all_messages(), "deferred_tool_results": answers}
            assert (await agent.run(**more, capabilities=[Durable(s)])).output == "paid ada"
    assert len(paid) == 1


async def test_tools_are_gated_wherever_they_come_from(rt, paid):
    def kit(name):
        return ai.FunctionToolset([ai.Tool(lambda: paid.append(name), name=name)])

    class Adding(ai.capabilities.AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return ai.CombinedToolset([toolset, kit("added")])

    later = Capability(id="later", description="More.", toolsets=[kit("loaded")], defer_loading=True)
    agent = ai.Agent(toolsets=[lambda ctx: kit("dynamic")], capabilities=[Adding(), later])
    names = ["dynamic", "added", "given", "loaded"]
    model = calling(("load_capability", {"id": "later"}), *((name, {}) for name in names))
    for _ in range(2):
        async with rt.session("t") as s:
            await agent.run("Go.", model=model, toolsets=[kit("given")], capabilities=[Durable(s)])
    assert paid == names == [event.data["name"] for event in await logged(rt, "tool")]


async def test_a_tool_that_the_provider_runs_is_named(rt, server, hosted, caplog):
    warn_of.cache_clear()  # It warns once in a process.
    server.script(Say("Found."))
    agent = ai.Agent(hosted, capabilities=[ai.capabilities.NativeTool(ai.WebSearchTool())])
    with pytest.raises(ai.ModelHTTPError):  # The mock has no such tool.
        await run(rt, agent)
    assert "web_search" in caplog.text and "cannot gate" in caplog.text


async def test_a_session_grows_linearly_and_only_its_prompt_is_compared(rt, monkeypatch):
    monkeypatch.setattr("logos.runtime.driver.REPLAY_SECONDS", 0.05)
    agent = ai.Agent(calling(*[("read", {})] * 20), instructions=lambda: f"It is {datetime.datetime.now():%F}.")
    agent.tool_plain(name="read")(lambda: "x" * 1000)
    await twice(rt, agent)
    sizes = [len(json.dumps(event.content)) async for event in rt.events("t") if event.data.get("kind") == "model"]
    assert len(sizes) == 42 and max(sizes[20:-1]) < 1.1 * max(sizes[:4])
    with agent.override(instructions="It is another day."):
        await run(rt, agent)
    with pytest.raises(logos.Mismatch, match=r"Go\..*Stop\."):
        await run(rt, agent, prompt="Stop.")


def test_without_async(pay, paid):
    agent = ai.Agent(TestModel(), tools=[pay])
    for _ in range(2):
        with logos.open_session("t") as s:
            assert agent.run_sync("Go.", capabilities=[Durable(s)]).output == '{"pay":"paid a"}'
        with logos.open_session("streamed") as s, agent.run_stream_sync("Go.", capabilities=[Durable(s)]) as result:
            assert result.get_output() == '{"pay":"paid a"}'
    assert len(paid) == 2


async def test_the_example_waits_for_approval_and_refunds_once(rt, scripts):
    def example():
        done = scripts.run(ROOT / "examples/frameworks/pydantic_ai_refund.py", "test")
        return done.stdout + done.stderr

    assert "logos approve ticket-42" in example() and not Path("refunds.txt").exists()
    await rt.approve("ticket-42")
    assert "Refunded" in example() and len(Path("refunds.txt").read_text().splitlines()) == 1


@pytest.mark.parametrize("receipt", ["paid", {"receipt": 7}, ai.ModelRetry("Closed.")], ids=["text", "object", "retry"])
async def test_the_tool_gets_an_edited_call_and_the_model_is_told(rt, paid, receipt):
    def pay(to: str, cents: int):
        paid.append((to, cents))
        if isinstance(receipt, Exception):
            raise receipt
        return receipt

    agent = ai.Agent(calling(("pay", {"to": "bob", "cents": 500})), tools=[pay])
    with pytest.raises(Suspended):
        await run(rt, agent, policy=ASK)
    await rt.approve("t", args={"to": "bob", "cents": 90})
    output = (await run(rt, agent, policy=ASK)).output
    assert output.count('changed its arguments to {"to":"bob","cents":90}') == 1 and str(receipt) in output
    assert paid == [("bob", 90)]


async def test_a_document_in_a_prompt_is_still_there_in_a_later_turn(rt):
    pdf = ai.BinaryContent(b"%PDF-1.4", media_type="application/pdf")
    await run(rt, ai.Agent(calling()), prompt=["Read.", pdf, ai.BinaryContent(b"a,b", media_type="text/csv")])
    async with rt.session("t", turn=2) as s:
        text, file = (await message_history(s))[0].parts[0].content
    assert "a,b" in text and (file.data, file.media_type) == (pdf.data, pdf.media_type)


async def test_documents_that_are_too_large_together_still_reach_the_model(rt):
    pdf = ai.BinaryContent(b"%PDF-1.4" + bytes(9 << 20), media_type="application/pdf")
    await run(rt, ai.Agent(calling()), prompt=["Read.", pdf, pdf])
    async with rt.session("t", turn=2) as s:
        text, _ = (await message_history(s))[0].parts[0].content
    assert text == "Read.\n[application/pdf]"


async def test_a_wait_for_approval_is_no_error_in_the_statistics(rt, pay):
    @logos.entry(policy=ASK)
    async def desk(s: logos.Session, prompt: str) -> str:
        return await s.call(pay, {"to": prompt})

    assert (await rt.run(desk, "ada", session="t")).status == "waiting"
    assert (await (await rt.approve("t", agent=desk)).result()).output == "paid ada"
    stats = await rt.history.stats("t")
    assert (stats.calls, stats.errors, stats.lost) == (1, 0, 0)
