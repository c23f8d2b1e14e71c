"""How the agent as it is gets run: by the profile's stages or, with none, by its sign-off."""

from typing import NamedTuple

from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.runs import programmes
from loadgen.runs.signoff.plan import Plan
from loadgen.runs.signoff.programme import SignOff, require_rows
from loadgen.runs.supervise import Programme
from loadgen.workload.rows import data_files


class FirstRun(NamedTuple):
    command: str  # for run.json; a sign-off is judged as one
    stages: list[Stage]  # as far as they can be foreseen
    programme: Programme


def first_run(loaded: Loaded) -> FirstRun:
    """Raises BadInput if the profile has nothing to run."""
    profile = loaded.profile
    loaded.required_tasks()
    if profile.stages or profile.signoff is None:
        programmes.require_stages(loaded)
        return FirstRun("remedy", profile.stages, programmes.stages)
    plan = Plan(profile, profile.signoff, data_files(loaded))
    require_rows(loaded, plan)
    stages = [stage for part in plan.foreseen() for stage in part.stages]
    return FirstRun("signoff", stages, lambda session: SignOff(session, plan).run())
