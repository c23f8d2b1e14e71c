"""The difference between two sets of the same tasks, pair by pair or group by group."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loadgen.analysis.stats.clumps import MEAN_CLUMP
from loadgen.analysis.stats.intervals import BATCHES, Estimate, T, Z, ratio_of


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


def matched_shares(
    before: ArrayLike,
    before_groups: NDArray[np.intp],
    after: ArrayLike,
    after_groups: NDArray[np.intp],
) -> Estimate:
    """`after` minus `before` within each group, such as a data row, weighted as in `after`.

    Values are true or false, in the order in which they happened. Groups are numbered from 0, and
    each is on both sides. The interval is the wider of the score interval, as in the test of
    Cochran, Mantel and Haenszel, and the one from ten batches of each side. It stays open by a task
    or so on each side when nothing differs.
    """
    sides = [
        (np.asarray(before, dtype=np.float64), before_groups),
        (np.asarray(after, dtype=np.float64), after_groups),
    ]
    old_sizes, new_sizes = (np.bincount(groups) for _, groups in sides)
    old_hits, new_hits = (np.bincount(groups, values) for values, groups in sides)
    weights, sizes = new_sizes / new_sizes.sum(), old_sizes + new_sizes
    change = float(weights @ (new_hits / new_sizes - old_hits / old_sizes))
    pooled, unbiased = (old_hits + new_hits) / sizes, sizes / (sizes - 1)
    scored, batched, one_task = np.zeros(2), np.zeros(2), 0.0
    for side, (values, groups) in enumerate(sides):
        influence = (weights / np.bincount(groups))[groups]
        scored[side] = influence**2 @ (pooled * (1 - pooled) * unbiased)[groups]
        one_task += float(influence @ influence) ** 2
        if len(values) >= BATCHES:
            residuals = influence * (values - pooled[groups]) * np.sqrt(unbiased[groups])
            sums = [batch.sum() for batch in np.array_split(residuals, BATCHES)]
            batched[side] = BATCHES * np.var(sums, ddof=1)
    # The shorter side may have missed the clumps that the longer one shows.
    clumping = np.clip((batched / scored).max(), 1, MEAN_CLUMP) if scored.all() else 1
    noise = max(Z**2 * clumping * scored.sum(), T**2 * batched.sum())
    half = math.sqrt(noise + Z**2 * 2 * one_task)
    return Estimate(change, max(change - half, -1.0), min(change + half, 1.0))
