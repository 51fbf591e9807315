"""What a fork costs late in a long session against early in a short one, and how fast a log is studied."""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from logos import Agent, Budget, Limits, Reply, Runtime, ToolCall, model, tool

SHORT = 10


@tool(isolation="inline")
async def work(number: int) -> str:
    return f"{number} " + f"{number:08x}" * 127


@model(isolation="inline")
async def counter(messages, call):
    last = messages[-1]
    done = int(last.text.split()[0]) if last.role == "tool" else 0
    return Reply(calls=[ToolCall("work", {"number": done + 1})]) if done < call.vars["steps"] else Reply("Done.")


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def last_result(rt, session):
    """The event at which the session's last step had its result."""
    tail = rt.events(session, after=(await rt.get(session)).seq - 10)
    return max([event.seq async for event in tail if event.data.get("kind") == "tool"])


async def measure(log, steps, forks):
    agent = Agent(model=counter, tools=[work], budget=Budget(steps=2 * steps), limits=Limits(repeats=0))
    async with Runtime(log, [agent]) as rt:
        for name, length in (("short", SHORT), ("long", steps)):
            await rt.run(agent, "Count.", session=name, vars={"steps": length})
        places = {name: await last_result(rt, name) for name in ("short", "long")}
    found = {"steps": steps}

    async def fork(rt, name):
        assert (await (await rt.fork(name, places[name])).result()).output == "Done."

    before = log.stat().st_size
    async with Runtime(log, [agent]) as rt:
        for _ in range(forks):
            await fork(rt, "long")
    found["bytes a fork"] = round((log.stat().st_size - before) / forks)
    async with Runtime(log, [agent]) as rt:
        pairs = [[await timed(fork(rt, name)) for name in places] for _ in range(forks)]
        early, late = (statistics.median(times) for times in zip(*pairs, strict=True))
        found |= {"early fork ms": round(early * 1e3, 2), "late fork ms": round(late * 1e3, 2)}
        found |= {"late over early": round(late / early, 2), "events": (await rt.get("long")).seq}
        history = rt.history
        for label, study in {
            "verify": lambda: history.verify("long"),
            "replay": lambda: history.replay("long"),
            "stats": lambda: history.stats("long"),
            "first search": lambda: history.search("Count"),
            "next search": lambda: history.search("Done"),
        }.items():
            found[f"{label} s"] = round(await timed(study()), 3)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--forks", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(asyncio.run(measure(Path(folder, "log.db"), options.steps, options.forks)), indent=2))
