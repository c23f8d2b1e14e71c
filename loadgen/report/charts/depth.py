"""Draws success against the number of turns, beside the product of the steps' rates."""

from loadgen.analysis import words
from loadgen.analysis.metrics.ladder import DepthPoint
from loadgen.report.charts import axis, canvas
from loadgen.report.charts.canvas import BLUE, MUTED, Chart, Drawing
from loadgen.report.charts.plot import usual_plot
from loadgen.report.charts.svg import DASHED, Marker, Pen


def depth_chart(points: list[DepthPoint]) -> Chart | None:
    if len(points) < 2:
        return None
    turns, products = [point.turns for point in points], [point.product for point in points]
    lows = [point.success.low or 0 for point in points]
    highs = [point.success.high or 0 for point in points]
    rates = [point.success.rate or 0 for point in points]
    drawing = Drawing(canvas.HALF, 270)
    y = axis.shares(min(*lows, *products))
    plot = usual_plot(drawing, axis.counts(turns, "Turns in the task"), y)
    plot.intervals(turns, lows, highs, Pen(BLUE))
    plot.line(turns, rates, Pen(BLUE, 1.8), Marker("circle", BLUE, 5), "measured")
    square = Marker("square", MUTED, 9, "none")
    plot.line(turns, products, Pen(MUTED, 1, DASHED), square, "product of step rates")
    ends = [f"{words.percent(rates[end])} at {turns[end]}" for end in (0, -1)]
    return Chart(
        "Success against depth",
        "See how small failure rates compound over turns. Where the measured point is under "
        "its square, tasks fail in ways that no single turn shows, such as a duplicate write.",
        drawing.inline(f"Success by number of turns, from {ends[0]} to {ends[1]}."),
    )
