"""Git runs what its settings and hooks name, and later does so outside the sandbox. So a command may not add to them.

Those of the project's repository are read-only. That cannot cover files that do not exist yet, and it would keep a
command from removing a clone of its own. So what a call has added anywhere else is switched off when it ends.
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
HEAD: Final = re.compile(rb"ref:\s*refs/|[0-9a-fA-F]{40}")
HOOK: Final = re.compile(r"update|(pre|post|p4|applypatch|commit|prepare|proc|push|reference|sendemail)-[a-z-]+")
# A key, a newline and a value that name a program or bring in other settings, as git-config(1) and git-lfs have them.
RUNS: Final = re.compile(
    r"(core\.hookspath|init\.templatedir|instaweb\.modulepath|rebase\.instructionformat|protocol\.(.*\.)?allow"
    r"|(include|includeif|browser|difftool|mergetool|man|lfs)\.(.*\.)?path|remote\..*\.(uploadpack|receivepack|vcs))\n"
    r"|(.*(cmd|command|prog|program|helper|hook|editor|pager|askpass|browser|viewer|tool|driver|textconv|smtpserver)"
    r"|core\.(fsmonitor|gitproxy)|diff\.external|imap\.tunnel|instaweb\.httpd|interactive\.difffilter|pager\..*"
    r"|(filter|lfs)\..*\.(clean|smudge|process))\n(?!(true|false|)\Z)"
    r"|submodule\..*\.update\n!|alias\..*\n(?![a-z-]+\Z)"  # Options such as `rebase --exec` name programs too.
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


def read_only(repository: str) -> Iterator[str]:
    """Its settings and hooks, with the files that they bring in."""
    top, files = repository.removesuffix("/.git"), []
    yield from filter(os.path.isfile, [repository, f"{top}/.hg/hgrc"])
    for folder in folders(repository):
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
    """Those at these folders and anywhere in the root, each by its `.git` unless it is bare."""
    found = {entry.path.removesuffix("/HEAD") for entry in project(root) if entry.name in (".git", "HEAD")}
    for top in tops:
        found |= {f"{top}/.git", *(f"{top}/.git/worktrees/{name}" for name in listed(f"{top}/.git/worktrees"))}
    if any(has_submodule(folder) for path in found for folder in folders(path)):
        # `git status` enters one even in a folder such as node_modules, which is too slow to search every time.
        found |= {f"{folder}/.git" for folder, below, files in os.walk(root) if ".git" in below + files}
    return set(filter(is_repository, found))


def is_repository(path: str) -> bool:
    """By git's own test. What passes it only later is new then, with all that it holds."""
    parts = list(folders(path))
    has_head = any(os.path.islink(f"{part}/HEAD") or HEAD.match(content(f"{part}/HEAD")) for part in parts)
    return has_head and any(os.path.exists(f"{part}/objects") and os.path.exists(f"{part}/refs") for part in parts)


def has_submodule(folder: str) -> bool:
    return any(SUBMODULE in content(f"{folder}/{name}") for name in listed(folder) if "index" in name)


def controls(found: Iterable[str]) -> Iterator[tuple[tuple[int, str], str]]:
    """The key in a `Record` and the path of each file of settings and each hook."""
    for folder in {folder for path in found for folder in folders(path)}:
        names = [*SETTINGS, *(f"hooks/{name}" for name in listed(f"{folder}/hooks") if HOOK.fullmatch(name))]
        if os.path.exists(f"{folder}/config"):
            names.append("commondir")  # It would have git take another folder's settings in place of these.
        with contextlib.suppress(OSError):
            yield from (((os.stat(folder).st_ino, name), f"{folder}/{name}") for name in names)


def record(found: Iterable[str]) -> Record:
    return {key: content(path) for key, path in controls(found)}


def switch_off(before: Record, found: Iterable[str], reach: Reach) -> Iterator[str]:
    """Yields what it has done. Nothing is deleted, since a person may have added it meanwhile."""
    for key, path in list(controls(found)):
        old, new, has_settings = before.get(key, b""), content(path), key[1] in SETTINGS
        real = os.path.realpath(path if has_settings else os.path.dirname(path))
        is_allowed = real in reach.rules and real.endswith(f"/.git/{key[1].partition('/')[0]}")  # By `writable`.
        if new == old or is_allowed or reach[real] != "write":
            continue
        if not has_settings:
            yield f"Switched off {path}, which git could run outside the sandbox. It is now {set_aside(path)}."
        elif added := dict(one for one in settings(new) if RUNS.match("\n".join(one)) and one not in settings(old)):
            aside = set_aside(real)
            kept = [one for one in settings(new) if one[0] not in added]
            for name, value in kept + [one for one in settings(old) if one[0] in added]:
                config(real, "--add", name, value)
            yield (
                f"Switched off {', '.join(added)} in {path}, which could have git run a program outside the sandbox. "
                f"The file as it was is {aside}."
            )


def set_aside(path: str) -> str:
    os.chmod(folder := os.path.dirname(path), os.stat(folder).st_mode | 0o700)  # The command may have locked it.
    os.replace(path, aside := f"{path}.off-{os.urandom(4).hex()}")
    return aside
