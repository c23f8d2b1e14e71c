"""Draws a watch's checks: success against the baseline, the alarm level, and p95."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from loadgen.analysis import words
from loadgen.analysis.drift.checks import DriftCheck, Trend
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import AMBER, BLUE, INK, MUTED, RED, SKY, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def trend_charts(trend: Trend) -> list[Chart]:
    checks = list(trend.checks)
    if trend.pin is None or not any(check.cusum is not None for check in checks):
        return []
    timed = any(check.p95_ms is not None for check in checks)
    charts = [_success(checks, trend.pin.sample.rate, trend.fall), _cusum(checks)]
    return [*charts, _p95(checks)] if timed else charts


def _gaps(values: Iterable[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]


def _series(figure: "Figure", checks: list[DriftCheck], values: list[float], label: str) -> "Axes":
    axes, numbers = canvas.plot_area(figure, "Check"), [check.number for check in checks]
    size = 4 if len(checks) < 30 else 2
    axes.plot(numbers, values, "o-", color=BLUE, markersize=size, linewidth=1.2, label=label)
    drifted = [(c.number, v) for c, v in zip(checks, values, strict=True) if c.state == "drift"]
    if drifted:
        axes.plot(*zip(*drifted, strict=True), "s", color=RED, markersize=size + 2, label="drift")
    if voids := [check.number for check in checks if check.state == "void"]:
        axes.plot(voids, [0.03] * len(voids), "x", color=AMBER, markeredgewidth=2, label="void",
                  transform=axes.get_xaxis_transform())  # fmt: skip
    axes.set_xlim(numbers[0] - 1, numbers[-1] + 1)
    canvas.ticks(axes.xaxis, lambda number: f"{number:.0f}", 8, whole=True)
    return axes


def _success(checks: list[DriftCheck], baseline: float, fall: DriftCheck | None) -> Chart:
    numbers = [check.number for check in checks]
    lows, lines = [check.success.low for check in checks], [check.line for check in checks]
    with canvas.drawing(canvas.HALF, 270) as figure:
        axes = _series(figure, checks, _gaps(check.success.rate for check in checks), "success")
        highs = _gaps(check.success.high for check in checks)
        axes.vlines(numbers, _gaps(lows), highs, SKY, linewidth=2, zorder=1, label="95% interval")
        axes.axhline(baseline, color=INK, linewidth=1, label="baseline")
        axes.plot(numbers, _gaps(lines), "--", color=MUTED, linewidth=1, label="alarm line")
        if fall:
            axes.axvline(fall.number - 0.5, color=RED, linestyle=":", linewidth=1.2, label="fall")
        canvas.share_axis(axes, min(v for v in (*lows, *lines, baseline) if v is not None))
        canvas.legend(axes, 4)
        return Chart(
            "Success at each check",
            "A check under the dashed line raises the alarm level, and one above it lowers it. The "
            "line settles as the first checks make up for the baseline's own noise.",
            canvas.svg(figure, f"Success by check; the baseline is {words.percent(baseline)}."),
        )


def _cusum(checks: list[DriftCheck]) -> Chart:
    with canvas.drawing(canvas.HALF, 270) as figure:
        axes = _series(figure, checks, _gaps(check.cusum for check in checks), "alarm level")
        axes.axhline(1, color=RED, linestyle="--", linewidth=1, label="limit")
        axes.set_ylim(-0.12, 1.08)
        canvas.ticks(axes.yaxis, words.limit_percent, 3)
        canvas.legend(axes)
        return Chart(
            "Alarm level",
            "One low check may be chance, so shortfalls are added up. Drift is signalled from when "
            "they reach 100% until they are back at 0%.",
            canvas.svg(figure, "The alarm level by check."),
        )


def _p95(checks: list[DriftCheck]) -> Chart:
    with canvas.drawing(canvas.HALF, 240) as figure:
        axes = _series(figure, checks, _gaps(check.p95_ms for check in checks), "p95")
        axes.set_ylim(0, 1.15 * max(check.p95_ms or 1 for check in checks))
        canvas.ticks(axes.yaxis, words.latency, 4)
        canvas.legend(axes)
        return Chart(
            "Latency",
            "It raises no alarm. A task that timed out is drawn at its deadline, and is a failure.",
            canvas.svg(figure, "The 95th percentile of latency by check."),
        )
