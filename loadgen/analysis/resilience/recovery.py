"""Measures how long after each trigger the tasks were succeeding as before.

`standard.py` says what "as before" is, and `slumps.py` reads the tasks. Goodput is back after the
last slump, once no storm is going and, in a closed stage, the users are no longer stuck. There are
three findings: it came back, it is still down, or there were too few tasks to tell.
"""

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.resilience import slumps
from loadgen.analysis.resilience.standard import Standard, standard_for
from loadgen.analysis.resilience.storms import Storm
from loadgen.analysis.resilience.triggers import Trigger, find_triggers, higher_load, stages_after
from loadgen.profile.models.objectives import Slo
from loadgen.records import Outcome

FLICKER = 0.1  # a good stretch that is shorter than this part of the slump may be a flap
STUCK_USERS = 0.1  # the share of users that may still be stuck
CUT_SHORT = 0.2  # where this share of tasks is interrupted, those that ended are a biased sample


class Recovery(msgspec.Struct, frozen=True):
    """One entry of `recoveries`. Its durations run from the trigger's end."""

    trigger: str
    stage: str
    start_s: float  # these two are the trigger's
    end_s: float
    recovery_s: float | None  # None: not seen to recover within `observed_s`
    observed_s: float
    storm: bool
    tasks: int = 0  # those that it was judged on
    succeeded: int = 0  # of those, and about as quickly as before
    down_s: float = 0.0  # how long it was surely down
    still_down: bool = False  # when the watch ended, by more than chance

    @property
    def finding(self) -> str:
        if self.recovery_s is not None:
            return f"recovered in {words.duration(self.recovery_s)}"
        if self.still_down:
            return f"not recovered within {words.duration(self.observed_s)}"
        return f"not seen to recover in {words.counted(self.tasks, 'task')}"


def recoveries(run: RunTables, tasks: pd.DataFrame, storms: list[Storm]) -> list[Recovery]:
    """The recovery from each trigger that was followed by load, or was meant to be.

    `tasks` has the final outcomes.
    """
    slo = Slo.model_validate(run.info.slo) if run.info.slo else None
    tasks = tasks[["stage", "name", "scheduled_s", "ended_s", "deadline_s", "outcome"]].assign(
        succeeded=tasks["outcome"] == Outcome.SUCCEEDED,
        took_s=tasks["ended_s"] - tasks["scheduled_s"] - tasks["paused_s"],
    )
    apart = [s.index for s in run.stages if s.spec.role == "explore" or s.purpose == "settle"]
    calm = ~tasks["stage"].isin(apart)
    # A sign-off lets the target recover before this stage, and holds it to the SLO there.
    production = tasks["stage"].isin([s.index for s in run.stages if s.purpose == "production"])
    found = []
    for trigger in find_triggers(run):
        recovery = None
        if trigger.followed_until_s > trigger.end_s or trigger.has_end:
            stage = next(iter(stages_after(run, trigger.end_s)), trigger.stage)
            standard = standard_for(run, tasks[calm], trigger, stage, slo)
            recovery = _recovery(run, tasks, trigger, standard, storms, slo)
            if _is_worth_listing(run, trigger, recovery, standard):
                found.append(recovery)
        if trigger.dependencies or trigger.stage.spec.role == "drill":
            calm &= _untouched(tasks, trigger, recovery) | production
    return found


def _untouched(tasks: pd.DataFrame, trigger: Trigger, recovery: Recovery | None) -> pd.Series:
    """Which tasks ended before a trigger, or began once the target was seen to be back.

    A target that stays degraded must not become the standard for the next trigger.
    """
    untouched = tasks["ended_s"] <= trigger.start_s
    if recovery and recovery.recovery_s is not None:
        untouched |= tasks["scheduled_s"] >= trigger.end_s + recovery.recovery_s
    return untouched


def _is_worth_listing(
    run: RunTables, trigger: Trigger, recovery: Recovery, standard: Standard
) -> bool:
    """Whether somebody meant to watch for this recovery, or it shows something all the same."""
    if trigger.stage.spec.role == "warmup":
        return False
    following = stages_after(run, trigger.end_s)[:1]
    calm_follows = any(not stage.spec.faults for stage in following)
    watches = calm_follows and following[0].spec.role == "drill"
    if trigger.windowed or trigger.stage.spec.role == "drill" or watches or recovery.still_down:
        return True
    if recovery.recovery_s is not None:
        return calm_follows  # or else it is only the lead-in to the next fault
    bad = recovery.tasks - recovery.succeeded
    return bad > 1 and recovery.succeeded < slumps.LEAST * standard.share * recovery.tasks


def _recovery(
    run: RunTables,
    tasks: pd.DataFrame,
    trigger: Trigger,
    standard: Standard,
    storms: list[Storm],
    slo: Slo | None,
) -> Recovery:
    """Judges the tasks under steady load, and those of later stages too if that settles nothing."""
    own = [s for s in storms if s.start_s < trigger.watched_until_s and s.end_s > trigger.start_s]
    holding = [] if slo and "storms" in slo.allow else own
    steady = _watch(run, tasks, trigger, trigger.watched_until_s, standard, holding)
    steady = msgspec.structs.replace(steady, storm=bool(own))
    if steady.recovery_s is not None or trigger.followed_until_s == trigger.watched_until_s:
        return steady

    first, *rest = stages_after(run, trigger.end_s)
    later = [stage for stage in rest if stage.start_s < trigger.followed_until_s]
    no_easier = all(s.spec.load == first.spec.load or higher_load(s, first) for s in later)
    no_harder = all(s.spec.load == first.spec.load or higher_load(first, s) for s in later)
    longer = _watch(run, tasks, trigger, trigger.followed_until_s, standard, holding)
    if longer.recovery_s is not None:
        # A target that gets better only once the load is eased has not recovered.
        failing = steady.succeeded < slumps.DEEP_SLUMP * standard.share * steady.tasks
        storming = any(storm.end_s > trigger.watched_until_s for storm in holding)
        counts = no_easier or not (failing or storming)
    else:
        counts = no_harder and not steady.still_down
    return msgspec.structs.replace(longer, storm=bool(own)) if counts else steady


def _watch(
    run: RunTables,
    tasks: pd.DataFrame,
    trigger: Trigger,
    until_s: float,
    standard: Standard,
    storms: list[Storm],
) -> Recovery:
    """What the tasks between the trigger's end and `until_s` show."""
    tasks = tasks.assign(good=tasks["succeeded"] & (tasks["took_s"] <= standard.slow_s))
    after = _after(run, tasks, trigger.end_s, until_s)
    good, since_s = after["good"].to_numpy(), after["scheduled_s"].to_numpy() - trigger.end_s
    observed_s = until_s - trigger.end_s
    slump = slumps.slump_length(good, standard)
    storm_s = max([0.0] + [storm.end_s - trigger.over_s for storm in storms])
    stuck_s, many_stuck_s = _stuck_s(run, tasks, trigger, standard)

    back_s = max(storm_s, stuck_s)
    if slump:
        back_s = max(back_s, float(since_s[slump]) if slump < len(good) else observed_s)
    sustained = any(storm.self_sustaining and storm.trigger == trigger.label for storm in storms)
    recovered = (
        not sustained
        and observed_s - back_s > FLICKER * back_s
        and slumps.shows_health(after[since_s >= back_s], good[:slump], standard)
    )

    sure = None if recovered else slumps.last_sure_start(good, standard)
    still_down = sure is not None and slumps.may_be_luck(good[slump:], good[:slump])
    if not still_down:
        sure = slumps.last_sure_start(good[:slump], standard)
    # A stray failure may lengthen a storm, so its last few tasks prove nothing.
    sure_storm_s = storm_s - slumps.MIN_BAD_TASKS * observed_s / max(len(good), 1)
    down_s = max(sure_storm_s, many_stuck_s, 0.0 if sure is None else float(since_s[sure]))
    if sustained or many_stuck_s >= observed_s > 0:
        down_s, still_down = observed_s, True
    return Recovery(
        trigger.label,
        trigger.stage.spec.name,
        trigger.start_s,
        trigger.end_s,
        recovery_s=back_s if recovered else None,
        observed_s=observed_s,
        storm=bool(storms),
        tasks=len(good),
        succeeded=int(good.sum()),
        down_s=min(down_s, observed_s),
        still_down=still_down,
    )


def _after(run: RunTables, tasks: pd.DataFrame, from_s: float, until_s: float) -> pd.DataFrame:
    """The tasks that show how the target fared between a trigger and whatever came next."""
    after = tasks[tasks["scheduled_s"].between(from_s, until_s, "left")]
    stopped = (after["outcome"] == Outcome.INTERRUPTED).to_numpy()
    share_from_here = np.cumsum(stopped[::-1])[::-1] / np.arange(len(after), 0, -1)
    after = after[~stopped & ~np.logical_or.accumulate(stopped & (share_from_here >= CUT_SHORT))]
    # A sign-off lets every task end before its next stage begins.
    next_s = max([until_s, *(stage.start_s for stage in stages_after(run, until_s)[:1])])
    overlapping = after[after["ended_s"] > next_s]
    if (tasks["scheduled_s"] >= until_s).any() and not overlapping["good"].all():
        # What comes next may have spoilt tasks that were still running. They are cut by start and
        # not by end, which would leave out the slow failures and keep the quick successes.
        usual_s = tasks.loc[tasks["good"], "took_s"].quantile(0.95)
        after = after[~(after["scheduled_s"] > until_s - usual_s)]
    return after


def _stuck_s(
    run: RunTables, tasks: pd.DataFrame, trigger: Trigger, standard: Standard
) -> tuple[float, float]:
    """How long a closed stage's users stayed in the tasks in which the trigger had caught them.

    The first time is until nearly all were free, and the second until only a handful were left.
    """
    stage = next(iter(stages_after(run, trigger.end_s)), trigger.stage)
    if not stage.spec.users:
        return 0.0, 0.0
    caught = tasks[(tasks["scheduled_s"] < trigger.end_s) & (tasks["ended_s"] > trigger.over_s)]
    hung = caught["outcome"].isin([Outcome.TIMED_OUT, Outcome.INTERRUPTED])
    # The time that a task spent in the trigger itself is not held against it.
    slow = caught["ended_s"] - trigger.over_s > standard.slow_s
    longest_first = np.sort(caught.loc[hung | slow, "ended_s"] - trigger.over_s)[::-1]
    spared = int(STUCK_USERS * max(stage.spec.load))
    many = max(spared, slumps.MIN_BAD_TASKS - 1)
    return float(longest_first[spared:].max(initial=0)), float(longest_first[many:].max(initial=0))
