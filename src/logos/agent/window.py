"""L1: what the window knows of itself, folded from the log. `logos.agent.paging` decides by it."""

from typing import Final

from msgspec import Struct

from logos.events.event import Event, Type
from logos.events.values import CHARS_PER_TOKEN
from logos.kernel.agent_index import AgentIndex

FULL: Final = 0.9  # Of the window, since sizes are estimates.
UNBOUNDED: Final = 2**40
SHRINK: Final = 0.7
MAX_OVERFLOWS: Final = 4
HEARD, KNOWN = 20, 200


class Window(Struct, omit_defaults=True):
    """Numbers are seqs, or sizes in characters."""

    layout: int = 0
    stale: str = ""  # Why the layout no longer holds.
    pins: list[int] = []
    excluded: list[int] = []
    restored: list[int] = []
    wanted: list[str] = []  # Tools that the model has asked to load.
    goal: int = 0
    question: int = 0  # The last message.
    heard: list[int] = []  # The messages since the last request.
    asking: int = 0  # The open call that the next request waits for, and
    need: str = ""  # what for.
    answers: dict[str, int] = {}  # The results of such calls, by need. 0 is one that has been used.
    shown: list[list[int]] = []  # Passages, and
    known: list[str] = []  # memories, that have been brought in since the last eviction.
    forgot: bool = False  # An eviction has taken the memories with it.
    request: int = 0  # The last request, and
    chars: int = 0  # its size.
    extra: int = 0  # How much more than that the model counted.
    cap: int = 0  # What a provider turned out to take.
    overflows: int = 0
    flagged: int = 0  # The last request whose reply was sent back for repeating an effect.
    erased: int = 0  # The last erasure.

    def fold(self, event: Event) -> None:
        type, data = event.type, event.data
        if type == Type.CALL_REQUESTED:
            if data["kind"] == "model":
                self.flagged *= self.flagged == self.request
                self.request, self.chars = event.seq, data.get("chars", 0)
                self.heard, self.answers, self.forgot = [], {}, False
            elif "need" in data:
                self.asking, self.need = event.seq, data["need"]
        elif type == Type.CALL_FINISHED:
            self._finished(event)
        elif type == Type.CALL_STARTED:
            pass
        elif type == Type.MESSAGE_RECEIVED:
            self.goal, self.question = self.goal or event.seq, event.seq
            self.heard = [*self.heard[1 - HEARD :], event.seq]
        elif type == Type.TURN_ENDED:
            self.answers, self.overflows = {}, 0
            self.cap *= data["status"] != "failed"
        elif type == Type.AGENT_SET:
            self.cap = self.extra = 0
            self.stale = self.stale or "agent" * bool(self.layout)
        elif type == Type.SESSION_ERASED:
            self.stale, self.erased = self.stale or "erase" * bool(self.layout), event.seq
            self.answers, self.known = {}, []
        elif type == Type.UNDO_FINISHED:
            to = data["to"]
            self.goal, self.question = self.goal * (self.goal <= to), self.question * (self.question <= to)
            self.pins, self.heard = ([seq for seq in seqs if seq <= to] for seqs in (self.pins, self.heard))
            self.answers, self.shown, self.known, self.restored = {}, [], [], []
            self.stale = self.stale or "undo" * bool(self.layout)
        elif type == Type.SESSION_FORKED:
            self.answers = {}
        elif type.startswith("context."):
            self._moved(event)

    def _finished(self, event: Event) -> None:
        data = event.data
        if data["call"] == self.asking:
            self.asking = 0
            if data["status"] != "superseded":
                self.answers[self.need] = event.seq
        elif data["kind"] != "model":
            if "loaded" in data:
                self.wanted, self.stale = self.wanted + data["loaded"], self.stale or "tools"
            elif data["status"] == "repeat":
                self.flagged = self.request
        elif data["status"] == "overflow":
            self.overflows, self.cap = self.overflows + 1, max(1, int(SHRINK * self.chars))
        elif (usage := data.get("usage")) and "estimated" not in usage:
            self.overflows = 0
            self.extra = min(max(0, CHARS_PER_TOKEN * usage["input"] - self.chars), 2 * self.chars)
        else:
            self.overflows = 0

    def _moved(self, event: Event) -> None:
        type, data = event.type, event.data
        if type == Type.CONTEXT_PAGED:
            if "before" in data:
                self.shown, self.known, self.forgot = [], [], True
                self.answers["evict"] = self.answers["ahead"] = 0
            self.layout, self.stale, self.restored, self.wanted = event.seq, "", [], []
        elif type == Type.CONTEXT_RECALLED:
            self.shown, self.answers["ahead"] = (self.shown + data["passages"])[-KNOWN:], 0
        elif type == Type.CONTEXT_REMEMBERED:
            self.known, self.answers["memory"] = (self.known + data["memories"])[-KNOWN:], 0
        else:
            seq, self.stale = data["of"], type.removeprefix("context.")
            is_pinned = seq in self.pins
            for seqs in (self.pins, self.excluded, self.restored):
                if seq in seqs:
                    seqs.remove(seq)
            if type != Type.CONTEXT_RESTORED or not is_pinned:
                {"pinned": self.pins, "excluded": self.excluded, "restored": self.restored}[self.stale].append(seq)

    def budget(self, index: AgentIndex) -> int:
        return min(CHARS_PER_TOKEN * index.window or UNBOUNDED, self.cap or UNBOUNDED)

    def ceiling(self, index: AgentIndex) -> int:
        """The size past which a request is paged. It is lower where the model counts more tokens than we do."""
        budget = CHARS_PER_TOKEN * index.window
        return int(FULL * min(max(budget - self.extra, budget // 2) or UNBOUNDED, self.cap or UNBOUNDED))

    def is_plain(self, index: AgentIndex) -> bool:
        """Whether a request is simply the whole conversation, so long as that fits."""
        return not (self.layout or self.stale or index.settings.context.memory or self.has_many_tools(index))

    def has_many_tools(self, index: AgentIndex) -> bool:
        count = len(index.request.tools)
        return count > index.settings.context.tools or (count > 1 and self.budget(index) < 2 * index.request_chars)

    @property
    def may_shrink(self) -> bool:
        """Whether the last request was too large, and a smaller one is worth a try."""
        return 0 < self.overflows <= MAX_OVERFLOWS
