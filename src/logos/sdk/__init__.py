"""What a plugin is written with, and the host process that runs it."""

from logos.sdk.call import NOT_DONE, Call, CallError, ModelError, ToolError, query
from logos.sdk.functions import Check, Function, Model, Tool, check, model, tool
from logos.sdk.port import Port
from logos.sdk.resources import Resource, resource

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
