"""The log as a model may read it: what a conversation holds, without what was kept from its model."""

from fnmatch import fnmatchcase
from typing import Any, Final

from logos.events.event import Event, Type, is_users
from logos.events.index_keys import index_key
from logos.events.values import as_text, clip
from logos.history import reading, search
from logos.session import Session, load
from logos.store import Filter, Store

PAGE_CHARS: Final = 12_000
ENTRY_CHARS: Final = 2000
HITS: Final = 10


def entry(session: Session, event: Event) -> dict[str, Any] | None:
    """Never vars, the agent's definition, a before-image, a flow's calls, or what a check or a person has withheld."""
    data, content, kind = event.data, event.content, event.data.get("kind")
    if "caller" in data or event.seq in session.talk.window.excluded:
        return None
    if is_users(event.type):
        role, name, said = "event", event.type, content
    elif event.type == Type.MESSAGE_RECEIVED:
        role, name, said = "message", "", content["text"]
    elif event.type == Type.CALL_REQUESTED and kind == "tool":
        role, name, said = "call", data["name"], content["args"]
    elif event.type == Type.CALL_FINISHED and kind in ("tool", "model") and not is_withheld(session, event):
        role, name = ("reply", "") if kind == "model" else ("result", data["name"])
        said = content.get("text" if kind == "model" else "value") if data["status"] == "ok" else content["error"]
    else:
        return None
    found = {"seq": event.seq, "kind": role, "name": name, "status": data.get("status") if role == "result" else ""}
    return {key: value for key, value in found.items() if value} | {"text": as_text(said)} if said != "" else None


def is_withheld(session: Session, event: Event) -> bool:
    if review := session.latest(index_key("review", event.seq)):
        return bool(review.data["action"] == "deny")
    is_unjudged = event.seq in session.talk.unreviewed and session.index.checks_after(event.data["name"])
    return bool(is_unjudged) or event.seq == session.talk.reply


def read(store: Store, name: str, after: int) -> dict[str, Any]:
    reading.head(store, name)
    session, found, chars = load(store, name), list[dict[str, Any]](), 0
    for event in reading.walk(store, name, min(max(after, 0), session.state.seq) + 1):
        if event.seq <= session.state.seq and (one := entry(session, event)):
            one["text"] = clip(one["text"], ENTRY_CHARS)
            if (chars := chars + len(one["text"]) + 60) > PAGE_CHARS:
                return {"entries": found, "more_after": event.seq - 1}
            found.append(one)
    return {"entries": found}


def find(store: Store, own: Session, text: str, patterns: list[str], tool: str) -> list[dict[str, Any]]:
    """Its own session comes first. What `tool` was asked and answered is left out, since that is this search."""
    others = (
        row.name for row in store.sessions(Filter(vars=own.scope)) if any(fnmatchcase(row.name, p) for p in patterns)
    )
    found: list[dict[str, Any]] = []
    for root in dict.fromkeys([own.name, *(others if patterns else ())]):
        sessions: dict[str, Session] = {}
        for event in search.matching(store, text, root, 5 * HITS) if len(found) < HITS else ():
            session = sessions[event.session] = sessions.get(event.session) or load(store, event.session)
            one = entry(session, event) if event.seq <= session.state.seq else None
            if one and one.get("name") != tool:
                found.append({"session": event.session, **one, "text": search.excerpt(one["text"], text)})
    return found[:HITS]
