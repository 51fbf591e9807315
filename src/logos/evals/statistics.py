"""Intervals and tests. The unit is always the case, since its repeats are not independent of one another."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

Interval = tuple[float, float]


def quantile(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def rate(shares: Sequence[float], confidence: float) -> Interval:
    """Wilson's interval for the mean of numbers from 0 to 1, which vary no more than ones and zeros do."""
    n, mean, z = len(shares), fmean(shares), quantile(confidence)
    middle, half = n * mean + z * z / 2, z * math.sqrt(n * mean * (1 - mean) + z * z / 4)
    return max(0.0, (middle - half) / (n + z * z)), min(1.0, (middle + half) / (n + z * z))


def difference(pairs: Sequence[float], confidence: float) -> Interval:
    """For the mean of paired differences from -1 to 1.

    It leaves out zero where McNemar's test with its continuity correction would, after one more case that got better
    and one more that got worse. Those two keep it honest about outcomes that are too rare to have been seen.
    """
    n, total = len(pairs), math.fsum(pairs)
    half = quantile(confidence) * math.sqrt(math.fsum(d * d for d in pairs) + 2) + 1
    return max(-1.0, (total - half) / n), min(1.0, (total + half) / n)


def fisher(hits: int, drawn: int, marked: int, total: int) -> float:
    """The chance of at least so many marked ones among those drawn, if the draw had nothing to do with the marks."""
    ways = (math.comb(marked, k) * math.comb(total - marked, drawn - k) for k in range(hits, min(drawn, marked) + 1))
    return sum(ways) / math.comb(total, drawn)
