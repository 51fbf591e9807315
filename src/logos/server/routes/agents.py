"""Routes about the agents that are served, and their plugins."""

from typing import Any, Final

from fastapi import APIRouter
from msgspec import Struct

from logos import extras
from logos.api import PluginInfo
from logos.config.agent import config_of
from logos.server.person import Role
from logos.server.routing import Name, Rt, Served, Who, route

router: Final = APIRouter()
VERSION: Final = extras.installed().version


class About(Struct):
    """`name`, `role` and `vars` are the token's. `workflows` are the `agents` that take arguments, not a prompt."""

    name: str
    role: Role
    agents: list[str]
    workflows: list[str]
    version: str
    vars: dict[str, Any]


@route(router, "GET /api", "reader", scoped=True)
async def about(rt: Rt, who: Who) -> About:
    """Whose token this is, and which agents are served."""
    workflows = [name for name, agent in rt.agents.items() if config_of(agent).settings.workflow]
    return About(who.name, who.role, list(rt.agents), workflows, VERSION, dict(who.vars))


@route(router, "GET /api/agents/{agent}/plugins", "reader")
async def list_plugins(rt: Rt, agent: Served) -> list[PluginInfo]:
    """An agent's plugins: what each offers, its processes, and any problem."""
    return await rt.plugins(agent)


@route(router, "POST /api/agents/{agent}/plugins/{plugin}/restart", "admin")
async def restart_plugin(rt: Rt, agent: Served, plugin: Name) -> list[PluginInfo]:
    """Load a plugin afresh. Running calls finish in the old processes."""
    await rt.restart_plugin(agent, plugin)
    return await rt.plugins(agent)
