"""Forks: what becomes of the calls that one inherits, and the parent's recording that a rehearsal is answered from."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Final

from logos.events.data import Data
from logos.events.event import Event, Type, is_erased
from logos.events.values import canonical
from logos.kernel.session_log import SessionLog
from logos.kernel.state import MODEL_KINDS, OpenCall

CALLS: Final = (Type.CALL_REQUESTED, Type.CALL_STARTED, Type.CALL_FINISHED)


class Recording:
    """The parent's results after the fork, by what was asked. The same thing asked twice gets them in order."""

    def __init__(self, log: SessionLog) -> None:
        fork = log.read(log.state.forked)
        self.results: dict[int, Event] = {}  # By their call.
        self._calls: dict[bytes, list[int]] = defaultdict(list)
        self._used = {e.data.get("recorded") for e in log.between(fork.seq, log.state.seq, {Type.CALL_FINISHED})}
        asked: dict[int, Event] = {}
        models: dict[int, str] = {}
        for event in log.reader.read(fork.data["parent"], fork.seq, None, CALLS):
            data = event.data
            if event.type == Type.CALL_REQUESTED:
                asked[event.seq] = event
            elif event.type == Type.CALL_STARTED:
                models.setdefault(data["call"], data.get("model", ""))
            elif not is_erased(event) and (data["status"] == "ok" or ("attempt" in data and data["kind"] == "tool")):
                self.results[data["call"]] = event
                request = asked.get(data["call"]) or log.read(data["call"])
                if data["kind"] == "tool" or (data["kind"] == "model" and request.content["hash"]):
                    model = models.get(data["call"]) or data.get("model") or first_model(log, request)
                    self._calls[likeness(request, model)].append(data["call"])

    def find(self, request: Event, model: str) -> Event | None:
        for call in self._calls.get(likeness(request, model), ()):
            if self.results[call].seq not in self._used:
                return self.results[call]
        return None

    def use(self, seq: int) -> None:
        self._used.add(seq)


def first_model(log: SessionLog, request: Event) -> str:
    """The model that a call was sent to before the fork, if it was."""
    started = log.between(request.seq, log.state.forked, {Type.CALL_STARTED})
    return str(next((e.data.get("model", "") for e in started if e.data["call"] == request.seq), ""))


def likeness(request: Event, model: str) -> bytes:
    if request.data["kind"] in MODEL_KINDS:
        return f"{model} {(request.content or {}).get('hash')}".encode()
    return canonical([request.data["name"], request.content["args"]])


def inherit(log: SessionLog, fork: Event, recording: Callable[[], Recording]) -> None:
    """Settle the calls that were open at the fork. An attempt of the parent's is never closed or made again."""
    content: dict[str, Any] = fork.content or {}
    for call in list(log.state.calls.values()):
        if call.seq == fork.data.get("call"):
            log.finish(call, "ok", {"value": content["value"]}, fork.seq, rehearsed=True)
        elif call.kind != "tool" and not (call.kind == "own" and isinstance(call.caller, int) and call.caller):
            log.finish(call, "superseded", {"error": "The session was forked."}, fork.seq)
        elif has_acted(call):
            result = recording().results.get(call.seq)
            if result:
                log.finish_like(call, result, fork.seq, recorded=result.seq)
            elif (tool := log.index.tools.get(call.name)) and tool.transaction and not log.state.rehearsal:
                if call.started:  # It goes on here too. The key lets only one of the two commit.
                    lost: Data = {"call": call.seq, "outcome": "in_doubt", "reason": "interrupted"}
                    log.log(Type.CALL_LOST, fork.seq, lost, {"error": "The session was forked."})
            else:
                why = "The session that this was forked from made the call, and its outcome is unknown here."
                log.finish(call, "unknown", {"error": why}, fork.seq)


def has_acted(call: OpenCall) -> bool:
    return call.effect != "read" and (call.attempt > 0 or call.served)
