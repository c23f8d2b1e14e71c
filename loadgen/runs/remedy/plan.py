"""What `loadgen remedy` will send, in sentences: before the run, and before the reruns."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.data.tables import RunTables
from loadgen.analysis.guards.settings import settings_words
from loadgen.analysis.remedy.diagnosis import Diagnosis
from loadgen.analysis.remedy.model import GuardsByDependency
from loadgen.analysis.remedy.results import ReadRerun
from loadgen.analysis.remedy.search import LEAD, MOST_ROUNDS, MOST_TRIES, PlannedRerun
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Stage
from loadgen.runs.remedy.stages import PROBE_TASKS, uses_rows_once
from loadgen.workload.arrivals import length_s

_USUAL_RERUNS = MOST_TRIES - 1 + 2 * LEAD + 1
_MOST_RERUNS = MOST_TRIES + 2 * MOST_ROUNDS + 1


def steps(profile: Profile, stages: list[Stage]) -> list[str]:
    """The steps of the command. `stages` are those of the agent as it is."""
    what = words.counted(len(stages), "stage") if profile.stages else "its sign-off"
    first = f"Run the agent as it is: {what}{_size(profile, stages)}. That gives the verdict."
    if not profile.dependencies:
        return [first, "Try nothing: a guard needs `dependencies`, and the profile has none."]
    return [
        first,
        f"If guards might help, rerun the failing stages under up to {MOST_TRIES} sets of them.",
        f"Test the best in {LEAD} to {MOST_ROUNDS} rounds on fresh tasks. Each round runs those "
        "stages with the guards and without.",
        "If there are other stages, run them all once under the guards.",
    ]


def notices(profile: Profile, stages: list[Stage]) -> Iterator[str]:
    """What to know before sending it."""
    if not profile.dependencies:
        return
    yield (
        f"That is usually {_USUAL_RERUNS} reruns, and at most {_MOST_RERUNS} apart from void ones, "
        f"each no longer than the first run. Before each, {PROBE_TASKS} tasks or more check that "
        "the target has recovered."
    )
    cost, tasks = profile.cost, _tasks(stages)
    if cost and cost.expected_per_task and tasks:
        spend = tasks * cost.expected_per_task
        reruns = _USUAL_RERUNS * (tasks + PROBE_TASKS) * cost.expected_per_task
        yield (
            f"The first run costs about {words.number(spend)} {cost.currency}. If every stage "
            f"fails, the whole costs about {words.number(spend + reruns)}."
        )
    if cost and cost.cap:
        yield f"It stops at the spend cap of {cost.cap:g} {cost.currency}, reruns included."
    else:
        yield "Nothing limits the spend; `cost.cap` would."
    if profile.sees_writes:
        yield "Every rerun makes its writes again, and one without guards repeats any harm."
    if uses_rows_once(profile):
        yield "`order: once` gives each rerun new rows. The reruns end when there are too few."


def after_diagnosis(
    run: RunTables, diagnosis: Diagnosis, candidates: list[GuardsByDependency]
) -> Iterator[str]:
    """What was found, and what is to be tried."""
    yield from (cause.finding for cause in diagnosis.causes)
    stages = [run.stages[n] for n in diagnosis.stages_for(diagnosis.causes)]
    names = words.listed([f'"{stage.spec.name}"' for stage in stages], 5)
    tasks = int(run.tasks["stage"].isin([stage.index for stage in stages]).sum())
    lasts_s = sum(stage.end_s - stage.start_s for stage in stages)
    yield (
        f"Trying {words.counted(len(candidates), 'set')} of guards on {names}. Each rerun has "
        f"about {words.counted(tasks, 'task')} and {words.duration(lasts_s)} of load."
    )


def announcement(rerun: PlannedRerun) -> str:
    if rerun.step == "try":
        guards = [f"{name} ({settings_words(own)})" for name, own in rerun.added.items()]
        return f"Trying {words.joined(guards)}"
    if rerun.step == "whole":
        return "Every stage, with the guards"
    return f"Round {rerun.round}, {'with' if rerun.added else 'without'} the guards"


def outcome(rerun: ReadRerun) -> str:
    if rerun.voids:
        return f"That rerun does not count. {rerun.voids[0]}"
    counts, failures = rerun.scope.counts, [each.label for each in rerun.failures.present]
    found = f"Failed: {words.listed(failures, 3)}." if failures else "No failure."
    return f"{found} {counts.succeeded:,} of {words.counted(counts.scheduled, 'task')} succeeded."


def _tasks(stages: list[Stage]) -> float | None:
    """About how many tasks these stages start. None where the target's speed decides that."""
    total = 0.0
    for stage in stages:
        counts: list[float] = [stage.tasks] if stage.tasks else []
        if stage.rate and stage.duration:
            counts.append(sum(stage.load) / 2 * stage.duration)
        if not counts:
            return None
        total += min(counts)
    return total


def _size(profile: Profile, stages: list[Stage]) -> str:
    tasks, parts = _tasks(stages), []
    if tasks:
        parts.append(f"about {words.counted(round(tasks), 'task')}")
    if lasts_s := sum(length_s(stage, profile.seed) or 0 for stage in stages):
        parts.append(f"at least {words.duration(lasts_s)}")
    return "".join(f", {part}" for part in parts)
