"""A run's long-horizon figures as one list, and their changes from one run to another."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from loadgen.analysis.compare.changes import Change
from loadgen.analysis.metrics.degradation import points_of
from loadgen.analysis.stats.intervals import Estimate, difference
from loadgen.analysis.summary import Summary

Unit = Literal["share", "number", "seconds"]
_DEEP = 5  # turns or steps


class Figure(NamedTuple):
    """One long-horizon figure, named for a report."""

    name: str
    unit: Unit
    value: Estimate
    good: Literal[1, -1] = 1  # the direction of an improvement
    detail: bool = False  # one point of a curve


def has_findings(summary: Summary) -> bool:
    """Whether a report should speak of long tasks at all."""
    horizon = summary.horizon
    found = (
        summary.probes,
        horizon.cascade,
        horizon.fault_recovery,
        horizon.process,
        horizon.fixed,
    )
    deep = len(summary.depth) > 1 and summary.depth[-1].turns >= _DEEP
    long = len(horizon.by_context) > 1 or len(horizon.tokens_by_step) >= _DEEP
    return any((*found, deep, long, horizon.knees.depth, horizon.churn.rate))


def figures(summary: Summary) -> Iterator[Figure]:
    """The long-horizon figures that were measured."""
    return (figure for figure in _figures(summary) if figure.value.rate is not None)


def _figures(summary: Summary) -> Iterator[Figure]:
    horizon = summary.horizon
    for kind, probe in (summary.probes or {}).items():
        name = kind.capitalize()
        yield Figure(f"{name} probe", "share", probe.score)
        yield from _points(name, probe.by_depth, probe.by_context)
    depths = {str(point.turns): point.success for point in summary.depth}
    yield from _points("Success", depths, horizon.by_context)
    if horizon.cascade:
        yield Figure("Cascade length, turns", "number", horizon.cascade.length, -1)
    if recovery := horizon.fault_recovery:
        yield Figure("Success after a fault", "share", recovery.success)
        yield Figure("Time to recover", "seconds", recovery.time_s, -1)
        yield Figure("Turns to recover", "number", recovery.turns, -1)
    if horizon.process:
        yield Figure("Process score", "share", horizon.process.score)
        yield Figure("Lucky answers", "share", horizon.process.lucky, -1)
    if horizon.fixed:
        yield Figure("Fixed minus fresh", "share", horizon.fixed.gap, -1)
    yield Figure("Context churn", "share", horizon.churn, -1)
    yield Figure("Tokens a step", "number", horizon.tokens_per_step, -1)


def _points(
    name: str, depths: dict[str, Estimate], contexts: dict[str, Estimate]
) -> Iterator[Figure]:
    for place, curve in (("depth {:,}", depths), ("{:,} tokens", contexts)):
        if len(curve) < 2:
            continue
        for at, value in points_of(curve).items():
            yield Figure(f"{name} at {place.format(at)}", "share", value, detail=True)


def changes(before: Summary, after: Summary) -> list[tuple[Figure, Change]]:
    """The change in every figure that either run has. The intervals are unpaired ones."""
    if not has_findings(before) and not has_findings(after):
        return []
    old, new = ({figure.name: figure for figure in figures(own)} for own in (before, after))
    found = []
    for name, figure in (old | new).items():
        was, now = (own[name].value if name in own else Estimate() for own in (old, new))
        found.append((figure, Change(was.rate, now.rate, difference(was, now))))
    return found


def clearly_worse(before: Summary, after: Summary, margin: float) -> list[str]:
    """The shares that are worse by more than the margin, over their whole interval."""
    return [
        figure.name.lower()
        for figure, change in changes(before, after)
        if figure.unit == "share" and not figure.detail
        if change.by.low is not None and change.by.high is not None
        if max(figure.good * change.by.low, figure.good * change.by.high) < -margin
    ]
