"""Advice on a recording that could not answer the run."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.advice.model import Advice, Weight
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.replay.misses import MEND, misfit_tasks
from loadgen.analysis.summary import Summary


def record_again(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """Says what to record, from where the misses were."""
    if summary.replay is None:
        return
    decides = summary.verdict != "fail" and any(MEND in reason for reason in summary.reasons)
    weight, calls = Weight.INVALID_RUN if decides else Weight.HABIT, evidence.all_calls
    if misfits := misfit_tasks(evidence.whole.tasks):
        text = (
            f"{words.counted(len(misfits), 'task')} got a reply recorded for other values. "
            "Record with the same faults, and with each row of values that the tasks use."
        )
        yield Advice(text, weight, "replay", misfits[0], len(misfits) / len(evidence.whole.tasks))
    faulted = [stage.index for stage in evidence.run.stages if stage.spec.faults]
    for name, figures in summary.replay.items():
        if not figures.missed:
            continue
        own = calls[(calls["dependency"] == name) & calls["replay"].isin(["missed", "forwarded"])]
        if not figures.matched:
            step = "Its prompt, tools, model or tasks are not the recorded ones; record again."
        elif own["stage"].isin(faulted).all():
            step = "All came under faults, which lead to other requests; record with those faults."
        else:
            step = "Record more tasks, so that each kind of task and each path is in it."
        asked = figures.matched + figures.missed
        yield Advice(
            f"The recording of {name} had no reply to {figures.missed:,} of "
            f"{words.counted(asked, 'request')}. {step}",
            weight,
            "replay",
            figures.missed_task,
            figures.missed / asked,
        )
