"""A seeded simulation of the real worker, kernel, store, jobs and receipts, in a hostile world.

    python bench/simulation.py 10000        # seeds 0 to 9999
    python bench/simulation.py --seed 1234  # one again, with its log

Only processes, the network and the clock are made up. Workers crash, freeze and are replaced; frames are lost,
repeated and reordered; hosts die and leave children; the machine reboots and forgets what was not synced.
"""

import argparse
import contextlib
import itertools
import os
import random
import tempfile
from collections import Counter
from unittest import mock

from logos import NOT_DONE, Call, Reply, ToolCall
from logos.agent import transcript
from logos.bus.frames import Lost, pack, unpack
from logos.core import load
from logos.events.event import Input, Type
from logos.events.spec import Limits, Recipe, Settings, Spec, Supplied
from logos.kernel.roster import Roster
from logos.runtime.assembly import fit
from logos.runtime.worker import Worker
from logos.sdk import Model, Tool, receipts
from logos.sdk.functions import describe
from logos.sdk.job import Desk, Job
from logos.sdk.secrets import Secrets
from logos.store import Delivery, open_store

STORMY_STEPS, CALM_STEPS = 400, 4000
SESSIONS = ("a", "b")
ANY = {"type": "object"}


class Crash(BaseException):
    """SIGKILL, for a worker."""


class Bank:
    """The outside world. Its ledger, not the log, says what happened."""

    def __init__(self, rng):
        self.paid, self.reversed, self.seen = Counter(), Counter(), {}
        self.plan = [[rng.choice(["pay", "pay", "probed", "look"]) for _ in range(rng.randint(1, 3))] for _ in range(3)]

    def functions(self):
        def pay(call: Call):
            self.paid[call.key] += 1
            return call.key

        def reverse(call: Call):
            self.reversed[call.key] += 1
            return "reversed"

        def model(messages):
            step = sum(message.role == "assistant" for message in messages)
            return Reply(calls=[ToolCall(name) for name in self.plan[step]]) if step < len(self.plan) else "done"

        tools = [Tool(pay, name=name, schema=ANY, timeout=20) for name in ("pay", "probed")]
        tools[1].probe(lambda call: call.key if self.paid[call.key] else NOT_DONE)
        for tool in tools:
            tool.undo(reverse)
        look = Tool(lambda call: call.key, name="look", schema=ANY, effect="read", timeout=20)
        return [*tools, look, Model(model, timeout=40)]


class Host:
    """One process with one call. It stops between the steps at which a real one could freeze or die."""

    def __init__(self, world, node, line):
        self.world, self.node, self.order = world, node, unpack(line)
        self.group = next(world.numbers) if world.rng.random() < 0.8 else 0  # Inline, only its lock shows it.
        desk = Desk(world.receipts, Secrets({}), self.group, lambda line: None)
        desk.functions, desk.histories = world.functions, node.histories
        self.job, self.holds, self.orphan, self.acted = Job(desk, self.order, len(line)), False, False, False
        self.steps = self.run()

    def run(self):
        reply = self.job.refusal()
        if reply is None:
            self.holds = True
            for _ in range(self.world.rng.choice([1, 1, 1, 15])):  # A slow one gives a wrong verdict time to matter.
                yield
            for _ in range(15 * self.orphan):
                yield
            target, arguments = self.job.bind()
            if self.order.kind == "model":
                self.world.bank.seen[self.order.session, self.order.key] = list(arguments["messages"])
            value, self.acted = target.fn(**arguments), True
            if self.orphan:
                return
            yield
            reply, self.holds = self.job.returned(value), False
            yield
        self.world.frames.append((self.node, reply))

    def die(self, leaving_child=False):
        """A child left behind holds no lock, and may still have the effect."""
        self.orphan = leaving_child and self.holds and not self.acted and bool(self.order.receipt and self.group)
        if self.holds:
            self.job.abandon()
        self.holds = False
        if not self.orphan:
            self.world.hosts.remove(self)
        self.world.frames.append((self.node, pack(Lost(self.order.id, crash="It died."))))


class Node:
    """A worker, as its own site and owner."""

    def __init__(self, world):
        self.world, self.name = world, f"{world.boot}-{next(world.numbers):012x}"
        os.mkdir(f"{world.receipts}/{self.name}")
        self.store = open_store(world.log)
        self.store._db.execute("PRAGMA synchronous = OFF")  # The simulated disk is not the real one.
        self.worker = Worker(self.store, self, self, lambda: world.now)
        self.histories = Desk("", Secrets({}), 0, print).histories
        self.pending, self.frozen_until = None, 0

    def issue(self, plugin):
        self.world.maybe_crash()
        name = f"{self.name}/{next(self.world.numbers)}"
        open(f"{self.world.receipts}/{name}", "x").close()
        return name

    def close(self, receipt, **how):
        return receipts.close(self.world.receipts, receipt, **how)

    def discard(self, names):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.world.receipts}/{name}")

    def send(self, plugin, shared, order):
        self.world.maybe_crash()
        self.world.orders.append((self, pack(order)))

    def kill(self, receipt, group, force):
        for host in [host for host in self.world.hosts if host.group == group]:
            host.die()

    def obstacle(self, plugin, shared):
        return ""

    def is_warm(self, plugin, shared):
        return True

    def roster(self, session, agent):
        return self.world.roster

    def asked(self, session):
        raise AssertionError(f"{session} has an agent that the simulation lacks")

    def soon(self, action):
        self.pending = action

    def failed(self, session, error):
        raise AssertionError(f"{session} failed: {error!r}") from error

    def committed(self, session, events, released):
        self.world.maybe_crash()

    def ignore(self, *arguments):
        """A cancel is a frame, and this world loses all of those."""

    prepare = flush = cancel = forget = preview = ignore


class World:
    def __init__(self, seed, folder):
        self.rng, self.numbers = random.Random(seed), itertools.count(1)
        self.log, self.receipts = f"{folder}/log.db", folder
        self.now, self.step, self.boot, self.stormy = 1000.0, 0, "0" * 8, True
        self.bank = Bank(self.rng)
        desk = Desk("", Secrets({}), 0, print)
        desk.offer(functions := self.bank.functions())
        self.functions, recipe = desk.functions, Recipe("bank")
        settings = Settings(name="agent", route=["model"], limits=Limits(retries=1000, patience=1))
        self.roster = Roster(Spec(settings, [Supplied(recipe, fit(recipe, describe(functions)), "1")]))
        self.orders, self.frames, self.hosts, self.inputs = [], [], [], []
        self.reader = open_store(self.log)
        self.nodes = [Node(self)]
        for name in SESSIONS:
            self.tell(name, Type.SESSION_CREATED, {"id": name})
            self.tell(name, Type.MESSAGE_RECEIVED, {}, {"text": "go"})
        # Each seed has its own weather, so that rare mixtures of faults turn up too.
        faults = [self.crash, self.freeze, self.lose, self.repeat, self.kill_host, self.reboot, self.stall, self.stop]
        self.faults = self.rng.sample(faults, self.rng.randint(1, len(faults)))
        self.rate = self.rng.choice([0.02, 0.06, 0.15])

    def tell(self, session, type, data, content=None):
        """An outside caller, who retries under one key until some worker acknowledges."""
        self.inputs.append(Delivery(session, Input(type, data, content), str(next(self.numbers))))

    def maybe_crash(self):
        if self.stormy and self.crash in self.faults and self.rng.random() < self.rate / 3:
            raise Crash

    def pick(self, items):
        return items.pop(self.rng.randrange(len(items)))

    # What goes wrong.

    def crash(self, node=None):
        node = node or self.rng.choice(self.nodes)
        self.nodes.remove(node)
        node.store.close()
        self.nodes += [] if self.nodes else [Node(self)]

    def freeze(self):
        """Past its lease: the others take it for dead, and later it goes on as if nothing had happened."""
        if len(self.nodes) < 3:
            node = self.rng.choice(self.nodes)
            node.frozen_until = self.step + self.rng.randint(5, 80)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(node.store._lock(node.store._owner))
            self.nodes.append(Node(self))

    def lose(self):
        if queue := self.rng.choice([self.orders, self.frames]):
            self.pick(queue)

    def repeat(self):
        if queue := self.rng.choice([self.orders, self.frames]):
            queue.append(self.rng.choice(queue))

    def kill_host(self):
        if self.hosts:
            self.rng.choice(self.hosts).die(leaving_child=self.rng.random() < 0.5)

    def reboot(self):
        """Frames from another machine may outlive it, and come again. Each receipt may go back to any earlier state."""
        for host in list(self.hosts):
            host.die()
            self.orders += [(host.node, pack(host.order))] * self.rng.randint(0, 1)
        self.boot = f"{next(self.numbers):08x}"
        for site in sorted(entry for entry in os.listdir(self.receipts) if entry[0] == "0"):
            for name in sorted(os.listdir(f"{self.receipts}/{site}")):
                size = os.path.getsize(path := f"{self.receipts}/{site}/{name}")
                kept = self.rng.choice([None, 0, size, self.rng.randint(0, size)])
                os.unlink(path) if kept is None else os.truncate(path, kept)
        for node in list(self.nodes):
            self.crash(node)

    def stall(self):
        self.now += self.rng.choice([2, 25, 45])

    def stop(self):
        if self.rng.random() < 0.3:
            kind = self.rng.choice([Type.CANCEL_REQUESTED, Type.UNDO_REQUESTED])
            self.tell(self.rng.choice(SESSIONS), kind, {"to": 0} if kind == Type.UNDO_REQUESTED else {})

    # What goes right.

    def work(self):
        node = self.rng.choice(self.nodes)
        if node.frozen_until > self.step:
            return
        try:
            if mine := [frame for frame in self.frames if frame[0] is node]:
                self.frames.remove(frame := self.rng.choice(mine))
                node.worker.attempts.receive(unpack(frame[1]))
            elif self.rng.random() < 0.4:
                node.worker.tick()
                node.worker.poll({"agent"}, {"agent"})
            if self.inputs and self.rng.random() < 0.5:
                sent = [delivery for delivery in self.inputs if delivery.session == self.inputs[0].session]
                node.worker.submit(sent[0].session, sent, lambda error: self.acknowledge(sent))
            if node.pending and self.rng.random() < 0.8:
                action, node.pending = node.pending, None
                action()
        except Crash:
            self.crash(node)

    def acknowledge(self, sent):
        self.inputs = [delivery for delivery in self.inputs if delivery not in sent]

    def host(self):
        if self.orders and self.rng.random() < 0.4:
            self.hosts.append(Host(self, *self.pick(self.orders)))
        elif self.hosts and next((host := self.rng.choice(self.hosts)).steps, "over") == "over":
            self.hosts.remove(host)

    def person(self):
        """Looks at the bank and settles each doubt truthfully, though the answer may be logged much later."""
        for row in self.reader.sessions(status="waiting"):
            session = load(self.reader, row.name)
            for wait in session.state.waits.values():
                assert wait.kind == "doubt" or wait.brief, f"{row.name} has a wait of the kind {wait.kind}"
                if wait.kind == "doubt":
                    call = session.state.calls[wait.of]
                    probed = "probe:probed" in session.state.case(call.seq).reports
                    assert probed or (call.kind, call.name) != ("tool", "probed"), "a person came before the probe"
                    key = f"{row.name}-{session.arguments(call)[0]}"
                    done = (self.bank.reversed if call.kind == "undo" else self.bank.paid)[key]
                    data = {"wait": wait.seq, "outcome": "done" if done else "not_done"}
                    self.tell(row.name, Type.WAIT_CLOSED, data, {"value": key})

    def is_at_rest(self):
        moving = self.inputs or self.orders or self.hosts or self.reader.unread()
        return not moving and all(row.status not in ("running", "waiting") for row in self.reader.sessions())

    def run(self):
        for self.step in range(STORMY_STEPS + CALM_STEPS):
            self.stormy = self.step < STORMY_STEPS
            self.now += 0.01 if self.stormy or self.orders or self.hosts else 1
            if self.stormy and self.rng.random() < self.rate:
                self.rng.choice(self.faults)()
            self.rng.choice([self.work, self.host])()
            assert max((self.bank.paid | self.bank.reversed).values(), default=0) <= 1, "an effect happened twice"
            if self.step % 20 == 0:
                self.person()
                if self.is_at_rest():
                    return
        raise AssertionError("it never came to rest")

    def check(self, name):
        bank, events = self.bank, self.reader.read(name)
        assert [event.seq for event in events] == list(range(1, len(events) + 1)), "the log has a gap"
        results = [event for event in events if event.type == Type.CALL_FINISHED]
        requests = [event for event in events if event.type == Type.CALL_REQUESTED]
        assert sorted(e.data["call"] for e in results) == [e.seq for e in requests], "not one result per call"
        for event in results:
            data = event.data
            about = events[data["of"] - 1].data["call"] if data["kind"] == "undo" else data["call"]
            key = f"{name}-{about}"
            if data.get("effect") == "write" and data["status"] != "unknown":
                happened = (bank.reversed if data["kind"] == "undo" else bank.paid)[key]
                assert happened == (data["status"] == "ok"), f"{key} is logged as {data['status']}, which is untrue"
            if data["kind"] == "tool" and data["status"] == "ok":
                assert event.content["value"] == key, f"{key} was given another call's result"
            assert bank.reversed[key] <= bank.paid[key], f"{key} was reversed without having happened"
        whole = load(self.reader, name)
        assert whole.snapshot() == whole.load(name, whole.reader).snapshot(), "the snapshot differs from the fold"
        for event in (event for event in requests if (name, f"{name}-{event.seq}") in bank.seen):
            request, messages = whole.context(event.seq)
            assert messages == bank.seen[name, f"{name}-{event.seq}"], "the rebuilt context is not what was sent"
            assert transcript.extend(transcript.seed(request)[0], messages)[0] == event.content["hash"]

    def close(self):
        for host in list(self.hosts):
            host.die()
        for store in (self.reader, *(node.store for node in self.nodes)):
            store.close()


def simulate(seed, show=False):
    """Run one world, and return its logs. A broken promise raises AssertionError with the seed."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        world = World(seed, folder)
        clock = mock.Mock(time=lambda: world.now)
        with (
            mock.patch.object(receipts, "boot", lambda: world.boot),
            mock.patch.object(receipts, "is_alive", lambda group, _: any(h.group == group for h in world.hosts)),
            mock.patch.object(receipts, "time", clock),
            mock.patch("logos.sdk.job.time", clock),
        ):
            try:
                world.run()
                for name in SESSIONS:
                    world.check(name)
                return [event for name in SESSIONS for event in world.reader.read(name)]
            except Exception as error:
                raise AssertionError(f"seed {seed}: {error}") from error
            finally:
                for event in (event for name in SESSIONS for event in world.reader.read(name) if show):
                    print(event.session, event.seq, event.type, event.data)
                world.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seeds", type=int, nargs="?", default=10_000)
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    seen = Counter()
    seeds = range(options.seeds) if options.seed is None else [options.seed]
    for seed in seeds:
        for event in simulate(seed, show=options.seed is not None):
            seen[" ".join([event.type, *(event.data[key] for key in ("outcome", "status") if key in event.data)])] += 1
    for what, count in sorted(seen.items()):
        print(f"{count:>9,}  {what}")
    print(f"{len(seeds):,} seeds passed")


if __name__ == "__main__":
    main()
