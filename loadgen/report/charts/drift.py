"""Draws a watch's checks: success against the baseline, the alarm level, and p95."""

from loadgen.analysis import words
from loadgen.analysis.drift.checks import DriftCheck, Trend
from loadgen.report.charts import axis, canvas
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import AMBER, BLUE, INK, MUTED, RED, SKY, Chart, Drawing
from loadgen.report.charts.plot import Plot, usual_plot
from loadgen.report.charts.svg import DASHED, DOTTED, Marker, Pen


def trend_charts(trend: Trend) -> list[Chart]:
    checks = list(trend.checks)
    if trend.pin is None or not any(check.cusum is not None for check in checks):
        return []
    timed = any(check.p95_ms is not None for check in checks)
    charts = [_success(checks, trend.pin.sample.rate, trend.fall), _cusum(checks)]
    return [*charts, _p95(checks)] if timed else charts


def _plot(checks: list[DriftCheck], y: Axis, height: int = 270) -> Plot:
    first, last = checks[0].number - 1, checks[-1].number + 1
    x = axis.linear(first, last, lambda number: f"{number:.0f}", 8, whole=True, title="Check")
    return usual_plot(Drawing(canvas.HALF, height), x, y)


def _series(plot: Plot, checks: list[DriftCheck], values: list[float | None], label: str) -> None:
    numbers, size = [check.number for check in checks], 4 if len(checks) < 30 else 2
    plot.line(numbers, values, Pen(BLUE, 1.2), Marker("circle", BLUE, size), label)
    drifted = [v if c.state == "drift" else None for c, v in zip(checks, values, strict=True)]
    plot.points(numbers, drifted, Marker("square", RED, size + 2), "drift")
    voids = [check.number for check in checks if check.state == "void"]
    floor = plot.y.start + 0.03 * (plot.y.end - plot.y.start)
    plot.points(voids, [floor] * len(voids), Marker("cross", AMBER, 7), "void")


def _success(checks: list[DriftCheck], baseline: float, fall: DriftCheck | None) -> Chart:
    numbers = [check.number for check in checks]
    lows, lines = [check.success.low for check in checks], [check.line for check in checks]
    plot = _plot(checks, axis.shares(min(v for v in (*lows, *lines, baseline) if v is not None)))
    highs = [check.success.high for check in checks]
    plot.intervals(numbers, lows, highs, Pen(SKY, 2), "95% interval")
    _series(plot, checks, [check.success.rate for check in checks], "success")
    plot.horizontal([baseline], Pen(INK), "baseline")
    plot.line(numbers, lines, Pen(MUTED, 1, DASHED), label="alarm line")
    if fall:
        plot.vertical([fall.number - 0.5], Pen(RED, 1.2, DOTTED), "fall")
    return Chart(
        "Success at each check",
        "A check under the dashed line raises the alarm level, and one above it lowers it. The "
        "line settles as the first checks make up for the baseline's own noise.",
        plot.drawing.inline(f"Success by check; the baseline is {words.percent(baseline)}."),
    )


def _cusum(checks: list[DriftCheck]) -> Chart:
    levels = [check.cusum for check in checks]
    top = 1.08 * max(1, *(level or 0 for level in levels))
    plot = _plot(checks, axis.linear(-0.12, top, words.limit_percent, 3))
    _series(plot, checks, levels, "alarm level")
    plot.horizontal([1], Pen(RED, 1, DASHED), "limit")
    return Chart(
        "Alarm level",
        "One low check may be chance, so shortfalls are added up. Drift is signalled from when "
        "they reach 100% until they are back at 0%.",
        plot.drawing.inline("The alarm level by check."),
    )


def _p95(checks: list[DriftCheck]) -> Chart:
    top_ms = 1.15 * max(check.p95_ms or 1 for check in checks)
    plot = _plot(checks, axis.linear(0, top_ms, words.latency, 4), 240)
    _series(plot, checks, [check.p95_ms for check in checks], "p95")
    return Chart(
        "Latency",
        "It raises no alarm. A task that timed out is drawn at its deadline, and is a failure.",
        plot.drawing.inline("The 95th percentile of latency by check."),
    )
