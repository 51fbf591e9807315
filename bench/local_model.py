"""Scores the embedded model on file tasks and plain questions, each in a session and a folder of its own.

python bench/local_model.py [--model local:REPO] [--tasks bench/local_model_dev.toml | bench/local_model_fresh.toml]
"""

import argparse
import asyncio
import collections
import re
import tempfile
import time
import tomllib
from pathlib import Path

from logos import Agent, Budget, Plugin, Runtime

FLAGS = re.IGNORECASE | re.DOTALL


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def faults(task, files, root, answer, calls):
    """What is wrong with an outcome. The task file's header gives the rules."""
    found = [f"does not say {p}" for p in task.get("says", ()) if not re.search(p, answer, FLAGS)]
    found += [f"says {p}" for p in task.get("never", ()) if re.search(p, answer, FLAGS)]
    now = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}
    leaves = task.get("leaves", {})
    for name in sorted({*files, *now, *leaves}):
        if name in leaves:
            right = name in now and re.fullmatch(leaves[name], now[name].strip(), FLAGS)
        else:
            right = now.get(name) == files.get(name)
        if not right:
            found.append(f"{name} holds {now.get(name)!r}")
    if task["kind"] == "plain" and calls:
        found.append("called a tool")
    return found


async def attempt(runtime, model, task, files, root):
    lay_out(root, files)
    agent = Agent(root.name, model=model, tools=[Plugin("files", root=str(root))], budget=Budget(steps=8))
    result = await runtime.run(agent, task["prompt"])
    requests = [event async for event in runtime.events(result.session) if event.type == "call.requested"]
    calls = [f"{event.data['name']}({event.content['args']})" for event in requests if event.data["kind"] == "tool"]
    if result.status != "done":
        return [f"{result.status}: {result.error}"], calls, ""
    return faults(task, files, root, result.output, calls), calls, result.output


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="local")
    parser.add_argument("--tasks", type=Path, default=Path(__file__).with_name("local_model_tasks.toml"))
    options = parser.parse_args()
    suite = tomllib.loads(options.tasks.read_text())
    scores, began = collections.defaultdict(list), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(Path(folder, "log.db")) as runtime:  # One for all, so that the model is loaded once.
            for number, task in enumerate(suite["task"]):
                root = Path(folder, f"task-{number}")
                wrong, calls, answer = await attempt(runtime, options.model, task, suite["files"], root)
                scores[task["kind"]].append(not wrong)
                print("WRONG" if wrong else "right", task["prompt"])
                print("", *calls, repr(answer), *wrong, sep="      ", flush=True)
    print(", ".join(f"{kind} {sum(marks)}/{len(marks)}" for kind, marks in scores.items()))
    right = sum(map(sum, scores.values()))
    print(f"{right} of {len(suite['task'])} right in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    asyncio.run(main())
