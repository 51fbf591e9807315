"""The hash chain. It covers content through a salted digest, so it still verifies once content is erased."""

import struct
from hashlib import sha256
from typing import Final, NamedTuple

from logos.events.event import Event

GENESIS: Final = bytes(32)
SALT_BYTES: Final = 16
DIGEST_BYTES: Final = 32
_header = struct.Struct(">qdqI").pack


class Sealed(NamedTuple):
    """An event as it is stored, with its blobs put back. Once it is erased, `salt` holds its content's digest.

    `damage` says why its content could not be put together as it was stored.
    """

    seq: int
    type: str
    time: float
    cause: int | None
    data: bytes
    hash: bytes
    salt: bytes | None
    content: bytes | None
    damage: str = ""


def digest(salt: bytes, content: bytes) -> bytes:
    return sha256(salt + content).digest()


def link(previous: bytes, event: Event | Sealed, data: bytes, content_digest: bytes) -> bytes:
    """The hash of `event`, given its encoded data. The digest is empty for an event without content."""
    header = _header(event.seq, event.time, event.cause or 0, len(data))
    return sha256(b"".join((previous, header, data, event.type.encode(), b"\0", content_digest))).digest()


def follows(previous: bytes, event: Sealed) -> bool:
    """Whether this is, to the byte, an event that was logged after the one with the hash `previous`."""
    try:
        if event.content is None:
            content_digest = event.salt or b""
            is_whole = event.salt is None or len(content_digest) == DIGEST_BYTES
        else:
            content_digest = digest(event.salt or b"", event.content)
            is_whole = len(event.salt or b"") == SALT_BYTES
        is_caused = event.cause is None or event.cause > 0  # The hash has one form for none and for 0.
        is_sound = is_whole and is_caused and not event.damage
        return is_sound and link(previous, event, event.data, content_digest) == event.hash
    except (TypeError, ValueError, AttributeError, OverflowError, struct.error):  # A column may hold anything now.
        return False
