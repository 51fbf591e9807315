"""What sessions share, whichever worker has them: the totals of budgets, and the slots of throttles.

A slot is taken, or its call is in line for one. Each is a lease that its worker renews, so a dead one's come free.
A rate of N is N slots, each of which stays taken for the rate's period.
"""

import functools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Final

from logos.events.event import Delivery, Input, Type
from logos.kernel.session_log import Claim
from logos.store.base import Filter, lease_seconds
from logos.store.finding import Finding

ONE: Final = "key = ? AND session = ? AND call = ?"
IN_LINE: Final = "key = ? AND ticket IS NOT NULL"


class Sharing(Finding):
    _has_shared_lock = False  # In this transaction.

    @functools.cached_property
    def holder(self) -> str:
        return os.urandom(8).hex()

    def _lock_shared(self) -> None:
        """One lock for all, since a transaction has many sessions, and would take their locks in any order."""
        if not self._has_shared_lock:
            self.queue_for("logos:shared")
        self._has_shared_lock = True

    def total(self, key: str) -> float:
        """It cannot change until this transaction ends."""
        self._lock_shared()
        return next((float(amount) for (amount,) in self._query("SELECT amount FROM totals WHERE key = ?", key)), 0.0)

    def charge(self, amounts: Mapping[str, float]) -> None:
        for key, amount in ((key, amount) for key, amount in amounts.items() if amount):
            self._lock_shared()
            sql = "INSERT INTO totals VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET amount = totals.amount + ?"
            self._query(sql, key, float(amount), float(amount))

    def budget_waits(self, vars: Mapping[str, object]) -> list[tuple[str, int]]:
        return list(self.waits(["budget"], None, 0, Filter(vars=vars)))

    def acquire(self, session: str, claims: Sequence[Claim], now: float) -> Claim | None:
        """Take each slot in turn. Returns the one that the call is now in line for, if it cannot have them all."""
        self._lock_shared()
        for claim in claims:
            rows = self._query(f"SELECT ticket FROM slots WHERE {ONE}", claim.key, session, claim.call)
            ticket = rows[0][0] if rows else self._ticket(claim, now)
            if not rows:
                row = claim.key, session, claim.call, claim.size, claim.team, ticket, float(now), self.holder
                self._query("INSERT INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, now + lease_seconds())
            if ticket is not None:
                return claim
        for claim in (claim for claim in claims if claim.seconds):
            sql = f"UPDATE slots SET session = '', holder = '', until = ? WHERE {ONE}"
            self._query(sql, float(now + claim.seconds), claim.key, session, claim.call)
        return None

    def _ticket(self, claim: Claim, now: float) -> int | None:
        """None if a slot is free. Teams take turns in rounds, and one that is not in line yet leads the next round."""
        [(first,)] = self._query(f"SELECT min(ticket) FROM slots WHERE {IN_LINE}", claim.key)
        if first is None:
            return None if self._taken(claim.key, now) < claim.size else 0
        [(last,)] = self._query(f"SELECT max(ticket) FROM slots WHERE {IN_LINE} AND team = ?", claim.key, claim.team)
        return int((first // 2 + 1) * 2 if last is None else (last // 2 + 1) * 2 + 1)

    def _taken(self, key: str, now: float) -> int:
        """A lease that has run out counts until it is expired, since its worker may only be late in renewing it."""
        sql = "SELECT count(*) FROM slots WHERE key = ? AND ticket IS NULL AND (until > ? OR holder != '')"
        return int(self._query(sql, key, float(now))[0][0])

    def release(self, session: str, keep: Collection[int], now: float) -> list[Delivery]:
        """Give up the slots of all of a session's calls but these. Returns the word to those whose turn it is."""
        rows = self._query("SELECT key, call, holder FROM slots WHERE session = ?", session)
        freed = [(key, session, call) for key, call, _ in rows if call not in keep]
        if any(holder != self.holder for *_, holder in rows):
            self._lock_shared()
            self._query("UPDATE slots SET holder = ? WHERE session = ?", self.holder, session)
        for row in freed:
            self._lock_shared()
            self._query(f"DELETE FROM slots WHERE {ONE}", *row)
        return self._grant({key for key, *_ in freed}, now)

    def _grant(self, keys: Iterable[str], now: float) -> list[Delivery]:
        sql = f"SELECT session, call, size FROM slots WHERE {IN_LINE} ORDER BY ticket, since LIMIT 1"
        granted = []
        for key in sorted(keys):
            while (first := self._query(sql, key)) and self._taken(key, now) < first[0][2]:
                self._query(f"UPDATE slots SET ticket = NULL WHERE {ONE}", key, *first[0][:2])
                granted.append(word(*first[0][:2]))
        return granted

    def renew_slots(self, now: float) -> None:
        self._lock_shared()
        self._query("UPDATE slots SET until = ? WHERE holder = ?", now + lease_seconds(), self.holder)

    def slots_due(self, now: float) -> tuple[bool, bool]:
        """Whether any of ours needs renewing, and whether any has run out."""
        ours = self._query("SELECT min(until) FROM slots WHERE holder = ?", self.holder)[0][0]
        is_old = ours is not None and ours < now + 0.7 * lease_seconds()
        return is_old, bool(self._query("SELECT 1 FROM slots WHERE until <= ? LIMIT 1", float(now)))

    def expire_slots(self, now: float) -> list[Delivery]:
        """One who loses a place in line is told too, and takes a new one if anyone still drives it."""
        self._lock_shared()
        rows = self._query("DELETE FROM slots WHERE until <= ? RETURNING key, session, call, ticket", float(now))
        dropped = [word(session, call) for _, session, call, ticket in rows if ticket is not None]
        return dropped + self._grant({key for key, *_ in rows}, now)


def word(session: str, call: int) -> Delivery:
    return Delivery(session, Input(Type.WAIT_CLOSED, {"of": call}))
