"""The options that commands share, and the runtime and the agent that they stand for."""

import getpass
import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

from cyclopts import Group, Parameter, validators

from logos.api import Agent, Log, Runtime
from logos.config.plugins import PYTHON_FILE
from logos.events.errors import LogosError, UsageError


def not_an_option(_: object, text: str | None) -> None:
    """Free text may begin with a hyphen, but a misspelt option must not be taken for it."""
    if text and re.fullmatch(r"--?[A-Za-z][\w-]*(=.*)?", text) and "--" not in sys.argv:
        raise UsageError(f"Unknown option: {text}. If it is meant as text, put -- before it.")


def session_names(context: Any) -> list[str]:
    """For a shell to complete. Only from a file, since a key press must not wait for a network."""
    log = Log(context["--log"].value)
    try:
        return log.names(MOST_COMPLETED) if log.is_file else []
    except LogosError:
        return []


if TYPE_CHECKING:
    File = str
else:
    File = str | Path  # It always arrives as text. `Path` is what makes a shell complete it.

MOST_COMPLETED: Final = 1000
UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
FREE_TEXT = Parameter(allow_leading_hyphen=True, validator=not_an_option, metavar="TEXT")
SESSION = Parameter(completer=session_names, metavar="NAME")
CONFIG = Parameter(name=["--config", "-c"], metavar="FILE")
AGENT_FILE: Final = (
    "A TOML file, or FILE.py[:NAME] for an Agent or a workflow. By default logos.toml, if there is one here."
)

Words = Annotated[str, FREE_TEXT]
Seq = Annotated[int, Parameter(metavar="SEQ")]
Name = Annotated[str, Parameter(metavar="NAME")]
Known = Annotated[str, SESSION]  # A session's name, where the command has words of its own for it.
Session = Annotated[str, SESSION, Parameter(help="The session's name.")]
OfSession = Annotated[str | None, SESSION, Parameter(help="Take the agent that this session has.")]
Config = Annotated[File | None, CONFIG, Parameter(help="Use the agent in this file, in place of the session's own.")]
AgentFile = Annotated[File | None, CONFIG, Parameter(help=AGENT_FILE)]
AgentFiles = Annotated[tuple[File, ...], CONFIG, Parameter(help=f"{AGENT_FILE} Repeat it for more agents.")]
Models = Annotated[
    tuple[str, ...],
    Parameter(
        metavar="MODEL",
        help="local, local:REPO_OR_FOLDER, PROVIDER:NAME or FILE.py[:NAME], in place of the file's model. "
        "Repeat it for fallbacks.",
    ),
]
Tools = Annotated[
    tuple[File, ...],
    Parameter(
        metavar="PLUGIN",
        help="A Python file, a module or a built-in, in place of the file's tools. Repeat it for more.",
    ),
]
Vars = Annotated[
    tuple[str, ...],
    Parameter(metavar="KEY=TEXT", help="Or KEY:=JSON. Tools and policy see it, and the model does not."),
]
Key = Annotated[
    str | None, Parameter(metavar="KEY", help="Makes a retry harmless: a repeat with the same key adds nothing.")
]
By = Annotated[str | None, Parameter(metavar="NAME", help="Who decided. By default, your user name.")]
DryRun = Annotated[bool, Parameter(help="Only say what would be done, and change nothing.")]
Limit = Annotated[int, Parameter(name=["--limit", "-n"], metavar="N", validator=validators.Number(gte=0, lt=2**31))]
Drain = Annotated[
    float,
    Parameter(
        metavar="SECONDS",
        validator=validators.Number(gte=0, lte=86400),
        help="How long open calls have to finish after SIGTERM or Ctrl-C. By default 25.",
    ),
]
Images = Annotated[
    tuple[File, ...], Parameter(metavar="FILE", help="A picture to send with the text. Repeat it for more.")
]
Files = Annotated[
    tuple[File, ...], Parameter(metavar="FILE", help="A PDF, text or other file to send with it. Repeat it for more.")
]
WaitId = Annotated[str | None, Parameter(help="The wait, such as w7. It may be left out when only one is open.")]
Note = Annotated[str | None, Parameter(metavar="TEXT", help="Why, for the log. The model sees the note of a denial.")]
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
SHARED = Parameter(name="*", group=Group("Log and output", sort_key=2))


@SHARED
@dataclass(frozen=True, kw_only=True)
class Common:
    log: Annotated[
        File | None,
        Parameter(
            env_var="LOGOS_LOG",
            metavar="PATH_OR_URL",
            help="The log: a file or a postgresql:// address. By default, .logos/log.db.",
        ),
    ] = None
    json: Json = False

    @property
    def where(self) -> Log:
        return Log(self.log)

    def runtime(self, agents: Sequence[Agent] = (), *, create: bool = False) -> Runtime:
        return Runtime(self.log, agents, create=create)

    def runtime_if_any(self) -> Runtime:
        """A folder where nothing has run yet is no mistake, and is left as it is. A misspelt --log is one."""
        return self.runtime() if self.log or self.where.exists() else Runtime(":memory:")

    async def agent(self, choice: "Choice", session: str | None) -> Agent:
        """The agent that the flags choose, or else a session's own."""
        if session is None:
            return choice.agent()
        if choice.names_an_agent:
            raise UsageError("--session takes that session's agent, so leave out --config, --model and --tools.")
        async with self.runtime() as rt:
            if not (await rt.get(session)).agent:
                raise UsageError(f"The session {session} has no agent yet. Start it with `run`.")
            return await Agent.of_session(rt, session)

    def command(self, verb: str, *names: str, options: Sequence[str] = ()) -> str:
        """A command on this log, quoted for a shell."""
        log = ["--log", os.path.join(".", self.log) if self.log[0] == "-" else self.log] if self.log else []
        if not self.where.is_file:
            log = [] if self.log == os.environ.get("LOGOS_LOG") else ["--log", self.where.label]
        if any(name.startswith("-") for name in names):
            return shlex.join(["logos", *verb.split(), *options, *log, "--", *names])
        return shlex.join(["logos", *verb.split(), *names, *options, *log])


@SHARED
@dataclass(frozen=True, kw_only=True)
class Acting(Common):
    """For the commands that may start a plugin or set a session going."""

    bus: Annotated[
        str | None, Parameter(env_var="LOGOS_BUS", metavar="URL", help="A nats:// address, for plugins at other sites.")
    ] = None
    no_drive: Annotated[
        bool, Parameter(env_var="LOGOS_NO_DRIVE", help="Store the input, and watch other processes act on it.")
    ] = False

    def runtime(self, agents: Sequence[Agent] = (), *, create: bool = False) -> Runtime:
        return Runtime(self.log, agents, bus=self.bus, drive=not self.no_drive, create=create)


COMMON, ACTING = Common(), Acting()


@Parameter(name="*", group=Group("The agent", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Choice:
    """Which agent to run."""

    config: AgentFile = None
    model: Models = ()
    tools: Tools = ()

    @property
    def names_an_agent(self) -> bool:
        return bool(self.config or self.model or self.tools)

    def agent(self) -> Agent:
        return Agent.load(self.config, model=[anchored(name) for name in self.model], tools=[*self.tools])


CHOICE = Choice()


def load(config: str | None) -> Agent | None:
    """The agent that --config puts in place of a session's own."""
    return Agent.load(config) if config else None


def anchored(model: str) -> str:
    """A flag's path is relative to the shell, not to the configuration file."""
    return os.path.abspath(os.path.expanduser(model)) if PYTHON_FILE.fullmatch(model) else model


def person(by: str | None = None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return "unknown" if sys.platform == "win32" else f"uid {os.getuid()}"


def instant(text: str, flag: str) -> float:
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip()):
        return time.time() - float(age[1]) * UNITS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{flag} takes a date such as 2026-01-31 or an age such as 30d, not {text!r:.40}.") from None
