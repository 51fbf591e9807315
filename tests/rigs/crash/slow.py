"""A bank whose requests land late or lose their replies, and a model that asks again, rewords and delegates.

The bank is a server in the rig's own process, so no kill stops a request that is on its way. It drops no repeats.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import socket
import socketserver
import subprocess
import sys
import threading
import time

from logos import Agent, Budget, Call, Reply, Runtime, ToolCall, model, tool
from rigs.crash import bank

ADDRESS = "bank.sock"
PATIENCE, LATEST, SETTLE = 0.25, 1.0, 4.0  # Seconds: of the tool's client, of the bank at worst, and of the probe.
FATES = {"prompt": 88, "late": 4, "reply lost": 4, "request lost": 4}
PAYMENTS, TRIES = 4, 3


class Teller(socketserver.StreamRequestHandler):
    def handle(self):
        payment, [fate] = self.rfile.readline().decode().strip(), random.choices([*FATES], [*FATES.values()])
        time.sleep(random.uniform(PATIENCE, LATEST) if fate == "late" else random.uniform(0, 2 * bank.LATENCY))
        if payment and fate != "request lost":
            with bank.LEDGER.open("a") as ledger:
                ledger.write(f"paid {payment} 0\n")
        if fate in ("prompt", "late"):
            with contextlib.suppress(OSError):
                self.wfile.write(b"ok")


class Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 512


@contextlib.contextmanager
def serving():
    with Server(ADDRESS, Teller) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield
        server.shutdown()


CLIENT = f"""
import os, socket, sys
print("entered", sys.argv[1], os.getpid(), file=open("ledger", "a"), flush=True)
line = socket.socket(socket.AF_UNIX)
line.settimeout({PATIENCE})
line.connect({ADDRESS!r})
line.sendall(sys.argv[1].encode() + b"\\n")
sys.exit(0 if line.recv(2) else "Connection reset.")
"""


def pay(payment: str, call: Call, memo: str = "") -> str:
    if bank.ISOLATION == "inline" and payment.endswith("/1"):  # A program may outlive its caller.
        subprocess.run([sys.executable, "-IS", "-c", CLIENT, payment], check=True, capture_output=True)
        return f"paid {payment}"
    with bank.visit(call, payment.rpartition("/")[2]), socket.socket(socket.AF_UNIX) as line:
        line.settimeout(PATIENCE)
        line.connect(ADDRESS)
        line.sendall(f"{payment}\n".encode())
        if not line.recv(2):
            raise ConnectionResetError("The bank hung up.")
    return f"paid {payment}"


def find(payment: str):
    return f"paid {payment}" if f"paid {payment} " in bank.LEDGER.read_text() else bank.NOT_DONE


plain_pay, probed_pay = tool(pay), tool(pay)
probed_pay.probe(find, settle=SETTLE)


@model
async def insister(messages, call: Call) -> Reply:
    """Makes its payments in turn, each until it is told "paid", and answers with those."""
    told = [message.text.partition("\n")[0] for message in messages if message.role == "tool"]
    if "~" in call.session:
        return Reply(told[0]) if told else Reply(calls=[ToolCall("pay", json.loads(messages[0].text))])
    number, tries = 0, 0
    for text in told:
        number, tries = (number + 1, 0) if text.startswith("paid") or tries + 1 == TRIES else (number, tries + 1)
    if number == PAYMENTS:
        return Reply(json.dumps([text.removeprefix("paid ") for text in told if text.startswith("paid")]))
    args = {"payment": f"{call.session}/{number}"}
    way = random.choice(["the same", "reworded", "delegated"]) if tries else "the same"
    if way == "delegated":
        return Reply(calls=[ToolCall("helper", {"task": json.dumps(args)})])
    return Reply(calls=[ToolCall("pay", args | ({"memo": f"try {tries}"} if way == "reworded" else {}))])


async def until_stopped(probe, lanes):
    """Keep many sessions going, and answer no wait. Returns what each that has finished says that it has paid."""
    tools = [probed_pay if probe else plain_pay]
    helper = Agent("helper", model=insister, tools=tools)
    agent = Agent(
        "teller", model=insister, tools=tools, agents=[helper], budget=Budget(steps=1000), isolation=bank.ISOLATION
    )
    names = (f"{os.urandom(4).hex()}-{number}" for number in itertools.count())

    async def lane():
        while unfinished or not bank.STOP.exists():
            await rt.run(agent, "Pay.", session=unfinished.pop() if unfinished else next(names))

    async with Runtime(agents=[agent]) as rt:
        unfinished = [result.session for result in await rt.sessions(status="running")]
        await asyncio.gather(*(lane() for _ in range(lanes)))
        results = await rt.sessions()
    return {one.session: json.loads(one.output) if one.status == "done" else one.status for one in results}
