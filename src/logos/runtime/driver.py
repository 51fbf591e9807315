"""One run of a turn's code, on the engine's thread: answer it from the record, and log what it asks beyond that."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from logos.agent import transcript
from logos.events.data import CallKind, Data, extended
from logos.events.errors import Conflict, LogosError, Mismatch, UsageError, suggest
from logos.events.event import Event, Input, Type, is_erased
from logos.events.messages import RESULT_WITHHELD, Message, Offer
from logos.events.spec import DRIVER, ToolSpec
from logos.events.values import encode
from logos.kernel.agent_index import AgentIndex
from logos.kernel.state import OpenCall
from logos.runtime.assembly import refuse_near_misses
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.record import Record, Recorded, identity, spelled
from logos.runtime.results import visible_waits
from logos.runtime.tree import Tree
from logos.runtime.worker import Worker
from logos.session import Session
from logos.tools.bodies import ANY_ARGUMENTS, NO_LIMIT, Body, External, within
from logos.tools.call import Suspended
from logos.tools.failures import explain
from logos.tools.frames import Result
from logos.tools.functions import Tool
from logos.workflows.steps import review_of

REPLAY_SECONDS: Final = 2.0  # For parallel code to get to a recorded call, beyond what it took the first time.
GATHER_SECONDS: Final = 0.02  # Before suspending, so that calls which were made together are asked about together.
LOOK_SECONDS: Final = 0.25  # A child that another process drives commits without a word to us.
NEW_TURN: Final = "That turn is over. To add another to the session, name it, as in turn='2'."
CUT: Final = "It was interrupted."
PUT_BACK: Final = "Put the old code or input back and run it again, or cancel the session."


class Answer(NamedTuple):
    """`place` is the call's, for those that follow it. `raised` is what its function raised, as the log has it."""

    place: int
    result: Event
    withheld: str = ""
    raised: dict[str, Any] | None = None


@dataclass(eq=False)
class Ask:
    """One `step` or `call`. It `is_alone` unless it comes from a task or thread that may have siblings."""

    kind: CallKind
    name: str
    content: dict[str, Any]
    scope: int
    is_alone: bool
    body: Body
    declared: Sequence[Tool[..., Any] | Offer] = ()
    message: dict[str, Any] | None = None
    instructions: str = ""
    answer: Future[Answer] = field(default_factory=Future)
    made: Recorded | None = None
    has_begun: bool = False
    approval: bool = False

    @property
    def prompt(self) -> str:
        return str(self.message["text"]) if self.message else ""


class Driver:
    """Without an `attempt`, it only replays."""

    def __init__(self, worker: Worker, loaded: LoadedAgent, session: Session, turn: int, attempt: str = "") -> None:
        self._worker, self._loaded, self.session, self.turn, self.attempt = worker, loaded, session, turn, attempt
        self.loop, self.vars, self.opening = asyncio.get_running_loop(), session.vars, session.read(turn).content
        self.record = Record(session, turn)
        self.tools = {tool.name: tool for tool in loaded.config.supplied}
        self.failure: LogosError | None = None  # Whatever it asks for now raises this.
        self.suspension: Suspended | None = None
        self._pending: dict[int, Ask] = {}  # By their request.
        self._held: list[Ask] = []  # Not in the record, of which some has yet to be asked for.
        self._owed: set[Recorded] = set()  # Those that were suspended, and have not been asked for again.
        self._unheard: dict[Recorded, Ask] = {}  # Writes whose asker stopped waiting while they ran.
        self._said: dict[int, tuple[str, int]] = {0: ((self.opening or {}).get("text", ""), turn)}  # By scope, as are
        self._instructions = self.record.instructions  # these,
        self._heard: dict[tuple[int, bool], int] = {}  # and the last result, of a model or of anything.
        self._undeclared: list[Tool[..., Any] | Offer] = []  # A mistake in these is raised until the code stops.
        self._is_lenient = self._is_checkpointed = False
        self._timer: asyncio.TimerHandle | None = None

    def ask(self, ask: Ask) -> None:
        redact = self._loaded.secrets.redact
        ask.content, ask.message, ask.instructions = redact([ask.content, ask.message, ask.instructions])
        try:
            self._declare(ask)
        except UsageError as error:
            return ask.answer.set_exception(error)
        self._held.append(ask)
        return self._match()

    def skip(self, scope: int, keys: Sequence[str]) -> None:
        self._is_checkpointed = True
        self.record.skip(scope, keys)
        self._match()

    def _match(self) -> None:
        """Each claim may be the last that the others were held for."""
        count = None
        while count != len(self._held):
            count, held, self._held = len(self._held), self._held, []
            self._held = [ask for ask in held if not self._place(ask)]
        self._watch()

    def _place(self, ask: Ask) -> bool:
        """False if it has to wait for the rest of the record to be asked for."""
        like, place = identity(ask.kind, ask.name, ask.content, ask.prompt), ask.content.get("place", "")
        is_lenient = ask.is_alone or self._is_lenient or "key" in ask.content
        made = ask.made = self.record.claim(ask.scope, like, place, is_lenient)
        if self.failure or (self._owed and made not in self._owed):
            ask.answer.set_exception(self.failure or self.suspension)
            self._release(ask)
        elif made and not (made.is_void and self.attempt):
            self._join(ask, made)
        elif self.record.missing(ask.scope) and not made:
            return False
        elif self.attempt:
            self._apply(lambda session: self._request(session, ask))
        else:
            self._fail(self._mismatch(ask), ask)
        return True

    def _join(self, ask: Ask, made: Recorded) -> None:
        self._owed.discard(made)
        self._unheard.pop(made, None)
        for parent in () if self._owed else self._pending.values():
            parent.body.is_suspended = False
        if ask.message:
            self._said[ask.scope] = ask.prompt, made.request.data["said"]
        self._pending[made.request.seq] = ask
        if self._deliver(made):
            pass
        elif self.attempt:
            self._give(Type.CALL_RESUMED, made)
        else:
            self._fail(Mismatch(f"{self.session.name} has no result for {ask.name} yet.", at_end=True))

    def _apply(self, action: Callable[[Session], object]) -> None:
        def apply(session: Session) -> None:
            if session is self.session and not self.failure:
                action(session)

        self._worker.apply(self.session.name, apply)

    def _give(self, type: str, made: Recorded) -> None:
        self._apply(lambda session: session.accept(Input(type, {"call": made.request.seq})))

    def _request(self, session: Session, ask: Ask) -> None:
        if ask.answer.done():
            return None
        if ask.kind == "tool" and ask.name not in session.index.tools:
            names = (offer.name for offer in session.index.request.tools)
            return ask.answer.set_exception(
                UsageError(f"There is no tool named {ask.name!r}. {suggest(ask.name, names)}")
            )
        about: Data = extended({"caller": self.turn}, {"within": ask.scope or False})
        if ask.instructions and self._instructions.get(ask.scope) != ask.instructions:
            self._instructions[ask.scope] = ask.instructions
            session.accept(Input(Type.MESSAGE_ADDED, about.copy(), {"text": ask.instructions}))
        follows = (ask.kind == "tool" and self._heard.get((ask.scope, True))) or self._heard.get((ask.scope, False))
        data: Data = about | {"kind": ask.kind, "name": ask.name, "follows": follows or ask.scope or self.turn}
        if ask.message:
            if not (ask.prompt and self._said.get(ask.scope, ("", 0))[0] == ask.prompt):
                session.accept(Input(Type.MESSAGE_RECEIVED, about.copy(), ask.message))
                self._said[ask.scope], data["follows"] = (ask.prompt, session.state.seq), session.state.seq
            data["said"] = self._said[ask.scope][1]
        tool = session.index.tools[ask.name] if ask.kind == "tool" else None
        rewords = [one.request.seq for one in self._unheard if one.request.data["name"] == ask.name]
        more: dict[str, object] = {"again": ask.made.scope if ask.made else False, "model": ask.body.model or False}
        more |= {"approval": ask.approval, "checkpointed": self._is_checkpointed}
        more["rewords"] = (tool and tool.identity is None and rewords) or False
        seq = session.state.seq + 1
        session.accept(Input(Type.CALL_REQUESTED, extended(data, more), ask.content))
        ask.made = self.record.calls[seq] = Recorded(session.read(seq))
        self._pending[seq] = ask
        return None

    def _declare(self, ask: Ask) -> None:
        """Tools are logged as they are first seen. One that nothing describes is a write."""
        self._undeclared += ask.declared
        if not self._undeclared:
            return
        index, specs = self.session.index, dict[str, ToolSpec]()
        for one in self._undeclared:
            known = specs.get(one.name) or index.tools.get(one.name)
            if known and known.plugin != DRIVER:
                raise UsageError(f"Two tools are named {one.name}: yours, and one that the session has. Rename one.")
            if isinstance(one, Tool):
                self.tools[one.name], spec = one, replace(one.spec(), plugin=DRIVER)
                shown = known if known and isinstance(one, External) else spec
            else:
                default = ToolSpec(name=one.name, plugin=DRIVER, timeout=NO_LIMIT, schema=ANY_ARGUMENTS)
                spec = known if known and one.name in self.tools else default
                shown = known if known and not one.schema else replace(spec, description=one.description)
                shown = replace(shown, schema=one.schema or shown.schema)
            specs[one.name] = replace(spec, description=shown.description, schema=shown.schema)
        changed = [spec for name, spec in specs.items() if index.tools.get(name) != spec]
        if changed and self.attempt:
            refuse_near_misses(self._with(self.session, changed))
            self._apply(lambda session: session.adopt(self._loaded.index, self._with(session, changed).declared))
        self._undeclared = []

    def _with(self, session: Session, tools: list[ToolSpec]) -> AgentIndex:
        return self._loaded.index.declaring(encode([*session.index.plugins[DRIVER].manifest.tools, *tools]))

    def body_of(self, call: OpenCall) -> Body | None:
        """The function for an attempt that is about to be submitted."""
        if (ask := self._pending.get(call.seq)) is None:
            return None
        body, ask.has_begun = ask.body, True
        body.error, body.args = None, None if call.args else body.args  # A person may have changed them.
        body.function = body.function or self.tools.get(call.name)
        body.context.run(within.set, (self, call.again or call.seq))
        return body

    def committed(self, events: Sequence[Event]) -> None:
        for event in events:
            data = event.data
            if event.type == Type.TURN_SUSPENDED:
                self._suspend()
            elif event.type == Type.GATE_REVIEWED:
                for waiting in [ask.made for ask in self._pending.values() if ask.made]:
                    self._deliver(waiting)
            elif event.type in (Type.CALL_FINISHED, Type.CALL_LOST) and (made := self.record.calls.get(data["call"])):
                if (unheard := self._unheard.get(made)) and not unheard.answer.done():
                    unheard.answer.set_exception(asyncio.CancelledError())
                if event.type == Type.CALL_FINISHED:
                    self.record.calls.pop(data["call"]).result = event
                    self._deliver(made)
                elif data.get("reason") == "suspended" and (ask := self._pending.get(data["call"])):
                    self._cut_short(ask, made)
        self._watch()

    def _cut_short(self, ask: Ask, made: Recorded) -> None:
        if not ask.has_begun:  # It was the attempt of one who asked before.
            return self._give(Type.CALL_RESUMED, made)
        if ask.body.is_suspended:
            self._owed.add(made)
        self._release(ask)
        return ask.answer.set_exception(self.suspension if ask.body.is_suspended else ask.body.error or Conflict(CUT))

    def _deliver(self, made: Recorded) -> bool:
        """False if there is no result yet, or a check has yet to pass it."""
        if not ((result := made.result) and (ask := self._pending.get(made.request.seq))):
            return False
        review = review_of(self.session, result)
        if "checked" in result.data and not review:
            return False
        del self._pending[made.request.seq]
        if is_erased(result):
            self._fail(Conflict(f"The result of {ask.name} has been erased, so the turn cannot be run again."), ask)
            return True
        self._heard[ask.scope, False] = self._heard[ask.scope, ask.kind == "model"] = result.seq
        withheld = review and review.data["action"] != "allow" and f"{RESULT_WITHHELD} {review.content['why']}"
        raised = result.data["status"] != "ok" and (result.content.get("raised") or self._raised(result))
        ask.answer.set_result(Answer(made.scope, result, withheld or "", raised or None))
        return True

    def _raised(self, result: Event) -> dict[str, Any] | None:
        lost = self.session.read(result.cause or result.seq)
        return lost.content.get("raised") if lost.type == Type.CALL_LOST else None

    def _release(self, ask: Ask) -> None:
        if ask.made:
            self._pending.pop(ask.made.request.seq, None)
            self.record.release(ask.made)

    def abandon(self, ask: Ask) -> None:
        """Its asker has been cancelled. A write that has begun goes on, for whoever asks for the same."""
        made, was_answered = ask.made, ask.answer.done()
        if was_answered and ask.answer.exception():
            return
        self._held = [other for other in self._held if other is not ask]
        self._release(ask)
        call = self.session.state.calls.get(made.request.seq) if made and self.attempt else None
        if made and ask.has_begun and made.request.data.get("effect", "read") != "read":
            self._unheard[made] = ask
        if made and call:
            self._give(Type.CALL_ABANDONED, made)
            if call.started and call.effect == "read":
                self._worker.attempts.interrupt(self.session, call)
        if not (was_answered or (call and call.started and made in self._unheard)):
            ask.answer.set_exception(asyncio.CancelledError())

    def _watch(self) -> None:
        """Nothing says that code has nothing more to ask, so that is taken from its silence."""
        if self._timer:
            self._timer = self._timer.cancel()  # type: ignore[func-returns-value]
        is_waiting = self._pending and self.session.state.waits and not self.session.driven.blocks
        if self._held or is_waiting:
            scopes = {0, *(ask.scope for ask in (*self._held, *self._pending.values()))}
            missing = next(filter(None, map(self.record.missing, scopes)), None)
            seconds = REPLAY_SECONDS + self.record.pause_before(missing) if missing else GATHER_SECONDS
            self._timer = self.loop.call_later(seconds, self._look)

    def _look(self) -> None:
        def suspend(session: Session) -> None:
            if self._pending and not (session.fresh or session.is_moving) and Tree(self._worker.store, session).is_held:
                session.accept(Input(Type.TURN_SUSPENDED))

        if held := self._held[:]:
            self._is_lenient = True
            self._match()
            if self._held == held:
                self._fail(self._mismatch(held[0]))
        elif self.session.is_moving or not Tree(self._worker.store, self.session).is_held:
            self._timer = self.loop.call_later(LOOK_SECONDS, self._look) if self.session.state.waits else None
        else:
            self._apply(suspend)

    def _suspend(self) -> None:
        self.suspension = Suspended(self.session.name, visible_waits(Tree(self._worker.store, self.session)))
        scopes = {ask.scope for ask in self._pending.values()}
        for ask in list(self._pending.values()):
            assert ask.made
            if ask.made.scope in scopes:  # Its own function is waiting, and hears of it from there.
                ask.body.is_suspended = True
            else:
                self._owed.add(ask.made)
                self._release(ask)
                ask.answer.set_exception(self.suspension)

    def _mismatch(self, ask: Ask | None) -> Mismatch:
        missing = self.record.missing(ask.scope if ask else 0, ask.name if ask else "")
        now = f"now it asks for {spelled(ask.name, ask.content, ask.prompt)}" if ask else "now it ends without that"
        then = self.record.recount(missing) if missing else "the turn asked for nothing more"
        way = NEW_TURN if self.record.is_over and not self.session.driven.has_entry else PUT_BACK
        problem = f"The code of {self.session.name} no longer matches its log: {then}, and {now}."
        return Mismatch(f"{problem} {way}", missing.request.seq if missing else 0, at_end=not missing)

    def _fail(self, error: LogosError, *more: Ask) -> None:
        self.failure = self.failure or error
        asks, self._held, self._pending = [*more, *self._held, *self._pending.values(), *self._unheard.values()], [], {}
        for ask in (ask for ask in asks if not ask.answer.done()):
            ask.answer.set_exception(self.failure)

    def stop(self, error: LogosError) -> None:
        """The attempt is over, whatever its code is doing."""
        self.attempt = ""
        self._fail(error)
        self._watch()

    def end(self, error: BaseException | None, output: Any, fatal: list[int]) -> Exception | None:
        """Say how the code ended. Returns what it should have ended with, if it has hidden that or wrapped it."""
        if not (error or self.failure or self._owed) and self.attempt and not self.record.is_settled:
            self._fail(self._mismatch(None))
        truth, id, redact = (
            self.failure or (self.suspension if self._owed else None),
            self.attempt,
            self._loaded.secrets.redact,
        )
        if isinstance(truth, Suspended):
            result = Result(id, "in_doubt", {"error": "It waits."}, reason="suspended")
        elif truth and self.session.driven.has_entry:
            result = Result(id, "error", {"error": str(truth), "keep": True})
        elif truth or not isinstance(error, Exception | None):  # As after a crash, whatever is open stays open.
            result = Result(id, "in_doubt", {"error": str(truth or CUT)}, reason="interrupted")
        elif error:
            result = Result(id, "error", {"error": redact(explain(error)), "fatal": fatal})
        else:
            result = Result(id, "ok", {"value": redact(output)})
        if id:
            self._worker.apply(self.session.name, lambda _: self._worker.attempts.receive(result))
        return truth

    def history(self) -> list[Message]:
        return transcript.of_driver(self.session, self.turn - 1, transcript.Lens(self.session.talk.hidden))
