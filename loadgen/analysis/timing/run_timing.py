"""The timings that are worked out once for a whole run, and that each scope then reads."""

from dataclasses import dataclass

import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.stats.latency import elapsed_ms
from loadgen.analysis.timing.own_delay import OwnDelays, own_delays
from loadgen.analysis.timing.spans import lay_out
from loadgen.analysis.timing.split import TaskTimes, task_times
from loadgen.analysis.timing.token_rates import turn_token_ms


@dataclass(frozen=True)
class RunTiming:
    tasks: TaskTimes
    token_ms: Array  # for each turn
    loadgen_is_agent: bool
    delays: OwnDelays


def run_timing(run: RunTables, tasks: pd.DataFrame, calls: pd.DataFrame) -> RunTiming:
    """`tasks` have their final outcomes, and `calls` are grouped."""
    layout = lay_out(run, calls)
    latency_ms = elapsed_ms(tasks).to_numpy()
    times = task_times(layout, tasks, calls, latency_ms)
    return RunTiming(
        times,
        turn_token_ms(layout, run.turns, calls),
        layout.loadgen_is_agent,
        own_delays(run, layout, calls, latency_ms, times),
    )
