"""Works out how well tasks did before a trigger, which is what they have to return to."""

import math
from dataclasses import dataclass

import pandas as pd

from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.resilience.triggers import Trigger
from loadgen.analysis.stats.intervals import autocorrelation_time, wilson
from loadgen.profile.models.objectives import Slo

MIN_BEFORE = 10  # with fewer tasks there is no level before
BEFORE_TASKS = 1000  # enough to fix the level within a few points
HEALTHY = 0.9  # the level where there is no "before" and no objective for success
BROKEN = 0.25  # a level before that is lower than this is nothing to return to
HIGHEST_LEVEL = 0.98  # so that a stray failure after a spotless start is no slump
ABOUT = 0.95  # a share that is this near the one before, give or take chance, is the same
ALIKE_LOAD = 0.8  # a stage with this much of another's load sets a standard for it
SLOW_FACTOR = 2.0  # times the 95th percentile before
SLOW_MARGIN = 1 / 30  # of the deadline, as a quick task may take twice as long by accident
MOST_MARGIN = 0.2  # of the geometric mean of a task and its deadline, which may be far longer
MOST_UNFINISHED = 1 / 3  # with more still running at the trigger, only the quick ones were seen


@dataclass(frozen=True)
class Standard:
    """What healthy tasks do. A task is good if it succeeds within `slow_s`."""

    before: pd.DataFrame  # the tasks that set it, with `good`; none if `share` is assumed
    share: float  # of good tasks
    slow_s: float
    down_below: float  # a share that is surely under this is the trigger's doing
    promised: float  # `slo.success` if the tasks before met it, and else 0

    @property
    def count(self) -> int:
        """How many tasks `share` rests on. One that is assumed is taken as all but exact."""
        return len(self.before) or BEFORE_TASKS

    @property
    def level(self) -> float:
        """The low end of the share, so that a lucky start sets no bar that cannot be met."""
        return min(wilson(self.share, self.count)[0], HIGHEST_LEVEL)

    @property
    def clumping(self) -> float:
        """How many consecutive tasks are worth one independent one."""
        return autocorrelation_time(self.before["good"])


def standard_for(
    run: RunTables, calm: pd.DataFrame, trigger: Trigger, stage: StageRun, slo: Slo | None
) -> Standard:
    """The standard for the tasks of `stage`, from the `calm` ones that no earlier trigger touched.

    Tasks have `succeeded` and `took_s`. Those under a lower load or other faults may have done
    better for that reason alone, so they set a standard to pass but hardly one to fail.
    """
    # A load stage is held to the SLO, so it is a standard for the lower load that follows it.
    steps_down = not trigger.dependencies and trigger.stage.spec.role == "load"
    begun = calm[calm["scheduled_s"] < trigger.start_s]
    ended = begun[begun["ended_s"] <= trigger.start_s]
    if steps_down and len(ended) < MIN_BEFORE:
        ended = calm[calm["ended_s"] <= trigger.end_s]
    alike = [other.index for other in run.stages if _sets_standard(other, stage)]
    before = ended[ended["stage"].isin(alike)].tail(BEFORE_TASKS)
    like_for_like = len(before) >= MIN_BEFORE
    if not like_for_like:
        before = ended.tail(BEFORE_TASKS)

    slow_s = _slow_s(begun[begun["stage"].isin(alike)].tail(BEFORE_TASKS), trigger, stage, slo)
    before = before.assign(good=before["succeeded"] & (before["took_s"] <= slow_s))
    wanted = slo.success if slo and slo.success else 0.0
    if len(before) < MIN_BEFORE or before["good"].mean() < BROKEN:
        before, like_for_like = before.iloc[:0], False
        share, promised = wanted or HEALTHY, 0.0
    else:
        share = float(before["good"].mean())
        promised = wanted if before["succeeded"].mean() >= wanted else 0.0

    if like_for_like:
        down_below = ABOUT * share
    elif _standing_faults(stage):
        down_below = 0.0
    else:
        down_below = share / 2
    return Standard(before, share, slow_s, down_below, promised)


def _sets_standard(other: StageRun, stage: StageRun) -> bool:
    """Whether tasks have it at least about as hard in `other` as in `stage`."""
    return (
        other.spec.role != "warmup"
        and bool(other.spec.users) == bool(stage.spec.users)
        and max(other.spec.load) >= ALIKE_LOAD * max(stage.spec.load)
        and (other.spec.depth, other.spec.deadline) == (stage.spec.depth, stage.spec.deadline)
        and _standing_faults(other) == _standing_faults(stage)
    )


def _standing_faults(stage: StageRun) -> set[str]:
    return {fault.label for fault in stage.spec.faults if not fault.windowed}


def _slow_s(begun: pd.DataFrame, trigger: Trigger, stage: StageRun, slo: Slo | None) -> float:
    """How long a task may take and still be good.

    Under a long deadline, tasks queued behind a backlog all succeed once the load has stopped.
    """
    limits_s = [each.limit_s for each in slo.latency_percentiles()] if slo else []
    unfinished = begun["ended_s"] > trigger.start_s
    took_s = begun.loc[begun["succeeded"] & ~unfinished, "took_s"]
    if len(took_s) < MIN_BEFORE or unfinished.mean() > MOST_UNFINISHED:
        return max(limits_s, default=math.inf)
    usual_s = float(took_s.quantile(0.95))
    if limits_s and not stage.spec.users:
        return max(*limits_s, usual_s)
    deadline_s = float(begun["deadline_s"].median())
    margin_s = min(SLOW_MARGIN * deadline_s, MOST_MARGIN * math.sqrt(usual_s * deadline_s))
    return SLOW_FACTOR * usual_s + margin_s
