"""Draws the HDR percentile curve, whose axis gives each further nine the same room."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.latency import Histogram, latencies_ms
from loadgen.analysis.summary import Summary
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, Chart

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FEWEST, _POINTS = 10, 160
_TICKS = (0, 0.5, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.99999)
_CROWDED = 4.5  # on an axis of more nines than this, the 50 and the 95 touch their neighbours
_FAR = 4  # an objective this many times the slowest task would flatten the curve


def percentile_chart(evidence: Evidence, summary: Summary) -> Chart | None:
    loaded_ms = latencies_ms(evidence.load.tasks)
    if len(loaded_ms) < _FEWEST:
        return None
    alone_ms = latencies_ms(evidence.where(lambda stage: stage.spec.role == "baseline").tasks)
    end = math.log10(max(len(loaded_ms), len(alone_ms)))
    with canvas.drawing(canvas.HALF, 290) as figure:
        axes = canvas.plot_area(figure, "Percentile")
        top_s = _curve(axes, loaded_ms, color=BLUE, label="under load", zorder=3)
        if len(alone_ms) >= _FEWEST:
            alone_s = _curve(axes, alone_ms, color=MUTED, label="unloaded", ls="--", linewidth=1.2)
            top_s = max(top_s, alone_s)
        objectives = evidence.slo.latency_percentiles() if evidence.slo else []
        limits = [
            (_nines(share), limit_s)
            for _, share, limit_s in objectives
            if _nines(share) <= end and limit_s <= _FAR * top_s
        ]
        if limits:
            axes.plot(*zip(*limits, strict=True), "D", color=RED, label="SLO", zorder=4)
        if summary.deadline_ms is not None:
            axes.axhline(summary.deadline_ms / 1000, color=INK, ls=":", lw=1.2, label="deadline")
        marks = {_nines(share): f"{share * 100:g}" for share in _TICKS}
        marks = {at: name for at, name in marks.items() if at <= 0.88 * end}
        if end > _CROWDED:
            del marks[_nines(0.5)], marks[_nines(0.95)]
        if len(loaded_ms) >= len(alone_ms):
            marks[end] = "max"
        axes.set_xticks(list(marks), list(marks.values()))
        axes.set_xlim(0, end * 1.02)
        axes.set_ylim(0, 1.1 * max([top_s, 0.001, *(limit_s for _, limit_s in limits)]))
        canvas.ticks(axes.yaxis, canvas.seconds)
        canvas.legend(axes, 4)
        p50, p99 = (
            words.latency(value, summary.deadline_ms)
            for value in (summary.latency_ms.p50, summary.latency_ms.p99)
        )
        caption = (
            "See how long the slowest tasks take: the right-hand end rests on very few of them."
        )
        if limits:
            caption += " The curve should pass under each diamond."
        if summary.deadline_ms:
            caption += " Where it lies on the deadline, tasks timed out."
        return Chart(
            "Latency by percentile",
            caption,
            canvas.svg(figure, f"Task latency by percentile: p50 is {p50} and p99 is {p99}."),
        )


def _nines(share: float) -> float:
    return -math.log10(1 - share)


def _curve(axes: "Axes", values_ms: "pd.Series[float]", **style: Any) -> float:
    """Draws one curve, up to the slowest task, and returns that task's seconds."""
    nines = np.linspace(0, math.log10(len(values_ms)), _POINTS)
    shares = [*(1 - 10 ** -nines[:-1]), 1.0]
    values_s = np.array(Histogram.of(values_ms).at(shares)) / 1000
    axes.plot(nines, values_s, **style)
    return float(values_s[-1])
