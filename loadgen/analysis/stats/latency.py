"""Latency percentiles from HDR histograms, and the log that other HDR tools read."""

import math
from collections.abc import Sequence
from datetime import datetime
from io import StringIO

import msgspec
import numpy as np
import pandas as pd
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogWriter
from numpy.typing import ArrayLike

from loadgen.records import Outcome

TIMED = (Outcome.SUCCEEDED, Outcome.WRONG, Outcome.TIMED_OUT)
_DIGITS = 3  # a percentile is at most 0.1% above the true one
_US_A_MS = 1000
_MAX_INTERVALS = 200


class Percentiles(msgspec.Struct, frozen=True):
    """Percentiles in milliseconds, by nearest rank."""

    count: int = 0
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    p999: float | None = None
    max: float | None = None


class Histogram:
    """An HDR histogram of microseconds that drops no value and never rounds a rank down.

    The library takes a step of Python for each value and each bucket, so numpy fills and reads
    its counts.
    """

    def __init__(self, highest_ms: float) -> None:
        self.hdr = HdrHistogram(1, max(2, math.ceil(highest_ms * _US_A_MS) + 1), _DIGITS)
        self._counts = np.ctypeslib.as_array(self.hdr.counts)
        self._max_us = 0

    @classmethod
    def of(cls, values_ms: ArrayLike, highest_ms: float | None = None) -> "Histogram":
        values = np.asarray(values_ms, dtype=np.float64)
        histogram = cls(highest_ms or float(values.max(initial=1)))
        histogram.add(values)
        return histogram

    def add(self, values_ms: ArrayLike) -> None:
        values_us = np.rint(np.asarray(values_ms, dtype=np.float64) * _US_A_MS).astype(np.int64)
        if not len(values_us):
            return
        hdr, values_us = self.hdr, values_us.clip(0, self.hdr.highest_trackable_value)
        # Each doubling beyond the first sub-buckets has half as many again, each twice as wide.
        doublings = np.frexp(values_us // hdr.sub_bucket_count)[1]
        places = doublings * hdr.sub_bucket_half_count + (values_us >> doublings)
        counts = np.bincount(places).astype(self._counts.dtype)
        self._counts[: len(counts)] += counts
        self._max_us = max(self._max_us, int(values_us.max()))
        hdr.total_count, hdr.max_value = hdr.total_count + len(values_us), self._max_us

    def at(self, shares: Sequence[float]) -> list[float]:
        hdr = self.hdr
        ranks = [max(1, math.ceil(share * hdr.total_count - 1e-9)) for share in shares]
        within = self._counts[: hdr.get_counts_array_index(self._max_us) + 1].cumsum()
        found = map(hdr.get_value_from_index, within.searchsorted(ranks).tolist())
        return [min(hdr.get_highest_equivalent_value(us), self._max_us) / _US_A_MS for us in found]

    def percentiles(self) -> Percentiles:
        if not (total := self.hdr.get_total_count()):
            return Percentiles()
        return Percentiles(total, *self.at((0.5, 0.9, 0.95, 0.99, 0.999, 1)))


def percentiles_of(values_ms: ArrayLike) -> Percentiles:
    return Histogram.of(values_ms).percentiles()


def elapsed_ms(tasks: pd.DataFrame) -> "pd.Series[float]":
    """Each task's time from its scheduled start, less think time; at a timeout, the deadline."""
    ended_s, scheduled_s, paused_s, deadline_s = (
        tasks[name].to_numpy() for name in ("ended_s", "scheduled_s", "paused_s", "deadline_s")
    )
    elapsed_s = (ended_s - scheduled_s - paused_s).clip(min=0)
    timed_out = tasks["seen"] == Outcome.TIMED_OUT
    return pd.Series(np.where(timed_out, deadline_s, elapsed_s) * 1000, tasks.index)


def is_timed(tasks: pd.DataFrame) -> "pd.Series[bool]":
    """The tasks that latency covers. Errors are left out, so failing fast never improves it."""
    return tasks["seen"].isin(TIMED)


def latencies_ms(tasks: pd.DataFrame) -> "pd.Series[float]":
    return elapsed_ms(tasks)[is_timed(tasks)]


def hlog(tasks: pd.DataFrame, started: str) -> str:
    """An HDR log of task latency in microseconds, with a histogram for each span of starts."""
    text = StringIO()
    writer = HistogramLogWriter(text)
    epoch_s = datetime.fromisoformat(started).timestamp()
    writer.output_log_format_version()
    writer.output_comment(f"[StartTime: {epoch_s:.3f} (seconds since epoch), {started}]")
    writer.output_base_time(epoch_s * 1000)
    writer.output_comment("End-to-end latency of the load stages' tasks, in microseconds.")
    writer.output_legend()
    values = latencies_ms(tasks)
    if values.empty:
        return text.getvalue()
    starts_s = tasks["scheduled_s"][values.index]
    width_s = max(1, math.ceil((starts_s.max() - starts_s.min()) / _MAX_INTERVALS))
    highest_ms = values.max()
    for from_s, group in values.groupby(starts_s // width_s * width_s):
        start_s = float(str(from_s))
        histogram = Histogram.of(group, highest_ms).hdr
        writer.output_interval_histogram(histogram, start_s, start_s + width_s, _US_A_MS)
    return text.getvalue()
