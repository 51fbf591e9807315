"""The JSON values in a file, each with the line on which it begins."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, Final

from logos.events.decoding import text_of
from logos.events.errors import UsageError
from logos.events.values import normalise

MAX_BYTES: Final = 2**30
START: Final = re.compile(r"[^\s\ufeff\x1a]")  # Joined files have a byte order mark in the middle.


class BadFile(UsageError):
    def __init__(self, source: str, line: int, cause: str) -> None:
        super().__init__(f"{source}, line {line}: {cause} Nothing was imported.")


def read(path: str) -> bytes:
    try:
        if os.path.isfile(path) and os.path.getsize(path) > MAX_BYTES:
            raise too_large(path)
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Correct the path.") from None


def too_large(source: str) -> UsageError:
    return UsageError(f"{source} is larger than {MAX_BYTES >> 30} GB. Split it between sessions.")


def values(raw: bytes, source: str) -> Iterator[tuple[int, Any]]:
    """One value, or several in a row. msgspec would refuse the NaN that Python programs write."""
    if len(raw) > MAX_BYTES:
        raise too_large(source)
    text, decoder = text_of(raw, source).rstrip(), json.JSONDecoder()
    line, start, end = 1, 0, 0
    while found := START.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            value = normalise(value, depth=-11)  # The file's own structure is on top of a value's.
        except json.JSONDecodeError as error:
            if error.pos >= len(text) or error.msg.startswith("Unterminated"):
                raise BadFile(source, error.lineno, "The file ends in the middle of a value.") from None
            problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise BadFile(source, error.lineno, f"This is not JSON: {problem}.") from None
        except (ValueError, RecursionError):
            raise BadFile(source, line, "This is nested too deeply, or has an enormous number.") from None
        yield line, value
