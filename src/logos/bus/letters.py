"""What sites say to one another. As on the bus, any letter may be lost, and each may come twice.

A site is a folder of receipts on one machine. A node is one runtime at a site.
"""

import contextlib
from collections.abc import Callable
from typing import Any, Final, Literal, Protocol

import msgspec
from msgspec import Raw, Struct

from logos.bus.frames import Result
from logos.events.spec import Manifest

EVERYONE: Final = "all"


class Letter(Struct, tag_field="op", tag=str.lower, omit_defaults=True):
    node: str  # The sender.


class Close(Letter):
    """To a site: what became of this attempt? With `kill`, first end its process group, and by force if it is 2."""

    receipt: str
    void: bool = False
    doom: bool = False
    kill: int = 0


class Closed(Letter):
    receipt: str
    state: Literal["result", "in_doubt", "running", "never_ran", "blank"]
    result: Result | None = None
    saved: dict[str, Any] = {}
    age: float | None = None  # Seconds since it began, because clocks differ.


class Discard(Letter):
    receipts: list[str]


class Who(Letter):
    """To everyone: who serves plugins?"""


class Here(Letter):
    """To everyone, over and over. `link` changes when letters to it or from it may have been lost."""

    link: int
    versions: dict[str, str]


class Issue(Letter):
    """Asks a node for its manifests and for blank receipts."""

    count: int


class Issued(Letter):
    versions: dict[str, str]
    manifests: dict[str, Manifest]
    receipts: list[str]


class Relay(Letter):
    """A frame on its way to a plugin's host, or back."""

    frame: Raw
    plugin: str = ""
    shared: bool = False


class Carrier(Protocol):
    def send(self, address: str, letter: Letter) -> None:
        """To a site, a node or everyone."""


Receiver = Callable[[Letter, Carrier], None]
_decode: Final = msgspec.json.Decoder(Close | Closed | Discard | Who | Here | Issue | Issued | Relay).decode


def deliver(body: bytes, receive: Receiver, carrier: Carrier) -> None:
    """A letter that cannot be read, or that relays such a frame, counts as lost. It may be from a newer Logos."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        receive(_decode(body), carrier)
