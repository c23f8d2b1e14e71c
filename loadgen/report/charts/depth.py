"""Draws success against the number of turns, beside the product of the steps' rates."""

from loadgen.analysis import words
from loadgen.analysis.metrics.ladder import DepthPoint
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import BLUE, MUTED, Chart


def depth_chart(points: list[DepthPoint]) -> Chart | None:
    if len(points) < 2:
        return None
    turns, products = [point.turns for point in points], [point.product for point in points]
    lows = [point.success.low or 0 for point in points]
    highs = [point.success.high or 0 for point in points]
    rates = [point.success.rate or 0 for point in points]
    with canvas.drawing(canvas.HALF, 270) as figure:
        axes = canvas.plot_area(figure, "Turns in the task")
        axes.vlines(turns, lows, highs, BLUE, linewidth=1)
        axes.plot(turns, rates, "o-", color=BLUE, markersize=5, label="measured", zorder=3)
        axes.plot(turns, products, "s--", color=MUTED, markerfacecolor="none", markersize=9,
                  linewidth=1, label="product of step rates")  # fmt: skip
        canvas.share_axis(axes, min(*lows, *products))
        canvas.ticks(axes.xaxis, words.number, 6, whole=True)
        canvas.legend(axes)
        ends = [f"{words.percent(rates[end])} at {turns[end]}" for end in (0, -1)]
        return Chart(
            "Success against depth",
            "See how small failure rates compound over turns. Where the measured point is under "
            "its square, tasks fail in ways that no single turn shows, such as a duplicate write.",
            canvas.svg(figure, f"Success by number of turns, from {ends[0]} to {ends[1]}."),
        )
