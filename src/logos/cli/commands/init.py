import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Final

from cyclopts import Parameter

from logos import extras
from logos.cli.options import COMMON, Common, File
from logos.cli.screen import Screen, output, styled
from logos.cli.text import write_json
from logos.events.errors import UsageError

STARTER: Final = Path(__file__).parents[1] / "starter"
FILES: Final = ("logos.toml", "tools.py", "stand_in.py", "test_agent.py")
IGNORED: Final = (".logos/", ".venv/", "__pycache__/", "statement.txt", "stalled.pid")
PYPROJECT: Final = """\
[project]
name = "refunds"
version = "0.1.0"
requires-python = {python}
dependencies = [{requirement}]

[dependency-groups]
dev = ["pytest"]
"""


def init(
    folder: Annotated[File, Parameter(help="Where to write it. By default, here.")] = ".", /, *, common: Common = COMMON
) -> None:
    root = Path(os.path.expanduser(folder))
    if os.path.lexists(root) and not root.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a new one, as in `logos init refunds`.")
    if taken := [name for name in FILES if os.path.lexists(root / name)]:
        raise UsageError(
            f"{root.resolve()} has {', '.join(taken)} already, so nothing was written. "
            "Name a new folder, as in `logos init refunds`."
        )
    files = {name: (STARTER / name).read_text("utf-8") for name in FILES} | surroundings()
    kept = [name for name in files if os.path.lexists(root / name)]
    written = [name for name in files if name not in kept]
    root.mkdir(parents=True, exist_ok=True)
    for name in written:
        with open(root / name, "x", encoding="utf-8") as file:
            file.write(files[name])
    steps = [] if root.samefile(".") else [shlex.join(["cd", os.path.join(".", root)])]
    steps += [common.command("run", "Refund order A7."), "pytest"]
    if common.json:
        write_json({"folder": str(root.resolve()), "written": written, "kept": kept, "next": steps})
    else:
        output(*(styled(("wrote ", "green"), str(root / name)) for name in written))
        output(*(styled(("kept  ", "yellow"), str(root / name)) for name in kept))
        Screen().print(styled("To try it:", *((f"\n  {step}", "bold") for step in steps)))


def surroundings() -> dict[str, str]:
    """The files that a folder may well have of its own."""
    files = {".gitignore": "".join(f"{line}\n" for line in IGNORED)}
    if address := extras.address():  # By its address only: on a package index, the bare name could be anyone's.
        files["pyproject.toml"] = PYPROJECT.format(
            python=json.dumps(extras.installed().metadata["Requires-Python"]),
            requirement=json.dumps(f"{extras.DISTRIBUTION}[all] @ {address}", ensure_ascii=False),
        )
    return files
