"""Running something in a process of its own, which is sent SIGKILL at a chosen commit."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import tempfile
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

import psutil

from logos.store.sqlite import SqliteStore

PATIENCE = 60


class Kill(NamedTuple):
    commit: int
    before: bool = False  # The commit, and not after it.
    delay: float = 0.0
    everything: bool = False  # Plugins, the router and the supervisor too.

    @classmethod
    def draw(cls, random, commits):
        return cls(random.randint(1, commits), random.random() < 0.3, random.random() / 200, random.random() < 0.5)

    def strike(self):
        for process in psutil.Process().children(recursive=True) if self.everything else ():
            with contextlib.suppress(psutil.Error):
                process.kill()
        os.kill(os.getpid(), signal.SIGKILL)


def arm(kill):
    """Returns a list that grows with each commit."""
    commits, transaction = [], SqliteStore.transaction

    @contextlib.contextmanager
    def counted(store):
        with transaction(store):
            yield
            commits.append(None)
            if (due := kill and len(commits) == kill.commit) and kill.before:
                kill.strike()
        if due:
            threading.Timer(kill.delay, kill.strike).start() if kill.delay else kill.strike()

    SqliteStore.transaction = counted
    return commits


def life(work, kill=None):
    """What `work` returned and how many commits it made, or None if it was killed first."""
    with tempfile.TemporaryFile("w+") as answer, tempfile.TemporaryFile("w+") as printed:
        if (pid := os.fork()) == 0:
            try:
                os.dup2(printed.fileno(), 1), os.dup2(printed.fileno(), 2)
                signal.alarm(PATIENCE)
                commits, value = arm(kill), work()
                json.dump([asyncio.run(value) if asyncio.iscoroutine(value) else value, len(commits)], answer)
                answer.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        answer.seek(0), printed.seek(0)
        assert status in (0, -signal.SIGKILL), (
            f"Status {status} in {os.getcwd()} with {kill}:\n{printed.read()[-3000:]}"
        )
        return json.load(answer) if status == 0 else None


def survive(work, kills):
    """Start it again after each kill. Returns what it returned in the end, and how many kills struck."""
    for struck, kill in enumerate([*kills, None]):
        if ended := life(work, kill):
            return ended[0], struck
    raise AssertionError("Something else killed it.")


@contextlib.contextmanager
def folder():
    """A new working directory, which is kept if something goes wrong in it."""
    with contextlib.chdir(path := tempfile.mkdtemp(prefix="logos-kills-")):
        yield
    shutil.rmtree(path, ignore_errors=True)


def lines(name):
    return Path(name).read_text().splitlines() if os.path.exists(name) else []
