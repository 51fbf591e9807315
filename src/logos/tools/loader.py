"""Turning a `ProcessSpec` into functions: import the plugin's code, or unpickle it."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import AsyncIterator, Iterable
from types import CodeType, ModuleType
from typing import Any, Final

from msgspec import Struct

from logos.events.credentials import filled
from logos.events.errors import LogosError, UsageError, sentence, suggest
from logos.events.spec import Manifest, PluginConfig
from logos.tools.functions import Function
from logos.tools.port import Port

LOADING: Final = "LOGOS_LOADING"  # Set in a host's environment while it imports its plugin.
BUILTIN: Final = "logos.builtin."
HOMES: Final = {
    "hosted": "models.hosted",
    "local": "models.local",
    "model_file": "models.from_file",
    "context": "memory",
}
MISUSED: Final = 78  # The exit status of a host that no restart can help.


class StartFailed(UsageError):
    """A plugin did not load, and did not put that down to its configuration."""


class ProcessSpec(Struct, omit_defaults=True):
    """All that a host needs. It travels over a private pipe and is never stored."""

    recipe: PluginConfig
    receipts: str = ""
    private: list[str] = []
    path: list[str] = []
    argv: list[str] = []
    environ: dict[str, str] = {}
    env: dict[str, str] = {}
    secrets: dict[str, str] = {}
    pickled: bytes = b""
    sources: dict[str, bytes] = {}  # The code as it was, so that an edit cannot change a running version.
    idle_seconds: float = 60.0
    cache: str = ""
    inventory: str = ""
    levels: dict[str, int] = {}  # Of the application's loggers.


class Report(Struct, omit_defaults=True):
    """From a host to its supervisor: it is ready or its functions have changed, why it is dying, or a log record."""

    manifest: Manifest | None = None
    error: str = ""
    uses_pydantic: bool = False
    record: dict[str, Any] | None = None


def pin(sources: dict[str, bytes]) -> None:
    """Make this process import these files as they are given, whatever is on disk."""
    loader = importlib.machinery.SourceFileLoader
    from_disk = loader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, fullname: str) -> CodeType | None:
        source = sources.get(os.path.realpath(self.path))
        return from_disk(self, fullname) if source is None else self.source_to_code(source, self.path)

    loader.get_code = get_code  # type: ignore[assignment]


def module_of(name: str) -> str:
    """Logs know a built-in plugin by a name that never changes, wherever its code moves."""
    short = name.removeprefix(BUILTIN)
    return name if short == name else f"logos.{HOMES.get(short, f'toolkits.{short}')}"


def import_module(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(module_of(name))
    stem = os.path.basename(name).removesuffix(".py")
    spec = importlib.util.spec_from_file_location(f"logos_plugin_{stem}" if stem in sys.modules else stem, name)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if (folder := os.path.dirname(name)) not in sys.path:
        sys.path.insert(0, folder)
    spec.loader.exec_module(module)
    return module


def load(spec: ProcessSpec, port: Port) -> Iterable[Function] | AsyncIterator[Iterable[Function]]:
    """The plugin's functions, or the async generator that yields them."""
    recipe = spec.recipe
    if spec.pickled:
        import pickle

        return list(pickle.loads(spec.pickled))
    known = set(sys.modules)
    module = import_module(recipe.module)
    if not recipe.module.startswith("logos."):
        port.declare(files=own_files(module, known))
    if recipe.only is not None:
        return [getattr(module, name) for name in recipe.only]
    make = getattr(module, "plugin", None)
    if not inspect.isfunction(make):
        if recipe.options:
            raise UsageError(f"It takes no options, so remove {', '.join(recipe.options)}.")
        return list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Function)))
    signature = inspect.signature(make)
    options = filled(recipe, spec.env) | ({"port": port} if "port" in signature.parameters else {})
    try:
        signature.bind(**options)
    except TypeError as error:
        hints = [
            suggest(key, signature.parameters.keys() - {"port"}) for key in options.keys() - signature.parameters.keys()
        ]
        raise UsageError(f"Its options are wrong: {error}. {' '.join(hints[:1])}".strip()) from None
    made: Iterable[Function] | AsyncIterator[Iterable[Function]] = make(**options)
    return made


def own_files(module: ModuleType, known: set[str]) -> list[str]:
    """The module's file, and those that it imported from its own folder."""
    if not (main := getattr(module, "__file__", None)):
        return []
    folder = os.path.dirname(os.path.realpath(main)) + os.sep
    loaded = [getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - known]
    files = {os.path.realpath(file) for file in loaded if isinstance(file, str) and file.endswith(".py")}
    own = {file for file in files if file.startswith(folder) and "site-packages" not in file.removeprefix(folder)}
    return sorted(own | {os.path.realpath(main)})


async def enter(made: Any, stack: contextlib.AsyncExitStack) -> list[Function]:
    if inspect.isasyncgen(made):
        made = await stack.enter_async_context(contextlib.asynccontextmanager(lambda: made)())
    return list(made)


def explain(error: BaseException) -> str:
    """Why a plugin failed to load, with the line of the user's code, in place of a traceback."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, LogosError):
        return str(error)
    if isinstance(error, SyntaxError | ValueError) and "null bytes" in str(error):
        return "Python cannot read a file that holds NUL bytes, as one in UTF-16 does. Save it as UTF-8."
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno})."
    ours = os.path.dirname(os.path.dirname(__file__))
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(("<", ours))]
    frames = [f for f in frames if not f.filename.startswith((sys.base_prefix, sys.prefix))] or frames
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return sentence(f"{type(error).__name__}: {error}{where}")
