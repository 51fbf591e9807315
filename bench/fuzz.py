"""Fuzz the parsers that Logos has of its own.

python -m bench.fuzz                      # every target, 20 seconds each
python -m bench.fuzz plugin --seconds 60
python -m bench.fuzz plugin --seed 1234   # one input again
"""

import argparse
import contextlib
import itertools
import sys
import tempfile

from rigs.fuzzing import TARGETS, fuzz


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seed", type=int)
    given, found = parser.parse_args(), 0
    for target in set(given.targets) - TARGETS.keys():
        parser.error(f"There is no target {target!r}. Choose from: {', '.join(TARGETS)}.")
    for target in given.targets or TARGETS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            seeds = itertools.count() if given.seed is None else [given.seed]
            tried, refused, finds = fuzz(target, seeds, given.seconds)
        print(*finds, f"{target}: {tried:,} inputs, {refused:,} refused, {len(finds)} finds", sep="\n", flush=True)
        found += len(finds)
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main())
