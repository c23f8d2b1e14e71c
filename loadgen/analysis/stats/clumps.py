"""Whether luck with clumped failures could explain a result.

An interval widens for the clumps that a run saw. It cannot widen for a clump that the run just
missed, and it makes too much of the only one that a short run happened to meet. So a result is
also held against an imagined agent whose failures come in clumps: after each success a clump may
begin, and its length is geometric.
"""

import math

import numpy as np
from numpy.typing import NDArray

MEAN_CLUMP = 5
_FACTOR = 2  # the imagined agent fails this many times more, or less, often than is allowed
_LUCK = 0.015  # half of the 3% that is promised, as real clumps follow no exact model


def may_be_lucky(failures: int, count: int, allowed: float) -> bool:
    """Whether an agent that fails twice as often as `allowed` could have done this well."""
    share = _FACTOR * allowed
    if share >= MEAN_CLUMP / (MEAN_CLUMP + 1):  # it would fail too often to have any good spell
        return False
    return _chance_of_at_most(failures, count, share) > _LUCK


def may_be_unlucky(failed: NDArray[np.bool_], allowed: float) -> bool:
    """Whether an agent that fails half as often as `allowed` could have done this badly.

    It could not if there are too many failures, or if they lie in too many separate clumps.
    """
    share, count, failures = allowed / _FACTOR, len(failed), int(failed.sum())
    if not share or not failures:
        return False
    clumps = int(failed[0]) + int((failed[1:] & ~failed[:-1]).sum())
    as_many_clumps = _clump_counts(count - failures, share)[clumps:].sum()
    as_many_failures = 1 - _chance_of_at_most(failures - 1, count, share)
    return bool(min(as_many_clumps, as_many_failures) > _LUCK)


def _chance_of_at_most(failures: int, count: int, share: float) -> float:
    """The chance of at most this many failures in `count`, for an agent that fails `share`."""
    if failures >= count:
        return 1.0
    # Each failure ends its clump with a fixed chance. The clumps that begin before the last
    # success must all have ended within this many failures.
    begun = _clump_counts(count - failures - 1, share).cumsum()
    ended = _binomial(failures, 1 / MEAN_CLUMP)
    return float(ended @ begun[np.arange(len(ended)).clip(max=len(begun) - 1)])


def _clump_counts(successes: int, share: float) -> NDArray[np.float64]:
    """The chance of each number of clumps: one under way at the start, or one after a success."""
    begins = share / (1 - share) / MEAN_CLUMP
    return np.convolve(_binomial(successes, begins), [1 - share, share])


def _binomial(trials: int, chance: float) -> NDArray[np.float64]:
    """The chance of each number of hits, from none to all."""
    hits = np.arange(1, trials + 1)
    steps = np.log((trials - hits + 1) / hits * chance / (1 - chance))
    logs = trials * math.log1p(-chance) + np.append(0.0, steps.cumsum())
    return np.asarray(np.exp(logs), dtype=np.float64)
