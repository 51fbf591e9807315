"""Standard error: finished lines above, and on a terminal a live area below them.

Plugins' prints and progress bars pass through here too, so nothing is drawn over anything else.
"""

import contextlib
import io
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Final

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from logos.cli.signals import silence
from logos.cli.text import printable
from logos.history.timeline import Line

COLOUR: Final = re.compile(r"\x1b\[[0-9;]*m")
MAX_LINE_CHARS: Final = 65536
MOST_LISTED: Final = 20

Piece = str | tuple[str, str]  # Text, alone or with its style.
Rows = Sequence[Sequence[Piece]]


def styled(*parts: Piece) -> Text:
    """All that is shown is made here, so none of it is ever read as markup or as an escape."""
    return Text.assemble(*(printable(p) if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts))


def render(line: Line, wrap: bool) -> RenderableType:
    """An event's number and mark, with its text hanging beside them."""
    gutter, text = styled((f"{line.seq or '':>4} ", "dim"), (f"{line.mark or ' '} ", line.colour)), styled(*line.text)
    if not wrap:
        return gutter + Text("\n" + " " * len(gutter)).join(text.split("\n"))
    grid = Table.grid()
    grid.add_column(no_wrap=True, width=len(gutter))
    grid.add_column(overflow="fold")
    grid.add_row(gutter, text)
    return grid


class Quiet(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit, in the middle of the work.


def console(file: IO[str]) -> Console:
    return Quiet(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)


def output(*lines: Text) -> None:
    """Results, on standard output."""
    out = console(sys.stdout)
    for line in lines:
        out.print(line)


def listed(lines: list[str], style: str = "") -> Iterator[Text]:
    yield from (styled((line, style)) for line in lines[:MOST_LISTED])
    if more := len(lines[MOST_LISTED:]):
        yield styled((f"And {more:,} more. --json lists them all.", "dim"))


def table(columns: Sequence[str], rows: Rows, cut: bool = True) -> None:
    """Aligned columns on standard output. `>` before a title aligns it right.

    Names have to be copied, so only the last column is ever cut, and only to fit a terminal.
    """
    out = console(sys.stdout)
    cells = [[styled((title.lstrip(">"), "dim")) for title in columns], *([styled(c) for c in row] for row in rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    for *fixed, last in cells:
        for cell, title, width in zip(fixed, columns, widths, strict=False):
            cell.align("right" if title.startswith(">") else "left", width)
        if cut and sys.stdout.isatty():
            last.truncate(max(12, out.width - sum(widths[:-1]) - 2 * len(fixed)), overflow="ellipsis")
        line = Text("  ").join([*fixed, last])
        line.rstrip()
        out.print(line)


class Screen(io.TextIOBase):
    def __init__(self) -> None:
        self.console = console(sys.stderr)
        self.is_live = sys.stderr.isatty() and self.console.is_interactive
        self._lock = threading.RLock()  # Plugins' output arrives on the runtime's thread.
        self._live: Live | None = None
        self._area: Sequence[RenderableType] = ()
        self._partial = ""  # A plugin's line that has not ended, such as a progress bar.

    @contextlib.contextmanager
    def _drawing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except OSError:  # Progress that nobody reads any more is no reason to stop the work.
                silence(2)

    def print(self, *lines: RenderableType) -> None:
        with self._drawing():
            for line in lines:
                self.console.print(line, soft_wrap=isinstance(line, Text))

    @contextlib.contextmanager
    def capturing(self) -> Iterator["Screen"]:
        """Stand in for `sys.stderr`."""
        try:
            with contextlib.redirect_stderr(self):
                yield self
        finally:
            self.clear()

    def isatty(self) -> bool:
        return self.is_live

    def write(self, text: str) -> int:
        with self._lock:
            *lines, partial = (self._partial + text).split("\n")
            self._partial = partial[partial.rfind("\r", 0, -1) + 1 :]
            if len(self._partial) > MAX_LINE_CHARS:
                lines.append(self._partial)
                self._partial = ""
            if lines:
                self._redraw()
                self.print(Text("\n").join(map(foreign, lines)))
        return len(text)

    def show(self, area: Iterable[RenderableType]) -> None:
        """Replace the live area."""
        with self._drawing():
            self._area = list(area)
            if self._live is None:
                self._live = Live(
                    console=self.console,
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
                self.console.show_cursor()  # A kill must not leave the terminal without one.
            self._redraw()

    def _redraw(self) -> None:
        if self._live:
            bar = [foreign(self._partial)] if self._partial else []
            self._live.update(Group(*bar, *self._area), refresh=True)

    def clear(self) -> None:
        """Take the live area away."""
        with self._drawing():
            if self._partial:
                self.write("\n")
            if live := self._live:
                self._live = None
                live.stop()


def foreign(line: str) -> Text:
    """A line that a plugin printed. It may redraw itself, and that is all: even its colours could hide text."""
    return styled((COLOUR.sub("", line.rstrip("\r").rpartition("\r")[2]), "dim"))
