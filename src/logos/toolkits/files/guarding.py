"""The check that puts a write to one of an agent's own files to a person."""

import contextlib
import os
from contextlib import AbstractContextManager
from pathlib import Path

from logos import system
from logos.events.messages import Verdict
from logos.toolkits import own
from logos.toolkits.workspace import Workspace
from logos.tools import Call, Function, Port, ToolError, check


def guard(whole: Workspace, port: Port) -> Function:
    @check(before=["write_file", "edit_file"])
    def own_files(path: str, call: Call) -> Verdict:
        if not system.is_plain_path(path, whole.root):
            return Verdict.allow()  # The tool refuses it.
        real = Path(os.path.realpath(whole.root / path))
        if is_own(whole, port, spelled(whole, path)):
            return own.ask(path)
        if not real.is_relative_to(whole.root):
            return Verdict.allow()  # The tool refuses it.
        if real != spelled(whole, path) and is_own(whole, port, real):
            port.inventory.add([("asked", call.key)])
            return own.ask(f"{path} leads to {os.path.relpath(real, whole.root)}, which")
        return Verdict.allow()

    return own_files


def spelled(space: Workspace, name: str) -> Path:
    return Path(os.path.normpath(space.root / name))


def is_own(space: Workspace, port: Port, path: Path) -> bool:
    files = own.OwnFiles(space.root, port.inventory)
    return path in files or files.is_installed(path)


def permit(space: Workspace, port: Port, name: str, path: Path, call: Call) -> AbstractContextManager[None]:
    """Refuse a write that a link has turned to an own file since the check looked."""
    if not is_own(space, port, path):
        return contextlib.nullcontext()
    if not (is_own(space, port, spelled(space, name)) or call.key in port.inventory.of("asked")):
        raise ToolError(f"{name} leads to {space.name(path)}, which needs a person's approval. Use that name.")
    return own.approved(port.inventory)


def turn(space: Workspace, port: Port, path: Path) -> AbstractContextManager[None]:
    return own.approved(port.inventory) if is_own(space, port, path) else contextlib.nullcontext()
