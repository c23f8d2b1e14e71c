"""Whether a target kept up with a stage's arrivals, and how many tasks a second it served.

Every threshold is a ratio, or is in tasks, so that a stage played faster gets the same answer.
"""

import math
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis.data.tables import StageRun, lookup_by_task
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.stats.latency import latencies_ms

Growth = Literal["none", "likely", "clear"]
Values = NDArray[np.float64]

_FEWEST_TASKS = 20
_GROWTH = 0.02  # of the time that passes: waits that lengthen by less than this are steady
_CLEAR_Z, _LIKELY_Z = 3.0, 2.5
# A stable queue near its limit wanders by about sqrt(tasks) tasks. Growth must be this part of it.
_CLEAR_WANDER, _LIKELY_WANDER = 1.0, 0.6
_STEADY_T = 4.0  # of the seven steps between tenths of a stage; chance gives this 1 time in 300
_UNSETTLED = 0.25  # of a stage: with tasks this long, it cannot show that their times level off
_LONG = 0.05  # of a stage: a task that lasts longer than this is long


def offered(stage: StageRun, scope: Scope) -> float | None:
    """The tasks a second that a stage offered.

    Users cannot do more than Little's law allows, however many tasks they begin.
    """
    length_s = stage.end_s - stage.start_s
    if length_s <= 0:
        return None
    if stage.spec.users:
        length_s = max(length_s, float(scope.lifetimes_s.sum()) / max(stage.spec.load))
    return len(scope.tasks) / length_s


def task_length_s(scope: Scope) -> float:
    """How long a long task lasts by the wall clock, and so how long a load takes to build up."""
    return float(scope.lifetimes_s[scope.answered].quantile(0.9)) if scope.answered.any() else 0.0


def typical_task_s(scope: Scope) -> float:
    """The median length of a task by the wall clock. A load held for less never builds up."""
    return float(scope.lifetimes_s[scope.answered].median()) if scope.answered.any() else 0.0


def _first_lengths_s(scope: Scope) -> "pd.Series[float]":
    """The lengths of a stage's first tasks, which met the least of any backlog."""
    return scope.lifetimes_s[scope.answered].iloc[: math.ceil(len(scope.tasks) / 5)]


def _build_up_s(scope: Scope, unloaded: Scope) -> float:
    """How long a stage's load takes to build up. Its first tasks may be slower than unloaded."""
    first_s = _first_lengths_s(scope)
    return max(task_length_s(unloaded), float(first_s.quantile(0.9)) if len(first_s) else 0.0)


def growth(stage: StageRun, scope: Scope, unloaded: Scope) -> Growth:
    """Whether the backlog of an open stage was growing. A fixed number of users builds none.

    The count of tasks in flight is no guide: it rises for the length of a task in any stage.
    """
    took_s = _until_done_s(scope)
    if not stage.spec.rate or len(took_s) < _FEWEST_TASKS:
        return "none"
    if _falls_behind(stage, scope, unloaded):
        return "clear"
    length_s = stage.end_s - stage.start_s
    waits_s = _beyond_usual(took_s, scope.tasks["name"][took_s.index])
    first, early, middle, _, late = (_capped(fifth) for fifth in np.array_split(waits_s, 5))
    wander_s = length_s / math.sqrt(len(scope.tasks))

    def rises(before: Values, after: Values, z: float, least_s: float) -> bool:
        noise_s = math.sqrt(before.var(ddof=1) / len(before) + after.var(ddof=1) / len(after))
        return bool(after.mean() - before.mean() > max(z * noise_s, least_s))

    # Waits that rose and then held are those of a full queue, or of a dependency that slowed.
    fifth_s = _GROWTH * length_s / 5
    if rises(early, late, _LIKELY_Z, 3 * fifth_s) and rises(middle, late, 0, 2 * fifth_s):
        least_s = 0 if _is_steady(waits_s) else _CLEAR_WANDER * wander_s
        if rises(early, late, _CLEAR_Z, least_s):
            return "clear"
        if rises(early, late, _LIKELY_Z, _LIKELY_WANDER * wander_s):
            return "likely"
    # An agent that runs all its tasks at once slows them all, and the last gain as the load ends.
    unsettled = task_length_s(scope) > _UNSETTLED * length_s
    if unsettled and rises(first, middle, _LIKELY_Z, _CLEAR_WANDER * wander_s):
        return "likely"
    return "none"


def _until_done_s(scope: Scope) -> "pd.Series[float]":
    """Each task's time, and for one that was answered, until its last write was sent.

    An agent that answers at once and queues the work has a backlog that no latency shows.
    """
    took_s = latencies_ms(scope.tasks) / 1000
    calls = scope.calls_with("task_code", "tied", "writes", "started_s")
    writes = calls[calls["writes"] & calls["tied"]]
    if writes.empty:
        return took_s
    last_s = lookup_by_task(writes.groupby("task_code")["started_s"].max(), scope.tasks, 0.0)
    after_s = (last_s - scope.tasks["ended_s"]).clip(lower=0).where(scope.answered, 0.0)
    until_s: pd.Series[float] = took_s + after_s[took_s.index]
    return until_s


def _beyond_usual(took_s: "pd.Series[float]", names: "pd.Series[str]") -> Values:
    """Each task's time, less the median for its name, so that a mix of tasks is not noise."""
    by_name = took_s.groupby(names)
    usual_s = by_name.transform("median").where(by_name.transform("size") >= _FEWEST_TASKS)
    return np.asarray(took_s - usual_s.fillna(took_s.median()), dtype=np.float64)


def _capped(values: Values) -> Values:
    """The values with the highest twentieth cut down, so that a few hung tasks hide nothing."""
    return values.clip(max=np.quantile(values, 0.95, method="nearest"))


def _is_steady(waits_s: Values) -> bool:
    """Whether waits rise by much the same from each tenth to the next, as no wandering does."""
    steps = np.diff([_capped(tenth).mean() for tenth in np.array_split(waits_s, 10)[2:]])
    return bool(steps.mean() * math.sqrt(len(steps)) > _STEADY_T * steps.std(ddof=1))


def _finishing(stage: StageRun, scope: Scope, unloaded: Scope) -> tuple[int, float] | None:
    """How many tasks ended once the load had built up, and in how long. None for short tasks.

    Where tasks are long, the last ones meet a load that is dying down, so their waits show little.
    """
    length_s, from_s = stage.end_s - stage.start_s, _build_up_s(scope, unloaded)
    constant = stage.spec.rate and stage.spec.load[0] == stage.spec.load[1]
    if not constant or not _LONG * length_s <= from_s < length_s:
        return None
    # A task's `setup` puts off its arrival, and so its end, through no fault of the target.
    ended_s = scope.tasks["ended_s"] - scope.tasks["setup_s"].fillna(0)
    ended = ended_s.between(stage.start_s + from_s, stage.end_s)
    return int(ended.sum()), length_s - from_s


def _falls_behind(stage: StageRun, scope: Scope, unloaded: Scope) -> bool:
    """Whether fewer tasks ended than began, once the load had built up."""
    ended, span_s = _finishing(stage, scope, unloaded) or (0, 0.0)
    # A few tasks may be far longer than the rest. They go on piling up without any queue.
    built_up_s = stage.end_s - stage.start_s - span_s
    beyond_s = (_first_lengths_s(scope) - built_up_s).clip(0, span_s)
    due = (offered(stage, scope) or 0) * (span_s - (beyond_s.mean() if len(beyond_s) else 0))
    # What is missing is the change in the tasks in flight: two counts that vary like Poisson's.
    noise = math.sqrt(2 * min(len(scope.tasks) - due, due))
    return bool(ended < due - max(_CLEAR_Z * noise, _GROWTH * due))


def kept_up_with(stage: StageRun, scope: Scope, unloaded: Scope) -> float:
    """The offered rate, less what was still queued when the stage ended."""
    length_s = stage.end_s - stage.start_s
    if scope.tasks.empty or length_s <= 0:
        return 0.0
    waits_s = _until_done_s(scope).to_numpy()
    if len(waits_s) and stage.spec.rate:
        tenth = max(1, len(waits_s) // 10)
        base_s = waits_s[:tenth].mean()
        if unloaded.answered.any():
            answered = unloaded.tasks.index[unloaded.answered]
            base_s = min(base_s, _until_done_s(unloaded).reindex(answered).mean())
        # The last tenth stands, on average, a little before the end.
        length_s += max(0.0, waits_s[-tenth:].mean() - base_s) / 0.9
    rate = min(len(scope.tasks) / length_s, offered(stage, scope) or 0)
    if finishing := _finishing(stage, scope, unloaded):
        rate = min(rate, finishing[0] / finishing[1])
    return float(rate)
