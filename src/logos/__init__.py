"""Logos: agents that can be killed at any instant and do nothing twice.

`__all__` and `logos.testing` are the whole public API. Names load on first use, so a tools
file pays only for the decorators.
"""

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from logos.config.agent import Critic
    from logos.config.plugins import MCP, Plugin
    from logos.events.errors import LogosError, Mismatch, NotFound, UsageError
    from logos.events.event import Event
    from logos.events.messages import File, Image, Message, Reply, Request, Text, ToolCall, ToolResult, Usage, Verdict
    from logos.events.spec import Board, Budget, Limits, Paging, Rule, Throttle, Waits
    from logos.runtime.agent import Agent
    from logos.runtime.entry import entry
    from logos.runtime.handles import Handle
    from logos.runtime.results import Result, Wait
    from logos.runtime.runtime import Runtime, open_session
    from logos.runtime.session_api import BlockingSession, Session, current_session
    from logos.server.app import http_app
    from logos.server.person import Person
    from logos.tools import NOT_DONE, Call, CallError, ModelError, ToolError, check, model, resource, tool
    from logos.tools.bodies import external
    from logos.tools.call import Suspended, current_call
    from logos.tools.context import Context
    from logos.tools.flows import behavior, workflow
    from logos.workflows.items import Conflict, Item
    from logos.workflows.view import Graph

__all__ = [
    "MCP", "NOT_DONE", "Agent", "BlockingSession", "Board", "Budget", "Call", "CallError", "Conflict", "Context",
    "Critic", "Event", "File", "Graph", "Handle", "Image", "Item", "Limits", "LogosError", "Message", "Mismatch",
    "ModelError", "NotFound", "Paging", "Person", "Plugin", "Reply", "Request", "Result", "Rule", "Runtime", "Session",
    "Suspended", "Text", "Throttle", "ToolCall", "ToolError", "ToolResult", "Usage", "UsageError", "Verdict", "Wait",
    "Waits", "behavior", "check", "current_call", "current_session", "entry", "external", "http_app", "model",
    "open_session", "resource", "tool", "workflow",
]  # fmt: skip

_HOMES = {  # Lightest first.
    "events.errors": ("LogosError", "Mismatch", "NotFound", "UsageError"),
    "events.event": ("Event",),
    "events.messages": (
        "File",
        "Image",
        "Message",
        "Reply",
        "Request",
        "Text",
        "ToolCall",
        "ToolResult",
        "Usage",
        "Verdict",
    ),
    "events.spec": ("Board", "Budget", "Limits", "Paging", "Rule", "Throttle", "Waits"),
    "workflows.items": ("Conflict", "Item"),
    "workflows.view": ("Graph",),
    "tools": ("NOT_DONE", "Call", "CallError", "ModelError", "ToolError", "check", "model", "resource", "tool"),
    "tools.call": ("Suspended", "current_call"),
    "tools.bodies": ("external",),
    "tools.context": ("Context",),
    "tools.flows": ("behavior", "workflow"),
    "config.plugins": ("MCP", "Plugin"),
    "config.agent": ("Critic",),
    "runtime.results": ("Result", "Wait"),
    "runtime.handles": ("Handle",),
    "runtime.session_api": ("BlockingSession", "Session", "current_session"),
    "runtime.runtime": ("Runtime", "open_session"),
    "runtime.agent": ("Agent",),
    "runtime.entry": ("entry",),
    "server.person": ("Person",),
    "server.app": ("http_app",),
}
_ADAPTERS = ("pydantic_ai", "openai_agents", "langchain")  # Each needs the extra of its name.

if not TYPE_CHECKING:

    def _load(module: str) -> Any:
        """Importing makes many objects and no garbage, so the collector would only slow it."""
        was_on = gc.isenabled()
        gc.disable()
        try:
            return importlib.import_module(f"logos.{module}")
        finally:
            if was_on:
                gc.enable()

    def __getattr__(name: str) -> Any:
        if name == "http_app" and not (extras := importlib.import_module("logos.extras")).has("server"):
            return lambda *_, **__: extras.require("server", name)  # Only when it is used, so `import *` works.
        if name in _ADAPTERS:
            return importlib.import_module(f"logos.{name}")
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(_load(module), name)
                return value
        raise AttributeError(f"module 'logos' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
