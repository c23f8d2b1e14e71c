"""The delay that loadgen itself added to the times of some tasks."""

from dataclasses import dataclass

import msgspec
import numpy as np

from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.turns import turn_rows
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.stats.latency import elapsed_ms, is_timed
from loadgen.analysis.timing.own_delay import Source, TimeKind


class DelayBySource(msgspec.Struct, frozen=True):
    """Mean milliseconds."""

    generator: float | None = None
    gateway: float | None = None


class DelayFigures(msgspec.Struct, frozen=True):
    """`loadgen_delay_ms` in summary.json: how much of each time was loadgen's own."""

    latency: DelayBySource = DelayBySource()
    ttft: DelayBySource = DelayBySource()


@dataclass(frozen=True)
class DelayedTimes:
    """The times of one kind that were seen, in the order of the schedule, and loadgen's part."""

    times_ms: Array
    by_source_ms: dict[Source, Array]

    @property
    def delays_ms(self) -> Array:
        return sum(self.by_source_ms.values(), np.zeros(len(self.times_ms)))

    @property
    def highest_delays_ms(self) -> Array:
        """Twice each delay, as waits in bursts are underestimated. Some of each time is left."""
        delays_ms = self.delays_ms
        highest_ms: Array = delays_ms + np.minimum(delays_ms, (self.times_ms - delays_ms) / 2)
        return highest_ms

    @property
    def main_source(self) -> Source:
        return max(self.by_source_ms, key=lambda source: self.by_source_ms[source].sum())

    def percentile_ms(self, share: float) -> tuple[float, float]:
        """This percentile, and how much lower it would be without loadgen's delay."""
        measured, without = (
            float(np.quantile(each, share, method="inverted_cdf"))
            for each in (self.times_ms, self.times_ms - self.delays_ms)
        )
        return measured, measured - without


def delayed_times(scope: Scope, kind: TimeKind) -> DelayedTimes:
    """The latency of each timed task, or the TTFT or time per token of each turn that has one."""
    if kind == "latency":
        seen = is_timed(scope.tasks).to_numpy()
        rows, times_ms = scope.tasks.index.to_numpy(), elapsed_ms(scope.tasks).to_numpy()
    else:
        rows = turn_rows(scope.tasks)
        times_ms = scope.run_turns[f"{kind}_ms"].to_numpy()[rows]
        seen = ~np.isnan(times_ms)
    rows, times_ms = rows[seen], times_ms[seen]
    by_source_ms, left_ms = {}, times_ms
    if scope.run_delays and len(rows):
        for source, added_ms in scope.run_delays.added_ms[kind].items():
            by_source_ms[source] = np.minimum(added_ms[rows], left_ms)  # as part is estimated
            left_ms = left_ms - by_source_ms[source]
    return DelayedTimes(times_ms, by_source_ms)


def delay_figures(scope: Scope) -> DelayFigures:
    def means(kind: TimeKind) -> DelayBySource:
        found = delayed_times(scope, kind).by_source_ms
        return DelayBySource(**{name: round(float(ms.mean()), 3) for name, ms in found.items()})

    return DelayFigures(means("latency"), means("ttft"))
