"""What writes and leaks mean for the verdict, whatever the objectives."""

from collections.abc import Iterator, Sequence

from loadgen.analysis import words
from loadgen.analysis.evidence import Evidence


def failures(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """The harms that fail any SLO that does not allow them."""
    outcomes, tasks = evidence.outcomes, evidence.measured.tasks

    def example(column: str) -> str:
        """Names one harmed task, from the stage that had the most."""
        harmed = tasks[tasks[column] > 0]
        if harmed.empty:
            return ""
        stage = harmed["stage"].mode().iloc[0]
        task = harmed["id"][harmed["stage"] == stage].iloc[0]
        return f', as in task {task} of "{evidence.run.stages[stage].spec.name}"'

    if outcomes.duplicate_writes and "duplicate_writes" not in allow:
        count = words.counted(outcomes.duplicate_writes, "duplicate write")
        yield f"The agent made {count}{example('duplicate_writes')}."
    if outcomes.leaks and "leaks" not in allow:
        count = words.counted(outcomes.leaks, "task")
        yield f"Another task's data appeared in {count}{example('leaks')}."


def doubts(evidence: Evidence, allow: Sequence[str]) -> Iterator[str]:
    """The possible harms that the records can neither show nor rule out."""
    if unexplained := evidence.outcomes.unexplained_calls:
        yield (
            f"{words.counted(unexplained, 'call')} beyond what `expect_calls` allows could not be "
            "tied to a task; put a mark in the tool's arguments, or pass `traceparent` on."
        )
    unconfirmed = evidence.outcomes.unconfirmed_writes
    if unconfirmed and "duplicate_writes" not in allow:
        yield (
            f"{words.counted(unconfirmed, 'write')} may have run twice: each was repeated, with no "
            "idempotency key, after an attempt whose fate nobody saw."
        )
