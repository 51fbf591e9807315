"""The measures. Each takes one sample for one contender, and returns its figures by name."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench.speed import crowd as crowds
from bench.speed.environments import EXECUTORS, BenchError, python
from bench.speed.launch import Trial, execute

BOTH = tuple(EXECUTORS)
RUNTIMES = (*BOTH, "dbos", "langgraph", "activegraph", "pi-durable")
CAP_SECONDS = 15  # Of a hundred sessions at once. After that the model answers, and the steps made are counted.
MODEL_LIBRARIES = re.compile(
    r"(anthropic|genai_prices|google\.genai|huggingface_hub|llguidance|mcp|numpy|onnx|onnxruntime|openai|pydantic_ai"
    r"|tokenizers|logos\.models\.(hosted|local))(\.|$)"
)


class Bench:
    """One contender's place in one measure. What is in `shared` lasts for all its samples."""

    def __init__(self, contender, shared, shrink):
        self.contender, self.shared, self._shrink = contender, shared, shrink
        self.python = python(contender)
        self.preparing = 0.0  # Seconds, which do not count against its allowance.
        shared.mkdir()

    def size(self, full):
        return max(full // self._shrink, 2)

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.shared))

    def run(self, script=None, folder=None, **trial):
        if self.contender in EXECUTORS:
            script, trial["isolation"] = script or "logos_loop", EXECUTORS[self.contender]
        script = script or f"{self.contender.replace('-', '_')}_loop"
        return Trial(self.python, script, folder or self.folder(), **trial)

    def prepared(self, name, script=None, **trial):
        """The store that a trial leaves, made once for all the samples."""
        folder = self.shared / name
        if not folder.exists():
            began = time.monotonic()
            self.run(script, folder, **trial)
            self.preparing += time.monotonic() - began
        return folder / "store"


def step100(bench):
    trial = bench.run(steps=bench.size(100))
    return {"step100": 1000 * trial.seconds / trial.verify()}


def step1000(bench):
    trial = bench.run(steps=bench.size(1000))
    return {"step1000": 1000 * trial.seconds / trial.verify(), "disk": trial.disk_bytes / 1e6}


def throughput(bench):
    trial = bench.run(steps=20, sessions=bench.size(100), cap=CAP_SECONDS)
    steps = trial.verify()
    return {"throughput": steps / trial.seconds, "steps_made": steps}


def crowd(bench):
    return dict(zip(("crowd", "crowd_memory"), crowds.sample(bench, bench.size(500)), strict=True))


def crowd5000(bench):
    return dict(zip(("crowd5000", "crowd5000_memory"), crowds.sample(bench, bench.size(5000)), strict=True))


def start(bench):
    trial = bench.run(steps=0)
    trial.verify()
    return {"start": 1000 * (trial.calls()[0].time - trial.spawned)}


def resume(bench):
    steps = bench.size(1000)
    crashed = bench.prepared("crashed", steps=steps, mode="crash")

    def again(mode):
        folder = bench.folder()
        shutil.copytree(crashed, folder / "store", copy_function=copy_durably)
        return bench.run(folder=folder, steps=steps, mode=mode)

    cold = again("resume")
    ready = again("resume-when-ready") if bench.contender in EXECUTORS else cold
    return {
        "resume_imported": 1000 * (cold.resumed() - cold.report["imported"]),
        "resume_ready": 1000 * (ready.resumed() - ready.report["ready"]),
    }


def copy_durably(source, target):
    """Or the contender's first fsync would pay for the copy."""
    with open(shutil.copy(source, target), "rb") as file:
        os.fsync(file.fileno())


def growth(bench):
    trial, half = bench.run(steps=bench.size(10_050)), bench.size(50)
    trial.verify()
    times = [call.time for call in trial.calls()[::2]]
    places = {f"step_at_{step}": bench.size(step) for step in (100, 1000, 10_000)}
    return {name: 1000 * (times[at + half] - times[at - half]) / (2 * half) for name, at in places.items()}


def fold(bench):
    trial = bench.run("logos_core", mode="fold", steps=bench.size(10_000))
    trial.verify()
    return {"fold1000": 1000 * trial.report["short"], "fold10000": 1000 * trial.report["long"]}


def gate(bench):
    trial = bench.run("logos_core", mode="gate", steps=3, sessions=2)
    trial.verify()
    return {"gate_none": 1000 * trial.report["none"], "gate_last": 1000 * trial.report["last"]}


def bus(bench):
    script = "mcp_call" if bench.contender == "mcp" else "logos_bus"
    trial = bench.run(script, mode="round_trip", steps=bench.size(1000))
    if [call.count for call in trial.calls() if call.pid != trial.report["pid"]] != [1] * trial.steps:
        raise BenchError(f"{script} did not run each call once in another process.")
    figures = {name: 1000 * trial.report[name] for name in ("round_trip", "commit") if name in trial.report}
    return figures | ({"floor": 2 * sum(figures.values())} if "commit" in figures else {})


def replace(bench):
    report = bench.run("logos_bus", mode="replace", steps=bench.size(5)).report
    return {"replaced": 1000 * report["replaced"], "spawned": 1000 * report["spawned"]}


def waiting(bench):
    report = bench.run("logos_scale", mode="waiting", steps=1, sessions=100 + bench.size(10_000)).report
    added = {name: report["after"][name] - before for name, before in report["before"].items()}
    return {"waiting_rss": added["rss"] / 1e6, "waiting_processes": added["processes"]}


def memory(bench):
    trial = bench.run("logos_scale", mode="memory", steps=bench.size(200), sessions=500)
    trial.verify()
    before, after = (trial.report[moment]["rss"] / 1e6 for moment in ("before", "after"))
    return {"rss": after, "rss_growth": after - before}


def filled(bench, sessions):
    """The path of a log that holds this many finished sessions."""
    return bench.prepared(f"log-of-{sessions}", "logos_scale", mode="fill", steps=0, sessions=sessions) / "log.db"


def ls(bench):
    figures = {}
    for name, sessions in (("ls100", 100), ("ls100000", bench.size(100_000))):
        command = [bench.python, "-m", "logos", "ls", "--log", filled(bench, sessions)]
        began = time.perf_counter()
        listing = execute(command, bench.shared).stdout
        figures[name] = 1000 * (time.perf_counter() - began)
        if f"s{sessions - 1}" not in listing:
            raise BenchError(f"logos ls did not list the newest session:\n{listing[:1000]}")
    return figures


def imports(bench):
    figures = {}
    for name, words in (("ls", ["ls", "--log", filled(bench, 100)]), ("help", ["--help"])):
        trace = execute([bench.python, "-v", "-m", "logos", *words], bench.shared).stderr
        modules = set(re.findall(r"^import '([\w.]+)'", trace, re.MULTILINE))
        if "logos.cli" not in modules:
            raise BenchError("python -v did not show the modules that were loaded.")
        figures[f"{name}_modules"] = len(modules)
        figures[f"{name}_model_modules"] = sum(bool(MODEL_LIBRARIES.match(module)) for module in modules)
    return figures


class Measure(NamedTuple):
    sample: Callable[[Bench], dict[str, float]]
    repeats: int
    contenders: tuple[str, ...] = ("logos",)
    allowance: float = 10  # Seconds. A contender that has spent them starts no further sample.


MEASURES = {
    measure.sample.__name__: measure
    for measure in (
        Measure(step100, 5, RUNTIMES),
        Measure(step1000, 5, RUNTIMES),
        Measure(throughput, 5, RUNTIMES),
        Measure(crowd, 3, ("logos", "plain-pydantic-ai"), allowance=20),
        Measure(crowd5000, 1),
        Measure(growth, 3, BOTH, allowance=25),
        Measure(resume, 3, tuple(name for name in RUNTIMES if name != "activegraph")),  # Its loop does not go on.
        Measure(fold, 3),
        Measure(start, 5, RUNTIMES),
        Measure(bus, 3, ("logos", "mcp")),
        Measure(replace, 3),
        Measure(gate, 3),
        Measure(waiting, 1, BOTH),
        Measure(memory, 1, BOTH),
        Measure(imports, 1),
        Measure(ls, 5),
    )
}
