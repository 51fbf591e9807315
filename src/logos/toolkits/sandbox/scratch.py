"""The temporary folders and caches of a user's sandboxes. They share one folder, in which each sees only its own."""

import contextlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from typing import Final

from logos import system

CACHE: Final = "cache-"
NEW_SECONDS: Final = 60  # A younger folder may not have been locked yet.


def shared() -> str:
    path = os.path.join(os.path.realpath(tempfile.gettempdir()), f"logos-sandbox-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise PermissionError(0, f"{path} is not yours alone. Remove it, or set TMPDIR to another folder")
    return path


@contextlib.contextmanager
def temporary(folder: str) -> Iterator[str]:
    """Also clears away those that were left by a process that was killed."""
    for name in (name for name in os.listdir(folder) if not name.startswith(CACHE)):
        with contextlib.suppress(OSError):
            if os.lstat(left := f"{folder}/{name}").st_mtime < time.time() - NEW_SECONDS:
                with holding(left):
                    pass
    with holding(path := tempfile.mkdtemp(prefix="", dir=folder)):
        yield path


@contextlib.contextmanager
def holding(path: str) -> Iterator[None]:
    """Whoever has a folder's lock removes it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    is_ours = system.try_lock(descriptor)
    try:
        yield
    finally:
        with contextlib.suppress(RecursionError):
            if is_ours:
                shutil.rmtree(path, ignore_errors=True)
        os.close(descriptor)
