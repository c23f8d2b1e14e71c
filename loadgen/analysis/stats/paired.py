"""The difference between two sets of the same tasks, pair by pair."""

import math

import numpy as np
from numpy.typing import ArrayLike

from loadgen.analysis.stats.intervals import Estimate, Z, ratio_of


def paired_shares(before: ArrayLike, after: ArrayLike) -> Estimate:
    """`after` minus `before`, for true-or-false values of the same tasks in the same order.

    The interval is the wider of Bonett and Price's adjusted Wald interval, which stays open when
    no pair differs, and the one from ten batch means.
    """
    changes = np.asarray(after, dtype=np.float64) - np.asarray(before, dtype=np.float64)
    n = len(changes)
    if not n:
        return Estimate()
    gained, lost = ((changes > 0).sum() + 1) / (n + 2), ((changes < 0).sum() + 1) / (n + 2)
    half = Z * math.sqrt((gained + lost - (gained - lost) ** 2) / (n + 2))
    low, high = gained - lost - half, gained - lost + half
    batched = ratio_of(changes, np.ones(n))
    if batched.low is not None and batched.high is not None:
        low, high = min(low, batched.low), max(high, batched.high)
    return Estimate(float(changes.mean()), max(float(low), -1.0), min(float(high), 1.0))
