"""The load and the faults that a stage has at one moment."""

import math
from typing import Any

import msgspec

from loadgen.profile.models.stages import Fault, Stage
from loadgen.records import StageStarted


class InForce(msgspec.Struct, frozen=True):
    """What is being sent now. With neither `rate` nor `users`, no task is being started."""

    rate: float | None = None
    users: int | None = None
    ramp_to: float | None = None
    faults: list[dict[str, Any]] = []  # as the stage has them


def level_at(stage: Stage, elapsed_s: float) -> float:
    """The rate, or the users, this long into the stage."""
    first, last = stage.load
    done = min(max(elapsed_s / stage.duration, 0), 1) if stage.duration else 1
    return first + (last - first) * done


def in_force(started: StageStarted, now_s: float, end_s: float) -> InForce:
    """What the stage sends at `now_s`. After `end_s`, its tasks still meet its untimed faults."""
    stage, elapsed_s = Stage.model_validate(started.spec), now_s - started.start_s
    over = now_s >= end_s
    faults = [
        spec
        for spec, fault in zip(started.spec.get("faults", []), stage.faults, strict=True)
        if not fault.windowed or (not over and _is_open(fault, elapsed_s))
    ]
    if over:
        return InForce(faults=faults)
    first, last = stage.load
    level, ramp_to = level_at(stage, elapsed_s), None if first == last else last
    if stage.rate:
        return InForce(rate=level, ramp_to=ramp_to, faults=faults)
    return InForce(users=math.ceil(level), ramp_to=ramp_to, faults=faults)


def _is_open(fault: Fault, elapsed_s: float) -> bool:
    opens_s = fault.after or 0
    return opens_s <= elapsed_s < opens_s + (fault.lasts or math.inf)
