"""The agent that gets killed. Its bank drops no repeats, so its ledger shows every payment that was really made."""

import asyncio
import contextlib
import ctypes
import json
import os
import random
import resource
import subprocess
import time
from pathlib import Path

from logos import NOT_DONE, Call, Reply, ToolCall, model, tool

LEDGER = Path("ledger")
HOLD = Path("hold")  # A file in here keeps that session's call from returning.
STOP = Path("stop")  # Ends open-ended work.
ISOLATION = "process"  # Where the tools run. It is set before any worker is forked.
LATENCY = 0.008  # Seconds at most, on each side of a payment.


def note(what, call, number):
    with LEDGER.open("a") as ledger:
        ledger.write(f"{what} {call.session}/{number} {os.getpid()}\n")


@contextlib.contextmanager
def visit(call, number):
    note("entered", call, number)
    try:
        yield
    finally:
        note("left", call, number)


def pay(number: int, call: Call) -> str:
    with visit(call, number):
        time.sleep(random.uniform(0, LATENCY))
        note("paid", call, number)
        time.sleep(random.uniform(0, LATENCY))
        while (HOLD / call.session).exists():
            time.sleep(0.005)
    return f"{call.session}/{number}"


async def wire(number: int, call: Call) -> str:
    with visit(call, number):
        await asyncio.sleep(random.uniform(0, LATENCY))
        note("paid", call, number)
        await asyncio.sleep(random.uniform(0, LATENCY))
    return f"{call.session}/{number}"


PROGRAM = """
    echo "entered $1 $$" >> ledger; sleep $2; echo "paid $1 $$" >> ledger; sleep 0.05; echo "left $1 $$" >> ledger
"""


def transfer(number: int, call: Call) -> str:
    """It pays through a program, which takes long enough to outlive a killed caller and to meet the next."""
    payment = f"{call.session}/{number}"
    subprocess.run(["sh", "-c", PROGRAM, "sh", payment, f"{random.uniform(0, 0.6):.3f}"], check=True)
    return payment


def find(number: int, call: Call):
    payment = f"{call.session}/{number}"
    return payment if f"paid {payment} " in LEDGER.read_text() else NOT_DONE


plain_pay, plain_wire, probed_pay, probed_wire = tool(pay), tool(wire), tool(pay), tool(wire)
probed_pay.probe(find, settle=0)
probed_wire.probe(find, settle=0)
plain_transfer, probed_transfer = tool(transfer), tool(transfer)
probed_transfer.probe(find, settle=0)


def tools(probe):
    """In a supervised process a program is killed with its tool, so only the other executor gets one."""
    offered = [probed_pay, probed_wire, probed_transfer] if probe else [plain_pay, plain_wire, plain_transfer]
    return offered if ISOLATION == "inline" else offered[:2]


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


FAULTS = {
    "exit": lambda: os._exit(3),
    "segfault": segfault,
    "hang": lambda: time.sleep(3600),
    "memory": lambda: [bytearray(8 << 20) for _ in range(64)],
}


@tool(name="pay", timeout=2, memory_mb=128, on_doubt="tell")
def fragile_pay(number: int, call: Call) -> str:
    if fault := FAULTS.get(call.session):
        fault()
    time.sleep(0.05)
    return pay(number, call)


@model
async def clerk(messages, request) -> Reply:
    """Makes as many payments as the prompt says, taking its tools in turn, and answers with what it was told."""
    wanted = next(message.text for message in messages if message.role == "user")
    told = [message.text for message in messages if message.role == "tool"]
    if ISOLATION == "inline":  # It asks again for a payment whose program was killed.
        told = [text.partition("\n")[0] for text in told if not text.startswith("CalledProcessError")]
    if STOP.exists() if wanted == "until stopped" else len(told) >= int(wanted):
        return Reply(json.dumps(told))
    return Reply(calls=[ToolCall(request.tools[len(told) % len(request.tools)].name, {"number": len(told)})])
