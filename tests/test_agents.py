"""The main job: a model and tools, each in a process of its own, driven to an answer."""

import asyncio
import datetime
import json
import os
import sqlite3
import threading
from collections.abc import Iterator

import pytest
from pydantic import BaseModel, Field, field_validator
from support import events, eventually

import logos
from logos import (
    Agent,
    Budget,
    Call,
    Image,
    Reply,
    Runtime,
    ToolCall,
    ToolError,
    UsageError,
    model,
    resource,
    tool,
)  # fmt: skip
from logos.testing import Script
from logos.tools.signature import Signature

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


def echoing(*calls):
    """A model that makes these calls at once, and then answers with what it was told."""

    def echo(messages):
        if messages[-1].role != "tool":
            return Reply(calls=calls)
        return Reply(json.dumps([message.text for message in messages if message.role == "tool"]))

    return model(echo)


async def told(tools, *calls, **options):
    async with Runtime() as rt:
        result = await rt.run(Agent(model=echoing(*calls), tools=tools), "go", **options)
    assert result.status == "done", result
    return json.loads(result.output)


class Address(BaseModel):
    city: str
    floor: int = Field(0, ge=0)


def test_the_public_api_is_this_list():
    names = """
        Agent BlockingSession Board Budget Call CallError Conflict Context Critic Event File Graph
        Handle Image Item Limits
        LogosError MCP Message Mismatch ModelError NOT_DONE NotFound Paging Person
        Plugin Reply Request Result Rule Runtime
        Session Suspended Text Throttle ToolCall ToolError ToolResult Usage UsageError Verdict Wait Waits behavior
        check current_call current_session entry external http_app model open_session resource tool workflow
    """
    assert sorted(logos.__all__) == names.split()
    assert all(getattr(logos, name) is not None for name in logos.__all__)


async def test_the_model_and_each_kind_of_tool_run_where_they_should():
    @tool(isolation="process")
    def plain() -> int:
        return os.getpid()

    @tool(isolation="process")
    async def shared() -> int:
        return os.getpid()

    @tool
    def inline() -> int:
        return os.getpid()

    pids = await told([plain, shared, inline], ToolCall("plain"), ToolCall("shared"), ToolCall("inline"))

    assert len(set(pids)) == 3
    assert pids[2] == str(os.getpid())


async def test_a_schema_comes_from_hints_and_the_docstring_and_hides_the_call():
    @tool
    def ship(to: Address, on: datetime.date, call: Call, fragile: bool = False) -> str:
        """Ship a parcel.

        Args:
            on: The day that it leaves.
        """
        return f"{to.city} {to.floor} {on.isoweekday()} {fragile} {call.vars['user']} {call.session} {call.attempt}"

    def looking(messages, request):
        if messages[-1].role == "user":
            return Reply(calls=[ToolCall("ship", {"to": {"city": "Oslo"}, "on": "2030-01-01"})])
        offer = request.tools[0]
        return json.dumps([offer.description, offer.schema, [message.text for message in messages]])

    async with Runtime() as rt:
        result = await rt.run(Agent(model=looking, tools=[ship]), "go", session="s", vars={"user": "ada"})

    description, schema, seen = json.loads(result.output)
    assert description == "Ship a parcel."
    assert list(schema["properties"]) == ["to", "on", "fragile"]
    assert schema["properties"]["on"]["description"] == "The day that it leaves."
    assert seen == ["go", "", "Oslo 0 2 False ada s 1"]


async def test_a_models_mistakes_go_back_to_it(ledger):
    @tool
    def pay(cents: int) -> str:
        if cents < 0:
            raise ToolError("Amounts are positive.")
        ledger.add(cents)
        return "paid"

    calls = [("pya", {}), ("pay", {"cents": "many"}), ("pay", '{"cents": 1'), ("pay", {}), ("pay", {"cents": -1})]
    answers = await told([pay], *(ToolCall(*call) for call in calls))

    assert "no tool named 'pya'. Did you mean 'pay'?" in answers[0]
    assert "cents" in answers[1] and "integer" in answers[1]
    assert "JSON object" in answers[2]
    assert "required" in answers[3]
    assert answers[4] == "Amounts are positive."
    assert ledger.lines == []


async def test_parallel_calls_run_together_and_each_gets_its_own_result_whatever_ids_the_model_reuses(ledger):
    @tool(parallel=True)
    def meet(name: str) -> str:
        from support import until

        ledger.add(name)
        until(lambda: len(ledger.lines) == 4)
        return name.upper()

    assert await told([meet], *(ToolCall("meet", {"name": name}, id="same") for name in "abcd")) == list("ABCD")


async def test_resources_are_entered_once_and_left_in_reverse_order(ledger):
    def opener(name):
        @resource
        def opened() -> Iterator[str]:
            ledger.add(f"open {name}")
            yield name
            ledger.add(f"close {name}")

        return opened

    first, second = opener("first"), opener("second")

    @tool(processes=1)
    def use(call: Call) -> str:
        return call.use(first) + call.use(second)

    assert await told([use], ToolCall("use"), ToolCall("use")) == ["firstsecond"] * 2
    assert ledger.lines == ["open first", "open second", "close second", "close first"]


class Invoice(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def is_even(cls, cents):
        assert cents % 2 == 0, "must be even"
        return cents


def test_typed_output_is_retried_until_it_is_valid():
    def stubborn(messages, request):
        assert request.output["required"] == ["cents"]
        if len(messages) == 1:
            return "Twelve dollars."
        return '```json\n{"cents": 1200}\n```' if "must be even" in messages[-1].text else '{"cents": 1201}'

    agent = Agent(model=stubborn, output=Invoice)

    assert agent.run("How much?", session="s").output == Invoice(cents=1200)
    assert agent.run("How much?", session="s").output == Invoice(cents=1200)


def test_output_that_is_never_valid_fails_the_turn():
    result = Agent(model=lambda messages: "no", output=Invoice).run("How much?")

    assert (result.status, result.usage.steps) == ("failed", 4)
    assert "output schema" in result.error


async def test_a_named_run_is_safe_to_repeat_and_send_adds_a_turn(ledger):
    agent = Agent(model=Script(ToolCall("add", {"line": "x"}), "one", "two"), tools=[tool(ledger.add)])
    async with Runtime() as rt:
        results = await asyncio.gather(*(rt.run(agent, "go", session="s") for _ in range(3)))
        assert [result.output for result in results] == ["one"] * 3
        with pytest.raises(UsageError, match="`send`"):
            await rt.run(agent, "something else", session="s")
        with pytest.raises(UsageError, match="other vars"):
            await rt.run(agent, "go", session="s", vars={"user": "eve"})
        for _ in range(2):
            assert (await (await rt.send("s", "more", key="k")).result()).output == "two"
    assert ledger.lines == ["x"]


async def test_streamed_text_is_previewed_before_the_reply_is_logged(tmp_path):
    async def talker(messages, call: Call):
        await eventually((tmp_path / "listening").exists)
        for word in ("Hello", " there"):
            call.stream(word)
        return "Hello there"

    async with Runtime() as rt:
        await rt.start(Agent(model=talker), "hi", session="s")
        seen = []
        async for event in rt.events("s", follow=True, deltas=True):
            (tmp_path / "listening").touch()
            seen.append(event.content["text"] if event.type == "stream.delta" else event.type)
        assert await events(rt, "s", "stream.delta") == []
    assert seen[-4:] == ["Hello", " there", "call.finished", "turn.ended"]


async def test_images_reach_the_model_and_are_stored_once():
    @tool(effect="read")
    def photo():
        return ["A door.", Image.load(PNG)]

    def looking(messages):
        if len(messages) == 1:
            return Reply(calls=[ToolCall("photo")])
        return str([message.role for message in messages for part in message.parts if part == Image.load(PNG)])

    async with Runtime() as rt:
        result = await rt.run(Agent(model=looking, tools=[photo]), ["What is this?", Image.load(PNG)])

    assert result.output == "['user', 'tool']"
    assert sqlite3.connect(".logos/log.db").execute("SELECT count(*) FROM blobs").fetchone() == (1,)


async def test_awkward_values_are_normalised_once_and_the_effect_is_still_recorded(ledger):
    class Opaque:
        pass

    loop = []
    loop.append(loop)
    values = [
        "a\ud83d",
        "\0\x85\u2028\u2029\n",
        b"\xff\xfe",
        float("nan"),
        -float("inf"),
        {1: (2**70,)},
        Opaque(),
        loop,
    ]

    @tool
    def give(index: int, text: str):
        ledger.add(index)
        if index == len(values):
            raise ToolError(f"bad \ud83d {text}")
        return values[index]

    calls = [ToolCall("give", {"index": index, "text": "\udc00"}) for index in range(len(values) + 1)]
    answers = await told([give], *calls, session="s")

    assert answers[:6] == ["a\ufffd", values[1], '{"base64":"//4="}', "nan", "-inf", f'{{"1":[{2**70}]}}']
    assert all(answer.startswith("The call succeeded, but") for answer in answers[6:8])
    assert answers[8] == "bad \ufffd \ufffd"
    assert sorted(ledger.lines) == [str(index) for index in range(9)]
    async with Runtime() as rt:
        stored = [event.content.get("value") for event in await events(rt, "s", "call.finished")]
    assert values[1] in stored


async def test_the_log_grows_only_by_what_is_new_and_a_huge_result_goes_to_a_blob():
    @tool(effect="read")
    def fetch(size: int, step: int) -> str:
        return os.urandom(size // 2).hex()

    async def reader(messages):
        step = len(messages) // 2
        if step > 100:
            return str(sum(len(message.text) for message in messages))
        return Reply(calls=[ToolCall("fetch", {"size": 20_000_000 if step == 50 else 5000, "step": step})])

    async with Runtime() as rt:
        result = await rt.run(Agent(model=reader, tools=[fetch], budget=Budget(steps=200)), "x" * 800_000)

    assert result.output == str(800_000 + 100 * 5000 + 20_000_000)
    assert os.path.getsize(".logos/log.db") < 21_300_000 * 0.7
    assert sqlite3.connect(".logos/log.db").execute("SELECT max(length(content)) FROM events").fetchone()[0] < 4096


async def test_the_blocking_api_works_inside_a_running_loop():
    assert Agent(model=Script("fine")).run("hi").output == "fine"


def test_an_unpicklable_value_is_named():
    lock = threading.Lock()

    def helper():
        return [lock.locked() for _ in range(1)]

    @tool(isolation="process")
    def guarded() -> list:
        return helper()

    with pytest.raises(UsageError, match=r"guarded uses the variable `lock`, a lock,.*@resource"):
        Agent(model=Script("fine"), tools=[guarded]).run("hi")


def test_prints_log_records_and_tracebacks_come_back(capsys, caplog):
    @tool(effect="read", isolation="process")
    def noisy() -> str:
        import logging

        print("a print")
        logging.getLogger("mine").warning("a record")
        return {}["missing"]

    result = Agent(model=echoing(ToolCall("noisy")), tools=[noisy]).run("go")

    assert "KeyError: 'missing'" in result.output
    shown = capsys.readouterr().err
    assert "a print" in shown and "in noisy" in shown and "a record" in caplog.messages


def test_a_failed_turn_is_recorded_and_resume_tries_it_again(tmp_path):
    def flaky(messages):
        return (tmp_path / "answer").read_text()

    agent = Agent(model=flaky)
    assert "FileNotFoundError" in agent.run("hi", session="s").error
    (tmp_path / "answer").write_text("mended")

    assert agent.run("hi", session="s").status == "failed"
    assert agent.resume("s").output == "mended"


UNGUARDED = """
    from __future__ import annotations
    from pydantic import BaseModel
    from logos import Agent, Call, ToolCall, tool
    from logos.testing import Script

    print("top level")

    class Order(BaseModel):
        id: str

    @tool
    def refund(order: Order, cents: int, call: Call) -> str:
        '''Refund an order.'''
        open("ledger", "a").write(f"{order.id} {cents}\\n")
        return call.key

    script = Script(ToolCall("refund", {"order": {"id": "A7"}, "cents": 1200}), "Done.")
    result = Agent("refunds", model=script, tools=[refund]).run("Refund A7.", session="ticket-42")
    print(result.status, result.output)
"""


def test_a_script_needs_no_main_guard(scripts, ledger):
    script = scripts.write("agent.py", UNGUARDED)

    for _ in range(2):
        done = scripts.run(script)
        assert (done.stdout, done.stderr) == ("top level\ndone Done.\n", "")
    assert ledger.lines == ["A7 1200"]


def test_the_same_code_runs_in_a_notebook(ledger):
    import textwrap

    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    printed = []
    try:
        for cell in textwrap.dedent(UNGUARDED).split("\n\n"):
            reply = client.execute_interactive(cell, output_hook=lambda m: printed.append(m["content"].get("text", "")))
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(printed) == "top level\ndone Done.\n"
    assert ledger.lines == ["A7 1200"]


def test_plain_hints_give_what_pydantic_gives():
    def fn(a: str, b: list[int | None], c: float = 1, d: bool | None = None, e: list[list[str]] | None = None): ...

    plain, whole = Signature(fn), Signature(fn)
    whole._plain = None
    assert plain.is_plain and json.dumps(plain.describe()) == json.dumps(whole.describe())
    for args in ({"a": "x", "b": [1, None], "c": 2}, {"a": "", "b": [2.0], "d": True}):
        assert repr(plain.parse(args)) == repr(whole.parse(args))
    for args in ({"a": "x"}, {"a": 1, "b": []}, {"a": "x", "b": [], "f": 1}):
        with pytest.raises(ToolError, match="Invalid arguments"):
            plain.parse(args)
