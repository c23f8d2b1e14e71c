"""Splits each task's time into waiting, the agent's own work, backoff, guards and calls."""

from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.analysis.timing.spans import Layout, SpanCalls

WAITING, AGENT_WORK, BACKOFF, GUARDS = range(4)  # the columns of `TaskTimes.parts_ms`
FIRST_DEPENDENCY = 4
_NEGLIGIBLE = 0.02  # of the tasks' time: untraced calls that took less cannot move a share much


class TimeSplit(msgspec.Struct, frozen=True):
    """Mean milliseconds a task. Where all the parts are known, they add up to the total."""

    total: float | None = None
    waiting: float | None = None  # from each turn's start to its first call
    agent: float | None = None
    backoff: float | None = None
    dependencies: dict[str, float | None] | None = None
    # Held by a guard. Without guards it is left out, so that the parts can be summed as they are.
    guards: float | msgspec.UnsetType = msgspec.UNSET

    @property
    def guards_ms(self) -> float | None:
        return None if self.guards is msgspec.UNSET else self.guards

    def outside_ms(self, latencies_ms: "pd.Series[float]") -> float:
        """The mean time that is in no part, given the latencies of the same tasks."""
        return round(max(float(latencies_ms.mean()) - (self.total or 0), 0), 3)


@dataclass(frozen=True)
class TaskTimes:
    """A row for each task of the run, and a column for each part of its time."""

    parts_ms: Array
    dependencies: list[str]
    seen: Array  # whether the task's calls could be seen at all
    untraced: pd.DataFrame  # the attempts that are tied to no task, in order of their start
    guarded: bool = False

    def split(self, tasks: pd.DataFrame, among: pd.DataFrame | None = None) -> TimeSplit:
        """The split of these tasks. If they are picked `among` others, those say what is known."""
        if tasks.empty:
            return TimeSplit()
        rows = tasks.index.to_numpy()
        means_ms = self.parts_ms[rows].mean(axis=0).round(3).tolist()
        total_ms = round(sum(means_ms), 3)
        among = tasks if among is None else among
        untraced = self._untraced_dependencies(among)
        dependencies: dict[str, float | None] = {
            name: None if name in untraced else mean_ms
            for name, mean_ms in zip(self.dependencies, means_ms[FIRST_DEPENDENCY:], strict=True)
            if mean_ms or name in untraced
        }
        if untraced or not self.seen[among.index].any():
            return TimeSplit(total_ms, dependencies=dependencies or None)
        waiting_ms, agent_ms, backoff_ms, held_ms = means_ms[:FIRST_DEPENDENCY]
        guards_ms = held_ms if self.guarded else msgspec.UNSET
        return TimeSplit(total_ms, waiting_ms, agent_ms, backoff_ms, dependencies, guards_ms)

    def _untraced_dependencies(self, tasks: pd.DataFrame) -> list[str]:
        """The dependencies whose untraced calls may hide a notable part of these tasks' time."""
        if self.untraced.empty:
            return []
        limits_s = [tasks["scheduled_s"].min(), tasks["ended_s"].max()]
        first, last = np.searchsorted(self.untraced["started_s"].to_numpy(), limits_s)
        calls = self.untraced.iloc[first:last]
        took_s = calls["ended_s"].clip(upper=limits_s[1]) - calls["started_s"]
        by_dependency_s = took_s.groupby(calls["dependency"], observed=True).sum()
        notable_s = _NEGLIGIBLE * self.parts_ms[tasks.index.to_numpy()].sum() / 1000
        if by_dependency_s.sum() <= notable_s:
            return []
        notable = by_dependency_s > notable_s / len(by_dependency_s)
        return [str(name) for name in by_dependency_s.index[notable]]


def task_times(
    layout: Layout, tasks: pd.DataFrame, calls: pd.DataFrame, latency_ms: Array
) -> TaskTimes:
    """Splits every task's time. What is left of its latency is loadgen's own, and is in no part."""
    spans, count = layout.spans, len(tasks)
    names = [str(name) for name in calls["dependency"].cat.categories]
    width = FIRST_DEPENDENCY + len(names)
    busy, part = _with_own_backoff(layout, calls)
    guarded = bool(calls["guard_wait_s"].notna().any())
    pieces, column = _with_guard_waits(busy, part, calls) if guarded else (busy, part)
    cells = spans.task[pieces.span] * width + column
    parts_s = _sums(cells, shares_s(pieces), count * width).reshape(count, width)
    waiting_s, backoff_s = _idle_s(layout, calls, busy, part == BACKOFF)
    parts_s[:, BACKOFF] += _sums(spans.task, backoff_s, count)
    seen = np.ones(count, np.bool_)
    if not layout.loadgen_is_agent:
        seen = layout.traced
        turns_s = _sums(spans.task, spans.end_s - spans.start_s, count)
        late_s = np.nan_to_num((tasks["started_s"] - tasks["scheduled_s"]).to_numpy())
        # Opening a session is the agent's work. Think time may come before the first turn too.
        opening_s = np.minimum(layout.opening_s, latency_ms / 1000 - late_s - turns_s).clip(min=0)
        parts_s[:, WAITING] = _sums(spans.task, waiting_s, count)
        parts_s[:, AGENT_WORK] = (turns_s + opening_s - parts_s.sum(axis=1)).clip(min=0)
    untraced = calls.loc[~calls["tied"], ["dependency", "started_s", "ended_s"]]
    return TaskTimes(parts_s * 1000, names, seen, untraced, guarded)


def _sums(groups: Array, values: Array, count: int) -> Array:
    return np.bincount(groups, values, count).astype(np.float64, copy=False)


def _with_own_backoff(layout: Layout, calls: pd.DataFrame) -> tuple[SpanCalls, Array]:
    """The calls to dependencies, and the column of each.

    A request to the agent is no such call. The wait before loadgen sends one again is, as backoff.
    """
    placed = layout.calls
    part = calls["dependency"].cat.codes.to_numpy().astype(np.int64)[placed.row] + FIRST_DEPENDENCY
    to_agent = layout.to_agent[placed.row]
    if not to_agent.any():
        return placed, part
    start_s = np.where(to_agent, _previous_end_s(placed, calls), placed.start_s)
    end_s = np.where(to_agent, placed.start_s, placed.end_s)
    kept = np.flatnonzero((start_s < end_s) & (start_s >= layout.spans.start_s[placed.span]))
    kept = kept[np.argsort(start_s[kept], kind="stable")]
    busy = SpanCalls(placed.row[kept], placed.span[kept], start_s[kept], end_s[kept])
    return busy, np.where(to_agent, BACKOFF, part)[kept]


def _with_guard_waits(busy: SpanCalls, part: Array, calls: pd.DataFrame) -> tuple[SpanCalls, Array]:
    """Cuts each attempt in two: the time for which guards held it, and that at the dependency."""
    wait_s = np.where(calls["forwarded"], calls["guard_wait_s"].fillna(0), np.inf)[busy.row]
    sent_s = np.minimum(busy.start_s + wait_s, busy.end_s)
    start_s, end_s = np.append(busy.start_s, sent_s), np.append(sent_s, busy.end_s)
    kept = np.flatnonzero(start_s < end_s)
    kept = kept[np.argsort(start_s[kept], kind="stable")]
    row, span = (np.tile(each, 2)[kept] for each in (busy.row, busy.span))
    column = np.append(np.full(len(part), GUARDS), part)[kept]
    return SpanCalls(row, span, start_s[kept], end_s[kept]), column


def _previous_end_s(placed: SpanCalls, calls: pd.DataFrame) -> Array:
    """For each retry, when the attempt before it ended. NaN for any other."""
    logical = calls["logical"].to_numpy()[placed.row]
    repeated = np.flatnonzero(np.bincount(logical)[logical] > 1)
    repeated = repeated[np.argsort(logical[repeated], kind="stable")]
    follows = logical[repeated[1:]] == logical[repeated[:-1]]
    previous_s = np.full(len(logical), np.nan)
    previous_s[repeated[1:][follows]] = placed.end_s[repeated[:-1][follows]]
    return previous_s


def shares_s(busy: SpanCalls) -> Array:
    """Each call's length. While n calls are in flight, each gets an nth of the time."""
    own_s: Array = busy.end_s - busy.start_s
    overlaps = busy.start_s[1:] < np.maximum.accumulate(busy.end_s)[:-1]
    if not overlaps.any():
        return own_s
    rows = np.flatnonzero(np.append(overlaps, False) | np.append(False, overlaps))
    times_s = np.concatenate([busy.start_s[rows], busy.end_s[rows]])
    order = np.argsort(times_s, kind="stable")
    in_flight = np.where(order < len(rows), 1, -1).cumsum()[:-1]
    each_s = np.diff(times_s[order]) * (in_flight > 0) / in_flight.clip(min=1)
    earned_s = np.zeros(len(times_s))
    earned_s[order[1:]] = each_s.cumsum()
    own_s[rows] = earned_s[len(rows) :] - earned_s[: len(rows)]
    return own_s


def _idle_s(
    layout: Layout, calls: pd.DataFrame, busy: SpanCalls, is_own_backoff: Array
) -> tuple[Array, Array]:
    """For each span, the time with no call in flight that was waiting, and that was backoff."""
    spans = layout.spans
    count = len(spans.task)
    # A turn that timed out before any call never got past the queue.
    waiting_s = np.where(spans.timed_out, spans.end_s - spans.start_s, 0.0)
    if not len(busy.row):
        return waiting_s, np.zeros(count)
    waiting_s[busy.span] = 0
    reach_s = np.maximum.accumulate(busy.end_s)
    first = np.append(True, busy.span[1:] != busy.span[:-1])
    idle_from_s = np.maximum(np.append(-np.inf, reach_s[:-1]), spans.start_s[busy.span])
    gap_s = (busy.start_s - idle_from_s).clip(min=0)
    waits = first | np.append(False, is_own_backoff[:-1])
    waiting_s += _sums(busy.span[waits], gap_s[waits], count)

    # A retry that follows a new call, such as one to the model, was decided on and not waited for.
    previous_s = _previous_end_s(busy, calls)
    newest_s = np.maximum.accumulate(np.where(np.isnan(previous_s), busy.start_s, -np.inf))
    backs_off = ~waits & ~is_own_backoff & (newest_s < previous_s)
    backoff_s = _sums(busy.span[backs_off], gap_s[backs_off], count)

    # The deadline may pass in the wait after a failure.
    last = np.flatnonzero(np.append(first[1:], True) & spans.timed_out[busy.span])
    last = last[calls["failed"].to_numpy()[busy.row[last]] & ~is_own_backoff[last]]
    backoff_s[busy.span[last]] += spans.end_s[busy.span[last]] - reach_s[last]
    return waiting_s, backoff_s
