"""The frames on the bus. Any of them may be lost."""

from typing import Any, Final

import msgspec
from msgspec import Struct

from logos.events.messages import Message, Request

_encoder: Final = msgspec.json.Encoder()


class Frame(Struct, tag_field="op", tag=str.lower, omit_defaults=True, gc=False):
    pass


class Hello(Frame):
    """A host offers to serve a pool: one call at a time, or any number. The worker names no pool."""

    pool: str = ""
    shared: bool = False
    pid: int = 0


class CallRequest(Frame, tag="call"):
    """One attempt at a call. A model's `messages` extend the request whose hash is `base`, if there is one."""

    id: str
    kind: str
    name: str
    key: str
    session: str
    time: float
    attempt: int
    pool: str = ""
    receipt: str = ""
    effect: str = "read"
    vars: dict[str, Any] = {}
    args: Any = None
    extras: dict[str, Any] = {}
    hash: str = ""
    base: str = ""
    request: Request | None = None
    messages: list[Message] = []


class Result(Frame):
    """How an attempt ended. `content` has `value` or `error`, and may have `images` and `saved`.

    ok, error and not_done end the call. raised and in_doubt leave its effect unknown. A model may
    also answer retry, refused or overflow, or miss if it no longer has the request that it was told to extend.
    """

    id: str
    status: str
    content: dict[str, Any] = {}
    seconds: float = 0.0
    after: float | None = None
    reason: str = ""  # It raised an `error` of its own, or lost its `connection`. A model `rejected` the content.


class Delta(Frame):
    id: str
    text: str = ""


class Cancel(Frame):
    id: str


class CallAborted(Frame, tag="lost"):
    """No result will come. Only the attempt's receipt can say whether it ran.

    `pid` is the host that died with it, and `unavailable` says why nothing can serve it.
    """

    id: str
    pid: int = 0
    unavailable: str = ""
    crash: str = ""


class Query(Frame):
    """A question about the log, from the attempt `id`. It is not logged."""

    id: str
    number: int
    what: str
    args: dict[str, Any] = {}


class Answer(Frame):
    id: str
    number: int
    value: Any = None
    error: str = ""


class Publish(Frame):
    session: str
    type: str
    content: Any = None
    key: str | None = None
    create: bool = False


def pack(frame: Any) -> bytes:
    return _encoder.encode(frame) + b"\n"


unpack: Final = msgspec.json.Decoder(
    Hello | CallRequest | Result | Delta | Cancel | CallAborted | Query | Answer | Publish
).decode


class Lines:
    """Cuts a stream into lines, in time that grows with its length however it arrives."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines and self._pieces:
            lines[0] = b"".join([*self._pieces, lines[0]])
            self._pieces = []
        if rest:
            self._pieces.append(rest)
        return lines
