"""Reading the small files that configure an agent."""

from typing import Any, Final

import msgspec

from logos.events.decoding import text_of
from logos.events.errors import UsageError

MAX_BYTES: Final = 4 * 2**20


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Correct the path.") from None
    except ValueError:
        raise UsageError(f"{path!r} cannot name a file. Correct the path.") from None
    if len(raw) > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MB, so it is hardly configuration.")
    return text_of(raw, path)


def typed(value: Any, kind: Any, where: str, strict: bool = True) -> Any:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise UsageError(f"{where} has a wrong value: {error}.") from None
