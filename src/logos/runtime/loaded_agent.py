"""An agent as this runtime has it now: its configuration, with every change since, loaded."""

import asyncio
import dataclasses
import logging
import os
import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from logos.config.agent import AgentConfig
from logos.config.plugins import PluginSource
from logos.events.errors import UsageError, sentence, suggest
from logos.events.event import Type
from logos.events.spec import CheckSpec, Isolation, Manifest, PluginSpec, Spec
from logos.events.unset import only_in_dotenv
from logos.isolation.pools import IsolatedPlugin
from logos.kernel.agent_index import AgentIndex
from logos.runtime import inventory
from logos.runtime.assembly import assemble, fit, verify
from logos.runtime.changes import VARIED, Changes
from logos.runtime.inheritance import inherit
from logos.runtime.loading import (
    BRIDGES,
    FILES,
    MODELS,
    SHELL,
    STALL_SECONDS,
    LoadedPlugin,
    Loader,
    read,
    secret_values,
    stamps,
)
from logos.store import Store
from logos.tools.loader import StartFailed
from logos.tools.secrets import Secrets

logger = logging.getLogger("logos")


class LoadedAgent:
    index: AgentIndex
    root: "LoadedAgent"

    def __init__(self, config: AgentConfig, store: Store, loader: Loader, parent: "LoadedAgent | None" = None) -> None:
        self.config, self.root = config, parent.root if parent else self
        self.name: str = f"{parent.name}/{config.settings.name}" if parent else config.settings.name
        self.isolation: Isolation | None = config.isolation or (parent.isolation if parent else None)
        handed = parent and config.settings.name in parent.config.settings.handoffs
        self._handers: list[str] = [*parent._handers, parent.config.settings.name] if parent and handed else []
        for name in (tool.handoff for tool in config.settings.natives if tool.handoff):
            if name not in (*config.settings.handoffs, *self._handers) and name not in (
                one.removesuffix(VARIED) for one in self._handers
            ):
                raise UsageError(f"{self.name} cannot hand back to {name!r}. {suggest(name, self._handers)}")
        self.changes = Changes(store, self.name)
        self._store, self._loader = store, loader
        sources = [] if parent else [source for member in config.team() for source in member.sources]
        loader.keys.learn(sources, (name for member in config.team() for name in member.varying.variables))
        named = (parent._secrets if parent else {}) | secret_values(config.settings.secrets)
        folder = os.path.dirname(config.origin.file) if config.origin else "."
        for name in config.settings.secrets:
            if name not in named and (hint := only_in_dotenv(name, folder)):
                logger.warning("The secret %s", hint)
        self._secrets: dict[str, str] = loader.keys.beside(named, sources)
        self.secrets = Secrets(self._secrets)
        self.plugins: dict[str, LoadedPlugin] = {}
        self.lock = asyncio.Lock()
        self._applied = self.looked = -1
        self._late: dict[str, asyncio.Task[LoadedPlugin]] = {}
        self._reloading_since: float | None = None
        self._spec: Spec | None = None  # Without what it inherits, and without its members.
        self.members = {member.settings.name: LoadedAgent(member, store, loader, self) for member in config.members}

    def team(self) -> Iterator["LoadedAgent"]:
        yield self
        for member in self.members.values():
            yield from member.team()

    def member(self, agent: str) -> "LoadedAgent | None":
        """The one of its team with this full name, whatever the root was called when the name was given."""
        found: LoadedAgent | None = self
        for name in agent.split("/")[1:]:
            found = found and found.members.get(name)
        return found

    @property
    def has_index(self) -> bool:
        """A member gets its own only once its whole team has loaded."""
        return hasattr(self, "index")

    @property
    def is_loaded(self) -> bool:
        return self._applied >= 0

    @property
    def reloading_seconds(self) -> float:
        return 0.0 if self._reloading_since is None else time.monotonic() - self._reloading_since

    @property
    def is_stale(self) -> bool:
        if self.changes.seq != self._applied or any(task.done() for task in self._late.values()):
            return True
        return any(plugin.is_edited for plugin in self.plugins.values())

    async def refresh(self) -> None:
        """Load what is new or edited. After the first time, a plugin that fails leaves its old version serving."""
        async with self.lock:
            first = not self.is_loaded
            if first and any("command" in source.recipe.options for source in self.config.sources):
                for one in self.root.team():  # A server's sandbox is made once, as it starts.
                    one._take_stock([])
            if first:
                for outcome in await asyncio.gather(
                    *(m.refresh() for m in self.members.values()), return_exceptions=True
                ):
                    if outcome:
                        raise outcome
            self.changes.catch_up()
            if not self.is_stale:
                return
            applied, sources = self.changes.seq, self._sources()
            self._loader.prepare(sources.values(), self.isolation)
            self._reloading_since = time.monotonic()
            results = await asyncio.gather(*(self._load(s, first) for s in sources.values()), return_exceptions=True)
            self._reloading_since = None
            by_name = dict(zip(sources, map(unwrap, results), strict=True))
            by_name = by_name if first else {name: self._if_it_has_what_it_uses(name, by_name) for name in by_name}
            try:
                self._publish(by_name)
            except UsageError:
                self._publish(self._without_clashes(by_name, first))
            for loaded in self.team() if first and self.root is self else ():
                if loaded.config.is_agent and not any(source.logged for source in loaded.config.sources):
                    for warning in verify(loaded.index, loaded.config.settings):
                        logger.warning("%s", warning)
            self._applied = applied

    def _sources(self) -> dict[str, PluginSource]:
        own = {source.recipe.name: source for source in self.config.sources}
        for name, added in self.changes.added.items():
            if name not in own or own[name].recipe != added.recipe:
                own[name] = PluginSource(added.recipe, logged=added)
        for name, source in own.items() if self.root.config.is_muted else ():
            if not (source.functions or source.recipe.module in MODELS):
                own[name] = dataclasses.replace(source, recipe=replace(source.recipe, muted=True))
        return own

    async def _load(self, source: PluginSource, first: bool) -> LoadedPlugin:
        name = source.recipe.name
        old, restarts = self.plugins.get(name), self.changes.restarts[name]
        old = old if old and old.source.recipe == source.recipe else None
        gone = name in self.changes.removed
        same = old and old.restarts == restarts and not old.is_edited and bool(old.spec.version) != gone
        late = self._late.get(name)
        if old and same and not (late and late.done()):
            return old
        if self._late.pop(name, None) and late and not same:
            late.cancel()
        known = old.spec if old else source.logged
        if gone and known:
            return LoadedPlugin(source, replace(known, version=""), restarts, stamps(known.manifest.files))
        seen = stamps(known.manifest.files) if known else []  # Before loading, so that no later save is missed.
        try:
            again = old if old and (old.restarts != restarts or old.is_edited) else None
            new = late.result() if late and same else await self._start(source, restarts, again, first)
        except UsageError as error:
            outage = isinstance(error, StartFailed) and source.recipe.module in BRIDGES
            if first and not (known or gone or outage):
                raise
            failed = PluginSpec(source.recipe, known.manifest if known else Manifest(), "")
            return rejected(LoadedPlugin(source, failed, restarts, seen), old, error)
        for tool, why in new.spec.manifest.skipped.items():
            logger.warning("The tool %s of %s is set aside: %s", tool, name, why)
        if gone:
            new.spec = replace(new.spec, version="")
        return new

    def _if_it_has_what_it_uses(self, name: str, by_name: dict[str, LoadedPlugin]) -> LoadedPlugin:
        """An edit reloads a flow's code, but the agent's list of tools and sub-agents was made when it was defined."""
        new, old = by_name[name], self.plugins.get(name)
        known = {*self.index.tools, *(tool.name for one in by_name.values() for tool in one.spec.manifest.tools)}
        known |= {used for flow in (old or new).spec.manifest.flows for used in flow.uses}
        for flow in new.spec.manifest.flows:
            if lacking := ", ".join(used for used in flow.uses if used not in known):
                why = f"{flow.name} now uses {lacking}, which {self.name} lacks. Restart to take that up."
                return rejected(new, old, UsageError(why))
        return new

    async def _start(
        self, source: PluginSource, restarts: int, again: LoadedPlugin | None, first: bool
    ) -> LoadedPlugin:
        """A bridge that held up the last start gets only a moment, and is offered later if it does come up."""
        loading = self._loader.load(source, self.isolation, self._secrets, restarts, again)
        if not (why := first and self._loader.stall(source)):
            return await loading
        task = asyncio.create_task(loading)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())  # We may close before we look.
        await asyncio.wait([task], timeout=STALL_SECONDS)
        if task.done():
            return task.result()
        self._late[source.recipe.name] = task
        raise StartFailed(f"Last time: {sentence(why)} It is being tried again meanwhile.")

    def _without_clashes(self, by_name: dict[str, LoadedPlugin], first: bool) -> dict[str, LoadedPlugin]:
        """A name stays with the plugin that had it. Only the newcomer is rejected, and other changes go ahead."""
        kept = {name: old for name, old in self.plugins.items() if name in by_name and is_serving(old.spec)}
        for name, new in by_name.items():
            try:
                self._assemble({key: p.spec for key, p in (kept | {name: new}).items()}, self.changes.removed)
            except UsageError as error:
                if first and name not in self.changes.added:
                    raise
                new = rejected(new, kept.get(name), error)
            kept[name] = new
        return {name: kept[name] for name in by_name}

    def _assemble(self, plugins: dict[str, PluginSpec], removed: set[str]) -> list[PluginSpec]:
        gone = "The plugin {0} was removed. Bring it back with `logos plugins add`."
        marked = [replace(p, missing=gone.format(name)) if name in removed else p for name, p in plugins.items()]
        return assemble(self.config.settings, marked)

    def _take_stock(self, plugins: list[PluginSpec]) -> None:
        self._loader.inventory.add(("closed", os.path.abspath(path)) for path in self._loader.keys.files())
        self._loader.inventory.add(inventory.entries(self.config, plugins))

    def _publish(self, by_name: dict[str, LoadedPlugin]) -> None:
        plugins = self._assemble({name: plugin.spec for name, plugin in by_name.items()}, self.changes.removed)
        plugins = [
            p if p.missing else replace(p, version=self._loader.restore(by_name[p.recipe.name])) for p in plugins
        ]
        self._take_stock(plugins)
        settings = self.config.settings
        settings = replace(settings, name=self.name, instructions=self.secrets.redact(settings.instructions))
        self.plugins, self._spec = by_name, Spec(settings, plugins, self.config.origin)
        if self.root._spec:
            self.root._compose(None)

    def _compose(self, parent: Spec | None) -> Spec:
        assert self._spec, "members are loaded before their parent"
        spec = inherit(parent, self._spec) if parent else self._spec
        self.index = AgentIndex(
            replace(spec, members=[member._compose(handed_down(spec)) for member in self.members.values()])
        )
        return self.index.spec

    def amend(self, isolated: IsolatedPlugin, offered: Manifest) -> bool:
        """Take a running plugin's word for what it offers now."""
        plugin = self.plugins.get(isolated.name)
        if (
            plugin is None
            or plugin.in_process
            or self._loader.processes.plugins.get(plugin.spec.version) is not isolated
        ):
            return False
        manifest = replace(fit(plugin.source.recipe, offered), files=plugin.spec.manifest.files)
        if manifest == plugin.spec.manifest:
            return False
        amended = dataclasses.replace(plugin, spec=replace(plugin.spec, manifest=manifest))
        try:
            self._publish({**self.plugins, isolated.name: amended})
        except UsageError as error:
            logger.warning("%s The agent keeps the tools that it had.", error)
            return False
        isolated.manifest = manifest
        self._loader.remember(plugin.source, manifest, read(manifest.files))
        return True

    async def change(self, now: float, type: str, name: str, source: PluginSource | None = None) -> None:
        """Add, remove or restart a plugin for every runtime that has this agent."""
        async with self.lock:
            new = source and await self._loader.load(
                source, self.isolation, self._secrets, self.changes.restarts[name], None
            )
            with self._store.transaction():  # Decided and logged at once, so of two claims to a name one loses.
                self._store.queue_for(self.changes.session)
                self.changes.catch_up()
                self.changes.append(now, self._entries(type, name, new.spec if new else None))
            if new and source and source.env:  # Only this process has those values.
                self.config.sources = [s for s in self.config.sources if s.recipe.name != name] + [source]
            if new:
                self.plugins[name] = new
        await self.refresh()
        if type == Type.PLUGIN_RESTARTED and (error := self.plugins[name].error):
            raise UsageError(error)

    def _entries(self, type: str, name: str, new: PluginSpec | None) -> list[tuple[str, str, object]]:
        plugins = {name: plugin.spec for name, plugin in self.plugins.items()}
        for key, added in self.changes.added.items():  # Ours is the newer if its code has been edited since.
            if not ((ours := plugins.get(key)) and ours.recipe == added.recipe and ours.version):
                plugins[key] = added
        removed = self.changes.removed
        present = plugins.keys() - removed
        if new and name in present:
            raise UsageError(f"The agent already has a plugin named {name}. Restart it, or remove it first.")
        if not new and name not in present:
            raise UsageError(f"The agent {self.name} has no plugin named {name!r}. {suggest(name, present)}")
        if type == Type.PLUGIN_REMOVED and (plugins[name].manifest.models or guards(plugins[name])):
            raise UsageError(f"The plugin {name} has the agent's model or checks. Change its configuration instead.")
        before = [p.recipe.name for p in self._assemble(plugins, removed) if not p.missing]
        if new:
            plugins, removed = (
                {key: p for key, p in plugins.items() if key != name} | {name: new},
                removed - {name},
            )
        elif type == Type.PLUGIN_REMOVED:
            removed = removed | {name}
        after = [p.recipe.name for p in self._assemble(plugins, removed) if not p.missing]
        return [
            *((Type.PLUGIN_WITHDRAWN, other, None) for other in reversed(before) if other not in after),
            (type, name, msgspec.to_builtins(new)),
            *((Type.PLUGIN_OFFERED, other, None) for other in after if other not in before),
        ]


def guards(plugin: PluginSpec) -> list[CheckSpec]:
    """Its checks, but for one that only minds the plugin's own tools and means nothing apart from them."""
    return [] if plugin.recipe.module in (FILES, SHELL) else plugin.manifest.checks


def handed_down(spec: Spec) -> Spec:
    return replace(spec, plugins=[replace(p, manifest=replace(p.manifest, checks=guards(p))) for p in spec.plugins])


def is_serving(plugin: PluginSpec) -> bool:
    return bool(plugin.version) and not plugin.missing


def rejected(new: LoadedPlugin, old: LoadedPlugin | None, error: UsageError) -> LoadedPlugin:
    """What the agent has in place of a version that cannot be used, until its code is saved again."""
    serving = old.spec if old and is_serving(old.spec) else None
    why = f"{sentence(error)} {'The old version keeps serving.' if serving else 'It is set aside.'}"
    logger.warning("%s", why)
    spec = serving or replace(new.spec, version="failed", missing=str(error))
    files = spec.manifest.files
    seen = new.stamps if files == new.spec.manifest.files else stamps(files)
    isolated, in_process = (old.isolated, old.in_process) if old and serving else (None, None)
    return LoadedPlugin(new.source, spec, new.restarts, seen, isolated, in_process, why)


def unwrap(result: LoadedPlugin | BaseException) -> LoadedPlugin:
    if isinstance(result, BaseException):
        raise result
    return result
