"""Plain Pydantic AI, which stores nothing. Every setting is the default."""

import asyncio

import workload
from pydantic_ai import Agent


def work(session: str, step: int) -> str:
    """Do some slow work."""
    return workload.block(session, step)


async def main():
    agent = Agent("openai-chat:gpt-4o", tools=[work])
    workload.stamp("ready")
    results = await asyncio.gather(*(agent.run(name) for name in workload.SESSIONS))
    workload.stamp("ended")
    workload.report(answers=[result.output for result in results])


asyncio.run(main())
