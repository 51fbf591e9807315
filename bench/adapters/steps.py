"""The time that an engine adds to a step of an agent of Pydantic AI: one model request, and one call of a tool.

The model and the tool answer at once. The engines take turns, and each times the agent with and without itself.
Run as a script, this is one engine's process, and needs nothing but Pydantic AI and that engine.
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

STEPS, RUNS = 20, 15
DBOS = Path(__file__).resolve().with_name("dbos-pydantic-ai.py")


def compare():
    from rigs.adapters.kills import ENVIRON

    from bench.speed import environments

    pythons = {"Logos": sys.executable, "DBOS": environments.python(DBOS.stem)}
    times, processes = {engine: [] for engine in pythons}, {}
    with contextlib.ExitStack() as stack:
        for engine, python in pythons.items():
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": ENVIRON}
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            processes[engine] = stack.enter_context(
                subprocess.Popen([python, "-P", __file__, engine], cwd=folder, **options)
            )
        for run in range(1 + RUNS):
            for engine, process in processes.items():
                print(f"run-{run}", file=process.stdin, flush=True)
                times[engine] += [json.loads(process.stdout.readline())] * bool(run)  # The first warms up.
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
        framework = runpy.run_path(str(DBOS))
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

    while name := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps([await timed(run, name.strip()) for run in (bare, durable)]), flush=True)


async def main():
    async with contextlib.AsyncExitStack() as stack:
        await trial(sys.argv[1], stack)


if __name__ == "__main__":
    asyncio.run(main())
