"""The `files` plugin: list, read, search, write and edit under one folder."""

from logos.builtin.files.reading import readers
from logos.builtin.files.writing import writers
from logos.builtin.workspace import Workspace
from logos.events.errors import UsageError
from logos.sdk import Function, Port

MIN_PAGE_CHARS = 500


def plugin(port: Port, root: str = ".", page_chars: int = 8000) -> list[Function]:
    if not isinstance(page_chars, int) or page_chars < MIN_PAGE_CHARS:
        raise UsageError(f"page_chars must be a whole number from {MIN_PAGE_CHARS} up, not {page_chars!r}.")
    space = Workspace(root, port.private)
    return [*readers(space, page_chars), *writers(space)]
