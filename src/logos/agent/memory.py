"""L3: memories are objects in the graph of a session of their own, one for each scope.

That session serves writes one at a time, so of two facts about the same thing exactly one stays current.
Reading adds nothing to it.
"""

import re
from hashlib import sha256
from typing import Any, Final

import msgspec

from logos.agent import facts
from logos.agent.window import Window
from logos.events.data import Data
from logos.events.event import Delivery, Event, Type, creating, has_erased, is_erased
from logos.events.index_keys import GAP, index_key
from logos.events.paging import SCOPES, Memory
from logos.events.values import canonical
from logos.kernel import waits
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall
from logos.workflows import patches
from logos.workflows.items import Change
from logos.workflows.patches import Logged
from logos.workflows.view import Graph

WRITE: Final = "memory.write"
REPLACES: Final = "replaces"  # A relation is structure, so it copies no text and outlasts an erasure.
EPISODES: Final = 200  # Only the newest can come to mind.
QUOTABLE_EVENTS: Final = 500  # How far back `remember` looks for the user's words.


def scope_of(log: SessionLog) -> dict[str, Any] | None:
    """The vars that choose a session's memory. Without one of them, or with one erased, it has none."""
    names = log.index.settings.context.memory if log.state.spec else False
    if not names or (names is not True and any(log.vars.get(name) is None for name in names)):
        return None
    scope = log.vars if names is True else {name: log.vars[name] for name in names} | log.scope
    return None if has_erased(scope) else scope


def name_of(scope: dict[str, Any]) -> str:
    return SCOPES + sha256(canonical(scope)).hexdigest()[:32]


def creation(scope: dict[str, Any]) -> Delivery:
    return creating(name_of(scope), name_of(scope)[-24:], {"vars": scope})


def listed(log: SessionLog, episodes: int | None = EPISODES) -> list[Memory]:
    """A scope's memories, oldest first, with those that were replaced and without those that were erased."""

    def numbers(kind: str) -> list[int]:
        return sorted(int(key.rpartition(GAP)[2][1:]) for key in log.keys(index_key("object", kind, "")))

    graph, tried = Logged(log), numbers("episode")
    wanted = [*numbers("fact"), *numbers("preference"), *(tried if episodes is None else tried[-episodes:])]
    items = (graph.item(f"m{number}") for number in sorted(wanted))
    newer = {relation.target: relation.source for relation in Graph(graph).relations(REPLACES)}
    return [
        msgspec.convert({"id": item.id, "kind": item.type, "replaced_by": newer.get(item.id, ""), **item.data}, Memory)
        for item in items
        if item and "text" in item.data
    ]


def essence(text: str) -> str:
    return " ".join(re.findall(r"\w+|[+#]", text.casefold())) or text


def write(log: SessionLog, call: OpenCall, _: Event | None) -> None:
    """Serve a write in a scope's session. What is known already is not kept twice."""
    args, cited = log.args(call), log.read(call.seq).data.get("cites")
    text, known = args["text"], {memory.id: memory for memory in listed(log)}
    if (replaces := args.get("replaces")) and replaces not in known:
        return log.refuse(call, "error", f"There is no memory {replaces[:40]}.")
    if replaces and (newer := known[replaces].replaced_by):
        if newer in known and essence(known[newer].text) == essence(text):
            return log.finish(call, "ok", {"value": newer})
        return log.refuse(call, "error", f"{replaces} has been replaced by {newer} already. Correct that one.")
    said = facts.Statement("episode", text) if args.get("kind") == "episode" else facts.read(text)
    current = [memory for memory in known.values() if not memory.replaced_by]
    same = next((memory for memory in current if essence(memory.text) == essence(text)), None)
    id = same.id if same else f"m{call.seq}"
    about = said.about or (known[replaces].about if replaces else "")
    outdated = [old for old in current if old is not same and (old.id == replaces or (about and old.about == about))]
    changes = [Change(type=REPLACES, source=id, target=old.id) for old in outdated]
    if not same:
        kind = args.get("kind") or (known[replaces].kind if replaces else said.kind)
        source = {"session": cited[0], "seq": cited[1]} if cited else {}
        source |= {"untrusted": True} if args.get("untrusted") else {}
        changes.insert(0, Change(id, kind, {"text": text, "time": log.now, "about": about, **source}))
    patches.commit(log, patches.plan(log, changes), call.seq)
    return log.finish(call, "ok", {"value": id})


# A session's side.


def learns(log: SessionLog) -> dict[str, Any] | None:
    """The scope that a session may add to. A child's task is no person's word, and a rehearsal leaves no trace."""
    return None if log.state.parent or log.state.rehearsal else scope_of(log)


def is_persons(message: Event) -> bool:
    is_from_outside = message.cause is None and message.data.keys().isdisjoint({"from", "untrusted"})
    return message.type == Type.MESSAGE_RECEIVED and is_from_outside and not is_erased(message)


def tell(log: SessionLog, scope: dict[str, Any], first: int, last: int, **args: Any) -> None:
    """`cites` is structure, so that erasing any of these events finds what came of them."""
    log.outbox.append(creation(scope))
    asked: Data = {"kind": "own", "name": WRITE, "cites": [log.name, first, last]}
    log.post(name_of(scope), Type.CALL_REQUESTED, asked, {"args": args})


def heard(log: SessionLog, window: Window) -> list[tuple[int, facts.Statement]]:
    """What the messages since the last request say that is worth keeping. Nothing else is ever a source."""
    messages = [log.read(seq) for seq in window.heard if seq not in window.excluded] if learns(log) is not None else []
    return [(m.seq, said) for m in messages if is_persons(m) for said in facts.statements(m.content["text"])]


def learn(log: SessionLog, window: Window) -> None:
    if (scope := learns(log)) is not None:
        for seq, said in heard(log, window):
            tell(log, scope, seq, seq, text=said.text, kind=said.kind)


def remember(log: SessionLog, call: OpenCall, answer: Event | None) -> None:
    """Serve `remember`. It takes only the user's own words, so a memory cannot breed or be planted by a tool."""
    if answer:
        if "value" in answer.content:
            return log.finish(call, "ok", {"value": f"Kept as {answer.content['value']}."}, answer.seq)
        return log.refuse(call, "error", answer.content["error"], answer.seq)
    args, now = log.args(call), log.state.seq
    if (scope := learns(log)) is None:
        return log.refuse(call, "error", "Nothing can be remembered from this session.")
    messages = filter(is_persons, log.between(max(1, now - QUOTABLE_EVENTS), now, {Type.MESSAGE_RECEIVED})[::-1])
    source = next((m.seq for m in messages if essence(args["text"]) in essence(m.content["text"])), None)
    if source is None:
        return log.refuse(call, "error", "The user did not say that here. Give their own words, exactly.")
    given = {"text": " ".join(args["text"].split())} | {key: args[key] for key in ("kind", "replaces") if key in args}
    log.outbox.append(creation(scope))
    return waits.ask(log, call, name_of(scope), WRITE, given, cites=[log.name, source, source])
