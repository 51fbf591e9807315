"""A real `logos serve`, on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2

from logos.server import app, streams
from rigs.limits.rig import Refused, large, trial, write_model
from rigs.limits.values import NESTING

SECRET = "a" * 20
HEADERS = {"Authorization": f"Bearer {SECRET}", "Content-Type": "application/json"}


@contextlib.contextmanager
def served():
    """A client of a server that has the session `s`."""
    Path("logos.toml").write_text(f"model = '{write_model()}'\ntools = []")
    command = [sys.executable, "-m", "logos", "serve", "--json", "--port", "0"]
    env = os.environ | {"LOGOS_TOKENS": f"ada:admin:{SECRET}"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        try:
            url = json.loads(process.stdout.readline())["url"].rstrip("/")
            with httpx2.Client(base_url=f"{url}/api", headers=HEADERS, timeout=60, trust_env=False) as client:
                client.post("/sessions/s/graph", json={"changes": [{"id": "a", "type": "t"}]}).raise_for_status()
                yield client
        finally:
            process.terminate()


def accepted(response):
    assert response.status_code < 500, response.text
    if response.status_code != 200:
        raise Refused(f"{response.status_code} {response.json()['error']}")


def post(content):
    with served() as client:
        accepted(client.post("/sessions/s/events", content=f'{{"type": "e", "create": true, "content": {content}}}'))


def get(path, **query):
    with served() as client:
        accepted(client.get(path, params=query))


def stream(client):
    """A socket on which a stream has been asked for."""
    host, port = client.base_url.host, client.base_url.port
    connection = socket.create_connection((host, port), timeout=10)
    request = f"GET /api/sessions/s/stream HTTP/1.1\r\nHost: {host}:{port}\r\nAuthorization: Bearer {SECRET}\r\n\r\n"
    connection.sendall(request.encode())
    return connection


@trial("A request's body", app.MAX_BODY_BYTES, "413 .*16 MB", large)
def body(n):
    post(f'"{"x" * n}"')


@trial(*NESTING)
def deep_body(n):
    post("[" * n + "]" * n)


@trial("Items asked for in a page", None, "1000")
def page_items(n):
    get("/sessions", limit=n)


@trial("Objects asked for from a graph", None, "100000")
def graph_objects(n):
    get("/sessions/s/graph", limit=n)


@trial("Depth asked for around an object", None, "10")
def graph_depth(n):
    get("/sessions/s/graph", around="a", depth=n)


@trial("Open streams for each token", streams.MAX_STREAMS, "429 .*500 streams", lambda n: (n, n + 1))
def open_streams(n):
    with served() as client, contextlib.ExitStack() as held:
        for _ in range(n - 1):
            assert held.enter_context(stream(client)).recv(12).endswith(b"200")
        accepted(client.get("/sessions/s/stream", params={"follow": False}))


@trial("A client that has stopped reading", streams.STUCK_SECONDS, "dropped", lambda n: (3, n + 5), 125)
def stuck_client(n):
    with served() as client:
        for type in ["e"] * 40 + ["the.end"]:  # More than the sockets' buffers hold.
            accepted(client.post("/sessions/s/events", json={"type": type, "create": True, "content": "x" * 2**20}))
        with stream(client) as connection, contextlib.suppress(TimeoutError):
            time.sleep(n)
            tail = b""
            while (chunk := connection.recv(2**20)) and not chunk.endswith(b"\r\n0\r\n\r\n"):
                if b"the.end" in (tail := tail[-10:] + chunk):
                    return
        raise Refused("The stream was dropped before its last event.")
