"""A folder in which runtimes are started and killed, and what can be seen of them from outside. Linux only."""

import asyncio
import collections
import contextlib
import ctypes
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

from rigs.crash import bank

PATIENCE = 120
PR_SET_CHILD_SUBREAPER = 36
TITLES = {"router": "logos-router", "supervisor": "logos-site", "tool": "logos-host"}
# Inline, the worker is the tools' caller, and is killed most often with its programs left running.
TARGETS = {"process": ("worker", *TITLES, "all"), "inline": ("worker", "worker", "worker", "program", "all")}


class Stuck(Exception):
    pass


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"Waited {PATIENCE} seconds for {what}.")
        time.sleep(0.002)
    return value


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def send(number, processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


class Ledger:
    """The bank's file, read as it grows."""

    def __init__(self):
        bank.LEDGER.touch()
        self._offset = 0
        self.paid = collections.Counter()
        self.inside = {}  # The process of each call that has entered the tool and not left.

    def read(self):
        with bank.LEDGER.open("rb") as file:
            file.seek(self._offset)
            lines = file.read().rpartition(b"\n")[0].splitlines()
        for line in lines:
            self._offset += len(line) + 1
            what, payment, pid = line.decode().split()
            if what == "paid":
                self.paid[payment] += 1
            elif what == "entered":
                self.inside[payment] = int(pid)
            else:
                self.inside.pop(payment, None)
        return self


class Rig:
    def __init__(self, tally):
        self.tally, self.worker, self._workers = tally, None, set()

    def __enter__(self):
        # Orphans become our children, so none can escape the count, and we never signal a stranger.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._home, self.folder = os.getcwd(), Path(tempfile.mkdtemp(prefix="crashes-"))
        os.chdir(self.folder)
        os.mkdir("tmp")
        bank.HOLD.mkdir()
        self.ledger = Ledger()
        return self

    def __exit__(self, error, *_):
        if not error:
            with contextlib.suppress(Stuck):
                until(lambda: not self.everyone(), "the last process to end")
        left = self.everyone()
        send(signal.SIGKILL, left)
        self.tally["processes left"] += len(left)
        self.tally["receipts left"] += len(list(self.folder.glob("**/*-site/receipts/*")))
        self.tally["temporary folders left"] += len(os.listdir("tmp"))
        if error and os.path.exists("stderr"):
            print(Path("stderr").read_text()[-4000:], file=sys.stderr)
        os.chdir(self._home)
        shutil.rmtree(self.folder)

    def start(self, work, *args):
        """Run a worker. It is forked with Logos imported, or a thousand restarts would be mostly imports."""
        sys.stdout.flush()
        if pid := os.fork():
            self.worker = psutil.Process(pid)
            self._workers.add(pid)
            return self.worker
        try:
            os.environ["TMPDIR"] = tempfile.tempdir = os.path.abspath("tmp")
            os.dup2(os.open("stderr", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
            os.dup2(os.open(f"report-{os.getpid()}", os.O_WRONLY | os.O_TRUNC | os.O_CREAT), 1)
            print(json.dumps(asyncio.run(work(*args))), flush=True)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)

    def status(self, worker=None):
        worker = worker or self.worker
        until(lambda: not is_alive(worker), "a worker to end")
        self._workers.remove(worker.pid)
        return os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])

    def report(self, worker=None):
        """What a worker returns, once it has ended by itself."""
        worker = worker or self.worker
        status, printed = self.status(worker), Path(f"report-{worker.pid}").read_text()
        if status:
            raise Stuck(f"A worker ended with status {status}. {printed}")
        return json.loads(printed)

    def everyone(self):
        """Every live process that we are behind. Dead orphans are buried on the way."""
        found = psutil.Process().children(recursive=True)
        for process in found:
            with contextlib.suppress(OSError, psutil.Error):
                if process.pid not in self._workers:
                    os.waitpid(process.pid, os.WNOHANG)
        return [process for process in found if is_alive(process)]

    def family(self, title=None):
        found = []
        for process in self.worker.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if title in (None, process.name()) and is_alive(process):
                    found.append(process)
        return found

    def aim(self, target, among=None):
        """The processes that a target stands for now. `among` has the ids of the hosts or programs to choose from."""
        if target == "worker":
            return [self.worker]
        if target == "all":
            return self.everyone()
        found = self.family(TITLES.get(target))
        found = [p for p in found if target not in ("tool", "program") or among is None or p.pid in among]
        return random.sample(found, min(1, len(found)))

    def kill(self, victims):
        send(signal.SIGSTOP, victims)  # So that none of them sees another die.
        send(signal.SIGKILL, victims)
        until(lambda: not any(map(is_alive, victims)), "the killed to die")

    def strike(self, target):
        """Kill the target at an instant when the ledger shows one of this worker's calls inside the tool."""

        def attempt():
            if not is_alive(self.worker):
                raise Stuck("A worker ended before it was killed.")
            runners = self.family("logos-host") if bank.ISOLATION == "process" else [self.worker, *self.family()]
            hosts = {process.pid for process in runners}
            victims = self.aim(target, hosts & {*self.ledger.read().inside.values()})
            send(signal.SIGSTOP, victims)
            witnesses = {process.pid for process in victims} if target in ("tool", "program") else hosts
            if victims and witnesses & {*self.ledger.read().inside.values()}:
                self.kill(victims)
                return True
            send(signal.SIGCONT, victims)
            return False

        until(attempt, f"a call in flight, to kill the {target}")
        self.tally[f"kills: {target}"] += 1

    def await_payments(self, count):
        until(lambda: len(self.ledger.read().paid) >= count, f"{count} payments")

    def audit(self, answers):
        """Hold what each session says that it was told against the ledger."""
        paid, tally = self.ledger.read().paid, self.tally
        told = {f"{session}/{n}": text for session, texts in answers.items() for n, text in enumerate(texts or ())}
        tally["sessions"] += len(answers)
        tally["payments"] += len(paid)
        tally["unfinished"] += sum(texts is None for texts in answers.values())
        tally["repeated"] += paid.total() - len(paid)
        tally["lost"] += len(told.keys() ^ paid.keys())
        tally["wrong results"] += sum(payment != text for payment, text in told.items())
