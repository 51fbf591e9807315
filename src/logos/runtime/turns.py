"""The operations that begin a turn, carry one on, or end it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Final

from logos.config.agent import config_of
from logos.events.errors import Conflict, Contradiction, UsageError
from logos.events.event import OPENED, Delivery, Type
from logos.kernel import effects
from logos.kernel.session_log import SessionLog
from logos.runtime import inputs
from logos.runtime.handles import Handle, begin, until_rest
from logos.runtime.inputs import Prompt
from logos.runtime.results import Result
from logos.runtime.sessions import MOVING, Runnable, Sessions
from logos.session import Session, load, take_up_import
from logos.store import Store

NO_ARGUMENTS: Final[Mapping[str, Any]] = MappingProxyType({})


async def run(
    sessions: Sessions,
    agent: Runnable,
    prompt: Prompt | Mapping[str, Any] = NO_ARGUMENTS,
    *,
    session: str | None = None,
    vars: Mapping[str, Any] | None = None,
) -> Result:
    """Run to an answer or a wait. With a session's name it is safe to repeat: it resumes, or returns the result."""
    await sessions.store_is_up()
    name = inputs.new_name(session)
    is_known = session is not None and sessions.store.exists(name)
    async with sessions.admitting(agent, vars):
        await open_turn(sessions, agent, prompt, name, vars, once=True)
    found = await until_rest(sessions, name)
    first = sessions.load(name).talk.first if is_known and found.status == "done" else 0
    return (first and sessions.turn_of(name, first)) or found


async def start(
    sessions: Sessions,
    agent: Runnable,
    prompt: Prompt | Mapping[str, Any] = NO_ARGUMENTS,
    *,
    session: str | None = None,
    vars: Mapping[str, Any] | None = None,
    key: str | None = None,
    new: bool = False,
    scope: Sequence[str] = (),
) -> Handle:
    """Create a session, or add a turn to it, which `new` refuses. A repeat with the same `key` adds nothing.

    `scope` names vars. The session then shares memory, boards and history only with those that have the same values.
    """
    async with sessions.admitting(agent, vars):
        handle = await begin(sessions, inputs.new_name(session, key), key)
        await open_turn(sessions, agent, prompt, handle.session, vars, key, new=new, scope=scope)
    return handle


async def open_turn(
    sessions: Sessions,
    agent: Runnable,
    prompt: Prompt | Mapping[str, Any],
    name: str,
    vars: Mapping[str, Any] | None,
    key: str | None = None,
    *,
    once: bool = False,
    new: bool = False,
    scope: Sequence[str] = (),
) -> None:
    """With `once`, doing so again only resumes the session. Without, it adds a turn."""
    engine, store, config, given = sessions.engine, sessions.store, config_of(agent), inputs.variables(vars)
    if not (config.settings.workflow or config.settings.entry):
        inputs.message(prompt)  # type: ignore[arg-type]  # A wrong one is refused before any plugin starts.
    loaded = await engine.load(config)
    kind, data, content = inputs.opening(loaded.index, prompt)
    content, given = loaded.secrets.redact(content), loaded.secrets.redact(given)
    if config.varies or config.needs:
        known = store.vars(name) if vars is None and store.exists(name) else given
        inputs.must_have(known, config)
        if not store.exists(name):  # A mistake is refused before anything is stored.
            await engine.try_vars(name, loaded, known)
    created = inputs.creation(name, given, loaded.name, scope)
    said = inputs.delivery(name, kind, data, content, key)
    if new and create(store, created, said):
        engine.bound[name] = loaded
        await engine.submit(name, [])
        return
    expected = content if once else None, None if vars is None else given
    session = load(store, name) if store.exists(name) else Session(name, store)
    sessions.must_match(session, *expected)
    if store.repeats([said]) and session.state.agent.partition("/")[0] not in ("", loaded.name):
        raise Contradiction(f"That key has been used in {name} for the agent {session.state.agent}. Use another.")
    if sessions.answered(name, key):
        return
    engine.bound[name] = loaded
    if not (once and session.talk.first):
        await engine.submit(name, [created, said._replace(key=OPENED) if once else said])
        held = engine.worker.held.get(name)
        is_ours = held and held.session.state.id == created.input.data["id"]
        firsts = [] if session.state.seq or is_ours else store.read(name, 1, 1)
        if any(first.data != created.input.data for first in firsts):
            sessions.must_match(sessions.load(name), *expected)  # Someone else created it first.
    elif session.status in MOVING or store.inbox(name):
        await sessions.retry(name, [])


def create(store: Store, created: Delivery, said: Delivery) -> bool:
    """Create a session only if its name is free, whoever else is trying. False for a repeat of the same key."""
    with store.transaction():
        if store.deliver(created):
            return store.deliver(said)
        if said.key and store.has_key(said.session, said.key):
            return False
        raise Conflict(f"There is a session named {said.session!r} already. Choose another name.")


async def send(
    sessions: Sessions, session: str, prompt: Prompt, *, key: str | None = None, agent: Runnable | None = None
) -> Handle:
    """Add a turn. If one is in progress, the model sees the message at its next step."""
    handle, content = await begin(sessions, session, key), inputs.message(prompt)
    loaded = await sessions.bind_agent(session, agent)
    if loaded.index.settings.driven:
        if not loaded.index.settings.entry:
            raise UsageError(f"{session} is driven by its own code, so only that can add a turn. Make it an @entry.")
        content = inputs.opening(loaded.index, prompt)[2]
    said = inputs.delivery(session, Type.MESSAGE_RECEIVED, {}, loaded.secrets.redact(content), key)
    if not (sessions.store.repeats([said]) and sessions.answered(session, key)):
        await sessions.engine.submit(session, [said])
    return handle


async def emit(
    sessions: Sessions,
    session: str,
    type: str,
    content: Any = None,
    *,
    key: str | None = None,
    agent: Runnable | None = None,
    create: bool = False,
) -> Handle:
    """Append an event of your own type. It creates its session only if a behavior reacts to it, or with `create`.

    A new session gets `agent`, or else the one of ours that reacts.
    """
    handle = await begin(sessions, session)
    await sessions.engine.submit(session, await sessions.outside(session, type, [(content, key)], agent, create))
    return handle


class Emitted(Handle):
    """`added` counts the events that were not repeats."""

    added = 0


async def emit_batch(
    sessions: Sessions,
    session: str,
    type: str,
    events: list[Any],
    skip_used: bool,
    agent: Runnable | None,
    create: bool,
) -> Emitted:
    """Store events, each with its key, in one commit."""
    await sessions.store_is_up()
    store = sessions.store
    handle = Emitted(sessions, session, store.head(inputs.name(session)))
    if skip_used:
        events = [(one, key) for one, key in events if not (key and store.has_key(session, inputs.stored_key(key)))]
    deliveries = await sessions.outside(session, type, events, agent, create)
    distinct = {one.key or place: one for place, one in enumerate(deliveries) if one.input.type == type}
    handle.added = len(distinct) - store.repeats([*distinct.values()])
    await sessions.engine.submit(session, deliveries)
    return handle


async def wake(sessions: Sessions, session: str, *, agent: Runnable | None = None) -> Handle:
    """Begin to `resume`, without waiting for the result."""
    handle, status = await begin(sessions, session), sessions.load(session).status
    is_unfinished = status in (*MOVING, "failed") or sessions.store.inbox(session)
    if is_unfinished or agent:
        await sessions.bind_agent(session, agent)
    if is_unfinished:
        await sessions.retry(session, [inputs.delivery(session, Type.TURN_RESUMED, {})] if status == "failed" else [])
    return handle


async def resume(sessions: Sessions, session: str, *, agent: Runnable | None = None) -> Result:
    """Carry on after a crash, try a missing plugin again, or retry a turn that failed."""
    await wake(sessions, session, agent=agent)
    return await until_rest(sessions, session)


async def cancel(
    sessions: Sessions, session: str, *, by: str | None = None, key: str | None = None, agent: Runnable | None = None
) -> Result:
    """End the turn in progress, and every process that its calls started."""
    await sessions.store_is_up()
    content = inputs.value({"by": by}, "The name") if by else None
    asked, found = inputs.delivery(session, Type.CANCEL_REQUESTED, {}, content, key), sessions.load(session)
    if key is not None or found.status in MOVING or found.flows.timers:  # Or a retry could end a later turn.
        if found.state.agent:
            await sessions.bind_agent(session, agent, lenient=True)
        await sessions.engine.submit(session, [asked])
    return await until_rest(sessions, session)


async def undo(
    sessions: Sessions,
    session: str,
    *,
    to: int = 0,
    dry_run: bool = False,
    key: str | None = None,
    agent: Runnable | None = None,
) -> Result:
    """Reverse the effects after the event `to`, newest first, and rewind the conversation with them."""
    await sessions.store_is_up()
    engine, past = sessions.engine, sessions.load(session)
    if not 0 <= to <= past.state.seq:
        raise UsageError(f"{session} has events 1 to {past.state.seq}, so it cannot be undone to {to}.")
    loaded = await sessions.bind_agent(session, agent, lenient=True)
    if dry_run:
        found = sessions.describe(past)
        take_up_import(sessions.store, past)  # As the undo would. This copy is never committed.

        def prepare(one: SessionLog) -> None:
            if member := engine.find(one.name, one.state.agent):
                one.adopt(member.index)

        past.adopt(loaded.index)
        found.undo = effects.report(past, effects.foresee(past, to, prepare))
        return found
    asked = inputs.delivery(session, Type.UNDO_REQUESTED, {"to": to}, None, key)
    engine.executors.processes.reset_backoff()
    if (begun := past.state.undo) and begun.to != to:  # One at a time: let that one end first.
        await engine.submit(session, [])
        if (found := await until_rest(sessions, session)).status == "waiting":
            return found
    await engine.submit(session, [asked])
    return await until_rest(sessions, session)
