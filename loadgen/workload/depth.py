"""The turns that a task takes, as written or stretched to a stage's `depth`."""

from collections.abc import Iterator
from itertools import repeat

from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Turn


def rounds_of(task: Task, depth: int | None) -> list[list[Turn]]:
    """The turns, in rounds that each have their own marks and variables.

    A task with a repeated turn is stretched by repeating that turn more or less. Any other is
    played again in the same conversation until it has at least `depth` turns.
    """
    if depth is None:
        return [list(_turns(task, {}))]
    repeated = [place for place, turn in enumerate(task.turns) if turn.repeat]
    if not repeated:
        return [task.turns] * -(-depth // task.depth)
    longest = max(repeated, key=lambda place: task.turns[place].repeat or 0)
    others = task.depth - (task.turns[longest].repeat or 0)
    return [list(_turns(task, {longest: max(1, depth - others)}))]


def turns_at(task: Task, depth: int) -> int:
    return task.probe_turns(depth) if task.probe else sum(map(len, rounds_of(task, depth)))


def _turns(task: Task, repeats: dict[int, int]) -> Iterator[Turn]:
    for place, turn in enumerate(task.turns):
        yield from repeat(turn, repeats.get(place, turn.repeat or 1))
