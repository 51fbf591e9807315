"""Try each limit in docs/limits.md, in a fresh process under a cap on memory and CPU time."""

import argparse
import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time

from support import TESTS

from logos import LogosError
from rigs.limits.rig import Refused, figures, trials

MEMORY_BYTES = 4 * 2**30
CPU_SECONDS = 120
QUICK_SECONDS = 20
LONGEST_REFUSAL = 2000  # Characters. One that quotes its input whole hides the cause.
HUNG_SECONDS = 170


def try_sizes(trial):
    """Runs in the capped process. The exit status says whether every size came out as it should."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    home = os.getcwd()
    for number, size in enumerate(trial.sizes(figures()[trial.row])):
        with tempfile.TemporaryDirectory(dir=home) as folder, contextlib.chdir(folder):
            began, refusal = time.monotonic(), None
            try:
                trial.attempt(size)
            except (Refused, LogosError) as error:
                refusal = str(error)
            seconds = time.monotonic() - began
        print(f"  {size:>13,} {seconds:6.1f} s  {'works' if refusal is None else ' '.join(refusal.split())[:110]}")
        if (refusal is None) != (number == 0):
            sys.exit("It should have been refused." if number else "It should have worked.")
        if refusal is not None and (not re.search(trial.says, refusal) or "Traceback" in refusal):
            sys.exit(f"The refusal should say {trial.says!r}, with no traceback: {refusal[:LONGEST_REFUSAL]}")
        if refusal is not None and (seconds > trial.due + QUICK_SECONDS or len(refusal) > LONGEST_REFUSAL):
            sys.exit("The refusal was slow, or too long to read.")


def passes(name):
    env = {key: value for key, value in os.environ.items() if not key.startswith("LOGOS_")}
    env |= {"PYTHONPATH": str(TESTS), "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", "rigs.limits.trying", "--here", name]
        process = subprocess.Popen(command, cwd=folder, env=env, stderr=errors, start_new_session=True)
        try:
            process.wait(HUNG_SECONDS)
        except subprocess.TimeoutExpired:
            print("  It hung.")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        errors.seek(0)
        said = errors.read()
    if process.wait() == 0 and "Traceback" not in said:
        return True
    print(f"  FAILED with status {process.returncode}. {said[-800:]}")
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="take only the trials whose row, name or module holds one of these")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return try_sizes(trials([options.here.partition(".")[0]])[options.here])
    outcomes = {}
    for name, trial in trials().items():
        title = f"{trial.row} ({name})"
        if any(word in title for word in options.words or [""]):
            print(title, flush=True)
            outcomes[name] = passes(name)
    if not outcomes:
        parser.error("No trial holds one of those words.")
    failed = [name for name, passed in outcomes.items() if not passed]
    print(f"{len(outcomes) - len(failed)} of {len(outcomes)} trials passed.", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
