"""Draws degradation curves, depth-by-load heat maps, the error matrix and tokens by step."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.degradation import Knee, non_probe_tasks, points_of, success_by
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.metrics.horizon import probes_of
from loadgen.analysis.resilience.cascade import Cascade
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.summary import Summary
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, Chart

_ROWS, _COLUMNS, _ROW = 12, 8, 34
_DARK = 0.55  # a shade beyond this needs white figures
_CONTEXT = "Context size, tokens"
_Curves = dict[str, dict[str, Estimate]]  # by load, then by depth


def horizon_charts(evidence: Evidence, summary: Summary) -> list[Chart]:
    return [chart for chart in _charts(evidence, summary) if chart]


def _charts(evidence: Evidence, summary: Summary) -> Iterator[Chart | None]:
    horizon, loads = summary.horizon, _by_load(evidence)
    by_load = {load: probes_of(scope) or {} for load, scope in loads.items()}
    for kind, probe in (summary.probes or {}).items():
        name, knees = kind.capitalize(), horizon.probe_knees[kind]
        yield _curve(f"{name} by depth", "Depth, turns", probe.by_depth, knees.depth)
        curves = {load: own[kind].by_depth for load, own in by_load.items() if kind in own}
        yield _heat_map(f"{name} by depth and load", curves)
        yield _curve(f"{name} by context size", _CONTEXT, probe.by_context, knees.context)
    tasks = {load: non_probe_tasks(scope) for load, scope in loads.items()}
    yield _heat_map("Success by depth and load", _success(tasks))
    title = "Right answers by context size"
    yield _curve(title, f"{_CONTEXT}, at most", horizon.by_context, horizon.knees.context)
    yield _matrix(horizon.cascade)
    yield _tokens(horizon.tokens_by_step)


def _success(tasks: dict[str, pd.DataFrame]) -> _Curves:
    return {load: success_by(own, own["depth"]) for load, own in tasks.items()}


def _by_load(evidence: Evidence) -> dict[str, Scope]:
    """The run's tasks grouped by load. A sweep's stages, one for each depth, share a group."""

    def order(stage: StageRun) -> tuple[object, ...]:
        return bool(stage.spec.faults), bool(stage.spec.rate), stage.spec.load[::-1]

    stages: dict[str, list[int]] = {}
    for stage in sorted(evidence.run.stages, key=order):
        spec = stage.spec
        if spec.role in ("warmup", "drill") or stage.purpose in ("fault", "settle"):
            continue
        load = " to ".join(dict.fromkeys(map(words.number, spec.load)))
        load += "/s" if spec.rate else " user" if load == "1" else " users"
        if spec.faults:
            load += ", faults"
        stages.setdefault(load, []).append(stage.index)
    return {load: evidence.whole.in_stages(stages[load]) for load in _spread(list(stages), _ROWS)}


def _spread(values: Sequence[str], most: int) -> list[str]:
    """Up to `most` of the values, evenly spaced, with the first and the last."""
    places = np.linspace(0, len(values) - 1, min(most, len(values))).round()
    return [values[int(place)] for place in places]


def _curve(
    title: str, label: str, curve: Mapping[str, Estimate], knee: Knee | None
) -> Chart | None:
    points = points_of(curve)
    if len(points) < 2:
        return None
    sizes, rates = list(points), [value.rate or 0 for value in points.values()]
    lows, highs = ([getattr(v, end) or 0 for v in points.values()] for end in ("low", "high"))
    with canvas.drawing(canvas.HALF, 250) as figure:
        axes = canvas.plot_area(figure, label)
        axes.vlines(sizes, lows, highs, BLUE, linewidth=1)
        axes.plot(sizes, rates, "o-", color=BLUE, markersize=5, label="measured", zorder=3)
        if knee:
            axes.axhline(knee.level, color=MUTED, linestyle=":", linewidth=1, label="level")
            axes.axvline(
                knee.at, color=RED, linestyle="--", linewidth=1, label=f"knee, {knee.at:,}"
            )
        canvas.share_axis(axes, min(lows))
        axes.set_ylim(bottom=min(axes.get_ylim()[0], min(lows) - 0.03))  # a score may be negative
        canvas.ticks(axes.xaxis, words.number, 5, whole=True)
        canvas.legend(axes)
        ends = [f"{words.percent(rates[end])} at {sizes[end]:,}" for end in (0, -1)]
        caption = "The knee is the first point whose 95% interval is wholly under the level."
        return Chart(
            title,
            caption if knee else "No point is clearly low. The bars are 95% intervals.",
            canvas.svg(figure, f"{title}, from {ends[0]} to {ends[1]}."),
        )


def _shade(colour: str) -> Callable[[float], tuple[float, float, float]]:
    red, green, blue = (int(colour[at : at + 2], 16) / 255 for at in (1, 3, 5))

    def mixed(strength: float) -> tuple[float, float, float]:
        part = min(max(strength, 0), 1)
        pale = 0.95 * (1 - part)
        return pale + red * part, pale + green * part, pale + blue * part

    return mixed


def _heat_map(title: str, curves: _Curves) -> Chart | None:
    rows = {load: points for load, curve in curves.items() if (points := points_of(curve))}
    every = sorted({depth for points in rows.values() for depth in points})
    if len(every) < 2:
        return None
    depths = [int(depth) for depth in _spread([str(depth) for depth in every], _COLUMNS)]
    alt_texts = []
    with canvas.drawing(canvas.HALF, _ROW * len(rows) + 56) as figure:
        axes = canvas.panel(figure, 112, 8, 8, _ROW * len(rows))
        axes.set(xlim=(-0.5, len(depths) - 0.5), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xticks(range(len(depths)), [f"{depth:,}" for depth in depths])
        axes.set_yticks(range(len(rows)), [canvas.short(load, 17) for load in rows])
        axes.set_xlabel("Depth, turns")
        for row, (load, points) in enumerate(rows.items()):
            for column, depth in enumerate(depths):
                rate = points.get(depth, Estimate()).rate
                text, lost = words.NOTHING, 0.0
                if rate is not None:
                    lost = 1 - rate
                    text = f"{min(rate, 0.99) if lost else 1:.0%}"  # only all is 100%
                    axes.bar(column, 0.94, 0.96, row - 0.47, color=_shade(RED)(lost))
                    alt_texts.append(f"{text} at depth {depth} and {load}")
                ink = "white" if lost > _DARK else INK
                axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=11)
        caption = "Darker is worse. Read across for what depth does, and down for what load does."
        if len(depths) < len(every):
            caption += f" It shows {len(depths)} of {len(every)} depths."
        return Chart(title, caption, canvas.svg(figure, f"{title}: {'; '.join(alt_texts)}."))


def _matrix(cascade: Cascade | None) -> Chart | None:
    if cascade is None or len(cascade.matrix) < 2:
        return None
    band, cells = cascade.band, cascade.matrix
    last = max(cell.turn for cell in cells) + band - 0.5
    with canvas.drawing(canvas.HALF, 330) as figure:
        axes = canvas.panel(figure, 54, 30, 16, 254)
        axes.set(xlim=(0.5, last), ylim=(last, 0.5))
        axes.set(xlabel="Turn that was wrong", ylabel="Turn that was corrupted")
        # One collection rather than a patch for each cell, as there may be two hundred.
        from matplotlib.collections import PolyCollection

        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * band - 0.5
        shades = [_shade(RED)(cell.excess.rate or 0) for cell in cells]
        squares = [corners + np.array([cell.turn, cell.corrupted]) for cell in cells]
        axes.add_collection(PolyCollection(squares, facecolors=shades, edgecolors="white"))
        for strength in (0, 0.5, 1):
            label = f"+{strength * 100:g} points" if strength else "as the control"
            axes.plot([], [], "s", color=_shade(RED)(strength), markersize=10, label=label)
        for axis in (axes.xaxis, axes.yaxis):
            canvas.ticks(axis, words.number, 10, whole=True)
        canvas.legend(axes)
        return Chart(
            "Error matrix",
            "How much likelier a turn is to be wrong after a corrupted reply than in like tasks "
            "with no fault. The wider the dark band, the further an error travels.",
            canvas.svg(figure, f"Error matrix of {words.counted(cascade.tasks, 'task')}."),
        )


def _tokens(by_step: dict[str, float]) -> Chart | None:
    if len(by_step) < 2:
        return None
    steps, means = [int(step) for step in by_step], list(by_step.values())
    with canvas.drawing(canvas.HALF, 250) as figure:
        axes = canvas.plot_area(figure, "Call to a model within the task")
        axes.plot(steps, means, "o-", color=BLUE, markersize=4, label="mean tokens, in and out")
        axes.set_ylim(0, 1.08 * max(*means, 1))
        canvas.ticks(axes.xaxis, words.number, 6, whole=True)
        canvas.ticks(axes.yaxis, words.number)
        canvas.legend(axes)
        ends = [words.number(means[end]) for end in (0, -1)]
        return Chart(
            "Tokens by step",
            "A steady climb means that each step carries the whole history.",
            canvas.svg(figure, f"Tokens by step, from {ends[0]} to {ends[1]}."),
        )
