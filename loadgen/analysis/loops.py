"""Finds tasks that failed after repeating one call to no effect.

Attempts are to the same effect when they have the same request and either the same error or the
same digest of the reply. Calls that the profile marks as polling are left out.
"""

import msgspec
import pandas as pd

from loadgen.analysis.run import Run
from loadgen.records import Outcome

DEFAULT_MAX_REPEATS = 10  # the profile's default


class Loop(msgspec.Struct, frozen=True):
    task: str
    dependency: str
    tool: str | None
    repeats: int


def max_repeats(run: Run) -> int:
    return int(run.info.profile.get("max_repeats", DEFAULT_MAX_REPEATS))


def find_loops(run: Run, calls: pd.DataFrame) -> list[Loop]:
    """The longest loop of each task that has one, the longest first."""
    failed = run.tasks["outcome"].isin([Outcome.ERRORED, Outcome.TIMED_OUT, Outcome.LOOPED])
    chosen = calls["task"].isin(run.tasks.loc[failed, "id"]) & ~calls["polls"]
    rows = calls.loc[chosen, ["task", "dependency", "tool", "key", "error", "reply"]]
    rows = rows.assign(effect=rows["error"].where(rows["error"].notna(), rows["reply"]))
    repeats = rows.groupby(["task", "dependency", "key", "effect"], sort=False)["key"].transform(
        "size"
    )
    rows = rows.assign(repeats=repeats)[repeats > max_repeats(run)]
    rows = rows.sort_values("repeats", ascending=False, kind="stable").drop_duplicates("task")
    return [
        Loop(task, dependency, tool, int(count))
        for task, dependency, tool, count in rows[
            ["task", "dependency", "tool", "repeats"]
        ].to_numpy()
    ]
