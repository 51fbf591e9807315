"""Many sessions at once, each with four calls to a hosted model and three to a blocking tool, all of half a second."""

import contextlib
import subprocess
import sys
import threading

import psutil

from bench.speed.environments import HERE, BenchError

STEPS, SECONDS = 3, 0.5


@contextlib.contextmanager
def provider():
    """Yields the variables that lead a client to it."""
    command = [sys.executable, HERE / "trials/provider.py", str(STEPS), str(SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as mock:
        try:
            url = f"http://127.0.0.1:{int(mock.stdout.readline())}/v1"
            yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "no key is needed", "NO_PROXY": "127.0.0.1"}
        finally:
            mock.kill()


@contextlib.contextmanager
def peak_memory():
    """Yields a list of samples: the bytes of the processes that we start meanwhile, with shared pages counted once."""
    samples, over, us = [0], threading.Event(), psutil.Process()
    earlier = us.children()

    def watch():
        while not over.wait(0.5):
            with contextlib.suppress(psutil.Error):
                started = [child for child in us.children() if child not in earlier]
                found = [one.memory_full_info() for top in started for one in (top, *top.children(recursive=True))]
                samples.append(sum(getattr(one, "pss", one.rss) for one in found))

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        over.set()


def sample(bench, sessions, **trial):
    """The seconds and the megabytes."""
    script = "logos_crowd" if bench.contender == "logos" else "pydantic_ai_crowd"
    with provider() as env, peak_memory() as samples:
        trial = bench.run(script, steps=STEPS, sessions=sessions, env=env, **trial)
    trial.answered()
    if any([call.count for call in trial.calls(session)] != [1] * STEPS for session in range(sessions)):
        raise BenchError(f"{script} did not call the tool once at each step.")
    return trial.seconds, max(samples) / 1e6
