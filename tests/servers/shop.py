"""A shop's tools, and a model that follows a few fixed phrases. Effects go to the file `ledger`."""

import asyncio
import os
import re
import time
from pathlib import Path

from logos import Call, Reply, ToolCall, ToolError, Verdict, check, model, tool

PACE = float(os.environ.get("SHOP_PACE", 0))  # Slows it down to look at.
ORDERS = {"A7": ("Espresso grinder", 18900), "B2": ("Filter papers", 1200), "C9": ("Kettle", 12400)}


def record(line):
    time.sleep(9 * PACE)
    with open("ledger", "a") as ledger:
        ledger.write(f"{line}\n")


def held(file):
    while Path(file).exists():
        time.sleep(0.01)


@tool(effect="read")
def find_order(order: str) -> dict:
    """Look an order up."""
    time.sleep(5 * PACE)
    item, cents = ORDERS[order]
    return {"item": item, "cents": cents, "delivered": "3 days ago", "customer": "customer@example.com"}


@tool
def refund(order: str, cents: int) -> str:
    """Refund an order."""
    record(f"refund {order}")
    return f"rf_{order.lower()}_2041"


@refund.rehearse
def preview_refund(order: str, cents: int) -> str:
    return f"@@ order {order}\n-status: delivered\n+status: refunded\n+${cents / 100:.2f} back to the card ending 4242"


@refund.undo
def take_back(order: str) -> None:
    held("busy")
    if Path("stuck").exists():
        raise ToolError("The bank is closed.")
    record(f"reversed {order}")


@check(before=[refund])
def within_thirty_days(order: str) -> Verdict:
    return Verdict.allow("Delivered 3 days ago.")


@tool
def send_email(to: str, subject: str) -> str:
    """Write to a customer."""
    record(f"email {to}")
    return "sent"


@tool(effect="read")
def echo(text: str) -> str:
    """Say it back."""
    held("busy")
    return text


@tool
def ship(order: str) -> str:
    """Ship an order, and die before saying so."""
    record(f"ship {order}")
    os._exit(3)


@tool
def restock() -> str:
    """Order more, and lose the reply."""
    record("restock")
    raise ConnectionResetError


def decide(prompt, results):
    verb, _, rest = prompt.partition(" ")
    if verb == "say":
        return Reply(rest.replace("LONG", "word" * 6000))
    if verb == "count" and len(results) < int(rest):
        return Reply(calls=[ToolCall("echo", {"text": str(len(results))})])
    single = {"echo": ("echo", {"text": rest}), "call": (rest, {}), "ask": ("ask_user", {"question": rest})}
    single["ship"] = "ship", {"order": rest}
    if verb == "refunds":
        calls = [ToolCall("refund", {"order": order, "cents": ORDERS[order][1]}) for order in rest.split()]
        return Reply("Refunded.") if results else Reply(calls=calls)
    if verb == "ask" and len(results) < len(questions := rest.split("|")) > 1:
        return Reply(calls=[ToolCall("ask_user", {"question": questions[len(results)]})])
    if verb in single:
        return Reply(f"It said: {results[0]}") if results else Reply(calls=[ToolCall(*single[verb])])
    if not (match := re.search("|".join(ORDERS), prompt)):
        return Reply("Hello. Which order is this about?")
    order, (item, cents) = match[0], ORDERS[match[0]]
    if len(results) > 1 and "denied" in results[1]:
        return Reply(f"I could not refund order {order}. {results[1]}")
    return [
        Reply("I'll look at the order first.", [ToolCall("find_order", {"order": order})]),
        Reply(calls=[ToolCall("refund", {"order": order, "cents": cents})]),
        Reply(calls=[ToolCall("send_email", {"to": "customer@example.com", "subject": "Your refund"})]),
        Reply(f"I refunded ${cents / 100:.2f} for the {item.lower()}, and told the customer by email."),
    ][len(results)]


@model(price=(3, 15), window=int(os.environ.get("SHOP_WINDOW", 8000)))
async def clerk(messages, call: Call):
    """While the file `hold` exists, it stops after the third word of a reply."""
    asked = max(place for place, message in enumerate(messages) if message.role == "user")
    reply = decide(messages[asked].text, [message.text for message in messages[asked:] if message.role == "tool"])
    await asyncio.sleep(15 * PACE)
    for count, word in enumerate(re.findall(r"\S+\s*", reply.text)):
        while count == 3 and Path("hold").exists():
            await asyncio.sleep(0.01)
        call.stream(word)
        await asyncio.sleep(PACE)
    return reply
