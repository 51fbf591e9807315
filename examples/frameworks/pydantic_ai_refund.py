"""An agent of Pydantic AI whose refunds need approval, and are never made twice.

Run it with a model, such as `openai:gpt-5.6-terra`, or with `test`, which needs no key. Then do as it says.
"""

import sys

import pydantic_ai

import logos
from logos.pydantic_ai import Durable

pydantic_ai.BANNER_ENABLED = False
agent = pydantic_ai.Agent(sys.argv[1] if sys.argv[1:] else "test", instructions="You handle refunds.")


@agent.tool_plain
def refund(order: str, cents: int) -> str:
    """Give a customer their money back."""
    with open("refunds.txt", "a") as ledger:
        print(order, cents, file=ledger)
    return "Refunded."


try:
    with logos.open_session("ticket-42", policy=[logos.Rule(name="refunds", when="tool == 'refund'", then="ask")]) as s:
        print(agent.run_sync("Refund $250 for order A7.", capabilities=[Durable(s)]).output)
except logos.Suspended as waiting:
    print(f"{waiting}\nRun `logos approve ticket-42`, and then this again.")
