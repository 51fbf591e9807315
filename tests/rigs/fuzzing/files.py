"""Files that people write: events for `emit --file`, `logos.toml`, and the MCP JSON that it points to."""

import contextlib
import io
import json
import tomllib
from pathlib import Path

from logos.cli.rows import Rows
from logos.config import toml

TABLES = [
    'room,co2,zip,on\n"Café, east",812.5,007,true\nhall,1200,,false\nattic,NA,1e5,\n'.encode(),
    "Week 12;;\r\nsep=;\r\nroom;co2;lux\r\n;ppm;lx\r\nCafé;812,5;3\r\nhall;1.200;4\r\nTotal;2012,5;7\r\n".encode(
        "cp1252"
    ),
    '"a"\t"b"\n"x"\t1\t2\n"y"\t3\t4'.encode("utf-16"),
]
VALUES = [b'{"room": "hall", "co2": 812.5, "tags": ["a", {"b": null}]}\n{"co2": NaN}\n', b'[\n{"a": 1},\n{"a": [2]}\n]']
CONFIG = """
name = "shop"
model = ["openai:big", "local"]
cheaper = "openai:small"
instructions = "Grüß Gott."
tools = ["tools.py", "files", "ask_user"]
checks = ["sensitive"]
secrets = ["KEY"]
on_doubt = "tell"
on_wait = "notify"
board = true
models."openai:big" = { price = [0.5, 1.5], env = { A = "b" } }
plugins.files = { root = ".", processes = 2, requires = ["tools"], env = { A = "${UNSET:-b}" } }
plugins.other = { command = ["node", "other.js"], before = ["pay"] }
mcp.git = { command = "uvx", args = ["git"], tools = { git_commit = { approval = true } } }
mcp.far = { url = "https://example.com/mcp", headers = { A = "b" } }
agents.clerk = { description = "Files.", tools = ["files"], agents.junior = { model = "local" } }
agents.other = "other.toml"
budget = [{ usd = 2.0, steps = 50, per = "day" }]
critic = { before = ["pay"], model = "local" }
context = { tokens = 8000, summary = "local" }
limits = { retries = 2, concurrency = { local = 1 } }
waits = { expire = 60 }
policy = [{ name = "large", when = "tool == 'pay' && args.cents > 100", then = "ask" }]
"""
SERVERS = {
    "git": {"command": "uvx", "args": ["git"], "cwd": ".", "env": {"A": "${UNSET:-b}"}},
    "far": {"type": "http", "url": "https://example.com/mcp", "headers": {"A": "b"}, "disabled": False},
}


def feeding(name):
    return lambda data: list(Rows(io.BytesIO(data), name).keyed("reading"))


@contextlib.contextmanager
def tables():
    yield TABLES, feeding("a.csv")


@contextlib.contextmanager
def values():
    yield VALUES, feeding("standard input")


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


@contextlib.contextmanager
def config():
    """One sample is the file as JSON, so that its values are changed and not only its bytes."""

    def load(data):
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            data = "\n".join(f"{json.dumps(k)} = {as_toml(v)}" for k, v in json.loads(data).items()).encode()
        Path("logos.toml").write_bytes(data)
        return toml.load()

    Path("tools.py").touch()
    Path("other.toml").touch()
    load(CONFIG.encode())
    yield [CONFIG.encode(), json.dumps(tomllib.loads(CONFIG)).encode()], load


@contextlib.contextmanager
def servers():
    def load(data):
        Path("servers.json").write_bytes(data)
        return toml.load(mcp="servers.json")

    yield [json.dumps({"mcpServers": SERVERS}).encode()], load
