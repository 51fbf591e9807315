"""What differs between Linux, macOS and Windows: locks, syncs, boots and the event loop.

A lock belongs to an open file, ends with its process, and keeps nobody from reading or writing.
"""

import sys
from typing import TYPE_CHECKING, Final

if sys.platform == "win32":
    from logos.system.windows import (
        boot_id,
        copy_access,
        is_link,
        is_plain_path,
        open_file,
        open_folder_lock,
        sync,
        sync_folder,
        try_lock,
        unlock,
    )  # fmt: skip
else:
    from logos.system.posix import (
        boot_id,
        copy_access,
        is_link,
        is_plain_path,
        open_file,
        open_folder_lock,
        sync,
        sync_folder,
        try_lock,
        unlock,
    )  # fmt: skip

if TYPE_CHECKING:
    import asyncio

__all__ = [
    "FORKS", "WINDOWS", "allow_open_files", "boot_id", "copy_access", "is_link", "is_plain_path", "new_event_loop",
    "open_file", "open_folder_lock", "sync", "sync_folder", "try_lock", "unlock",
]  # fmt: skip

OPEN_FILES: Final = 10_240  # The most that older versions of macOS allow.
WINDOWS: Final[bool] = sys.platform == "win32"
FORKS: Final[bool] = sys.platform == "linux"  # Apple's libraries can crash in a process that was forked without exec.


def allow_open_files() -> None:
    """Each open call and each stream takes one, and a process may start with as few as 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, hard) if hard > 0 else OPEN_FILES, hard))


def new_event_loop() -> "asyncio.AbstractEventLoop":
    try:
        import uvloop
    except ImportError:
        import asyncio

        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
