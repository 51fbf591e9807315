"""An agent's settings and its plugins, checked but not yet loaded."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from logos.config.plugins import Plugin, PluginSource, gather
from logos.config.reading import read_text
from logos.config.varying import UNCHOSEN, Choose, Varying, take_varying
from logos.events.errors import UsageError, suggest
from logos.events.event import Type, is_users
from logos.events.spec import (
    DRIVER,
    INHERITED,
    Board,
    Budget,
    CheckSpec,
    Isolation,
    Limits,
    Origin,
    Paging,
    Rule,
    Settings,
    Spec,
    Throttle,
    ToolSpec,
    Waits,
)
from logos.kernel import builtins
from logos.kernel.policy import Policy
from logos.tools.bodies import External
from logos.tools.flows import Flow, Workflow, schemas_of
from logos.tools.functions import (
    Function,
    Model,
    ModelObject,
    Tool,
    as_function,
    is_model_object,
    isolation_of,
    model,
    names,
)
from logos.tools.options import checked
from logos.tools.output import output_check
from logos.tools.signature import Signature

MAX_DEPTH: Final = 8  # Levels of sub-agents.
FILE_NAME: Final = re.compile(r"[\w~./\\-]+\.(md|mdc|markdown|txt)", re.IGNORECASE)

ModelChoice = str | Plugin | ModelObject | Callable[..., Any]


@dataclass(kw_only=True)
class Critic:
    """A check made by a model: the agent's own, unless `model` names another."""

    name: str = "critic"
    model: ModelChoice | None = None
    before: Sequence[str | Function] = ()
    after: Sequence[str | Function] = ()
    answer: bool = False
    instructions: str = ""


Part = str | os.PathLike[str] | Plugin | Critic | Callable[..., Any]


class Shared(TypedDict, total=False):
    """The options of any session, whether an `Agent` or the user's own code drives it."""

    description: str
    tools: Iterable[Part]
    checks: Iterable[Part]
    agents: Iterable[Any]
    policy: Iterable[Rule]
    budget: Budget | Sequence[Budget] | None
    throttles: Iterable[Throttle]
    limits: Limits
    waits: Waits
    on_doubt: Literal["wait", "tell"]
    on_failure: Literal["keep", "undo"]
    on_wait: Part | None
    secrets: Iterable[str]
    untrusted: Iterable[str]


class Common(Shared, total=False):
    """An `Agent`'s, but for `output`, which decides its type."""

    model: ModelChoice | Sequence[ModelChoice]
    instructions: str | Choose
    instructions_file: str | os.PathLike[str]
    behaviors: Iterable[Part]
    handoffs: Iterable[Any]
    board: Board | bool | None
    schemas: Iterable[type] | Mapping[str, type]
    cheaper: ModelChoice | None
    context: Paging | Mapping[str, Any]
    isolation: Isolation | None


class Options(Common, total=False):
    output: Any


@dataclass(eq=False)
class AgentConfig:
    settings: Settings
    sources: list[PluginSource]
    origin: Origin | None = None
    output: Any = None  # The type of the answer, where this process has it.
    members: "list[AgentConfig]" = field(default_factory=list)
    is_agent: bool = True  # Else it is only plugins, for other sites' agents.
    files: list[str] = field(default_factory=list)  # What it was read from, as absolute paths. Members have their own.
    is_muted: bool = False  # It is being evaluated, so its plugins and its members' may publish nothing.
    varying: Varying = field(default_factory=Varying)
    workflow: Signature | None = None
    entry: Signature | None = None  # The function that drives its turns, where this process has it.
    isolation: Isolation | None = None  # For its plugins and its members', unless they say.

    @classmethod
    def from_log(cls, spec: Spec) -> "AgentConfig":
        """Without what it inherited, which its parent gives it anew."""
        critics = [critic for critic in spec.settings.critics if not critic.name.startswith(INHERITED)]
        on_wait = None if (spec.settings.on_wait or "").startswith(INHERITED) else spec.settings.on_wait
        settings = replace(spec.settings, name=spec.settings.name.rpartition("/")[2], critics=critics, on_wait=on_wait)
        sources = [PluginSource(plugin.recipe, logged=plugin) for plugin in spec.plugins if not plugin.recipe.inherited]
        return cls(settings, sources, spec.origin, members=[cls.from_log(member) for member in spec.members])

    @property
    def supplied(self) -> list[Tool[..., Any]]:
        """The tools of a driver's that are known before it runs."""
        own = (one for source in self.sources if source.recipe.name == DRIVER for one in source.functions)
        return [one for one in own if isinstance(one, Tool)]

    @property
    def varies(self) -> bool:
        return any(one.varying for one in self.team())

    @property
    def needs(self) -> set[str]:
        """The vars that its team's budgets and throttles go by."""
        team = [agent.settings for agent in self.team()]
        return ({b.by for one in team for b in one.budgets} | {t.by for one in team for t in one.throttles}) - {""}

    def team(self) -> "list[AgentConfig]":
        return [self, *(one for member in self.members for one in member.team())]

    @property
    def depth(self) -> int:
        return max((member.depth + 1 for member in self.members), default=0)


def is_agent(value: Any) -> bool:
    return isinstance(value, Workflow | AgentConfig) or hasattr(type(value), "_is_agent")


def config_of(agent: Any) -> AgentConfig:
    """Of an agent, or of a workflow, which counts as one."""
    if not is_agent(agent):
        raise UsageError(f"{agent!r:.80} is not an Agent or a workflow.")
    if isinstance(agent, Workflow) and "config" not in vars(agent):
        options: Any = {**agent.agent_options, "behaviors": [agent, *agent.agent_options.get("behaviors", ())]}
        options["isolation"] = "process" if agent.isolation == "process" else None
        drawn = vars(agent)["config"] = draw(agent.name, os.getcwd(), **options)
        drawn.settings, drawn.workflow = replace(drawn.settings, workflow=agent.name), agent.main
    found: AgentConfig = agent if isinstance(agent, AgentConfig) else vars(agent).get("config") or agent._config
    return found


class Collector:
    """Collects the plugins that the options name."""

    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self.sources: dict[str, PluginSource] = {}
        self.functions: list[Function] = []
        self.adopted: dict[int, Model[..., Any]] = {}  # By the id of a Pydantic AI model.
        self.models: dict[str, Function | None] = {}
        self.critics: list[Critic] = []
        self.natives: dict[str, ToolSpec] = {}
        self.members: dict[str, AgentConfig] = {}
        self.handoffs: list[str] = []

    def claim(self, source: PluginSource) -> None:
        name = source.recipe.name
        if self.sources.setdefault(name, source).recipe != source.recipe:
            raise UsageError(f"Two plugins are named {name}. List it once, or rename one of them.")

    def add(self, part: Part) -> None:
        if isinstance(part, Critic):
            self.critics.append(part)
        elif isinstance(part, str) and part in builtins.BY_NAME:
            self.natives |= {tool.name: tool for tool in builtins.BY_NAME[part]}
        elif is_agent(part) and not isinstance(part, Workflow):
            self.member(config_of(part))
        elif isinstance(part, str | os.PathLike | Plugin):
            self.claim((part if isinstance(part, Plugin) else Plugin(part))._source(self.cwd))
        elif isinstance(part, External):
            raise UsageError(f"{part.name} only describes another framework's tool. List it in a session or an entry.")
        elif callable(part):
            self.functions.append(as_function(part))
            for used in part.uses() if isinstance(part, Flow) else ():
                self.add(used)
        else:
            raise UsageError(f"{part!r} is not a tool. Pass a function, a file's path, or a plugin's name.")

    def member(self, member: AgentConfig, takes_over: bool = False) -> None:
        name = member.settings.name
        if member.settings.workflow or not member.settings.route:
            raise UsageError(f"{name} has no model, so it cannot be given a task. Only an agent with one can.")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise UsageError(
                f"A sub-agent is called like a tool, so {name!r:.80} needs a name of up to 64 letters, digits, _ and -."
            )
        if self.members.setdefault(name, member) is not member:
            raise UsageError(f"Two sub-agents are named {name}. Rename one.")
        if member.depth >= MAX_DEPTH:
            raise UsageError(f"Sub-agents go at most {MAX_DEPTH} levels deep, and those of {name} go deeper.")
        if (name in self.handoffs) != takes_over:
            raise UsageError(f"{name} is both a sub-agent and a hand-off. Make a second agent with another name.")
        if not takes_over:
            self.natives |= {name: builtins.of_member(name, member.settings.description), "collect": builtins.COLLECT}

    def handoff(self, target: Any) -> None:
        """A name is that of an agent which hands over to this one, and so cannot have been made before it."""
        member = None if isinstance(target, str) else config_of(target)
        name, description = (member.settings.name, member.settings.description) if member else (target, "")
        if member:
            self.handoffs += [name] * (name not in self.members)
            self.member(member, takes_over=True)
        tool = builtins.of_handoff(name, description)
        self.natives[tool.name] = tool

    def model(self, choice: ModelChoice) -> str:
        if isinstance(choice, str | Plugin):
            plugin = choice if isinstance(choice, Plugin) else Plugin(choice)
            source = plugin._model(self.cwd)
            name = source.recipe.name
            if name not in self.models or "file" in source.recipe.options:  # Two files may have one name.
                self.claim(source)
                self.models[name] = None
            return name
        if is_model_object(choice):
            choice = self.adopted[id(choice)] = self.adopted.get(id(choice)) or model(choice)
        if not callable(choice):
            kinds = '"local", "provider:name", a function or a Pydantic AI model'
            raise UsageError(f"{choice!r} is not a model. Pass {kinds}.")
        function = choice if isinstance(choice, Model) else Model(choice)
        other = self.models.setdefault(function.name, function)
        if other is None or other.main.fn != function.main.fn:
            raise UsageError(f"Two models are named {function.name}. Give one another name=.")
        return function.name

    def critic(self, critic: Critic, default: str) -> CheckSpec:
        if not (critic.before or critic.after or critic.answer):
            raise UsageError(f"The check {critic.name} judges nothing. Give it before=, after= or answer=True.")
        refuse_file_name(critic.instructions, self.cwd, f"the check {critic.name}", "Put its text there instead.")
        model = self.model(critic.model or default) if critic.model or default not in self.models else default
        before, after, answer = names(critic.before), names(critic.after), critic.answer
        return CheckSpec(
            name=critic.name, critic=model, instructions=critic.instructions, before=before, after=after, answer=answer
        )


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def refuse_file_name(instructions: Any, cwd: str, owner: str, way: str) -> None:
    """A model that is given only a file's name goes without its instructions, and nobody is told."""
    name = instructions.strip().removeprefix("@") if isinstance(instructions, str) else ""
    if FILE_NAME.fullmatch(name) or os.path.isfile(os.path.join(cwd, os.path.expanduser(name.replace("\0", "")))):
        raise UsageError(f"The instructions of {owner} are only a file's name, {name}. {way}")


def instruct(name: str, given: dict[str, Any], cwd: str) -> list[str]:
    """Put the text of `instructions_file` before `instructions`. Returns the files that were read."""
    own, path = given.get("instructions", ""), given.pop("instructions_file", None)
    refuse_file_name(own, cwd, name, "Give it as `instructions_file` to have it read.")
    if not path:
        return []
    if not (isinstance(path, str | os.PathLike) and isinstance(own, str)):
        raise UsageError(f"The agent {name} needs one path as `instructions_file`, and text as `instructions`.")
    file = os.path.abspath(os.path.join(cwd, os.path.expanduser(path)))
    if not (text := read_text(file).strip()):
        raise UsageError(f"{file} is empty. Write the instructions of {name} there, or remove `instructions_file`.")
    given["instructions"] = "\n\n".join(filter(None, [text, own]))
    return [file]


def defining_file() -> list[str]:
    """The Python file whose code is making an agent, unless a TOML file is."""
    frame = sys._getframe()
    while frame.f_back and (module := frame.f_globals.get("__name__", "")).startswith("logos."):
        if module == "logos.config.toml":
            return []
        frame = frame.f_back
    return [os.path.realpath(file)] if os.path.isfile(file := frame.f_code.co_filename) else []


def draw(name: str, cwd: str, **options: Unpack[Options]) -> AgentConfig:
    for key in options.keys() - Options.__annotations__.keys():
        raise UsageError(f"An agent has no option {key!r}. {suggest(key, Options.__annotations__)}")
    collector = Collector(cwd)
    given: dict[str, Any] = dict(options)
    if "/" in name:
        raise UsageError(f"`/` joins a sub-agent's name to its parent's, so {name!r} cannot have one.")
    files, isolation = defining_file() + instruct(name, given, cwd), isolation_of(name, given)
    checks, behaviors = listed(given.pop("checks", ())), listed(given.pop("behaviors", ()))
    for mark, parts in (("@check(before=[...])", checks), ("@behavior(on=...)", behaviors)):
        for plain in parts:  # A plain function would become a tool, and guard nothing.
            if callable(plain) and not is_agent(plain) and not isinstance(getattr(plain, "func", plain), Function):
                raise UsageError(f"{Signature(plain).name} does not say when it runs. Put {mark} above it.")
    for part in (*listed(given.pop("tools", ())), *checks, *behaviors):
        collector.add(part)
    for agent in listed(given.pop("agents", ())):
        collector.member(config_of(agent))
    for target in listed(given.pop("handoffs", ())):
        collector.handoff(target)
    varying = take_varying(given, cwd)
    route = [collector.model(choice) for choice in listed(given.pop("model", [] if behaviors else "local"))]
    if varying.model and any(not critic.model for critic in collector.critics):
        raise UsageError(f"The model of {name} is chosen from vars, so its critics each need a model= of their own.")
    if collector.handoffs and behaviors:
        raise UsageError(
            f"The behaviors of {name} would stop once it had handed over. Give them an agent of their own."
        )
    route, given["handoffs"] = [UNCHOSEN] if varying.model else route, collector.handoffs
    if board := given.pop("board", None):
        given["board"] = board = Board() if board is True else board
        collector.natives |= {tool.name: tool for tool in builtins.of_board(board)} if isinstance(board, Board) else {}
    if "schemas" in given:
        given["schemas"] = schemas_of(given["schemas"])
    if cheaper := given.get("cheaper"):
        given["cheaper"] = collector.model(cheaper)
    if isinstance(paging := given.get("context"), Paging | Mapping):
        given["context"] = fields = msgspec.structs.asdict(paging) if isinstance(paging, Paging) else dict(paging)
        if not isinstance(fields.get("summary", False), bool):
            fields["summary"] = collector.model(fields["summary"])
    if (notifier := given.get("on_wait")) and not isinstance(notifier, str):
        collector.add(notifier)
        given["on_wait"] = names([notifier])[0]
    output = given.pop("output", None)
    if output not in (None, str):
        given["output"], check = output_check(output)
        collector.functions.append(check)
    given |= {key: listed(given.get(key)) for key in ("policy", "secrets", "throttles", "untrusted")}
    given["budgets"] = listed(given.pop("budget", None))
    given["critics"] = [collector.critic(critic, next(iter(route), "local")) for critic in collector.critics]
    given |= {"name": name, "route": route, "natives": list(collector.natives.values())}
    settings = checked(given, Settings, f"The agent {name}", "setting")
    for type in (
        type
        for type in settings.untrusted
        if type in collector.sources or not (is_users(type) or type == Type.MESSAGE_RECEIVED)
    ):
        way = "To mark a tool, use @tool(untrusted=True), or `untrusted` on its plugin or server."
        raise UsageError(f"`untrusted` of {name} lists types of event, such as mail.received, and not {type!r}. {way}")
    if settings.policy:
        Policy(settings.policy)
    if settings.cheaper and not settings.budgets:
        raise UsageError("`cheaper` is used when a budget runs low, so give the agent a budget too.")
    models = [function for function in collector.models.values() if function]
    for source in (*gather(collector.functions, cwd, "script"), *gather(models, cwd, "script:model")):
        collector.claim(source)
    output = None if isinstance(output, dict) or output is str else output
    sources, members = list(collector.sources.values()), list(collector.members.values())
    return AgentConfig(settings, sources, None, output, members, files=files, isolation=isolation, varying=varying)
