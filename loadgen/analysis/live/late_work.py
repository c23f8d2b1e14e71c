"""Says how long to keep the gateway open after the last task, for work that outlives its task."""

from collections import OrderedDict
from collections.abc import Sequence

from loadgen.records import CallRecord, Health, TaskRecord

_LEAST_S = 1.0  # also gives the gateway time to say what it has in flight
_SHORT_WAIT_S, _SHORT_WAIT_DEADLINES = 10.0, 5  # the least quiet for an abandoned task
_MOST_WAITS, _MOST_S = 3, 30.0
_REMEMBERED = 2048  # tasks


class LateWork:
    """Follows a run's records. Times are seconds from the start of the run."""

    def __init__(self) -> None:
        self._ended_s: OrderedDict[str, float] = OrderedDict()  # of recent tasks
        self._last_end_s = self._longest_s = self._longest_lag_s = self._busy_s = 0.0
        self._deadline_s = 0.0  # of abandoned tasks
        self._abandoned_s: float | None = None  # the last sign of a task that its caller had left
        self._awaited: dict[str, float] = {}  # each expected tool, and its latest task's deadline
        self._seen_tools: set[str | None] = set()

    def add(self, tasks: Sequence[TaskRecord], calls: Sequence[CallRecord]) -> None:
        for task in tasks:
            self._ended_s[task.id] = task.ended_s
            self._last_end_s = max(self._last_end_s, task.ended_s)
            self._longest_s = max(self._longest_s, task.ended_s - task.scheduled_s - task.paused_s)
            if task.abandoned:
                self._deadline_s = max(self._deadline_s, task.deadline_s)
                self._abandoned_s = max(self._abandoned_s or 0.0, task.ended_s)
            for expected in task.expected:
                if expected.times != 0:
                    self._awaited[expected.tool] = (
                        task.scheduled_s + task.paused_s + task.deadline_s
                    )
        for call in calls:
            self._seen_tools.add(call.tool)
            if call.task or call.writes or call.model:
                self._busy_s = max(self._busy_s, call.ended_s)
            ended_s = self._ended_s.get(call.task or "", call.ended_s)
            self._longest_lag_s = max(self._longest_lag_s, call.started_s - ended_s)
            if call.ended_s > ended_s and self._abandoned_s is not None:
                self._abandoned_s = max(self._abandoned_s, call.ended_s)
        while len(self._ended_s) > _REMEMBERED:
            self._ended_s.popitem(last=False)

    def add_health(self, health: Health) -> None:
        if health.working:
            self._busy_s = max(self._busy_s, health.at_s + _LEAST_S / 2)

    def watch_until_s(self, known_quiet_s: float | None = None) -> float:
        """When all will have been quiet for long enough, as far as the records so far show.

        `known_quiet_s` is for an agent that is known never to pause for that long.
        """
        if known_quiet_s is not None and self._abandoned_s is not None:
            return max(self._busy_s, self._last_end_s) + known_quiet_s
        quiet_s = max(self._longest_s, min(_SHORT_WAIT_S, _SHORT_WAIT_DEADLINES * self._deadline_s))
        until_s = [
            max(self._busy_s, self._last_end_s) + _LEAST_S,
            self._last_end_s + _LEAST_S + 2 * self._longest_lag_s,
        ]
        if self._abandoned_s is not None:
            until_s.append(self._abandoned_s + quiet_s + _LEAST_S)
        for tool, due_s in self._awaited.items():
            if tool not in self._seen_tools:  # the agent may answer first, and do the work later
                until_s.append(min(due_s + _LEAST_S, self._last_end_s + _SHORT_WAIT_S))
        return min(max(until_s), self._last_end_s + max(_MOST_S, _MOST_WAITS * quiet_s))
