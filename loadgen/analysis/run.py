"""A run folder read into tables: the one input of every analysis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from loadgen.profile.stages import Stage
from loadgen.records import (
    CallRecord,
    Event,
    Finished,
    Health,
    Note,
    Problem,
    Purpose,
    RunFolder,
    RunInfo,
    Simulated,
    StageEnded,
    StageStarted,
    Tail,
    TaskRecord,
)


@dataclass(frozen=True)
class StageRun:
    """A stage as it ran. One that was issued and never reached has no length."""

    index: int
    spec: Stage
    start_s: float
    end_s: float
    purpose: Purpose | None = None


@dataclass(frozen=True)
class Run:
    """`tasks` and `calls` have a column for each field of their record.

    Missing numbers are NaN and other missing values are None. Tasks are in the order of their
    schedule and calls in the order of their start. A call also has the `stage` of its task or,
    with no task, of its time.
    """

    info: RunInfo
    stages: list[StageRun]  # `stages[n].index` is n
    tasks: pd.DataFrame
    calls: pd.DataFrame
    health: list[Health]
    problems: list[str]
    notes: list[Note]
    end_s: float
    simulated: bool = False


def read_run(folder: RunFolder) -> Run:
    info = folder.read_info()
    tasks = Tail[TaskRecord](folder.tasks, TaskRecord)
    calls = Tail[CallRecord](folder.calls, CallRecord)
    events = Tail[Event](folder.events, Event)
    run = assemble(info, list(tasks.read()), list(calls.read()), list(events.read()))
    for path, tail in ((folder.tasks, tasks), (folder.calls, calls), (folder.events, events)):
        if lost := tail.damaged + tail.torn:
            run.problems.append(f"{lost} line(s) of {path.name} are damaged and were left out.")
    return run


def assemble(
    info: RunInfo, tasks: Sequence[TaskRecord], calls: Sequence[CallRecord], events: Sequence[Event]
) -> Run:
    health = [event for event in events if isinstance(event, Health)]
    problems = list(dict.fromkeys(event.text for event in events if isinstance(event, Problem)))
    finished = next((event for event in events if isinstance(event, Finished)), None)
    if finished is None:
        problems.append("The run did not finish: it was killed, or is still going.")
    elif len(tasks) < (finished.tasks or 0) or len(calls) < (finished.calls or 0):
        problems.append("Some records that the run wrote are missing from its folder.")
    ends_s = [task.ended_s for task in tasks] + [second.at_s for second in health]
    end_s = max([finished.at_s if finished else 0.0, *ends_s])
    stages = _stages(events, end_s)
    task_table = _table(TaskRecord, tasks).sort_values(
        ["scheduled_s", "stage", "index"], ignore_index=True
    )
    task_table["outcome"] = task_table["outcome"].map(str).astype(object)
    seen = {call.tool for call in calls if not call.revealed}
    calls = [call for call in calls if not (call.revealed and call.tool in seen)]  # not twice
    call_table = _table(CallRecord, calls).sort_values(
        "started_s", kind="stable", ignore_index=True
    )
    starts_s = np.maximum.accumulate([stage.start_s for stage in stages] or [0.0])
    by_time = np.searchsorted(starts_s, call_table["started_s"], side="right") - 1
    by_task = call_table["task"].map(dict(zip(task_table["id"], task_table["stage"], strict=True)))
    call_table["stage"] = np.where(by_task.notna(), by_task, by_time.clip(min=0)).astype(int)
    notes = [event for event in events if isinstance(event, Note)]
    simulated = info.simulated or any(isinstance(event, Simulated) for event in events)
    return Run(info, stages, task_table, call_table, health, problems, notes, end_s, simulated)


def _stages(events: Iterable[Event], run_end_s: float) -> list[StageRun]:
    started: list[StageStarted] = []
    ended: dict[int, float] = {}
    for event in events:
        if isinstance(event, StageStarted):
            started.append(event)
        elif isinstance(event, StageEnded):
            ended[event.index] = event.end_s
    stages = []
    for event in started:
        planned_s = run_end_s if event.end_s is None else event.end_s
        end_s = min(ended.get(event.index, planned_s), run_end_s)
        spec = Stage.model_validate(event.spec)
        stages.append(StageRun(event.index, spec, min(event.start_s, end_s), end_s, event.purpose))
    return stages


_DTYPES: dict[Any, Any] = {
    int: np.int64,
    bool: np.bool_,
    float: np.float64,
    float | None: np.float64,
    int | None: np.float64,
}


def _table(kind: type[msgspec.Struct], records: Sequence[Any]) -> pd.DataFrame:
    columns = {}
    for field in msgspec.structs.fields(kind):
        dtype = _DTYPES.get(field.type, object)
        values = np.fromiter(map(attrgetter(field.name), records), object, len(records))
        columns[field.name] = pd.Series(values.astype(dtype, copy=False), dtype=dtype, copy=False)
    return pd.DataFrame(columns, copy=False)
