"""The receipt book: issues a site's blank receipts, and clears away those that nobody needs."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Collection
from typing import Final

from logos.sdk import receipts
from logos.store import locks

SPARE: Final = 2  # Issued ahead, while the worker would otherwise be idle.


class Book:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._site = f"{receipts.boot()}-{os.urandom(6).hex()}"
        self._numbers = itertools.count(1)
        self._spare: list[str] = []
        self._presence: int | None = None

    def issue(self) -> str:
        """The name of a blank receipt, never used before. Raises OSError if the disk is full."""
        return self._spare.pop() if self._spare else self._create()

    def _create(self) -> str:
        if self._presence is None:
            self._presence = locks.hold(f"{self.folder}/{self._site}.lock")
            os.mkdir(f"{self.folder}/{self._site}", 0o700)
        name = f"{self._site}/{next(self._numbers)}"
        os.close(os.open(f"{self.folder}/{name}", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        return name

    def discard(self, names: Collection[str]) -> None:
        """Delete receipts whose attempts the log has settled."""
        with contextlib.suppress(OSError):
            for name in names:
                if receipts.NAME.fullmatch(name):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(f"{self.folder}/{name}")
            while names and len(self._spare) < SPARE:
                self._spare.append(self._create())

    def sweep(self, named: Callable[[], set[str]]) -> None:
        """Clear away what ended sites have left, except the receipts of the attempts that a log has open."""
        with contextlib.suppress(OSError):
            sites = {entry.removesuffix(".lock") for entry in os.listdir(self.folder) if entry[0] != "."}
            ended = [site for site in sites if not locks.is_held(f"{self.folder}/{site}.lock")]
            left = {site: self._left(site) for site in ended}
            keep = named() if any(left.values()) else set()
            for site, names in left.items():
                needed = {n for n in names if n in keep or receipts.close(self.folder, n).state == "running"}
                for name in names - needed:
                    os.unlink(f"{self.folder}/{name}")
                if not needed:
                    shutil.rmtree(f"{self.folder}/{site}", ignore_errors=True)
                    os.unlink(f"{self.folder}/{site}.lock")

    def _left(self, site: str) -> set[str]:
        try:
            return {f"{site}/{number}" for number in os.listdir(f"{self.folder}/{site}")}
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
