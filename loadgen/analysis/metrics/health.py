"""Measures whether loadgen's own processes kept up.

A lagging generator measures itself, and not the target.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

import msgspec
import numpy as np

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.reason import Reason
from loadgen.analysis.stats.latency import Percentiles, latencies_ms, percentiles_of
from loadgen.analysis.timing.own_delay import SOURCES, keep_up_remedy
from loadgen.records import Health

# A stage is void if, for a twentieth of its time, a loop ran later than 5% of the median latency,
# taken as no less than the floor (ordinary scheduling noise) and no more than the ceiling.
_SHARE_OF_TIME = 0.95
_SHARE_OF_LATENCY = 0.05
LAG_FLOOR_MS, _LAG_CEILING_MS = 50.0, 250.0
_SATURATED_MS = 100  # a second in which the median tick was this late is no evidence of a storm


class HealthFigures(msgspec.Struct, frozen=True):
    generator_lag_ms: float | None  # p99 of the event loop's lag, in the worst worker
    gateway_lag_ms: float | None
    start_lateness_ms: Percentiles  # how long after their scheduled time tasks began
    peak_in_flight: int | None


def lag_ms(health: Iterable[Health], source: str, share: float) -> float | None:
    """The lag that the worst process stayed within for `share` of its time."""
    by_worker: dict[int, Counter[int]] = {}
    for second in health:
        if second.source == source and second.lag_ms:
            by_worker.setdefault(second.worker, Counter()).update(second.lag_ms)
    lags = [_quantile(ticks, share) for ticks in by_worker.values()]
    return float(max(lags)) if lags else None


def _quantile(ticks: Counter[int], share: float) -> int:
    """A quantile by nearest rank. Live figures ask every second, and numpy's is far slower."""
    lags = sorted(ticks)
    within = list(accumulate(ticks[lag] for lag in lags))
    return lags[bisect_left(within, share, key=lambda count: count / within[-1])]


def lagging_seconds(run: RunTables) -> set[int]:
    """The seconds of the run in which one of loadgen's processes was saturated."""
    return {
        second
        for health in run.health
        if max(health.lag_ms, default=0) >= _SATURATED_MS
        and (lag_ms([health], health.source, 0.5) or 0) >= _SATURATED_MS
        for second in range(int(health.at_s - max(1, max(health.lag_ms) / 1000)), int(health.at_s))
    }


def health_figures(run: RunTables, scope: Scope) -> HealthFigures:
    in_flight: Counter[int] = Counter()
    for health in run.health:
        if health.source == "generator":
            in_flight[int(health.at_s)] += health.in_flight
    return HealthFigures(
        lag_ms(run.health, "generator", 0.99),
        lag_ms(run.health, "gateway", 0.99),
        percentiles_of(_lateness_ms(scope)),
        max(in_flight.values(), default=None),
    )


def _lateness_ms(scope: Scope) -> np.ndarray:
    return (scope.tasks["started_s"] - scope.tasks["scheduled_s"]).dropna().to_numpy() * 1000


def shortfalls(run: RunTables, stage: StageRun, scope: Scope) -> list[Reason]:
    """The ways in which loadgen itself failed to deliver or to measure a stage's load."""
    found, name, scope = [], stage.spec.name, scope.judged
    if dropped := scope.counts.dropped:
        reason = scope.tasks["reason"][scope.tasks["outcome"] == "dropped"].mode().iloc[0]
        finding = (
            f'The load of "{name}" was not reached: the generator dropped '
            f"{words.counted(dropped, 'task')} ({reason})."
        )
        remedy = "So that no task is dropped, add workers or raise the limit, and run it again."
        found.append(Reason("void", finding, remedy, "method"))
    if scope.tasks.empty:
        return found
    limit_ms = _lag_limit_ms(run, scope)
    # A stall is reported when it ends, which may be after the stage has.
    during = [
        health
        for health in run.health
        if stage.start_s < health.at_s
        and health.at_s - 1 - max(health.lag_ms, default=0) / 1000 < stage.end_s
    ]
    # A gateway may serve its timers before its streams, so its lag can miss how long those waited.
    waits_ms = {
        "generator": _lateness_ms(scope),
        "gateway": scope.of_calls("end_delay_ms").dropna().to_numpy(),
    }
    for source in SOURCES:
        worst_ms = lag_ms(during, source, _SHARE_OF_TIME) or 0.0
        if len(waits_ms[source]):
            worst_ms = max(worst_ms, float(np.quantile(waits_ms[source], _SHARE_OF_TIME)))
        if worst_ms > limit_ms:
            finding = (
                f'The {source} could not keep up in "{name}": it lagged by '
                f"{words.latency(worst_ms)} (p95), over the {words.latency(limit_ms)} allowed."
            )
            found.append(Reason("void", finding, keep_up_remedy(run, source), "method"))
    return found


def _lag_limit_ms(run: RunTables, scope: Scope) -> float:
    given = run.info.max_lag_s
    if given is not None:
        return given * 1000
    latencies = latencies_ms(scope.tasks)
    median_ms = float(latencies.median()) if len(latencies) else 0.0
    return min(max(_SHARE_OF_LATENCY * median_ms, LAG_FLOOR_MS), _LAG_CEILING_MS)
