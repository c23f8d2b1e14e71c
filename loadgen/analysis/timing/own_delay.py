"""Works out how much loadgen's own processes added to the time of each task and turn."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.timing.spans import Layout, SpanCalls
from loadgen.analysis.timing.split import TaskTimes, shares_s
from loadgen.profile.models.profile import MAX_GATEWAY_PROCESSES
from loadgen.records import Health

Source = Literal["generator", "gateway"]
TimeKind = Literal["latency", "ttft", "token"]
SOURCES: tuple[Source, ...] = ("generator", "gateway")
_MOST_ESTIMATED = 0.5  # of a time: lag alone does not show that more of it was loadgen's


@dataclass(frozen=True)
class OwnDelays:
    """Milliseconds by source. A source that was not measured is left out."""

    # For each task of the run under "latency", and for each turn under the other two.
    added_ms: dict[TimeKind, dict[Source, Array]]
    remedies: dict[Source, str]


class _Added(NamedTuple):
    """What one source added."""

    latency_ms: Array
    ttft_ms: Array
    token_ms: Array


def own_delays(
    run: RunTables, layout: Layout, calls: pd.DataFrame, latency_ms: Array, times: TaskTimes
) -> OwnDelays:
    """`latency_ms` is each task's. What `times` does not account for of it is the generator's."""
    found: dict[Source, _Added] = {}
    gaps = _token_gaps(run, layout, calls)
    if any(each.source == "generator" and each.lag_ms for each in run.health):
        unexplained_ms = latency_ms - times.parts_ms.sum(axis=1)
        found["generator"] = _by_generator(run, layout, latency_ms, unexplained_ms, gaps)
    if calls["request_delay_ms"].notna().any() or calls["reply_delay_ms"].notna().any():
        found["gateway"] = _by_gateway(run, layout, calls, gaps)
    return OwnDelays(
        {
            "latency": {source: each.latency_ms for source, each in found.items()},
            "ttft": {source: each.ttft_ms for source, each in found.items()},
            "token": {source: each.token_ms for source, each in found.items()},
        },
        {source: keep_up_remedy(run, source) for source in found},
    )


def _token_gaps(run: RunTables, layout: Layout, calls: pd.DataFrame) -> Array:
    """For each turn, how many gaps between tokens its time per token rests on. NaN if unknown."""
    counts = run.turns["timed_tokens"].to_numpy()
    timed = calls["token_ms"].notna().to_numpy()
    if timed.any():
        row, turn = layout.calls.row, layout.spans.turn[layout.calls.span]
        kept = timed[row] & (turn >= 0)
        longest = np.zeros(len(counts))
        np.fmax.at(longest, turn[kept], calls["output_tokens"].to_numpy()[row[kept]])
        counts = np.where(np.isnan(counts), longest, counts)
    return np.where(counts > 1, counts - 1, np.nan)


def _by_generator(
    run: RunTables, layout: Layout, latency_ms: Array, unexplained_ms: Array, gaps: Array
) -> _Added:
    """A reply's wait is estimated. Late starts, time between turns and TLS are measured."""
    tasks, turns, spans = run.tasks, run.turns, layout.spans
    if run.info.workflows:  # what lies between a locustfile's turns is the user's own code
        late_s = (tasks["started_s"] - tasks["scheduled_s"]).to_numpy()
        unexplained_ms = np.nan_to_num(late_s * 1000)
    is_turn = spans.turn >= 0
    task, turn = spans.task[is_turn], spans.turn[is_turn]
    workers = np.zeros(len(turns), np.int64)
    workers[turn] = tasks["worker"].to_numpy()[task]
    at_s, took_ms = turns["at_s"].to_numpy(), turns["ms"].to_numpy()
    if layout.loadgen_is_agent:
        # What a turn's calls leave over may be the target's time, as for an MCP handshake.
        in_turns_ms = np.bincount(task, took_ms[turn], len(tasks))
        unexplained_ms = np.minimum(unexplained_ms, latency_ms - in_turns_ms)
    stamped = turns["stamped"].to_numpy()
    end_ms = _mean_lag_ms(run.health, "generator", at_s + took_ms / 1000, workers)
    end_ms = np.where(stamped, 0, np.minimum(end_ms, _MOST_ESTIMATED * took_ms))
    ttft_ms = np.nan_to_num(turns["ttft_ms"].to_numpy())
    first_ms = _mean_lag_ms(run.health, "generator", at_s + ttft_ms / 1000, workers)
    first_ms = np.minimum(first_ms, _MOST_ESTIMATED * ttft_ms)
    # A read has the stamp of its last packet, so a first token is late only once a second came.
    gap_ms = np.nan_to_num((took_ms - ttft_ms) / gaps, nan=np.inf)
    first_ms = np.where(stamped, (first_ms - gap_ms).clip(min=0), first_ms)
    first_ms += np.nan_to_num(turns["ttft_tls_delay_ms"].to_numpy())
    turn_ms = end_ms + np.nan_to_num(turns["tls_delay_ms"].to_numpy())
    task_ms = unexplained_ms.clip(min=0) + np.bincount(task, turn_ms[turn], len(tasks))
    return _compact(task_ms, first_ms, end_ms / gaps)


def _by_gateway(run: RunTables, layout: Layout, calls: pd.DataFrame, gaps: Array) -> _Added:
    """Each call's delay is measured. Which calls a task had to wait for is estimated."""
    spans, placed, turns = layout.spans, layout.calls, run.turns
    proxied = (calls["call"].isna() & ~calls["revealed"]).to_numpy()
    request_ms, reply_ms = (_filled(calls, f"{way}_delay_ms") for way in ("request", "reply"))
    first_ms = request_ms + reply_ms
    streams = np.flatnonzero(calls["token_ms"].notna().to_numpy() & proxied)
    if calls["end_delay_ms"].notna().any():
        streams = np.union1d(streams, np.flatnonzero(calls["end_delay_ms"].notna()))
        end_ms = _filled(calls, "end_delay_ms")[streams]
    else:
        end_ms = _mean_lag_ms(run.health, "gateway", calls["ended_s"].to_numpy()[streams])
        end_ms = np.maximum(end_ms, reply_ms[streams])
    whole_ms = first_ms.copy()
    whole_ms[streams] = request_ms[streams] + end_ms

    kept = proxied[placed.row]
    if not kept.all():
        placed = SpanCalls(*(each[kept] for each in vars(placed).values()))
    weight = shares_s(placed) / (placed.end_s - placed.start_s)  # calls side by side share it
    count = len(spans.task)
    span_ms = np.bincount(placed.span, weight * whole_ms[placed.row], count)
    latency_ms = np.bincount(spans.task, span_ms, len(run.tasks)).astype(np.float64)

    is_turn = spans.turn >= 0
    ttft_ms, token_ms = np.zeros(len(turns)), np.zeros(len(turns))
    if turns["ttft_ms"].notna().any():
        token_s = np.full(count, np.nan)
        token_s[is_turn] = turns["ttft_ms"].to_numpy()[spans.turn[is_turn]] / 1000
        token_s = (token_s + spans.start_s)[placed.span]
        before_ms = np.where(placed.end_s <= token_s, whole_ms[placed.row], first_ms[placed.row])
        before_ms *= weight * (placed.start_s < token_s)
        ttft_ms[spans.turn[is_turn]] = np.bincount(placed.span, before_ms, count)[is_turn]
    if len(streams):
        lag_ms = np.zeros(len(calls))
        lag_ms[streams] = end_ms
        turn = spans.turn[placed.span]
        np.maximum.at(token_ms, turn[turn >= 0], lag_ms[placed.row[turn >= 0]])

    untied = proxied & ~calls["tied"].to_numpy()
    if untied.any():
        task_ms, turn_ms = _spread(run, calls["stage"].to_numpy()[untied], whole_ms[untied])
        latency_ms += task_ms
        ttft_ms[spans.turn[is_turn]] += turn_ms[spans.task[is_turn]]
    return _compact(latency_ms, ttft_ms, token_ms / gaps)


def _filled(calls: pd.DataFrame, column: str) -> Array:
    """The column, where a call that was not measured is like those just before and after it."""
    values = calls[column].to_numpy()
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return np.zeros(len(values), np.float32)
    if len(known) < len(values):
        values = np.interp(np.arange(len(values)), known, values[known])
    return values.astype(np.float32, copy=False)


def _spread(run: RunTables, stages: Array, delays_ms: Array) -> tuple[Array, Array]:
    """For each task, its part of the delay of its stage's untied calls, and that of one turn.

    At most one such call is taken to come before a turn's first token.
    """
    own, count = run.tasks["stage"].to_numpy(), len(run.stages)
    total_ms = np.bincount(stages, delays_ms, count)
    turns = np.bincount(own, run.tasks["turns"].to_numpy(), count)
    task_ms = total_ms / np.bincount(own, minlength=count).clip(min=1)
    turn_ms = total_ms / np.maximum(turns, np.bincount(stages, minlength=count)).clip(min=1)
    return task_ms[own], turn_ms[own]


def _mean_lag_ms(
    health: list[Health], source: Source, at_s: Array, workers: Array | None = None
) -> Array:
    """The mean lag at each of these times: that of its worker or, with none given, of any."""
    by_worker: dict[int, list[tuple[float, float]]] = {}
    for each in health:
        if each.source == source and each.lag_ms:
            total_ms = sum(lag * ticks for lag, ticks in each.lag_ms.items())
            mean = each.at_s, total_ms / sum(each.lag_ms.values())
            by_worker.setdefault(each.worker, []).append(mean)
    lags_ms = np.zeros(len(at_s))
    for worker, means in by_worker.items():
        ends_s, means_ms = np.array(sorted(means)).T
        own = slice(None) if workers is None else workers == worker
        found_ms = means_ms[np.searchsorted(ends_s, at_s[own]).clip(max=len(ends_s) - 1)]
        lags_ms[own] += found_ms / (len(by_worker) if workers is None else 1)
    return lags_ms


def _compact(*values_ms: Array) -> _Added:
    return _Added(*(np.nan_to_num(each).astype(np.float32) for each in values_ms))


def keep_up_remedy(run: RunTables, source: Source) -> str:
    """What to do where the generator or the gateway is too busy."""
    return (
        f"So that loadgen's {source} keeps up, {_advice(run, source)}, or lower the load. "
        "Then run it again."
    )


def _advice(run: RunTables, source: Source) -> str:
    """What to change so that the generator or the gateway keeps up."""
    if source == "generator":
        return "add workers with --processes"
    # A process that is out of time cannot tell how much more it needed, so the advice is to double.
    processes = 2 * len({health.worker for health in run.health if health.source == source})
    more = f"set `generator.gateway_processes` to {processes} and give each a core of its own"
    dependencies = run.info.profile.get("dependencies", {}).values()
    stand_ins = [
        any(
            "stub" in part or "simulate" in part for part in (each, *each.get("tools", {}).values())
        )
        for each in dependencies
    ]
    if processes > MAX_GATEWAY_PROCESSES:
        return "give each of its processes a core of its own"
    if not any(stand_ins):
        return more
    move = "put a real server in place of each `stub` and `simulate`, which one process serves"
    return f"give it a core of its own, {move}" if all(stand_ins) else f"{more}, {move}"
