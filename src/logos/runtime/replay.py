"""Replaying with an agent as it is today. Its flows' code runs again, and no model, tool or server is started."""

import dataclasses
import os
from typing import Any

from logos.config.agent import AgentConfig
from logos.config.plugins import PluginSource
from logos.events.errors import LogosError, Mismatch, UsageError
from logos.events.event import Type, root_of
from logos.events.spec import Manifest, ModelSpec, PluginConfig, PluginSpec, Spec
from logos.history import reading, wording
from logos.history import replay as replaying
from logos.history.replay import Difference, Replay
from logos.kernel import handoffs
from logos.kernel.agent_index import AgentIndex
from logos.runtime import inputs, session_api
from logos.runtime.assembly import fit
from logos.runtime.attempts import QUEUE_SECONDS
from logos.runtime.driver import Driver
from logos.runtime.engine import Engine
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.loading import BRIDGES
from logos.runtime.sessions import Sessions
from logos.runtime.variants import fixed
from logos.session import Session
from logos.tools.failures import explain
from logos.tools.frames import CallAborted, CallRequest, Result
from logos.tools.functions import describe


async def replay(sessions: Sessions, name: str, given: AgentConfig | None, logged: bool) -> Replay:
    engine, store = sessions.engine, sessions.engine.store
    names, root, note = reading.chosen(store, name), sessions.load(root_of(name)), ""
    config, loaded = None, None
    try:
        try:
            if root.state.spec and not logged and (chosen := given or own(engine, root)):
                chosen = await fixed(chosen, root.vars, engine.executors.in_process.on_caller)
                config = quiet(chosen, handoffs.first_agent(root).spec)
                loaded = await engine.load(config)
                for error in (p.error for member in loaded.team() for p in member.plugins.values() if p.error):
                    raise UsageError(error)
        except UsageError as error:
            if given:
                raise
            loaded, note = None, f"The logged agent was used, since today's does not load: {error}"
        found = Replay(name, agent="today" if loaded else "logged", note=note)
        for member in names:
            if found.identical:
                await replaying.replay(store, member, CurrentAgent.of(engine, loaded, sessions.load(member)), found)
        if found.identical and root.driven.has_entry and name == root.name:
            await run_turns(engine, loaded, root, found)
        return found
    finally:
        if config:
            engine.forget(config)


async def run_turns(engine: Engine, loaded: LoadedAgent | None, session: Session, found: Replay) -> None:
    """Put each turn's record before today's entry function, and compare what that asks for and returns."""
    erased = session.latest("erased")
    asked = reading.walk(engine.store, session.name, types={Type.CALL_REQUESTED})
    for turn in dict.fromkeys(event.data["caller"] for event in asked if event.data["kind"] == "driver"):
        if not (loaded and loaded.config.entry and loaded.index.settings.entry) or (erased and turn < erased.seq):
            found.trusted += 1
            continue
        driver = Driver(engine.worker, loaded, session, turn)
        run = session_api.run_entry(driver, loaded.config.entry, loaded.index.settings.entry)
        found.rerun, (error, output) = found.rerun + 1, await engine.executors.in_process.on_caller(run)
        outcome, missing, seq = driver.record.outcome, driver.record.missing(0), 0
        status = outcome.data["status"] if outcome else ""
        if isinstance(error, Mismatch) and (status in ("ok", "error") or not error.at_end):
            seq, changes = error.seq or session.state.seq, [str(error)]
        elif missing and not isinstance(error, Mismatch):
            ending = f"fails first: {explain(error)}" if error else "ends without that"
            seq, changes = missing.request.seq, [f"{driver.record.recount(missing)}, and today's code {ending}"]
        elif outcome and status in ("ok", "error"):
            then = {"value": outcome.content["value"]} if status == "ok" else {"fails": True}
            changes = list(
                wording.values("", then, {"fails": True} if error else {"value": loaded.secrets.redact(output)})
            )
            seq = outcome.seq * bool(changes)
        if seq:
            found.identical, found.difference = False, Difference(session.name, seq, session.read(seq), None, changes)
            return


def own(engine: Engine, root: Session) -> AgentConfig | None:
    if loaded := engine.find(root.name, root.state.agent):
        return loaded.root.config
    is_foreign = root.state.spec <= engine.store.imported(root.name)
    return None if is_foreign else inputs.rebuild(engine.logged(root))


def quiet(config: AgentConfig, logged: Spec | None) -> AgentConfig:
    """The same agent, with what need not be started taken on trust."""
    settings = config.settings
    models = {*settings.route, settings.cheaper, *(critic.critic for critic in settings.critics)}
    known = {plugin.recipe.name: plugin.manifest for plugin in logged.plugins} if logged else {}

    def offered(source: PluginSource) -> Manifest | None:
        recipe, name = source.recipe, source.recipe.name
        if source.functions:
            manifest = fit(recipe, describe(source.functions))
            return None if manifest.flows else manifest
        if name in known and (name in models or known[name].models or recipe.module in BRIDGES):
            return known[name]
        return fit(recipe, Manifest(models=[ModelSpec(name=name)])) if name in models else None

    def stand_in(source: PluginSource) -> PluginSource:
        if (manifest := offered(source)) is None:
            return source
        recipe = PluginConfig(
            source.recipe.name, script="a replay"
        )  # A script's plugin without its functions never starts.
        return PluginSource(recipe, logged=PluginSpec(recipe, manifest, "replay"))

    before = {spec.settings.name.rpartition("/")[2]: spec for spec in logged.members} if logged else {}
    members = [quiet(member, before.get(member.settings.name)) for member in config.members]
    return dataclasses.replace(config, sources=list(map(stand_in, config.sources)), members=members)


class CurrentAgent:
    def __init__(self, engine: Engine, index: AgentIndex) -> None:
        self._engine, self.index = engine, index
        self._lane = os.urandom(8).hex()  # Keeps its coroutines apart from those of the session itself.

    @classmethod
    def of(cls, engine: Engine, loaded: LoadedAgent | None, session: Session) -> "CurrentAgent | None":
        member = loaded.member(session.state.agent) if loaded and session.state.spec else None
        return cls(engine, member.index) if member else None

    async def step(self, session: Session, name: str, order: dict[str, Any]) -> Result | None:
        """What a flow's code makes of a step now, or None if that code is not here."""
        flow = self.index.flows.get(name)
        plugin = self.index.plugins[flow.plugin] if flow else None
        if flow is None or plugin is None or not self._engine.executors.has(plugin.version):
            return None
        id, args = f"{self._lane}-{order['at']}", order | {"lane": self._lane}
        sent = CallRequest(
            id, "step", flow.original or name, id, session.name, order["time"], 1, vars=session.vars, args=args
        )
        frame = await self._engine.unlogged.run(session, plugin, flow, sent, flow.timeout + QUEUE_SECONDS)
        if isinstance(frame, CallAborted):
            raise LogosError(f"Today's code of {name} could not be run. {frame.unavailable or frame.crash}".strip())
        return frame
