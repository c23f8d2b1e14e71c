"""How often a task asks for one and the same write, as far as the profile tells."""

from collections.abc import Sequence
from typing import NamedTuple

from loadgen.gateway.guards.messages import WriteIdentity
from loadgen.profile.models.tasks import ExpectCall, Task
from loadgen.recording.digests import folded
from loadgen.recording.write_digests import is_per_attempt, leaves
from loadgen.workload.depth import rounds_of

REMARKS = ("reason", "memo", "justification", "explanation")  # a model rewords these in a retry


class Asked(NamedTuple):
    """The default is for a task that the profile does not describe."""

    times: int = 1  # so many commits are let through, whatever happened before
    at_most: bool = False  # each entry for the tool has `times`, so no more are wanted
    counted: bool = False  # one `times` covers the tool, so any write beyond it is unwanted


def asked_of(task: Task, depth: int | None, write: WriteIdentity, ignore: Sequence[str]) -> Asked:
    """What a task asks for in a stage of this depth. `ignore` is the dependency's."""
    if task.probe:
        return Asked()
    wanted = [each for each in task.expect_calls if each.tool == write.tool and each.times != 0]
    counts = [each.times or 1 for each in wanted]
    look_alike = any(_may_look_alike(each, ignore) for each in wanted)
    times = sum(counts) if look_alike else max(counts, default=1)
    if wanted and all(each.times for each in wanted):
        # A path through branches may be as short as one turn.
        rounds = (depth or 1) if task.branches else len(rounds_of(task, depth))
        return Asked(times if write.has_mark else times * rounds, True, len(wanted) == 1)
    return Asked(times)


def _may_look_alike(call: ExpectCall, ignore: Sequence[str]) -> bool:
    """Whether it may differ from another expected call only in what an intent leaves out."""
    names = (name for path, _ in leaves(call.args) for name in path)
    left_out = {*REMARKS, *map(folded, ignore)}
    return any(folded(name) in left_out or is_per_attempt(name) for name in names)
