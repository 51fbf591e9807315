"""Loading one plugin: find its manifest as cheaply as possible, pin its code, and hand it to its executor."""

import contextlib
import functools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from logos import system
from logos.config.plugins import COMMAND_BRIDGE, MCP_BRIDGE, MODEL_FILE, PluginSource
from logos.events.errors import UsageError
from logos.events.spec import DRIVER, Isolation, Manifest, PluginConfig, PluginSpec
from logos.events.values import encode
from logos.isolation import logs
from logos.isolation.pools import IsolatedPlugin
from logos.kernel.builtins import PAGER
from logos.runtime.assembly import fit, functions
from logos.runtime.executors import Executors
from logos.runtime.keys import SHORTEST_SECRET, Keys, env_of
from logos.runtime.pickling import pickled
from logos.store import Store
from logos.store.locks import make_private
from logos.tools.functions import Model, describe
from logos.tools.in_process import InProcessPlugin
from logos.tools.inventory import Inventory
from logos.tools.loader import BUILTIN, ProcessSpec, StartFailed
from logos.tools.offspring import TAG

BRIDGES: Final = (MCP_BRIDGE, COMMAND_BRIDGE)
MODELS: Final = ("logos.builtin.local", "logos.builtin.hosted", MODEL_FILE)
FILES: Final = "logos.builtin.files"
SHELL: Final = "logos.builtin.shell"
IDLE_SECONDS: Final = 60.0
LONG_IDLE_SECONDS: Final = 900.0  # Other people's programs often keep state without saying so, and models load slowly.
STALL_SECONDS: Final = 5.0  # A bridge that took longer than this to fail is not waited for in full again.
ELSEWHERE: Final = "elsewhere"
STALLED: Final = b"stalled: "
INSTALLED: Final = os.stat(__file__).st_ctime_ns  # An upgrade may change what a built-in offers.

logger = logging.getLogger("logos")


@dataclass
class LoadedPlugin:
    source: PluginSource
    spec: PluginSpec
    restarts: int
    stamps: list[Any] | None  # None where the caller has imported its code, which is then never reloaded.
    isolated: IsolatedPlugin | None = None
    in_process: InProcessPlugin | None = None
    error: str = ""  # Why its newest code is not the one that serves.
    has_moved: Callable[[], bool] = bool  # Whether other sites now offer something else under its name.

    @property
    def is_edited(self) -> bool:
        return self.stamps not in (None, stamps(self.spec.manifest.files)) or self.has_moved()


def stamps(files: Iterable[str]) -> list[Any]:
    found: list[Any] = []
    for file in files:
        try:
            stat = os.stat(file)
            found.append((stat.st_mtime_ns, stat.st_size, stat.st_ino))
        except OSError:
            found.append(None)
    return found


def read(files: Iterable[str]) -> dict[str, bytes]:
    code = {}
    for path in files:
        with contextlib.suppress(OSError):
            if os.path.isdir(path):  # A skill that is added to a folder changes what is offered.
                code[path] = b"\0".join(sorted(os.listdir(os.fsencode(path))))
            else:
                with open(path, "rb") as file:
                    code[path] = file.read()
    return code


def fingerprint(*parts: Any) -> str:
    return sha256(encode(parts)).hexdigest()[:16]


def is_builtin(source: PluginSource) -> bool:
    """Whether what it offers is for this release of Logos to say."""
    return source.recipe.module.startswith("logos.") and source.recipe.module not in (*BRIDGES, *MODELS)


def secret_values(names: Iterable[str]) -> dict[str, str]:
    values = {name: os.environ[name] for name in names if os.environ.get(name)}
    for name in (name for name, value in values.items() if len(value) < SHORTEST_SECRET):
        raise UsageError(f"The secret {name} is too short to hide: it needs {SHORTEST_SECRET} characters or more.")
    return values


def do_without_isolation(config: PluginConfig) -> None:
    """Its own process would have had its own working folder. From another, a probe could look in the wrong place."""
    if not config.module.startswith(BUILTIN) and os.path.realpath(config.cwd) != os.path.realpath(os.getcwd()):
        raise UsageError(
            f"On Windows the plugin {config.name} runs in this process, where its relative paths would lead elsewhere. "
            f'Run Logos in {config.cwd}, or set isolation = "inline" if it uses none.'
        )
    say_not_isolated()


@functools.cache
def say_not_isolated() -> None:
    logger.warning("Logos has no process isolation on Windows, so every plugin runs in this process.")


class Loader:
    """`inline` has everything run in this process, whatever it asks for."""

    def __init__(self, executors: Executors, store: Store, bus: str | None, inline: bool) -> None:
        self.processes, self._in_process = executors.processes, executors.in_process
        self._inline, self._cannot_isolate = inline or system.WINDOWS, system.WINDOWS and not inline
        self._cluster, self._receipts = executors.cluster if bus else None, executors.receipts.folder
        self._private, self._folder, self._cache = store.private, store.folder, os.path.join(store.folder, "manifests")
        self.keys = Keys(store.url, bus or "")
        self.inventory = Inventory(os.path.join(store.folder, "inventory"))

    def _takes(self, source: PluginSource, default: Isolation | None) -> set[Isolation | None]:
        """The values of `isolation` with which a function of this plugin runs in this process."""
        if self._inline:
            return {"inline", "process", None}
        return {"inline", None} if source.isolation_under(default) == "inline" else {"inline"}

    def prepare(self, sources: Iterable[PluginSource], default: Isolation | None) -> None:
        """Let the supervisor start while this process works out the manifests."""
        for source in sources:
            if ({f.isolation for f in source.functions} or {None}) - self._takes(source, default):
                _ = self.processes.channel

    async def load(
        self,
        source: PluginSource,
        default: Isolation | None,
        secrets: dict[str, str],
        restarts: int,
        again: LoadedPlugin | None,
    ) -> LoadedPlugin:
        recipe, takes = source.recipe, self._takes(source, default)
        if recipe.remote and (self._cluster or not recipe.module):
            return await self._find(source, restarts, again.spec if again else source.logged)
        if recipe.script and not source.functions:
            assert source.logged, "only a log names a script without its code"
            # Another agent's function may have the same version, and close over something else.
            return LoadedPlugin(source, replace(source.logged, version=ELSEWHERE), restarts, [])
        usual = source.isolation_under(default)
        if self._cannot_isolate and "process" in ([f.isolation or usual for f in source.functions] or [usual]):
            do_without_isolation(recipe)
        spec, in_process = self._process_spec(source, secrets), None
        isolated, elsewhere = IsolatedPlugin(replace(spec)), [f for f in source.functions if f.isolation not in takes]
        code: Any
        if recipe.script or recipe.name == DRIVER:
            manifest = describe(source.functions)
            isolated.process_spec.pickled = pickled(elsewhere) if elsewhere else b""
            code = isolated.process_spec.pickled or manifest
        elif None in takes and not source.functions:
            in_process = await self._in_process.load(spec, [], takes)
            manifest = code = in_process.manifest
        else:  # Where the caller holds some of the functions, their code cannot change.
            manifest, code = await self._inspect(source, isolated, again if elsewhere == source.functions else None)
        manifest, seen = fit(recipe, manifest), stamps(manifest.files)
        if recipe.module.endswith(".py") and manifest == Manifest(files=manifest.files):
            logger.warning("The plugin %s offers nothing. Mark its functions @tool, @check or @behavior.", recipe.name)
        if read(manifest.files) != code and manifest.files:
            seen = []  # It was saved again while it loaded.
        asked = {function.isolation for function in functions(manifest)} or {None}
        if not in_process and asked & takes and recipe.module not in BRIDGES:
            in_process = await self._in_process.load(spec, source.functions, takes)
        plugin = LoadedPlugin(source, PluginSpec(recipe, manifest, ""), restarts, None if in_process else seen)
        plugin.isolated, plugin.in_process = isolated if asked - takes or not in_process else None, in_process
        self._install(fingerprint(recipe, code, restarts), plugin)
        return plugin

    async def pager(self) -> None:
        """Make the plugin that every agent has ready to be started."""
        if PAGER.version in self._in_process.plugins or PAGER.version in self.processes.plugins:
            return
        spec = self._process_spec(PluginSource(PAGER.recipe), {})
        if self._inline:
            self._in_process.plugins.setdefault(PAGER.version, await self._in_process.load(spec, [], {None}))
        else:
            isolated = self.processes.plugins[PAGER.version] = IsolatedPlugin(spec)
            isolated.manifest = PAGER.manifest

    async def _find(self, source: PluginSource, restarts: int, known: PluginSpec | None) -> LoadedPlugin:
        """A plugin whose sites have all gone keeps its manifest, so that its calls wait for one."""
        from logos.cluster.executor import REMOTE, absence

        name, remotes = source.recipe.name, self._cluster and self._cluster.remotes
        if not (self._cluster and remotes):
            raise UsageError(
                f"The plugin {name} is served by other sites, and is not here. Pass --bus or set LOGOS_BUS."
            )
        offered = await self._cluster.find(name)
        manifest = (
            replace(fit(source.recipe, offered), files=[]) if offered else known.manifest if known else Manifest()
        )
        spec = PluginSpec(source.recipe, manifest, REMOTE + name)
        if manifest == Manifest():
            logger.warning("%s", absence(name))
        return LoadedPlugin(source, spec, restarts, [], has_moved=lambda: remotes.manifest(name) not in (None, offered))

    def restore(self, plugin: LoadedPlugin) -> str:
        """A plugin's version, installed again if its executor let it go while it was not on offer."""
        if plugin.isolated and plugin.isolated.retiring:
            plugin.isolated = IsolatedPlugin(plugin.isolated.process_spec)
            self._install(plugin.spec.version, plugin)
        return plugin.spec.version

    def stall(self, source: PluginSource) -> str:
        """Why this bridge held up its last start, in any process, if it did."""
        note = b"".join(read([self._cache_of(source)]).values())
        return note[len(STALLED) :].decode(errors="replace") if note.startswith(STALLED) else ""

    def _process_spec(self, source: PluginSource, secrets: dict[str, str]) -> ProcessSpec:
        recipe = source.recipe
        environ = dict(os.environ)
        environ.pop(TAG, None)  # It appears with the first write here, and makes no plugin a different one.
        if sys.stderr and sys.stderr.isatty():
            environ["LOGOS_TTY"] = "1"
        self.keys.learn([source])
        env, secrets = env_of(source), self.keys.beside(secrets, [source])
        if recipe.module == SHELL:
            environ = self.keys.without(environ)
        # A library may try for a module that is not installed, and must not find one that a model has written.
        is_ours = recipe.module.startswith("logos.builtin.") and recipe.module != MODEL_FILE
        path = [os.path.abspath(entry) for entry in sys.path] + [recipe.cwd] * (not is_ours)
        process_spec = ProcessSpec(
            recipe, self._receipts, self._private, path, sys.argv[:], environ | source.env, env, secrets
        )
        process_spec.cache, process_spec.inventory = os.path.join(self._folder, "caches"), self.inventory.path
        process_spec.levels = logs.levels()
        lingers = recipe.module in (*BRIDGES, *MODELS) or any(isinstance(f, Model) for f in source.functions)
        process_spec.idle_seconds = LONG_IDLE_SECONDS if lingers else IDLE_SECONDS
        if recipe.module in BRIDGES:
            process_spec.environ = environ
        return process_spec

    async def _inspect(
        self, source: PluginSource, isolated: IsolatedPlugin, again: LoadedPlugin | None
    ) -> tuple[Manifest, dict[str, bytes]]:
        """A module's manifest and code. Its process is started only if nothing else can say what it offers."""
        recipe, process_spec = source.recipe, isolated.process_spec
        pins = not recipe.module.startswith("logos.")
        main = (
            getattr(sys.modules.get(source.functions[0].__module__), "__file__", "")
            if source.functions
            else recipe.module
        )
        known = again.spec.manifest.files if again else [os.path.realpath(main)] if main.endswith(".py") else []
        code, manifest = read(known), None
        if again is None and source.functions:
            manifest = describe(source.functions, files=known)
        elif again is None:
            manifest = self._cached(source)
        if manifest is None:
            process_spec.sources, began = code if pins else {}, time.monotonic()
            try:
                manifest = await self.processes.describe(isolated)
            except BaseException as error:
                isolated.retiring = True
                stalled = isinstance(error, StartFailed) and time.monotonic() - began > STALL_SECONDS
                if stalled and recipe.module in BRIDGES and not again:
                    self._note(source, STALLED + str(error).encode())
                raise
        code = {file: code.get(file, text) for file, text in read(manifest.files).items()}
        process_spec.sources = code if pins else {}
        self.remember(source, manifest, code)
        return manifest, code

    def _cached(self, source: PluginSource) -> Manifest | None:
        logged = source.logged
        if (
            logged
            and not is_builtin(source)
            and logged.version == fingerprint(source.recipe, read(logged.manifest.files), 0)
        ):
            return logged.manifest
        try:
            with open(self._cache_of(source), "rb") as file:
                code, manifest = msgspec.json.decode(file.read(), type=tuple[str, Manifest])
        except (OSError, msgspec.DecodeError):
            return None
        return manifest if code == fingerprint(INSTALLED, read(manifest.files)) else None

    def _cache_of(self, source: PluginSource) -> str:
        """What a plugin offers may depend on a credential, which its recipe lacks."""
        return os.path.join(self._cache, fingerprint(source.recipe, env_of(source)))

    def remember(self, source: PluginSource, manifest: Manifest, code: dict[str, bytes]) -> None:
        if not (manifest.models or source.functions):  # Starting a model is also what finds a missing key.
            self._note(source, encode((fingerprint(INSTALLED, code), manifest)))

    def _note(self, source: PluginSource, content: bytes) -> None:
        with contextlib.suppress(OSError):
            make_private(self._cache)
            path = self._cache_of(source)
            with open(draft := f"{path}.{os.urandom(4).hex()}", "wb") as file:
                file.write(content)
            os.replace(draft, path)

    def _install(self, version: str, plugin: LoadedPlugin) -> None:
        """Give it a version that nothing else has. Agents with the very same plugin share one, and so its pools."""
        isolated, in_process = plugin.isolated, plugin.in_process
        while True:
            other, beside = self.processes.plugins.get(version), self._in_process.plugins.get(version)
            if not (other or beside) or (beside, other and other.process_spec) == (
                in_process,
                isolated and isolated.process_spec,
            ):
                break
            version = fingerprint(version, id(in_process) if in_process else 0)
        plugin.spec = replace(plugin.spec, version=version)
        if in_process:
            self._in_process.plugins[version] = in_process
        if isolated and other:
            isolated.retiring, plugin.isolated = True, other
        elif isolated:
            isolated.manifest, self.processes.plugins[version] = plugin.spec.manifest, isolated
            self.processes.wake(isolated)
