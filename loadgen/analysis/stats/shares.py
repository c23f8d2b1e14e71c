"""A share with the observations behind it, and the number of them that a pass needs."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loadgen.analysis.stats.clumps import may_be_lucky
from loadgen.analysis.stats.intervals import Estimate, Z, rate_of, wilson

_MOST_FAILURES = 100  # with room for more than this, the interval asks more than the clump rule


@dataclass(frozen=True)
class ObservedShare:
    """True-or-false values in the order in which they happened."""

    hits: NDArray[np.bool_]
    rows: NDArray[np.int64] | None = None  # the data row of each, or -1 where it has none

    @classmethod
    def of(cls, hits: ArrayLike, rows: NDArray[np.int64] | None = None) -> "ObservedShare":
        return cls(np.asarray(hits, dtype=np.bool_), rows)

    @cached_property
    def estimate(self) -> Estimate:
        return rate_of(self.hits, self.rows)

    def where(self, wanted: NDArray[np.bool_]) -> "ObservedShare":
        return ObservedShare(self.hits[wanted], None if self.rows is None else self.rows[wanted])


def count_to_pass(allowed: float, seen: float = 0.0) -> int:
    """How many independent tasks show that at most `allowed` fail, if the share `seen` do."""

    def passes(count: int) -> bool:
        if wilson(seen, count)[1] > allowed:
            return False
        return not may_be_lucky(math.ceil(seen * count), count, allowed)

    fewest = math.ceil(Z**2 * allowed * (1 - allowed) / (allowed - seen) ** 2)
    most = math.ceil(_MOST_FAILURES / allowed)
    return fewest + bisect_left(range(fewest, most), True, key=passes)


def rows_to_pass(allowed: float) -> int:
    """How many distinct data rows show that at most `allowed` fail, if none does."""
    return math.ceil(Z**2 * (1 - allowed) / allowed)
