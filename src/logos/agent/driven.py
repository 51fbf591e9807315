"""Turns that the user's own code drives. Each run of that code is an attempt at one call, of the kind `driver`.

So it holds the session while it runs, stops on a cancel, and is run again after a crash, as any call is.
"""

from msgspec import Struct

from logos.events.data import Data
from logos.events.event import Event, Type
from logos.kernel.session_log import SessionLog


class Driven(Struct, omit_defaults=True):
    """Numbers are seqs. A turn goes by the event that opened it, which is the `caller` of all its calls."""

    has_entry: bool = False  # Each message opens a turn.
    queue: list[int] = []
    turn: int = 0
    last: int = 0
    result: int = 0  # The driver's, until the turn's other calls have ended too.
    blocks: bool = False  # The driver sits through waits.

    def fold(self, event: Event) -> None:
        type, data = event.type, event.data
        if type == Type.CALL_REQUESTED:
            if data["kind"] == "driver":
                self.turn = self.last = data["caller"]
                self.queue = [turn for turn in self.queue if turn != self.turn]
        elif type == Type.CALL_FINISHED:
            if data["kind"] == "driver" and data["status"] != "superseded":
                self.result = event.seq
        elif type == Type.AGENT_SET:
            self.has_entry = "entry" in data
        elif type == Type.TURN_STARTED or (type == Type.MESSAGE_RECEIVED and self.has_entry and "caller" not in data):
            self.queue.append(event.seq)
            self.blocks = "blocks" in data
        elif type == Type.TURN_RESUMED:
            self.turn, self.blocks = self.last, "blocks" in data
        elif type in (Type.CANCEL_REQUESTED, Type.UNDO_REQUESTED):
            self.queue = []
        elif type in (Type.TURN_ENDED, Type.UNDO_FINISHED):
            self.turn = self.result = 0

    @property
    def is_busy(self) -> bool:
        return bool(self.turn or self.queue)

    def advance(self, log: SessionLog) -> None:
        state = log.state
        if state.stop or state.driver:
            return
        if not self.result:
            turn = self.turn or self.queue[0]
            log.request("driver", state.agent, turn, caller=turn, follows=turn)
        elif not (state.children or state.waits or any(call.caller == self.turn for call in state.calls.values())):
            self._end(log, log.read(self.result), self.turn)

    def _end(self, log: SessionLog, result: Event, turn: int) -> None:
        if result.data["status"] == "ok":
            log.log(Type.TURN_ENDED, result.seq, {"status": "done", "turn": turn, "answer": result.seq})
            return
        data: Data = {"status": "failed", "turn": turn}
        ended = log.log(Type.TURN_ENDED, result.seq, data, {"error": result.content["error"]})
        if log.index.settings.on_failure == "undo" and "keep" not in result.content:
            log.log(Type.UNDO_REQUESTED, ended.seq, {"to": turn - 1})
