"""A comparison's figures as tables of text, which the terminal and the page both show."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from loadgen.analysis import words
from loadgen.analysis.compare.changes import Change, Samples, missed_deadline_ms
from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.compare.comparison import Comparison, Contrast
from loadgen.analysis.compare.failure_severity import by_fault, recoveries, recovery_words
from loadgen.analysis.metrics import horizon_figures
from loadgen.analysis.slo.capacity import Capacity
from loadgen.report import horizon

GATE_WORDS = {"pass": "GATE PASSED", "fail": "GATE FAILED", "inconclusive": "GATE INCONCLUSIVE"}
_ALWAYS_SHOWN = ("duplicate write", "leak", "self-sustaining storm")
Row = tuple[str, ...]  # a name, then figures


class TextTable(NamedTuple):
    title: str
    header: Row
    rows: list[Row]


class Group(NamedTuple):
    """The figures of one stage, task or fault. Success is the first."""

    name: str
    tasks: str
    rows: list[Row]


def runs_table(comparison: Comparison) -> TextTable:
    rows: list[Row] = [
        (
            _run_label(side),
            "void" if side.voids else side.summary.verdict,
            f"{side.summary.tasks.scheduled:,}",
            words.percent(side.summary.success.rate),
            words.latency(side.summary.latency_ms.p95, side.summary.deadline_ms),
        )
        for side in comparison.sides
    ]
    return TextTable(
        "Runs (A is the reference)", ("", "own verdict", "tasks", "success", "p95"), rows
    )


def _run_label(run: ComparedRun) -> str:
    label = f"{run.letter}: {run.folder}"
    if run.summary.guards_note:
        label += " (with guards)"
    return f"{label} (simulated)" if run.summary.simulated else label


def simulated_words(comparison: Comparison) -> str | None:
    letters = comparison.simulated
    return (
        f"Simulated: the figures of {', '.join(letters)} describe no real system."
        if letters
        else None
    )


def header(contrast: Contrast) -> Row:
    return "", contrast.before.letter, contrast.after.letter, "change", "95% interval"


def main_table(contrast: Contrast) -> TextTable:
    rows = [_share_row(figure.name, figure.change) for figure in contrast.decisive]
    rows += _speed_and_cost(contrast, contrast.headline)
    return TextTable("Main figures (shares change in points)", header(contrast), rows)


def harms_table(contrast: Contrast) -> TextTable:
    """The figures that a run has just one of, and so come without an interval."""
    sides = contrast.before, contrast.after

    def row(name: str, formatter: Callable[[ComparedRun], str]) -> Row:
        return name, *map(formatter, sides)

    rows: list[Row] = [
        (f"{harm.capitalize()}s", *(_count(side.harms[harm]) for side in sides))
        for harm in contrast.before.harms
        # One row is enough to say that writes were not watched.
        if harm in _ALWAYS_SHOWN or any(side.harms[harm] is not None for side in sides)
    ]
    rows.append(
        row(
            "Retry storms of any kind",
            lambda s: _count(len(s.summary.storms), s.summary.dependencies),
        )
    )
    old, new = (side.amplification for side in sides)
    rows += [
        (f"Amplification at {name}", *(words.number(own.get(name)) for own in (old, new)))
        for name in old | new
    ]
    rows += [
        (f"Recovery after {name}", *map(recovery_words, both))
        for name, both in recoveries(*sides).items()
    ]
    if any(side.summary.capacity for side in sides):
        rows.append(row("Capacity, tasks a second", lambda s: _capacity(s.summary.capacity)))
    return TextTable("Harms, retries, recovery and capacity", header(contrast)[:3], rows)


def horizon_table(contrast: Contrast, points: bool) -> TextTable:
    """The changes in long-horizon figures, and with `points` in each point of each curve.

    It has no rows for runs of short tasks.
    """
    old, new = contrast.before.summary, contrast.after.summary
    rows: list[Row] = []
    for figure, change in horizon_figures.changes(old, new):
        formatter = partial(horizon.format_value, figure.unit)
        by = _by(change, words.points if figure.unit == "share" else _signed(formatter))
        if points or not figure.detail:
            rows.append((figure.name, formatter(change.before), formatter(change.after), *by))
    knees = [{"success": s.horizon.knees} | s.horizon.probe_knees for s in (old, new)]
    for name in knees[0] | knees[1]:
        if any(name in own and (own[name].depth or own[name].context) for own in knees):
            found = (horizon.knee_words(k[name]) if name in k else words.NOTHING for k in knees)
            rows.append((f"Knee of {name}", *found, "", ""))
    return TextTable("Long horizon (not paired; shares change in points)", header(contrast), rows)


def breakdowns(contrast: Contrast, most: int) -> Iterator[tuple[str, list[Group], int]]:
    """Each title, up to `most` groups with the worst change in success first, and the total."""
    whole, headline = contrast.whole, contrast.headline
    names = sorted(set(headline.before["name"]) | set(headline.after["name"]))
    kinds = {
        "By stage": {name: whole.having("part", name) for name in contrast.shared_parts},
        "By task": {name: headline.having("name", name) for name in names},
        "Tasks hit by each fault": by_fault(contrast.before, contrast.after),
    }
    for (title, groups), fewest in zip(kinds.items(), (2, 2, 1), strict=True):
        if len(groups) < fewest:
            continue  # it would repeat the main figures
        success = {name: own.share("outcome", "succeeded") for name, own in groups.items()}
        worst = sorted(groups, key=lambda name: success[name].by.rate or 0)[:most]
        yield title, [_group(contrast, n, groups[n], success[n]) for n in worst], len(groups)


def _group(contrast: Contrast, name: str, samples: Samples, success: Change) -> Group:
    tasks = f"{len(samples.before):,} and {len(samples.after):,} tasks, not paired"
    if samples.paired:
        tasks = f"{words.counted(len(samples.before), 'task')}, paired"
    rows = [_share_row("Success", success)]
    rows += [_share_row("Silent failures", samples.share("outcome", "wrong"))]
    return Group(name, tasks, [*rows, *_speed_and_cost(contrast, samples)])


def _share_row(name: str, change: Change) -> Row:
    shares = words.percent(change.before), words.percent(change.after)
    return name, *shares, *_by(change, words.points)


def _speed_and_cost(contrast: Contrast, samples: Samples) -> Iterator[Row]:
    for name, percent in (("Median latency", 50), ("p95 latency", 95)):
        change = samples.percentile_ms(percent)
        before = words.latency(change.before, missed_deadline_ms(samples.before))
        after = words.latency(change.after, missed_deadline_ms(samples.after))
        yield name, before, after, *_by(change, _signed(words.latency))
    cost = contrast.cost(samples)
    if cost.before is not None or cost.after is not None:
        units = (side.summary.cost.currency for side in (contrast.before, contrast.after))
        name = f"{' / '.join(dict.fromkeys(filter(None, units)))} a completed task"
        amounts = words.number(cost.before), words.number(cost.after)
        # A change is given no more finely than to the fourth digit of the cost itself.
        digits = 3 - math.floor(math.log10(cost.before or cost.after or 1))
        yield (
            name,
            *amounts,
            *_by(cost, _signed(lambda amount: words.number(round(amount, digits)))),
        )


def _by(change: Change, formatter: Callable[[float], str]) -> tuple[str, str]:
    by = change.by
    size = words.NOTHING if by.rate is None else formatter(by.rate)
    if by.low is None or by.high is None:
        return size, words.NOTHING
    return size, f"{formatter(by.low)} to {formatter(by.high)}"


def _signed(formatter: Callable[[float], str]) -> Callable[[float], str]:
    def signed(value: float) -> str:
        size = formatter(abs(value))
        return ("-" if value < 0 and size != formatter(0) else "+") + size

    return signed


def _count(count: int | None, measured: object = True) -> str:
    return f"{count:,}" if measured and count is not None else "not measured"


def _capacity(capacity: Capacity | None) -> str:
    if capacity is None:
        return "not measured"
    if capacity.rate is None:
        return "no load passed"
    rate = words.number(capacity.rate)
    return f"at least {rate}" if capacity.failed is None else rate
