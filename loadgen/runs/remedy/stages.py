"""The stages of a rerun, and of the probes between reruns."""

from loadgen.analysis.remedy.model import GuardsByDependency
from loadgen.analysis.remedy.search import PlannedRerun
from loadgen.errors import BadInput
from loadgen.profile.load import Loaded
from loadgen.profile.models.guards import Guards
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Stage
from loadgen.workload.rows import DataFeeder

PROBE_TASKS = 4


def guards_with(
    profile: Profile, added: GuardsByDependency, stage: Stage | None = None
) -> GuardsByDependency:
    """The guards on trial, on top of those that the profile has at the same dependencies."""
    found = {}
    for name, guards in added.items():
        own = profile.guards_in_force(stage, name) or Guards()
        found[name] = own.model_dump(exclude_defaults=True) | guards
    return found


def repeated(profile: Profile, stage: Stage, rerun: PlannedRerun) -> Stage:
    """The stage under a rerun's guards. A try has the same tasks and times, and the rest fresh."""
    merged = guards_with(profile, rerun.added, stage)
    guards = (stage.guards or {}) | {name: Guards.model_validate(g) for name, g in merged.items()}
    draws = stage.draws or stage.name
    if rerun.step != "try":
        draws += f" #{rerun.step} {rerun.round}"
    return stage.model_copy(update={"guards": guards or None, "draws": draws})


def probe(number: int, users: int = PROBE_TASKS) -> Stage:
    """A few tasks with no load, to see whether the target has recovered."""
    spec = {"name": f"settle {number}", "role": "warmup", "draws": "settle"}
    return Stage.model_validate(spec | {"users": users, "tasks": PROBE_TASKS})


def rows_last_for(loaded: Loaded, stages: list[Stage]) -> bool:
    """Whether `order: once` data has a new row for every task of these stages."""
    if not uses_rows_once(loaded.profile):
        return True
    if not all(stage.tasks or (stage.rate and stage.duration) for stage in stages):
        return False  # such a stage is given all the rows that are left
    try:
        DataFeeder(loaded).require_rows(stages, "stages")
    except BadInput:
        return False
    return True


def uses_rows_once(profile: Profile) -> bool:
    return any(task.data and task.data.order == "once" for task in profile.tasks)
