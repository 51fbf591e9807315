"""The time that an engine adds to a step of an agent of Pydantic AI: one model request, and one call of a tool.

The model and the tool answer at once. Each process times the agent with and without its engine, turn and turn about.
Run as a script, this is one such process, and needs nothing but Pydantic AI and that engine.
"""

import asyncio
import contextlib
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS, RUNS, ROUNDS = 20, 8, 3


def compare():
    from bench.adapters.kills import ENVIRON
    from bench.speed import environments

    pythons = {"Logos": sys.executable, "DBOS": environments.python("dbos-pydantic-ai")}
    times = {engine: [] for engine in pythons}
    for engine in [*pythons] * ROUNDS:
        with tempfile.TemporaryDirectory() as folder:
            printed = subprocess.check_output([pythons[engine], "-P", __file__, engine], cwd=folder, env=ENVIRON)
        times[engine] += json.loads(printed)
    added = {}
    for engine, pairs in times.items():
        added[engine], cpu = (statistics.median(durable[n] - bare[n] for bare, durable in pairs) for n in (0, 1))
        alone = statistics.median(bare[0] for bare, _ in pairs)
        print(f"{engine} adds {added[engine]:.1f} ms to a step of {alone:.1f} ms, and {cpu:.1f} ms of processor time.")
    return added["Logos"] < added["DBOS"]


async def pay(order: int) -> str:
    return f"paid {order}"


async def trial(engine, stack):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, info):
        step = len(messages) // 2
        return ModelResponse([ToolCallPart("pay", {"order": step}) if step < STEPS else TextPart("Done.")])

    agent = Agent(FunctionModel(respond), tools=[pay])

    async def bare(name):
        return (await agent.run(name)).output

    if engine == "DBOS":
        framework = runpy.run_path(str(Path(__file__).with_name("frameworks") / "dbos-pydantic-ai.py"))
        durable = framework["launch"](FunctionModel(respond), pay)
        stack.callback(framework["DBOS"].destroy)
    else:
        from logos import Runtime
        from logos.pydantic_ai import Durable

        rt = await stack.enter_async_context(Runtime("logos.db"))

        async def durable(name):
            async with rt.session(name) as s:
                return (await agent.run(name, capabilities=[Durable(s)])).output

    async def timed(run, name):
        wall, cpu = time.perf_counter(), time.process_time()
        assert await run(name) == "Done."
        return [(time.perf_counter() - wall) * 1000 / STEPS, (time.process_time() - cpu) * 1000 / STEPS]

    return [[await timed(run, f"run-{n}") for run in (bare, durable)] for n in range(1 + RUNS)][1:]


async def main():
    async with contextlib.AsyncExitStack() as stack:
        print(json.dumps(await trial(sys.argv[1], stack)))


if __name__ == "__main__":
    asyncio.run(main())
