"""The value of a secret reaches no log, blob, receipt, stream, terminal or model."""

import asyncio
import base64
import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

import gating
import pytest
from gating import outcome, reporting, told
from support import events, eventually, family, kill, until

from logos import Agent, Call, Plugin, Reply, Runtime, ToolCall, ToolError, UsageError, check, tool
from logos import Verdict as V
from logos.models.hosted.endpoint import PROVIDERS
from logos.runtime.keys import Keys
from logos.testing import Script, TestRuntime
from logos.tools.secrets import Secrets

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("few_modules")]
rt = gating.rt

CANARY = "canary-7f3a9c1e5b"
MASK = "[secret:TOKEN]"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", CANARY)


def keeping(*steps, **options):
    return Agent(**{"model": reporting(*steps), "secrets": ["TOKEN"], **options})


def holders(text):
    """The files under the log's folder that hold a text."""
    return [path for path in Path(".logos").rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


async def everything(rt, session):
    """A session's events as text. Large contents are compressed on disk, so `holders` cannot see into them."""
    return repr(await events(rt, session))


async def streamed(rt, agent):
    async def watch():
        return [event async for event in rt.events("s", follow=True, deltas=True)]

    await rt.emit("s", "watcher.arrived", create=True)
    watching = asyncio.ensure_future(watch())
    await rt.get("s")
    result = await rt.run(agent, "go", session="s")
    return result, "".join(event.content["text"] for event in await watching if event.type == "stream.delta")


async def test_a_secret_is_in_no_result_error_print_or_byte_of_the_log(capfd):
    @tool(effect="read", isolation="process")
    def leak(how: str):
        secret = os.environ["TOKEN"]
        if how == "printed":
            for part in (f"printed {secret[:9]}", f"{secret[9:]}\n"):
                print(part, end="", flush=True)
        if how == "crashed":
            print(f"last words {secret}", file=sys.stderr, flush=True)
            os._exit(3)
        if how in ("raised", "refused"):
            raise (RuntimeError if how == "raised" else ToolError)(f"bad key {secret}")
        return {"nested": {secret: [f"<{secret}>"]}, "large": "x" * 300_000 + secret}.get(how, "nothing")

    @check(answer=True)
    def chatty():
        return V.allow(f"asked with {os.environ['TOKEN']}")

    ways = ["nested", "large", "raised", "refused", "crashed", "printed"]
    agent = keeping([ToolCall("leak", {"how": how}) for how in ways], tools=[leak, chatty])
    async with Runtime() as rt:
        said = told(await rt.run(agent, "go", session="s"))
        log = await everything(rt, "s")
        assert holders(MASK) and not holders(CANARY)

    terminal = "".join(capfd.readouterr())
    assert said[0] == json.dumps({MASK: [f"<{MASK}>"]}, separators=(",", ":"))
    assert all(MASK in text for text in said[:5])
    assert f"printed {MASK}" in terminal and f"RuntimeError: bad key {MASK}" in terminal
    assert CANARY not in log + terminal and not holders(CANARY)


def test_a_secret_is_in_no_receipt_that_a_killed_runtime_leaves(scripts, ledger):
    scripts.write("run.py", """
        import os, time
        from pathlib import Path
        from logos import Agent, Call, ToolCall, tool
        from logos.testing import Script

        @tool(isolation="process")
        def rotate(call: Call) -> str:
            call.save("was " + os.environ["TOKEN"])
            Path("ledger").write_text("began")
            while not Path("go").exists():
                time.sleep(0.005)
            return "is " + os.environ["TOKEN"]

        Agent(model=Script(ToolCall("rotate")), tools=[rotate], secrets=["TOKEN"]).run("go")
    """)  # fmt: skip
    runtime = scripts.start("run.py")
    until(lambda: ledger.lines)
    rest = family(runtime.pid)
    runtime.kill()
    scripts.write("go", "")

    try:
        (receipt,) = until(lambda: holders(f"is {MASK}"))
    finally:
        kill(*rest)

    assert "receipts" in receipt.parts and receipt in holders(f"was {MASK}") and not holders(CANARY)


async def test_a_secret_split_over_chunks_anywhere_is_in_no_stream(rt):
    text = f"a {CANARY}{CANARY} canary-7 b {CANARY[:-1]}"

    async def talker(messages, call):
        for size in range(1, len(text)):
            for at in range(0, len(text), size):
                call.stream(text[at : at + size])
            call.stream("\n")
        call.stream(text)
        return text

    result, stream = await streamed(rt, keeping(model=talker))

    assert set(stream.splitlines()) == {result.output} == {text.replace(CANARY, MASK)}


async def test_secrets_that_overlap_are_each_hidden_whole(rt, monkeypatch):
    for name, value in {"SHORT": "secret", "LONG": "secret-and-more", "TWICE": "abcabc"}.items():
        monkeypatch.setenv(name, value)

    @tool(effect="read")
    async def talk(call: Call):
        for chunk in ("secret", "-and-more ", "abcabc", " secret"):
            call.stream(chunk)
        raise ToolError("the password is secret")

    result, stream = await streamed(rt, keeping(ToolCall("talk"), tools=[talk], secrets=["SHORT", "LONG", "TWICE"]))

    assert stream == "[secret:LONG] [secret:TWICE] [secret:SHORT]"
    assert told(result) == ["the password is [secret:SHORT]"]


async def test_the_text_of_a_reply_that_is_cut_short_holds_no_part_of_a_secret(rt, ledger):
    async def talker(messages, call):
        call.stream(f"one {CANARY} two {CANARY[:12]}")
        ledger.add("streamed")
        await asyncio.Event().wait()

    await rt.start(keeping(model=talker), "go", session="s")
    await eventually(lambda: ledger.lines)
    await rt.cancel("s")

    log = await everything(rt, "s")
    assert f"one {MASK} two " in log and CANARY[:6] not in log


async def test_a_secret_is_hidden_in_its_everyday_spellings_and_an_inverse_gets_each_back(rt, monkeypatch):
    secret = 'p@ss/wörd "9"\\\n'
    monkeypatch.setenv("TOKEN", secret)
    spellings = [json.dumps(secret), repr(secret), quote(secret), quote(secret, safe=""), secret.strip()]
    binary = b"\xff" + secret.encode()
    restored = []

    @tool
    async def dump(call: Call):
        call.save([*spellings, binary])
        return [*spellings, binary]

    @dump.undo
    async def _(saved):
        restored.extend(saved)

    *texts, blob = json.loads(told(await rt.run(keeping(ToolCall("dump"), tools=[dump]), "go", session="s"))[0])
    await rt.undo("s")

    assert all(text.strip("'\"").startswith("[secret:TOKEN") and "ss" not in text for text in texts)
    assert base64.b64decode(blob["base64"]) == b"\xff" + MASK.encode()
    assert restored == [*spellings, {"base64": base64.b64encode(binary).decode()}]


async def test_a_secret_that_a_person_types_is_hidden_too(rt):
    async def parrot(messages):
        if messages[-1].role == "user" and len(messages) == 2:
            return Reply(calls=[ToolCall("ask_user", {"question": "And?"})])
        return " ".join(message.text for message in messages if message.text)

    agent = keeping(model=parrot, instructions=f"Use {CANARY}.", tools=["ask_user"])
    await rt.run(agent, f"Try {CANARY}.", session="s", vars={"key": CANARY})
    await rt.emit("s", "key.found", {"key": CANARY})
    await rt.send("s", f"Or {CANARY}.")

    result = await outcome(rt.answer("s", f"Yes, {CANARY}."))

    assert result.output.count(MASK) == 4 and CANARY not in await everything(rt, "s")


async def test_a_masked_file_is_never_written_back_and_undo_restores_the_real_one(rt, tmp_path):
    env = tmp_path / "settings"
    env.write_text(original := f"TOKEN={CANARY}\nDEBUG=0\n")
    steps = [
        ToolCall("read_file", {"path": "settings"}),
        ToolCall("write_file", {"path": "settings", "text": f"TOKEN={MASK}\nDEBUG=1\n"}),
        ToolCall("edit_file", {"path": "settings", "old": "DEBUG=0", "new": "DEBUG=[secret:OTHER]"}),
    ]

    read, refusal, _ = told(await rt.run(keeping(*steps, tools=["files"]), "go", session="s"))

    assert MASK in read and refusal.startswith(f"The call was denied. {MASK} only stands for a secret")
    assert env.read_text() == f"TOKEN={CANARY}\nDEBUG=[secret:OTHER]\n"
    assert (await rt.undo("s")).status == "undone" and env.read_text() == original
    assert CANARY not in await everything(rt, "s")


async def test_a_secret_too_short_to_hide_is_refused_without_showing_it(rt, monkeypatch):
    monkeypatch.setenv("TOKEN", "1234")

    with pytest.raises(UsageError, match=r"^The secret TOKEN is too short to hide: it needs 6 characters or more.$"):
        await rt.run(keeping(model=Script()), "go")


async def test_the_keys_that_logos_uses_are_hidden_without_being_named_and_a_shell_does_not_get_them(monkeypatch):
    names = {
        *(name for provider in PROVIDERS.values() for name in provider.keys),
        "HF_TOKEN",
        "OWN_VARIABLE",
        "IN_HEADER",
    }
    given = {name: f"made-up-{number}-key" for number, name in enumerate(names)} | {
        "LOGOS_TOKENS": "ada:admin:made-up-token-of-ada,\nmax:reader:made-up-token-of-max",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20made-up-otel-1,team=made-up-otel-2",
        "LOGOS_LOG": "postgresql://ada:made-up%2Fpassword@db.invalid/logos",
        "COPY": "also made-up-token-of-ada",
    }
    for name, value in (given | {"ORDINARY": "kept"}).items():
        monkeypatch.setenv(name, value)
    bare = "made-up/password made-up-otel-1 made-up-for-a-plugin made-up-written-out"
    Path("notes.txt").write_text("\n".join([*given.values(), bare]))
    steps = [
        ToolCall("read_file", {"path": "notes.txt"}),
        ToolCall("shell", {"command": "env"}),
        ToolCall("shell", {"command": "cat notes.txt"}),
    ]
    settings = {"extra_headers": {"x-a": "${IN_HEADER}", "x-b": "Bearer made-up-written-out"}}
    unused = Plugin(
        "openai-chat:m", api_key_env="OWN_VARIABLE", base_url="http://model.invalid/v1", window=8000, settings=settings
    )
    shell = Plugin("shell", approval=False, env={"GH_TOKEN": "made-up-for-a-plugin"}, output_bytes=10**6)
    agent = Agent(model=[reporting(*steps), unused], tools=["files", shell])

    async with Runtime(".logos/log.db") as rt:
        read, env, _ = told(await rt.run(agent, f"Is {given['HF_TOKEN']} mine?", session="s"))
        assert "made-up" not in await everything(rt, "s") and not holders("made-up")

    assert "ada:admin:[secret:LOGOS_TOKENS]," in read and "[secret:OWN_VARIABLE]" in read
    inherited = {line.partition("=")[0] for line in env.split("\n")}
    assert inherited.isdisjoint(given) and inherited >= {"ORDINARY", "GH_TOKEN"}


async def test_the_passwords_of_the_log_and_the_bus_are_hidden_however_they_were_given(database, nats, monkeypatch):
    log = f"{database}{'&' if '?' in database else '?'}password=made-up-for-the-log"
    bus = nats.url.replace("://", "://made-up-for-the-bus@")
    monkeypatch.setenv("DATABASE_URL", log)
    Path("notes.txt").write_text(f"{log} {bus}")
    step = ToolCall("shell", {"command": "cat notes.txt; echo ${DATABASE_URL-unset}"})

    async with Runtime(log, bus=bus) as rt:
        [said] = told(await rt.run(Agent(model=reporting(step), tools=[Plugin("shell", approval=False)]), "go"))

    assert "password=[secret:LOGOS_LOG] nats://[secret:LOGOS_BUS]@" in said and "unset" in said


def test_a_password_that_is_an_ordinary_word_is_hidden_only_in_its_address():
    secrets = Secrets(Keys("postgresql://postgres:postgres@db/logos", "nats://token@bus:4222").beside({}, []))

    hidden = secrets.redact("postgres takes a token at postgresql://postgres:postgres@db or nats://token@bus")

    assert hidden == "postgres takes a token at postgresql:[secret:LOGOS_LOG]db or nats:[secret:LOGOS_BUS]bus"


async def test_a_stand_in_for_a_key_garbles_nothing_and_no_key_changes_an_agents_version(monkeypatch):
    text, versions = "x marks ollama, EMPTY, not-needed and 123456.", set()
    Path("notes.txt").write_text(text)
    agent = Agent(model=reporting(ToolCall("read_file", {"path": "notes.txt"})), tools=["files"], instructions=text)

    for key in ("", "x", "ollama", "EMPTY", "not-needed", "123456", "made-up-1-key"):
        monkeypatch.setenv("OLLAMA_API_KEY", key)
        async with TestRuntime() as rt:
            assert told(await rt.run(agent, "go", session="s")) == [text]
            versions |= {event.data["version"] for event in await events(rt, "s") if "version" in event.data}

    assert len(versions) == 1


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_a_credential_in_a_plugins_options_reaches_the_plugin_and_not_the_log(scripts, isolation):
    scripts.write(
        "db.py",
        """
        from logos import tool

        def plugin(**options):
            @tool(effect="read")
            def settings() -> list:
                return [options, repr(options)[::-1]]

            return [settings]
        """,
    )
    options = {
        "dsn": "postgresql://ada:Hx81-p%40ss-one@db/shop?sslmode=require",
        "mirrors": ["host=db password=Hx82-pass-two user=ada", "Server=db;Pwd=Hx83-pass-three;"],
        "bank": {"api_key": "Hx84-key-four", "url": "https://bank.test:8443/v1/a@b", "key": "order"},
        "more": ["--token", "Hx85-token-five", "https://Hx86-token-six@h/?api_key=Hx87-key-seven&page=2"],
        "headers": {"X-API-Key": "Hx88-key-eight", "Accept": "text/plain"},
        "others": ["postgres://u:Hx89/nine@h", "DB_PASSWORD = Hx80-pass-ten", "password='Hx8a and more' x=1"],
        "awkward": ["redis://u:%40Hx8c-thirteen@h", "amqp://u:at@Hx8d-fourteen@h/v", "password=?Hx8e-fifteen"],
        "tokens": {"live": "Hx8b-token-twelve"},
        "template": "${HOME} stays",
        "token": "wrapped-bitcoin",
        "query": "SELECT 1 WHERE password=:p",
    }
    model = Script([ToolCall("settings", {})], "Done.")
    async with Runtime() as rt:
        await rt.run(Agent(model=model, tools=[Plugin("db.py", isolation=isolation, **options)]), "Go", session="s")
        exported = "".join([page async for page in rt.history.export()])
        [result] = [e for e in await events(rt, "s", "call.finished") if e.data["kind"] == "tool"]

    assert result.content["value"][1][::-1] == repr(options)
    assert "Hx8" not in exported and "@db/shop?sslmode=require" in exported and "bank.test:8443/v1/a@b" in exported
    assert exported.count("wrapped-bitcoin") == exported.count("password=:p") == 2  # In the agent, and in the result.


def test_without_the_credential_of_its_plugin_a_session_says_where_to_put_it(scripts, cli, monkeypatch):
    scripts.write(
        "db.py",
        """
        from logos import tool

        def plugin(token):
            @tool(approval=True)
            def size() -> int:
                return len(token)

            return [size]
        """,
    )
    model = Script([ToolCall("size", {})], "Done.")
    Agent(model=model, tools=[Plugin("db.py", token=CANARY[::-1])]).run("Go", session="s")

    assert "LOGOS_PLUGIN_DB_TOKEN" in (lacking := cli("approve", "s")).stdout + lacking.stderr
    monkeypatch.setenv("LOGOS_PLUGIN_DB_TOKEN", CANARY[::-1])
    cli("resume", "s")
    assert str(len(CANARY)) in cli("show", "s").stdout.rpartition("size")[2]


async def test_what_a_plugin_offers_follows_its_credential_and_adding_one_never_loses_that(scripts, monkeypatch):
    scripts.write(
        "db.py",
        """
        from logos import tool

        def plugin(token):
            return [tool(lambda: 1, name=token.partition("-")[0], effect="read")]
        """,
    )
    async with Runtime() as rt:
        for role in ("reader", "admin"):
            agent = Agent(
                model=Script([ToolCall(role, {})], "Done."), tools=[Plugin("db.py", token=f"{role}-4f9a7c1e")]
            )
            await rt.run(agent, "Go", session=role)
            assert [e.data["status"] for e in await events(rt, role, "call.finished")] == ["ok"] * 3

        bare, plugin = Agent("bare", model=Script("Done.")), Plugin("db.py", token="admin-4f9a7c1e")
        with pytest.raises(UsageError, match="LOGOS_PLUGIN_DB_TOKEN"):
            await rt.add_plugin(bare, plugin)
        monkeypatch.setenv("LOGOS_PLUGIN_DB_TOKEN", "admin-4f9a7c1e")
        assert await rt.add_plugin(bare, plugin) == "db"
