"""One environment for each contender, made by uv outside the repository and kept until its pins change."""

import compileall
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "logos-bench"

NAMES = {
    "logos": "Logos",
    "logos-process": "Logos, isolated",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
    "activegraph": "ActiveGraph",
    "pi-durable": "pi-durable",
    "plain-pydantic-ai": "Plain Pydantic AI",
    "mcp": "MCP",
}
EXECUTORS = {"logos": "inline", "logos-process": "process"}  # The `isolation` of each contender that is Logos.
EXTRAS = "[openai,postgres]"
# Without bytecode, imports take several times as long. Nobody may trace to a service either.
ENVIRON = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "LOGOS_", "SPEED_"))}
ENVIRON |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


class BenchError(Exception):
    pass


@functools.cache
def python(contender):
    """The interpreter of a contender's environment. That of Logos runs this checkout as it is now."""
    if contender == "logos-process":
        return python("logos")
    if contender == "logos":
        pins = repr(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]) + f"{ROOT}{EXTRAS}"
        wanted = ["--editable", f"{ROOT}{EXTRAS}"]
        for folder in (ROOT / "src", HERE / "trials"):
            compileall.compile_dir(folder, quiet=2)
    else:
        wanted = ["--requirements", HERE / "pins" / f"{contender}.txt"]
        pins = wanted[1].read_text()
    home = CACHE / f"{contender}-{hashlib.sha256((pins + sys.version).encode()).hexdigest()[:8]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            print(f"Installing {NAMES.get(contender, contender)} in {home}", file=sys.stderr)
            uv("venv", "--clear", "--python", sys.executable, home)
            uv("pip", "install", "--compile-bytecode", "--python", home, *wanted)
            (home / "complete").touch()
    return home / "bin" / "python"


def uv(*arguments):
    if not shutil.which("uv"):
        raise BenchError("The benchmark makes its environments with uv. Install it: pip install uv")
    done = subprocess.run(["uv", *arguments], env=ENVIRON, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"uv failed:\n{done.stderr}")
