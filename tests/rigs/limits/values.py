"""Sizes, depths, names and expressions."""

import os

from logos import Agent, Call, Paging, Rule, Runtime, ToolCall, ToolError, behavior, tool, workflow
from logos.events.values import MAX_DEPTH, MAX_VALUE_BYTES
from logos.history import matcher, search
from logos.kernel.builtins import MEMORY_CHARS
from logos.runtime import inputs, loading, paging
from logos.store.finding import MAX_INDEXED_CHARS
from logos.tools.invocation import ERROR_CHARS
from logos.workflows import items
from rigs.limits.rig import Refused, call, caller, command, large, nested, only, pad, results, run, trial, write_model

INPUT = "A prompt, `vars`, an event or a patch", MAX_VALUE_BYTES, "64 MB", large
FLOW = "What a flow returns or writes in one step", MAX_VALUE_BYTES, "64 MB", large
NESTING = "Nesting in any of these", MAX_DEPTH, "nested|deep", lambda n: (n - 5, n + 5, 500 * n)
NAME = "A session's or an agent's name, or an input's `key`", inputs.MAX_NAME_CHARS, "1 to 200"


@tool(effect="read")
def take(value: object) -> str:
    return "Taken."


async def emit(session="s", type="e", content=None, key=None):
    async with Runtime() as rt:
        await (await rt.emit(session, type, content, key=key, create=True)).result()


async def patch(**change):
    async with Runtime() as rt:
        await rt.patch("s", {"id": "a", "type": "t"} | change)


async def returning(make):
    value = await call(tool(lambda: make(), name="make"), "make")
    if isinstance(value, str) and value.startswith("The call succeeded, but"):
        raise Refused(value)


def judged(when, value=None):
    rule = Rule(name="r", when=when, then="allow")
    return run(Agent("a", model=caller(lambda: [ToolCall("take", {"value": value})]), tools=[take], policy=[rule]))


@trial(*INPUT)
def prompt(n):
    return run(Agent("a", model=caller()), "x" * n)


@trial(*INPUT)
def piped_prompt(n):
    pad("prompt", "", n, "x")
    with open("prompt") as text:
        command("run", "-", "--model", write_model(), stdin=text)


@trial(*INPUT)
def large_vars(n):
    return run(Agent("a", model=caller()), vars={"v": "x" * n})


@trial(*INPUT)
def large_event(n):
    return emit(content="x" * n)


@trial(*INPUT)
def large_patch(n):
    return patch(data={"v": "x" * n})


@trial("A tool's result", MAX_VALUE_BYTES, "64 MB", large)
def large_result(n):
    return returning(lambda: "x" * n)


@trial("A tool's error", ERROR_CHARS, "characters left out", lambda n: (n, n + 1, 10_000 * n))
async def large_error(n):
    @tool
    def fail() -> None:
        raise ToolError("x" * n)

    try:
        await call(fail, "fail")
    except Refused as error:
        if str(error).count("x") < n:
            raise Refused(str(error).strip("x")) from None


@trial("A model's reply, with its calls' arguments", MAX_VALUE_BYTES, "64 MB", large)
def large_argument(n):
    return run(Agent("a", model=caller(lambda: [ToolCall("take", {"value": "x" * n})]), tools=[take]))


@trial("A before-image given to `call.save`", MAX_VALUE_BYTES, "64 MB", large)
def large_save(n):
    @tool
    def keep(call: Call) -> None:
        try:
            call.save("x" * n)
        except TypeError as error:
            raise ToolError(str(error)) from None

    return call(keep, "keep")


@trial(*FLOW)
def large_flow_result(n):
    @workflow
    async def flow(ctx) -> str:
        return "x" * n

    return run(flow, {})


@trial(*FLOW)
def large_flow_event(n):
    @workflow
    async def flow(ctx) -> None:
        ctx.emit("e", "x" * n)

    return run(flow, {})


@trial(*NESTING)
def deep_event(n):
    return emit(content=nested(n))


@trial(*NESTING)
def deep_vars(n):
    return run(Agent("a", model=caller()), vars={"v": nested(n)})


@trial(*NESTING)
def deep_patch(n):
    return patch(data={"v": nested(n)})


@trial(*NESTING)
def deep_result(n):
    return returning(lambda: nested(n))


@trial(*NESTING)
def deep_argument(n):
    return run(Agent("a", model=caller(lambda: [ToolCall("take", {"value": nested(n)})]), tools=[take]))


@trial(*NESTING)
def deep_command_line(n):
    command("emit", "--create", "s", "e", "[" * n + "]" * n)


@trial("A secret's value, at the least", loading.SHORTEST_SECRET, "too short", lambda n: (n, n - 1))
def secret(n):
    os.environ["HIDDEN"] = "z" * n
    return run(Agent("a", model=caller(), secrets=["HIDDEN"]))


@trial(*NAME)
def session_name(n):
    return emit(session="s" * n)


@trial(*NAME)
def key(n):
    return emit(key="k" * n)


@trial(*NAME)
def key_like_a_childs_name(n):
    return emit(key="k~".ljust(n, "k"))


@trial(*NAME)
def agent_name(n):
    return run(Agent("a" * n, model=caller()))


@trial("A tool's or a sub-agent's name", None, "64")
def tool_name(n):
    return call(tool(lambda: 1, name="t" * n), "t" * n)


@trial("A tool's or a sub-agent's name", None, "up to 64|1 to 200")
def member_name(n):
    return run(Agent("a", model=caller(), agents=[Agent("m" * n, model=caller())]))


@trial("An event's type", None, "100")
def event_type(n):
    return emit(type="e" * n)


@trial("A graph item's id or type", items.MAX_NAME_CHARS, "1 to 200")
def item_id(n):
    return patch(id="i" * n)


@trial("A graph item's id or type", items.MAX_NAME_CHARS, "1 to 200")
def item_type(n):
    return patch(type="t" * n)


@trial("A timer's name", None, "1 to 200")
def timer_name(n):
    @workflow
    async def flow(ctx) -> None:
        ctx.timer("t" * n, 3600)

    return run(flow, {})


@trial("A CEL condition", None, "limit 100000")
def long_condition(n):
    return judged("tool != '".ljust(n - 1, "x") + "'")


@trial("Nesting in CEL", None, "limit: 32")
def deep_condition(n):
    return judged("(" * n + "true" + ")" * n)


@trial("Items that a condition goes through with `all`, `exists` and the like", None, "Iteration budget")
def long_loop_in_condition(n):
    return judged("args.value.all(x, x == 1)", [1] * n)


@trial("A cron expression", None, "", only)
async def long_schedule(n):
    @behavior(cron="0," * (n // 2) + "0 2 * * *")
    async def nightly(event, ctx) -> None:
        pass

    async with Runtime(agents=[Agent("s", behaviors=[nightly])]) as rt:
        await (await rt.emit("s", "e", create=True)).result()
        assert "timer.set" in [event.type async for event in rt.events("s")]
        await results(rt)


@trial("Pins", paging.PINS_SHARE, "half of the window", lambda share: (share, share + 0.01, 3 * share))
async def pins(share):
    agent = Agent("a", model=caller(), context=Paging(tokens=8000, embeddings=False))
    async with Runtime() as rt:
        await rt.run(agent, "word " * int(share * 8000 * 4 / 5), session="s")
        [seq] = [event.seq async for event in rt.events("s") if event.type == "message.received"]
        await rt.pin("s", seq)


@trial("Tokens asked of `rt.context`", paging.MAX_TOKENS, "10,000,000")
async def context_tokens(n):
    async with Runtime() as rt:
        await rt.run(Agent("a", model=caller(), context=Paging(embeddings=False)), "Ferns.", session="s")
        assert await rt.context("s", query="ferns", tokens=n)


@trial("A memory", MEMORY_CHARS, "1,000")
async def memory(n):
    async with Runtime() as rt:
        await rt.memory.add("m" * n, {"user": "ada"})


async def found(text, query, **options):
    async with Runtime() as rt:
        await rt.run(Agent("a", model=caller()), text, session="s")
        return await rt.history.search(query, **options)


@trial("Words in a search", search.MAX_WORDS, "100 words")
async def search_words(n):
    words = " ".join(f"w{number}" for number in range(n))
    assert await found(words, words)


@trial("Hits asked of a search", search.MAX_HITS, "10,000")
async def search_hits(n):
    assert await found("Ferns.", "ferns", limit=n)


@trial("Text of one event that `search` covers", MAX_INDEXED_CHARS, "not found", large)
async def indexed_text(n):
    if not await found("word " * (n // 5) + "fern", "fern"):
        async with Runtime() as rt:
            assert (await rt.history.erase(match="fern", dry_run=True)).events
        raise Refused("The last word was not found.")


@trial("A text to erase", matcher.MAX_CHARS, "10,000")
async def erased_text(n):
    async with Runtime() as rt:
        await rt.run(Agent("a", model=caller()), "z" * n, session="s")
        await rt.history.erase(match="z" * n)
        assert not [event async for event in rt.events("s") if "zzz" in str(event.content)]
