"""Running one trial in a new process, and checking from outside that it did the work."""

import array
import json
import signal
import subprocess
import time
from typing import NamedTuple

from bench.speed.environments import ENVIRON, HERE, BenchError

TIMEOUT_SECONDS = 600


class Call(NamedTuple):
    """What the workload recorded of one call to the model or the tool."""

    time: float
    pid: float
    count: float


class Trial:
    """A finished run of a script in `trials`. `report` is what it printed, and `spawned` when it was started."""

    def __init__(
        self, python, script, folder, *, steps, sessions=1, mode="run", cap=0, url="", isolation="inline", env=None
    ):
        self.script, self.steps, self.sessions, self.cap = script, steps, sessions, cap
        self.store, marks = folder / "store", folder / "marks"
        self.store.mkdir(parents=True, exist_ok=True)
        marks.write_bytes(bytes(sessions * (steps + 1) * 2 * len(Call._fields) * 8))
        trial = {"steps": steps, "sessions": sessions, "mode": mode, "cap": cap, "url": url, "isolation": isolation}
        env = (
            ENVIRON
            | (env or {})
            | {
                "LOGOS_SITE": str(self.store),
                "SPEED_TRIAL": json.dumps(trial | {"store": str(self.store), "marks": str(marks)}),
            }
        )
        self.spawned = time.time()
        done = execute([python, HERE / "trials" / f"{script}.py"], folder, env, -signal.SIGKILL * (mode == "crash"))
        self.report = {} if mode == "crash" else json.loads(done.stdout.splitlines()[-1])
        self._marks = array.array("d", marks.read_bytes())

    def calls(self, session=0):
        """A session's calls in order: the model's at the even places, and the tool's between."""
        size = (self.steps + 1) * 2 * len(Call._fields)
        fields = iter(self._marks[session * size : (session + 1) * size])
        return [call for call in map(Call, fields, fields, fields) if call.count]

    def verify(self):
        """The number of steps made, given that each ran once and in order, and every session answered."""
        self.answered()
        made = 0
        for session in range(self.sessions):
            calls = self.calls(session)
            whole = len(calls) == 2 * self.steps + 1 or (self.cap and len(calls) % 2)
            if not whole or calls != sorted(calls) or any(call.count != 1 for call in calls):
                raise BenchError(f"{self.script} did not make each of its {self.steps} steps once and in order.")
            made += len(calls) // 2
        return made

    def resumed(self):
        """When the model got its request, given that the call that was cut off is the only one made again."""
        self.answered()
        calls = self.calls()
        if [call.count for call in calls] != [1] or not self._marks[-2 * len(Call._fields)]:
            raise BenchError(
                f"{self.script} made {len(calls)} calls on resuming, where only the model's last was left."
            )
        return calls[0].time

    def answered(self):
        if wrong := set(self.report.get("answers", ())) - {"done"}:
            raise BenchError(f"{self.script} did not finish its sessions: {wrong}")

    @property
    def seconds(self):
        return self.report["ended"] - self.report["ready"]

    @property
    def disk_bytes(self):
        return sum(path.stat().st_size for path in self.store.rglob("*") if path.is_file())


def execute(command, folder, env=ENVIRON, status=0):
    words = " ".join(map(str, command[1:]))
    try:
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise BenchError(f"{words} did not end in {TIMEOUT_SECONDS} seconds.") from None
    if done.returncode != status:
        raise BenchError(f"{words} ended with status {done.returncode}:\n{done.stderr[-3000:]}")
    return done
