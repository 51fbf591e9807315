"""What the bridges to other programs share: a child process that speaks JSON, one value a line."""

import asyncio
import codecs
import contextlib
import json
import os
import re
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, cast

import jsonschema_rs
import msgspec
import psutil

from logos.events.errors import LogosError, UsageError
from logos.events.values import MAX_VALUE_BYTES, decode, normalise
from logos.toolkits.sandbox import Sandbox
from logos.tools.failures import LOST_WORDS

START_SECONDS = 60.0
EXIT_SECONDS = 2.0
LAST_WORDS_SECONDS = 0.25
SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".php", ".pl", ".lua", ".sh", ".jar")
# JSON allows these inside a string, but some languages' line readers split on them.
LINE_BREAKS = {chr(code).encode(): b"\\u%04x" % code for code in (0x85, 0x2028, 0x2029)}
# How SDKs report a crash whose cause they keep to themselves. It may have been a timeout.
NO_CAUSE = re.compile(
    r"(error (executing|calling) tool \S+|error reading resource \S+|an error occurred( invoking \S+)?"
    r"|internal (server )?error|unknown error|gave no reason)\W*\Z",
    re.IGNORECASE,
)


class Broken(Exception):
    """The child can no longer be talked to. The message continues a sentence that starts with its name."""


class OutcomeUnknown(LogosError):
    """The other program may have acted on the call."""


def failure(text: str) -> Exception:
    """What to raise for another program's error that is not known to be a refusal.

    A request of its own may yet land, unless its words give another cause. They never mean that nothing happened.
    """
    return ConnectionError(text) if re.search(LOST_WORDS, text) or NO_CAUSE.search(text) else OutcomeUnknown(text)


class Child(asyncio.SubprocessProtocol):
    """A process in the host's own group, so that whatever kills the host kills it too."""

    transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self._lines: asyncio.Queue[bytes | Broken] = asyncio.Queue()
        self._partial = bytearray()
        self._broken = False
        self._open = {"process", "output"}
        self._exited = asyncio.Event()

    def send(self, line: bytes) -> None:
        stdin = cast(asyncio.WriteTransport, self.transport.get_pipe_transport(0))
        for raw, escaped in LINE_BREAKS.items():
            line = line.replace(raw, escaped)
        if not stdin.is_closing():
            stdin.write(line + b"\n")

    async def receive(self) -> bytes:
        """The next line that is not blank."""
        line = await self._lines.get()
        if isinstance(line, Broken):
            raise line
        return line

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        for piece in cast(bytes, data).splitlines(keepends=True):
            if self._broken:
                return
            self._partial += piece
            if len(self._partial) > MAX_VALUE_BYTES:
                self._break(f"wrote a line longer than the limit of {MAX_VALUE_BYTES // 2**20} MB")
            elif piece.endswith(b"\n"):
                if not self._partial.isspace():
                    self._lines.put_nowait(bytes(self._partial))
                self._partial.clear()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._ended("output")

    def process_exited(self) -> None:
        self._exited.set()
        self._ended("process")

    def _ended(self, part: str) -> None:
        # The exit and the end of output come in either order, or alone: a grandchild may hold the pipe.
        self._open.discard(part)
        asyncio.get_running_loop().call_later(LAST_WORDS_SECONDS if self._open else 0, self._report_end)

    def _report_end(self) -> None:
        status = self.transport.get_returncode()
        if status is None:
            self._break("closed its standard output")
        elif status < 0:
            self._break(f"was ended by signal {-status} ({signal.strsignal(-status)})")
        else:
            self._break(f"exited with status {status}")

    def _break(self, why: str) -> None:
        if not self._broken:
            self._broken = True
            self._lines.put_nowait(Broken(why))

    async def stop(self) -> None:
        """End its input, then insist. A wrapper such as npx does not always pass a signal on."""
        family = []
        if not self._exited.is_set():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(self.transport.get_pid())
                family = [process, *process.children(recursive=True)]
        cast(asyncio.WriteTransport, self.transport.get_pipe_transport(0)).close()
        try:
            await self._wait(EXIT_SECONDS)
            _signal(family, psutil.Process.terminate)
            await self._wait(EXIT_SECONDS / 2)
        finally:
            _signal(family, psutil.Process.kill)
            await self._wait(EXIT_SECONDS)
            self.transport.close()

    async def _wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), seconds)


def _signal(processes: list[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            send(process)


@contextlib.asynccontextmanager
async def spawn(command: Sequence[str], env: Mapping[str, str], cwd: str | None, box: Sandbox) -> AsyncIterator[Child]:
    """Run a child for the length of a block. Its standard error is the host's."""
    if cwd and not os.path.isdir(cwd):
        raise UsageError(f"Cannot run {command[0]!r} in {cwd!r}: there is no such folder. Correct `cwd`.")
    with box.launch(command, env) as launch:
        try:
            _, child = await asyncio.get_running_loop().subprocess_exec(
                Child, *launch.command, env=dict(launch.env), cwd=cwd or None, stderr=None, preexec_fn=launch.enter
            )
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot run {command[0]!r}: {getattr(error, 'strerror', None) or error}. "
                "Install the program or give its path, and list each argument apart."
            ) from None
        try:
            yield child
        finally:
            await child.stop()


def parse(line: bytes) -> Any:
    """The JSON value on a line. Raises ValueError where there is none."""
    line = line.removeprefix(codecs.BOM_UTF8)  # .NET begins its output with one.
    try:
        try:
            return decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            # JavaScript writes half a character when it cuts a string, which must not cost the whole result.
            return normalise(json.loads(line.decode(errors="replace")))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def excerpt(line: bytes) -> str:
    return repr(line[:120].decode(errors="replace").strip())


def scripts(command: Sequence[str], cwd: str | None = None) -> list[str]:
    """The code that a command names. Its data files are left out, or each write would reload the plugin."""
    found = []
    for word in command:
        path = os.path.abspath(os.path.join(cwd or "", word))
        if os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if path.endswith(SCRIPT_SUFFIXES) or file.read(2) == b"#!":
                    found.append(path)
    return found


def object_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's schema as providers want it. Raises ValueError if it cannot check arguments."""
    schema = {"type": "object", **schema}
    if schema["type"] != "object":
        raise ValueError(f"its schema has the type {schema['type']!r}, and arguments must be an object")
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"its schema is not valid: {str(error).splitlines()[0][:200]}") from None
    return schema
