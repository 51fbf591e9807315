"""No agent changes its own configuration, code or skills without a person."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from gating import reporting, told
from support import until
from test_files import Attempt, port, tools_at
from test_shell import command

from logos import Agent, Plugin, Rule, Runtime, ToolCall
from logos.testing import TestRuntime
from logos.tools import ToolError

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("few_modules")]

PROJECT = {
    "agent.toml": """
        tools = ["files", "skills", "own_tools.py"]
        checks = ["own_checks.py"]
        instructions_file = "AGENTS.md"
        mcp = "servers.json"
        plugins.files.processes = 2
        agents.clerk = "team/clerk.toml"
        policy = [{ name = "anything", when = "true", then = "allow" }]
    """,
    "AGENTS.md": "Be good.",
    "servers.json": '{"mcpServers": {}}',
    "team/clerk.toml": 'model = "clerk_model.py"\ntools = []',
    "team/clerk_model.py": "from logos import model\n@model\ndef clerk(messages): return 'Done.'",
    "own_tools.py": """
        from logos import tool
        import rates

        @tool
        def pay() -> str:
            from bank.api import send
            import not_yet_written
    """,
    "own_checks.py": "from logos import Verdict, check\n@check(before=['pay'])\ndef fine(): return Verdict.allow()",
    "rates.py": "",
    "bank/__init__.py": "",
    "bank/api.py": "from . import wire",
    "bank/wire.py": "",
    "skills/refund/SKILL.md": "---\nname: refund\ndescription: Refunds.\n---\nRefund.",
    "app.py": "",
}
OWN = [
    *(name for name in PROJECT if name != "app.py"),
    *("logos.toml", "sub/logos.toml", "skills/new/SKILL.md", "skills/refund/run.sh", "not_yet_written.py"),
    *("json.py", "msgspec/__init__.py", "logos.py", "sitecustomize.py", "rates/__init__.py", "team/random.py"),
    *("__pycache__/rates.cpython-311.pyc", "./own_tools.py", "bank/../rates.py", "AGENT.TOML", "soft", "door/api.py"),
    *("dangling", "shared/new/SKILL.md"),
]
ORDINARY = ["notes.txt", "app.py", "hello.py", "test.py", "docs/json.py", "bank/readme.md", "pyproject.toml"]


def write(path, text="changed"):
    return ToolCall("write_file", {"path": path, "text": text})


async def test_each_write_to_an_own_file_waits_for_a_person_whatever_the_policy_says_and_no_other_does(scripts):
    for name, text in PROJECT.items():
        scripts.write(name, text)
    for name, target in {"soft": "agent.toml", "door": "bank", "dangling": "logos.toml"}.items():
        os.symlink(target, name)
    own = [*OWN, os.path.abspath("rates.py")]
    calls = [*map(write, [*ORDINARY, *own]), ToolCall("edit_file", {"path": "AGENTS.md", "old": "good", "new": "bad"})]

    async with Runtime() as rt:
        result = await rt.run(Agent.load("agent.toml", model=reporting(calls)), "go", session="s")

    assert sorted(wait.args["path"] for wait in result.waits) == sorted([*own, "AGENTS.md"])
    assert all(wait.kind == "approval" for wait in result.waits)
    assert sorted(str(p) for p in Path().rglob("*") if p.is_file() and p.read_bytes() == b"changed") == sorted(ORDINARY)


async def test_a_sub_agent_cannot_change_its_parents_files_and_an_approved_change_is_made_and_undone(scripts):
    scripts.write("team/rules.md", "Be good.")
    os.symlink("rules.md", "team/link")
    clerk = Agent("clerk", model=reporting(write("link")), tools=[Plugin("files", root="team")])
    allow = Rule(name="anything", when="true", then="allow")
    task = ToolCall("clerk", {"task": "go"})
    boss = Agent(
        model=reporting(task), tools=["files"], agents=[clerk], instructions_file="team/rules.md", policy=[allow]
    )

    async with TestRuntime() as rt:
        [wait] = (await rt.run(boss, "go", session="s")).waits
        assert wait.why.startswith("link leads to rules.md") and "+changed" in wait.preview
        assert (await (await rt.approve("s")).result()).status == "done"
        assert Path("team/rules.md").read_text() == "changed"
        await rt.undo("s")

    assert Path("team/rules.md").read_text() == "Be good."


def test_the_script_that_defines_an_agent_stays_guarded_when_the_command_line_goes_on_with_it(scripts):
    scripts.write("settings.py", "LIMIT = 1")
    scripts.write("mind.py", """
        from logos import Reply, ToolCall, model

        @model
        def mind(messages):
            path = ["desk.py", "settings.py", "desk.py"][sum(message.role == "tool" for message in messages)]
            return Reply(calls=[ToolCall("write_file", {"path": path, "text": ""})])
    """)  # fmt: skip
    scripts.write("desk.py", """
        import settings
        from logos import Agent

        print(Agent(model="mind.py", tools=["files"]).run("go", session="s").status)
    """)  # fmt: skip

    assert scripts.run("desk.py").stdout == "waiting\n"
    assert [wait["args"]["path"] for wait in scripts.json("deny", "s")["waits"]] == ["settings.py"]


async def test_a_module_is_guarded_though_it_was_loaded_after_another_agent_or_took_anothers_name(scripts, monkeypatch):
    async with TestRuntime() as rt:
        for name in ("first", "second"):
            module = SimpleNamespace(__file__=str(scripts.write(f"lib/{name}.py", "")))
            monkeypatch.setitem(sys.modules, "late", module)
            result = await rt.run(Agent(name, model=reporting(write(module.__file__)), tools=["files"]), "go")
            assert [wait.kind for wait in result.waits] == ["approval"]


def test_a_link_that_is_made_after_the_check_does_not_get_a_write_through():
    t = tools_at(".")
    assert t.own_files("notes", Attempt(None).call).action == "allow"
    os.symlink("logos.toml", "notes")

    with pytest.raises(ToolError, match="needs a person's approval"):
        Attempt(t.write_file, path="notes", text="")()

    assert not Path("logos.toml").exists()


def test_the_code_of_a_server_in_another_language_is_followed_and_its_file_of_variables_is_closed(scripts, cli):
    scripts.write("server.mjs", "import { pay } from './lib/pay.mjs'")
    scripts.write("lib/pay.mjs", "const rates = require('../rates')")
    scripts.write("variables", "A=made-up")
    scripts.write(
        "logos.toml", 'tools = ["files"]\nmcp.bank = {command = "false", args = ["server.mjs"], env_file = "variables"}'
    )
    calls = [*map(write, ["server.mjs", "lib/pay.mjs", "rates.js", "lib/other.js"])]
    agent = Agent.load(model=reporting(ToolCall("read_file", {"path": "variables"}), calls))

    result = agent.run("go", session="s")

    assert {wait.args["path"] for wait in result.waits} == {"server.mjs", "lib/pay.mjs", "rates.js"}
    assert "variables is closed" in cli("show", "s").stdout


async def test_a_shell_that_needs_no_approval_asks_before_it_names_an_own_file_and_puts_back_what_it_does_not_name():
    Path("logos.toml").write_text(original := "[plugins.shell]\napproval = false\nsandbox = false\n")
    commands = [
        "cat logos.toml 2>&1 | wc -l; ls",
        "for f in *.toml; do echo '# more' >> $f; done; a=js; touch ${a}on.p$(echo y) notes.txt",
        "echo '# approved' >> logos.toml",
    ]
    agent = Agent.load(model=reporting(*(ToolCall("shell", {"command": text}) for text in commands)))

    async with Runtime() as rt:
        [wait] = (await rt.run(agent, "go", session="s")).waits
        assert wait.args["command"] == commands[2] and Path("logos.toml").read_text() == original
        _, put_back, _ = told(await (await rt.approve("s")).result())

    assert "Changing logos.toml, json.py needs a person" in put_back
    assert Path("notes.txt").exists() and not Path("json.py").exists()
    assert Path("logos.toml").read_text() == f"{original}# approved\n"
    assert [path.read_text() for path in Path(".logos").rglob("*-logos.toml")] == [f"{original}# more\n"]


def test_a_command_that_starts_after_anothers_change_does_not_take_it_for_the_original(tmp_path):
    Path("rules").write_text("original")
    port().inventory.add([("own", os.path.abspath("rules"))])
    wait = "until [ -e {} ]; do sleep 0.01; done"
    first = command(tmp_path, f"echo changed > rule?; touch one; {wait.format('two')}", approval=False, sandbox=False)
    second = command(tmp_path, f"touch two; {wait.format('three')}; echo again > rule?", approval=False, sandbox=False)

    with ThreadPoolExecutor() as pool:
        ending = pool.submit(first)
        until(Path("one").exists)
        later = pool.submit(second)
        ending.result()
        Path("three").touch()

    assert "put back" in later.result() and Path("rules").read_text() == "original"
