"""Logos under an agent of LangChain: `create_agent(..., middleware=[Durable(s)])`, or in a graph of one's own."""

from collections.abc import Iterable, Sequence
from typing import Any

from logos import extras
from logos.runtime.adapters import Args, Binding, passing_as, warn_of
from logos.runtime.session_api import BlockingSession, Session
from logos.tools.functions import Tool

extras.require("langchain", "logos.langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core import messages as lc
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from logos.langchain.models import Asking
from logos.langchain.threads import THREAD, has_thread, rewound, start_of
from logos.langchain.tools import Gate, offer

__all__ = ["Durable"]


class Durable(AgentMiddleware[Any, Any]):
    """Sends model requests and tool calls through a session, by default the current one.

    `tools` describe some of the agent's tools, with `logos.external`.
    """

    def __init__(
        self, session: Session | BlockingSession | None = None, *, tools: Iterable[Tool[..., Any]] = ()
    ) -> None:
        self._binding = Binding(session, tools)

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A `ToolNode` whose calls go through the session."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def invoke(self, model: Runnable[Any, lc.AIMessage], messages: Sequence[Any]) -> lc.BaseMessage:
        """`model.invoke(messages)` as a step, for a node of one's own."""
        asking = Asking(self._binding.session, model, lc.convert_to_messages(messages))
        return asking.ask(lambda: ModelResponse([model.invoke(messages)])).result[0]

    async def ainvoke(self, model: Runnable[Any, lc.AIMessage], messages: Sequence[Any]) -> lc.BaseMessage:
        async def send() -> ModelResponse[Any]:
            return ModelResponse([await model.ainvoke(messages)])

        return (await Asking(self._binding.session, model, lc.convert_to_messages(messages)).aask(send)).result[0]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> ModelResponse[Any]:
        return self._asking(request).ask(lambda: handler(request))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> ModelResponse[Any]:
        return await self._asking(request).aask(lambda: handler(request))

    def _asking(self, request: ModelRequest[Any]) -> "Asking":
        session = self._binding.session
        for tool in request.tools:
            if isinstance(tool, BaseTool):
                session.declare(offer(tool))
            elif isinstance(tool, dict) and tool.get("type", "function") != "function":
                warn_of(str(tool.get("name") or tool["type"]))
        system = [request.system_message] if request.system_message else []
        return Asking(session, request.model, [*system, *request.state.get("messages", request.messages)])

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        """The gate goes in the tool itself. It then sees what other middleware changes or retries, and all errors."""
        gate = Gate(self._binding.session, request, handler)
        return gate.noted(
            handler(request.override(tool=gate.as_tool())) if request.tool else gate.invoke(request.tool_call)
        )

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        gate = Gate(self._binding.session, request, handler)
        return gate.noted(
            await (handler(request.override(tool=gate.as_tool())) if request.tool else gate.ainvoke(request.tool_call))
        )

    def before_agent(self, state: Any, runtime: Any) -> Args | None:
        """A thread keeps what an earlier run of this turn added. Take that back, so that the turn is replayed."""
        if not has_thread():
            return None
        (session := self._binding.session).skip()
        with passing_as(GraphBubbleUp):
            start = session.blocking.step(THREAD, lambda: start_of(state), key=THREAD, free=True)
        return rewound(session, state, start)

    async def abefore_agent(self, state: Any, runtime: Any) -> Args | None:
        if not has_thread():
            return None
        (session := self._binding.session).skip()
        with passing_as(GraphBubbleUp):
            start = await session.step(THREAD, lambda: start_of(state), key=THREAD, free=True)
        return rewound(session, state, start)
