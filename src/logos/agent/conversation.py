"""The agent's loop: ask the model, propose its calls, show it their results, until it answers."""

from typing import Any, Final

from msgspec import Struct, field

from logos.agent import loops, rejections, transcript
from logos.agent.transcript import Lens
from logos.agent.window import Window
from logos.events.data import Requested, Status, extended
from logos.events.event import Event, Type
from logos.events.values import clip, encode
from logos.kernel import effects, gate, waits
from logos.kernel.session_log import Consulted, SessionLog

MAX_PARALLEL_CALLS: Final = 1000
WHOLE: Final = Lens()


class Conversation(Struct, omit_defaults=True):
    """Numbers are seqs, and 0 is none."""

    first: int = 0  # The opening message.
    unread: int = 0  # The last message, if the model has not seen it.
    turn: int = 0  # The message that began the turn in progress.
    last: int = 0  # The last thing that the model has to respond to.
    request: int = 0  # The last request, which the next can extend.
    reply: int = 0  # A reply that has not been acted on.
    review: int = 0  # The gate's conclusion on that reply.
    pending: int = 0  # How many of the model's and its tools' calls are open.
    unreviewed: list[int] = []
    unreleased: list[int] = []  # Results that a flow or an outside caller gets once their checks have passed them.
    steps: list[list[int]] = []  # The results of the last few steps.
    repeats: int = 0
    hidden: list[list[int]] = []
    ended: int = 0  # How the last turn ended.
    made: int = 0  # How many calls the model has made. They are numbered, so that a fork gives them the same ids.
    urgent: int = 0  # A message with a priority, which the model has not seen.
    heard: int = 0  # The last outside event that the model waited for.
    mute: bool = False  # The agent has no model.
    rewound: int = 0  # An undo that the model has not been told about.
    accepted: int = 0  # The last request that the model answered, and
    suspects: list[int] = []  # what has been left out since, because it refused one.
    window: Window = field(default_factory=Window)

    def fold(self, event: Event) -> None:
        type, data = event.type, event.data
        if "caller" in data:
            if "checked" in data:
                self.unreleased.append(event.seq)
            elif type == Type.MESSAGE_RECEIVED:
                self.first = self.first or event.seq
            return
        self.window.fold(event)
        if type == Type.CALL_REQUESTED:
            if data["kind"] == "model":
                self.turn = self.turn or self.unread
                self.request = event.seq
                self.unread = self.reply = self.review = self.rewound = self.urgent = 0
                self.unreviewed, self.repeats = [], data.get("repeats", 0)
                self.steps = [*self.steps[1 - loops.MEMORY :], []]
                self.pending += 1
            elif data["kind"] == "tool":
                self.reply, self.made = 0, self.made + 1
                self.pending += 1
        elif type == Type.CALL_FINISHED:
            if data["kind"] == "model":
                self.reply, self.last = 0 if data["status"] == "superseded" else event.seq, event.seq
                self.pending -= 1
                if data["status"] == "ok":
                    self.accepted, self.suspects = data["call"], []
            elif data["kind"] == "tool":
                self.last, self.heard = event.seq, data.get("event", self.heard)
                self.pending -= 1
                self.steps[-1].append(event.seq)
                if data["status"] == "ok":
                    self.unreviewed.append(event.seq)
        elif type in (Type.MESSAGE_RECEIVED, Type.TURN_RESUMED):
            self.first = self.first or event.seq
            self.unread = 0 if self.mute else event.seq
            self.urgent = self.unread if data.get("priority") else self.urgent
        elif type == Type.FLOW_REQUESTED:
            self.first = self.first or event.seq
        elif type == Type.CONTEXT_EXCLUDED and "rejected" in data:
            self.reply, self.suspects = 0, [*self.suspects, data["of"]]
        elif type == Type.GATE_REVIEWED:
            if data["of"] == self.reply:
                self.review = self.last = event.seq
            else:
                (self.unreleased if data["of"] in self.unreleased else self.unreviewed).remove(data["of"])
        elif type in (Type.AGENT_SET, Type.SESSION_ERASED, Type.CONTEXT_PAGED):
            self.request = 0
            if type == Type.AGENT_SET:
                self.mute = "mute" in data
        elif type in (Type.CANCEL_REQUESTED, Type.UNDO_REQUESTED):
            self.turn, self.unread = self.turn or self.unread, 0
        elif type in (Type.TURN_ENDED, Type.UNDO_FINISHED):
            self.turn = self.reply = self.review = self.repeats = 0
            self.ended, self.steps, self.suspects = event.seq, [], []
            if type == Type.UNDO_FINISHED or data["status"] == "cancelled":
                self.unreleased = []
            if "unasked" in data:  # The message could not be put to the model, and must not be tried for ever.
                self.unread = 0
            if type == Type.UNDO_FINISHED:
                self.hidden.append([data["to"] + 1, data["through"]])
                self.request, self.rewound = 0, event.seq

    def advance(self, log: SessionLog) -> None:
        state = log.state
        for seq in () if state.cancel or state.undo else self.unreleased[:]:
            gate.review(log, seq, log.index.checks_after(log.read(seq).data["name"]))
        if self.pending or state.undo or self.window.asking:
            return None
        if state.cancel:
            if state.calls or state.children:
                return None
            for wait in list(state.waits.values()):
                waits.close(log, wait, "withdrawn", state.cancel)
            return self._end(log, "cancelled", state.cancel)
        is_sent_back = self.review and log.read(self.review).data["action"] == "revise"
        if self.reply and not is_sent_back and not self.window.may_shrink:
            return self._act(log, log.read(self.reply))
        if (self.turn or self.unread) and self._results_reviewed(log) and log.may_ask():
            self._ask(log)
        return None

    def _act(self, log: SessionLog, reply: Event) -> None:
        calls = reply.content.get("calls", ())
        if "rejected" in reply.data and rejections.leave_out(
            log, reply, self.accepted, self.ended, self.window.excluded
        ):
            return
        if not (calls or self.review or log.may_answer(reply)):
            pass
        elif reply.data["status"] != "ok":
            rejections.put_back(log, reply, self.suspects)
            self._end(log, "failed", reply.seq, reply.content["error"])
        elif len(calls) > MAX_PARALLEL_CALLS:
            error = f"The model asked for {len(calls)} calls at once; the limit is {MAX_PARALLEL_CALLS}."
            self._end(log, "failed", reply.seq, error)
        elif calls:
            for made in calls:
                log.propose(made["name"], reply.seq, {"args": made.get("args", {})}, number=self.made + 1)
                if self.window.layout and (call := log.state.calls.get(log.state.seq)) and call.effect == "write":
                    from logos.agent import paging

                    paging.query_repeat(log, self.window, call, self.hidden)
        elif self.review and (review := log.read(self.review)).data["action"] == "deny":
            self._end(log, "failed", review.seq, f"The answer was not accepted. {review.content['why']}")
        elif self.review or not is_under_review(log, reply.seq, log.index.answer_checks):
            self._end(log, "done", self.review or reply.seq, answer=reply.seq)

    def _results_reviewed(self, log: SessionLog) -> bool:
        index = log.index
        if not index.checks and not log.state.gates:
            return True
        held = [is_under_review(log, seq, index.checks_after(log.read(seq).data["name"])) for seq in self.unreviewed[:]]
        return not any(held)

    def _ask(self, log: SessionLog) -> None:
        index, data = log.index, Requested()
        cause, window = self.unread or self.last, self.window
        limit = index.settings.limits.repeats
        if limit and not self.unread and self.steps and self.steps[-1] and loops.repeats(log, self.steps):
            data["repeats"] = self.repeats + 1
            if data["repeats"] >= limit:
                error = f"Stopped a loop: the model repeated the same calls, with the same results, {limit} times."
                return self._end(log, "failed", cause, error)
            if data["repeats"] == limit // 2 and not window.answers:  # With answers, it has been here before.
                warning = "You are repeating the same calls and getting the same results. Try another way, or answer."
                log.log(Type.MESSAGE_ADDED, cause, {}, {"text": warning})
        if self.rewound and not window.answers:
            log.consult(Type.MESSAGE_ADDED, self.rewound, lambda: what_stands(log, log.read(self.rewound)))
        if window.is_plain(index) and self._ask_whole(log, cause, data):
            return None
        from logos.agent.paging import Pager  # Only now, so that a session that fits pays nothing.

        if error := Pager(log, window, self.hidden, self.turn or self.unread, self.request, cause).request(data):
            self._end(log, "failed", cause, error, unasked=True)
        return None

    def _ask_whole(self, log: SessionLog, cause: int, data: Requested) -> bool:
        """Ask with the whole conversation as it is, if that fits and no result needs a preview."""
        index = log.index
        if self.request:
            digest, chars = log.read(self.request).content["hash"], self.window.chars
            added, data = transcript.messages(log, self.request, log.state.seq, WHOLE), data | {"base": self.request}
        else:
            digest, chars = transcript.seed(index.request)
            added = transcript.opening(index) + transcript.messages(log, 1, log.state.seq, Lens(self.hidden))
        digest, more = transcript.extend(digest, added)
        is_large = 0 < index.window < more and any(m.role == "tool" and len(m.text) > index.window for m in added)
        if is_large or chars + more > self.window.ceiling(index):
            return False
        call = log.request("model", "model", cause, {"hash": digest}, **Requested(chars=chars + more) | data)
        log.added = {call.seq: added} if "base" in data else {}
        return True

    def _end(self, log: SessionLog, status: Status, cause: int, error: str = "", **data: Any) -> None:
        began = self.turn
        ended = log.log(Type.TURN_ENDED, cause, extended({"status": status}, data), {"error": error} if error else None)
        if began and log.index.settings.context.memory:
            from logos.agent import episodes

            episodes.keep(log, began, ended)
        if status != "done" and began and log.index.settings.on_failure == "undo":
            log.log(Type.UNDO_REQUESTED, ended.seq, {"to": began - 1})


def is_under_review(log: SessionLog, of: int, checks: list[Any]) -> bool:
    """Put a result or an answer before its checks. A review that has begun is finished even if they are gone."""
    gathered = log.state.gates.get(of)
    if checks or (
        gathered and (gathered.verdicts or gathered.wait or gathered.closed or gathered.reports.keys() - {"own:sync"})
    ):
        gate.review(log, of, checks)
        return True
    return False


def what_stands(log: SessionLog, finished: Event) -> Consulted | None:
    """An undo takes effects out of the conversation, so the model has to hear of those that it could not reverse."""
    report = effects.report(log, effects.recount(log, finished))
    lines = [
        f"- {effect['tool']}({clip(encode(effect['args']).decode(), 300)}) {state}"
        for group, state in (
            ("irreversible", "stands"),
            ("failed", "stands"),
            ("unknown", "may have happened"),
        )
        for effect in report[group][:50]
    ]
    text = "\n".join(["Earlier work was undone and taken out of this conversation, except that:", *lines])
    return ({}, {"text": text}) if lines else None
