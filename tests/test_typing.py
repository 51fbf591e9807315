"""What a user's type checker makes of the public API."""

import ast
import inspect
from dataclasses import dataclass

import pydantic
import pytest
from support import ROOT

from logos import Agent, Result, Runtime, entry, workflow
from logos.testing import TestRuntime

PROGRAM = """
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, assert_never, assert_type

import logos
from logos import Agent, Call, Context, Event, Handle, Message, Reply, Result, Runtime, Verdict
from logos.kernel.state import OpenCall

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

async def use(ctx: Context, rt: Runtime) -> None:
    assert_type(refund("A7", 5, Call()), str)
    assert_type(take_back(""), bytes)
    assert_type(await stock("fern"), int)
    assert_type(small(1), Verdict)
    assert_type(await nightly(ctx, "tides"), float)
    assert_type(agent.approve("s", by="ada", note="Fine."), Result[str])
    assert_type(agent.undo("s", to=3, log="shop.db"), Result[str])
    assert_type(await rt.approve("s", "w7", amount=2, agent=agent), Handle)
    assert_type(await rt.run(nightly, {"topic": "tides"}), Result[float])
    # Under --strict, an ignore that nothing needs is an error, so each of these must be one.
    refund("A7", "five", Call())  # type: ignore[arg-type]
    echo()  # type: ignore[call-arg]
    await porch(ctx, ctx)  # type: ignore[arg-type]
    logos.tool(effect="erase")  # type: ignore[call-overload]
    agent.approve("s", who="ada")  # type: ignore[call-arg]
    agent.undo("s", to="3", log="shop.db")  # type: ignore[arg-type]
    await rt.approve("s", who="ada")  # type: ignore[call-arg]
    await rt.run(refund, "Go.")  # type: ignore[arg-type]
    Agent(instruction="Be kind.")  # type: ignore[call-overload]

@dataclass
class Invoice:
    cents: int

@logos.entry
async def clerk(s: logos.Session, prompt: str) -> Invoice:
    return Invoice(1)

@logos.entry(name="till")
def cashier(s: logos.BlockingSession, prompt: str) -> int:
    return 1

@logos.entry(name="desk")
async def porter(s: logos.Session, prompt: str) -> bytes:
    return b""

async def answers(ctx: Context, rt: Runtime) -> None:
    reader = Agent("reader", output=Invoice)
    assert_type(reader, Agent[Invoice])
    assert_type(reader.run("Go.").output, Invoice)
    assert_type(Agent().run("Go.").output, str)
    assert_type(Agent(output=list[Invoice]).resume("s").output, list[Invoice])
    assert_type(Agent(output={"type": "object"}).run("Go.").output, Any)
    assert_type(Agent.load().run("Go.").output, Any)
    assert_type((await rt.run(reader, "Go.")).output, Invoice)
    assert_type((await (await rt.start(reader, "Go.")).result()).output, Invoice)
    assert_type((await ctx.run(reader, "Go.")).output, Invoice)
    assert_type(clerk.run("Go.").output, Invoice)
    assert_type((await rt.run(cashier, "Go.")).output, int)
    assert_type((await rt.run(porter, "Go.")).output, bytes)
    assert_type(reader.run("Go.").status, Literal["running", "waiting", "done", "failed", "cancelled", "undone"])
    Runtime(agents=[reader, agent, clerk, nightly])

def slips(event: Event, call: OpenCall) -> None:
    print(event.data["stauts"])  # type: ignore[typeddict-item]
    print(event.data["status"] == "okay")  # type: ignore[comparison-overlap]
    if "recieved" in event.data:
        print(event)  # type: ignore[unreachable]
    match call.kind:
        case "model" | "tool":
            pass
        case _:
            assert_never(call.kind)  # type: ignore[arg-type]
"""


def test_decorators_keep_a_functions_signature_and_events_have_their_fields(scripts):
    checker = scripts.start("-m", "mypy", "--strict", scripts.write("program.py", PROGRAM), cwd=ROOT)  # For its cache.
    assert checker.communicate()[0].startswith("Success")


def test_an_agents_blocking_methods_are_typed_as_the_operations_that_they_come_from():
    tree = ast.parse(inspect.getsource(inspect.getmodule(Agent)))
    classes = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}

    def options(name):
        fields = [node.target.id for node in classes[name].body]
        return fields + [field for base in classes[name].bases if base.id in classes for field in options(base.id)]

    [declared] = [node.body for node in classes["Agent"].body if isinstance(node, ast.If) and node.orelse]
    for stub in declared:
        method, args = getattr(Agent, stub.name), stub.args
        real = inspect.signature(method).parameters.values()
        keywords = [arg.arg for arg in args.kwonlyargs] + (
            options(args.kwarg.annotation.slice.id) if args.kwarg else []
        )
        assert [arg.arg for arg in args.args] == [one.name for one in real if one.kind is not one.KEYWORD_ONLY]
        assert set(keywords) == {one.name for one in real if one.kind is one.KEYWORD_ONLY}
        assert method.__doc__ and method.__doc__ == getattr(Runtime, stub.name).__doc__
    assert {stub.name for stub in declared} == {
        name for name, one in vars(Agent).items() if hasattr(one, "__signature__")
    }


def test_run_and_start_are_typed_as_the_operations_that_they_come_from():
    tree = ast.parse(inspect.getsource(Runtime))
    [stubs] = [node.body for node in tree.body[0].body if isinstance(node, ast.If)]
    for stub in stubs:
        declared = [arg.arg for arg in (*stub.args.args, *stub.args.kwonlyargs)]
        assert declared == list(inspect.signature(getattr(Runtime, stub.name)).parameters)


@dataclass
class Invoice:
    cents: int


@pytest.mark.anyio
async def test_the_output_of_a_workflow_or_an_entry_has_the_type_that_it_declares():
    @workflow
    async def bill(ctx) -> Invoice:
        return Invoice(5)

    @entry
    async def clerk(s, prompt: str) -> list[Invoice]:
        return [Invoice(7)]

    async with TestRuntime() as rt:
        assert (result := await rt.run(bill)).output == Invoice(5)
        assert (await rt.run(clerk, "Go.")).output == [Invoice(7)]
    assert pydantic.TypeAdapter(Result[Invoice]).dump_python(result, mode="json")["output"] == {"cents": 5}
