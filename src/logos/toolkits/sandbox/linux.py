"""Confining a process on Linux, between its fork and its exec.

Landlock only allows, so it cannot close a file inside a folder that is open, and it does not govern modes or times.
Mounts in a namespace do those. Landlock adds what mounts cannot do: signals, /proc, pipes and Unix sockets.
Nothing here may import or take a lock, since the threads that held one are gone after a fork.
"""

import contextlib
import ctypes
import fcntl
import functools
import os
import socket
import stat
import struct
import subprocess
import termios
from collections.abc import Callable, Iterator
from typing import Final

from logos.toolkits.sandbox.reach import Reach, lineage

libc: Final = ctypes.CDLL(None, use_errno=True)

CALLS: Final = {"open_tree": 428, "move_mount": 429, "mount_setattr": 442}
CALLS.update(landlock_create_ruleset=444, landlock_add_rule=445, landlock_restrict_self=446)
FUNCTIONS: Final = {name: getattr(libc, name, None) for name in ("syscall", "unshare", "mount", "prctl", "capset")}
NEW_MOUNTS, NEW_IPC, NEW_USER, NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH, AT_RECURSIVE = -100, 0x100, 0x1000, 0x8000
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MS_PRIVATE = 1, 4, 1 << 18
READ_ONLY, NO_DEVICES = 1, 4
PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS, SIOCSIFFLAGS, IFF_UP = 4, 38, 0x8914, 1
CAPABILITIES_V3: Final = 0x20080522
KEPT: Final = 1 << 0 | 1 << 1 | 1 << 3 | 1 << 10  # Root still owns, opens and changes files, and binds low ports.

WRITE_FILE, READ_FILE, TRUNCATE, RESOLVE_UNIX = 1 << 1, 1 << 2, 1 << 14, 1 << 16
CHANGE_FOLDER: Final = 0x3FF0  # From REMOVE_DIR to REFER.
TCP, UDP, SIGNALS_AND_ABSTRACT_SOCKETS = 0b11, 0b1100, 0b11

DEVICES: Final = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]
NAME_SERVICES: Final = ["/run/nscd/socket", "/var/lib/sss/pipes/nss", "/run/systemd/resolve/io.systemd.Resolve"]
FAILED: Final = 126


def call(name: str, *arguments: int | str | bytes | None) -> int:
    function, given = (
        (FUNCTIONS["syscall"], (CALLS[name], *arguments)) if name in CALLS else (FUNCTIONS[name], arguments)
    )
    assert function
    raw = (ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a for a in given)
    if (result := int(function(*raw))) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


@functools.cache
def landlock() -> int:
    """Its ABI version, or 0. The first is of no use, as it refuses to move a file to another folder."""
    with contextlib.suppress(OSError):
        return abi if (abi := call("landlock_create_ruleset", None, 0, 1)) > 1 else 0
    return 0


@functools.cache
def without_namespaces() -> str:
    """Why there are none. Only trying tells, since some systems hand one out and then refuse its mounts."""
    enter = preparing(functools.partial(isolate, Reach("/", network=False)))
    tried = subprocess.run(["/bin/sh", "-c", ":"], preexec_fn=enter, capture_output=True, check=False)
    return (
        tried.stderr.decode(errors="replace").partition(": ")[2].strip(".\n") or "refused" if tried.returncode else ""
    )


def gaps(network: bool) -> Iterator[str]:
    abi, why = landlock(), without_namespaces()
    if why:
        reach = "use the network, " * (not network) + "change modes and times, and reach the log, credentials and own "
        reach = f"{reach}files where it can write" if abi else "do whatever you can"
        yield (
            f"This system gives Logos no user namespace ({why}), so it can {reach}. "
            "Allow them in AppArmor, sysctl or the container's seccomp profile."
        )
    if abi < 6:
        yield f"Landlock is {'too old' if abi else 'missing'}, so it can signal any of your processes. Use Linux 6.12."
    if abi < 9 and not network:
        yield "It can connect to Unix sockets that have a path. Use a kernel with Landlock ABI 9 or later."


def entry(reach: Reach) -> Callable[[], None]:
    abi, has_namespaces = landlock(), not without_namespaces()

    def enter() -> None:
        with contextlib.suppress(OSError):  # Or it could type an approval into the terminal.
            fcntl.ioctl(os.open("/dev/tty", os.O_RDONLY), termios.TIOCNOTTY)
        if has_namespaces:
            isolate(reach)
        call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        if abi:
            restrict(reach, abi, has_namespaces)
        with open("/proc/self/status", "rb") as file:
            kept = int(file.read().partition(b"CapPrm:")[2].split()[0], 16) & KEPT
        call("capset", struct.pack("Ii", CAPABILITIES_V3, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0))

    return preparing(enter)


def preparing(step: Callable[[], None]) -> Callable[[], None]:
    """`subprocess` would not say what went wrong."""

    def prepare() -> None:
        try:
            step()
        except OSError as error:
            os.write(2, os.fsencode(f"Nothing ran, because the sandbox could not be set up: {error.strerror}.\n"))
            os._exit(FAILED)

    return prepare


def isolate(reach: Reach) -> None:
    unshare(NEW_MOUNTS | NEW_IPC | NEW_NETWORK * (not reach.network))
    if not reach.network:  # Its own servers stay within its reach.
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    limit(AT_FDCWD, "/", 0, MS_PRIVATE)
    devices = {path: copy(path, READ_ONLY) for path in DEVICES if os.path.exists(path)}
    copies = {}
    for path, access in reach.rules.items():
        with contextlib.suppress(FileNotFoundError):
            if access != "closed":
                copies[path] = copy(path, READ_ONLY * (access == "read"))
            elif not stat.S_ISDIR(os.stat(path).st_mode):
                copies[path] = copy("/dev/null", READ_ONLY | NO_DEVICES)  # Not even root can open it.
    limit(AT_FDCWD, "/", NO_DEVICES | READ_ONLY * (reach["/"] != "write"))
    # What has a mount on it cannot be renamed, even once the copies cover that mount. So files still move in and out.
    for path in sorted(reach.pinned):
        with contextlib.suppress(FileNotFoundError):
            attach(copy(path), path)
    for path, device in devices.items():
        attach(device, path)
    with contextlib.suppress(FileNotFoundError):
        call("mount", "tmpfs", "/dev/shm", "tmpfs", 0, None)
    with contextlib.suppress(FileNotFoundError):
        call("mount", "devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666")
        attach(copy("/dev/pts/ptmx"), "/dev/ptmx")
    cover(reach, copies)
    os.chdir(reach.root)


def unshare(kinds: int) -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", kinds)
    except PermissionError:
        call("prctl", PR_SET_DUMPABLE, 1, 0, 0, 0)  # A process that has given up root could not write its maps.
        call("unshare", kinds | NEW_USER)
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())


def cover(reach: Reach, copies: dict[str, int]) -> None:
    """Folders come before what is in them. A closed one is empty, but for the way to what is open in it."""
    emptied: list[int] = []
    for path in sorted(reach.rules.keys() - {"/"}):
        if reach[os.path.dirname(path)] == "closed" or path.startswith("/dev/shm/"):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if not os.path.exists(path):
                is_folder = path not in copies or stat.S_ISDIR(os.fstat(copies[path]).st_mode)
                (os.mkdir if is_folder else os.mknod)(path)
        with contextlib.suppress(FileNotFoundError):
            if path in copies:
                attach(copies[path], path)
            elif reach.rules[path] == "closed":
                call("mount", "tmpfs", path, "tmpfs", 0, "mode=0700")
                emptied.append(os.open(path, os.O_PATH))
    for folder in emptied:
        limit(folder, "", READ_ONLY, flags=0)


def copy(path: str, attributes: int = 0) -> int:
    tree = call("open_tree", AT_FDCWD, path, OPEN_TREE_CLONE | os.O_CLOEXEC | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW)
    limit(tree, "", attributes)
    return tree


def limit(at: int, path: str, attributes: int, propagation: int = 0, flags: int = AT_RECURSIVE) -> None:
    call("mount_setattr", at, path, flags | AT_EMPTY_PATH, struct.pack("4Q", attributes, 0, propagation, 0), 32)


def attach(tree: int, path: str) -> None:
    call("move_mount", tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH)
    os.close(tree)


def restrict(reach: Reach, abi: int, is_isolated: bool) -> None:
    on_files = WRITE_FILE | TRUNCATE * (abi >= 3) | READ_FILE * (not is_isolated)
    on_sockets = RESOLVE_UNIX * (abi >= 9)
    ports = 0 if reach.network or is_isolated else TCP * (abi >= 4) | UDP * (abi >= 10)
    handled = struct.pack("3Q", on_files | on_sockets | CHANGE_FOLDER, ports, SIGNALS_AND_ABSTRACT_SOCKETS * (abi >= 6))
    ruleset = call("landlock_create_ruleset", handled, len(handled), 0)

    def allow(path: str, rights: int) -> None:
        with contextlib.suppress(OSError):  # What is gone, or out of the user's reach, needs no rule.
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                mode = os.fstat(place).st_mode
                rights &= on_files | CHANGE_FOLDER * stat.S_ISDIR(mode) | on_sockets * stat.S_ISSOCK(mode)
                call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights, place), 0)
            finally:
                os.close(place)

    for path in (*reach.paths("write"), *DEVICES, "/dev/shm", *["/dev/ptmx", "/dev/pts"] * is_isolated):
        allow(path, ~0)
    for path in NAME_SERVICES * reach.network:
        allow(path, on_sockets)
    if not is_isolated:
        closed = {"/dev", *reach.paths("closed")}
        above = {step for path in closed for step in lineage(path)}
        for path in (*around("/", closed, above), *reach.paths("read")):
            allow(path, READ_FILE)
    call("landlock_restrict_self", ruleset, 0)


def around(path: str, closed: set[str], above: set[str]) -> Iterator[str]:
    """The fewest paths that cover everything but what is closed."""
    if path not in above:
        yield path
    elif path not in closed:
        with contextlib.suppress(OSError):
            for name in os.listdir(path):
                yield from around(os.path.join(path, name), closed, above)
