"""What comes from other processes: a plugin's frames, letters from other sites, and receipts."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import sys
from logging.handlers import BufferingHandler
from pathlib import Path
from types import SimpleNamespace

from msgspec import Raw

from logos import Agent, LogosError, Plugin, Runtime, ToolCall
from logos.cluster import messages as post
from logos.cluster.nats import PIECE
from logos.events.spec import Manifest, ToolSpec
from logos.events.values import encode
from logos.runtime.executors import Executors
from logos.store import open_store
from logos.testing import Script
from logos.tools import frames
from logos.tools.receipt_store import ReceiptStore
from logos.tools.receipts import Receipt, close

SAY = {"name": "say", "on_doubt": "tell"}
PARROT = f"""
import json, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
def send(frame): print(json.dumps(frame), flush=True)
send({{"op": "manifest", "tools": [{SAY!r}]}})
for frame in map(json.loads, sys.stdin):
    if frame["op"] == "call":
        sys.stdout.buffer.write(open("input", "rb").read().replace(b"ID", frame["id"].encode()) + b"\\n")
        send({{"op": "manifest", "tools": [{SAY!r}]}})
        send({{"op": "result", "id": frame["id"], "status": "ok"}})
"""


@contextlib.contextmanager
def plugin():
    """A real program answers a call with the input. The session must end, and nothing may be raised on the way."""
    schema = {"type": "object", "properties": {"to": {"type": "string", "default": "a"}}, "required": ["to"]}
    pay = {"name": "pay", "description": "Pay.", "schema": schema, "undo": "write", "timeout": 5, "fallback": "say"}
    samples = [
        {"op": "result", "id": "ID", "status": "ok", "value": {"paid": [1, 2.5, "three"]}},
        {
            "op": "result",
            "id": "ID",
            "status": "ok",
            "value": [{"type": "image", "media_type": "image/png", "data": ""}],
        },
        {"op": "result", "id": "ID", "status": "error", "error": "No."},
        {"op": "delta", "id": "ID", "text": "So far"},
        {"op": "save", "id": "ID", "value": {"before": 1}},
        {"op": "publish", "session": "house", "type": "door.opened", "content": {"dark": True}, "key": "k"},
        {"op": "manifest", "tools": [SAY, pay], "requires": [], "sensor": False},
    ]
    Path("parrot.py").write_text(PARROT)
    parrot = Plugin("parrot", command=[sys.executable, "-IS", "parrot.py"])
    agent, numbers = Agent(model=Script(ToolCall("say"), "Done."), tools=[parrot]), itertools.count()
    logging.getLogger().addHandler(records := BufferingHandler(10**6))

    async def run(data):
        Path("input").write_bytes(data)
        result = await asyncio.wait_for(rt.run(agent, "Say it.", session=f"s{next(numbers)}"), 30)
        raised, records.buffer = [record.exc_info[1] for record in records.buffer if record.exc_info], []
        assert not raised, raised
        assert result.status == "done", result
        assert (await rt.history.verify(result.session)).ok
        async for event in rt.events(result.session):
            if event.type == "call.lost":
                assert "The plugin" in event.content["error"] and "Traceback" not in event.content["error"], event
                await rt.restart_plugin(agent, "parrot")  # Or it would be given up as one that keeps crashing.
                raise LogosError(event.content["error"])

    with asyncio.Runner() as loop:
        rt = loop.run(Runtime().__aenter__())
        try:
            yield [json.dumps(sample).encode() for sample in samples], lambda data: loop.run(run(data))
        finally:
            logging.getLogger().removeHandler(records)
            loop.run(rt.__aexit__())


@contextlib.contextmanager
def letters():
    """A site that serves plugins and one that uses them hear the input: as a letter, and as a bare piece."""
    store = open_store(":memory:")
    loop = asyncio.Runner()

    async def unconnected():
        return Executors(store, "nats://127.0.0.1:1", loop.get_loop(), lambda frame: None, lambda *_: None)

    ours, theirs = loop.run(unconnected()), loop.run(unconnected())
    worker, server = ours.cluster, theirs.cluster
    server.offer(list)
    worker.remotes.want("bank")
    receipt, result = f"{theirs.receipts.issue()}@{server.id}", frames.Result("1", "ok", {"value": 1})
    order = frames.CallRequest("1", "tool", "pay", "key", "s", 0.0, 1, receipt=receipt, args={"cents": 5})
    samples = [
        post.Close("n", receipt, void=True, kill=1),
        post.Closed("n", receipt, "result", result, {"saved": 1}, 0.5),
        post.Discard("n", [receipt]),
        post.Here("n", 1, {"bank": "v1"}),
        post.Issue("n", 1),
        post.Issued("n", {"bank": "v1"}, {"bank": Manifest(tools=[ToolSpec(name="pay")])}, [receipt]),
        *(post.Relay("n", Raw(encode(frame)), "bank") for frame in (order, result, frames.Publish("s", "a.b"))),
    ]

    async def hear(data):
        for site, message in itertools.product((worker, server), (PIECE.pack(bytes(8), 0, 1) + data, data)):
            await site._bus._read(SimpleNamespace(data=message))

    with contextlib.closing(store), loop:
        yield list(map(encode, samples)), lambda data: loop.run(hear(data))


@contextlib.contextmanager
def receipts():
    """However a receipt is damaged, closing it gives the result that was stored or none."""
    book, result = ReceiptStore(os.path.abspath("receipts")), frames.Result("1", "ok", {"value": "Paid."})
    receipt = Receipt.begin(book.folder, name := book.issue(), 0)
    receipt.save({"balance": 5})
    receipt.finish(encode(result))
    path = Path(book.folder, name)

    def attempt(data):
        path.write_bytes(data)
        found = close(book.folder, name)
        assert found.result in (None, result) and found.saved in ({}, {"saved": {"balance": 5}}), found

    with contextlib.closing(book):
        yield [path.read_bytes()], attempt
