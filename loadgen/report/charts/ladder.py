"""Draws the ladder: a bar for each rung, with what was lost split by outcome."""

from loadgen.analysis import words
from loadgen.analysis.metrics.ladder import Rung
from loadgen.report.charts import axis, canvas
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import AMBER, INK, MUTED, RED, RULE, SAND, SKY, Chart, Drawing
from loadgen.report.charts.plot import Margins, Plot
from loadgen.report.charts.svg import DASHED, Fill, Marker, Pen
from loadgen.report.headline import RUNGS

_FILLS = {
    "succeeded": Fill(SKY),
    "wrong": Fill(RED),
    "errored": Fill(AMBER),
    "timed_out": Fill(SAND, "stripes", INK),
    "looped": Fill(INK),
    "dropped": Fill("white", "mesh", MUTED),
    "interrupted": Fill(RULE, "dots", MUTED),
}
_ROW, _BAR = 78, 0.3


def ladder_chart(rungs: list[Rung]) -> Chart | None:
    if len(rungs) < 2 or not any(rung.tasks for rung in rungs):
        return None
    drawing = Drawing(canvas.HALF, _ROW * len(rungs) + 68)
    x, y = axis.linear(0, 1, words.limit_percent), Axis(len(rungs) - 0.05, -0.05)
    plot = Plot(drawing, x, y, Margins(12, 42, 20), _ROW * len(rungs))
    for row, rung in enumerate(rungs):
        plot.text((0, row + 0.11), _name(rung))
        plot.text((1, row + 0.11), words.percent(rung.rate), anchor="end", bold=True)
        _bar(plot, row + 0.4, rung)
        if rung.change:
            colour = INK if rung.change.effect in ("lower", "higher") else MUTED
            text = rung.change.finding
            text = f"Same rows: {text}" if rung.change.rows else text.capitalize()
            plot.text((0, row + 0.76), text, colour)
    label = "; ".join(f"{_name(rung)}: {words.percent(rung.rate)}" for rung in rungs)
    caption = "Each bar covers all of its tasks. Whiskers are 95% intervals."
    if any(rung.change for rung in rungs):
        caption += " The line under a bar compares it with the bar above, on the same rows."
    if rungs[0].tasks is None:
        caption += " The outlined bar is a claim, not a measurement."
    return Chart("The ladder", caption, drawing.inline(f"Success rate by rung. {label}."))


def _name(rung: Rung) -> str:
    name = RUNGS[rung.rung].capitalize()
    return f"{name}, as claimed" if rung.tasks is None else name


def _bar(plot: Plot, y: float, rung: Rung) -> None:
    edges = y - _BAR / 2, y + _BAR / 2
    if rung.tasks is None:
        plot.box((0, rung.rate or 0), edges, Fill("none", outline=Pen(MUTED, 1, DASHED)))
        return
    left = 0.0
    for outcome, fill in _FILLS.items():
        if share := getattr(rung.tasks, outcome) / rung.tasks.scheduled:
            plot.box((left, left + share), edges, fill, outcome.replace("_", " "))
            left += share
    # Under the bar, where no dark fill can hide it.
    plot.line([rung.low, rung.high], [y + 0.22] * 2, Pen(INK), Marker("bar", INK, 5))
