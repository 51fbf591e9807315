"""The supervisor: a small process with the SDK loaded, from which the router and every host are forked.

On macOS each host then becomes a new program, since Apple's libraries do not survive a fork.
It outlives a killed runtime for as long as any host is finishing an effect, and leaves nothing behind.
"""

import codecs
import contextlib
import functools
import gc
import hashlib  # noqa: F401  Most plugins want these two, as all scripts want cloudpickle, so they are loaded once.
import json  # noqa: F401
import os
import selectors
import shutil
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from typing import Final

import cloudpickle  # noqa: F401
import msgspec

from logos import system
from logos.isolation import control
from logos.isolation.host import SharedHost, SoloHost
from logos.isolation.link import READ_BYTES, Peer
from logos.isolation.router import Router
from logos.tools.frames import Frame, pack
from logos.tools.loader import Report
from logos.tools.receipts import is_alive
from logos.tools.signature import Signature

GRACE_SECONDS: Final = 1.0  # Between asking a dead host's children to end and killing them.
LAST_OUTPUT_CHARS: Final = 2000
START_HOST: Final = (  # It reads before it imports, since the supervisor waits until it has.
    f"{control.FIND_LOGOS}; spawn = open(int(sys.argv[1]), 'rb').read(); "
    "from logos.isolation.supervisor import host_main; host_main(spawn)"
)


class Child:
    def __init__(self, pool: str, lifeline: Peer, output: int) -> None:
        self.pool, self.lifeline, self.output = pool, lifeline, output
        self.pid, self.ready, self.error, self.tail = 0, False, "", ""
        self.decode = codecs.getincrementaldecoder("utf-8")("replace").decode


class Supervisor:
    def __init__(self, worker: socket.socket, listener: socket.socket) -> None:
        self._selector = selectors.DefaultSelector()
        self._worker: Peer | None = Peer(worker, self._selector)
        self._listener, self._address = listener, listener.getsockname()
        self._children: dict[int, Child] = {}
        self._owners: dict[object, Child] = {}
        self._doomed: dict[int, float] = {}  # Groups whose leader has gone, and when to kill them.
        self._wakeup, self._waker = socket.socketpair()

    def run(self) -> None:
        self._waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        self._selector.register(self._wakeup, selectors.EVENT_READ)
        self._start_router()
        self._tell(control.Up())
        while self._worker or self._children or self._doomed:
            for key, _ in self._selector.select(0.02 if self._doomed else None):
                if key.fileobj is self._wakeup:
                    self._wakeup.recv(4096)
                elif key.data is self._worker and self._worker:
                    self._obey(self._worker)
                elif child := self._owners.get(key.data or key.fd):
                    (self._listen if key.data else self._relay)(child)
            self._reap()
        shutil.rmtree(os.path.dirname(self._address), ignore_errors=True)

    def _tell(self, frame: Frame) -> None:
        if self._worker:
            self._worker.out += pack(frame)
            self._worker.flush()

    def _obey(self, worker: Peer) -> None:
        worker.flush()
        lines = worker.receive()
        if lines is None:
            worker.close()
            self._worker = None
        for frame in map(control.unpack, lines or ()):
            if isinstance(frame, control.Spawn):
                self._start_host(frame)
            for child in self._children.values():
                if isinstance(frame, control.Retire) and child.pool == frame.pool:
                    self._dismiss(child, frame.force)
        if lines is None:
            for child in self._children.values():
                self._dismiss(child, True)

    def _dismiss(self, child: Child, force: bool) -> None:
        with contextlib.suppress(OSError):
            if force and not child.ready:
                os.kill(child.pid, signal.SIGKILL)
            else:
                child.lifeline.sock.send(b".")

    def _start_router(self) -> None:
        self._fork("", "logos-router", lambda lifeline, _: Router(self._listener, lifeline).run())

    def _start_host(self, spawn: control.Spawn) -> None:
        def serve(lifeline: socket.socket, output: int) -> None:
            self._listener.close()
            host(spawn, self._address, lifeline, output)

        try:
            if system.FORKS:
                self._fork(spawn.pool, "logos-host", serve)
            else:
                self._exec(spawn)
        except OSError as error:
            self._tell(control.Exited(spawn.pool, 0, 1, False, f"No process could be started: {error}.", ""))

    def _exec(self, spawn: control.Spawn) -> None:
        """Start a host as a new program. What it is to run holds secrets, so that goes through a socket."""
        ours, theirs = socket.socketpair()

        def replace(lifeline: socket.socket, output: int) -> None:
            for fd in (fds := (theirs.fileno(), lifeline.fileno(), output)):
                os.set_inheritable(fd, True)
            os.execv(sys.executable, [sys.executable, "-P", "-c", START_HOST, *map(str, fds), self._address])

        with ours:
            with theirs:
                self._fork(spawn.pool, "logos-host", replace)
            with contextlib.suppress(OSError):  # It has died, and is reaped as any other.
                ours.sendall(pack(spawn))

    def _fork(self, pool: str, title: str, body: Callable[[socket.socket, int], None]) -> None:
        ours, theirs = socket.socketpair()
        output, printer = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                ours.close()
                self._forget_everything()
                for stream in (1, 2):
                    os.dup2(printer, stream)
                os.close(printer)
                name_process(title)
                body(theirs, output)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        os.close(printer)
        os.set_blocking(output, False)
        child = self._children[pid] = Child(pool, Peer(ours, self._selector), output)
        child.pid, self._owners[child.lifeline], self._owners[output] = pid, child, child
        self._selector.register(output, selectors.EVENT_READ)

    def _forget_everything(self) -> None:
        """In a new child: close what would keep another process from noticing a death."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for child in self._children.values():
            child.lifeline.sock.close()
            os.close(child.output)
        for sock in (self._wakeup, self._waker, self._worker and self._worker.sock):
            if sock:
                sock.close()
        with contextlib.suppress(OSError):
            self._selector.close()

    def _ignore(self, key: object, source: socket.socket | int) -> None:
        if key in self._owners:
            del self._owners[key]
            self._selector.unregister(source)

    def _listen(self, child: Child) -> None:
        lines = child.lifeline.receive()
        if lines is None:
            self._ignore(child.lifeline, child.lifeline.sock)
        for line in lines or ():
            report = msgspec.json.decode(line, type=Report)
            if report.record:
                self._print(control.Logged(child.pool, report.record))
                continue
            child.error, child.ready = report.error, child.ready or not report.error
            if not report.error:
                self._tell(control.Reported(child.pool, child.pid, report))
            if report.uses_pydantic and system.FORKS:
                warm()

    def _relay(self, child: Child) -> None:
        try:
            data = os.read(child.output, READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._ignore(child.output, child.output)
        if text := child.decode(data):
            child.tail = (child.tail + text)[-2 * LAST_OUTPUT_CHARS :]
            self._print(control.Printed(child.pool, text))

    def _print(self, frame: Frame) -> None:
        """It is dropped if the worker is far behind."""
        if self._worker and len(self._worker.out) < 40 * READ_BYTES:
            self._tell(frame)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            child = self._children.pop(ended[0])
            if signal_group(child.pid, signal.SIGTERM):
                self._doomed[child.pid] = time.monotonic() + GRACE_SECONDS
            self._listen(child)
            self._relay(child)
            self._ignore(child.lifeline, child.lifeline.sock)
            self._ignore(child.output, child.output)
            child.lifeline.sock.close()
            os.close(child.output)
            code = os.waitstatus_to_exitcode(ended[1])
            if child.pool:
                self._tell(control.Exited(child.pool, child.pid, code, child.ready, child.error, child.tail))
            elif self._worker:
                self._start_router()
        for group, deadline in list(self._doomed.items()):
            if overdue := time.monotonic() > deadline:
                signal_group(group, signal.SIGKILL)
            if overdue or not is_alive(group, time.time()):  # A container may never bury the dead ones.
                del self._doomed[group]


def signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def name_process(title: str) -> None:
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write(title)


@functools.cache
def warm() -> None:
    """Load pydantic for all later hosts. Most of it comes with its first validator."""

    def sample(value: dict[str, int], count: int = 0) -> None: ...

    Signature(sample).parse({"value": {}})
    gc.freeze()


def host(spawn: control.Spawn, address: str, lifeline: socket.socket, output: int) -> None:
    (SharedHost if spawn.shared else SoloHost)(spawn.process_spec, spawn.pool, address, lifeline, output).main()


def host_main(spawn: bytes) -> None:
    begin("logos-host")
    lifeline, output = map(int, sys.argv[2:4])
    for fd in (lifeline, output):
        os.set_inheritable(fd, False)
    host(msgspec.json.decode(spawn, type=control.Spawn), sys.argv[4], socket.socket(fileno=lifeline), output)


def begin(title: str) -> None:
    name_process(title)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]


def main() -> None:
    begin("logos-site")
    worker, listener = (socket.socket(fileno=int(fd)) for fd in sys.argv[1:3])
    for sock in (worker, listener):
        sock.set_inheritable(False)
    if sys.argv[3]:
        warm()
    gc.freeze()  # Or each host's first collection would copy every shared page.
    gc.set_threshold(20_000)  # A provider's SDK is a million objects, which a full collection walks.
    Supervisor(worker, listener).run()
    os._exit(0)
