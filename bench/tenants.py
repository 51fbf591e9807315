"""A quiet tenant's latency: alone, and while another tenant queues many sessions on the same agent.

Each time includes the wait for the runtime to take the prompt. It exits with 1 if the p95 rises by a fifth.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time

from logos import Agent, Reply, Runtime, Throttle, ToolCall, model, tool

PAUSE = 0.2  # Each of a session's three calls takes this long.
MOST_RISE = 0.2


@tool(effect="read")
async def look_up() -> str:
    await asyncio.sleep(PAUSE)
    return "Shipped."


@model
async def slow(messages):
    await asyncio.sleep(PAUSE)
    return Reply(text="It has shipped.") if len(messages) > 1 else Reply(calls=[ToolCall("look_up", {})])


AGENT = Agent("support", model=slow, tools=[look_up], throttles=[Throttle(concurrency=10, by="tenant")])


async def quiet(rt, count):
    """Sessions are due at a fixed rate and timed from then, so a stall counts against all that it delays.

    Six are at work at a time, which is under the tenant's own limit.
    """

    async def one(due):
        await asyncio.sleep(due - time.monotonic())
        result = await rt.run(AGENT, "Where is my order?", vars={"tenant": "quiet"})
        assert result.output == "It has shipped."
        return time.monotonic() - due

    began = time.monotonic()
    return await asyncio.gather(*(one(began + PAUSE / 2 * number) for number in range(count)))


async def flood(rt, count):
    await asyncio.sleep(3 * PAUSE)  # So that it meets quiet sessions at each stage.
    began = time.monotonic()
    await asyncio.gather(*(rt.start(AGENT, "Where is my order?", vars={"tenant": "busy"}) for _ in range(count)))
    return time.monotonic() - began


def show(label, seconds):
    p95 = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    print(f"{label:<8} median {statistics.median(seconds):.3f} s, p95 {p95:.3f} s, slowest {max(seconds):.3f} s")
    return p95


async def measure(log, options):
    async with Runtime(log, agents=[AGENT]) as rt:
        await quiet(rt, 2)
        alone = show("alone", await quiet(rt, options.quiet))
        seconds, submitting = await asyncio.gather(quiet(rt, options.quiet), flood(rt, options.busy))
        rise = show("beside", seconds) / alone - 1
        busy = await rt.sessions(vars={"tenant": "busy"}, limit=options.busy)
        done = sum(result.status == "done" for result in busy)
        print(f"The busy tenant's {len(busy):,} sessions were taken in {submitting:.1f} s, and {done} are done.")
        print(f"The quiet tenant's p95 rose by {rise:.1%}.")
        return rise


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--busy", type=int, default=1000, help="sessions that the busy tenant starts at once")
    parser.add_argument("--quiet", type=int, default=100, help="sessions of the quiet tenant, in each half")
    parser.add_argument("--pause", type=float, default=PAUSE, help="seconds that each call takes")
    options = parser.parse_args()
    PAUSE = options.pause
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(measure(f"{folder}/log.db", options)) >= MOST_RISE)
