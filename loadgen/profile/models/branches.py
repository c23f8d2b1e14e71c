"""The ways through a task's turns, where replies choose between them."""

import heapq
from collections.abc import Iterator, Sequence

from loadgen.profile.models.turns import Turn
from loadgen.profile.models.values import nearest, wrong

END = "end"


def places_of(turns: Sequence[Turn]) -> dict[str, int]:
    """Where each name leads. The end is the place after the last turn."""
    return {turn.name: place for place, turn in enumerate(turns) if turn.name} | {END: len(turns)}


def distances(turns: Sequence[Turn]) -> dict[int, int]:
    """For each place that can be reached, the fewest turns taken before it."""
    places, found, frontier = places_of(turns), {}, [(0, 0)]
    while frontier:
        taken, place = heapq.heappop(frontier)
        if place in found:
            continue
        found[place] = taken
        if place < len(turns):
            for onward in _onward(turns[place], place, places):
                heapq.heappush(frontier, (taken + (turns[place].repeat or 1), onward))
    return found


def _onward(turn: Turn, place: int, places: dict[str, int]) -> Iterator[int]:
    branches = turn.next or []
    yield from (places[branch.go] for branch in branches)
    if all(branch.when for branch in branches):
        yield place + 1


def refuse_broken(turns: Sequence[Turn]) -> None:
    places = places_of(turns)
    for place, turn in enumerate(turns):
        if turn.name == END:
            raise wrong(f'"{END}" ends the task; choose another name', "turns", place, "name")
        if turn.name and places[turn.name] != place:
            twice = ("turns", places[turn.name], "name")
            raise wrong(f'two turns are named "{turn.name}"; rename one', *twice)
        branches = turn.next or []
        for number, branch in enumerate(branches):
            here = ("turns", place, "next", number)
            if branch.go not in places:
                raise wrong(
                    f'unknown turn "{branch.go}"; {nearest(branch.go, places)}', *here, "go"
                )
            if number and branches[number - 1].when is None:
                raise wrong("never taken, as the branch above has no `when`; put that last", *here)
    reached = distances(turns)
    for place in range(len(turns)):
        if place not in reached:
            raise wrong("no path reaches this turn; `go` to it, or remove it", "turns", place)
    if len(turns) not in reached:
        raise wrong(f"no path ends; add a branch with `go: {END}`", "turns", len(turns) - 1)
