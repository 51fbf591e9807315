"""More agents on the shop's tools, for the console: a team, budgets, and a window that fills up."""

from shop import clerk, decide, echo, find_order, refund, send_email

from logos import Agent, Budget, Paging, Reply, ToolCall, model


@model
async def manager(messages):
    """Hands whatever it is told to its helper. It has no price."""
    last = messages[-1]
    return Reply(calls=[ToolCall("helper", {"task": last.text})]) if last.role == "user" else Reply("It is done.")


@model
async def counter(messages):
    """Has no price either."""
    return decide(messages[-1].text, [])


helper = Agent("helper", model=clerk, tools=[find_order, refund, send_email, echo, "ask_user"])
lead = Agent("lead", model=manager, agents=[helper])
thrifty = Agent("thrifty", model=clerk, tools=[echo], budget=Budget(usd=0.0001))
unpriced = Agent("unpriced", model=counter, budget=Budget(usd=1))
forgetful = Agent("forgetful", model=counter, context=Paging(tokens=600, embeddings=False))
