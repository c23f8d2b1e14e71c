"""A run folder read into tables: the one input of every analysis."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.data.columns import (
    Array,
    Columns,
    Labels,
    batches,
    digests,
    gc_paused,
    rough_numbers,
    table,
)
from loadgen.analysis.data.reruns import RemedyRecords, RunRecords
from loadgen.analysis.data.token_estimates import call_estimates, task_estimates
from loadgen.profile.models.stages import Stage
from loadgen.recording.transcripts import TranscriptStore
from loadgen.records import (
    CallRecord,
    Event,
    Finished,
    GuardAction,
    Health,
    Leftover,
    Note,
    Outcome,
    Problem,
    Purpose,
    RerunsBegan,
    RunFolder,
    RunInfo,
    Simulated,
    StageEnded,
    StageStarted,
    StoppedEarly,
    Tail,
    TaskRecord,
    TurnRecord,
)

_GATEWAY_DELAYS = ("request_delay_ms", "reply_delay_ms", "end_delay_ms")
# The fields of a call that only some runs have.
_OFTEN_UNSET = (
    "call", "sdk_retry", "retry_after_s", "leaked", "cached_tokens", "prompt_bytes", "uncounted",
    "seen_output_tokens", "output_limit", "route", "method", "idempotency", "intent", "subject",
    "marks", "folded", "result", "landed_s", "cache_write_tokens", "replay", "token_ms",
    "guard", "guard_wait_s", *_GATEWAY_DELAYS,
)  # fmt: skip


@dataclass(frozen=True)
class StageRun:
    """A stage as it ran. One that was issued and never reached has no length."""

    index: int
    spec: Stage
    start_s: float
    end_s: float
    purpose: Purpose | None = None


@dataclass(frozen=True)
class RunTables:
    """A run's records as pandas tables, with its stages and events.

    `tasks`, `turns` and `calls` have a column for each field of their record.

    Missing numbers are NaN and other missing values are None. Tasks are in the order of their
    schedule and calls in the order of their start. Beyond that:

    - Tasks and calls have `task_code`, a number for the task's id, by which they are joined.
    - Both have the columns of `token_estimates.py`.
    - A task's `turns` is their count, and `first_turn` is the row in `turns` at which they begin.
    - A call has the `stage` of its task or, with no task, of its time, and `tied` if it has a task.
      It is `forwarded` unless a guard kept it from the dependency.
      Its digests are numbers, and its bodies and `process` are left out.
    """

    info: RunInfo
    stages: list[StageRun]  # `stages[n].index` is n
    tasks: pd.DataFrame
    turns: pd.DataFrame
    calls: pd.DataFrame
    health: list[Health]
    problems: list[str]
    notes: list[Note]
    end_s: float
    simulated: bool = False
    leftovers: list[Leftover] = field(default_factory=list)
    transcripts: TranscriptStore = field(default_factory=TranscriptStore)
    stopped_early: StoppedEarly | None = None
    reruns: RemedyRecords | None = None  # of `loadgen remedy`; the tables hold none of them

    def was_cut(self, stage: StageRun) -> bool:
        """Whether `--fail-fast` kept some or all of a stage's tasks from starting."""
        if self.stopped_early is None or stage.end_s < self.stopped_early.at_s:
            return False
        return bool((self.tasks["stage"] == stage.index).sum() != stage.spec.tasks)


def read_run(folder: RunFolder) -> RunTables:
    """Reads a run folder. Damaged lines are left out, and reported in `problems`."""
    info = folder.read_info()
    tasks = Tail[TaskRecord](folder.tasks, TaskRecord)
    calls = Tail[CallRecord](folder.calls, CallRecord)
    events = Tail[Event](folder.events, Event)
    happened = list(events.read())
    if any(isinstance(event, RerunsBegan) for event in happened):
        reruns = RemedyRecords(RunRecords(list(tasks.read()), list(calls.read()), happened))
        run = replace(assemble(info, *reruns.own()), reruns=reruns)
    else:
        run = assemble(info, tasks.read(), calls.read(), happened)
    notes = Tail[Leftover](folder.cleanup, Leftover).read()
    last = {(each.task, each.round): each for each in notes}
    run.leftovers.extend(each for each in last.values() if not each.cleaned)
    for path, tail in ((folder.tasks, tasks), (folder.calls, calls), (folder.events, events)):
        if lost := tail.damaged + tail.torn:
            run.problems.append(f"{lost} line(s) of {path.name} are damaged and were left out.")
    return replace(run, transcripts=TranscriptStore(folder))


@gc_paused()
def assemble(
    info: RunInfo, tasks: Iterable[TaskRecord], calls: Iterable[CallRecord], events: Iterable[Event]
) -> RunTables:
    """Builds the tables from records, whether they come from files or from memory."""
    ids = Labels()
    task_table, turn_table = _tasks(tasks, ids)
    call_table, calls_read = _calls(calls, ids)
    events = list(events)
    health = [event for event in events if isinstance(event, Health)]
    problems = list(dict.fromkeys(event.text for event in events if isinstance(event, Problem)))
    finished = next((event for event in events if isinstance(event, Finished)), None)
    if finished is None:
        problems.append("The run did not finish: it was killed, or is still going.")
    elif len(task_table) < (finished.tasks or 0) or calls_read < (finished.calls or 0):
        problems.append("Some records that the run wrote are missing from its folder.")
    ends_s = [float(task_table["ended_s"].to_numpy().max(initial=0)), *(h.at_s for h in health)]
    stop = next((event for event in events if isinstance(event, StoppedEarly)), None)
    end_s = max([finished.at_s if finished else 0.0, stop.at_s if stop else 0.0, *ends_s])
    stages = _stages(events, end_s)
    call_table["stage"] = _stage_of(call_table, task_table, stages)
    # Each worker may write the same note.
    notes = list({event.text: event for event in events if isinstance(event, Note)}.values())
    simulated = info.simulated or any(isinstance(event, Simulated) for event in events)
    run = RunTables(
        info, stages, task_table, turn_table, call_table, health, problems, notes, end_s, simulated
    )
    return replace(run, stopped_early=stop)


def _tasks(records: Iterable[TaskRecord], ids: Labels) -> tuple[pd.DataFrame, pd.DataFrame]:
    def lengths(values: list[list[TurnRecord]]) -> Array:
        return np.fromiter(map(len, values), np.int64, len(values))

    names, outcomes = Labels(), Labels(outcome.value for outcome in Outcome)
    tasks = Columns(TaskRecord, {"id": ids, "name": names, "outcome": outcomes, "turns": lengths})
    seldom_set = ("token_ms", "timed_tokens", "stream_ms", "tls_delay_ms", "ttft_tls_delay_ms")
    turns = Columns(TurnRecord, {}, seldom_set)
    for batch in batches(records):
        tasks.add(batch)
        turns.add([turn for task in batch for turn in task.turns])
    columns = tasks.finish()
    columns["first_turn"] = columns["turns"].cumsum() - columns["turns"]
    _reorder(columns, np.lexsort([columns[name] for name in ("index", "stage", "scheduled_s")]))
    labelled = {
        "task_code": columns["id"],
        "id": ids.texts(columns["id"]),
        "name": names.texts(columns["name"]),
        "outcome": outcomes.categories(columns["outcome"]),
    }
    return table(columns | task_estimates(columns) | labelled), table(turns.finish())


def _calls(records: Iterable[CallRecord], ids: Labels) -> tuple[pd.DataFrame, int]:
    """The table of calls, and how many records were read.

    A call that the agent reported and the gateway also saw gets one row.
    """
    dependencies, tools = Labels(), Labels()
    calls = Columns(
        CallRecord,
        {"task": ids, "dependency": dependencies, "tool": tools}
        | dict.fromkeys(("key", "reply", "idempotency", "route"), digests)
        | dict.fromkeys(_GATEWAY_DELAYS, rough_numbers)
        | dict.fromkeys(("request_body", "reply_body", "process")),
        _OFTEN_UNSET,
    )
    for batch in batches(records):
        calls.add(batch)
    columns = calls.finish()
    revealed = columns["revealed"]
    twice = revealed & np.isin(columns["tool"], np.unique(columns["tool"][~revealed]))
    order = np.argsort(columns["started_s"], kind="stable")
    _reorder(columns, order[~twice[order]])
    labelled = {
        "task_code": columns["task"],
        "tied": columns["task"] >= 0,
        "forwarded": _forwarded(columns["guard"]),
        "task": ids.texts(columns["task"]),
        "dependency": dependencies.categories(columns["dependency"]),
        "tool": tools.texts(columns["tool"]),
    }
    return table(columns | call_estimates(columns) | labelled), len(revealed)


def _forwarded(actions: Array) -> Array:
    if actions.strides == (0,):  # no record has one
        return np.ones(len(actions), np.bool_)
    kept_back = [action for action in GuardAction if not action.reached_upstream]
    return ~pd.Series(actions, dtype=object).isin(kept_back).to_numpy()


def _reorder(columns: dict[str, Array], rows: Array) -> None:
    """Reorders the rows in place, a column at a time, so that the table is never held twice."""
    for name, column in columns.items():
        is_constant = column.strides == (0,)
        columns[name] = column[: len(rows)] if is_constant else column[rows]


def _stage_of(calls: pd.DataFrame, tasks: pd.DataFrame, stages: list[StageRun]) -> Array:
    starts_s = np.maximum.accumulate([stage.start_s for stage in stages] or [0.0])
    by_time = np.searchsorted(starts_s, calls["started_s"], side="right") - 1
    by_task = lookup_by_task(tasks["stage"].set_axis(tasks["task_code"]), calls, -1)
    return np.where(by_task >= 0, by_task, by_time.clip(min=0))


def lookup_by_task(by_task_code: "pd.Series[Any]", rows: pd.DataFrame, missing: float) -> Array:
    """For each of these tasks or calls, the value of its task."""
    given, wanted = by_task_code.index.to_numpy(), rows["task_code"].to_numpy()
    size = max(given.max(initial=0), wanted.max(initial=0)) + 2  # the last stands for no task
    values = np.full(size, missing, by_task_code.to_numpy().dtype)
    values[given] = by_task_code.to_numpy()
    values[-1] = missing
    return values[wanted]


def share_a_task(rows: pd.DataFrame, others: pd.DataFrame) -> Array:
    """Which of these tasks or calls are of the same task as one of the others."""
    return lookup_by_task(pd.Series(True, others["task_code"].to_numpy()), rows, False)


def forwarded_at_s(calls: pd.DataFrame) -> "pd.Series[float]":
    """When each attempt went on to its dependency, which is after any wait for guards."""
    return calls["started_s"] + calls["guard_wait_s"].fillna(0)


def data_rows(tasks: pd.DataFrame) -> Array | None:
    """A number for each task's name and data row together, or -1. None if no task has a row."""
    if tasks["row"].isna().all():
        return None
    names, distinct = pd.factorize(tasks["name"])
    return (tasks["row"] * len(distinct) + names).fillna(-1).to_numpy(np.int64)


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
