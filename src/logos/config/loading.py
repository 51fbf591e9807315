"""Finding an agent in a file: `logos.toml`, or a Python file that defines one."""

import importlib.util
import os
import sys
from typing import Any

from logos.config.agent import AgentConfig, config_of, is_agent
from logos.config.plugins import PYTHON_FILE
from logos.events.errors import UsageError, suggest
from logos.events.spec import Origin
from logos.tools.loader import LOADING, explain


def file_of(path: str) -> str:
    return match[1] if (match := PYTHON_FILE.fullmatch(path)) else path


def load(path: str | os.PathLike[str] | None = None, **overrides: Any) -> AgentConfig:
    match = PYTHON_FILE.fullmatch(os.fspath(path or ""))
    if match is None:
        from logos.config import toml

        return toml.load(path, **overrides)
    if given := [key for key, value in overrides.items() if value not in (None, [], ())]:
        raise UsageError(f"{match[1]} sets its own {given[0]}. Change it there.")
    file = os.path.realpath(match[1])
    agents, roots = defined(file)
    if match[2] not in agents and (match[2] or len(roots) != 1):
        way = f"Name one, as in {match[1]}:NAME. {suggest(match[2] or '', agents)}" if agents else "Define one."
        raise UsageError(f"{path} does not name exactly one Agent or workflow. {way}")
    config = agents[name := match[2] or roots[0]]
    config.origin = Origin(f"{file}:{name}")
    config.files = list(dict.fromkeys([*config.files, file]))
    return config


def each_agent(path: str) -> list[str]:
    """A path to each agent in a file that is not another's member."""
    roots = defined(os.path.realpath(path))[1] if path.endswith(".py") else []
    return [f"{path}:{name}" for name in roots] or [path]


def defined(file: str) -> tuple[dict[str, AgentConfig], list[str]]:
    agents = {key: config_of(value) for key, value in imported(file).items() if is_agent(value)}
    members = {member for config in agents.values() for member in config.members}
    return agents, list({config: key for key, config in agents.items() if config not in members}.values())


def imported(file: str) -> dict[str, Any]:
    name = os.path.basename(file).removesuffix(".py")
    if module := sys.modules.get(name):
        if os.path.realpath(getattr(module, "__file__", None) or "") != file:
            raise UsageError(f"Python has a module named {name} already. Rename {file}.")
        return vars(module)
    spec = importlib.util.spec_from_file_location(name, file)
    if not (spec and spec.loader and os.path.isfile(file)):
        raise UsageError(f"There is no Python file {file}. Correct the path.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(os.path.dirname(file))
    os.environ[LOADING] = "1"
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise UsageError(f"{file} could not be imported. {explain(error)}") from None
    finally:
        del os.environ[LOADING]
    return vars(module)
