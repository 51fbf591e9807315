"""Forks, and the changes that a person makes to a graph: a patch, or a fork's changes promoted to its parent."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from logos.config.agent import AgentConfig, Collector, ModelChoice, config_of, listed
from logos.config.plugins import gather
from logos.config.varying import Varying
from logos.events.data import Data
from logos.events.errors import UsageError
from logos.events.event import EVALS, KIN, Type, root_of
from logos.history import forking
from logos.runtime import inputs
from logos.runtime.changes import VARIED
from logos.runtime.handles import Handle, begin
from logos.runtime.inputs import Prompt
from logos.runtime.sessions import Runnable, Sessions
from logos.session import Session
from logos.store.reading import LAST_SEQ
from logos.workflows.items import Change, Conflict
from logos.workflows.merge import promotion
from logos.workflows.patches import Logged
from logos.workflows.view import Graph

UNCHANGED: Final[Any] = object()


async def fork(
    sessions: Sessions,
    source: str,
    at: int | None = None,
    *,
    session: str | None = None,
    live: bool = False,
    agent: Runnable | None = None,
    model: ModelChoice | None = None,
    instructions: str | None = None,
    message: Prompt | None = None,
    result: Any = UNCHANGED,
    key: str | None = None,
) -> Handle:
    """Go on from the event `at` in a new session, which is a rehearsal unless it is `live`.

    A `message` replaces the one at that event, or else follows it. A `result` replaces that of the call there.
    """
    engine, store, name = sessions.engine, sessions.store, inputs.new_name(session, key)
    handle, past = await begin(sessions, name, key), sessions.load(source, at)
    if KIN in source:  # Alone, it would be out from under its ancestors' rules and budgets.
        raise UsageError(f"{source} is part of a team. Fork {root_of(source)} instead.")
    if source.startswith(EVALS):
        raise UsageError(f"{source} is part of an evaluation, and none of it happened. Fork its case instead.")
    data: Data = {"live": live}
    last, content = past.state.seq, None
    if result is not UNCHANGED:
        data["call"], last = replaced_call(past)
        content = {"value": inputs.value(result, "The result")}
    elif message is not None and past.read(last).type == Type.MESSAGE_RECEIVED:
        last -= 1
    past = past if last == past.state.seq else sessions.load(source, last)
    said = [] if message is None else [inputs.message(message)]
    loaded = None
    if agent or store.latest(source, "agent", LAST_SEQ):
        base = config_of(agent) if agent else (await sessions.bind_agent(source, None)).root.config
        loaded = await engine.load(varied(base, model, instructions))
        content, said = loaded.secrets.redact(content), loaded.secrets.redact(said)
    whose = [loaded.name, loaded.index.settings.route, instructions] if loaded else []
    asked = inputs.delivery(name, Type.SESSION_FORKED, data, content, key, [source, at, data, content, said, whose])
    if store.repeats([asked]):
        return handle
    with store.transaction():
        made = forking.branch(store, past, name, loaded.name if loaded else "", data, content, asked.key, asked.digest)
        for one in said:
            store.deliver(inputs.delivery(name, Type.MESSAGE_RECEIVED, {}, one))
    if loaded:
        engine.bound[name] = loaded
    for board in made[1:]:
        engine.worker.want(board)
    await engine.submit(name, [])
    return handle


def replaced_call(past: Session) -> tuple[int, int]:
    """The tool call that the last event is about, and an event at which that call is open."""
    event = past.read(past.state.seq)
    call = event.seq if event.type == Type.CALL_REQUESTED else event.data.get("call")
    if not (event.type.startswith("call.") and call and past.read(call).data["kind"] == "tool"):
        problem = f"Event {event.seq} of {past.name} is {event.type}, and not part of a tool's call."
        raise UsageError(f"{problem} To give another result, fork at the call or at its result.")
    return call, event.seq - (event.type == Type.CALL_FINISHED)


def varied(base: AgentConfig, model: ModelChoice | None, instructions: str | None) -> AgentConfig:
    """Under another name, so that no runtime takes it for the original and changes it back."""
    if model is None and instructions is None:
        return base
    if base.settings.driven:
        raise UsageError(f"{base.settings.name} has its model and instructions in its own code. Change them there.")
    name = base.settings.name.removesuffix(VARIED) + VARIED
    settings, sources = replace(base.settings, name=name), list(base.sources)
    if instructions is not None:
        settings = replace(settings, instructions=inputs.value(instructions, "The instructions"))
    if model is not None:
        collector = Collector(os.getcwd())
        settings = replace(settings, route=[collector.model(choice) for choice in listed(model)])
        has = {function.name for source in sources for function in source.functions}
        functions = [function for function in collector.models.values() if function and function.name not in has]
        names = {source.recipe.name for source in sources}
        added = (*collector.sources.values(), *gather(functions, collector.cwd, "script:fork"))
        sources += [source for source in added if source.recipe.name not in names]
    own = base.varying
    varying = Varying(
        own.instructions if instructions in (None, base.settings.instructions) else None,
        own.model if model is None else None,
        own.cwd,
        own.variables,
    )
    return dataclasses.replace(base, settings=settings, sources=sources, origin=None, varying=varying)


async def graph(sessions: Sessions, session: str, at: int | None = None) -> Graph:
    """A session's graph, now or just after the event `at`."""
    return Logged(sessions.load(session, at)).whole()


async def patch(
    sessions: Sessions, session: str, *changes: Mapping[str, Any], key: str | None = None
) -> dict[str, int]:
    """Change a session's graph, all or nothing. Returns the new versions, or raises Conflict."""
    await sessions.store_is_up()
    args = {"changes": inputs.value(list(changes), "The patch")}
    versions: dict[str, int] = await sessions.own_call(session, "graph_patch", args, key)
    return versions


def promoted(sessions: Sessions, name: str) -> tuple[str, list[Change]]:
    """A fork's parent, and the changes that bring the fork's graph into it. Raises Conflict."""
    fork = sessions.load(name)
    if not fork.state.forked:
        raise UsageError(f"{name} is not a fork, so it has nothing to promote. Make one with `fork`.")
    parent, at = fork.read(fork.state.forked).data["parent"], fork.state.forked
    target = sessions.load(parent)
    earlier = [e for e in target.between(at, target.state.seq, {Type.GRAPH_PROMOTED}) if e.data["fork"] == name]
    at = target.read(earlier[-1].cause or 0).data["through"] if earlier else at
    base, ours, theirs = Logged(fork, at), Logged(fork), Logged(target)
    changes, conflicts = [], []
    for id in dict.fromkeys(event.data["id"] for event in fork.between(at + 1, fork.state.seq, {Type.GRAPH_CHANGED})):
        item = ours.item(id)
        assert item, "it has just been seen to change"
        try:
            if change := promotion(base.item(id), item, theirs.item(id)):
                changes.append((bool(item.source) != item.removed, change))
        except Conflict as conflict:
            conflicts.append(f"{id}: {conflict}")
    if conflicts:
        raise Conflict(" ".join([f"Nothing was promoted, since {parent} has changed too.", *conflicts[:20]]))
    # Relations go before their objects do, and come after.
    return parent, [change for _, change in sorted(changes, key=lambda pair: (not pair[1].remove, pair[0]))]


async def promote(
    sessions: Sessions, session: str, *, dry_run: bool = False, expect: list[dict[str, Any]] | None = None
) -> list[dict[str, Any]]:
    """Merge a fork's graph into its parent's, all or nothing. Returns the changes, or raises Conflict.

    With `expect`, which is what a dry run returned, it merges those very changes or none.
    """
    parent, changes = promoted(sessions, session)
    plain: list[dict[str, Any]] = msgspec.to_builtins(changes)
    if changes and expect is not None and plain != expect:
        raise Conflict("Nothing was promoted, since the changes are no longer those of the preview. Look again.")
    if changes and not dry_run:
        args, through = {"changes": inputs.value(plain, "The patch")}, sessions.store.head(session)
        await sessions.own_call(parent, "graph_patch", args, None, promoted=session, through=through)
    return plain
