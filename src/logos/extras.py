"""The optional parts of an install: whether one is here, and the command that adds it.

What an extra holds is read from the package's metadata, so pyproject.toml is the only list.
"""

import functools
import json
import os
import re
import shlex
import subprocess
import sys
from typing import TYPE_CHECKING, Final, Literal, get_args

from logos.events.errors import UsageError

if TYPE_CHECKING:
    from importlib.metadata import Distribution

Extra = Literal[
    "openai", "anthropic", "google", "mcp", "server", "local", "memory", "postgres", "nats", "otel", "evals",
    "pydantic-ai", "openai-agents", "langchain",
]  # fmt: skip

DISTRIBUTION: Final = "logos-harness"
NAMES: Final[tuple[Extra, ...]] = get_args(Extra)
# One with a further condition, such as the platform, does not match. Logos works without those.
REQUIREMENT: Final = re.compile(r"(?P<name>[\w.-]+)[^;]*>=(?P<lowest>[\d.]+)[^;]*; extra == '(?P<extra>[\w-]+)'")


def require(extra: Extra, what: str) -> None:
    """Refuse `what` unless the extra is installed. Call it before importing any of the extra's packages."""
    if not has(extra):
        raise UsageError(f"{what} needs {DISTRIBUTION}[{extra}]. Run: {command(extra)}")


def has(extra: Extra) -> bool:
    """Whether all of its packages are here, and none is too old. None is imported."""
    needed = (found for line in installed().requires or () if (found := REQUIREMENT.fullmatch(line)))
    return all(release(version(each["name"])) >= release(each["lowest"]) for each in needed if each["extra"] == extra)


@functools.cache
def installed() -> "Distribution":
    import importlib.metadata

    return importlib.metadata.distribution(DISTRIBUTION)


def version(package: str) -> str:
    import importlib.metadata

    return next((found.version for found in importlib.metadata.distributions(name=package)), "")


def release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def address() -> str | None:
    """Where Logos was installed from (PEP 610), if that is known and is still there."""
    origin = json.loads(installed().read_text("direct_url.json") or "null")
    if not origin:
        return None
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url.startswith("file:") and not os.path.exists(path_of(url)):
        return None
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url


def path_of(url: str) -> str:
    from urllib.request import url2pathname

    return url2pathname(url.removeprefix("file:").removeprefix("//"))


def command(*extras: str) -> str:
    """What adds extras to this very install, from any folder."""
    logos, url, project = installed(), address(), os.path.dirname(sys.prefix)
    is_editable = url and json.loads(logos.read_text("direct_url.json") or "").get("dir_info", {}).get("editable")
    is_clone = bool(url and url.startswith("file:") and os.path.realpath(path_of(url)) == os.path.realpath(project))
    if (logos.read_text("INSTALLER") or "").strip() != "uv":
        installer = [sys.executable, "-m", "pip", "install"]
    elif url and os.path.exists(os.path.join(sys.prefix, "uv-receipt.toml")):
        installer, extras = ["uv", "tool", "install"], (*filter(has, NAMES), *extras)  # It keeps only those it is told.
    elif url and not is_clone and os.path.exists(os.path.join(project, "uv.lock")):
        installer = ["uv", "add", "--project", project]  # Or else the next `uv sync` would remove it.
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    chosen = f"[{','.join(extras)}]"
    if url and is_editable:
        wanted = ["--editable", path_of(url) + chosen]
    else:  # Never the bare name, which on a package index could be anyone's. The installed version satisfies itself.
        wanted = [f"{DISTRIBUTION}{chosen} @ {url}" if url else f"{DISTRIBUTION}{chosen}=={logos.version}"]
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)([*installer, *wanted])
