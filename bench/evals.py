"""Times an evaluation of many cases, or runs the whole loop of `improve` with the embedded model.

python bench/evals.py speed [--cases 1000]
python bench/evals.py improve [--model local:REPO] [--rounds 2]
"""

import argparse
import asyncio
import re
import tempfile
import time

from logos import Agent, Budget, Runtime, ToolCall, Verdict, tool
from logos.testing import Script

WEAK = "Which team should get this message? Answer in one word."
TICKETS = {  # Written by a model for this benchmark.
    "billing": [
        "I was charged twice this month.",
        "Why is my invoice higher than usual?",
        "Please refund the fee from March.",
        "My card was declined at checkout.",
        "Can I get a receipt with our tax number?",
        "The discount code did not lower the price.",
        "I want to pay by bank transfer instead.",
        "There is a charge that I do not recognise.",
        "When will my money be returned?",
        "You billed me after I cancelled.",
        "Can I switch to yearly payments?",
        "The total on my statement is wrong.",
    ],
    "shipping": [
        "My parcel has not arrived.",
        "The tracking number shows nothing.",
        "Can you deliver on a Saturday?",
        "The box came crushed and wet.",
        "It was left at the wrong house.",
        "How long does it take to reach Norway?",
        "The courier never rang the bell.",
        "Only one of my two packages came.",
        "My order is stuck at customs.",
        "Can I collect it from a locker?",
        "It says delivered, but nothing is here.",
        "Please send it by express.",
    ],
    "account": [
        "I forgot my password.",
        "The login code never comes.",
        "How do I change my email address?",
        "Someone else has signed in as me.",
        "Please delete my profile.",
        "I am locked out after three tries.",
        "Can I change my user name?",
        "Two-step sign-in stopped working on my new phone.",
        "I have two profiles and want to merge them.",
        "The reset link has expired.",
        "It logs me out every minute.",
        "I cannot verify my phone number.",
    ],
}


@tool(effect="read")
def look_up(order: str) -> int:
    """What an order cost, in cents."""
    return 1200


@tool
def refund(order: str, cents: int) -> str:
    """Refund an order."""
    return "Refunded."


async def speed(rt, options):
    def clerk(cents):
        calls = ToolCall("look_up", {"order": "A7"}), ToolCall("refund", {"order": "A7", "cents": cents})
        return Agent("clerk", model=Script(*calls, "Done."), tools=[look_up, refund])

    old = clerk(1200)
    for first in range(0, options.cases, 50):
        await asyncio.gather(*(rt.run(old, f"Refund {n}.") for n in range(first, min(first + 50, options.cases))))
    began, used = time.monotonic(), time.process_time()
    report = await rt.history.evaluate(clerk(1300))
    took = f"{time.monotonic() - began:.1f} s, {time.process_time() - used:.1f} s of them on a processor"
    print(f"{len(report.cases):,} cases of three steps, {len(report.candidates[1].worse):,} of them flagged: {took}")


def names_the_team(run):
    """Only the right one, however it is worded."""
    named = TICKETS.keys() & re.findall(r"\w+", run.answer.lower())
    return Verdict.allow() if named == {run.expected} else Verdict.deny(f"The right answer is: {run.expected}")


async def improve(rt, options):
    agent, right = Agent("router", model=options.model, instructions=WEAK), 0
    for team, tickets in TICKETS.items():
        for number, ticket in enumerate(tickets):
            result = await rt.run(agent, ticket, session=f"{team}-{number}")
            right += (is_right := result.output.strip(" .").lower() == team)
            await rt.feedback(result.session, float(is_right), correction=team, key="label")
    print(f"With the weak instructions, {right} of {sum(map(len, TICKETS.values()))} were right.", flush=True)
    how = {"scorers": [names_the_team], "rounds": options.rounds, "budget": Budget(tokens=options.tokens)}
    found = await rt.history.improve(agent, only="instructions", concurrency=1, **how)
    for proposal in found.proposals:
        print(proposal.diff, *proposal.evidence, sep="\n")
    print(*found.notes, found.stopped or "", f"{len(found.proposals)} proposed. Spent: {found.spent}", sep="\n")


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["speed", "improve"])
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--model", default="local")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=60_000, help="the budget of the search")
    parser.add_argument("--log", help="keep the log here, so that a run which is cut short can go on")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(options.log or f"{folder}/log.db") as rt:
            await {"speed": speed, "improve": improve}[options.what](rt, options)


if __name__ == "__main__":
    asyncio.run(main())
