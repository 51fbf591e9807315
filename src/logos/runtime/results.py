"""How a session stands, as callers see it."""

import contextlib
import copy
from typing import Any, Generic, cast

from msgspec import field
from msgspec.structs import replace

from logos.config.agent import AgentConfig
from logos.events.data import Status
from logos.events.errors import sentence
from logos.events.event import KIN, Event, Type
from logos.events.values import Out, Portable
from logos.kernel import effects, intents, waits
from logos.kernel.relatives import Known
from logos.runtime.tree import Tree
from logos.session import Session
from logos.tools.output import parse


class Wait(Portable, omit_defaults=True):
    """Something that a session is waiting for. `kind` is an open set.

    `tool` and `args`, with `result`, or else `answer`, are what it is about. `preview` is the tool's dry run.
    `key` is that of a call whose outcome is unknown, to look it up by. `sources` are the events with outside text
    that its values were found in, each as a `session` and a `seq`.
    """

    id: str
    kind: str
    why: str
    tool: str | None = None
    args: Any = None
    result: Any = None
    answer: str | None = None
    preview: str | None = None
    assignee: str | None = None
    until: float | None = None
    site: str | None = None
    key: str | None = None
    sources: list[dict[str, Any]] = []


class Spent(Portable):
    """`usd` leaves out the `unpriced` steps, whose cost is not known."""

    steps: int = 0
    tokens: int = 0
    usd: float = 0.0
    unpriced: int = 0


class Result(Portable, Generic[Out]):
    """How a session stands. `output` is None unless `status` is done. `status` may gain more values.

    After an undo, `undo` lists the effects that were `undone`, that `failed` to be, that are
    `irreversible`, and whose outcome is `unknown`. `unsettled` has the writes that ended with an
    unknown outcome, each with the id by which `settle` takes it.
    """

    session: str
    status: Status
    output: Out = cast(Any, None)
    usage: Spent = field(default_factory=Spent)
    waits: list[Wait] = []
    error: str | None = None
    undo: dict[str, list[dict[str, Any]]] | None = None
    agent: str = ""
    seq: int = 0
    updated: float = 0.0
    unsettled: list[Wait] = []
    vars: dict[str, Any] = {}


def result(tree: Tree, config: AgentConfig | None = None) -> Result:
    session, state, spent = tree.root, tree.root.state, tree.spent
    usage = Spent(int(spent.steps), int(spent.tokens), round(spent.usd, 9), spent.unpriced)
    found: Result = Result(session.name, tree.status, usage=usage, agent=state.agent, seq=state.seq)
    if not state.seq:  # No worker has taken it yet.
        return Result(session.name, "running")
    found.updated, found.vars = session.read(state.seq).time, copy.deepcopy(session.vars)
    found.waits = visible_waits(tree)
    found.unsettled = [unsettled(session, known) for known in intents.unsettled(session)]
    if found.status == "failed" and session.flows.failure > session.talk.ended:
        found.error = session.read(session.flows.failure).content["error"]
        return found
    if found.status in ("running", "waiting") or not session.talk.ended:
        return found
    ended = session.read(session.talk.ended)
    if ended.type == Type.UNDO_FINISHED:
        found.undo = effects.report(session, effects.recount(session, ended))
        found.error = undo_error(session, ended, found.undo["failed"])
    elif found.status == "done":
        found.output = session.output
        if session.read(state.spec).content["settings"].get("output"):
            with contextlib.suppress(ValueError):  # The type may have changed since the answer was accepted.
                found.output = parse(found.output, config and config.output)
        elif config and (code := config.entry or config.workflow):
            found.output = code.coerce("return", found.output)
    elif ended.content:
        found.error = ended.content["error"]
    return found


def visible_waits(tree: Tree) -> list[Wait]:
    return [replace(Wait(**waits.describe(owner, wait.seq)), id=id) for id, owner, wait in tree.waits()]


def unsettled(root: Session, known: Known) -> Wait:
    holder, intent = known.holder, known.intent
    id = f"{holder.name}{KIN}c{intent.call}".removeprefix(root.name + KIN)
    why, args = holder.read(intent.result).content["error"], holder.read(intent.args).content["args"]
    return Wait(id, "unsettled", why, intent.tool, args, key=known.key)


def undo_error(session: Session, ended: Event, failed: list[dict[str, Any]]) -> str | None:
    """Why the turn was undone, if it failed, and which inverses failed in their turn."""
    cause = session.read(ended.data["through"]).cause
    failure = session.read(cause).content if cause else None
    errors = [failure["error"]] if failure else []
    errors += [
        f"The inverse of {effect['tool']} (event {effect['seq']}) failed: {effect['error']}" for effect in failed
    ]
    return " ".join([*map(sentence, errors[:-1]), *errors[-1:]]) or None
