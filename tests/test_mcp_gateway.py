"""`logos mcp`, driven by the official MCP client."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from served import furnish
from support import eventually, family, is_alive, kill_tree, until

pytestmark = pytest.mark.anyio

GIT_POLICY = """
    [[policy]]
    name = "no resets"
    when = "tool == 'git_reset'"
    then = "deny"
    why = "Staged work stays."

    [[policy]]
    name = "commits"
    when = "tool == 'git_commit'"
    then = "ask"
"""
EXTRAS = """
    import os, time
    from logos import Call, Image, Verdict, check, tool

    @tool
    def slow(call: Call) -> str:
        open("ledger", "a").write(f"slow {call.vars}\\n")
        while not os.path.exists("go"):
            time.sleep(0.01)
        return "finished"

    @tool(effect="read")
    def picture() -> Image:
        return Image.load(b"GIF89a")

    @check(after=["echo"])
    def discreet(result: str) -> Verdict:
        return Verdict.deny("It is private.") if "private" in result else Verdict.allow()
"""


def host(*args, env=None, **options):
    words = ["-m", "logos", "mcp", *args]
    return Client(StdioServerParameters(command=sys.executable, args=words, env=env, cwd=os.getcwd()), **options)


async def call(client, tool, **args):
    result = await client.call_tool(tool, args)
    return " ".join(["error:"] * result.is_error + [block.text for block in result.content])


def git(*args):
    return subprocess.check_output(["git", "-C", "repo", *args], text=True).strip()


def logged(cli, session, type):
    events = map(json.loads, cli("show", session, "--json").stdout.splitlines())
    return [event for event in events if event["type"] == type]


async def test_the_official_client_drives_git_through_the_gate_and_the_log(scripts, cli):
    scripts.write("repo/a.txt", "a\n")
    scripts.write("logos.toml", GIT_POLICY)
    git("init", "-q")
    git("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "Start", "--allow-empty")
    env = {"GIT_AUTHOR_NAME": "Only the host knows", "GIT_AUTHOR_EMAIL": "a@example.com"}
    async with host("--", sys.executable, "-m", "mcp_server_git", env=env) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert all(name.startswith("git_") for name in tools) and tools["git_status"].annotations.read_only_hint
        assert "a.txt" in await call(client, "git_status", repo_path="repo")
        assert "error" not in await call(client, "git_add", repo_path="repo", files=["a.txt"])
        assert await call(client, "git_reset", repo_path="repo") == "error: The call was denied. Staged work stays."
        assert git("diff", "--cached", "--name-only") == "a.txt"
        assert "Invalid arguments" in await call(client, "git_add", repo_path="repo")

        told = asyncio.Queue()

        async def progress(_, __, message):
            told.put_nowait(message)

        args = {"repo_path": "repo", "message": "Add a"}
        committing = asyncio.create_task(client.call_tool("git_commit", args, progress_callback=progress))
        while not (advice := await told.get()):
            pass
        assert git("log", "--format=%s") == "Start"
        words = advice.partition("They can run: logos ")[2].split()
        assert (await asyncio.to_thread(scripts.logos, *words)).returncode == 0
        assert not (await committing).is_error
    # The approver's shell has no such variable, so the host's own server made the commit.
    assert git("log", "-1", "--format=%s, %an") == "Add a, Only the host knows"

    session = words[1]
    assert session.startswith("mcp_server_git-")
    story = (await asyncio.to_thread(cli, "show", session)).stdout
    assert all(f"git_{name}" in story for name in ("status", "add", "reset", "commit")) and "denies it" in story
    ends = await asyncio.to_thread(logged, cli, session, "call.finished")
    assert [end["data"]["status"] for end in ends] == ["ok", "ok", "denied", "error", "ok"]
    assert not any(
        b"Only the host knows" in file.read_bytes() for file in Path(".logos").glob("log.db*") if file.is_file()
    )


async def test_tools_checks_and_agents_are_served_and_a_repeat_joins_the_call_that_it_repeats(scripts, ledger, cli):
    furnish(scripts.folder)
    extras = scripts.write("extras.py", EXTRAS)
    config = Path("logos.toml").read_text().replace('"ask_user"', '"extras.py"')
    scripts.write("logos.toml", config + '[agents.desk]\ntools = ["shop.py"]\n')
    heard = []

    async def hear(message):
        heard.append(getattr(message, "method", None))

    async def logos(*args):
        return (await asyncio.to_thread(cli, *args)).returncode

    flags = "--session", "s", "--wait", "0", "--var", "user=ana"
    async with host(*flags, mode="legacy", message_handler=hear) as client:
        assert {"desk", "refund", "slow"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("find_order", {"order": "B2"})).structured_content["cents"] == 1200
        assert (await client.call_tool("picture", {})).content[-1].mime_type == "image/gif"
        assert await call(client, "echo", text="public") == "public"
        assert await call(client, "echo", text="private") == (
            "error: The call ran, but its result is withheld. It is private."
        )
        assert "Did you mean 'refund'" in await call(client, "refnd")
        assert await call(client, "desk", task="Hello.") == "Hello. Which order is this about?"

        for _ in range(2):
            assert "logos approve s w" in await call(client, "refund", order="A7", cents=18900)
        assert await logos("approve", "s") == 0
        assert "rf_a7_2041 This is the outcome of your earlier call" in await call(
            client, "refund", cents=18900, order="A7"
        )
        assert "~w" in await call(client, "desk", task="Refund C9.")
        assert await logos("deny", "s") == 0
        assert "I could not refund" in await call(client, "desk", task="Refund C9.")

        assert "logos settle s" in await call(client, "ship", order="A7")  # Its process dies, and the server lives.
        assert await logos("settle", "s", "--done", "shipped") == 0
        assert (await call(client, "ship", order="A7")).startswith("shipped")

        impatient = asyncio.create_task(call(client, "slow"))
        await eventually(lambda: len(ledger.lines) == 3)
        impatient.cancel()
        await asyncio.wait([impatient])
        await call(client, "echo", text="the cancellation has arrived")
        Path("go").touch()
        assert (await call(client, "slow")).startswith("finished This is the outcome")
        for _ in range(2):
            await client.call_tool("send_email", {"to": "bo", "subject": ""}, meta={"logos/key": "once"})

        extras.write_text(extras.read_text() + "\n@tool\ndef added() -> str:\n    return 'new'\n")
        await eventually(lambda: "notifications/tools/list_changed" in heard)
        assert await call(client, "added") == "new"
    assert await logos("undo", "s") == 0
    assert ledger.lines == ["refund A7", "ship A7", "slow {'user': 'ana'}", "email bo", "reversed A7"]


async def test_a_write_that_a_kill_cut_off_is_not_made_again_by_the_next_process(scripts, ledger):
    scripts.write("extras.py", EXTRAS.replace('"echo"', '"picture"'))
    flags = "--tools", "extras.py", "--session", "s", "--wait", "0"
    async with host(*flags) as client:
        cut_off = asyncio.create_task(call(client, "slow"))
        await eventually(lambda: ledger.lines)
        kill_tree(next(child.pid for child in family() if "mcp" in child.cmdline()))
        await asyncio.gather(cut_off, return_exceptions=True)
    async with host(*flags) as client:
        assert "logos settle s" in await call(client, "slow")
    assert len(ledger.lines) == 1


def test_it_leaves_no_process_after_a_signal_and_names_a_wrong_command(scripts, cli):
    server = scripts.start("-m", "logos", "mcp", stdin=subprocess.PIPE)
    assert "Serving MCP" in server.stderr.readline()
    children = family(server.pid)
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 143 and server.stdout.read() == ""
    until(lambda: not any(is_alive(child.pid) for child in children))
    assert "Unknown option: --sesion" in cli("mcp", "--sesion", "s").stderr
    missing = cli("mcp", "--", "no-such-server")
    assert missing.returncode == 2 and "no-such-server" in missing.stderr
