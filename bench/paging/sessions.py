"""Long sessions, large indexes, recorded coding runs, and the embedded model's memory."""

import contextlib
import itertools
import json
import random
import statistics
import time
from http.client import HTTPConnection

import numpy as np
from providers import MODELS, Provider, Say

from logos import Agent, Budget, Limits, Paging, Plugin, Reply, Runtime, ToolCall, model, tool
from logos.events.paging import Entry
from logos.memory import ranking, slices
from logos.memory.embeddings import DIMENSIONS, Embedder
from logos.memory.index import Index

STEPS, TOKENS = 10_000, 8000
RULE = "Never refund more than 50 euros without asking."
SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
WORDS = ["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)][::7]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prose(dice, words):
    return " ".join(dice.choices(WORDS, cum_weights=ZIPF, k=words)) + "."


@tool(effect="read")
async def look(step: int) -> str:
    """Look at the next record."""
    return prose(random.Random(step), 60) + " The shipment's tracking id is TRK-90417-X." * (step == 3)


def shared(a, b):
    return list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


def text_of(seen):
    return json.dumps(seen.items, ensure_ascii=False)


class Watch:
    """What the strict mock provider has been sent. Sizes are of the JSON on the wire, at four characters a token."""

    def __init__(self, provider):
        self.provider, self.last, self.sizes, self.repeated = provider, "", [], 0

    def see(self, seen):
        self.provider.requests.clear()
        prefix = seen.prefix
        self.repeated += len(self.last if prefix.startswith(self.last) else shared(self.last, prefix))
        self.last = prefix
        self.sizes.append(len(prefix) / 4)


def hosted(provider):
    return Plugin(MODELS["chat"], **provider.options("chat"))


def as_chat(message):
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.parts[0].id, "content": message.text}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.args)}}
        for call in message.calls
    ]
    return {"role": message.role, "content": message.text or None} | ({"tool_calls": calls} if calls else {})


def post(provider, messages, request):
    """In OpenAI's format, without an SDK, whose own work would hide the cost of a step."""
    functions = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in request.tools]
    tools = [{"type": "function", "function": function} for function in functions]
    body = {
        "model": "m",
        "stream_options": {"include_usage": True},
        "tools": tools,
        "messages": list(map(as_chat, messages)),
    }
    with contextlib.closing(HTTPConnection(*provider.server_address)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        connection.getresponse().read()


async def long():
    """A step's cost is all that is not the model's: commits, the tool, evictions, and embedding in the background."""
    ruled, answers, gaps, left = [], [], [], [0.0]

    def see(seen):
        watch.see(seen)
        ruled.append(any(RULE in text for text in seen.all("user")))
        if len(ruled) > STEPS:
            answers.append("tracking id is TRK-90417-X" in text_of(seen))
        return Say("Seen.")

    @model(isolation="inline")
    def scripted(messages, request):
        gaps.append(time.perf_counter() - left[0])
        post(provider, messages, request)
        left[0] = time.perf_counter()
        return Reply(calls=[ToolCall("look", {"step": len(gaps)})]) if len(gaps) <= STEPS else "Done."

    agent = Agent(model=scripted, tools=[look], context=Paging(tokens=TOKENS), budget=Budget(steps=2 * STEPS))
    with Provider() as provider:
        watch = Watch(provider)
        provider.script(*[see] * (STEPS + 2))
        async with Runtime() as rt:
            await rt.run(agent, f"Go through the records. {RULE}", session="s")
            await (await rt.send("s", "What was the shipment's tracking id?")).result()
            print((await rt.history.stats("s")).context)
    print(f"requests: {len(gaps):,}, refused: {len(provider.refused)}, with the rule: {sum(ruled):,}")
    print(f"largest: {max(watch.sizes):,.0f} tokens of {TOKENS:,}, mean: {statistics.mean(watch.sizes):,.0f}")
    print(f"tokens that repeat the last request's prefix: {watch.repeated / 4 / sum(watch.sizes):.1%}")
    print(f"the id from step 3 is in view before it is asked for: {answers[0]}, and then: {answers[1]}")
    for first in range(1, STEPS, STEPS // 10):
        some = 1000 * np.array(gaps[first : first + STEPS // 10])
        print(f"from step {first:,}: mean {some.mean():.1f} ms, median {np.median(some):.1f} ms")


async def scale():
    """One page-in: embed the question, rank, pack, and choose the table's lines. Stored vectors are random."""
    dice, noise, embedder, indexes = random.Random(0), np.random.default_rng(0), Embedder(), {}

    def random_vector(_):
        return (vector := noise.standard_normal(DIMENSIONS, np.float32)) / np.linalg.norm(vector)

    for size in (1000, 100_000):
        index, seqs = Index(f"{size}.db"), itertools.count(1)
        while (count := index.rows("SELECT count(*) FROM slices")[0][0]) < size:
            batch = itertools.islice(seqs, min(5000, size - count))
            index.add(Entry(seq, seq, "user", topical(dice)) for seq in batch)
            slices.update(index)
        while index.embed(random_vector, 5000):
            pass
        indexes[size] = index
    times = {size: [] for size in indexes}
    for _ in range(100):
        question = prose(dice, 10)
        for size, index in indexes.items():
            began = time.perf_counter()
            hits = ranking.rank(index, question, embedder, 2000)
            assert ranking.pack(hits, 2000) and slices.table(index, len(index), (hit.passage for hit in hits), 24)
            times[size].append(1000 * (time.perf_counter() - began))
    for size, taken in times.items():
        spread = f"median {statistics.median(taken):.1f} ms, p95 {np.percentile(taken, 95):.1f} ms"
        print(f"{size:,} slices, {len(indexes[size]):,} passages: {spread}")
    print(f"ratio of medians: {statistics.median(times[100_000]) / statistics.median(times[1000]):.1f}")


async def imported():
    """The same from outside, with real embeddings that are still catching up in the larger session."""
    dice, times = random.Random(0), {1000: [], 100_000: []}
    async with Runtime() as rt:
        for size, taken in times.items():
            chat = [{"role": ("user", "assistant")[n % 2], "content": prose(dice, 20)} for n in range(size)]
            await rt.history.import_(json.dumps(chat).encode(), session=str(size))
            for _ in range(51):
                began = time.perf_counter()
                assert await rt.context(str(size), prose(dice, 10), 2000)
                taken.append(time.perf_counter() - began)
            print(
                f"{size:,} messages: first {taken[0]:.1f} s, then a median of {1000 * statistics.median(taken):.0f} ms"
            )


def topical(dice):
    """A message on a topic of its own, with a few words that are everywhere."""
    return f"{prose(dice, 6)} {' '.join(dice.choices(dice.sample(WORDS, 60), k=110))}."


async def coding(folder):
    """The recorded model's moves and the recorded results, through the strict mock, in a quarter of their size."""
    print(
        "| run | steps | whole, tokens | budget | largest request | evictions | refused | ended |\n" + "|---" * 8 + "|"
    )
    with Provider() as provider:
        async with Runtime() as rt:
            for path in sorted(folder.rglob("*.traj")):
                await play(rt, provider, path)


async def play(rt, provider, path):
    record = json.loads(path.read_text("utf-8"))
    history, moves, watch = record["history"], record["trajectory"], Watch(provider)
    opening = list(itertools.takewhile(lambda message: message["role"] != "assistant", history[1:]))
    whole = sum(len(message["content"]) + len(json.dumps(message.get("tool_calls", ""))) for message in history) // 4

    @tool(isolation="inline")
    async def run(step: int, command: str) -> str:
        """Run a command."""
        return moves[step]["observation"]

    def say(step, seen):
        watch.see(seen)
        if step == len(moves):
            return Say("Done.", usage=None)
        return Say(moves[step]["thought"], [("run", {"step": step, "command": moves[step]["action"]})], usage=None)

    provider.script(*(lambda seen, step=step: say(step, seen) for step in range(len(moves) + 1)))
    options = {"instructions": history[0]["content"], "context": Paging(tokens=whole // 4), "limits": Limits(repeats=0)}
    agent = Agent(path.stem, model=hosted(provider), tools=[run], **options)
    result = await rt.run(agent, "\n\n".join(message["content"] for message in opening))
    evictions = sum(
        [event.type == "context.paged" and "before" in event.data async for event in rt.events(result.session)]
    )
    figures = len(moves), whole, whole // 4, round(max(watch.sizes, default=0)), evictions, len(provider.refused)
    print(f"| {path.stem} | {' | '.join(f'{figure:,}' for figure in figures)} | {result.error or result.status} |")


FACTS = [
    ("My dog is called Biscuit.", "What is my dog called?", "biscuit"),
    ("I work at Fjordline as a pilot.", "Which company do I work for?", "fjordline"),
    ("Remember that my locker number is 4417.", "What is my locker number?", "4417"),
]


async def memory():
    """The embedded model is told each fact in a session of its own, and asked in another. So is a stranger."""
    agent = Agent(model="local", instructions="Be brief.", context=Paging(memory=["user"]))
    async with Runtime() as rt:
        for fact, question, wanted in FACTS:
            await rt.run(agent, fact, vars={"user": "ann"})
            for user in ("ann", "bob"):
                result = await rt.run(agent, question, vars={"user": user})
                answer = str(result.output or result.error)
                print(f"{user}: {question} {'knows' if wanted in answer.lower() else 'does not know'}: {answer[:90]!r}")
