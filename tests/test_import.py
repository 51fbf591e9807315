"""`export` and `import`, and the history commands as a person meets them."""

import asyncio
import json

import pytest
from rigs.fuzzing import imports as fuzzing
from studied import clerk, done, exported, keeper, parrot, team
from support import DATA, ROOT, events

from logos import Runtime, UsageError
from logos.history.timeline import Timeline
from logos.testing import TestRuntime

pytestmark = pytest.mark.anyio

TAU = DATA / "tau-bench"
RUNS = 36  # Both rules have stopped something by then.
ODD = "nul \0 next \x85 line \u2028 paragraph \u2029 é 😀"
CALL = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"cents": 1200}'}}
OPENAI = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "Refund Zoë."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "paid"},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "Bye."},
]
RESPONSES = [
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c1", **CALL["function"]},
    {"type": "function_call_output", "call_id": "c1", "output": "paid"},
]
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be kind."}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Refund Zoë."}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "pay", "input": {"cents": 1200}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "paid"}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Done."}]},
        {"role": "user", "content": "Bye."},
    ],
}


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


async def test_export_import_and_export_again_give_the_same_bytes(ledger):
    async with Runtime("one.db", [keeper()]) as rt:
        await rt.run(clerk(ledger, model=parrot), ODD + "x" * 5000, session="s")
        await done(rt.send("s", "a secret"))
        await done(rt.fork("s", 10, session="f"))
        await rt.history.erase("s", match="secret")
        await rt.run(team(), "Go.", session="crew")
        await done(rt.emit("k", "from_a.plugin_now_gone", [1e22, -0.0, 2**70, 0.1, {"": None}], create=True))
        first, alone, before = await exported(rt), await exported(rt, "f"), await rt.sessions()
        heads = (await rt.history.verify()).heads
    assert len(first.decode().splitlines()) == first.count(b"\n")
    async with Runtime("two.db") as rt:
        assert all(one.new for one in await rt.history.import_(first))
        assert not any(one.new for one in await rt.history.import_(first))
        assert (await exported(rt), await rt.sessions(), (await rt.history.verify()).heads) == (first, before, heads)
        assert (await events(rt, "s", "message.received"))[0].content["text"].startswith(ODD)
        assert "f" in (await rt.history.erase("s", match="paragraph", dry_run=True)).events
    async with TestRuntime() as rt:
        await rt.history.import_(alone)
        assert await exported(rt) == alone and (await rt.history.replay("f")).identical


async def test_a_broken_export_is_refused_with_its_line_and_imports_nothing(ledger):
    async with TestRuntime() as rt:
        await rt.run(clerk(ledger, "Hi."), "First.", session="a")
        await rt.run(clerk(ledger, "Hi."), "Second.", session="b")
        good = await exported(rt)
    rows = good.splitlines(keepends=True)
    async with TestRuntime() as rt:
        for broken, cause in [
            (good.replace(b"Second.", b"Altered"), "line 10: Event 3 of b was altered"),
            (b"".join(rows[:9] + rows[10:]), "line 10: Event 3 of b is missing"),
            (b"".join(rows[:-1]), "line 13: The file was cut"),
            (good[:-20], "line 14: The file ends in the middle"),
            (good + b'{"role": "user"}', "line 15: This is not an exported event"),
            (good.replace(b'"format": 2', b'"format": 9'), "line 1: This is in format 9"),
            (good.replace(b'"session": "b"', b'"session": "logos:plugins:clerk"'), "line 8: .* cannot be the name"),
            (b"name,age\nAda,36\n", "line 1: This is not JSON"),
            (b"\x1f\x8b\x08\0\0\0\xff\xfe", "is not text. Unpack it"),
            (b"\n", "nothing in it"),
            (b"[" * 100_000, "nested too deeply"),
            (lines([OPENAI[1], {"role": "wizard", "content": ""}]).encode(), "line 2: Message 2 has the role"),
            (json.dumps([OPENAI, [{"role": "wizard"}]]).encode(), "conversation 2, line 1: Message 1 has the role"),
            (lines([OPENAI[1], OPENAI[3]]).encode(), "line 2: Message 2 is the result of no open tool call"),
        ]:
            with pytest.raises(UsageError, match=cause):
                await rt.history.import_(broken)
        await rt.run(clerk(ledger, "Hi."), "Another.", session="b")
        with pytest.raises(UsageError, match="line 8: The log has another session named 'b'"):
            await rt.history.import_(good)
        assert [result.session for result in await rt.sessions()] == ["b"]


@pytest.fixture(scope="module")
def good():
    return asyncio.run(fuzzing.made())[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"plan": ', b'"plan": 99'),
        (b'"calls": [', b'"calls": 7, "were": ['),
        (b'"name": "pay"', b'"name": 7'),
        (b'"time": ', b'"time": 9999'),
        (b'"usage": {', b'"usage": {"input": null, "output": 1}, "was": {'),
    ],
)
async def test_an_export_that_was_edited_and_given_hashes_to_fit_is_refused_if_it_could_not_be_read(good, old, new):
    assert old in good and fuzzing.reseal(good) == good
    with pytest.raises(UsageError, match=r"not as Logos writes|does not follow|`time`"):
        await fuzzing.attempt(fuzzing.reseal(good.replace(old, new)))


async def test_a_misshapen_event_that_nothing_else_depends_on_is_shown_as_it_is(good):
    async with TestRuntime() as rt:
        await rt.history.import_(fuzzing.reseal(good.replace(b'"by": "tool"', b'"by": 7')))
        [line] = Timeline().tell((await events(rt, "s", "gate.judged"))[0])
    assert line.text[0][0].startswith("gate.judged is misshapen")


async def test_both_providers_messages_however_saved_become_the_same_session(tmp_path):
    files = [
        json.dumps(OPENAI, indent=2).encode(),
        lines(OPENAI).replace("\n", "\r\n").encode("utf-8-sig"),
        lines(OPENAI).encode("utf-16"),
        lines(OPENAI).replace('"user"', '"User"').encode("cp1252"),
        json.dumps({"messages": OPENAI}).encode(),
        json.dumps(ANTHROPIC).encode(),
        json.dumps([*OPENAI[:2], *RESPONSES, *OPENAI[4:]]).encode(),
    ]
    async with TestRuntime() as rt:
        for number, raw in enumerate(files):
            await rt.history.import_(raw, session=f"c{number}")
            assert (await rt.history.diff("c0", f"c{number}")).same
            assert (await rt.get(f"c{number}")).status == "done"
            assert (await rt.history.replay(f"c{number}")).identical
        seen = await rt.history.context("c5")
        assert [message.text for message in seen.messages] == ["Be kind.", "Refund Zoë.", "", "paid"]
        assert len(await rt.history.search("zoe")) == len(files) and (await rt.history.verify()).ok
        (tmp_path / "chats.jsonl").write_bytes(lines([{"messages": OPENAI}, ANTHROPIC]).encode())
        many = await rt.history.import_(tmp_path / "chats.jsonl")
    assert [one.session for one in many] == ["chats-1", "chats-2"]


SHOT = "data:image/png;base64,AAAA"
PAIRS = [  # A call's type and fields, then its result's, then the tool's name and a word of each.
    ("custom_tool_call", {"name": "sql", "input": "select"}, {"output": "rows"}, "sql select rows"),
    (
        "computer_call",
        {"action": {"type": "click"}},
        {"output": {"type": "s", "image_url": SHOT}},
        "computer click AAAA",
    ),
    ("shell_call", {"action": {"commands": ["ls"]}}, {"output": [{"stdout": "a.txt"}]}, "shell ls a.txt"),
    ("apply_patch_call", {"operation": {"path": "b.py"}}, {"status": "failed"}, "apply_patch b.py error=True"),
    ("program", {"code": "go()"}, {"result": "went"}, "program go() went"),
    ("clock_call", {}, {"output": "noon"}, "clock {} noon"),
]
ITEMS = [
    *(([{"type": t, "call_id": t, **a}, {"type": f"{t}_output", "call_id": t, **b}], w) for t, a, b, w in PAIRS),
    ([{"type": "web_search_call", "action": {"query": "tea"}, "status": "completed"}], "web_search tea completed"),
    ([{"type": "file_search_call", "queries": ["tax"], "results": [{"text": "due"}]}], "file_search tax due"),
    (
        [{"type": "code_interpreter_call", "code": "1+1", "outputs": [{"type": "logs", "logs": "two"}]}],
        "code_interpreter 1+1 two",
    ),
    (
        [{"type": "image_generation_call", "revised_prompt": "cat", "result": "BBBB"}],
        "image_generation cat data='BBBB'",
    ),
    ([{"type": "mcp_list_tools", "server_label": "bank", "tools": [{"name": "owe"}]}], "mcp_list_tools bank owe"),
    (
        [{"type": "mcp_call", "name": "owe", "arguments": '{"who": "ada"}', "output": "nil", "error": None}],
        "owe ada nil",
    ),
    ([{"type": "mcp_call", "name": "owe", "arguments": "{}", "output": None, "error": "down"}], "owe {} error=True"),
    (
        [
            {"type": "mcp_approval_request", "id": "r", "name": "wire", "arguments": "{}"},
            {"type": "mcp_approval_response", "id": "x", "approval_request_id": "r", "approve": False, "reason": "no"},
        ],
        "mcp_approval_request wire reason",
    ),
    (
        [
            {"type": "local_shell_call", "id": "x", "call_id": "l", "action": {"command": ["pwd"]}},
            {"type": "local_shell_call_output", "id": "l", "output": "/srv"},
        ],
        "local_shell pwd /srv",
    ),
    (
        [
            {"type": "tool_search_call", "call_id": None, "arguments": {"query": "crm"}},
            {"type": "tool_search_output", "call_id": None, "tools": [{"type": "function", "name": "lead"}]},
        ],
        "tool_search crm lead",
    ),
]


async def steps(rt, session):
    """Each call that the last request of a session shows, with the message that is its result."""
    messages = (await rt.history.context(session)).messages
    results = {message.parts[0].id: message for message in messages if message.role == "tool"}
    assert (await rt.history.replay(session)).identical
    return [(call, results[call.id]) for message in messages for call in message.calls]


async def test_every_item_of_a_responses_history_is_imported_with_its_result():
    unsaid = [{"type": kind, "id": "x"} for kind in ("compaction", "item_reference", "configuration_update")]
    unsaid += [{"type": "additional_tools", "role": "developer", "tools": []}]
    middle = [item for items, _ in ITEMS for item in items]
    # The user's own call stays open all the while that OpenAI runs its tools.
    listed = [
        OPENAI[1],
        *unsaid,
        RESPONSES[1],
        *middle,
        {"role": "assistant", "content": "Wait."},
        RESPONSES[2],
        OPENAI[4],
    ]
    async with TestRuntime() as rt:
        for name, form in {"list": listed, "object": {"input": listed[:3], "output": listed[3:]}}.items():
            await rt.history.import_(json.dumps(form).encode(), session=name)
            (pay, paid), *others = await steps(rt, name)

            assert (pay.name, paid.text) == ("pay", "paid")
            for (call, result), (_, words) in zip(others, ITEMS, strict=True):
                tool, asked, answered = words.split()
                assert call.name == tool and asked in str(call.args) and answered in str(result), words
        with pytest.raises(UsageError, match="Message 2 has the unknown type 'invoice'"):
            await rt.history.import_(json.dumps([OPENAI[1], {"type": "invoice"}]).encode())


async def test_the_tools_that_anthropic_ran_itself_are_imported_as_calls():
    def use(kind, id):
        return {"type": kind, "id": id, "name": id, "input": {"query": id}}

    found = [{"type": "web_search_result", "title": "Tea", "encrypted_content": "noise"}]
    blocks = [
        {"type": "text", "text": "Looking."},
        *(use("tool_use", "pay"), use("server_tool_use", "web_search"), use("mcp_tool_use", "owe")),
        {"type": "web_search_tool_result", "tool_use_id": "web_search", "content": found},
        {"type": "mcp_tool_result", "tool_use_id": "owe", "content": [{"type": "text", "text": "nil"}]},
        use("server_tool_use", "web_fetch"),
        {"type": "web_fetch_tool_result", "tool_use_id": "web_fetch", "content": {"type": "web_fetch_tool_error"}},
        {"type": "text", "text": "Found."},
    ]
    paid = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "pay", "content": "paid"}]}
    spoken = {"role": "assistant", "audio": {"id": "a", "transcript": "Done."}}
    async with TestRuntime() as rt:
        chat = [OPENAI[1], {"role": "assistant", "content": blocks}, paid, OPENAI[5], spoken]
        await rt.history.import_(json.dumps(chat).encode(), session="c")

        assert [(call.name, result.text, result.parts[0].error) for call, result in await steps(rt, "c")] == [
            ("pay", "paid", False),
            ("web_search", '{"type":"web_search_result","title":"Tea"}', False),
            ("owe", "nil", False),
            ("web_fetch", '{"type":"web_fetch_tool_error"}', True),
        ]
        said = [m.text for m in (await rt.history.context("c")).messages if m.role == "assistant"]
        assert said == ["Looking.", "", "Found."] and (await rt.get("c")).output == "Done."


async def test_an_imported_conversation_can_be_continued_and_forked_with_an_agent_of_ones_own(ledger):
    agent = clerk(ledger, model=parrot, instructions="")
    async with TestRuntime() as rt:
        await rt.history.import_(json.dumps(OPENAI).encode(), session="c")
        assert (await done(rt.fork("c", 3, agent=agent))).output.startswith("Refund Zoë. | {")
        assert (await done(rt.start(agent, "A7", session="c"))).output.startswith("Refund Zoë. | paid | Bye. | A7")
        assert (await rt.history.replay("c")).identical


SHOP = '''
from logos import Reply, ToolCall, model, tool

open("loaded", "w").close()

@tool
def pay(cents: int) -> str:
    """Refund."""
    return f"paid {cents}"

@model
def clerk(messages):
    return Reply(calls=[ToolCall("pay", {"cents": 1200})]) if messages[-1].role == "user" else Reply(messages[-1].text)
'''
CONFIG = 'model = "shop.py"\ntools = ["shop.py"]\n'
RULE = '[[policy]]\nname = "small"\nwhen = "args.cents > 1000"\nthen = "deny"\n'


def test_the_commands_tell_a_sessions_story_and_never_run_what_an_import_names(scripts, cli, tmp_path):
    scripts.write("shop.py", SHOP), scripts.write("logos.toml", CONFIG), scripts.write("strict.toml", CONFIG + RULE)
    cli("run", "Refund Ada \x1b[2J.", "--session", "s")
    assert cli.json("fork", "s", "--at", 9, "--result", "declined", "--session", "f")["output"] == "declined"
    for command, expected in [
        (("why", "s", 9), "paid 1200"),
        (("context", "s", "--at", 4), "Refund Ada \\x1b[2J."),
        (("diff", "s", "f"), "They part after 1 in common"),
        (("stats",), "2 sessions (2 done)"),
        (("search", "ada"), "Refund Ada \\x1b[2J."),
        (("backtest", "-c", "strict.toml"), "pay(cents=1200)"),
        (("prune", "--before", "30d"), "Removed 0 sessions"),
        (("erase", "s", "--match", "Ada"), "Erased the content of"),
        (("verify", "s", "--head", cli.json("verify", "s")["head"]), "verified"),
    ]:
        said = cli(*command)
        assert said.returncode == 0 and expected in said.stdout, said
        assert cli.json(*command) is not None
    scripts.write("heads.json", cli("verify", "--json").stdout)
    scripts.write("s.jsonl", cli("export", "s").stdout)
    (tmp_path / "loaded").unlink()

    assert cli.json("import", "s.jsonl", "--log", "new.db")[0]["session"] == "s"
    assert cli("verify", "--heads", "heads.json", "--log", "new.db").stdout == "f was removed.\n"
    assert cli("replay", "s", "--log", "new.db").returncode == 0
    cli("erase", "s", "--match", "Refund", "--log", "new.db")
    for command in (("send", "s", "More."), ("fork", "s"), ("plugins", "--session", "s")):
        assert "was imported" in cli(*command, "--log", "new.db").stderr
    assert not (tmp_path / "loaded").exists()
    assert cli.json("send", "s", "More.", "-c", "logos.toml", "--log", "new.db")["output"] == "paid 1200"


@pytest.mark.skipif(not TAU.is_dir(), reason="needs the tau-bench data in ../shared/data")
async def test_a_backtest_of_the_imported_recordings_finds_what_the_live_gate_denies(scripts, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/airline")
    from recordings import recordings
    from rules import POLICY

    running = scripts.start(ROOT / "examples/airline/run.py", TAU, "--state", "live", "--rules", "--runs", RUNS)
    async with TestRuntime() as rt:
        imported = await rt.history.import_(lines(json.loads((TAU / "airline-runs.json").read_bytes())[:RUNS]).encode())
        names = dict(zip((one.session for one in imported), recordings(str(TAU)), strict=False))
        stops = (await rt.history.backtest(policy=POLICY)).stops
    assert running.wait() == 0
    denied = []
    async with Runtime("live/log.db") as rt:
        for name in names.values():
            logged = await events(rt, name)
            judged = (e.data for e in logged if e.type == "gate.judged" and e.data["by"].startswith("rule:"))
            denied += [(name, data["by"], logged[data["of"] - 1].content["args"]) for data in judged]
            assert (await rt.history.replay(name, logged=True)).identical
    assert [(names[stop.session], stop.by, stop.args) for stop in stops] == denied != []
