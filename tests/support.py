"""What tests share: an outside ledger, waiting on conditions, and real processes to kill."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
DATA = ROOT.parent / "shared" / "data"
PATIENCE = 40


class Crash(BaseException):
    """Leaves a turn open, as a kill does."""


class Ledger:
    """An effect's own record: a file that tools append to, from any process."""

    def __init__(self, path):
        self.path = Path(path)

    def add(self, line):
        with self.path.open("a") as file:
            file.write(f"{line}\n")

    @property
    def lines(self):
        return self.path.read_text().splitlines() if self.path.exists() else []


def pause(began):
    """A costly condition, such as one on the process table, must not take the processor from what it waits for."""
    return min(max(0.005, 5 * (time.thread_time() - began)), 0.1)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while True:
        began = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause(began))


async def eventually(condition):
    """`until`, for a test with an event loop. The condition may be async."""
    deadline = time.monotonic() + PATIENCE
    while True:
        began, value = time.thread_time(), condition()
        if value := (await value if asyncio.iscoroutine(value) else value):
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(pause(began))


async def events(rt, session, type=None):
    return [event async for event in rt.events(session) if type in (None, event.type)]


def is_alive(pid):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def family(pid=None, title=None):
    """A process's live descendants. Those of a runtime are logos-site, logos-router and logos-host."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if is_alive(process.pid) and title in (None, process.name()):
                found.append(process)
    return found


def kill(*processes):
    """SIGKILL them all at one instant, as far as they can tell."""
    for stop in ("suspend", "kill"):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                getattr(process, stop)()
    until(lambda: not any(is_alive(process.pid) for process in processes))


def kill_tree(pid):
    kill(psutil.Process(pid), *family(pid))


class Scripts:
    """Runs Python and the command line in a folder, and ends whatever is left of them."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), "utf-8")
        return path

    def start(self, *args, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [sys.executable, *map(str, args)], text=True, **{"cwd": self.folder, **pipes, **options}
        )
        self._started.append(process)
        return process

    def run(self, *args, **options):
        process = self.start(*args, **options)
        out, err = process.communicate(timeout=4 * PATIENCE)
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def logos(self, *args, **options):
        return self.run("-m", "logos", *args, **options)

    def rig(self, module, *args):
        """Rigs fork and adopt processes, so each is a program of its own."""
        return self.run("-m", f"rigs.{module}", *args, env=os.environ | {"PYTHONPATH": str(TESTS)})

    def json(self, *args, **options):
        done = self.logos(*args, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def stop(self):
        for process in self._started:
            if process.poll() is None:
                kill_tree(process.pid)
            process.communicate() if process.returncode is None else None


class CommandLine:
    """The command line without a process of its own, which is most of what a call costs. Its plugins have theirs."""

    def __init__(self, capfd, monkeypatch):
        self._capfd, self._monkeypatch = capfd, monkeypatch

    def __call__(self, *args):
        from logos.cli.app import execute

        self._monkeypatch.setattr(sys, "argv", ["logos", *map(str, args)])
        self._capfd.readouterr()
        status = execute(sys.argv[1:])
        return subprocess.CompletedProcess(args, status, *self._capfd.readouterr())

    def json(self, *args):
        done = self(*args, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)
