"""The agents that the workers run. A message names the tools to call, and each gets the message as its order."""

import os
import time

from logos import NOT_DONE, Agent, Plugin, Reply, ToolCall, model, tool
from rigs.cluster import effects


@model
async def scripted(messages):
    wanted = [
        (name, f"{m.text}#{n}") for m in messages if m.role == "user" for n, name in enumerate(m.text.split(":")[1:])
    ]
    made = sum(message.role == "tool" for message in messages)
    return Reply(calls=[ToolCall(wanted[made][0], {"order": wanted[made][1]})]) if wanted[made:] else Reply("Done.")


@tool
def pay(order: str) -> str:
    time.sleep(0.1)
    effects.record("pay", order)
    time.sleep(0.1)
    return "paid"


@pay.probe(settle=0)
def was_paid(order: str) -> str:
    return "paid" if f"pay {order}" in effects.lines() else NOT_DONE


@tool(approval=True)
def refund(order: str) -> str:
    effects.record("refund", order, "old")
    return "refunded"


@tool(processes=2)
def slow(order: str) -> str:
    time.sleep(0.2)
    effects.record("slow", order)
    return "done"


depot = Plugin(os.path.join(os.path.dirname(effects.__file__), "depot.py"), remote=True)
shop = Agent("shop", model=scripted, tools=[pay, refund, depot])
mill = Agent("mill", model=scripted, tools=[slow])
