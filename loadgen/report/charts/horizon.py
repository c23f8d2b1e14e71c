"""Draws degradation curves, depth-by-load heat maps, the error matrix and tokens by step."""

from collections.abc import Iterator, Mapping, Sequence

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
from loadgen.report.charts import axis, canvas, svg
from loadgen.report.charts.axis import Axis
from loadgen.report.charts.canvas import BLUE, INK, MUTED, RED, Chart, Drawing, LegendKey
from loadgen.report.charts.plot import Margins, Plot, usual_plot
from loadgen.report.charts.svg import DASHED, DOTTED, Fill, Marker, Pen
from loadgen.report.horizon import low_throughout

_ROWS, _COLUMNS, _ROW = 12, 8, 40
_DARK = 0.55  # a shade beyond this needs white figures
_CONTEXT = "Context size, tokens"
_Counts = dict[int, tuple[int, int]]  # by depth: the tasks that passed, and all of them
_LOAD_WIDTH, _COUNT_SIZE = 125, 9.5
_PALE = 242  # the grey of a cell in which nothing was lost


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
    drawing = Drawing(canvas.HALF, 250)
    y = axis.shares(min(*lows, *rates, knee.level if knee else 1), max(*highs, *rates))
    plot = usual_plot(drawing, axis.counts(sizes, label, 5), y)
    plot.intervals(sizes, lows, highs, Pen(BLUE))
    plot.line(sizes, rates, Pen(BLUE, 1.8), Marker("circle", BLUE, 5), "measured")
    if knee:
        plot.horizontal([knee.level], Pen(MUTED, 1, DOTTED), words.percent(knee.level))
        plot.vertical([knee.at], Pen(RED, 1, DASHED), f"knee, {knee.at:,}")
    ends = [f"{words.percent(rates[end])} at {sizes[end]:,}" for end in (0, -1)]
    return Chart(
        title,
        f"{_finding(curve, knee)} The bars are 95% intervals.",
        drawing.inline(f"{title}, from {ends[0]} to {ends[1]}."),
    )


def _finding(curve: Mapping[str, Estimate], knee: Knee | None) -> str:
    if low := low_throughout(curve):
        return f"It is {low} at every point, even the first."
    if knee:
        return f"The knee is the first point that is clearly under {words.percent(knee.level)}."
    rates = [point.rate or 0 for point in points_of(curve).values()]
    return f"No knee was found. The lowest point is {words.percent(min(rates))}."


def _shade(strength: float) -> str:
    """A colour from pale grey at 0 to red at 1."""
    part = min(max(strength, 0), 1)
    mixed = (round(_PALE * (1 - part) + full * part) for full in bytes.fromhex(RED[1:]))
    return "#" + bytes(mixed).hex()


def _heat_map(title: str, counts: dict[str, _Counts]) -> Chart | None:
    loads = [load for load, cells in counts.items() if cells]
    rows = {load: counts[load] for load in _spread(loads, _ROWS)}
    every = sorted({depth for cells in rows.values() for depth in cells})
    if len(every) < 2:
        return None
    depths = [int(depth) for depth in _spread([str(depth) for depth in every], _COLUMNS)]
    drawing = Drawing(canvas.HALF, _ROW * len(rows) + 56)
    ticks = [(column, f"{depth:,}") for column, depth in enumerate(depths)]
    x = Axis(-0.5, len(depths) - 0.5, ticks, "Depth, turns")
    y = axis.rows([svg.shortened(load, _LOAD_WIDTH) for load in rows])
    plot = Plot(drawing, x, y, Margins(112, 8, 8), _ROW * len(rows))
    alt_texts = []
    for row, (load, cells) in enumerate(rows.items()):
        for column, depth in enumerate(depths):
            if depth in cells:
                share, count = _cell(plot, column, row, *cells[depth])
                alt_texts.append(f"{share} at depth {depth} and {load} ({count})")
            else:
                plot.text((column, row), words.NOTHING, anchor="middle")
    caption = (
        "The share of tasks that passed, and their count. Darker is worse. Read across for "
        "what depth does, and down for what load does."
    )
    if len(depths) < len(every):
        caption += f" It shows {len(depths)} of {len(every)} depths."
    if len(rows) < len(loads):
        caption += f" It shows {len(rows)} of {len(loads)} loads."
    return Chart(title, caption, drawing.inline(f"{title}: {'; '.join(alt_texts)}."))


def _cell(plot: Plot, column: int, row: int, passed: int, total: int) -> tuple[str, str]:
    """Draws one cell of a heat map, and returns its share and its count in words."""
    lost = 1 - passed / total
    # Only all is 100%, and only none is 0%.
    share = f"{1 - lost if lost in (0, 1) else min(max(1 - lost, 0.01), 0.99):.0%}"
    count = f"{passed:,} of {total:,}"
    plot.box((column - 0.48, column + 0.48), (row - 0.47, row + 0.47), Fill(_shade(lost)))
    ink, room = "white" if lost > _DARK else INK, 0.96 * (plot.x_pixel(1) - plot.x_pixel(0))
    shown = count if svg.text_width(count, _COUNT_SIZE) <= room else f"of {total}"
    size = min(_COUNT_SIZE, round(room / svg.text_width(shown, 1), 1))
    plot.text((column, row - 0.13), share, ink, "middle", 11)
    plot.text((column, row + 0.22), shown, ink, "middle", size)
    return share, count


def _matrix(cascade: Cascade | None) -> Chart | None:
    if cascade is None or len(cascade.matrix) < 2:
        return None
    band, cells = cascade.band, cascade.matrix
    last = max(cell.turn for cell in cells) + band - 0.5
    drawing = Drawing(canvas.HALF, 330, legend_rows=1)
    x = axis.linear(0.5, last, words.number, 10, whole=True, title="Turn that was wrong")
    y = axis.linear(last, 0.5, words.number, 10, whole=True, title="Turn that was corrupted")
    plot = Plot(drawing, x, y, Margins(54, 30, 16), 254)
    for cell in cells:
        left, top = cell.turn - 0.5, cell.corrupted - 0.5
        fill = Fill(_shade(cell.excess.rate or 0), outline=Pen("white"))
        plot.box((left, left + band), (top, top + band), fill)
    for strength in (0, 0.5, 1):
        label = f"+{strength * 100:g} points" if strength else "as the control"
        drawing.keys.append(LegendKey(label, marker=Marker("square", _shade(strength), 10)))
    return Chart(
        "Error matrix",
        "How much likelier a turn is to be wrong after a corrupted reply than in like tasks "
        "with no fault. The wider the dark band, the further an error travels.",
        drawing.inline(f"Error matrix of {words.counted(cascade.tasks, 'task')}."),
    )


def _tokens(by_step: dict[str, float]) -> Chart | None:
    if len(by_step) < 2:
        return None
    steps, means = [int(step) for step in by_step], list(by_step.values())
    drawing = Drawing(canvas.HALF, 250)
    x = axis.counts(steps, "Call to a model within the task")
    plot = usual_plot(drawing, x, axis.linear(0, 1.08 * max(*means, 1), words.number))
    plot.line(steps, means, Pen(BLUE, 1.8), Marker("circle", BLUE, 4), "mean tokens, in and out")
    ends = [words.number(means[end]) for end in (0, -1)]
    return Chart(
        "Tokens by step",
        "A steady climb means that each step carries the whole history.",
        drawing.inline(f"Tokens by step, from {ends[0]} to {ends[1]}."),
    )
