"""Finds the stretches of one dependency's attempts that are retry storms.

Attempts are read in order, whatever the time between them, so the pace of a run does not matter.
A CUSUM marks the stretches in which most of them fail. Such a stretch is a storm if several tasks
retried in vain, if that multiplied the calls and goodput fell, and if chance cannot explain it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis.resilience.surprise import surprise
from loadgen.analysis.stats.intervals import Z, wilson

MIN_AMPLIFICATION = 1.5
MOST = 0.5
MIN_CALLERS = 5  # fewer tasks that retry in vain are a handful
MIN_FRESH_CALLS = 10  # the fewest from which a share says anything
IN_VAIN = 0.25  # of a storm's calls fail twice or more; 3 attempts for each make it 1.5 a call
CALM_FAILURES = 0.3  # the CUSUM takes the usual share of failures to be no less than this
STORM_SUCCESSES = 0.3  # and looks for a share of successes that is this part of the usual one
ALARM = 5.0  # log-likelihood ratios, as is the next
ALL_CLEAR = 8.0
SURE_Z = 3.0
LOW_GOODPUT = 0.9  # of the level before; nearer than this is the same level
STUCK_GOODPUT = 0.25  # of the open calls; long backoff alone does not bring it so low
LEVEL_GROUPS, GROUP_SUCCESSES = 15, 15  # the level before is the median pace of these groups
MIN_LEVEL_GROUPS = 3  # with fewer there is no "before"


@dataclass(frozen=True)
class Episode:
    start_s: float
    end_s: float  # the start of its last failed attempt
    midpoint: float  # between the shares of attempts that failed outside it and during it

    def is_over_in(self, after: pd.DataFrame) -> bool:
        """Whether these later attempts hold enough fresh calls, and no longer fail as in it."""
        if (after["attempt"] == 1).sum() < MIN_FRESH_CALLS:
            return False
        return bool(after["failed"].mean() < self.midpoint) and not mostly_failed(after)


class _Stretch(NamedTuple):
    """The rows from `first` up to `end`. The first and the last of them failed."""

    first: int
    end: int


def find_episodes(rows: pd.DataFrame) -> list[Episode]:
    """Finds the storms in one dependency's attempts.

    `rows` are grouped attempts in order of start. Each has its `caller`, its call's `call_attempts`
    and `call_failures`, and two flags: `lagging` is true while loadgen was saturated, and `loaded`
    is false in a baseline stage, whose goodput says nothing of what the dependency can do.
    """
    failed = rows["failed"].to_numpy()
    stretches = _failing_stretches(failed, CALM_FAILURES)
    calm = _outside(stretches, len(rows))
    if calm.sum() > len(rows) / 3 and failed[calm].mean() > CALM_FAILURES:
        stretches = _failing_stretches(failed, min(failed[calm].mean(), MOST))
    stretches = _joined(rows, stretches)
    calm = _outside(stretches, len(rows))
    usual_failures = failed[calm].sum() / max(calm.sum(), 1)
    calm_calls = rows.loc[calm & (rows["attempt"] == 1), ["call_failures"]]
    calm_successes_s = rows.loc[calm & ~failed & rows["loaded"], "started_s"].to_numpy()
    episodes = []
    for first, end in stretches:
        within = rows.iloc[first:end]
        start_s, end_s = within["started_s"].iloc[[0, -1]]
        if (
            _retried_in_vain(within)
            and within["lagging"].mean() < MOST
            and _is_beyond_chance(within, calm_calls)
            and _goodput_fell(within, _level_before(calm_successes_s, start_s))
        ):
            midpoint = (usual_failures + within["failed"].mean()) / 2
            episodes.append(Episode(float(start_s), float(end_s), float(midpoint)))
    return episodes


def mostly_failed(rows: pd.DataFrame) -> bool:
    """Whether most of these attempts failed, by more than chance."""
    return len(rows) > 0 and wilson(float(rows["failed"].mean()), len(rows), SURE_Z)[0] > MOST


def _failing_stretches(failed: NDArray[np.bool_], usual_failures: float) -> list[_Stretch]:
    """Each climb of Page's CUSUM that reaches `ALARM`, from its foot to its peak."""
    rise = math.log((1 - STORM_SUCCESSES * (1 - usual_failures)) / usual_failures)
    fall = -math.log(STORM_SUCCESSES)
    stretches = []
    first = end = previous = 0
    height = peak = 0.0
    for place in np.flatnonzero(failed).tolist():
        height -= fall * max(place - previous - 1, 0)
        if height <= max(0, peak - ALL_CLEAR):
            if peak >= ALARM:
                stretches.append(_Stretch(first, end))
            first, height, peak = place, 0.0, 0.0
        height += rise
        if height > peak:
            end, peak = place + 1, height
        previous = place
    if peak >= ALARM:
        stretches.append(_Stretch(first, end))
    return stretches


def _joined(rows: pd.DataFrame, stretches: list[_Stretch]) -> list[_Stretch]:
    """Joins the waves of one storm, such as a quota or synchronised backoff makes.

    A lull between waves has fewer calls than either of them, and no new fault ends it. The lulls
    of one quota may have more.
    """
    begun = np.append(0, (rows["attempt"] == 1).cumsum())
    faults, kinds = rows["fault_at"].to_numpy(), rows["fault"].to_numpy()
    joined: list[_Stretch] = []
    for stretch in stretches:
        while joined:
            last = joined[-1]
            lull = begun[stretch.first] - begun[last.end]
            waves = min(begun[each.end] - begun[each.first] for each in (last, stretch))
            new_fault = faults[stretch.first] not in (None, faults[last.end - 1])
            if new_fault or (lull > waves and kinds[stretch.first] != "rate_limit"):
                break
            stretch = _Stretch(joined.pop().first, stretch.end)
        joined.append(stretch)
    return joined


def _outside(stretches: list[_Stretch], count: int) -> NDArray[np.bool_]:
    outside = np.ones(count, bool)
    for first, end in stretches:
        outside[first:end] = False
    return outside


def _retried_in_vain(within: pd.DataFrame) -> bool:
    """Whether several tasks' retries multiplied the calls, and mostly failed."""
    retries = within[within["attempt"] > 1]
    if retries.loc[retries["failed"], "caller"].nunique() < MIN_CALLERS:
        return False
    calls = within.drop_duplicates("logical")
    return bool(
        retries["failed"].mean() > MOST
        and calls["call_attempts"].mean() >= MIN_AMPLIFICATION
        and (calls["call_failures"] > 1).mean() >= IN_VAIN
    )


def _is_beyond_chance(within: pd.DataFrame, calm_calls: pd.DataFrame) -> bool:
    """Whether far more calls failed twice than in calm times, or else surely most of a run's calls.

    Calls are counted, not attempts, as a bad request fails however often it is sent. A longer run
    has more chances of a bad streak, so more is asked of it.
    """
    calls = within[within["attempt"] == 1]
    if len(calls) > len(calm_calls) and mostly_failed(calls):
        return True
    in_vain = calls["call_failures"] > 1
    if calm_calls.empty or not in_vain.any():
        return False
    usual = float((calm_calls["call_failures"] > 1).mean())
    evidence = surprise(1 - in_vain.mean(), len(calls), 1 - usual, len(calm_calls))
    independent = calls.loc[in_vain, "caller"].nunique() / in_vain.sum()
    return bool(evidence * independent >= ALARM + math.log(len(calls) + len(calm_calls)))


def _level_before(successes_s: NDArray[np.float64], at_s: float) -> float:
    """Successes a second before this time. It is infinite where there were too few to tell."""
    latest_first = successes_s[: np.searchsorted(successes_s, at_s)][::-1]
    spans_s = -np.diff(latest_first[::GROUP_SUCCESSES][: LEVEL_GROUPS + 1])
    if len(spans_s) < MIN_LEVEL_GROUPS or not np.median(spans_s):
        return math.inf
    return GROUP_SUCCESSES / float(np.median(spans_s))


def _goodput_fell(within: pd.DataFrame, level: float) -> bool:
    # Calls that retry until they get through make up, late in a storm, for the goodput lost early.
    middle_s = within["started_s"].iloc[[0, -1]].mean()
    early = within[within["started_s"] <= middle_s]
    return _falls_short(within, level) or _falls_short(early, level)


def _falls_short(rows: pd.DataFrame, level: float) -> bool:
    """Whether goodput was below both the level before and what the callers asked for."""
    successes = (~rows["failed"]).sum()
    length_s = rows["started_s"].max() - rows["started_s"].min()
    as_before = level * length_s if length_s else math.inf
    due = min(as_before, (rows["attempt"] == 1).sum())
    # Users who are stuck begin no calls, so there the calls still open show what was asked for.
    stuck = successes < STUCK_GOODPUT * min(as_before, rows["logical"].nunique())
    return bool(stuck or successes < min(LOW_GOODPUT * due, due - Z * math.sqrt(due)))
