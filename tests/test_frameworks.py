"""Agents of the OpenAI Agents SDK and of LangChain on Logos, against a provider at the wire."""

import asyncio
import functools
import json
import operator
import runpy
import ssl
import sys
from typing import Annotated

import agents
import httpx2
import langsmith
import pydantic
import pytest
from agents import Agent, RunConfig, Runner, function_tool
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import InjectedToolCallId, ToolException, ToolRuntime, tool
from langchain_core.messages import AIMessageChunk, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt
from openai import AsyncOpenAI
from openai.types import responses
from providers import Provider, Say
from support import ROOT, Crash, events

import logos
from logos import Budget, Mismatch, Rule, Runtime, Suspended, UsageError
from logos.langchain import Durable
from logos.openai_agents import durable
from logos.runtime.adapters import warn_of

pytestmark = pytest.mark.anyio

ASK = [Rule(name="big", when="tool == 'pay' && args.cents > 100", then="ask")]
SMALL, LARGE = ("pay", {"to": "ada", "cents": 5}), ("pay", {"to": "bob", "cents": 500})
SLOW = ("pay", {"to": "slow", "cents": 5})
THREAD = {"configurable": {"thread_id": "1"}}


class Receipt(pydantic.BaseModel):
    total: int


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def served(anyio_backend):
    """It keeps one event loop for all the tests, since a client that is collected closes itself on the current one."""
    agents.set_tracing_disabled(True)
    langsmith.configure(enabled=False)
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(served):
    served.script()
    yield served
    assert not served.refused


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(to: str, cents: int = 1000) -> dict:
        """Pay someone."""
        paid.append((to, cents))
        if to == "crash":
            raise Crash
        if to == "slow":
            raise TimeoutError("The bank did not answer.")
        return {"receipt": to}

    return pay


def results(provider):
    return [text for _, text in provider.requests[-1].all("result")]


async def logged(rt, kind, type="call.requested"):
    return [event for event in await events(rt, "t", type) if event.data["kind"] == kind]


@functools.cache
def context():
    return ssl.create_default_context()  # Each client would load the certificates again.


def client(provider):
    return AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="none", http_client=httpx2.AsyncClient(verify=context()))


def clerk(provider, *tools, name="clerk", **options):
    model = agents.OpenAIChatCompletionsModel("gpt-4o", client(provider))
    tools = [function_tool(one) if hasattr(one, "__code__") else one for one in tools]
    options["model_settings"] = agents.ModelSettings(include_usage=True)
    return Agent(name, instructions="Be exact.", model=model, tools=tools, **options)


def chat(provider):
    url = f"{provider.url}/v1"
    options = {"root_async_client": (own := client(provider)), "async_client": own.chat.completions}
    return ChatOpenAI(model="gpt-4o", base_url=url, api_key="none", stream_usage=True, **options)


def graph(provider, *tools, middleware=(), described=(), **options):
    middleware = [Durable(tools=described), *middleware]
    return create_agent(chat(provider), tools, system_prompt="Be exact.", middleware=middleware, **options)


def own_graph(provider, pay, adapter):
    async def ask(state):
        return {"messages": await adapter.ainvoke(model, [("system", "Be exact."), *state["messages"]])}

    model = chat(provider).bind_tools([pay])
    own = StateGraph(MessagesState).add_node(ask).add_node(adapter.tool_node([pay], handle_tool_errors=True))
    return own.add_conditional_edges("ask", tools_condition).add_edge("tools", "ask")


@pytest.fixture(params=["openai-agents", "langchain", "langchain-sync", "langgraph"])
def run(request, provider, pay):
    """The same agent in each framework, in the current session."""

    async def run(prompt="Pay.", tools=()):
        if request.param == "openai-agents":
            return (await Runner.run(durable(clerk(provider, pay), tools=tools), prompt)).final_output
        if request.param == "langgraph":
            agent = own_graph(provider, pay, Durable(tools=tools)).add_edge(START, "ask").compile()
        else:
            agent = graph(provider, pay, described=tools)
        invoke = functools.partial(asyncio.to_thread, agent.invoke) if "sync" in request.param else agent.ainvoke
        return (await invoke({"messages": prompt}))["messages"][-1].text

    return run


async def test_an_approval_a_restart_and_an_undo(provider, run, paid, monkeypatch):
    described = logos.external("pay")
    described.undo(lambda result, cents: paid.remove((result["receipt"], cents)))
    provider.script(Say(calls=[SMALL]), Say(calls=[LARGE, ("pay", {"to": "cy", "cents": 6})]), Say("Paid."))
    async with Runtime() as rt, rt.session("t", policy=ASK) as s:
        with pytest.raises(Suspended, match="approval"):
            await run(tools=[described])
    assert paid == [("ada", 5), ("cy", 6)]
    async with Runtime() as rt:
        await rt.approve("t")
        for _ in range(2):
            async with rt.session("t", policy=ASK) as s:
                assert await run(tools=[described]) == "Paid."
        assert (s.result.output, len(provider.requests), paid[2:]) == ("Paid.", 3, [("bob", 500)])
        assert ["ada" in results(provider)[0], "bob" in results(provider)[1]] == [True, True]
        assert (await logged(rt, "tool"))[0].content["args"] == SMALL[1]
        usage = (await logged(rt, "model", "call.finished"))[0].data["usage"]
        assert usage == {"input": 1000, "output": 50, "cached": 400, "usd": pytest.approx(0.0025)}
        texts = [event.content["text"] for event in await events(rt, "t") if event.type.startswith("message.")]
        assert texts == ["Be exact.", "Pay."]
        monkeypatch.setattr("logos.runtime.driver.REPLAY_SECONDS", 0.01)
        with pytest.raises(Mismatch, match=r"Pay\..*Refund\."):
            async with rt.session("t", policy=ASK):
                await run("Refund.")
        assert ((await rt.undo("t")).status, paid) == ("undone", [])


async def test_a_payment_that_was_cut_off_is_in_doubt(rt, provider, run, paid):
    provider.script(Say(calls=[("pay", {"to": "crash", "cents": 5})]), Say("Paid."))
    for ending in (pytest.raises(Crash), pytest.raises(Suspended, match="doubt")):
        with ending:
            async with rt.session("t"):
                await run()
    await rt.settle("t", done="Receipt 7.")
    async with rt.session("t"):
        assert await run() == "Paid."
    assert (paid, results(provider)) == ([("crash", 5)], ["Receipt 7."])


async def test_a_model_that_retries_after_a_timeout_does_not_pay_twice(rt, provider, run, paid):
    provider.script(*[Say(calls=[SLOW])] * 2)
    async with rt.session("t"):
        with pytest.raises(Suspended, match="made before, with an unknown outcome"):
            await run()
    assert paid == [("slow", 5)] and "outcome is unknown" in results(provider)[0]


async def test_a_budget_stops_the_loop_and_each_step_adds_the_same_to_the_log(rt, provider, run):
    provider.script(*[Say(calls=[SMALL])] * 5)
    async with rt.session("t", budget=Budget(steps=4)):
        with pytest.raises(Suspended, match="budget"):
            await run()
    sizes = [len(str(event.content)) for event in await events(rt, "t") if event.data.get("kind") == "model"]
    assert len(provider.requests) == 4 and sum(sizes[6:8]) <= sum(sizes[2:4])


async def test_the_gate_judges_what_the_tool_would_get_and_the_model_is_told(rt, provider, run, paid):
    calls = [
        {"to": "a", "cents": "500"},
        {"to": "b"},
        {"to": "c", "cents": "5"},
        {"cents": []},
        {"to": "slow", "cents": 1},
    ]
    provider.script(*[Say(calls=[("pay", args)], ids=["same"]) for args in calls], Say("Done."))
    policy = [Rule(name="big", when="tool == 'pay' && args.cents > 100", then="deny")]
    for _ in range(2):
        async with rt.session("t", policy=policy, on_doubt="tell"):
            assert await run() == "Done."
    assert paid == [("c", 5), ("slow", 1)]
    for text, word in zip(results(provider), ["denied", "denied", "receipt", "Invalid", "unknown"], strict=True):
        assert word in text


async def test_an_entry_goes_on_with_the_approved_arguments_and_forks_and_replays(provider, run, paid):
    @logos.entry(policy=ASK)
    async def support(s: logos.Session, prompt: str) -> str:
        return await run(prompt)

    provider.script(Say(calls=[LARGE]), Say("Paid."), Say("Again."))
    async with Runtime(agents=[support]) as rt:
        assert (await rt.run(support, "Pay.", session="t")).status == "waiting"
        assert (await (await rt.approve("t", args={"to": "bob", "cents": 90})).result()).output == "Paid."
        assert [text.count('changed its arguments to {"to":"bob","cents":90}') for text in results(provider)] == [1]
        assert (await rt.history.replay("t")).identical
        fork = await rt.fork("t", at=(await logged(rt, "tool", "call.finished"))[0].seq)
        assert ((await fork.result()).output, paid) == ("Again.", [("bob", 90)])


@pytest.mark.parametrize("framework", ["openai-agents", "langchain"])
async def test_a_stream_is_live_and_is_replayed_as_a_stream(rt, provider, pay, paid, framework):
    async def pieces():
        if framework == "langchain":
            async for chunk, _ in graph(provider, pay).astream({"messages": "Pay."}, stream_mode="messages"):
                yield chunk.text if isinstance(chunk, AIMessageChunk) else ""
        else:
            async for event in (result := Runner.run_streamed(durable(clerk(provider, pay)), "Pay.")).stream_events():
                is_text = event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
                yield event.data.delta if is_text else ""
            assert (result.final_output, result.context_wrapper.usage.input_tokens) == ("All paid", 2000)

    provider.script(Say(calls=[LARGE]), last := Say("All paid", stall=1))
    async with rt.session("t", policy=ASK):
        with pytest.raises(Suspended):
            [piece async for piece in pieces()]
    await rt.approve("t")
    for expected in (["All ", "paid"], ["All paid"]):
        async with rt.session("t", policy=ASK):
            assert [last.release.set() or piece async for piece in pieces() if piece] == expected
    assert paid == [("bob", 500)]


@pytest.mark.parametrize("name", ["openai_agents_refund", "langchain_refund"])
async def test_the_example_waits_for_approval_and_refunds_once(provider, monkeypatch, capsys, name):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    provider.script(Say(calls=[("refund", {"order": "A7", "cents": 25_000})]), Say("It is refunded."))
    main = runpy.run_path(str(ROOT / "examples" / "frameworks" / f"{name}.py"))["main"]
    await main()
    assert "logos approve ticket-42" in capsys.readouterr().out
    async with Runtime() as rt:
        await rt.approve("ticket-42")
    for _ in range(2):
        await main()
    assert capsys.readouterr().out.splitlines() == ["Refunding 25000 cents of A7.", *["It is refunded."] * 2]


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setattr("logos.extras.version", lambda name: "")
    for module in ("openai_agents", "langchain"):
        monkeypatch.delitem(sys.modules, f"logos.{module}")
        monkeypatch.delattr(logos, module)
        with pytest.raises(UsageError, match=rf"Run: .* install .*\[{module.replace('_', '-')}\]"):
            getattr(logos, module)


# The OpenAI Agents SDK.


@pytest.mark.parametrize("on_stream", [None, id], ids=["whole", "streamed"])
async def test_hand_offs_and_agents_as_tools_go_through_the_session(rt, provider, pay, paid, on_stream):
    inner = clerk(provider, pay, function_tool(pay, name_override="tip", needs_approval=True), name="inner")
    helper = inner.as_tool("helper", "Pays.", on_stream=on_stream)
    last = clerk(provider, helper, name="last", output_type=Receipt)
    first = clerk(provider, handoffs=[clerk(provider, name="middle", handoffs=[agents.handoff(last)])])
    provider.script(
        *[Say(calls=[(f"transfer_to_{name}", {})]) for name in ("middle", "last")],
        *[Say(calls=[call]) for call in [("helper", {"input": "Pay."}), SMALL, LARGE, ("tip", SMALL[1])]],
        *[Say("Paid."), Say('{"total": 510}')],
    )
    for tool_name in ("pay", "tip"):
        async with rt.session("t", policy=ASK) as s:
            with pytest.raises(Suspended) as caught:
                await Runner.run(durable(first, s), "Go.")
        assert [(wait.kind, wait.tool) for wait in caught.value.waits] == [("approval", tool_name)]
        await rt.approve("t")
    for _ in range(2):
        async with rt.session("t", policy=ASK) as s:
            assert (await Runner.run(durable(first, s), "Go.")).final_output == Receipt(total=510)
    assert (paid, len(provider.requests)) == ([("ada", 5), ("bob", 500), ("ada", 5)], 8)
    assert isinstance(inner.model, agents.OpenAIChatCompletionsModel) and last.tools == [helper]

    hidden = inner.as_tool("helper", "Pays.", run_config=RunConfig(), on_stream=on_stream)
    provider.script(Say(calls=[("helper", {"input": "Pay."})]), Say(calls=[LARGE]))
    with pytest.raises(UsageError, match="run_config of its own"):
        async with rt.session("hidden", policy=ASK):
            await Runner.run(durable(clerk(provider, hidden)), "Go.")
    assert len(paid) == 3


async def test_the_sdks_memory_config_and_approvals(rt, provider, pay, paid):
    agent = Agent("clerk", model="gpt-4o", tools=[function_tool(pay, needs_approval=True)])
    config = RunConfig(model_provider=agents.OpenAIProvider(openai_client=client(provider)))
    memory = agents.SQLiteSession("chat")

    async def turn(name, prompt):
        async with rt.session("t", policy=ASK, turn=name):
            options = {"run_config": durable(config), "session": durable(memory)}
            result = await Runner.run(twin := durable(agent), prompt, **options)
            if result.interruptions:
                state = await agents.RunState.from_string(twin, result.to_state().to_string())
                state.approve(state.get_interruptions()[0])
                result = await Runner.run(twin, state, **options)
            return result.final_output

    provider.script(Say("Hello."), Say(calls=[LARGE]), Say("Paid."))
    assert await turn(1, "Hi.") == "Hello."
    with pytest.raises(Suspended):
        await turn(2, "Pay.")
    await rt.approve("t")
    assert [await turn(2, "Pay."), await turn(1, "Hi."), await turn(2, "Pay.")] == ["Paid.", "Hello.", "Paid."]
    assert [kind for kind, _ in provider.requests[-1].items] == ["user", "assistant", "user", "call", "result"]
    assert (len(await memory.get_items()), paid) == (6, [("bob", 500)])


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
async def test_a_named_model_comes_from_the_runs_own_provider(rt, provider, pay, paid, monkeypatch, streams):
    helper = Agent("helper", model="gpt-4o", tools=[function_tool(pay)]).as_tool("helper", "Pays.")
    agent = durable(Agent("first", model="gpt-4o", handoffs=[Agent("last", model="gpt-4o", tools=[helper])]))
    config = RunConfig(model_provider=agents.MultiProvider(openai_client=client(provider), openai_use_responses=False))
    config.model_settings = agents.ModelSettings(include_usage=True)
    calls = [("transfer_to_last", {}), ("helper", {"input": "Pay."}), SMALL]
    provider.script(*[Say(calls=[call]) for call in calls], Say("Paid."), Say("Done."))
    with Provider() as default:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{default.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        for _ in range(2):
            async with rt.session("t"):
                if streams:
                    result = Runner.run_streamed(agent, "Go.", run_config=config)
                    assert [event async for event in result.stream_events()]
                else:
                    result = await Runner.run(agent, "Go.", run_config=config)
        assert (result.final_output, paid, len(provider.requests), default.requests) == ("Done.", [("ada", 5)], 5, [])


async def test_a_stream_whose_usage_lacks_some_details_is_counted(rt, provider):
    agent = durable(Agent("clerk", model=agents.OpenAIResponsesModel("gpt-4o", client(provider))))
    provider.script(Say("Hi."))
    for _ in range(2):
        async with rt.session("t"):
            result = Runner.run_streamed(agent, "Go.")
            assert [event async for event in result.stream_events()]
        assert result.context_wrapper.usage.input_tokens == 1000


async def test_what_was_not_made_durable_is_named(rt, provider, pay, paid, caplog):
    memory, agent = agents.SQLiteSession("chat"), clerk(provider, pay)
    provider.script(Say(calls=[SMALL]), Say(calls=[LARGE]))
    for problem in (pytest.raises(Suspended), pytest.raises(UsageError, match=r"session=durable\(memory\)")):
        with problem:
            async with rt.session("t", policy=ASK):
                await Runner.run(durable(agent), "Pay.", session=memory)
    provider.script(Say(calls=[SMALL]))
    with pytest.raises(UsageError, match=r"run_config=durable\(config\)"):
        async with rt.session("config"):
            await Runner.run(durable(agent), "Pay.", run_config=RunConfig(model=agent.model))
    warn_of.cache_clear()  # It warns once in a process.
    async with rt.session("hosted"):
        model = ScriptedModel([[assistant_message("Hi.")]])
        await Runner.run(durable(Agent("a", model=model, tools=[agents.WebSearchTool()])), "Hi.")
    assert paid == [("ada", 5)] and "provider runs the tool web_search itself" in caplog.text


async def test_a_timeout_and_a_servers_error_are_not_taken_for_results(rt, provider, paid):
    @function_tool(timeout=0.05)
    async def wire(to: str) -> str:
        paid.append(to)
        await asyncio.Event().wait()

    @function_tool(failure_error_function=lambda _, error: f"Try again: {error!r}")
    def look(context: agents.RunContextWrapper[dict]) -> str:
        return context.context["missing"]

    calls = [("look", {}), ("charge", {"order": "7", "then": "crash"}), ("wire", {"to": "ada"})]
    provider.script(*[Say(calls=[call]) for call in calls], Say("Done."))
    command = {"command": sys.executable, "args": [str(ROOT / "tests/servers/sdk_bank.py"), "high"]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as bank:
        agent = durable(clerk(provider, wire, look, mcp_servers=[bank]), tools=[logos.external("look", effect="read")])
        for _ in range(2):
            async with rt.session("t"):
                result = await Runner.run(agent, "Go.", context={})
            looked, *others = (item.output for item in result.new_items if item.type == "tool_call_output_item")
            assert (looked, paid) == ("Try again: KeyError('missing')", ["ada"])
            assert ["outcome is unknown" in text for text in others] == [True, True]


async def test_local_shell_patch_custom_and_computer_tools_pass_the_gate(rt, paid):
    class Editor:
        def create_file(self, operation):
            paid.append(operation.path)

    def click(self, x, y, button):
        paid.append((x, y))

    actions = dict.fromkeys(agents.Computer.__abstractmethods__, lambda self: "cGljdHVyZQ==") | {"click": click}
    screen = type("Screen", (agents.Computer,), actions)
    tools = [
        agents.ShellTool(lambda request: paid.extend(request.data.action.commands) or "Ran."),
        agents.ApplyPatchTool(Editor()),
        agents.CustomTool("note", "Notes.", lambda _, text: paid.append(text) or "Noted."),
        agents.ComputerTool(lambda *, run_context: screen()),
    ]
    items = [
        {"type": "apply_patch_call", "operation": {"type": "create_file", "path": "a.txt", "diff": "+a"}},
        {"type": "custom_tool_call", "name": "note", "input": "hello"},
        {"type": "computer_call", "action": {"type": "click", "x": 1, "y": 2, "button": "left"}},
        {"type": "shell_call", "action": {"commands": ["ls"]}},
    ]
    common = {"status": "completed", "pending_safety_checks": []}
    items = [item | common | {"id": f"i{n}", "call_id": f"c{n}"} for n, item in enumerate(items)]
    steps = [[item] for item in responses.Response.model_construct(output=items).output]
    agent = Agent("a", model=ScriptedModel([*steps, [assistant_message("Done.")]]), tools=tools)
    policy, memory = [Rule(name="shell", when="tool == 'shell'", then="ask")], agents.SQLiteSession("chat")
    with pytest.raises(Suspended):
        async with rt.session("t", policy=policy):
            await Runner.run(durable(agent), "Go.", session=durable(memory))
    await rt.approve("t")
    async with rt.session("t", policy=policy):
        assert (await Runner.run(durable(agent), "Go.", session=durable(memory))).final_output == "Done."
    assert paid == ["a.txt", "hello", (1, 2), "ls"] and "Ran." in json.dumps(await memory.get_items())
    names = [event.data["name"] for event in await logged(rt, "tool")]
    assert names == ["apply_patch", "note", "computer_click", "computer_screenshot", "shell"]


async def test_run_sync_works_in_a_blocking_session(provider, pay, paid):
    provider.script(Say(calls=[SMALL]), Say("Paid."))

    def turn():
        with logos.open_session("t") as s:
            return Runner.run_sync(durable(clerk(provider, pay), s), "Pay.").final_output

    assert [await asyncio.to_thread(turn) for _ in range(2)] == ["Paid."] * 2
    assert paid == [("ada", 5)]


# LangChain.


class Counted(AgentState):
    count: Annotated[int, operator.add]


async def test_commands_artifacts_injected_arguments_and_typed_output_come_back(rt, provider, paid):
    @tool
    def count(by: int, runtime: ToolRuntime[str], id: Annotated[str, InjectedToolCallId]) -> Command:
        """Count."""
        paid.append(runtime.context)
        return Command(update={"count": by, "messages": [ToolMessage("Counted.", tool_call_id=id)]})

    @tool(response_format="content_and_artifact")
    def fetch(page: int) -> tuple:
        """Fetch."""
        paid.append(page)
        if not page:
            raise ToolException("Pages begin at 1.")
        return "Fetched.", Receipt(total=page)

    fetch.handle_tool_error = lambda error: f"Try again. {error}"
    calls = [
        ("count", {"by": "2"}),
        ("fetch", {"page": 0}),
        ("fetch", {"page": 3}),
        ("nope", {}),
        ("Receipt", {"total": 3}),
    ]
    provider.script(*[Say(calls=[call]) for call in calls])
    agent = graph(provider, count, fetch, state_schema=Counted, response_format=ToolStrategy(Receipt))
    for _ in range(2):
        async with rt.session("t") as s:
            state = await agent.ainvoke({"messages": "Go."}, context="acme")
        assert (state["count"], state["structured_response"], state["messages"][6].artifact) == (
            2,
            *[Receipt(total=3)] * 2,
        )
    assert results(provider)[:3] == ["Counted.", "Try again. Pages begin at 1.", "Fetched."]
    assert (paid, json.loads(s.result.output)) == (["acme", 0, 3], {"total": 3})
    assert (await logged(rt, "tool"))[0].content["args"] == {"by": 2}
    statuses = [event.data["status"] for event in await logged(rt, "tool", "call.finished")]
    assert statuses == ["ok", "error", "ok", "error"]


@pytest.mark.parametrize("order", [1, -1])
async def test_retrying_middleware_does_not_repeat_a_payment(rt, provider, pay, paid, order):
    provider.script(Say(calls=[SLOW]), Say("Unsure."))
    agent = create_agent(chat(provider), [pay], middleware=[Durable(), ToolRetryMiddleware(initial_delay=0)][::order])
    async with rt.session("t"):
        await agent.ainvoke({"messages": "Pay."})
    assert paid == [("slow", 5)] and "outcome is unknown" in results(provider)[0]


@pytest.mark.parametrize("again", [None, {"messages": "Pay.", "count": 1}], ids=["resumed", "repeated"])
async def test_a_checkpointer_and_the_log_agree(rt, provider, pay, paid, again):
    agent = graph(provider, pay, checkpointer=InMemorySaver(), state_schema=Counted)
    provider.script(
        Say("Hello."), Say(calls=[SMALL]), Say(calls=[("pay", {"to": "cy", "cents": 6}), LARGE]), Say("Paid.")
    )
    async with rt.session("t", policy=ASK):
        await agent.ainvoke({"messages": "Hi."}, THREAD)
    with pytest.raises(Suspended):
        async with rt.session("t", policy=ASK, turn=2):
            await agent.ainvoke({"messages": "Pay.", "count": 1}, THREAD)
    await rt.approve("t")
    with pytest.raises(Crash):
        async with rt.session("t", policy=ASK, turn=2):
            await agent.ainvoke(again, THREAD)
            raise Crash
    async with rt.session("t", policy=ASK, turn=2) as s:
        state = await asyncio.to_thread(agent.invoke, again, THREAD)
    assert " ".join(message.type for message in state["messages"]) == "human ai human ai tool ai tool tool ai"
    assert (state["count"], s.result.status, paid) == (1, "done", [("ada", 5), ("cy", 6), ("bob", 500)])
    with pytest.raises(UsageError, match="later turns"):
        async with rt.session("t", policy=ASK):
            await agent.ainvoke({"messages": "Hi."}, THREAD)


@pytest.mark.parametrize("rewinds", [True, False])
async def test_a_graph_of_ones_own_that_is_given_its_input_again_pays_once(
    rt, provider, pay, paid, rewinds, monkeypatch
):
    own = own_graph(provider, pay, adapter := Durable())
    own.add_node("begin", adapter.before_agent if rewinds else lambda _: None)
    agent = own.add_edge(START, "begin").add_edge("begin", "ask").compile(InMemorySaver())
    provider.script(Say(calls=[SMALL]), Say("Paid."))
    monkeypatch.setattr("logos.runtime.driver.REPLAY_SECONDS", 0.2)
    for ending in (Crash, Crash if rewinds else Mismatch):
        with pytest.raises(ending):
            async with rt.session("t"):
                state = await agent.ainvoke({"messages": HumanMessage("Pay.", id="1" if rewinds else None)}, THREAD)
                raise Crash
    assert (len(state["messages"]), paid) == (4, [("ada", 5)])


@pytest.mark.parametrize("how", ["middleware", "interrupt"])
async def test_an_interrupt_ends_a_turn_and_the_next_one_resumes(rt, provider, paid, how):
    def pay(to: str, cents: int) -> str:
        """Pay someone."""
        paid.append((to, interrupt("Sure?") if how == "interrupt" else cents))
        return "Paid."

    middleware = [HumanInTheLoopMiddleware({"pay": True})] * (how == "middleware")
    agent = graph(provider, pay, middleware=middleware, checkpointer=InMemorySaver())
    provider.script(Say(calls=[LARGE]), Say("Done."))
    for _ in range(2):
        async with rt.session("t"):
            assert (await agent.ainvoke({"messages": "Pay."}, THREAD))["__interrupt__"]
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "bob", "cents": 7}}}
    async with rt.session("t", turn=2):
        state = await agent.ainvoke(Command(resume=7 if how == "interrupt" else {"decisions": [edit]}), THREAD)
    assert (state["messages"][-1].text, paid) == ("Done.", [("bob", 7)])


async def test_a_sub_agent_waits_inside_its_tool(rt, provider, pay, paid):
    inner = graph(provider, pay)

    def helper(task: str) -> str:
        """Pays."""
        return inner.invoke({"messages": task})["messages"][-1].text

    agent = graph(provider, helper, described=[logos.external("helper", effect="idempotent")])
    provider.script(
        *[Say(calls=[call]) for call in [("helper", {"task": "Pay."}), SMALL, LARGE]], Say("Paid."), Say("Done.")
    )
    async with rt.session("t", policy=ASK):
        with pytest.raises(Suspended):
            await agent.ainvoke({"messages": "Go."})
    await rt.approve("t")
    async with rt.session("t", policy=ASK):
        await agent.ainvoke({"messages": "Go."})
    assert (results(provider), paid) == (["Paid."], [("ada", 5), ("bob", 500)])
