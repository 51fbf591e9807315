"""Turning a conversation from elsewhere into a session, by playing it through the real kernel."""

import os
from typing import Any, Final

from logos.events.event import Input, Type, creating
from logos.events.spec import (
    Budget,
    Limits,
    Manifest,
    ModelSpec,
    Paging,
    PluginConfig,
    PluginSpec,
    Settings,
    Spec,
    ToolSpec,
)
from logos.history.chats import Chat, Said
from logos.history.files import BadFile
from logos.history.reading import Nothing
from logos.kernel import calls
from logos.kernel.agent_index import AgentIndex
from logos.kernel.cases import IMPORTED as AGENT
from logos.kernel.state import OpenCall
from logos.session import Session

NO_RESULT: Final = {"error": "The recording has no result for this call."}


def stand_in(chat: Chat, instructions: str) -> AgentIndex:
    """An agent that has the tools that were called, lets every call through, and has no code."""
    names = sorted({call.name for said in chat.said for call in said.calls})
    model = ModelSpec(name=chat.model or "recorded", plugin=AGENT)
    manifest = Manifest(tools=[ToolSpec(name=name, plugin=AGENT, parallel=True) for name in names], models=[model])
    settings = Settings(name=AGENT, instructions=instructions, route=[model.name], limits=Limits(repeats=0))
    settings.context = Paging(tools=len(names) + 1)
    settings.budgets = [Budget(steps=len(chat.said) + 1)]
    return AgentIndex(Spec(settings, [PluginSpec(PluginConfig(AGENT, script="another program"), manifest, AGENT)]))


class Player:
    def __init__(self, source: str, name: str, now: float) -> None:
        self._source = source
        self.session = Session(name, Nothing())
        self.session.now = now
        self._open: list[tuple[Any, OpenCall]] = []  # Tool calls without a result, by the recording's id.

    def play(self, chat: Chat) -> Session:
        session, script = self.session, chat.said
        opening = next((at for at, said in enumerate(script) if said.role != "system"), len(script))
        session.accept(creating(session.name, os.urandom(12).hex()).input)
        session.adopt(stand_in(chat, "\n\n".join(said.text for said in script[:opening])))
        for said in script[opening:]:
            pictures = {"images": said.images} if said.images else {}
            if said.role == "assistant":
                self._reply(said)
            elif said.role == "tool":
                self._result(said, {"error": said.text} if said.error else {"value": said.text, **pictures})
            else:
                type = Type.MESSAGE_RECEIVED if said.role == "user" else Type.MESSAGE_ADDED
                session.accept(Input(type, {}, {"text": said.text, **pictures}))
        self._give_up()
        if session.status == "running":  # Nobody answered, and nobody should now.
            session.log(Type.TURN_ENDED, None, {"status": "done", "unasked": True})
        return session

    def _reply(self, said: Said) -> None:
        session = self.session
        self._give_up()
        if session.status != "running":  # The assistant speaks first, or twice.
            session.log(Type.TURN_RESUMED, None, {})
        session.decide()
        [asking] = session.in_flight
        made = [{"name": call.name, "args": call.args} for call in said.calls]
        calls.deliver(session, asking, "ok", {"value": {"text": said.text} | ({"calls": made} if made else {})})
        session.decide()
        if len(session.in_flight) != len(made):
            raise BadFile(self._source, said.line, f"Message {said.number} has more tool calls than Logos allows.")
        self._open = list(zip((call.id for call in said.calls), session.in_flight, strict=True))

    def _result(self, said: Said, content: dict[str, Any]) -> None:
        for at, (id, call) in enumerate(self._open):
            if id == said.id or None in (id, said.id):
                del self._open[at]
                return calls.deliver(self.session, call, "error" if said.error else "ok", content)
        raise BadFile(self._source, said.line, f"Message {said.number} is the result of no open tool call.")

    def _give_up(self) -> None:
        for _, call in self._open:
            calls.deliver(self.session, call, "error", NO_RESULT)
        self._open = []
