"""Measure paging. `recall`, `windows` and `chat` take LoCoMo's JSON file, and `coding` a folder of SWE-agent runs."""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

from bench.paging import recall, sessions

MEASURES = {
    "recall": recall.recall,
    "windows": recall.windows,
    "chat": recall.chat,
    "long": sessions.long,
    "scale": sessions.scale,
    "imported": sessions.imported,
    "coding": sessions.coding,
    "memory": sessions.memory,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("measure", choices=MEASURES)
parser.add_argument("data", nargs="*", type=lambda path: Path(path).resolve())
args = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    asyncio.run(MEASURES[args.measure](*args.data))
