"""What a target that falls behind its load means for the verdict, whatever the objectives."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.reason import Reason
from loadgen.analysis.slo.backlog import growth, kept_up_with, offered, typical_task_s
from loadgen.analysis.slo.capacity import Capacity
from loadgen.analysis.slo.capacity_search import judge_step
from loadgen.analysis.slo.objectives import allowed_failures

_SAME_RATE = 0.9
_LONGER = 3  # times a stage whose backlog may be growing
# Of a task's length. An agent that slows all its tasks at once shows no other sign of overload.
_BUILT_UP = 1 / 3


def failures(evidence: Evidence, capacity: Capacity | None) -> Iterator[Reason]:
    """Says so if the target fell behind production load.

    A short stage can meet its objectives at a load that the target cannot sustain.
    """
    for stage in evidence.run.stages:
        if stage.purpose != "production":
            continue
        steps = capacity.steps if capacity else [judge_step(evidence, stage)]
        for step in steps:
            if step.stage == stage.spec.name and step.result == "fail" and step.saturated:
                finding = f"The target cannot sustain production load: {step.gave_way}."
                yield Reason("failure", finding, section="reliability")


def doubts(evidence: Evidence) -> Iterator[Reason]:
    """Why the run cannot pass, though its objectives may all be met."""
    yield from growing_backlogs(evidence)
    for stage in evidence.run.stages:
        scope, slo = evidence.of(stage), evidence.slo
        if stage.spec.role != "load" or slo is None or slo.success is not None:
            continue
        count, failed = len(scope.tasks), len(scope.tasks) - scope.counts.succeeded
        if failed > max(0.5, allowed_failures(scope, slo)) * count:
            yield Reason(
                "doubt",
                f'{failed:,} of {words.counted(count, "task")} in "{stage.spec.name}" failed, so '
                "the objectives describe few of them.",
                "Add a `success` objective to say how many may fail.",
            )


def growing_backlogs(evidence: Evidence) -> Iterator[Reason]:
    """A reason for each load stage whose backlog was growing, or may have been."""
    for stage in evidence.run.stages:
        if stage.spec.role != "load" or _is_ramp_to_a_held_load(evidence, stage):
            continue
        scope, name = evidence.of(stage), stage.spec.name
        found = growth(stage, scope, evidence.unloaded)
        longer = (
            f'hold "{name}" for {words.duration(_LONGER * (stage.end_s - stage.start_s))} to see '
            "whether latency levels off."
        )
        if found == "clear":
            sent, served = offered(stage, scope), kept_up_with(stage, scope, evidence.unloaded)
            yield Reason(
                "doubt",
                f'The backlog was still growing in "{name}": the agent was sent '
                f"{words.number(sent)} tasks a second and kept up with about "
                f"{words.number(served)}. A longer run would be slower.",
                f"Add capacity, or lower the load to under {words.number(served)} tasks a second, "
                f"and run it again. Or {longer}",
                "reliability",
            )
        elif found == "likely":
            finding = f'Tasks took longer and longer in "{name}", so a backlog may be growing.'
            yield Reason("doubt", finding, f"Run it again, and {longer}", "reliability")
        elif stage.spec.rate and _held_s(evidence, stage) < _BUILT_UP * typical_task_s(scope):
            task_s = typical_task_s(scope)
            yield Reason(
                "doubt",
                f'The load of "{name}" never built up: it was held for '
                f"{words.duration(_held_s(evidence, stage))}, and a task takes about "
                f"{words.duration(task_s)}.",
                f'Hold "{name}" for at least {words.duration(4 * task_s)}.',
                "reliability",
            )


def _held_s(evidence: Evidence, stage: StageRun) -> float:
    """How long the stage lasted, with the stages just before it that reached its rate."""
    start_s = stage.start_s
    for before in reversed(evidence.run.stages[: stage.index]):
        if not before.spec.rate or before.spec.load[1] < _SAME_RATE * stage.spec.load[0]:
            break
        start_s = before.start_s
    return stage.end_s - start_s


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
