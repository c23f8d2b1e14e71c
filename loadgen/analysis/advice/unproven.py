"""What to run or to change, so that an inconclusive run gets a verdict."""

import math
from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.advice.model import OBJECTIVES, Advice, Weight
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.early_end import early_end
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.stats.shares import count_to_pass, rows_to_pass
from loadgen.analysis.summary import Summary

_SPREAD = 2  # standard deviations of a count of random arrivals


def doubts(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """The remedy of each doubt. After a FAIL only a possible harm is still worth settling."""
    objectives, ended = {j.statement for j in summary.objectives}, early_end(evidence)
    for reason in summary.reason_parts:
        if reason.kind != "doubt" or reason.finding in objectives or reason == ended:
            continue
        if reason.remedy and (summary.verdict != "fail" or reason.task):
            yield Advice(reason.remedy, Weight.UNPROVEN, reason.section, reason.task, share=1)
    if summary.verdict != "fail" and not ended:
        for note in evidence.run.notes:
            if note.unsettles:
                text = "Fix what is named under Why, and run the whole profile again."
                yield Advice(text, Weight.UNPROVEN, "limits")


def unproven_objectives(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """One length for each stage that was too short, and the remedy of each other objective."""
    if summary.verdict != "inconclusive":
        return
    stages = {stage.spec.name: stage for stage in evidence.run.stages}
    for judgement in summary.objectives:
        if judgement.result != "inconclusive" or not judgement.remedy:
            continue
        if judgement.tasks_needed and judgement.stage:
            yield _run_longer(evidence, stages[judgement.stage], judgement)
        else:
            text = f"{judgement.heading} is not proven. {judgement.remedy}"
            yield Advice(text, Weight.UNPROVEN, OBJECTIVES, share=0.9, topic=judgement.remedy)


def _run_longer(evidence: Evidence, stage: StageRun, judgement: Judgement) -> Advice:
    """Names the key to set and its value. Of those for one key, the longest is kept."""
    scope, spec, needed = evidence.of(stage), stage.spec, judgement.tasks_needed or 0
    had = len((scope.named(judgement.task) if judgement.task else scope).judged.tasks)
    # Random arrivals, or a random choice of task, may bring fewer than their mean.
    factor = (needed + _SPREAD * math.sqrt(needed)) / max(had, 1)
    length = _as_setting((stage.end_s - stage.start_s) * factor)
    topic = f"length of {spec.name}"
    if stage.purpose == "manual":
        change = f"keep the load on for {length}"
    elif stage.purpose:
        tasks = math.ceil(len(scope.tasks) * factor)
        change, topic = f"set `signoff.tasks` to {tasks}", "length of a sign-off's stages"
    elif spec.replay or not (spec.duration or spec.tasks):
        change = f"give it {words.number(factor)} times as much data"
    else:
        tasks = math.ceil(len(scope.tasks) * factor) if judgement.task else needed
        keys = []
        if spec.duration:
            keys.append(f"`duration` to {length}")
        if spec.tasks:
            keys.append(f"`tasks` to {max(tasks, spec.tasks)}")
        change = f"set its {' and '.join(keys)}"
    named = f' named "{judgement.task}"' if judgement.task else ""
    text = (
        f'Run at least {words.counted(needed, "task")}{named} in "{spec.name}", which had '
        f"{had:,}: {change}, and run it again."
    )
    if _is_for_bursts(judgement, needed):
        text += " Fewer could miss a burst of failures."
    share = 0.8 * factor / (1 + factor)  # after the other remedies, which no length replaces
    return Advice(text, Weight.UNPROVEN, OBJECTIVES, share=share, topic=topic)


def _is_for_bursts(judgement: Judgement, needed: int) -> bool:
    """Whether no task failed, and the interval alone would clear the limit with fewer tasks."""
    allowed = 1 - judgement.limit
    if judgement.value.rate != 1 or not 0 < allowed < 1:
        return False
    return rows_to_pass(allowed) < needed <= count_to_pass(allowed)


def _as_setting(length_s: float) -> str:
    """A duration as a profile takes it, rounded up."""
    if length_s <= 120:
        return f"{math.ceil(length_s)}s"
    return f"{math.ceil(length_s / 60)}m"
