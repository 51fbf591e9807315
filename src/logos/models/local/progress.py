"""Progress on standard error: a bar on a terminal, and a line for each fifth anywhere else."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

BAR = 40  # Characters.

Pulse = Callable[[], None]
"""Called often during long work. It raises if the work is no longer wanted."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


@contextlib.contextmanager
def progress(label: str, total: int, pulse: Pulse) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how much of `total` is done."""
    # Standard error is a pipe to the runtime, which says whether a terminal is at the far end.
    terminal = os.environ.get("LOGOS_TTY") == "1"
    shown = 0

    def report(done: int) -> None:
        nonlocal shown
        pulse()
        step = 1 if terminal else 20
        percent = 100 * done // max(total, 1) // step * step
        if percent == shown:
            return
        shown = percent
        if terminal:
            print(f"\r{label} {'━' * (percent * BAR // 100):{BAR}} {percent}%", end="", file=sys.stderr, flush=True)
        else:
            say(f"{label}: {percent}%")

    try:
        yield report
    finally:
        if terminal and shown:
            say("")
