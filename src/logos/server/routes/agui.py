"""AG-UI, for chat front ends. A thread is a session, a run goes on until it rests, and a wait is an interrupt."""

import contextlib
import functools
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Final, cast

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter

from logos.api import DELTA, Result, Runtime, Wait, check_name, check_prompt, outcomes
from logos.events.errors import LogosError, NotFound, UsageError
from logos.events.event import Event, Type
from logos.events.messages import Attachment
from logos.events.values import as_text, clean, clip, normalise
from logos.server import scopes
from logos.server.person import Person
from logos.server.routes.waits import WAIT_ID, closing
from logos.server.routing import Rt, Served, Who, file, name_for, picture, route
from logos.server.streams import Stream, pages

router: Final = APIRouter(prefix="/api")
NOTICE_CHARS: Final = 500
APPROVAL: Final = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "note": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}
REASONS: Final = {"approval": "confirmation", "budget": "confirmation", "question": "input_required"}
ANSWERS: Final[dict[str, dict[str, Any]]] = {  # What a front end sends to close each kind of wait.
    "approval": APPROVAL,
    "budget": APPROVAL,
    "question": {"type": "string"},
    "doubt": {"type": "object", "properties": {"done": {}, "not_done": {"const": True}}, "minProperties": 1},
}


@route(router, "POST /agents/{agent}/ag-ui", "admin", "text/event-stream", scoped=True)
async def run_ag_ui(rt: Rt, who: Who, agent: Served, body: ui.RunAgentInput) -> Stream:
    """Run an agent for an AG-UI front end. Only the user's new messages are taken: the log has the conversation."""
    thread = await scopes.name(rt, who, check_name(body.thread_id, "A thread's id"))
    said = [(message.id, prompt(message)) for message in unanswered(body.messages)]
    if not said and not body.resume:
        raise UsageError("There is nothing to run. End `messages` with one of the user's, or send `resume`.")

    async def told() -> AsyncGenerator[Sequence[ui.BaseEvent]]:
        yield [ui.RunStartedEvent(thread_id=body.thread_id, run_id=clean(body.run_id))]
        entries, translator = body.resume or [], Translator(rt, thread, body.messages)
        seen = await last_told(rt, thread, entries)
        async with contextlib.aclosing(pages(rt, thread, seen, deltas=True, until="rest")) as feed:
            await anext(feed)
            for entry in entries:
                if warning := await resume(rt, thread, entry, who):
                    yield list(translator.notice(clean(entry.interrupt_id), warning))
            for id, parts in said:
                await rt.start(
                    agent, parts, key=name_for(clean(id), "ag-ui"), **await scopes.starting(rt, who, thread, None)
                )
            result = await rt.get(thread)
            while result.status == "running" or seen < result.seq:
                events = await anext(feed)
                yield [made for event in events async for made in translator.tell(event)]
                stored = [event.seq for event in events if event.type != DELTA]
                if stored or not events:  # A child's wait brings it to rest with no event of its own.
                    seen, result = max([seen, *stored]), await rt.get(thread)
        yield [*translator.end_texts(), await translator.ending(result, body.thread_id, clean(body.run_id))]

    async def chunks() -> AsyncGenerator[bytes]:
        encoder = EventEncoder()
        try:
            async with contextlib.aclosing(told()) as batches:
                async for batch in batches:
                    yield "".join(map(encoder.encode, batch)).encode()
        except LogosError as error:
            yield encoder.encode(ui.RunErrorEvent(message=clean(str(error)))).encode()

    return Stream(chunks())


def unanswered(messages: Sequence[ui.Message]) -> list[ui.UserMessage]:
    last = max((place for place, message in enumerate(messages) if message.role in ("assistant", "tool")), default=-1)
    return [message for message in messages[last + 1 :] if isinstance(message, ui.UserMessage)]


def prompt(message: ui.UserMessage) -> list[str | Attachment]:
    parts: list[str | Attachment] = []
    for part in [ui.TextPart(text=message.content)] if isinstance(message.content, str) else message.content:
        if isinstance(part, ui.TextPart):
            parts.append(part.text)
        elif isinstance(part, ui.ImagePart) and isinstance(part.source, ui.DataSource):
            parts.append(picture(part.source.value))
        elif isinstance(part, ui.DocumentPart) and isinstance(part.source, ui.DataSource):
            about = part.metadata if isinstance(part.metadata, dict) else {}
            parts.append(file(part.source.value, str(about.get("filename") or about.get("name") or "")))
        else:
            raise UsageError(
                "A message may hold text, and images and documents as data. Nothing is fetched from an address."
            )
    check_prompt(parts)
    return parts


async def closed(rt: Runtime, thread: str, entry: ui.ResumeEntry) -> Event | None:
    return await closing(rt, thread, entry.interrupt_id) if re.fullmatch(WAIT_ID, entry.interrupt_id) else None


async def last_told(rt: Runtime, thread: str, entries: list[ui.ResumeEntry]) -> int:
    """The event after which a front end is told more. It has missed what followed a wait that closed without it."""
    try:
        seq = (await rt.get(thread)).seq
    except NotFound:
        return 0
    times = [event.time for entry in entries if (event := await closed(rt, thread, entry))]
    while times and seq and (await rt.read(thread, seq - 1, 1))[0].time >= min(times):
        seq -= 1
    return seq


def meaning(entry: ui.ResumeEntry) -> tuple[str, Any]:
    """The outcome that an entry asks for, and its value. Only an answer in so many words is consent."""
    fields = entry.payload if isinstance(entry.payload, dict) else {}
    if entry.status == "cancelled" or fields.get("approved") is False:
        return "denied", None
    if fields.get("approved") is True:
        return "approved", fields.get("editedArgs")
    if isinstance(entry.payload, str):
        return "answered", entry.payload
    if "done" in fields:
        return ("" if fields.get("not_done") is True else "done"), fields["done"]
    return ("not_done" if fields.get("not_done") is True else ""), None


async def resume(rt: Runtime, thread: str, entry: ui.ResumeEntry, who: Person) -> str | None:
    """Close an interrupt's wait. Returns a warning if the entry could not be used.

    A front end keeps its interrupts after an error and must send them again, so one that is over is never an error.
    """
    outcome, value = meaning(entry)
    wait = next((wait for wait in (await rt.get(thread)).waits if wait.id == entry.interrupt_id), None)
    if wait and entry.status == "cancelled" and outcome not in outcomes(cast(Any, wait.kind)):
        return None  # A doubt cannot be waved away, so the run ends with it again.
    try:
        if wait:
            await close(rt, thread, entry, who)
            return None
    except LogosError:
        if not await closed(rt, thread, entry):
            raise
    if not (event := await closed(rt, thread, entry)):
        return f"This thread has no interrupt {clean(entry.interrupt_id)!r:.40}, so that answer was not used."
    how, content = event.data.get("outcome", "withdrawn"), event.content
    is_moot = how == "elapsed" or (outcome == "denied" and how in ("expired", "withdrawn"))
    if is_moot or (how, content.get("value", content.get("args"))) == (outcome, normalise(value)):
        return None
    closer = f" by {content['by']}" if "by" in content else ""
    said = f": {clip(as_text(content['value']), NOTICE_CHARS)}" if "value" in content else "."
    return f"Your answer was not used. That request was already closed{closer}, as {how.replace('_', ' ')}{said}"


async def close(rt: Runtime, thread: str, entry: ui.ResumeEntry, who: Person) -> None:
    wait, note = entry.interrupt_id, entry.payload.get("note") if isinstance(entry.payload, dict) else None
    match meaning(entry):
        case "denied", _:
            await rt.deny(thread, wait, note=note, **who.signature)
        case "approved", args:
            await rt.approve(thread, wait, args=args, note=note, **who.signature)
        case "answered", text:
            await rt.answer(thread, wait, text, **who.signature)
        case "done", result:
            await rt.settle(thread, wait, done=result, **who.signature)
        case "not_done", _:
            await rt.settle(thread, wait, not_done=True, **who.signature)
        case _:
            raise UsageError(f"The payload for {wait!r:.40} does not fit that interrupt's responseSchema.")


class Translator:
    """Events of the log as events of AG-UI. People chat through it, so nothing is shown before its checks pass."""

    def __init__(self, rt: Runtime, session: str, messages: Sequence[ui.Message]) -> None:
        self._rt, self._session = rt, session
        self._open: dict[int, tuple[str, str]] = {}  # For each model call: its message's id, and the text so far.
        self._shown: set[int] = set()  # Replies.
        calls = [call for one in messages if isinstance(one, ui.AssistantMessage) for call in one.tool_calls or ()]
        self._known = {one.id for one in messages} | {call.id for call in calls}  # What the front end has already.

    def notice(self, about: str, text: str) -> Iterator[ui.BaseEvent]:
        if (id := f"notice_{about}") not in self._known:
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
            yield ui.TextMessageContentEvent(message_id=id, delta=text)
            yield ui.TextMessageEndEvent(message_id=id)

    async def _read(self, seq: int) -> Event:
        return (await self._rt.read(self._session, seq - 1, 1))[0]

    async def _is_checked(self, tool: str) -> bool:
        return tool in (await self._rt.agent_info(self._session)).checked

    async def tell(self, event: Event) -> AsyncIterator[ui.BaseEvent]:
        type, data, kind = event.type, event.data, event.data.get("kind")
        made: Iterable[ui.BaseEvent] = ()
        if type == DELTA and kind == "model":
            made = self._text(data["call"], event.cause, event.content["text"])
        elif type == Type.CALL_LOST:
            made = self._end_text(data["call"])
        elif type == Type.CALL_FINISHED and kind == "model":
            made = self._reply(event) if data["call"] in self._open or "calls" in (event.content or ()) else ()
        elif type == Type.TURN_ENDED and "answer" in data and data["answer"] not in self._shown:
            made = self._reply(await self._read(data["answer"]))
        elif type == Type.CALL_REQUESTED and kind == "tool":
            id, args = f"call_{event.seq}", as_text((event.content or {}).get("args", {}))
            made = (
                ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=data["name"]),
                ui.ToolCallArgsEvent(tool_call_id=id, delta=args),
                ui.ToolCallEndEvent(tool_call_id=id),
            )
        elif type == Type.CALL_FINISHED and kind == "tool":
            made = () if data["status"] == "ok" and await self._is_checked(data["name"]) else [result_of(event)]
        elif type == Type.GATE_REVIEWED and (judged := await self._read(data["of"])).data.get("kind") == "tool":
            made = [result_of(judged, withheld=data["action"] == "deny")]
        for one in made:
            if (getattr(one, "message_id", None) or getattr(one, "tool_call_id", None)) not in self._known:
                yield one

    def _text(self, call: int, attempt: int | None, text: str) -> Iterator[ui.BaseEvent]:
        id, before = self._open.get(call, (f"text_{attempt}", ""))
        if text and not before:
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
        if text:
            self._open[call] = id, before + text
            yield ui.TextMessageContentEvent(message_id=id, delta=text)

    def _end_text(self, call: int) -> Iterator[ui.BaseEvent]:
        if found := self._open.pop(call, None):
            yield ui.TextMessageEndEvent(message_id=found[0])

    def end_texts(self) -> list[ui.BaseEvent]:
        return [made for call in list(self._open) for made in self._end_text(call)]

    def _reply(self, event: Event) -> Iterator[ui.BaseEvent]:
        """Previews may have gaps. The logged text completes them, or else follows whole."""
        call, text = event.data["call"], (event.content or {}).get("text", "")
        before = self._open.get(call, ("", ""))[1]
        self._shown.add(event.seq)
        if f"text_{event.cause}" in self._known:  # It was streamed to an earlier run.
            return
        if not text.startswith(before):
            yield from self._end_text(call)
        yield from self._text(call, event.seq, text.removeprefix(before))
        yield from self._end_text(call)

    async def ending(self, result: Result, thread: str, run: str) -> ui.BaseEvent:
        finished = functools.partial(ui.RunFinishedEvent, thread_id=thread, run_id=run)
        if result.status == "waiting":
            interrupts = [await self._interrupt(wait) for wait in result.waits]
            return finished(outcome=ui.RunFinishedInterruptOutcome(interrupts=interrupts))
        if result.error or result.status == "failed":
            return ui.RunErrorEvent(message=result.error or "The turn failed.")
        if result.status == "done":
            return finished(outcome=ui.RunFinishedSuccessOutcome(), result=normalise(result.output))
        return finished(outcome=ui.RunFinishedCancelledOutcome())

    async def _interrupt(self, wait: Wait) -> ui.Interrupt:
        is_call = wait.kind == "approval" and wait.tool and wait.result is None and wait.id[1:].isdigit()
        return ui.Interrupt(
            id=wait.id,
            reason="tool_call" if is_call else REASONS.get(wait.kind, f"logos:{wait.kind}"),
            message="\n\n".join(filter(None, [wait.why, wait.preview])),
            tool_call_id=f"call_{(await self._read(int(wait.id[1:]))).data['of']}" if is_call else None,
            response_schema=ANSWERS.get(wait.kind),
            expires_at=datetime.fromtimestamp(wait.until, UTC).isoformat() if wait.until else None,
        )


def result_of(finished: Event, withheld: bool = False) -> ui.BaseEvent:
    content = finished.content or {}
    text = "A check withheld the result." if withheld else content.get("error") or as_text(content.get("value"))
    call = f"call_{finished.data['call']}"
    return ui.ToolCallResultEvent(message_id=f"result_{finished.seq}", tool_call_id=call, content=text, role="tool")
