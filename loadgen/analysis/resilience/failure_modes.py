"""Builds the failure-mode table: for each injected fault, how the tasks that it hit came out.

A task is hit when the fault fired on one of its attempts. A task hit by two faults is in both rows.
"""

import msgspec
import pandas as pd

from loadgen.analysis.data.tables import RunTables
from loadgen.records import Outcome

_WORST_FIRST = (
    Outcome.WRONG, Outcome.LOOPED, Outcome.TIMED_OUT, Outcome.ERRORED, Outcome.SUCCEEDED,
)  # fmt: skip


class FailureMode(msgspec.Struct, frozen=True):
    """How the tasks that one fault hit came out.

    The counts of tasks are None where the fault fired only on attempts tied to no task.
    """

    stage: str
    fault: str
    kind: str
    fired: int  # attempts
    tasks: int | None = None  # also those interrupted, which have no column
    recovered: int | None = None
    failed_cleanly: int | None = None
    silently_wrong: int | None = None
    timed_out: int | None = None
    looped: int | None = None
    example: str | None = None  # a task with the worst outcome


def tasks_by_fault(calls: pd.DataFrame) -> dict[tuple[int, int], list[str | None]]:
    """The task of each attempt that a fault fired on, by the fault's stage and place."""
    hits: dict[tuple[int, int], list[str | None]] = {}
    for at, task in calls.loc[calls["fault_at"].notna(), ["fault_at", "task"]].to_numpy():
        hits.setdefault(at, []).append(task)
    return hits


def failure_modes(run: RunTables, tasks: pd.DataFrame, calls: pd.DataFrame) -> list[FailureMode]:
    """A row for each fault of each stage but warm-up. `tasks` has the final outcomes."""
    hits = tasks_by_fault(calls)
    modes = []
    for stage in run.stages:
        if stage.spec.role == "warmup":
            continue
        for place, fault in enumerate(stage.spec.faults):
            fired = hits.get((stage.index, place), [])
            mode = FailureMode(stage.spec.name, fault.label, fault.kind, len(fired))
            hit = tasks.loc[tasks["id"].isin(fired), ["id", "outcome"]]
            modes.append(mode if fired and hit.empty else _with_outcomes(run, mode, hit))
    return modes


def _with_outcomes(run: RunTables, mode: FailureMode, hit: pd.DataFrame) -> FailureMode:
    ids = {outcome: hit.loc[hit["outcome"] == outcome, "id"] for outcome in _WORST_FIRST}
    worst = next((own for own in ids.values() if len(own)), None)
    return msgspec.structs.replace(
        mode,
        tasks=len(hit),
        recovered=len(ids[Outcome.SUCCEEDED]),
        failed_cleanly=len(ids[Outcome.ERRORED]),
        silently_wrong=len(ids[Outcome.WRONG]),
        timed_out=len(ids[Outcome.TIMED_OUT]),
        looped=len(ids[Outcome.LOOPED]),
        example=None if worst is None else run.transcripts.example_among(worst),
    )
