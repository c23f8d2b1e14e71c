"""Reads a sign-off's capacity search from its stages, by judging each against the SLO."""

from msgspec.structs import replace

from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.capacity import Capacity, Step, capacity_of, step_of
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.slo.objectives import judge_stage

_FULL = 0.9  # of a stage


def judge_step(evidence: Evidence, stage: StageRun) -> Step:
    """Judges a stage as one load of the search."""
    judgements = list(judge_stage(evidence, stage, evidence.slo)) if evidence.slo else []
    return step_of(
        stage, evidence.of(stage), evidence.unloaded, judgements, evidence.shortfalls(stage)
    )


def judge_short_step(evidence: Evidence, stage: StageRun) -> Step:
    """Judges a stage that may have too few tasks to prove its objectives, as if they held.

    It only steers the search. The capacity that is reported rests on `judge_step`.
    """
    scope, slo = evidence.of(stage), evidence.slo
    judgements = list(judge_stage(evidence, stage, slo)) if slo else []
    floors = ["success", *(limit.key for limit in slo.percentiles())] if slo else []

    def looks_missed(judgement: Judgement) -> bool:
        if judgement.task or judgement.objective not in floors or judgement.value.rate is None:
            return False
        return (judgement.limit - judgement.value.rate) * len(scope.tasks) > 1

    kept = [j for j in judgements if j.result != "inconclusive" or looks_missed(j)]
    return step_of(stage, scope, evidence.unloaded, kept, evidence.shortfalls(stage))


def _held_step(evidence: Evidence, stage: StageRun) -> Step:
    """Judges a step, which cannot pass if it was much shorter than `signoff.stage`.

    A quota for each minute, or a deep queue, lets a short step through at too high a load.
    """
    step, first = judge_step(evidence, stage), evidence.run.stages[0]
    # The unloaded stage's limit in time is `signoff.stage`, with any variable filled in.
    full_s = (first.spec.duration or 0) if first.purpose == "unloaded" else 0
    is_short = stage.purpose == "search" and stage.end_s - stage.start_s < _FULL * full_s
    if step.result == "pass" and is_short:
        why = "the step was too short to show that the load can be held"
        return replace(step, result="inconclusive", gave_way=why)
    return step


def find_capacity(evidence: Evidence) -> Capacity | None:
    """The capacity that the search found, or None if the run made no search."""
    run = evidence.run
    stages = [stage for stage in run.stages if stage.purpose in ("production", "search")]
    stages = [stage for stage in stages if not run.was_cut(stage)]
    halted = run.stopped_early or any(note.unsettles for note in run.notes)
    if not stages or (halted and len(stages) == 1):
        return None
    production = stages[0].spec
    steps = [_held_step(evidence, stage) for stage in stages if len(evidence.of(stage).tasks)]
    load = run.info.production or production.load[1]
    return capacity_of(steps, load, open_model=bool(production.rate))
