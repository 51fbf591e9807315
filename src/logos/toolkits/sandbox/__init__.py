"""The sandbox of a shell command, a local MCP server or a program."""

import asyncio
import contextlib
import hashlib
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from logos.events.errors import UsageError
from logos.toolkits.sandbox import git, places, scratch, seatbelt, tooling, watch
from logos.toolkits.sandbox.reach import Reach, lineage, trail
from logos.toolkits.workspace import OURS
from logos.tools import Port
from logos.tools.options import flag, texts

if sys.platform == "linux":
    from logos.toolkits.sandbox import linux

REFUSED: Final = re.compile(
    r"read-?only (file|database)|permission denied|not permitted|resource busy|cross-device|E(ROFS|ACCES|PERM|BUSY)\b",
    re.IGNORECASE,
)
OFFLINE: Final = re.compile(
    r"unreach|conn(ection )?refused|(not|n't|to) (resolve|connect)|name resolution|not known|ENOTFOUND|EAI_AGAIN",
    re.IGNORECASE,
)


@dataclass
class Launch:
    """How to start a process. `enter` is its `preexec_fn`. `remarks` are for the model, once it has ended."""

    command: Sequence[str]
    env: Mapping[str, str]
    enter: Callable[[], None] | None = None
    reach: Reach | None = None
    remarks: list[str] = field(default_factory=list)


class Sandbox:
    """`gaps` says which promises this system cannot keep. If `sandbox` is None, any other option turns it on."""

    def __init__(
        self,
        port: Port,
        root: str,
        sandbox: bool | None,
        network: bool,
        writable: Sequence[str],
        readable: Sequence[str],
    ) -> None:
        self.is_on = bool(not network or writable or readable) if sandbox is None else sandbox
        flag(sandbox=self.is_on, network=network)
        if not (self.is_on or network):
            raise UsageError("network = false needs the sandbox. Remove that, or sandbox = false.")
        self._port, self._root, self._network = port, os.path.realpath(root), network
        self._writable, self._readable = self._paths("writable", writable), self._paths("readable", readable)
        self._checkouts = {self._root, *(os.path.normpath(path).removesuffix("/.git") for path in self._writable)}
        self.gaps, self.is_whole = "", False  # Whole: files inside the root, and the network, can be closed.
        self._is_server = False
        self._latest: tuple[Reach, str] | None = None  # A server's reach and temporary folder.
        if not self.is_on:
            return
        self._site = os.path.dirname(port.inventory.path)
        self._untold = list(watch.settle(self._site))
        self._own = places.Own(self._root, port.inventory)
        for path in self._writable:
            if not os.path.exists(path):
                raise UsageError(f"writable names {path}, which does not exist. Create it, or take it off the list.")
        if sys.platform == "linux":
            self.gaps, self.is_whole = " ".join(linux.gaps(network)), not linux.without_namespaces()
        elif os.path.exists(seatbelt.PROGRAM):
            self.is_whole = True
        else:
            self.gaps = "Logos has a sandbox only on Linux and macOS, so it can do whatever you can."
        if self.gaps:
            port.declare(warnings=[warning := f"What the agent runs is not confined. {self.gaps}"])
            logging.getLogger("logos").warning("%s", warning)
        for log in filter(os.path.isfile, port.private[1:2] * self.is_whole):
            # Only what exists can be closed, and SQLite would play a forged journal into the log.
            if log.split("/")[-2] != OURS and self.reach()[journal := f"{log}-journal"] == "write":
                os.close(os.open(journal, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))

    def _paths(self, option: str, given: Sequence[str]) -> list[str]:
        names = texts(option, given)
        if any(not name or "\0" in name for name in names):
            raise UsageError(f"{option} must list files or folders, and one of its entries is no path.")
        return [os.path.join(self._root, os.path.expanduser(name)) for name in names]

    def required(self) -> "Sandbox":
        """For a server, whose start no person approves."""
        if self.is_on and not self.is_whole:
            raise UsageError(f"It asks for a sandbox, and would not be confined. {self.gaps} Or run it without one.")
        self._is_server = True
        return self

    def __str__(self) -> str:
        """For the model."""
        writable = ", ".join([self._root, *self._writable])
        offline = " There is no network." * (not self._network)
        return (
            f"It runs in a sandbox, and can write only in {writable} and $TMPDIR, which is emptied afterwards. The "
            f"agent's own configuration, code and Python, and git's settings and hooks, are read-only. "
            f"Its log and credentials are closed.{offline}"
        )

    def explain(self, launch: Launch, printed: str, has_failed: bool) -> str:
        """What to tell the model if the sandbox may have refused something. The system does not say when it does."""
        if not launch.reach:
            return ""
        names = map(os.path.basename, launch.reach.paths("closed") if has_failed else ())
        is_hidden = any(re.search(rf"(?<!\w){re.escape(name)}(/|: |')", printed) for name in names)
        if is_hidden or REFUSED.search(printed) or (not self._network and OFFLINE.search(printed)):
            return (
                f"The sandbox may have refused this. {self} Work within that, or ask a person to change "
                "`writable`, `readable` or `network` in the shell's options."
            )
        return ""

    @contextlib.contextmanager
    def launch(self, command: Sequence[str], env: Mapping[str, str]) -> Iterator[Launch]:
        """The process's temporary folder lasts as long as the block."""
        if not self.is_on or not (self.is_whole or sys.platform == "linux"):
            yield Launch(command, env)
            return
        key = hashlib.sha256(os.fsencode(f"{self._root}\0{self._port.inventory.path}")).hexdigest()[:16]
        os.makedirs(cache := f"{(shared := scratch.shared())}/{scratch.CACHE}{key}", exist_ok=True)
        os.makedirs(self._site, 0o700, exist_ok=True)
        with scratch.temporary(shared) as temporary:
            reach = self.reach(shared, cache, temporary)
            moved = {"TMPDIR": temporary} | tooling.caches(reach, env, cache) | tooling.git(reach, env, temporary)
            if sys.platform == "linux":
                launch = Launch(command, {**env, **moved}, linux.entry(reach), reach)
            else:
                launch = Launch([*seatbelt.prefix(reach), *command], {**env, **moved}, None, reach)
            if self._is_server:
                self._latest = reach, temporary
                yield launch
                return
            launch.remarks, self._untold = self._untold, []
            with watch.watching(self._site, self._checkouts, reach, temporary, launch.remarks):
                yield launch

    @contextlib.asynccontextmanager
    async def calling(self) -> AsyncIterator[None]:
        """Around each call to a server. What changes between its calls is taken for a person's work."""
        if not self._latest:
            yield
            return
        stack = contextlib.ExitStack()
        await asyncio.to_thread(stack.enter_context, watch.watching(self._site, self._checkouts, *self._latest, []))
        try:
            yield
        finally:
            await asyncio.to_thread(stack.close)

    def reach(self, shared: str = "", *its_own: str) -> Reach:
        """As files and links are now."""
        reach = Reach(self._root, self._network, dict.fromkeys([self._root, *its_own], "write"))
        movable = {self._root, *map(os.path.realpath, self._writable)}

        def granted(paths: list[str]) -> Iterator[str]:
            """Not through a link that a command could have made."""
            for *way, real in map(trail, paths):
                links = filter(os.path.islink, way)
                if all(movable.isdisjoint(lineage(link)) for link in links) and os.path.exists(real):
                    yield real

        reach.rules |= dict.fromkeys(writable := list(granted(self._writable)), "write")
        closed = [trail(path) for path in {shared, *places.closed(self._root, self._port)} if os.path.exists(path)]
        reach.rules |= {real: "closed" for *_, real in closed if real not in reach.rules and real != "/"}
        reach.rules |= {real: "read" for real in granted(self._readable) if reach[real] == "closed"}
        for path in reach.paths("closed"):
            if reach[os.path.dirname(path)] == "closed":
                del reach.rules[path]
        nested = git.repositories(self._checkouts, self._root) if self._is_server else ()  # It is not always watched.
        gits = (path for one in {*nested, *(f"{top}/.git" for top in self._checkouts)} for path in git.read_only(one))
        own = sorted(map(trail, [*self._own.paths(), *gits]), key=lambda way: way[-1])
        opened = {way[-1] for way in own}.intersection(writable) - {self._root}
        for *_, real in own:
            if reach[real] == "write" and opened.isdisjoint(lineage(real)):
                if real.endswith(("/__pycache__", "/hooks")):  # Only what exists can be made read-only.
                    with contextlib.suppress(OSError):
                        os.mkdir(real)
                if os.path.exists(real):
                    reach.rules.setdefault(real, "read")
        ways = [*(way for way in (*closed, *own) if os.path.exists(way[-1])), *map(lineage, reach.rules)]
        steps = {step for way in ways for step in way if step not in reach.rules}
        reach.pinned = {step for step in steps if reach[step] == "write" and opened.isdisjoint(lineage(step))}
        return reach
