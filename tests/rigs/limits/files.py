"""Files and lines that Logos reads."""

import sys
from pathlib import Path

from logos import MCP, Agent, Plugin, Runtime, model
from logos.config import reading
from logos.events.values import MAX_VALUE_BYTES
from logos.history.files import MAX_BYTES
from logos.toolkits import mcp, skills
from logos.toolkits.mcp.listing import MAX_PAGES
from rigs.limits.rig import Refused, call, command, large, pad, run, trial, write_model
from rigs.limits.values import NESTING

CONFIGURATION = "Configuration, or a list of MCP servers", reading.MAX_BYTES, "4 MB"
ROW = "A line or a JSON value in `emit --file`", MAX_VALUE_BYTES, "64 MB", large
LINE = "A line from a program or an MCP server", MAX_VALUE_BYTES, "64 MB", large
PROGRAM = """
import json, sys, time
{before}
print(json.dumps({{"op": "manifest", "tools": [{{"name": "make"}}]}}), flush=True)
for frame in map(json.loads, sys.stdin):
    print(json.dumps({{"op": "result", "id": frame["id"], "status": "ok", "value": "x" * {size}}}), flush=True)
"""
SERVER = """
import json, sys
for frame in map(json.loads, sys.stdin):
    method, params = frame.get("method"), frame.get("params") or {{}}
    if method == "initialize":
        about = {{"capabilities": {{"tools": {{}}}}, "serverInfo": {{"name": "m", "version": "1"}}}}
        about["instructions"] = "x" * {instructions}
        answer = {{"result": about | {{"protocolVersion": params["protocolVersion"]}}}}
    elif method == "tools/list":
        page = int(params.get("cursor") or 1)
        last = {{"tools": [{{"name": "make", "inputSchema": {{"type": "object"}}}}]}}
        answer = {{"result": last if page == {pages} else {{"tools": [], "nextCursor": str(page + 1)}}}}
    elif method == "tools/call":
        answer = {{"result": {{"content": [{{"type": "text", "text": "x" * {size}}}]}}}}
    else:
        answer = {{"error": {{"code": -32601, "message": "No such method."}}}}
    if "id" in frame:
        print(json.dumps({{"jsonrpc": "2.0", "id": frame["id"]}} | answer), flush=True)
"""


def program(before="", size=1):
    return [sys.executable, "-c", PROGRAM.format(before=before, size=size)]


def server(pages=1, size=1, instructions=0):
    code = SERVER.format(pages=pages, size=size, instructions=instructions)
    return MCP("m", command=sys.executable, args=["-c", code])


@trial(*CONFIGURATION)
def configuration(n):
    pad("logos.toml", "#", n)
    Agent.load("logos.toml")


@trial(*CONFIGURATION)
def server_list(n):
    Path("logos.toml").write_text("mcp = 'servers.json'")
    pad("servers.json", '{"mcpServers": {}}', n)
    Agent.load("logos.toml")


@trial(*NESTING)
def deep_configuration(n):
    Path("deep.py").write_text("def plugin(value): return []")
    Path("logos.toml").write_text(f"tools = ['deep.py']\n[plugins.deep]\nvalue = {'[' * n}{']' * n}")
    return run(Agent.load("logos.toml", model=write_model()))


@trial(*NESTING[:3], lambda n: (n - 5, 500 * n))
def deep_server_list(n):
    Path("logos.toml").write_text("mcp = 'servers.json'")
    Path("servers.json").write_text(f'{{"mcpServers": {{}}, "other": {"[" * n}{"]" * n}}}')
    Agent.load("logos.toml")


@trial("A skill's file", skills.MAX_BYTES, "4 MB")
def skill(n):
    Path("skills/a").mkdir(parents=True)
    pad("skills/a/SKILL.md", "---\nname: a\ndescription: A.\n---\n", n, "x")
    return call("skills", "skill", name="a")


@trial("Folders in a folder of skills, with itself", skills.MAX_FOLDERS, "10,000 folders", lambda n: (n, n + 1))
def skill_folders(n):
    for number in range(n - 1):
        Path(f"skills/{number:06}").mkdir(parents=True)
    Path(f"skills/{n - 2:06}/SKILL.md").write_text("---\nname: last\ndescription: A.\n---\nDo it.")
    return call("skills", "skill", name="last")


@trial("An import", MAX_BYTES, "1 GB", lambda n: (n, n + 1, 100 * n))
def large_import(n):
    pad("chat.json", '[{"role": "user", "content": "Hello."}]', min(n, MAX_BYTES))
    with open("chat.json", "a") as file:
        file.truncate(n)
    command("import", "chat.json")


@trial(*NESTING[:3], lambda n: (n - 5, 2 * n, 500 * n))
def deep_import(n):
    Path("chat.json").write_text(f'[{{"role": "user", "content": "Hello.", "extra": {"[" * n}{"]" * n}}}]')
    command("import", "chat.json")


@trial(*ROW)
def csv_line(n):
    pad("rows.csv", "a,b\n1,", n, "x", "\n")
    command("emit", "--create", "s", "e", "--file", "rows.csv")


@trial(*ROW)
def json_line(n):
    pad("rows.jsonl", '{"a": 1}\n{"a": "', n, "x", '"}\n')
    command("emit", "--create", "s", "e", "--file", "rows.jsonl")


@trial(*NESTING)
def deep_row(n):
    Path("rows.jsonl").write_text("{}\n" * 2000 + f'{{"a": {"[" * n}{"]" * n}}}\n')
    try:
        command("emit", "--create", "s", "e", "--file", "rows.jsonl")
    except Refused:
        assert not Path(".logos/log.db").exists(), "Rows before the wrong one were added."
        raise


@trial(*LINE)
def program_line(n):
    return call(Plugin("p", command=program(size=n)), "make")


@trial(*LINE)
def server_line(n):
    return call(server(size=n), "make")


@trial("Pages in an MCP server's list of tools", MAX_PAGES, "1,000 pages")
def server_pages(n):
    return call(server(pages=n), "make")


@trial("An MCP server's instructions", mcp.INSTRUCTIONS_CHARS, "left out")
async def server_instructions(n):
    @model
    def repeat(messages):
        return messages[0].text

    async with Runtime() as rt:
        told = (await rt.run(Agent("a", model=repeat, tools=[server(instructions=n)]), "Go.")).output
    if "x" * n not in told:
        raise Refused(" ".join(line for line in told.splitlines() if "xxx" not in line))
