"""Sessions that use real MCP servers and plugins in other languages, while their processes are killed."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from servers import NODE_EXAMPLE, needs_node, npm_servers, python, received
from support import events, eventually, family, is_alive, kill, kill_tree, until

from logos import MCP, Agent, Plugin, Reply, Runtime, ToolCall, model
from logos.testing import Script

pytestmark = pytest.mark.anyio

INLINE = {"isolation": "inline"}  # Where the bridge's process is not the point: each would import the SDK again.


@pytest.fixture(scope="session")
def npm():
    return npm_servers()


def raw(name, mode="plain", **options):
    command, *args = python("raw_mcp.py", mode)
    return MCP(name, command=command, args=args, **options)


async def results(rt, session="s"):
    """The content of each tool call's end, by the tool's name."""
    requests = await events(rt, session, "call.requested")
    names = {event.seq: event.data["name"] for event in requests if event.data["kind"] == "tool"}
    ends = await events(rt, session, "call.finished")
    return {names[end.data["call"]]: end.content for end in ends if end.data["call"] in names}


def git(*args):
    return subprocess.check_output(["git", "-C", "repo", *args], text=True).strip()


COMMITTER = """
    import sys
    from logos import MCP, Agent, ToolCall
    from logos.testing import Script

    model = Script(
        ToolCall("git_add", {"repo_path": "repo", "files": ["a.txt"]}),
        ToolCall("git_commit", {"repo_path": "repo", "message": "Add a"}),
        "Committed.",
    )
    agent = Agent(model=model, tools=[MCP("git", command=sys.executable, args=["-m", "mcp_server_git"])])
    result = agent.run("Commit a.txt.", session="s")
    print(result.status, *(wait.kind for wait in result.waits))
    if result.waits:
        print(agent.settle("s", done="It is in the history.").status)
"""

# Holds git_commit after the commit is made. It stages more first, so that a repeat would succeed.
HOOK = """#!/bin/sh
echo $$ >> a.txt && git add a.txt && touch ../committed
until [ -e ../go ]; do sleep 0.02; done
"""


@pytest.mark.parametrize(("victims", "printed"), [("logos", "done\n"), ("every process", "waiting doubt\ndone\n")])
def test_a_kill_during_git_commit_leaves_exactly_one_commit(scripts, victims, printed):
    scripts.write("repo/a.txt", "a\n")
    git("init", "-q")
    git("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "Start", "--allow-empty")
    git("config", "core.hooksPath", ".git/hooks")
    scripts.write("repo/.git/hooks/post-commit", HOOK).chmod(0o755)
    script = scripts.write("commit.py", COMMITTER)

    first = scripts.start(script)
    until(Path("committed").exists)
    started = family(first.pid)
    kill(psutil.Process(first.pid)) if victims == "logos" else kill_tree(first.pid)
    Path("go").touch()
    resumed = scripts.run(script)

    assert resumed.stdout == printed, resumed.stderr
    assert git("log", "--format=%s").splitlines() == ["Add a", "Start"]
    until(lambda: not any(is_alive(process.pid) for process in started))


@needs_node
async def test_the_filesystem_server_edits_files_and_a_move_is_undone(npm):
    Path("work").mkdir()
    back = {"tool": "move_file", "args": {"source": "{args.destination}", "destination": "{args.source}"}}
    command = str(npm / "mcp-server-filesystem")
    server = MCP("fs", command=command, args=["work"], tools={"move_file": {"undo": back}}, **INLINE)
    a, b = str(Path("work/a").resolve()), str(Path("work/b").resolve())
    model = Script(
        ToolCall("write_file", {"path": a, "content": "one\ntwo"}),
        ToolCall("move_file", {"source": a, "destination": b}),
        [ToolCall("read_text_file", {"path": b}), ToolCall("get_file_info", {"path": a})],
        "Moved.",
    )
    agent = Agent(model=model, tools=[server])
    async with Runtime() as rt:
        assert (await rt.run(agent, "Go.", session="s")).status == "done"
        ends = await results(rt)
        assert ends["read_text_file"]["value"] == "one\ntwo" and "ENOENT" in ends["get_file_info"]["error"]
        assert os.listdir("work") == ["b"]
        await rt.undo("s")
    assert os.listdir("work") == ["a"]


@needs_node
async def test_the_everything_server_gives_images_structure_and_progress(npm):
    model = Script(
        [ToolCall("get-tiny-image"), ToolCall("get-structured-content", {"location": "Chicago"})],
        ToolCall("trigger-long-running-operation", {"duration": 0.4, "steps": 2}),
        "Seen.",
    )
    agent = Agent(model=model, tools=[MCP("all", command=str(npm / "mcp-server-everything"))])
    async with Runtime() as rt:
        await rt.start(agent, "Go.", session="s")
        seen = [event async for event in rt.events("s", follow=True, deltas=True)]
        ends = await results(rt)
    assert ends["get-tiny-image"]["images"][0]["media_type"] == "image/png"
    assert "temperature" in ends["get-structured-content"]["value"]
    assert any("1/2" in str(event.content) for event in seen if event.type == "stream.delta")


@pytest.mark.parametrize("level", ["low", "high"])
async def test_a_handler_that_charges_and_then_fails_is_not_run_again_without_a_person(level):
    @model
    def stubborn(messages):
        if getattr(messages[-1].parts[0], "text", "") == "Charged.":
            return messages[0].text
        order, _, then = messages[1].text.partition(" ")
        is_corrected = len(messages) > 2 and not then
        return Reply(calls=[ToolCall("charge", {"order": "99" if is_corrected else order, "then": then})])

    command, *args = python("sdk_bank.py", level)
    agent = Agent(model=stubborn, instructions="You bill.", tools=[MCP("bank", command=command, args=args, **INLINE)])
    async with Runtime() as rt:
        for prompt in ("1 invalid", "2 crash", "3 deliberate", "4 -32602", "5 -32601"):
            result = await rt.run(agent, prompt)
            assert [wait.tool for wait in result.waits] == ["charge"], prompt
        corrected = await rt.run(agent, "ninety-nine")
        if level == "low":  # It hides the cause of every exception, which may have been a timeout.
            assert "99" not in [entry["order"] for entry in received()]
            corrected = await (await rt.approve(corrected.session)).result()
    assert [entry["order"] for entry in received()] == ["1", "2", "3", "4", "5", "99"]
    assert corrected.output == "You bill.\n\nThe plugin bank says this about its own tools:\nAmounts are in cents."


HOLDING_TOOL = """
    import os, time
    from logos import tool

    @tool(effect="read")
    def in_python() -> str:
        with open("python.pids", "a") as file:
            print(os.getpid(), file=file)
        while not os.path.exists("go"):
            time.sleep(0.01)
        return "went"
"""

HOLDING_PLUGIN = """
    import fs from "node:fs";
    import readline from "node:readline";

    const send = (frame) => console.log(JSON.stringify(frame));
    send({ op: "manifest", tools: [{ name: "in_node", effect: "read" }] });
    for await (const line of readline.createInterface({ input: process.stdin })) {
      fs.appendFileSync("node.pids", `${process.pid}\\n`);
      while (!fs.existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 10));
      send({ op: "result", id: JSON.parse(line).id, status: "ok", value: "went" });
    }
"""


@needs_node
async def test_a_python_a_node_and_an_mcp_tool_are_each_killed_without_disturbing_the_others(scripts):
    tools = [
        scripts.write("hold.py", HOLDING_TOOL),
        Plugin("node", command=["node", str(scripts.write("hold.mjs", HOLDING_PLUGIN))]),
        raw("raw"),
    ]
    agent = Agent(model=Script([ToolCall("in_python"), ToolCall("in_node"), ToolCall("hold")], "Done."), tools=tools)

    def attempts():
        files = {name: Path(f"{name}.pids") for name in ("python", "node", "mcp")}
        return {name: file.read_text().split() if file.exists() else [] for name, file in files.items()}

    async with Runtime() as rt:
        handle = await rt.start(agent, "Go.", session="s")
        await eventually(lambda: all(attempts().values()))
        for victim in attempts():
            before = attempts()
            kill(psutil.Process(int(before[victim][0])))
            await eventually(lambda victim=victim: len(attempts()[victim]) == 2)
            assert attempts() | {victim: before[victim]} == before
            assert all(is_alive(pids[-1]) for pids in attempts().values())
        Path("go").touch()
        assert (await handle.result()).status == "done"
        assert [end["value"] for end in (await results(rt)).values()] == ["went"] * 3
    assert [len(pids) for pids in attempts().values()] == [2, 2, 2]


async def test_a_server_that_dies_after_acting_is_asked_again_only_for_a_read():
    agent = Agent(model=Script(ToolCall("drop_read"), ToolCall("drop"), "Done."), tools=[raw("raw")])
    async with Runtime() as rt:
        [wait] = (await rt.run(agent, "Go.", session="s")).waits
        assert (wait.kind, wait.tool) == ("doubt", "drop")
        assert (await (await rt.settle("s", done="Dropped.")).result()).status == "done"
    assert [call["name"] for call in received()] == ["drop_read", "drop_read", "drop"]


async def test_a_mute_server_and_one_that_keeps_dying_leave_a_healthy_one_working(monkeypatch):
    monkeypatch.setattr("logos.kernel.recovery.MAX_FAILURES", 2)  # Each restart imports the SDK again.
    tools = [raw("mute", "mute", start_timeout=0.5), raw("dying", "dying", prefix="dying_"), raw("well")]
    model = Script([ToolCall("dying_about"), ToolCall("grow")], ToolCall("grown"), "Done.")
    agent = Agent(model=model, tools=tools)
    async with Runtime() as rt:
        assert (await rt.run(agent, "Go.", session="s")).status == "done"
        ends, plugins = await results(rt), {plugin.name: plugin for plugin in await rt.plugins(agent)}
    assert "exited with status 1" in ends["dying_about"]["error"]
    assert ends["grown"]["value"] == "did grown"
    assert "did not finish its handshake" in plugins["mute"].problem
    assert sum(call["name"] == "about" for call in received()) == 2
    await eventually(lambda: not any(is_alive(call["pid"]) for call in received()))


async def test_two_servers_may_offer_one_name_and_each_gets_its_own_calls_and_secrets():
    first = raw("first", env={"WHO": "first"}, **INLINE)
    tools = [first, raw("second", "odd", env={"WHO": "second", "KEY": "canary-7731"})]
    model = Script([ToolCall("empty", {"folder": "f"}), ToolCall("second_empty", {"folder": "f"})], "Done.")
    agent = Agent(model=model, tools=tools)
    async with Runtime() as rt:
        await rt.run(agent, "Go.", session="s")
        assert [end["value"] for end in (await results(rt)).values()] == ["did empty"] * 2
        plugins = {plugin.name: plugin for plugin in await rt.plugins(agent)}
        assert "canary-7731" not in repr(await events(rt, "s"))
    assert sorted(call["who"] for call in received()) == ["first", "second"]
    assert "bad_type" in plugins["second"].skipped and "either" in plugins["second"].tools


@needs_node
async def test_the_node_example_publishes_is_undone_and_reloads_when_saved():
    script = Path(shutil.copy(NODE_EXAMPLE, "."))
    model = Script(ToolCall("write_note", {"title": "a", "text": "one"}), "Noted.")
    agent = Agent(model=model, tools=[Plugin("notes", command=["node", "plugin.mjs"])])
    async with Runtime() as rt:
        await rt.run(agent, "Go.", session="s")
        [event] = await eventually(lambda: events(rt, "s", "note.written"))
        assert event.content == {"title": "a"}
        await rt.undo("s")
        assert [entry["text"] for entry in received("notes.jsonl")] == ["one", None]

        script.write_text(script.read_text().replace("Wrote ${title}", "Kept ${title}"))
        await rt.run(agent, "Go.", session="again")
        assert (await results(rt, "again"))["write_note"]["value"] == "Kept a."


async def test_a_write_that_times_out_in_a_plugin_is_over_before_its_probe_is_asked():
    model = Script(ToolCall("pay", {"hang": None}), "Done.")
    agent = Agent(model=model, tools=[Plugin("raw", command=python("raw_plugin.py", "short timeout"))])
    async with Runtime() as rt:
        await rt.run(agent, "Go.", session="s")
    call, cancel, probe = received()
    assert (call["kind"], cancel["op"], probe["kind"]) == ("tool", "cancel", "probe")
    assert probe["pid"] != call["pid"] and probe["key"] == call["key"]
