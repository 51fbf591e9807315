"""Git runs what its settings and hooks name, and later does so outside the sandbox. So a command may not add to them.

Those of the project's repository are read-only. That cannot cover files that do not exist yet, and it would keep a
command from removing a clone of its own. So what it has added anywhere else is switched off when it ends.
"""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from typing import Final

from logos.toolkits.sandbox.places import content, listed, project
from logos.toolkits.sandbox.reach import Reach

SETTINGS: Final = ("config", "config.worktree")
SUBMODULE: Final = 0o160000.to_bytes(4)  # Its mode, as every version of the index stores it.
# What `init`, `clone` and everyday commands write. The settings that can name a program are too many to list.
PLAIN: Final = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|worktree"
    r"|autocrlf|eol|sparsecheckout\w*)|(user|extensions|index|pull|push|color|advice)\.\w+|init\.defaultbranch"
    r"|(commit|tag)\.gpgsign|gc\.auto|lfs\.repositoryformatversion|branch\..+\.(remote|merge|rebase)"
    r"|submodule\.(.+\.)?(url|active)|remote\..+\.(url|pushurl|fetch|mirror|tagopt|promisor|partialclonefilter)"
)

Record = dict[tuple[int, str], bytes]  # By a repository's inode, which stays when it is moved, and a file's name in it.


def folders(path: str) -> Iterator[str]:
    """Where a repository keeps its files, given its `.git`. A submodule's and a worktree's point elsewhere."""
    todo, seen = [path], set()
    while todo:
        if (path := os.path.realpath(todo.pop())) in seen:
            continue
        seen.add(path)
        if os.path.isfile(path):
            todo += pointed_to(path)
        elif os.path.isdir(path):
            yield path
            todo += pointed_to(f"{path}/commondir")


def pointed_to(file: str) -> list[str]:
    target = os.fsdecode(content(file).partition(b"\0")[0]).removeprefix("gitdir: ").rstrip("\r\n")
    return [os.path.join(os.path.dirname(file), target)] if target else []


@functools.lru_cache(256)
def settings(raw: bytes) -> list[tuple[str, str]]:
    lines = os.fsdecode(config("-", "--list", "--null", given=raw) if raw else b"").split("\0")[:-1]
    return [(key, value if has_value else "true") for key, has_value, value in (one.partition("\n") for one in lines)]


def config(file: str, *words: str, given: bytes = b"") -> bytes:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "config", "--no-includes", "--file", file, *words]
        return subprocess.run(command, input=given, cwd="/", capture_output=True, timeout=5, check=False).stdout
    return b""


def read_only(top: str) -> Iterator[str]:
    """The settings and hooks of the repository that is checked out in a folder, with the files that they bring in."""
    yield from filter(os.path.isfile, [f"{top}/.git", f"{top}/.hg/hgrc"])
    files = []
    for folder in folders(f"{top}/.git"):
        yield f"{folder}/commondir" if os.path.exists(f"{folder}/commondir") else f"{folder}/hooks"
        files += [f"{folder}/{name}" for name in SETTINGS]
    for file in files:
        yield file
        for key, value in settings(content(file)):
            if key == "core.hookspath":
                yield os.path.join(top, os.path.expanduser(value))
            elif re.fullmatch(r"include(if\..+)?\.path", key):
                included = os.path.normpath(os.path.join(os.path.dirname(file), os.path.expanduser(value)))
                files += [included] * (included not in files)


def repositories(tops: Iterable[str], root: str) -> set[str]:
    """Those at these folders and anywhere in the root. Git also takes a folder with a HEAD in it for one."""
    found = {entry.path.removesuffix("/HEAD") for entry in project(root) if entry.name in (".git", "HEAD")}
    for top in tops:
        found |= {f"{top}/.git", *(f"{top}/.git/worktrees/{name}" for name in listed(f"{top}/.git/worktrees"))}
    if any(has_submodule(folder) for path in found for folder in folders(path)):
        # `git status` enters one even in a folder such as node_modules, which is too slow to search every time.
        found |= {f"{folder}/.git" for folder, below, files in os.walk(root) if ".git" in below + files}
    return found


def has_submodule(folder: str) -> bool:
    return any(SUBMODULE in content(f"{folder}/{name}") for name in listed(folder) if "index" in name)


def controls(found: Iterable[str]) -> Iterator[tuple[tuple[int, str], str]]:
    """The key in a `Record` and the path of each file of settings and each hook."""
    for folder in {folder for path in found for folder in folders(path)}:
        names = [*SETTINGS, *(f"hooks/{name}" for name in listed(f"{folder}/hooks") if "." not in name)]
        if os.path.exists(f"{folder}/config"):
            names.append("commondir")  # It would have git take another folder's settings in place of these.
        with contextlib.suppress(OSError):
            yield from (((os.stat(folder).st_ino, name), f"{folder}/{name}") for name in names)


def record(found: Iterable[str]) -> Record:
    return {key: content(path) for key, path in controls(found)}


def switch_off(before: Record, found: Iterable[str], reach: Reach) -> Iterator[str]:
    """Yields what it has switched off. Nothing is deleted, since a person may have added it meanwhile."""
    for key, path in list(controls(found)):
        old, new, has_settings = before.get(key, b""), content(path), key[1] in SETTINGS
        real = os.path.realpath(path if has_settings else os.path.dirname(path))
        is_allowed = real in reach.rules and real.endswith(f"/.git/{key[1].partition('/')[0]}")  # By `writable`.
        if new == old or is_allowed or reach[real] != "write":
            continue
        if not has_settings:
            set_aside(path)
            yield path
        elif added := dict(one for one in settings(new) if not PLAIN.fullmatch(one[0]) and one not in settings(old)):
            set_aside(real)
            kept = [one for one in settings(new) if one[0] not in added]
            for name, value in kept + [one for one in settings(old) if one[0] in added]:
                config(real, "--add", name, value)
            yield f"{', '.join(added)} in {path}"


def set_aside(path: str) -> None:
    os.chmod(folder := os.path.dirname(path), os.stat(folder).st_mode | 0o700)  # The command may have locked it.
    os.replace(path, f"{path}.off-{os.urandom(4).hex()}")
