"""A seeded simulation of the real worker, kernel, store, invocations and receipts, in a hostile world.

    python -m bench.simulation 10000        # seeds 0 to 9999
    python -m bench.simulation --seed 1234  # one again, with its logs

Only processes, the network, the clock, the bank, the model and the people are made up.
"""

import os
import random
import tempfile
from unittest import mock

from logos.history import reading
from logos.tools import offspring, receipts
from logos.tools.offspring import Offspring
from rigs.simulation import audit
from rigs.simulation.machines import World


def simulate(seed, show=False):
    """Run one world, and return its logs. A broken promise raises AssertionError with the seed."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        clock = mock.Mock(time=lambda: world.now)
        with (
            mock.patch.object(os, "urandom", random.Random(f"ids {seed}").randbytes),
            mock.patch.object(receipts, "boot", lambda: world.boot),
            mock.patch.object(receipts, "is_alive", lambda group, _: any(h.group == group for h in world.hosts)),
            mock.patch.object(receipts, "has_children", lambda *_: False),
            mock.patch.object(offspring, "tag", lambda: "tag"),
            mock.patch.object(receipts, "time", clock),
            mock.patch.object(Offspring, "_has_processes", lambda _: False),
            mock.patch("logos.tools.invocation.time", clock),
            mock.patch("logos.tools.invocation.Invocation._show"),
        ):
            world = World(seed, folder)
            try:
                world.run()
                audit.dry_runs(world)
                world.people.undo_everything()
                world.run()
                audit.at_rest(world)
                return events(world)
            except Exception as error:
                raise AssertionError(f"seed {seed}: {error}") from error
            finally:
                for event in events(world) if show else ():
                    print(event.session, event.seq, f"{event.time:.2f}", event.type, event.data)
                world.close()


def events(world):
    store = world.reader
    return [e for name in reading.everything(store) for e in store.read(name, reading.inherited(store, name) + 1)]
