"""Running one shell command in bounded time and memory, and leaving none of its processes behind."""

import contextlib
import os
import selectors
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from logos.events.credentials import TOKENS
from logos.toolkits.sandbox import Sandbox
from logos.toolkits.workspace import explained
from logos.tools import Port, ToolError
from logos.tools.secrets import Secrets

KEY_VARIABLE = "LOGOS_CALL_KEY"
PIPE_BYTES = 2**20  # The most that a pipe holds, so one read empties it.
POLL_SECONDS = 0.05

terminated = threading.Event()


@contextlib.contextmanager
def ending_in_order() -> Iterator[None]:
    """A cancel sends the host SIGTERM. It first stops its command, and takes back what that may not leave behind."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if terminated.is_set():
            signal.raise_signal(signal.SIGTERM)


class Output:
    """The start and the end of a stream of any length."""

    def __init__(self, limit: int, secrets: Secrets) -> None:
        self.secrets = secrets
        self.limit, self.half = limit, max(1, limit // 2)
        self.kept = bytearray()
        self.total = 0

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        self.kept += chunk
        if self.total > self.limit:
            del self.kept[self.half : -self.half]

    def __str__(self) -> str:
        if self.total <= self.limit:
            return self.kept.decode(errors="replace")
        head, tail = self.kept[: self.half], self.kept[-self.half :]
        head, tail = head[: head.rfind(b"\n") + 1] or head, tail[tail.find(b"\n") + 1 :] or tail
        gap = f"[{self.total - len(head) - len(tail):,} bytes left out]"
        # Half a secret would not be recognised later.
        start, _ = self.secrets.split(head.decode(errors="replace"))
        return "\n".join([start.removesuffix("\n"), gap, self.secrets.after_cut(tail.decode(errors="replace"))])


def run(command: str, port: Port, box: Sandbox, folder: Path, key: str, timeout: float, limit: int) -> str:
    """What the command printed on both streams, and how it ended."""
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    words = [shutil.which("bash") or "/bin/sh", "-c", "--", command]
    with contextlib.ExitStack() as stack:
        with explained("The command could not start"):
            launch = stack.enter_context(box.launch(words, {**port.environ, KEY_VARIABLE: key}))
            process = subprocess.Popen(
                launch.command,
                cwd=folder,
                env=launch.env,
                preexec_fn=launch.enter,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        status, stopped = follow(process, output := Output(limit, port.secrets), key, timeout)
    printed = console_token(port).redact(str(output))
    remarks = filter(
        None, [box.explain(launch, printed, status != 0), *launch.remarks, ending(status, stopped, timeout)]
    )
    return "\n".join([printed.rstrip(), *(f"[{remark}]" for remark in remarks)]).lstrip("\n")


def follow(process: subprocess.Popen[bytes], output: Output, key: str, timeout: float) -> tuple[int | None, bool]:
    """Its exit status, if it ended in time, and whether anything had to be stopped."""
    deadline = time.monotonic() + timeout
    assert process.stdout
    with process, selectors.DefaultSelector() as selector:
        pipe = selector.register(process.stdout, selectors.EVENT_READ).fd
        # The shell's exit ends the call. The pipe's end may never come: a background child can hold it open.
        while process.poll() is None and time.monotonic() < deadline and not terminated.is_set():
            if selector.select(POLL_SECONDS):
                output.add(chunk := os.read(pipe, PIPE_BYTES))
                if not chunk:  # `wait` doubles its pauses, and so the time that a sandbox takes to be dismantled.
                    time.sleep(0.001)
        status = process.poll()
        stopped = stop(process, key)
        if selector.select(0):
            output.add(os.read(pipe, PIPE_BYTES))
    return status, stopped


def console_token(port: Port) -> Secrets:
    """`logos serve` keeps one beside the log, and may have made it since this plugin started."""
    for folder in port.private[:1]:
        with contextlib.suppress(OSError, UnicodeError):
            return Secrets({TOKENS: Path(folder, "token").read_text("ascii").strip()})
    return Secrets({})


def ending(status: int | None, stopped: bool, timeout: float) -> str:
    if status is None:
        return f"Stopped after {timeout:g} seconds. It may have done part of its work."
    how = f"Exit status {status}" if status >= 0 else f"Ended by signal {-status} ({signal.strsignal(-status)})"
    return f"{how}." + " Its background processes were stopped." * stopped


def stop(shell: subprocess.Popen[bytes], key: str) -> bool:
    """Kill what is left of a command, and say whether there was anything."""
    killed: list[psutil.Process] = []
    found = []
    if shell.poll() is None:
        found = [leader := psutil.Process(shell.pid), *leader.children(recursive=True)]
    # Parents first, or a shell would go on to its next command. Then again, for what was forked meanwhile.
    while found := [process for process in found + orphans(key) if process not in killed]:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed += found
    return bool(killed)


def orphans(key: str) -> list[psutil.Process]:
    """A command shares its host's session, so its processes are told apart by their environment."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if pid != os.getpid() and os.getsid(pid) == os.getsid(0):
                process = psutil.Process(pid)
                if environment(process).get(KEY_VARIABLE) == key:
                    found.append(process)
    return found


def environment(process: psutil.Process) -> dict[str, str]:
    """It reads as empty for a moment while a process replaces its program."""
    deadline = time.monotonic() + 0.25
    while not (found := process.environ()) and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
        time.sleep(0.002)
    return found
