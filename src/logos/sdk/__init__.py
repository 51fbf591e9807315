"""What a plugin is written with, and the host process that runs it."""

from logos.sdk.call import NOT_DONE, Call, ModelError, Resource, ToolError, resource
from logos.sdk.functions import Check, Function, Model, Tool, check, model, tool
from logos.sdk.port import Port

__all__ = [
    "NOT_DONE",
    "Call",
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
    "resource",
    "tool",
]
