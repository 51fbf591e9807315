import argparse
from collections import Counter

from rigs import simulation


def main():
    parser = argparse.ArgumentParser(description=simulation.__doc__.splitlines()[0])
    parser.add_argument("seeds", type=int, nargs="?", default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    seen = Counter()
    seeds = range(options.first, options.first + options.seeds) if options.seed is None else [options.seed]
    for seed in seeds:
        for event in simulation.simulate(seed, show=options.seed is not None):
            words = (event.data[key] for key in ("kind", "outcome", "status") if key in event.data)
            seen[" ".join([event.type, *words])] += 1
    for what, count in sorted(seen.items()):
        print(f"{count:>9,}  {what}")
    print(f"{len(seeds):,} seeds passed")


main()
