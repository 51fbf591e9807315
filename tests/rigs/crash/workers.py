"""What the workers do. None has any recovery code: each only runs its sessions again."""

import asyncio
import itertools
import json
import os
import signal
import sys

import jsonschema_rs  # noqa: F401  Loaded before the fork, like the rest.

from logos import Agent, Budget, Runtime, UsageError
from logos.runtime.attempts import Attempts
from logos.runtime.worker import Worker
from logos.tools.frames import Result
from rigs.crash import bank

STEPS = 4


def teller(*tools):
    return Agent("teller", model=bank.clerk, tools=tools, budget=Budget(steps=100_000), isolation=bank.ISOLATION)


def answers(results):
    return {result.session: json.loads(result.output) if result.status == "done" else None for result in results}


def die_at(point, session):
    """Make this process SIGKILL itself at an exact point after the session's first tool call."""
    receive, announce, flush, announced = Attempts.receive, Worker._announce, Worker.flush, []

    def reached(here):
        if here == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def receiving(self, frame):
        attempt = self.open.get(frame.id)
        if isinstance(frame, Result) and attempt and (attempt.session.name, attempt.call.kind) == (session, "tool"):
            reached("before the commit")
        receive(self, frame)

    def announcing(self, held):
        finished = [event.data["kind"] for event in held.session.fresh if event.type == "call.finished"]
        if held.session.name == session and "tool" in finished:
            reached("before the announcement")
            announced.append(True)
        return announce(self, held)

    def flushing(self):
        flush(self)
        if announced:
            reached("after the announcement")

    Attempts.receive, Worker._announce, Worker.flush = receiving, announcing, flushing


async def one_by_one(sessions, point=None):
    if point:
        die_at(point, sessions[-1])
    agent = teller(bank.plain_pay)
    async with Runtime() as rt:
        return answers([await rt.run(agent, "2", session=session) for session in sessions])


async def all_at_once(steps):
    agent = teller(bank.plain_pay, bank.plain_wire)
    async with Runtime() as rt:
        runs = [rt.run(agent, str(count), session=session) for session, count in steps.items()]
        return answers(await asyncio.gather(*runs))


async def until_stopped(probe, lanes):
    """Keep many sessions going. At the end, settle each doubt from the ledger, as a person would."""
    agent = teller(*bank.tools(probe))
    names = (f"{os.urandom(4).hex()}-{number}" for number in itertools.count())

    async def lane():
        while unfinished or not bank.STOP.exists():
            await rt.run(agent, str(STEPS), session=unfinished.pop() if unfinished else next(names))

    async with Runtime(agents=[agent]) as rt:
        unfinished = [result.session for result in await rt.sessions(status="running")]
        await asyncio.gather(*(lane() for _ in range(lanes)))
        doubts = [r for r in await rt.sessions(status="waiting") if len(r.waits) == 1]
        ledger, settled = bank.LEDGER.read_text(), []
        for result in doubts:
            payment = f"{result.session}/{result.waits[0].args['number']}"
            verdict = {"done": payment} if f"paid {payment} " in ledger else {"not_done": True}
            settled.append(await rt.settle(result.session, **verdict))
        await asyncio.gather(*(handle.result() for handle in settled))
        return {"doubts": len(doubts), "answers": answers(await rt.sessions())}


async def beside_faults(bystanders):
    agent, names = teller(bank.fragile_pay), [f"s{number}" for number in range(bystanders)]
    async with Runtime() as rt:
        handles = [await rt.start(agent, "until stopped", session=name) for name in names]
        while not all(f"paid {name}/0 " in bank.LEDGER.read_text() for name in names):
            await asyncio.sleep(0.01)
        faults = answers([await rt.run(agent, "1", session=fault) for fault in bank.FAULTS])
        bank.STOP.touch()
        results = [await handle.result() for handle in handles]
        disturbed = {name for name in names async for event in rt.events(name) if event.type == "call.lost"}
    return {"faults": faults, "disturbed": len(disturbed), "answers": answers(results)}


async def come_and_go(files, rounds):
    agent = teller()
    async with Runtime() as rt:
        for _ in range(rounds):
            await asyncio.gather(*(rt.add_plugin(agent, file) for file in files))
            await asyncio.gather(*(rt.remove_plugin(agent, file.removesuffix(".py")) for file in files))


async def observe(count):
    """Follow the agent's plugins while others change it, and say what this runtime offers at the end."""
    agent, seen = teller(), []
    async with Runtime(agents=[agent]) as rt:
        bank.HOLD.joinpath(str(os.getpid())).touch()
        async for event in rt.events("logos:plugins:teller", follow=True):
            seen.append([event.type, event.data["name"]])
            if len(seen) == count:
                break
        offered = [tool for plugin in await rt.plugins(agent) if not plugin.problem for tool in plugin.tools]
    return {"seen": seen, "offered": offered}


async def claim(files, rivals):
    """Add each plugin, once every rival process is ready to do the same. Returns the refusals, and None for a win."""
    agent = teller()

    async def add(file):
        try:
            await rt.add_plugin(agent, file)
        except UsageError as error:
            return str(error)

    async with Runtime(agents=[agent]) as rt:
        bank.HOLD.joinpath(str(os.getpid())).touch()
        while len(os.listdir(bank.HOLD)) < rivals:
            await asyncio.sleep(0.002)
        return await asyncio.gather(*map(add, files))


async def script(*args):
    os.execv(sys.executable, [sys.executable, *map(str, args)])
