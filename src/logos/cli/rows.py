"""The rows of a file as people save it: CSV with a header, JSON Lines, or JSON."""

import contextlib
import gzip
import io
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from typing import IO, Any, Final, cast

from logos.cli.table import AS_FOUND, CsvOptions, Table
from logos.events.decoding import BOM, encoding_of, is_unicode
from logos.events.errors import UsageError
from logos.events.values import MAX_VALUE_BYTES, TOO_DEEP, canonical, normalise

PLAIN: Final = re.compile(r"true|false|-?(0|[1-9]\d{0,14})(\.\d{0,14}[1-9])?", re.ASCII | re.IGNORECASE)


class Rows:
    """Can be read more than once. `notes` are the choices made on the way that a person may want to overrule."""

    def __init__(self, file: IO[bytes], name: str, encoding: str | None = None, options: CsvOptions = AS_FOUND) -> None:
        self._file, self._name, self._encoding = file, name, encoding or "utf-8"
        self.notes: dict[str, None] = {}
        while not encoding and self._encoding == "utf-8" and (chunk := file.read(2**20)):
            if chunk.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise UsageError(f"{name} is a spreadsheet or an archive. Save it as CSV.")
            # To the end of a line, so that no character is cut. UTF-16 has NULs, and would be cut there.
            self._encoding = encoding_of(chunk if b"\0" in chunk else chunk + file.readline(MAX_VALUE_BYTES))
        if not (encoding or is_unicode(self._encoding)):
            self.notes[f"{name} is not UTF-8, and was read as {self._encoding}. To choose, add --encoding."] = None
        first, *more = [line.strip() for line in itertools.islice(filter(str.strip, self._lines()), 2)] or [""]
        kind = name.lower().removesuffix(".gz").rpartition(".")[2]
        is_json = kind in ("json", "jsonl", "ndjson") or (first[:1] in ("{", "[") and kind not in ("csv", "tsv"))
        if is_json and options != AS_FOUND:
            raise UsageError(f"{name} is JSON. Leave out the flags that describe a CSV file.")
        self._table = Table(self._lines, name, options, self.notes) if first and not is_json else None
        self._by_line = (kind in ("jsonl", "ndjson") and first != "[") or bool(more and not parse(first)[1])
        self.is_one_value = is_json and not self._by_line and first[:1] not in "["

    def _lines(self) -> Iterator[str]:
        self._file.seek(0)
        text = None
        try:
            text = io.TextIOWrapper(self._file, self._encoding)
            while line := text.readline(MAX_VALUE_BYTES):
                if len(line) == MAX_VALUE_BYTES:
                    raise UsageError(f"{self._name} has a line of over {MAX_VALUE_BYTES >> 20} MB. Split it.")
                yield line.removeprefix(BOM).removesuffix("\x1a")
        except (UnicodeError, LookupError):
            way = "Name another with --encoding, such as utf-8 or cp1252."
            raise UsageError(f"{self._name} is not text in {self._encoding}. {way}") from None
        finally:
            if text and not self._file.closed:
                text.detach()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table) if self._table else self._json_lines() if self._by_line else self._document()

    def keyed(self, source: str) -> Iterator[tuple[Any, str]]:
        """A row is known by its values and by how many equal rows came before it, wherever it now stands."""
        seen, prefix = Counter[int](), source.encode(errors="replace") + b"\0"
        for row in self:
            plain = {name: self._however_saved(value) for name, value in row.items()} if isinstance(row, dict) else row
            digest = int.from_bytes(blake2b(prefix + canonical(plain), digest_size=15).digest())
            seen[digest] += 1
            yield row, f"row {digest:x} {seen[digest]}"

    def _however_saved(self, value: Any) -> Any:
        """A spreadsheet saves 21.0 as 21, and a later row, such as 007, can turn a column into text."""
        if self._table and isinstance(value, str) and PLAIN.fullmatch(value):
            return json.loads(value.lower())
        return int(value) if type(value) is float and value.is_integer() else value

    def _document(self) -> Iterator[Any]:
        text = io.StringIO()
        for line in self._lines():
            if text.write(line) and text.tell() > MAX_VALUE_BYTES:
                raise UsageError(f"{self._name} is one JSON value of over {MAX_VALUE_BYTES >> 20} MB. Use JSON Lines.")
        value, fault = parse(text.getvalue().rstrip() or "[]")
        if fault:
            raise UsageError(f"{self._name} is not JSON ({fault}). Correct it.")
        return iter(value if isinstance(value, list) else [value])

    def _json_lines(self) -> Iterator[Any]:
        for at, line in ((at, line) for at, line in enumerate(self._lines(), 1) if line.strip()):
            value, fault = parse(line)
            if not fault:
                yield value
            elif line.endswith("\n") or at == 1:
                raise UsageError(f"Line {at} of {self._name} is not JSON ({fault}). Correct it.")
            else:
                self.notes[f"Line {at} of {self._name} is unfinished, and was left for the next time."] = None


def opened(path: str, stack: contextlib.ExitStack) -> IO[bytes]:
    file: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(os.path.expanduser(path), "rb"))  # noqa: SIM115
    if not file.seekable():
        shutil.copyfileobj(file, copy := stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        file = copy
    file.seek(0)
    is_packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if is_packed else file


def parse(text: str) -> tuple[Any, str]:
    """A value as the log would store it, or else its fault. Python writes NaN where a number is missing."""
    try:
        return normalise(json.loads(text, parse_constant=lambda word: None if word == "NaN" else word)), ""
    except json.JSONDecodeError as error:
        line = f"line {error.lineno:,}, " if "\n" in text.rstrip() else ""
        return None, f"{error.msg}, at {line}column {error.colno:,}"
    except (ValueError, RecursionError) as error:
        return None, f"it is {TOO_DEEP}" if isinstance(error, RecursionError) else str(error)
