"""Finds tasks that failed after repeating one call to no effect.

Attempts are to the same effect when they have the same request and either the same error or the
same digest of the reply. Calls that the profile marks as polling are left out. Repeats are
counted within a turn: a long conversation may well ask the same thing in every one.
"""

from bisect import bisect_right

import msgspec
import pandas as pd

from loadgen.analysis.run import Run
from loadgen.records import Outcome


class Loop(msgspec.Struct, frozen=True):
    task: str
    dependency: str
    tool: str | None
    repeats: int


def find_loops(run: Run, calls: pd.DataFrame) -> list[Loop]:
    """The longest loop of each task that has one, the longest first."""
    failed = run.tasks["outcome"].isin([Outcome.ERRORED, Outcome.TIMED_OUT, Outcome.LOOPED])
    chosen = calls["task"].isin(run.tasks.loc[failed, "id"]) & ~calls["polls"]
    rows = calls.loc[chosen, ["task", "dependency", "tool", "key", "error", "reply", "started_s"]]
    rows = rows.assign(effect=rows["error"].where(rows["error"].notna(), rows["reply"]))
    rows = _repeated(rows, ["task", "dependency", "key", "effect"], run.info.max_repeats)
    suspects = run.tasks[run.tasks["id"].isin(rows["task"])]
    turns_s = {
        task: [turn.at_s for turn in turns]
        for task, turns in zip(suspects["id"], suspects["turns"], strict=True)
    }
    starts = zip(rows["task"], rows["started_s"], strict=True)
    rows = rows.assign(turn=[bisect_right(turns_s[task], at_s) for task, at_s in starts])
    rows = _repeated(rows, ["task", "turn", "dependency", "key", "effect"], run.info.max_repeats)
    rows = rows.sort_values("repeats", ascending=False, kind="stable").drop_duplicates("task")
    return [
        Loop(task, dependency, tool, int(count))
        for task, dependency, tool, count in rows[
            ["task", "dependency", "tool", "repeats"]
        ].to_numpy()
    ]


def _repeated(rows: pd.DataFrame, alike: list[str], most: int) -> pd.DataFrame:
    repeats = rows.groupby(alike, sort=False)["key"].transform("size")
    return rows.assign(repeats=repeats)[repeats > most]
