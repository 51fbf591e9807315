"""The variables that keep package managers and git working in a sandbox."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from logos.toolkits.sandbox.places import content
from logos.toolkits.sandbox.reach import Reach

CACHES: Final = {  # And where each usually is.
    "XDG_CACHE_HOME": "~/.cache",
    "PIP_CACHE_DIR": "~/.cache/pip",
    "UV_CACHE_DIR": "~/.cache/uv",
    "npm_config_cache": "~/.npm",
}


def caches(reach: Reach, env: Mapping[str, str], cache: str) -> dict[str, str]:
    """The user's own are not shared, since what is put there runs later outside the sandbox."""
    usual = {name: os.path.realpath(env.get(name) or os.path.expanduser(path)) for name, path in CACHES.items()}
    return {name: f"{cache}/{name.lower()}" for name, path in usual.items() if reach[path] != "write"}


def git(reach: Reach, env: Mapping[str, str], temporary: str) -> dict[str, str]:
    """Have it ignore what is closed in the root, or `git add -A` would fail on that."""
    names = [path.removeprefix(reach.root) for path in reach.paths("closed") if path.startswith(f"{reach.root}/")]
    if not names or not (count := env.get("GIT_CONFIG_COUNT") or "0").isdecimal():
        return {}
    theirs = os.path.realpath(excludes_file(os.path.expanduser("~")))
    patterns = "".join("\n" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in names)
    (path := Path(temporary, ".excludes")).write_bytes(
        content(theirs) * (reach[theirs] != "closed") + os.fsencode(patterns)
    )
    setting = {f"GIT_CONFIG_KEY_{count}": "core.excludesFile", f"GIT_CONFIG_VALUE_{count}": str(path)}
    return setting | {"GIT_CONFIG_COUNT": str(int(count) + 1)}


@functools.cache
def excludes_file(home: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        asking = ["git", "config", "--global", "--includes", "--path", "core.excludesFile"]
        return os.fsdecode(subprocess.check_output(asking, cwd="/", timeout=5).strip())
    return f"{os.environ.get('XDG_CONFIG_HOME') or home + '/.config'}/git/ignore"
