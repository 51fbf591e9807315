"""The options that commands share, and the runtime and the agent that they stand for."""

import getpass
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from cyclopts import Group, Parameter

from logos.config.plugins import MODEL_FILE
from logos.events.errors import UsageError
from logos.runtime import inputs
from logos.runtime.agent import Agent
from logos.runtime.runtime import Runtime
from logos.store import DEFAULT_LOG
from logos.store.base import without_password


def not_an_option(_: object, text: str | None) -> None:
    """Free text may begin with a hyphen, but a misspelt option must not be taken for it."""
    if text and re.fullmatch(r"--?[A-Za-z][\w-]*(=.*)?", text) and "--" not in sys.argv:
        raise UsageError(f"Unknown option: {text}. If it is meant as text, put -- before it.")


FREE_TEXT = Parameter(allow_leading_hyphen=True, validator=not_an_option)
Words = Annotated[str, FREE_TEXT]
Session = Annotated[str, Parameter(help="The session's name.")]
Config = Annotated[
    str | None,
    Parameter(name=["--config", "-c"], help="Go on with the agent in this file, in place of the session's own."),
]
OfSession = Annotated[str | None, Parameter(help="Take the agent that this session has.")]
Vars = Annotated[
    tuple[str, ...],
    Parameter(help="KEY=TEXT or KEY:=JSON, for tools and policy to see. The model does not."),
]
By = Annotated[str | None, Parameter(help="Who decided. By default, your user name.")]


@Parameter(name="*", group=Group("Every command", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Common:
    log: Annotated[
        str | None,
        Parameter(env_var="LOGOS_LOG", help="The log: a file or a postgresql:// address. By default, .logos/log.db."),
    ] = None
    bus: Annotated[
        str | None, Parameter(env_var="LOGOS_BUS", help="A nats:// address, for plugins at other sites.")
    ] = None
    no_drive: Annotated[bool, Parameter(env_var="LOGOS_NO_DRIVE", help="Only store inputs, for workers to act on.")] = (
        False
    )
    json: Annotated[bool, Parameter(help="Print the result as JSON.")] = False

    @property
    def path(self) -> str:
        return os.path.expanduser(self.log or DEFAULT_LOG)

    @property
    def has_log(self) -> bool:
        return "://" in self.path or os.path.exists(self.path)

    def serving(self, agents: Sequence[Agent] = ()) -> Runtime:
        return Runtime(self.log, agents, bus=self.bus, drive=not self.no_drive)

    def runtime(self, config: str | None = None, *, create: bool = False) -> Runtime:
        runtime = self.serving()
        runtime._create = create
        runtime._default = Agent.load(config)._blueprint if config else None
        return runtime

    def runtime_if_any(self) -> Runtime:
        """A folder where nothing has run yet is no mistake, and is left as it is. A misspelt --log is one."""
        return self.runtime() if self.log or self.has_log else Runtime(":memory:")

    async def agent(self, choice: "Choice", session: str | None) -> Agent:
        """The agent that the flags choose, or else a session's own."""
        if session is None:
            return choice.agent()
        if choice.names_an_agent:
            raise UsageError("--session takes that session's agent, so leave out --config, --model and --tools.")
        async with self.runtime() as rt:
            if not (await rt.get(session)).agent:
                raise UsageError(f"The session {session} has no agent yet. Start it with `run`.")
            agent = Agent.__new__(Agent)
            agent._blueprint = inputs.rebuild(await rt._do(lambda ops: ops.engine.logged(ops.session(session))))
        return agent

    def command(self, verb: str, *names: str, options: Sequence[str] = ()) -> str:
        """A command on this log, quoted for a shell."""
        log = ["--log", os.path.join(".", self.log) if self.log[0] == "-" else self.log] if self.log else []
        if "://" in self.path:
            log = [] if self.log == os.environ.get("LOGOS_LOG") else ["--log", without_password(self.path)]
        if any(name.startswith("-") for name in names):
            return shlex.join(["logos", *verb.split(), *options, *log, "--", *names])
        return shlex.join(["logos", *verb.split(), *names, *options, *log])


COMMON = Common()


@Parameter(name="*", group=Group("The agent", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Choice:
    """Which agent to run.

    Attributes:
        config: A TOML file, or FILE.py[:NAME] for an Agent or a workflow. By default logos.toml, if there is one here.
        model: local, local:REPO_OR_FOLDER, PROVIDER:NAME or FILE.py[:NAME]. Repeat it for fallbacks.
        tools: A Python file, a module or a built-in, in place of the file's tools. Repeat it for more.
    """

    config: Annotated[str | None, Parameter(name=["--config", "-c"])] = None
    model: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)

    @property
    def names_an_agent(self) -> bool:
        return bool(self.config or self.model or self.tools)

    def agent(self) -> Agent:
        return Agent.load(self.config, model=[anchored(name) for name in self.model], tools=self.tools)


CHOICE = Choice()


def anchored(model: str) -> str:
    """A flag's path is relative to the shell, not to the configuration file."""
    return os.path.abspath(os.path.expanduser(model)) if MODEL_FILE.fullmatch(model) else model


def pairs(items: Sequence[str], flag: str) -> dict[str, Any]:
    found = {}
    for item in items:
        key, equals, value = item.partition("=")
        name = key.removesuffix(":")
        if not (name and equals):
            raise UsageError(f"{flag} takes KEY=TEXT or KEY:=JSON, and {item!r} is neither.")
        if name in found:
            raise UsageError(f"{flag} gives {name} twice. Keep one.")
        found[name] = value if name == key else parse_json(value, f"{flag} {name}")
    return found


def parse_json(text: str, what: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        hint = "Quote it for the shell, and put text in double quotes."
        raise UsageError(f"{what} is not JSON ({str(error).removeprefix('JSON is malformed: ')}). {hint}") from None


def person(by: str | None = None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return f"uid {os.getuid()}"
