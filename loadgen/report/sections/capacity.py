"""Capacity and cost in the terminal. The page shows them within the reliability section."""

from collections.abc import Iterator

from rich.console import Console

from loadgen.analysis import words
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.summary import Summary
from loadgen.report.console import Parts, heading, line
from loadgen.report.sections.section import Section

_ALL_SERVED = 0.98  # of a load


def capacity_sentences(capacity: Capacity) -> Iterator[str]:
    """What was sustained, what failed and why, and what was neither passed nor failed."""
    unit = capacity.unit
    if capacity.rate is not None:
        least = "at least " if capacity.failed is None else ""
        yield (
            f"It sustained {least}{words.number(capacity.rate)} tasks a second, or "
            f"{words.number(capacity.concurrency)} at once: "
            f"{words.headroom(capacity.headroom or 0)} the production load of "
            f"{words.number(capacity.production)} {unit}."
        )
    elif capacity.steps and all(step.result == "fail" for step in capacity.steps):
        yield "Every load that was tested failed."
    else:
        yield "No load was proven to meet the SLO, so capacity is not known."
    failed = next((step for step in capacity.steps if step.result == "fail"), None)
    if failed:
        passed = f"passed at {words.number(capacity.passed)} and " if capacity.passed else ""
        served = ""
        if unit == "users" or failed.served < _ALL_SERVED * failed.load:
            served = f", where it served {words.number(failed.served)} tasks a second"
        yield (
            f"It {passed}failed at {words.number(failed.load)} {unit}{served}. Why it failed: "
            f"{failed.gave_way}."
        )
    elif capacity.steps:
        yield "No load that was tested failed, so the limit was not found."
    unproven = [
        step
        for step in capacity.steps
        if step.result == "inconclusive"
        and step.load > (capacity.passed or 0)
        and (failed is None or step.load < failed.load)
    ]
    if unproven:
        step = unproven[0]
        yield f"It neither passed nor failed at {words.number(step.load)} {unit}: {step.gave_way}."


def _capacity(console: Console, summary: Summary) -> Parts:
    if summary.capacity:
        yield heading("Capacity")
        yield from map(line, capacity_sentences(summary.capacity))


def _cost(console: Console, summary: Summary) -> Parts:
    cost, sentences = summary.cost, []
    if cost.spent is not None:
        sentences.append(f"The run spent {words.number(cost.spent)} {cost.currency}.")
    if summary.replay and cost.per_completed_task.rate is not None:
        sentences.append(
            "Replayed calls were not paid for. With the recorded tokens, a completed task would "
            f"cost {words.number(cost.per_completed_task.rate)} {cost.currency}."
        )
    elif cost.per_completed_task.rate is not None:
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
