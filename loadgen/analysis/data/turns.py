"""Finds the turns of given tasks in a run's table of turns."""

import numpy as np
import pandas as pd


def turns_of(tasks: pd.DataFrame, turns: pd.DataFrame) -> pd.DataFrame:
    """The turns of these tasks, task by task.

    Two columns are added: `owner` is the position of the turn's task, and `place` counts the turns
    of that task from 0.
    """
    counts = tasks["turns"].to_numpy()
    owner = np.repeat(np.arange(len(tasks)), counts)
    place = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    own = turns.take(tasks["first_turn"].to_numpy()[owner] + place)
    return own.reset_index(drop=True).assign(owner=owner, place=place)


def turn_starts_s(tasks: pd.DataFrame, turns: pd.DataFrame) -> dict[str, list[float]]:
    """When each turn began, by the id of its task."""
    starts_s = turns["at_s"].to_numpy()
    return {
        task: starts_s[first : first + count].tolist()
        for task, first, count in tasks[["id", "first_turn", "turns"]].to_numpy()
    }
