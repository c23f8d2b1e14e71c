"""Draws degradation curves, depth-by-load heat maps, the error matrix and tokens by step."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.degradation import Knee, non_probe_tasks, points_of
from loadgen.analysis.metrics.figures import Scope, share_having
from loadgen.analysis.metrics.probes import injected_tasks
from loadgen.analysis.resilience.cascade import Cascade
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.summary import Summary
from loadgen.records import Outcome
from loadgen.report.charts import canvas
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, Chart
from loadgen.report.horizon import low_throughout

_ROWS, _COLUMNS, _ROW = 12, 8, 40
_DARK = 0.55  # a shade beyond this needs white figures
_CONTEXT = "Context size, tokens"
_Counts = dict[int, tuple[int, int]]  # by depth: the tasks that passed, and all of them
_CELL_PIXELS, _LETTER_PIXELS = 300, 5.4  # of a whole row of cells, and of a count's letter


def horizon_charts(evidence: Evidence, summary: Summary) -> list[Chart]:
    return [chart for chart in _charts(evidence, summary) if chart]


def _charts(evidence: Evidence, summary: Summary) -> Iterator[Chart | None]:
    horizon, loads = summary.horizon, _by_load(evidence)
    for kind, probe in (summary.probes or {}).items():
        name, knees = kind.capitalize(), horizon.probe_knees[kind]
        yield _curve(f"{name} by depth", "Depth, turns", probe.by_depth, knees.depth)
        counts = {load: _probe_counts(scope, kind) for load, scope in loads.items()}
        yield _heat_map(f"{name} by depth and load", counts)
        yield _curve(f"{name} by context size", _CONTEXT, probe.by_context, knees.context)
    counts = {load: _success_counts(scope) for load, scope in loads.items()}
    yield _heat_map("Success by depth and load", counts)
    title = "Right answers by context size"
    yield _curve(title, f"{_CONTEXT}, at most", horizon.by_context, horizon.knees.context)
    yield _matrix(horizon.cascade)
    yield _tokens(horizon.tokens_by_step)


def _probe_counts(scope: Scope, kind: str) -> _Counts:
    if scope.tasks["probe"].isna().all():
        return {}
    by_depth = injected_tasks(scope, kind).groupby("depth")["passed"]
    return {int(str(depth)): (int(passed.sum()), len(passed)) for depth, passed in by_depth}


def _success_counts(scope: Scope) -> _Counts:
    tasks = non_probe_tasks(scope)[["depth", "name", "row", "outcome", "failure"]]
    hits = {at: share_having(own, Outcome.SUCCEEDED).hits for at, own in tasks.groupby("depth")}
    return {int(str(at)): (int(own.sum()), len(own)) for at, own in hits.items() if len(own)}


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
    return {load: evidence.whole.in_stages(stages[load]) for load in stages}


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
            level = words.percent(knee.level)
            axes.axhline(knee.level, color=MUTED, linestyle=":", linewidth=1, label=level)
            axes.axvline(
                knee.at, color=RED, linestyle="--", linewidth=1, label=f"knee, {knee.at:,}"
            )
        canvas.share_axis(axes, min(lows))
        axes.set_ylim(bottom=min(axes.get_ylim()[0], min(lows) - 0.03))  # a score may be negative
        canvas.ticks(axes.xaxis, words.number, 5, whole=True)
        canvas.legend(axes)
        ends = [f"{words.percent(rates[end])} at {sizes[end]:,}" for end in (0, -1)]
        return Chart(
            title,
            f"{_finding(curve, knee)} The bars are 95% intervals.",
            canvas.svg(figure, f"{title}, from {ends[0]} to {ends[1]}."),
        )


def _finding(curve: Mapping[str, Estimate], knee: Knee | None) -> str:
    if low := low_throughout(curve):
        return f"It is {low} at every point, even the first."
    if knee:
        return f"The knee is the first point that is clearly under {words.percent(knee.level)}."
    rates = [point.rate or 0 for point in points_of(curve).values()]
    return f"No knee was found. The lowest point is {words.percent(min(rates))}."


def _shade(colour: str) -> Callable[[float], tuple[float, float, float]]:
    red, green, blue = (int(colour[at : at + 2], 16) / 255 for at in (1, 3, 5))

    def mixed(strength: float) -> tuple[float, float, float]:
        part = min(max(strength, 0), 1)
        pale = 0.95 * (1 - part)
        return pale + red * part, pale + green * part, pale + blue * part

    return mixed


def _heat_map(title: str, counts: dict[str, _Counts]) -> Chart | None:
    loads = [load for load, cells in counts.items() if cells]
    rows = {load: counts[load] for load in _spread(loads, _ROWS)}
    every = sorted({depth for cells in rows.values() for depth in cells})
    if len(every) < 2:
        return None
    depths = [int(depth) for depth in _spread([str(depth) for depth in every], _COLUMNS)]
    letters = _CELL_PIXELS / len(depths) / _LETTER_PIXELS
    alt_texts = []
    with canvas.drawing(canvas.HALF, _ROW * len(rows) + 56) as figure:
        axes = canvas.panel(figure, 112, 8, 8, _ROW * len(rows))
        axes.set(xlim=(-0.5, len(depths) - 0.5), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xticks(range(len(depths)), [f"{depth:,}" for depth in depths])
        axes.set_yticks(range(len(rows)), [canvas.short(load, 17) for load in rows])
        axes.set_xlabel("Depth, turns")
        for row, (load, cells) in enumerate(rows.items()):
            for column, depth in enumerate(depths):
                if depth not in cells:
                    axes.text(column, row, words.NOTHING, ha="center", va="center")
                    continue
                passed, total = cells[depth]
                lost = 1 - passed / total
                # Only all is 100%, and only none is 0%.
                text = f"{1 - lost if lost in (0, 1) else min(max(1 - lost, 0.01), 0.99):.0%}"
                count = f"{passed:,} of {total:,}"
                alt_texts.append(f"{text} at depth {depth} and {load} ({count})")
                if len(count) > letters:
                    count = f"of {total}"
                axes.bar(column, 0.94, 0.96, row - 0.47, color=_shade(RED)(lost))
                ink = "white" if lost > _DARK else INK
                axes.text(column, row - 0.02, text, ha="center", color=ink, fontsize=11)
                axes.text(column, row + 0.3, count, ha="center", color=ink, fontsize=9.5)
        caption = (
            "The share of tasks that passed, and their count. Darker is worse. Read across for "
            "what depth does, and down for what load does."
        )
        if len(depths) < len(every):
            caption += f" It shows {len(depths)} of {len(every)} depths."
        if len(rows) < len(loads):
            caption += f" It shows {len(rows)} of {len(loads)} loads."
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
