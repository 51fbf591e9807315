"""What a user's type checker makes of the public API."""

from support import ROOT

PROGRAM = """
from collections.abc import Iterator, Sequence
from typing import assert_type

import logos
from logos import Agent, Call, Context, Event, Message, Reply, Result, Verdict

@logos.resource
def database() -> Iterator[list[int]]:
    yield []

@logos.tool
def refund(order: str, cents: int, call: Call) -> str:
    assert_type(call.use(database), list[int])
    return order

@refund.probe
def find_refund(order: str) -> str:
    return logos.NOT_DONE if order else order or logos.NOT_DONE

@refund.probe
def never_done() -> int:
    return logos.NOT_DONE

@refund.undo(effect="idempotent")
def take_back(result: str) -> bytes:
    return b""

@logos.tool(effect="read")
async def stock(item: str) -> int:
    return 1

@logos.check(before=[refund])
def small(cents: int) -> Verdict:
    return Verdict.allow()

@logos.model(window=8000)
def echo(messages: Sequence[Message]) -> Reply:
    return Reply(messages[-1].text)

@logos.behavior(on="door.opened")
async def porch(event: Event, ctx: Context) -> None:
    assert_type(await ctx.call(stock, {"item": "fern"}), int)
    assert_type(await ctx.call(refund, {"order": "A7", "cents": 5}), str)

@logos.workflow
async def nightly(ctx: Context, topic: str) -> float:
    return 1.0

agent = Agent(model=echo, tools=[refund, stock, "files"], checks=[small], behaviors=[porch])

async def use(ctx: Context) -> None:
    assert_type(refund("A7", 5, Call()), str)
    assert_type(take_back(""), bytes)
    assert_type(await stock("fern"), int)
    assert_type(small(1), Verdict)
    assert_type(await nightly(ctx, "tides"), float)
    assert_type(agent.approve("s", by="ada", note="Fine."), Result)
    # Under --strict, an ignore that nothing needs is an error, so each of these must be one.
    refund("A7", "five", Call())  # type: ignore[arg-type]
    echo()  # type: ignore[call-arg]
    await porch(ctx, ctx)  # type: ignore[arg-type]
    logos.tool(effect="erase")  # type: ignore[call-overload]
    agent.approve("s", who="ada")  # type: ignore[call-arg]
    Agent(instruction="Be kind.")  # type: ignore[call-arg]
"""


def test_decorators_keep_a_functions_signature(scripts):
    checker = scripts.start("-m", "mypy", "--strict", scripts.write("program.py", PROGRAM), cwd=ROOT)  # For its cache.
    assert checker.communicate()[0].startswith("Success")
