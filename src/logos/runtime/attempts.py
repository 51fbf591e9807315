"""Attempts in flight: sent after their commit, watched until they end, and closed when nothing is heard."""

from collections.abc import Callable
from typing import Any, Final, Unpack, cast

from logos.events.data import CallStatus, Ended, Loss
from logos.events.spec import TOOL_SECONDS, ModelSpec
from logos.kernel import calls
from logos.kernel.state import MODEL_KINDS, OpenCall
from logos.runtime.executors import Executors
from logos.session import Session
from logos.store.base import lease_seconds
from logos.tools.frames import CallAborted, CallRequest, Delta, Frame, Result
from logos.tools.receipts import ReceiptStatus, site_of

LOOK_SECONDS: Final = 1.0  # Between looks at the receipt of an attempt that has been silent.
QUEUE_SECONDS: Final = 30.0  # An attempt not begun by then may have been lost on the way.
GRACE_SECONDS: Final = 1.5  # Between asking an attempt to stop and killing its process group.
REPLIES: Final = (Result, Delta, CallAborted)
RESTARTED: Final = "The runtime was restarted during the call."


class Attempt:
    heard = 0.0  # When it last streamed.
    lost: CallAborted | None = None  # No result will come over the bus.
    stopping = ""  # cancelled or timeout
    kill_at = 0.0

    def __init__(self, session: Session, call: OpenCall, now: float) -> None:
        self.id = f"{session.state.id}-{call.started}"
        self.session, self.call, self.sent = session, call, now
        self.started, self.receipt = call.started, call.receipt
        self.function = function = session.function(call)
        self.timeout = function.timeout if function else TOOL_SECONDS
        self.plugin = session.index.plugins.get(function.plugin) if function else None
        self.look_at = now + min(LOOK_SECONDS, self.timeout) if call.receipt else 0.0
        self.streamed: list[str] = []


class Attempts:
    def __init__(
        self,
        executors: Executors,
        clock: Callable[[], float],
        ended: Callable[[Session, str], None],
        preview: Callable[[Session, OpenCall, str], None],
        guard: Callable[[str, Callable[[str], None]], None],
    ) -> None:
        self._guard, self._patience = guard, lease_seconds()
        self._executors, self._clock, self._ended, self._preview = executors, clock, ended, preview
        self.open: dict[str, Attempt] = {}

    def send(self, session: Session, call: OpenCall) -> None:
        attempt = Attempt(session, call, self._clock())
        self.open[attempt.id] = attempt
        self._send(attempt, whole=False)

    def _forget(self, attempt: Attempt) -> None:
        self._executors.forget(attempt.id, attempt.receipt)
        del self.open[attempt.id]

    def _send(self, attempt: Attempt, whole: bool) -> None:
        session, call, function, plugin = attempt.session, attempt.call, attempt.function, attempt.plugin
        assert function and plugin, "the kernel starts only what the agent has"
        name = function.original or function.name
        key, time, number = session.identify(call)
        request = CallRequest(attempt.id, call.kind, name, key, session.name, time, number, vars=session.vars)
        if call.kind in MODEL_KINDS and not call.caller:
            warm = self._executors.is_warm(plugin, function) and not whole
            request.hash = session.read(call.seq).content["hash"] if call.kind == "model" else ""
            if warm and (extension := session.additions(call.seq)):
                request.base, request.messages = extension
            else:
                request.request, request.messages = session.context(call.seq)
        else:
            request.args, request.extras = session.arguments(call)
            request.receipt, request.effect = call.receipt, call.effect
        self._executors.submit(plugin, function, request)

    def adopt(self, session: Session, call: OpenCall) -> None:
        """Take over an attempt that an earlier owner started."""
        attempt = Attempt(session, call, self._clock())
        self.open[attempt.id] = attempt
        self.receive(CallAborted(attempt.id))

    def review(self, session: Session) -> None:
        """Stop watching those that an input has ended."""
        for attempt in [a for a in self.open.values() if a.session is session and a.call.started != a.started]:
            self._forget(attempt)

    def stop(self, session: Session, call: OpenCall) -> None:
        attempt = self.open.get(f"{session.state.id}-{call.started}")
        if attempt and not attempt.stopping:
            attempt.stopping = "cancelled"
            self._look(attempt)

    def interrupt(self, session: Session, call: OpenCall) -> None:
        """Ask an attempt to stop, and leave its call open."""
        self._executors.cancel(f"{session.state.id}-{call.started}")

    def drop(self, session: Session) -> None:
        """Stop watching a session that is no longer ours. Its next owner closes its receipts."""
        for attempt in [attempt for attempt in reversed(self.open.values()) if attempt.session is session]:
            if not attempt.call.receipt:
                self._executors.cancel(attempt.id)
            self._forget(attempt)

    def receive(self, frame: Frame) -> None:
        if isinstance(frame, REPLIES) and (attempt := self.open.get(frame.id)):
            self._guard(attempt.session.name, lambda _: self._receive(attempt, frame))

    def _receive(self, attempt: Attempt, frame: Result | Delta | CallAborted) -> None:
        if isinstance(frame, Delta):
            attempt.heard = self._clock()
            if frame.text:
                attempt.streamed.append(frame.text)
                if attempt.call.receipt:  # Of a tool's progress, only the latest is of use.
                    del attempt.streamed[:-20]
                self._preview(attempt.session, attempt.call, frame.text)
        elif isinstance(frame, CallAborted):
            attempt.lost = frame
            self._look(attempt)
        elif frame.status == "miss":
            self._send(attempt, whole=True)
            self._executors.flush()
        else:
            self._result(attempt, frame)

    def tick(self) -> None:
        now = self._clock()
        for attempt in [attempt for attempt in self.open.values() if attempt.look_at <= now]:
            if attempt.id in self.open:
                self._guard(attempt.session.name, lambda _: self._look(attempt))  # noqa: B023

    def _look(self, attempt: Attempt) -> None:
        now, lost = self._clock(), attempt.lost
        if not attempt.call.receipt:
            return self._look_at_model(attempt, now)
        overdue = now - attempt.sent > QUEUE_SECONDS * attempt.call.attempt
        shared = bool(attempt.function and attempt.function.shared)
        force = 0 < attempt.kill_at <= now
        doom = bool(attempt.stopping) and (force or not shared)
        found = self._executors.inspect(attempt.call.receipt, void=bool(lost or attempt.stopping or overdue), doom=doom)
        attempt.look_at = now if lost or attempt.stopping else now + min(LOOK_SECONDS, attempt.timeout)
        if site_of(attempt.receipt):
            self._keep_in_touch(attempt, found)
        if found.result:
            self._result(attempt, found.result)
        elif found.state == "never_ran":
            self._executors.cancel(attempt.id)
            why = lost.unavailable if lost else ""
            self._end(attempt, "unavailable" if why else "never_ran", {"error": why} if why else {})
        elif found.state == "in_doubt":
            self._cut_off(attempt, found.saved)
        elif found.state == "running" and attempt.stopping:
            if not attempt.kill_at:
                attempt.kill_at = now + GRACE_SECONDS
                self._executors.cancel(attempt.id)
            if found.group or site_of(attempt.receipt):
                self._executors.kill(attempt.receipt, found.group, force) if doom else None
            elif force or (attempt.stopping == "timeout" and not self._executors.can_cancel(attempt.id)):
                self._overdue(attempt, force)
        elif found.since is not None:
            attempt.look_at = min(attempt.look_at, found.since + attempt.timeout)
            if now >= found.since + attempt.timeout:
                attempt.stopping = "timeout"
                self._look(attempt)
        return None

    def _overdue(self, attempt: Attempt, has_had_grace: bool) -> None:
        """An attempt in the caller's process cannot be killed. It is in doubt for as long as it goes on."""
        session, call = attempt.session, attempt.call
        if call.effect == "write" or (has_had_grace and call.effect != "read"):
            session.now = self._clock()
            what = f"timed out after {attempt.timeout:g} seconds" if attempt.stopping == "timeout" else "was cancelled"
            if calls.doubt_while_running(session, call, f"{call.name} {what}, but is still running."):
                self._ended(session, "")

    def _keep_in_touch(self, attempt: Attempt, found: ReceiptStatus) -> None:
        session, call = attempt.session, attempt.call
        session.now = self._clock()
        if found.state != "unknown":
            is_news = calls.reach(session, call)
        else:
            attempt.look_at = 0.0
            is_news = found.silence > self._patience and calls.lose_touch(session, call, site_of(attempt.receipt))
        if is_news:
            self._ended(session, "")

    def _look_at_model(self, attempt: Attempt, now: float) -> None:
        """A model call has no effect and so no receipt: when in doubt, it is simply made again."""
        model, lost = attempt.function, attempt.lost
        if lost and lost.unavailable:
            return self._end(attempt, "unavailable", {"error": lost.unavailable})
        if not (lost or attempt.stopping) and isinstance(model, ModelSpec) and attempt.plugin:
            if not self._executors.is_warm(attempt.plugin, model):
                attempt.sent = now  # Starting its process has a limit of its own.
            quiet = model.progress if attempt.heard else model.first_token
            if quiet and now - (attempt.heard or attempt.sent) > quiet:
                silence = "stalled for" if attempt.heard else "sent no first token in"
                self._executors.cancel(attempt.id)
                attempt.stopping = "timeout"
                return self._cut_off(attempt, {}, f"{model.name} {silence} {quiet:g} seconds.")
            if now - attempt.sent <= model.timeout:
                limits = filter(None, (model.progress, model.first_token, model.timeout))
                attempt.look_at = now + min(LOOK_SECONDS, *(limit / 20 for limit in limits))
                return None
            attempt.stopping = "timeout"
        self._executors.cancel(attempt.id)
        return self._cut_off(attempt, {})

    def _cut_off(self, attempt: Attempt, content: dict[str, Any], error: str = "") -> None:
        crash = attempt.lost.crash if attempt.lost else ""
        reason = attempt.stopping or ("crashed" if crash else "interrupted")
        name = attempt.call.model or attempt.call.name
        stories = {
            "timeout": f"{name} timed out after {attempt.timeout:g} seconds.",
            "cancelled": "It was cancelled.",
        }
        error = error or stories.get(reason) or crash or RESTARTED
        data: Ended = {"reason": reason}
        data |= {"seconds": round(self._clock() - attempt.sent, 3)} if reason == "timeout" else {}
        self._end(attempt, "in_doubt", {**content, "error": error}, **data)

    def _result(self, attempt: Attempt, result: Result) -> None:
        if result.status == "in_doubt" and result.reason and not attempt.stopping:
            self._end(attempt, "in_doubt", result.content, reason=result.reason)
        elif result.status == "in_doubt":
            if result.content.get("error"):
                attempt.lost = CallAborted(attempt.id, crash=result.content["error"])
            self._cut_off(attempt, result.content)
        else:
            data: Ended = {"seconds": result.seconds}
            data |= {"reason": result.reason} if result.reason else {}
            data |= {} if result.after is None else {"after": result.after}
            self._end(attempt, cast("CallStatus | Loss", result.status), result.content, **data)

    def _end(
        self, attempt: Attempt, status: CallStatus | Loss, content: dict[str, Any], /, **data: Unpack[Ended]
    ) -> None:
        session, receipt = attempt.session, attempt.call.receipt
        self._forget(attempt)
        if attempt.heard and status != "ok" and not receipt:
            content, data["streamed"] = {**content, "partial": "".join(attempt.streamed)}, True
        session.now = self._clock()
        calls.deliver(session, attempt.call, status, content, **data)
        self._ended(session, receipt)
