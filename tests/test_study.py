"""`why`, `context`, `search`, `stats` and `backtest`."""

import asyncio
from itertools import groupby
from operator import attrgetter

import pytest
from studied import LOOK, PAY, clerk, done, keeper, parrot, seq_of, team
from support import events

from logos import Agent, Board, Budget, Paging, Reply, Rule, Runtime, ToolCall, Usage, UsageError, model
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio

SMALL = Rule(name="small", when="tool == 'pay' && args.cents > 1000", then="deny")


async def test_why_leads_from_the_message_to_the_event(ledger):
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger), "Refund A7.", session="s")
        paid = await seq_of(rt, "s", "call.finished", name="pay")
        chain = await rt.history.why("s", paid)
        for wrong in (0, 999, "nothing"):
            with pytest.raises(UsageError, match=r"no event|never had"):
                await rt.history.why("s", wrong)
    assert (chain[0].content, chain[-1].seq) == ({"text": "Refund A7."}, paid)
    assert [event.cause for event in chain[1:]] == [event.seq for event in chain[:-1]]


async def test_why_explains_an_object_of_the_graph_and_crosses_a_team():
    async with TestRuntime([keeper()]) as rt:
        await done(rt.emit_all("k", "seen", [1, 2]))
        chain = await rt.history.why("k", "total")
        assert [(e.type, e.content) for e in chain] == [
            ("seen", 2),
            ("flow.started", None),
            ("graph.changed", {"data": {"sum": 6}}),
        ]
        await rt.run(team(), "Go.", session="s")
        chain = await rt.history.why("s~board", "colour")
        answer = await rt.history.why("s", (await rt.get("s")).seq)
    assert [name for name, _ in groupby(event.session for event in answer)] == ["s", "s~7", "s"]
    assert chain[0].content == {"text": "Go."}
    assert list(dict.fromkeys(event.session for event in chain)) == ["s", "s~7", "s~board"]


async def test_context_is_exactly_what_the_model_was_sent_at_each_step(ledger):
    sent = []

    @model
    async def watched(messages):
        sent.append(list(messages))
        return Reply(calls=[LOOK]) if messages[-1].role == "user" else Reply("Done.")

    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, model=watched), "One.", session="s")
        await done(rt.start(clerk(ledger, model=watched, instructions="Other."), "Two.", session="s"))
        await rt.undo("s")
        await done(rt.send("s", "Three."))
        replies = [e.seq for e in await events(rt, "s", "call.finished") if e.data["kind"] == "model"]
        seen = [await rt.history.context("s", seq) for seq in replies]
        with pytest.raises(UsageError, match="had not been asked"):
            await rt.history.context("s", 2)
    assert [one.messages for one in seen] == sent
    assert len(sent) == 6 and all(one.exact for one in seen)


async def test_search_finds_words_in_any_form_and_takes_any_text_as_words(ledger, any_log):
    async with Runtime() as rt:
        agent = clerk(ledger, model=parrot)
        await rt.run(agent, "The parcels were\0 delayed\u2028in Zürich", session="a")
        await rt.run(agent, "A parcel for Lima", session="b")
        assert {hit.session for hit in await rt.history.search("parcel")} == {"a", "b"}
        assert {hit.session for hit in await rt.history.search("zurich DELAY")} == {"a"}
        assert "Lima" in (await rt.history.search("parcels", "b", limit=1))[0].text
        await done(rt.fork("a", session="f", message="Quito"))
        assert await rt.history.search("delayed", "f") and not await rt.history.search("Quito", "a")
        for odd in ['"parcel', "parcel OR nothing", "text:x*", "NEAR(a b)", "'; DROP TABLE events; --", "\ud83d x"]:
            assert bool(await rt.history.search(odd)) == (odd == '"parcel')
        with pytest.raises(UsageError, match="words"):
            await rt.history.search(" * ")


def priced(*calls):
    return [Reply("" if call else "Done.", [call] if call else (), Usage(100, 10, usd=0.25)) for call in calls]


async def test_stats_count_cost_errors_and_repeats_and_a_forks_past_only_once(ledger):
    agent = clerk(ledger, *priced(LOOK, LOOK, ToolCall("look", {"order": "none"}), PAY, None), policy=[SMALL])
    async with TestRuntime() as rt:
        await rt.run(agent, "Refund A7.", session="s")
        await done(rt.fork("s", 9))
        found = await rt.history.stats()
    assert (found.sessions, found.steps, found.tokens, found.usd) == (2, 5, 550, 1.25)
    look = found.tools["look"]
    assert (look.calls, look.errors, look.repeats, look.seconds.count) == (3, 1, 1, 3)
    assert found.tools["pay"].denied == 2
    assert found.latency.count == 8 and 0 < found.latency.p50 <= found.latency.p99
    assert found.team is None


async def agreed(rt, name):
    """A session's usage, its stats and its side of a diff, which have to be the same."""
    usage, stats, side = (await rt.get(name)).usage, await rt.history.stats(name), (await rt.history.diff(name, name)).a
    [figures] = {(one.steps, one.tokens, round(one.usd, 9)) for one in (usage, stats, side)}
    assert side.calls == stats.calls
    return figures


async def test_every_place_has_the_same_figures_in_a_fork_in_a_team_and_after_a_cancel(ledger, any_log):
    began = asyncio.Event()

    @model(price=(3, 15))
    async def endless(messages):
        began.set()
        await asyncio.Event().wait()

    async with Runtime() as rt:
        await rt.run(clerk(ledger, *priced(LOOK, PAY, None, None)), "Refund A7.", session="s")
        assert await agreed(rt, "s") == (3, 330, 0.75)
        for at in range(3, (await rt.get("s")).seq + 1):  # Each is answered from the recording, even in mid-call.
            await done(rt.fork("s", at, session=f"f{at}"))
            assert await agreed(rt, f"f{at}") == (0, 0, 0), at
        await done(rt.fork("s", session="more", message="Thanks."))
        assert await agreed(rt, "more") == (1, 110, 0.25)
        endings = [row.facts.split(" · ")[:3] for row in await rt.history.rows("more") if row.kind == "ending"]
        assert endings == [["3 steps", "330 tokens", "$0.7500"], ["1 step", "110 tokens", "$0.2500"]]

        await rt.run(team(), "Go.", session="team")
        assert (await agreed(rt, "team"))[0] == 4
        await rt.start(Agent(model=endless), "Go.", session="stopped")
        await began.wait()
        await rt.cancel("stopped")
        steps, tokens, usd = await agreed(rt, "stopped")
        assert steps == 1 and tokens > 0 and usd > 0 and (await rt.history.stats("stopped")).errors == 0


async def test_stats_count_tools_apart_from_internal_work_and_a_sub_agents_whole_time(ledger):
    scout = Agent("scout", model=Script(ToolCall("sleep", {"seconds": 10}), "Rested."), tools=["sleep"])
    agent = clerk(
        ledger, ToolCall("scout", {"task": "Rest."}), PAY, "Done.", rehearse=True, approval=True, tools=[scout]
    )
    async with TestRuntime() as rt:
        await rt.run(agent, "Go.", session="s")
        await rt.advance(10)
        await rt.result("s")
        await done(rt.approve("s"))
        found = await rt.history.stats("s")
    assert (found.calls, list(found.tools), list(found.internal)) == (3, ["pay", "scout", "sleep"], ["pay (rehearse)"])
    assert found.tools["scout"].seconds.total >= 10 and found.unpriced == found.steps == 5


async def test_a_diff_has_the_calls_of_sub_agents_and_marks_what_was_recorded():
    async with TestRuntime() as rt:
        await rt.run(team(), "Go.", session="blue")
        await rt.run(team("red"), "Go.", session="red")
        await done(rt.fork("blue", 3, session="again"))
        assert (await rt.history.diff("blue", "again")).same
        found = await rt.history.diff("again", "red")
    calls = [(pair.a.name, pair.a.session, pair.a.unreal, pair.b.session, pair.b.unreal) for pair in found.pairs[:2]]
    assert calls == [("scout", "", "recorded", "", ""), ("board_write", "blue~7", "recorded", "red~7", "")]


async def test_any_stretch_of_rows_tells_each_call_whole(ledger):
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, [LOOK, PAY], "Done.", rehearse=True, approval=True), "Go.", session="s")
        await done(rt.emit_all("s", "noted", range(300)))
        head = (await done(rt.approve("s", by="ada"))).seq
        whole = {row.seq: row for row in await rt.history.rows("s", 0, head)}
        for after in (*range(12), *range(head - 12, head)):
            for row in await rt.history.rows("s", after, 2):
                assert (row.status, row.outcome, row.facts) == attrgetter("status", "outcome", "facts")(whole[row.seq])
        [pay] = [row for row in whole.values() if row.name == "pay"]
        assert [note.headline for note in pay.notes] == ["Approved by ada"]
        assert {(await rt.history.detail("s", seq)).first.seq for seq in pay.events} == {pay.seq}


async def test_stats_report_a_teams_drift_pulses_and_stability():
    reader = Script(ToolCall("board_read", {}), ToolCall("wait_for", {"type": "go"}), "Read.")
    async with TestRuntime() as rt:
        await rt.patch("facts", {"id": "k", "type": "fact", "data": {"value": 1}})
        await rt.run(Agent(model=reader, tools=["wait_for"], board=Board(name="facts")), "Go.", session="s")
        await rt.patch("facts", {"id": "k", "data": {"value": 2}})
        await done(rt.emit("s", "go"))
        found = (await rt.history.stats("s")).team
    assert (found.measured, found.drift_max, found.drift_mean, found.stability) == (2, 1, 0.5, 0.5)
    assert found.pulses == {"drift": 1, "answer": 1} and found.sync_tokens > 10


async def test_stats_report_how_full_the_window_was_and_what_paging_took():
    @model
    async def forgetful(messages):
        return Reply(calls=[ToolCall("recall", {"query": "one"})]) if messages[-1].text == "Which?" else Reply("Ok.")

    agent = Agent(model=forgetful, context=Paging(tokens=600, embeddings=False))
    async with TestRuntime() as rt:
        for text in [*(f"Part {word}. " * 60 for word in ("one", "two", "three", "four", "five")), "Which?"]:
            await done(rt.start(agent, text, session="s"))
        found = (await rt.history.stats()).context
        evictions = [event for event in await events(rt, "s", "context.paged") if "before" in event.data]
        assert (replay := await rt.history.replay("s")).identical, replay
    assert (found.faults, found.evictions) == (1, len(evictions))
    assert 0.2 < found.utilisation_mean < found.utilisation_max <= 1
    assert found.latency.count >= found.evictions > 0


async def test_backtest_finds_the_calls_that_the_live_gate_stops(ledger):
    replies = (
        LOOK,
        PAY,
        ToolCall("pay", {"order": "A7", "cents": 5}),
        ToolCall("pay", {"order": "B", "cents": 6}),
        "Ok.",
    )
    policy = [SMALL, Rule(name="once", when="tool == 'pay' && calls.pay >= 1", then="deny")]
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, *replies), "Go.", session="free")
        await rt.run(clerk(ledger, *replies, policy=policy), "Go.", session="gated")
        live = [event.data["by"] for event in await events(rt, "gated", "gate.judged")]
        found = await rt.history.backtest(policy=policy, sessions="free")
        again = await rt.history.backtest(policy=policy, sessions="gated")
    assert [stop.by for stop in found.stops] == live == ["rule:small", "rule:once"]
    assert ([stop.args["cents"] for stop in found.stops], found.saved.calls) == ([1200, 6], 2)
    assert ([stop.ran for stop in again.stops], again.saved.calls) == ([False, False], 0)


async def test_backtest_says_what_a_budget_would_have_saved(ledger):
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, *priced(LOOK, LOOK, PAY, None, None)), "Go.", session="s")
        await done(rt.send("s", "More."))
        turn = await rt.history.backtest(budget=Budget(steps=2))
        whole = await rt.history.backtest(budget=Budget(steps=2, per="session"))
        with pytest.raises(UsageError, match="nothing to test"):
            await rt.history.backtest()
    assert (len(turn.stops), turn.saved.steps, turn.saved.calls, turn.saved.usd) == (1, 2, 1, 0.5)
    assert (whole.saved.steps, whole.saved.tokens) == (3, 330)


async def test_backtest_reaches_a_teams_members_and_the_tools_that_the_core_serves():
    async with TestRuntime() as rt:
        await rt.run(team(), "Go.", session="s")
        found = await rt.history.backtest(policy=[Rule(name="all", when="true", then="ask")])
    assert [(stop.session, stop.tool) for stop in found.stops] == [("s", "scout"), ("s~7", "board_write")]
