"""Giving feedback. It is logged without driving the session, so it starts no model, tool or plugin."""

from typing import Any

from logos.config.agent import AgentConfig
from logos.events.data import Data
from logos.events.errors import UsageError
from logos.events.event import OWN, Type
from logos.runtime import inputs
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.sessions import Sessions
from logos.session import load


async def give(
    sessions: Sessions,
    session: str,
    score: float | None = None,
    *,
    label: str | None = None,
    correction: Any = None,
    note: str | None = None,
    turn: int | None = None,
    by: str | None = None,
    key: str | None = None,
) -> None:
    """Judge a session, or its turn of this number: a score from 0 to 1, a label, or what it should have answered."""
    from logos.history.feedback import openings

    await sessions.store_is_up()
    engine, store, past = sessions.engine, sessions.store, sessions.load(session)
    if session.startswith(OWN) or not past.state.seq:
        raise UsageError(f"{session} is no agent's work, or has yet to begin, so it takes no feedback.")
    if not (score is None or (isinstance(score, int | float) and 0 <= score <= 1)):
        raise UsageError(f"A score is a number from 0, the worst, to 1, the best, and {score!r:.40} is not.")
    if not all(isinstance(text, str | None) for text in (note, by)):
        raise UsageError("The note and the name are text.")
    said = {
        "score": None if score is None else float(score),
        "label": None if label is None else inputs.name(label, "A label"),
    }
    said |= {"correction": correction, "note": note}
    if all(value in (None, "") for value in said.values()):
        raise UsageError("Feedback needs a score, a label, a correction or a note.")
    data: Data = {}
    if turn is not None:
        turns = openings(store, session)
        if not (type(turn) is int and 1 <= turn <= len(turns)):
            raise UsageError(f"{session} has {len(turns)} turn(s), counted from 1, so it has no turn {turn!r:.40}.")
        data["of"] = turns[turn - 1]
    content = inputs.value({k: v for k, v in (said | {"by": by}).items() if v not in (None, "")}, "The feedback")
    if past.state.spec:
        content = LoadedAgent(AgentConfig.from_log(past.index.spec), store, engine.loader).secrets.redact(content)
    delivery = inputs.delivery(session, Type.FEEDBACK, data, content, key)
    if session in engine.worker.held:
        return await engine.submit(session, [delivery])
    with store.transaction():
        if store.deliver(delivery) and (lease := store.claim(session)):  # Or else its owner logs it.
            own, keyed = load(store, session), []
            queued = {id: input for id, input in store.inbox(session) if input.type == Type.FEEDBACK}
            own.now = engine.clock()
            for input in queued.values():
                own.accept(input)
                keyed += [(input.key, own.state.seq)] * bool(input.key)
            store.commit(lease, own.fresh, store.summary(session), taken=list(queued), keyed=keyed, release=True)
    engine.observers.wake(session)
    return None
