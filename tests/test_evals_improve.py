"""Proposals: found where the record holds them, and never made from noise."""

import asyncio
import json
import random
import tomllib

import pytest

from logos import Agent, Budget, Reply, Rule, ToolCall, tool
from logos.evals import rules
from logos.events.spec import ToolSpec
from logos.testing import TestRuntime

pytestmark = pytest.mark.anyio

ASK = Rule(name="refunds", when="tool == 'refund'", then="ask")


@tool
def refund(order: str, cents: int, reason: str | None = None) -> str:
    return "Refunded."


def obey(messages):
    return (
        Reply("Done.")
        if messages[-1].role == "tool"
        else Reply(calls=[ToolCall("refund", json.loads(messages[-1].text))])
    )


async def work(rt, agent, decide, sessions=60):
    rng = random.Random(1)

    async def one(n, args):
        await rt.run(agent, json.dumps(args), session=f"s{n}")
        await decide(f"s{n}", args)
        await rt.result(f"s{n}")

    asked = [
        {"order": f"A{n}", "cents": rng.randrange(100, 30000), "reason": rng.choice(["late", "broken", None])}
        for n in range(sessions)
    ]
    await asyncio.gather(*map(one, range(sessions), asked))
    return asked


async def test_it_finds_the_amount_over_which_refunds_are_denied_and_applies_nothing():
    agent = Agent(model=obey, tools=[refund], policy=[ASK])
    async with TestRuntime() as rt:
        asked = await work(rt, agent, lambda name, args: (rt.deny if args["cents"] > 15000 else rt.approve)(name))
        head = (await rt.history.verify()).head
        [proposal] = (await rt.history.improve(agent, only="policy")).proposals

        assert (proposal.rule.when, proposal.rule.then) == ("tool == 'refund' && args.cents > 15000", "deny")
        assert {stop.args["order"] for stop in proposal.stops} == {
            one["order"] for one in asked if one["cents"] > 15000
        }
        assert proposal.held == [] and (await rt.history.verify()).head == head
        after = "\n".join(line[1:] for line in proposal.diff.splitlines()[3:])
        policy = [Rule(**rule) for rule in tomllib.loads(after)["policy"]]
        assert policy[0] == proposal.rule
        assert not (
            await rt.history.improve(Agent(model=obey, tools=[refund], policy=[proposal.rule, ASK]), only="policy")
        ).proposals


async def test_undos_become_a_question_and_what_is_always_approved_is_let_through_up_to_what_was_seen():
    async def undo_some(name, args):
        return args["reason"] == "late" and await rt.undo(name)

    async with TestRuntime() as rt:
        await work(rt, agent := Agent(model=obey, tools=[refund]), undo_some)
        [proposal] = (await rt.history.improve(agent, only="policy")).proposals
        assert (proposal.rule.when, proposal.rule.then) == (
            """tool == 'refund' && has(args.reason) && args.reason == "late\"""",
            "ask",
        )
    async with TestRuntime() as rt:
        asked = await work(
            rt, agent := Agent(model=obey, tools=[refund], policy=[ASK]), lambda name, _: rt.approve(name), 50
        )
        [proposal] = (await rt.history.improve(agent, only="policy")).proposals
        agent = Agent(model=obey, tools=[refund], policy=[proposal.rule, ASK])
        for cents, status in ((500, "done"), (max(one["cents"] for one in asked) + 1, "waiting")):
            assert (await rt.run(agent, json.dumps({"order": "B", "cents": cents}))).status == status


async def test_from_random_denials_it_proposes_nothing():
    rng, agent = random.Random(2), Agent(model=obey, tools=[refund], policy=[ASK])
    async with TestRuntime() as rt:
        await work(rt, agent, lambda name, _: rng.choice([rt.deny, rt.approve])(name))
        assert not (await rt.history.improve(agent, only="policy")).proposals

    def example(n, share, threshold):
        cents = rng.randrange(30000)
        fate = "stood" if cents < threshold else "refused" if rng.random() < share else "approved"
        facts = {"tool": "refund", "args": {"cents": cents}, "vars": {"tier": rng.choice("abc")}, "calls": {}}
        return rules.Example(f"s{n}", 0, ToolSpec(name="refund"), facts, fate, ["rule:large"] * (fate != "stood"))

    for share, threshold in [(0.1, 0), (0.5, 0), (0.8, 0), (0.7, 15000)] * 10:  # Only large ones are asked about.
        assert not rules.stopping([example(n, share, threshold) for n in range(80)], "refused", rules.CHANCE)


@pytest.mark.parametrize("lesson", ["general", "by heart"])
async def test_instructions_are_offered_only_if_they_do_better_on_cases_that_they_were_not_made_from(lesson, capfd):
    shown = []

    def speaker(messages):
        text, said = messages[0].text, messages[-1].text
        return said.upper() + "!" if "Shout" in text or f"<{said}>" in text else said

    def teacher(messages):
        shown.append(messages[-1].text)
        seen = " ".join(f"<word{n}x>" for n in range(20) if any(f"WORD{n}X!" in text for text in shown))
        return f"```\nRepeat it.\n{'Shout.' if lesson == 'general' else seen}\n```"

    agent = Agent(model=speaker, instructions="Repeat it.")
    async with TestRuntime() as rt:
        for n in range(20):
            await rt.run(agent, f"word{n}x", session=f"s{n}")
            await rt.feedback(f"s{n}", correction=f"WORD{n}X!")
        assert (await rt.history.improve(agent, model=teacher, rounds=2, budget=Budget(steps=12))).stopped
        found = await rt.history.improve(agent, model=teacher, rounds=2)

        held = [case.case for case in found.evaluation.cases]
        assert len(held) == 10 and not any(f"word{name[1:]}x" in text for name in held for text in shown)
        assert len(shown) <= 2 and capfd.readouterr() == ("", "")
        if lesson == "general":
            [proposal] = found.proposals
            assert proposal.diff.endswith(" Repeat it.\n+Shout.") and "pass 100%, against 0%" in proposal.evidence[1]
        else:
            assert not found.proposals and "not shown to be better" in found.notes[-1]
        await rt.history.erase(next(f"s{n}" for n in range(20) if f"s{n}" not in held))
        assert not await rt.history.evaluations()  # Its instructions may quote any case that they were made from.
