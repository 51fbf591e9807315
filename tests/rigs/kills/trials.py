"""Workflows, behaviors and teams under SIGKILL, judged by their effects' own ledgers.

python -m bench.kills workflow
python -m bench.kills messages
python -m bench.kills office --file READINGS.csv
python -m bench.kills markers --runs 50
python -m bench.kills tree --runs 20
"""

import argparse
import csv
import itertools
import shutil
from datetime import datetime
from pathlib import Path
from random import Random

from support import ROOT

from logos.cli.app import execute
from rigs.kills import cast
from rigs.kills.lives import Kill, folder, life, lines, survive

OFFICE = ROOT / "examples" / "office"


def at_every_commit(work, expected, sent, every):
    """Killed just before and just after each commit in turn: the runtime alone, and then with all its processes."""
    runs = 0
    for way, (before, everything) in enumerate(itertools.product((False, True), repeat=2)):
        for commit in itertools.count(1 + way % every, every):
            with folder():
                result, struck = survive(work, [Kill(commit, before, 0, everything)])
                assert (result, lines("sent")) == (expected, sent), (commit, result, lines("sent"))
            if not struck:
                break
            runs += 1
    return f"{runs} runs, each killed at another commit"


def workflow(options):
    return f"{at_every_commit(cast.tender, ['done', 'Sent.'], ['Ada 2470'], options.every)}, and each sent one e-mail."


def messages(options):
    runs = at_every_commit(cast.briefed, ["done", "Heard 0 1 2", True], [], options.every)
    return f"{runs}. Each message was read once, and the last result reached the parent."


def plain_loop(path):
    """What the office should do, with nothing from Logos or from the example."""
    with open(path, newline="") as file:
        header, *rows = csv.reader(file)
    switched, states, occupied = [], {"lights": False, "fan": False}, None
    for row in rows:
        reading = dict(zip(header, row[-len(header) :], strict=True))
        now, co2 = datetime.fromisoformat(reading["date"]), float(reading["CO2"])
        occupied = now if reading["Occupancy"] == "1" else occupied
        lights = occupied is not None and (now - occupied).total_seconds() < 600
        for device, on in (("lights", lights), ("fan", co2 > 1000 or (states["fan"] and co2 >= 800))):
            if on != states[device]:
                states[device] = on
                switched.append([reading["date"], device, "on" if on else "off"])
    return switched, len(rows)


def office(options):
    """The example as it ships, but for a scripted caretaker."""
    path, random = str(Path(options.file).resolve()), Random(options.seed)

    def prepare():
        shutil.copy(OFFICE / "office.py", ".")
        Path("logos.toml").write_text((OFFICE / "logos.toml").read_text().replace('"local"', '"scripted.py"'))
        Path("scripted.py").write_text(
            "import logos\n\n@logos.model\ndef scripted(messages):\n    return 'Sunlight.'\n"
        )

    def feed():
        return execute(["emit", "office", "reading", "--file", path])

    def ledger():
        return [line.split("\t")[:3] for line in lines("actuators.log")]

    expected, readings = plain_loop(path)
    with folder():
        prepare()
        status, commits = life(feed)
        assert (status, ledger()) == (0, expected), "The unbroken run differs from the plain loop."
    with folder():
        prepare()
        reached = []
        for left in range(options.kills, 0, -1):
            share = commits * (1 - len(ledger()) / (len(expected) + 1)) / (left + 1)
            assert life(feed, Kill.draw(random, max(2, int(1.8 * share)))) is None, "It ended before its kill."
            reached.append(len(ledger()))
        assert (life(feed)[0], ledger()) == (0, expected), "The killed run differs from the plain loop."
    return f"{readings:,} readings and {len(expected)} switchings, the same in all three. Kills came after {reached}."


def markers(options):
    random, kills = Random(options.seed), 0
    for _ in range(options.runs):
        with folder():
            result, struck = survive(cast.markers, [Kill.draw(random, 40) for _ in range(options.kills)])
            assert result == ["done", [f"m{number}" for number in range(cast.MEMBERS)]], result
            kills += struck
    return f"All {cast.MEMBERS} markers were there once in each of {options.runs} runs, with {kills} kills."


def tree(options):
    random, kills = Random(options.seed), 0
    for _ in range(options.runs):
        with folder():
            result, struck = survive(cast.tree, [Kill.draw(random, 20) for _ in range(options.kills)])
            seats = [line.split()[0] for line in lines("booked")]
            assert (result, len(seats), len(set(seats))) == (["waiting", ["budget"]], *[cast.ALLOWED] * 2), (
                result,
                seats,
            )
            result, more = survive(cast.undo_tree, [Kill.draw(random, 12) for _ in range(options.kills)])
            released = sorted(line.split()[0] for line in lines("released"))
            assert (result, released) == ("undone", sorted(seats)), (result, released)
            kills += struck + more
    return (
        f"{options.runs} trees kept to the root's budget, repeated nothing and were wholly undone, with {kills} kills."
    )


def main():
    trials = {trial.__name__: trial for trial in (workflow, messages, office, markers, tree)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--kills", type=int, help="in each run: by default 20 for the office, and otherwise up to 3")
    parser.add_argument(
        "--every", type=int, default=1, help="kill the workflow or the messages only at every so many commits"
    )
    parser.add_argument("--file", default=OFFICE / "readings.csv")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.kills = (20 if options.trial == "office" else 3) if options.kills is None else options.kills
    print(trials[options.trial](options))


if __name__ == "__main__":
    main()
