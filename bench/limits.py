"""Try every limit in docs/limits.md."""

import sys

from rigs.limits.trying import main

sys.exit(main())
