"""Ctrl-C and SIGTERM. The first stops a command cleanly. The second ends it as a crash would, which is also safe."""

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator

STOPS = (signal.SIGINT, signal.SIGTERM)
received: list[int] = []


class Stopped(BaseException):
    """A signal ended the command. `advice` says how to go on."""

    def __init__(self, advice: str = "") -> None:
        self.advice = advice or f"Stopped. To start again:\n  {shlex.join(['logos', *sys.argv[1:]])}"


def raise_stopped() -> None:
    raise Stopped


reactions: list[Callable[[], object]] = [raise_stopped]


@contextlib.contextmanager
def reacting(reaction: Callable[[], object] = raise_stopped) -> Iterator[None]:
    """Choose what the first signal does. By default it raises, which is what breaks into a blocking call."""
    reactions.append(reaction)
    try:
        yield
    finally:
        reactions.pop()


def install() -> None:
    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            os._exit(128 + number)
        reactions[-1]()

    for number in STOPS:
        signal.signal(number, handle)


def ignore() -> None:
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
