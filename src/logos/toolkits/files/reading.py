"""The tools of the `files` plugin that only look."""

import bisect
import contextlib
import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from logos.events.errors import UsageError
from logos.events.messages import File, Image
from logos.toolkits.closed import Shut
from logos.toolkits.textfile import Decode, spellings
from logos.toolkits.workspace import MAX_FILE_BYTES, Workspace, explained
from logos.tools import Function, Port, ToolError, tool

MAX_ENTRIES = 200
MAX_MATCHES = 50
MAX_IMAGE_BYTES = 5 * 2**20
EXCERPT_CHARS = 200
WILDCARD = re.compile(r"[*?[]")


def readers(opened: Callable[[], Workspace], decode: Decode, port: Port, page_chars: int) -> list[Function]:
    @tool(effect="read")
    def list_files(path: str = ".") -> str:
        """List the files in a folder."""
        space = opened()
        found = list(itertools.islice(select(space, path), MAX_ENTRIES + 1))
        names = sorted(space.name(entry) + "/" * os.path.isdir(entry) for entry in found[:MAX_ENTRIES])
        shown = fitting(names, page_chars)
        if len(shown) < len(found):
            shown.append("[There are more. List a subfolder, or a pattern such as a*.txt.]")
        return "\n".join(shown) or "No files."

    @tool(effect="read")
    def read_file(path: str, page: int = 1) -> str | Image | File:
        """Read a file."""
        space = opened()
        raw = space.read(space.existing(path))
        if image := as_image(raw):
            if len(raw) > MAX_IMAGE_BYTES:
                raise ToolError(f"{path} is larger than the limit of {MAX_IMAGE_BYTES >> 20} MB for images.")
            return image
        if raw.startswith(b"%PDF-"):
            try:
                return File.load(raw, os.path.basename(path))
            except UsageError as error:
                raise ToolError(str(error)) from None
        if not (file := decode(raw)):
            raise ToolError(f"{path} is not text or an image. It has {len(raw):,} bytes.")
        pages = paginate(port.secrets.redact(file.text), page_chars)
        guess = file.remark and f"\n[This file is {file.remark}.]"
        if len(pages) <= 1:
            return file.text + guess or "[The file is empty.]"
        if not 1 <= page <= len(pages):
            raise ToolError(f"{path} has pages 1 to {len(pages)}.")
        more = f" Read on with page={page + 1}." * (page < len(pages))
        return pages[page - 1].removesuffix("\n") + guess + f"\n[Page {page} of {len(pages)}.{more}]"

    @tool(effect="read")
    def search_files(text: str, path: str = ".") -> str:
        """Find the lines in files that contain a text."""
        if not text.strip() or "\n" in text.strip():
            raise ToolError("Give a word or a phrase from one line to search for.")
        pattern = re.compile(spellings(text.strip()), re.IGNORECASE)
        space = opened()
        found: list[str] = []
        skipped: list[str] = []
        legacy: list[str] = []
        for entry in filter(os.path.isfile, select(space, path)):
            name = space.name(entry)
            try:
                file = decode(space.read(space.locate(name)))
            except Shut:
                continue
            except ToolError:
                skipped.append(name)
                continue
            if file and file.remark:
                legacy.append(f"{name} as {file.encoding}")
            if file and pattern.search(file.text):
                lines = matches(pattern, paginate(port.secrets.redact(file.text), page_chars))
                found += (f"{name}:{line}" for line in itertools.islice(lines, MAX_MATCHES + 1))
            if len(found) > MAX_MATCHES:
                break
        shown = fitting(found[:MAX_MATCHES], page_chars)
        if len(shown) < len(found):
            shown.append("[There are more. Search for a longer text, or in one file.]")
        shown = shown or ["No line contains that text."]
        remarks = {
            f"Not searched, as unreadable or over {MAX_FILE_BYTES >> 20} MB": skipped,
            "Not UTF-8, so read": legacy,
        }
        shown += (
            f"[{why}: {', '.join(names[:5])}{', ...' * (len(names) > 5)}]" for why, names in remarks.items() if names
        )
        return "\n".join(shown)

    return [list_files, read_file, search_files]


def select(space: Workspace, name: str) -> Iterator[Path]:
    """What a path stands for: one file, all that is in a folder, or the matches of a pattern."""
    path = space.locate(name)
    if not os.path.lexists(path) and WILDCARD.search(space.name(path)):
        top = next(folder for folder in path.parents if not WILDCARD.search(space.name(folder)))
        pattern = space.name(path).replace("**/", "*")
        return (entry for entry in space.walk(top) if fnmatch.fnmatch(space.name(entry), pattern))
    if not os.path.isdir(space.existing(name)):
        return iter([path])
    with explained(name), os.scandir(path):  # A folder that cannot be read must not pass for an empty one.
        return space.walk(path)


def as_image(raw: bytes) -> Image | None:
    with contextlib.suppress(UsageError):
        return Image.load(raw)
    return None


def paginate(text: str, size: int) -> list[str]:
    """Pages of at most `size` characters. Only a line that is longer than a page is split."""
    pages, start = [], 0
    while start < len(text):
        end = start + size
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or end
        pages.append(text[start:end])
        start = end
    return pages


def matches(pattern: re.Pattern[str], pages: list[str]) -> Iterator[str]:
    """Each matching line with its number, and with the page to read it on if that is not the first."""
    ends = list(itertools.accumulate(map(len, pages)))
    offset = 0
    for number, line in enumerate("".join(pages).split("\n"), 1):
        if match := pattern.search(line):
            page = bisect.bisect_right(ends, offset + match.start()) + 1
            start = max(0, min(match.start() - EXCERPT_CHARS // 2, len(line) - EXCERPT_CHARS))
            end = start + EXCERPT_CHARS
            excerpt = "..." * (start > 0) + line[start:end].strip() + "..." * (end < len(line))
            yield f"{number}{f' (page {page})' * (page > 1)}: {excerpt}"
        offset += len(line) + 1


def fitting(lines: list[str], size: int) -> list[str]:
    totals = itertools.accumulate(len(line) + 1 for line in lines)
    return [line for line, total in zip(lines, totals, strict=True) if total <= size]
