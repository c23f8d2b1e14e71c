"""Splits the records of `loadgen remedy` into the agent as it is, and each rerun.

Each part reads as a whole run of its own, so no other analysis needs to know of reruns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from loadgen.records import (
    CallRecord,
    Event,
    Finished,
    Health,
    Note,
    Problem,
    RerunEnded,
    RerunsBegan,
    Simulated,
    StageEnded,
    StageStarted,
    TaskRecord,
)

_Span = tuple[float, float]


class RunRecords(NamedTuple):
    tasks: list[TaskRecord]
    calls: list[CallRecord]
    events: list[Event]


class RemedyRecords:
    """All the records of a run whose events include `RerunsBegan`."""

    def __init__(self, records: RunRecords) -> None:
        self.all = records
        self._began = next(each for each in records.events if isinstance(each, RerunsBegan))
        self.ended = [each for each in records.events if isinstance(each, RerunEnded)]
        # The notes and problems of the agent as it is, of each rerun, and of what came after.
        self._said: list[list[Note | Problem]] = [[]]
        for event in records.events:
            if isinstance(event, RerunsBegan | RerunEnded):
                self._said.append([])
            elif isinstance(event, Note | Problem):
                self._said[-1].append(event)

    @property
    def last_words(self) -> list[str]:
        """What was noted after the last rerun that ended, such as why there were no more."""
        return [each.text for each in self._said[-1]]

    @property
    def has_later_stages(self) -> bool:
        started = (each for each in self.all.events if isinstance(each, StageStarted))
        return any(each.index >= self._began.stages for each in started)

    def own(self) -> RunRecords:
        """The agent as it is. With no later stage, that is all, down to the run's last note."""
        return self.first_run() if self.has_later_stages else self.all

    def first_run(self) -> RunRecords:
        """The agent as it is, up to when the reruns began."""
        part = self._part(range(self._began.stages), [(-math.inf, self._began.at_s)])
        # It lacks the records that the whole folder lacks, as nobody knows whose they were.
        lost_tasks = lost_calls = 0
        for event in self.all.events:
            if isinstance(event, Finished):
                lost_tasks = max((event.tasks or 0) - len(self.all.tasks), 0)
                lost_calls = max((event.calls or 0) - len(self.all.calls), 0)
        counts = len(part.tasks) + lost_tasks, len(part.calls) + lost_calls
        part.events.extend([*self._said[0], Finished(self._began.at_s, *counts)])
        return part

    def rerun(self, place: int, borrowed: dict[int, _Span]) -> RunRecords:
        """One of `ended`, after the `borrowed` stages of the agent as it is, such as a baseline."""
        rerun = self.ended[place]
        spans_s = [*borrowed.values(), (rerun.start_s, rerun.end_s)]
        part = self._part([*borrowed, *rerun.stages], spans_s)
        part.events.extend([*self._said[place + 1], Finished(rerun.end_s)])
        return part

    def _part(self, stages: Sequence[int], spans_s: list[_Span]) -> RunRecords:
        """These stages, numbered from 0. A call goes with its task or, with none, by its time."""

        def within(at_s: float) -> bool:
            return any(start_s <= at_s <= end_s for start_s, end_s in spans_s)

        numbers = {index: number for number, index in enumerate(stages)}
        is_ours = {task.id: task.stage in numbers for task in self.all.tasks}
        tasks = [replace(t, stage=numbers[t.stage]) for t in self.all.tasks if t.stage in numbers]
        calls = []
        for call in self.all.calls:
            if not is_ours.get(call.task or "", True):
                continue
            if call.task in is_ours or within(call.started_s):
                calls.append(_renumbered(call, numbers))
        events: list[Event] = []
        for event in self.all.events:
            if isinstance(event, StageStarted | StageEnded) and event.index in numbers:
                events.append(replace(event, index=numbers[event.index]))
            elif isinstance(event, Simulated) or (isinstance(event, Health) and within(event.at_s)):
                events.append(event)
        return RunRecords(tasks, calls, events)


def _renumbered(call: CallRecord, numbers: dict[int, int]) -> CallRecord:
    if call.fault_at is None:
        return call
    stage, place = call.fault_at
    return replace(call, fault_at=(numbers[stage], place) if stage in numbers else None)
