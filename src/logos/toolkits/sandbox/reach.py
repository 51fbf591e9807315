"""What a confined process may do with each path."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Access = Literal["write", "read", "closed"]
MAX_LINKS = 40


@dataclass
class Reach:
    """The rule for the nearest folder decides. Where there is none, a path can be read."""

    root: str
    network: bool
    rules: dict[str, Access] = field(default_factory=dict)  # By real path.
    pinned: set[str] = field(default_factory=set)  # Folders and links on the way to a rule, which must stay in place.

    def __getitem__(self, path: str) -> Access:
        return next((self.rules[step] for step in lineage(path) if step in self.rules), "read")

    def paths(self, access: Access) -> list[str]:
        return sorted(path for path, given in self.rules.items() if given == access)


def lineage(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def trail(path: str) -> list[str]:
    """Each folder and link that the system passes on its way to an absolute path, and last the real path."""
    passed, here, parts, links = [], "/", path.split("/"), 0
    while parts and links < MAX_LINKS:
        passed.append(step := os.path.normpath(os.path.join(here, parts.pop(0))))
        try:
            target = os.readlink(step)
        except OSError:
            here = step
        else:
            here, parts, links = "/" if target.startswith("/") else here, target.split("/") + parts, links + 1
    return passed
