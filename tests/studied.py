"""Agents whose sessions the history tests study."""

from logos import Agent, Reply, ToolCall, ToolError, behavior, model, tool
from logos.testing import Script

LOOK, PAY = ToolCall("look", {"order": "A7"}), ToolCall("pay", {"order": "A7", "cents": 1200})


def clerk(ledger, *replies, rehearse=False, approval=False, **options):
    @tool(effect="read")
    def look(order: str) -> dict:
        """Look an order up."""
        ledger.add(f"look {order}")
        if order == "none":
            raise ToolError("No such order.")
        return {"order": order, "total": 1200}

    @tool(approval=approval)
    def pay(order: str, cents: int) -> str:
        """Refund an order."""
        ledger.add(f"pay {order} {cents}")
        return f"paid {cents}"

    if rehearse:
        pay.rehearse(lambda cents: f"would pay {cents}")
    options = {"instructions": "Refund orders under $100.", "model": Script(*replies or (LOOK, PAY, "Done."))} | options
    return Agent("clerk", tools=[look, pay, *options.pop("tools", ())], **options)


@model
async def parrot(messages):
    """Looks up whatever it is told, and then repeats the whole conversation."""
    if messages[-1].role == "user":
        return Reply(calls=[ToolCall("look", {"order": messages[-1].text})])
    return Reply(" | ".join(message.text for message in messages if message.role != "assistant"))


def keeper(factor=2):
    @behavior(on="seen")
    async def keep(event, ctx):
        total = ctx.graph.get("total")
        ctx.graph.put("total", {"sum": (total["sum"] if total else 0) + event.content * factor}, type="count")

    return Agent("keeper", behaviors=[keep])


def team(note="blue", **options):
    write = ToolCall("board_write", {"key": "colour", "value": note})
    scout = Agent("scout", model=Script(write, f"It is {note}."), board=True, **options)
    return Agent("lead", model=Script(ToolCall("scout", {"task": f"Find {note}."}), "Found."), agents=[scout])


async def done(handle):
    return await (await handle).result()


async def exported(rt, sessions=None):
    return "".join([lines async for lines in rt.history.export(sessions)]).encode()


async def seq_of(rt, session, type, **data):
    return next(
        e.seq for e in [e async for e in rt.events(session)] if e.type == type and data.items() <= e.data.items()
    )
