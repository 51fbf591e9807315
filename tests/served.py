"""A real `logos serve` with the shop's agent, and clients for it."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import httpx2
from support import PATIENCE, Ledger, Scripts, kill_tree

BROWSERS = "chromium-headless-shell", "chromium", "google-chrome"  # The first takes far less of the processor.
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
SECRETS = {"admin": "a" * 20, "approver": "p" * 20, "reader": "r" * 20}
TOKENS = [f"{name}:{role}:{SECRETS[role]}" for name, role in zip(("ada", "pat", "rex"), SECRETS, strict=True)]
DESK = "-c", "logos.toml", "-c", "desk.py"  # Serves more agents, for the console.
CONFIG = """
    name = "shop"
    model = "clerk.py"
    instructions = "You handle refunds for a coffee shop."
    tools = ["shop.py", "ask_user"]

    [budget]
    steps = 100000

    [[policy]]
    name = "large refunds"
    when = "tool == 'refund' && args.cents > 10000"
    then = "ask"
    why = "Refunds over $100 need a person."
"""


def bearer(role):
    return {"Authorization": f"Bearer {SECRETS[role]}"}


def furnish(folder):
    for name in ("shop.py", "desk.py"):
        shutil.copy(Path(__file__).parent / "servers" / name, folder)
    Scripts(folder).write("clerk.py", "from shop import clerk\n")
    Scripts(folder).write("logos.toml", CONFIG)


class Shop:
    def __init__(self, folder, *flags, **env):
        self.folder, self.scripts, self.ledger = folder, Scripts(folder), Ledger(folder / "ledger")
        self._flags, self._env, self.port = flags, {**os.environ, "LOGOS_TOKENS": ",".join(TOKENS), **env}, 0
        self._env.pop("LOGOS_LOG", None)
        furnish(folder)

    def __enter__(self):
        self.start()
        self.http = httpx2.Client(base_url=self.url, headers=bearer("admin"), timeout=PATIENCE, trust_env=False)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.scripts.stop()

    def start(self):
        """The first time on any port, and after that on the same."""
        self.errors = self.folder / "stderr"
        with self.errors.open("a") as errors:
            command = "-m", "logos", "serve", "--json", "--port", self.port, *self._flags
            self.process = self.scripts.start(*command, env=self._env, stderr=errors)
        self.announced = json.loads(self.process.stdout.readline() or "{}")
        assert "url" in self.announced, self.errors.read_text()
        self.url = self.announced["url"].rstrip("/")
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        kill_tree(self.process.pid)

    def get(self, path, **query):
        response = self.http.get(f"/api{path}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, path, role="admin", key=None, rest=True, **body):
        headers = bearer(role) | ({"Idempotency-Key": key} if key else {})
        response = self.http.post(f"/api{path}", params={"rest": rest}, json=body, headers=headers)
        assert response.status_code == 200, response.text
        return response.json()

    def events(self, session, type=None):
        with self.http.stream("GET", f"/api/sessions/{session}/stream?follow=false") as response:
            return [event for _, event in frames(response.iter_lines()) if type in (None, event["type"])]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


def frames(lines):
    """The id, if any, and the data of each server-sent event."""
    id = None
    for line in lines:
        if line.startswith("id: "):
            id = int(line[4:])
        elif line.startswith("data: "):
            yield id, json.loads(line[6:])
            id = None
