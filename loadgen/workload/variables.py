"""Draws a task's variables from its seed."""

from collections.abc import Callable, Iterable
from functools import cache
from random import Random
from typing import Any
from uuid import uuid4

from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Draw
from loadgen.profile.templates import render_json

FILLER = (  # noqa: SIM905
    "about after again along answer before between bridge bring carry change city close cloud "
    "common country early evening field follow garden great group happen harbour house island "
    "large later leave letter light little market minute morning mountain never often paper "
    "people place plain quiet river road season second simple small sound station still story "
    "street summer table together under valley village water weather window winter world"
).split()
_LONG_WORDS = 2000  # from here on, numpy draws them faster


def prepare_draws(tasks: Iterable[Task]) -> None:
    """Load what these tasks' variables need, or the first task's latency would hold the import."""
    parts = [part for task in tasks for part in (task.vars, *(turn.vars for turn in task.turns))]
    draws = [each for part in parts for each in part.values() if isinstance(each, Draw)]
    if any((draw.words or 0) >= _LONG_WORDS for draw in draws):
        _long_filler()


@cache
def _long_filler() -> Callable[[int, Random], str]:
    from loadgen.workload.long_filler import WordDrawer

    return WordDrawer(FILLER).text


def draw_into(values: dict[str, Any], variables: dict[str, Any], random: Random) -> None:
    """Adds the variables to `values` in the order written, so each may use those above it."""
    for name, variable in variables.items():
        if isinstance(variable, Draw):
            values[name] = _draw(variable, random)
        else:  # a number keeps its spelling: version 1.10 is not 1.1
            values[name] = (
                variable if isinstance(variable, float) else render_json(variable, values)
            )


def _draw(draw: Draw, random: Random) -> Any:
    if draw.integer:
        return random.randint(*draw.integer)
    if draw.decimal:
        return round(random.uniform(*draw.decimal), 2)
    if draw.choice:
        return random.choice(draw.choice)
    if draw.uuid:
        return str(uuid4())
    words = draw.words or 0
    if words >= _LONG_WORDS:
        return _long_filler()(words, random)
    return filler(words, random)


def filler(words: int, random: Random) -> str:
    return " ".join(random.choices(FILLER, k=words))
