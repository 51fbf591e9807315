"""Keeping a command that nobody approved from changing an agent's own files.

One that names such a file is put to a person. What any other did to them is put back when it ends.
"""

import contextlib
import fcntl
import logging
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import msgspec

from logos.system import try_lock
from logos.toolkits import changes
from logos.toolkits.own import OwnFiles, watch_file
from logos.tools.inventory import Inventory

# These are not asked about. If one does write, that is put back like any other.
LOOKS: Final = re.compile(
    r"\s*(?:(?:cat|head|tail|grep|rg|wc|ls|stat|diff|pytest|git (?:diff|log|show|status|add|commit))\b"
    r"|(?:python3?|node|bash|sh) +[^-\s]|sed -n |$)"
)

logger = logging.getLogger("logos")

Contents = dict[str, tuple[bytes, int]]


def named(command: str, root: Path, inventory: Inventory) -> dict[str, str]:
    """The own files that a command may mean to change, by its words for them. Links can change, so none is followed."""
    plain = re.sub(r"\d?>&\d|\d?> */dev/null", "", command)
    if ">" not in plain and all(map(LOOKS.match, re.split(r"[;&|\n`]|\$\(", plain))):
        return {}
    own = OwnFiles(root, inventory)
    words = re.findall(r"""[^\s\0'"`;&|<>()=,]+""", command)
    return {word: path for word in words if Path(path := os.path.normpath(root / word)) in own}


@contextlib.contextmanager
def watched(root: Path, inventory: Inventory, key: str) -> Iterator[list[str]]:
    """Gives a list that in the end says what was put back.

    Commands that overlap share the first one's record, or one could record another's change as the original.
    """
    said: list[str] = []
    with watch_file(inventory) as file:
        with turn(inventory):
            fcntl.flock(file, fcntl.LOCK_SH)  # This waits for a change that a person approved.
            if try_lock(file.fileno()) or not os.fstat(file.fileno()).st_size:
                then = inventory.as_of(inventory.size)
                found = [(os.fsencode(p), *was) for p in OwnFiles(root, then).existing() if (was := content(p))]
                file.truncate(0)
                file.write(msgspec.msgpack.encode([os.fsencode(root), then.size, found]))
            fcntl.flock(file, fcntl.LOCK_SH)
            file.seek(0)
            top, size, found = msgspec.msgpack.decode(file.read())
            before = {os.fsdecode(path): (raw, mode) for path, raw, mode in found}
        try:
            yield said
        finally:
            with turn(inventory):
                said += put_back(before, Path(os.fsdecode(top)), inventory.as_of(size), key)
                if try_lock(file.fileno()):
                    file.truncate(0)
                fcntl.flock(file, fcntl.LOCK_UN)


@contextlib.contextmanager
def turn(inventory: Inventory) -> Iterator[None]:
    with open(f"{inventory.path}-turn", "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def content(path: str) -> tuple[bytes, int] | None:
    with contextlib.suppress(OSError):
        if stat.S_ISREG(mode := os.stat(path).st_mode):
            return Path(path).read_bytes(), stat.S_IMODE(mode)
    return None


def put_back(before: Contents, root: Path, inventory: Inventory, key: str) -> Iterator[str]:
    """What is displaced is kept beside the log, since a person may have saved it while the command ran."""
    kept, changed = "", []

    def displace(path: str) -> None:
        nonlocal kept
        kept = kept or tempfile.mkdtemp(prefix="unapproved-", dir=os.path.dirname(inventory.path))
        changed.append(os.path.relpath(path, root))
        if os.path.lexists(path):
            shutil.move(path, os.path.join(kept, f"{len(changed)}-{os.path.basename(path)}"))

    failed = []
    for path in sorted(before, key=lambda path: os.path.realpath(path) != path):  # A link is mended by its target.
        try:
            if content(path) != before[path]:
                displace(path)
                changes.put(Path(path), before[path][0], key, before[path][1])
        except OSError as error:
            failed.append(f"{path} could not be put back: {error.strerror}.")
    # Only now, since what counts depends on what the restored code imports.
    for path in sorted(OwnFiles(root, inventory).existing() - before.keys()):
        if content(path):
            displace(path)
    yield from failed
    if changed:
        logger.warning(
            "%s changed during a command, and was put back. The other version is in %s.", ", ".join(changed), kept
        )
        yield (
            f"Changing {', '.join(changed)} needs a person, so that was put back. Name the file plainly in a command, "
            f"or use a tool that edits files. What was there instead is in {kept}."
        )
