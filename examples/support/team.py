"""One support desk for every shop. It passes refunds to billing, which pays them from the application's database."""

import contextlib
import os
import sqlite3

import stand_ins

from logos import Agent, Budget, Call, Rule, Throttle, ToolError, tool

DATABASE = "support.db"
SHOPS = {"acme": "Acme Anvils", "globex": "Globex Gadgets"}
MODEL = os.environ.get("MODEL")


def create_tables() -> None:
    with contextlib.closing(sqlite3.connect(DATABASE)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (tenant TEXT, invoice TEXT, cents INTEGER)")


@tool(transaction=DATABASE)  # Logos commits its own record with these rows, so a crash cannot repeat them.
def refund(invoice: str, cents: int, call: Call, db: sqlite3.Connection) -> str:
    """Pay back some or all of an invoice."""
    if cents <= 0:
        raise ToolError("A refund is at least one cent.")
    db.execute("INSERT INTO refunds VALUES (?, ?, ?)", [call.vars["tenant"], invoice, cents])
    return f"Refunded ${cents / 100:.2f} of invoice {invoice}."


billing = Agent(
    "billing",
    description="Refunds invoices.",
    model=MODEL or stand_ins.billing,
    instructions=lambda vars: f"You work in billing at {SHOPS[vars['tenant']]}. Refund the invoice that you are shown.",
    tools=[refund],
)
desk = Agent(
    "desk",
    model=MODEL or stand_ins.desk,
    instructions=lambda vars: f"You answer for {SHOPS[vars['tenant']]}. Pass refunds to billing.",
    handoffs=[billing],
    policy=[Rule(name="large", when="tool == 'refund' && args.cents > 10000", then="ask", why="It is over $100.")],
    budget=Budget(steps=500, per="day", by="tenant"),
    throttles=[Throttle(concurrency=10, by="tenant")],
)
