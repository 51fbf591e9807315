"""The window: every request fits and is valid, and whatever leaves it can come back."""

import itertools
import json
import random
import re
import shutil
from pathlib import Path

import gating
import pytest
from paged import Witness, read, reads
from providers import MODELS, Fail, Provider, Say
from support import events, eventually, family, kill

from logos import (
    Agent,
    Image,
    ModelError,
    Paging,
    Plugin,
    Reply,
    Runtime,
    ToolCall,
    Usage,
    UsageError,
    Verdict,
    check,
    model,
    tool,
)
from logos.agent import transcript
from logos.events.values import as_text
from logos.store import blobs

pytestmark = pytest.mark.anyio

RULE = "Never ship on a Sunday. The account is AC-7731-Q."
SECRET = ToolCall("read", {"page": 3, "middle": "The locker code is ZX-4417."})

rt = gating.rt


async def done(rt, agent, prompt=RULE, session="s"):
    result = await (await rt.start(agent, prompt, session=session)).result()
    assert (result.status, result.error) == ("done", None)
    return result


async def seq_of(rt, text, session="s"):
    """The last message or result that holds a text."""
    found = [e for e in await events(rt, session) if transcript.role_of(e) in ("user", "tool")]
    return [event.seq for event in found if text in str(event.content)][-1]


def test_a_session_that_fits_pays_nothing(scripts):
    scripts.write(
        "fits.py",
        """
        import asyncio, sys, psutil
        from glob import glob
        from logos import Agent, Paging, Runtime, model

        @model(window=8000, isolation="inline")
        def echo(messages, request):
            return f"{len(messages)} messages, {len(request.tools)} tools"

        async def main():
            async with Runtime() as rt:
                print((await rt.run(Agent(model=echo, context=Paging(tokens=2000)), "Hi.", session="s")).output)
                print(*[event.type async for event in rt.events("s")], len(psutil.Process().children()))
            ours = ("paging", "layout", "memory", "logos.toolkits", "logos.models", "numpy", "onnx")
            loaded = [name for name in sys.modules if any(word in name for word in ours)]
            print(loaded, glob("*/caches", root_dir=".logos"))

        asyncio.run(main())
        """,
    )
    assert scripts.run("fits.py").stdout.splitlines() == [
        "1 messages, 0 tools",
        "session.created agent.set message.received call.requested call.started call.finished turn.ended 0",
        "[] []",
    ]


async def test_a_long_session_fits_keeps_its_rule_and_hits_the_cache(rt):
    @tool(effect="read")
    async def locker(number: int) -> str:
        return f"Locker {number} opens with the code ZX-{number * 7919}. " + "It is a grey one. " * 20

    witness = Witness(*(ToolCall("locker", {"number": number}) for number in range(200)))
    await done(rt, agent := witness.agent(4000, [locker]))
    assert all(seen.tokens <= 4000 and RULE in seen.text for seen in witness.seen)
    assert "ZX-791900" not in witness.seen[-1].text
    repeated = sum(a.tokens for a, b in itertools.pairwise(witness.seen) if b.messages[: len(a.messages)] == a.messages)
    assert repeated > 0.8 * sum(seen.tokens for seen in witness.seen)

    await done(rt, agent, "What opens locker 100?")
    assert "ZX-791900" in witness.seen[-1].text
    assert witness.seen[-1].last == "What opens locker 100?"

    session = await rt._do(lambda ops: ops.load("s"))  # The log alone says what each request held.
    asked = [event for event in await events(rt, "s", "call.requested") if event.data["kind"] == "model"]
    for event, seen in list(zip(asked, witness.seen, strict=True))[::-7]:
        request, messages = await rt._do(lambda _, seq=event.seq: session.context(seq))
        assert messages == seen.messages
        assert transcript.extend(transcript.seed(request)[0], messages)[0] == event.content["hash"]


async def test_the_budget_defaults_to_the_models_window(rt):
    witness = Witness(*reads(40), window=2000, max_output=500)
    await done(rt, witness.agent(None))
    assert 1100 < max(seen.tokens for seen in witness.seen) <= 1500


async def test_a_model_that_counts_more_tokens_gets_smaller_requests(rt):
    def dense(call):
        return lambda seen: Reply(calls=[call], usage=Usage(int(1.6 * seen.tokens), 10))

    witness = Witness(*map(dense, reads(60)))
    await done(rt, witness.agent(3000))
    assert 1.6 * max(seen.tokens for seen in witness.seen) <= 3000


@pytest.mark.parametrize("tokens", [500, 650, 900, 1300, 2100, 3400])
async def test_a_call_and_its_result_go_together_at_every_size(rt, tokens):
    dice, pages = random.Random(tokens), itertools.count()
    steps = [
        [ToolCall("read", {"page": next(pages), "chars": dice.choice([20, 300, 2500])}) for _ in range(width)]
        for width in dice.choices([1, 2, 5, 9], k=12)
    ]
    witness, notes = Witness(*steps[:6], "So far, so good.", *steps[6:]), Witness(name="notes")
    agent = witness.agent(tokens, paging={"summary": notes.model})
    await done(rt, agent)
    await done(rt, agent, "Go on. " * dice.choice([1, 3000]))
    assert len(witness.seen) == 14 and notes.seen
    assert all(seen.tokens <= tokens for seen in witness.seen + notes.seen)
    assert all(RULE in seen.text for seen in witness.seen)


async def test_what_is_paged_out_can_be_searched_and_read(rt):
    def by_address(seen):
        return ToolCall("recall", {"address": re.search(r"@\d+(?= read)", seen.last)[0]})

    def by_table(seen):
        return ToolCall("recall", {"address": re.search(r"^@\d+-\d+", seen.text, re.MULTILINE)[0]})

    wrong = [ToolCall("recall", args) for args in ({}, {"address": "soon"}, {"address": "@999999"})]
    witness = Witness(SECRET, *reads(30, 4), ToolCall("recall", {"query": "locker"}), by_address, by_table, wrong)
    await done(rt, witness.agent(3000))
    before, searched, addressed, sliced, refused = witness.seen[-5:]
    assert "recall" not in witness.seen[0].tools and "recall" in before.tools
    assert "ZX-4417" in searched.last and "full text alone" in searched.last
    assert addressed.last.endswith(await read(**SECRET.args))
    assert re.match(r"\[@\d+ (user|assistant)\] ", sliced.last)
    assert [message.parts[0].error for message in refused.messages[-3:]] == [True] * 3


async def test_a_huge_result_is_a_preview_whose_handle_reads_the_rest(rt):
    huge = ToolCall("read", {"page": 1, "chars": 30_000, "middle": "The needle is N-88."})

    def follow(seen):
        address, offset = re.search(r"address (@\d+), offset (\d+)", seen.last).groups()
        return ToolCall("recall", {"address": address, "offset": int(offset)})

    witness = Witness(huge, follow, follow, ToolCall("recall", {"query": "needle"}))
    await done(rt, witness.agent(1500))
    _, preview, first, second, found = (seen.last for seen in witness.seen)
    pieces = [preview.partition("\n[")[0], *(re.search(r"\] (.*)\n\[Goes on", text)[1] for text in (first, second))]
    assert (await read(**huge.args)).startswith("".join(pieces)) and len("".join(pieces)) > 3000
    assert "N-88" not in preview and "N-88" in found
    assert all(seen.tokens <= 1500 for seen in witness.seen)


@pytest.mark.parametrize("shape", [lambda rows: "\n".join(rows), list], ids=["text", "JSON"])
async def test_a_result_of_megabytes_is_read_again_only_by_recall(rt, shape, monkeypatch):
    rows = [f'Row {number} of the "café" ledger says little of note.' for number in range(50_000)]
    rows[100], rows[30_000], rows[-100] = "Otters came first.", "Happy Zoë paid INV-88412.", "Badgers came last."
    text = as_text(shape(rows))

    @tool(isolation="inline")
    async def dump():
        return shape(rows)

    witness = Witness(ToolCall("dump", {}))
    await done(rt, agent := witness.agent(1500, [dump]))
    preview = witness.seen[-1].last
    address = re.search(rf"{len(text) - 1500:,} characters left out: recall address (@\d+)", preview)[1]
    sizes, join = [], blobs.join
    with monkeypatch.context() as patched:
        patched.setattr(blobs, "join", lambda *args: sizes.append(len(whole := join(*args))) or whole)
        await done(rt, agent, "What is in row 77?")
    assert max(sizes, default=0) < 10**6
    assert preview in witness.seen[-1].text or "Row 77 " in witness.seen[-1].text

    queries = ["88412", "happiness of zoe", "ledger row 88412", "otter", "badger"]
    offsets = [299_500, 1_500_000, len(text) - 100_500, len(text) - 50]
    witness.steps = [ToolCall("recall", {"query": query}) for query in queries]
    witness.steps += [ToolCall("recall", {"address": address, "offset": offset}) for offset in offsets]
    await done(rt, agent, "Look.")
    found = [
        event.content["value"]
        for event in await events(rt, "s")
        if event.data.get("name") == "recall" and "value" in (event.content or {})
    ]
    for answer, row in zip(found, [*[rows[30_000]] * 3, rows[100], rows[-100]], strict=False):
        assert row in answer
    for answer, offset in zip(found[len(queries) :], offsets, strict=True):
        piece = answer.partition("] ")[2].partition("\n[Goes on")[0]
        assert piece == text[offset : offset + len(piece)] and len(piece) >= min(1000, len(text) - offset)
    assert (await rt.history.verify("s")).ok and (await rt.history.replay("s")).identical


@pytest.mark.parametrize(
    "step",
    [
        reads(200),
        ToolCall("read", {"page": 1, "middle": "long " * 9000}),
        Reply("Thinking aloud. " * 3000, reads(1)),
        ToolCall("read", {"page": 1, "middle": "漢字🙂" * 4000}),
    ],
    ids=["200 calls", "arguments", "text", "wide characters"],
)
async def test_one_step_larger_than_the_window_still_fits(rt, step):
    witness = Witness(step, *reads(2, 500))
    await done(rt, witness.agent(1500))
    assert len(witness.seen) == 4
    assert all(seen.tokens <= 1500 and RULE in seen.text for seen in witness.seen)


async def test_pictures_count_and_give_way(rt):
    witness = Witness()
    await done(rt, witness.agent(3000), ["Which is best?", *[Image.load(b"GIF89a")] * 9])
    assert 1 <= sum(isinstance(part, Image) for part in witness.seen[0].messages[-1].parts) <= 2


def broken(seen):
    raise RuntimeError("out of order")


@pytest.mark.parametrize("says", ["Pages were read.", "Much was read. " * 5000, " ", broken], ids=range(4))
async def test_pins_outlast_any_summariser(rt, says, capfd):
    witness, notes = Witness(SECRET, "Noted.", *reads(50, 4)), Witness(*[says] * 99, name="notes")
    await done(rt, agent := witness.agent(paging={"summary": notes.model}))
    await rt.pin("s", await seq_of(rt, "ZX-4417"))
    await done(rt, agent, "Read the rest.")
    assert len(notes.seen) >= 5
    whole = await read(**SECRET.args)
    assert all(RULE in seen.text and whole in seen.text and seen.tokens <= 1500 for seen in witness.seen[1:])
    assert ("A summary of it" in witness.seen[-1].text) == (says not in (" ", broken))


async def test_a_paged_out_effect_stays_in_view_and_its_repeat_is_queried(rt, ledger):
    @tool
    async def send(to: str) -> str:
        ledger.add(to)
        return f"Sent to {to}."

    def insist(seen):
        assert ledger.lines.count("ann") == 1 and "made this very call before" in seen.last
        return ann

    @tool
    async def tick(number: int) -> None: ...

    ann, ticks = ToolCall("send", {"to": "ann"}), [ToolCall("tick", {"number": n}) for n in range(90)]
    witness = Witness(ann, *ticks, ann, insist, ToolCall("send", {"to": "bob"}))
    await done(rt, witness.agent(tools=[send, tick], paging={"summary": Witness(name="lossy").model}))
    assert all("Sent to ann." in seen.text for seen in witness.seen[1:])
    assert ledger.lines == ["ann", "ann", "bob"]


async def test_an_overflow_shrinks_the_request_and_is_not_met_again(rt):
    pages, sizes = iter(reads(60)), []

    def narrow(seen):
        sizes.append(seen.tokens)
        if seen.tokens > 2000:
            raise ModelError("Too long.", overflow=True)
        return next(pages, "Done.")

    await done(rt, Witness(*[narrow] * 99).agent(None))
    assert len(sizes) == 62 and sum(size > 2000 for size in sizes) == 1


async def test_an_overflow_is_retried_only_so_often(rt):
    def never(seen):
        raise ModelError("Too long.", overflow=True)

    witness = Witness(*reads(60), *[never] * 99)
    result = await rt.run(witness.agent(None), RULE)
    sizes = [seen.tokens for seen in witness.seen[60:]]
    assert result.status == "failed" and "Too long." in result.error
    assert 2 <= len(sizes) <= 5 and sizes == sorted(set(sizes), reverse=True)


async def test_instructions_that_cannot_fit_fail_the_turn_and_say_what_to_do(rt):
    witness = Witness()
    result = await rt.run(witness.agent(500, instructions="Be thorough. " * 300), "Hi.", session="s")
    assert result.status == "failed" and "raise `tokens`" in result.error and not witness.seen
    await done(rt, witness.agent(1200, instructions="Be thorough. " * 300), "Hi again.")


async def test_an_excluded_entry_never_comes_back_until_it_is_restored(rt):
    search = ToolCall("recall", {"query": "locker code"})
    witness = Witness(SECRET, "Noted.", *reads(20, 4), search)
    await done(rt, agent := witness.agent())
    result = await seq_of(rt, "ZX-4417")
    reply = next(e.seq for e in await events(rt, "s", "call.finished") if e.content.get("calls"))
    await rt.exclude("s", result)
    await rt.exclude("s", reply)
    await done(rt, agent, "What is the locker code?")
    assert not any("ZX-4417" in str(seen.messages) for seen in witness.seen[2:])
    assert "ZX-4417" not in str(await rt.context("s", query="locker code"))
    await rt.restore("s", result)
    await done(rt, agent, "Thanks.")
    assert "ZX-4417" in witness.seen[-1].text


async def test_wrong_moves_are_refused(rt):
    await done(rt, Witness(ToolCall("read", {"page": 1, "chars": 9000})).agent())
    for seq in (0, 1, 10**9, "3"):
        with pytest.raises(UsageError, match="not a message, a reply or a result"):
            await rt.pin("s", seq)
    with pytest.raises(UsageError, match="half of the window"):
        await rt.pin("s", await seq_of(rt, "Page 1"))
    for options in ({"query": " "}, {"query": "a", "tokens": -1}, {"query": "a", "tokens": 1.5}):
        with pytest.raises(UsageError):
            await rt.context("s", **options)
    with pytest.raises(UsageError, match=r"context\.tokens"):
        Agent(context=Paging(tokens=5))


async def test_what_a_check_withheld_or_an_undo_took_back_cannot_be_recalled(rt):
    @check(after="read")
    async def no_codes(result: str):
        return Verdict.deny("It has a code.") if "ZX" in result else Verdict.allow()

    @tool(effect="read")
    async def locker() -> str:
        return "The locker code is QQ-1."

    search = ToolCall("recall", {"query": "locker code, withheld"})
    witness = Witness(SECRET, *reads(12, 4), "Read.", ToolCall("locker"), *reads(12, 40), "Read.", search)
    await done(rt, agent := witness.agent(tools=[locker], checks=[no_codes]))
    middle = (await events(rt, "s"))[-1].seq
    await done(rt, agent, "Open the locker.")
    await rt.undo("s", to=middle)
    await done(rt, agent, "What is the locker code?")
    assert "withheld" in witness.seen[-1].last
    assert not re.search("QQ-1|Open the locker|Page 3 ", witness.seen[-1].text)


async def test_messages_that_come_while_the_model_writes_are_paged_like_any(rt):
    witness, pages = Witness(), iter(reads(40))

    @model(isolation="inline")
    async def interrupted(messages, request):
        if call := next(pages, None):
            await rt.send("s", f"Also mind note {call.args['page']}. " * 8)
            witness.steps.append(call)
        return await witness.model(messages, request)

    await done(rt, Agent(model=interrupted, tools=[read], context={"tokens": 1200, "embeddings": False}))
    assert all(f"note {page}." in seen.last for page, seen in enumerate(witness.seen[1:]))
    assert all(seen.tokens <= 1200 for seen in witness.seen)


async def test_context_gives_what_matters_within_its_tokens_and_logs_nothing(rt):
    await done(rt, Witness(*reads(5), SECRET, *reads(5, 9)).agent(None))
    before = await events(rt, "s")
    for tokens in (0, 30, 150, 1000):
        found = await rt.context("s", query="Which code opens the locker?", tokens=tokens)
        assert sum(-(-len(message.text) // 4) for message in found) <= tokens
        assert ("ZX-4417" in str(found)) == (tokens > 0)
    assert await events(rt, "s") == before


async def test_many_tools_are_names_first_and_schemas_on_demand(rt):
    def make(name):
        async def run(args):
            return f"{name} ran"

        return tool(run, name=name, description=f"Work with the {name.replace('_', ' ')}. " * 5, schema={})

    tools = [make(f"{verb}_{noun}") for verb in ("open", "close", "list") for noun in (f"x{n}q" for n in range(50))]
    load = ToolCall("load_tools", {"names": ["list_x7q"]})
    witness = Witness(load, ToolCall("list_x7q"), ToolCall("load_tools", {"query": "zzz"}))
    await done(rt, witness.agent(4000, [*tools, make("refund_order")]), "Refund my order.")
    first, loaded, ran, lacking = witness.seen
    assert set(first.tools) == {"load_tools", "refund_order"} and "list_x7q" in first.tools["load_tools"].description
    assert "list_x7q" in loaded.tools and ran.last == "list_x7q ran" and "No tool matches" in lacking.last


async def test_an_agents_own_recall_keeps_its_name(rt):
    @tool(effect="read")
    async def recall(product: str) -> str:
        return f"{product} is recalled."

    witness = Witness(SECRET, *reads(20, 4), [ToolCall("recall", {"product": "A"})])
    witness.steps.append(ToolCall("context_recall", {"query": "locker"}))
    await done(rt, witness.agent(tools=[recall]))
    assert witness.seen[-2].last == "A is recalled." and "ZX-4417" in witness.seen[-1].last


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_skills_are_names_first_and_read_on_demand(rt, encoding):
    folder = Path("skills/invoices")
    folder.mkdir(parents=True)
    text = "---\r\nname: invoices\r\ndescription: Use it for: billing.\r\n---\r\nAlways add the VAT.\r\n"
    (folder / "SKILL.md").write_bytes(text.encode(encoding))
    (folder / "rates.txt").write_text("VAT is 25%.")
    Path("private.txt").write_text("Not for the model.")
    files = [{}, {"file": "rates.txt"}, {"file": "../../private.txt"}]
    witness = Witness(*(ToolCall("skill", {"name": "invoices", **file}) for file in files))
    await done(rt, witness.agent(tools=["skills"]))
    first, body, rates, outside = witness.seen
    assert "- invoices: Use it for: billing." in first.tools["skill"].description and "VAT" not in first.text
    assert body.last.startswith("Always add the VAT.") and "rates.txt" in body.last
    assert rates.last == "VAT is 25%." and "outside the skill" in outside.last


async def test_the_pagers_process_and_its_index_can_be_lost_at_any_time(any_log, tmp_path):
    def sabotage(seen):
        [caches] = tmp_path.glob("**/caches")
        shutil.rmtree(caches)
        return ToolCall("recall", {"query": "locker code"})

    witness = Witness(SECRET, *reads(20, 4), sabotage, "Found.", *reads(12, 30))
    async with Runtime() as rt:
        await done(rt, agent := witness.agent())
        assert "ZX-4417" in witness.seen[-1].last
        kill(*await eventually(lambda: family(title="logos-host")))
        await done(rt, agent, "Read on.")
    async with Runtime() as rt:
        assert "ZX-4417" in str(await rt.context("s", query="locker code", tokens=200))


@pytest.mark.parametrize("offline", [False, True], ids=["by meaning", "without the model"])
async def test_recall_ranks_by_meaning_or_says_that_it_cannot(offline, monkeypatch, tmp_path):
    if offline:
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    fact = ToolCall("read", {"page": 3, "chars": 0, "middle": "The puppy was seen by a veterinarian."})
    witness = Witness(fact, *reads(20, 4), ToolCall("recall", {"query": "dog doctor"}))
    async with Runtime() as rt:
        await done(rt, agent := witness.agent(paging={"embeddings": True}))
        await rt.context("s", query="anything")  # It waits for the model, however long that takes to download.
        witness.steps.append(ToolCall("recall", {"query": "dog doctor"}))
        await done(rt, agent, "Again.")
    assert ("puppy" in witness.seen[-1].last, "full text alone" in witness.seen[-1].last) == (not offline, offline)


async def test_a_strict_provider_takes_every_request_and_a_poisoned_result_can_be_taken_out():
    def refuse_poison(seen):
        return Fail(400, "Bad content") if "POISON" in str(seen.all("result")) else Say("Done.", usage=None)

    def says(*calls):
        return Say(calls=[(call.name, call.args) for call in calls], thought="Reading.", usage=None)

    steps = [says(*reads(3, 3 * n)) for n in range(12)]
    overflow = Fail(400, "prompt is too long: 9000 tokens > 8000 maximum", "invalid_request_error")
    poison = says(ToolCall("read", {"page": 99, "middle": "POISON"}))
    with Provider() as provider:
        provider.script(*steps[:9], overflow, *steps[9:], poison, refuse_poison, refuse_poison)
        hosted = Plugin(MODELS["anthropic"], isolation="inline", **provider.options("anthropic"))
        agent = Agent(model=hosted, tools=[read], context=Paging(tokens=2500, embeddings=False))
        async with Runtime() as rt:
            assert "Bad content" in (await rt.run(agent, RULE, session="s")).error
            await rt.exclude("s", await seq_of(rt, "POISON"))
            assert (await rt.resume("s")).status == "done"
            assert {e.data["why"] for e in await events(rt, "s", "context.paged")} == {"full", "overflow", "excluded"}
    assert provider.refused == []
    assert all(len(seen.prefix) <= 4 * 2500 for seen in provider.requests)


async def test_replay_derives_every_move_again(rt):
    def overflow(seen):
        raise ModelError("Too long.", overflow=True)

    search = ToolCall("recall", {"query": "locker"})
    witness = Witness(SECRET, *reads(20, 4), search, "Read.", "Here.", "There.", *reads(9, 40), overflow)
    agent = witness.agent(2500, paging={"summary": Witness(name="notes").model, "memory": True})
    await rt.memory.add("I like tea.")
    await done(rt, agent)
    await done(rt, agent, "I live in Oslo. What does page 9 say?")
    await done(rt, agent, "And what does page 12 say?")
    await rt.pin("s", await seq_of(rt, "Page 5"))
    await done(rt, agent, "Go on.")
    kinds = {event.type for event in await events(rt, "s")}
    assert {"context.paged", "context.recalled", "context.remembered", "context.pinned"} <= kinds
    replay = await rt.history.replay("s")
    assert replay.identical and replay.events > 200, replay


async def test_an_imported_conversation_can_be_searched_and_carried_on(rt):
    said = [f"Day {day} was quiet and nothing much happened at the office." for day in range(150)]
    said[37] = "The spare key is under the blue flowerpot."
    chat = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(said)]
    await rt.history.import_(json.dumps(chat).encode(), session="s")
    [found] = await rt.context("s", query="Where is the spare key?", tokens=12)
    assert (found.role, found.text) == ("assistant", said[37])
    await done(rt, (witness := Witness()).agent(1000), "Where is the spare key?")
    assert said[37] in witness.seen[0].text and witness.seen[0].tokens <= 1000


def test_the_command_line_shows_and_moves_what_is_in_and_out(cli, scripts):
    scripts.write(
        "reader.py",
        """
        import re
        from logos import Reply, ToolCall, model, tool

        @tool(effect="read")
        async def read(page: int) -> str:
            return f"Page {page} is long. " * 40

        @model
        def reader(messages):
            if messages[-1].text == "Thanks." or "address" in str(messages[-2:-1]):
                return "Done."
            page = int((re.match(r"Page (\\d+)", messages[-1].text) or [0, 0])[1])
            call = ToolCall("read", {"page": page + 1}) if page < 12 else ToolCall("recall", {"address": "@3"})
            return Reply(calls=[call])
        """,
    )
    scripts.write(
        "logos.toml", 'model = "reader.py"\ntools = ["reader.py"]\n[context]\ntokens = 1200\nembeddings = false'
    )
    assert "paged the context" in cli("run", "Read it all.", "--session", "s").stderr

    def pages():
        return {page["seq"]: page for page in cli.json("context", "s")["pages"]}

    first, second = [seq for seq, page in pages().items() if page["role"] == "read" and page["place"] == "out"][:2]
    assert pages()[3]["why"] == "goal" and pages()[first]["why"].startswith("evicted at")
    assert cli("context", "s", "--pin", first, "--exclude", second).returncode == 0
    assert cli("context", "s", "--pin", 1).returncode == 2
    cli("send", "s", "Thanks.")
    assert [(pages()[seq]["place"], pages()[seq]["why"]) for seq in (first, second)] == [
        ("in", "pinned"),
        ("out", "excluded"),
    ]
    assert re.search(r"entries .* out +evicted at", cli("context", "s").stdout)
    paging = cli.json("stats")["context"]
    assert paging["faults"] == 1 and paging["evictions"] > 1 and paging["latency"]["p50"] > 0
    assert 0.3 < paging["utilisation_mean"] < paging["utilisation_max"] <= 1 and paging["full_text"]
    assert "1 fault" in cli("stats").stdout
