"""What a plugin is written with, and the host process that runs it."""

from logos.sdk.call import NOT_DONE, Call, CallError, ModelError, Resource, ToolError, query, resource
from logos.sdk.functions import Check, Function, Model, Tool, check, model, tool
from logos.sdk.port import Port

__all__ = [
    "NOT_DONE",
    "Call",
    "CallError",
    "Check",
    "Function",
    "Model",
    "ModelError",
    "Port",
    "Resource",
    "Tool",
    "ToolError",
    "check",
    "model",
    "query",
    "resource",
    "tool",
]
