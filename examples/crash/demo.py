"""Run an agent, kill it at the worst instant, resume it and undo it, with the real commands in a temporary folder."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from rich.console import Console

STATEMENT = Path("statement.txt")
say = Console(highlight=False, markup=False, soft_wrap=True).print


def logos(*args, **env):
    say(f"$ logos {shlex.join(args)}", style="cyan")
    env = {name: value for name, value in os.environ.items() if name != "LOGOS_LOG"} | env
    command = [sys.executable, "-m", "logos", *args]
    return psutil.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def relay(process):
    for line in process.stdout:
        say("  " + line.decode().rstrip(), style="dim")
    return process.wait()


def kill_everything(process):
    with contextlib.suppress(psutil.Error):
        victims = [process, *process.children(recursive=True)]
        for signal in ("suspend", "kill"):  # Frozen first, so that none can tidy up after another.
            for victim in victims:
                with contextlib.suppress(psutil.Error):
                    getattr(victim, signal)()
        return victims
    return []


def statement(*expected):
    """Show the bank's own record, and stop unless it has exactly these amounts."""
    say("$ cat statement.txt", style="cyan")
    lines = STATEMENT.read_text().splitlines() if STATEMENT.exists() else []
    for line in lines:
        say("  " + line)
    if tuple(int(line.split()[1]) for line in lines) != expected:
        sys.exit(f"The statement should have had the amounts {expected}.")


def main():
    say("1. An agent books a trip. All its processes are killed just after the hotel is charged.", style="bold")
    running = logos("run", "Book my trip.", "--session", "trip", STALL_AT="hotel")
    try:
        while running.poll() is None and not (STATEMENT.exists() and "hotel" in STATEMENT.read_text()):
            time.sleep(0.01)
    finally:
        killed = kill_everything(running)
    relay(running)
    say("$ kill -9", *(victim.pid for victim in killed), style="red")
    statement(-420, -310)

    say("\n2. The log has no result for the hotel. Logos asks the tool's probe, and does not pay again.", style="bold")
    status = relay(logos("resume", "trip"))
    statement(-420, -310, -95)

    say("\n3. Undo runs each booking's inverse, newest first.", style="bold")
    status |= relay(logos("undo", "trip"))
    statement(-420, -310, -95, 95, 310, 420)
    if not status:
        say("\nEach was charged once and refunded once. The agent is in examples/crash/trip.py.", style="bold green")
    return status


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in ("logos.toml", "trip.py"):
            shutil.copy(Path(__file__).with_name(name), folder)
        with contextlib.chdir(folder):
            sys.exit(main())
