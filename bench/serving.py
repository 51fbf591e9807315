"""`logos serve` under strain: streams while it is killed, clients that never read, and generated requests."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from rigs.serving import Client, fuzz, never_reading, streams
from served import Shop
from support import eventually


async def stuck(shop, count=50, steps=100, rounds=5):
    """How long a reader waits for a whole turn, alone and beside clients that have stopped reading the same log."""

    async def turn(watcher):
        began = time.perf_counter()
        end = await asyncio.to_thread(shop.post, "/sessions/flood/messages", prompt=f"count {steps}")
        await eventually(lambda: watcher.last == end["seq"])
        return time.perf_counter() - began

    shop.post("/sessions", prompt="Hello.", session="flood")
    for _ in range(16):  # More than the sockets' buffers take.
        shop.post("/sessions/flood/events", type="filler.added", create=True, content="x" * 2**19)
    watcher, times, grown = Client(shop.port, "flood"), {0: [], count: []}, []
    task, server = asyncio.create_task(watcher.follow()), psutil.Process(shop.process.pid)
    await turn(watcher)
    for _ in range(rounds):
        for others in times:
            before = server.memory_info().rss
            with never_reading(shop, "flood", others):
                await eventually(lambda: f"logos_streams {others + 1}.0" in shop.http.get("/metrics").text)  # noqa: B023
                await eventually(lambda: server.cpu_percent(0.2) < 20)  # Their buffers are full.
                times[others].append(await turn(watcher))
                grown.append(server.memory_info().rss - before)
    task.cancel()
    return {
        "seconds for a turn, alone": round(statistics.median(times[0]), 3),
        f"seconds for a turn, beside {count} that never read": round(statistics.median(times[count]), 3),
        "most MB that they added": max(grown) >> 20,
    }


if __name__ == "__main__":
    scenarios = {scenario.__name__: scenario for scenario in (streams, stuck, fuzz)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    # The scripted model counts the results that it sees, so none may be paged out.
    with tempfile.TemporaryDirectory() as folder, Shop(Path(folder), SHOP_WINDOW="1000000") as shop:
        figures = scenarios[parser.parse_args().scenario](shop)
        figures = asyncio.run(figures) if asyncio.iscoroutine(figures) else figures
    for name, figure in figures.items():
        print(f"{figure:>10}  {name}")
    sys.exit(bool(figures.get("clients that differ from the log") or figures.get("tracebacks")))
