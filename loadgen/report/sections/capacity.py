"""Capacity and cost in the terminal. The page shows them within the reliability section."""

from rich.console import Console

from loadgen.analysis import words
from loadgen.analysis.summary import Summary
from loadgen.report.console import Parts, heading, line
from loadgen.report.sections.section import Section


def _capacity(console: Console, summary: Summary) -> Parts:
    capacity = summary.capacity
    if capacity is None:
        return
    yield heading("Capacity")
    if capacity.rate is None:
        yield line("No load that was tested met the SLO.")
    else:
        rate = words.number(capacity.rate)
        if capacity.failed is None:
            rate = f"At least {rate}"
        yield line(
            f"{rate} tasks a second, or {words.number(capacity.concurrency)} at once: "
            f"{words.number(capacity.headroom)}x production."
        )
    if capacity.failed is not None:
        passed = (
            f"Passed at {words.number(capacity.passed)}, failed" if capacity.passed else "Failed"
        )
        yield line(f"{passed} at {words.number(capacity.failed)} {capacity.unit}.")
    if capacity.gave_way:
        yield line(f"First to give way: {capacity.gave_way}.")


def _cost(console: Console, summary: Summary) -> Parts:
    cost, sentences = summary.cost, []
    if cost.spent is not None:
        sentences.append(f"The run spent {words.number(cost.spent)} {cost.currency}.")
    if cost.per_completed_task.rate is not None:
        sentences.append(
            f"A completed task costs {words.number(cost.per_completed_task.rate)} {cost.currency}, "
            f"and {words.percent(cost.retry_share)} of the spend went on retries."
        )
    if cost.estimated_spend:
        sentences.append(
            f"These are estimates: {words.number(cost.estimated_spend)} {cost.currency} of the "
            "spend is for attempts that were abandoned or gave no token counts."
        )
    if (failures := cost.failures_per_day).rate is not None:
        sentences.append(
            f"At {cost.tasks_per_day:,} tasks a day, about {failures.rate:,.0f} would fail "
            f"({failures.low:,.0f} to {failures.high:,.0f})."
        )
    if sentences:
        yield heading("Cost")
        yield from map(line, sentences)


SECTION = Section(terminal=(_capacity,), terminal_detail=(_cost,))
