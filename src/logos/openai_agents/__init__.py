"""Logos under an agent of the OpenAI Agents SDK: `Runner.run(durable(agent, s), prompt)`."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

from logos import extras
from logos.events.errors import UsageError
from logos.runtime.session_api import BlockingSession, Session
from logos.tools.functions import Tool

extras.require("openai-agents", "logos.openai_agents")

import agents
from agents import Agent, RunConfig

from logos.openai_agents.adapter import Adapter

__all__ = ["durable"]

T = TypeVar("T", bound=Agent[Any] | RunConfig | agents.Session)


def durable(part: T, session: Session | BlockingSession | None = None, *, tools: Iterable[Tool[..., Any]] = ()) -> T:
    """A copy of an agent whose model requests and tool calls go through a session, by default the current one.

    Do the same to a run's `RunConfig`, and to the SDK's `Session`. `tools` describe tools, with `logos.external`.
    """
    adapter = Adapter(session, tools)
    for kind, wrap in ((Agent, adapter.agent), (RunConfig, adapter.config), (agents.Session, adapter.memory)):
        if isinstance(part, kind):
            return cast(T, wrap(part))  # type: ignore[arg-type]
    raise UsageError(f"durable() takes an Agent, a RunConfig or a Session of the SDK, not a {type(part).__name__}.")
