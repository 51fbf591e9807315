"""Agents of other frameworks on Logos. Each is a file in tests/rigs/adapters/frameworks.

python -m bench.adapters kills FRAMEWORK [--kills 200]
python -m bench.adapters steps
"""

import argparse
import sys

from rigs.adapters import kills

from bench.adapters import steps
from bench.speed import environments


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    sweep = commands.add_parser("kills", help="Kill an agent that makes payments, and count what it does twice.")
    sweep.add_argument("framework", choices=[*kills.FRAMEWORKS, steps.DBOS.stem])
    sweep.add_argument("--kills", type=int, default=200)
    sweep.add_argument("--seed", type=int, default=0)
    commands.add_parser("steps", help="Time what Logos and DBOS add to a step of the same agent of Pydantic AI.")
    options = parser.parse_args()
    if options.command == "steps":
        return not steps.compare()
    if options.framework == steps.DBOS.stem:
        tally = kills.sweep(steps.DBOS, options.kills, options.seed, environments.python(options.framework))
    else:
        tally = kills.sweep(kills.FRAMEWORKS[options.framework], options.kills, options.seed)
    print(f"{options.framework}: {tally}")
    return not tally.is_clean


if __name__ == "__main__":
    sys.exit(main())
