"""The tools with which an agent studies its own log."""

import json

import pytest
from studied import LOOK, PAY, clerk
from support import events

from logos import Plugin, Reply, Runtime, ToolCall, Verdict, check, model
from logos.testing import TestRuntime

pytestmark = pytest.mark.anyio


async def results(rt, session, name):
    found = [e.content for e in await events(rt, session, "call.finished") if e.data["name"] == name]
    return [content.get("value", content.get("error")) for content in found]


async def test_an_agent_reads_and_searches_its_own_log_and_only_the_others_that_it_is_allowed(ledger):
    reads = [ToolCall("log_read", {"session": name}) for name in ("", "ticket-1", "private", "logos:plugins:clerk")]
    replies = LOOK, *reads, ToolCall("log_search", {"words": "parcel"}), ToolCall("log_stats"), "Done."
    async with Runtime() as rt:
        for name in ("ticket-1", "private"):
            await rt.run(clerk(ledger, "Hi."), f"A parcel for {name}.", session=name)
        agent = clerk(ledger, *replies, tools=[Plugin("history", sessions=["ticket-*", "logos:*"])])
        await rt.run(agent, "My parcel?", session="s", vars={"user": "parcel hidden"})
        own, ticket, *refused = await results(rt, "s", "log_read")
        [hits], [stats] = await results(rt, "s", "log_search"), await results(rt, "s", "log_stats")
    assert [(one["kind"], one["text"]) for one in own["entries"][:3]] == [
        ("message", "My parcel?"),
        ("call", '{"order":"A7"}'),
        ("result", '{"order":"A7","total":1200}'),
    ]
    assert [one["text"] for one in ticket["entries"]] == ["A parcel for ticket-1.", "Hi."]
    assert all("not that one" in error for error in refused)
    assert {hit["session"] for hit in hits} == {"s", "ticket-1"} and "hidden" not in json.dumps([own, hits])
    assert (stats["steps"], stats["tools"]["log_read"]["errors"]) == (7, 2)


async def test_what_a_check_withholds_cannot_be_read_from_the_log(ledger):
    @check(after=["look"])
    def hide() -> Verdict:
        return Verdict.deny("It is private.")

    read, search = ToolCall("log_read"), ToolCall("log_search", {"words": "total"})
    agent = clerk(ledger, [LOOK, read], [read, search], "Done.", tools=["history"], checks=[hide])
    async with TestRuntime() as rt:
        await rt.run(agent, "Go.", session="s")
        told = await results(rt, "s", "log_read") + await results(rt, "s", "log_search")
    assert len(told) == 3 and "A7" in json.dumps(told) and "1200" not in json.dumps(told)


@model
async def careful(messages):
    last = messages[-1]
    if last.role == "user":
        return Reply(calls=[LOOK, PAY] if "rehearsal" in last.text else [ToolCall("simulate", {"plan": "Refund."})])
    return Reply(last.text)


@pytest.mark.parametrize("rehearse", [True, False])
async def test_simulate_rehearses_a_plan_and_changes_nothing(ledger, rehearse):
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, model=careful, tools=["history"], rehearse=rehearse), "Refund A7.", session="s")
        [outcome] = await results(rt, "s", "simulate")
        assert not await rt.sessions(status="waiting")
        assert (await rt.history.replay("s")).identical and (await rt.history.replay(outcome["session"])).identical
    assert ledger.lines == ["look A7"]
    if rehearse:
        assert (outcome["status"], outcome["answer"]) == ("done", "would pay 1200")
    else:
        assert (outcome["status"], outcome["stopped_at"][0]["tool"]) == ("stopped", "pay")
