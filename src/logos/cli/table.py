"""The rows of a CSV file. Where it can be read in two ways, a flag must choose."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Final, Literal, NoReturn

from cyclopts import Parameter, validators

from logos.events.errors import UsageError, suggest
from logos.events.values import MAX_VALUE_BYTES
from logos.history.text import count

SAMPLE: Final = 1000  # Lines from which the delimiter and the header are worked out.
DELIMITERS: Final = {",": ",", ";": ";", "tab": "\t", "|": "|", "none": "\x1f"}
BOOLEANS: Final = {"true": True, "false": False}
NO_NUMBER: Final = ("na", "n/a", "#n/a", "nan", "null", "none")
TOTAL: Final = re.compile(r"(grand |sub-?)?(totals?|sum):?", re.IGNORECASE)
VERSION: Final = re.compile(r"(?<![a-z])(versions?(?![a-z])|(ver|release|revision|firmware|build)\W*$)", re.IGNORECASE)
NUMBERS: Final = {  # By decimal mark. Not a code, a telephone number or an IP address, nor more than a float holds.
    mark: re.compile(
        rf"(?!([12]?\d?\d\.){{3}}[12]?\d?\d$|[-0{mark}]*+(\d[{mark}]?){{18,}}$)[-\u2212]?([{mark}]\d+|"
        rf"(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(([{gap}\u00a0\u202f'\u2019]\d{{3}}){{1,4}}|( \d{{3}}){{1,4}}(?=[{mark}])))"
        rf"([{mark}]\d+([eE][-+]?\d\d?)?|[eE][-+]\d\d?)?)",
        re.ASCII,
    )
    for mark, gap in (".,", ",.")
}


@Parameter(name="*", show_choices=False)
@dataclass(frozen=True)
class CsvOptions:
    """
    Args:
        delimiter: What is between a CSV file's fields: a comma, a semicolon, |, tab or none.
        header: The line that names the columns. What is above it is left out.
        skip: A line that is no row, such as units or a total. Repeat it for more. With 0, every line is a row.
        decimal: The decimal mark, a point or a comma.
        text: A column to keep as it is written. Repeat it for more.
        null: What stands for a missing value, such as ? or -. Repeat it for more.
    """

    delimiter: Annotated[Literal[",", ";", "tab", "|", "none"] | None, Parameter(metavar="MARK")] = None
    header: Annotated[int | None, Parameter(metavar="LINE", validator=validators.Number(gte=1, lt=2**31))] = None
    skip: Annotated[tuple[int, ...], Parameter(metavar="LINE")] = ()
    decimal: Annotated[Literal[".", ","] | None, Parameter(metavar="MARK")] = None
    text: Annotated[tuple[str, ...], Parameter(metavar="COLUMN")] = ()
    null: Annotated[tuple[str, ...], Parameter(metavar="TEXT", allow_leading_hyphen=True)] = ()


AS_FOUND: Final = CsvOptions()


@dataclass
class Column:
    """What a column's cells show about its one type."""

    name: str
    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)  # The line and the cell, for each kind of cell.
    short: set[str] = field(default_factory=set)  # What is before the point in cells such as 3.9.
    padded: dict[str, tuple[int, str]] = field(default_factory=dict)  # By the same, the first cell such as 3.10.

    def add(self, line: int, cell: str) -> None:
        kinds = kinds_of(cell)
        self.counts.update(kinds)
        for kind in kinds:
            self.first.setdefault(kind, (line, cell))
        whole, _, fraction = cell.partition(".")
        if "padded" in kinds:
            self.padded.setdefault(whole, (line, cell))
        elif len(fraction) == 1 and len(whole) <= 4:
            self.short.add(whole)

    @property
    def is_numeric(self) -> bool:
        return "code" not in self.first and self.counts["number"] >= max(self.counts["text"], 1)

    @property
    def is_boolean(self) -> bool:
        return self.counts["boolean"] == self.counts["text"] and self.first.keys() == {"boolean", "text"}

    @property
    def version(self) -> tuple[int, str] | None:
        """A cell that may be one. Prices keep their zeros and readings drop them, but versions have 3.9 beside 3.10."""
        is_named = VERSION.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name))
        return next((place for whole, place in self.padded.items() if is_named or whole in self.short), None)


class Table:
    """Making one reads the whole file, since any line may show what a column means."""

    def __init__(
        self, lines: Callable[[], Iterator[str]], name: str, options: CsvOptions, notes: dict[str, None]
    ) -> None:
        csv.field_size_limit(MAX_VALUE_BYTES)
        self._lines, self._name, self._options, self._notes = lines, name, options, notes
        self._delimiter = DELIMITERS[options.delimiter or self._find_delimiter()]
        self._start, self._names = self._find_header()
        for unknown in set(options.text) - set(self._names):
            raise UsageError(f"{name} has no column {unknown!r}. {suggest(unknown, self._names)}")
        columns = [Column(name) for name in self._names]
        for line, cells in self._body():
            for column, cell in zip(columns, cells, strict=True):
                if cells != self._names and cell not in ("", *options.null) and column.name not in options.text:
                    column.add(line, cell)
        self._boolean = {column.name for column in columns if column.is_boolean}
        self._numeric = {column.name: column for column in columns if column.is_numeric}
        self._mark = options.decimal or self._find_decimal()
        for column in self._numeric.values():
            if odd := column.first.get("text") or column.first.get("," if self._mark == "." else "."):
                line, cell = odd
                way = f"Add --null {cell!r:.40} if it means no value, or --skip {line} if the line is no row"
                way += f", or --text {column.name!r:.40} to keep the column as written."
                self._ask(line, f"has {cell!r:.40} among the numbers of {column.name:.40}. {way}")

    def _ask(self, line: int, why: str) -> NoReturn:
        raise UsageError(f"Line {line} of {self._name} {why}")

    def _note(self, line: int, what: str) -> None:
        self._notes[f"Line {line} of {self._name} {what}"] = None

    def _records(self, delimiter: str, first: int, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Those that are not empty, from a line on, each with the line that it ends on."""

        def kept() -> Iterator[str]:
            for at, line in itertools.islice(enumerate(self._lines(), 1), None if strict else first + SAMPLE):
                self._last = line
                yield "\n" if at < first or at in self._options.skip or (at, line[:4]) == (1, "sep=") else line

        reader = csv.reader(kept(), delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            yield from ((reader.line_num, cells) for record in reader if any(cells := [c.strip() for c in record]))
        except csv.Error as error:
            self._ask(reader.line_num, f"has a quote out of place ({error}). Correct it.")

    def _find_delimiter(self) -> str:
        """The one that cuts the most lines into the same number of fields."""
        scores = {"none": 0.5}
        for name, delimiter in DELIMITERS.items():
            widths = [len(cells) for _, cells in self._records(delimiter, self._options.header or 1)]
            if max(widths[:1] if self._options.header else widths, default=1) > 1:
                scores[name] = max(Counter(width for width in widths if width > 1).values())
        best = [name for name, score in scores.items() if score == max(scores.values())]
        if best[1:]:
            raise UsageError(f"{self._name} may have {' or '.join(best)} between its fields. Choose with --delimiter.")
        return best[0]

    def _find_header(self) -> tuple[int, list[str]]:
        """The first line that fills most of the columns. What is above it is left out only if it can be no row."""
        given = self._options.header
        seen = list(self._records(self._delimiter, given or 1)) or self._ask(given or 1, "is empty. Correct --header.")
        width = Counter(len(cells) for _, cells in seen[len(seen) // 2 :]).most_common(1)[0][0]
        wide = (at for at, (_, cells) in enumerate(seen) if given or 2 * sum(map(bool, [1, *cells[1:]])) > width)
        start = next(wide, 0)
        above, ((line, names), *body) = seen[:start], seen[start:]
        below = [list(filter(None, cells)) for cells in itertools.zip_longest(*(cells for _, cells in body))]
        columns = list(zip(names, below, strict=False))
        is_proved = any(n and not marks(n) and 2 * sum(map(bool, map(marks, c))) > len(c) for n, c in columns)
        is_prose = ", " in next(itertools.islice(self._lines(), line - 1, None))
        if above and (is_prose or not is_proved or any(len(cells) >= len(names) for _, cells in above)):
            way = f"Add --header {line} to leave out what is above that, or --header {above[0][0]} to keep it."
            self._ask(above[0][0], f"may be a title, or may belong to the table. {way}")
        is_a_name = is_prose and not is_proved and len(names) == 2 and all(name[:1].isupper() for name in names)
        if not given and (is_a_name or looks_like_data(columns)):
            way = f"Put the columns' names above it, or add --header {line} if it has them."
            self._ask(line, f"looks like the rows below it, so there may be no header. {way}")
        if above:
            what = f"({above[0][1][0]!r:.40}) was taken for a title, and left out with all that is above line {line}."
            self._note(above[0][0], f"{what} To choose, add --header.")
        elif not (given or is_proved):
            self._note(line, "was taken for the header. To choose, add --header.")
        if body and all(len(cells) == len(names) + 1 and cells[-1] for _, cells in body):
            names = ["", *names] if next(filter(str.strip, self._lines())).startswith('"') else names  # As R writes.
        while not names[-1] and not any(below[len(names) - 1 : len(names)]):
            names = names[:-1]
        names = [name or (f"column_{at + 1}" if at else "row") for at, name in enumerate(names)]
        for name in (name for name, times in Counter(names).items() if times > 1):
            raise UsageError(f"{self._name} has {names.count(name)} columns named {name!r:.80}. Rename one.")
        return line, names

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self._names)
        for line, cells in self._records(self._delimiter, self._start + 1, strict=True):
            if len(cells) < width and not self._last.endswith("\n"):
                self._note(line, "is unfinished, and was left for the next time.")
            elif len(cells) < width or any(cells[width:]):
                way = f"Correct it, or add --skip {line} if it is no row, or --header LINE if the header is wrong."
                way += f" If the file has one column, add --header {self._start}." * (width == 1)
                self._ask(line, f"has {count(len(cells), 'field')}, and the header names {width}. {way}")
            else:
                yield line, cells[:width]

    def _find_decimal(self) -> str:
        """A mark is proved by a number that has no other reading. Between semicolons, a point only for its column."""
        firsts = [column.first for column in self._numeric.values()]
        found = {kind: place for first in firsts for kind, place in first.items()}
        proved = [mark for mark in ".," if mark in found and mark != self._delimiter]
        if proved == [","]:
            return ","
        if versions := {name: place for name, column in self._numeric.items() if (place := column.version)}:
            line, cell = next(iter(versions.values()))
            way = f"Add {' '.join(f'--text {name!r:.40}' for name in versions)} to keep such cells as written"
            self._ask(line, f"has {cell}, which may be a version. {way}, or --decimal . if they are numbers.")
        is_alone = self._delimiter == ";" and any(".," in first and "." not in first for first in firsts)
        line, cell = found.get(",") or found.get(".,") or (0, "")
        is_plain = self._delimiter == "," and "," not in cell and not cell.endswith("0")
        if cell and not is_plain and (proved != ["."] or is_alone):
            way = "Add --decimal . or --decimal , to give the decimal mark, or --text COLUMN to keep it as written."
            self._ask(line, f"has {cell}, which can be read in two ways. {way}")
        return "."

    def _value(self, name: str, cell: str) -> Any:
        if cell in ("", *self._options.null):
            return None
        if name in self._boolean:
            return BOOLEANS[cell.lower()]
        if name not in self._numeric:
            return cell
        if cell.lower() in NO_NUMBER:
            return None
        plain = re.sub(rf"[^-+\deE{self._mark}]", "", cell.replace("\u2212", "-")).replace(",", ".")
        return int(plain) if plain.lstrip("-").isdigit() else float(plain)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        sums = dict.fromkeys(self._numeric, 0.0)
        for line, cells in self._body():
            if cells == self._names and (self._boolean or not all(map(marks, self._numeric))):
                self._notes[f"{self._name} has its header again, which is left out."] = None
                continue
            if cells == self._names:
                self._doubt(line, "may be the header again")
            row = {name: self._value(name, cell) for name, cell in zip(self._names, cells, strict=True)}
            if TOTAL.fullmatch(next(filter(None, cells))):
                if any(row[name] and math.isclose(sums[name], row[name], rel_tol=0.01) for name in sums):
                    self._doubt(line, "adds up the rows above it")
                self._note(line, f"was taken for a row. If it is a total, add --skip {line}.")
            else:
                sums = {name: total + (row[name] or 0) for name, total in sums.items()}
            yield row

    def _doubt(self, line: int, why: str) -> None:
        if 0 not in self._options.skip:
            self._ask(line, f"{why}. Add --skip {line} to leave it out, or --skip 0 if it is a row.")


def marks(cell: str) -> str:
    """The decimal marks with which this is a number."""
    return "".join(mark for mark, pattern in NUMBERS.items() if pattern.fullmatch(cell))


def kinds_of(cell: str) -> list[str]:
    """What a cell shows about its column.

    A number with a mark in it has the decimal marks that it fits as a kind. It is `padded` if it would lose a zero, as
    3.10 would. A `code` is digits that are no number, such as 007.
    """
    if fits := marks(cell):
        kinds = ["number", fits] if re.search("[.,]", cell) else ["number"]
        if re.fullmatch(r"\d{1,4}\.[1-9]\d*0", cell):
            kinds.append("padded")
        return kinds
    if re.fullmatch(r"\d+", cell):
        return ["code"]
    if cell.lower() in BOOLEANS:
        return ["boolean", "text"]
    return ["no number"] if cell.lower() in NO_NUMBER else ["text"]


def looks_like_data(columns: list[tuple[str, list[str]]]) -> bool:
    """Whether a first cell is a number, a date or the like, as is one below it. Years in a row are names."""

    def shape(cell: str) -> str:
        return "0" if marks(cell) else re.sub(r"\d+", "0", cell)

    alike = [(name, cells) for name, cells in columns if re.match(r"\W?\d", name) and shape(name) in map(shape, cells)]
    year = re.compile(r"(19|20)\d\d").fullmatch
    years = [int(name) for name, cells in alike if year(name) and not all(map(year, cells))]
    return bool(alike) and not (len(years) == len(alike) and len({b - a for a, b in itertools.pairwise(years)}) == 1)
