"""The rows of a file as people save it: CSV with a header, JSON Lines, or JSON."""

import csv
import functools
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, Final

import msgspec

from logos.events.decoding import BOM, encoding_of
from logos.events.errors import UsageError
from logos.events.values import MAX_VALUE_BYTES, TOO_DEEP, normalise

SAMPLE_LINES: Final = 1000  # From which the delimiter, the header and the decimal mark are worked out.
CHUNK_BYTES: Final = 2**20
WORDS: Final = {"": None, "true": True, "false": False}
MISSING: Final = ("na", "n/a", "#n/a", "nan", "null", "none", "-")  # Among numbers.
TOTALS: Final = ("total", "totals", "sum", "grand total")
LABEL: Final = "row"  # For the first column of a table from R, whose header leaves it out.
MINUS: Final = "\u2212"  # As spreadsheets write it in Sweden and Norway.
GROUPED: Final = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # Thousands to some, and a fraction to others.


def number(mark: str, gap: str) -> re.Pattern[str]:
    """Without leading zeros or a plus, and not too long, since such digits are a code or a telephone number."""
    whole = rf"(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:[{gap}\u00a0\u202f']\d{{3}}){{1,4}})"
    rest = rf"[{mark}]\d+(?:[eE][-+]?\d{{1,2}})?|[eE][-+]\d{{1,2}}"
    return re.compile(rf"[-{MINUS}]?(?:{whole}(?:{rest})?|[{mark}]\d+)", re.ASCII)


NUMBERS: Final = {".": number(".", ","), ",": number(",", ". ")}


class Rows:
    """Can be read more than once. `notes` are the choices made on the way that a person may want to overrule."""

    def __init__(self, file: IO[bytes], name: str, encoding: str | None = None, decimal: str | None = None) -> None:
        self._file, self._name, self._decimal = file, name, decimal
        self.notes: dict[str, None] = {}
        self.is_one_value = False
        self._first_text: dict[str, int] = {}
        self._is_cut = False  # The last line read has no end, so its writer may not have finished it.
        self._encoding = encoding or self._find_encoding()

    def _note(self, text: str) -> None:
        self.notes[text] = None  # Once, however often the file is read.

    def _find_encoding(self) -> str:
        """That of the first part of the file that is not UTF-8."""
        found: str | None = "utf-8"
        while found == "utf-8" and (chunk := self._file.read(CHUNK_BYTES)):
            if chunk.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise UsageError(f"{self._name} is a spreadsheet or an archive. Save it as CSV.")
            # To the end of a line, so that no character is cut. UTF-16 has NULs, and would be cut there.
            found = encoding_of(chunk if b"\0" in chunk else chunk + self._file.readline(MAX_VALUE_BYTES))
        if found is None:
            raise UsageError(f"{self._name} is not text. Save it as CSV or JSON Lines.")
        if not found.startswith("utf"):
            self._note(f"{self._name} is not UTF-8, and was read as {found}. To choose, add --encoding.")
        return found

    def _lines(self) -> Iterator[str]:
        self._file.seek(0)
        try:
            text = io.TextIOWrapper(self._file, self._encoding)
        except LookupError:
            raise UsageError(f"There is no encoding named {self._encoding}. Use one like utf-8 or cp1252.") from None
        try:
            for line in iter(functools.partial(text.readline, MAX_VALUE_BYTES), ""):
                if len(line) == MAX_VALUE_BYTES:
                    raise UsageError(f"{self._name} has a line of over {MAX_VALUE_BYTES >> 20} MB. Split it.")
                self._is_cut = not line.endswith("\n")
                yield line.removeprefix(BOM).removesuffix("\x1a")
        except UnicodeError:
            raise UsageError(f"{self._name} is not all {self._encoding}. Name its encoding with --encoding.") from None
        finally:
            if not self._file.closed:
                text.detach()

    def __iter__(self) -> Iterator[Any]:
        sample = list(itertools.islice(self._lines(), SAMPLE_LINES))
        filled, name = [line for line in sample if line.strip()], self._name.lower().removesuffix(".gz")
        if not filled:
            return iter(())
        by_line = name.endswith((".jsonl", ".ndjson"))
        looks_like_json = filled[0].lstrip()[0] in "{[" and not name.endswith((".csv", ".tsv"))
        if by_line or name.endswith(".json") or looks_like_json:
            by_line = (by_line and filled[0].strip() != "[") or (len(filled) > 1 and is_json(filled[0]))
            return self._json_lines() if by_line else self._document()
        return self._table(sample)

    def _document(self) -> Iterator[Any]:
        text = io.StringIO()
        for line in self._lines():
            text.write(line)
            if text.tell() > MAX_VALUE_BYTES:
                raise UsageError(f"{self._name} is one JSON value of over {MAX_VALUE_BYTES >> 20} MB. Use JSON Lines.")
        try:
            value = parse(text.getvalue())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self._name} is not JSON ({cause(error)}). Correct it.") from None
        self.is_one_value = not isinstance(value, list)
        return iter([value] if self.is_one_value else value)

    def _json_lines(self) -> Iterator[Any]:
        for at, line in enumerate(self._lines(), 1):
            try:
                if line.strip():
                    yield parse(line)
            except (ValueError, RecursionError) as error:
                self._refuse(at, f"is not JSON ({cause(error)})", self._is_cut and at > 1)

    def _refuse(self, at: int, problem: str, is_unfinished: bool) -> None:
        if not is_unfinished:
            raise UsageError(f"Line {at} of {self._name} {problem}. Correct it, and repeat this.")
        self._note(f"Line {at} of {self._name} is unfinished, and was left for the next time.")

    def _table(self, sample: list[str]) -> Iterator[dict[str, Any]]:
        csv.field_size_limit(MAX_VALUE_BYTES)
        delimiter = max(",;\t|", key=lambda each: evenness(records(sample, each)))
        seen = records(sample, delimiter)
        width = Counter(map(len, seen)).most_common(1)[0][0] if seen else 0
        place = next((place for place, cells in enumerate(seen) if is_header(cells, width)), 0)
        reader = csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = (cells for record in reader if any(cells := [cell.strip() for cell in record]))
        try:
            header = next(itertools.islice(rows, place, None), [])
            if place:
                self._note(f"The header of {self._name} was taken from line {reader.line_num}.")
            names, body = self._columns(header, seen[place + 1 :]), seen[place + 1 :]
            mark = self._decimal or self._find_decimal(body, delimiter)
            numeric = [at for at in range(len(names)) if is_numeric([row[at] for row in body if row[at:]], mark)]
            for place, cells in enumerate(rows):
                if any(cells[len(names) :]):
                    self._refuse(reader.line_num, f"has {len(cells)} fields, and the header names {len(names)}", False)
                elif len(cells) < len(names):
                    problem = f"has {len(cells)} of the header's {len(names)} fields"
                    self._refuse(reader.line_num, problem, self._is_cut)
                elif cells != header:  # Files that were joined have it again.
                    row = {name: typed(cell, mark) for name, cell in zip(names, cells, strict=False)}
                    if self._is_data(row, [names[at] for at in numeric], place == 0, reader.line_num):
                        yield row
        except csv.Error as error:
            self._refuse(reader.line_num, f"has a quote out of place ({error})", False)

    def _is_data(self, row: dict[str, Any], numeric: list[str], is_first: bool, at: int) -> bool:
        """Not units below the header, nor a total. Other text among numbers stays, and is pointed out."""
        wordy = [name for name in numeric if isinstance(row[name], str)]
        if is_first and len(wordy) == len(numeric) > 1:
            self._note(f"Line {at} of {self._name} was taken for units, and left out.")
            return False
        if numeric and str(next(iter(row.values()))).lower().rstrip(":") in TOTALS:
            self._note(f"The rows of {self._name} that begin with a word like Total were left out.")
            return False
        for name in wordy:
            if row[name].lower() in MISSING:
                row[name] = None
            elif self._first_text.setdefault(name, at) == at:
                self._note(f"Line {at} of {self._name} has the text {row[name]!r:.40} among the numbers of {name}.")
        return True

    def _columns(self, header: list[str], body: list[list[str]]) -> list[str]:
        if any(NUMBERS["."].fullmatch(cell) for cell in header) and body and kinds(header) == kinds(body[0]):
            raise UsageError(f"{self._name} has no header. Put the columns' names on its first line.")
        is_padded = bool(body) and len(body[0]) <= len(header)  # Then it is the last column that has no name.
        while header and not header[-1]:
            header = header[:-1]
        longer = [cells for cells in body if any(cells[len(header) :])]
        if 2 * len(longer) > len(body) and len({cells[0] for cells in body}) == len(body) and not is_padded:
            self._note(f"The first column of {self._name} has no name, and is called `{LABEL}`.")
            header = [LABEL, *header]
        names = [name or (f"column_{place + 1}" if place else LABEL) for place, name in enumerate(header)]
        for name, times in Counter(names).most_common(1):
            if times > 1:
                raise UsageError(f"{self._name} has {times} columns named {name!r:.80}. Give each its own name.")
        return names

    def _find_decimal(self, body: list[list[str]], delimiter: str) -> str:
        cells = [cell for row in body for cell in row]
        fits = Counter(m for cell in cells for m, other in (".,", ",.") if is_only(cell, m, other))
        doubtful = next((cell for cell in cells if GROUPED.fullmatch(cell) and "," in cell), None)
        if doubtful and not fits and delimiter != ",":
            raise UsageError(
                f"{doubtful} in {self._name} may be thousands or a fraction. Add --decimal . or --decimal ,"
            )
        return "," if fits[","] > fits["."] else "."


def is_only(cell: str, mark: str, other: str) -> bool:
    """Whether this is a number with one decimal mark, and none with the other."""
    return bool(NUMBERS[mark].fullmatch(cell)) and not NUMBERS[other].fullmatch(cell)


def records(lines: list[str], delimiter: str) -> list[list[str]]:
    stripped = (
        [cell.strip() for cell in cells] for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    )
    return [cells for cells in stripped if any(cells)]


def evenness(rows: list[list[str]]) -> tuple[int, int]:
    """How many lines a delimiter cuts into the usual number of fields or one less, and that number."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    width = widths.most_common(1)[0][0] if widths else 0
    return widths[width] + min(1, widths[width - 1]), width


def is_header(cells: list[str], width: int) -> bool:
    """Titles, comments and Excel's `sep=;` come before it, and fill fewer fields."""
    filled = sum(map(bool, cells)) + (not cells[0])
    return 2 * filled > width and len(cells) >= width - 1 and not cells[0].startswith(("# ", "sep="))


def is_numeric(cells: list[str], mark: str) -> bool:
    return 2 * sum(bool(NUMBERS[mark].fullmatch(cell)) for cell in cells) > sum(map(bool, cells))


def kinds(cells: list[str]) -> list[bool]:
    return [bool(NUMBERS["."].fullmatch(cell)) for cell in cells]


def typed(cell: str, mark: str) -> Any:
    """Cell by cell, so that a row means the same however the file grows."""
    if not NUMBERS[mark].fullmatch(cell):
        return WORDS.get(cell.lower(), cell)
    plain = re.sub(rf"[^-+\deE{mark}]", "", cell.replace(MINUS, "-")).replace(",", ".")
    return int(plain) if plain.lstrip("-").isdigit() else float(plain)


def parse(text: str) -> Any:
    """Normalised here, so that a value which the log would refuse is found before any row is added."""
    try:
        value = msgspec.json.decode(text)
    except ValueError:  # Python writes NaN where a number is missing.
        value = json.loads(text, parse_constant=lambda _: None)
    return normalise(value)


def is_json(text: str) -> bool:
    try:
        parse(text)
    except (ValueError, RecursionError):
        return False
    return True


def cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it is {TOO_DEEP}"
    return f"{error.msg}, at character {error.pos + 1:,}" if isinstance(error, json.JSONDecodeError) else str(error)
