"""The places that a sandbox closes, and those that it keeps from being changed."""

import contextlib
import glob
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from logos.toolkits.closed import USUAL, is_credential
from logos.toolkits.own import CODE, CONFIGURATION, OwnFiles
from logos.toolkits.workspace import OURS, scan
from logos.tools import Port
from logos.tools.inventory import INSTALLED, Inventory

NESTED: Final = [name for name in USUAL if "/" in name and name != ".git/config"]  # Git cannot work without that.
SYSTEM: Final = ("/etc/shadow", "/etc/gshadow", "/run/secrets")
# Each of these runs a command for whoever connects, and an older Landlock cannot refuse a socket.
SERVICES: Final = ("docker.sock", "podman", "containerd", "dbus", "bus", "systemd/private")
# Below the top of a project, keys and certificates are mostly those of its tests and packages, which need them.
DEEP: Final = re.compile("env|vars|secret|cred|token|pass|rc$|tfstate|account|kubeconfig", re.IGNORECASE)
NPM_LOGIN: Final = re.compile(rb"_auth|_password|key *=")
MAX_BYTES: Final = 32 * 2**20


def closed(root: str, port: Port) -> Iterator[str]:
    yield from log(port)
    yield from (*SYSTEM, *port.inventory.of("closed"))
    yield from (f"{run}/{name}" for run in ("/run", f"/run/user/{os.getuid()}") for name in SERVICES)
    yield from filter(
        os.path.isabs, [port.environ.get("SSH_AUTH_SOCK", ""), port.environ.get("TMUX", "").split(",")[0]]
    )
    homes = {os.path.expanduser("~"), port.environ.get("HOME") or "/"}
    for folder in {root, os.path.abspath(port.folder), *homes, *(f"{home}/.cache" for home in homes)}:
        names = [name for name in listed(folder) if name == OURS or is_credential(name)]
        names += [name for pattern in NESTED for name in glob.glob(pattern, root_dir=folder)]
        yield from (f"{folder}/{name}" for name in names if not is_harmless(folder, name))
    for entry in project(root):
        is_named = DEEP.search(entry.name) and is_credential(entry.name) and os.path.isfile(entry.path)
        if is_named and not is_harmless(root, os.path.relpath(entry.path, root)):
            yield entry.path


def project(root: str) -> Iterator[os.DirEntry[str]]:
    """Everything in the root but the log and installed packages."""
    return scan(Path(root), lambda entry: entry.name not in (OURS, "site-packages"))


def log(port: Port) -> Iterator[str]:
    """Its files, their copies, and the folders of the sockets that its runtimes listen on."""
    for path in map(os.path.abspath, port.private):
        folder, name = os.path.split(path)
        yield folder if os.path.basename(folder) == OURS else path
        if os.path.isfile(path):
            yield from (f"{folder}/{other}" for other in listed(folder) if other.startswith((f"{name}.", f"{name}-")))
        notes = (os.fsdecode(content(f"{path}/sockets/{note}")) for note in listed(f"{path}/sockets"))
        yield from filter(os.path.isabs, notes)


def is_harmless(folder: str, name: str) -> bool:
    """Closing these would break ordinary work and hide nothing. A command cannot make a closed file pass for one."""
    path = f"{folder}/{name}"
    if not os.path.isfile(path):
        return name == ".env" and os.path.exists(f"{path}/pyvenv.cfg")
    if os.path.basename(name) == ".npmrc" and not NPM_LOGIN.search(content(path)):
        return True
    if not (index := content(f"{folder}/.git/index")):
        return False
    raw = content(path)  # If git has this very content, `git show` prints it anyway.
    return hashlib.sha1(b"blob %d\0%b" % (len(raw), raw), usedforsecurity=False).digest() in index


def listed(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []


def content(path: str) -> bytes:
    """A command may have left a pipe there."""
    with contextlib.suppress(OSError, ValueError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, min(os.fstat(descriptor).st_size, MAX_BYTES))
        finally:
            os.close(descriptor)
    return b""


class Own:
    """An agent's own files. Following their imports is slow, so that is done again only after a change."""

    def __init__(self, root: str, inventory: Inventory) -> None:
        self._root, self._inventory = root, inventory
        self._found: tuple[list[str], list[str], list[object]] = [], [], []

    def paths(self) -> list[str]:
        found, signs, versions = self._found
        if not found or versions != list(map(version, signs)):
            files = OwnFiles(Path(self._root), self._inventory).existing()
            named = {*files, *self._inventory.of("own"), *INSTALLED, sys.prefix, sys.base_prefix}
            # Python would run forged bytecode in place of the file.
            found = sorted(named | {f"{os.path.dirname(path)}/__pycache__" for path in files if path.endswith(".py")})
            signs = [self._inventory.path, self._root, *files, *set(map(os.path.dirname, files))]
            self._found = found, signs, list(map(version, signs))
        return found


def version(path: str) -> object:
    if os.path.isdir(path):
        return {name for name in listed(path) if name.endswith((*CODE, CONFIGURATION))}
    with contextlib.suppress(OSError):
        return os.stat(path).st_ctime_ns
    return 0
