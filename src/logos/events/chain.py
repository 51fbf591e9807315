"""The hash chain. It covers content through a salted digest, so it still verifies once content is erased."""

import struct
from hashlib import sha256
from typing import Final

from logos.events.event import Event

GENESIS: Final = bytes(32)
SALT_BYTES: Final = 16
_header = struct.Struct(">qdqI").pack


def digest(salt: bytes, content: bytes) -> bytes:
    return sha256(salt + content).digest()


def link(previous: bytes, event: Event, data: bytes, content_digest: bytes) -> bytes:
    """The hash of `event`, given its encoded data. The digest is empty for an event without content."""
    header = _header(event.seq, event.time, event.cause or 0, len(data))
    return sha256(b"".join((previous, header, data, event.type.encode(), b"\0", content_digest))).digest()
