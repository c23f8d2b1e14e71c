"""Draws the ladder: a bar for each rung, with what was lost split by outcome."""

from typing import TYPE_CHECKING, Any

from loadgen.analysis import words
from loadgen.analysis.metrics.ladder import Rung
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import AMBER, INK, MUTED, RED, RULE, SAND, SKY, Chart
from loadgen.report.headline import RUNGS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FILLS: dict[str, dict[str, Any]] = {
    "succeeded": {"facecolor": SKY},
    "wrong": {"facecolor": RED},
    "errored": {"facecolor": AMBER},
    "timed_out": {"facecolor": SAND, "hatch": "////", "edgecolor": INK},
    "looped": {"facecolor": INK},
    "dropped": {"facecolor": "white", "hatch": "xxxx", "edgecolor": MUTED},
    "interrupted": {"facecolor": RULE, "hatch": "...", "edgecolor": MUTED},
}
_ROW, _BAR = 78, 0.3


def ladder_chart(rungs: list[Rung]) -> Chart | None:
    if len(rungs) < 2 or not any(rung.tasks for rung in rungs):
        return None
    with canvas.drawing(canvas.HALF, _ROW * len(rungs) + 68) as figure:
        axes = canvas.panel(figure, 12, 42, 20, _ROW * len(rungs))
        axes.set(xlim=(0, 1), ylim=(len(rungs) - 0.05, -0.05), yticks=[])
        canvas.ticks(axes.xaxis, words.limit_percent)
        named: set[str] = set()
        for row, rung in enumerate(rungs):
            axes.text(0, row + 0.16, _name(rung))
            axes.text(1, row + 0.16, words.percent(rung.rate), ha="right", weight="bold")
            _bar(axes, row + 0.4, rung, named)
            if rung.change:
                color = INK if rung.change.effect in ("lower", "higher") else MUTED
                text = rung.change.finding
                text = f"Same rows: {text}" if rung.change.rows else text.capitalize()
                axes.text(0, row + 0.8, text, color=color)
        canvas.legend(axes, 4)
        label = "; ".join(f"{_name(rung)}: {words.percent(rung.rate)}" for rung in rungs)
        caption = "Each bar covers all of its tasks. Whiskers are 95% intervals."
        if any(rung.change for rung in rungs):
            caption += " The line under a bar compares it with the bar above, on the same rows."
        if rungs[0].tasks is None:
            caption += " The outlined bar is a claim, not a measurement."
        return Chart("The ladder", caption, canvas.svg(figure, f"Success rate by rung. {label}."))


def _name(rung: Rung) -> str:
    name = RUNGS[rung.rung].capitalize()
    return f"{name}, as claimed" if rung.tasks is None else name


def _bar(axes: "Axes", y: float, rung: Rung, named: set[str]) -> None:
    if rung.tasks is None:
        axes.barh(y, rung.rate, _BAR, fill=False, edgecolor=MUTED, linestyle="--", clip_on=False)
        return
    left = 0.0
    for outcome, fill in _FILLS.items():
        if share := getattr(rung.tasks, outcome) / rung.tasks.scheduled:
            label = None if outcome in named else outcome.replace("_", " ")
            axes.barh(y, share, _BAR, left, linewidth=0, label=label, **fill)
            named.add(outcome)
            left += share
    # Under the bar, where no dark fill can hide it.
    ends: Any = [rung.low, rung.high]
    axes.plot(ends, [y + 0.22] * 2, "|-", color=INK, linewidth=1, markersize=5, clip_on=False)
