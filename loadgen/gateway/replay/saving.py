"""Turns what the gateway's processes have copied into the run folder's recording."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from loadgen.cassettes.format import (
    FORMAT,
    DependencyKind,
    RecordedCall,
    RecordedTask,
    RecordingHeader,
    write_recording,
)
from loadgen.cassettes.masking import masked_calls
from loadgen.cassettes.reply_template import template_of
from loadgen.failures import UNJUDGED
from loadgen.gateway.replay.capture import Captured
from loadgen.profile.secrets import Secrets
from loadgen.records import CallRecord, Outcome, RunFolder, Tail, TaskRecord
from loadgen.workload.marks import MARK_SHAPE, SLOTS, Marks

_NOT_THE_AGENTS = (Outcome.INTERRUPTED, Outcome.DROPPED)


def save_recording(
    folder: RunFolder,
    copies: Sequence[Captured],
    kinds: Mapping[str, DependencyKind],
    key: str,
    secrets: Secrets,
) -> None:
    """Write the recording of a run whose tasks have all ended. Raises OSError."""
    tasks = {
        task.id: task
        for task in Tail[TaskRecord](folder.tasks, TaskRecord).read()
        if task.outcome not in _NOT_THE_AGENTS and task.failure not in UNJUDGED
    }
    faulted = {task for each in copies for task in each.faulted_tasks}
    calls = [
        call
        for each in copies
        for call in each.calls
        # Where a fault used up the caller's patience, the upstream was not the slow one.
        if (call.task is None or call.task in tasks)
        and not (call.ending == "abandoned" and call.task in faulted)
    ]
    calls.sort(key=lambda call: call.at_s)
    calls = masked_calls(calls, kinds, secrets, [c for each in copies for c in each.credentials])
    leaky = {call.task for call in Tail[CallRecord](folder.calls, CallRecord).read() if call.leaked}
    held, marks = _marks_by_task(calls, kinds), Marks(key)
    described = {
        task.id: RecordedTask(
            task.name,
            task.outcome is Outcome.SUCCEEDED,
            bool(task.leaked) or task.id in leaky,
            _own_marks(task, held[task.id], marks),
        )
        for task in tasks.values()
    }
    header = RecordingHeader(
        format=FORMAT,
        recorded=datetime.now(UTC).isoformat(timespec="seconds"),
        dependencies=dict(kinds),
        calls=len(calls),
        tasks=described,
    )
    write_recording(folder.path, header, calls)


def _marks_by_task(
    calls: Sequence[RecordedCall], kinds: Mapping[str, DependencyKind]
) -> defaultdict[str | None, set[str]]:
    held = defaultdict[str | None, set[str]](set)
    for call in calls:
        said = [value for _, value in template_of(call, kinds[call.dependency]).values()]
        text = str([call.target, call.request, call.headers, said])
        held[call.task].update(mark.upper() for mark in re.findall(MARK_SHAPE, text))
    return held


def _own_marks(task: TaskRecord, held: set[str], marks: Marks) -> dict[str, int]:
    own = ((marks.mark(task.stage, task.index, slot), slot) for slot in range(SLOTS))
    return {mark: slot for mark, slot in own if mark in held}
