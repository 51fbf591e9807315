"""The list of servers that another host wrote means the same here, and what does not is said."""

import json
import string
import sys
from pathlib import Path

import psutil
import pytest
from servers import listening, python, received
from support import events

from logos import MCP, Agent, Runtime, ToolCall, UsageError
from logos.testing import Script

pytestmark = pytest.mark.anyio


def load(document, path="mcp.json", **overrides):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(document if isinstance(document, str) else json.dumps(document))
    Path("logos.toml").write_text(f'mcp = "{path}"')
    return Agent.load(**overrides)


def sources(*args):
    return {s.recipe.name: s for s in load(*args)._config.sources if s.recipe.module.endswith(".mcp")}


def one(path="mcp.json", **entry):
    return sources({"mcpServers": {"s": entry}}, path)["s"]


VS_CODE = """{
  // Saved by an editor.
  "inputs": [{"id": "api-key", "type": "promptString", "password": true}],
  "servers": {
    "near": {
      "type": "stdio", /* "command": "other", */
      "command": "${PYTHON}",
      "args": ["${workspaceFolder}${/}raw_mcp.py", "plain", "--token=${env:TOKEN}", "${file:pin.txt}",
               "--api-key", "canary-a", "A_TOKEN=canary-b", "postgres://me:canary-c@db/x",],
      "cwd": "${FOLDER}",
      "envFile": "${workspaceFolder}/.env.mcp",
      "env": {"BOTH": "mine", "PORT": 80, "DEBUG": true, "UNSET": null, "SITE": "http://a//b,}"},
      "disabledTools": ["create", "drop*", "gone"],
    },
    "far": {
      "type": "http",
      "url": "http://127.0.0.1:${PORT}/mcp?key=${TOKEN}&other=canary-d",
      "headers": {"Authorization": "Bearer ${input:api-key}"},
      "includeTools": ["grow"],
      "prefix": "far_",
    },
  },
} // The end."""


async def test_an_editors_file_runs_its_servers_and_no_variables_value_is_stored(monkeypatch, tmp_path):
    Path("raw_mcp.py").symlink_to(python("raw_mcp.py")[1])
    Path("canary-folder").mkdir()
    Path("pin.txt").write_text("canary-pin\n")
    Path(".env.mcp").write_bytes('# Keys\r\nexport STORED="a b$c"\r\nBOTH=file\r\n'.encode("utf-8-sig"))
    with listening("raw_mcp.py", "http", "0", EXPECTED="Bearer canary-key") as port:
        given = {"PYTHON": sys.executable, "TOKEN": "canary-token", "API_KEY": "canary-key", "FOLDER": "canary-folder"}
        for name, value in (given | {"PORT": str(port)}).items():
            monkeypatch.setenv(name, value)
        model = Script([ToolCall("hold"), ToolCall("far_grow"), ToolCall("create", {"folder": 1, "title": 1})], "Done.")
        agent = load(VS_CODE, ".vscode/mcp.json", model=model)
        Path("canary-folder/go").touch()
        async with Runtime() as rt:
            assert (await rt.run(agent, "Go.", session="s")).status == "done"
            plugins = {plugin.name: plugin for plugin in await rt.plugins(agent)}
            server = psutil.Process(int(Path("canary-folder/mcp.pids").read_text()))
            words, env = server.cmdline(), server.environ()
            logged = repr(await events(rt, "s"))
            with pytest.raises(UsageError, match=r"Cannot run '/absent/\[secret:TOKEN\]'"):
                await rt.run(load({"servers": {"s": {"command": "/absent/${TOKEN}"}}}, model=model, name="b"), "Go.")
    assert words[1:5] == [str(tmp_path / "raw_mcp.py"), "plain", "--token=canary-token", "canary-pin"]
    assert words[5:] == ["--api-key", "canary-a", "A_TOKEN=canary-b", "postgres://me:canary-c@db/x"]
    wanted = {"STORED": "a b$c", "BOTH": "mine", "PORT": "80", "DEBUG": "true", "UNSET": None, "SITE": "http://a//b,}"}
    assert {name: env.get(name) for name in wanted} == wanted
    assert [call["name"] for call in received("canary-folder/ledger.jsonl") + received()] == ["hold", "grow"]
    assert not {"create", "drop", "drop_read"} & {*plugins["near"].tools} and list(plugins["far"].tools) == ["far_grow"]
    assert list(plugins["near"].skipped) == ["gone"]
    assert "${TOKEN}" in logged and "canary" not in logged
    assert not any(b"canary" in file.read_bytes() for file in Path(".logos").rglob("*") if file.is_file())
    assert {Path(file).name for file in agent._config.files} == {"logos.toml", "mcp.json", ".env.mcp", "pin.txt"}


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        ({"serverUrl": "http://h", "disabled": False}, {"url": "http://h"}),
        ({"httpUrl": "http://h", "timeout": 2000}, {"url": "http://h", "timeout": 2}),
        ({"url": "http://h", "type": "streamableHttp", "timeout": 30000}, {"url": "http://h", "timeout": 30}),
        ({"command": "x", "timeout": 60}, {"command": "x", "timeout": 60}),
        ({"command": "x", "timeout": 1800, "alwaysAllow": []}, {"command": "x", "timeout": 1800}),
        ({"command": "npx -y 'a b'"}, {"command": "npx", "args": ["-y", "a b"]}),
        ({"command": "/My Tools/x"}, {"command": "/My Tools/x"}),
        ({"command": ["npx", "a"], "args": [80]}, {"command": "npx", "args": ["a", "80"]}),
        ({"command": "x", "excludeTools": ["a"], "disabled_tools": ["b"]}, {"command": "x", "hide": ["b", "a"]}),
        ({"command": "x", "tools": []}, {"command": "x", "only": []}),
        ({"command": "x", "tools": {"a": {"approval": True}}}, {"command": "x", "tools": {"a": {"approval": True}}}),
        ({"command": "${NO_SUCH:-x}", "args": ["${1} ${f%.c} $f"]}, {"command": "x", "args": ["${1} ${f%.c} $f"]}),
        ({"command": "x", "args": ["A:${AUTH}"], "env": {"AUTH": "t"}}, {"command": "x", "args": ["A:${AUTH}"]}),
    ],
)
def test_each_hosts_spelling_is_understood(entry, options):
    assert one(**entry).recipe.options == options | {"name": "s"}


@pytest.mark.parametrize(
    "document",
    [
        {"mcp": {"servers": {"s": {"command": "x"}}}, "editor.fontSize": 12},
        {"mcp": {"s": {"type": "local", "command": ["x"]}, "off": {"command": ["x"], "enabled": False}}},
        {"context_servers": {"s": {"command": "x"}}},
        {"s": {"command": "x"}},
        {"mcpServers": {"off": {"command": "${NO_SUCH}", "disabled": True}}, "servers": {"s": {"command": "x"}}},
        {"mcpServers": {n: {"command": "x"} for n in "stu"}, "mcp": {"allowed": ["s", "t"], "excluded": ["t"]}},
    ],
)
def test_only_the_servers_that_are_switched_on_are_taken(document):
    assert list(sources(document)) == ["s"]


def test_switching_every_server_off_does_not_bring_the_file_tools():
    agent = load({"mcpServers": {"s": {"command": "x", "disabled": True}}})
    assert [source.recipe.name for source in agent._config.sources] == ["local"]


def test_a_server_starts_in_the_project_that_its_file_belongs_to(tmp_path):
    for path in ("app/.cursor/mcp.json", "app/.mcp.json"):
        options = one(path, command="x", args=["${workspaceFolder}"]).recipe.options
        assert (options["cwd"], options["args"]) == (str(tmp_path / "app"), [str(tmp_path / "app")])
    assert one("app/servers.json", command="${workspaceFolder}/x").recipe.options["command"] == str(tmp_path / "x")


def test_a_bare_variable_is_filled_in_but_a_password_is_left_alone(monkeypatch):
    monkeypatch.setenv("TOKEN", "t")
    env = {"A": "$TOKEN", "B": "Bearer $TOKEN", "C": "pa$TOKEN", "D": "$ECRET"}
    assert one(command="x", env=env).env == {"A": "t", "B": "Bearer t", "C": "pa$TOKEN", "D": "$ECRET"}
    assert one(".gemini/settings.json", command="x", env={"C": "a:$TOKEN@b"}).env == {"C": "a:t@b"}


def test_a_key_that_is_not_honoured_is_named(caplog):
    entry = {"url": "http://h", "type": "sse", "oauth": {}, "autoApprove": ["a"], "watchPaths": []}
    sources({"mcpServers": {"s": entry, "t": {"command": "x", "timeout": 2000}}, "theme": "dark"})
    for word in ("'sse'", "'oauth'", "'autoApprove'", "its policy", "'watchPaths'", "'theme'", "taken as 2000 s"):
        assert word in caplog.text


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('"disableTools": ["a"]', "Did you mean 'disabledTools'"),
        ('"disabledTools": "a"', "at `disabledTools`, has a wrong value"),
        ('"disabledTools": ["a"], "disabledTools": []', "'disabledTools' twice"),
        ('"disabled": "false"', "at `disabled`, has a wrong value"),
        ('"sandboxed": true', "Did you mean 'sandbox'"),
        ('"args": ["${NO_SUCH}"]', "variable NO_SUCH. Set it"),
        ('"args": ["${input:my-key}"]', r"variable MY_KEY, for \$\{input:my-key\}"),
        ('"args": ["${config:python.path}"]', "cannot fill in"),
        ('"args": ["${A:-${B}}"]', "cannot fill in"),
        ('"env": {"A": "${KEPT}"}', "KEPT is only in .env, which Logos does not load"),
        ('"envFile": "absent"', "absent cannot be read"),
        ('"envFile": "wrong.env"', "Line 3 of .*wrong.env is not NAME=value"),
        ('\n"env": {"A": "canary" "B": 1}', "not valid JSON in line 2 after 'A'"),
        ('"args": ["C:\\data"]', "Invalid .escape"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(entry, cause):
    Path(".env").write_text("export KEPT=canary\n")
    Path("wrong.env").write_text("A=1\n\nB canary\n")
    with pytest.raises(UsageError, match=cause) as raised:
        load('{"mcpServers": {"s": {"command": "x", ' + entry + "}}}")
    assert "canary" not in str(raised.value)


def test_a_server_in_toml_takes_variables_too(monkeypatch):
    monkeypatch.setenv("TOKEN", "canary")
    Path("logos.toml").write_text('[mcp.s]\nurl = "http://h/?key=${TOKEN}"')
    source = Agent.load()._config.sources[0]
    assert "canary" not in repr(source.recipe) and source.env == {"TOKEN": "canary"}


@pytest.mark.parametrize(
    "url", ["http://me:canary@h/mcp", "http://h/s/canary0123456789abcdefgh/mcp", "http://h:1/?v=1&key=canary&k=canary"]
)
def test_a_credential_in_an_address_is_withheld_and_comes_back_whole(url):
    [source, _] = Agent(tools=[MCP("s", url=url)])._config.sources
    assert "canary" not in repr(source.recipe)
    assert string.Template(source.recipe.options["url"]).substitute(source.env) == url
