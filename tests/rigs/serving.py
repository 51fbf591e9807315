"""Clients that strain `logos serve`: streams while it is killed, those that never read, and generated requests."""

import asyncio
import contextlib
import json
import random
import re
import socket
import subprocess

from served import SECRETS
from support import eventually

SCHEMATHESIS = "schemathesis==4.32.5"  # In an environment of its own: it pins another jsonschema-rs.


def request(session, after=0):
    headers = f"Host: localhost\r\nAuthorization: Bearer {SECRETS['reader']}\r\nLast-Event-ID: {after}"
    return f"GET /api/sessions/{session}/stream HTTP/1.0\r\n{headers}\r\n\r\n".encode()


class Client:
    """Does what a browser's EventSource does: it takes whole events only, and comes back with the last id."""

    def __init__(self, port, session):
        self.port, self.session = port, session
        self.events, self.last, self.connections = [], 0, 0

    async def follow(self):
        while True:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=2**24)
                with contextlib.closing(writer):
                    writer.write(request(self.session, self.last))
                    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
                    self.connections += 1
                    while True:
                        if found := re.match(rb"id: (\d+)\ndata: (.*)", await reader.readuntil(b"\n\n")):
                            self.last = int(found[1])
                            self.events.append(found[2])
            await asyncio.sleep(0.1)


async def streams(shop, clients=200, sessions=4, steps=150, kills=3, seed=0):
    """The server and all its processes get SIGKILL while sessions run. Each client must end up with the log."""
    names, dice = [f"counting-{number}" for number in range(sessions)], random.Random(seed)
    for name in names:
        shop.post("/sessions", prompt="Hello.", session=name)
    watchers = [Client(shop.port, names[number % sessions]) for number in range(clients)]
    tasks = [asyncio.create_task(watcher.follow()) for watcher in watchers]
    midway = 0
    try:
        for kill in range(kills):
            await eventually(lambda: all(watcher.connections > kill for watcher in watchers))  # noqa: B023
            mark = watchers[0].last + dice.randrange(6, 3 * steps)
            (shop.folder / "hold").touch()  # No turn can end before the kill.
            for name in names:
                await asyncio.to_thread(shop.post, f"/sessions/{name}/messages", rest=False, prompt=f"count {steps}")
            await eventually(lambda: watchers[0].last >= mark)  # noqa: B023
            shop.kill()
            (shop.folder / "hold").unlink()
            await asyncio.to_thread(shop.start)
            for name in names:
                assert (await asyncio.to_thread(shop.get, f"/sessions/{name}", rest=True))["status"] == "done"
        logs = {name: shop.events(name) for name in names}
        midway = sum(event["type"] == "call.lost" or event["data"].get("attempt", 0) > 1 for event in logs[names[0]])
        await eventually(lambda: all(watcher.last == len(logs[watcher.session]) for watcher in watchers))
    finally:
        for task in tasks:
            task.cancel()
    return {
        "clients": clients,
        "kills": kills,
        "calls cut off in the first session": midway,
        "reconnections": sum(watcher.connections - 1 for watcher in watchers),
        "events received": sum(len(watcher.events) for watcher in watchers),
        "clients that differ from the log": sum([*map(json.loads, w.events)] != logs[w.session] for w in watchers),
    }


@contextlib.contextmanager
def never_reading(shop, session, count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.connect(("127.0.0.1", shop.port))
            connection.sendall(request(session))
        yield


def fuzz(shop, examples=25, phases="examples,coverage,fuzzing", seed=1):
    """Schemathesis, with real sessions and waits among its values so that it gets past the 404s."""
    shop.post("/sessions", prompt="Refund B2.", session="finished")
    [wait] = shop.post("/sessions", prompt="Refund A7.", session="asking")["waits"]
    shop.scripts.write(
        "schemathesis.toml",
        f"""
        [dictionaries]
        sessions = {{ values = ["finished", "asking"] }}
        waits = {{ values = ["{wait["id"]}"] }}
        plugins = {{ values = ["shop"] }}

        [parameters]
        "path.session" = {{ dictionary = "sessions", probability = 0.8 }}
        "path.other" = {{ dictionary = "sessions", probability = 0.8 }}
        "path.wait" = {{ dictionary = "waits", probability = 0.5 }}
        "path.plugin" = {{ dictionary = "plugins", probability = 0.1 }}
        "path.agent" = "shop"
        "query.follow" = "false"
        """,
    )
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance,ignored_auth"
    command = ["uvx", SCHEMATHESIS, "--no-color", "run", f"{shop.url}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {SECRETS['admin']}", "--checks", checks, "--phases", phases]
    command += ["-n", str(examples), "--seed", str(seed), "--suppress-health-check", "all", "--request-timeout", "40"]
    done = subprocess.run(command, cwd=shop.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr + shop.errors.read_text()
    return {
        "operations": int(re.search(r"Tested: (\d+)", done.stdout)[1]),
        "requests": int(re.search(r"(\d+) generated", done.stdout)[1]),
        "tracebacks": shop.errors.read_text().count("Traceback"),
    }
