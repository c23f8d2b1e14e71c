"""Degradation curves: success by depth and by context size, and the knee where it gives way."""

from collections.abc import Mapping

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis.metrics.figures import Scope, share_having
from loadgen.analysis.stats.intervals import Estimate
from loadgen.records import Outcome

_SMALLEST_CONTEXT = 1024  # tokens; below this, size is not what makes a task hard


class Knee(msgspec.Struct, frozen=True):
    """The point at which a curve of success falls clearly below a level."""

    at: int  # the first depth or size whose whole interval is below `level`
    after: int | None  # the one measured before it
    level: float  # the objective or, with none, the low end of the first point's interval


class Knees(msgspec.Struct, frozen=True):
    depth: Knee | None = None
    context: Knee | None = None


def knee_of(curve: Mapping[str, Estimate], level: float | None) -> Knee | None:
    """Finds a curve's knee, or None if it has none."""
    points = points_of(curve)
    if len(points) < 2:
        return None
    if level is None:
        level = next(iter(points.values())).low or 0.0
    after = None
    for at, value in points.items():
        if value.high is not None and value.high < level:
            return Knee(at, after, level)
        after = at
    return None


def points_of(curve: Mapping[str, Estimate]) -> dict[int, Estimate]:
    """The points of a curve that were measured, in order."""
    measured = (at for at, value in curve.items() if at.isdigit() and value.rate is not None)
    return {int(at): curve[at] for at in sorted(measured, key=int)}


def non_probe_tasks(scope: Scope) -> pd.DataFrame:
    """The tasks of known depth that are not probes. Probes have curves of their own."""
    return scope.tasks[(scope.tasks["depth"] > 0) & scope.tasks["probe"].isna()]


def success_by(tasks: pd.DataFrame, sizes: "pd.Series[int]") -> dict[str, Estimate]:
    groups = tasks[["name", "row", "outcome", "failure"]].groupby(sizes)
    return {str(size): share_having(own, Outcome.SUCCEEDED).estimate for size, own in groups}


def by_context(scope: Scope) -> dict[str, Estimate]:
    """Success by context size, rounded up to a power of two.

    A task that broke off is left out: it is small because it failed, not the other way round.
    """
    tasks = scope.tasks
    known = scope.answered & tasks["context"].notna() & tasks["probe"].isna()
    tasks = tasks.loc[known, ["context", "name", "row", "outcome", "failure"]]
    powers = np.ceil(np.log2(tasks["context"].clip(lower=_SMALLEST_CONTEXT)))
    return success_by(tasks, pd.Series(2**powers, index=tasks.index).astype(int))
