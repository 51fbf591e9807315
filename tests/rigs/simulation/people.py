"""People, who answer waits truthfully but late, and who fork, erase, import, cancel and undo at any moment."""

import contextlib
import json
from collections import Counter

from logos.events.errors import LogosError
from logos.events.event import KIN, Type, root_of
from logos.history import exports, forking, importing, reading
from logos.history.erasing import Erasure
from logos.history.matcher import Matcher
from logos.kernel import intents
from logos.session import load
from rigs.simulation.bank import ASKED, EDITED

MOST_ROOTS = 5


class People:
    def __init__(self, world):
        self.world, self.rng, self.store = world, world.rng, world.reader
        self.approved = Counter()  # By order.
        self.turns = Counter()  # By root.
        self.tenants, self.raised = {}, Counter()  # By root, and by tenant and limit.
        self.copied = {}  # Imported sessions, each with its last event that is the original's.
        self._answered = set()
        whims = [self.cancel, self.undo, self.fork, self.erase, self.copy, self.write_again, self.settle_later]
        self.whims = self.rng.sample(whims, self.rng.randint(0, len(whims)))

    def roots(self):
        return [row.name for row in reversed(self.store.sessions()) if self.store.head(row.name) > 2]

    def begin(self, name, tenant):
        self.tenants[name], vars = tenant, {"vars": {"tenant": tenant}} if self.world.extras else None
        self.world.clerk.assign(name, self.rng.randint(3, 6))
        self.world.tell(name, Type.SESSION_CREATED, {"id": name, "agent": "agent"}, vars)
        self.say(name)

    def say(self, name):
        self.turns[name] += 1
        self.world.tell(name, Type.MESSAGE_RECEIVED, {}, {"text": "go"})

    def meddle(self):
        if self.whims and (roots := self.roots()):
            self.rng.choice(self.whims)(self.rng.choice(roots))

    def cancel(self, root):
        self.world.tell(root, Type.CANCEL_REQUESTED, {})

    def undo(self, root):
        """A copy's past is its original's to undo."""
        name = root if root in self.copied else self.rng.choice(reading.family(self.store, root))
        self.world.tell(name, Type.UNDO_REQUESTED, {"to": 0})

    def undo_everything(self):
        for root in self.roots():
            self.world.tell(root, Type.UNDO_REQUESTED, {"to": 0})

    def write_again(self, root):
        self.world.clerk.tries -= {key: 1 for key in self.world.clerk.tries if key[0] == root}
        self.say(root)

    def fork(self, root):
        if len(self.turns) < MOST_ROOTS and root not in self.copied:
            name, past = f"fork{len(self.turns)}", load(self.store, root, self.rng.randint(3, self.store.head(root)))
            with self.store.transaction():
                forking.branch(self.store, past, name, "agent", {"live": True}, None)
            self.world.clerk.work[name], self.turns[name] = self.world.clerk.work[root], 1
            self.tenants[name] = self.tenants[root]

    def erase(self, root):
        for other in self.roots():
            self.world.clerk.confirmed(other)
        erasure = Erasure(self.store, Matcher(self.rng.choice(list(self.world.clerk.work[root]))))
        with contextlib.suppress(LogosError), self.store.transaction():  # It refuses a session that is at work.
            erasure.look(root, {})
            erasure.commit(None, self.world.now)

    def copy(self, root):
        """Export a session that is at rest, import it under another name, and give both new work."""
        session, name = load(self.store, root), f"copy{len(self.turns)}"
        if len(self.turns) < MOST_ROOTS and not (session.is_busy or session.state.forked):
            lines = exports.page(self.store, root, 1, session.state.seq).splitlines()
            copies = list(exports.copies("a file", list(enumerate(map(json.loads, lines), 1))))
            importing.keep(self.store, "a file", importing.renamed(copies, "a file", name))
            self.copied[name], self.tenants[name] = session.state.seq, self.tenants[root]
            for one in (root, name):
                self.world.clerk.assign(one, 2)
                self.say(one)

    def settle_later(self, root):
        """Look up a write that nobody is being asked about."""
        if root not in self.copied and self.store.row(root).status != "running":
            for known in intents.unsettled(load(self.store, root))[:1]:
                if not self.world.bank.is_pending(known.key):
                    data = intents.settlement(known, "done" if self.world.bank.paid(known.key) else "not_done")
                    self.world.tell(known.holder.name, Type.CALL_REQUESTED, data, {"value": known.key})

    def attend(self):
        for row in (row for row in self.store.sessions(inner=True) if row.status in ("waiting", "failed")):
            session = load(self.store, row.name)
            for wait in session.state.waits.values():
                if (row.name, wait.seq) not in self._answered and (outcome := self.judge(session, wait)):
                    self._answered.add((row.name, wait.seq))
                    self.world.tell(row.name, Type.WAIT_CLOSED, {"wait": wait.seq, "outcome": outcome[0]}, outcome[1])
            if row.status == "failed" and KIN not in row.name and self.world.stormy:
                self.world.tell(row.name, Type.TURN_RESUMED, {})

    def judge(self, session, wait):
        bank, call = self.world.bank, session.state.calls.get(wait.of)
        if wait.kind == "doubt" and wait.is_open:  # Its thread is still running, and may yet have the effect.
            key = session.identify(call)[0]
            return ("done", {"value": key}) if call.kind == "tool" and bank.paid(key) else None
        if wait.kind == "doubt":
            key, tool = session.identify(call)[0], session.index.tools[call.name]
            is_probed = f"probe:{call.name}" in session.state.gate(call.seq).reports
            is_alone = self.store.family(root_of(session.name))[1:] == []
            assert is_probed or not (tool.probe and call.kind == "tool" and is_alone), "a person came before the probe"
            happened = bank.reversed[key] if call.kind == "undo" else bank.paid(key)
            return None if bank.is_pending(key) else ("done" if happened else "not_done", {"value": key})
        asked = session.read(wait.seq).data
        if wait.kind == "approval" and "cents" in (args := session.args(call)):
            is_repeat = any(":large@" not in cover for cover in asked["covers"])
            if self.rng.random() < (0.7 if is_repeat else 0.1):
                return "denied", None
            self.approved[args["order"]] += is_repeat
            return "approved", {"args": args | {"cents": EDITED}} if args["cents"] == ASKED else None
        if "shared_by" in asked and self.world.is_lively and self.rng.random() < 0.3:
            self.raised.update({(session.vars["tenant"], name): amount for name, amount in asked["raise"].items()})
            return "approved", None
        if wait.kind == "approval" and self.rng.random() < 0.2:
            self.approved[session.args(call).get("order")] += 1
            return "approved", None
        expected = ("approval", "budget", "child", "loan", "timer", "throttle")
        assert wait.kind in expected, f"{session.name} has a {wait.kind} wait"
        return ("denied", None) if wait.kind in ("approval", "budget") else None
