"""Kill an agent whose tool has `transaction=`, hundreds of times."""

import sys

from rigs.transactions import main

sys.exit(main())
