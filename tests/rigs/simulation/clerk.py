"""A model that does not give up: it asks again, rewords, and hands the task on. It never repeats a known success."""

import json
from collections import Counter

from logos import Call, ModelError, Reply, ToolCall
from logos.events.event import KIN, Type, is_erased, root_of
from logos.history import reading
from logos.tools import Model
from rigs.simulation.bank import ASKED, WRITES

HABITS = ("repeat", "reword", "delegate", "fail")
TRIES = 3


class Clerk:
    def __init__(self, world):
        self.world, self.rng = world, world.rng
        self.habits = self.rng.sample(HABITS, self.rng.randint(0, len(HABITS)))
        self.tools = [*self.rng.sample(WRITES, self.rng.randint(1, 3)), "look"]
        self.work = {}  # The orders of each root, each with its tool.
        self.tries, self.large = Counter(), set()
        self._heard = {}  # An edited call's result quotes its order, and so can be erased. The clerk still knows it.

    def assign(self, root, count):
        """Give a session orders that are nobody else's."""
        orders = [f"order-{next(self.world.numbers)}." for _ in range(count)]
        self.work[root] = {order: self.rng.choice(self.tools) for order in orders}
        self.large |= {order for order in orders if "edits" in self.world.extras and self.rng.random() < 0.7}

    def confirmed(self, session):
        store, orders = self.world.reader, {payment.key: payment.order for payment in self.world.bank.payments}
        ends = (
            e
            for name in reading.family(store, root_of(session))
            for e in store.read(name, 1, None, [Type.CALL_FINISHED])
        )
        results = [end for end in ends if end.data["kind"] in ("tool", "settle")]
        for end in (end for end in results if not is_erased(end)):
            self._heard[end.time, end.seq] = end.content.get("value")
        values = (
            self._heard.get((end.time, end.seq)) if is_erased(end) else end.content.get("value") for end in results
        )
        return {orders.get(value) for value in values if isinstance(value, str)}

    def reply(self, messages, request, call: Call):
        if "fail" in self.habits and self.world.stormy and self.rng.random() < 0.15:
            raise ModelError("The key has expired.")
        session, is_child = call.session, KIN in call.session
        if is_child and not messages[0].text.startswith("{"):  # Its task has been erased or undone.
            return "I do not know what to do."
        work = json.loads(messages[0].text) if is_child else self.work[session]
        confirmed, most = self.confirmed(session), TRIES if self.habits else 1
        due = [o for o in work if o not in confirmed and self.tries[session, o] < (1 if work[o] == "look" else most)]
        offered = [offer.name for offer in request.tools]
        possible = [order for order in due if work[order] in offered]
        calls = [self.ask(session, order, work[order]) for order in possible[: self.rng.randint(1, 3)]]
        for transfer in (name for name in offered if name.startswith("transfer_to_")):
            if due and (not calls or self.rng.random() < 0.4):
                calls.insert(self.rng.randint(0, len(calls)), ToolCall(transfer, {}))
        return Reply(calls=calls) if calls else "done"

    def ask(self, session, order, tool):
        self.tries[session, order] += 1
        if "delegate" in self.habits and KIN not in session and self.rng.random() < 0.5:
            return ToolCall("helper", {"task": json.dumps({order: tool})})
        is_reworded = "reword" in self.habits and self.rng.random() < 0.5
        args = {"order": order, "memo": f"try {next(self.world.numbers)}" if is_reworded else ""}
        return ToolCall(tool, args | ({"cents": ASKED} if order in self.large else {}))

    def model(self):
        return Model(self.reply, name="model", timeout=40)
