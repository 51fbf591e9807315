"""What a person says: the answer to a wait, or what became of a write whose outcome is unknown. The first wins."""

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple, cast

from logos.events.data import Data, Outcome, extended
from logos.events.errors import Contradiction, Forbidden, UsageError
from logos.events.event import KIN, Delivery, Event, Input, Type, root_of
from logos.events.values import clip, encode
from logos.kernel import intents
from logos.kernel.relatives import Known
from logos.kernel.state import OpenWait
from logos.kernel.waits import BETWEEN_SESSIONS, outcomes
from logos.runtime import inputs
from logos.runtime.handles import Handle, begin
from logos.runtime.sessions import Runnable, Sessions
from logos.runtime.tree import Tree
from logos.session import Session
from logos.tools.call import NOT_DONE

COMMANDS: Final = {
    "approved": "approve",
    "denied": "deny",
    "answered": "answer",
    "done": "settle",
    "retry": "resume",
    "dead": "sites dead",
}
MISSING: Final[Any] = object()
SETTLING: Final = ("done", "not_done")


class Answer(NamedTuple):
    """`wait` is an id in the tree: `w7` for a wait, `c7` for an unsettled call, and `12~w7` for one in a child."""

    wait: str | None
    data: Data
    content: dict[str, Any]
    key: str | None
    override: bool = True


async def approve(
    sessions: Sessions,
    session: str,
    wait: str | None = None,
    *,
    args: Mapping[str, Any] | None = None,
    amount: float | None = None,
    by: str | None = None,
    note: str | None = None,
    key: str | None = None,
    override: bool = True,
    agent: Runnable | None = None,
) -> Handle:
    """Let a call or an answer through, or raise a budget: by `amount`, or else by as much again.

    With `args`, the call is made with those in place of its own, once they have passed the gate too.
    Closing a wait that is assigned to someone other than `by` is logged as an `override`, or else refused.
    """
    data: Data = {"outcome": "approved"} if amount is None else {"outcome": "approved", "amount": amount}
    return await give(
        sessions, session, Answer(wait, data, {"by": by, "note": note, "args": args}, key, override), agent
    )


async def deny(
    sessions: Sessions,
    session: str,
    wait: str | None = None,
    *,
    by: str | None = None,
    note: str | None = None,
    key: str | None = None,
    override: bool = True,
    agent: Runnable | None = None,
) -> Handle:
    """Refuse what a session is waiting for. The model sees the `note`."""
    answer = Answer(wait, {"outcome": "denied"}, {"by": by, "note": note}, key, override)
    return await give(sessions, session, answer, agent)


async def answer(
    sessions: Sessions,
    session: str,
    wait: str | None = None,
    text: str | None = None,
    *,
    by: str | None = None,
    key: str | None = None,
    override: bool = True,
    agent: Runnable | None = None,
) -> Handle:
    """Answer a question: `answer(session, text)`, or `answer(session, wait, text)`."""
    wait, text = (None, wait) if text is None else (wait, text)
    if text is None or (isinstance(text, str) and not text.strip()):
        raise UsageError("An answer needs its text. To give none, deny the question.")
    answer = Answer(wait, {"outcome": "answered"}, {"value": text, "by": by}, key, override)
    return await give(sessions, session, answer, agent)


async def settle(
    sessions: Sessions,
    session: str,
    wait: str | None = None,
    *,
    done: Any = MISSING,
    not_done: bool = False,
    by: str | None = None,
    note: str | None = None,
    key: str | None = None,
    override: bool = True,
    agent: Runnable | None = None,
) -> Handle:
    """Resolve a doubt or an unsettled call: it happened and its result was `done`, or it may be made again."""
    if (done is MISSING) != not_done:
        raise UsageError("Say either that the call happened, with done=RESULT, or not_done=True.")
    if done is False:
        raise UsageError("done= takes the call's result. If the call did not happen, pass not_done=True.")
    found = {} if not_done or done is NOT_DONE else {"value": done}
    answer = Answer(
        wait, {"outcome": "done" if found else "not_done"}, {**found, "by": by, "note": note}, key, override
    )
    return await give(sessions, session, answer, agent)


async def declare_dead(sessions: Sessions, session: str, wait: str, *, by: str | None = None) -> Handle:
    """Close a `site` wait: that machine is gone for good, so the call goes to its probe, or else to a person."""
    return await give(sessions, session, Answer(wait, {"outcome": "dead"}, {"by": by}, None), None)


async def give(sessions: Sessions, root: str, answer: Answer, agent: Runnable | None) -> Handle:
    handle = await begin(sessions, root, answer.key)
    store, session = sessions.store, sessions.load(root)
    given = {field: value for field, value in answer.content.items() if value is not None or field == "value"}
    content = inputs.value(given, "The answer")
    keyed = inputs.delivery(root, Type.WAIT_CLOSED, extended(answer.data, {"wait": answer.wait}), content, answer.key)
    family = [root, *(row.name for row in store.kin(root))] if keyed.key else []
    if any(store.repeats([keyed._replace(session=member)]) for member in family):
        await sessions.bind_agent(root, agent)
        await sessions.retry(root, [])
        return handle
    session, id = route(sessions, session, answer)
    loaded = await sessions.bind_agent(session.name, agent)
    content = loaded.secrets.redact(content)
    if known := unsettled(session, id, answer.data["outcome"]):
        data = intents.settlement(known, cast(Outcome, answer.data["outcome"]))
        data |= must_be_theirs(known.holder.index.settings.waits.assignees, "That call", answer)
        input = Input(Type.CALL_REQUESTED, data, content)
        session, id = sessions.load(known.holder.name), f"c{known.intent.call}"
        if root_of(session.name) != root_of(root):  # A fork has inherited it.
            await sessions.bind_agent(session.name, agent)
    elif wait := open_wait(session, id, answer.data["outcome"]):
        content = with_edit(session, wait, content)
        input, id = Input(Type.WAIT_CLOSED, closing(session, wait, answer), content or None), f"w{wait.seq}"
    else:
        session, id = (session, id) if id else last_asked(sessions, session)
        must_agree(session, id, answer.data, content, [])
        await sessions.engine.submit(session.name, [])
        return handle
    await sessions.engine.submit(session.name, [Delivery(session.name, input, keyed.key, keyed.digest)])
    queued = [input for _, input in store.inbox(session.name)]  # Before the log, since inputs move from it to there.
    must_agree(sessions.load(session.name), id, answer.data, content, queued)
    for name in {root_of(session.name), root_of(root)} if known else ():  # Other calls may be waiting to hear.
        await sessions.retry(name, [])
    return handle


def route(sessions: Sessions, root: Session, answer: Answer) -> tuple[Session, str | None]:
    """The session in the tree that has this wait, and its id there."""
    id = answer.wait
    if id is None:
        waits = list(Tree(sessions.store, root).waits())
        doubts = [wait for wait in waits if wait[2].kind == "doubt"] if answer.data["outcome"] in SETTLING else []
        if len(waits := doubts or waits) > 1:
            listing = ", ".join(f"{id} ({wait.kind})" for id, _, wait in waits)
            raise UsageError(f"{root.name} has several waits, so name one: {listing}.")
        id = waits[0][0] if waits else None
    path, _, own = str(id).rpartition(KIN)
    child = f"{root.name}{KIN}{path}"
    return (sessions.load(child), own) if path and sessions.store.exists(child) else (root, id)


def last_asked(sessions: Sessions, root: Session) -> tuple[Session, str | None]:
    """The last wait in a tree that a person could see. An answer that names none is taken for a repeat."""
    tree = [root, *(sessions.load(row.name) for row in sessions.store.kin(root.name) if row.agent)]
    opened = [(one.read(seq), one) for one in tree for seq in reversed(one.state.closed)]
    seen = [pair for pair in opened if pair[0].data["kind"] not in BETWEEN_SESSIONS and "brief" not in pair[0].data]
    wait, session = max(seen, key=lambda pair: pair[0].time, default=(None, root))
    return session, f"w{wait.seq}" if wait else None


def unsettled(session: Session, id: str | None, outcome: str) -> Known | None:
    """The call that is being settled, if it has ended. An approval that is asked because of one stands for it."""
    wait = session.state.waits.get(number(id, "w"))
    if outcome not in SETTLING or (wait and wait.kind != "approval"):
        return None
    if wait:
        call = session.state.calls.get(wait.of)
        matched = session.read(call.matched).data if call and call.matched else {}
        named = [
            *matched.get("like", ()),
            *([[matched["session"], matched["earlier"]]] if "session" in matched else ()),
        ]
        root = session.open(root_of(session.name)) or session
        found = [
            known for known in intents.unsettled(root, anywhere=True) if [known.holder.name, known.intent.call] in named
        ]
    elif id is None:
        found = intents.unsettled(session)
    else:
        found = [k for k in intents.unsettled(session) if (k.holder, k.intent.call) == (session, number(id, "c"))]
    if found[1:]:
        listing = ", ".join(f"c{known.intent.call} of {known.holder.name}" for known in found[:20])
        raise UsageError(f"Several calls are unsettled, so name one: {listing}.")
    return found[0] if found else None


def number(id: str | None, letter: str) -> int:
    return int(str(id)[1:]) if re.fullmatch(rf"{letter}[0-9]{{1,10}}", str(id)) else 0


def visible(session: Session) -> dict[int, OpenWait]:
    return {seq: wait for seq, wait in session.state.waits.items() if wait.kind not in BETWEEN_SESSIONS}


def open_wait(session: Session, id: str | None, outcome: str) -> OpenWait | None:
    wait = visible(session).get(number(id, "w"))
    if wait and outcome not in outcomes(wait.kind):
        ways = " or ".join(dict.fromkeys(f"`{COMMANDS.get(way, 'settle')}`" for way in outcomes(wait.kind)))
        raise UsageError(f"w{wait.seq} is a wait of the kind {wait.kind}. Close it with {ways}.")
    if wait and wait.is_open and outcome == "not_done":
        raise UsageError(f"The call of w{wait.seq} is still running, so it may yet happen. Wait, or end its process.")
    return wait


def with_edit(session: Session, wait: OpenWait, content: dict[str, Any]) -> dict[str, Any]:
    """An answer's content, with its `args` checked, and without them if they change nothing."""
    if "args" not in content:
        return content
    call = session.state.calls.get(wait.of)
    if not (wait.kind == "approval" and call and call.kind == "tool" and (tool := session.index.tools.get(call.name))):
        raise UsageError(f"w{wait.seq} is not about a call that has yet to be made, so it has no arguments to change.")
    if content["args"] == session.args(call):
        return {key: value for key, value in content.items() if key != "args"}
    if call.attempt:
        raise UsageError(f"{call.name} has been tried with its own arguments already. Approve it as it is, or deny it.")
    if misfit := session.index.misfit(tool.schema, content["args"]):
        raise UsageError(f"Those are not arguments of {call.name}. {misfit}. Give all of them, changed or not.")
    return content


def closing(session: Session, wait: OpenWait, answer: Answer) -> Data:
    asked = session.read(wait.seq).data
    data = extended({"wait": wait.seq}, answer.data)
    if "amount" in data:
        if not asked.get("raise") or not 0 < data["amount"] < 1e18:
            raise UsageError("An amount must be above zero, and only a budget that has run out takes one.")
        data["raise"] = dict.fromkeys(asked["raise"], data.pop("amount"))
    return data | must_be_theirs([asked["assignee"]] if "assignee" in asked else [], f"w{wait.seq}", answer)


def must_be_theirs(assignees: list[str], what: str, answer: Answer) -> Data:
    """Returns what to log, if someone is answering in an assignee's place."""
    if not assignees or answer.content.get("by") in assignees:
        return {}
    if not answer.override:
        raise Forbidden(f"{what} is assigned to {' or '.join(assignees)}. Only they, or an admin, may close it.")
    return {"override": True}


def first_answer(session: Session, id: str | None, queued: list[Input]) -> Event | Input | None:
    """What was said about a wait or a call."""
    state, call, seq = session.state, number(id, "c"), number(id, "w")
    results = (
        {e.seq for e in session.between(call, state.seq, {Type.CALL_FINISHED}) if e.data["call"] == call}
        if call
        else ()
    )
    types = {Type.WAIT_CLOSED, Type.CALL_REQUESTED}
    said: list[Event | Input] = [*(session.between(max(seq, call), state.seq, types) if seq or call else ()), *queued]
    for one in (one for one in said if one.type in types and "outcome" in one.data):
        if one.data.get("wait") == seq or one.data.get("of") in results:
            return one
    return None


def must_agree(session: Session, id: str | None, data: Data, content: Any, queued: list[Input]) -> None:
    """The same answer again is harmless. Another is refused, since only the first counts."""
    listing = ", ".join(f"w{wait.seq} ({wait.kind})" for wait in visible(session).values()) or "none"
    if (first := first_answer(session, id, queued)) is None:
        what = "unsettled call" if number(id, "c") else "open wait"
        raise UsageError(f"{session.name} has no {what}{f' {id}' if id else ''}. Open waits: {listing}.")
    said, amounts = first.content or {}, list(first.data.get("raise", {}).values())
    is_same = first.data["outcome"] == data["outcome"] and said.get("value") == content.get("value")
    is_same &= said.get("args") == content.get("args")
    if not is_same or ("amount" in data and amounts != [data["amount"]]):
        how = first.data["outcome"] + (f" by {said['by']}" if "by" in said else "")
        how += f": {clip(encode(said['value']).decode(), 500)}" if "value" in said else ""
        how += f", with the arguments {clip(encode(said['args']).decode(), 500)}" if "args" in said else ""
        how += f", adding {amounts[0]:g}" if amounts else ""
        raise Contradiction(f"{id} of {session.name} is closed already, as {how}. Open waits: {listing}.")
