"""A session's log as the rules see it: read the past, append to the future."""

from collections.abc import Callable, Collection
from typing import Any, Final

import msgspec

from logos.events.event import Event, Type
from logos.events.spec import Spec
from logos.kernel.roster import Roster
from logos.kernel.state import FOLDS, OpenCall, State

Reader = Callable[[int, int, Collection[str] | None], list[Event]]
"""Reads stored events from a first to a last seq, of some types or all."""

RECENT: Final = 48


class Journal:
    def __init__(self, name: str, reader: Reader, state: State | None = None) -> None:
        self.name = name
        self.state = state or State()
        self.now = 0.0
        self.issue: Callable[[], str] = str  # Names a blank receipt. The owner supplies it.
        self.fresh: list[Event] = []  # Logged, and not yet committed.
        self._reader = reader
        self._cache: dict[int, Event] = {}
        self._roster: Roster | None = None
        self._vars: dict[str, Any] | None = None

    def fold(self, event: Event) -> None:
        assert event.seq == self.state.seq + 1, f"{self.name} has a gap before event {event.seq}"
        self.state.seq = event.seq
        self._cache[event.seq] = event
        if fold := FOLDS.get(event.type):
            fold(self.state, event)

    def log(self, type: str, cause: int | None, data: dict[str, Any], content: Any = None) -> Event:
        event = Event(self.name, self.state.seq + 1, type, self.now, cause, data, content)
        self.fresh.append(event)
        self.fold(event)
        return event

    def committed(self) -> None:
        self.fresh = []
        if len(self._cache) > 2 * RECENT:
            oldest = self.state.seq - RECENT
            self._cache = {seq: event for seq, event in self._cache.items() if seq > oldest}

    def read(self, seq: int) -> Event:
        event = self._cache.get(seq)
        if event is None:
            event = self._cache[seq] = self._reader(seq, seq, None)[0]
        return event

    def between(self, first: int, last: int, types: Collection[str]) -> list[Event]:
        recent, cache = [], self._cache
        while last >= first and (event := cache.get(last)):
            if event.type in types:
                recent.append(event)
            last -= 1
        recent.reverse()
        return self._reader(first, last, types) + recent if last >= first else recent

    @property
    def roster(self) -> Roster:
        roster = self._roster
        if roster is None:
            roster = self._roster = Roster(msgspec.convert(self.read(self.state.spec).content, Spec))
        return roster

    def adopt(self, roster: Roster) -> bool:
        """Go on with this agent, logging it if it is not the one that the session has."""
        self._roster = roster
        if changed := roster.version != self.state.version:
            data = {"name": roster.settings.name, "version": roster.version}
            self.log(Type.AGENT_SET, None, data, roster.content)
        return changed

    @property
    def vars(self) -> dict[str, Any]:
        if self._vars is None:
            self._vars = (self.read(1).content or {}).get("vars", {})
        return self._vars

    def request(self, kind: str, name: str, cause: int, content: Any = None, **data: Any) -> OpenCall:
        event = self.log(Type.CALL_REQUESTED, cause, {"kind": kind, "name": name, **data}, content)
        return self.state.calls[event.seq]

    def report(self, kind: str, name: str, of: int) -> Event | None:
        """The result of a check, probe or rehearsal of the event `of`. Asks for it the first time."""
        seq = self.state.case(of).reports.get(f"{kind}:{name}")
        if seq is None:
            self.request(kind, name, of, of=of)
        return self.read(seq) if seq else None

    def finish(self, call: OpenCall, status: str, content: dict[str, Any], cause: int = 0, **data: Any) -> None:
        data = {"call": call.seq, "kind": call.kind, "name": call.name, "status": status, **data}
        if call.effect != "read":
            data["effect"] = call.effect
            if call.saved and (call.effect != "write" or "saved" not in content):
                content = {**content, "saved": self.read(call.saved).content["saved"]}
        if call.of:
            data["of"] = call.of
        self.log(Type.CALL_FINISHED, cause or call.lost or call.seq, data, content)

    def refuse(self, call: OpenCall, status: str, why: str, cause: int = 0) -> None:
        """End a call without a result, never hiding that an earlier attempt may have had its effect."""
        if call.unsure:
            status, why = (
                "unknown",
                f"{why} Its outcome is unknown: it may have happened, in whole or in part.",
            )
        self.finish(call, status, {"error": why}, cause)

    def subject(self, of: int) -> dict[str, Any]:
        """What a call, a result or an answer is about: `tool` and `args`, `result` and `saved`, or `answer`."""
        event = self.read(of)
        if event.data["kind"] == "model":
            return {"answer": event.content["text"]} if event.type == Type.CALL_FINISHED else {}
        if event.type == Type.CALL_FINISHED:
            found = {"result": event.content.get("value"), "saved": event.content.get("saved")}
            return {**self.subject(event.data["call"]), "tool": event.data["name"], **found}
        if "of" in event.data:
            return self.subject(event.data["of"])
        call = self.state.calls.get(of)
        return {"tool": call.name if call else event.data["name"], "args": event.content["args"]}
