"""The files that usually hold credentials, and the log's folder. They are closed unless `allow` opens them."""

import contextlib
import fnmatch
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final

from logos import system
from logos.toolkits.workspace import OURS, Workspace, folded, scan
from logos.tools import Port, ToolError

USUAL: Final = (  # The ends of paths. A folder closes all that is in it.
    *(".env", ".env[._-]*", "*.env", ".envrc", ".flaskenv", ".dev.vars", ".secrets", "secrets.toml", "secrets.json"),
    *("secrets.yaml", "secrets.yml", ".netrc", "_netrc", ".pgpass", ".pg_service.conf", ".my.cnf", ".htpasswd"),
    *(".npmrc", ".pypirc", ".git-credentials", ".git/config", ".vault-token", ".s3cfg", ".boto", ".*_history"),
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", "kubeconfig", ".docker/config.json", ".config/gcloud", ".config/gh"),
    *("huggingface/token", "huggingface/stored_tokens", ".codex/auth.json", ".cargo/credentials*", ".gem/credentials"),
    *("*credentials.json", "client_secret*.json", "service[-_]account*.json", "*.tfstate", "*.tfvars"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks"),
    *("*.keystore", "*.creds", "token.json", "*[-_]token.json", "token.pickle", "oauth_creds.json", "*.db-site"),
)
COPY: Final = r"(?:~|\.(?:bak|backup|old|orig|save|swp))?"
PUBLIC: Final = re.compile(r"(?:[./_-](?:example|sample|template|dist)(?:\.env)?|\.pub)$")
NEAR_ENTRIES: Final = 2000  # How far to look for a link that has a credential's name.

Identity = tuple[int, int]


def expression(pattern: str) -> str:
    return re.escape(pattern).replace(r"\*", "[^/]*").replace(r"\[", "[").replace(r"\]", "]")


NAMED: Final = re.compile(rf"/(?:{'|'.join(map(expression, USUAL))}){COPY}$")


def is_credential(path: str) -> bool:
    """By its name alone."""
    return bool(NAMED.search(path := f"/{path.casefold()}")) and not PUBLIC.search(path)


class Shut(ToolError):
    pass


class Credentials:
    """What is closed under a root, as its links are now. One is made for each call."""

    def __init__(self, root: Path, port: Port, allow: Sequence[str]) -> None:
        self._root = root
        self._allowed = [folded(root / os.path.expanduser(name)) for name in allow]
        log = [Path(path).resolve() for path in port.private if os.path.isfile(path)]
        self._copies = tuple(folded(path) + mark for path in log for mark in ".-")
        # A log that lies among the project's files has no folder of its own.
        self._folders = {
            folded(path.parent) for path in log if not Path(port.folder).resolve().is_relative_to(path.parent)
        }
        self._told = [*log, *map(Path, port.inventory.of("closed"))]
        near = itertools.islice(scan(root, lambda entry: entry.name != OURS), NEAR_ENTRIES)
        self._linked = set(map(folded, self._targets(entry for entry in near if system.is_link(entry))))

    def __contains__(self, path: Path) -> bool:
        if self.is_allowed(path):
            return False
        if any(self._has_name(step) or step in self._linked for step in self._lineage(path)):
            return True
        return any(identity in self._identities for identity in hard_linked([path]))

    def is_allowed(self, path: Path) -> bool:
        steps = self._lineage(path) if self._allowed else []
        return any(step == name or fnmatch.fnmatchcase(step, name) for step in steps for name in self._allowed)

    def _lineage(self, path: Path) -> list[str]:
        """A path, and its folders below the root."""
        parts = folded(path).split("/")
        return ["/".join(parts[:end]) for end in range(len(parts), folded(self._root).rstrip("/").count("/") + 1, -1)]

    def _has_name(self, path: str) -> bool:
        return is_credential(path) or path in self._folders or path.startswith(self._copies)

    def _targets(self, entries: Iterable[os.DirEntry[str]]) -> list[Path]:
        """Where those of the entries that have a closed name really lead, and the files that Logos was told of."""
        paths = (Path(entry.path) for entry in entries)
        closed = [*self._told, *(path for path in paths if any(map(self._has_name, self._lineage(path))))]
        return [Path(os.path.realpath(path)) for path in closed if not self.is_allowed(path)]

    @functools.cached_property
    def _identities(self) -> set[Identity]:
        return set(hard_linked(self._targets(scan(self._root, bool))))


class Open(Workspace):
    """A workspace without what is closed."""

    def __init__(self, root: Path, port: Port, allow: Sequence[str]) -> None:
        super().__init__(str(root), port.private)
        self._closed = Credentials(self.root, port, allow)

    def walk(self, top: Path) -> Iterator[Path]:
        return (path for path in super().walk(top) if path not in self._closed)

    def locate(self, name: str) -> Path:
        path = super().locate(name)
        spelled = Path(os.path.normpath(self.root / name))
        by_name = spelled != path and spelled.is_relative_to(self.root) and spelled in self._closed
        if path in self._closed or (by_name and not self._closed.is_allowed(path)):
            way = "Only a person can open it, by listing it under `allow` in the options of the files plugin."
            raise Shut(f"{name} is closed, as it may hold credentials or the agent's log. {way}")
        return path


def hard_linked(paths: Iterable[Path]) -> Iterator[Identity]:
    for path in paths:
        with contextlib.suppress(OSError):
            if (stat := path.stat()).st_nlink > 1 and path.is_file():
                yield stat.st_dev, stat.st_ino
