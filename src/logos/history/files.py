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
SPACE: Final = re.compile(r"[\s\ufeff\x1a]*")  # Joined files have a byte order mark in the middle.
decoder: Final = json.JSONDecoder()


class Broken(UsageError):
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


class Document:
    """One JSON value, or several in a row. Lines are kept for the items of the outermost arrays too."""

    def __init__(self, raw: bytes, source: str) -> None:
        if len(raw) > MAX_BYTES:
            raise too_large(source)
        self.source, self._text = source, text_of(raw, source)
        self._at = self._counted = 0
        self._line = 1

    def _peek(self) -> str:
        match = SPACE.match(self._text, self._at)
        assert match
        self._at = match.end()
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._text[self._at : self._at + 1]

    def _value(self) -> tuple[int, Any]:
        self._peek()
        try:
            value, self._at = decoder.raw_decode(self._text, self._at)
            return self._line, normalise(value, depth=-10)  # The file's own structure is on top of a value's.
        except json.JSONDecodeError as error:
            cut = error.pos >= len(self._text.rstrip()) or error.msg.startswith("Unterminated")
            problem = f"{error.msg.removesuffix(' at').removesuffix(' starting')} at column {error.colno}"
            cause = "The file ends in the middle of a value." if cut else f"This is not JSON: {problem}."
            raise Broken(self.source, self._text.count("\n", 0, min(error.pos, self._end)) + 1, cause) from None
        except (ValueError, RecursionError):
            raise Broken(self.source, self._line, "This is nested too deeply, or has an enormous number.") from None

    @property
    def _end(self) -> int:
        return len(self._text.rstrip())

    def _items(self) -> Iterator[tuple[int, Any]]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
            if self._peek() == ",":
                self._at += 1
            elif self._peek() != "]":
                raise Broken(self.source, self._line, "This is not JSON: an array needs a comma or a ] here.")
        self._at += 1

    def groups(self) -> Iterator[list[tuple[int, Any]]]:
        """The items of each outermost array, and each run of other values."""
        run: list[tuple[int, Any]] = []
        while first := self._peek():
            if first == "[":
                yield from filter(None, (run, list(self._items())))
                run = []
            else:
                run.append(self._value())
        if run:
            yield run
