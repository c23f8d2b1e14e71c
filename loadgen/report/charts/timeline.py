"""Draws load, goodput and each dependency's attempts over time, with faults and storms shaded."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.resilience.triggers import find_triggers
from loadgen.records import Outcome
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, RULE, SAND, SKY, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Span = tuple[float, float]
_Floats = NDArray[np.float64]
_LEFT, _RIGHT, _TOP, _STRIP, _PANEL, _GAP = 46, 18, 26, 22, 96, 28
_PLOT = canvas.WIDE - _LEFT - _RIGHT
_LETTER = 6.4  # the width of one in the strip of stages
_MOST_WINDOWS, _WINDOW_TASKS = 200, 10
_FEWEST_TASKS = 20
_MOST_DEPENDENCIES = 4
_MOST_SPANS = 300
_CLOSE_UP = 1 / 3  # an episode that takes less of the run than this is too small to read in it
_TASK_STYLES: list[dict[str, Any]] = [
    {"label": "offered load", "color": BLUE},
    {"label": "goodput", "color": SKY},
    {"label": "failed", "color": "#cf6f5f"},
]
_CALL_STYLES: list[dict[str, Any]] = [
    {"color": MUTED},
    {"label": "first attempts", "color": "#cdd3da"},
    {"label": "retries", "color": "#7a74a8"},
]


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
    height = _TOP + _STRIP + (_PANEL + _GAP) * (len(names) + 1) + 44
    with canvas.drawing(canvas.WIDE, height) as figure:
        panels = [
            canvas.panel(
                figure, _LEFT, _TOP + _STRIP + _GAP + row * (_PANEL + _GAP), _RIGHT, _PANEL
            )
            for row in range(len(names) + 1)
        ]
        good = tasks["outcome"] == Outcome.SUCCEEDED
        _rates(panels[0], "Tasks a second", edges_s, tasks["ended_s"], good, tasks["scheduled_s"])
        _shade(panels[0], span, fault_spans, [])
        for axes, name in zip(panels[1:], names, strict=True):
            own = calls.loc[calls["dependency"] == name, ["started_s", "attempt"]]
            heading = f"Attempts a second at {canvas.short(name, 40)}"
            _rates(axes, heading, edges_s, own["started_s"], own["attempt"] == 1)
            _shade(
                axes,
                span,
                [(f.start_s, f.end_s) for f in faults if name in f.dependencies],
                [(s.start_s, s.end_s) for s in evidence.storms if s.dependency == name],
            )
        for axes in panels:
            axes.set(xlim=span, xticks=[])
            starts_s = [stage.start_s for stage in stages if stage.purpose != "settle"]
            if len(starts_s) <= _MOST_WINDOWS:
                axes.vlines(starts_s, 0, axes.get_ylim()[1], RULE, linewidth=0.8, zorder=0.8)
        _strip(panels[0], stages, stage_numbers(evidence.run.stages), span)
        _time_axis(panels[-1], span)
        _legend(panels)
        caption = (
            f"{hint} Tasks are offered at their scheduled start, and succeed or fail when they "
        )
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
        return Chart(title, caption, canvas.svg(figure, label), wide=True)


def _rates(
    axes: "Axes",
    heading: str,
    edges_s: _Floats,
    times_s: "pd.Series[float]",
    part: "pd.Series[bool]",
    offered_s: "pd.Series[float] | None" = None,
) -> None:
    """Draws the rate of `times_s` as an area, with `part` pale and the rest dark.

    The line is the rate of `offered_s`, or else the top of the area.
    """
    whole, some = per_second(times_s, edges_s), per_second(times_s[part], edges_s)
    steps_s, tops, parts = np.repeat(edges_s, 2)[1:-1], np.repeat(whole, 2), np.repeat(some, 2)
    line, pale, dark = _CALL_STYLES if offered_s is None else _TASK_STYLES
    offered = whole if offered_s is None else per_second(offered_s, edges_s)
    axes.plot(steps_s, np.repeat(offered, 2), linewidth=1, zorder=3, **line)
    axes.fill_between(steps_s, parts, linewidth=0, zorder=2, **pale)
    if (whole > some).any():
        axes.fill_between(steps_s, parts, tops, linewidth=0, zorder=2, **dark)
    axes.set_ylim(0, 1.15 * (max(whole.max(), offered.max()) or 1))
    axes.grid(axis="y")
    canvas.ticks(axes.yaxis, words.number, 4)
    axes.text(0, 1.06, heading, transform=axes.transAxes, weight="bold")


def _shade(axes: "Axes", span: _Span, faults: list[_Span], storms: list[_Span]) -> None:
    styles: list[tuple[list[_Span], dict[str, Any]]] = [
        (faults, {"label": "fault injected", "facecolor": SAND, "lw": 0, "zorder": 0.9}),
        # Again in outline, as the areas of a busy panel cover the shade.
        (faults, {"facecolor": "none", "edgecolor": "#855400", "ls": ":", "lw": 0.7, "zorder": 3}),
        (storms, {"label": "retry storm", "facecolor": "none", "edgecolor": RED, "hatch": "//",
                  "lw": 0.8, "zorder": 2.5}),
    ]  # fmt: skip
    for spans, style in styles:
        bars = [(a_s, b_s - a_s) for a_s, b_s in spans if b_s > span[0] and a_s < span[1]]
        if bars:
            axes.broken_barh(bars[:_MOST_SPANS], (0, axes.get_ylim()[1]), **style)


def _strip(axes: "Axes", stages: list[StageRun], numbers: dict[int, int], span: _Span) -> None:
    """Draws a band for each stage above the first panel, with as much of a label as fits."""
    place: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
    bottom, height = 1 + _GAP / _PANEL, (_STRIP - 2) / _PANEL
    pixels_a_second = _PLOT / (span[1] - span[0])
    bands, free_from = [], -np.inf
    for stage in (stage for stage in stages if stage.index in numbers):
        from_s, to_s = max(stage.start_s, span[0]), min(stage.end_s, span[1])
        bands.append((from_s, to_s - from_s))
        room = int((to_s - from_s) * pixels_a_second / _LETTER) - 1
        text = str(numbers[stage.index])
        if room >= len(text) + 6:
            text = canvas.short(f"{text} {stage.spec.name}", room)
        middle, half = (from_s + to_s) / 2 * pixels_a_second, len(text) * _LETTER / 2
        if middle - half >= free_from:
            axes.text((from_s + to_s) / 2, bottom + height * 0.3, text, size=11, ha="center",
                      color=MUTED if stage.spec.role == "warmup" else INK, **place)  # fmt: skip
            free_from = middle + half + 1.5
    if 0 < len(bands) <= _MOST_SPANS:
        axes.broken_barh(
            bands,
            (bottom, height),
            facecolor=RULE,
            edgecolor="white",
            linewidth=min(1, 30 / len(bands)),
            **place,
        )


def _time_axis(axes: "Axes", span: _Span) -> None:
    from matplotlib.ticker import MaxNLocator

    length_s = span[1] - span[0]
    unit, unit_s = "Seconds", 1
    if length_s > 900:
        unit, unit_s = ("Hours", 3600) if length_s > 5 * 3600 else ("Minutes", 60)
    values = MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(span[0] / unit_s, span[1] / unit_s)
    shown = [value for value in values if span[0] <= value * unit_s <= span[1]]
    axes.set_xticks([value * unit_s for value in shown], [f"{value:,g}" for value in shown])
    axes.set_xlabel(f"{unit} from the start of the run")


def _legend(panels: list["Axes"]) -> None:
    found: dict[str, Any] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        found |= dict(zip(labels, handles, strict=True))
    labels = sorted(found, key=lambda label: label in ("fault injected", "retry storm"))
    corner: Any = (_LEFT / canvas.WIDE, 0.995)
    panels[0].figure.legend([found[label] for label in labels], labels, loc="upper left",
                            bbox_to_anchor=corner, ncols=len(labels))  # fmt: skip
