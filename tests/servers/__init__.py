"""Servers for the bridges to talk to, and a stand-in host that runs a bridge in the test's process."""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from logos.tools import Call

HERE = Path(__file__).parent
NODE_EXAMPLE = HERE.parents[1] / "examples" / "node" / "plugin.mjs"

needs_node = pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="needs node and npm")


def python(script, *args):
    return [sys.executable, str(HERE / script), *args]


@contextlib.contextmanager
def listening(*command, **env):
    with subprocess.Popen(python(*command), stdin=-1, stdout=-1, env=os.environ | env) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def received(path="ledger.jsonl"):
    """What a server recorded, leaving out a line that it is still writing."""
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Host:
    folder = ""

    def __init__(self, env):
        self.env, self.declared, self.tools = env, {}, {}
        self.published, self.streamed, self.saved, self.deaths = [], [], [], []

    def declare(self, **fields):
        self.declared |= fields

    def offer(self, functions):
        self.tools = {function.name: function for function in functions}

    def publish(self, session, type, content=None, key=None, create=False):
        self.published.append((session, type, content, key))

    def die(self, reason):
        self.deaths.append(reason)
        raise asyncio.CancelledError

    async def call(self, name, args=None, role="tool", key="k1", **extras):
        call = Call(key, "s", {"user": "ada"}, 5.0, save=self.saved.append, stream=self.streamed.append)
        function, keywords = self.tools[name].bind(role, args or {}, extras, call)
        return await function.fn(**keywords)


@contextlib.asynccontextmanager
async def hosted(plugin, env=None, **options):
    host = Host(env or {})
    async with contextlib.asynccontextmanager(plugin)(host, **options) as functions:
        host.offer(functions)
        yield host


def npm_servers():
    """The folder of the programs in package.json, which are installed once for each version of it."""
    manifest = (HERE / "package.json").read_bytes()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "logos-tests" / f"npm-{hashlib.sha256(manifest).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests may run in parallel.
        if not (folder / "installed").exists():
            (folder / "package.json").write_bytes(manifest)
            subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)
            (folder / "installed").touch()
    return folder / "node_modules" / ".bin"
