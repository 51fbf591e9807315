"""How a plugin reaches its host outside a call."""

from collections.abc import Iterable
from typing import Any, NoReturn, Protocol

from logos.tools.functions import Function
from logos.tools.inventory import Inventory
from logos.tools.secrets import Secrets


class Port(Protocol):
    """Given to a module's `plugin` function if it has a parameter named `port`.

    A module offers its decorated functions, or else defines `plugin(**options)`. That returns
    the functions, or is an async generator that yields them once and then tears down.
    """

    env: dict[str, str]
    """The values of the environment variables that the plugin's recipe names."""

    environ: dict[str, str]
    """The environment for a program that the plugin starts."""

    folder: str
    """Where the plugin was named, and so where its relative paths start."""

    secrets: Secrets
    """What a call returns is redacted anyway. Text that is to be cut needs it sooner, as a piece is not recognised."""

    inventory: Inventory
    """The files that the log's agents are made of, and those that hold their credentials."""

    private: list[str]
    """The log's own files and folders, which no tool should touch."""

    cache: str
    """A folder, which may not exist yet, for what can be made again from the log. An erasure deletes it."""

    def declare(self, **fields: Any) -> None:
        """Add to the manifest before returning the functions: `files`, `skipped`, `warnings`, `requires`, `sensor`."""

    def offer(self, functions: Iterable[Function]) -> None:
        """Replace the plugin's functions. Models see the change at their next step."""

    def publish(
        self, session: str, type: str, content: Any = None, key: str | None = None, *, create: bool = False
    ) -> None:
        """Append an event to a session. A repeat with the same `key` is dropped.

        It creates the session only if a behavior reacts to it, or with `create`.
        """

    def die(self, reason: str) -> NoReturn:
        """End the host as a crash would, so that its open calls recover by the rules and it is restarted."""
