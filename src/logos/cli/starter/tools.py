"""The agent's tools. A text file stands in for the bank."""

import os
import time
from pathlib import Path

from logos import NOT_DONE, Call, ToolError, tool

ORDERS = {"A7": 1200, "B2": 25000, "C3": 4500}
STATEMENT = Path("statement.txt")


def transfer(order: str, cents: int, reference: str) -> None:
    with STATEMENT.open("a") as statement:
        print(order, cents, reference, file=statement)
    if os.environ.get("STALL"):  # For trying a crash: the money has gone, and the bank does not answer.
        Path("stalled.pid").write_text(str(os.getpid()))
        time.sleep(600)


@tool(effect="read")  # A read is simply run again after a crash.
def look_up(order: str) -> int:
    """How many cents were paid for an order."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}. There are {', '.join(ORDERS)}.")  # The model is told.
    return ORDERS[order]


@tool  # A write is never run again on a guess.
def refund(order: str, cents: int, call: Call) -> str:  # The model does not see `call`.
    """Refund an order."""
    transfer(order, cents, reference=call.key)
    return f"Refunded {cents} cents for order {order}."


@refund.probe  # After a crash: did this call happen?
def find_refund(order: str, call: Call) -> str:
    found = STATEMENT.exists() and call.key in STATEMENT.read_text().split()
    return f"The statement shows the refund for order {order}." if found else NOT_DONE


@refund.undo  # For `logos undo`.
def take_back(order: str, cents: int, call: Call) -> None:
    transfer(order, -cents, reference=f"undo-{call.key}")
