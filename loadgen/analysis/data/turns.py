"""Finds the turns of given tasks in a run's table of turns."""

from bisect import bisect_left

import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import Array


def turns_of(tasks: pd.DataFrame, turns: pd.DataFrame) -> pd.DataFrame:
    """The turns of these tasks, task by task.

    Two columns are added: `owner` is the position of the turn's task, and `place` counts the turns
    of that task from 0.
    """
    rows, owner = turn_rows(tasks), np.repeat(np.arange(len(tasks)), tasks["turns"].to_numpy())
    place = rows - tasks["first_turn"].to_numpy()[owner]
    return turns.take(rows).reset_index(drop=True).assign(owner=owner, place=place)


def turn_rows(tasks: pd.DataFrame) -> Array:
    """The rows of these tasks' turns in the run's table, task by task."""
    counts = tasks["turns"].to_numpy()
    shifts = tasks["first_turn"].to_numpy() - (counts.cumsum() - counts)
    rows: Array = np.repeat(shifts, counts) + np.arange(counts.sum())
    return rows


def turn_starts_s(tasks: pd.DataFrame, turns: pd.DataFrame) -> dict[str, list[float]]:
    """When each turn began, by the id of its task."""
    starts_s = turns["at_s"].to_numpy()
    return {
        task: starts_s[first : first + count].tolist()
        for task, first, count in tasks[["id", "first_turn", "turns"]].to_numpy()
    }


def rounds_of(tasks: pd.DataFrame, calls: pd.DataFrame) -> "pd.Series[int]":
    """In which playing of its task each attempt's call began.

    A task that is played again, to deepen it, asks for its reads and writes again.
    """
    replayed = tasks.loc[tasks["rounds_s"].to_numpy().astype(bool), ["id", "rounds_s"]]
    if replayed.empty:
        return pd.Series(0, calls.index)
    rounds_s = dict(replayed.to_numpy())
    starts = zip(calls["task"], calls.groupby("logical")["started_s"].transform("min"), strict=True)
    rounds = [bisect_left(rounds_s.get(task, ()), at_s) for task, at_s in starts]
    return pd.Series(rounds, calls.index, int)
