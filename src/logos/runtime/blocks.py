"""`rt.session(...)`: a turn that is a `with` block of the user's own code."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from logos.config.agent import AgentConfig
from logos.events.data import Data, extended
from logos.events.errors import Conflict, LogosError, UsageError
from logos.events.event import Input, Type
from logos.events.index_keys import index_key
from logos.runtime import inputs, thread
from logos.runtime.driver import Driver
from logos.runtime.engine import TICK_SECONDS
from logos.runtime.handles import until_rest
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.results import Result
from logos.runtime.session_api import BlockingSession, Session
from logos.runtime.sessions import Sessions
from logos.runtime.thread import EngineThread
from logos.runtime.worker import OUTAGE_SECONDS
from logos.session import Session as SessionState
from logos.session import load
from logos.store.base import lease_seconds
from logos.store.writing import key_digest
from logos.tools.call import Suspended

RIVAL_SECONDS: Final = 0.5  # For another process to find that its driver has gone.
QUEUED_SECONDS: Final = 2.0  # Between looks at a turn that a throttle holds back.
TAKEN: Final = "{} has a driver already, and can have only one at a time. Wait for that one, or cancel the session."


class Turn(NamedTuple):
    session: str
    key: str
    vars: Mapping[str, Any] | None
    blocks: bool

    @property
    def digest(self) -> str:
        return key_digest(self.key).hex()


class Block:
    """Enter it with `async with`, or in code that is not async with `with`."""

    def __init__(self, engine: EngineThread[Sessions], config: AgentConfig, turn: Turn) -> None:
        self._engine, self._config, self._turn = engine, config, turn
        self.runtime: contextlib.AbstractAsyncContextManager[object] | None = None  # To open and close with it.
        self._stack = contextlib.AsyncExitStack()
        self._inside = contextlib.ExitStack()

    async def __aenter__(self) -> Session:
        return self._enter(await self._open())

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._inside.close()
        prefer(await self._close(error), error)

    def __enter__(self) -> BlockingSession:
        return self._enter(thread.wait(self._open())).blocking

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._inside.close()
        prefer(thread.wait(self._close(error)), error)

    def _enter(self, driver: Driver) -> Session:
        self._session = Session(driver)
        self._inside.enter_context(self._session._entered())
        return self._session

    async def _open(self) -> Driver:
        async with contextlib.AsyncExitStack() as stack:
            if self.runtime:
                await stack.enter_async_context(self.runtime)
            opening = asyncio.ensure_future(self._engine.do(lambda sessions: drive(sessions, self._config, self._turn)))
            try:
                driver = await asyncio.shield(opening)
            except asyncio.CancelledError as error:  # Nobody would ever leave it.
                opening.add_done_callback(lambda _, error=error: leave(opening, error))  # type: ignore[misc]
                raise
            self._stack = stack.pop_all()
        return driver

    async def _close(self, error: BaseException | None) -> Exception | None:
        async with self._stack:
            session = self._session
            with contextlib.suppress(*[UsageError] * bool(error)):
                truth = await asyncio.wrap_future(session._leave(error))
                if isinstance(error, Exception | None):
                    session.result = await self._engine.do(lambda sessions: outcome(sessions, session._driver))
                if isinstance(truth, Suspended) and session.result:
                    truth.waits = session.result.waits
                return truth
        return None


def prefer(truth: Exception | None, error: BaseException | None) -> None:
    """A framework may wrap what Logos raised through it, or hide it. To catch `Suspended` is the block's own choice."""
    if (
        truth
        and truth is not error
        and isinstance(error, Exception | None)
        and (error or isinstance(truth, LogosError))
    ):
        raise truth from None


def leave(opening: asyncio.Future[Driver], error: BaseException) -> None:
    if not (opening.cancelled() or opening.exception()):
        with contextlib.suppress(UsageError):
            Session(opening.result())._leave(error)


async def outcome(sessions: Sessions, driver: Driver) -> Result:
    name = driver.session.name
    if driver.record.is_over:
        return sessions.describe(sessions.load(name, driver.record.ended))
    await sessions.engine.submit(name, [])
    return await until_rest(sessions, name)


async def drive(sessions: Sessions, config: AgentConfig, turn: Turn) -> Driver:
    """Become the driver of a turn. One that is over is only replayed."""
    await sessions.store_is_up()
    engine, store, name = sessions.engine, sessions.store, inputs.new_name(turn.session)
    if engine.worker.is_passive:
        raise UsageError("A runtime with drive=False makes no calls, so it cannot drive a session.")
    loaded = await engine.load(engine.alike(config))
    vars = loaded.secrets.redact(inputs.variables(turn.vars))
    turn = turn._replace(vars=None if turn.vars is None else vars)
    if is_new := not store.exists(name):
        inputs.must_have(vars, config)
    if not is_new and not isinstance(found := opening(sessions, loaded, load(store, name), turn), Input):
        return found
    if name in engine.drivers.live or name in engine.drivers.expected:
        raise Conflict(TAKEN.format(name))
    attached = engine.drivers.expected[name] = asyncio.Future[Driver]()
    is_held, began = False, time.monotonic()

    def begin(session: SessionState) -> None:
        nonlocal is_held
        is_held = True
        try:
            if isinstance(found := opening(sessions, loaded, session, turn), Input):
                return session.accept(found)
            return engine.drivers.expected.pop(name).set_result(found)
        except LogosError as error:
            return engine.drivers.expected.pop(name).set_exception(error)

    try:
        engine.bound[name] = loaded
        while not attached.done():
            engine.worker.apply(name, begin) if not is_held else None
            await engine.submit(name, [inputs.creation(name, vars, loaded.name)] * is_new)
            if not (attached.done() or is_held) and time.monotonic() - began > patience(sessions, name):
                raise Conflict(TAKEN.format(name))
            if is_held and not (attached.done() or load(store, name).driven.is_busy):
                is_held, began = False, time.monotonic()  # It has just been cancelled, or failed for its past crashes.
            await asyncio.wait([attached], timeout=QUEUED_SECONDS if is_held else TICK_SECONDS)
        return attached.result()
    finally:
        engine.drivers.expected.pop(name, None)


def patience(sessions: Sessions, name: str) -> float:
    """Whoever else has the session may be only passing, or may have died with its lease yet to run out."""
    state = load(sessions.store, name).state
    if not (state.driver and state.calls[state.driver].started):
        return OUTAGE_SECONDS
    return lease_seconds() + 2 if sessions.store.is_shared else RIVAL_SECONDS


def opening(sessions: Sessions, loaded: LoadedAgent, session: SessionState, turn: Turn) -> Input | Driver:
    """The input that begins or resumes the turn, or if it is over, a driver that replays it."""
    name, driven = session.name, session.driven
    if session.state.spec and (driven.has_entry or not session.index.settings.driven):
        raise UsageError(f"The session {name} belongs to the agent {session.state.agent}. Choose another name.")
    sessions.must_match(session, None, None if turn.vars is None else dict(turn.vars))
    if session.state.stop:
        raise Conflict(f"{name} is being {'cancelled' if session.state.cancel else 'undone'}. Let that end first.")
    data: Data = extended({}, {"blocks": turn.blocks})
    if (started := session.latest(index_key("turn", turn.digest))) is None:
        if driven.is_busy:
            key = session.read(driven.last).content.get("key") or None
            raise Conflict(f"{name} has an unfinished turn. Run that again, with turn={key!r}, or cancel the session.")
        return Input(Type.TURN_STARTED, data | {"turn": turn.digest}, {"key": loaded.secrets.redact(turn.key)})
    if started.seq == driven.last and (session.status == "failed" or (driven.turn and not driven.result)):
        return Input(Type.TURN_RESUMED, data | {"turn": started.seq})
    replay = Driver(sessions.engine.worker, loaded, session, started.seq)
    ended = replay.record.outcome
    is_undone = not ended or any(first <= ended.seq and started.seq <= last for first, last in session.talk.hidden)
    if is_undone or (ended and ended.data["status"] == "cancelled"):
        fate = "undone" if is_undone and session.talk.hidden else "cancelled"
        raise Conflict(f"That turn of {name} has been {fate}. To add another, name it, as in turn='2'.")
    return replay
