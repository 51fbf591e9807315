import asyncio
import contextlib
import dataclasses
import os
from collections import defaultdict

from cyclopts import App

from logos.api import Runtime
from logos.cli.app import version
from logos.cli.options import ACTING, COMMON, Acting, AgentFile, By, Common, Drain, File, person
from logos.cli.screen import Screen, styled
from logos.cli.text import write_json
from logos.cluster.site import site_config
from logos.events.errors import UsageError, suggest
from logos.history.text import count

sites = App(name="sites", version=version)


async def silent(rt: Runtime) -> dict[str, list[tuple[str, str]]]:
    """Each site that does not answer, with the sessions and waits that are held up by it."""
    found = defaultdict(list)
    for one in (await rt.waits(["site"], limit=2**31)).waits:
        found[str(one.wait.site)].append((one.session, one.wait.id))
    return found


@sites.default
@sites.command(sort_key=0)
async def ls(*, common: Common = COMMON) -> None:
    """List the sites that do not answer, and the sessions that wait for each."""
    async with common.runtime_if_any() as rt:
        found = {site: sorted({name for name, _ in waits}) for site, waits in (await silent(rt)).items()}
    if common.json:
        write_json(found)
    lines = [f"{site} holds up {count(len(names), 'session')}: {', '.join(names[:8])}" for site, names in found.items()]
    Screen().print(*map(styled, lines or ["No session waits for a site."]))


@sites.command(sort_key=2)
async def dead(site: str, /, *, by: By = None, common: Acting = ACTING) -> None:
    """Declare that a site is gone for good. Its calls go to their probes, or else to a person.

    Args:
        site: Its id, as `logos sites` lists it. Make sure that it is switched off, or a call may happen twice.
    """
    async with dataclasses.replace(common, no_drive=True).runtime() as rt:
        found = await silent(rt)
        if site not in found:
            raise UsageError(f"No session waits for the site {site!r}. {suggest(site, found)}")
        for name, wait in found[site]:
            await rt.declare_dead(name, wait, by=person(by))
    if common.json:
        write_json({"site": site, "calls": len(found[site])})
    Screen().print(styled(f"Gave up {count(len(found[site]), 'call')}. Workers, or `logos resume`, go on from there."))


@sites.command(sort_key=1)
async def serve(*plugins: File, config: AgentFile = None, drain: Drain = 25, common: Acting = ACTING) -> None:
    """Serve plugins to the workers on a bus.

    Args:
        plugins: Python files, modules or built-ins. By default, the agent's plugins that are `remote`.
    """
    if not common.bus:
        raise UsageError("Say where the workers are, with --bus nats://HOST:4222 or LOGOS_BUS.")
    served = site_config(plugins, config)
    names = [source.recipe.name for source in served.sources]
    with Screen().capturing() as screen:
        async with common.runtime(create=True) as rt:
            site = await rt.offer(served)
            if common.json:
                write_json({"site": site, "plugins": names, "pid": os.getpid()})
            screen.print(styled(f"The site {site} serves {', '.join(names)}. Ctrl-C stops it."))
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            await rt.drain(drain)
