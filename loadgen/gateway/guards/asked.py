"""How often a task asks for one and the same write, as far as the profile tells."""

from typing import NamedTuple

from loadgen.gateway.guards.messages import WriteIdentity
from loadgen.profile.models.tasks import Task
from loadgen.workload.depth import rounds_of


class Asked(NamedTuple):
    """The default is for a task that the profile does not describe."""

    times: int = 1  # so many commits are let through, whatever happened before
    at_most: bool = False  # no later turn could ask for more
    counted: bool = False  # one `times` covers the tool, so any write beyond it is unwanted


def asked_of(task: Task, depth: int | None, write: WriteIdentity) -> Asked:
    """What a task asks for in a stage of this depth."""
    if task.probe:
        return Asked()
    counts = [each.times for each in task.expect_calls if each.tool == write.tool]
    counts = [times for times in counts if times != 0]
    # A path through branches may be as short as one turn.
    rounds = (depth or 1) if task.branches else len(rounds_of(task, depth))
    if counts and all(counts):
        times = max(times or 1 for times in counts)
        return Asked(times if write.has_mark else times * rounds, True, len(counts) == 1)
    is_one_turn = task.depth == 1 and not task.branches and (depth or 1) == 1
    return Asked(max((times or 1 for times in counts), default=1), is_one_turn)
