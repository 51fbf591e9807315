"""The work that every contender does: a scripted model, a tool, and a record of each call to them.

A step is one model call, given the whole history, and one tool call of about 100 bytes in and 1 KB out.
Only the standard library is used, since this is imported in every environment.
"""

import functools
import hashlib
import json
import mmap
import os
import signal
import time
import types

# Both are inherited, so a model or tool in another process sees the same trial.
trial = types.SimpleNamespace(**json.loads(os.environ["SPEED_TRIAL"]))
RUNTIME_PID = int(os.environ.setdefault("SPEED_PID", str(os.getpid())))

SESSIONS = [f"s{number}" for number in range(trial.sessions)]
ANSWER = "done"
_report = {"pid": os.getpid()}


def stamp(moment):
    """Note the wall clock at `imported`, `ready` or `ended`."""
    _report[moment] = time.time()


def report(**figures):
    print(json.dumps(_report | figures), flush=True)


def assert_durable(pragma):
    """`pragma` reads a setting from the very connection that the contender writes with."""
    found = pragma("journal_mode"), pragma("synchronous")
    assert found == ("wal", 2), f"WAL with synchronous=FULL is required, and the store has {found}"


@functools.cache
def _marks():
    with open(trial.marks, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def _mark(session, step, is_tool):
    """Record a call in shared memory, which takes no system call and survives a kill. `launch.Call` reads it."""
    marks, at = _marks(), 3 * (2 * (int(session[1:]) * (trial.steps + 1) + step) + is_tool)
    marks[at] = now = time.time()
    marks[at + 1] = _pid()
    marks[at + 2] += 1
    return now


@functools.cache
def _pid():
    return os.getpid()


@functools.cache
def _deadline():
    return time.time() + trial.cap


def _text(seed, size):
    return hashlib.shake_128(seed.encode()).hexdigest(size // 2)


def arguments(session, step):
    return {"session": session, "step": step, "query": _text(f"{session}:{step}", 60)}


def model(session, length, last):
    """The next tool call's arguments, or None to answer, given the history's length and its last message's text."""
    step = length // 2
    now = _mark(session, step, False)
    assert not step or _text(arguments(session, step - 1)["query"], 1024) in last, "the last result is wrong"
    if step == trial.steps and trial.mode == "crash":
        os.kill(RUNTIME_PID, signal.SIGKILL)
        os._exit(1)
    if step == trial.steps or (trial.cap and now > _deadline()):
        return None
    return arguments(session, step)


def tool(session, step, query):
    _mark(session, step, True)
    return _text(query, 1024)


def block(session, step):
    _mark(session, step, True)
    time.sleep(0.5)
    return _text(session, 1024)
