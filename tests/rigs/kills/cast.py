"""The workflow and the teams that are killed. Each effect adds a line to a file, which is its own ledger."""

import asyncio
import json
import os
import random

from logos import NOT_DONE, Agent, Budget, Call, Reply, Runtime, ToolCall, model, tool, workflow

MEMBERS = 8
ALLOWED = 10  # Of the 12 effects that the tree would like to have.


def add(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\n")


def find(name, key):
    if os.path.exists(name):
        with open(name) as file:
            if key in file.read().split():
                return "Done."
    return NOT_DONE


@tool(effect="read")
def quote(number: int) -> int:
    return number * number


@tool
def email(text: str) -> str:
    """With no probe, so nothing but the runtime stands between a kill and a second one."""
    add("sent", text)
    return "Sent."


async def tender():
    @workflow
    async def tender(ctx) -> str:
        quotes = await asyncio.gather(*(ctx.call(quote, {"number": n}) for n in range(20)))
        await ctx.sleep(0.05)
        signed = await ctx.wait_for("signed")
        return await ctx.call(email, {"text": f"{signed.content} {sum(quotes)}"})

    async with Runtime() as rt:
        result = await rt.run(tender, session="s")
        if [wait.kind for wait in result.waits] == ["event"]:
            result = await (await rt.emit("s", "signed", "Ada", key="once")).result()
    return [result.status, result.output]


def delegating(name, tasks):
    @model(name="delegating")
    async def script(messages):
        if any(message.role == "assistant" for message in messages):
            return Reply("Done.")
        return Reply(calls=[ToolCall(name, {"task": f"{messages[-1].text}{task}"}) for task in range(tasks)])

    return script


@model
async def marking(messages):
    """The markers are one text, which cannot be merged, so every collision has to be noticed."""
    last = messages[-1].text
    if any(message.role == "tool" and message.text.startswith('{"key"') for message in messages):
        return Reply("Done.")
    if not last.startswith("["):
        return Reply(calls=[ToolCall("board_read", {"keys": ["markers"]})])
    await asyncio.sleep(random.uniform(0.01, 0.04))
    value = f"{json.loads(last)[0]['value'] or ''} {messages[0].text}"
    return Reply(calls=[ToolCall("board_write", {"key": "markers", "value": value})])


async def markers():
    lead = Agent("lead", model=delegating("member", MEMBERS), agents=[Agent("member", model=marking)], board=True)
    async with Runtime() as rt:
        result = await rt.run(lead, "m", session="s")
        return [result.status, sorted((await rt.graph("s~board")).get("markers")["value"].split())]


@tool
def book(seat: str, call: Call) -> str:
    add("booked", f"{seat} {call.key}")
    return "Done."


@book.probe(settle=0)
def was_booked(call: Call):
    return find("booked", call.key)


@book.undo
def release(seat: str, call: Call) -> None:
    add("released", f"{seat} {call.key}")


@model
async def booking(messages):
    made = sum(message.role == "assistant" for message in messages)
    return Reply(calls=[ToolCall("book", {"seat": f"{messages[0].text}{made}"})]) if made < 2 else Reply("Done.")


def root():
    leaf = Agent("leaf", model=booking, tools=[book])
    middle = Agent("middle", model=delegating("leaf", 2), agents=[leaf])
    return Agent("root", model=delegating("middle", 3), agents=[middle], budget=Budget(calls={"book": ALLOWED}))


async def tree():
    async with Runtime() as rt:
        result = await rt.run(root(), "t", session="s")
    return [result.status, sorted({wait.kind for wait in result.waits})]


async def undo_tree():
    """A kill in the middle of an inverse leaves it in doubt, so this looks at the ledger, as a person would."""
    async with Runtime(agents=[root()]) as rt:
        result = await rt.undo("s", key="once")
        while result.status == "waiting":
            wait = result.waits[0]
            assert wait.kind == "doubt", wait
            verdict = {"not_done": True} if find("released", wait.args["seat"]) is NOT_DONE else {"done": None}
            result = await (await rt.settle("s", wait.id, **verdict)).result()
    return result.status


@model
async def briefing(messages):
    notes = [ToolCall("message", {"to": "listener", "text": f"Note {number}."}) for number in range(3)]
    calls = [ToolCall("listener", {"task": "Listen.", "wait": False}), *notes]
    made = sum(message.role == "assistant" for message in messages)
    return Reply(calls=[calls[made]]) if made < len(calls) else Reply(messages[-1].text)


@model
async def listening(messages):
    return Reply(" ".join(["Heard", *(m.text[-2] for m in messages if m.role == "user" and "Note" in m.text)]))


async def briefed():
    lead = Agent("lead", model=briefing, tools=["message"], agents=[Agent("listener", model=listening)])
    async with Runtime() as rt:
        result = await rt.run(lead, "Go.", session="s")
        [listener] = await rt.sessions(parent="s")
        told = [event.content["text"] async for event in rt.events("s") if event.type == "message.received"]
    return [result.status, listener.output, listener.output in told[-1]]
