"""A plugin for other sites to serve."""

import time

from logos import tool
from rigs.cluster import effects


@tool
def ship(order: str) -> str:
    """It has no probe, so a call that is cut off needs a person."""
    time.sleep(0.1)
    effects.record("ship", order)
    time.sleep(0.1)
    return "shipped"
