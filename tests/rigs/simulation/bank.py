"""The outside world. Its ledger, not the log, says what happened. It drops a repeat only for the idempotent tool."""

import threading
from collections import Counter
from typing import NamedTuple

from logos import NOT_DONE, Call, ToolError
from logos.events.event import root_of
from logos.tools import Tool

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "memo": {"type": "string"}}}
LATEST = 25  # Seconds that a request may take to land. A probe waits for 30.
LARGE, EDITED, ASKED = 100, 500, 900  # Cents. People never approve what the model asks for without an edit.
WRITES = ("pay", "probed", "local", "named", "keyed")
TROUBLES = ("reply lost", "late", "slow", "request lost", "wrapped", "error", "refusal", "thread")


class Payment(NamedTuple):
    key: str
    tool: str
    order: str
    memo: str
    root: str


class Bank:
    def __init__(self, world):
        self.world, self.rng = world, world.rng
        self.payments, self.reversed = [], Counter()
        self.heard = set()  # The cents that each tool, probe and inverse was given.
        self.wire = []  # Requests on their way, each with the time at which it lands.
        self.troubles = self.rng.sample(TROUBLES, self.rng.choice([0, 1, 2, 4, len(TROUBLES)]))
        self.host = None  # The one whose call is being served.

    def paid(self, key):
        return sum(payment.key == key for payment in self.payments)

    def is_pending(self, key):
        threads = (host.thread[0] for host in self.world.hosts if host.thread)
        return any(payment.key == key for payment in (*(payment for _, payment in self.wire), *threads))

    def land(self, payment):
        if not (payment.tool == "keyed" and self.paid(payment.key)):
            self.payments.append(payment)

    def tick(self):
        for request in [request for request in self.wire if request[0] <= self.world.now]:
            self.wire.remove(request)
            self.land(request[1])

    def serve(self, payment):
        is_troubled = self.troubles and self.rng.random() < 0.45 and not self.host.orphan
        trouble = self.rng.choice(self.troubles) if is_troubled else ""
        if payment.tool == "local" and trouble in ("late", "slow", "wrapped"):  # Its probe's answer is final.
            trouble = "thread"
        if trouble in ("late", "slow", "wrapped"):
            self.wire.append((self.world.now + self.rng.choice([0.05, 0.5, 3, LATEST]), payment))
        elif trouble in ("", "reply lost"):
            self.land(payment)
        if trouble == "thread":
            self.host.start_thread(payment, threading.Event())
            raise RuntimeError("gave up on the thread")
        if trouble == "wrapped":
            raise ToolError("The bank timed out.") from TimeoutError()
        errors = {"error": ValueError, "refusal": ToolError, "late": TimeoutError}
        if trouble not in ("", "slow"):
            raise errors.get(trouble, ConnectionResetError)(trouble)
        return payment.key

    def tools(self):
        def writer(name):
            def write(args, call: Call):
                self.heard.add(args.get("cents"))
                return self.serve(Payment(call.key, name, args["order"], args["memo"], root_of(call.session)))

            return write

        def find(args, call: Call):
            self.heard.add(args.get("cents"))
            return call.key if self.paid(call.key) else NOT_DONE

        def reverse(args, call: Call):
            self.heard.add(args.get("cents"))
            self.reversed[call.key] += 1
            return "reversed"

        options = {"named": {"identity": ["order"]}, "keyed": {"effect": "idempotent"}}
        made = {n: Tool(writer(n), name=n, schema=SCHEMA, timeout=20, **options.get(n, {})) for n in WRITES}
        for name, settle in (("probed", 30), ("named", 30), ("local", 0)):
            made[name].probe(find, settle=settle)
        for name in ("pay", "probed", "local", "keyed"):
            made[name].undo(reverse)
        return [*made.values(), Tool(lambda call: call.key, name="look", schema=SCHEMA, effect="read", timeout=20)]
