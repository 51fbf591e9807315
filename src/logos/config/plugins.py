"""Naming plugins: files, modules, built-ins, MCP servers, commands and models become a `PluginConfig` each."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from logos.events.credentials import CREDENTIAL, OPTION, VARIABLE, in_url, withhold
from logos.events.errors import UsageError, suggest
from logos.events.spec import Isolation, PluginConfig, PluginSpec
from logos.kernel.builtins import BY_NAME
from logos.tools.functions import Function, isolation_of, names
from logos.tools.loader import BUILTIN
from logos.tools.options import checked

BUILTINS: Final = ("files", "shell", "skills", "sensitive", "fresh", "webhook", "doctor", "history")
ENTRY_POINTS: Final = "logos.plugins"
MCP_BRIDGE: Final = "logos.builtin.mcp"
COMMAND_BRIDGE: Final = "logos.builtin.command"
MODEL_FILE: Final = "logos.builtin.model_file"
PYTHON_FILE: Final = re.compile(r"(.+\.py)(?::(\w+))?")
HOSTING: Final = ("requires", "processes", "memory_mb", "remote", "untrusted")


@dataclass
class PluginSource:
    """A plugin before it is loaded. `env` and `functions` stay in this process."""

    recipe: PluginConfig
    functions: list[Function] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    logged: PluginSpec | None = None  # What a session's log says of it.
    isolation: Isolation | None = None

    def __post_init__(self) -> None:
        # Here, because a config that is read from an old log can hold credentials too.
        self.recipe, withheld = withhold(self.recipe)
        self.env = self.env | withheld
        if self.logged:
            self.logged = msgspec.structs.replace(self.logged, recipe=withhold(self.logged.recipe)[0])

    @property
    def needs_environment(self) -> bool:
        """A built-in is handed its variables. Any other code looks for them in its process's environment."""
        module = self.recipe.module
        named = any(not name.startswith(OPTION) for name in self.recipe.env)
        return named and (module == MODEL_FILE or not module.startswith(BUILTIN))

    def isolation_under(self, agent: Isolation | None) -> Isolation:
        """Where its functions run unless they say: objects in the caller's process, and what has a name in its own."""
        if self.isolation or self.recipe.inline:
            return self.isolation or "inline"
        limited: list[PluginConfig | Function] = [self.recipe, *self.functions]
        if self.needs_environment or any(one.processes or one.memory_mb for one in limited):
            return "process"
        return agent or ("inline" if self.functions else "process")


class Plugin:
    """A file, module, built-in or model with options, or with `command`, a program in any language.

    `isolation`, `requires`, `processes`, `memory_mb` and `remote` say how it is run. Other options are its own.
    """

    def __init__(
        self, name: str | os.PathLike[str], /, *, env: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        self.name, self.env, self.options = os.fspath(name), dict(env or {}), options
        if "\0" in self.name:
            raise UsageError(f"{self.name!r} cannot name a plugin or a model. Correct it.")

    def _source(self, cwd: str) -> PluginSource:
        if "command" in self.options:
            return self._with(self.name, COMMAND_BRIDGE, cwd)
        try:
            name, module = locate(self.name, cwd)
        except UsageError:
            if self.options.get("remote") is not True:
                raise
            name, module = os.path.basename(self.name).removesuffix(".py"), ""
        return self._with(name, module, cwd)

    def _model(self, cwd: str) -> PluginSource:
        if match := PYTHON_FILE.fullmatch(self.name):
            file = os.path.realpath(os.path.join(cwd, os.path.expanduser(match[1])))
            if not os.path.isfile(file):
                raise UsageError(f"There is no Python file {file}. Correct the path in `model`.")
            name = os.path.basename(self.name)
            return self._with(name, MODEL_FILE, cwd, name=name, file=file, function=match[2] or "")
        if self.name.partition(":")[0] != "local" and ":" not in self.name:
            hint = 'Use "local", "local:REPO_OR_FOLDER", "file.py" or "provider:name", as in "anthropic:NAME".'
            raise UsageError(f"{self.name!r} is not a model that Logos knows. {hint}")
        if "port" in self.options:  # Its plugin would be given the host's port in place of this one.
            raise UsageError(f"The model {self.name} has the unknown option 'port'. Put the port in base_url.")
        module = "local" if self.name.partition(":")[0] == "local" else "hosted"
        return self._with(self.name, f"logos.builtin.{module}", cwd, name=self.name)

    def _with(self, label: str, module: str, cwd: str, **more: Any) -> PluginSource:
        options = dict(self.options)
        for key in options.keys() & {"before", "after", "requires"}:
            try:
                options[key] = names(options[key])
            except (TypeError, AttributeError):
                raise UsageError(f"The plugin {label} has a wrong option: `{key}` takes a list of names.") from None
        isolation = isolation_of(label, options)
        hosting: dict[str, Any] = {key: options.pop(key) for key in HOSTING if key in options}
        hosting["inline"] = isolation == "inline"
        fields = {"name": label, "module": module, "cwd": cwd, "env": list(self.env), "options": options | more}
        recipe = checked(fields | hosting, PluginConfig, f"The plugin {label}")
        source = PluginSource(recipe, env={name: str(value) for name, value in self.env.items()}, isolation=isolation)
        if recipe.inline and source.needs_environment:
            raise UsageError(f'{label} has env, which needs a process. Remove that, or isolation="inline".')
        return source


class MCP(Plugin):
    """An MCP server, started by `command` or reached at `url`. The values in `env` and `headers` are never logged.

    `tools` overrides what the server says of a tool: `{"git_commit": {"approval": True}}`.
    """

    def __init__(
        self,
        name: str,
        /,
        *,
        command: str | None = None,
        args: Sequence[str] = (),
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        if (command is None) == (url is None):
            raise UsageError(f"The MCP server {name} needs either a command or a url.")
        hidden = {f"header:{header}": value for header, value in (headers or {}).items()}
        withheld: dict[str, str] = {}

        def without(text: str, parts: Iterable[str]) -> str:
            """A credential that is written out becomes a variable, since the config is logged."""
            for part in sorted({p for p in parts if p and not VARIABLE.search(p)}, key=lambda p: (-len(p), p)):
                variable = re.sub(r"\W", "_", f"LOGOS_MCP_{name}_{len(withheld) + 1}".upper())
                withheld[variable] = part
                text = re.sub(rf"(?<!\w)(?<!\$\{{){re.escape(part)}(?!\w)", f"${{{variable}}}", text)
            return text

        if isinstance(url, str):
            url = without(url, in_url(url))
        if isinstance(args, list | tuple) and all(isinstance(arg, str) for arg in args):
            args = [without(arg, in_argument(arg, before)) for before, arg in zip(["", *args], args, strict=False)]
        if withheld:
            options["variables"] = [*options.get("variables", ()), *withheld]
        hidden |= withheld
        given = {"command": command, "args": args, "url": url, "headers": list(headers or ())}
        super().__init__(name, env={**(env or {}), **hidden}, **{k: v for k, v in given.items() if v}, **options)

    def _source(self, cwd: str) -> PluginSource:
        return self._with(self.name, MCP_BRIDGE, cwd, name=self.name)


def in_argument(arg: str, before: str) -> list[str]:
    """What may be a credential: in an address, after `--token`, or as in `API_KEY=...` and `Authorization: ...`."""
    if before.startswith("-") and re.search(CREDENTIAL, before) and not arg.startswith("-"):
        return [arg]
    if (named := re.fullmatch(r"([\w-]+)[=:] ?(?!//)(.+)", arg)) and re.search(CREDENTIAL, named[1]):
        return [named[2]]
    return [part for url in re.findall(r"\w+://\S+", arg) for part in in_url(url)]


def locate(target: str, cwd: str) -> tuple[str, str]:
    """The name and the module of the plugin that a string stands for."""
    if target in BUILTINS:
        return target, f"logos.builtin.{target}"
    if target.endswith(".py") or os.sep in target:
        path = os.path.realpath(os.path.join(cwd, os.path.expanduser(target)))
        if not (os.path.isfile(path) and path.endswith(".py")):
            where = "" if os.path.isabs(target) else f" in {cwd}"
            raise UsageError(f"There is no Python file {target}{where}. Correct the path in `tools`.")
        return os.path.basename(path).removesuffix(".py"), path
    import importlib.machinery
    import importlib.metadata
    import importlib.util

    offered = {entry.name: entry.module for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)}
    if target in offered:
        return target, offered[target]
    top = target.partition(".")[0]
    if top.isidentifier() and (
        top in sys.modules or importlib.machinery.PathFinder.find_spec(top, [cwd]) or importlib.util.find_spec(top)
    ):
        return target, target
    choices = [*BUILTINS, *BY_NAME, *offered]
    raise UsageError(f"{target!r} is no file, module or built-in plugin. {suggest(target, choices)}")


def gather(functions: Iterable[Function], cwd: str, script_name: str) -> list[PluginSource]:
    """Group Python functions into plugins: one for each module, and one for what only this script has."""
    sources: dict[str, PluginSource] = {}
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    script = os.path.abspath(main) if main else "a notebook or an interactive session"
    for function in dict.fromkeys(functions):
        if place := importable(function):
            name = function.__module__ + script_name.removeprefix("script")
            recipe = PluginConfig(name, place[0], only=[], cwd=cwd, path=[place[1]])
        else:
            inline = function.isolation == "inline"
            name = script_name.replace("script", "inline") if inline else script_name
            recipe = PluginConfig(name, cwd=cwd, script=script, inline=inline)
        source = sources.setdefault(recipe.name, PluginSource(recipe))
        source.functions.append(function)
        for key in sorted(getattr(function, "keys", ())):
            source.env[f"MODEL_{len(source.env) + 1}_KEY"] = key
        if place and source.recipe.only is not None:
            source.recipe.only.append(place[2])
    return list(sources.values())


def importable(function: Function) -> tuple[str, str, str] | None:
    """How another process can import a function: its module, the folder to search, and its attribute."""
    name, parts = function.__module__, (function.main, *function.roles.values())
    is_scattered = any(getattr(part.fn, "__module__", None) != name for part in parts)
    return None if name == "__main__" or is_scattered else place_of(name, function)


def place_of(name: str, function: object) -> tuple[str, str, str] | None:
    module = sys.modules.get(name)
    if not (file := getattr(module, "__file__", None)):
        return None
    attribute = next((key for key, value in vars(module).items() if value is function), None)
    if attribute is None or not os.path.isfile(file := os.path.realpath(file)) or not file.endswith(".py"):
        return None
    root = file
    for _ in range(name.count(".") + 1 + file.endswith("__init__.py")):
        root = os.path.dirname(root)
    is_in_package = "." in name and file.startswith(os.path.join(root, *name.split(".")))
    return name if is_in_package or file.endswith("__init__.py") else file, root, attribute
