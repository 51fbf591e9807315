"""Presence: a file lock that a process holds for life, so that its death is noticed at once."""

import fcntl
import os


def make_private(folder: str) -> None:
    """A folder, and any that are missing above it, for this user alone."""
    if not os.path.isdir(folder):
        make_private(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)


def hold(path: str) -> int:
    """Create and lock a file. It never appears under its name unlocked, where it would look abandoned."""
    folder, name = os.path.split(path)
    make_private(folder)
    draft = os.path.join(folder, f".{name}")
    fd = os.open(draft, os.O_CREAT | os.O_RDWR, 0o600)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.rename(draft, path)
    return fd


def is_held(path: str) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False
