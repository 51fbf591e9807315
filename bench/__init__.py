"""Measures and long sweeps. What they share with the tests is in tests/, which imports nothing from here."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
