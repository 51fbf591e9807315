"""The table, and what trials share. A trial is given a size, and raises if Logos refuses it or cuts it short."""

import asyncio
import importlib
import inspect
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support import ROOT

from logos import Agent, Reply, Runtime, ToolCall, model

UNITS = {"MB": 2**20, "GB": 2**30, "%": 0.01}
SHORT = 3  # Seconds, for a timeout whose default is too long to wait out.


class Refused(Exception):
    """What Logos said in place of doing it."""


def figures():
    """Each row's figure, in bytes, seconds or things."""
    rows = re.findall(r"^\| ([^*|][^|]*) \| ([^|]+) \|", (ROOT / "docs/limits.md").read_text(), re.MULTILINE)[1:]
    found = {what: re.search(r"(\d[\d,]*) ?(MB|GB|%|)", limit) for what, limit in rows}
    return {what: int(match[1].replace(",", "")) * UNITS.get(match[2], 1) for what, match in found.items()}


# The sizes to try for a figure. The first must work, and the others must not.
def exact(n):
    return n, n + 1, 100 * n


def large(n):
    return n - 4096, n + 4096, 3 * n


def fewer(n):
    return n - 1, n, 100 * n


def shortened(n):
    return 0, 3600


def only(n):
    return (n,)


@dataclass
class Trial:
    row: str
    source: float | None  # The figure as the source has it, or None where it is not in a constant of ours.
    says: str  # A pattern for the cause, which a refusal must name.
    sizes: Callable
    due: float  # Seconds that a refusal has to take.
    function: Callable

    def attempt(self, size):
        outcome = self.function(size)
        if inspect.iscoroutine(outcome):
            asyncio.run(outcome)


TRIALS = {}  # By `module.function`.


def trials(modules=("values", "counts", "waiting", "files", "images", "tools", "served")):
    for module in modules:
        importlib.import_module(f"rigs.limits.{module}")
    return TRIALS


def trial(row, source, says, sizes=exact, due=0):
    def add(function):
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        TRIALS[name] = Trial(row, source, says, sizes, due, function)
        return function

    return add


def default(function, parameter):
    return inspect.signature(function).parameters[parameter].default


def caller(calls=list):
    """A model that makes these calls and then answers. They are made up in its own process, since some are huge."""

    @model
    def scripted(messages):
        made = [] if any(message.role == "tool" for message in messages) else calls()
        return Reply(calls=made) if made else Reply(text="Done.")

    return scripted


async def results(rt, session="s"):
    """The values of a session's tool calls. Raises if a call or a flow in it failed."""
    values = []
    async for event in rt.events(session):
        if event.type in ("call.finished", "flow.ended") and (event.content or {}).get("error"):
            raise Refused(event.content["error"])
        if event.type == "call.finished" and event.data["kind"] == "tool":
            values.append(event.content["value"])
    return values


async def run(agent, prompt="Go.", **options):
    """The values of a turn's tool calls. Raises unless all of it went well."""
    async with Runtime() as rt:
        result = await rt.run(agent, prompt, session="s", **options)
        for plugin in await rt.plugins(agent):
            if plugin.problem:
                raise Refused(plugin.problem)
        if result.status != "done":
            raise Refused(result.error or result.waits[0].why)
        return await results(rt)


async def call(plugin, name, /, **args):
    [value] = await run(Agent("a", model=caller(lambda: [ToolCall(name, args)]), tools=[plugin]))
    return value


def write_model():
    Path("model.py").write_text("from logos import model\n@model\ndef short(messages): return 'Done.'")
    return "model.py"


def command(*args, **options):
    done = subprocess.run([sys.executable, "-m", "logos", *args], capture_output=True, text=True, **options)
    if done.returncode:
        raise Refused(done.stderr)


def pad(path, start, size, filler=" ", end=""):
    """Write a file of exactly this size, without holding it in memory."""
    with open(path, "w") as file:
        left = size - file.write(start) - len(end)
        while left > 0:
            left -= file.write(filler * min(left, 2**20))
        file.write(end)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value
