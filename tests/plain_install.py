"""What an install with no extras must do. `.ci/plain` runs this with the Python of such an install."""

import asyncio
import importlib.metadata
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from logos import *  # noqa: F403  Every public name is there.
from logos import MCP, Agent, Paging, Rule, Runtime, ToolCall, UsageError, http_app, tool
from logos.testing import Script

MAX_PACKAGES, MAX_MB = 26, 110


def cli(*words, **env):
    program = Path(sys.executable).with_name("logos")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([program, *words], env=os.environ | env, text=True, **pipes)
    assert "Traceback" not in done.stdout, done.stdout
    return done.returncode, done.stdout


def check_it_is_small():
    packages = len(list(importlib.metadata.distributions()))
    files = (path for path in Path(sysconfig.get_path("purelib")).rglob("*") if path.suffix != ".pyc")
    megabytes = sum(path.stat().st_size for path in files if path.is_file()) / 1e6
    print(f"A plain install is {packages} packages and {megabytes:.1f} MB.")
    assert packages <= MAX_PACKAGES and megabytes <= MAX_MB


@tool
def pay(cents: int) -> str:
    """Pay."""
    with open("paid", "a") as file:
        file.write(f"{cents}\n")
    return "Paid."


def check_an_agent_runs_under_its_policy():
    script = Script(ToolCall("pay", {"cents": 5}), ToolCall("pay", {"cents": 500}), "Done.")
    agent = Agent("payer", model=script, tools=[pay], policy=[Rule(name="large", when="args.cents > 100", then="deny")])
    assert agent.run("Pay.").output == "Done." and Path("paid").read_text() == "5\n"


def check_a_long_session_is_paged_by_words():
    async def talk():
        async with Runtime() as rt:
            await rt.run(Agent(model=Script(*["Noted."] * 99), context=Paging(tokens=1000)), "A diary.", session="d")
            for day in range(60):
                text = "The spare key is under the flowerpot." if day == 3 else f"Day {day} was quiet. " * 5
                await (await rt.send("d", text)).result()
            assert "context.paged" in {event.type async for event in rt.events("d")}
            return await rt.context("d", query="Where is the key?", tokens=10)

    assert [found.text for found in asyncio.run(talk())] == ["The spare key is under the flowerpot."]


def check_the_command_line_works():
    assert cli("init")[0] == 0
    assert cli("run", "Refund order A7.", "--session", "s")[0] in (0, 3)
    for words in (
        ["ls"],
        ["show", "s"],
        ["verify"],
        ["replay", "s"],
        ["stats"],
        ["export", "s"],
        ["completion", "bash"],
    ):
        assert cli(*words)[0] == 0, words
    assert "logos-harness[all] @ file:" in Path("pyproject.toml").read_text()
    assert [cli(name, "--help")[0] for name in ("serve", "mcp")] == [0, 0]
    Path("skills/a").mkdir(parents=True)
    Path("skills/a/SKILL.md").write_text("---\nname: a\ndescription: b\n---\nc")
    status, said = cli("doctor", "--tools", "files", "--tools", "shell", "--tools", "skills")
    assert status == 0 and "[openai," in said, said


def check_each_missing_extra_is_named_from_every_way_in():
    async def open_runtime(**options):
        async with Runtime(**options):
            pass

    database, bus = "postgresql://127.0.0.1:1/none", "nats://127.0.0.1:1"
    models = {"openai": "ollama:x", "anthropic": "anthropic:x", "google": "gemini:x", "local": "local"}
    in_python = {extra: lambda name=name: Agent(model=name).run("Hi.") for extra, name in models.items()}
    in_python["mcp"] = lambda: Agent(model=Script("Hi."), tools=[MCP("git", command="true")]).run("Hi.")
    in_python["server"] = lambda: http_app(None)
    in_python["pydantic-ai"] = lambda: __import__("logos.pydantic_ai")
    in_python["postgres"] = lambda: asyncio.run(open_runtime(log=database))
    in_python["nats"] = lambda: asyncio.run(open_runtime(bus=bus))
    for extra, attempt in in_python.items():
        try:
            raise AssertionError(f"Without {extra}: {attempt()}")
        except UsageError as error:
            assert f"needs logos-harness[{extra}]. Run: uv pip install" in str(error), error
    assert not cli("ls", "--json")[1].count('"session"'), "A refused run left a session."
    Path("model.py").write_text("from logos.testing import Script\nmodel = Script('Hi.')")
    Path("mcp.toml").write_text('model = "model.py"\n[mcp.git]\ncommand = "true"')
    Path("logos.toml").write_text('model = "model.py"')
    options = {"anthropic": ["--model", "anthropic:x"], "mcp": ["-c", "mcp.toml"]}
    options |= {"postgres": ["--log", database], "nats": ["--bus", bus]}
    for extra, words in options.items():
        for expected, command in ((2, ["run", "Hi."]), (1, ["doctor"])):
            status, said = cli(*command, *words)
            assert status == expected and f"needs logos-harness[{extra}]. Run: " in said, said
    for extra, command in (("server", "serve"), ("mcp", "mcp")):
        status, said = cli(command)
        assert status == 2 and f"needs logos-harness[{extra}]. Run: " in said, said
    for command in (["run", "Hi."], ["doctor"]):
        assert "needs logos-harness[otel]. Run: " in cli(*command, OTEL_EXPORTER_OTLP_ENDPOINT="http://127.0.0.1:1")[1]


def check_the_command_that_it_gives_works():
    words = ("doctor", "--model", "ollama:x", "--json")
    [problem] = (each["detail"] for each in json.loads(cli(*words)[1])["findings"] if each["status"] == "problem")
    subprocess.run(problem.partition("Run: ")[2], shell=True, check=True, capture_output=True, cwd="/")
    assert cli(*words, OLLAMA_BASE_URL="http://127.0.0.1:1/v1")[0] == 0


if __name__ == "__main__":
    home = Path.cwd()
    for name, function in [(name, value) for name, value in globals().items() if name.startswith("check_")]:
        (home / name).mkdir()
        os.chdir(home / name)
        function()
        print(name.removeprefix("check_").replace("_", " "), "ok", flush=True)
