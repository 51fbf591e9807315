"""How many steps, calls, attempts and agents."""

import asyncio
import os
from pathlib import Path

from logos import (
    Agent,
    Call,
    Limits,
    ModelError,
    Paging,
    Reply,
    Runtime,
    ToolCall,
    Verdict,
    behavior,
    check,
    model,
    tool,
    workflow,
)
from logos.agent import conversation, window
from logos.config import agent
from logos.kernel import agent_index, recovery
from logos.teams import team
from logos.testing import TestRuntime
from logos.tools import stepping
from rigs.limits.rig import Refused, call, caller, fewer, only, results, run, trial


@tool(effect="read")
async def echo(number: int) -> int:
    return number


def stepper(steps, number):
    @model
    def scripted(messages):
        made = sum(message.role == "assistant" for message in messages)
        return Reply(calls=[ToolCall("echo", {"number": number(made)})]) if made < steps - 1 else "Done."

    return scripted


async def after_failures(n, error, prompt="Go.", **options):
    @model
    def failing(messages):
        with open("attempts", "a") as file:
            file.write(".")
        if Path("attempts").stat().st_size <= n:
            raise ModelError("The provider said no.", **error)
        return "Done."

    result = Agent("a", model=failing, **options).run(prompt)
    if result.status != "done":
        raise Refused(result.error or result.waits[0].why)


@trial("Steps in a turn", agent_index.OWN_STEPS.steps, "steps is 100")
def steps(n):
    return run(Agent("a", model=stepper(n, int), tools=[echo]))


@trial("Steps without progress", Limits().repeats, "Stopped a loop", fewer)
def repeats(n):
    return run(Agent("a", model=stepper(n + 2, lambda made: 0), tools=[echo]))


@trial("Retries of a model call", Limits().retries, "said no", due=10)
def retries(n):
    return after_failures(n, {"retry": True})


@trial("Smaller requests after a provider refuses one as too large", window.MAX_OVERFLOWS, "said no")
def overflows(n):
    return after_failures(n, {"overflow": True}, "word " * 50_000, context=Paging(embeddings=False))


@trial("Times that an answer or a call is sent back", Limits().revisions, "Not yet")
def revisions(n):
    @model
    def counting(messages):
        return f"Draft {sum(message.role == 'assistant' for message in messages)}"

    @check(answer=True)
    def picky(answer: str) -> Verdict:
        return Verdict.allow() if answer == f"Draft {n}" else Verdict.revise("Not yet.")

    return run(Agent("a", model=counting, checks=[picky]))


@trial("Attempts at a call that crash", recovery.MAX_FAILURES, "status 3", fewer, due=10)
def crashes(n):
    @tool(effect="read", isolation="process")
    def fragile(call: Call) -> None:
        if call.attempt <= n:
            os._exit(3)

    return call(fragile, "fragile")


@trial("Attempts at a call that restarts cut off", recovery.MAX_INTERRUPTIONS, "restarted", fewer)
async def interruptions(n):
    async with TestRuntime() as rt:
        for _ in range(n):
            rt.crash(after=echo)
        await rt.run(Agent("a", model=stepper(2, int), tools=[echo]), "Go.", session="s")
        await results(rt)


@trial("Calls in one reply", conversation.MAX_PARALLEL_CALLS, "limit is 1000")
async def calls_in_a_reply(n):
    many = caller(lambda: [ToolCall("echo", {"number": number}) for number in range(n)])
    assert sorted(await run(Agent("a", model=many, tools=[echo]))) == list(range(n))


@trial("Calls that a flow has open", stepping.MAX_CALLS, "1000 calls")
async def calls_in_a_flow(n):
    @workflow
    async def flow(ctx) -> None:
        await asyncio.gather(*(ctx.call(echo, {"number": number}) for number in range(n)))

    assert len(await run(flow, {})) == n


@trial("Behaviors that set one another off", Limits().cascade, "cascade")
async def cascade(n):
    @behavior(on="ping")
    async def again(event, ctx) -> None:
        if event.content < n:
            ctx.emit("ping", event.content + 1)

    async with Runtime(agents=[Agent("a", behaviors=[again])]) as rt:
        await (await rt.emit("s", "ping", 1)).result()
        await results(rt)


@trial("Levels of sub-agents", agent.MAX_DEPTH, "8 levels")
def levels(n):
    agent = Agent("a0", model=caller())
    for level in range(1, n + 1):
        down = ToolCall(f"a{level - 1}", {"task": "Go."})
        agent = Agent(f"a{level}", model=caller(lambda down=down: [down]), agents=[agent])
    return run(agent)


@trial("Children at work for one session", team.MAX_CHILDREN, "1000 agents", lambda n: (n, n + 1), due=60)
async def children(n):
    """Each child asks a question, and so stays at work."""

    @model
    async def lead(messages):
        made = sum(message.role == "tool" for message in messages)
        more = [ToolCall("scout", {"task": "Go.", "wait": False})] * min(n - made, 500)
        return Reply(calls=more or [ToolCall("ask_user", {"question": "And now?"})])

    scout = Agent("scout", model=caller(lambda: [ToolCall("ask_user", {"question": "Where?"})]), tools=["ask_user"])
    async with Runtime() as rt:
        await rt.run(Agent("a", model=lead, tools=["ask_user"], agents=[scout]), "Go.", session="s")
        assert len(await results(rt)) == n


@trial("Tools of an agent", None, "", only)
async def many_tools(n):
    lines = (f"@tool(effect='read')\ndef t{number}(a: int = 0) -> int: return {number}\n" for number in range(n))
    Path("many.py").write_text("from logos import tool\n" + "".join(lines))
    assert await call("many.py", f"t{n - 1}") == n - 1
