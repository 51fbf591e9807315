"""A watch on git's settings and hooks for the length of a call. It is kept on disk, since its host may be killed."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from typing import Final

import msgspec
import psutil

from logos import system
from logos.toolkits.sandbox import git
from logos.toolkits.sandbox.places import listed
from logos.toolkits.sandbox.reach import Reach

PREFIX: Final = "git-watch-"
LATE: Final = " It appeared during or after a call that was cut off. If a person added it, they can move it back."


@contextlib.contextmanager
def watching(folder: str, tops: set[str], reach: Reach, temporary: str, said: list[str]) -> Iterator[None]:
    """Adds to `said` what was switched off. The processes that are watched have `temporary` as their $TMPDIR."""
    said += settle(folder)
    before = git.record(git.repositories(tops, reach.root))
    rules = {os.fsencode(path): access for path, access in reach.rules.items()}  # A name need not be valid text.
    descriptor, path = tempfile.mkstemp(prefix=PREFIX, dir=folder)
    with open(descriptor, "wb") as file:
        system.try_lock(descriptor)
        file.write(msgspec.msgpack.encode([before, rules, *map(os.fsencode, [temporary, reach.root, *tops])]))
        file.flush()
        try:
            yield
        finally:
            said += end(before, tops, reach)
            os.unlink(path)


def settle(folder: str) -> Iterator[str]:
    """End the watches whose hosts have died."""
    for path in (f"{folder}/{name}" for name in listed(folder) if name.startswith(PREFIX)):
        # One that is not whole has no call yet.
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as file:
            before, rules, *paths = msgspec.msgpack.decode(file.read())
            if system.try_lock(file.fileno()) and os.path.exists(path):
                temporary, root, *tops = map(os.fsdecode, paths)
                environments = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
                lives_on = any(environment.get("TMPDIR") == temporary for environment in environments)
                reach = Reach(root, False, {os.fsdecode(place): access for place, access in rules.items()})
                yield from end(before, set(tops), reach, LATE)
                if not lives_on:
                    os.unlink(path)


def end(before: git.Record, tops: set[str], reach: Reach, note: str = "") -> Iterator[str]:
    for done in git.switch_off(before, git.repositories(tops, reach.root), reach):
        logging.getLogger("logos").warning("%s", done + note)
        yield done + note
