"""What a target that falls behind its load means for the verdict, whatever the objectives."""

from collections.abc import Iterator

from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.capacity_search import judge_step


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
