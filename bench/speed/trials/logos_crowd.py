"""Logos with a hosted model and a blocking tool. Every setting is the default.

With a number as its mode, that many workers drive the sessions, and this process only starts them and waits.
"""

import asyncio
import contextlib
import sys
from subprocess import PIPE, Popen

import workload
from workload import trial

from logos import Agent, Runtime, tool

LOG = trial.url or f"{trial.store}/log.db"
WORKERS = int(trial.mode) if trial.mode.isdigit() else 0


@tool
def work(session: str, step: int) -> str:
    """Do some slow work."""
    return workload.block(session, step)


agent = Agent("crowd", model="openai-chat:gpt-4o", tools=[work])


async def worker():
    async with Runtime(LOG, agents=[agent]):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


async def main():
    with contextlib.ExitStack() as stack:
        for _ in range(WORKERS):
            process = Popen([sys.executable, __file__, "worker"], stdin=PIPE, stdout=PIPE, text=True)
            assert stack.enter_context(process).stdout.readline() == "ready\n"
        async with Runtime(LOG, agents=[agent], drive=not WORKERS) as rt:
            workload.stamp("ready")
            results = await asyncio.gather(*(rt.run(agent, name, session=name) for name in workload.SESSIONS))
            workload.stamp("ended")
    workload.report(answers=[result.output or result.error for result in results])


if __name__ == "__main__":
    asyncio.run(worker() if sys.argv[1:] else main())
