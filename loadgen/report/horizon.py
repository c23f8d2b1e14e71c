"""A run's long-horizon figures as words and rows, which the terminal and the page both show."""

import re
from collections.abc import Iterator, Mapping

from loadgen.analysis import words
from loadgen.analysis.metrics.degradation import Knee, Knees, points_of
from loadgen.analysis.metrics.horizon_figures import Unit, figures
from loadgen.analysis.metrics.probes import ProbeFigures, better_way
from loadgen.analysis.stats.intervals import Estimate
from loadgen.analysis.summary import Summary

CEILING = (
    "At the ceiling: almost nothing failed, so these tasks could not tell a better agent from "
    "this one. Add depth, context or faults."
)
NO_UPPER_END = (
    "Tokens a step has no useful upper end, as some attempts gave no token counts. To bound it, "
    "set `max_tokens` in the agent's requests."
)
_LOW = 0.5
_FAR_ABOVE = 2  # times the figure itself
MEANINGS = {
    "Cascade length, turns": "Extra wrong turns that one corrupted reply causes",
    "Success after a fault": "Of the tasks that a fault fired on",
    "Time to recover": "From the first fault until the remaining answers are right",
    "Turns to recover": "The same in turns; 1 is the turn of the fault",
    "Process score": "Tasks whose required calls took effect in the required order",
    "Lucky answers": "Tasks that succeeded without that",
    "Fixed minus fresh": "Success with one fixed set of values, less success with fresh ones",
    "Context churn": "Reads that repeat one which the task had already made",
    "Tokens a step": "In and out, for a call to a model or else for a turn",
}


def format_value(unit: Unit, value: float | None) -> str:
    if unit == "number":
        return words.number(None if value is None else round(value, 2))
    return words.percent(value) if unit == "share" else words.duration(value)


def knee_words(knees: Knees | None) -> str:
    found = []
    if knees and knees.depth:
        found.append(f"depth {knees.depth.at:,}")
    if knees and knees.context:
        found.append(f"{knees.context.at:,} tokens")
    return ", ".join(found) or "none seen"


def low_throughout(curve: Mapping[str, Estimate]) -> str | None:
    """Such as "0%" or "under 50%", if a curve is so low at every point that it has no knee."""
    rates = [point.rate or 0 for point in points_of(curve).values()]
    if len(rates) < 2 or max(rates) >= _LOW:
        return None
    return f"under {_LOW:.0%}" if any(rates) else "0%"


def _probe_knee(probe: ProbeFigures, knees: Knees) -> str:
    if not probe.tasks:
        return words.NOTHING
    low = low_throughout(probe.by_depth) or low_throughout(probe.by_context)
    return "low throughout" if low and knees == Knees() else knee_words(knees)


def probe_rows(summary: Summary) -> list[tuple[str, ...]]:
    return [
        (
            kind,
            f"{probe.tasks:,}",
            words.percent(probe.score.rate),
            words.interval(probe.score),
            words.percent(probe.control.rate),
            _probe_knee(probe, summary.horizon.probe_knees[kind]),
        )
        for kind, probe in (summary.probes or {}).items()
    ]


def figure_rows(summary: Summary) -> list[tuple[str, str, str]]:
    """The name, value and interval of each figure. Probes and curves have their own tables."""
    rows = []
    for figure in figures(summary):
        if figure.name not in MEANINGS:
            continue
        value, interval = _cells(figure.unit, figure.value)
        if figure.name == "Tokens a step" and has_no_upper_end(summary, figure.value):
            interval = f"{format_value(figure.unit, figure.value.low)} or more"
        rows.append((figure.name, value, interval))
    return rows


def has_no_upper_end(summary: Summary, amount: Estimate) -> bool:
    """Whether an interval of tokens or spend ends at a worst case that tells a reader nothing.

    It takes each attempt with no token counts to have written all that it was allowed to.
    """
    if not summary.cost.estimated_attempts or amount.rate is None or amount.high is None:
        return False
    return amount.high > _FAR_ABOVE * amount.rate


def measure_rows(probe: ProbeFigures) -> list[tuple[str, ...]]:
    """A probe's own figures, under the columns of `probe_rows`."""
    rows: list[tuple[str, ...]] = []
    for name, value in (
        {"drop_from_the_control": probe.drop} | probe.measures | probe.means
    ).items():
        unit: Unit = "seconds" if name.endswith("_s") else "number"
        cells = _cells(unit if name in probe.means else "share", value)
        if value.rate is not None:
            label = re.sub("_s$", " time", name).replace("_", " ")
            if way := better_way(name):
                label += f" ({way} is better)"
            rows.append((label, "", *cells, "", ""))
    return rows


def _cells(unit: Unit, value: Estimate) -> tuple[str, str]:
    rate, low, high = (format_value(unit, each) for each in (value.rate, value.low, value.high))
    return rate, words.NOTHING if value.low is None else f"{low} to {high}"


def sentences(summary: Summary) -> Iterator[str]:
    horizon = summary.horizon
    if knee := horizon.knees.depth:
        yield _falls(knee, "turns")
    if knee := horizon.knees.context:
        yield _falls(knee, "tokens of context")
    for kind, probe in (summary.probes or {}).items():
        if probe.unscored:
            yield f"The {kind} probe has no score: {probe.unscored.removesuffix('.')}."
        elif low := low_throughout(probe.by_depth):
            yield f"The {kind} probe scored {low} at every depth, even the shortest."
    if has_no_upper_end(summary, horizon.tokens_per_step):
        yield NO_UPPER_END
    if horizon.ceiling:
        yield CEILING


def _falls(knee: Knee, unit: str) -> str:
    where = "from the start" if knee.after is None else f"there, and not at {knee.after:,}"
    level = words.percent(knee.level)
    return f"The knee is at {knee.at:,} {unit}: success is clearly below {level} {where}."
