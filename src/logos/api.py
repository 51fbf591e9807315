"""All that a surface, such as the command line or the server, may take from the runtime. See docs/runtime.md."""

from logos.kernel.waits import ASSIGNED, outcomes
from logos.runtime.agent import Agent
from logos.runtime.diagnosis import Finding
from logos.runtime.direct import Outcome, Ticket, ToolSession
from logos.runtime.drivers import NOT_RUNNING
from logos.runtime.handles import Handle
from logos.runtime.inputs import Prompt
from logos.runtime.inputs import message as check_prompt
from logos.runtime.inputs import name as check_name
from logos.runtime.inputs import new_name as new_session_name
from logos.runtime.log import Log
from logos.runtime.observers import DELTA
from logos.runtime.plugins import PluginInfo
from logos.runtime.reading import Inbox, Waiting
from logos.runtime.results import Result, Wait
from logos.runtime.runtime import Runtime
from logos.runtime.sessions import Runnable
from logos.runtime.typed import pairs, parse_json, result_value, settled_value
from logos.store import Page
from logos.workflows.items import Item
from logos.workflows.view import Graph

__all__ = [
    "ASSIGNED",
    "DELTA",
    "NOT_RUNNING",
    "Agent",
    "Finding",
    "Graph",
    "Handle",
    "Inbox",
    "Item",
    "Log",
    "Outcome",
    "Page",
    "PluginInfo",
    "Prompt",
    "Result",
    "Runnable",
    "Runtime",
    "Ticket",
    "ToolSession",
    "Wait",
    "Waiting",
    "check_name",
    "check_prompt",
    "new_session_name",
    "outcomes",
    "pairs",
    "parse_json",
    "result_value",
    "settled_value",
]  # fmt: skip
