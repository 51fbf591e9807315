"""OpenTelemetry spans by the GenAI conventions, derived from the log as it is committed.

A span is made whole from the event that ends it, and its ids from the events that began it. So a turn is one trace
however many processes take it up, and nothing is held while it waits.
"""

import functools
import os
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Final, NamedTuple

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from logos.events.event import KIN, Event, Type
from logos.events.values import as_text, clip, encode
from logos.kernel.state import MODEL_KINDS
from logos.kernel.waits import BETWEEN_SESSIONS
from logos.session import Session
from logos.store import Store

CAPTURE: Final = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_CONTENT_CHARS: Final = 16_000
ENDINGS: Final = (Type.TURN_ENDED, Type.UNDO_FINISHED)
OPENINGS: Final = (Type.MESSAGE_RECEIVED, Type.TURN_RESUMED, Type.FLOW_REQUESTED)
UNTRACED: Final = ("step", "own", "driver")  # The turn or the behavior stands for these.
FAILURES: Final = ("error", "unknown", "failed", "denied", "expired")
PROVIDERS: Final = {"openai-chat": "openai", "google": "gcp.gemini"}
SCOPE: Final = InstrumentationScope("logos")


class Place(NamedTuple):
    """A span: the turn after the event `seq`, or else whatever that event began."""

    session: str
    seq: int
    is_turn: bool = False


class Spans:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._captures = os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        named = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        self._resource = Resource.create({} if named else {"service.name": "logos"})
        self._sampler, self._limits = TracerProvider(shutdown_on_exit=False).sampler, SpanLimits()
        self._processor = BatchSpanProcessor(OTLPSpanExporter())
        self._ending = functools.lru_cache(4096)(self._last_ending)

    def close(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def committed(self, session: Session, events: Sequence[Event]) -> None:
        for event in events:
            if event.type == Type.CALL_FINISHED and event.data["kind"] not in UNTRACED:
                self._call(session.state.agent, event)
            elif event.type == Type.WAIT_CLOSED:
                opened = self._read(event.session, event.data["wait"])
                if opened.data["kind"] not in BETWEEN_SESSIONS:
                    facts = {"logos.wait.outcome": event.data["outcome"]}
                    self._send(f"wait {opened.data['kind']}", opened, event, facts)
            elif event.type == Type.FLOW_ENDED:
                if "workflow" not in (started := self._read(event.session, event.data["flow"])).data:
                    self._send(f"behavior {event.data['name']}", started, event, {})
            elif event.type == Type.UNDO_FINISHED:
                self._send(f"undo {session.state.agent}", self._read(event.session, event.data["through"]), event, {})
            elif event.type == Type.TURN_ENDED:
                self._turn(session.state.agent, event)

    def _read(self, session: str, seq: int) -> Event:
        return self._store.read(session, seq, seq)[0]

    def _last_ending(self, session: str, last: int) -> int:
        """The last end of a turn up to an event. Stretches are aligned, so that a long turn finds them cached."""
        first = last & (last - 1)
        found = self._store.read(session, first + 1, last, ENDINGS)
        return found[-1].seq if found else first and self._ending(session, first)

    def _above(self, place: Place) -> Place | None:
        session = place.session
        if place.is_turn:  # A child's first turn is the work of the call that it is named after.
            parent, _, call = session.rpartition(KIN)
            return Place(parent, int(call)) if parent and call.isdigit() and not place.seq else None
        began = self._read(session, place.seq)
        data = began.data
        if began.type == Type.UNDO_REQUESTED or isinstance(data.get("caller"), str):
            return None
        if began.type == Type.FLOW_STARTED and "workflow" not in data:
            return None
        if "within" in data:
            return Place(session, data["within"])
        if data.get("caller") and "follows" not in data and "workflow" not in self._read(session, data["caller"]).data:
            return Place(session, data["caller"])
        if began.type == Type.CALL_REQUESTED and data["kind"] == "undo":
            return Place(session, self._read(session, began.cause or 0).cause or 0)
        if "of" in data:
            subject = self._read(session, data["of"])
            if subject.type == Type.CALL_REQUESTED and subject.data["kind"] not in UNTRACED:
                return Place(session, subject.seq)
            return self._above(Place(session, subject.data.get("call", subject.seq)))  # Its span has ended, or is none.
        return Place(session, self._ending(session, place.seq), True)

    def _id(self, place: Place) -> bytes:
        return sha256(encode([self._read(place.session, 1).data["id"], *place])).digest()

    def _send(
        self, name: str, began: Event, ended: Event, facts: dict[str, Any], place: Place | None = None, **more: Any
    ) -> None:
        places = [place or Place(began.session, began.seq)]
        while above := self._above(places[-1]):
            places.append(above)
        trace, flags = int.from_bytes(self._id(places[-1])[16:]), TraceFlags(TraceFlags.SAMPLED)
        # Judged as a root, by the trace's id alone, so that every process keeps or drops the whole of a trace.
        if self._sampler.should_sample(Context(), trace, name).decision != Decision.RECORD_AND_SAMPLE:
            return
        own, *parent = (SpanContext(trace, int.from_bytes(self._id(one)[:8]), False, flags) for one in places[:2])
        failure = status if (status := ended.data.get("status")) in FAILURES else None
        why = (ended.content or {}).get("error") if self._captures and failure else None
        facts |= {"gen_ai.conversation.id": began.session, "logos.seq": began.seq}
        facts |= {"logos.status": status, "error.type": failure}
        given, limits = {key: value for key, value in facts.items() if value is not None}, self._limits
        span = ReadableSpan(
            name,
            own,
            parent[0] if parent else None,
            self._resource,
            BoundedAttributes(limits.max_span_attributes, given, max_value_len=limits.max_span_attribute_length),
            status=Status(StatusCode.ERROR, why) if failure else Status(),
            start_time=int(began.time * 1e9),
            end_time=int(ended.time * 1e9),
            instrumentation_scope=SCOPE,
            **more,
        )
        self._processor.on_end(span)

    def _turn(self, agent: str, ended: Event) -> None:
        session, after = ended.session, self._ending(ended.session, ended.seq - 1)
        said = self._store.read(session, after + 1, ended.seq, OPENINGS)
        is_workflow = bool(said) and said[0].type == Type.FLOW_REQUESTED
        operation, named = ("invoke_workflow", "workflow") if is_workflow else ("invoke_agent", "agent")
        facts = {"gen_ai.operation.name": operation, f"gen_ai.{named}.name": agent}
        if self._captures:
            facts["gen_ai.input.messages"] = messages("user", [event.content or {} for event in said])
            if "answer" in ended.data:
                answer = self._read(session, ended.data["answer"]).content or {}
                facts["gen_ai.output.messages"] = messages("assistant", [answer])
        began = said[0] if said else self._read(session, after + 1)
        self._send(f"{operation} {agent}", began, ended, facts, Place(session, after, True))

    def _call(self, agent: str, ended: Event) -> None:
        data, content = ended.data, ended.content or {}
        asked = self._read(ended.session, data["call"])
        facts = {"gen_ai.agent.name": agent, "logos.attempts": data.get("attempt", 0)}
        if data["kind"] in MODEL_KINDS:
            model = self._read(ended.session, ended.cause).data.get("model", "") if ended.cause else ""
            model = data.get("model", model)  # A fork may take its parent's reply.
            provider, _, name = model.partition(":")
            usage = data.get("usage", {})
            facts |= {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": PROVIDERS.get(provider, provider) if name else "logos",
                "gen_ai.request.model": name or model or None,
                "gen_ai.usage.input_tokens": usage.get("input"),
                "gen_ai.usage.output_tokens": usage.get("output"),
                "gen_ai.usage.cache_read.input_tokens": usage.get("cached"),
                "logos.cost.usd": usage.get("usd"),
            }
            if self._captures and data["status"] == "ok":
                facts["gen_ai.output.messages"] = messages("assistant", [content])
            return self._send(f"chat {name or model}".strip(), asked, ended, facts, kind=SpanKind.CLIENT)
        if data["kind"] != "tool":
            return self._send(f"{data['kind']} {data['name']}", asked, ended, facts)
        facts |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": data["name"],
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": f"call_{asked.seq}",
        }
        if self._captures:
            facts["gen_ai.tool.call.arguments"] = text(asked.content["args"])
            facts["gen_ai.tool.call.result"] = text(content["value"]) if "value" in content else None
        return self._send(f"execute_tool {data['name']}", asked, ended, facts)


def text(value: Any) -> str:
    return clip(as_text(value), MAX_CONTENT_CHARS)


def messages(role: str, contents: list[dict[str, Any]]) -> str:
    found = []
    for content in contents:
        calls = [{"type": "tool_call", "name": c["name"], "arguments": c.get("args")} for c in content.get("calls", ())]
        said = content.get("text") or content.get("args") or content.get("value")  # The last two are a workflow's.
        parts = [{"type": "text", "content": text(said)}] if said else []
        ending = {"finish_reason": "tool_call" if calls else "stop"} if role == "assistant" else {}
        found.append({"role": role, "parts": parts + calls, **ending})
    return as_text(found)
