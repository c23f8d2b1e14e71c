"""Which arm, pair and depth each occurrence of a probe task is."""

from typing import NamedTuple

from loadgen.profile.models.stages import Stage
from loadgen.profile.models.tasks import Task
from loadgen.records import ProbeRecord
from loadgen.workload.arrivals import seeded


class Arm(NamedTuple):
    record: ProbeRecord
    seed: str  # the same for both arms of a pair
    cycle: int  # how often the depths have come round; it picks the case, so each meets every depth


def arm_of(task: Task, stage: Stage, seed: int, occurrence: int, checking: bool = False) -> Arm:
    """The arm, pair and depth of one occurrence of a probe task.

    Occurrences alternate between injected and control, and each pair has the next depth.
    """
    assert task.probe
    pair, control = divmod(occurrence, 2)
    depths = [min(task.probe_depths)] if checking else task.probe_depths
    depth = stage.depth or depths[pair % len(depths)]
    record = ProbeRecord(task.probe, depth, pair, bool(control), task.context)
    random = seeded(seed, stage, f"probe {task.name} {pair}")
    return Arm(record, str(random.getrandbits(64)), pair // len(depths))
