"""The machines. Workers crash, freeze and are replaced; frames are lost, repeated and reordered; hosts die and leave
children; a reboot forgets what was not synced.
"""

import contextlib
import itertools
import os
import random
import threading

from logos.events.event import Input, root_of
from logos.runtime.sessions import MOVING
from logos.runtime.worker import Worker
from logos.store import Delivery, open_store
from logos.tools import receipts
from logos.tools.frames import CallAborted, pack, unpack
from logos.tools.invocation import ExecutorState, Invocation
from logos.tools.secrets import Secrets
from rigs.simulation import agents, audit
from rigs.simulation.bank import Bank
from rigs.simulation.clerk import Clerk
from rigs.simulation.people import People

STORMY_STEPS, CALM_STEPS = 500, 20_000


class Crash(BaseException):
    """SIGKILL, for a worker."""


class Host:
    """One process with one call. It stops between the steps at which a real one could freeze or die."""

    def __init__(self, world, node, line):
        self.world, self.node, self.request = world, node, unpack(line)
        self.group = 0 if world.is_inline else next(world.numbers)  # In its worker's process, only its lock shows it.
        state = ExecutorState(world.receipts, Secrets({}), self.group, lambda line: None)
        state.functions, state.histories = world.functions, node.histories
        self.invocation, self.holds, self.orphan, self.acted = (
            Invocation(state, self.request, len(line)),
            False,
            False,
            False,
        )
        self.thread, self.steps = None, self.run()

    def run(self):
        reply = self.invocation.refusal()
        if reply is None:
            self.holds = True
            for _ in range(self.world.rng.choice([1, 1, 1, 15])):  # A slow one gives a wrong verdict time to matter.
                yield
            world, is_killable = self.world, self.group and self.request.kind == "tool" and not self.orphan
            if is_killable and world.stormy and world.kill_host in world.faults and world.rng.random() < 0.15:
                self.die(leaving_child=True)
            for _ in range(60 * self.orphan):
                yield
            value, error = self.call()
            if self.orphan:
                return
            while self.world.bank.is_pending(self.request.key) and not (error or self.request.kind != "tool"):
                yield  # The bank is slow, and the tool waits for its reply.
            while error and self.invocation.lingers():
                yield self.end_thread(acts=True) if self.world.rng.random() < 0.1 else None
            yield
            reply, self.holds = self.invocation.raised(error) if error else self.invocation.returned(value), False
            yield
        self.world.frames.append((self.node, reply))
        while self.thread:  # Only an attempt that was over too early gets here with one.
            yield self.end_thread(acts=True) if self.world.rng.random() < 0.02 else None

    def call(self):
        target, arguments = self.invocation.bind()
        if self.request.kind == "model":
            self.world.seen[self.request.session, self.request.hash] = list(arguments["messages"])
        if self.request.kind in ("model", "tool"):
            limit = "steps" if self.request.kind == "model" else f"calls.{self.request.name}"
            self.world.served.add((root_of(self.request.session), limit, self.request.key))
        self.world.bank.host, self.acted = self, True
        try:
            with self.invocation.watching(target):
                return target(**arguments), None
        except Exception as error:
            return None, error

    def start_thread(self, payment, released):
        """A real one, which acts when this world lets it."""
        self.thread = payment, released, threading.Thread(target=released.wait)
        self.thread[2].start()

    def end_thread(self, acts):
        if self.thread:
            (payment, released, thread), self.thread = self.thread, None
            released.set()
            thread.join()
            self.world.bank.land(payment) if acts else None

    def die(self, leaving_child=False):
        """A child left behind holds no lock, and may still have the effect."""
        self.orphan = leaving_child and self.holds and not self.acted and bool(self.request.receipt and self.group)
        if self.holds:
            self.invocation.abandon()
        self.end_thread(acts=False)
        self.holds = False
        if not self.orphan:
            self.world.hosts.remove(self)
        self.world.frames.append((self.node, pack(CallAborted(self.request.id, crash="It died."))))


class Node:
    """A worker, as its own site and owner."""

    def __init__(self, world):
        self.world, self.name = world, f"{world.boot}-{next(world.numbers):012x}"
        os.mkdir(f"{world.receipts}/{self.name}")
        self.store = open_store(world.log)
        self.store._db.execute("PRAGMA synchronous = OFF")  # The simulated disk is not the real one.
        self.worker = Worker(self.store, self, self, lambda: world.now)
        self.histories = ExecutorState("", Secrets({}), 0, print).histories
        self.pending, self.frozen_until = None, 0
        self.store.expire_slots = self.expire_slots

    def expire_slots(self, now):
        self.world.lapses += self.store._query("SELECT session, call, ? FROM slots WHERE until <= ?", now, now)
        return type(self.store).expire_slots(self.store, now)

    def issue(self, plugin):
        self.world.maybe_crash()
        name = f"{self.name}/{next(self.world.numbers)}"
        open(f"{self.world.receipts}/{name}", "x").close()
        return name

    def inspect(self, receipt, **how):
        return receipts.close(self.world.receipts, receipt, **how)

    def discard(self, names):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.world.receipts}/{name}")

    def submit(self, plugin, function, request):
        self.world.maybe_crash()
        self.world.orders.append((self, pack(request)))

    def kill(self, receipt, group, force):
        for host in [host for host in self.world.hosts if host.group == group]:
            host.die()

    def obstacle(self, plugin, function):
        return ""

    def is_warm(self, plugin, function):
        return True

    def can_cancel(self, id):
        return not self.world.is_inline

    def index(self, session, agent):
        return self.world.indexes.get(agent or "agent")

    def is_ready(self, session):
        return True

    def can_supply(self, session, call):
        return True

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
        self.is_inline = seed % 2 == 1  # Which executor runs the calls.
        self.extras, self.served, self.lapses = agents.extras(seed, self.rng), set(), []
        self.log, self.receipts = f"{folder}/log.db", folder
        self.now, self.step, self.boot, self.stormy, self.is_lively = 1000.0, 0, "0" * 8, True, True
        self.orders, self.frames, self.hosts, self.inputs, self.seen = [], [], [], [], {}
        self.reader = open_store(self.log)
        self.reader._db.execute("PRAGMA synchronous = OFF")
        self.bank, self.clerk, self.people = Bank(self), Clerk(self), People(self)
        state = ExecutorState("", Secrets({}), 0, print)
        state.offer(functions := [*self.bank.tools(), self.clerk.model()])
        self.functions, self.indexes = state.functions, agents.indexes(self, functions)
        self.nodes = [Node(self)]
        for name in ("a", "b"):
            self.people.begin(name, "acme")
        if {"budget", "throttles"} & {*self.extras} and self.rng.random() < 0.3:
            self.people.begin("c", "globex")
        # Each seed has its own weather, so that rare mixtures of faults turn up too.
        faults = [self.crash, self.freeze, self.lose, self.repeat, self.kill_host, self.reboot, self.stall]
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
        for host in [host for host in self.hosts if host.node is node and self.is_inline]:
            host.die()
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
        if self.hosts and not self.is_inline:
            self.rng.choice(self.hosts).die(leaving_child=self.rng.random() < 0.5)

    def reboot(self):
        """Frames from another machine may outlive it, and come again. Each receipt may go back to any earlier state."""
        for host in list(self.hosts):
            host.die()
            self.orders += [(host.node, pack(host.request))] * self.rng.randint(0, 1)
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
                node.worker.poll(self.indexes, self.indexes)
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

    def is_at_rest(self):
        moving = self.inputs or self.orders or self.hosts or self.bank.wire or self.reader.unread()
        return not moving and all(row.status not in MOVING for row in self.reader.sessions(inner=True))

    def run(self):
        calm = CALM_STEPS * (3 if "throttles" in self.extras else 1)  # Its sessions work one after another.
        for self.step in range(self.step + 1, self.step + STORMY_STEPS + calm):  # noqa: B020
            self.stormy = self.stormy and self.step < STORMY_STEPS
            self.now += 0.01 if self.stormy or self.orders or self.frames else 0.1 if self.hosts else 1
            self.bank.tick()
            if self.stormy and self.rng.random() < self.rate:
                self.rng.choice(self.faults)()
                self.bank.tick()
            if self.rng.random() < (
                0.015 if self.stormy else 0.004 * (self.step < 3 * STORMY_STEPS and self.is_lively)
            ):
                self.people.meddle()
            effects = len(self.bank.payments), self.bank.reversed.total()
            self.rng.choice([self.work, self.host])()
            if self.step % 20 == 0 or effects != (len(self.bank.payments), self.bank.reversed.total()):
                audit.always(self)
            if self.step % 20 == 0:
                self.people.attend()
                if self.is_at_rest():
                    self.stormy = self.is_lively = False
                    return audit.always(self)
        raise AssertionError("it never came to rest")

    def close(self):
        for host in list(self.hosts):
            host.die()
        for store in (self.reader, *(node.store for node in self.nodes)):
            store.close()
