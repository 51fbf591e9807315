"""The receipt book: issues a site's blank receipts, and clears away those that nobody needs."""

import contextlib
import functools
import itertools
import os
import shutil
import time
from collections.abc import Callable, Collection
from typing import Final

from logos import system
from logos.store import locks
from logos.tools import receipts

SPARE: Final = 32  # Up to so many are issued ahead, in place of those that have been used.
LENT_SECONDS: Final = 30 * 86400  # How long a receipt is kept for a log that is elsewhere.


class ReceiptStore:
    def __init__(self, folder: str, lends: bool = False) -> None:
        self.folder = folder
        self._name = f"{receipts.boot()}-{os.urandom(6).hex()}{'-lent' * lends}"
        self._numbers = itertools.count(1)
        self._spare: list[str] = []
        self._presence: int | None = None

    @functools.cached_property
    def site(self) -> str:
        """The id by which other sites know this folder. It must outlast a reboot, as their logs will."""
        path = f"{self.folder}/.site"
        if not os.path.exists(path):
            locks.make_private(self.folder)
            with open(draft := f"{path}-{self._name}", "w") as file:
                file.write(os.urandom(6).hex())
                file.flush()
                system.sync(file.fileno())
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
            os.unlink(draft)
            system.sync_folder(self.folder)
        with open(path) as file:
            return file.read()

    def issue(self) -> str:
        """The name of a blank receipt, never used before. Raises OSError if the disk is full."""
        return self._spare.pop() if self._spare else self._create()

    def _create(self) -> str:
        if self._presence is None:
            self._presence = locks.hold(f"{self.folder}/{self._name}.lock")
            os.mkdir(f"{self.folder}/{self._name}", 0o700)
        name = f"{self._name}/{next(self._numbers)}"
        os.close(os.open(f"{self.folder}/{name}", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        return name

    def discard(self, names: Collection[str], restock: bool = True) -> None:
        """Delete receipts whose attempts the log has settled."""
        with contextlib.suppress(OSError):
            for name in names:
                if receipts.NAME.fullmatch(name):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(f"{self.folder}/{name}")
            while restock and len(self._spare) < min(len(names), SPARE):
                self._spare.append(self._create())

    def sweep(self, named: Callable[[], set[str]]) -> None:
        """Clear away what ended runtimes have left, except the receipts of the attempts that a log has open."""
        with contextlib.suppress(OSError):
            books = {entry.removesuffix(".lock") for entry in os.listdir(self.folder) if entry[0] != "."}
            ended = [book for book in books if not locks.is_held(f"{self.folder}/{book}.lock")]
            left = {book: self._left(book) for book in ended}
            keep = named() if any(left.values()) else set()
            lent = (name for book, names in left.items() if book.endswith("-lent") for name in names)
            keep |= {name for name in lent if time.time() - os.path.getmtime(f"{self.folder}/{name}") < LENT_SECONDS}
            for book, names in left.items():
                needed = {n for n in names if n in keep or receipts.close(self.folder, n).state == "running"}
                for name in names - needed:
                    os.unlink(f"{self.folder}/{name}")
                if not needed:
                    shutil.rmtree(f"{self.folder}/{book}", ignore_errors=True)
                    os.unlink(f"{self.folder}/{book}.lock")

    def _left(self, book: str) -> set[str]:
        try:
            return {f"{book}/{number}" for number in os.listdir(f"{self.folder}/{book}")}
        except FileNotFoundError:
            return set()

    def close(self) -> None:
        spare, self._spare = self._spare, []
        for name in spare:
            with contextlib.suppress(OSError):
                os.unlink(f"{self.folder}/{name}")
        if self._presence is not None:
            os.close(self._presence)
            self._presence = None
