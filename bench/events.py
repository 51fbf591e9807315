"""Events through a behavior that writes to the graph.

python -m bench.events compare    # beside ActiveGraph, both syncing to disk
python -m bench.events resume     # a session of a million events beside one of ten thousand
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench.speed import environments
from bench.speed.launch import execute

SIDES = Path(__file__).parent / "reacting"
LOGGED = 4  # For a reading: itself, its change to the graph, and the start and end of its behavior.


def trial(python, side, folder, *arguments):
    return json.loads(execute([python, SIDES / side, *map(str, arguments)], folder).stdout)


def logos(folder, what, *numbers):
    return trial(sys.executable, "logos_side.py", folder, what, folder, *numbers)


def compare(options):
    """The two take turns, so that both meet the same load."""
    peer, sizes = environments.python("activegraph"), (options.singles, options.bulk)
    rounds = {"Logos": [], "ActiveGraph": [], "ActiveGraph, no view": []}
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            rounds["Logos"].append(logos(folder, "compare", *sizes))
            for name, view in (("ActiveGraph", "default"), ("ActiveGraph, no view", "none")):
                rounds[name].append(trial(peer, "activegraph_side.py", folder, view, *sizes))
    ones = {name: [median(found["each"]) * 1000 for found in runs] for name, runs in rounds.items()}
    rates = {name: [options.bulk / found["bulk"] for found in runs] for name, runs in rounds.items()}
    for name in rounds:
        one, rate = ones[name], rates[name]
        print(f"{name:21} one event {median(one):.2f} ms ({min(one):.2f} to {max(one):.2f}), ", end="")
        print(f"in bulk {median(rate):,.0f} a second ({min(rate):,.0f} to {max(rate):,.0f})")
    met = []
    for name in list(rounds)[1:]:
        one, bulk = (median(figure["Logos"]) / median(figure[name]) for figure in (ones, rates))
        print(f"Beside {name}: one event takes {one:.2f} times as long, and bulk is {bulk:.1f} times as fast.")
        met.append(one <= 1 and bulk >= 5)
    return all(met)


def resume(options):
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as small,
        tempfile.TemporaryDirectory(dir=options.folder) as big,
    ):
        sizes = {small: 10_000 // LOGGED, big: options.events // LOGGED}
        logged = {folder: logos(folder, "fill", size)["seq"] for folder, size in sizes.items()}
        rounds = [[logos(folder, "resume", size + n) for folder, size in sizes.items()] for n in range(options.rounds)]
    found = [[median(run[key] for run in runs) for key in ("seconds", "bytes")] for runs in zip(*rounds, strict=True)]
    for (folder, size), (seconds, memory) in zip(sizes.items(), found, strict=True):
        print(
            f"{size:>9,} readings, {logged[folder]:>9,} events in all: {seconds * 1000:.0f} ms, {memory / 1e6:.0f} MB"
        )
    return all(large <= 2 * little for little, large in zip(*found, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["compare", "resume"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--singles", type=int, default=150)
    parser.add_argument("--bulk", type=int, default=500)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--folder", help="on the disk to measure")
    options = parser.parse_args()
    sys.exit(not {"compare": compare, "resume": resume}[options.what](options))
