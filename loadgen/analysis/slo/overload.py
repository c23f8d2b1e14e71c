"""What a target that falls behind its load means for the verdict, whatever the objectives."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.backlog import growth, kept_up_with, offered
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.slo.objectives import allowed_failures


def failures(evidence: Evidence, capacity: Capacity | None) -> Iterator[str]:
    """Says so if the target fell behind production load.

    A short stage can meet its objectives at a load that the target cannot sustain.
    """
    for stage in evidence.run.stages:
        if stage.purpose != "production":
            continue
        steps = capacity.steps if capacity else [judge_step(evidence, stage)]
        for step in steps:
            if step.stage == stage.spec.name and step.result == "fail" and step.saturated:
                yield f"The target cannot sustain production load: {step.gave_way}."


def doubts(evidence: Evidence) -> Iterator[str]:
    """Why the run cannot pass, though its objectives may all be met."""
    yield from growing_backlogs(evidence)
    for stage in evidence.run.stages:
        scope, slo = evidence.of(stage), evidence.slo
        if stage.spec.role != "load" or slo is None or slo.success is not None:
            continue
        count, failed = len(scope.tasks), len(scope.tasks) - scope.counts.succeeded
        if failed > max(0.5, allowed_failures(scope, slo)) * count:
            yield (
                f'{failed:,} of {words.counted(count, "task")} in "{stage.spec.name}" failed, so '
                "the objectives describe few of them. Set `success` to say how many may fail."
            )


def growing_backlogs(evidence: Evidence) -> Iterator[str]:
    """A sentence for each load stage whose backlog was growing, or may have been."""
    for stage in evidence.run.stages:
        if stage.spec.role != "load" or _is_ramp_to_a_held_load(evidence, stage):
            continue
        scope, name = evidence.of(stage), stage.spec.name
        found = growth(stage, scope, evidence.unloaded)
        if found == "clear":
            sent, served = offered(stage, scope), kept_up_with(stage, scope, evidence.unloaded)
            yield (
                f'The backlog was still growing in "{name}": the agent was sent '
                f"{words.number(sent)} tasks a second and kept up with about "
                f"{words.number(served)}. A longer run would be slower. Lower the load, or hold "
                "it for longer to see whether latency levels off."
            )
        elif found == "likely":
            yield (
                f'Tasks took longer and longer in "{name}", so a backlog may be growing. '
                "Hold the load for longer to see whether latency levels off."
            )


def _is_ramp_to_a_held_load(evidence: Evidence, stage: StageRun) -> bool:
    """Whether the next stage shows if this one's top rate can be kept up.

    Latency rises along a ramp with or without a backlog.
    """
    first, top = stage.spec.load
    if first >= top or stage is evidence.run.stages[-1]:
        return False
    after = evidence.run.stages[stage.index + 1]
    held = bool(after.spec.rate) and after.spec.role == "load" and min(after.spec.load) >= top
    return held and len(evidence.of(after).tasks) >= len(evidence.of(stage).tasks) / 2
