"""The change in one figure from a reference run to a candidate, with its 95% interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis.stats.intervals import BATCHES, Estimate, T, Z, rate_of, weighted_sum
from loadgen.analysis.stats.latency import percentiles_of
from loadgen.analysis.stats.paired import paired_shares

Values = NDArray[np.float64]
_FEWEST_BEYOND = 5  # a percentile with fewer tasks above it than this gets no interval
_POWER_Z = 1.2816  # an estimate of the tasks needed aims to settle nine comparisons in ten


@dataclass(frozen=True)
class Change:
    """A figure in each run, and the candidate's minus the reference's."""

    before: float | None = None
    after: float | None = None
    by: Estimate = Estimate()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Samples:
    """The same part of two runs: a row for each task, stage by stage in the order of its schedule.

    Besides a task's own columns there are `part`, which names its stage alike in both runs,
    `closed`, `ms` (NaN where latency does not cover it) and `spend` (NaN where it is not known).
    """

    before: pd.DataFrame
    after: pd.DataFrame
    same_draws: bool  # the seed and the tasks are the same

    def where(self, wanted: Callable[[pd.DataFrame], "pd.Series[bool]"]) -> "Samples":
        before, after = (tasks[wanted(tasks)] for tasks in (self.before, self.after))
        return Samples(before, after, self.same_draws)

    def having(self, column: str, *values: object) -> "Samples":
        return self.where(lambda tasks: tasks[column].isin(values))

    @cached_property
    def paired(self) -> bool:
        """Whether both runs had exactly the same tasks.

        Pairing only those that both runs got to would be a biased sample.
        """
        keys = ("part", "index", "name")
        return self.same_draws and all(np.array_equal(self.before[k], self.after[k]) for k in keys)

    @cached_property
    def reweighted(self) -> bool:
        """Whether each stage is weighted as in the reference.

        Users send a slow target less, which shrinks the very stage in which it does worst.
        """
        parts = set(self.before["part"])
        alike = len(parts) > 1 and parts == set(self.after["part"])
        return alike and not self.paired and bool(self.before["closed"].any())

    def share(self, column: str, *values: object) -> Change:
        """The change in the share of tasks that have one of these values."""
        old, new = (tasks[column].isin(values).to_numpy() for tasks in (self.before, self.after))
        if not len(old) or not len(new):
            return Change(rate_of(old).rate, rate_of(new).rate)
        if self.paired:
            by = _paired(old, new)
        elif self.reweighted:
            old_parts, new_parts = self.before["part"].to_numpy(), self.after["part"].to_numpy()
            terms = []
            for part in dict.fromkeys(old_parts):
                weight = float((old_parts == part).mean())
                terms += [(-weight, old[old_parts == part]), (weight, new[new_parts == part])]
            by = weighted_sum(*terms)
        else:
            by = weighted_sum((-1, old), (1, new))
        return Change(float(old.mean()), float(new.mean()), by)

    def percentile_ms(self, percent: int) -> Change:
        """The change in a latency percentile.

        None is given where either falls among timed-out tasks, and so is not known.
        """

        def percentile(values: Values) -> float:
            timed = values[~np.isnan(values)]
            rank = math.ceil(len(timed) * percent / 100) - 1
            return float(np.partition(timed, rank)[rank]) if len(timed) else math.nan

        sides = (self.before, self.after)
        old, new = (tasks["ms"].to_numpy() for tasks in sides)
        shown = [getattr(percentiles_of(tasks["ms"].dropna()), f"p{percent}") for tasks in sides]
        for tasks, value_ms in zip(sides, shown, strict=True):
            if value_ms is None or value_ms >= (missed_deadline_ms(tasks) or math.inf) - 0.001:
                return Change(*shown)
        by = _jackknife(percentile, old, new, self.paired)
        beyond = min(tasks["ms"].count() for tasks in sides) * (100 - percent) / 100
        return Change(shown[0], shown[1], by if beyond >= _FEWEST_BEYOND else Estimate(by.rate))

    def cost(self) -> Change:
        """The change in the cost of a completed task: all spend over successes."""

        def per_success(rows: Values) -> float:
            spend, successes = rows.sum(axis=0)
            return float(spend / successes) if successes else math.nan

        old, new = (
            np.column_stack([tasks["spend"], tasks["outcome"] == "succeeded"])
            for tasks in (self.before, self.after)
        )
        before, after = (None if math.isnan(c := per_success(rows)) else c for rows in (old, new))
        if before is None or after is None:
            return Change(before, after)
        return Change(before, after, _jackknife(per_success, old, new, self.paired))


def missed_deadline_ms(tasks: pd.DataFrame) -> float | None:
    """The deadline, where tasks timed out: a percentile this high only means "more"."""
    late = tasks["ms"][tasks["seen"] == "timed_out"]
    return float(late.min()) if len(late) else None


def _paired(old: NDArray[np.bool_], new: NDArray[np.bool_]) -> Estimate:
    """The change in a share over paired tasks, with the wider of two intervals.

    A few clusters of lost tasks are a skewed count, for which Wald's interval is too hopeful.
    """
    both = paired_shares(old, new), weighted_sum((1, new & ~old), (-1, old & ~new))
    return Estimate(both[0].rate, min(r.low or 0 for r in both), max(r.high or 0 for r in both))


def _jackknife(
    figure: Callable[[Values], float], old: Values, new: Values, paired: bool
) -> Estimate:
    """The change in a figure, with a jackknife interval.

    Each tenth of the schedule is left out in turn, so that a cluster leaves as one.

    The variance is 9 x the mean squared deviation of the ten results. Paired runs lose the same
    tenth together, which cancels what they share; otherwise their variances add.
    """
    change = figure(new) - figure(old)
    if min(len(old), len(new)) < BATCHES:
        return Estimate(change)

    def without_each(rows: Values) -> Values:
        tenths = np.array_split(np.arange(len(rows)), BATCHES)
        return np.array([figure(np.delete(rows, tenth, axis=0)) for tenth in tenths])

    olds, news = without_each(old), without_each(new)
    half = T * math.sqrt(
        (BATCHES - 1) * ((news - olds).var() if paired else olds.var() + news.var())
    )
    return Estimate(change) if math.isnan(half) else Estimate(change, change - half, change + half)


def tasks_needed(tasks: int, half_width: float, margin: float) -> int:
    """The tasks that each run needs to tell no change from one of `margin`.

    Even runs that agree on every task leave z^2 / n open. The rest of the width is noise, and
    shrinks with the square root. Where that asks for little more, the change is near the margin.
    """
    variance = max(0, half_width**2 - (Z**2 / tasks) ** 2) * tasks / Z**2
    needed = max(2 * tasks, (Z + _POWER_Z) ** 2 * variance / margin**2 + Z**2 / margin)
    step = 10 ** max(0, math.floor(math.log10(needed)) - 1)
    return int(math.ceil(needed / step) * step)
