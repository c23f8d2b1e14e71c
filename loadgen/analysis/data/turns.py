"""Finds the turns of given tasks in a run's table of turns."""

import numpy as np
import pandas as pd


def turns_of(tasks: pd.DataFrame, turns: pd.DataFrame) -> pd.DataFrame:
    """Task by task, with `owner`, the position of its task, and `place` in that task from 0."""
    counts = tasks["turns"].to_numpy()
    owner = np.repeat(np.arange(len(tasks)), counts)
    place = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    own = turns.take(tasks["first_turn"].to_numpy()[owner] + place)
    return own.reset_index(drop=True).assign(owner=owner, place=place)


def turn_starts_s(tasks: pd.DataFrame, turns: pd.DataFrame) -> dict[str, list[float]]:
    """By the task's id."""
    starts_s = turns["at_s"].to_numpy()
    return {
        task: starts_s[first : first + count].tolist()
        for task, first, count in tasks[["id", "first_turn", "turns"]].to_numpy()
    }
