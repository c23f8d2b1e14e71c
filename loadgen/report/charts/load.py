"""Draws success and p95 against load, from the stages that differ in nothing but their load."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Figures, Scope
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.summary import Summary
from loadgen.report.charts import axis, canvas
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, Chart, Drawing
from loadgen.report.charts.plot import Plot, usual_plot
from loadgen.report.charts.svg import DASHED, DOTTED, Marker, Pen

_HEIGHT = 290
_RAMP_SLICES, _SLICE_TASKS = 10, 30
_MOST_POINTS = 200
_MARKERS = {
    "measured": Marker("circle", BLUE),
    "passed": Marker("circle", BLUE),
    "failed": Marker("cross", RED, 7),
    "not proven": Marker("circle", MUTED, inside="white"),
    "generator lagged": Marker("square", MUTED, inside="white"),
}
_CURVE, _LIMIT = Pen("#8eaecd", 1.2), Pen(RED, 1.2, DASHED)
_RESULTS = {"pass": "passed", "fail": "failed", "inconclusive": "not proven"}


class Point(NamedTuple):
    load: float
    asked: float  # the load in the profile, which chance does not blur
    figures: Figures
    kind: str  # a key of _MARKERS


def load_charts(evidence: Evidence, summary: Summary) -> list[Chart]:
    """Charts of success and p95 against load: a pair for rates, and a pair for users."""
    charts = []
    for open_model in (True, False):
        points = load_points(evidence, summary, open_model)
        if len({point.asked for point in points}) > 1:
            charts.append(_success(evidence, summary.capacity, points, open_model))
            if any(point.figures.latency_ms.count for point in points):
                charts.append(_p95(evidence, summary.capacity, points, open_model))
    return charts


def load_points(evidence: Evidence, summary: Summary, open_model: bool) -> list[Point]:
    steps = {step.stage: step for step in summary.capacity.steps} if summary.capacity else {}
    points: list[Point] = []
    for stage, figures in zip(evidence.run.stages, summary.stages, strict=True):
        spec = stage.spec
        wanted = stage.purpose == "search" or (spec.role == "load" and not spec.faults)
        if not (wanted and bool(spec.rate) == open_model and figures.tasks.scheduled):
            continue
        kind = _RESULTS[steps[spec.name].result] if spec.name in steps else "measured"
        kind = "generator lagged" if evidence.shortfalls(stage) else kind
        if spec.load[0] != spec.load[1]:
            points += _slices(stage, evidence.of(stage), kind)
        else:
            load = figures.offered_rate if open_model else None
            points.append(Point(load or spec.load[0], spec.load[0], figures, kind))
    return sorted(points, key=lambda point: point.load)[:: len(points) // _MOST_POINTS + 1]


def _slices(stage: StageRun, scope: Scope, kind: str) -> Iterator[Point]:
    """A point for each slice of a ramp, whose mean would hide the load at which it broke."""
    count = min(max(len(scope.tasks) // _SLICE_TASKS, 1), _RAMP_SLICES)
    first, last = stage.spec.load
    for from_s, to_s in pairwise(np.linspace(stage.start_s, stage.end_s, count + 1)):
        part = scope.narrowed(scope.tasks["scheduled_s"].between(from_s, to_s, "left"), False)
        if len(part.tasks):
            done = ((from_s + to_s) / 2 - stage.start_s) / (stage.spec.duration or 1)
            asked = first + (last - first) * done
            load = len(part.tasks) / (to_s - from_s) if stage.spec.rate else asked
            yield Point(load, asked, part.figures, kind)


def _success(
    evidence: Evidence, capacity: Capacity | None, points: list[Point], open_model: bool
) -> Chart:
    rates = [point.figures.success for point in points]
    lows, highs = [rate.low or 0 for rate in rates], [rate.high or 0 for rate in rates]
    wanted = evidence.slo.success if evidence.slo else None
    plot = _load_plot(points, capacity, open_model, axis.shares(min(*lows, wanted or 1)))
    plot.intervals([point.load for point in points], lows, highs, Pen(MUTED))
    _draw_points(plot, points, [rate.rate or 0 for rate in rates])
    if wanted is not None:
        plot.horizontal([wanted], _LIMIT, f"SLO {words.limit_percent(wanted)}")
    caption = (
        "See at what load success falls away. Each point is a stage without faults, or a slice "
        "of a ramp, with its 95% interval."
    )
    if capacity:
        caption += " A load can fail on any objective, or on a growing backlog."
    return Chart(
        "Success against load",
        caption,
        plot.drawing.inline(_label("Success", points, [words.percent(r.rate) for r in rates])),
    )


def _p95(
    evidence: Evidence, capacity: Capacity | None, points: list[Point], open_model: bool
) -> Chart:
    timed = [point for point in points if point.figures.latency_ms.count]
    values_s = [(point.figures.latency_ms.p95 or 0) / 1000 for point in timed]
    value_labels = [words.latency(p.figures.latency_ms.p95, p.figures.deadline_ms) for p in timed]
    limits = evidence.slo.percentiles() if evidence.slo else []
    limits_s = [limit_s for key, _, limit_s in limits if key == "p95"]
    top_s = 1.15 * max([*values_s, *limits_s, 0.001])
    plot = _load_plot(points, capacity, open_model, axis.linear(0, top_s, axis.seconds))
    _draw_points(plot, timed, values_s)
    late = [place for place, text in enumerate(value_labels) if text.startswith(">")]
    above_s = [values_s[place] + 0.06 * top_s for place in late]
    loads = [timed[place].load for place in late]
    plot.points(loads, above_s, Marker("triangle", INK, 5), "past the deadline")
    for limit_s in limits_s:
        plot.horizontal([limit_s], _LIMIT, f"SLO {words.duration(limit_s)}")
    caption = (
        "See where latency turns upward: a queue is forming. Errors are left out, so read it "
        "beside success."
    )
    if late:
        caption += " A point under a triangle is the deadline; the true p95 is higher."
    return Chart(
        "p95 latency against load",
        caption,
        plot.drawing.inline(_label("p95 latency", timed, value_labels)),
    )


def _load_plot(points: list[Point], capacity: Capacity | None, open_model: bool, y: Axis) -> Plot:
    """A plot against load, with the capacity marked if it is in the same unit."""
    loads, label = [], None
    if capacity and capacity.rate and capacity.passed and (capacity.unit != "users") == open_model:
        loads.append(capacity.rate if open_model else capacity.passed)
        prefix = "capacity ≥" if capacity.failed is None else "capacity"
        label = f"{prefix} {words.number(loads[0])}"
    title = "Offered load, tasks a second" if open_model else "Users (closed model)"
    end = 1.06 * max([points[-1].load, *loads])
    x = axis.linear(0, end, words.number, 6, not open_model, title)
    plot = usual_plot(Drawing(canvas.HALF, _HEIGHT), x, y)
    plot.vertical(loads, Pen(INK, 1.4, DOTTED), label)
    return plot


def _label(what: str, points: list[Point], value_labels: list[str]) -> str:
    ends = [f"{value_labels[end]} at {words.number(points[end].load)}" for end in (0, -1)]
    return f"{what} against load, from {ends[0]} to {ends[1]}."


def _draw_points(plot: Plot, points: list[Point], values: list[float]) -> None:
    loads = [point.load for point in points]
    # One load met twice, as before and after a spike, has two answers, and so no curve.
    if len({point.asked for point in points}) == len(points):
        plot.line(loads, values, _CURVE)
    for kind, marker in _MARKERS.items():
        own = [v if point.kind == kind else None for point, v in zip(points, values, strict=True)]
        plot.points(loads, own, marker, kind)
