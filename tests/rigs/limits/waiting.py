"""Timeouts. The size is how many seconds the other side takes."""

import asyncio
import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from logos import Agent, Limits, Plugin, Runtime, ToolCall, Verdict, check, model, tool, workflow
from logos.events.spec import CHECK_SECONDS, TOOL_SECONDS, FlowSpec, ModelSpec
from logos.isolation.executor import LOAD_SECONDS
from logos.models.hosted.endpoint import ModelOptions
from logos.runtime.worker import OUTAGE_SECONDS
from logos.toolkits import foreign, shell, webhook
from rigs.limits.counts import after_failures
from rigs.limits.files import program
from rigs.limits.rig import SHORT, Refused, call, caller, default, results, run, shortened, trial
from rigs.servers import Postgres

ONCE = Limits(retries=0)
REPLY = (
    b'data: {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": '
    b'[{"index": 0, "delta": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'
)


@contextlib.contextmanager
def slow_server(seconds):
    """The address of a provider, on loopback, that takes this long to answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(seconds)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(REPLY)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@trial("A tool's call", TOOL_SECONDS, "timed out", shortened, SHORT)
def slow_tool(n):
    return call(tool(lambda: time.sleep(n), name="slow", timeout=SHORT), "slow")


@trial("A check", CHECK_SECONDS, "timed out", shortened, SHORT)
def slow_check(n):
    @check(answer=True, timeout=SHORT)
    def slow() -> Verdict:
        time.sleep(n)
        return Verdict.allow()

    return run(Agent("a", model=caller(), checks=[slow]))


@trial("A flow's code between two awaits", FlowSpec(name="").timeout, "timed out", shortened, SHORT)
def slow_flow(n):
    @workflow(timeout=SHORT)
    async def slow(ctx) -> None:
        time.sleep(n)

    return run(slow, {})


@trial("A model's whole reply", ModelSpec(name="").timeout, "timed out", shortened, SHORT)
def slow_model(n):
    @model(timeout=SHORT)
    def slow(messages):
        time.sleep(n)
        return "Done."

    return run(Agent("a", model=slow, limits=ONCE))


@trial("A hosted model's silence", ModelOptions().first_token, "no first token", shortened, 5 * SHORT)
async def silent_provider(n):
    with slow_server(n) as url:  # The first call also imports the provider's SDK.
        hosted = Plugin("openai-chat:m", base_url=url, api_key_env="", first_token=5 * SHORT)
        await run(Agent("a", model=hosted, limits=ONCE))


@trial("A pause that a provider asks for", Limits().patience, "said no", lambda n: (SHORT, 3600))
def long_pause(n):
    return after_failures(1, {"retry": True, "after": n}, limits=Limits(patience=SHORT))


@trial("A program's or an MCP server's start", foreign.START_SECONDS, "3 s", shortened, SHORT)
def slow_start(n):
    return call(Plugin("p", command=program(f"time.sleep({n})"), start_timeout=SHORT), "make")


@trial("Loading any plugin", LOAD_SECONDS, "120 seconds", lambda n: (SHORT, 3600), LOAD_SECONDS)
def slow_load(n):
    Path("slow.py").write_text(f"import time, logos\ntime.sleep({n})\n@logos.tool\ndef make(): pass")
    return call("slow.py", "make")


@trial("An input while PostgreSQL is away", OUTAGE_SECONDS, "reached", lambda n: (n - 10, 3600), OUTAGE_SECONDS)
async def outage(n):
    with contextlib.closing(Postgres()) as server:
        async with Runtime(server.database()) as rt:
            server.stop()
            back = asyncio.get_running_loop().call_later(n, server.start)
            try:
                await rt.emit("s", "e", create=True)
            finally:
                back.cancel()


@trial("A shell command", default(shell.plugin, "timeout"), "3 s", shortened, SHORT)
async def slow_command(n):
    said = await call(Plugin("shell", approval=False, timeout=SHORT), "shell", command=f"sleep {n}; echo end")
    if "end" not in said.split():
        raise Refused(said)


@trial("A webhook's answer", default(webhook.plugin, "timeout"), "did not answer", shortened, SHORT)
async def slow_webhook(n):
    asking = caller(lambda: [ToolCall("ask_user", {"question": "Which?"})])
    with slow_server(n) as url:
        tools = ["ask_user", Plugin("webhook", url=url, timeout=SHORT)]
        async with Runtime() as rt:
            await rt.run(Agent("a", model=asking, tools=tools, on_wait="webhook"), "Go.", session="s")
            await results(rt)
            assert "Delivered" in str([event.content async for event in rt.events("s")])
