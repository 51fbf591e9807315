"""python -m bench.cluster [chaos] [deploy] [speed] [crowd] [scale]. `chaos` needs root, for its network namespaces."""

import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

from rigs.cluster import scenarios
from rigs.cluster.machines import Network
from rigs.servers import Nats, Postgres

from bench.speed import crowd as crowds
from bench.speed import environments
from bench.speed.launch import Trial
from bench.speed.measures import Bench


@contextlib.contextmanager
def cluster(namespaces=False):
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(Network())) if namespaces else None
        host = network.host if network else "127.0.0.1"
        servers = [stack.enter_context(contextlib.closing(server(host=host))) for server in (Postgres, Nats)]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["LOGOS_SITE"] = str(folder / "client")
        yield stack.enter_context(scenarios.Cluster(folder, *servers, network))


def chaos():
    with cluster(namespaces=True) as one:
        faults = [*scenarios.FAULTS, "partition"] * 3
        return asyncio.run(scenarios.chaos(one, 300, faults, int(os.environ.get("SEED", "0"))))


def deploy():
    with cluster() as one:
        return asyncio.run(scenarios.deploy(one, 500))


def speed():
    rates = {"logos": [], "dbos": []}
    with cluster() as one:
        for sample in range(5):
            for name, samples in rates.items():
                folder, database = one.folder / f"{name}{sample}", one.postgres.database()
                trial = Trial(environments.python(name), f"{name}_loop", folder, steps=20, sessions=100, url=database)
                samples.append(trial.verify() / trial.seconds)
    medians = {name: statistics.median(samples) for name, samples in rates.items()}
    spread = {f"{name} steps/s": f"{medians[name]:.0f} ({min(s):.0f} to {max(s):.0f})" for name, s in rates.items()}
    return {**spread, "ratio": round(medians["logos"] / medians["dbos"], 1)}


def crowd():
    """The crowd of `bench.speed`, three times with each number of workers. Memory leaves the server out."""
    samples = {1: [], 2: []}
    with contextlib.closing(Postgres()) as postgres, tempfile.TemporaryDirectory() as folder:
        bench = Bench("logos", Path(folder) / "logos", 1)
        for _ in range(3):
            for workers, taken in samples.items():
                taken.append(crowds.sample(bench, 500, url=postgres.database(), mode=str(workers)))
    return {
        f"{workers} workers": "{:.1f} s, {:.0f} MB".format(*map(statistics.median, zip(*taken, strict=True)))
        for workers, taken in samples.items()
    }


def scale():
    rates = {}
    for machines in (1, 4):
        with cluster() as one:
            rates[machines] = asyncio.run(scenarios.scale(one, machines))
    return {
        "calls/s by workers": {n: round(rate, 1) for n, rate in rates.items()},
        "ratio": round(rates[4] / rates[1], 2),
    }


def main():
    known, violated = {run.__name__: run for run in (chaos, deploy, speed, crowd, scale)}, False
    if set(sys.argv[1:]) - known.keys():
        return __doc__
    for name in sys.argv[1:] or known:
        figures = known[name]()
        violations = figures.pop("violations", {})
        violated |= any(violations.values())
        print(name, *(f"\n  {what}: {found or 0}" for what, found in (figures | violations).items()), flush=True)
    return int(violated)


if __name__ == "__main__":
    sys.exit(main())
