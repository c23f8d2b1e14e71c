"""Finds tasks that failed after repeating one call to no effect.

Attempts are to the same effect when they have the same request and either the same error or the
same digest of the reply. Calls that the profile marks as polling are left out. Repeats are
counted within a turn: a long conversation may well ask the same thing in every one.
"""

from bisect import bisect_right

import msgspec
import pandas as pd

from loadgen.analysis.data.columns import NO_DIGEST, codes
from loadgen.analysis.data.tables import RunTables, share_a_task
from loadgen.analysis.data.turns import turn_starts_s
from loadgen.records import Outcome

_COLUMNS = [
    "task",
    "task_code",
    "dependency",
    "tool",
    "key",
    "error",
    "reply",
    "failed",
    "started_s",
]


class Loop(msgspec.Struct, frozen=True):
    """A call that one task repeated to no effect."""

    task: str
    dependency: str
    tool: str | None
    repeats: int


def find_loops(run: RunTables, calls: pd.DataFrame) -> list[Loop]:
    """The longest loop of each task that has one, the longest first."""
    ended_badly = run.tasks["outcome"].isin([Outcome.ERRORED, Outcome.TIMED_OUT, Outcome.LOOPED])
    if not ended_badly.any():
        return []
    known = calls["failed"] | (calls["reply"] != NO_DIGEST)
    rows = calls.loc[
        share_a_task(calls, run.tasks[ended_badly]) & ~calls["polls"] & known, _COLUMNS
    ]
    rows = rows.assign(effect=codes(rows["error"], rows["reply"].mask(rows["failed"], NO_DIGEST)))
    rows = _repeated(rows, ["task_code", "dependency", "key", "effect"], run.info.max_repeats)
    turns_s = turn_starts_s(run.tasks[share_a_task(run.tasks, rows)], run.turns)
    starts = zip(rows["task"], rows["started_s"], strict=True)
    rows = rows.assign(turn=[bisect_right(turns_s[task], at_s) for task, at_s in starts])
    rows = _repeated(
        rows, ["task_code", "turn", "dependency", "key", "effect"], run.info.max_repeats
    )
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
