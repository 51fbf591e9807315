"""What an agent adds to the inventory: the files that it is made of, and those that hold its credentials."""

import contextlib
import itertools
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from logos.config.agent import AgentConfig
from logos.config.loading import file_of
from logos.config.reading import read_text
from logos.events.errors import UsageError
from logos.events.spec import PluginConfig, PluginSpec
from logos.tools.inventory import Kind, is_installed

CODE: Final = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")
SETTINGS: Final = (".toml", ".json", ".jsonc")

Entries = Iterator[tuple[Kind, str]]

_scanned: tuple[Sequence[object], list[str]] = [], []


def entries(config: AgentConfig, plugins: Iterable[PluginSpec]) -> Entries:
    origin = [file_of(config.origin.file)] if config.origin else []
    yield from (("own", file) for file in (*config.files, *origin))
    yield from (("closed", file) for file in config.files if holds_variables(file, config))
    for source in config.sources:
        yield from of_recipe(source.recipe)
    for plugin in plugins:
        yield from (("own", file) for file in plugin.manifest.files)
        yield from of_recipe(plugin.recipe)
    # Whatever runs in this process can approve a call.
    yield from (("own", os.path.abspath(file)) for file in local_modules() if os.path.isfile(file))
    yield from (("imports", folder) for folder in map(os.path.abspath, sys.path) if not is_installed(folder))


def local_modules() -> list[str]:
    """The files of those that are not installed. A program may have ten thousand modules, which seldom change."""
    global _scanned
    modules, (known, local) = list(sys.modules.values()), _scanned
    if len(modules) != len(known) or any(map(operator.is_not, modules, known)):
        files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
        local = [file for file in files if isinstance(file, str) and not is_installed(file)]
        _scanned = modules, local
    return local


def of_recipe(recipe: PluginConfig) -> Entries:
    """Also what its manifest cannot name, as when the plugin has failed to load."""
    options, cwd = recipe.options, recipe.cwd or os.getcwd()
    words = []
    if "command" in options:
        command, args = options["command"], options.get("args", [])
        words = [str(word) for part in (command, args) for word in (part if isinstance(part, list) else [part])]
        cwd = os.path.abspath(os.path.join(cwd, os.path.expanduser(str(options.get("cwd", "")))))
    yield from (("imports", folder) for folder in (cwd, *recipe.path) if not is_installed(folder))
    yield from (("module", name) for flag, name in itertools.pairwise(words) if flag == "-m")
    if not recipe.module.endswith(".py") and not recipe.module.startswith("logos.") and recipe.module:
        yield "module", recipe.module
    for word in (recipe.module, recipe.script, *words, *([options["file"]] if "function" in options else [])):
        if str(word).endswith(CODE):
            yield "own", os.path.abspath(os.path.join(cwd, word))


def holds_variables(file: str, config: AgentConfig) -> bool:
    """An agent is read from code, settings and instructions. Any other file is a server's `env_file` or key."""
    if not file.endswith((*CODE, *SETTINGS)) and any(source.env for source in config.sources):
        with contextlib.suppress(UsageError):
            return read_text(file).strip() not in config.settings.instructions
    return False
