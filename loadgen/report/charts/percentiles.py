"""Draws the HDR percentile curve, whose axis gives each further nine the same room."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.latency import Histogram, latencies_ms
from loadgen.analysis.summary import Summary
from loadgen.report.charts import axis, canvas
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, Chart, Drawing
from loadgen.report.charts.plot import usual_plot
from loadgen.report.charts.svg import DASHED, DOTTED, Marker, Pen

if TYPE_CHECKING:
    import pandas as pd

_FEWEST, _POINTS = 10, 160
_TICKS = (0, 0.5, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.99999)
_CROWDED = 4.5  # on an axis of more nines than this, the 50 and the 95 touch their neighbours
_FAR = 4  # an objective this many times the slowest task would flatten the curve


class _Curve(NamedTuple):
    nines: list[float]
    values_s: list[float]


def percentile_chart(evidence: Evidence, summary: Summary) -> Chart | None:
    loaded_ms = latencies_ms(evidence.load.tasks)
    if len(loaded_ms) < _FEWEST:
        return None
    alone_ms = latencies_ms(evidence.where(lambda stage: stage.spec.role == "baseline").tasks)
    end = math.log10(max(len(loaded_ms), len(alone_ms)))
    loaded = _curve(loaded_ms)
    alone = _curve(alone_ms) if len(alone_ms) >= _FEWEST else None
    top_s = max(curve.values_s[-1] for curve in (loaded, alone) if curve)
    objectives = evidence.slo.latency_percentiles() if evidence.slo else []
    limits = [
        (_nines(share), limit_s)
        for _, share, limit_s in objectives
        if _nines(share) <= end and limit_s <= _FAR * top_s
    ]
    limits_s = [limit_s for _, limit_s in limits]
    drawing = Drawing(canvas.HALF, 290)
    x = _percentile_axis(end, len(loaded_ms) >= len(alone_ms))
    plot = usual_plot(drawing, x, axis.linear(0, 1.1 * max(top_s, 0.001, *limits_s), axis.seconds))
    plot.line(*loaded, Pen(BLUE, 1.8), label="under load")
    if alone:
        plot.line(*alone, Pen(MUTED, 1.2, DASHED), label="unloaded")
    plot.points([at for at, _ in limits], limits_s, Marker("diamond", RED, 8), "SLO")
    if summary.deadline_ms is not None:
        plot.horizontal([summary.deadline_ms / 1000], Pen(INK, 1.2, DOTTED), "deadline")
    p50, p99 = (
        words.latency(value, summary.deadline_ms)
        for value in (summary.latency_ms.p50, summary.latency_ms.p99)
    )
    caption = "See how long the slowest tasks take: the right-hand end rests on very few of them."
    if limits:
        caption += " The curve should pass under each diamond."
    if summary.deadline_ms:
        caption += " Where it lies on the deadline, tasks timed out."
    return Chart(
        "Latency by percentile",
        caption,
        drawing.inline(f"Task latency by percentile: p50 is {p50} and p99 is {p99}."),
    )


def _nines(share: float) -> float:
    return -math.log10(1 - share)


def _percentile_axis(end: float, ends_at_max: bool) -> Axis:
    marks = {_nines(share): f"{share * 100:g}" for share in _TICKS}
    marks = {at: name for at, name in marks.items() if at <= 0.88 * end}
    if end > _CROWDED:
        del marks[_nines(0.5)], marks[_nines(0.95)]
    if ends_at_max:
        marks[end] = "max"
    return Axis(0, end * 1.02, list(marks.items()), "Percentile")


def _curve(values_ms: "pd.Series[float]") -> _Curve:
    """The points of one curve, up to the slowest task."""
    nines = np.linspace(0, math.log10(len(values_ms)), _POINTS)
    shares = [*(1 - 10 ** -nines[:-1]), 1.0]
    return _Curve(nines.tolist(), [ms / 1000 for ms in Histogram.of(values_ms).at(shares)])
