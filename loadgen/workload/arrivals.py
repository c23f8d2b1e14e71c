"""When tasks start. A schedule depends on the stage and the seed alone, never on the clock."""

import math
from collections.abc import Iterator
from itertools import count, islice
from random import Random

from loadgen.profile.models.stages import Stage

_DEFAULT_BURST = 10
_ROUNDING = 1e-9
_MOST_DRAWN_AHEAD = 2_000_000  # arrivals; drawing them takes about a second


def seeded(seed: int, stage: Stage, purpose: object) -> Random:
    return Random(f"{seed}/{stage.draws or stage.name}/{purpose}")


def offsets_s(stage: Stage, seed: int) -> Iterator[float]:
    """When each task of an open stage is due, from the stage's start."""
    return islice(_within_duration_s(stage, seed), stage.tasks)


def length_s(stage: Stage, seed: int) -> float | None:
    """How long a stage lasts; None where only running it will tell.

    That is so if it depends on how fast the target is, or on too many arrivals to draw ahead.
    """
    if stage.tasks is None or stage.replay:
        return stage.duration
    expected = sum(stage.load) / 2 * (stage.duration or math.inf)
    if stage.users or min(stage.tasks, expected) > _MOST_DRAWN_AHEAD:
        return None
    return next(islice(_within_duration_s(stage, seed), stage.tasks, None), stage.duration)


def user_span_s(stage: Stage, user: int) -> tuple[float, float]:
    """From when and until when a closed stage has more than `user` users."""
    start, end = stage.load
    duration_s = stage.duration or math.inf
    if start == end:
        return 0.0, duration_s
    crossing_s = min(max((user - start) / (end - start), 0), 1) * duration_s
    return (crossing_s, duration_s) if end > start else (0.0, crossing_s)


def _within_duration_s(stage: Stage, seed: int) -> Iterator[float]:
    """Arrival times within the stage, stretched from arrivals at one a second.

    Each is the t that solves start*t + slope*t^2/2 = work.
    """
    start, end = stage.load
    duration_s = stage.duration or math.inf
    slope = (end - start) / duration_s
    total = (start + end) / 2 * duration_s
    for work in _at_unit_rate(stage, seeded(seed, stage, "arrivals")):
        if work >= total - _ROUNDING:
            return
        yield 2 * work / (start + math.sqrt(start**2 + 2 * slope * work)) if work else 0.0


def _at_unit_rate(stage: Stage, random: Random) -> Iterator[float]:
    if stage.arrivals == "constant":
        yield from map(float, count())
    # Bursts arrive at random and have geometric sizes; Poisson arrivals are bursts of one.
    burst = (stage.burst or _DEFAULT_BURST) if stage.arrivals == "bursty" else 1
    work = 0.0
    while True:
        work += random.expovariate(1 / burst)
        yield work
        while burst > 1 and random.random() >= 1 / burst:
            yield work
