"""Measures how long after each trigger the tasks were succeeding as before.

The tasks scheduled after a trigger are read in order by a CUSUM of the log-likelihood ratio
between the success share before and a worse one. Goodput is back after the last slump that is
beyond chance, once no storm is going and, in a closed stage, the users are no longer stuck. It
counts only if the tasks from then on are themselves good evidence of health.
"""

import math

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.resilience.storms import Storm
from loadgen.analysis.resilience.triggers import Trigger, find_triggers, stages_after
from loadgen.analysis.stats.intervals import Z, autocorrelation_time, rate_of, wilson
from loadgen.profile.models.objectives import Slo
from loadgen.records import Outcome

MIN_BEFORE = 20  # with fewer tasks there is no level before
BEFORE_TASKS = 1000  # enough to fix the level within a few points
HEALTHY = 0.9  # the level where there is no "before" and no objective for success
BROKEN = 0.25  # a level before that is lower than this is nothing to return to
HIGHEST_LEVEL = 0.98  # so that a stray failure after a spotless start is no slump
DEEP_SLUMP, MILD_SLUMP = 0.5, 0.85  # shares of the level that the CUSUM looks for
ALARM = 5.0  # plus ln(tasks): chance raises a false alarm in under e^-5 of runs
EVIDENCE = 3.0  # health must be e^3, or 20, times as likely as a slump
ABOUT = 0.95  # a share that is this near the one before, give or take chance, is the same
LEAST = 0.75  # of the share before: a lower one is not the same, however few the tasks
MIN_HEALTHY_TASKS = 10
MIN_HEALTHY_S = 2.0  # a shorter good stretch may be a flap
MEANT_S = 5.0  # a calm of this long after a stage is worth judging
STUCK_FACTOR = 2.0  # times the 95th percentile before: a closed user's goodput has halved
QUEUED_S = 1.0  # and an open stage's task may always take this much longer
STUCK_USERS = 0.1  # the share of users that may still be stuck
CUT_SHORT = 0.2  # where this share of tasks is interrupted, those that ended are a biased sample


class Recovery(msgspec.Struct, frozen=True):
    trigger: str
    stage: str
    start_s: float  # these two are the trigger's
    end_s: float
    recovery_s: float | None  # None: not recovered within `observed_s`
    observed_s: float
    storm: bool

    @property
    def finding(self) -> str:
        if self.recovery_s is None:
            return f"not recovered within {words.duration(self.observed_s)}"
        return f"recovered in {words.duration(self.recovery_s)}"


def recoveries(run: RunTables, tasks: pd.DataFrame, storms: list[Storm]) -> list[Recovery]:
    """The recovery from each trigger that ended while load went on.

    `tasks` has the final outcomes.
    """
    tasks = tasks[["stage", "scheduled_s", "ended_s", "outcome"]].assign(
        good=tasks["outcome"] == Outcome.SUCCEEDED,
        took_s=tasks["ended_s"] - tasks["scheduled_s"] - tasks["paused_s"],
    )
    found = []
    upsets: list[tuple[Trigger, float]] = []  # each with the time at which its effects were over
    for trigger in find_triggers(run):
        own = [
            s for s in storms if s.start_s < trigger.watched_until_s and s.end_s > trigger.start_s
        ]
        observed_s = trigger.watched_until_s - trigger.end_s
        back_s = _back_s(run, tasks, trigger, own, upsets) if observed_s else None
        upsets.append((trigger, trigger.watched_until_s if back_s is None else back_s))
        # Where one stage merely gives way to the next, nobody meant to watch for a recovery.
        meant = trigger.windowed or trigger.stage.spec.role == "drill" or observed_s >= MEANT_S
        if observed_s and meant and trigger.stage.spec.role != "warmup":
            found.append(
                Recovery(
                    trigger.label,
                    trigger.stage.spec.name,
                    trigger.start_s,
                    trigger.end_s,
                    None if back_s is None else back_s - trigger.end_s,
                    observed_s,
                    bool(own),
                )
            )
    return found


def _back_s(
    run: RunTables,
    tasks: pd.DataFrame,
    trigger: Trigger,
    storms: list[Storm],
    upsets: list[tuple[Trigger, float]],
) -> float | None:
    if any(storm.self_sustaining and storm.trigger == trigger.label for storm in storms):
        return None
    before = _before(tasks, trigger, upsets)
    after = _after(tasks, trigger)
    stage = stages_after(run, trigger.end_s)[0]
    back_s = max([trigger.end_s] + [storm.end_s for storm in storms])
    slow_s = _slow_s(run, stage, before)
    before = before.assign(good=before["good"] & (before["took_s"] <= slow_s))
    after = after.assign(good=after["good"] & (after["took_s"] <= slow_s))
    if stage.spec.users:
        back_s = max(back_s, _unstuck_s(tasks, trigger, stage, slow_s))

    level = _level(run, before["good"])
    good = after["good"].to_numpy()
    alarm = (ALARM + math.log(len(good) + 1)) * autocorrelation_time(before["good"])
    # The trigger has only just ended, so a slump at the very start needs no further proof.
    first = _after_last_slump(_scores(good, level, DEEP_SLUMP), alarm, head_start=alarm)
    first += _after_last_slump(_scores(good[first:], level, MILD_SLUMP), alarm, head_start=0)
    if first == len(good):
        return None
    if first:
        back_s = max(back_s, float(after["scheduled_s"].iloc[first]))

    since = after[after["scheduled_s"] >= back_s]
    seen = (
        len(since) >= MIN_HEALTHY_TASKS
        and since["ended_s"].max() - back_s >= MIN_HEALTHY_S
        and trigger.watched_until_s - back_s >= MIN_HEALTHY_S
        and _is_no_lucky_streak(since["good"].to_numpy(), good[:first], level)
        and _is_about_as_before(since["good"], before["good"], level)
    )
    return back_s if seen else None


def _is_no_lucky_streak(since: NDArray[np.bool_], slump: NDArray[np.bool_], level: float) -> bool:
    """Whether health explains these tasks far better than the slump going on would.

    The longer the slump, the more chances it had to end on a streak, and the more is asked.
    """
    late = slump[len(slump) // 2 :]
    depth = late.mean() / level if len(late) >= MIN_HEALTHY_TASKS else DEEP_SLUMP
    evidence = -_scores(since, level, min(max(depth, DEEP_SLUMP), MILD_SLUMP)).sum()
    return bool(evidence >= EVIDENCE + math.log(len(slump) + 1))


def _is_about_as_before(since: pd.Series, before: pd.Series, level: float) -> bool:
    """A test of two shares; with no "before" to go by, of one share against `level`."""
    if not before.mean() >= BROKEN:
        share = float(since.mean())
        return share >= LEAST * level and wilson(share, len(since))[1] >= ABOUT * level
    pooled = pd.concat([before, since]).mean()
    variance = (
        pooled * (1 - pooled) * (1 / len(before) + 1 / len(since)) * autocorrelation_time(before)
    )
    lowest = max(ABOUT * before.mean() - Z * math.sqrt(variance), LEAST * before.mean())
    return bool(since.mean() >= lowest)


def _before(
    tasks: pd.DataFrame, trigger: Trigger, upsets: list[tuple[Trigger, float]]
) -> pd.DataFrame:
    """The latest tasks that no trigger touched, from the last stage that has enough of them."""
    calm = tasks["ended_s"] <= trigger.start_s
    for earlier, over_s in upsets:
        calm &= (tasks["ended_s"] <= earlier.start_s) | (tasks["scheduled_s"] >= over_s)
    before = tasks[calm]
    sizes = before["stage"].value_counts()
    last: int = max(sizes.index[sizes >= MIN_BEFORE], default=-1)
    return before[before["stage"] == last].tail(BEFORE_TASKS)


def _after(tasks: pd.DataFrame, trigger: Trigger) -> pd.DataFrame:
    """The tasks that show how the target fared between this trigger and whatever came next."""
    after = tasks[tasks["scheduled_s"].between(trigger.end_s, trigger.watched_until_s, "left")]
    stopped = (after["outcome"] == Outcome.INTERRUPTED).to_numpy()
    share_from_here = np.cumsum(stopped[::-1])[::-1] / np.arange(len(after), 0, -1)
    after = after[~stopped & ~np.logical_or.accumulate(stopped & (share_from_here >= CUT_SHORT))]
    if (tasks["scheduled_s"] >= trigger.watched_until_s).any():
        # What comes next may spoil tasks that are still running. They are cut by start and not
        # by end, which would leave out the slow failures and keep the quick successes.
        usual_s = after.loc[after["good"], "took_s"].quantile(0.95)
        after = after[~(after["scheduled_s"] > trigger.watched_until_s - usual_s)]
    return after


def _level(run: RunTables, good: pd.Series) -> float:
    """The low end of the share before, so that a lucky start sets no bar that cannot be met."""
    before = rate_of(good)
    if before.low is not None and (before.rate or 0) >= BROKEN:
        return min(before.low, HIGHEST_LEVEL)
    return min(float((run.info.slo or {}).get("success") or HEALTHY), HIGHEST_LEVEL)


def _slow_s(run: RunTables, stage: StageRun, before: pd.DataFrame) -> float:
    """How long a task may take and still be goodput. Only the same load sets a standard.

    Under a long deadline, tasks queued behind a backlog all succeed once the load has stopped.
    """
    load = (stage.spec.rate, stage.spec.users)
    alike = [other.index for other in run.stages if (other.spec.rate, other.spec.users) == load]
    took_s = before.loc[before["stage"].isin(alike), "took_s"]
    usual_s = [STUCK_FACTOR * float(took_s.quantile(0.95))] if len(took_s) else []
    if stage.spec.users:
        return max(usual_s, default=math.inf)
    wanted = Slo.model_validate(run.info.slo).latency_percentiles() if run.info.slo else []
    limits_s = [each.limit_s for each in wanted]
    return max(limits_s or [each + QUEUED_S for each in usual_s], default=math.inf)


def _unstuck_s(tasks: pd.DataFrame, trigger: Trigger, stage: StageRun, slow_s: float) -> float:
    """When nearly all users were free of the tasks in which the trigger had caught them."""
    caught = tasks[tasks["scheduled_s"] < trigger.end_s]
    hung = caught["outcome"].isin([Outcome.TIMED_OUT, Outcome.INTERRUPTED])
    ends_s = np.sort(caught.loc[hung | (caught["took_s"] > slow_s), "ended_s"])[::-1]
    spared = int(STUCK_USERS * max(stage.spec.load))
    return float(ends_s[spared]) if len(ends_s) > spared else trigger.end_s


def _scores(good: NDArray[np.bool_], level: float, slump: float) -> NDArray[np.float64]:
    """Each task's log-likelihood ratio of a success share of `slump` x `level` to `level`."""
    return np.where(good, math.log(slump), math.log((1 - slump * level) / (1 - level)))


def _after_last_slump(scores: NDArray[np.float64], alarm: float, head_start: float) -> int:
    """How many tasks come before the end of the last slump.

    That is the last peak to which the CUSUM climbed by `alarm`. Measuring each climb from the
    trough before it finds a brief relapse even in the shadow of a long slump.
    """
    end, height, trough = 0, head_start, 0.0
    peak = head_start if head_start else -math.inf
    for place, score in enumerate(scores.tolist(), 1):
        height += score
        trough = min(trough, height)
        if height > peak > -math.inf or height - trough >= alarm:
            end, peak, trough = place, height, height
        elif height < peak - alarm:
            peak = -math.inf
    return end
