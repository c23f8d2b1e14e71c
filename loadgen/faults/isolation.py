"""Decides when a stage must wait for the tasks of the one before, to keep its faults from them."""

from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Stage


def could_harm_earlier_tasks(profile: Profile, earlier: Stage, stage: Stage) -> bool:
    """Whether a fault of `stage` could spoil the figures of `earlier`, if it began at once.

    The injector passes over another stage's tasks, but that is not enough. The gateway may not know
    whose a call is, and an outage trips a breaker or fills a queue that all tasks share. It would
    also be no outage if the calls of earlier tasks went on succeeding.

    A drill is never waited for: the load that follows it must stay on, to show whether it recovers.
    """
    if earlier.role not in ("load", "baseline"):
        return False
    for fault in stage.faults:
        if fault.windowed:
            if (fault.after or 0) < (earlier.deadline or profile.deadline):
                return True
        elif fault not in earlier.faults and fault.dependency in profile.dependencies:
            return True
    return False
