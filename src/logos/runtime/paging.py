"""Paging from outside the core: what the `context` plugin may read, what it would bring in, and users' moves."""

import os
from collections.abc import Callable
from typing import Any, Final

import msgspec

from logos.agent import layout as layouts
from logos.agent import memory, transcript
from logos.agent.transcript import Lens
from logos.agent.window import UNBOUNDED
from logos.events.errors import LogosError, UsageError, sentence
from logos.events.event import Event, Type, is_erased
from logos.events.messages import Message, Text, ToolResult
from logos.events.paging import Choice, Entry, Outlook
from logos.events.values import CHARS_PER_TOKEN
from logos.kernel.builtins import CHOOSE, PAGER
from logos.runtime import inputs
from logos.runtime.sessions import Sessions
from logos.session import PAGE, Session, load
from logos.store.writing import key_digest
from logos.tools.frames import CallAborted, CallRequest

READ_CHARS: Final = 16_000  # What `recall` gives at once, where the window sets no limit.
PAGE_CHARS: Final = 4 * 2**20  # Of entries in one answer, unless a single group has more.
INDEXED_CHARS: Final = 400_000  # Of one entry. The middle of a longer one is read only when `recall` wants it.
MAX_TOKENS: Final = 10**7
PINS_SHARE: Final = 0.5
PATIENCE_SECONDS: Final = 1800.0  # A first question has the whole session indexed.


def outlook(session: Session) -> Outlook:
    window, has_agent = session.talk.window, bool(session.state.spec)
    layout = layouts.load(session, window.layout)
    limit = layout.limit or (has_agent and session.index.window) or READ_CHARS
    hidden = [*session.talk.hidden, *([seq, seq] for seq in window.excluded)]
    embeddings = not has_agent or session.index.settings.context.embeddings
    key = f"{session.state.id}-{window.erased}"
    # An imported session's id is anyone's text, and the key names a file.
    return Outlook(key_digest(key).hex(), layout.start, limit, layout.squeeze or UNBOUNDED, hidden, embeddings)


def settled(session: Session) -> int:
    """The last event of the groups that can no longer change, which are all that may be indexed."""
    talk, state = session.talk, session.state
    is_open = talk.turn or (talk.unreviewed and state.spec and session.index.checks)
    return talk.window.request - 1 if is_open and not talk.window.asking else state.seq - len(session.fresh)


def entries(session: Session, after: int) -> dict[str, Any]:
    """A page of the entries whose place is after `after`, and where the next begins."""
    last, reach = settled(session), PAGE
    while True:
        end = min(last, after + reach)
        # A step is whole once the next request has been made.
        requests = session.between(after + 2, end, {Type.CALL_REQUESTED}) if end < last else []
        ends = [event.seq - 1 for event in requests if event.data["kind"] == "model"]
        if ends or end == last:
            break
        reach *= 2
    end, chars, found = ends[-1] if ends else last, 0, list[Entry]()
    recall = session.index.recall.name if session.state.spec else ""
    for group in transcript.groups(session, after + 1, end, Lens(limit=1)):
        if chars > PAGE_CHARS:
            return {"entries": found, "next": group.at - 1}
        for event in (event for event in group.entries if not is_erased(event)):
            role, (text, missing), gap = transcript.role_of(event), transcript.ends(session, event), []
            if len(text) > INDEXED_CHARS:
                head, tail = INDEXED_CHARS * 3 // 4, INDEXED_CHARS // 4
                text, gap = text[:head] + text[-tail:], [head, len(text) + missing - tail]
            name = event.data["name"] if role == "tool" else ""
            only_recalls = role == "assistant" and recall and text.startswith(f"{recall}(")
            is_copy = bool(only_recalls or (name and name == recall))
            found.append(Entry(event.seq, group.at, role, text, name, is_copy, gap))
            chars += len(text)
    return {"entries": found, "next": end if end < last else None}


def text(session: Session, seq: int, start: int, end: int) -> str:
    return transcript.piece(session, [seq, start, end], Lens())


def memories(sessions: Sessions, session: Session, about: int) -> dict[str, Any]:
    """The current memories of a session's own scope, and the text of the message that they are wanted for."""
    scope = memory.scope_of(session)
    known = [] if scope is None else memory.listed(load(sessions.engine.store, memory.name_of(scope)))
    outdated = {said.about for _, said in memory.heard(session, session.talk.window) if said.about}  # Just now.
    return {
        "memories": [one for one in known if not (one.replaced_by or one.about in outdated)],
        "text": transcript.text_of(session, session.read(about))[:READ_CHARS] if about else "",
        "embeddings": session.index.settings.context.embeddings,
    }


async def recall(sessions: Sessions, session: str, query: str, tokens: int | None) -> list[Message]:
    past = sessions.load(session)
    if not isinstance(query, str) or not query.strip():
        raise UsageError("Give a query: the question that the messages should help with.")
    if tokens is None:
        tokens = (past.state.spec and past.index.window // 3) or READ_CHARS // CHARS_PER_TOKEN
    if not isinstance(tokens, int) or not 0 <= tokens <= MAX_TOKENS:
        raise UsageError(f"tokens must be a whole number from 0 to {MAX_TOKENS:,}, and {tokens!r:.40} is not.")
    args = {"for": "query", "query": inputs.value(query[:READ_CHARS], "The query"), "tokens": tokens}
    choice = msgspec.convert(await consult(sessions, past, args), Choice)
    found = []
    for span in transcript.joined(choice.passages):
        if text := transcript.piece(past, span, Lens()):
            entry = past.read(span[0])
            role: Any = transcript.role_of(entry)
            found.append(Message(role, (result(past, entry, text) if role == "tool" else Text(text),)))
    return found


def result(session: Session, entry: Event, text: str) -> ToolResult:
    number = session.read(entry.data["call"]).data["number"]
    return ToolResult(f"call_{number}", entry.data["name"], text, entry.data["status"] != "ok")


async def consult(sessions: Sessions, session: Session, args: dict[str, Any]) -> Any:
    engine, id = sessions.engine, os.urandom(12).hex()
    await engine.loader.pager()
    order = CallRequest(id, "service", CHOOSE.original, id, session.name, engine.clock(), 1, args=args)
    frame = await engine.unlogged.run(session, PAGER, CHOOSE, order, PATIENCE_SECONDS)
    if isinstance(frame, CallAborted) or frame.status != "ok":
        why = frame.unavailable or frame.crash if isinstance(frame, CallAborted) else frame.content.get("error")
        raise LogosError(f"The pager gave no answer. {sentence(why or 'Its process was lost.')} Try again.")
    return frame.content["value"]


async def move(sessions: Sessions, name: str, type: str, seq: int) -> None:
    """Pin, exclude or restore an entry. It takes effect at the next request."""
    session = sessions.load(name)
    entry = session.read(seq) if isinstance(seq, int) and 0 < seq <= session.state.seq else None
    if entry is None or not transcript.role_of(entry):
        problem = f"Event {seq!r:.40} of {name} is not a message, a reply or a result."
        raise UsageError(f"{problem} `logos context` lists those, with their numbers.")
    if type == Type.CONTEXT_PINNED and session.state.spec and (window := session.index.window):
        pins = map(session.read, {seq, *session.talk.window.pins})
        tokens = sum(len(transcript.text_of(session, pin)) for pin in pins) // CHARS_PER_TOKEN
        if tokens > PINS_SHARE * window:
            problem = f"The pins would take {tokens:,} tokens, and may take half of the window's {window:,}."
            raise UsageError(f"{problem} Restore another, or raise `tokens` under `[context]`.")
    if session.status == "running":
        await sessions.bind_agent(name, None)
    await sessions.engine.submit(name, [inputs.delivery(name, type, {"of": seq})])


QUERIES: Final[dict[str, Callable[..., Any]]] = {
    "outlook": lambda sessions, session: outlook(session),
    "entries": lambda sessions, session, after: entries(session, after),
    "text": lambda sessions, session, seq, start, end: text(session, seq, start, end),
    "memories": memories,
}
