"""Kill Logos with SIGKILL, a thousand times. `--help` lists the scenarios."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from rigs.crash.scenarios import main

sys.exit(main())
