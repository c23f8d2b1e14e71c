"""A CUSUM over the success rates of repeated runs: has the target slid below where it began?"""

import math
from collections import deque
from itertools import pairwise
from statistics import fmean

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from loadgen.analysis.stats.intervals import BATCHES, batch_means

MARGIN = 0.025  # halfway to a loss of 5 points, the slide that a CUSUM then finds soonest
REFERENCE_RUNS = 10  # no more, or the reference would follow a slow slide down
_LIMIT = 5.0  # standard deviations of one check
_REMEMBERED = 50  # checks, from which that standard deviation is estimated
_FEWEST_STEPS = 5  # with fewer, a fall would pass for the noise between checks
_DOUBT = 3.6  # standard errors of the reference: its luck would otherwise add up for ever
_OUTAGE_SHARE, _OUTAGE_DEVIATIONS = 0.25, 10.0  # a check that loses more than both is no noise


class Sample(msgspec.Struct, frozen=True):
    """The success of one run: all that the CUSUM needs of it."""

    tasks: int
    succeeded: int
    variance: float  # of the rate, from the means of consecutive batches

    @property
    def rate(self) -> float:
        return self.succeeded / self.tasks


def sample_of(hits: ArrayLike) -> Sample:
    """The sample of one or more true-or-false values, in the order in which they happened."""
    values = np.asarray(hits, dtype=np.float64)
    means = batch_means(values, min(BATCHES, len(values)))
    variance = np.var(means, ddof=1) / len(means) if len(means) > 1 else 0.0
    return Sample(len(values), int(values.sum()), float(variance))


def change_point(samples: list[Sample]) -> int:
    """The place, from 1, at which a fall in success most likely began among two or more samples.

    It is where the rate before is above the rate from there on by the most standard errors.
    """
    tasks = np.cumsum([sample.tasks for sample in samples])
    good = np.cumsum([sample.succeeded for sample in samples])
    before, after = tasks[:-1], tasks[-1] - tasks[:-1]
    gaps = good[:-1] / before - (good[-1] - good[:-1]) / after
    return int(np.argmax(gaps / np.sqrt(1 / before + 1 / after))) + 1


class Cusum:
    """A one-sided CUSUM: S = S + (line - rate) / sd, kept between 0 and the limit.

    Drift begins when S reaches the limit and ends when it is back at 0. As S goes no higher than
    the limit, a long outage takes no longer to clear than a short one.
    """

    def __init__(self, baseline: Sample) -> None:
        self.level = 0.0  # S as a share of the limit
        self.line: float | None = None  # the rate below which the last check added to S
        self.drifting = False
        # A baseline's luck would count against every check, so the first checks are pooled with it.
        self._reference = [baseline]
        self._waiting: list[Sample] = []  # they join it if S returns to 0 without an alarm
        self._recent = deque([baseline], _REMEMBERED)

    def add(self, sample: Sample) -> None:
        baseline, tasks = self._reference[0], sum(each.tasks for each in self._reference)
        reference = sum(each.succeeded for each in self._reference) / tasks
        spread = self._spread(list(self._recent), reference)
        # An outage is one great cluster. Taken for noise, it would hide itself and what came after.
        noise = _OUTAGE_DEVIATIONS * spread / math.sqrt(sample.tasks)
        if reference - sample.rate <= max(_OUTAGE_SHARE * reference, noise):
            spread = self._spread([*self._recent, sample], reference)
        deviation = spread / math.sqrt(sample.tasks)
        # The baseline alone sets a floor, however low the checks that were pooled with it.
        self.line = max(
            max(rate - max(MARGIN, _DOUBT * spread / math.sqrt(count)), rate / 2)
            for rate, count in ((reference, tasks), (baseline.rate, baseline.tasks))
        )
        step = (self.line - sample.rate) / deviation / _LIMIT
        # However few its tasks, a check in which none succeeds is not healthy.
        self.level = min(max(self.level + step, 0.0), 1.0) if sample.succeeded else 1.0
        self.drifting = self.level == 1 or (self.drifting and self.level > 0)
        if self.drifting:
            self._waiting.clear()
            return
        self._recent.append(sample)
        if len(self._reference) + len(self._waiting) < REFERENCE_RUNS:
            self._waiting.append(sample)
        if not self.level:
            self._reference += self._waiting
            self._waiting.clear()

    def _spread(self, seen: list[Sample], reference: float) -> float:
        """The standard deviation of a check, times the root of its tasks.

        It is the largest of what independent tasks would give, what clusters within checks give,
        and what is seen from one check to the next, which a slow slide hardly adds to.
        """
        share = max(reference - MARGIN, reference / 2)  # a perfect baseline has no variance
        binomial = sum(each.rate * (1 - each.rate) for each in seen)
        observed = sum(each.variance * each.tasks for each in seen)
        clustering = observed / binomial if binomial else 1
        steps = [
            (a.rate - b.rate) ** 2 / (1 / a.tasks + 1 / b.tasks) for a, b in pairwise(self._recent)
        ]
        between = fmean(steps) if len(steps) >= _FEWEST_STEPS else 0
        return math.sqrt(max(share * (1 - share) * max(clustering, 1), between))
