"""Formats the single figures of the page's later sections: cost, volume and harms."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary
from loadgen.report.headline import NOT_PAID, KeyFigure, money, with_fault_note
from loadgen.report.horizon import has_no_upper_end


def cost_facts(evidence: Evidence, summary: Summary) -> Iterator[KeyFigure]:
    """The figures of cost and tokens that were measured."""
    cost = summary.cost
    each, daily = cost.per_completed_task, cost.failures_per_day
    under_load = ["Under load"]
    if cost.estimated_attempts:
        under_load.append("Partly estimated")
    if each.rate is not None:
        notes = []
        if each.low is not None:
            top = "or more" if has_no_upper_end(summary, each) else f"to {words.number(each.high)}"
            notes = [f"95% interval {words.number(max(each.low, 0))} {top}"]
        if summary.replay:
            notes.append(NOT_PAID)
        yield KeyFigure("Per completed task", money(evidence, each.rate), notes)
    if cost.retry_share is not None:
        name = "Would go on retries" if summary.replay else "Spent on retries"
        yield KeyFigure(name, words.percent(cost.retry_share), under_load)
    if cost.spent is not None:
        covers = "Replayed calls are free" if summary.replay else "In all its stages"
        yield KeyFigure("Spent by this run", money(evidence, cost.spent), [covers])
    if cost.spend_per_day is not None:
        notes = [f"For {cost.tasks_per_day:,} tasks"]
        yield KeyFigure("Spend a day", money(evidence, cost.spend_per_day), notes)
    if daily.rate is not None:
        spread = f"95% interval {daily.low:,.0f} to {daily.high:,.0f}"
        notes = [spread, with_fault_note(f"Of {cost.tasks_per_day:,} tasks", summary)]
        yield KeyFigure("Failures a day", f"{daily.rate:,.0f}", notes)
    if summary.tokens.input is not None or summary.tokens.output is not None:
        counts = summary.tokens.totals
        total = counts.get("input", 0) + counts.get("output", 0)
        notes = [", ".join(f"{count:,} {kind}" for kind, count in counts.items())]
        if cost.estimated_attempts:
            notes.append("Only those that were reported")
        yield KeyFigure("Tokens under load", f"{total:,}", notes)
    tokens = {
        "Tokens a step": cost.tokens_per_step,
        "Successes a million tokens": cost.successes_per_million_tokens,
    }
    for name, value in tokens.items():
        if value is not None:
            yield KeyFigure(name, words.number(value), under_load)


def harm_facts(evidence: Evidence, summary: Summary) -> list[KeyFigure]:
    """The count of each harm. Where nothing could have shown one, it is unknown and not 0."""
    seen = bool(summary.dependencies)
    storms = len(summary.storms) if seen else None
    sustained = sum(bool(storm.self_sustaining) for storm in summary.storms)
    unconfirmed = summary.unconfirmed_writes or 0
    loops = evidence.outcomes.total_loops if seen else None
    no_calls = "No call was seen"
    storm_note = f"{sustained:,} self-sustaining" if sustained else ""
    other_writes = {
        "Forbidden writes": summary.forbidden_writes,
        "Unasked-for writes": summary.unasked_writes,
        "Late writes": summary.late_writes,
    }
    return [
        _harm("Retry storms", storms, no_calls, storm_note),
        _harm(
            "Duplicate writes",
            summary.duplicate_writes if seen else None,
            "No tool is declared to write" if seen else no_calls,
            f"{unconfirmed:,} more could not be ruled out" if unconfirmed else "",
        ),
        *(_harm(name, count, "") for name, count in other_writes.items() if count),
        _harm("Tasks with a leak", summary.leaks, "No task was recorded"),
        _harm("Loops of one call", loops, no_calls),
    ]


def _harm(name: str, count: int | None, why_unknown: str, note: str = "") -> KeyFigure:
    if count is None:
        return KeyFigure(name, None, [why_unknown])
    return KeyFigure(name, f"{count:,}", [note] if note else [])
