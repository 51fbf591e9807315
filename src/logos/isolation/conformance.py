"""Test a plugin in any language against docs/protocol.md, from outside.

It sends only calls that the manifest declares harmless: reads, probes and rehearsals. Not even a made-up
name is safe, since a plugin may well treat every other name as its last tool.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

from logos.events.errors import suggest
from logos.events.event import RESERVED
from logos.events.spec import ToolSpec
from logos.events.values import MAX_VALUE_BYTES
from logos.tools.functions import TOOL_NAME

Frame = dict[str, Any]

# For each frame that a plugin may write: the fields that it needs, and those that it may have.
FRAMES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "manifest": ({"tools": list[ToolSpec]}, {"requires": list[str], "sensor": bool}),
    "result": ({"id": str, "status": str}, {"value": Any, "error": str | None}),
    "delta": ({"id": str, "text": str}, {}),
    "save": ({"id": str, "value": Any}, {}),
    "publish": ({"session": str, "type": str}, {"content": Any, "key": str | None, "create": bool}),
}
STATUSES = ("ok", "error", "unknown", "lost", "not_done")
SAMPLES = {"string": "logos-check", "integer": 1, "number": 1, "boolean": False, "array": []}


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str


class Failure(Exception):
    """The plugin broke a rule."""


def check(command: list[str], seconds: float = 10.0) -> list[Finding]:
    """One finding for each rule that applies to the plugin, up to the first that it breaks.

    `seconds` is how long it has for each answer. After a failure its state is not known, so nothing follows.
    """
    findings = []
    with contextlib.closing(Trial(command, seconds)) as trial:
        for name, test in trial.tests():
            try:
                findings.append(Finding(name, True, test()))
            except Failure as failure:
                return [*findings, Finding(name, False, str(failure))]
    return findings


class Trial:
    def __init__(self, command: list[str], seconds: float) -> None:
        self._command, self._seconds = command, seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.Queue[bytes] = queue.Queue()
        self._writes: queue.Queue[bytes] = queue.Queue()
        self._harmless: list[tuple[str, ToolSpec]] = []
        self._open: set[str] = set()

    def tests(self) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "start", self.start
        yield "manifest", self.manifest
        kinds = {kind for kind, _ in self._harmless}
        if "tool" in kinds:
            yield "reads", lambda: self.each("tool")
        if "probe" in kinds:
            yield "probes", lambda: self.each("probe")
        if "rehearse" in kinds:
            yield "rehearsals", lambda: self.each("rehearse")
        if kinds:
            yield "many calls", self.many_calls
            yield "long lines", self.long_lines
            yield "cancel", self.cancel
        yield "exit", self.exit

    def start(self) -> str:
        if not self._command:
            raise Failure("There is no command. Give a program and its arguments.")
        try:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, start_new_session=True)
        except (OSError, ValueError) as error:
            raise Failure(f"Cannot run {self._command[0]!r}: {getattr(error, 'strerror', error)}.") from None
        # In threads, so that a plugin which neither reads nor writes cannot hang the check.
        for pump in (self._read, self._write):
            threading.Thread(target=pump, args=[self._process], daemon=True).start()
        return "The program runs."

    def manifest(self) -> str:
        frame = self._receive("its manifest", time.monotonic() + self._seconds)
        if frame["op"] != "manifest":
            raise Failure(f"Its first frame is `{frame['op']}`. Send the manifest first.")
        tools = frame["tools"]
        self._harmless = [("tool", tool) for tool in tools if tool.effect == "read"]
        self._harmless += [(kind, tool) for kind in ("probe", "rehearse") for tool in tools if getattr(tool, kind)]
        offered = f"It offers {', '.join(tool.name for tool in tools) or 'no tools'}."
        return offered if self._harmless else f"{offered} No call is harmless, so none was tested."

    def each(self, kind: str) -> str:
        seen = []
        for tool in (tool for each, tool in self._harmless if each == kind):
            [result] = self._ask([self._call(kind, tool)])
            if kind == "probe" and result["status"] == "ok":
                raise Failure(f"The probe of {tool.name} found a call that was never made. Say not_done.")
            if kind != "probe" and result["status"] == "not_done":
                raise Failure(f"{tool.name} answered not_done, which only a probe may.")
            seen.append(f"{tool.name}: {result['status']}")
        return f"With made-up arguments, {', '.join(seen)}."

    def many_calls(self) -> str:
        self._ask([self._call(*self._harmless[0]) for _ in range(8)])
        return "Eight calls sent at once got one result each."

    def long_lines(self) -> str:
        self._ask([self._call(*self._harmless[0]) | {"vars": {"padding": "é🙂\n" * 2**17}}])
        return "A call of 1 MB got its result."

    def cancel(self) -> str:
        call = self._call(*self._harmless[0])
        cancel = {"op": "cancel", "id": call["id"]}
        self._ask([call, cancel])
        self._ask([cancel, self._call(*self._harmless[0])])
        return "A cancelled call got a result, and a cancel that came too late did no harm."

    def exit(self) -> str:
        assert self._process
        self._writes.put(b"")
        try:
            status = self._process.wait(self._seconds)
        except subprocess.TimeoutExpired:
            raise Failure(f"It still ran {self._seconds:g} s after its input ended. Exit then.") from None
        if status:
            raise Failure(f"It exited with status {status} at the end of its input.")
        self._kill()  # A grandchild may hold the pipe.
        with contextlib.suppress(queue.Empty):
            while line := self._lines.get(timeout=self._seconds):
                self._accept(line)
        return "It exits at the end of its input."

    def close(self) -> None:
        self._writes.put(b"")
        if self._process:
            self._kill()
            self._process.wait()

    def _kill(self) -> None:
        assert self._process
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _call(self, kind: str, tool: ToolSpec) -> Frame:
        id = uuid.uuid4().hex
        call = {"op": "call", "id": id, "kind": kind, "name": tool.name, "args": sample(tool.schema)}
        context = {"key": id, "session": "logos-check", "vars": {}, "time": time.time(), "attempt": 1}
        return call | context | ({"saved": None} if kind == "probe" else {})

    def _ask(self, frames: list[Frame]) -> list[Frame]:
        """Send the frames in one write, and wait for the result of each call among them."""
        calls = [frame for frame in frames if frame["op"] == "call"]
        self._open = {call["id"] for call in calls}
        self._send(*frames)
        results, deadline = [], time.monotonic() + self._seconds
        while self._open:
            frame = self._receive(f"a result for {calls[0]['name']}", deadline)
            if frame["op"] == "result":
                results.append(frame)
            elif frame["op"] == "save":
                self._send({"op": "saved", "id": frame["id"]})
        return results

    def _send(self, *frames: Frame) -> None:
        self._writes.put(msgspec.json.Encoder().encode_lines(frames))

    def _receive(self, awaited: str, deadline: float) -> Frame:
        while (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                if not (line := self._lines.get(timeout=left)):
                    raise Failure(f"It exited, or closed its output, before it sent {awaited}.")
                if frame := self._accept(line):
                    return frame
        raise Failure(f"It did not send {awaited} in {self._seconds:g} s. End each frame with a newline; flush.")

    def _accept(self, line: bytes) -> Frame | None:
        if line.isspace():
            return None
        frame = parse(line)
        if "id" in frame and frame["id"] not in self._open:
            raise Failure(f"It sent `{frame['op']}` for the id {frame['id']!r}, which is not an open call.")
        if frame["op"] == "result":
            self._open.remove(frame["id"])
        return frame

    def _read(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        with process.stdout as pipe:
            while line := pipe.readline(MAX_VALUE_BYTES + 1):
                self._lines.put(line)
        self._lines.put(b"")

    def _write(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin as pipe:
            while data := self._writes.get():
                pipe.write(data)
                pipe.flush()


def parse(line: bytes) -> Frame:
    if len(line) > MAX_VALUE_BYTES:
        raise Failure(f"It wrote a line longer than the limit of {MAX_VALUE_BYTES // 2**20} MB.")
    text = line.decode(errors="replace").strip()
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise Failure(f"It wrote {text[:120]!r}, which is not JSON. Print to standard error instead.") from None
    if not (isinstance(fields, dict) and (op := str(fields.pop("op", None))) in FRAMES):
        raise Failure(f"It wrote {text[:120]!r}, whose `op` is not one of {', '.join(FRAMES)}.")
    needed, optional = FRAMES[op]
    for name in needed.keys() - fields.keys():
        raise Failure(f"Its `{op}` lacks the field `{name}`.")
    for name in fields.keys() - needed.keys() - optional.keys():
        raise Failure(f"Its `{op}` has the unknown field `{name}`.")
    frame: Frame = {"op": op}
    for name, value in fields.items():
        try:
            frame[name] = msgspec.convert(value, (needed | optional)[name])
        except msgspec.ValidationError as error:
            raise Failure(f"Its `{op}` has a wrong `{name}`: {error}.".replace("`$", f"`{name}")) from None
    for problem in problems(frame):
        raise Failure(problem)
    return frame


def problems(frame: Frame) -> Iterator[str]:
    if frame.get("status", "ok") not in STATUSES:
        yield f"It answered with the status {frame['status']!r}. Use one of {', '.join(STATUSES)}."
    if frame.get("type", "").split(".")[0] in RESERVED:
        yield f"It published {frame['type']!r}, in a namespace that Logos keeps for its own events."
    names = [tool.name for tool in frame.get("tools", ())]
    for tool in frame.get("tools", ()):
        if not TOOL_NAME.fullmatch(tool.name):
            yield f"{tool.name!r} cannot name a tool. Use up to 64 letters, digits, _ or -."
        if names.count(tool.name) > 1:
            yield f"It offers two tools named {tool.name!r}."
        if tool.schema.get("type", "object") != "object":
            yield f"The schema of {tool.name} must have the type 'object'."
        for name in tool.identity or ():
            if isinstance(known := tool.schema.get("properties"), dict) and name not in known:
                yield f"The identity of {tool.name} names {name!r}, which it lacks. {suggest(name, known)}"
        try:
            jsonschema_rs.validator_for(tool.schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            yield f"The schema of {tool.name} is not valid: {str(error).splitlines()[0]}."


def sample(schema: Any) -> Any:
    """A value that fits the common schemas. A plugin may answer any other with an error."""
    if not isinstance(schema, dict):
        return None
    for key in ("const", "default", "minimum"):
        if key in schema:
            return schema[key]
    if choices := schema.get("examples") or schema.get("enum"):
        return choices[0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return sample(choices[0])
    kind = schema.get("type", "object")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {name: sample(schema.get("properties", {}).get(name)) for name in schema.get("required", ())}
    return SAMPLES.get(kind)
