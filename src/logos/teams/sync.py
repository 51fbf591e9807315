"""A member's side of the board: what it has read, how far that has drifted, and the pulses that bring it back.

A pulse is one call to the board, made between steps or just before an action, that returns only what has changed.
"""

from hashlib import sha256
from typing import Any, Final

from msgspec import Struct

from logos.events.data import Data
from logos.events.event import KIN, Event, Type, creating, root_of
from logos.events.scopes import within
from logos.events.values import encode
from logos.kernel import waits
from logos.kernel.builtins import BOARD_OVERWRITE
from logos.kernel.calls import STALE
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall
from logos.teams.team import send_back

GAIN: Final = 0.2  # How far one step moves the threshold.


class Sync(Struct, omit_defaults=True):
    reads: dict[str, int] = {}  # The version of each fact that the model has been shown.
    shown: dict[str, int] = {}  # What it knew before this step's own reads, which it has yet to see.
    stale: list[str] = []
    anchor: bool = False
    threshold: float | None = None
    asked: int = 0  # The last request to the model, the last measure of drift, and the last news.
    measured: int = 0
    changed: int = 0
    pulse: int = 0  # One that is open between steps.

    def fold(self, event: Event) -> None:
        type, data = event.type, event.data
        if type == Type.CALL_REQUESTED:
            if data["kind"] == "model":
                self.asked, self.shown = event.seq, {}
            self.pulse = event.seq if "reason" in data else self.pulse
        elif type == Type.CALL_FINISHED:
            self.pulse = 0 if data["call"] == self.pulse else self.pulse
        elif type == Type.BOARD_NOTICED:
            key = data["key"]
            if "anchor" in data and self.reads.setdefault(key, 0) < data["version"]:
                self.anchor = True
            if self.reads.get(key, data["version"]) < data["version"] and key not in self.stale:
                self.stale.append(key)
        elif type == Type.BOARD_SEEN:
            if data["reason"] == "read":
                self.shown = {key: self.reads.get(key, 0) for key in data["versions"]} | self.shown
            self.reads |= data["versions"]
            self.stale = [key for key in self.stale if key not in data["versions"]]
            self.anchor &= bool(self.stale)
            self.changed = event.seq if data.get("changed") else self.changed
        elif type == Type.BOARD_MEASURED:
            self.measured, self.threshold = event.seq, data["threshold"]

    def may_ask(self, log: SessionLog) -> bool:
        """Between steps no call is open, so this is when a member is receptive."""
        board = log.index.settings.board
        if board and self.reads and self.measured <= self.asked:
            drift = len(self.stale) / len(self.reads)
            threshold = board.drift if self.threshold is None else self.threshold
            stable = drift < board.drift
            # Unstable steps lower it and stable ones raise it. They balance where `stability` of them are stable.
            threshold = round(min(board.drift, max(0.0, threshold + GAIN * (stable - board.stability))), 6)
            measure: Data = {"drift": drift, "stable": stable, "threshold": threshold}
            log.log(Type.BOARD_MEASURED, self.asked or log.state.seq, measure)
            if self.anchor or (self.stale and drift >= threshold):
                reason = "anchor" if self.anchor else "drift"
                log.request("own", "sync", log.state.seq, {"args": {}}, reason=reason)
        return not self.pulse

    def confirm(self, log: SessionLog, of: int) -> bool | None:
        if not (self.reads and log.index.settings.board):
            return True
        if 0 in log.state.gate(of).reports.values():
            return None
        if self.changed > self.asked:
            return False
        pulse = log.report("own", "sync", of)
        return None if pulse is None else pulse.data["status"] == "ok"

    def may_answer(self, log: SessionLog, reply: Event) -> bool:
        holds = reply.data["status"] != "ok" or self.confirm(log, reply.seq)
        if holds is False:
            send_back(log, reply, "Facts that you had read have changed. Look at the changes first.")
        return bool(holds)

    def pulse_board(self, log: SessionLog, call: OpenCall, answer: Event | None) -> None:
        if answer is None:
            # Notices may still be on their way, so an action has all of its reads confirmed.
            reads = dict(self.reads) if call.of else {key: self.reads[key] for key in self.stale}
            return ask(log, call, "board.sync", {"reads": reads})
        if facts := reply_of(log, call, answer):
            reason = log.read(call.seq).data.get("reason") or ("action" if call.of in log.state.calls else "answer")
            self._learn(log, facts["facts"], answer.seq, reason)
            log.finish(call, "ok", {}, answer.seq)
        return None

    def _learn(self, log: SessionLog, facts: list[dict[str, Any]], cause: int, reason: str) -> None:
        news = [fact for fact in facts if fact["version"] != self.reads.get(fact["key"])]
        news = [fact for fact in news if not 0 < fact["version"] < self.reads.get(fact["key"], 0)]
        text = "\n".join(["These facts on the board have changed:", *(encode(fact).decode() for fact in news)])
        data: Data = {"reason": reason, "versions": {f["key"]: f["version"] for f in news}, "changed": len(news)}
        seen = log.log(Type.BOARD_SEEN, cause, data | {"chars": len(text) if news else 0})
        if news:
            log.log(Type.MESSAGE_ADDED, seen.seq, {}, {"text": text})

    def read(self, log: SessionLog, call: OpenCall, answer: Event | None) -> None:
        if answer is None:
            ask(log, call, "board.read", {"keys": log.args(call).get("keys")})
        elif reply := reply_of(log, call, answer):
            note(log, call, reply["facts"], "read")
            log.finish(call, "ok", {"value": reply["facts"]}, answer.seq)

    def write(self, log: SessionLog, call: OpenCall, answer: Event | None) -> None:
        args, board = log.args(call), log.index.settings.board
        assert board, "only a member has this tool"
        contested = {"conflict": args["conflict"]} if call.name == BOARD_OVERWRITE.name else {}
        if answer is None:
            if self.changed > self.asked and not call.caller:
                return log.refuse(call, "stale", STALE)
            known = self.shown.get(args["key"], self.reads.get(args["key"], 0))
            write = {"key": args["key"], "value": args["value"], "version": int(args.get("version", known))}
            more = {"anchor": args.get("anchor", False), "conflicts": board.conflicts, **contested}
            return ask(log, call, "board.write", write | more | {"reads": {} if call.caller else dict(self.reads)})
        if not (reply := reply_of(log, call, answer)):
            return None
        facts, outcome = reply["facts"], reply["outcome"]
        if outcome == "stale":
            self._learn(log, facts, answer.seq, "action")
            return log.refuse(call, "stale", STALE, answer.seq)
        [fact] = facts
        if outcome == "conflict" and board.conflicts != "first":
            claim = args | {"theirs": fact["value"], "version": fact["version"], "conflict": reply["conflict"]}
            data: Data = {"call": call.seq, "name": BOARD_OVERWRITE.name, "effect": BOARD_OVERWRITE.effect}
            log.log(Type.CALL_REDIRECTED, answer.seq, data | {"args": True}, {"args": claim})
            return None
        note(log, call, facts, "write")
        if outcome == "conflict":
            error = f"Not written: it collides with a change made since you read it. It is now {encode(fact).decode()}"
            return log.finish(call, "conflict", {"error": error}, answer.seq)
        merged = {"merged": True, "value": fact["value"]} if outcome == "merged" else {}
        return log.finish(call, "ok", {"value": {"key": fact["key"], "version": fact["version"], **merged}}, answer.seq)


def name_of(log: SessionLog) -> str:
    board = None if log.state.case else log.index.settings.board  # An evaluation has a copy of a shared one.
    return within(log.scope, board.name) if board and board.name else f"{root_of(log.name)}{KIN}board"


def ask(log: SessionLog, call: OpenCall, name: str, args: dict[str, Any]) -> None:
    log.outbox.append(creating(name_of(log), sha256(name_of(log).encode()).hexdigest()[:24]))
    waits.ask(log, call, name_of(log), name, args)


def reply_of(log: SessionLog, call: OpenCall, answer: Event) -> dict[str, Any] | None:
    """What the board said, or None if it refused, which ends the call."""
    if isinstance(value := answer.content.get("value"), dict):
        return value
    log.refuse(call, "error", answer.content["error"], answer.seq)
    return None


def note(log: SessionLog, call: OpenCall, facts: list[dict[str, Any]], reason: str) -> None:
    if not call.caller:
        log.log(Type.BOARD_SEEN, call.seq, {"reason": reason, "versions": {f["key"]: f["version"] for f in facts}})


def concede(log: SessionLog, call: OpenCall) -> None:
    """The gate did not let a claim overwrite another."""
    data: Data = {"conflict": log.args(call)["conflict"], "kept": "first", "by": "gate"}
    log.post(name_of(log), Type.BOARD_RESOLVED, data)
