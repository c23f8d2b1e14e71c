"""Draws success and p95 against load, from the stages that differ in nothing but their load."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.figures import Figures, Scope
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.summary import Summary
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEIGHT = 290
_RAMP_SLICES, _SLICE_TASKS = 10, 30
_MOST_POINTS = 200
_MARKERS: dict[str, dict[str, Any]] = {
    "measured": {"marker": "o", "color": BLUE},
    "passed": {"marker": "o", "color": BLUE},
    "failed": {"marker": "X", "color": RED, "markersize": 8, "markeredgewidth": 0},
    "not proven": {"marker": "o", "color": MUTED, "markerfacecolor": "white"},
    "generator lagged": {"marker": "s", "color": MUTED, "markerfacecolor": "white"},
}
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
    with canvas.drawing(canvas.HALF, _HEIGHT) as figure:
        axes = canvas.plot_area(figure, _unit(open_model))
        axes.vlines([point.load for point in points], lows, highs, MUTED, linewidth=1)
        _plot(axes, points, [rate.rate or 0 for rate in rates])
        if wanted is not None:
            _limit(axes, wanted, f"SLO {words.limit_percent(wanted)}")
        canvas.share_axis(axes, min(*lows, wanted or 1))
        _finish(axes, capacity, points, open_model)
        caption = (
            "See at what load success falls away. Each point is a stage without faults, or a slice "
            "of a ramp, with its 95% interval."
        )
        if capacity:
            caption += " A load can fail on any objective, or on a growing backlog."
        return Chart(
            "Success against load",
            caption,
            canvas.svg(figure, _label("Success", points, [words.percent(r.rate) for r in rates])),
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
    with canvas.drawing(canvas.HALF, _HEIGHT) as figure:
        axes = canvas.plot_area(figure, _unit(open_model))
        _plot(axes, timed, values_s)
        late = [place for place, text in enumerate(value_labels) if text.startswith(">")]
        if late:
            above_s = [values_s[place] + 0.06 * top_s for place in late]
            loads = [timed[place].load for place in late]
            axes.plot(loads, above_s, "^", color=INK, markersize=5, label="past the deadline")
        for limit_s in limits_s:
            _limit(axes, limit_s, f"SLO {words.duration(limit_s)}")
        axes.set_ylim(0, top_s)
        canvas.ticks(axes.yaxis, canvas.seconds)
        _finish(axes, capacity, points, open_model)
        caption = (
            "See where latency turns upward: a queue is forming. Errors are left out, so read it "
            "beside success."
        )
        if late:
            caption += " A point under a triangle is the deadline; the true p95 is higher."
        return Chart(
            "p95 latency against load",
            caption,
            canvas.svg(figure, _label("p95 latency", timed, value_labels)),
        )


def _unit(open_model: bool) -> str:
    return "Offered load, tasks a second" if open_model else "Users (closed model)"


def _label(what: str, points: list[Point], value_labels: list[str]) -> str:
    ends = [f"{value_labels[end]} at {words.number(points[end].load)}" for end in (0, -1)]
    return f"{what} against load, from {ends[0]} to {ends[1]}."


def _plot(axes: "Axes", points: list[Point], values: list[float]) -> None:
    # One load met twice, as before and after a spike, has two answers, and so no curve.
    if len({point.asked for point in points}) == len(points):
        axes.plot([point.load for point in points], values, color=BLUE, linewidth=1.2, alpha=0.5)
    for kind, marker in _MARKERS.items():
        own = [(p.load, value) for p, value in zip(points, values, strict=True) if p.kind == kind]
        if own:
            axes.plot(*zip(*own, strict=True), linestyle="none", label=kind, zorder=3, **marker)


def _limit(axes: "Axes", value: float, label: str) -> None:
    axes.axhline(value, color=RED, linestyle=(0, (5, 3)), linewidth=1.2, label=label)


def _finish(axes: "Axes", capacity: Capacity | None, points: list[Point], open_model: bool) -> None:
    if capacity and capacity.rate and capacity.passed and (capacity.unit != "users") == open_model:
        load = capacity.rate if open_model else capacity.passed
        prefix = "capacity ≥" if capacity.failed is None else "capacity"
        label = f"{prefix} {words.number(load)}"
        axes.axvline(load, color=INK, linestyle=":", linewidth=1.4, label=label)
    axes.set_xlim(0, 1.06 * points[-1].load)
    canvas.ticks(axes.xaxis, words.number, 6, whole=not open_model)
    canvas.legend(axes)
