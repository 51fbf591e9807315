"""What `logos import` reads. A refused file must change nothing, and an accepted one must be fit to read."""

import asyncio
import contextlib
import json

from logos import Agent, Event, LogosError, Reply, Rule, ToolCall, UsageError, behavior, tool
from logos.events import chain
from logos.events.values import encode, normalise
from logos.history.timeline import Timeline
from logos.testing import Script, TestRuntime

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
FUNCTION = {"name": "pay", "arguments": '{"cents": 1200}'}
OPENAI = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "name": "zoe", "content": [{"type": "text", "text": "Refund Zoë."}, PICTURE]},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION}]},
    {"role": "tool", "tool_call_id": "c1", "content": "paid"},
    {"role": "assistant", "content": "Done."},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": "Refund Zoë."}]},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c1", **FUNCTION},
    {"type": "function_call_output", "call_id": "c1", "output": "paid"},
    {"role": "developer", "content": "Say so."},
]
SOURCE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
ANTHROPIC = {
    "model": "some-model",
    "system": [{"type": "text", "text": "Be kind."}],
    "messages": [
        {"role": "user", "content": "Refund Zoë."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "sleep", "input": {"seconds": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [SOURCE]}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Done."}]},
    ],
}
POLICY = [Rule(name="large", when="tool == 'pay'", then="deny")]


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


async def exported(rt, sessions=None):
    return "".join([page async for page in rt.history.export(sessions)]).encode()


async def read_in_every_way(rt, name):
    await rt.get(name)
    for story in (Timeline(answers=True), Timeline(full=True)):
        async for event in rt.events(name):
            story.tell(event)
    with contextlib.suppress(UsageError):  # The model may not have been asked anything.
        await rt.history.context(name)
    await rt.history.rows(name)
    await rt.history.detail(name)
    await rt.waiting(name)
    assert (await rt.history.diff(name, name)).same


async def attempt(data):
    async with TestRuntime() as rt:
        try:
            imported = await rt.history.import_(data)
        except LogosError:
            assert await exported(rt) == b""
            raise
        try:
            assert (await rt.history.verify()).ok
            for one in imported:
                await read_in_every_way(rt, one.session)
            # These cover the whole log, so one bad session would put them out of use.
            await rt.sessions(), await rt.history.stats(), await rt.history.search("refund")
            await rt.history.backtest(policy=POLICY), await rt.history.erase(match="refund", dry_run=True)
            await rt.history.prune(0, dry_run=True), await exported(rt)
        except LogosError as error:
            raise AssertionError("It was imported, and cannot be read.") from error


async def made():
    """Exports with an approval, an undo, a fork, an erasure, a team and a graph."""

    @tool(approval=True)
    def pay(cents: int) -> str:
        return "paid"

    @behavior(on="seen")
    async def keep(event, ctx):
        ctx.graph.put("total", {"sum": event.content}, type="count")

    clerk = Agent("clerk", model=Script(Reply("Wait.", [ToolCall("pay", {"cents": 12})]), "Done."), tools=[pay])
    scout = Agent("scout", model=Script(ToolCall("board_write", {"key": "k", "value": "v"}), "Blue."), board=True)
    lead = Agent("lead", model=Script(ToolCall("scout", {"task": "Look."}), "Found."), agents=[scout])
    async with TestRuntime([Agent("keeper", behaviors=[keep])]) as rt:
        await rt.run(clerk, "Refund Ada.", session="s", vars={"user": "ada"})
        await (await rt.fork("s", 3, session="f")).result()
        await (await rt.approve("s")).result()
        await rt.undo("s")
        await rt.history.erase(match="Refund Ada")
        await rt.run(lead, "Refund.", session="crew")
        await (await rt.emit("k", "seen", 2, create=True)).result()
        return [await exported(rt, names) for names in (["s", "f"], "f", "crew", "k")]


def reseal(data):
    """Make the hashes fit again, as a program that edits exports would, so that more than the chain is tried."""
    try:
        rows, head = [normalise(json.loads(line)) for line in data.splitlines()], chain.GENESIS
        for row in rows:
            digest = bytes.fromhex(row.get("digest", ""))
            if row["content"] is not None:
                digest = chain.digest(bytes.fromhex(row["salt"]), encode(row["content"]))
            event = Event("", row["seq"], row["type"], row["time"], row["cause"], {})
            head = chain.link(chain.GENESIS if row["seq"] == 1 else head, event, encode(row["data"]), digest)
            row["hash"] = head.hex()
    except Exception:
        return data
    return lines(rows)


@contextlib.contextmanager
def chats():
    samples = [json.dumps(OPENAI).encode(), lines(OPENAI), lines(RESPONSES), lines([ANTHROPIC, {"messages": OPENAI}])]
    yield samples, lambda data: asyncio.run(attempt(data))


@contextlib.contextmanager
def exports():
    yield asyncio.run(made()), lambda data: asyncio.run(attempt(data))


@contextlib.contextmanager
def resealed():
    yield asyncio.run(made()), lambda data: asyncio.run(attempt(reseal(data)))
