"""What is done to a cluster, and what must hold afterwards. Effects are counted in their own ledger."""

import asyncio
import collections
import contextlib
import os
import random
import time

from logos import LogosError, Runtime
from logos.store import Transient
from rigs.cluster import effects
from rigs.cluster.machines import HERE, Machine
from rigs.cluster.shop import mill, shop

LEASE = 2
PATIENCE = 180


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, postgres, nats, network=None):
        super().__init__()
        self.folder, self.postgres, self.nats, self.network = folder, postgres, nats, network
        self.log, self.code = postgres.database(), folder / "shop.py"
        self.code.write_text((HERE / "shop.py").read_text())
        os.environ["CLUSTER_LEDGER"] = str(folder / "ledger")
        self.callback(os.environ.pop, "CLUSTER_LEDGER")
        (folder / "ledger").touch()

    def machine(self, name, *args):
        environ = {"LOGOS_BUS": self.nats.url, "LOGOS_LEASE": str(LEASE), "PYTHONPATH": str(HERE.parents[1])}
        machine = Machine(self.folder / name, *args, namespace=self.network and self.network.add(), **environ)
        self.callback(lambda: machine.process.poll() is None and machine.kill())
        return machine

    def worker(self, name, agent="shop", code=None):
        return self.machine(name, "worker", "--log", self.log, "-c", f"{code or self.code}:{agent}")

    def depot(self, name):
        return self.machine(name, "sites", "serve", HERE / "depot.py")

    def client(self):
        return Runtime(self.log, drive=False)


async def at_rest(rt, count):
    """Every session's result, once none is running or waits for something that will come by itself."""
    deadline = time.monotonic() + PATIENCE
    while True:
        is_busy = True
        with contextlib.suppress(Transient):  # After a restart, the client pauses before it connects again.
            is_busy = await rt._do(lambda ops: ops.engine.store.in_flight())
        if not is_busy:
            results = [await rt.get(f"s{number}") for number in range(count)]
            unread = await rt._do(lambda ops, found=results: [r for r in found if ops.engine.store.inbox(r.session)])
            passing = [r for r in results if r.status == "running" or any(w.kind == "capability" for w in r.waits)]
            if not unread + passing and results == [await rt.get(r.session) for r in results]:
                return results
        assert time.monotonic() < deadline, await rt.sessions(status="running") + await rt.sessions(status="waiting")
        await asyncio.sleep(0.1)


async def disturb(cluster, fault, workers, depots, rng):
    machine = rng.choice(depots if fault == "kill a plugin's site" else workers)
    if fault.startswith("kill"):
        machine.kill(everything=fault != "kill a worker")
        await asyncio.sleep(rng.uniform(0, 2 * LEASE))
        machine.start()
        await asyncio.to_thread(machine.wait_until_up)
    elif fault == "freeze a machine":
        machine.signal("suspend")
        await asyncio.sleep(2 * LEASE)
        machine.signal("resume")
    elif fault == "partition":
        cluster.network.cut((machine := rng.choice(workers + depots)).namespace)
        await asyncio.sleep(rng.uniform(2, 6) * LEASE)
        cluster.network.mend(machine.namespace)
    else:
        server = cluster.postgres if fault == "restart PostgreSQL" else cluster.nats
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(rng.uniform(0, LEASE))
        await asyncio.to_thread(server.start)


FAULTS = [
    "kill a worker",
    "kill a machine",
    "freeze a machine",
    "restart PostgreSQL",
    "restart NATS",
    "kill a plugin's site",
]


async def chaos(cluster, sessions, faults, seed=0):
    """Orders keep coming while the faults are inflicted in turn."""
    rng, acknowledged = random.Random(seed), []
    depots = [cluster.depot(f"depot{n}") for n in range(2)]
    workers = [cluster.worker(f"worker{n}") for n in range(3)]
    for machine in depots + workers:
        machine.wait_until_up()

    async def inflict():
        for fault in faults:
            await asyncio.sleep(rng.uniform(0.5, 1.5))
            await disturb(cluster, fault, workers, depots, rng)

    async with cluster.client() as rt:
        trouble, number = asyncio.create_task(inflict()), 0
        while number < sessions or not trouble.done():
            text = f"o{number}:pay:ship:pay"
            try:
                await rt.start(shop, text, session=f"s{number % sessions}")
                acknowledged.append(text)
                number += 1
            except LogosError:  # It was refused before anything was stored, or else it will be seen twice below.
                pass
            await asyncio.sleep(0.08)
        await trouble
        results = await at_rest(rt, sessions)
        logs = [event for result in results async for event in rt.events(result.session)]
        verified = await rt.history.verify()
    made, heard = (
        collections.Counter(effects.lines()),
        [e.content["text"] for e in logs if e.type == "message.received"],
    )
    done = {result.session for result in results if result.status == "done"}
    owed = {
        f"{name} {e.content['text']}#{n}"
        for e in logs
        if e.type == "message.received" and e.session in done
        for n, name in enumerate(["pay", "ship", "pay"])
    }
    return {
        "sessions done": len(done),
        "sessions with a doubt": sum({wait.kind for wait in result.waits} == {"doubt"} for result in results),
        "inputs": len(acknowledged),
        "effects": len(made),
        "attempts lost": sum(event.type == "call.lost" for event in logs),
        "waits for a site": sum(e.type == "wait.opened" and e.data["kind"] == "site" for e in logs),
        "violations": {
            "repeated effects": [line for line, count in made.items() if count > 1],
            "missing effects": sorted(owed - made.keys()),
            "lost inputs": sorted(set(acknowledged) - set(heard)),
            "repeated inputs": [text for text, count in collections.Counter(heard).items() if count > 1],
            "broken chains": verified.faults,
            "stuck sessions": [r for r in results if r.status != "done" and {w.kind for w in r.waits} != {"doubt"}],
        },
    }


async def deploy(cluster, sessions, machines=3):
    """Workers are replaced one by one while sessions wait for approval, and a share is approved after each."""
    new = cluster.folder / "new" / "shop.py"
    new.parent.mkdir()
    new.write_text(cluster.code.read_text().replace('"old"', '"new"'))
    workers = [cluster.worker(f"worker{n}") for n in range(machines)]
    async with cluster.client() as rt:
        await asyncio.gather(*(rt.start(shop, f"o{n}:refund", session=f"s{n}") for n in range(sessions)))
        assert {result.status for result in await at_rest(rt, sessions)} == {"waiting"}
        for turn, worker in enumerate(workers):
            approvals = asyncio.gather(*(rt.approve(f"s{n}") for n in range(turn, sessions, machines + 1)))
            await asyncio.to_thread(worker.drain)
            await asyncio.to_thread(cluster.worker(f"worker{turn}", code=new).wait_until_up)
            await approvals
        await asyncio.gather(*(rt.approve(f"s{n}") for n in range(machines, sessions, machines + 1)))
        results = await at_rest(rt, sessions)
        asked = [e.session for r in results async for e in rt.events(r.session) if e.data.get("kind") == "approval"]
    orders, versions = zip(*(line.split()[1:] for line in effects.lines()), strict=True)
    return {
        "refunds by version": dict(collections.Counter(versions)),
        "violations": {
            "unfinished": [result for result in results if result.status != "done"],
            "not refunded once": [n for n in range(sessions) if orders.count(f"o{n}:refund#0") != 1],
            "not asked once": [result.session for result in results if asked.count(result.session) != 1],
        },
    }


async def scale(cluster, machines, sessions=120):
    """Calls a second, when each worker can make ten."""
    for worker in [cluster.worker(f"worker{n}", "mill") for n in range(machines)]:
        worker.wait_until_up()
    async with cluster.client() as rt:
        await rt.plugins(mill)
        began = time.monotonic()
        await asyncio.gather(*(rt.start(mill, f"o{n}" + ":slow" * 5, session=f"s{n}") for n in range(sessions)))
        while len(effects.lines()) < 5 * sessions:
            await asyncio.sleep(0.02)
        return 5 * sessions / (time.monotonic() - began)
