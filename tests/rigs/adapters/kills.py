"""SIGKILL at random instants, judged by the bank's own ledger and by the requests that the provider saw."""

import functools
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from random import Random

from providers import Provider, Say

HERE = Path(__file__).resolve().parent
FRAMEWORKS = {path.stem: path for path in sorted(HERE.glob("frameworks/*.py"))}
ROUNDS = [["A1"], ["B2", "C3"], ["D4"], ["E5"]]  # The orders that each reply pays.
ORDERS = [order for orders in ROUNDS for order in orders]
ANSWER = " ".join(f"paid-{order}" for order in ORDERS)
ENVIRON = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "LOGOS_"))}
ENVIRON |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
ENVIRON |= {"OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
ENVIRON |= {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
KILLS_IN_A_RUN = 2  # At most. Or an engine that is slow to recover would spend them all on that.
LATENCY = 0.03  # Seconds, of the bank and of the model.


@dataclass
class Tally:
    kills: int = 0
    runs: int = 0
    midway: int = 0  # Kills between a run's first request and its last.
    payments: int = 0
    repeated: int = 0
    missing: int = 0
    asked_again: int = 0
    wrong: int = 0

    @property
    def is_clean(self):
        return not (self.repeated or self.missing or self.asked_again or self.wrong)

    def __str__(self):
        return (
            f"{self.kills} kills in {self.runs} runs, {self.midway} of them between the first request and the last. "
            f"{self.payments} payments: {self.repeated} repeated, {self.missing} missing. "
            f"{self.asked_again} recorded model calls made again. {self.wrong} wrong answers."
        )


class Teller(BaseHTTPRequestHandler):
    """It drops no repeats. It takes requests in order, so a lookup sees whatever a dead process had sent."""

    def do_POST(self):
        _, action, order = self.path.split("/")
        self.server.ledger += [order] * (action == "pay")
        with suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"paid-{order}".encode() * (order in self.server.ledger))

    def log_message(self, *_):
        pass


def replies_in_log(folder):
    query = "SELECT data FROM events WHERE type = 'call.finished'"
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"file:{folder}/logos.db?mode=ro", uri=True)) as db,
    ):
        results = [json.loads(data) for (data,) in db.execute(query)]
        return sum(data["kind"] == "model" and data["status"] == "ok" for data in results)
    return 0


class Run:
    """One task, through as many lives as it takes."""

    def __init__(self, tally):
        self.tally, self.recorded, self.reached = tally, 0, -1

    def reply(self, recorded, seen):
        """A reply counts as `recorded` if the log had it when this life began, or an earlier life went past it."""
        results = sorted(text for _, text in seen.all("result"))
        step = sum(f"paid-{orders[0]}" in results for orders in ROUNDS)
        self.tally.asked_again += step < recorded
        self.reached = max(self.reached, step)
        time.sleep(LATENCY)
        if step == len(ROUNDS) or len(results) > 2 * len(ORDERS):
            return Say(" ".join(results))
        calls = [("pay", {"order": order}) for order in ROUNDS[step]]
        return Say(calls=calls, ids=[uuid.uuid4().hex for _ in calls])


def sweep(framework, kills, seed=0, python=None):
    """`framework` is a file, as lives.py describes. That of another engine than Logos comes with its own `python`."""
    tally, random, span = Tally(), Random(seed), None
    command = [python or sys.executable, "-P", HERE / "lives.py", framework]
    with ExitStack() as stack:
        bank = stack.enter_context(HTTPServer(("127.0.0.1", 0), Teller))
        threading.Thread(target=bank.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(bank.shutdown)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        parent = stack.enter_context(subprocess.Popen(command, env=ENVIRON, **pipes))

        def life(run, folder, kill_after):
            with Provider() as provider:  # Its own, so that a dead life's last request is not taken for the next one's.
                provider.handle_error = lambda *_: None  # A request that a kill cut short.
                provider.script(*[functools.partial(run.reply, run.recorded)] * 20)
                job = {"url": f"{provider.url}/v1", "bank": bank.server_port, "folder": folder, "latency": LATENCY}
                job |= {"probe": tally.runs % 2, "kill_after": kill_after}
                print(json.dumps(job), file=parent.stdin, flush=True)
                return json.loads(parent.stdout.readline())

        while tally.kills < kills:
            run, bank.ledger, began, before = Run(tally), [], time.monotonic(), tally.kills
            is_timing = tally.runs < 2  # The first run warms up.
            with tempfile.TemporaryDirectory() as folder:
                while True:
                    is_safe = is_timing or tally.kills in (kills, before + KILLS_IN_A_RUN)
                    if end := life(run, folder, None if is_safe else random.uniform(0.001, span)):
                        break
                    if is_safe:
                        raise AssertionError("A life neither ended nor was meant to be killed.")
                    tally.kills += 1
                    tally.midway += 0 <= run.reached < len(ROUNDS)
                    run.recorded = max(run.reached, replies_in_log(folder))
                if is_timing and not python and "error" not in end and replies_in_log(folder) != len(ROUNDS) + 1:
                    raise AssertionError("The log does not have one result for each of the model's replies.")
            if "error" in end:
                raise AssertionError(end["error"])
            if tally.kills == before:  # An unbroken run shows how long one takes under the present load.
                span = time.monotonic() - began
            else:
                span *= 1.02
            tally.runs += 1
            tally.payments += len(bank.ledger)
            tally.repeated += len(bank.ledger) - len(set(bank.ledger))
            tally.missing += len(set(ORDERS) - set(bank.ledger))
            tally.wrong += end["answer"] != ANSWER
    return tally
