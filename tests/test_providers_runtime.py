"""Hosted models through the public API. An SDK takes seconds to import, so the tests share one runtime.

Only the chat format has a process of its own, as a model does by default. The others use this process's SDKs.
"""

import contextlib
import json
import time
from email.utils import formatdate
from itertools import pairwise
from types import SimpleNamespace

import pytest
from providers import MODELS, WIRES, Fail, Provider, Say, sign
from support import Ledger, Scripts, events, eventually, kill_tree

from logos import Agent, Budget, Limits, Plugin, Runtime, UsageError

pytestmark = pytest.mark.anyio
every_wire = pytest.mark.parametrize("wire", WIRES)

TOOLS = '''
    import asyncio
    from logos import tool

    @tool(effect="read")
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @tool(on_doubt="tell", parallel=True)
    async def ship(order: str) -> str:
        """Ship an order."""
        with open("ledger", "a") as file:
            print(order, file=file)
        if not order.endswith("1"):
            await asyncio.Event().wait()
        return "Shipped."
'''

# Gets each wire format to the first of three results, and two more sessions into a wait.
DOOMED = """
    import asyncio, json, sys
    from logos import Agent, Limits, Plugin, Runtime

    async def main(models):
        async with Runtime("log.db") as rt:
            agents = {
                wire: Agent(wire, model=Plugin(name, isolation="inline", **options), instructions="Be brief.",
                            tools=["tools.py"], limits=Limits(patience=0))
                for wire, (name, options) in models.items()
            }
            for wire, agent in agents.items():
                await rt.start(agent, "Ship three.", session=f"crashed-{wire}")
            for wire in agents:
                async for event in rt.events(f"crashed-{wire}", follow=True):
                    if event.type == "call.finished" and event.data["kind"] == "tool":
                        break
            while len(open("ledger").readlines()) < 3 * len(agents):
                await asyncio.sleep(0.01)
            for seconds in ("86400", "2"):
                await rt.run(agents["chat"], seconds, session=f"limited-{seconds}")
            print("ready", flush=True)
            await asyncio.Event().wait()

    asyncio.run(main(json.loads(sys.argv[1])))
"""


def limited(retry_after):
    return Fail(429, "Slow down", headers={"retry-after": retry_after} if retry_after else {})


def crash(provider, scripts):
    """Run the script and kill it, with all its processes. Returns each format's first request."""

    def answer(seen):
        if (prompt := seen.all("user")[0]).isdigit():
            return limited(prompt)
        return Say(calls=[("ship", {"order": f"{seen.wire} {n}"}) for n in (1, 2, 3)], thought="All at once.")

    provider.script(*[answer] * 7)
    models = {wire: (MODELS[wire], provider.options(wire)) for wire in WIRES}
    process = scripts.start(scripts.write("doomed.py", DOOMED), json.dumps(models))
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    kill_tree(process.pid)
    scripts.stop()
    return {seen.wire: seen for seen in provider.requests[: len(WIRES)]}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    scripts = Scripts(tmp_path_factory.mktemp("providers"))
    scripts.write("tools.py", TOOLS)
    with Provider() as provider:

        def hosted(wire, **options):
            isolation = "process" if wire == "chat" else "inline"
            return Plugin(MODELS[wire], isolation=isolation, **provider.options(wire), **options)

        def agent(name, *wires, deadlines=None, **options):
            route = [hosted(wire, **deadlines or {}) for wire in wires]
            with contextlib.chdir(scripts.folder):
                return Agent(name, model=route, instructions="Be brief.", tools=["tools.py"], **options)

        once = Limits(retries=0)
        agents = [
            *(agent(wire, wire) for wire in WIRES),
            agent("pair", "anthropic", "chat", limits=Limits(retries=1)),
            agent("hasty", "chat", deadlines={"first_token": 2, "progress": 1, "timeout": 3}, limits=once),
            agent("thrifty", "chat", budget=Budget(tokens=1000)),
            agent("typed", "anthropic", output=dict[str, int]),
        ]
        before = crash(provider, scripts)
        async with Runtime(scripts.folder / "log.db") as rt:
            for each in agents:
                await rt.plugins(each)  # Loaded in one environment, they share their models' processes.
            named = {each.name: each for each in agents}
            yield SimpleNamespace(rt=rt, provider=provider, agents=named, before=before, folder=scripts.folder)


@pytest.fixture
def world(shared):
    async def run(name, *steps, prompt="Go.", **options):
        shared.provider.script(*steps)
        return await shared.rt.run(shared.agents[name], prompt, **options)

    yield SimpleNamespace(**vars(shared), run=run)
    assert shared.provider.refused == []


async def replies(world, session):
    return [event for event in await events(world.rt, session, "call.finished") if event.data["kind"] == "model"]


async def failures(world, session):
    return [event.content["error"] for event in await events(world.rt, session, "call.lost")]


async def test_a_wait_for_a_rate_limit_survives_a_kill_and_then_ends_by_itself(world):
    await world.run("chat", Say("At last."), prompt="2", session="limited-2")

    async def done():
        return (await world.rt.get("limited-2")).output == "At last."

    await eventually(done)
    (opened,) = await events(world.rt, "limited-2", "wait.opened")
    assert (await events(world.rt, "limited-2", "call.started"))[-1].time >= opened.time + 2


async def test_a_long_wait_survives_a_kill_stays_visible_and_can_be_cancelled(world):
    result = await world.run("chat", prompt="86400", session="limited-86400")
    (opened,) = await events(world.rt, result.session, "wait.opened")

    assert [(wait.kind, wait.until) for wait in result.waits] == [("timer", pytest.approx(opened.time + 86400, abs=1))]
    assert "Slow down" in result.waits[0].why
    assert (await world.rt.cancel(result.session)).status == "cancelled"
    assert world.provider.requests == []


@every_wire
async def test_after_a_kill_each_call_has_one_result_and_the_signature_and_prefix_are_kept(world, wire):
    session = f"crashed-{wire}"
    await world.run(wire, Say("Two are unclear."), prompt="Ship three.", session=session)
    world.provider.script(Say("Will do."))
    result = await (await world.rt.send(session, "Look into them.")).result()
    (seen,) = world.provider.requests
    first, *others = (text for _, text in seen.all("result"))

    assert result.output == "Will do."
    assert first == "Shipped." and len(others) == 2 and all("unknown" in text for text in others), others
    assert sorted(line for line in Ledger(world.folder / "ledger").lines if wire in line) == [
        f"{wire} {n}" for n in (1, 2, 3)
    ]
    assert seen.all("signature") == [sign(seen.model, "All at once.")]
    assert seen.prefix.startswith(world.before[wire].prefix)


@every_wire
async def test_a_conversation_with_tools_is_valid_and_its_usage_and_cost_are_logged(world, wire):
    sums = [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]
    result = await world.run(
        wire,
        Say("Two sums.", sums, thought="First these.", ids=["same", "same"]),
        Say(calls=[("add", {"a": 3, "b": 7}), ("add", {}), ("no such.tool", {})], thought="Then this."),
        Say("10"),
        Say("You are welcome."),
    )
    assert result.output == "10"
    result = await (await world.rt.send(result.session, "Thanks.")).result()
    requests = world.provider.requests
    used = [reply.data["usage"] for reply in await replies(world, result.session)]

    assert [text for _, text in requests[-1].all("result")][:3] == ["3", "7", "10"]
    assert "required" in requests[-1].all("result")[3][1]
    assert all(later.prefix.startswith(seen.prefix) for seen, later in pairwise(requests))
    assert [(usage["input"], usage["output"], usage["cached"]) for usage in used] == [(1000, 50, 400)] * 4
    assert (result.usage.steps, result.usage.tokens) == (4, 4200)
    assert result.usage.usd == pytest.approx(4 * used[0]["usd"]) and result.usage.usd > 0
    stats = await world.rt.history.stats(result.session)
    [use] = stats.models.values()
    assert (use.input, use.cached, use.output, stats.unpriced, stats.usd) == (4000, 1600, 200, 0, result.usage.usd)
    steps = {row.facts for row in await world.rt.history.rows(result.session) if row.kind == "model"}
    assert steps == {f"1,000 in (400 cached), 50 out · ${used[0]['usd']:.4f}"}


async def test_stats_count_each_of_a_providers_errors_once(world):
    broken = Fail(500, headers={"retry-after": "0"})
    for steps, status in (([broken] * 2 + [Say("Hi.")], "done"), ([Fail(400)], "failed")):
        result = await world.run("chat", *steps)
        stats = await world.rt.history.stats(result.session)
        assert (result.status, stats.steps, stats.errors) == (
            status,
            1,
            len(world.provider.requests) - (status == "done"),
        )


async def test_text_is_previewed_as_it_arrives(world):
    say = Say("Hello there.", stall=0)
    world.provider.script(say)
    handle = await world.rt.start(world.agents["chat"], "Hi.")
    shown = []
    async for event in world.rt.events(handle.session, follow=True, deltas=True):
        if event.type == "call.started":
            say.release.set()
        elif event.type == "stream.delta":
            shown.append(event.content["text"])

    assert "".join(shown) == "Hello there."


async def test_a_typed_answer_is_asked_for_and_corrected(world):
    result = await world.run("typed", Say("Three."), Say('{"sum": 3}'))

    assert result.output == {"sum": 3}
    assert '"integer"' in world.provider.requests[0].all("system")[0]


async def test_replacing_a_tool_with_the_same_schema_keeps_the_prefix(world):
    result = await world.run("anthropic", Say(calls=[("add", {"a": 1, "b": 2})], thought="Add."), Say("3"))
    before = world.provider.requests[-1]
    tools = world.folder / "tools.py"
    tools.write_text(tools.read_text().replace("return a + b", "return a + b + (a == 100)"))
    await world.rt.restart_plugin(world.agents["anthropic"], "tools")
    world.provider.script(Say(calls=[("add", {"a": 100, "b": 0})]), Say("101"))
    await (await world.rt.send(result.session, "Again.")).result()
    after = world.provider.requests[-1]

    assert after.all("result")[-1][1] == "101"
    assert after.prefix.startswith(before.prefix)


async def test_a_cut_stream_runs_no_tool_and_is_logged_and_made_again(world):
    cut = Say(calls=[("ship", {"order": "cut 1"})], edit=lambda events: events[:-2])
    result = await world.run("chat", cut, Say(calls=[("ship", '{"order": "cut 1"')]), Say("Sorry."))

    assert result.output == "Sorry."
    assert "cut 1" not in Ledger(world.folder / "ledger").lines
    assert ["ended before" in error for error in await failures(world, result.session)] == [True]
    assert "JSON" in world.provider.requests[-1].all("result")[0][1]


@pytest.mark.parametrize(("header", "seconds"), [("0.7", 0.7), ("soon", 0.5), (None, 0.5)])
async def test_a_short_wait_is_honoured_and_logged(world, header, seconds):
    result = await world.run("chat", limited(header), Say("Hi."))
    (lost,) = await events(world.rt, result.session, "call.lost")
    (wait,) = await events(world.rt, result.session, "wait.opened")
    started = await events(world.rt, result.session, "call.started")

    assert result.output == "Hi." and "rate limited" in lost.content["error"]
    assert started[-1].time >= wait.data["until"] == pytest.approx(wait.time + seconds, abs=0.01)


async def test_a_date_to_wait_for_becomes_a_timer(world):
    when = int(time.time()) + 7200
    result = await world.run("chat", limited(formatdate(when, usegmt=True)))

    assert [(wait.kind, wait.until) for wait in result.waits] == [("timer", pytest.approx(when, abs=60))]
    assert (await world.rt.cancel(result.session)).status == "cancelled"


@pytest.mark.parametrize("trouble", [[limited("86400")], [Fail(401)], [Fail(529)] * 2], ids=["wait", "key", "down"])
async def test_the_next_model_takes_over_and_sees_none_of_the_first_ones_reasoning(world, trouble):
    add = [("add", {"a": 1, "b": 2})]
    result = await world.run("pair", Say(calls=add, thought="Private."), *trouble, Say(calls=add), Say("3"))
    *_, other, back = world.provider.requests

    assert result.output == "3" and len(await failures(world, result.session)) == len(trouble)
    assert (other.wire, other.all("signature")) == ("chat", []) and "Private" not in json.dumps(other.body)
    assert (back.wire, back.all("signature")) == ("anthropic", [sign(back.model, "Private.")])


async def test_a_request_that_is_too_large_is_not_retried(world):
    result = await world.run("chat", Fail(400, "Too long", "context_length_exceeded"))

    assert result.status == "failed" and "`window`" in result.error
    assert len(world.provider.requests) == 1


async def test_a_window_far_below_the_assumed_one_is_learned_from_the_first_overflow(world):
    def llama(seen):
        error = {"type": "exceed_context_size_error", "message": "Too much.", "n_ctx": 4096}
        return Fail(400, body={"error": error}) if len(json.dumps(seen.body)) > 4 * 4096 else Say("Fits.")

    world.provider.script(*[llama] * 5)
    agent = Agent("llama", model=Plugin("openai-chat:llama", **world.provider.options("chat")))

    assert (await world.rt.run(agent, "word " * 20_000)).output == "Fits."
    assert len(world.provider.requests) <= 3


@every_wire
async def test_cancel_hangs_up_on_the_provider(world, wire):
    world.provider.script(Say("Hello there.", stall=1))
    handle = await world.rt.start(world.agents[wire], "Hi.")
    await eventually(lambda: world.provider.requests)

    assert (await world.rt.cancel(handle.session)).status == "cancelled"
    await eventually(lambda: world.provider.requests[0].hung_up)


async def test_each_deadline_ends_its_own_kind_of_stall_though_pings_keep_coming(world):
    async def warm():  # The first call imports the SDK.
        return (await world.run("hasty", Say("Hi."))).status == "done"

    await eventually(warm)
    endless = Say("On and on.", pace=0.1, edit=lambda events: events[:1] * 1000)
    stalls = {"no first token in 2": Say("Hi.", stall=0), "stalled for 1": Say("Hi.", stall=1), "after 3": endless}
    world.provider.script(*[lambda seen: stalls[seen.all("user")[0]]] * len(stalls))
    handles = {cause: await world.rt.start(world.agents["hasty"], cause) for cause in stalls}

    for cause, handle in handles.items():
        result = await handle.result()
        assert result.status == "failed" and cause in result.error
    await eventually(lambda: all(seen.hung_up for seen in world.provider.requests))


async def test_missing_usage_is_estimated_and_budgets_still_bind(world):
    result = await world.run("thrifty", Say("word " * 800, [("add", {"a": 1, "b": 2})], usage=None))
    (reply,) = await replies(world, result.session)

    assert reply.data["usage"]["estimated"] and reply.data["usage"]["usd"] > 0
    assert [wait.kind for wait in result.waits] == ["budget"]


async def test_usage_far_short_of_the_request_is_flagged(world, caplog):
    result = await world.run("chat", Say("Hi.", usage=(2000, 5, 0)), prompt="word " * 12_000)
    (reply,) = await replies(world, result.session)

    assert reply.data["usage"]["input"] == 2000 and reply.data["usage"]["expected"] >= 15_000
    assert "context window" in caplog.text


async def test_a_missing_key_is_named_before_a_session_is_made(world, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY"):
        await world.rt.run(Agent("keyless", model="anthropic:some-model"), "Hi.", session="keyless")

    assert "keyless" not in [result.session for result in await world.rt.sessions()]
