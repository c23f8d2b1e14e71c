"""Draws the parts of a task's time as stacked bars: by load, and for the slowest tasks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from loadgen.analysis import words
from loadgen.analysis.timing.breakdown import LoadStep, TimeBreakdown
from loadgen.analysis.timing.parts import known_parts
from loadgen.analysis.timing.split import TimeSplit
from loadgen.report.charts import axis, canvas, svg
from loadgen.report.charts.canvas import (
    AMBER,
    BLUE,
    INK,
    MUTED,
    RED,
    RULE,
    SAND,
    SKY,
    Chart,
    Drawing,
)
from loadgen.report.charts.plot import RIGHT_MARGIN, Margins, Plot
from loadgen.report.charts.svg import Fill

_OWN_FILLS = {
    "waiting": Fill(AMBER),
    "agent": Fill(RULE, "dots", MUTED),
    "backoff": Fill(SAND, "stripes", RED),
    "guards": Fill("white", "mesh", AMBER),
}
_DEPENDENCY_FILLS = [Fill(BLUE), Fill(SKY), Fill(INK), Fill(SKY, "mesh", BLUE)]
_OTHERS = "other calls"
_MOST_BARS, _ROW, _BAR, _NAME_WIDTH = 10, 34, 0.62, 110


def time_charts(steps: list[LoadStep], breakdown: TimeBreakdown) -> list[Chart]:
    """The charts for which the whole split is known. A part has the same fill in each."""
    if len(steps) > _MOST_BARS:
        steps = [steps[round(place)] for place in np.linspace(0, len(steps) - 1, _MOST_BARS)]
    by_load = [(step.label, step.split) for step in steps]
    ranked = [("slowest 5%", breakdown.slowest), ("the rest", breakdown.rest)]
    by_speed = [(name, split) for name, split in ranked if split and split.waiting is not None]
    sizes: Counter[str] = Counter()
    for _, split in [*by_load, *by_speed]:
        sizes.update({name: round(ms or 0) for name, ms in (split.dependencies or {}).items()})
    named = [name for name, _ in sizes.most_common()]
    if len(named) > len(_DEPENDENCY_FILLS):
        named = named[: len(_DEPENDENCY_FILLS) - 1]
    charts = []
    if len(by_load) > 1:
        caption = (
            "See which part grows as load rises. Each bar is the mean task of a load without "
            "faults, or of a slice of a ramp."
        )
        charts.append(_bars("Time against load", caption, by_load, named))
    if len(by_speed) > 1:
        caption = "See which part sets the slowest tasks apart. Each bar is a mean."
        charts.append(_bars("The slowest tasks beside the rest", caption, by_speed, named))
    return charts


def _bars(
    title: str, caption: str, rows: Sequence[tuple[str, TimeSplit]], named: list[str]
) -> Chart:
    """`named` are the dependencies that have a fill of their own."""
    layers = _layers([split for _, split in rows], named)
    totals_s = [(split.total or 0) / 1000 for _, split in rows]
    top = canvas.LEGEND_ROW + 10
    drawing = Drawing(canvas.HALF, top + _ROW * len(rows) + 46, legend_rows=1)
    end_s = 1.22 * max(*totals_s, 0.001)
    x = axis.linear(0, end_s, axis.seconds, 4, title="Mean time of a task")
    y = axis.rows([name for name, _ in rows])
    plot = Plot(drawing, x, y, Margins(92, top, RIGHT_MARGIN), _ROW * len(rows), "x")
    left_s = [0.0] * len(rows)
    for label, fill, widths_s in layers:
        for row, width_s in enumerate(widths_s):
            edges = row - _BAR / 2, row + _BAR / 2
            plot.box((left_s[row], left_s[row] + width_s), edges, fill, label)
            left_s[row] += width_s
    for row, total_s in enumerate(totals_s):
        plot.text((total_s, row), f"\N{NO-BREAK SPACE}{words.duration(total_s)}")
    label = "; ".join(f"{name}: {_largest(split)}" for name, split in rows)
    return Chart(title, caption, drawing.inline(f"{title}. {label}."))


def _layers(splits: list[TimeSplit], named: list[str]) -> list[tuple[str, Fill, list[float]]]:
    """The label, the fill and the seconds in each bar of every part that took any time."""
    layers = [
        ("own work" if key == "agent" else key, fill, [getattr(split, key) for split in splits])
        for key, fill in _OWN_FILLS.items()
    ]
    calls = [split.dependencies or {} for split in splits]
    for name, fill in zip(named, _DEPENDENCY_FILLS, strict=False):
        label = svg.shortened(name, _NAME_WIDTH)
        layers.append((label, fill, [each.get(name, 0) for each in calls]))
    others_ms = [sum(ms or 0 for name, ms in each.items() if name not in named) for each in calls]
    layers.append((_OTHERS, _DEPENDENCY_FILLS[-1], others_ms))
    return [
        (label, fill, [(ms or 0) / 1000 for ms in parts_ms])
        for label, fill, parts_ms in layers
        if any(parts_ms)
    ]


def _largest(split: TimeSplit) -> str:
    parts = known_parts(split)
    part = max(parts, key=parts.__getitem__)
    return f"{words.latency(split.total)}, of which {words.latency(parts[part])} is {part.label}"
