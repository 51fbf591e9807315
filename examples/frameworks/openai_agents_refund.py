"""An agent of the OpenAI Agents SDK on Logos. It needs OPENAI_API_KEY.

Run it, approve the refund, and run it again. However often you run it or kill it, it refunds once.
"""

import asyncio

from agents import Agent, Runner, function_tool, set_tracing_disabled

import logos
from logos.openai_agents import durable

POLICY = [logos.Rule(name="large", when="tool == 'refund' && args.cents > 10000", then="ask")]


@function_tool
def refund(order: str, cents: int) -> str:
    """Refund an order."""
    print(f"Refunding {cents} cents of {order}.")
    return "Refunded."


async def main():
    set_tracing_disabled(True)
    agent = Agent("support", instructions="Help the customer.", model="gpt-5.6-luna", tools=[refund])
    try:
        async with logos.open_session("ticket-42", policy=POLICY) as s:
            result = await Runner.run(durable(agent, s), "Refund $250 of order A7.")
        print(result.final_output)
    except logos.Suspended as waiting:
        print(f"{waiting}\nTo go on: logos approve ticket-42")


if __name__ == "__main__":
    asyncio.run(main())
