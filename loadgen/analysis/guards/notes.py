"""What a reader must be told of a run that had guards."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, StageRun, share_a_task
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.guards.figures import REFUSALS, GuardFigures, guard_figures
from loadgen.analysis.guards.settings import guards_in_words, reached_stages
from loadgen.analysis.slo.capacity import Capacity
from loadgen.records import Outcome

_LISTED = 3
_NOTABLE_WAIT = 0.1  # of a task's time


def run_guard_figures(evidence: Evidence) -> dict[str, GuardFigures] | None:
    """The figures of every stage but warm-up, or of warm-up if only that had guards."""
    stages = reached_stages(evidence.run)
    measured = [stage for stage in stages if stage.spec.role != "warmup"]
    return guard_figures(evidence, measured) or guard_figures(evidence, stages)


def guards_note(run: RunTables) -> str | None:
    """The sentences that stand beside the verdict. None for a run without guards."""
    guards = guards_in_words(run)
    if not guards:
        return None
    return (
        "This run had guards, so its result holds only with the same guards in production: "
        f"{words.listed(guards, _LISTED, '; ')}."
    )


def warnings(evidence: Evidence, capacity: Capacity | None) -> Iterator[str]:
    """Sentences on what the guards may hide, or may have caused."""
    for name, each in (guard_figures(evidence, reached_stages(evidence.run)) or {}).items():
        if each.repeated_writes:
            yield (
                f"The agent sent {words.counted(each.repeated_writes, 'repeated write')} to "
                f"{name}, which guards did not forward. Without them, each could be a duplicate."
            )
        if any(each.refused.values()) and (count := _succeeded_without(evidence, name)):
            yield (
                f"{words.counted(count, 'task')} counted as a success although guards refused a "
                f"call to {name}, and no attempt at that call succeeded. The agent may hide such "
                "failures: make sure that the task's checks would catch that."
            )
        if not each.offered:
            yield f"No call to {name} met its guards, so they were not tested."
    if capacity and (step := next((s for s in capacity.steps if s.result == "fail"), None)):
        stage = next(stage for stage in evidence.run.stages if stage.spec.name == step.stage)
        if _held_tasks_up(evidence, stage):
            yield (
                f"At {words.number(step.load)} {capacity.unit}, which failed, guards refused or "
                "queued calls. The capacity found may be their limit, and not the agent's."
            )


def _succeeded_without(evidence: Evidence, dependency: str) -> int:
    """How many tasks succeeded with a call that was refused, and that never succeeded."""
    calls = evidence.whole.calls_with("dependency", "task_code", "logical", "failed", "guard")
    calls = calls[calls["dependency"] == dependency]
    never_succeeded = calls.groupby("logical")["failed"].transform("all")
    tasks = evidence.whole.tasks
    went_without = share_a_task(tasks, calls[never_succeeded & calls["guard"].isin(REFUSALS)])
    return int((tasks["outcome"] == Outcome.SUCCEEDED)[went_without].sum())


def _held_tasks_up(evidence: Evidence, stage: StageRun) -> bool:
    figures = guard_figures(evidence, [stage])
    if figures is None:
        return False
    split = evidence.of(stage).figures.time_ms
    waited = (split.guards_ms or 0) > _NOTABLE_WAIT * (split.total or 0)
    return waited or any(any(each.refused.values()) or each.dropped for each in figures.values())
