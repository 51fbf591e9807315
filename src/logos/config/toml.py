"""`logos.toml`."""

import os
import re
from collections.abc import Mapping
from typing import Any, Final, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import field
from msgspec.structs import replace

from logos.config.agent import MAX_DEPTH, AgentConfig, Critic, ModelChoice, Part, draw, listed
from logos.config.plugins import MCP, Plugin
from logos.config.reading import read_text
from logos.config.variables import Variables
from logos.events.errors import UsageError, suggest
from logos.events.spec import Board, Budget, Isolation, Limits, Origin, Paging, Record, Rule, Throttle, Waits

DEFAULT_FILE: Final = "logos.toml"
AS_WRITTEN: Final = (  # The keys that mean in the file just what they mean in Python.
    *("description", "instructions", "instructions_file", "board", "policy", "budget", "throttles", "limits", "waits"),
    *("on_doubt", "on_failure", "on_wait", "secrets", "untrusted", "isolation"),
)
T = TypeVar("T")


class CriticTable(Record):
    name: str = "critic"
    model: str | None = None
    before: list[str] = []
    after: list[str] = []
    answer: bool = False
    instructions: str = ""


class File(Record):
    name: str = ""
    description: str = ""
    model: str | list[str] | None = None
    cheaper: str | None = None
    instructions: str = ""
    instructions_file: str = ""
    tools: list[str] | None = None
    checks: list[str] = []
    behaviors: list[str] = []
    agents: dict[str, "str | File"] = {}
    handoffs: list[str] = []
    throttles: list[Throttle] = []
    board: Board | bool = False
    policy: list[Rule] = []
    budget: Budget | list[Budget] = []
    critic: CriticTable | list[CriticTable] = []
    context: Paging = field(default_factory=Paging)
    limits: Limits = field(default_factory=Limits)
    waits: Waits = field(default_factory=Waits)
    on_doubt: Literal["wait", "tell"] = "wait"
    on_failure: Literal["keep", "undo"] = "keep"
    on_wait: str | None = None
    secrets: list[str] = []
    untrusted: list[str] = []
    isolation: Isolation | None = None
    mcp: str | dict[str, dict[str, Any]] = {}
    plugins: dict[str, dict[str, Any]] = {}
    models: dict[str, dict[str, Any]] = {}


TABLES: Final[dict[str, type[Record]]] = {
    "policy": Rule,
    "budget": Budget,
    "throttles": Throttle,
    "critic": CriticTable,
    "context": Paging,
    "limits": Limits,
    "waits": Waits,
    "board": Board,
}


def load(path: str | os.PathLike[str] | None = None, **overrides: Any) -> AgentConfig:
    """The agent in a file, or in `logos.toml` if there is one here. `overrides` are what flags say."""
    overrides = {key: value for key, value in overrides.items() if value not in (None, [], ())}
    if path is None and os.path.exists(DEFAULT_FILE):
        path = DEFAULT_FILE
    file = os.path.abspath(path) if path else ""
    if "tools" in overrides:  # A flag's path is relative to the shell, not to the file.
        tools = convert({"tools": listed(overrides["tools"])}, File, "An override").tools or []
        overrides["tools"] = [os.path.abspath(os.path.expanduser(t)) if t.endswith(".py") else t for t in tools]
    if "instructions_file" in overrides:
        overrides["instructions_file"] = os.path.abspath(os.path.expanduser(overrides["instructions_file"]))
    is_nameable = all(isinstance(model, str) for model in listed(overrides.get("model")))
    own_model = None if is_nameable else overrides.pop("model")  # Such as a test's `Script`.
    config = parse(os.fspath(path or ""), overrides)
    config = replace(config, model=own_model or config.model)
    cwd = os.path.dirname(file) or os.getcwd()
    stem = os.path.basename(cwd if os.path.basename(file) in ("", DEFAULT_FILE) else file).removesuffix(".toml")
    agent = drawn(config, config.name or stem or "agent", cwd, 0)
    agent.files += [file] if file else []
    has_tables = any(isinstance(overrides.get(key), dict) for key in ("models", "plugins", "mcp", "agents"))
    is_private = has_tables and any(source.env for one in agent.team() for source in one.sources)
    agent.origin = Origin(file, overrides) if file and is_nameable and not is_private else None  # It is logged.
    return agent


def parse(path: str, overrides: dict[str, Any]) -> File:
    import tomllib  # An agent that is made in Python starts sooner without.

    try:
        table = tomllib.loads(read_text(os.path.abspath(path))) if path else {}
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is nested too deeply, or has an enormous number. Correct it.") from None
    return convert(table | overrides, File, path or "A flag")


def member(name: str, given: str | File, parent: File, cwd: str, depth: int) -> AgentConfig:
    """A sub-agent's table, or its file. A table has its parent's model unless it names one, and no default tools."""
    if depth > MAX_DEPTH:
        raise UsageError(f"Sub-agents go at most {MAX_DEPTH} levels deep. Do the files of {name} name one another?")
    if isinstance(given, str):
        file = os.path.abspath(os.path.join(cwd, given))
        agent = drawn(parse(file, {}), name, os.path.dirname(file), depth)
        agent.files.append(file)
        return agent
    model = parent.model if given.model is None else given.model
    return drawn(
        replace(given, model=model, models=parent.models | given.models, tools=given.tools or []), name, cwd, depth
    )


def drawn(config: File, name: str, cwd: str, depth: int) -> AgentConfig:
    variables = Variables(cwd)

    def model(choice: ModelChoice) -> ModelChoice:
        if not isinstance(choice, str):
            return choice
        return Plugin(choice, **variables.plugin(choice, config.models.get(choice, {})))

    critics = [Critic(**msgspec.structs.asdict(table)) for table in listed(config.critic)]
    for critic in critics:
        critic.model = model(critic.model) if isinstance(critic.model, str) else None
    summary = config.context.summary
    members = {key: member(key, given, config, cwd, depth + 1) for key, given in config.agents.items()}
    agent = draw(
        name,
        cwd,
        model=[model(name) for name in listed("local" if config.model is None else config.model)],
        agents=[one for key, one in members.items() if key not in config.handoffs],
        handoffs=[members.get(key, key) for key in config.handoffs],
        cheaper=model(config.cheaper) if config.cheaper else None,
        tools=plugins(config, variables) + servers(config.mcp, variables),
        checks=critics,
        context=replace(config.context, summary=model(summary) if isinstance(summary, str) else summary),
        **{key: getattr(config, key) for key in AS_WRITTEN},
    )
    agent.files += variables.files
    return agent


def plugins(config: File, variables: Variables) -> list[Part]:
    """A table under `plugins` gives its options to the plugin of that name, and adds it if it is not listed."""
    default = [] if config.mcp or config.plugins or config.behaviors else ["files"]
    targets = [*(default if config.tools is None else config.tools), *config.checks, *config.behaviors]
    tables = dict(config.plugins)
    parts: list[Part] = []
    for target in targets:
        table = tables.pop(target, None) or tables.pop(os.path.basename(target).removesuffix(".py"), None)
        parts.append(Plugin(target, **variables.plugin(target, table)) if table else target)
    return parts + [Plugin(name, **variables.plugin(name, table)) for name, table in tables.items()]


def servers(given: str | dict[str, dict[str, Any]], variables: Variables) -> list[Part]:
    if isinstance(given, str):
        from logos.config.servers import read_servers

        path = os.path.join(variables.workspace, os.path.expanduser(given) if given.isprintable() else given)
        given, variables = read_servers(os.path.abspath(path), variables)
    return [MCP(name, **variables.server(name, table)) for name, table in given.items()]


def convert(value: Mapping[str, Any], kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        raise UsageError(f"{where} has {explained(problem, place.strip('.`'))}") from None
    except RecursionError:
        raise UsageError(f"{where} is nested too deeply. Correct it.") from None


def explained(problem: str, place: str) -> str:
    """What msgspec found, with the way out. `place` is a path such as `agents[...].policy[0].then`."""
    if unknown := re.search(r"unknown field `(.*)`", problem):
        key = unknown[1]
        is_misplaced = place and key in File.__struct_fields__
        hint = "Keys of the agent itself go above the first table."
        hint = hint if is_misplaced else suggest(key, table_at(place).__struct_fields__)
        return f"the unknown key {key!r}{place and f' in `{place}`'}. {hint}"
    if problem.startswith("Invalid enum value"):
        table, _, key = place.rpartition(".")
        allowed = get_type_hints(table_at(table)).get(key)
        problem += f". Choose from: {', '.join(get_args(allowed))}" if get_origin(allowed) is Literal else ""
    return f"a wrong value{place and f' at `{place}`'}: {problem}."


def table_at(place: str) -> type[Record]:
    return TABLES.get(re.sub(r"\[.*?\]", "", place).rpartition(".")[2], File)
