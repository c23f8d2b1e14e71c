"""Sets aside the tasks that a recording could not answer, as they say nothing of the agent."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.data.columns import Array
from loadgen.analysis.data.tables import RunTables, lookup_by_task, share_a_task
from loadgen.cassettes.format import RecordingFacts
from loadgen.failures import UNJUDGED, FailureKind
from loadgen.faults.kinds import CONTENT_FAULTS
from loadgen.records import Note, Outcome, RunInfo

# Beyond this share, what is left is no longer the load or the mix of tasks that was asked for.
_MOST_SET_ASIDE = 0.05
_MISSED = "the recording had no reply to one of its requests"
_ADAPTED = "the recorded reply was for other values, and may not fit these"
MEND = "Record again with the same agent, tasks and faults."


def recordings_in(info: RunInfo) -> dict[str, RecordingFacts]:
    return msgspec.convert(info.replays, dict[str, RecordingFacts])


def with_tasks_set_aside(run: RunTables) -> RunTables:
    """The run with those tasks interrupted and unjudged, and notes where that bars a pass."""
    if not run.info.replays:
        return run
    tasks = run.tasks.copy()
    has_result = ~tasks["failure"].isin(UNJUDGED) & (tasks["outcome"] != Outcome.DROPPED)
    for reason, chosen in ((_ADAPTED, _misfits(run)), (_MISSED, _met_a_miss(run))):
        rows = chosen & has_result.to_numpy()
        tasks.loc[rows, "outcome"] = Outcome.INTERRUPTED.value
        tasks.loc[rows, "failure"] = np.full(int(rows.sum()), FailureKind.UNRECORDED, object)
        tasks.loc[rows, "reason"] = reason
    run = replace(run, tasks=tasks)
    return replace(run, notes=[*run.notes, *(Note(text, True) for text in _doubts(run))])


def without_missed_calls(run: RunTables) -> RunTables:
    """The run less the attempts that missed, which are no failures of a dependency."""
    if not run.info.replays or not (missed := run.calls["replay"] == "missed").any():
        return run
    return replace(run, calls=run.calls[~missed].reset_index(drop=True))


def is_set_aside(tasks: pd.DataFrame) -> "pd.Series[bool]":
    return tasks["failure"] == FailureKind.UNRECORDED


def misfit_tasks(tasks: pd.DataFrame) -> list[str]:
    """The ids of those that were set aside for an adapted reply, and not for a miss."""
    return list(tasks["id"][is_set_aside(tasks) & (tasks["reason"] == _ADAPTED)])


def ended_as(tasks: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """The tasks with final outcomes, had those that were set aside ended so."""
    if not (rows := is_set_aside(tasks)).any():
        return tasks
    tasks = tasks.copy()
    tasks.loc[rows, ["outcome", "seen"]] = outcome.value
    tasks.loc[rows, "failure"] = None
    return tasks


def _met_a_miss(run: RunTables) -> Array:
    tasks, calls = run.tasks, run.calls
    missed = calls.loc[calls["replay"] == "missed", ["task_code", "tied", "started_s"]]
    # A miss that is tied to no task may be that of any task in flight, unless all went well for it.
    untied_s = missed["started_s"][~missed["tied"]].to_numpy()
    before, until = (np.searchsorted(untied_s, tasks[end]) for end in ("scheduled_s", "ended_s"))
    may_fail = (tasks["outcome"] != Outcome.SUCCEEDED) | tasks["expected"].map(bool).astype(bool)
    met: Array = share_a_task(tasks, missed) | ((until > before) & may_fail.to_numpy())
    return met


def _misfits(run: RunTables) -> Array:
    """The tasks whose outcome may come from a reply that was given other values.

    Replay can repeat a value, but cannot work with it as a model does. So the answer to a new sum
    is wrong, and an answer that rests on a corrupted result may be right.
    """
    tasks, calls = run.tasks, run.calls
    adapted = calls.loc[calls["replay"] == "adapted", ["task_code", "started_s"]]
    is_wrong = (tasks["outcome"] == Outcome.WRONG).to_numpy()
    misled = calls.loc[calls["fault"].isin(CONTENT_FAULTS) & calls["tied"]]
    misled_s = misled.groupby("task_code")["started_s"].min().astype(float)
    after_fault = adapted[adapted["started_s"] > lookup_by_task(misled_s, adapted, np.inf)]
    doubted: Array = (share_a_task(tasks, adapted) & is_wrong) | share_a_task(tasks, after_fault)
    return doubted


def _doubts(run: RunTables) -> Iterator[str]:
    tasks, calls = run.tasks, run.calls
    missed, set_aside = calls["replay"] == "missed", is_set_aside(tasks)
    for stage in run.stages:
        if stage.spec.role in ("warmup", "explore"):
            continue
        own = set_aside[tasks["stage"] == stage.index]
        asked = missed[(calls["stage"] == stage.index) & calls["replay"].notna()]
        if own.sum() > _MOST_SET_ASIDE * len(own):
            yield (
                f"The recording could not answer {own.sum():,} of "
                f'{words.counted(len(own), "task")} in "{stage.spec.name}". {MEND}'
            )
        elif asked.sum() > _MOST_SET_ASIDE * len(asked):
            yield (
                f"The recording had no reply to {asked.sum():,} of "
                f'{words.counted(len(asked), "request")} in "{stage.spec.name}". {MEND}'
            )
    for tool, count in calls["tool"][missed & calls["writes"]].value_counts().items():
        yield (
            f"The recording had no reply to {words.counted(count, 'call')} to {tool}, which "
            f"writes, so their harm is not known. {MEND}"
        )
    leaky = max(facts.leaky_tasks for facts in recordings_in(run.info).values())
    if leaky and "leaks" not in (run.info.slo or {}).get("allow", ()):
        yield (
            f"Another task's data appeared in {words.counted(leaky, 'recorded task')}. Replay "
            "does not repeat a leak; mend it, and record again."
        )
