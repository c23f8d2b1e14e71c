"""Advice on how the agent retries."""

from collections.abc import Iterator

from loadgen.analysis.advice.model import Advice, Weight
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.summary import Summary


def retry_habits(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """Retries that ignore Retry-After, do not back off or have no jitter."""
    for habits in summary.retries.values():
        for text in habits.advice:
            yield Advice(text, Weight.HABIT, "failure-modes")
