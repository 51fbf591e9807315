"""Logos with a hosted model and a blocking tool. Every setting is the default."""

import asyncio

import workload
from workload import trial

from logos import Agent, Runtime, tool


@tool
def work(session: str, step: int) -> str:
    """Do some slow work."""
    return workload.block(session, step)


async def main():
    agent = Agent("crowd", model="openai-chat:gpt-4o", tools=[work])
    async with Runtime(trial.url or f"{trial.store}/log.db", agents=[agent]) as rt:
        workload.stamp("ready")
        results = await asyncio.gather(*(rt.run(agent, name, session=name) for name in workload.SESSIONS))
        workload.stamp("ended")
    workload.report(answers=[result.output or result.error for result in results])


if __name__ == "__main__":
    asyncio.run(main())
