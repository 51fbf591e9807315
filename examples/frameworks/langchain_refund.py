"""An agent of LangChain on Logos. It needs langchain-openai and OPENAI_API_KEY.

Run it, approve the refund, and run it again. However often you run it or kill it, it refunds once.
"""

import asyncio

from langchain.agents import create_agent
from langsmith import tracing_context

import logos
from logos.langchain import Durable

POLICY = [logos.Rule(name="large", when="tool == 'refund' && args.cents > 10000", then="ask")]


def refund(order: str, cents: int) -> str:
    """Refund an order."""
    print(f"Refunding {cents} cents of {order}.")
    return "Refunded."


async def main():
    agent = create_agent("openai:gpt-4.1-mini", [refund], system_prompt="Help the customer.", middleware=[Durable()])
    try:
        async with logos.open_session("ticket-42", policy=POLICY):
            with tracing_context(enabled=False):
                state = await agent.ainvoke({"messages": "Refund $250 of order A7."})
        print(state["messages"][-1].text)
    except logos.Suspended as waiting:
        print(f"{waiting}\nTo go on: logos approve ticket-42")


if __name__ == "__main__":
    asyncio.run(main())
