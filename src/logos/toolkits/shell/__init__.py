"""The `shell` plugin: run a command in a sandbox, with a person's approval unless that is turned off."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from logos import system
from logos.events.errors import UsageError
from logos.events.messages import Verdict
from logos.toolkits import changes, own
from logos.toolkits.closed import Credentials
from logos.toolkits.sandbox import Sandbox
from logos.toolkits.workspace import Workspace
from logos.tools import Call, Function, Port, ToolError, check, tool
from logos.tools.options import flag, positive, texts

SNAPSHOT_SECONDS = 120
CLOCK_SECONDS = 0.05  # How far a file's time may lag behind the clock.


def plugin(
    port: Port,
    root: str = ".",
    approval: bool = True,
    snapshot: bool = False,
    timeout: float = 120,
    output_bytes: int = 8000,
    snapshot_mb: float = 100,
    allow: Sequence[str] = (),
    sandbox: bool = True,
    network: bool = True,
    writable: Sequence[str] = (),
    readable: Sequence[str] = (),
) -> list[Function]:
    if system.WINDOWS:  # Nothing there could find and end all that a command has started.
        raise UsageError("The shell does not run on Windows. Take it out of `tools`, or run Logos in WSL.")
    from logos.toolkits.shell import snapshots, watching
    from logos.toolkits.shell.running import ending_in_order, run

    flag(approval=approval, snapshot=snapshot, sandbox=sandbox)
    positive(timeout=timeout, output_bytes=output_bytes, snapshot_mb=snapshot_mb)
    space, allow = Workspace(root, port.private, port.folder), texts("allow", allow)
    box = Sandbox(port, str(space.root), sandbox, network, writable, readable)

    def named(command: str) -> str:
        """Nobody is asked about a change that the sandbox would refuse anyway."""
        found = watching.named(command, space.root, port.inventory)
        reach = box.reach() if found and box.is_whole else None
        return next((word for word, path in found.items() if not reach or reach[path] == "write"), "")

    @ending_in_order()
    def execute(command: str, call: Call) -> str:
        carry_out = functools.partial(run, command, port, box, space.root, call.key, timeout, int(output_bytes))
        if approval:
            return carry_out()
        if named(command):
            with own.approved(port.inventory, SNAPSHOT_SECONDS / 2):
                return carry_out()
        with watching.watched(space.root, port.inventory, call.key) as said:
            report = carry_out()
        return "\n".join([report, *(f"[{remark}]" for remark in said)])

    @check(before=["shell"])
    def own_files_in_shell(command: str) -> Verdict:
        return own.ask(name) if (name := named(command)) else Verdict.allow()

    @check(before=["shell"])
    def confinement() -> Verdict:
        return Verdict.ask(f"The command is not confined. {box.gaps or 'Its sandbox is turned off.'}")

    # The command is stopped here, where its output is known. The runtime's deadline is only a backstop.
    @tool(
        description=f"Run a shell command and return what it prints.{' It runs in a sandbox.' * box.is_on}",
        approval=approval,
        timeout=2 * timeout + SNAPSHOT_SECONDS if snapshot or not approval else timeout + 10,
    )
    def shell(command: str, call: Call) -> str:
        if not snapshot:
            return execute(command, call)
        # Writers take turns, so that what differs afterwards is the work of this command alone.
        with space.locked(patience=timeout):
            before = snapshots.take(space, snapshot_mb, Credentials(space.root, port, allow))
            began = time.time() - CLOCK_SECONDS
            report = execute(command, call)
            try:
                call.save({"changes": snapshots.compare(space, before, began)})
            except snapshots.TooLarge as error:
                call.save({"problem": str(error)})
                return f"{report}\n[This cannot be undone: {error}]"
        return report

    def take_back(saved: Any, call: Call) -> str:
        if not saved or "problem" in saved:
            why = saved["problem"] if saved else "it was interrupted before its changes were recorded."
            raise ToolError(f"The command cannot be undone: {why}")
        with space.locked(patience=timeout):
            keep = Path(port.inventory.path).with_name(f"undone-{changes.digest(call.key.encode())!s:.12}")
            return snapshots.restore(space, saved["changes"], call.key, keep)

    if snapshot:
        shell.undo(effect="idempotent")(take_back)
    must_say = bool(box.gaps or not sandbox) and (approval or not (network or box.is_whole))
    return [shell, *[own_files_in_shell] * (not approval), *[confinement] * must_say]
