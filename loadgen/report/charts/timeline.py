"""Draws load, goodput and each dependency's attempts over time, with faults and storms shaded."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.resilience.triggers import find_triggers
from loadgen.records import Outcome
from loadgen.report.charts import axis, canvas, svg
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import (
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
from loadgen.report.charts.plot import Margins, Plot, label_room
from loadgen.report.charts.svg import DOTTED, Fill, Pen

_Span = tuple[float, float]
_Floats = NDArray[np.float64]
_LEFT, _RIGHT, _TOP, _STRIP, _PANEL, _GAP = 46, 18, 26, 22, 96, 28
_STRIP_FONT, _NAME_ROOM, _HEADING_WIDTH = 11, 36, 500
_MOST_WINDOWS, _WINDOW_TASKS = 200, 10
_FEWEST_TASKS = 20
_MOST_DEPENDENCIES = 4
_MOST_SPANS = 300
_CLOSE_UP = 1 / 3  # an episode that takes less of the run than this is too small to read in it
_FAULT, _STORM = "fault injected", "retry storm"


class _Looks(NamedTuple):
    line: Pen
    line_label: str | None
    pale: Fill
    pale_label: str
    dark: Fill
    dark_label: str


_TASKS = _Looks(Pen(BLUE), "offered load", Fill(SKY), "goodput", Fill("#cf6f5f"), "failed")
_CALLS = _Looks(Pen(MUTED), None, Fill("#cdd3da"), "first attempts", Fill("#7a74a8"), "retries")


class _Panel(NamedTuple):
    """What one panel shows. Each rate has a value for each window."""

    heading: str
    looks: _Looks
    line: _Floats
    whole: _Floats  # the top of the area
    part: _Floats  # the top of its pale part
    faults: list[_Span]
    storms: list[_Span]

    @property
    def axis(self) -> Axis:
        most = float(max(self.whole.max(), self.line.max()))
        return axis.linear(0, 1.15 * (most or 1), words.number, 4)


def timeline_chart(evidence: Evidence) -> Chart | None:
    stages = _reached(evidence)
    if not stages or len(evidence.whole.tasks) < _FEWEST_TASKS:
        return None
    hint = "See where goodput (successful tasks) falls away from the offered load."
    if len(evidence.whole.calls):
        hint += " Then see whether retries pile up on a dependency."
    hint += " Stages are numbered as in the table below."
    span = stages[0].start_s, max(stages[-1].end_s, float(evidence.whole.tasks["ended_s"].max()))
    return _chart(evidence, span, "The run from start to end", hint)


def close_up_chart(evidence: Evidence) -> Chart | None:
    """The worst storm, with its stage and a little of what lies on each side."""
    stages = _reached(evidence)
    if not evidence.storms or not stages:
        return None
    storm = max(evidence.storms, key=lambda storm: (bool(storm.self_sustaining), storm.attempts))
    during = [s for s in stages if s.end_s > storm.start_s and s.start_s < storm.end_s]
    if not during:
        return None
    margin_s = (during[-1].end_s - during[0].start_s) / 8
    from_s = max(during[0].start_s - margin_s, stages[0].start_s)
    to_s = min(during[-1].end_s + margin_s, stages[-1].end_s)
    if to_s - from_s > _CLOSE_UP * (stages[-1].end_s - stages[0].start_s):
        return None
    return _chart(
        evidence,
        (from_s, to_s),
        "The worst storm, close up",
        "See whether attempts come back down, and goodput back up, once the trigger has ended.",
        only=storm.dependency,
    )


def _reached(evidence: Evidence) -> list[StageRun]:
    return [stage for stage in evidence.run.stages if stage.end_s > stage.start_s]


def stage_numbers(stages: Sequence[StageRun]) -> dict[int, int]:
    """The number that the report shows for each stage, by the stage's index.

    A sign-off's waits between stages get none: they would be half of its table.
    """
    shown = [stage.index for stage in stages if stage.purpose != "settle"]
    return {index: number for number, index in enumerate(shown, 1)}


def window_edges(periods: Sequence[_Span], span: _Span, tasks: int) -> _Floats:
    """The edges of the time windows that rates are averaged over.

    Windows break where stages and faults begin and end, so that none averages two of them.
    """
    count = min(max(tasks // _WINDOW_TASKS, 1), _MOST_WINDOWS)
    width_s = max((span[1] - span[0]) / count, min(1.0, (span[1] - span[0]) / 20))
    breaks = list(span)
    longest = sorted(periods, key=lambda period: period[0] - period[1])[:_MOST_WINDOWS]
    for at_s in chain.from_iterable(longest):
        # One task in a sliver of a window would look like a spike.
        if span[0] < at_s < span[1] and min(abs(at_s - b_s) for b_s in breaks) >= width_s / 2:
            breaks.append(at_s)
    parts = [
        np.linspace(from_s, to_s, max(round((to_s - from_s) / width_s), 1), endpoint=False)
        for from_s, to_s in pairwise(sorted(breaks))
    ]
    return np.concatenate([*parts, [span[1]]])


def per_second(times_s: "pd.Series[float]", edges_s: _Floats) -> _Floats:
    rates: _Floats = np.histogram(times_s, edges_s)[0] / np.diff(edges_s)
    return rates


def _chart(
    evidence: Evidence, span: _Span, title: str, hint: str, only: str | None = None
) -> Chart:
    tasks, calls = evidence.whole.tasks, evidence.whole.calls
    stages = [s for s in _reached(evidence) if s.end_s > span[0] and s.start_s < span[1]]
    faults = [trigger for trigger in find_triggers(evidence.run) if trigger.dependencies]
    fault_spans = [(fault.start_s, fault.end_s) for fault in faults]
    periods = [(stage.start_s, stage.end_s) for stage in stages] + fault_spans
    edges_s = window_edges(periods, span, int(tasks["scheduled_s"].between(*span).sum()))
    retried = (calls["attempt"] > 1).groupby(calls["dependency"]).sum()
    ranked = [only] if only else list(retried.sort_values(ascending=False, kind="stable").index)
    names = sorted(ranked[:_MOST_DEPENDENCIES])
    ended_s, good = tasks["ended_s"], tasks["outcome"] == Outcome.SUCCEEDED
    offered, ended, goodput = (
        per_second(times_s, edges_s) for times_s in (tasks["scheduled_s"], ended_s, ended_s[good])
    )
    panels = [_Panel("Tasks a second", _TASKS, offered, ended, goodput, fault_spans, [])]
    for name in names:
        own = calls.loc[calls["dependency"] == name, ["started_s", "attempt"]]
        attempts = per_second(own["started_s"], edges_s)
        first = per_second(own["started_s"][own["attempt"] == 1], edges_s)
        heading = svg.shortened(f"Attempts a second at {name}", _HEADING_WIDTH, bold=True)
        own_faults = [(f.start_s, f.end_s) for f in faults if name in f.dependencies]
        storms = [(s.start_s, s.end_s) for s in evidence.storms if s.dependency == name]
        panels.append(_Panel(heading, _CALLS, attempts, attempts, first, own_faults, storms))
    drawing = _draw(panels, edges_s, stages, stage_numbers(evidence.run.stages))
    caption = f"{hint} Tasks are offered at their scheduled start, and succeed or fail when they "
    caption += "end, so goodput can peak as a queue drains. Windows are about "
    caption += f"{words.duration(float(np.median(np.diff(edges_s))))}."
    if len(ranked) > len(names):
        caption += f" Of {len(ranked)} dependencies, those with the most retries are shown."
    if max(len(fault_spans), len(evidence.storms)) > _MOST_SPANS:
        caption += f" Only the first {_MOST_SPANS} faults and storms are shaded."
    if evidence.run.problems:
        caption += " The run was not whole, so tasks may be missing."
    label = f"{title}: load and goodput over {words.duration(span[1] - span[0])}."
    if names:
        label += f" Below them, the attempts at {', '.join(names)}."
    return Chart(title, caption, drawing.inline(label, _LEFT), wide=True)


def _draw(
    panels: list[_Panel], edges_s: _Floats, stages: list[StageRun], numbers: dict[int, int]
) -> Drawing:
    """The panels one under another, over the same time."""
    span = float(edges_s[0]), float(edges_s[-1])
    height = _TOP + _STRIP + (_PANEL + _GAP) * len(panels) + 44
    drawing = Drawing(canvas.WIDE, height, legend_rows=1)
    left = max(_LEFT, *(label_room(panel.axis) for panel in panels))
    starts_s = [stage.start_s for stage in stages if stage.purpose != "settle"]
    for row, panel in enumerate(panels):
        x = _time_axis(span) if row == len(panels) - 1 else Axis(*span)
        margins = Margins(left, _TOP + _STRIP + _GAP + row * (_PANEL + _GAP), _RIGHT)
        plot = Plot(drawing, x, panel.axis, margins, _PANEL, "y")
        if len(starts_s) <= _MOST_WINDOWS:
            plot.vertical(starts_s, Pen(RULE, 0.8))
        _draw_panel(plot, panel, edges_s)
        if row == 0:
            _strip(plot, stages, numbers)
    drawing.keys.sort(key=lambda key: (key.pen is None, key.label in (_FAULT, _STORM)))
    return drawing


def _draw_panel(plot: Plot, panel: _Panel, edges_s: _Floats) -> None:
    looks, steps_s = panel.looks, np.repeat(edges_s, 2)[1:-1].tolist()
    line, tops, parts = (np.repeat(at, 2).tolist() for at in (panel.line, panel.whole, panel.part))
    faults, storms = (
        [(a_s, b_s) for a_s, b_s in spans if b_s > plot.x.start and a_s < plot.x.end][:_MOST_SPANS]
        for spans in (panel.faults, panel.storms)
    )
    plot.bands(faults, Fill(SAND), _FAULT, behind=True)
    plot.area(steps_s, [0] * len(steps_s), parts, looks.pale, looks.pale_label)
    if (panel.whole > panel.part).any():
        plot.area(steps_s, parts, tops, looks.dark, looks.dark_label)
    plot.bands(storms, Fill("none", "wide stripes", RED, Pen(RED, 0.8)), _STORM)
    # Again in outline, as the areas of a busy panel cover the shade.
    plot.bands(faults, Fill("none", outline=Pen("#855400", 0.7, DOTTED)))
    plot.line(steps_s, line, looks.line, label=looks.line_label)
    plot.drawing.elements.append(
        svg.text((plot.left, plot.top - 10), panel.heading, INK, bold=True)
    )


def _strip(plot: Plot, stages: list[StageRun], numbers: dict[int, int]) -> None:
    """Draws a band for each stage above the first panel, with as much of a label as fits."""
    top, bottom = _TOP + 2, _TOP + _STRIP
    bands, labels, free_from = [], [], 0.0
    for stage in (stage for stage in stages if stage.index in numbers):
        left = max(plot.x_pixel(stage.start_s), plot.left)
        right = min(plot.x_pixel(stage.end_s), plot.right)
        bands.append(svg.rectangle(left, top, right, bottom))
        text, room = str(numbers[stage.index]), right - left - 4
        if room >= svg.text_width(text, _STRIP_FONT) + _NAME_ROOM:
            text = svg.shortened(f"{text} {stage.spec.name}", room, _STRIP_FONT)
        middle, half = (left + right) / 2, svg.text_width(text, _STRIP_FONT) / 2
        if middle - half >= free_from:
            colour = MUTED if stage.spec.role == "warmup" else INK
            labels.append(
                svg.text((middle, (top + bottom) / 2), text, colour, "middle", _STRIP_FONT)
            )
            free_from = middle + half + 1.5
    if 0 < len(bands) <= _MOST_SPANS:
        fill = Fill(RULE, outline=Pen("white", min(1, 30 / len(bands))))
        plot.drawing.elements.append(plot.drawing.filled("".join(bands), fill))
    plot.drawing.elements += labels


def _time_axis(span: _Span) -> Axis:
    length_s = span[1] - span[0]
    unit, unit_s = "Seconds", 1
    if length_s > 900:
        unit, unit_s = ("Hours", 3600) if length_s > 5 * 3600 else ("Minutes", 60)
    values = axis.round_values(span[0] / unit_s, span[1] / unit_s, 10)
    ticks = [(value * unit_s, f"{value:,g}") for value in values]
    return Axis(*span, ticks, f"{unit} from the start of the run")
