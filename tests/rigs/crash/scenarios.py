"""Kill Logos with SIGKILL, and count in the tool's own ledger what happened twice or not at all."""

import argparse
import contextlib
import os
import random
import signal
import sqlite3
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from support import DATA, ROOT

from rigs.crash import bank, slow, workers
from rigs.crash.rig import TARGETS, Rig, Stuck, is_alive, until

POINTS = ("during the tool", "before the commit", "before the announcement", "after the announcement")
SYMPTOMS = {"exit": "status 3", "segfault": "SIGSEGV", "hang": "timed out", "memory": "MemoryError"}
KILLS_PER_LOG = 100
VIOLATIONS = (
    "repeated", "lost", "wrong results", "unfinished", "doubts despite a probe", "points missed", "disturbed",
    "faults not reported", "databases that differ", "databases not restored", "extra winners", "not refused by name",
    "observers that disagree", "providers out of order", "stale offers",
    "processes left", "receipts left", "temporary folders left",
)  # fmt: skip


def points(tally, options):
    """The worker is killed at four exact points, once in each session. The tool has no probe."""
    for point in POINTS:
        with Rig(tally) as rig:
            sessions = [f"s{number}" for number in range(1 if options.sample else 20)]
            for number, session in enumerate(sessions):
                if point == POINTS[0]:
                    (bank.HOLD / session).touch()
                    rig.start(workers.one_by_one, sessions[: number + 1])
                    release(rig, keep=session)
                    until(lambda: f"{session}/0" in rig.ledger.read().paid, "the payment")  # noqa: B023
                    rig.kill([rig.worker])
                else:
                    rig.start(workers.one_by_one, sessions[: number + 1], point)
                killed = rig.status() == -signal.SIGKILL
                tally[f"kills: {point}"] += killed
                tally["points missed"] += not killed
            rig.start(workers.one_by_one, sessions)
            release(rig)
            rig.audit(rig.report())


def release(rig, keep=None):
    """Let the dead worker's call return, now that the next worker is there to find it still running."""
    until(lambda: rig.family("logos-router"), "the next worker")
    for hold in bank.HOLD.iterdir():
        if hold.name != keep:
            hold.unlink()


def kills(tally, options):
    """Any process, or all at once, is killed at random instants. Half of the runs have a probe."""
    each, runs = (len(TARGETS[bank.ISOLATION]), 2) if options.sample else (KILLS_PER_LOG, 1000 // KILLS_PER_LOG)
    lanes = 4 if options.sample else 16
    for run in range(runs):
        probe = run % 2 == 0
        with Rig(tally) as rig:
            strike(rig, each, lanes * 3 // 2, workers.until_stopped, probe, lanes)
            report = rig.report()
            tally["doubts despite a probe" if probe else "doubts without a probe"] += report["doubts"]
            rig.audit(report["answers"])


def strike(rig, count, payments, *work):
    """Start a worker, and kill something `count` times, each after up to so many more payments."""
    rig.start(*work)
    targets = TARGETS[bank.ISOLATION]
    for target in random.sample(targets, count, counts=[count // len(targets)] * len(targets)):
        rig.await_payments(len(rig.ledger.read().paid) + random.randint(1, payments))
        time.sleep(random.uniform(0, 0.01))
        rig.strike(target)
        if target in ("worker", "all"):
            rig.status()
            rig.start(*work)
    bank.STOP.touch()


def retries(tally, options):
    """The same kills, with a bank that is slow or loses replies, and a model that retries, rewords and delegates."""
    each, runs = (len(TARGETS[bank.ISOLATION]), 2) if options.sample else (KILLS_PER_LOG, 1000 // KILLS_PER_LOG)
    for run in range(runs):
        probe = run % 2 == 0
        with Rig(tally) as rig:
            with slow.serving():
                strike(rig, each, 16, slow.until_stopped, probe, 8 if options.sample else 32)
                ends = rig.report()
            paid, label = rig.ledger.read().paid, "with a probe" if probe else "without a probe"
            told = [payment for end in ends.values() if isinstance(end, list) for payment in end]
            tally[f"sessions {label}"] += len(ends)
            tally[f"sessions {label} that finished with no person"] += sum(isinstance(e, list) for e in ends.values())
            tally["unfinished"] += sum(end != "waiting" for end in ends.values() if isinstance(end, str))
            tally.update(payments=len(paid), repeated=paid.total() - len(paid), lost=len({*told} - paid.keys()))


def faults(tally, options):
    """A tool exits, segfaults, hangs and exhausts its memory while 24 other sessions are calling it."""
    with Rig(tally) as rig:
        rig.start(workers.beside_faults, 4 if options.sample else 24)
        report = rig.report()
        tally["faults"] += len(report["faults"])
        tally["faults not reported"] += sum(SYMPTOMS[f] not in str(told) for f, told in report["faults"].items())
        tally["disturbed"] += report["disturbed"]
        rig.audit(report["answers"])


def router(tally, options):
    """The router is killed 20 times during 3,500 calls from 200 concurrent sessions. The tools have no probe."""
    sessions, calls, strikes = (20, 200, 4) if options.sample else (200, 3500, 20)
    with Rig(tally) as rig:
        (bank.HOLD / "s0").touch()  # The run cannot end before the last kill, however late that comes.
        rig.start(workers.all_at_once, Counter(f"s{number % sessions}" for number in range(calls)))
        for count in sorted(random.sample(range(1, calls * 8 // 10), strikes)):
            rig.await_payments(count)
            rig.strike("router")
        (bank.HOLD / "s0").unlink()
        rig.audit(rig.report())
        tally["lost"] += calls - len(rig.ledger.paid)


def airline(tally, options):
    """The airline example is killed throughout its run and its undo, and compared with an unbroken run."""
    runs, stride = (3, 120) if options.sample else (100, 300)

    def command(state, *flags):
        return workers.script, ROOT / "examples/airline/run.py", options.data, "--runs", runs, "--state", state, *flags

    def finish(*args):
        rig.start(*command(*args))
        return rig.report()

    with Rig(tally) as rig:
        original = finish("killed", "--dump")
        finish("unbroken")
        expected = finish("unbroken", "--dump")
        harass(rig, command("killed"), stride)
        found = finish("killed", "--dump")
        harass(rig, command("killed", "--undo"), stride // 8)
        undone = finish("killed", "--dump")
        tally["sessions"] += len(expected)
        tally["writes"] += sum(database["writes"] for database in expected.values())
        tally["databases that differ"] += sum(found[name] != expected[name] for name in expected)
        tally["databases not restored"] += sum(undone[name] != original[name] for name in expected)


def harass(rig, command, stride):
    """Run a command to its end, killing something whenever its log has grown by up to `stride` events."""

    def logged():
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect("file:killed/log.db?mode=ro", uri=True)) as log,
        ):
            return log.execute("SELECT count(*) FROM events").fetchone()[0]
        return 0

    rig.start(*command)
    while True:
        goal, target = logged() + random.randint(1, stride), random.choice(("worker", "all"))
        until(lambda: logged() >= goal or not is_alive(rig.worker), "the log to grow")  # noqa: B023
        if not is_alive(rig.worker):
            return rig.report()
        rig.kill(victims := rig.aim(target))
        rig.tally[f"kills: {target}"] += bool(victims)
        if rig.worker in victims:
            rig.status()
            rig.start(*command)


def providers(count, tool):
    files = [f"p{number}.py" for number in range(count)]
    for number, file in enumerate(files):
        Path(file).write_text(f"from logos import tool\n\n@tool\ndef {tool.format(number)}():\n    return {number}\n")
    return files


def claims(tally, options):
    """100 plugins, added at once by four processes, claim one tool's name."""
    with Rig(tally) as rig:
        files = providers(100, "prize")
        rivals = [rig.start(workers.claim, files[first::4], 4) for first in range(4)]
        outcomes = {file: why for n, rival in enumerate(rivals) for file, why in zip(files[n::4], rig.report(rival))}  # noqa: B905
        winners = [file.removesuffix(".py") for file, why in outcomes.items() if why is None]
        refused = sum(f"prize belongs to {'+'.join(winners)}," in (why or "") for why in outcomes.values())
        tally.update({"claims": len(files), "winners": len(winners), "refused by name": refused})
        tally.update({"extra winners": len(winners[1:]), "not refused by name": len(files) - 1 - refused})


def order(tally, options):
    """Two runtimes watch while two others add and remove 50 providers, 30 times over."""
    rounds, cycle = 2 if options.sample else 30, ["added", "offered", "withdrawn", "removed"]
    with Rig(tally) as rig:
        files = providers(10 if options.sample else 50, "tool_{}")
        observers = [rig.start(workers.observe, rounds * len(files) * len(cycle)) for _ in range(2)]
        until(lambda: len(os.listdir(bank.HOLD)) == 2, "the observers")
        for changer in [rig.start(workers.come_and_go, files[first::2], rounds) for first in range(2)]:
            rig.report(changer)
        first, second = map(rig.report, observers)
        lives = defaultdict(list)
        for type, name in first["seen"]:
            lives[name].append(type.removeprefix("plugin."))
        tally["changes seen by each"] += len(first["seen"])
        tally["observers that disagree"] += first != second
        tally["providers out of order"] += sum(life != cycle * rounds for life in lives.values())
        tally["stale offers"] += len(first["offered"])


SCENARIOS = {
    scenario.__name__: scenario for scenario in (points, kills, retries, faults, router, airline, claims, order)
}
ON_BOTH = ("kills", "retries")


def run(name, isolation, options):
    bank.ISOLATION = isolation
    print(f"{name}{f' ({isolation})' if name in ON_BOTH else ''}: {SCENARIOS[name].__doc__}", flush=True)
    if name == "airline" and not (options.data / "airline-runs.json").is_file():
        print(f"  not run: {options.data} has no airline-runs.json. Pass --data.\n")
        return not options.scenario
    tally, began, problem = Counter(), time.monotonic(), ""
    try:
        SCENARIOS[name](tally, options)
    except Stuck as error:
        problem = str(error)
    for what in sorted(tally, key=lambda what: (what in VIOLATIONS, what)):
        print(f"  {tally[what]:>7,}  {what}")
    problem = problem or ", ".join(what for what in VIOLATIONS if tally[what])
    print(f"  {f'FAILED ({problem})' if problem else 'passed'} in {time.monotonic() - began:.0f} s\n", flush=True)
    return not problem


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="?", choices=SCENARIOS, help="by default, all of them")
    parser.add_argument("--sample", action="store_true", help="a few seconds of each")
    parser.add_argument(
        "--isolation", choices=TARGETS, help="where the tools of kills and retries run; by default, both"
    )
    data = DATA / "tau-bench"
    parser.add_argument("--data", type=os.path.abspath, default=data, help="the tau-bench folder, for airline")
    options = parser.parse_args()
    options.data = Path(options.data)
    if sys.platform != "linux":
        parser.error("It runs on Linux only, where processes have titles and orphans can be adopted.")
    os.environ.pop("LOGOS_LOG", None)
    if options.isolation and options.scenario not in (None, *ON_BOTH):
        parser.error(f"--isolation goes only with {' and '.join(ON_BOTH)}.")
    chosen = [options.isolation] if options.isolation else TARGETS
    passed = [
        run(name, isolation, options)
        for name in ([options.scenario] if options.scenario else SCENARIOS)
        for isolation in (chosen if name in ON_BOTH else ["process"])
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
