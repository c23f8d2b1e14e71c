"""What the report says of a run that `--fail-fast` stopped."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables, StageRun
from loadgen.analysis.slo.judgement import Judgement
from loadgen.records import StoppedEarly

_NOT_JUDGED = "The run was stopped early, before it could be shown."


def sentence(stop: StoppedEarly) -> str:
    return f"Stopped early by --fail-fast: {stop.cause}."


def judgements(run: RunTables, judged: Iterable[Judgement]) -> Iterator[Judgement]:
    """The objectives, with no pass that rests on a part of the run. Other runs' are unchanged."""
    stop = run.stopped_early
    if stop is None:
        yield from judged
        return
    whole = {stage.spec.name for stage in run.stages if not run.was_cut(stage)}
    cause = (stop.objective, stop.stage, stop.task)
    for each in judged:
        plain = replace(each, finding=None, tasks_needed=None)
        is_cause = (each.objective, each.stage, each.task) == cause
        if each.result == "fail":
            yield each
        elif is_cause:  # the tasks in flight blurred what was shown
            yield replace(plain, result="fail", note="It was missed when the run was stopped.")
        elif each.stage in whole and not each.objective.startswith("holds_to_depth"):
            yield each
        else:
            yield each.unproven(_NOT_JUDGED)


def not_run(run: RunTables) -> Iterator[str]:
    """Sentences on what the stop left out."""
    if run.stopped_early is None:
        return
    counts = run.tasks["stage"].value_counts()
    cut = [stage for stage in run.stages if run.was_cut(stage) and stage.purpose != "settle"]
    never = [f'"{stage.spec.name}"' for stage in cut if stage.index not in counts]
    parts = [_rest_of(stage, counts[stage.index]) for stage in cut if stage.index in counts]
    if left := [*parts, *never, *run.stopped_early.unissued]:
        yield f"Not run, as the run was stopped early: {'; '.join(left)}."


def _rest_of(stage: StageRun, count: int) -> str:
    spec = stage.spec
    done = words.counted(count, "task")
    if spec.tasks:
        done = f"{count:,} of its {words.counted(spec.tasks, 'task')}"
    elif spec.duration:
        ran_s = stage.end_s - stage.start_s
        done += f", in {words.duration(ran_s)} of its {words.duration(spec.duration)}"
    return f'the rest of "{spec.name}" (it ran {done})'
