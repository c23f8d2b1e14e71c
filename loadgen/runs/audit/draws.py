"""Gets a stage to run the tasks that an audit needs, by the choice of its `draws`.

A stage draws its tasks by weight, from the seed and its `draws`. So a rare task is reached by
trying values of `draws` until one gives it, which costs no task.
"""

from collections.abc import Collection, Iterator
from itertools import accumulate

from loadgen.profile.models.profile import Profile
from loadgen.profile.models.stages import Stage
from loadgen.workload.rows import draw_task

_MOST_TRIES = 20_000
_COVERING_TRIES = 3000
_LEAST_CHANCE = 1 / 500  # that one try gives all that is wanted


def drawing_only(profile: Profile, stage: Stage, names: Collection[str]) -> Stage:
    """The stage, made to run only tasks of these names.

    Where they are rare, it draws fewer and runs each several times, with fresh marks.
    """
    weights = {task.name: task.weight for task in profile.tasks}
    chance = sum(weights.get(name, 0) for name in names) / sum(weights.values())
    count = stage.tasks or 1
    if not chance:
        return stage
    likely = (n for n in range(count, 0, -1) if not count % n and chance**n >= _LEAST_CHANCE)
    distinct = next(likely, 1)
    for candidate in _candidates(stage, _MOST_TRIES):
        if all(name in names for name in drawn(profile, candidate, distinct)):
            return candidate.model_copy(update={"trials": count // distinct})
    return stage


def covering(profile: Profile, stage: Stage, names: Collection[str]) -> Stage:
    """The stage, made to run as many of these names as can be found."""
    count, best, most = stage.tasks or 1, stage, -1
    for candidate in _candidates(stage, _COVERING_TRIES):
        covered = len(set(drawn(profile, candidate, count)).intersection(names))
        if covered > most:
            best, most = candidate, covered
        if covered == min(count, len(names)):
            break
    return best


def drawn(profile: Profile, stage: Stage, count: int) -> Iterator[str]:
    """The names of the stage's first draws."""
    totals = list(accumulate(task.weight for task in profile.tasks))
    for draw in range(count):
        yield profile.tasks[draw_task(profile.seed, stage, draw, totals)[0]].name


def _candidates(stage: Stage, count: int) -> Iterator[Stage]:
    for number in range(count):
        yield stage.model_copy(update={"draws": f"{stage.name} #{number}"})
