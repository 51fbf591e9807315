"""What the worker and its supervisor say to each other, over a private pipe."""

from typing import Final

import msgspec

from logos.bus.frames import Frame
from logos.sdk.loader import Launch, Report


class Spawn(Frame):
    pool: str
    shared: bool
    launch: Launch


class Retire(Frame):
    """Let a pool's hosts finish and leave, or with `force`, kill those that are still loading."""

    pool: str
    force: bool = False


class Up(Frame):
    pass


class Reported(Frame):
    pool: str
    pid: int
    report: Report


class Printed(Frame):
    pool: str
    text: str


class Exited(Frame):
    pool: str
    pid: int
    code: int
    ready: bool
    error: str
    output: str


unpack: Final = msgspec.json.Decoder(Spawn | Retire | Up | Reported | Printed | Exited).decode
