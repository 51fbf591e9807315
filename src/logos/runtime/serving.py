"""The operations of a process that stays up: taking on work, and letting it go before a stop."""

import asyncio
import contextlib
import dataclasses

from logos.config.agent import config_of
from logos.events.errors import LogosError, UsageError
from logos.events.event import EVALS, root_of
from logos.runtime.sessions import Runnable, Sessions


async def adopt(sessions: Sessions) -> list[str]:
    """Take up the sessions that are due and whose agents are not ours. Returns why some cannot be, once for each."""
    engine, store, refused, problems = sessions.engine, sessions.store, sessions.refused, []
    now = engine.clock()
    for name, agent, _ in [*store.due(now, store.agents_due(now) - engine.served), *store.unread()]:
        root = root_of(name)
        is_ours = agent in engine.served or root in engine.worker.watched
        if not agent or is_ours or root.startswith(EVALS) or refused.get(root) == store.head(root):
            continue
        try:
            spec = engine.logged(sessions.load(root))
            scripts = [p.recipe.script for p in spec.plugins if p.recipe.script and not p.recipe.module]
            if scripts and not spec.origin:
                raise LogosError(f"Its code is in {scripts[0]}. Run that, or give it to the worker with -c.")
            await sessions.bind_agent(name, None)
            await engine.submit(name, [])
        except LogosError as error:
            problems += [] if root in refused else [f"{root} is left as it is. {error}"]
            refused[root] = store.head(root)
    return problems


async def offer(sessions: Sessions, agent: Runnable) -> str:
    """Serve an agent's plugins to the workers on the bus. Returns this site's id."""
    if not ((cluster := sessions.engine.executors.cluster) and cluster.remotes):
        raise UsageError("Say where the workers are, with bus= or LOGOS_BUS.")
    config = config_of(agent)
    isolated = [dataclasses.replace(source, isolation="process") for source in config.sources]  # Only those are served.
    loaded = await sessions.engine.load(dataclasses.replace(config, sources=isolated))
    return cluster.offer(lambda: loaded.index.spec.plugins).site


async def drain(sessions: Sessions, timeout: float) -> int:
    """Start nothing more, and give open calls up to `timeout` seconds. Returns how many are still open."""
    worker, linked = sessions.engine.worker, sessions.engine.executors.cluster
    offers = linked.offers if linked else None
    worker.drain()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            if offers:
                await offers.drain()
            while worker.drain() or any(held.session.fresh for held in worker.held.values()):
                await asyncio.sleep(0.01)
    return worker.drain() + (len(offers.callers) if offers else 0)
