"""A plugin in any language: a child process that speaks the frames of docs/protocol.md.

Receipts, reconnection and redaction stay in this host, so the child needs only JSON and two pipes.
"""

import asyncio
import base64
import contextlib
import itertools
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, NoReturn

import msgspec

from logos.events.errors import LogosError, UsageError
from logos.events.messages import File, Image
from logos.events.spec import ToolSpec
from logos.events.values import encode
from logos.toolkits.foreign import (
    START_SECONDS,
    Broken,
    Child,
    OutcomeUnknown,
    excerpt,
    failure,
    object_schema,
    parse,
    scripts,
    spawn,
)
from logos.toolkits.sandbox import Sandbox
from logos.tools import NOT_DONE, Call, Port, Tool, ToolError
from logos.tools.options import positive

CANCEL_SECONDS = 1.0  # Less than the runtime waits before it kills the host, so that we can say why.
PASSED_ON = (
    "name",
    "description",
    "effect",
    "timeout",
    "approval",
    "on_doubt",
    "fallback",
    "identity",
    "parallel",
    "untrusted",
    "guarded",
)


class Frame(msgspec.Struct, tag_field="op", tag=str.lower, forbid_unknown_fields=True):
    """What the child writes."""


class Manifest(Frame):
    tools: list[ToolSpec]
    requires: list[str] = []
    sensor: bool = False


class Result(Frame):
    id: str
    status: Literal["ok", "error", "unknown", "lost", "not_done"]
    value: Any = None
    error: str | None = None


class Delta(Frame):
    id: str
    text: str


class Save(Frame):
    id: str
    value: Any


class Publish(Frame):
    session: str
    type: str
    content: Any = None
    key: str | None = None
    create: bool = False


Reply = Result | Delta | Save


async def plugin(
    port: Port,
    command: list[str],
    start_timeout: float = START_SECONDS,
    sandbox: bool | None = None,
    network: bool = True,
    writable: Sequence[str] = (),
    readable: Sequence[str] = (),
) -> AsyncIterator[list[Tool[..., Any]]]:
    if not (isinstance(command, list) and command and all(isinstance(word, str) for word in command)):
        raise UsageError('`command` must list a program and its arguments, as in ["node", "plugin.mjs"].')
    positive(start_timeout=start_timeout)
    port.declare(files=scripts(command, port.folder))
    box = Sandbox(port, port.folder, sandbox, network, writable, readable).required()
    async with spawn(command, os.environ | port.env, port.folder, box) as child:
        bridge = Bridge(port, child, box, f"The plugin `{shlex.join(command)}`")
        tools = await bridge.start(start_timeout)
        listening = asyncio.create_task(bridge.listen())
        try:
            yield tools
        finally:
            listening.cancel()


class Bridge:
    def __init__(self, port: Port, child: Child, box: Sandbox, title: str) -> None:
        self._port, self._child, self._box, self._title = port, child, box, title
        self._ids = map(str, itertools.count(1))
        self._open: dict[str, asyncio.Queue[Reply]] = {}
        self._death = ""

    async def start(self, seconds: float) -> list[Tool[..., Any]]:
        try:
            frame = await asyncio.wait_for(self._receive(), seconds)
            if not isinstance(frame, Manifest):
                raise Broken("did not send its manifest first")
            return self._adopt(frame)
        except TimeoutError:
            problem = f"sent no manifest within {seconds:g} s. End each frame with a newline, and flush"
        except Broken as error:
            problem = str(error)
        raise LogosError(f"{self._title} {problem}. Test it with `logos plugins check`.")

    async def listen(self) -> None:
        try:
            while True:
                match frame := await self._receive():
                    case Manifest():
                        self._port.offer(self._adopt(frame))
                    case Publish():
                        self._port.publish(frame.session, frame.type, frame.content, frame.key, create=frame.create)
                    case _ if frame.id in self._open:
                        self._open[frame.id].put_nowait(frame)
        except Broken as error:
            self._die(f"{self._title} {error}.")
        except LogosError as error:
            self._die(f"{self._title} sent a frame that was refused. {error}")

    def _die(self, reason: str) -> NoReturn:
        # A host that runs inline outlives this, and its calls must not wait for ever.
        self._death = reason
        for id, replies in self._open.items():
            replies.put_nowait(Result(id, "lost", error=reason))
        self._port.die(reason)

    async def _receive(self) -> Manifest | Publish | Reply:
        line = await self._child.receive()
        try:
            frame: Manifest | Publish | Reply = msgspec.convert(parse(line), Manifest | Publish | Reply)
        except msgspec.ValidationError as error:
            raise Broken(f"sent a wrong frame: {error}".replace("`$.", "`")) from None
        except ValueError:
            raise Broken(f"wrote {excerpt(line)}, which is not JSON. Print to standard error instead") from None
        return frame

    def _adopt(self, manifest: Manifest) -> list[Tool[..., Any]]:
        tools: dict[str, Tool[..., Any]] = {}
        for spec in manifest.tools:
            if spec.name in tools:
                raise Broken(f"offers two tools named {spec.name!r}")
            try:
                tools[spec.name] = self._tool(spec)
            except (ValueError, UsageError) as error:
                raise Broken(f"cannot offer {spec.name!r}: {str(error).rstrip('.')}") from None
        self._port.declare(requires=manifest.requires, sensor=manifest.sensor)
        return list(tools.values())

    def _tool(self, spec: ToolSpec) -> Tool[..., Any]:
        async def run(args: Any, call: Call) -> Any:
            return await self._call("tool", spec, args, call)

        async def probe(args: Any, saved: Any, call: Call) -> Any:
            return await self._call("probe", spec, args, call, saved=saved)

        async def undo(args: Any, result: Any, saved: Any, call: Call) -> Any:
            return await self._call("undo", spec, args, call, result=result, saved=saved)

        async def rehearse(args: Any, call: Call) -> Any:
            return await self._call("rehearse", spec, args, call)

        options = {name: value for name in PASSED_ON if (value := getattr(spec, name)) is not None}
        tool = Tool(run, schema=object_schema(spec.schema), **options)
        if spec.probe:
            tool.probe(probe, settle=spec.settle)
        if spec.rehearse:
            tool.rehearse(rehearse)
        if spec.undo:
            tool.undo(effect="write" if spec.undo == "write" else "idempotent")(undo)
        return tool

    async def _call(self, kind: str, spec: ToolSpec, args: Any, call: Call, **extras: Any) -> Any:
        async with self._box.calling():
            return await self._exchange(kind, spec, args, call, **extras)

    async def _exchange(self, kind: str, spec: ToolSpec, args: Any, call: Call, **extras: Any) -> Any:
        if self._death:
            raise ToolError(self._death)
        id = next(self._ids)
        context = {name: getattr(call, name) for name in ("key", "session", "time", "attempt")}
        self._open[id] = asyncio.Queue()
        try:
            self._send("call", id, kind=kind, name=spec.name, args=args, vars=dict(call.vars), **context, **extras)
            return outcome(await self._follow(id, call), kind)
        except asyncio.CancelledError:
            self._send("cancel", id)
            if kind in ("probe", "rehearse") or (kind == "tool" and spec.effect == "read"):
                raise
            # An effect must be over before its call is, or a probe could say "not done" too early.
            try:
                result = await asyncio.wait_for(self._follow(id, call), CANCEL_SECONDS)
            except (TimeoutError, asyncio.CancelledError):
                self._die(f"{self._title} did not end {spec.name} when told to cancel it.")
            if result.status not in ("ok", "error"):  # The request that it broke off may yet land.
                raise
            return outcome(result, kind)
        finally:
            del self._open[id]

    async def _follow(self, id: str, call: Call) -> Result:
        while True:
            match frame := await self._open[id].get():
                case Delta():
                    call.stream(frame.text)
                case Save():
                    call.save(frame.value)
                    self._send("saved", id)
                case Result():
                    return frame

    def _send(self, op: str, id: str, **fields: Any) -> None:
        self._child.send(encode({"op": op, "id": id, **fields}))


def outcome(result: Result, kind: str) -> Any:
    match result.status:
        case "ok" if isinstance(result.value, list):
            return [image_or_value(item) for item in result.value]
        case "ok":
            return image_or_value(result.value)
        case "error":
            raise ToolError(result.error or "The plugin refused the call and gave no reason.")
        case "not_done" if kind == "probe":
            return NOT_DONE
        case "not_done":
            raise OutcomeUnknown('The plugin answered "not_done", which only a probe may.')
        case "lost":
            raise ConnectionError(result.error or "The plugin got no reply to a request of its own.")
    raise failure(result.error or "The plugin does not know how the call ended.")


def image_or_value(value: Any) -> Any:
    match value:
        case {"type": "image", "media_type": str(media_type), "data": str(data)} if len(value) == 3:
            return Image(media_type, data)
        case {"type": "file", "name": str(name), "data": str(data)} if len(value) == 3:
            with contextlib.suppress(ValueError, UsageError):
                return File.load(base64.b64decode(data), name)
    return value
