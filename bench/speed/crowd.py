"""Many sessions at once, each with four calls to a hosted model and three to a blocking tool, all of half a second."""

import contextlib
import os
import subprocess
import sys
import threading

import psutil

from bench.speed.environments import HERE, BenchError

STEPS, SECONDS = 3, 0.5


@contextlib.contextmanager
def provider():
    """Yields its process, and the variables that lead a client to it."""
    command = [sys.executable, HERE / "trials/provider.py", str(STEPS), str(SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as mock:
        try:
            url = f"http://127.0.0.1:{int(mock.stdout.readline())}/v1"
            yield mock, {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "no key is needed", "NO_PROXY": "127.0.0.1"}
        finally:
            mock.kill()


@contextlib.contextmanager
def peak_memory(but):
    """Yields a list of samples: the bytes of all our child processes but one, with shared pages counted once."""
    samples, over = [0], threading.Event()

    def watch():
        while not over.wait(0.5):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(os.getpid()).children(recursive=True)
                found = [child.memory_full_info() for child in children if child.pid != but]
                samples.append(sum(getattr(one, "pss", one.rss) for one in found))

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        over.set()


def sample(bench, sessions, **trial):
    """The seconds and the megabytes."""
    script = "logos_crowd" if bench.contender == "logos" else "pydantic_ai_crowd"
    with provider() as (mock, env), peak_memory(but=mock.pid) as samples:
        trial = bench.run(script, steps=STEPS, sessions=sessions, env=env, **trial)
    trial.answered()
    if any([call.count for call in trial.calls(session)] != [1] * STEPS for session in range(sessions)):
        raise BenchError(f"{script} did not call the tool once at each step.")
    return trial.seconds, max(samples) / 1e6
