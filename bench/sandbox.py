"""What the sandbox adds to a step that runs a shell command: python -m bench.sandbox"""

import asyncio
import os
import tempfile
import time
from pathlib import Path
from statistics import median

from logos import Agent, Plugin, Reply, Runtime, ToolCall, model

ROUNDS = 100
SETTINGS = {"sandbox = false": {"sandbox": False}, "default": {}, "network = false": {"network": False}}


@model
def mind(messages):
    return messages[-1].text if messages[1:] else Reply(calls=[ToolCall("shell", {"command": ": > a; rm a"})])


async def measure(isolation):
    """The settings take turns, so that all meet the same load."""
    shells = [Plugin("shell", approval=False, isolation=isolation, **options) for options in SETTINGS.values()]
    agents = [Agent(f"agent{n}", model=mind, tools=["tools.py", shell]) for n, shell in enumerate(shells)]
    times = [[] for _ in agents]
    async with Runtime() as rt:
        for _ in range(ROUNDS):
            for agent, taken in zip(agents, times, strict=True):
                began = time.perf_counter()
                result = await rt.run(agent, "Go.")
                taken.append(1000 * (time.perf_counter() - began))
                assert result.output == "[Exit status 0.]", result
    for name, taken in zip(SETTINGS, times, strict=True):
        added = median(mine - plain for mine, plain in zip(taken, times[0], strict=True))
        print(f"{isolation:8} {name:16} {median(taken):6.1f} ms, {added:+5.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["HOME"] = f"{folder}/home"
        for name in ("home/.ssh/id_rsa", "home/.aws/credentials", "home/.netrc", ".env", "logos.toml"):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).touch()
        Path("tools.py").write_text("from logos import tool\n@tool\ndef pay(): ...")
        for isolation in ("process", "inline"):
            asyncio.run(measure(isolation))
