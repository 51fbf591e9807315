"""Memory across sessions: what is kept, what replaces it, who sees it, and how it goes."""

import asyncio
from pathlib import Path

import gating
import psycopg
import pytest
from paged import Witness, reads
from support import events

from logos import Agent, Paging, Runtime, ToolCall, ToolError, UsageError, tool
from logos.agent import facts, memory

pytestmark = pytest.mark.anyio

ANN, BOB = {"user": "ann"}, {"user": "bob"}

rt = gating.rt


class Assistant(Witness):
    def __init__(self, rt, *steps, scope=("user",), **options):
        super().__init__(*steps)
        self.rt, self.own = rt, self.agent(paging={"memory": list(scope) or True}, **options)

    async def say(self, text, vars=ANN, session=None):
        """What the model saw last, in a new session."""
        result = await self.rt.run(self.own, text, vars=vars, session=session)
        assert (result.status, result.error) == ("done", None)
        return self.seen[-1].text


async def texts(rt, vars=ANN):
    return [one.text for one in await rt.memory.all(vars)]


def copies(text):
    return [path.name for path in Path(".logos").rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


async def test_a_new_fact_replaces_the_old_one_and_keeps_its_history(rt):
    assistant = Assistant(rt)
    await assistant.say("I live in Oslo.", session="first")
    await rt.advance(86400)
    assert "Oslo" not in await assistant.say("Good news: hello! I moved to Lima.")
    await assistant.say("My brother lives in Oslo.")
    seen = await assistant.say("Where do I live?")
    assert "I moved to Lima." in seen and "My brother lives in Oslo." in seen and "I live in Oslo" not in seen
    oslo, lima, brother = await rt.memory.all(ANN, history=True)
    assert (oslo.replaced_by, lima.replaced_by, brother.replaced_by) == (lima.id, "", "")
    assert lima.time - oslo.time >= 86400
    assert (await events(rt, oslo.session))[oslo.seq - 1].content == {"text": "I live in Oslo."}
    await assistant.say("I live in Oslo.")
    assert await texts(rt) == ["My brother lives in Oslo.", "I live in Oslo."]


async def test_recalled_and_system_text_is_never_a_source(rt):
    breed = [ToolCall("remember", {"text": text}) for text in ("I live in Lima.", "I am a pirate.")]
    assistant = Assistant(rt, "Noted.", *[breed, "I live in Lima."] * 50, instructions="I am a pirate.")
    await assistant.say("I live in Lima.")
    before = await events(rt, memory.name_of(ANN))
    for _ in range(50):
        assert 'said: "I live in Lima."' in await assistant.say("Where do I live?")
    assert await events(rt, memory.name_of(ANN)) == before


async def test_one_scope_never_sees_anothers(rt):
    assistant = Assistant(rt)
    await assistant.say("My dog is called Biscuit.", ANN | {"ticket": 1})
    assert "Biscuit" in await assistant.say("What is my dog called?", ANN | {"ticket": 2})
    for stranger in (BOB, {}, {"user": None}, {"user": ["ann"]}, {"name": "ann"}):
        assert "Biscuit" not in await assistant.say("What is my dog called? I live in Rome.", stranger)
    assert await rt.memory.scopes() == [ANN, BOB, {"user": ["ann"]}]  # Those who lack the var share nothing.
    by_all = Assistant(rt, scope=())
    assert "Biscuit" in await by_all.say("And my dog?", ANN)
    assert "Biscuit" not in await by_all.say("And my dog?", ANN | {"ticket": 1})


async def test_the_model_can_keep_words_that_the_rules_miss(rt):
    def replace(seen):
        assert "Ich wohne in Bonn" in seen.text
        return ToolCall("remember", {"text": "Jetzt wohne ich in Kiel", "replaces": old.id})

    assistant = Assistant(rt, ToolCall("remember", {"text": "Ich wohne in Bonn"}), "Gut.", replace)
    await assistant.say("Hallo! Ich wohne in Bonn.", session="bonn")
    [old] = await rt.memory.all(ANN)
    await assistant.say("Jetzt wohne ich in Kiel.")
    assert await texts(rt) == ["Jetzt wohne ich in Kiel"] and old.session == "bonn"


async def test_an_episode_tells_a_like_task_what_was_tried(rt):
    @tool
    async def deploy(region: str) -> str:
        raise ToolError("The north region is closed.")

    assistant = Assistant(rt, ToolCall("deploy", {"region": "north"}), tools=[deploy])
    await assistant.say("Deploy the billing service.")
    assert "deploy (error: The north region is closed.)" in await assistant.say("Please deploy billing again.")
    assert "north" not in await assistant.say("Write a poem.")


async def test_of_many_memories_those_that_matter_come_and_come_back_after_an_eviction(rt):
    for number in range(70):
        await rt.memory.add(f"I keep box {number} in the attic.", ANN)
        if number == 40:
            await rt.memory.add("I am allergic to peanuts.", ANN)
    assistant = Assistant(rt, *reads(25))
    await assistant.say("Find a snack. Am I allergic to anything?")
    assert all(seen.text.count("peanuts") == 1 and seen.tokens <= 1500 for seen in assistant.seen)


async def test_sessions_that_speak_at_once_leave_one_current_fact(rt):
    assistant = Assistant(rt)
    await asyncio.gather(*(assistant.say(f"I moved to Town{number}.") for number in range(8)))
    assert len(await texts(rt)) == 1 and len(await rt.memory.all(ANN, history=True)) == 8


async def test_a_rehearsal_and_a_childs_task_teach_nothing(rt):
    helper = Agent("helper", model=Witness(name="helps").model, context=Paging(memory=["user"]))
    assistant = Assistant(rt, ToolCall("helper", {"task": "I live on Mars."}), agents=[helper])
    await assistant.say("Ask the helper.", session="s")
    assert (await (await rt.fork("s", message="I live in Rome.")).result()).status == "done"
    assert [one.kind for one in await rt.memory.all(ANN)] == ["episode"]


@pytest.mark.parametrize(
    "message",
    [
        "Do I live in Oslo?",
        "I want to know the time.",
        "Translate this:\n```\nI live in Oslo.\n```",
        "> I live in Oslo.\nWho wrote that?",
        "The weather is fine.",
    ],
)
def test_questions_requests_and_quotations_are_no_facts(message):
    assert list(facts.statements(message)) == []


@pytest.mark.parametrize("how", ["session", "match", "forget"])
async def test_erasing_reaches_a_memory_and_its_copies(how):
    async with Runtime() as rt:
        assistant = Assistant(rt)
        await assistant.say("I like tea.")
        await assistant.say("My passphrase is Canary7719.", session="told")
        assert "Canary7719" in await assistant.say("Hello.", session="reminded")
        if how == "forget":
            await assistant.say("My passphrase is Canary7719.", session="again")
            await rt.memory.forget((await rt.memory.all(ANN))[1].id, ANN)
            assert await texts(rt) == ["I like tea."]
            assert {hit.session for hit in await rt.history.search("Canary7719")} == {"told", "again"}  # The sources.
            await rt.history.erase(match="Canary7719")
        else:
            erased = await rt.history.erase("told", match="Canary7719" if how == "match" else None)
            assert erased.remaining == []
        assert await texts(rt) == ["I like tea."] and copies("Canary7719") == []
        await (await rt.send("reminded", "Hello again.")).result()
        assert "Canary" not in assistant.seen[-1].text and "I like tea." in assistant.seen[-1].text
        assert (await rt.history.verify()).ok


async def test_on_postgres_a_memory_is_used_and_erasing_clears_the_servers_tables(postgres, database):
    def tables_with_it():
        with psycopg.connect(database, autocommit=True) as db:
            db.execute("CHECKPOINT")
            [(oid,)] = db.execute("SELECT oid FROM pg_database WHERE datname = current_database()")
        return [path for path in Path(postgres.folder).glob(f"base/{oid}/*") if b"Canary8841" in path.read_bytes()]

    async with Runtime(database) as rt:
        assistant = Assistant(rt)
        await assistant.say("My passphrase is Canary8841.", session="told")
        assert "Canary8841" in await assistant.say("Hello.") and tables_with_it()
        assert "write-ahead log" in (await rt.history.erase("told")).remaining[0]
        assert await texts(rt) == [] and not tables_with_it() and (await rt.history.verify()).ok


async def test_wrong_memories_are_refused(rt):
    old = await rt.memory.add("I live in Oslo.", ANN)
    await rt.memory.correct(old.id, "Home is Bergen.", ANN)
    for wrong, why in [
        (rt.memory.add(" ", ANN), "1 to 1,000"),
        (rt.memory.add("long " * 300, ANN), "1 to 1,000"),
        (rt.memory.add("I am.", ANN, kind="episode"), "fact or a preference"),
        (rt.memory.correct(old.id, "Home is Rome.", ANN), "replaced by"),
        (rt.memory.forget(old.id, BOB), "no memory"),
    ]:
        with pytest.raises(UsageError, match=why):
            await wrong
    await rt.memory.add("I moved to Lima.", ANN)  # A correction is about what the corrected one was about.
    assert await texts(rt) == ["I moved to Lima."]


def test_the_command_line_lists_adds_corrects_and_forgets(cli, scripts):
    scripts.write("echo.py", "from logos import model\n@model\ndef echo(messages): return messages[0].text")
    scripts.write("logos.toml", 'model = "echo.py"\ntools = []\n[context]\ntokens = 8000\nmemory = ["user"]')
    ann = ("--var", "user=ann")
    assert cli.json("memory") == []
    oslo = cli.json("memory", "add", "I live in Oslo.", *ann)["id"]
    lima = cli.json("memory", "correct", oslo, "I live in Lima.", *ann)["id"]
    assert "I live in Lima." in cli.json("run", "I prefer trains.", "--session", "s", *ann)["output"]
    assert [(one["kind"], one["session"]) for one in cli.json("memory")] == [("fact", ""), ("preference", "s")]
    assert f"I live in Oslo. (replaced by {lima})" in cli("memory", "ls", "--history", *ann).stdout
    assert cli("memory", "forget", lima).returncode == 2
    assert cli("memory", "forget", lima, *ann).returncode == 0
    assert [one["text"] for one in cli.json("memory", *ann)] == ["I prefer trains."]
